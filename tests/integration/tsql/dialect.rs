//! Which dialect a text is read in, and that a stored one keeps it.

use crate::rig::{Fails, Linkwire, Source, Sql, eventually};

const CUT: &str = "SELECT CAST(2.7 AS int) AS n";

#[test]
fn only_a_statement_that_postgres_lacks_makes_a_message_tsql() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    for (message, value) in [
        (CUT.to_owned(), "3"),
        (format!("SET NOCOUNT ON; {CUT}"), "2"),
        (format!("SET NOCOUNT ON\n{CUT}"), "2"),
        (format!("{CUT}; PRINT 1;"), "2"),
        (format!("{CUT}\nGO"), "2"),
        (format!("PRINT\u{a0}1\u{a0}{CUT}"), "2"),
        ("SELECT TOP 1 CAST(ISNULL(2.7, 0) AS int) AS [n]".into(), "3"),
        (format!("SET linkwire.dialect = tsql; {CUT}"), "2"),
        (format!("SET linkwire.dialect = postgres; {CUT}"), "3"),
    ] {
        assert_eq!(db.row(&message), value, "{message}");
    }
    db.fails("PRINT 1", "42601", "linkwire.dialect");
}

#[test]
fn each_definition_keeps_its_dialect_over_a_restart() {
    let mut linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run("CREATE TABLE runs (dialect text, n int)");
    for dialect in ["postgres", "tsql"] {
        db.run(&format!("SET linkwire.dialect = {dialect}"));
        db.run(&format!("CREATE VIEW v_{dialect} AS {CUT}"));
        db.run(&format!("CREATE CACHED TABLE c_{dialect} AS {CUT}"));
        db.run(&format!("CREATE TABLE t_{dialect} (n int DEFAULT CAST(2.7 AS int))"));
        db.run(&format!("CREATE JOB j_{dialect} SCHEDULE '100ms' AS INSERT INTO runs VALUES ('{dialect}', 2.7)"));
    }
    linkwire.restart();
    let mut db = linkwire.connect();
    db.run("TRUNCATE runs");
    for (dialect, value) in [("postgres", "3"), ("tsql", "2")] {
        db.run(&format!("REFRESH CACHED TABLE c_{dialect}; INSERT INTO t_{dialect} DEFAULT VALUES"));
        let all = format!("SELECT n FROM v_{dialect} UNION SELECT n FROM c_{dialect} UNION SELECT n FROM t_{dialect}");
        assert_eq!(db.rows(&all), [value]);
        eventually(|| db.rows(&format!("SELECT DISTINCT n FROM runs WHERE dialect = '{dialect}'")), [value]);
    }
}

#[test]
fn a_four_part_procedure_runs_at_its_server() {
    let (linkwire, source) = (Linkwire::start(), Source::postgres());
    source.run("CREATE TABLE t (n int); CREATE PROCEDURE fill(k int) LANGUAGE sql AS 'INSERT INTO t VALUES (k)'");
    let mut db = linkwire.connect();
    db.run(&format!("{}; CREATE TABLE t AS SELECT 1 AS n", source.link("s")));
    assert!(db.try_rows("EXEC s...fill 7").is_err());
    db.run("ALTER SERVER s OPTIONS (writable 'true')");
    db.run("EXEC s...fill 8");
    assert!(db.try_rows("EXEC s..sys.sp_executesql N'TRUNCATE TABLE t'").is_err());
    assert_eq!([source.rows("TABLE t"), db.rows("TABLE t")], [["8"], ["1"]]);
}

#[test]
fn a_hint_reads_one_query_past_its_caches() {
    let (linkwire, source) = (Linkwire::start(), Source::postgres());
    source.run("CREATE TABLE t AS SELECT 1 AS n");
    let mut db = linkwire.connect();
    db.run(&format!("{}; CREATE CACHED TABLE c WITH (refresh = 'manual') AS SELECT * FROM s...t", source.link("s")));
    source.run("UPDATE t SET n = 2");
    assert_eq!(db.rows("SELECT n FROM c {option DISABLE_DATA_CACHE_IMMEDIATE}; SELECT n FROM c"), ["2", "1"]);
}

#[test]
fn odbc_calls_and_repeated_batches_run() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run("CREATE TABLE t (n int)\nGO\nINSERT t VALUES (1)\nGO 3\nCREATE PROC p @more int AS SELECT SUM(n) + @more FROM t");
    assert_eq!(db.query_one("{call p(?)}", &[&10_i32]).unwrap().get::<_, i32>(0), 13);
}

#[test]
fn a_check_lists_each_refusal_with_its_line_and_runs_nothing() {
    let linkwire = Linkwire::start();
    let script = "CREATE TABLE t (n int)\nDBCC FREEPROCCACHE\nSELECT SOUNDEX('a')\nGO\nCREATE PROC p AS\nSET ROWCOUNT 5\nPRINT 1\nGO";
    linkwire.write("script.sql", script);
    let (succeeded, printed) = linkwire.command("run --check script.sql");
    let expected = ["line 2: SQLSTATE 0A000: DBCC", "line 3: SQLSTATE 42883", "line 6: SQLSTATE 0A000", "3 of the"];
    assert!(!succeeded && expected.iter().all(|words| printed.contains(words)), "{printed}");
    linkwire.connect().fails("TABLE t", "42P01", "");
    linkwire.write("script.sql", "CREATE TABLE t (n int)");
    assert!(linkwire.command("run --check script.sql").0);
}
