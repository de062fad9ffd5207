//! A procedure runs to its end whatever the client's row limit, and a job ends its transactions.

use crate::rig::{Fails, Linkwire, Raw, Sql, eventually};

/// A server with a procedure `take` that has this body, and a table `t` of five rows that are not yet `taken`.
fn server_with(body: &str) -> Linkwire {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run("CREATE TABLE t AS SELECT generate_series(1, 5) AS id, 0 AS taken");
    db.run(&format!("CREATE PROCEDURE take AS BEGIN {body} END"));
    linkwire
}

/// Calls `take` with a limit of two rows, as JDBC does after `setMaxRows(2)`.
fn take_two(raw: &mut Raw) -> Vec<String> {
    raw.parse("", "EXEC take", &[]).bind("", "", &[], &[]).execute("", 2).sync().replies()
}

fn count_rows(replies: &[String]) -> usize {
    replies.iter().filter(|reply| reply.starts_with("row ")).count()
}

#[test]
fn a_row_limit_does_not_cut_a_procedure_short() {
    for body in [
        "SELECT id FROM t; UPDATE t SET taken = taken + 1",
        "BEGIN TRAN; UPDATE t SET taken = taken + 1; SELECT id FROM t; COMMIT",
        "SELECT id FROM t; SELECT id FROM t; BEGIN TRAN; UPDATE t SET taken = taken + 1; COMMIT",
    ] {
        let linkwire = server_with(body);
        let mut raw = linkwire.raw();
        let replies = take_two(&mut raw);
        assert_eq!((count_rows(&replies), replies.last().unwrap().as_str()), (2, "ready I"), "{body}\n{replies:?}");
        assert_eq!(linkwire.connect().row("SELECT sum(taken) FROM t"), "5", "{body}");
    }
}

#[test]
fn a_procedure_with_a_row_limit_finishes_in_the_clients_transaction() {
    let linkwire = server_with("SELECT id FROM t; UPDATE t SET taken = taken + 1");
    let mut raw = linkwire.raw();
    for (end, taken) in [("ROLLBACK", "0"), ("COMMIT", "5")] {
        raw.query("BEGIN").replies();
        assert_eq!(take_two(&mut raw).last().unwrap(), "ready T");
        assert_eq!(raw.query(end).replies(), [end, "ready I"]);
        assert_eq!(linkwire.connect().row("SELECT sum(taken) FROM t"), taken);
    }
}

#[test]
fn the_rows_past_the_limit_can_still_be_fetched() {
    let linkwire = server_with("SELECT id FROM t; UPDATE t SET taken = taken + 1");
    let mut raw = linkwire.raw();
    raw.parse("", "EXEC take", &[]).bind("", "", &[], &[]);
    let replies = raw.execute("", 2).execute("", 2).execute("", 2).sync().replies();
    assert_eq!(count_rows(&replies), 5, "{replies:?}");
    assert_eq!(linkwire.connect().row("SELECT sum(taken) FROM t"), "5");
}

#[test]
fn an_error_past_the_row_limit_reaches_the_client() {
    let linkwire = server_with("BEGIN TRAN; UPDATE t SET taken = 1; SELECT id FROM t; THROW 50000, 'late', 1; COMMIT");
    let mut raw = linkwire.raw();
    let replies = take_two(&mut raw);
    assert!(replies.contains(&"error P0001".into()), "{replies:?}");
    raw.query("COMMIT").replies();
    assert_eq!(linkwire.connect().row("SELECT sum(taken) FROM t"), "0");
}

#[test]
fn a_job_that_leaves_a_transaction_open_fails_and_is_rolled_back() {
    let linkwire = server_with("BEGIN TRAN; UPDATE t SET taken = 1");
    let mut db = linkwire.connect();
    db.run("CREATE JOB direct SCHEDULE '100ms' AS BEGIN BEGIN TRAN; INSERT INTO t VALUES (6, 1); END");
    db.run("CREATE JOB calling SCHEDULE '100ms' AS EXEC take");
    let runs = "SELECT job_name, status, error ILIKE '%transaction%' FROM linkwire.job_history
                WHERE run_number = 2 AND status <> 'RUNNING' ORDER BY 1";
    eventually(|| db.rows(runs).len(), 2);
    assert_eq!(db.rows(runs), ["calling|FAILED|t", "direct|FAILED|t"]);
    assert_eq!(db.row("SELECT count(*), sum(taken) FROM t"), "5|0");
}

#[test]
fn a_caught_conflict_cannot_be_committed() {
    let linkwire = server_with("SELECT 1");
    let mut db = linkwire.connect();
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; UPDATE t SET taken = 1 WHERE id = 1");
    linkwire.connect().run("UPDATE t SET taken = 10 WHERE id = 2");
    let caught = "BEGIN TRY UPDATE t SET taken = 1 WHERE id = 2 END TRY BEGIN CATCH PRINT XACT_STATE() END CATCH";
    db.fails(caught, "40001", "cannot be committed");
    db.run("COMMIT");
    assert_eq!(db.row("SELECT sum(taken), XACT_STATE() FROM t"), "10|0");
}
