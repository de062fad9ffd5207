//! `LOCK TABLE`, and which statements hold off a reader.

use super::server::{on_both, on_linkwire};
use super::{ACCOUNTS, ALL};
use crate::rig::{Fails, Sql};

/// Each mode, and an `x` for each mode of this list that it conflicts with.
const MODES: [(&str, &str); 8] = [
    ("ACCESS SHARE", ".......x"),
    ("ROW SHARE", "......xx"),
    ("ROW EXCLUSIVE", "....xxxx"),
    ("SHARE UPDATE EXCLUSIVE", "...xxxxx"),
    ("SHARE", "..xx.xxx"),
    ("SHARE ROW EXCLUSIVE", "..xxxxxx"),
    ("EXCLUSIVE", ".xxxxxxx"),
    ("ACCESS EXCLUSIVE", "xxxxxxxx"),
];

#[test]
fn the_modes_conflict_as_in_postgresql() {
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        for (held, expected) in MODES {
            a.run(&format!("BEGIN; LOCK TABLE t IN {held} MODE"));
            let conflicts = MODES.map(|(asked, _)| {
                let outcome = b.try_rows(&format!("BEGIN; LOCK TABLE t IN {asked} MODE NOWAIT"));
                b.run("ROLLBACK");
                outcome.map_err(|error| assert_eq!(error.code().code(), "55P03", "{error}")).map_or('x', |_| '.')
            });
            assert_eq!(String::from_iter(conflicts), expected, "{held}");
            a.run("COMMIT");
        }
    });
}

#[test]
fn a_share_lock_and_a_writer_wait_for_each_other() {
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        a.run("BEGIN; INSERT INTO t VALUES (4, 0)");
        b.blocks("BEGIN; LOCK TABLE t IN SHARE MODE; SELECT count(*) FROM t");
        a.run("COMMIT");
        assert_eq!(b.resumes(), ["4"]);
        a.run(ALL);
        a.blocks("INSERT INTO t VALUES (5, 0)");
        b.run("COMMIT");
        a.resumes();
    });
}

#[test]
fn an_exclusive_lock_lets_only_plain_readers_in() {
    on_both(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        a.run("BEGIN; LOCK TABLE t IN EXCLUSIVE MODE");
        b.run(ALL);
        b.blocks("SELECT * FROM t FOR SHARE");
        a.run("COMMIT");
        b.resumes();
    });
}

#[test]
fn an_access_exclusive_lock_holds_off_every_kind_of_read() {
    on_both(&format!("{ACCOUNTS}; CREATE VIEW w AS SELECT * FROM t"), |server| {
        let [mut a, mut b] = server.sessions();
        for (value, read) in (1..).zip(["SELECT v FROM t WHERE id = 1", "SELECT max(v) FROM t", "SELECT max(v) FROM w"])
        {
            // A query that comes again has a cached plan, which must not pass the lock by.
            for _ in 0..4 {
                b.run(read);
            }
            a.run("BEGIN; LOCK TABLE t");
            b.blocks(read);
            a.run(&format!("UPDATE t SET v = {value}; COMMIT"));
            assert_eq!(b.resumes(), [value.to_string()], "{read}");
        }
    });
}

#[test]
fn a_plain_reader_waits_for_no_write_and_no_definition() {
    on_linkwire(&format!("{ACCOUNTS}; CREATE TABLE u (id int, v int)"), |server| {
        let [mut a, mut reader] = server.sessions();
        for change in [
            "DELETE FROM t",
            "TRUNCATE t",
            "ALTER TABLE t SWITCH TO u",
            "ALTER TABLE t DROP COLUMN v",
            "ALTER TABLE t RENAME TO gone",
            "CREATE INDEX ON t (v)",
            "DROP TABLE t",
        ] {
            a.run(&format!("BEGIN; {change}"));
            assert_eq!(reader.rows(ALL), ["1|0", "2|0", "3|0"], "{change}");
            a.run("ROLLBACK");
        }
    });
}
