//! A power cut loses nothing that was acknowledged, and keeps nothing that was not committed.
//!
//! `LINKWIRE_FAULT_KILLS` and `LINKWIRE_FAULT_SEED` make a longer or another run.

use std::fs;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::file_layer::FileLayer;
use super::workload::Work::{Definitions, LargeCommits, MediumCommits, SmallCommits, Switches};
use super::workload::{Work, Workload, fault_settings};
use crate::rig::{Linkwire, Sql};

#[test]
fn commits_of_every_size_outlast_power_cuts() {
    cut_power_amid(&[SmallCommits, SmallCommits, SmallCommits, MediumCommits, LargeCommits]);
}

#[test]
fn definitions_truncations_and_switches_outlast_power_cuts() {
    cut_power_amid(&[SmallCommits, Switches, Definitions]);
}

fn cut_power_amid(works: &[Work]) {
    let (cuts, seed) = fault_settings();
    let mut random = StdRng::seed_from_u64(seed);
    let (layer, mut linkwire) = FileLayer::start();
    let workload = Workload::create(&mut linkwire.connect(), works);
    for cut in 0..cuts {
        // The longer a flush takes, the likelier it is that the power goes during one.
        layer.delay_flushes(Duration::from_millis(random.random_range(1..5)));
        // A long round takes the log of the medium commits to its checkpoint.
        let steps = if cut % 8 == 1 { 14 } else { random.random_range(1..4) };
        workload.run_until(&linkwire.login(), steps, || linkwire.kill());
        layer.cut_power(&mut linkwire, (cut % 2 == 1).then_some(&mut random));
        workload.check(&mut linkwire.connect());
    }
    // What a start has recovered must outlast the next cut too.
    layer.cut_power(&mut linkwire, None);
    workload.check(&mut linkwire.connect());
    assert!(!linkwire.log().contains("damaged"));
}

#[test]
fn each_kind_of_commit_is_on_the_disk_when_it_is_acknowledged() {
    let (layer, mut linkwire) = FileLayer::start();
    for (commit, query, answer) in [
        ("CREATE TABLE t (n int); CREATE TABLE u (n int)", "SELECT count(*) FROM t, u", "0"),
        ("INSERT INTO t VALUES (1), (2)", "SELECT sum(n) FROM t", "3"),
        ("DELETE FROM t WHERE n = 1", "SELECT sum(n) FROM t", "2"),
        ("INSERT INTO t SELECT generate_series(1, 300000)", "SELECT count(*) FROM t", "300001"),
        ("ALTER TABLE t SWITCH TO u", "SELECT (SELECT count(*) FROM t), count(*) FROM u", "0|300001"),
        ("TRUNCATE u; INSERT INTO u VALUES (5)", "SELECT * FROM u", "5"),
        ("ALTER TABLE u ADD m int DEFAULT 7", "SELECT * FROM u", "5|7"),
        ("CREATE CACHED TABLE c WITH (refresh = 'manual') AS SELECT * FROM u", "SELECT * FROM c", "5|7"),
        ("CREATE ROLE ann; GRANT SELECT ON u TO ann", "SELECT has_table_privilege('ann', 'u', 'SELECT')", "t"),
        ("DROP TABLE t", "SELECT to_regclass('t')", "NULL"),
    ] {
        linkwire.connect().run(commit);
        layer.cut_power(&mut linkwire, None);
        assert_eq!(linkwire.connect().row(query), answer, "after {commit}");
    }
}

#[test]
fn a_clean_stop_leaves_nothing_unflushed() {
    let (layer, mut linkwire) = FileLayer::start();
    linkwire.connect().run("CREATE TABLE t (n int); INSERT INTO t VALUES (1)");
    assert!(linkwire.terminate().success());
    layer.cut_power(&mut linkwire, None);
    assert_eq!(linkwire.connect().rows("SELECT * FROM t"), ["1"]);
}

#[test]
fn an_identity_value_of_an_open_transaction_is_not_given_again() {
    let (layer, mut linkwire) = FileLayer::start();
    let mut db = linkwire.connect();
    db.run("CREATE TABLE t (id int IDENTITY, n int)");
    let seen = db.row("BEGIN; INSERT INTO t (n) VALUES (1) RETURNING id");
    layer.cut_power(&mut linkwire, None);
    let mut db = linkwire.connect();
    db.run("INSERT INTO t (n) VALUES (2)");
    assert_eq!(db.rows(&format!("SELECT id > {seen}, n FROM t")), ["t|2"]);
}

#[test]
fn the_layer_loses_a_file_that_was_never_flushed() {
    let (layer, mut linkwire) = FileLayer::start();
    let unflushed = linkwire.data_folder().join("unflushed");
    fs::write(&unflushed, "contents").unwrap();
    layer.cut_power(&mut linkwire, None);
    assert_eq!(fs::read(unflushed).unwrap_or_default(), b"");
}

#[test]
fn the_journal_keeps_each_commit_once_as_it_starts_over() {
    let (layer, mut linkwire) = FileLayer::start();
    linkwire.connect().run("CREATE TABLE t (n int, filler text); CREATE TABLE u (n int)");
    let mut count = 0;
    // The second round fills it more than once, and the others end before or after what an earlier one left in it.
    for (commits, bytes) in [(3, 10), (70, 9_000), (2, 10), (20, 9_000), (1, 300_000), (3, 10)] {
        let mut db = linkwire.connect();
        for _ in 0..commits {
            count += 1;
            db.run(&format!(
                "INSERT INTO t VALUES ({count}, repeat('x', {bytes})); DELETE FROM u; INSERT INTO u VALUES ({count})"
            ));
        }
        let (copied, printed) = linkwire.command(&format!("backup --data-dir data copy-{count}"));
        assert!(copied, "{printed}");
        layer.cut_power(&mut linkwire, None);
        let totals = "SELECT count(*), max(n), (SELECT n FROM u) FROM t";
        assert_eq!(linkwire.connect().row(totals), format!("{count}|{count}|{count}"));

        let mut restored = Linkwire::stopped();
        fs::rename(linkwire.folder().join(format!("copy-{count}")), restored.data_folder()).unwrap();
        restored.restart();
        assert_eq!(restored.connect().row(totals), format!("{count}|{count}|{count}"));
    }
    assert!(linkwire.terminate().success());
    assert!(!linkwire.data_folder().join("journal").exists());
}
