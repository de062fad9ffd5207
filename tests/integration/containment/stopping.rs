//! Each statement here would run for hours. How soon it stops is a benchmark's to say.

use std::thread;

use postgres::NoTls;

use super::list;
use crate::rig::{Fails, Linkwire, Source, Sql, eventually};

const MANY: &str = "generate_series(1, 1000000)";

fn endless() -> Vec<String> {
    vec![
        "SELECT count(*) FROM generate_series(1, 1000000000000000)".into(),
        r"SELECT count(*) FROM generate_series(1, 1000000) g WHERE 'a' ~ ('^\w{30}' || g)".into(),
        "SELECT repeat('ab', 20000000) ~ '(a|b)*a((a|b){200}){50}c'".into(),
        "SELECT repeat('a', 30000000) LIKE '%' || repeat('a_', 100000) || 'b%'".into(),
        "SELECT ('[' || repeat('1,', 200000) || '2]')::jsonb @> ('[' || repeat('2,', 200000) || '2]')::jsonb".into(),
        format!("SELECT count(*) FROM {MANY} a JOIN {MANY} b ON a > b AND a < b"),
        format!(
            "SELECT max(s) FROM (SELECT sum(g::float8) OVER (ORDER BY g ROWS 900000 PRECEDING) s FROM {MANY} g, {MANY} h) x"
        ),
        "WITH RECURSIVE r(n) AS (SELECT 1::bigint UNION ALL SELECT n + 1 FROM r) SELECT count(*) FROM r".into(),
        format!("SELECT {}", list(1_600, |n| format!("length(md5(repeat('x', 60000000 + {n})))"), ",")),
        "DECLARE @n int = 0 WHILE 1 = 1 BEGIN TRY SET @n = 1 END TRY BEGIN CATCH END CATCH".into(),
    ]
}

fn wait_until_active(linkwire: &Linkwire, count: usize) {
    let mut db = linkwire.connect();
    let active = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'ann' AND state = 'active'";
    eventually(|| db.row(active), count.to_string());
}

#[test]
fn a_timeout_stops_any_work() {
    let linkwire = Linkwire::start();
    let mut ann = linkwire.new_user("ann");
    ann.run("SET statement_timeout = '200ms'");
    for statement in endless() {
        ann.fails(&statement, "57014", "statement timeout");
    }
}

#[test]
fn a_cancel_stops_any_work() {
    let linkwire = Linkwire::start();
    let mut ann = linkwire.new_user("ann");
    let token = ann.cancel_token();
    for statement in endless() {
        thread::scope(|scope| {
            scope.spawn(|| ann.fails(&statement, "57014", "user request"));
            wait_until_active(&linkwire, 1);
            token.cancel_query(NoTls).unwrap();
        });
    }
}

#[test]
fn others_are_served_beside_more_busy_statements_than_there_are_cores() {
    let linkwire = Linkwire::start();
    linkwire.new_user("ann");
    let count = thread::available_parallelism().unwrap().get() + 1;
    thread::scope(|scope| {
        for _ in 0..count {
            scope.spawn(|| assert!(linkwire.connect_as("ann").simple_query(&endless()[2]).is_err()));
        }
        wait_until_active(&linkwire, count);
        let mut db = linkwire.connect();
        assert_eq!(db.row("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); TABLE t"), "1");
        db.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'ann'");
    });
}

#[test]
fn the_work_of_a_client_that_has_gone_ends() {
    let linkwire = Linkwire::start();
    linkwire.new_user("ann");
    let mut ann = crate::rig::Raw::log_in(linkwire.port, "ann", "linkwire");
    ann.query(&endless()[3]).send();
    wait_until_active(&linkwire, 1);
    drop(ann);
    wait_until_active(&linkwire, 0);
}

#[test]
fn a_fetch_that_times_out_ends_its_cursors_query() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run("DECLARE c CURSOR WITH HOLD FOR SELECT DISTINCT g % 5 FROM generate_series(1, 1000000000000000) g");
    db.fails("SET statement_timeout = '100ms'; FETCH c", "57014", "timeout");
    assert!(["55000", "57014"].contains(&db.try_rows("FETCH c").unwrap_err().code().code()));
}

#[test]
fn a_remote_commit_that_waits_can_be_timed_out() {
    let source = Source::postgres();
    source.run(
        "CREATE TABLE t (id int);
         CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(3600); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION slow()",
    );
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run(&source.link("src"));
    db.run("ALTER SERVER src OPTIONS (ADD writable 'true')");
    db.run("BEGIN; INSERT INTO src...t VALUES (1); SET statement_timeout = '200ms'");
    let error = db.try_rows("COMMIT").unwrap_err();
    assert!(["08007", "57014"].contains(&error.code().code()), "{error}");
    assert_eq!(db.row("SET statement_timeout = 0; SELECT count(*) FROM src...t"), "0");
}
