//! All that a source does, through each driver.

use super::{linked, sent, sources};
use crate::rig::{Fails, Kind, Source, Sql};

fn items(source: &Source) {
    let stamp = if source.kind == Kind::Mysql { "datetime(6)" } else { "timestamp" };
    source.run(&format!(
        "CREATE TABLE Items (id bigint PRIMARY KEY, name varchar(20), price decimal(8,2), changed {stamp})"
    ));
    source.run(
        "INSERT INTO Items VALUES (1, 'bolt', 1.5, '2024-01-01 10:00:00'), (2, 'Bolt', NULL, '2024-01-02 10:00:00.5')",
    );
}

#[test]
fn names_arguments_and_imports() {
    for source in sources() {
        items(&source);
        source.run("CREATE TABLE kids (id bigint PRIMARY KEY, item bigint, FOREIGN KEY (item) REFERENCES Items (id))");
        let (_linkwire, mut db) = linked(&source, "");
        assert_eq!(db.rows("SELECT * FROM s...ITEMS WHERE name = 'bolt'"), ["1|bolt|1.50|2024-01-01 10:00:00"]);
        db.fails("SELECT * FROM s...item", "42P01", "does not exist");
        let schema = if source.kind == Kind::Postgres { "public" } else { &source.database };
        assert_eq!(db.row(&format!("SELECT count(*) FROM s..{schema}.items")), "2");

        let query = "SELECT name FROM OPENQUERY(s, 'SELECT name FROM Items WHERE id = ? AND name <> ? AND changed < ?', $1::int8, $2::text, now()::timestamp)";
        assert_eq!(db.query_one(query, &[&2_i64, &"it's; é🔩"]).unwrap().get::<_, &str>(0), "Bolt");

        db.run(&format!("CREATE SCHEMA here; IMPORT FOREIGN SCHEMA {schema} FROM SERVER s INTO here"));
        assert_eq!(db.row("SELECT sum(price) FROM here.items"), "1.50");
        assert_eq!(db.row("SELECT string_agg(contype::text, '' ORDER BY contype) FROM pg_constraint"), "fpp");
        assert!(db.rows("EXEC sp_tables_ex 's'").concat().contains("|kids|TABLE"));
    }
}

#[test]
fn a_shape_probe_runs_nothing() {
    for dialect in ["own", "generic"] {
        let source = Source::postgres().through_odbc(dialect);
        source.run(
            "CREATE SEQUENCE runs; CREATE FUNCTION run() RETURNS int8 LANGUAGE sql AS $$ SELECT nextval('runs') $$",
        );
        let (_linkwire, mut db) = linked(&source, ", writable 'true'");
        let query = "SELECT * FROM OPENQUERY(s, 'SELECT run() AS n, 1.5::numeric(4,1) AS x WHERE 1 = ?', 1)";
        let described = db.prepare(query).unwrap();
        assert_eq!(
            described.columns().iter().map(|column| column.type_().name()).collect::<Vec<_>>(),
            ["int8", "numeric"]
        );
        db.run(&format!("{query} LIMIT 0; SET FMTONLY ON; {query}; SET FMTONLY OFF"));
        assert_eq!(source.rows("SELECT is_called FROM runs"), ["f"]);
        assert_eq!(db.row(query), "1|1.5");
    }
}

#[test]
fn a_cache_follows_changes_and_deletes() {
    for source in sources() {
        items(&source);
        source.run("INSERT INTO Items VALUES (9, 'old', 1, '2020-01-01 00:00:00')");
        let (_linkwire, mut db) = linked(&source, "");
        db.run(
            "CREATE CACHED TABLE c WITH (incremental_key = 'changed', refresh = 'manual') AS SELECT * FROM s...items",
        );
        source.run("UPDATE Items SET name = 'nut', changed = '2024-01-03 00:00:00' WHERE id = 2; DELETE FROM Items WHERE id = 9");
        source.run("INSERT INTO Items VALUES (3, 'pin', 2, NULL)");
        db.run("REFRESH CACHED TABLE c");
        assert_eq!(db.rows("SELECT id, name FROM c ORDER BY id"), ["1|bolt", "2|nut", "3|pin"]);
    }
}

#[test]
fn writes_commit_and_roll_back() {
    for source in sources() {
        items(&source);
        let (_linkwire, mut db) = linked(&source, ", writable 'true'");
        db.run("INSERT INTO s...items VALUES (3, 'é🔩''', 0.05, '2024-02-29 23:59:59.999999'), (4, NULL, NULL, NULL)");
        assert_eq!(
            db.execute("UPDATE s...items SET price = price + 1, name = initcap(name) WHERE name = 'bolt'", &[])
                .unwrap(),
            1
        );
        assert_eq!(db.execute("UPDATE s...items SET name = initcap(name) WHERE id = 2", &[]).unwrap(), 1);
        assert_eq!(db.execute("DELETE FROM s...items WHERE name IS NULL", &[]).unwrap(), 1);
        db.run("BEGIN; DELETE FROM s...items WHERE id = 1; SAVEPOINT one; DELETE FROM s...items; ROLLBACK TO one");
        assert_eq!(db.row("SELECT count(*) FROM s...items"), "2");
        db.run("ROLLBACK");
        assert!(db.try_rows("INSERT INTO s...items (id) VALUES (5), (1)").is_err());
        let rows = [
            "1|Bolt|2.50|2024-01-01 10:00:00",
            "2|Bolt|NULL|2024-01-02 10:00:00.5",
            "3|é🔩'|0.05|2024-02-29 23:59:59.999999",
        ];
        assert_eq!(db.rows("SELECT * FROM s...items ORDER BY id"), rows);
        if !source.is_generic() && !source.is_plain_mysql() {
            assert_eq!(db.row("INSERT INTO s...items (id, price) VALUES (7, 2) RETURNING price"), "2.00");
        }
        db.run("EXEC ('DELETE FROM Items WHERE id > ?', 1) AT s");
        assert_eq!(source.rows("SELECT count(*) FROM Items"), ["1"]);
    }
}

#[test]
fn a_read_only_server_is_not_written() {
    for source in sources() {
        items(&source);
        let (_linkwire, mut db) = linked(&source, "");
        db.fails("DELETE FROM s...items", "25006", "read-only");
        db.fails("SELECT * FROM OPENQUERY(s, 'DELETE FROM Items RETURNING id')", "25006", "read-only");
        if source.kind == Kind::Postgres {
            source.run("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS $$ DELETE FROM Items RETURNING 1 $$");
            let _ = db.try_rows("SELECT * FROM OPENQUERY(s, 'SELECT wipe() AS n')");
        }
        assert_eq!(source.rows("SELECT count(*) FROM Items"), ["2"]);
    }
}

#[test]
fn the_generic_dialect_sends_only_columns_and_conditions() {
    let source = Source::mysql().through_odbc("generic");
    items(&source);
    let (_linkwire, mut db) = linked(&source, "");
    let query = "SELECT count(*), max(price) FROM s...items WHERE name = 'bolt' AND id > 0 LIMIT 1";
    let expected =
        format!("SELECT `id`, `name`, `price` FROM `{}`.`Items` WHERE `name` = ? AND `id` >= ?", source.database);
    assert_eq!(sent(&mut db, query), expected);
    assert_eq!(db.row(query), "1|1.50");
    db.run("CREATE TABLE wanted AS SELECT 2 AS id");
    assert_eq!(db.row("SELECT name FROM wanted JOIN s...items USING (id)"), "Bolt");
    assert_eq!(db.row("SELECT row_count FROM linkwire.remote_queries ORDER BY started_at DESC LIMIT 1"), "1");
}

#[test]
fn repeatable_read_sees_one_snapshot() {
    for source in [Source::postgres().through_odbc("own"), Source::mysql().through_odbc("own")] {
        items(&source);
        let (_linkwire, mut db) = linked(&source, "");
        db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT * FROM s...items");
        source.run("DELETE FROM Items");
        assert_eq!(db.row("SELECT count(*) FROM s...items"), "2");
        assert_eq!(db.row("COMMIT; SELECT count(*) FROM s...items"), "0");
    }
}

#[test]
fn oracle_is_sent_at_most_a_thousand_keys_in_a_list() {
    let source = Source::imitating("oracle");
    source.declare(&("large", &["id|NUMBER(9)|int|KEY"]));
    source.run(
        "INSERT INTO large SELECT generate_series(1, 3000); INSERT INTO all_tables VALUES ('public', 'large', 1000000)",
    );
    let (_linkwire, mut db) = linked(&source, "");
    db.run("CREATE TABLE wanted AS SELECT generate_series(1, 2500) AS id");
    assert_eq!(db.row("SELECT count(*) FROM wanted JOIN s...large USING (id)"), "2500");
    assert_eq!(db.rows("SELECT row_count FROM linkwire.remote_queries ORDER BY 1"), ["500", "1000", "1000"]);
    let list = (1..=1001).map(|id| id.to_string()).collect::<Vec<_>>().join(", ");
    assert_eq!(
        sent(&mut db, &format!("SELECT id FROM s...large WHERE id IN ({list})")),
        r#"SELECT t1."id" FROM "public"."large" t1"#
    );
}

#[test]
fn oracle_and_db2_are_written_and_cached() {
    for (dialect, number, statements) in [
        (
            "oracle",
            "NUMBER(9)",
            [
                r#"INSERT INTO "public"."t" ("id", "n") VALUES (TO_NUMBER(?), NULL)"#,
                r#"UPDATE "public"."t" SET "n" = "t"."id" WHERE "t"."id" = TO_NUMBER(?)"#,
            ],
        ),
        (
            "db2",
            "INTEGER",
            [
                r#"INSERT INTO "public"."t" ("id", "n") VALUES (?, NULL), (?, NULL)"#,
                r#"UPDATE "public"."t" AS "t" SET "n" = "t"."id" WHERE "t"."id" = CAST(? AS INTEGER)"#,
            ],
        ),
    ] {
        let source = Source::imitating(dialect);
        let columns =
            [format!("id|{number}|int|KEY"), format!("n|{number}|int"), "changed|TIMESTAMP(6)|timestamp".into()];
        source.declare(&("t", columns.map(|column| &*column.leak()).to_vec().leak()));
        let (_linkwire, mut db) = linked(&source, ", writable 'true'");
        db.run("INSERT INTO s...t (id, n) VALUES (1, NULL), (2, NULL); UPDATE s...t SET n = id WHERE id = 2");
        let history = db.rows("SELECT statement FROM linkwire.remote_queries");
        assert!(statements.iter().all(|statement| history.iter().any(|sent| sent == statement)), "{history:?}");
        db.fails("DELETE FROM s...t RETURNING id", "0A000", "RETURNING");
        db.run("CREATE CACHED TABLE c WITH (incremental_key = 'changed', refresh = 'manual') AS SELECT * FROM s...t");
        assert_eq!(db.rows("SELECT id, n FROM c ORDER BY id"), ["1|NULL", "2|2"]);
    }
}

#[test]
fn a_large_load_takes_several_connections_and_keeps_the_stored_order() {
    // PostgreSQL reads a range of blocks only from version 14 on.
    let source = Source::oracle().without_pooler().through_odbc("own");
    source.run("CREATE TABLE big AS SELECT n, repeat('x', 90) AS pad FROM generate_series(1, 250000) n; ANALYZE big");
    source.run("CREATE VIEW busy AS SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()");
    let (_linkwire, mut db) = linked(&source, ", max_readers '3'");
    db.run("CREATE CACHED TABLE kept AS SELECT n FROM s...big");
    assert_eq!(db.row("SELECT count(*), count(DISTINCT n), sum(n) FROM kept"), "250000|250000|31250125000");
    let plan = db.rows("EXPLAIN SELECT sum(n) FROM kept WHERE n BETWEEN 150000 AND 150001").concat();
    assert!(plan.contains("chunks=1 of"), "{plan}");
    assert_eq!(source.rows("SELECT count(*) >= 3 FROM busy"), ["t"]);
    source.run("SET lock_timeout = '5s'; UPDATE big SET n = 0 WHERE n = 200000; ALTER TABLE big ADD unlocked int");
    db.fails("CREATE CACHED TABLE broken AS SELECT 1 / n AS x FROM s...big", "22012", "");
}
