//! Nothing is left behind at a source: no session state, change, lock or connection.

use std::thread;

use postgres::{Client, NoTls};

use super::{linked, linked_by, numbers, openquery, with_options};
use crate::rig::{Fails, Kind, Source, Sql, eventually};

/// All that a session can keep, as the next client of its pooler would find it.
const SESSION: &str = "SELECT pg_backend_pid(), current_user,
    (SELECT string_agg(name || '=' || setting, ',' ORDER BY name) FROM pg_settings),
    (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_cursors),
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
    (SELECT count(*) FROM pg_class WHERE relnamespace = pg_my_temp_schema())";

fn with_one_row() -> Source {
    let source = Source::postgres();
    source.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1); CREATE SCHEMA other");
    source
}

#[test]
fn a_pooled_session_is_handed_on_as_it_was() {
    for writable in [false, true] {
        let source = with_one_row();
        let url = source.pooled_url("transaction");
        let mut application = Client::connect(&format!("{url}?application_name=shop"), NoTls).unwrap();
        let before = application.row(SESSION);
        let link = source.link_at("s", &format!("{url}?currentSchema=public,other"));
        let (_linkwire, mut db) =
            linked_by(&with_options(&link, &format!("writable '{writable}', max_connections '1'")));
        let changes = openquery("SELECT set_config('work_mem', '77MB', false), pg_advisory_lock(1)::text");
        let mut statements = vec!["SELECT n FROM s...t WHERE id = 1"; 5];
        let in_snapshot = format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {changes}; COMMIT");
        statements.extend([&changes, &in_snapshot, "SELECT 1 / (n - 1) FROM s...t"]);
        if writable {
            statements.push("EXEC ('CREATE TEMP TABLE scratch (n int); SET work_mem = 7777') AT s");
        }
        for statement in statements {
            assert_eq!(db.try_rows(statement).is_err(), statement.contains("1 / "), "{statement}");
            eventually(|| db.row("SELECT open_connections - idle_connections FROM linkwire.servers"), "0");
            assert_eq!(application.row(SESSION), before, "{statement}");
        }
        application.run("UPDATE t SET n = 2");
    }
}

#[test]
fn statements_work_while_a_pooler_moves_them_between_sessions() {
    for mode in ["transaction", "session"] {
        let source = with_one_row();
        let (linkwire, _) = linked_by(&with_options(&source.link_at("s", &source.pooled_url(mode)), "writable 'true'"));
        thread::scope(|scope| {
            for id in 2..6 {
                let mut db = linkwire.connect();
                scope.spawn(move || {
                    db.run(&format!("INSERT INTO s...t VALUES ({id}, 0)"));
                    for n in 1..=20 {
                        db.run(&format!("BEGIN; UPDATE s...t SET n = n + 1 WHERE id = {id}; COMMIT"));
                        assert_eq!(
                            db.query_one("SELECT n FROM s...t WHERE id = $1", &[&id]).unwrap().get::<_, i32>(0),
                            n
                        );
                        assert_eq!(db.row(&openquery(&format!("SELECT {n} AS n"))), n.to_string());
                    }
                });
            }
        });
    }
}

#[test]
fn a_statement_that_has_ended_is_not_cancelled() {
    let source = Source::postgres();
    source.run(&format!("CREATE TABLE t AS {}", numbers(2)));
    let url = source.pooled_url("transaction");
    let (_linkwire, mut db) = linked_by(&source.link_at("s", &url));
    let mut application = Client::connect(&url, NoTls).unwrap();
    thread::scope(|scope| {
        let sleeper = scope.spawn(|| (0..50).for_each(|_| application.run("SELECT pg_sleep(0.01)")));
        db.run("SET linkwire.pushdown = off");
        while !sleeper.is_finished() {
            db.row("SELECT n FROM s...t LIMIT 1");
        }
    });
}

#[test]
fn a_function_that_writes_changes_nothing_on_a_read_only_server() {
    let source = with_one_row();
    source.run(
        "SELECT lo_from_bytea(4242, 'kept'); CREATE VIEW unlinked AS SELECT lo_unlink(4242) AS n;
         CREATE FUNCTION bump() RETURNS int LANGUAGE sql AS 'UPDATE t SET n = n + 1 RETURNING n'",
    );
    let (_linkwire, mut db) = linked(&source);
    let unlink = openquery("SELECT lo_unlink(4242) AS n");
    let in_snapshot = format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {unlink}; COMMIT");
    for statement in [&unlink, "SELECT * FROM s...unlinked", &in_snapshot] {
        // Later versions of PostgreSQL refuse it themselves.
        assert!(db.try_rows(statement).err().is_none_or(|error| error.code().code() == "25006"));
        db.run("ROLLBACK");
    }
    db.fails(&openquery("SELECT bump()"), "25006", "read-only");
    assert_eq!(source.rows("SELECT n, encode(lo_get(4242), 'escape') FROM t"), ["1|kept"]);
}

#[test]
fn idle_connections_close_by_themselves() {
    for source in Source::all() {
        let link = with_options(&source.link_at("s", &source.url), "idle_timeout '300ms'");
        let (_linkwire, mut db) = linked_by(&link);
        for _ in 0..2 {
            assert_eq!(db.row(&openquery("SELECT 1 AS n")), "1");
            eventually(|| db.row("SELECT open_connections FROM linkwire.servers"), "0");
        }
        if source.kind == Kind::Postgres {
            let sessions = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()";
            eventually(|| source.rows(sessions), ["1"]);
        }
    }
}

#[test]
fn an_idle_cursor_holds_no_lock_on_a_sqlite_file() {
    let source = Source::sqlite();
    source.run(&format!(
        "PRAGMA journal_mode = DELETE; CREATE TABLE t AS SELECT n, hex(zeroblob(99)) AS pad FROM ({})",
        numbers(5)
    ));
    let (_linkwire, mut db) = linked(&source);
    db.run("BEGIN; DECLARE paused CURSOR FOR SELECT * FROM s...t; FETCH 1 FROM paused");
    source.run("PRAGMA busy_timeout = 60000; DELETE FROM t");
    assert_eq!(db.execute("MOVE ALL IN paused", &[]).unwrap(), 99_999);
}
