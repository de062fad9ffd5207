//! T-SQL's collations where rows are looked up: in indexes, in caches and at sources.

use crate::rig::{Fails, Kind, Linkwire, Source, Sql};

const CODES: &str = "(1, 'ab'), (2, 'AB '), (3, 'áb'), (4, NULL), (5, 'b_'), (6, 'Äb')";

#[test]
fn text_at_a_source_and_in_a_cache_is_compared_case_blind() {
    for source in Source::all() {
        let national = if source.kind == Kind::SqlServer { "n" } else { "" };
        let table = source.table(&format!("id int PRIMARY KEY, code {national}varchar(9)"));
        source.run(&format!("INSERT INTO {table} VALUES {CODES}"));
        let linkwire = Linkwire::start();
        let mut db = linkwire.connect();
        db.run(&format!("{}; CREATE CACHED TABLE c AS SELECT * FROM s...{table}", source.link("s")));
        db.run("CREATE INDEX ON c (code); SET linkwire.dialect = tsql");
        for name in [format!("s...{table}"), "c".into()] {
            for (condition, ids) in [
                ("code = 'Ab'", "1 2"),
                ("code = N'äB  '", "6"),
                ("code <> 'ab'", "3 5 6"),
                ("code IN ('AB', 'B_')", "1 2 5"),
                ("code LIKE 'A%'", "1 2"),
                ("code LIKE 'B[_]'", "5"),
                ("code > 'AZ'", "5"),
                ("code COLLATE Latin1_General_CI_AI = 'AB'", "1 2 3 6"),
                ("code COLLATE Latin1_General_CS_AS = 'AB'", "2"),
                ("code IN (SELECT 'AB')", "1 2"),
            ] {
                let found = db.rows(&format!("SELECT id FROM {name} WHERE {condition} ORDER BY id"));
                assert_eq!(found.join(" "), ids, "{:?}, {name}: {condition}", source.kind);
            }
            assert_eq!(db.row(&format!("SELECT COUNT(*) FROM (SELECT code FROM {name} GROUP BY code) g")), "5");
            assert_eq!(db.row(&format!("SELECT COUNT(*) FROM {name} a JOIN {name} b ON a.code = b.code")), "7");
            assert_eq!(db.row(&format!("SELECT TOP 1 id FROM {name} ORDER BY code")), "4");
        }
    }
}

#[test]
fn a_lookup_by_text_is_sent_to_a_source_whose_collation_is_case_blind() {
    for source in [Source::mysql()].into_iter().chain(Source::sqlserver()) {
        let table = source.table("code varchar(9) PRIMARY KEY");
        let linkwire = Linkwire::start();
        let mut db = linkwire.connect();
        db.run(&format!("{}; SET linkwire.dialect = tsql", source.link("s")));
        let plan = db.rows(&format!("EXPLAIN SELECT * FROM s...{table} WHERE code = 'Ab'")).join("\n");
        assert!(plan.contains("WHERE"), "{plan}");
    }
}

#[test]
fn a_key_is_unique_under_its_collation_whoever_writes_and_after_a_restart() {
    let mut linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run("SET linkwire.dialect = tsql");
    db.run(
        "CREATE TABLE t (code varchar(9) PRIMARY KEY) INSERT t SELECT CONCAT('K', value) FROM GENERATE_SERIES(1, 5000)",
    );
    let plan = db.rows("EXPLAIN SELECT * FROM t WHERE code = 'k7 '").join("\n");
    assert!(plan.contains("t_pkey"), "{plan}");
    assert_eq!(db.row("SELECT * FROM t WHERE code = 'k7 '"), "K7");
    linkwire.restart();
    let mut db = linkwire.connect();
    db.fails("INSERT INTO t VALUES ('k7 ')", "23505", "t_pkey");
    assert_eq!(db.row("SELECT count(*) FROM t WHERE code = 'k7'"), "0");
}
