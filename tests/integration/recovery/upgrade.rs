//! A data folder that a release wrote opens whole, and goes on working.
//!
//! Beside each archive in `released/` are the statements that wrote it, and that release's answers to some queries.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use postgres::{NoTls, SimpleQueryMessage};

use crate::rig::{Fails, Linkwire, Sql};

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/integration/released/format-1");

type Rows = Vec<Vec<Option<String>>>;

fn unpack_format_1() -> Linkwire {
    let linkwire = Linkwire::stopped();
    let mut tar = Command::new("tar");
    tar.args(["--no-same-owner", "-xzf", &format!("{FORMAT_1}/data.tar.gz")]).current_dir(linkwire.folder());
    assert!(tar.status().unwrap().success());
    linkwire
}

fn start_on_format_1() -> Linkwire {
    let mut linkwire = unpack_format_1();
    linkwire.restart();
    linkwire
}

#[track_caller]
fn assert_released_answers(linkwire: &Linkwire) {
    let answers = fs::read(format!("{FORMAT_1}/answers.json")).unwrap();
    let mut db = linkwire.connect();
    for (query, expected) in serde_json::from_slice::<BTreeMap<String, Rows>>(&answers).unwrap() {
        let mut rows = Rows::new();
        for message in db.simple_query(&query).unwrap_or_else(|error| panic!("{query}\nfailed: {error:?}")) {
            if let SimpleQueryMessage::Row(row) = message {
                rows.push((0..row.len()).map(|column| row.get(column).map(String::from)).collect());
            }
        }
        assert_eq!(rows, expected, "{query}");
    }
}

#[test]
fn format_1_gives_its_answers_at_each_start() {
    let mut linkwire = start_on_format_1();
    assert_released_answers(&linkwire);
    linkwire.restart();
    assert_released_answers(&linkwire);
    assert!(linkwire.terminate().success());
    linkwire.restart();
    assert_released_answers(&linkwire);
}

#[test]
fn format_1_keeps_its_rights_keys_and_identities_and_loads_on() {
    let mut linkwire = start_on_format_1();
    linkwire.restart();
    let mut reader = linkwire.login().user("reader").connect(NoTls).unwrap();
    assert_eq!(reader.rows("EXEC dbo.count_kind @kind = 2; SELECT count(*) FROM big_sale"), ["163", "22"]);
    reader.fails("SELECT * FROM sale", "42501", "sale");

    let mut db = linkwire.connect();
    assert_eq!(db.row("INSERT INTO kinds (b) VALUES (false) RETURNING id, t"), "15|x");
    db.fails("INSERT INTO code VALUES ('A', 4)", "23505", "");
    // The source's file is at another path than when the folder was written, so the first load is a full one.
    db.run("REFRESH CACHED TABLE sale");
    let depot = rusqlite::Connection::open(linkwire.folder().join("depot.db")).unwrap();
    depot.execute_batch("UPDATE sale SET label = 'later', changed = '2025-01-01 00:00:00' WHERE id = 8").unwrap();
    db.run("REFRESH CACHED TABLE sale; DELETE FROM reading WHERE id > 10");
    linkwire.restart();
    let mut db = linkwire.connect();
    assert_eq!(db.rows("SELECT id FROM sale WHERE label = 'later'; SELECT count(*) FROM reading"), ["8", "10"]);
    let last_load = "SELECT load_type, update_count FROM linkwire.control_table ORDER BY sno DESC LIMIT 1";
    assert_eq!(db.row(last_load), "INCREMENTAL|1");
}

#[test]
fn a_view_of_format_1_follows_a_rename() {
    let mut linkwire = start_on_format_1();
    let totals = "SELECT count(*), sum(whole) FROM big_sale";
    let mut db = linkwire.connect();
    db.run("ALTER CACHED TABLE sale RENAME TO sold; CREATE TABLE sale (id int, label text, amount numeric)");
    assert_eq!(db.row(totals), "22|1655");
    linkwire.restart();
    let mut db = linkwire.connect();
    assert_eq!(db.row(totals), "22|1655");
    db.fails("DROP CACHED TABLE sold", "2BP01", "big_sale");
}

#[test]
fn format_1_without_its_catalog_is_salvaged() {
    let mut linkwire = unpack_format_1();
    for path in super::paths_under(&linkwire.folder().join("data")) {
        if path.file_name().unwrap().to_str().unwrap().starts_with("catalog") {
            fs::remove_file(path).unwrap();
        }
    }
    let names: BTreeSet<_> = linkwire.table_files().iter().map(|file| super::salvaged_name(file)).collect();
    super::salvage_and_start(&mut linkwire);
    let mut db = linkwire.connect();
    assert!(!names.is_empty());
    for name in names {
        assert_eq!(db.row(&format!("SELECT count(*) > 0 FROM {name}")), "t", "{name}");
    }
}
