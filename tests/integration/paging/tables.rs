//! Writes to memory tables that do not fit.

use super::{CONFIG, FILL, assert_same};
use crate::rig::{Fails, Linkwire, Source, Sql};

#[test]
fn writes_keys_and_restarts_work_past_the_budget() {
    let (source, mut linkwire) = (Source::postgres(), Linkwire::with_config(CONFIG));
    let mut db = linkwire.connect();
    for (number, write) in [
        FILL,
        "CREATE UNIQUE INDEX ON t (changed); CREATE INDEX ON t (kind)",
        "UPDATE t SET note = 'short' WHERE id % 3 = 0; DELETE FROM t WHERE id % 11 = 0",
        "BEGIN; UPDATE t SET note = note || note; ROLLBACK",
        "INSERT INTO t SELECT id + 200000, kind, amount, note, -changed FROM t",
        "ALTER TABLE t ADD COLUMN extra int DEFAULT 5; UPDATE t SET extra = 6 WHERE id = 50000",
    ]
    .into_iter()
    .enumerate()
    {
        source.run(write);
        db.run(write);
        if number % 2 == 1 {
            linkwire.restart();
            db = linkwire.connect();
        }
        assert_same(&mut db, &source);
    }
    assert!(linkwire.terminate().success());
    linkwire.restart();
    let mut db = linkwire.connect();
    db.fails("INSERT INTO t (id) VALUES (54321)", "23505", "");
    db.fails("INSERT INTO t (id, changed) VALUES (0, 54321)", "23505", "");
    assert_same(&mut db, &source);
}

#[test]
fn memory_stays_within_its_budgets() {
    let linkwire = Linkwire::with_config("[limits]\nmemory = '160MB'\nquery_memory = '32MB'\ncache_memory = '32MB'");
    let mut db = linkwire.connect();
    db.run("CREATE TABLE t AS SELECT n, repeat('x', 4000) || n AS note FROM generate_series(1, 100000) n");
    assert_eq!(db.row("SELECT sum(octet_length(note)) FROM t WHERE note LIKE '%0'"), "40048894");
    let status = std::fs::read_to_string(format!("/proc/{}/status", linkwire.pid())).unwrap();
    let kilobytes: usize = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    assert!(kilobytes < 160 << 10, "{kilobytes} kB");
}
