//! What one user holds cannot stop another's logins, writes or loads.

use std::iter::from_fn;

use postgres::NoTls;

use super::small_server;
use crate::rig::{Fails, Linkwire, PASSWORD, Raw, Source, Sql, eventually};

fn refusal(linkwire: &Linkwire, user: &str) -> String {
    let error = linkwire.login().user(user).connect(NoTls).err().unwrap();
    format!("{} {}", error.code().unwrap().code(), error.as_db_error().unwrap().message())
}

#[test]
fn connections_are_kept_for_other_users_and_for_admins() {
    let linkwire = Linkwire::with_config("limits.connections = 10");
    let mut db = linkwire.connect();
    db.run(&format!("CREATE USER ann PASSWORD '{PASSWORD}'; CREATE USER bob PASSWORD '{PASSWORD}'"));
    let held: Vec<_> = from_fn(|| linkwire.login().user("ann").connect(NoTls).ok()).collect();
    assert_eq!((held.len(), refusal(&linkwire, "ann").as_str()), (7, "53300 too many connections for role \"ann\""));
    let _bob = linkwire.connect_as("bob");
    assert_eq!(refusal(&linkwire, "bob"), "53300 remaining connection slots are reserved for admins");
    let _second_admin = linkwire.connect();
    assert_eq!(refusal(&linkwire, "admin"), "53300 sorry, too many clients already");
}

#[test]
fn a_roles_limit_and_settings_apply_at_login_and_outlast_a_restart() {
    let mut linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run(&format!("CREATE USER ann PASSWORD '{PASSWORD}' CONNECTION LIMIT 1"));
    db.run("ALTER ROLE ann SET statement_timeout = '5min'; ALTER USER ann SET search_path TO a, b");
    db.fails("ALTER ROLE ann SET statement_timeout = 'soon'", "22023", "statement_timeout");
    linkwire.restart();
    let (mut db, mut ann) = (linkwire.connect(), linkwire.connect_as("ann"));
    assert_eq!(ann.rows("SHOW statement_timeout; SHOW search_path"), ["5min", "a, b"]);
    assert_eq!(ann.row("SET statement_timeout = 0; RESET statement_timeout; SHOW statement_timeout"), "5min");
    assert_eq!(db.row("SELECT rolconnlimit FROM pg_roles WHERE rolname = 'ann'"), "1");
    assert_eq!(refusal(&linkwire, "ann"), "53300 too many connections for role \"ann\"");
    ann.fails("ALTER ROLE ann CONNECTION LIMIT 5", "42501", "admin");
    ann.fails("ALTER ROLE admin SET statement_timeout = 1", "42501", "admin");
    db.run("ALTER ROLE ann CONNECTION LIMIT -1; ALTER ROLE ann RESET ALL");
    assert_eq!(linkwire.connect_as("ann").row("SHOW statement_timeout"), "0");
}

#[test]
fn temporary_tables_stop_no_other_users_and_caches_stop_no_write() {
    let source = Source::postgres();
    source.run("CREATE TABLE big AS SELECT repeat('x', 1000000) AS v FROM generate_series(1, 50)");
    let linkwire = small_server();
    let (mut db, mut ann) = (linkwire.connect(), linkwire.new_user("ann"));
    ann.run("CREATE TEMP TABLE x (v text)");
    let stored = from_fn(|| ann.try_rows("INSERT INTO x VALUES (repeat('x', 2000000))").ok()).count();
    assert!((8..=16).contains(&stored), "{stored}");
    linkwire.new_user("bob").run("CREATE TEMP TABLE x AS SELECT repeat('x', 4000000)");
    db.run(&source.link("src"));
    db.run("CREATE CACHED TABLE c WITH (refresh = 'manual', durability = 'schema_only') AS SELECT * FROM src...big");
    db.run("CREATE UNLOGGED TABLE t AS SELECT repeat('x', 1000000) || g FROM generate_series(1, 25) g");
    db.fails("REFRESH CACHED TABLE c", "53200", "cache_memory");
    assert_eq!(db.row("SELECT count(*) FROM c"), "50");
}

#[test]
fn an_idle_transaction_that_keeps_old_rows_gives_way_to_a_write() {
    let linkwire = small_server();
    let mut db = linkwire.connect();
    let fill = "INSERT INTO t SELECT repeat('x', 1000000) || g FROM generate_series(1, 40) g";
    linkwire.new_user("ann");
    db.run(&format!("CREATE TABLE t (v text) WITH (DURABILITY = SCHEMA_ONLY); GRANT SELECT ON t TO ann; {fill}"));
    let mut ann = Raw::log_in(linkwire.port, "ann", "linkwire");
    ann.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").replies();
    db.run("TRUNCATE t");
    db.run(fill);
    assert_eq!(ann.replies(), ["error 25P03", "closed"]);
}

#[test]
fn an_idle_transaction_that_blocks_another_user_is_ended() {
    let linkwire = Linkwire::with_config("limits.blocking_transaction = '1s'");
    let mut db = linkwire.connect();
    linkwire.new_user("ann");
    db.run("CREATE TABLE t AS SELECT 1 AS n; GRANT SELECT, UPDATE ON t TO ann");
    let mut ann = Raw::log_in(linkwire.port, "ann", "linkwire");
    ann.query("BEGIN; UPDATE t SET n = 100").replies();
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(db.row("UPDATE t SET n = n + 1 RETURNING n"), "2"));
        while ann.query("").replies() == ["empty", "ready T"] {
            std::thread::sleep(std::time::Duration::from_millis(600));
        }
    });
    assert!(linkwire.log().contains("another user is waiting for"));
}

#[test]
fn a_user_cannot_take_all_of_a_sources_connections() {
    let source = Source::postgres();
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    linkwire.new_user("ann");
    db.run(&source.link("src"));
    db.run("ALTER SERVER src OPTIONS (ADD max_connections '4'); GRANT USAGE ON FOREIGN SERVER src TO ann");
    let mut held: Vec<_> = (0..4).map(|_| Raw::log_in(linkwire.port, "ann", "linkwire")).collect();
    for ann in &mut held {
        ann.query("SELECT * FROM OPENQUERY(src, 'SELECT pg_sleep(3600)::text')").send();
    }
    let asleep = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()";
    eventually(|| source.rows(asleep), ["3"]);
    assert_eq!(db.row("SELECT * FROM OPENQUERY(src, 'SELECT 7')"), "7");
    drop(held);
    eventually(|| source.rows(asleep), ["0"]);
}

#[test]
fn a_job_that_was_running_at_two_crashes_in_a_row_is_suspended() {
    let mut linkwire = Linkwire::start();
    let job = "CREATE OR REPLACE JOB j SCHEDULE '100ms' AS";
    linkwire.connect().run(&format!("{job} SELECT pg_sleep(3600)"));
    for runs in ["1", "2"] {
        let mut db = linkwire.connect();
        eventually(|| db.row("SELECT count(*) FROM linkwire.job_history"), runs);
        db.run("CREATE TABLE flushed (n int); DROP TABLE flushed; CREATE SCHEMA IF NOT EXISTS flushed");
        linkwire.restart();
    }
    let mut db = linkwire.connect();
    assert!(db.row("SELECT * FROM linkwire.jobs").contains("suspended"));
    db.run(&format!("{job} SELECT 1"));
    eventually(|| db.row("SELECT count(*) > 0 FROM linkwire.job_history WHERE status = 'SUCCESS'"), "t");
}
