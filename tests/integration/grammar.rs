//! The parser under bad, huge and mangled statements. `tests/slt/tsql/grammar.slt` has what it adds to PostgreSQL's.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::rig::{Fails, Linkwire, Source, Sql};
use crate::slt::Cases;

#[test]
fn go_ends_a_batch_in_a_file_with_a_byte_order_mark_and_crlf() {
    let linkwire = Linkwire::start();
    let script = "\u{feff}SELECT 1\r\n  go\r\n\r\nSELECT\r\ngo\r\nFROM (SELECT 2 AS go) t\r\nGO";
    assert_eq!(linkwire.connect().rows(script), ["1", "2"]);
}

#[test]
fn a_syntax_error_points_at_its_place_and_shows_no_secret() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    let error = db.fails("SELECT 'é';\nSELECT 1 + ) FROM t", "42601", "at or near \")\"");
    assert_eq!(error.position(), Some(&postgres::error::ErrorPosition::Original(24)));
    db.fails("SELECT 'open", "42601", "Unterminated");
    db.fails("SELECT 1; SELECT", "42601", "end of input");
    let error =
        db.fails("CREATE SERVER s FOREIGN DATA WRAPPER mysql OPTIONS ('mysql://u:hunter2@h')", "42601", "a string");
    assert!(!format!("{error:?}").contains("hunter2"));
}

#[test]
fn statements_as_long_as_tools_write_them_run() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    let each = |count: usize, item: &dyn Fn(usize) -> String, joint: &str| {
        (1..=count).map(item).collect::<Vec<_>>().join(joint)
    };
    let from = "SELECT count(*) FROM generate_series(1, 10) n WHERE";
    for (query, count) in [
        (format!("{from} {}", each(3_000, &|n| format!("n > {n} AND n < 5"), " OR ")), "3"),
        (format!("{from} n IN ({})", each(20_000, &|n| (n * 2).to_string(), ", ")), "5"),
        (format!("{from} {}n > 1{}", "(".repeat(190), ")".repeat(190)), "9"),
        (format!("{from} {}n{} > 0", "nullif(".repeat(60), ", 2)".repeat(60)), "9"),
        (format!("{from} n{} > 905", " + 1".repeat(900)), "5"),
        (format!("SELECT count(*) FROM ({}) u", each(500, &|n| format!("SELECT {n}"), " UNION ALL ")), "500"),
        (format!("SELECT count(*) FROM (VALUES {}) v", each(10_000, &|n| format!("({n}, 'x')"), ", ")), "10000"),
        (format!("SELECT {}1{}", "* FROM (SELECT ".repeat(100), ") t".repeat(100)), "1"),
    ] {
        assert_eq!(db.row(&query), count, "{}", &query[..100]);
    }
}

#[test]
fn absurd_statements_are_refused() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    let doubling: Vec<_> = (1..40).map(|n| format!("t{n} AS (SELECT 1 FROM t{0} a, t{0} b)", n - 1)).collect();
    for query in [
        format!("SELECT {}1{}", "(".repeat(50_000), ")".repeat(50_000)),
        format!("SELECT 1{}", " + 1".repeat(500_000)),
        format!("SELECT 1{}", " + 1".repeat(20_000)),
        format!("SELECT {}true", "NOT ".repeat(20_000)),
        format!("SELECT 1{}", "::int".repeat(20_000)),
        format!("SELECT NULL::int{}", "[]".repeat(60_000)),
        format!("SELECT 1{}", " UNION SELECT 1".repeat(5_000)),
        format!("SELECT 1{}", " EXCEPT SELECT 1".repeat(2_100)),
        format!("SELECT 1 FROM t{}", " JOIN t".repeat(20_000)),
        format!("SELECT {}'1'", "INTERVAL ".repeat(40_000)),
        format!("SELECT 1::{}int", "ARRAY<".repeat(20_000)),
        format!("SELECT {}1", "CASE WHEN ".repeat(20_000)),
        format!("SELECT {}1", "- @ ".repeat(20_000)),
        format!("SELECT 1{}", " IS DISTINCT FROM 1".repeat(10_000)),
        format!("SELECT 1{}", " ISNULL".repeat(40_000)),
        format!("WITH t0 AS (SELECT 1), {} SELECT * FROM t39", doubling.join(", ")),
        format!("SELECT {}true{}", "(".repeat(60), " BETWEEN false AND true)".repeat(60)),
        format!(
            "SELECT {}n{} FROM generate_series(1, 2) n",
            "CASE ".repeat(60),
            " WHEN 1 THEN 1 WHEN 2 THEN 2 END".repeat(60)
        ),
        format!("SELECT 1{}", ", 1".repeat(2_000)),
    ] {
        let error = db.try_rows(&query).expect_err(&query[..60]);
        assert!(error.code().code().starts_with("54"), "{}: {error}", &query[..60]);
    }
    // A parser that tried each reading of each level would never finish these.
    for query in [
        format!("SELECT {}1", "WITH a AS (SELECT 1) ".repeat(10_000)),
        format!("SELECT {}1 1{}", "substring(".repeat(60), ")".repeat(60)),
        format!("SELECT {}1 1{}", "extract(day FROM (SELECT ".repeat(60), "))".repeat(60)),
        format!("SELECT * FROM {}t t t{}", "((SELECT * FROM ".repeat(60), "))".repeat(60)),
    ] {
        assert!(["42601", "54001"].contains(&db.try_rows(&query).unwrap_err().code().code()));
    }
    assert_eq!(db.row("SELECT 1"), "1");
}

/// Valid statements with words swapped, dropped and repeated. None may reach a bug or end the connection.
#[test]
fn mangled_statements_get_ordinary_errors() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    let source = Source::oracle();
    source.run(&Cases::read("queries/staff.slt.part").source_setup());
    db.run(&source.link("pg"));
    db.run(
        "CREATE CACHED TABLE dept AS SELECT * FROM pg...dept; CREATE CACHED TABLE staff AS SELECT * FROM pg...staff",
    );
    let own = [
        "CREATE SERVER s FOREIGN DATA WRAPPER sqlite OPTIONS ( url 'none.db' , max_connections '2' )",
        "ALTER SERVER s OPTIONS ( SET url 'other.db' , DROP max_connections )",
        "CREATE CACHED TABLE c WITH ( refresh = '1h' , primary_key = 'id' ) AS SELECT TOP 3 * FROM [pg] . . . [dept]",
        "ALTER CACHED TABLE c SET ( verify = 'manual' ) ; REFRESH CACHED TABLE c FULL ; DROP CACHED TABLE IF EXISTS c",
        "CREATE OR REPLACE VIEW v ( a ) AS SELECT * FROM OPENQUERY ( pg , 'SELECT ? + 1' , 1 )",
        "EXEC sp_describe_first_result_set @tsql = N'SELECT @a' , N'@a int'",
        "EXPLAIN ( ANALYZE ) SELECT CONVERT ( int , '1' , 0 ) FROM linkwire.as_of ( 'dept' , 1 )",
        "DECLARE k BINARY SCROLL CURSOR WITH HOLD FOR SELECT * FROM dept ; FETCH ABSOLUTE - 2 FROM k ; CLOSE k",
        "BEGIN ISOLATION LEVEL REPEATABLE READ ; DECLARE k SCROLL CURSOR FOR SELECT * FROM pg...staff ; \
         MOVE FORWARD 9223372036854775807 IN k ; SAVEPOINT a ; FETCH BACKWARD ALL k ; FETCH RELATIVE 0 k ; COMMIT",
        "PREPARE p ( int , numeric ) AS SELECT $1 + $2 , $3 ; EXECUTE p ( 1 , 2.5 , 'x' ) ; DEALLOCATE p",
        "COPY dept ( id ) TO STDOUT WITH ( FORMAT csv , HEADER , DELIMITER ';' , NULL 'none' , FORCE_QUOTE ( id ) )",
        "COPY ( SELECT * FROM staff ) TO STDOUT BINARY",
        "SELECT set_config ( 'DateStyle' , 'ISO,DMY' , true ) , pg_cancel_backend ( 0 ) FROM pg_stat_activity",
        "CREATE ROLE r ; CREATE USER u NOLOGIN IN ROLE r ; REVOKE r FROM u ; REASSIGN OWNED BY u TO r ; DROP ROLE u , r",
        "GRANT SELECT ON ALL TABLES IN SCHEMA public TO PUBLIC ; REVOKE USAGE ON FOREIGN SERVER pg FROM PUBLIC",
        "CREATE USER MAPPING FOR PUBLIC SERVER none OPTIONS ( user 'u' , password 'p' )",
        "CREATE SCHEMA i ; IMPORT FOREIGN SCHEMA public LIMIT TO ( dept ) FROM SERVER pg INTO i ; DROP SCHEMA i CASCADE",
    ];
    let files = ["queries/select.slt", "queries/joins.slt"].map(Cases::read);
    let queries = files.iter().flat_map(Cases::queries);
    let finite = queries.filter(|line| !line.contains("RECURSIVE"));
    let samples: Vec<Vec<&str>> = finite.chain(own.repeat(10)).map(|line| line.split(' ').collect()).collect();

    let rounds = std::env::var("LINKWIRE_TEST_ROUNDS").map_or(1_500, |rounds| rounds.parse().unwrap());
    let mut dice = StdRng::seed_from_u64(std::env::var("LINKWIRE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let (mut raw, mut bugs) = (linkwire.raw(), Vec::new());
    for _ in 0..rounds {
        let mut words = samples.choose(&mut dice).unwrap().clone();
        let (at, other) =
            (dice.random_range(0..words.len()), *samples.choose(&mut dice).unwrap().choose(&mut dice).unwrap());
        match dice.random_range(0..4) {
            0 => drop(words.remove(at)),
            1 => words.insert(at, other),
            2 => words[at] = words.choose(&mut dice).unwrap(),
            _ => words[at] = other,
        }
        let statement = words.join(" ");
        let replies = raw.query(&statement).replies();
        assert_ne!(replies.last().unwrap(), "closed", "{statement}");
        if raw.last_error.starts_with("this query is not supported") || replies.contains(&"error XX000".into()) {
            bugs.push(format!("{statement}\n  {:.300}", raw.last_error));
        }
        // What a half-run script leaves behind would stop the next one at its first word.
        raw.query("ROLLBACK; CLOSE ALL; DEALLOCATE ALL; RESET ALL").replies();
        if statement.contains("ROLE") || statement.contains("SCHEMA") {
            raw.query("DROP SCHEMA IF EXISTS i CASCADE; DROP ROLE IF EXISTS u, r").replies();
        }
        raw.last_error.clear();
    }
    assert!(bugs.is_empty(), "{}", bugs.join("\n"));
}
