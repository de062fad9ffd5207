//! A statement that runs without a planner still sees whatever changes under it.

use postgres::types::Type;
use postgres::{Client, NoTls};

use super::{Bench, SALE};
use crate::rig::{Fails, Linkwire, PASSWORD, Raw, Source, Sql, assert_as_postgresql_with_errors, eventually};

fn sales() -> Bench {
    let mut bench = Bench::new(Source::postgres(), SALE);
    bench.write("INSERT INTO {t} VALUES (1, 10, '2024-03-04 12:00'), (2, 20, '2024-04-03 12:00')");
    bench.cache("", "SELECT * FROM {t}");
    bench
}

/// Repeats a query until it has run on the short path, and returns the rows that it gave there.
#[track_caller]
fn hot(linkwire: &Linkwire, db: &mut Client, query: &str) -> Vec<String> {
    let mut watcher = linkwire.connect();
    let mut runs = || watcher.row("SELECT short_path_statements FROM linkwire.statistics");
    let mut rows = Vec::new();
    eventually(
        || {
            db.run(query);
            let before = runs();
            rows = db.rows(query);
            runs() != before
        },
        true,
    );
    rows
}

impl Bench {
    #[track_caller]
    fn hot(&mut self, query: &str) -> Vec<String> {
        hot(&self.linkwire, &mut self.db, query)
    }
}

#[test]
fn it_sees_loads_and_new_definitions_at_once() {
    let mut bench = sales();
    bench.db.run("CREATE VIEW v AS SELECT id, amount FROM c");
    let query = "SELECT amount FROM v WHERE id = 1";
    assert_eq!(bench.hot(query), ["10"]);
    bench.after("UPDATE {t} SET amount = amount + 1");
    assert_eq!(bench.db.row(query), "11");
    bench.hot(query);
    bench.db.run("CREATE OR REPLACE VIEW v AS SELECT id, -amount AS amount FROM c");
    assert_eq!(bench.db.row(query), "-11");
    bench.hot(query);
    bench.db.run("ALTER CACHED TABLE c SET (max_staleness = '0s', on_stale = 'error')");
    bench.db.fails(query, "55000", "is stale");
    bench.db.run("DROP CACHED TABLE c CASCADE");
    bench.db.fails(query, "42P01", "does not exist");
}

#[test]
fn a_repeatable_read_keeps_its_rows() {
    let mut bench = sales();
    let (query, mut reader) = ("SELECT amount FROM c WHERE id = 1", bench.linkwire.connect());
    reader.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {query}"));
    bench.after("UPDATE {t} SET amount = 11");
    assert_eq!(bench.hot(query), ["11"]);
    assert_eq!(hot(&bench.linkwire, &mut reader, query), ["10"]);
}

#[test]
fn a_plan_serves_only_a_user_who_has_the_right() {
    let mut bench = sales();
    bench.db.run(&format!("CREATE USER ann PASSWORD '{PASSWORD}'"));
    let (query, mut ann) =
        ("SELECT current_user FROM c WHERE id = 1", bench.linkwire.login().user("ann").connect(NoTls).unwrap());
    assert_eq!(bench.hot(query), ["admin"]);
    ann.fails(query, "42501", "");
    bench.db.run("GRANT SELECT ON c TO ann");
    assert_eq!(hot(&bench.linkwire, &mut ann, query), ["ann"]);
    let prepared = ann.prepare(query).unwrap();
    bench.db.run("REVOKE SELECT ON c FROM ann");
    ann.fails(query, "42501", "");
    assert_eq!(ann.query(&prepared, &[]).unwrap_err().code().unwrap().code(), "42501");
}

#[test]
fn it_follows_the_settings_of_its_connection() {
    let mut bench = sales();
    bench.write("UPDATE {t} SET amount = -amount");
    bench
        .db
        .run("CREATE INDEX ON c (changed); CREATE SCHEMA other; CREATE VIEW other.c AS SELECT id, 0 AS amount FROM c");
    for (query, setting, before, after) in [
        ("SELECT amount FROM c WHERE id = 1", "search_path = other", "10", "0"),
        ("SELECT amount FROM c WHERE id = 1", "linkwire.use_cache = off", "10", "-10"),
        ("SELECT id FROM c WHERE changed = '3/4/2024 12:00'", "DateStyle = 'ISO, DMY'", "1", "2"),
        (
            "SELECT extract(epoch FROM changed::timestamptz)::int % 86400 / 3600 FROM c WHERE id = 1",
            "TimeZone = 'Asia/Tokyo'",
            "12",
            "3",
        ),
    ] {
        assert_eq!(bench.hot(query), [before]);
        assert_eq!(bench.db.row(&format!("SET {setting}; SELECT 1")), "1");
        assert_eq!(bench.db.row(query), after, "under {setting}");
        bench.db.run("RESET ALL");
    }

    bench.db.run("SET linkwire.short_path = off");
    let runs = bench.linkwire.short_runs();
    (0..6).for_each(|_| bench.db.run("SELECT amount FROM c WHERE id = 1"));
    assert_eq!(bench.linkwire.short_runs(), runs);
}

#[test]
fn the_clock_and_the_connection_are_never_frozen_into_a_plan() {
    let mut bench = sales();
    for value in ["now()", "random()", "current_setting('my.round', true)"] {
        let mut seen = Vec::new();
        for round in 0..8 {
            if round > 3 {
                bench.db.run(&format!("SET my.round = {round}"));
            }
            seen.push(bench.db.row(&format!("SELECT {value} FROM c WHERE id = 1")));
        }
        assert!(seen[3..].windows(2).all(|pair| pair[0] != pair[1]), "{value} gave {seen:?}");
        bench.db = bench.linkwire.connect();
    }
}

#[test]
fn an_integer_key_is_found_whatever_the_widths_of_column_and_value() {
    for ty in ["smallint", "int", "bigint"] {
        let mut bench = Bench::new(Source::postgres(), &format!("id {ty} PRIMARY KEY, amount int"));
        bench.write("INSERT INTO {t} VALUES (0, 5), (1, 10), (2, 20)");
        bench.cache("", "SELECT * FROM {t}");
        bench.after("UPDATE {t} SET amount = 11 WHERE id = 1; DELETE FROM {t} WHERE id = 2");
        let wide = bench.db.prepare_typed("SELECT amount FROM c WHERE id = $1", &[Type::INT8]).unwrap();
        for (key, amount) in [(0, Some(5)), (1, Some(11)), (2, None), (65_537, None), ((1_i64 << 32) + 1, None)] {
            let rows = bench.hot(&format!("SELECT amount FROM c WHERE id = {}", key.min(2)));
            assert_eq!(rows, Vec::from_iter(amount.map(|amount: i32| amount.to_string())), "{key} as {ty}");
            for _ in 0..3 {
                assert_eq!(bench.db.query_opt(&wide, &[&key]).unwrap().map(|row| row.get(0)), amount, "{key} as {ty}");
            }
        }
    }
}

#[test]
fn either_zero_is_found_in_a_list_of_floats() {
    let mut bench = Bench::new(Source::postgres(), "id int PRIMARY KEY, ratio float8");
    bench.write("INSERT INTO {t} VALUES (1, '-0')");
    bench.cache("", "SELECT * FROM {t}");
    for _ in 0..5 {
        assert_eq!(bench.db.row("SELECT id FROM c WHERE id = 1 AND ratio IN (0, 1, 2, 3, 4)"), "1");
    }
}

#[test]
fn a_remote_statement_follows_its_server_and_its_columns() {
    for source in [Source::postgres(), Source::mysql()] {
        let (retype, other) = match source.kind {
            crate::rig::Kind::Postgres => ("ALTER amount TYPE", Source::postgres()),
            _ => ("MODIFY amount", Source::mysql()),
        };
        let mut bench = Bench::new(source, SALE);
        bench.write("INSERT INTO {t} VALUES (1, 10, NULL), (2, 20, NULL)");
        let table = bench.table.clone();
        let query = |id: i64| format!("SELECT amount FROM src...{table} WHERE id = {id}");
        assert_eq!(bench.hot(&query(1)), ["10"]);
        assert_eq!([2, 0, 1 << 40].map(|id| bench.db.rows(&query(id)).join("")), ["20", "", ""]);

        bench.hot(&query(1));
        bench.write(&format!("ALTER TABLE {{t}} {retype} decimal(6,2)"));
        assert_eq!(bench.db.row(&query(2)), "20.00");
        assert_eq!(bench.hot(&query(1)), ["10.00"]);
        bench.write("ALTER TABLE {t} DROP amount");
        bench.db.fails(&query(1), "42703", "amount");

        bench.write("ALTER TABLE {t} ADD amount int DEFAULT 5");
        assert_eq!(bench.hot(&query(1)), ["5"]);
        other.run(&format!("CREATE TABLE {table} (id int, amount int); INSERT INTO {table} VALUES (1, 77)"));
        bench.db.run(&format!("ALTER SERVER src OPTIONS (SET url '{}')", other.url));
        assert_eq!(bench.db.row(&query(1)), "77");
    }
}

/// Enough lookups in a row move a connection to another thread, and whatever else it asks moves it back.
#[test]
fn a_connection_of_lookups_can_do_anything_else_between_them() {
    let mut bench = sales();
    let (token, lookup) = (bench.db.cancel_token(), bench.db.prepare("SELECT amount FROM c WHERE id = $1").unwrap());
    let look_up = |db: &mut Client| {
        for id in [1, 2].repeat(50) {
            assert_eq!(db.query_one(&lookup, &[&id]).unwrap().get::<_, i32>(0), id * 10);
        }
    };
    let remote = format!("SELECT sum(amount) FROM src...{}", bench.table);
    for (other, answer) in [(&*remote, "30"), ("SELECT count(*) FROM generate_series(1, 100000)", "100000")] {
        look_up(&mut bench.db);
        assert_eq!(bench.db.row(other), answer);
    }
    look_up(&mut bench.db);
    bench.db.fails("SELECT amount / 0 FROM c WHERE id = 1", "22012", "");

    look_up(&mut bench.db);
    let mut neighbour = bench.linkwire.connect();
    std::thread::scope(|scope| {
        let endless = "SELECT sum(a % b) FROM generate_series(1, 1000000) a, generate_series(1, 1000000) b";
        let query = scope.spawn(|| bench.db.fails(endless, "57014", "user request"));
        (0..100).for_each(|_| assert_eq!(neighbour.row("SELECT amount FROM c WHERE id = 2"), "20"));
        eventually(|| token.cancel_query(NoTls).is_ok() && query.is_finished(), true);
    });

    let pid = neighbour.row("SELECT pg_backend_pid()");
    (0..100).for_each(|_| neighbour.run("SELECT amount FROM c WHERE id = 2"));
    assert_eq!(bench.linkwire.connect().row(&format!("SELECT pg_terminate_backend({pid})")), "t");
    eventually(|| neighbour.simple_query("SELECT amount FROM c WHERE id = 2").is_err(), true);
}

#[test]
fn filters_on_a_cache_pass_the_rows_that_they_pass_at_the_source() {
    let mut bench = Bench::new(Source::postgres(), "id int PRIMARY KEY, n int, note text");
    bench.write(
        "INSERT INTO {t} VALUES (1, 1, 'ab'), (2, NULL, 'aba'), (3, 3, 'a'), (4, 4, NULL), (5, 0, ''), \
         (6, 6, 'xaébx'), (7, 7, 'ba'), (8, 8, 'abab'), (9, 9, 'a\nb'), (10, 2, 'aa')",
    );
    bench.cache("", "SELECT * FROM {t}");
    let patterns = ["a%b", "%a%b%", "a%a", "ab%ba", "%a%%a%", "%é%b%", "%b%a", "a%b%b", "%ab%ab%", "a%_%b"];
    let likes =
        patterns.into_iter().flat_map(|pattern| ["LIKE", "NOT LIKE"].map(|like| format!("note {like} '{pattern}'")));
    for like in likes {
        for rest in ["", "AND n > 1 AND n <= id", "AND n <> 0 AND 10 / n > 1"] {
            let query = |table: &str| format!("SELECT id FROM {table} WHERE {like} {rest} ORDER BY id");
            assert_eq!(bench.db.rows(&query("c")), bench.source.rows(&query(&bench.table)), "{like} {rest}");
        }
    }
}

/// Each case follows enough lookups for the next to be answered in one step.
#[test]
fn a_lookup_in_one_step_gets_the_replies_that_postgresql_gives() {
    let cases: &[fn(&mut Raw) -> &mut Raw] = &[
        |db| db.bind("", "key", &["2"], &[]).describe(b'P', "").execute("", 0).sync(),
        |db| db.bind("", "key", &["3"], &[1, 0, 1]).describe(b'P', "").execute("", 0).sync(),
        |db| db.bind("", "key", &["9"], &[1]).execute("", 0).sync().execute("", 0).sync(),
        |db| db.bind("", "key", &["1"], &[0, 1]).execute("", 0).sync(),
        |db| db.bind("", "key", &["4"], &[]).describe(b'P', "").execute("", 0).sync(),
        |db| db.bind("", "key", &["one"], &[]).execute("", 0).sync(),
        |db| db.bind("", "key", &["1"], &[]).execute("", 1).execute("", 1).sync(),
        |db| db.bind("p", "key", &["1"], &[]).execute("", 0).sync(),
        |db| db.bind("", "ratio", &["1", "3"], &[]).describe(b'P', "").execute("", 0).sync(),
        |db| db.bind("", "ratio", &["2", "2"], &[]).execute("", 0).sync(),
        |db| db.query("BEGIN").bind("", "key", &["1"], &[]).execute("", 0).sync().execute("", 0).sync().query("END"),
        |db| db.query("SELECT note, id FROM t WHERE id = 3").query("SELECT note, id FROM t WHERE id = '1'"),
        |db| db.query("SELECT note, id FROM t WHERE id = 'x'").query("SELECT note, id FROM t WHERE id = 2; SELECT 5"),
        |db| db.query("BEGIN; SELECT no").query("SELECT note, id FROM t WHERE id = 3").query("ROLLBACK"),
        |db| db.step("UPDATE t SET amount = 7 WHERE id = 1").bind("", "key", &["1"], &[]).execute("", 0).sync(),
    ];
    let errors = ["34000", "08P01", "22P02", "34000", "22012", "22P02", "42703", "25P02"];
    assert_as_postgresql_with_errors(&errors, |db| {
        db.query("CREATE TABLE t (id int PRIMARY KEY, amount int, note text)");
        db.query("INSERT INTO t VALUES (1, 10, 'a'), (2, 0, 'é'), (3, 30, NULL), (4, 40, repeat('x', 70000))");
        db.parse("key", "SELECT * FROM t WHERE id = $1", &[]);
        db.parse("ratio", "SELECT 60 / amount AS ratio FROM t WHERE id IN ($1, $2) ORDER BY id", &[]).sync();
        for case in cases {
            for _ in 0..4 {
                db.query("SELECT note, id FROM t WHERE id = 1").bind("", "ratio", &["1", "1"], &[]).execute("", 0);
                db.sync().bind("", "key", &["1"], &[]).execute("", 0).sync();
            }
            case(db);
        }
    });
}

#[test]
fn a_lookup_in_one_step_is_not_sent_in_columns_that_its_client_was_not_told_of() {
    let mut bench = sales();
    bench.db.run("CREATE VIEW v AS SELECT id, amount FROM c");
    let query = "SELECT * FROM v WHERE id = $1";
    let old = bench.db.prepare(query).unwrap();
    bench.db.run("DROP VIEW v; CREATE VIEW v AS SELECT id, changed FROM c");
    let new = bench.db.prepare(query).unwrap();
    (0..5).for_each(|_| assert_eq!(bench.db.query(&new, &[&1]).unwrap().len(), 1));
    assert_eq!(bench.db.query(&old, &[&1]).unwrap_err().code().unwrap().code(), "0A000");
}
