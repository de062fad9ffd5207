//! The protocol, message by message. Most scripts must get the replies that PostgreSQL gives.

use postgres::NoTls;

use crate::rig::{Fails, Linkwire, Raw, Source, Sql, eventually};

fn raw(linkwire: &Linkwire) -> Raw {
    Raw::log_in(linkwire.port, "admin", "linkwire")
}

#[track_caller]
fn assert_as_postgresql(script: impl Fn(&mut Raw)) {
    let (linkwire, oracle) = (Linkwire::start(), Source::oracle());
    let port = url::Url::parse(&oracle.url).unwrap().port().unwrap();
    let [ours, theirs] = [raw(&linkwire), Raw::log_in(port, "rig", &oracle.database)].map(|mut client| {
        script(&mut client);
        client.finish()
    });
    assert_eq!(ours, theirs);
}

const FIVE: &str = "SELECT n FROM generate_series(1, 5) AS g(n)";

#[test]
fn simple_queries_stop_at_the_first_error() {
    assert_as_postgresql(|db| {
        db.query("").query(" ; -- nothing").query("SELECT 1 AS a, NULL::text AS b; SELECT 'x'::varchar(9) AS c");
        db.query("SELECT 1; SELECT * FROM nowhere; SELECT 2").query("SELECT 1; SELEC 2").query("SELECT 3");
    });
}

#[test]
fn parameters_are_inferred_and_each_column_has_its_format() {
    assert_as_postgresql(|db| {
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
    assert_as_postgresql(|db| {
        db.parse("s", FIVE, &[]).bind("a", "s", &[], &[]).bind("b", "s", &[], &[]);
        db.execute("a", 2).execute("b", 5).execute("a", 2).execute("a", 2).execute("a", 2).execute("b", 1).sync();
        db.execute("a", 1).sync();
        db.query("BEGIN").bind("a", "s", &[], &[]).execute("a", 1).sync().execute("a", i32::MAX).sync();
        db.step("COMMIT").execute("a", 1).sync();
    });
}

#[test]
fn an_error_skips_the_pipeline_up_to_sync() {
    assert_as_postgresql(|db| {
        db.step("SET application_name = 'undone'").step("SELECT * FROM nowhere").step("SELECT 2").sync();
        db.step("SHOW application_name").sync().parse("", "SELECT 1; SELECT 2", &[]).sync();
    });
}

#[test]
fn statements_and_portals_have_names() {
    assert_as_postgresql(|db| {
        db.parse("s", FIVE, &[]).parse("s", FIVE, &[]).sync();
        db.bind("p", "s", &[], &[]).bind("p", "s", &[], &[]).sync();
        db.close(b'S', "s").close(b'S', "s").close(b'P', "p").bind("", "s", &[], &[]).sync().describe(b'P', "p").sync();
        db.parse("s", FIVE, &[]).sync().query("DEALLOCATE s").query("DEALLOCATE s");
        db.parse("s", FIVE, &[]).sync().query("DISCARD ALL").describe(b'S', "s").sync();
    });
}

#[test]
fn transactions_fail_and_recover() {
    let statements = "COMMIT|SAVEPOINT a|BEGIN|BEGIN|SET application_name = 'one'|SAVEPOINT a|\
        SET application_name = 'two'|SELECT * FROM nowhere|SELECT 1|RELEASE a|ROLLBACK TO b|ROLLBACK TO a|\
        SHOW application_name|RELEASE a|ROLLBACK TO a|COMMIT|SHOW application_name|BEGIN READ ONLY|\
        SHOW transaction_read_only|CREATE SCHEMA s|ROLLBACK|SHOW transaction_read_only|BEGIN|DISCARD ALL|ROLLBACK|\
        BEGIN; SET LOCAL TIME ZONE 'Asia/Tokyo'; SET statement_timeout = '90s'|COMMIT|SHOW statement_timeout";
    assert_as_postgresql(|db| {
        for statement in statements.split('|') {
            db.query(statement);
        }
    });
}

#[test]
fn flush_sends_replies_without_a_sync() {
    let linkwire = Linkwire::start();
    let mut db = raw(&linkwire);
    assert_eq!(db.parse("", FIVE, &[]).message(b'H', b"").reply(), "parsed");
    assert_eq!(db.parse("", "SELEC", &[]).message(b'H', b"").reply(), "error 42601");
}

#[test]
fn bad_messages_are_errors() {
    let linkwire = Linkwire::with_config("limits.message_size = '64kB'");
    let mut db = raw(&linkwire);
    assert_eq!(db.message(b'B', b"\0\0\0").sync().replies(), ["error 08P01", "ready I"]);
    assert_eq!(db.message(b'Q', b"SELECT '\xff'\0").replies(), ["error 22021", "ready I"]);
    assert_eq!(db.query(&format!("SELECT '{}'", "x".repeat(200_000))).replies(), ["error 54000", "ready I"]);
    assert_eq!(db.query("RESET ALL").replies(), ["RESET", "ready I"]);
    assert_eq!(db.message(b'?', b"").replies(), ["error 08P01", "closed"]);
}

#[test]
fn a_statement_whose_columns_changed_is_never_misread() {
    let linkwire = Linkwire::start();
    let mut db = raw(&linkwire);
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
fn a_statement_timeout_stops_the_source() {
    let (linkwire, source) = linked_to_postgres();
    let mut db = linkwire.connect();
    db.fails(&format!("SET statement_timeout = '500ms'; {NAP}"), "57014", "statement timeout");
    await_active(&source, "0");
}

#[test]
fn a_vanished_client_stops_the_source() {
    let (linkwire, source) = linked_to_postgres();
    let endless =
        "SELECT * FROM OPENQUERY(pg, 'SELECT generate_series(1, 2000000000) AS n, repeat(''x'', 999) AS pad')";
    for query in [NAP, endless] {
        let mut db = raw(&linkwire);
        db.query(query).send();
        await_active(&source, "1");
        drop(db);
        await_active(&source, "0");
    }
}

#[test]
fn stopping_the_server_tells_its_clients() {
    let (mut linkwire, source) = linked_to_postgres();
    let (mut idle, mut busy) = (raw(&linkwire), raw(&linkwire));
    busy.query(NAP).send();
    await_active(&source, "1");
    assert!(linkwire.terminate().success());
    assert_eq!(idle.replies(), ["error 57P01", "closed"]);
    assert_eq!(busy.replies()[1..], ["error 57P01", "closed"]);
    await_active(&source, "0");
}

#[test]
fn a_notice_comes_while_its_statement_still_runs() {
    let (linkwire, _source) = linked_to_postgres();
    let mut db = raw(&linkwire);
    db.query(&format!("CREATE CACHED TABLE c AS {NAP}"));
    assert_eq!(db.reply(), "notice 00000");
}

#[test]
fn an_idle_transaction_can_be_timed_out() {
    let linkwire = Linkwire::start();
    let mut db = raw(&linkwire);
    db.query("SET idle_in_transaction_session_timeout = 10; BEGIN").replies();
    assert_eq!(db.replies(), ["error 25P03", "closed"]);
}
