//! How many flushes commits cost, and how many bytes.

use std::time::Duration;
use std::{fs, thread};

use super::file_layer::FileLayer;
use crate::rig::{Linkwire, Sql, eventually};

#[test]
fn a_small_commit_takes_one_flush_and_a_read_takes_none() {
    const COMMITS: u64 = 50;
    let (layer, linkwire) = FileLayer::start();
    let mut db = linkwire.connect();
    db.run("CREATE TABLE t (id int IDENTITY PRIMARY KEY, n int); CREATE TABLE u (n int)");
    let before = layer.flushes();
    for n in 0..COMMITS {
        db.run(&format!("INSERT INTO t (n) VALUES ({n}); INSERT INTO u VALUES ({n})"));
        db.run("BEGIN; SELECT * FROM u; COMMIT");
    }
    let flushes = layer.flushes() - before;
    assert!((COMMITS..=COMMITS * 5 / 4).contains(&flushes), "{COMMITS} commits took {flushes} flushes");
}

#[test]
fn concurrent_commits_share_a_flush() {
    const CLIENTS: u64 = 16;
    const COMMITS: u64 = CLIENTS * 8;
    let (layer, linkwire) = FileLayer::start();
    let mut db = linkwire.connect();
    db.run("CREATE TABLE t (id int PRIMARY KEY)");
    let clients: Vec<_> = (0..CLIENTS).map(|_| linkwire.connect()).collect();
    // Long enough for the other clients to reach their commits, also in a debug build on a busy machine.
    layer.delay_flushes(Duration::from_millis(150));
    let before = layer.flushes();
    thread::scope(|scope| {
        for (first, mut client) in (0..).zip(clients) {
            scope.spawn(move || {
                for id in (first..COMMITS).step_by(CLIENTS as usize) {
                    client.run(&format!("INSERT INTO t VALUES ({id})"));
                }
            });
        }
    });
    let flushes = layer.flushes() - before;
    assert!(flushes <= COMMITS / 3, "{COMMITS} commits took {flushes} flushes");
    assert_eq!(db.row("SELECT count(*) FROM t"), COMMITS.to_string());
}

#[test]
fn a_long_log_is_checkpointed_without_being_asked() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run("CREATE TABLE t (filler text)");
    for _ in 0..20 {
        db.run("INSERT INTO t VALUES (repeat('x', 500000))");
    }
    // Up to 4 MB of the 10 may stay in the log.
    let size = |file| fs::metadata(file).map_or(0, |metadata| metadata.len());
    eventually(|| linkwire.table_files().into_iter().map(size).sum::<u64>() >= 5_500_000, true);
}

#[test]
fn small_commits_do_not_write_a_large_row_again() {
    const LARGE: u64 = 8_000_000;
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    let written = || -> u64 {
        let counters = fs::read_to_string(format!("/proc/{}/io", linkwire.pid())).unwrap();
        counters.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap().parse().unwrap()
    };
    db.run(&format!("CREATE TABLE t AS SELECT repeat('x', {LARGE}) AS filler"));
    let before = written();
    for _ in 0..40 {
        db.run("INSERT INTO t VALUES ('small')");
    }
    let bytes = written() - before;
    assert!(bytes < LARGE, "40 small commits wrote {bytes} bytes");
}

#[test]
fn a_lone_writers_stalled_flush_holds_up_no_reader() {
    let (layer, linkwire) = FileLayer::start();
    let (mut writer, mut reader) = (linkwire.connect(), linkwire.connect());
    writer.run("CREATE TABLE t (n int)");
    let insert = writer.prepare("INSERT INTO t VALUES (1)").unwrap();
    for _ in 0..50 {
        writer.execute(&insert, &[]).unwrap();
    }
    layer.delay_flushes(Duration::from_secs(3));
    let before = layer.flushes();
    thread::scope(|scope| {
        scope.spawn(|| writer.execute(&insert, &[]).unwrap());
        eventually(|| layer.flushes() > before, true);
        assert_eq!(reader.row("SELECT count(*) FROM t"), "50");
    });
}
