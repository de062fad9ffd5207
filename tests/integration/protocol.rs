//! The protocol, message by message. Most scripts must get the replies that PostgreSQL gives.

use postgres::NoTls;

use crate::rig::{Fails, Linkwire, Source, Sql, assert_as_postgresql, assert_as_postgresql_with_errors, eventually};

const FIVE: &str = "SELECT n FROM generate_series(1, 5) AS g(n)";

#[test]
fn simple_queries_stop_at_the_first_error() {
    assert_as_postgresql_with_errors(&["42P01", "42601"], |db| {
        db.query("").query(" ; -- nothing").query("SELECT 1 AS a, NULL::text AS b; SELECT 'x'::varchar(9) AS c");
        db.query("SELECT 1; SELECT * FROM nowhere; SELECT 2").query("SELECT 1; SELEC 2").query("SELECT 3");
    });
}

#[test]
fn parameters_are_inferred_and_each_column_has_its_format() {
    assert_as_postgresql_with_errors(&["22P02", "08P01"], |db| {
        db.parse("s", "SELECT $1 + 1 AS n, $2::date AS d, $3 AS t, $4 AS big", &[0, 0, 0, 20]).describe(b'S', "s");
        for formats in [&[][..], &[1], &[1, 0, 0, 1]] {
            db.bind("", "s", &["41", "Jan 8 2024", "é", "7"], formats).describe(b'P', "").execute("", 0);
        }
        db.sync().bind("", "s", &["x", "2024-01-08", "", "7"], &[]).sync().bind("", "s", &["1"], &[]).sync();
        db.parse("", "SELECT 1.25::numeric(5,2) = $1 AS same", &[]).bind("", "", &["1.251"], &[]).execute("", 0).sync();
        db.parse("", "", &[]).describe(b'S', "").bind("", "", &[], &[]).describe(b'P', "").execute("", 0).sync();
    });
}

#[test]
fn portals_are_suspended_and_end_with_their_transaction() {
    assert_as_postgresql_with_errors(&["34000", "34000"], |db| {
        db.parse("s", FIVE, &[]).bind("a", "s", &[], &[]).bind("b", "s", &[], &[]);
        db.execute("a", 2).execute("b", 5).execute("a", 2).execute("a", 2).execute("a", 2).execute("b", 1).sync();
        db.execute("a", 1).sync();
        db.query("BEGIN").bind("a", "s", &[], &[]).execute("a", 1).sync().execute("a", i32::MAX).sync();
        db.step("COMMIT").execute("a", 1).sync();
    });
}

#[test]
fn an_error_skips_the_pipeline_up_to_sync() {
    assert_as_postgresql_with_errors(&["42P01", "42601"], |db| {
        db.step("SET application_name = 'undone'").step("SELECT * FROM nowhere").step("SELECT 2").sync();
        db.step("SHOW application_name").sync().parse("", "SELECT 1; SELECT 2", &[]).sync();
    });
}

#[test]
fn statements_and_portals_have_names() {
    assert_as_postgresql_with_errors(&["42P05", "42P03", "26000", "34000", "26000", "26000"], |db| {
        db.parse("s", FIVE, &[]).parse("s", FIVE, &[]).sync();
        db.bind("p", "s", &[], &[]).bind("p", "s", &[], &[]).sync();
        db.close(b'S', "s").close(b'S', "s").close(b'P', "p").bind("", "s", &[], &[]).sync().describe(b'P', "p").sync();
        db.parse("s", FIVE, &[]).sync().query("DEALLOCATE s").query("DEALLOCATE s");
        db.parse("s", FIVE, &[]).sync().query("DISCARD ALL").describe(b'S', "s").sync();
    });
}

#[test]
fn prepare_and_execute_share_names_with_the_protocol() {
    assert_as_postgresql(|db| {
        db.parse("s", "SELECT $1::int * 2 AS n", &[]).sync().query("EXECUTE s (21); PREPARE p AS SELECT $1::int AS n");
        db.describe(b'S', "p").bind("", "p", &["5"], &[1]).execute("", 0).sync();
        db.parse("", "EXECUTE p (6)", &[]).describe(b'S', "").bind("", "", &[], &[]).execute("", 0).sync();
    });
}

#[test]
fn set_config_does_nothing_when_it_is_refused_described_or_planned() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.fails("SELECT set_config('statement_timeout', 'soon', false)", "22023", "statement_timeout");
    db.prepare("SELECT set_config('application_name', 'only described', false)").unwrap();
    db.run("EXPLAIN SELECT set_config('application_name', 'only planned', false)");
    assert_eq!(db.row("SHOW application_name"), "");
}

#[test]
fn date_style_says_how_a_date_is_read() {
    let dates = "SELECT '1/8/2024'::date AS a, '01.08.2024 10:00'::timestamp AS b, '2024-01-08'::date AS c, d::date
        FROM (VALUES ('2/3/2024'::text)) AS v (d)";
    // There is no 13th month in the two styles that put the month first.
    assert_as_postgresql_with_errors(&["22008"; 2], |db| {
        for style in ["'ISO, MDY'", "ISO, DMY", "ISO", "'US'", "European"] {
            db.query(&format!("SET DateStyle = {style}")).query(dates).query("SHOW DateStyle");
            db.parse("", "SELECT $1::date AS d", &[]).bind("", "", &["13/1/2024"], &[]).execute("", 0).sync();
        }
    });
}

#[test]
fn flush_sends_replies_without_a_sync() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.raw();
    assert_eq!(db.parse("", FIVE, &[]).message(b'H', b"").reply(), "parsed");
    assert_eq!(db.parse("", "SELEC", &[]).message(b'H', b"").reply(), "error 42601");
    assert_eq!(db.sync().replies(), ["ready I"]);
    assert_eq!(db.parse("", "SELEC", &[]).reply(), "error 42601");
}

#[test]
fn bad_messages_are_errors() {
    let linkwire = Linkwire::with_config("limits.message_size = '64kB'");
    let mut db = linkwire.raw();
    assert_eq!(db.message(b'B', b"\0\0\0").sync().replies(), ["error 08P01", "ready I"]);
    assert_eq!(db.message(b'Q', b"SELECT '\xff'\0").replies(), ["error 22021", "ready I"]);
    assert_eq!(db.query(&format!("SELECT '{}'", "x".repeat(200_000))).replies(), ["error 54000", "ready I"]);
    assert_eq!(db.query("RESET ALL").replies(), ["RESET", "ready I"]);
    assert_eq!(db.query("RESET ROLE; SET role TO DEFAULT").replies(), ["RESET", "SET", "ready I"]);
    assert_eq!(db.message(b'?', b"").replies(), ["error 08P01", "closed"]);
}

#[test]
fn a_statement_whose_columns_changed_is_never_misread() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.raw();
    db.query("CREATE VIEW v AS SELECT 1 AS a").replies();
    db.parse("s", "SELECT * FROM v", &[]).sync().replies();
    db.query("DROP VIEW v; CREATE VIEW v AS SELECT 'x' AS a").replies();
    assert_eq!(db.bind("", "s", &[], &[]).execute("", 0).sync().replies(), ["bound", "error 0A000", "ready I"]);
    let described_anew = db.bind("", "s", &[], &[]).describe(b'P', "").execute("", 0).sync().replies();
    assert_eq!(described_anew[2..], [r"row \x00\x00\x00\x01x", "SELECT 1", "ready I"]);
}

const NAP: &str = "SELECT * FROM OPENQUERY(pg, 'SELECT pg_sleep(600)::text AS nap')";

fn linked_to_postgres() -> (Linkwire, Source) {
    let (linkwire, source) = (Linkwire::start(), Source::postgres());
    linkwire.connect().run(&source.link("pg"));
    (linkwire, source)
}

#[track_caller]
fn await_active(source: &Source, count: &str) {
    let mut watcher = source.connect();
    let active = "SELECT count(*) FROM pg_stat_activity
                  WHERE datname = current_database() AND wait_event IN ('PgSleep', 'ClientWrite')";
    eventually(|| watcher.row(active), count);
}

#[test]
fn a_cancel_request_stops_the_source() {
    let (linkwire, source) = linked_to_postgres();
    let mut db = linkwire.connect();
    let token = db.cancel_token();
    std::thread::scope(|scope| {
        scope.spawn(|| db.fails(NAP, "57014", "user request"));
        await_active(&source, "1");
        token.cancel_query(NoTls).unwrap();
    });
    await_active(&source, "0");
    assert_eq!(db.row("SELECT 1"), "1");
}

#[test]
fn a_hung_source_stalls_no_other() {
    let ((linkwire, hung), other) = (linked_to_postgres(), Source::mysql());
    other.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (7)");
    let mut db = linkwire.connect();
    db.run(&format!("{}; ALTER SERVER pg OPTIONS (ADD max_connections '4')", other.link("my")));
    // More loads than it has places, and more queries than it has connections or the machine has threads.
    let loads = (0..4).map(|number| format!("CREATE CACHED TABLE hung_{number} AS {NAP}"));
    let mut waiting = Vec::new();
    for statement in loads.chain(std::iter::repeat_n(NAP.to_owned(), 12)) {
        waiting.push(linkwire.raw());
        waiting.last_mut().unwrap().query(&statement).send();
    }
    await_active(&hung, "4");
    assert_eq!(db.rows("CREATE CACHED TABLE c AS SELECT * FROM my...t; TABLE c; SELECT * FROM my...t"), ["7", "7"]);
    assert_eq!(db.row("SELECT count(*) FROM pg_stat_activity WHERE state = 'active'"), "17");
}

#[test]
fn a_statement_timeout_stops_the_source() {
    let (linkwire, source) = linked_to_postgres();
    let mut db = linkwire.connect();
    db.fails(&format!("SET statement_timeout = '500ms'; {NAP}"), "57014", "statement timeout");
    await_active(&source, "0");
}

#[test]
fn a_statement_timeout_stops_endless_local_work() {
    let (linkwire, _source) = linked_to_postgres();
    let mut db = linkwire.connect();
    db.run(
        "CREATE TABLE few AS SELECT n, n % 2 AS odd FROM generate_series(1, 10000) n; SET statement_timeout = '500ms'",
    );
    let many = "(SELECT x.n + y.n AS n, (x.n + y.n) % 2 AS odd FROM few x, few y) b";
    for query in [
        format!("SELECT sum(a.n % b.n) FROM few a, {many}"),
        format!("SELECT count(*) FROM few a JOIN {many} ON a.n + b.n < 0"),
        format!("SELECT sum(a.n % b.n) FROM few a JOIN {many} ON a.odd = b.odd"),
        format!("SELECT count(*) FROM few a JOIN {many} ON a.odd = b.odd AND a.n + b.n < 0"),
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT 1 - n FROM r) SELECT sum(n) FROM r".into(),
    ] {
        db.fails(&query, "57014", "statement timeout");
    }
}

#[test]
fn a_vanished_client_stops_the_source() {
    let (linkwire, source) = linked_to_postgres();
    let endless =
        "SELECT * FROM OPENQUERY(pg, 'SELECT generate_series(1, 2000000000) AS n, repeat(''x'', 999) AS pad')";
    for query in [NAP, endless] {
        let mut db = linkwire.raw();
        db.query(query).send();
        await_active(&source, "1");
        drop(db);
        await_active(&source, "0");
    }
}

#[test]
fn stopping_the_server_tells_its_clients() {
    let (mut linkwire, source) = linked_to_postgres();
    let (mut idle, mut busy) = (linkwire.raw(), linkwire.raw());
    busy.query(NAP).send();
    await_active(&source, "1");
    linkwire.signal("TERM");
    assert_eq!(idle.replies(), ["error 57P01", "closed"]);
    // The second signal does not wait for the statement.
    assert!(linkwire.terminate().success());
    assert_eq!(busy.replies()[1..], ["error 57P01", "closed"]);
    await_active(&source, "0");
}

#[test]
fn a_notice_comes_while_its_statement_still_runs() {
    let (linkwire, _source) = linked_to_postgres();
    let mut db = linkwire.raw();
    db.query(&format!("CREATE CACHED TABLE c AS {NAP}"));
    assert_eq!(db.reply(), "notice 00000");
}

#[test]
fn an_idle_transaction_can_be_timed_out() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.raw();
    db.query("SET idle_in_transaction_session_timeout = 10; BEGIN").replies();
    assert_eq!(db.replies(), ["error 25P03", "closed"]);
}
