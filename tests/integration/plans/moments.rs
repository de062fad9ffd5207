//! A kept plan takes from each run its connection, its catalogs, its locks and its transaction at a source.

use postgres::Client;

use crate::rig::{Fails, Linkwire, Source, Sql};

/// Runs a query, and holds it to have started from a kept plan.
#[track_caller]
fn kept(linkwire: &Linkwire, db: &mut Client, sql: &str) -> String {
    let runs = || linkwire.template_runs() + linkwire.short_runs();
    let before = runs();
    let rows = db.rows(sql).join(" ");
    assert!(runs() > before, "{sql} was planned anew");
    rows
}

fn start() -> (Linkwire, [Client; 2]) {
    let linkwire = Linkwire::start();
    let mut clients = [linkwire.connect(), linkwire.connect()];
    clients[0]
        .run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT id, 0 FROM generate_series(1, 9) id");
    (linkwire, clients)
}

#[test]
fn settings_and_the_connections_own_values() {
    let (linkwire, mut clients) = start();
    let query = "SELECT id, pg_backend_pid() FROM t WHERE id = current_setting('app.id')::int";
    for (id, db) in (1..).zip(&mut clients) {
        db.run(&format!("SET app.id = {id}"));
        db.run(query);
    }
    for id in 3..=6 {
        let db = &mut clients[id % 2];
        let process = db
            .row(&format!("SET app.id = {id}; SELECT pid FROM pg_stat_activity WHERE query LIKE 'SET app.id = {id}%'"));
        assert_eq!(kept(&linkwire, db, query), format!("{id}|{process}"));
    }
    linkwire.connect().fails(query, "42704", "app.id");
}

#[test]
fn catalogs_and_system_views() {
    let (linkwire, [mut db, mut other]) = start();
    let rows = "SELECT relname, reltuples FROM pg_class WHERE oid = 't'::regclass";
    let name = "SELECT setting FROM pg_settings WHERE name = 'application_name'";
    let partitions = "SELECT sum(row_count) FROM linkwire.partitions";
    for sql in [rows, name, partitions] {
        (0..2).for_each(|_| db.run(sql));
    }
    other.run("DELETE FROM t WHERE id > 4; SET application_name = 'other'");
    assert_eq!([rows, name, partitions].map(|sql| kept(&linkwire, &mut other, sql)), ["t|4", "other", "4"]);

    // Each connection's temporary table has a shape of its own.
    db.run("CREATE TEMP TABLE gone (n int); DROP TABLE gone; CREATE TEMP TABLE own (a int)");
    other.run("CREATE TEMP TABLE own (b int)");
    let columns = "SELECT attname FROM pg_attribute WHERE attrelid = 'own'::regclass AND attnum > 0";
    for _ in 0..3 {
        assert_eq!([db.row(columns), other.row(columns)], ["a", "b"]);
    }
}

#[test]
fn sequences_and_functions() {
    let (linkwire, [mut db, mut other]) = start();
    db.run(
        "CREATE SEQUENCE s; CREATE TABLE u (id bigint DEFAULT nextval('s'), n int); CREATE TABLE numbered (id serial)",
    );
    db.run("CREATE FUNCTION total() RETURNS int AS BEGIN DECLARE @n int; SELECT @n = COUNT(*) FROM u; RETURN @n END");
    let round = [
        "SELECT setval('s', 10)",
        "SELECT nextval('s')",
        "INSERT INTO u (n) VALUES (1) RETURNING id",
        "SELECT last_value FROM s",
        "SELECT total()",
    ];
    for sql in round.repeat(3) {
        db.run(sql);
    }
    assert_eq!(round.map(|sql| kept(&linkwire, &mut other, sql)), ["10", "11", "12", "12", "4"]);
    for sql in [round[1], round[2], "INSERT INTO numbered DEFAULT VALUES RETURNING id", round[1]] {
        assert_eq!(db.row(sql), db.row("SELECT lastval()"));
    }
    linkwire.connect().fails("SELECT lastval()", "55000", "");
    db.run("SELECT setval('s', 70); SELECT setval(pg_get_serial_sequence('numbered', 'id'), 90)");
    assert_eq!(db.row("INSERT INTO numbered VALUES (lastval()) RETURNING id"), "70");
    for sql in ["SELECT nextval('s'), lastval()", "INSERT INTO numbered DEFAULT VALUES RETURNING lastval()"] {
        db.fails(sql, "0A000", "lastval");
    }
    db.run("DISCARD SEQUENCES");
    db.fails("SELECT lastval()", "55000", "");
    other.run("BEGIN READ ONLY");
    other.fails(round[0], "25006", "");
}

#[test]
fn a_function_is_told_of_its_callers_connection() {
    let (_linkwire, mut clients) = start();
    clients[0].run(
        "CREATE FUNCTION who() RETURNS varchar(99) AS BEGIN
            DECLARE @who varchar(99); SET @who = CONCAT(APP_NAME(), ' ', current_setting('app.tenant'), ' ', @@SPID); RETURN @who
         END",
    );
    for round in 0..6 {
        let db = &mut clients[round % 2];
        let process =
            db.row(&format!("SET application_name = 'a{round}'; SET app.tenant = {round}; SELECT pg_backend_pid()"));
        assert_eq!(db.row("SELECT who()"), format!("a{round} {round} {process}"));
    }
}

#[test]
fn row_locks() {
    let (linkwire, [mut db, mut other]) = start();
    let next = "SELECT id FROM t ORDER BY id LIMIT 2 FOR UPDATE SKIP LOCKED";
    let one = |id: i32| format!("SELECT n FROM t WHERE id = {id} FOR UPDATE NOWAIT");
    for id in 1..=3 {
        db.run(next);
        db.run(&one(id));
    }
    db.run("BEGIN");
    other.run("BEGIN");
    assert_eq!([kept(&linkwire, &mut db, next), kept(&linkwire, &mut other, next)], ["1 2", "3 4"]);
    db.run("UPDATE t SET n = 7 WHERE id = 1; COMMIT");
    assert_eq!(kept(&linkwire, &mut other, &one(1)), "7");
    assert_eq!(kept(&linkwire, &mut db, next), "2 5");
    db.fails(&one(3), "55P03", "");
}

#[test]
fn returning_has_the_values_of_its_run() {
    let (_linkwire, [mut db, _]) = start();
    let update = db
        .prepare("UPDATE t SET n = n + 1 WHERE id = 1 RETURNING n + $1, now() = transaction_timestamp(), $2::text")
        .unwrap();
    for run in 1..=4 {
        let row = db.query_one(&update, &[&(run * 10), &run.to_string()]).unwrap();
        assert_eq!((row.get(0), row.get(1), row.get(2)), (run * 11, true, run.to_string()));
        db.run(&format!("SET application_name = 'run {run}'"));
        let returned = db.row("INSERT INTO t SELECT max(id) + 1, 0 FROM t RETURNING id, current_setting('application_name'), pg_table_size('t') > 0");
        assert_eq!(returned, format!("{}|run {run}|t", 9 + run));
    }
}

#[test]
fn a_message_of_several_statements_and_a_batch() {
    let (linkwire, [mut db, mut other]) = start();
    for (message, answer) in [
        ("UPDATE t SET n = n + 1 WHERE id = 1; SELECT n FROM t WHERE id = 1", "5"),
        ("DECLARE @id int = 2; UPDATE t SET n = n + 2 WHERE id = @id; SELECT n FROM t WHERE id = @id", "10"),
    ] {
        (0..4).for_each(|_| db.run(message));
        assert_eq!(kept(&linkwire, &mut other, message), answer);
    }
}

#[test]
fn writes_to_a_source_and_reads_in_its_transaction() {
    for source in Source::all() {
        let (linkwire, table) = (Linkwire::start(), source.table("id int PRIMARY KEY, word varchar(3)"));
        let (mut db, mut other) = (linkwire.connect(), linkwire.connect());
        db.run(&format!("{}; ALTER SERVER src OPTIONS (ADD writable 'true')", source.link("src")));
        let insert = |id: i32, word: &str| format!("INSERT INTO src...{table} VALUES ({id}, '{word}')");
        let count = format!("SELECT count(*) FROM src...{table} WHERE id > 0");
        (1..=4).for_each(|id| db.run(&insert(id, "a")));
        kept(&linkwire, &mut other, &insert(5, "b"));
        for end in ["ROLLBACK", "ROLLBACK", "COMMIT"] {
            db.run("BEGIN");
            db.run(&insert(6, "c"));
            db.run(&count);
            assert_eq!(kept(&linkwire, &mut db, &count), "6");
            db.run(end);
        }
        other.run("BEGIN");
        other.run(&insert(7, "d"));
        assert_eq!(kept(&linkwire, &mut other, &count), "7");
        other.fails(&insert(8, "long"), "22001", "word");
        other.run("ROLLBACK");
        assert_eq!([db.row(&count), source.rows(&format!("SELECT count(*) FROM {table}")).concat()], ["6", "6"]);

        source.run(&format!("ALTER TABLE {table} ADD later int"));
        other.run(&format!("INSERT INTO src...{table} VALUES (9, 'e')"));
        assert_eq!(db.row(&format!("SELECT * FROM src...{table} WHERE id = 9")), "9|e|NULL");
    }
}
