//! A damaged file that is read as it is needed gives an error, and neither a crash nor other rows.

use std::fs::{self, File};
use std::path::Path;

use super::{CONFIG, FILL, QUERIES, assert_same, cached, files};
use crate::rig::{Fails, Linkwire, Source, Sql};

fn flip_a_bit(file: &Path) {
    let mut contents = fs::read(file).unwrap();
    let middle = contents.len() / 2;
    contents[middle] ^= 1;
    fs::write(file, contents).unwrap();
}

fn cut_short(file: &Path) {
    File::options().write(true).open(file).unwrap().set_len(5000).unwrap();
}

#[test]
fn a_damaged_cache_is_an_error_until_it_is_loaded_again() {
    let source = Source::postgres();
    let (mut linkwire, _) = cached(&source, "incremental_key = 'changed', refresh = 'manual', verify = 'manual'");
    linkwire.kill();
    flip_a_bit(&files(&linkwire.data_folder().join("caches"))[0]);
    linkwire.restart();
    let mut db = linkwire.connect();
    (0..3).for_each(|_| drop(db.fails(QUERIES[0], "XX001", "")));
    db.run("REFRESH CACHED TABLE t");
    assert_same(&mut db, &source);
}

#[test]
fn a_damaged_table_fails_reads_and_writes_of_its_rows_and_can_be_dropped() {
    for damage in [flip_a_bit, cut_short] {
        let mut linkwire = Linkwire::with_config(CONFIG);
        linkwire.connect().run(FILL);
        assert!(linkwire.terminate().success());
        damage(&files(&linkwire.data_folder().join("tables"))[0]);
        assert!(!linkwire.command("check --data-dir data").0);
        linkwire.restart();
        let mut db = linkwire.connect();
        for statement in
            [QUERIES[0], "UPDATE t SET note = note || '.'", "CREATE INDEX ON t (note)", "CREATE TABLE u AS TABLE t"]
        {
            db.fails(statement, "XX001", "");
        }
        assert_eq!(db.row("DROP TABLE t; SELECT 1"), "1");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn files_that_are_changed_under_a_running_server_change_no_answer() {
    let source = Source::postgres();
    let (mut linkwire, _) = cached(&source, "refresh = 'manual', verify = 'manual'");
    linkwire.restart();
    let mut db = linkwire.connect();
    let segments = files(&linkwire.data_folder().join("caches"));
    segments[..3].iter().for_each(|file| cut_short(file));
    segments[3..6].iter().for_each(|file| flip_a_bit(file));
    segments[6..].iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_same(&mut db, &source);
}

#[test]
fn damaged_indexes_are_made_again() {
    let source = Source::postgres();
    let (mut linkwire, mut db) = cached(&source, "refresh = 'manual', verify = 'manual'");
    db.run("CREATE INDEX ON t (kind)");
    for damage in [flip_a_bit, cut_short] {
        linkwire.kill();
        let indexes = files(&linkwire.data_folder().join("indexes"));
        assert!(indexes.len() > 10);
        indexes.iter().for_each(|file| damage(file));
        linkwire.restart();
        assert_same(&mut linkwire.connect(), &source);
    }
}
