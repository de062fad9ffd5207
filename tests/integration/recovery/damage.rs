//! A damaged segment file of a memory table is reported, harms no other table, and can be mended.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use super::{salvage_and_start, salvaged_name};
use crate::rig::{Fails, Linkwire, Sql, eventually};

const CHECK: &str = "check --data-dir data";
const BACKUP: &str = "backup --data-dir data copy";

/// A stopped server with the tables `sound` and `ledger`, and the damaged file, which held `ledger`'s last row.
fn damaged_folder() -> (Linkwire, PathBuf) {
    let mut linkwire = Linkwire::with_config("http = '127.0.0.1:0'");
    // A segment holds rows of one partition, so the first three are in another file.
    linkwire.connect().run(
        "CREATE TABLE sound AS SELECT 1 AS n;
         CREATE TABLE ledger (n int, word text) WITH (PARTITION (n RANGE RIGHT FOR VALUES (100)));
         INSERT INTO ledger VALUES (1, 'a'), (2, 'b'), (3, 'c'), (100, 'to be damaged')",
    );
    assert!(linkwire.terminate().success());
    for file in linkwire.table_files() {
        let mut contents = fs::read(&file).unwrap();
        if let Some(at) = memchr::memmem::find(&contents, b"to be damaged") {
            contents[at + 8] ^= 1;
            fs::write(&file, contents).unwrap();
            return (linkwire, file);
        }
    }
    panic!("no segment file holds the row after a clean stop");
}

/// The HTTP status of `/readyz`.
fn readiness(linkwire: &Linkwire) -> String {
    let log = linkwire.log();
    let (address, _) = log.rsplit_once("at http://").unwrap().1.split_once('/').unwrap();
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer.split(' ').nth(1).unwrap().into()
}

#[track_caller]
fn assert_commands_name_the_table(linkwire: &Linkwire) {
    for command in [CHECK, BACKUP] {
        let (succeeded, printed) = linkwire.command(command);
        assert!(!succeeded && printed.contains("ledger"), "{command} printed:\n{printed}");
    }
}

#[track_caller]
fn assert_healthy(linkwire: &Linkwire) {
    eventually(|| readiness(linkwire), "200");
    for command in [CHECK, BACKUP] {
        let (succeeded, printed) = linkwire.command(command);
        assert!(succeeded, "{command} printed:\n{printed}");
    }
}

#[test]
fn a_damaged_table_is_reported_and_the_others_work() {
    let (mut linkwire, file) = damaged_folder();
    let files = linkwire.table_files();
    assert_commands_name_the_table(&linkwire);
    linkwire.restart();
    let mut db = linkwire.connect();
    db.fails("SELECT * FROM ledger", "XX001", "ledger");
    db.fails("INSERT INTO ledger VALUES (4, 'd')", "XX001", "ledger");
    assert_eq!(db.row("INSERT INTO sound VALUES (2); SELECT sum(n) FROM sound"), "3");
    assert_eq!(readiness(&linkwire), "503");
    assert_commands_name_the_table(&linkwire);
    drop(db);
    assert!(linkwire.terminate().success());
    let mut of_ledger = files.iter().filter(|other| other.parent() == file.parent());
    assert!(of_ledger.all(|file| file.exists()), "a file of the damaged table was removed");
}

#[test]
fn drop_and_truncate_mend_a_damaged_table() {
    for mend in ["DROP TABLE ledger; CREATE TABLE ledger (n int, word text)", "TRUNCATE ledger"] {
        let (mut linkwire, _) = damaged_folder();
        linkwire.restart();
        let mut db = linkwire.connect();
        db.run(mend);
        db.run("INSERT INTO ledger VALUES (4, 'd')");
        assert_healthy(&linkwire);
        linkwire.restart();
        assert_eq!(linkwire.connect().rows("SELECT * FROM ledger"), ["4|d"]);
    }
}

#[test]
fn salvage_saves_the_readable_rows_of_a_damaged_table() {
    let (mut linkwire, file) = damaged_folder();
    salvage_and_start(&mut linkwire);
    let mut db = linkwire.connect();
    assert_eq!(db.rows(&format!("SELECT * FROM {} ORDER BY n", salvaged_name(&file))), ["1|a", "2|b", "3|c"]);
    assert_eq!(db.rows("SELECT * FROM sound"), ["1"]);
    db.run("DROP TABLE IF EXISTS ledger");
    assert_healthy(&linkwire);
}
