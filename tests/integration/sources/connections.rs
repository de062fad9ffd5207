//! URLs and options, the pool, outages, cancelling and timeouts.

use std::net::TcpListener;
use std::thread;

use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, NoTls};

use super::{endless, linked, linked_by, numbers, openquery, servers, with_options};
use crate::rig::{Fails, Kind, Linkwire, PASSWORD, Source, Sql, eventually};

const SECRET: &str = "s3cr3t";

fn create(wrapper: &str, url: &str) -> String {
    format!("CREATE SERVER s FOREIGN DATA WRAPPER {wrapper} OPTIONS (url '{url}')")
}

/// One of each kind. All tests share the SQL Server database, so there a name tells this test's sessions apart.
fn watched_sources() -> Vec<Source> {
    let mut sources = Source::all();
    for source in sources.iter_mut().filter(|source| source.kind == Kind::SqlServer) {
        let joint = if source.url.contains('?') { '&' } else { '?' };
        source.url += &format!("{joint}applicationName=rig{}", rand::random::<u32>());
    }
    sources
}

/// How many statements of [`endless`] the source is running, where that can be seen.
fn sleepers(source: &Source) -> Option<String> {
    let query = match source.kind {
        Kind::Postgres => {
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
        }
        Kind::Mysql => {
            "SELECT count(*) FROM information_schema.processlist WHERE state = 'User sleep' AND db = DATABASE()"
        }
        Kind::SqlServer => {
            let (_, name) = source.url.rsplit_once('=').unwrap();
            &if source.is_babelfish() {
                format!(
                    "SELECT count(*) FROM pg_catalog.pg_stat_activity WHERE wait_event = 'PgSleep' AND application_name = '{name}'"
                )
            } else {
                format!(
                    "SELECT count(*) FROM sys.dm_exec_sessions WHERE status = 'running' AND program_name = '{name}'"
                )
            }
        }
        Kind::Sqlite => return None,
    };
    source.rows(query).pop()
}

fn await_sleepers(source: &Source, count: &str) {
    eventually(|| sleepers(source).unwrap_or(count.into()), count);
}

/// Runs `meanwhile` while `db` runs [`endless`], then cancels that.
fn while_busy(source: &Source, db: &mut Client, meanwhile: impl FnOnce()) {
    let token = db.cancel_token();
    thread::scope(|scope| {
        let query = scope.spawn(|| db.fails(&openquery(&endless(source)), "57014", "cancel"));
        await_sleepers(source, "1");
        meanwhile();
        eventually(|| token.cancel_query(NoTls).is_ok() && query.is_finished(), true);
    });
}

#[test]
fn a_wrong_url_or_option_is_named_without_the_password() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    let urls = [
        ("postgres", "mysql://u:s3cr3t@127.0.0.1/d", "must start with postgresql://"),
        ("postgres", "postgresql://u:s3cr3t@127.0.0.1:port/d", "invalid port"),
        ("postgres", "postgresql://u:s3cr3t@127.0.0.1/d?sslmod=require", "Did you mean \"sslmode\"?"),
        ("postgres", "postgresql://u:s3cr3t@127.0.0.1/d?sslmode=always", "verify-full"),
        ("postgres", "postgresql://u:1/s3cr3t@127.0.0.1/d", "percent-encoded"),
        ("mysql", "mysql://u:1?s3cr3t@127.0.0.1/d", "percent-encoded"),
        ("mysql", "mysql://u:s3cr3t@127.0.0.1/d?colour=red", "unknown parameter \"colour\""),
        ("mysql", "mysql://u:s3cr3t@127.0.0.1/d?ssl-mode=DISABLED&ssl-ca=ca.pem", "checks no certificate"),
        ("sqlserver", "Server=127.0.0.1;User ID=u;Password=s3cr3t;Colour=red", "unknown parameter \"Colour\""),
        ("sqlserver", "Server=127.0.0.1;User ID=u;Password=a;s3cr3t", "name=value"),
        ("sqlserver", "Server=127.0.0.1;Integrated Security=SSPI", "integrated security"),
        ("sqlserver", "jdbc:sqlserver://;user=u;password=s3cr3t", "no server"),
        ("sqlite", "postgresql://u:s3cr3t@127.0.0.1/d", "not a file path"),
    ];
    for (wrapper, url, words) in urls {
        assert!(!db.fails(&create(wrapper, url), "22023", words).to_string().contains(SECRET), "{url}");
    }
    let sound = create("sqlite", "file.db");
    db.fails(&create("postgresql", "x"), "42704", "Did you mean \"postgres\"?");
    db.fails(&with_options(&sound, "max_conections '2'"), "HV00D", "Did you mean \"max_connections\"?");
    for option in ["max_connections '0'", "connect_timeout 'soon'", "query_timeout '-1'", "writable 'maybe'"] {
        db.fails(&with_options(&sound, option), "22023", option.split(' ').next().unwrap());
    }
    assert!(!linkwire.log().contains(SECRET));
}

#[test]
fn a_wrong_password_is_a_connection_failure_that_does_not_show_it() {
    for source in servers() {
        let mut url = url::Url::parse(&source.url).unwrap();
        url.set_password(Some(SECRET)).unwrap();
        let (linkwire, mut db) = linked_by(&source.link_at("s", url.as_str()));
        let error = db.fails("SELECT * FROM s...t", "08001", "linked server \"s\": cannot connect to");
        let shown = format!("{error} {:?} {}", db.rows("SELECT * FROM linkwire.servers"), linkwire.log());
        assert!(!shown.contains(SECRET) && !shown.contains(PASSWORD), "{shown}");
    }
}

#[test]
fn sqlite_never_creates_a_file() {
    let (linkwire, mut db) = linked_by(&with_options(&create("sqlite", "absent.db"), "writable 'true'"));
    db.fails("SELECT * FROM s...t", "08001", "absent.db");
    assert!(!linkwire.folder().join("absent.db").exists());
    linkwire.write("absent.db", "This is a letter, and a long way from being a database file.");
    db.fails("SELECT * FROM s...t", "08001", "not a database");
}

#[test]
fn a_server_that_never_answers_is_given_up_on() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for wrapper in ["postgres", "mysql", "sqlserver"] {
        let url = format!("{wrapper}://u:p@{}/d", silent.local_addr().unwrap());
        let (_linkwire, mut db) = linked_by(&with_options(&create(wrapper, &url), "connect_timeout '200ms'"));
        db.fails("SELECT * FROM s...t", "08001", "no answer within 200ms");
    }
}

#[test]
fn a_dead_pooled_connection_is_replaced_and_an_outage_passes() {
    for source in servers() {
        let table = source.table("id int");
        source.run(&format!("INSERT INTO {table} VALUES (1)"));
        let (relay, link) = source.link_by_relay("s");
        let (_linkwire, mut db) = linked_by(&link);
        for query in [format!("SELECT * FROM s...{table}"), openquery(&format!("SELECT * FROM {table}"))] {
            let prepared = db.prepare(&query).unwrap();
            relay.cut();
            assert_eq!(db.row(&query), "1");
            relay.cut();
            assert_eq!(db.query(&prepared, &[]).unwrap().len(), 1);
            relay.down();
            db.fails(&query, "08001", "cannot connect");
            relay.up();
            assert_eq!(db.row(&query), "1");
        }
    }
}

#[test]
fn a_connection_lost_in_mid_result_is_an_error_and_not_a_short_result() {
    for source in servers() {
        let (relay, link) = source.link_by_relay("s");
        let (_linkwire, mut db) = linked_by(&link);
        let mut rows = db.query_raw(&openquery(&numbers(7)), [0; 0]).unwrap();
        rows.next().unwrap().unwrap();
        relay.cut();
        let error = rows.count().unwrap_err();
        assert_eq!(error.code().unwrap().code(), "08006", "{:?}: {error:?}", source.kind);
    }
}

#[test]
fn cancelling_stops_the_source_and_frees_a_pool_of_one() {
    for source in watched_sources() {
        let (linkwire, mut db) = linked_by(&with_options(&source.link("s"), "max_connections '1'"));
        let mut watcher = linkwire.connect();
        let in_use = "SELECT open_connections - idle_connections FROM linkwire.servers";
        while_busy(&source, &mut db, || eventually(|| watcher.row(in_use), "1"));
        await_sleepers(&source, "0");
        assert_eq!(watcher.row(&openquery("SELECT 42 AS n")), "42");
    }
}

/// `SLEEP` ends by itself when its client has gone, and real work does not.
#[test]
fn cancelling_stops_mysql_in_the_middle_of_its_work() {
    let source = Source::mysql();
    let (_linkwire, mut db) = linked_by(&source.link("s"));
    let working = "SELECT count(*) FROM information_schema.processlist WHERE command = 'Execute' AND db = DATABASE()";
    let token = db.cancel_token();
    thread::scope(|scope| {
        scope.spawn(|| db.fails(&openquery("SELECT BENCHMARK(1000000000000, MD5(RAND())) AS n"), "57014", ""));
        eventually(|| source.rows(working), ["1"]);
        token.cancel_query(NoTls).unwrap();
    });
    eventually(|| source.rows(working), ["0"]);
}

#[test]
fn query_timeout_stops_the_source() {
    for source in watched_sources() {
        let (_linkwire, mut db) =
            linked_by(&with_options(&source.link("s"), "query_timeout '3s', max_connections '1'"));
        db.fails(&openquery(&endless(&source)), "57014", "query_timeout");
        await_sleepers(&source, "0");
        eventually(|| db.try_rows(&openquery("SELECT 42 AS n")).unwrap_or_default(), ["42"]);
    }
}

#[test]
fn a_limit_stops_a_source_that_has_more() {
    for source in Source::all() {
        let (_linkwire, mut db) = linked_by(&with_options(&source.link("s"), "max_connections '1'"));
        db.run("SET linkwire.pushdown = off");
        assert_eq!(db.rows(&format!("{} LIMIT 3", openquery(&numbers(8)))).len(), 3);
        assert_eq!(db.row(&openquery("SELECT 42 AS n")), "42");
    }
}

#[test]
fn waiting_for_a_connection_is_bounded() {
    let source = Source::postgres();
    let (linkwire, mut db) = linked_by(&with_options(&source.link("s"), "max_connections '1', connect_timeout '2s'"));
    while_busy(&source, &mut db, || {
        linkwire.connect().fails(&openquery("SELECT 1"), "53300", "max_connections");
    });
}

#[test]
fn more_scans_than_connections_still_finish() {
    for source in [Source::postgres(), Source::mysql(), Source::sqlite()] {
        source.run(&format!("CREATE TABLE t AS {}", numbers(5)));
        let (_linkwire, mut db) = linked_by(&with_options(&source.link("s"), "max_connections '1'"));
        db.run("SET linkwire.pushdown = off");
        let query = "SELECT count(*) FROM (SELECT n FROM s...t UNION ALL SELECT n FROM s...t) a JOIN s...t b USING (n)";
        assert_eq!(db.row(query), "200000");
    }
}

#[test]
fn a_result_that_nobody_reads_gives_way_and_loses_no_row() {
    let source = Source::postgres();
    let (linkwire, mut db) = linked_by(&with_options(&source.link("s"), "max_connections '1'"));
    let mut transaction = db.transaction().unwrap();
    let portal = transaction.bind(&openquery("SELECT generate_series(1, 300000) AS n"), &[]).unwrap();
    let mut rows = transaction.query_portal(&portal, 1).unwrap();
    assert_eq!(linkwire.connect().row(&openquery("SELECT 42")), "42");
    rows.extend(transaction.query_portal(&portal, 0).unwrap());
    assert!(rows.iter().map(|row| row.get::<_, i32>(0)).eq(1..=300_000));
}

#[test]
fn a_slow_reader_holds_the_source_back() {
    let source = Source::postgres();
    let (_linkwire, mut db) = linked(&source);
    source.run("CREATE VIEW wide AS SELECT repeat('x', 2000) AS pad FROM (SELECT generate_series(1, 1000000000)) g");
    let mut transaction = db.transaction().unwrap();
    let portal = transaction.bind("SELECT * FROM s...wide", &[]).unwrap();
    assert_eq!(transaction.query_portal(&portal, 1).unwrap().len(), 1);
    let waiting =
        "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'ClientWrite' AND datname = current_database()";
    eventually(|| (0..20).all(|_| source.rows(waiting) == ["1"]), true);
}
