//! The text and the parameters that SQL Server is sent.

use super::{LEDGER, describe_as, linked};
use crate::rig::{Reply, Sql};

#[test]
fn a_time_beside_a_datetime_is_sent_as_one() {
    let (server, _linkwire, mut db) = linked(&[]);
    describe_as(&server, &["id|int|4|10|0"]);
    server.on("sp_describe_undeclared_parameters", Reply::rows(["1|@P1|61|datetime"]));
    for (time, place) in [("08:00:00.007", ">= CAST(@P1 AS datetime)"), ("08:00:00.005", ">= @P1")] {
        db.run(&format!(
            "SELECT * FROM OPENQUERY(s, 'SELECT id FROM t WHERE placed >= ?', timestamp '2025-01-10 {time}')"
        ));
        assert!(server.take_requests("placed").last().unwrap().contains(place), "{time}");
    }
}

#[test]
fn a_null_keeps_its_type_and_can_be_passed_to_a_procedure() {
    let (server, _linkwire, mut db) = linked(&[]);
    describe_as(&server, &["price|numeric(10,2)|9|10|2"]);
    db.run("SELECT * FROM OPENQUERY(s, 'SELECT ISNULL(?, price) AS price FROM t', NULL::numeric(10,2))");
    assert!(server.take_requests("SET @P1 = NULL")[0].ends_with("|@P1 numeric(10,2)"));
    db.run("SELECT * FROM OPENQUERY(s, 'dbo.report ?', NULL::int)");
    assert_eq!(server.take_requests("SET @P1"), ["SET @P1 = NULL; EXEC dbo.report @P1|@P1 int"]);
}

#[test]
fn the_row_count_is_read_in_the_batch_that_writes() {
    let (server, _linkwire, mut db) = linked(&[LEDGER]);
    db.run("DELETE FROM s...ledger WHERE id = 1");
    let sent = server.take_requests("@@ROWCOUNT");
    assert!(matches!(&sent[..], [only] if only.starts_with("DELETE")), "{sent:?}");
}

#[test]
fn a_memory_optimized_table_needs_no_transaction_or_gets_its_hint() {
    let server = crate::rig::Scripted::start(&[LEDGER]);
    let (_reader, mut db) = crate::sources::linked_by(&server.link("s"));
    describe_as(&server, &["id|int|4|10|0"]);
    db.run("SELECT * FROM OPENQUERY(s, 'SELECT id FROM ledger ORDER BY id')");
    assert_eq!(server.take_requests("TRANSACTION"), [""; 0]);

    let (server, _writer, mut db) = linked(&[LEDGER]);
    server.on("is_memory_optimized = 1", Reply::rows(["ledger"]));
    db.run("BEGIN; UPDATE s...ledger SET amount = 1; DELETE FROM s...ledger; SELECT * FROM s...ledger; COMMIT");
    let sent: Vec<_> = server.take_requests("[ledger]").into_iter().filter(|text| !text.contains("sys.")).collect();
    assert!(sent.len() == 3 && sent.iter().all(|text| text.contains(" WITH (SNAPSHOT)")), "{sent:?}");
}

#[test]
fn legacy_text_is_cast_before_it_is_compared_and_no_collation_is_given_twice() {
    let (server, _linkwire, mut db) = linked(&[("notes", &["code varchar(9)", "body ntext"])]);
    db.run("SELECT 1 FROM s...notes a JOIN s...notes b ON a.code = b.body");
    let sent = server.take_requests("JOIN [dbo]").remove(0);
    assert!(sent.contains("CAST(t2.[body] AS nvarchar(max))") && !sent.contains("= t2.[body]"), "{sent}");
    db.run("SELECT 1 FROM s...notes WHERE replace(code, 'a', 'b') || 'c' = 'bc' AND coalesce(code, 'x') > 'a'");
    let sent = server.take_requests("FROM [dbo]").remove(0);
    assert!(sent.contains("REPLACE") && !sent.contains(") COLLATE Latin1_General_100_BIN2) COLLATE"), "{sent}");
}

#[test]
fn checksums_go_by_what_the_version_has() {
    const WIDE: [&str; 3] = ["id int PRIMARY KEY", "placed datetime2(3)", "body nvarchar(4000)"];
    let (server, _linkwire, mut db) = linked(&[("wide", &WIDE)]);
    server.on("@@VERSION", Reply::rows(["Microsoft SQL Server 2012 (SP4)|51|shop"]));
    for (columns, is_hashed) in [("id, placed", true), ("*", false)] {
        db.run(&format!("CREATE CACHED TABLE c WITH (refresh = 'manual') AS SELECT {columns} FROM s...wide"));
        server.on("COUNT_BIG", Reply::rows(["0|0|NULL"]));
        db.run("VERIFY CACHED TABLE c; DROP CACHED TABLE c");
        let sent = server.take_requests("FROM ").join("\n");
        assert_eq!(sent.contains("HASHBYTES"), is_hashed, "{sent}");
        assert!(!sent.contains("DATEDIFF_BIG") && !sent.contains("is_hidden"), "{sent}");
    }
}
