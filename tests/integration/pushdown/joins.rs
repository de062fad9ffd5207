//! Joins that run in linkwire: which rows travel for them, and what happens when memory runs out.

use super::{linked, numbers, traffic};
use crate::rig::{Kind, Linkwire, Source, Sql};

/// Statistics, which tell the large side from the small.
fn analyze(source: &Source, table: &str) {
    match source.kind {
        Kind::Mysql => source.run(&format!("ANALYZE TABLE {table}")),
        Kind::Postgres | Kind::Sqlite => source.run(&format!("ANALYZE {table}")),
        Kind::SqlServer => source.run(&format!("UPDATE STATISTICS {table}")),
    }
}

#[test]
fn the_small_sides_keys_go_to_the_large_side() {
    let other = Source::postgres();
    let few = other.table("id int8, word text");
    other.run(&format!("INSERT INTO {few} VALUES (7, 'w7'), (7, 'W7'), (9, 'w9 '), (NULL, NULL), (99999, 'w11')"));
    analyze(&other, &few);
    for source in Source::all() {
        let many = numbers(&source, 9000, "word varchar(20)", "concat('w', n)");
        if source.kind != Kind::SqlServer {
            analyze(&source, &many);
        }
        let (_linkwire, mut db) = linked(&source);
        db.run(&other.link("other"));
        db.run(&format!(
            "CREATE VIEW few AS SELECT * FROM other...{few}; CREATE VIEW many AS SELECT * FROM src...{many}"
        ));
        db.run("CREATE CACHED TABLE kept WITH (refresh = 'manual') AS SELECT * FROM few");
        for (query, answer, travelled) in [
            ("few f JOIN many m ON m.id = f.id", "3", vec![5, 2]),
            ("many m JOIN few f ON m.word = f.word", "2", vec![5, 2]),
            ("few f LEFT JOIN many m ON m.id = f.id AND m.word ~* '7'", "5", vec![5, 2]),
            ("few f WHERE NOT EXISTS (SELECT 1 FROM many m WHERE m.id = f.id)", "2", vec![5, 2]),
            ("many WHERE id IN (SELECT id FROM kept)", "2", vec![2]),
            ("few f JOIN many m ON m.id = f.id WHERE f.word = 'none'", "0", vec![0]),
        ] {
            let query = format!("SELECT count(*) FROM {query}");
            assert_eq!(traffic(&mut db, &query), (vec![answer.to_owned()], travelled), "{:?}: {query}", source.kind);
        }
        // Here the large side's other rows are part of the answer.
        assert_eq!(db.row("SELECT count(*) FROM many m LEFT JOIN few f ON m.id = f.id"), "9001");
        assert_eq!(db.row("SELECT count(*) FROM many WHERE id NOT IN (SELECT id FROM few WHERE id > 0)"), "8998");
    }
}

#[test]
fn keys_go_in_batches_until_a_scan_is_cheaper() {
    let source = Source::postgres();
    let many = numbers(&source, 60_000, "n int", "n");
    analyze(&source, &many);
    let (_linkwire, mut db) = linked(&source);
    let join = |keys| format!("SELECT count(*) FROM generate_series(1, {keys}) k JOIN src...{many} m ON m.id = k");
    assert_eq!(traffic(&mut db, &join(25_000)), (vec!["25000".into()], vec![10_000, 10_000, 5_000]));
    assert_eq!(traffic(&mut db, &join(55_000)), (vec!["55000".into()], vec![60_000]));
}

#[test]
fn a_join_that_multiplies_rows_is_sent_only_if_something_shrinks_it() {
    for source in [Source::postgres(), Source::mysql()] {
        let table = numbers(&source, 300, "bucket int", "n % 2");
        analyze(&source, &table);
        let (_linkwire, mut db) = linked(&source);
        let pairs = format!("FROM src...{table} a JOIN src...{table} b ON a.bucket = b.bucket");
        let (rows, travelled) = traffic(&mut db, &format!("SELECT a.id, b.id {pairs}"));
        assert_eq!((rows.len(), travelled), (45_000, vec![300, 300]));
        assert_eq!(traffic(&mut db, &format!("SELECT count(*) {pairs}")), (vec!["45000".into()], vec![1]));
    }
}

#[test]
fn a_source_is_not_left_to_compare_every_pair() {
    for source in [Source::mysql(), Source::sqlite()] {
        let table = numbers(&source, 3000, "word varchar(20), n int", "concat('w', n), nullif(n, 7)");
        analyze(&source, &table);
        let (_linkwire, mut db) = linked(&source);
        db.run(&format!("CREATE VIEW t AS SELECT * FROM src...{table}"));
        // A SQLite column may hold anything, and no index serves a join on what linkwire reads from it.
        let unless_sqlite = if source.kind == Kind::Sqlite { 2 } else { 1 };
        for (query, answer, statements) in [
            ("t a JOIN t b ON a.word = b.word", "3000", unless_sqlite),
            ("t a JOIN t b ON a.id = b.n + 1", "2998", unless_sqlite),
            ("t a JOIN t b ON a.n - 1 = b.n + 1", "2996", 2),
            ("t WHERE word IN (SELECT word || '0' FROM t)", "300", 1),
            ("t a WHERE NOT EXISTS (SELECT 1 FROM t b WHERE b.word = a.word AND b.n + 0 = a.n)", "1", 1),
        ] {
            let (rows, travelled) = traffic(&mut db, &format!("SELECT count(*) FROM {query}"));
            assert_eq!((rows, travelled.len()), (vec![answer.to_owned()], statements), "{:?}: {query}", source.kind);
        }
    }
}

#[test]
fn past_the_memory_limit_a_sort_and_a_join_spill() {
    let source = Source::postgres();
    let table = numbers(&source, 100_000, "word text", "repeat(md5(n::text), 16)");
    let linkwire = Linkwire::with_config("[limits]\nquery_memory = \"40MB\"");
    let mut db = linkwire.connect();
    db.run(&format!("{}; SET linkwire.pushdown = off", source.link("src")));
    let plan = db.rows(&format!("EXPLAIN ANALYZE SELECT word FROM src...{table} ORDER BY word"));
    assert!(plan[0].contains("(rows=100000") && plan[0].contains("spilled="), "{plan:?}");
    let join = format!("SELECT count(*) FROM src...{table} a JOIN src...{table} b USING (word)");
    assert_eq!(db.row(&join), "100000");
}
