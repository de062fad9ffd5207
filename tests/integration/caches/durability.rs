//! What is left after `kill -9`, a damaged file or a full disk.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::schedule::{gate, gated_sale, waiting};
use super::{BY_STAMP, Bench, SALE};
use crate::rig::{Fails, Linkwire, Source, Sql, eventually, linkwire_command};

const ALL: &str = "SELECT * FROM {t}";

pub fn segment_files(linkwire: &Linkwire) -> Vec<PathBuf> {
    let entries = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries(linkwire.data_folder().join("caches")).flat_map(entries).collect()
}

fn sales(options: &str) -> Bench {
    let mut bench = Bench::new(Source::postgres(), SALE);
    bench.fill(5000, "{n}, 1, timestamp '2020-01-01' + {n} * interval '1 hour'");
    bench.cache(options, ALL);
    bench
}

/// What a second server on the same folder prints before it gives up.
fn refusal_to_start(linkwire: &Linkwire) -> String {
    let mut command = linkwire_command(linkwire.folder());
    let output = command.args(["serve", "--data-dir", "data", "--listen", "127.0.0.1:0"]).output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_last_load_is_served_with_the_source_down_and_a_delta_follows() {
    let mut bench = sales(BY_STAMP);
    bench.after("UPDATE {t} SET amount = 2, changed = {now} WHERE id <= 10");
    bench.write("DELETE FROM {t} WHERE id > 4990");
    bench.db.run("VERIFY CACHED TABLE c");
    let before = bench.status("row_count, watermark, refreshed_at");
    bench.relay().down();
    bench.restart();
    assert_eq!(bench.db.row("SELECT count(*), sum(amount) FROM c"), "4990|5000");
    assert_eq!(bench.status("row_count, watermark, refreshed_at"), before);
    bench.relay().up();
    bench.write("INSERT INTO {t} VALUES (0, 0, {now})");
    assert!(bench.traffic("REFRESH CACHED TABLE c") < 30_000);
    assert_eq!(bench.last_load(), "INCREMENTAL|SUCCESS|1|0|0");
}

#[test]
fn a_load_that_is_cut_off_does_not_stay_running() {
    let mut bench = gated_sale("refresh = '50ms'");
    let holder = gate(&bench);
    eventually(|| waiting(&bench), "1");
    let running = bench.db.row("SELECT sno FROM linkwire.control_table WHERE status = 'RUNNING'");
    bench.restart();
    let ending = bench.db.row(&format!("SELECT status, error FROM linkwire.control_table WHERE sno = {running}"));
    assert!(ending.starts_with("FAILED|interrupted"), "{ending}");
    assert_eq!(bench.cached(), ["1|10"]);
    // A load that waits at the source does not hold up an orderly stop.
    eventually(|| bench.status("state"), "loading");
    assert!(bench.linkwire.terminate().success());
    drop(holder);
}

#[test]
fn a_damaged_file_is_reported_never_served_and_replaced() {
    let mut bench = sales(BY_STAMP);
    let damages: [fn(&mut Vec<u8>); 3] = [|bytes| bytes[30_000] ^= 1, |bytes| bytes.truncate(1000), Vec::clear];
    for damage in damages {
        bench.linkwire.kill();
        let [file] = segment_files(&bench.linkwire).try_into().unwrap();
        let mut bytes = fs::read(&file).unwrap();
        damage(&mut bytes);
        if bytes.is_empty() { fs::remove_file(&file) } else { fs::write(&file, bytes) }.unwrap();
        bench.relay().down();
        bench.restart();
        bench.db.fails("SELECT count(*) FROM c", "XX001", "is damaged");
        bench.relay().up();
        eventually(|| bench.status("state, row_count"), "ready|5000");
    }
    assert_eq!(bench.db.row("SELECT count(*) FROM linkwire.control_table WHERE error LIKE '%is damaged%'"), "3");
}

#[test]
fn a_disk_that_takes_no_more_fails_the_load_and_keeps_the_last() {
    let mut bench = Bench::new(Source::postgres(), "id int PRIMARY KEY, note text");
    bench.fill(1000, "{n}, 'short'");
    bench.cache("", ALL);
    // A limit on the size of files stands in for a full disk, which a test cannot make.
    let server = linkwire_command(bench.linkwire.folder());
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -f 2000; exec \"$0\" serve --data-dir data \"$@\""]).arg(server.get_program());
    limited.current_dir(bench.linkwire.folder());
    bench.linkwire.launch(limited);
    bench.db = bench.linkwire.connect();

    bench.write("UPDATE {t} SET note = repeat('x', 5000)");
    bench.db.fails("REFRESH CACHED TABLE c", "58030", "could not write");
    assert_eq!((bench.last_load(), segment_files(&bench.linkwire).len()), ("FULL|FAILED|0|0|0".into(), 1));
    assert_eq!(bench.db.row("SELECT max(note) FROM c"), "short");
    bench.restart();
    assert_eq!(bench.db.row("SELECT max(note) FROM c"), "short");
}

#[test]
fn schema_only_keeps_no_rows_on_disk_and_reloads_at_the_start() {
    let mut bench = sales(&format!("{BY_STAMP}, durability = 'schema_only'"));
    assert!(segment_files(&bench.linkwire).is_empty());
    bench.relay().down();
    bench.restart();
    bench.db.fails("SELECT * FROM c", "55000", "has not been loaded");
    bench.relay().up();
    eventually(|| bench.status("row_count"), "5000");

    bench.db.run("ALTER CACHED TABLE c SET (durability = 'schema_and_data')");
    bench.relay().down();
    bench.restart();
    assert_eq!(bench.db.row("SELECT count(*) FROM c"), "5000");
    bench.relay().up();
    bench.db.run("ALTER CACHED TABLE c SET (durability = 'schema_only')");
    assert!(segment_files(&bench.linkwire).is_empty());
}

#[test]
fn a_load_that_changes_nothing_writes_no_file_and_a_drop_leaves_none() {
    let mut bench = sales(BY_STAMP);
    let files = segment_files(&bench.linkwire);
    bench.db.run("REFRESH CACHED TABLE c; REFRESH CACHED TABLE c FULL; VERIFY CACHED TABLE c");
    fs::write(files[0].with_file_name("left-by-a-crash.arrow"), "half a file").unwrap();
    bench.restart();
    assert_eq!(segment_files(&bench.linkwire), files);
    bench.db.run("DROP CACHED TABLE c");
    assert!(segment_files(&bench.linkwire).is_empty());
}

#[test]
fn a_folder_that_is_in_use_newer_or_damaged_is_refused() {
    let mut linkwire = Linkwire::start();
    assert!(refusal_to_start(&linkwire).contains("in use by another linkwire process"));
    linkwire.kill();
    let catalog = linkwire.data_folder().join("catalog.db");
    rusqlite::Connection::open(&catalog).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert!(refusal_to_start(&linkwire).contains("format version 99"));
    fs::write(&catalog, "not a database, and long enough to have a header".repeat(20)).unwrap();
    assert!(refusal_to_start(&linkwire).contains("catalog.db is damaged"));
}
