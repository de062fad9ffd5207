//! Definitions that meet another transaction's writes or definitions.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::server::{on_both, on_linkwire};
use super::{ACCOUNTS, ALL};
use crate::rig::{Fails, Sql};

#[test]
fn a_writer_waits_for_a_definition_and_then_obeys_it() {
    on_both("", |server| {
        let [mut a, mut b] = server.sessions();
        for (change, end, state) in [
            ("DROP TABLE t", "COMMIT", Some("42P01")),
            ("DROP TABLE t", "ROLLBACK", None),
            ("ALTER TABLE t RENAME TO u", "COMMIT", Some("42P01")),
            ("ALTER TABLE t DROP COLUMN v", "COMMIT", Some("42703")),
            ("ALTER TABLE t ADD w int DEFAULT 7", "COMMIT", None),
            ("ALTER TABLE t ALTER v SET NOT NULL", "COMMIT", Some("23502")),
            ("CREATE UNIQUE INDEX ON t (id)", "COMMIT", Some("23505")),
            ("CREATE UNIQUE INDEX ON t (id)", "ROLLBACK", None),
        ] {
            a.run("DROP TABLE IF EXISTS t, u; CREATE TABLE t AS SELECT 1 AS id, 0 AS v");
            a.run(&format!("BEGIN; {change}"));
            b.blocks("INSERT INTO t (id, v) VALUES (1, NULL)");
            a.run(end);
            assert_eq!(b.outcome().err().as_deref(), state, "{change}; {end}");
            if state.is_none() {
                assert_eq!(a.row("SELECT count(*) FROM t"), "2");
            }
        }
    });
}

#[test]
fn a_definition_waits_for_a_writer_and_then_covers_its_rows() {
    on_both("", |server| {
        let [mut a, mut b] = server.sessions();
        for (change, outcome) in [
            ("ALTER TABLE t ALTER v SET NOT NULL", Err("23502")),
            ("CREATE UNIQUE INDEX ON t (id)", Err("23505")),
            ("ALTER TABLE t ADD w int DEFAULT 7; SELECT sum(w) FROM t", Ok("14")),
            ("ALTER TABLE t DROP COLUMN v; SELECT sum(id) FROM t", Ok("2")),
            ("TRUNCATE t; SELECT count(*) FROM t", Ok("0")),
            ("DROP TABLE t; SELECT to_regclass('t')", Ok("NULL")),
        ] {
            a.run("DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT 1 AS id, 0 AS v");
            a.run("BEGIN; INSERT INTO t VALUES (1, NULL)");
            b.blocks(change);
            a.run("COMMIT");
            assert_eq!(b.outcome(), outcome.map(|row| vec![row.into()]).map_err(String::from), "{change}");
        }
    });
}

#[test]
fn a_writer_that_waited_for_a_swap_writes_the_new_table() {
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        a.run("BEGIN; CREATE TABLE fresh (id int, v int); ALTER TABLE t RENAME TO old; ALTER TABLE fresh RENAME TO t");
        b.blocks("INSERT INTO t VALUES (4, 4)");
        a.run("COMMIT");
        b.resumes();
        assert_eq!(a.rows(&format!("{ALL}; SELECT count(*) FROM old")), ["4|4", "3"]);
    });
}

#[test]
fn readers_always_find_a_whole_table_while_it_is_swapped() {
    const SWAP: &str =
        "CREATE TABLE fresh AS SELECT id, v + 1 AS v FROM t; DROP TABLE t; ALTER TABLE fresh RENAME TO t";
    on_both(ACCOUNTS, |server| {
        let has_swapper = AtomicBool::new(false);
        server.in_parallel::<3>(|session| {
            let is_swapper = !has_swapper.swap(true, Relaxed);
            for _ in 0..15 {
                if is_swapper {
                    session.run(SWAP);
                } else {
                    assert_eq!(session.row("SELECT count(*), count(DISTINCT v) FROM t"), "3|1");
                    assert_eq!(session.row("SELECT id FROM t WHERE id = 2"), "2");
                }
            }
        });
        assert_eq!(server.rows(ALL), ["1|15", "2|15", "3|15"]);
    });
}

/// Which of the two fails, and when, is left open.
#[test]
fn of_two_definitions_that_contradict_each_other_only_one_commits() {
    on_both("", |server| {
        let [mut a, mut b] = server.sessions();
        for (case, (first, second)) in [
            ("CREATE TABLE x (a int)", "CREATE TABLE x (b int)"),
            ("CREATE VIEW x AS SELECT 1", "ALTER TABLE t RENAME TO x"),
            ("CREATE INDEX x ON t (v)", "CREATE INDEX x ON t (id)"),
            ("CREATE VIEW x AS SELECT v FROM t", "DROP TABLE t"),
            ("CREATE VIEW x AS SELECT v FROM t", "ALTER TABLE t DROP COLUMN v"),
            ("DROP TABLE t", "CREATE VIEW x AS SELECT v FROM t"),
            ("DROP TABLE t", "DROP TABLE t"),
            ("CREATE TABLE empty.x (a int)", "DROP SCHEMA empty"),
            ("CREATE SCHEMA x", "CREATE SCHEMA x"),
        ]
        .into_iter()
        .enumerate()
        {
            let path = format!("SET search_path = case_{case}");
            a.run(&format!("DROP SCHEMA IF EXISTS empty CASCADE; CREATE SCHEMA empty; CREATE SCHEMA case_{case}"));
            a.run(&format!("{path}; {ACCOUNTS}"));
            b.run(&path);
            a.run(&format!("BEGIN; {first}"));
            b.starts(second);
            let commit = a.try_rows("COMMIT");
            let outcome = b.outcome();
            assert_ne!(commit.is_ok(), outcome.is_ok(), "{first} gave {commit:?}, and {second} gave {outcome:?}");
        }
    });
}

#[test]
fn definitions_of_different_objects_neither_wait_nor_undo_each_other() {
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        a.run("BEGIN; CREATE TABLE of_a AS SELECT 1 AS n; CREATE VIEW view_of_a AS SELECT * FROM of_a");
        b.run("CREATE TABLE of_b AS SELECT 2 AS n; ALTER TABLE t RENAME TO u");
        assert_eq!(a.row("SELECT * FROM of_b; COMMIT"), "2");
        assert_eq!(b.row("SELECT a.n, b.n, (SELECT count(*) FROM u) FROM view_of_a a, of_b b"), "1|2|3");

        let next = AtomicUsize::new(0);
        server.in_parallel::<4>(|session| {
            for end in ["COMMIT", "ROLLBACK"].repeat(3) {
                session.run(&format!("BEGIN; CREATE TABLE made_{} AS SELECT 1 AS n", next.fetch_add(1, Relaxed)));
                session.run(end);
            }
        });
        assert_eq!(b.row("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'made%'"), "12");
    });
}

#[test]
fn overlapping_grants_on_one_table_both_hold() {
    on_linkwire(&format!("{ACCOUNTS}; CREATE ROLE ann; CREATE ROLE bob"), |server| {
        let [mut a, mut b] = server.sessions();
        a.run("BEGIN; GRANT SELECT ON t TO ann");
        b.starts("GRANT SELECT ON t TO bob");
        a.run("COMMIT");
        b.resumes();
        let rights = "SELECT has_table_privilege('ann', 't', 'SELECT'), has_table_privilege('bob', 't', 'SELECT')";
        assert_eq!(a.row(rights), "t|t");
    });
}

#[test]
fn a_refresh_that_overlaps_another_leaves_the_cache_equal_to_its_query() {
    let cache = "CREATE CACHED TABLE c WITH (refresh = 'manual', primary_key = 'id') AS SELECT * FROM t";
    on_linkwire(&format!("{ACCOUNTS}; {cache}"), |server| {
        let [mut a, mut b] = server.sessions();
        for end in ["ROLLBACK", "COMMIT"] {
            let before = server.rows("SELECT * FROM c ORDER BY id");
            a.run("BEGIN; INSERT INTO t VALUES (4, 0); REFRESH CACHED TABLE c");
            assert_eq!(b.rows("SELECT * FROM c ORDER BY id"), before);
            b.starts("UPDATE t SET v = v + 1 WHERE id = 1; REFRESH CACHED TABLE c");
            a.run(end);
            b.resumes();
            assert_eq!(a.rows("SELECT * FROM c ORDER BY id"), a.rows(ALL), "{end}");
        }
    });
}
