//! The driver's process: what it is given, and what happens when it dies or hangs.

use std::process::Command;
use std::{fs, thread};

use postgres::fallible_iterator::FallibleIterator;

use super::linked;
use crate::rig::{Fails, Linkwire, PASSWORD, Source, Sql, eventually};

const SLEEPERS: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
const SLEEP: &str = "SELECT * FROM OPENQUERY(s, 'SELECT 1 AS n FROM pg_sleep(600)')";

/// The ids of a server's child processes.
fn hosts(linkwire: &Linkwire) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", linkwire.pid())).unwrap();
    let children = threads.filter_map(|thread| fs::read_to_string(thread.unwrap().path().join("children")).ok());
    children.collect::<String>().split_whitespace().map(String::from).collect()
}

fn signal_hosts(linkwire: &Linkwire, signal: &str) {
    assert!(Command::new("kill").arg(format!("-{signal}")).args(hosts(linkwire)).status().unwrap().success());
}

#[test]
fn a_driver_that_dies_in_mid_result_fails_only_its_query() {
    let source = Source::postgres().through_odbc("own");
    source.run("CREATE VIEW many AS SELECT generate_series(1, 50000000) AS n");
    let (linkwire, mut db) = linked(&source, "");
    for signal in ["KILL", "ABRT"] {
        let mut rows = db.query_raw("SELECT n FROM s...many", [0; 0]).unwrap();
        rows.next().unwrap().unwrap();
        signal_hosts(&linkwire, signal);
        let error = rows.count().unwrap_err();
        let error = error.as_db_error().unwrap();
        assert!(error.code().code() == "08006" && error.message().contains("driver's process ended"), "{error}");
        assert_eq!(db.row("SELECT n FROM s...many LIMIT 1"), "1");
    }
    signal_hosts(&linkwire, "KILL");
    assert_eq!(db.row("SELECT n FROM s...many LIMIT 1"), "1");
}

#[test]
fn a_cancel_reaches_the_source_and_ends_in_a_kill_if_the_driver_hangs() {
    let source = Source::postgres().through_odbc("own");
    let (linkwire, mut other) = linked(&source, "");
    for hangs in [false, true] {
        let mut db = linkwire.connect();
        let cancel = db.cancel_token();
        let query = thread::spawn(move || db.fails(SLEEP, "57014", ""));
        eventually(|| source.rows(SLEEPERS), ["1"]);
        if hangs {
            signal_hosts(&linkwire, "STOP");
        }
        cancel.cancel_query(postgres::NoTls).unwrap();
        query.join().unwrap();
        eventually(|| hosts(&linkwire).len(), 0);
        if !hangs {
            eventually(|| source.rows(SLEEPERS), ["0"]);
        }
    }
    assert_eq!(other.row("SELECT * FROM OPENQUERY(s, 'SELECT 7 AS n')"), "7");
}

#[test]
fn a_killed_server_leaves_no_process_and_no_statement() {
    let source = Source::postgres().through_odbc("own");
    let (mut linkwire, mut db) = linked(&source, "");
    let query = thread::spawn(move || db.simple_query(SLEEP).is_err());
    eventually(|| source.rows(SLEEPERS), ["1"]);
    let command_line = format!("/proc/{}/cmdline", hosts(&linkwire)[0]);
    linkwire.kill();
    assert!(query.join().unwrap());
    eventually(|| source.rows(SLEEPERS), ["0"]);
    eventually(|| fs::read(&command_line).unwrap_or_default().len(), 0);
}

#[test]
fn a_host_sees_no_password_in_its_arguments_or_environment() {
    let (source, mut linkwire) = (Source::postgres(), Linkwire::stopped());
    let server = "[servers.s]\nwrapper = 'odbc'\nurl = '${SHOP}'\nenvironment = 'DRIVER_HOME'";
    linkwire.write("linkwire.toml", server);
    linkwire.restart_with(&[("SHOP", &source.connection_string()), ("DRIVER_HOME", "/opt/driver")]);
    linkwire.connect().run("SELECT * FROM OPENQUERY(s, 'SELECT 1 AS n')");
    let [arguments, environment] =
        ["cmdline", "environ"].map(|file| fs::read_to_string(format!("/proc/{}/{file}", hosts(&linkwire)[0])).unwrap());
    assert_eq!(arguments, "linkwire\0odbc-host\0");
    assert!(environment.contains("DRIVER_HOME=/opt/driver") && !environment.contains(PASSWORD), "{environment}");
}

#[test]
fn without_a_driver_manager_the_server_runs_and_says_what_to_install() {
    let mut linkwire = Linkwire::stopped();
    linkwire.write("libodbc.so.2", "");
    linkwire.restart_with(&[("LD_LIBRARY_PATH", &linkwire.folder().display().to_string())]);
    let mut db = linkwire.connect();
    db.run("CREATE SERVER s FOREIGN DATA WRAPPER odbc OPTIONS (url 'DSN=finance')");
    db.fails("SELECT * FROM s...t", "08001", "apt-get install unixodbc");
}

#[test]
fn the_servers_memory_stays_flat_whatever_the_driver_buffers() {
    let source = Source::mariadb().through_odbc("generic");
    source.run("CREATE VIEW many AS SELECT REPEAT('x', 4000) AS word FROM seq_1_to_60000");
    let (linkwire, mut db) = linked(&source, "");
    db.run("SELECT max(length(word)) FROM (SELECT word FROM s...many LIMIT 10) few");
    let before = linkwire.take_peak_memory();
    assert_eq!(db.row("SELECT sum(length(word)) FROM s...many"), "240000000");
    assert!(linkwire.take_peak_memory() < before + (100 << 20));
}
