//! Reads under locking `READ COMMITTED`, and rowversions that another database counts.

use super::{LEDGER, described, linked};
use crate::rig::{Reply, Sql, eventually};

const CACHE: &str = "CREATE CACHED TABLE c WITH (incremental_key = 'changed', overlap = '0', refresh = 'manual', \
    verify = 'manual') AS SELECT * FROM s...ledger";

#[test]
fn a_read_takes_a_snapshot_where_the_database_allows_it() {
    for (allows, reads_versions, asks) in [(1, 0, true), (0, 0, false), (1, 1, false)] {
        let (server, _linkwire, mut db) = linked(&[LEDGER]);
        server.on("snapshot_isolation_state", Reply::rows([format!("shop|{allows}|{reads_versions}|0")]));
        db.run("SELECT id FROM s...ledger");
        assert_eq!(server.take_requests("FROM [dbo]")[0].contains("ISOLATION LEVEL SNAPSHOT"), asks);
        db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT id FROM s...ledger; COMMIT");
        assert_eq!(server.take_requests("SNAPSHOT; BEGIN TRANSACTION").len(), allows);
    }
}

#[test]
fn a_read_that_cannot_have_its_snapshot_runs_without() {
    let (server, _linkwire, mut db) = linked(&[LEDGER]);
    server.on("snapshot_isolation_state", Reply::rows(["shop|1|0|0"]));
    server.on("FROM [dbo].[ledger]", Reply::rows(["7"]));
    server.on("SNAPSHOT; SELECT t1", Reply::Error(3952, "Snapshot isolation is not allowed in this database."));
    assert_eq!(db.row("SELECT id FROM s...ledger"), "7");
}

/// The scan passes row 1, which then gets 11, and later meets row 2 for the second time, with 12.
#[test]
fn a_row_that_moves_during_a_locking_scan_is_neither_lost_nor_old() {
    let (server, _linkwire, mut db) = linked(&[LEDGER]);
    server.on("FROM [dbo].[ledger]", Reply::rows(["1|100|9", "2|200|10", "2|201|12"]));
    server.on("MAX(t1.[changed])", Reply::rows(["10"]));
    server.on("MIN(", Reply::rows(["1|2"]));
    db.run(CACHE);
    assert_eq!(db.rows("SELECT id, amount FROM c ORDER BY id"), ["1|100", "2|201"]);
    assert_eq!(db.row("SELECT watermark FROM linkwire.caches"), "10");
}

#[test]
fn an_idle_cursor_does_not_stall_a_locking_read() {
    let (server, _linkwire, mut db) = linked(&[("pads", &["pad nvarchar(4000)"])]);
    server.on("FROM [dbo].[pads]", Reply::rows(vec!["x".repeat(2000); 20_000]));
    db.run("BEGIN; DECLARE paused CURSOR FOR SELECT * FROM s...pads; FETCH 1 FROM paused");
    eventually(|| server.is_sending(), false);
    assert_eq!(db.execute("MOVE ALL IN paused", &[]).unwrap(), 19_999);
}

#[test]
fn a_rowversion_is_bounded_by_the_database_that_counts_it() {
    let cases = [
        ("|archive|dbo|ledger|changed", "2000", 1999),
        ("|archive|dbo|ledger|changed", "NULL", 3000),
        ("far||||", "2000", 3000),
    ];
    for (origin, active, watermark) in cases {
        let (server, _linkwire, mut db) = linked(&[("ledger", &[])]);
        let columns = ["id|int|4|10|0", "changed|timestamp|8|0|0"];
        server.on("sp_describe_first_result_set", Reply::rows(columns.map(|column| described(column, origin))));
        server.on("MIN_ACTIVE_ROWVERSION", Reply::rows([active]));
        server.on("FROM [dbo].[ledger] AS", Reply::rows(["1|0x00000000000007cf", "2|0x0000000000000bb8"]));
        db.run(&CACHE.replace("overlap = '0'", "primary_key = 'id'"));
        assert_eq!(
            db.row("SELECT watermark FROM linkwire.caches"),
            format!(r"\x{watermark:016x}"),
            "{origin} {active}"
        );
        assert_eq!(server.logins_with("archive"), usize::from(origin.starts_with('|')));
        let _ = server.take_requests("");
        db.run("REFRESH CACHED TABLE c");
        assert!(server.take_requests("FROM [dbo].[ledger] AS")[0].contains("t1.[changed] >= @P1"));
    }
}
