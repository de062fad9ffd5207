//! What becomes of writers that meet, at each isolation level.

use std::collections::HashSet;
use std::sync::Mutex;

use super::server::{on_both, on_linkwire};
use super::{ACCOUNTS, ALL};
use crate::rig::{Fails, Sql};

#[test]
fn concurrent_increments_all_count() {
    on_both(ACCOUNTS, |server| {
        server.in_parallel::<4>(|session| {
            for _ in 0..10 {
                session.run("BEGIN; UPDATE t SET v = v + 1 WHERE id = 1");
                session.run("COMMIT");
                let read = session.row("BEGIN; SELECT v FROM t WHERE id = 2 FOR UPDATE");
                session.run(&format!("UPDATE t SET v = {read} + 1 WHERE id = 2; COMMIT"));
                session.run("INSERT INTO t VALUES (4, 1) ON CONFLICT (id) DO UPDATE SET v = t.v + 1");
            }
        });
        assert_eq!(server.rows(ALL), ["1|40", "2|40", "3|0", "4|40"]);
    });
}

#[test]
fn a_waiting_writer_works_on_what_the_other_left() {
    const ADD_TEN: &str = "UPDATE t SET v = v + 10 WHERE id = 1";
    const MERGE: &str = "MERGE INTO t USING (SELECT 1 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET v = v + 10";
    const UPSERT: &str = "INSERT INTO t VALUES (4, 10) ON CONFLICT (id) DO UPDATE SET v = t.v + 10";
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        for (first, end, second, left) in [
            ("UPDATE t SET v = 1 WHERE id = 1", "COMMIT", ADD_TEN, "1|11 2|0 3|0"),
            ("UPDATE t SET v = 1 WHERE id = 1", "ROLLBACK", ADD_TEN, "1|10 2|0 3|0"),
            ("UPDATE t SET v = 1 WHERE id = 1", "COMMIT", MERGE, "1|11 2|0 3|0"),
            ("UPDATE t SET v = 1 WHERE id = 2", "COMMIT", "UPDATE t SET v = v + 10", "1|10 2|11 3|10"),
            ("UPDATE t SET v = 1 WHERE id = 2", "COMMIT", "DELETE FROM t WHERE v = 0", "2|1"),
            ("UPDATE t SET id = 4 WHERE id = 1", "COMMIT", ADD_TEN, "2|0 3|0 4|0"),
            ("DELETE FROM t WHERE id = 1", "COMMIT", ADD_TEN, "2|0 3|0"),
            ("DELETE FROM t WHERE id = 1", "COMMIT", "INSERT INTO t VALUES (1, 10)", "1|10 2|0 3|0"),
            ("INSERT INTO t VALUES (4, 1)", "ROLLBACK", "INSERT INTO t VALUES (4, 10)", "1|0 2|0 3|0 4|10"),
            ("INSERT INTO t VALUES (4, 1)", "COMMIT", UPSERT, "1|0 2|0 3|0 4|11"),
            (
                "INSERT INTO t VALUES (4, 1)",
                "COMMIT",
                "INSERT INTO t VALUES (4, 2) ON CONFLICT DO NOTHING",
                "1|0 2|0 3|0 4|1",
            ),
        ] {
            a.run(&format!("BEGIN; {first}"));
            b.blocks(second);
            a.run(end);
            b.resumes();
            assert_eq!(a.rows(ALL).join(" "), left, "{first}; {end}; {second}");
            a.run("DELETE FROM t; INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)");
        }
    });
}

#[test]
fn a_statement_that_waited_takes_effect_once_and_keeps_the_ones_before_it() {
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        a.run("BEGIN; UPDATE t SET v = 1 WHERE id = 3");
        b.run("BEGIN; INSERT INTO t VALUES (4, 0); UPDATE t SET v = 100 WHERE id = 1");
        b.blocks("UPDATE t SET v = v + 10 RETURNING id");
        a.run("COMMIT");
        assert_eq!(b.resumes().len(), 4);
        b.run("COMMIT");
        assert_eq!(a.rows(ALL), ["1|110", "2|10", "3|11", "4|10"]);
    });
}

#[test]
fn the_second_to_add_a_key_waits_and_then_fails() {
    on_both(&format!("{ACCOUNTS}; CREATE TABLE words (word text UNIQUE)"), |server| {
        let [mut a, mut b] = server.sessions();
        for (first, second) in [
            ("INSERT INTO t VALUES (4, 0)", "INSERT INTO t VALUES (4, 1)"),
            ("INSERT INTO t VALUES (5, 0)", "UPDATE t SET id = 5 WHERE id = 1"),
            ("INSERT INTO words VALUES ('a')", "INSERT INTO words VALUES ('b'), ('a')"),
        ] {
            a.run(&format!("BEGIN; {first}"));
            b.blocks(second);
            a.run("COMMIT");
            b.resumes_with_error("23505");
        }
    });
}

#[test]
fn writers_of_different_rows_and_keys_do_not_wait() {
    on_both(&format!("{ACCOUNTS}; CREATE TABLE words (word text UNIQUE)"), |server| {
        let [mut a, mut b] = server.sessions();
        a.run("BEGIN; UPDATE t SET v = 1 WHERE id = 1; INSERT INTO t VALUES (4, 1); INSERT INTO words VALUES (NULL)");
        b.run("BEGIN; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (5, 2); INSERT INTO words VALUES (NULL)");
        b.run("COMMIT");
        assert_eq!(a.rows(ALL), ["1|1", "3|0", "4|1", "5|2"]);
        a.run("COMMIT");
        assert_eq!(b.rows(ALL), ["1|1", "3|0", "4|1", "5|2"]);
    });
}

#[test]
fn above_read_committed_a_waiting_writer_fails_if_the_other_commits() {
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        for level in ["REPEATABLE READ", "SERIALIZABLE"] {
            for (end, outcome) in [("COMMIT", Err("40001".into())), ("ROLLBACK", Ok(Vec::new()))] {
                a.run("BEGIN; UPDATE t SET v = v + 1 WHERE id = 1");
                b.blocks(&format!("BEGIN ISOLATION LEVEL {level}; UPDATE t SET v = v + 10 WHERE id = 1"));
                a.run(end);
                assert_eq!(b.outcome(), outcome, "{level}, {end}");
                b.run("COMMIT");
            }
        }
        assert_eq!(a.row("SELECT v FROM t WHERE id = 1"), "22");
    });
}

#[test]
fn serializable_transactions_that_are_retried_keep_a_rule_over_several_rows() {
    on_both("CREATE TABLE seats (taken int)", |server| {
        server.in_parallel::<4>(|session| {
            let take = "INSERT INTO seats SELECT count(*) + 1 FROM seats";
            for _ in 0..5 {
                session.run("BEGIN ISOLATION LEVEL SERIALIZABLE");
                while let Err(error) = session.try_rows(take).and_then(|_| session.try_rows("COMMIT")) {
                    assert_eq!(error.code().code(), "40001", "{error}");
                    session.run("ROLLBACK; BEGIN ISOLATION LEVEL SERIALIZABLE");
                }
            }
        });
        assert_eq!(server.rows("SELECT count(*), count(DISTINCT taken), max(taken) FROM seats"), ["20|20|20"]);
    });
}

#[test]
fn of_two_overlapping_reloads_only_the_later_keeps_its_rows() {
    on_both("CREATE TABLE t (word text)", |server| {
        let [mut a, mut b] = server.sessions();
        for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
            let reload = |word| format!("BEGIN ISOLATION LEVEL {level}; TRUNCATE t; INSERT INTO t VALUES ('{word}')");
            a.run(&reload("first"));
            b.blocks(&reload("second"));
            a.run("COMMIT");
            let outcome = b.outcome();
            let commit = b.try_rows("COMMIT").map_err(|error| error.code().code().to_owned());
            match outcome.and(commit) {
                Ok(_) => assert_eq!(a.rows("SELECT * FROM t"), ["second"], "{level}"),
                Err(state) => {
                    assert!(state == "40001" && level != "READ COMMITTED", "{state} at {level}");
                    assert_eq!(a.rows("SELECT * FROM t"), ["first"], "{level}");
                }
            }
        }
    });
}

#[test]
fn an_identity_value_is_given_once_whatever_becomes_of_its_transaction() {
    const INSERT: &str = "INSERT INTO t (n) VALUES (0), (0) RETURNING id";
    on_both("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, n int)", |server| {
        let given = Mutex::new(HashSet::new());
        server.in_parallel::<4>(|session| {
            for end in ["COMMIT", "ROLLBACK", "ROLLBACK TO s; COMMIT"].repeat(3) {
                let ids = session.rows(&format!("BEGIN; SAVEPOINT s; {INSERT}"));
                given.lock().unwrap().extend(ids);
                session.run(end);
            }
        });
        assert_eq!(given.into_inner().unwrap().len(), 4 * 9 * 2);
    });
}

#[test]
fn an_insert_that_waited_for_a_truncate_counts_from_the_new_start() {
    on_linkwire("CREATE TABLE t (id int IDENTITY, n int); INSERT INTO t VALUES (0)", |server| {
        let [mut a, mut b] = server.sessions();
        a.run("BEGIN; TRUNCATE t; INSERT INTO t VALUES (1), (1)");
        b.blocks("INSERT INTO t VALUES (2)");
        a.run("COMMIT");
        b.resumes();
        assert_eq!(a.rows(ALL), ["1|1", "2|1", "3|2"]);
    });
}
