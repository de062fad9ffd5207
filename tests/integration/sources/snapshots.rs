//! Reads are committed, and in `REPEATABLE READ` and `SERIALIZABLE` they are of one moment.

use super::{linked, linked_by, openquery, with_options};
use crate::rig::{Fails, Source, Sql, eventually};

fn with_one_row() -> impl Iterator<Item = Source> {
    let sources = [Source::postgres(), Source::mysql(), Source::sqlite()].into_iter();
    sources.inspect(|source| source.run("CREATE TABLE a (n int); CREATE TABLE b (n int); INSERT INTO a VALUES (1)"))
}

#[test]
fn a_transaction_reads_a_source_as_it_was_at_its_first_read() {
    for source in with_one_row() {
        let (_linkwire, mut db) = linked(&source);
        for (level, later) in [("REPEATABLE READ", "0"), ("SERIALIZABLE", "0"), ("READ COMMITTED", "1")] {
            source.run("DELETE FROM b");
            db.run(&format!("BEGIN ISOLATION LEVEL {level}; SELECT * FROM s...a"));
            source.run("INSERT INTO b VALUES (1)");
            db.fails("SAVEPOINT p; SELECT * FROM OPENQUERY(s, 'SELECT absent FROM b')", "42703", "absent");
            db.run("ROLLBACK TO p");
            for query in ["SELECT count(*) FROM s...b", &openquery("SELECT count(*) AS n FROM b")] {
                assert_eq!([db.row(query), db.row(query), db.row(query)], [later; 3], "{:?}, {level}", source.kind);
            }
            assert_eq!(db.row("COMMIT; SELECT count(*) FROM s...b"), "1");
        }
        eventually(|| db.row("SELECT open_connections - idle_connections FROM linkwire.servers"), "0");
    }
}

#[test]
fn a_snapshot_takes_in_the_writes_of_its_transaction() {
    for source in with_one_row() {
        let (_linkwire, mut db) = linked_by(&with_options(&source.link("s"), "writable 'true', max_connections '1'"));
        for (end, kept) in [("ROLLBACK", "0"), ("COMMIT", "1")] {
            db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT * FROM s...b; INSERT INTO s...b SELECT * FROM s...a");
            assert_eq!(db.row(&format!("SELECT count(*) FROM s...b; {end}")), "1");
            assert_eq!(source.rows("SELECT count(*) FROM b"), [kept], "{:?}", source.kind);
        }
    }
}

#[test]
fn mysql_is_told_its_isolation_level() {
    let source = Source::mysql();
    let (_linkwire, mut db) = linked_by(&with_options(&source.link("s"), "max_connections '1'"));
    let level = openquery("SHOW SESSION VARIABLES WHERE variable_name IN ('tx_isolation', 'transaction_isolation')");
    for _ in 0..2 {
        assert!(db.rows(&level)[0].ends_with("|READ-COMMITTED"), "{:?}", db.rows(&level));
        db.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {level}; COMMIT"));
    }
}
