//! A full disk fails the writes that need room, and leaves a way to make some.

use postgres::Client;

use super::file_layer::FileLayer;
use crate::rig::{Fails, Sql, retry};

const LARGE_INSERT: &str = "INSERT INTO t VALUES (repeat('x', 1500000))";

#[test]
fn drop_table_makes_room_on_a_full_disk() {
    make_room_by("DROP TABLE bulk");
}

#[test]
fn truncate_makes_room_on_a_full_disk() {
    make_room_by("TRUNCATE bulk");
}

fn make_room_by(statement: &str) {
    let (layer, mut linkwire) = FileLayer::start();
    let mut db = linkwire.connect();
    db.run("CREATE TABLE t (filler text); CREATE TABLE bulk AS SELECT repeat('x', 10000000) AS filler");
    db.run(&String::from_iter((0..100).map(|number| format!("CREATE VIEW view_{number} AS SELECT 1;"))));
    layer.leave_room(200_000);
    let inserted = fill_disk(&mut db);
    assert_eq!(db.row("SELECT count(*) FROM t"), inserted.to_string());
    // These free nothing, so they must leave enough of the reserve.
    for number in 0..100 {
        _ = db.try_rows(&format!("CREATE TABLE more_{number} (n int)"));
        _ = db.try_rows(&format!("DROP VIEW view_{number}"));
    }

    db.run(statement);
    retry(|| db.try_rows(LARGE_INSERT));
    db.run("INSERT INTO t VALUES ('small')");
    layer.cut_power(&mut linkwire, None);
    let mut db = linkwire.connect();
    db.run("CREATE TABLE IF NOT EXISTS bulk (filler text)");
    assert_eq!(db.row("SELECT (SELECT count(*) FROM bulk), count(*) FROM t"), format!("0|{}", inserted + 2));
}

/// Inserts ever smaller rows until not even the smallest fits, and returns how many did.
fn fill_disk(db: &mut Client) -> usize {
    let mut inserted = 0;
    for bytes in [1_500_000, 100_000, 5_000, 1] {
        let insert = format!("INSERT INTO t VALUES (repeat('x', {bytes}))");
        let error = loop {
            match db.try_rows(&insert) {
                Ok(_) => inserted += 1,
                Err(error) => break error,
            }
            assert!(inserted < 5_000, "the disk does not fill");
        };
        assert_eq!(error.code().code(), "53100", "{error}");
    }
    inserted
}
