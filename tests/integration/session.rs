//! Settings, and the statements that define servers, schemas and views.

use crate::rig::{Fails, Linkwire, PASSWORD, Source, Sql};

#[test]
fn each_connection_has_its_own_settings() {
    let linkwire = Linkwire::start();
    let (mut first, mut second) = (linkwire.connect(), linkwire.connect());
    first.run("CREATE SCHEMA [Sales]; CREATE VIEW sales.v AS SELECT 'sales'; CREATE VIEW dbo.v AS SELECT 'public'");
    first.run("SET search_path = sales, public; SET TIME ZONE 'Asia/Kolkata'; SET app.tenant = 'north'");
    let query = "SELECT *, '2024-01-08 00:00Z'::timestamptz FROM v";
    assert_eq!(first.row(query), "sales|2024-01-08 05:30:00+05:30");
    assert_eq!(first.row("SELECT current_setting('app.tenant')"), "north");
    assert_eq!(second.row(query), "public|2024-01-08 00:00:00+00");
    first.run("DISCARD ALL");
    assert_eq!(first.rows("SHOW ALL"), second.rows("SHOW ALL"));
}

#[test]
fn repeatable_read_keeps_the_load_that_it_first_saw() {
    let (linkwire, source) = (Linkwire::start(), Source::sqlite());
    source.run("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)");
    let [mut admin, mut steady, mut plain] = [(); 3].map(|()| linkwire.connect());
    admin.run(&source.link("s"));
    admin.run(
        "CREATE CACHED TABLE c WITH (refresh = 'manual') AS SELECT * FROM s...t; CREATE VIEW v AS SELECT * FROM c",
    );
    assert_eq!(steady.row("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE c"), "1");
    assert_eq!(plain.row("BEGIN; TABLE c"), "1");
    let lookup = steady.prepare("SELECT * FROM c WHERE id = $1").unwrap();

    source.run("UPDATE t SET id = 2");
    admin.run("REFRESH CACHED TABLE c");
    assert_eq!(steady.rows("TABLE c; SAVEPOINT a; TABLE v; ROLLBACK TO a; TABLE c"), ["1", "1", "1"]);
    assert_eq!(steady.query(&lookup, &[&1_i64]).unwrap().len(), 1);
    assert_eq!(plain.row("TABLE c"), "2");
    plain.fails("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "25001", "before any query");
    assert_eq!(steady.rows("COMMIT; TABLE c; SHOW transaction_isolation"), ["2", "read committed"]);
    assert_eq!(steady.query(&lookup, &[&1_i64]).unwrap().len(), 0);
}

#[test]
fn definitions_outlast_a_kill() {
    let (mut linkwire, source) = (Linkwire::start(), Source::postgres());
    source.run("CREATE TABLE t (id int); INSERT INTO t VALUES (7)");
    let mut db = linkwire.connect();
    db.run(&source.link("shop"));
    db.run("ALTER SERVER shop OPTIONS (ADD max_connections '3')");
    db.run("CREATE SCHEMA s; CREATE VIEW s.v (renamed) AS SELECT id FROM shop...t");
    linkwire.restart();
    let mut db = linkwire.connect();
    assert_eq!(db.row("SELECT renamed FROM s.v"), "7");
    assert_eq!(
        db.row("SELECT name, wrapper, defined_in, max_connections FROM linkwire.servers"),
        "shop|postgres|sql|3"
    );
    assert!(!db.row("SELECT * FROM linkwire.servers").contains(PASSWORD));
}

#[test]
fn a_bad_server_definition_changes_nothing() {
    let (linkwire, source) = (Linkwire::start(), Source::sqlite());
    let mut db = linkwire.connect();
    db.run(&source.link("shop"));
    db.fails(&source.link("SHOP"), "42710", "already exists");
    db.fails("CREATE SERVER other FOREIGN DATA WRAPPER mysql OPTIONS (uri 'mysql://h/d')", "HV00J", "\"url\"");
    db.fails("ALTER SERVER shopp OPTIONS (SET url 'x')", "42704", "\"shop\"?");
    db.fails("ALTER SERVER shop OPTIONS (DROP url)", "HV00J", "\"url\"");
    assert!(db.try_rows("ALTER SERVER shop OPTIONS (ADD max_conections '2')").is_err());
    assert_eq!(db.row("SELECT address FROM linkwire.servers"), source.url);
}

#[test]
fn dropping_needs_cascade_where_others_depend() {
    let (linkwire, source) = (Linkwire::start(), Source::sqlite());
    source.run("CREATE TABLE t (id INTEGER PRIMARY KEY)");
    let (mut db, notices) = linkwire.connect_with_notices();
    db.run(&source.link("shop"));
    db.run("CREATE SCHEMA s; CREATE CACHED TABLE s.c AS SELECT * FROM shop...t");
    db.run("CREATE VIEW a AS SELECT * FROM s.c; CREATE VIEW b AS SELECT * FROM a");
    db.fails("DROP SERVER shop", "2BP01", "cached table s.c, view public.a, view public.b");
    db.fails("DROP SCHEMA s", "2BP01", "CASCADE");
    db.fails("DROP VIEW a", "2BP01", "view public.b");
    db.fails("DROP VIEW s.c", "42809", "is a cached table");
    db.fails("REFRESH CACHED TABLE a", "42809", "is a view");
    db.run("DROP VIEW a, b; DROP VIEW IF EXISTS a; DROP SERVER shop CASCADE; DROP SCHEMA s");
    assert!(notices.take().ends_with("\"a\" does not exist, skipping\nNOTICE: drop cascades to cached table s.c"));
    assert!(db.rows("SELECT name FROM linkwire.caches; SELECT name FROM linkwire.servers").is_empty());
}

#[test]
fn client_min_messages_silences_warnings() {
    let linkwire = Linkwire::start();
    let (mut db, notices) = linkwire.connect_with_notices();
    db.run("ROLLBACK");
    assert_eq!(notices.take(), "WARNING: there is no transaction in progress");
    db.run("SET client_min_messages = error");
    db.run("ROLLBACK");
    assert_eq!(notices.take(), "");
}
