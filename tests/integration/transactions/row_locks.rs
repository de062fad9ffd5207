//! `FOR UPDATE` and `FOR SHARE`, deadlocks, and the ways in which a wait ends.

use super::server::on_both;
use super::{ACCOUNTS, ALL};
use crate::rig::{Fails, Sql, eventually};

/// The rows that nobody has locked.
const FREE: &str = "SELECT id FROM t ORDER BY id FOR UPDATE SKIP LOCKED";

fn update(id: i32) -> String {
    format!("UPDATE t SET v = v + 1 WHERE id = {id}")
}

#[test]
fn for_update_holds_off_writers_and_lockers_until_the_end() {
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        for waiter in ["SELECT * FROM t FOR UPDATE", "SELECT * FROM t FOR SHARE", &update(1), "DELETE FROM t"] {
            a.run("BEGIN; SELECT * FROM t WHERE id = 1 FOR UPDATE");
            b.run(&format!("{ALL}; {}", update(2)));
            b.blocks(waiter);
            a.run("COMMIT");
            b.resumes();
            assert!(!b.waits());
        }
    });
}

#[test]
fn for_update_returns_the_row_as_the_holder_left_it() {
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        a.run("BEGIN; UPDATE t SET v = 1 WHERE id = 1; UPDATE t SET v = 9 WHERE id = 2; DELETE FROM t WHERE id = 3");
        b.blocks("SELECT * FROM t WHERE v < 5 FOR UPDATE");
        a.run("COMMIT");
        assert_eq!(b.resumes(), ["1|1"]);
    });
}

#[test]
fn a_writer_waits_for_every_sharer() {
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b, mut c] = server.sessions();
        a.run("BEGIN; SELECT * FROM t FOR SHARE");
        b.run("BEGIN; SELECT * FROM t FOR SHARE NOWAIT");
        c.blocks(&update(1));
        a.run("COMMIT");
        eventually(|| c.waits(), true);
        assert_eq!(b.rows("SELECT v FROM t WHERE id = 1; COMMIT"), ["0"]);
        c.resumes();
    });
}

#[test]
fn a_prepared_or_repeated_lookup_locks_each_time() {
    const LOOKUP: &str = "SELECT v FROM t WHERE id = $1 FOR UPDATE";
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        let prepared = a.prepare(LOOKUP).unwrap();
        for _ in 0..4 {
            a.run("BEGIN");
            a.query(&prepared, &[&1]).unwrap();
            a.run(&LOOKUP.replace("$1", "2"));
            assert_eq!(b.rows(FREE), ["3"]);
            a.run("COMMIT");
        }
    });
}

#[test]
fn workers_that_skip_locked_rows_take_each_task_once() {
    const TAKE: &str = "BEGIN; UPDATE tasks SET takers = takers + 1
        WHERE id = (SELECT id FROM tasks WHERE takers = 0 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id";
    on_both("CREATE TABLE tasks AS SELECT generate_series(1, 40) AS id, 0 AS takers", |server| {
        server.in_parallel::<4>(|session| {
            while !session.rows(TAKE).is_empty() {
                session.run("COMMIT");
            }
        });
        assert_eq!(server.rows("SELECT takers, count(*) FROM tasks GROUP BY takers"), ["1|40"]);
    });
}

#[test]
fn the_statement_that_closes_a_cycle_fails_and_the_others_go_on() {
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b, mut c] = server.sessions();
        a.run(&format!("BEGIN; {}", update(1)));
        b.run(&format!("BEGIN; {}", update(2)));
        c.run(&format!("BEGIN; {}", update(3)));
        a.blocks(&format!("{}; COMMIT", update(2)));
        b.blocks(&format!("{}; COMMIT", update(3)));
        c.deadlocks(&update(1));
        b.resumes();
        a.resumes();
        assert_eq!(c.rows(ALL), ["1|1", "2|2", "3|1"]);
    });
}

#[test]
fn a_deadlock_is_found_among_all_kinds_of_lock() {
    let share = "SELECT * FROM t WHERE id = 1 FOR SHARE";
    let insert = |id| format!("INSERT INTO t VALUES ({id}, 0)");
    on_both(&format!("{ACCOUNTS}; CREATE TABLE u (n int)"), |server| {
        let [mut a, mut b] = server.sessions();
        let cases: [[&str; 4]; 4] = [
            [share, share, &update(1), &update(1)],
            [&insert(4), &insert(5), &insert(5), &insert(4)],
            [&update(1), "LOCK TABLE u", "INSERT INTO u VALUES (1)", &update(1)],
            [&update(1), &update(2), "TRUNCATE t", &update(1)],
        ];
        for [a_holds, b_holds, a_wants, b_wants] in cases {
            a.run(&format!("BEGIN; {a_holds}"));
            b.run(&format!("BEGIN; {b_holds}"));
            a.blocks(a_wants);
            b.deadlocks(b_wants);
            a.resumes();
            a.run("ROLLBACK");
        }
    });
}

#[test]
fn a_wait_ends_at_a_timeout_or_a_cancel_and_leaves_no_claim() {
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        a.run(&format!("BEGIN; {}; INSERT INTO t VALUES (4, 0)", update(2)));
        for waiter in ["UPDATE t SET v = 9", "INSERT INTO t VALUES (4, 9)", "LOCK TABLE t", "DROP TABLE t"] {
            for (setting, state) in [("lock_timeout", "55P03"), ("statement_timeout", "57014")] {
                b.run(&format!("BEGIN; SET LOCAL {setting} = '200ms'"));
                b.fails(waiter, state, "timeout");
                b.run("ROLLBACK");
            }
            b.blocks(&format!("BEGIN; {waiter}"));
            server.rows(&format!("SELECT pg_cancel_backend({})", b.pid));
            b.resumes_with_error("57014");
            b.run("ROLLBACK");
        }
        a.run("LOCK TABLE t NOWAIT; UPDATE t SET v = v + 1; COMMIT");
        assert_eq!(b.rows(ALL), ["1|1", "2|2", "3|1", "4|1"]);
    });
}

#[test]
fn a_waiter_goes_on_when_the_holder_fails_or_goes_back_to_a_savepoint() {
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        a.run(&format!("BEGIN; {}; SAVEPOINT s; {}", update(1), update(2)));
        b.blocks(&update(2));
        a.run("ROLLBACK TO s; RELEASE s");
        b.resumes();
        b.blocks(&update(1));
        a.fails("SELECT 1 / 0", "22012", "");
        b.resumes();
        assert_eq!(b.rows(ALL), ["1|1", "2|1", "3|0"]);
    });
}

#[test]
fn a_waiter_goes_on_when_the_holder_disconnects_or_is_terminated() {
    on_both(ACCOUNTS, |server| {
        let [mut leaves, mut is_terminated, mut waiter] = server.sessions();
        leaves.run(&format!("BEGIN; {}", update(1)));
        is_terminated.run(&format!("BEGIN; {}", update(2)));
        waiter.blocks(&update(1));
        drop(leaves);
        waiter.resumes();
        waiter.blocks(&update(2));
        server.rows(&format!("SELECT pg_terminate_backend({})", is_terminated.pid));
        waiter.resumes();
        assert_eq!(waiter.rows(ALL), ["1|1", "2|1", "3|0"]);
    });
}
