//! Snapshot isolation, and what becomes of writers that meet.

use std::thread;

use super::server_with;
use crate::rig::{Fails, Sql};

const ACCOUNTS: &str = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0), (2, 0)";
const ALL: &str = "SELECT * FROM t ORDER BY id";

#[test]
fn a_transaction_sees_one_moment_and_its_own_writes() {
    let (linkwire, mut db) = server_with(&format!("{ACCOUNTS}; CREATE TABLE log (id int)"));
    let mut other = linkwire.connect();
    db.run("BEGIN; UPDATE t SET v = 1 WHERE id = 1");
    other.run("UPDATE t SET v = 2 WHERE id = 2; INSERT INTO log VALUES (2)");
    assert_eq!(db.rows(&format!("{ALL}; SELECT * FROM log")), ["1|1", "2|0"]);
    assert_eq!(other.rows(ALL), ["1|0", "2|2"]);
    db.run("SAVEPOINT s; DELETE FROM t WHERE id = 1");
    db.fails("INSERT INTO t VALUES (3, 0), (3, 0)", "23505", "");
    db.run("ROLLBACK TO s; COMMIT");
    assert_eq!(other.rows(ALL), ["1|1", "2|2"]);
}

#[test]
fn the_first_to_commit_wins_and_the_other_keeps_nothing() {
    let (linkwire, mut db) = server_with(&format!("{ACCOUNTS}; CREATE TABLE log (id int)"));
    let mut other = linkwire.connect();
    for write in ["UPDATE t SET v = v + 1 WHERE id = 1", "DELETE FROM t WHERE id = 2", "INSERT INTO t VALUES (3, 0)"] {
        db.run(&format!("BEGIN; INSERT INTO log VALUES (1); {write}"));
        other.run(write);
        db.fails("COMMIT", "40001", "Run the transaction again");
    }
    db.run("BEGIN; SELECT * FROM t");
    other.run("UPDATE t SET v = v + 1 WHERE id = 1");
    db.fails("DELETE FROM t", "40001", "");
    db.run("ROLLBACK");
    assert_eq!(db.rows(&format!("{ALL}; SELECT * FROM log")), ["1|2", "3|0"]);
}

#[test]
fn an_error_undoes_its_whole_message() {
    let (_linkwire, mut db) = server_with(ACCOUNTS);
    db.fails("DELETE FROM t; CREATE TABLE u (a int); SELECT 1 / 0", "22012", "");
    db.fails("SELECT * FROM u", "42P01", "");
    assert_eq!(db.rows(ALL), ["1|0", "2|0"]);
}

#[test]
fn statements_outside_a_block_take_turns() {
    let (linkwire, mut db) = server_with(ACCOUNTS);
    thread::scope(|scope| {
        for mut writer in [(); 3].map(|()| linkwire.connect()) {
            scope.spawn(move || {
                for _ in 0..10 {
                    writer.run("DELETE FROM t WHERE id = 9; UPDATE t SET v = v + 1 WHERE id = 1");
                    writer.run("INSERT INTO t VALUES (3, 1) ON CONFLICT (id) DO UPDATE SET v = t.v + 1");
                }
            });
        }
    });
    assert_eq!(db.rows(ALL), ["1|30", "2|0", "3|30"]);
}

#[test]
fn a_definition_that_changes_meanwhile_binds_open_transactions() {
    let (linkwire, mut db) = server_with("CREATE TABLE t (id int, v int)");
    let mut other = linkwire.connect();
    for (row, change, state) in [
        ("(NULL, 1)", "ALTER TABLE t ADD PRIMARY KEY (id)", "23502"),
        ("(1, 1), (2, 1)", "CREATE UNIQUE INDEX ON t (v)", "23505"),
        ("(1, 1)", "ALTER TABLE t DROP COLUMN v", "40001"),
    ] {
        db.run(&format!("BEGIN; INSERT INTO t VALUES {row}"));
        other.run(change);
        db.fails("COMMIT", state, "");
    }
    db.run("BEGIN; SELECT * FROM t");
    other.run("ALTER TABLE t ADD w text");
    db.fails("SELECT * FROM t", "40001", "columns");
    db.run("ROLLBACK; BEGIN; INSERT INTO t VALUES (1, 'a'); CREATE UNIQUE INDEX ON t (w)");
    db.fails("INSERT INTO t VALUES (2, 'a')", "23505", "");
}
