//! A transaction commits or rolls back at the one server that it writes to.

use super::Linked;
use crate::rig::{Fails, Kind, Source, Sql, eventually};

#[test]
fn it_sees_its_own_writes_on_its_one_connection() {
    for source in Source::all() {
        let mut it = Linked::new(&source, "id int PRIMARY KEY");
        it.rows("ALTER SERVER rw OPTIONS (ADD max_connections '1')");
        it.rows("BEGIN; INSERT INTO {t} SELECT generate_series(1, 3000); EXEC ('DELETE FROM {name} WHERE id > ?', 2990) AT rw");
        // It joins two results, and leaves one unread.
        assert_eq!(it.rows("SELECT count(*) FROM {t} a JOIN {t} b ON md5(a.id::text) = initcap(md5(b.id::text)) OR a.id = 1 WHERE a.id = 1"), ["2990"]);
        assert_eq!(it.rows("SELECT 1 FROM {t} WHERE random() < 2 LIMIT 1"), ["1"]);
        // SQL Server would wait for the locks.
        assert!(source.kind == Kind::SqlServer || it.ids().is_empty());
        it.rows("DELETE FROM {t} WHERE id > 2; COMMIT");
        it.rows("BEGIN; DELETE FROM {t}; ROLLBACK");
        it.fails("DELETE FROM {t}; SELECT 1 / 0", "22012", "");
        assert_eq!(it.rows("SELECT count(*) FROM {t}"), ["2"], "{:?}", source.kind);
        assert_eq!(it.ids(), ["1", "2"]);
    }
}

#[test]
fn a_text_is_described_within_the_transaction_and_does_it_no_harm() {
    let source = Source::postgres();
    let mut it = Linked::new(&source, "id int PRIMARY KEY");
    it.rows("BEGIN; EXEC ('LOCK {name}') AT rw; EXEC ('CREATE TABLE new AS SELECT 5 AS n') AT rw");
    assert_eq!(it.rows("EXEC ('SELECT n, ? IS NULL FROM new LEFT JOIN {name} ON true', 'a') AT rw"), ["5|f"]);
    it.rows("INSERT INTO {t} SELECT * FROM OPENQUERY(rw, 'TABLE new'); COMMIT");
    assert_eq!(it.ids(), ["5"]);
}

#[test]
fn a_savepoint_holds_at_the_source() {
    for source in Source::all() {
        let mut it = Linked::new(&source, "id int PRIMARY KEY");
        it.rows("BEGIN; SAVEPOINT before; INSERT INTO {t} VALUES (9); ROLLBACK TO before; INSERT INTO {t} VALUES (1); SAVEPOINT s");
        it.fails("INSERT INTO {t} VALUES (2), (1)", "23505", "");
        it.rows("ROLLBACK TO s; INSERT INTO {t} VALUES (3); ROLLBACK TO s; INSERT INTO {t} VALUES (4); COMMIT");
        assert_eq!(it.ids(), ["1", "4"], "{:?}", source.kind);
    }
}

#[test]
fn a_caught_failure_cannot_be_committed() {
    let source = Source::mysql();
    let mut it = Linked::new(&source, "id int PRIMARY KEY");
    let script = "BEGIN TRAN INSERT INTO {t} VALUES (1) BEGIN TRY INSERT INTO {t} VALUES (1) END TRY BEGIN CATCH PRINT 'no' END CATCH COMMIT";
    it.fails(script, "25P02", "rolled back");
    assert_eq!(it.rows("SELECT count(*), @@TRANCOUNT FROM {t}"), ["0|0"]);
}

#[test]
fn two_places_are_refused() {
    let (source, other) = (Source::postgres(), Source::sqlite());
    let mut it = Linked::new(&source, "id int");
    other.run("CREATE TABLE u (id int)");
    it.db.run(&other.link("second"));
    it.rows(
        "ALTER SERVER second OPTIONS (ADD writable 'true'); CREATE TABLE here (id int); CREATE TEMP TABLE own (id int)",
    );
    let writes = ["INSERT INTO {t} VALUES (1)", "INSERT INTO second...u VALUES (1)", "INSERT INTO here VALUES (1)"];
    for (first, second) in [
        (writes[0], writes[1]),
        (writes[0], writes[2]),
        (writes[2], writes[0]),
        (writes[1], "EXEC ('DELETE FROM {name}') AT rw"),
    ] {
        it.rows(&format!("BEGIN; {first}"));
        it.fails(second, "0A000", "two places");
        it.rows("COMMIT");
    }
    it.rows("BEGIN; INSERT INTO own VALUES (5); INSERT INTO {t} SELECT * FROM own UNION ALL SELECT * FROM second...u; COMMIT");
    assert_eq!(it.rows("SELECT * FROM {t} UNION ALL SELECT * FROM second...u UNION ALL SELECT * FROM here"), ["5"]);
}

#[test]
fn a_lost_client_or_source_commits_nothing() {
    let source = Source::postgres();
    let mut it = Linked::new(&source, "id int");
    let open = "FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'";
    it.linkwire.connect().run(&it.sql("BEGIN; INSERT INTO {t} VALUES (1)"));
    eventually(|| source.rows(&format!("SELECT count(*) {open}")), ["0"]);
    it.rows("BEGIN; INSERT INTO {t} VALUES (2)");
    assert_eq!(source.rows(&format!("SELECT pg_terminate_backend(pid) {open}")), ["t"]);
    eventually(|| source.rows(&format!("SELECT count(*) {open}")), ["0"]);
    it.db.fails("COMMIT", "08007", "rw");
    it.rows("INSERT INTO {t} VALUES (3)");
    assert_eq!(it.ids(), ["3"]);
}

#[test]
fn a_serialization_failure_leaves_nothing_at_the_source() {
    let source = Source::postgres();
    let mut it = Linked::new(&source, "id int PRIMARY KEY");
    it.rows("CREATE TABLE wanted AS SELECT 1 AS id");
    it.rows("BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO {t} SELECT id FROM wanted");
    it.linkwire.connect().run("DELETE FROM wanted");
    it.fails("COMMIT", "40001", "");
    assert!(it.ids().is_empty());
}
