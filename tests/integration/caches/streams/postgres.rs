//! The traps of PostgreSQL's logical replication.

use std::thread;

use super::{Bench, PAIRS};
use crate::rig::{Fails, Kind, PASSWORD, Source, Sql, eventually};

const SLOTS: &str = "FROM pg_replication_slots WHERE database = current_database()";

/// 12 kB that do not compress.
const LONG: &str = "(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 400) g)";

fn bench(columns: &str) -> Bench {
    Bench::logged(Kind::Postgres, columns)
}

fn alone() -> Bench {
    Bench::new(Source::logged_alone(Kind::Postgres), PAIRS)
}

fn leftovers(bench: &Bench) -> Vec<String> {
    bench.source.rows(&format!("SELECT slot_name {SLOTS} UNION ALL SELECT pubname FROM pg_publication"))
}

#[test]
fn a_value_that_is_stored_out_of_line_stays_whole() {
    let mut bench = bench("id int PRIMARY KEY, hits int, body text");
    bench.stream("SELECT * FROM {t} WHERE hits > 0");
    let batch = format!("INSERT INTO {{t}} VALUES (1, 0, {LONG}); UPDATE {{t}} SET hits = 1; UPDATE {{t}} SET id = 2");
    bench.follows_by_key(&[&batch, "UPDATE {t} SET hits = 0", "UPDATE {t} SET hits = 2"]);
    assert_eq!(bench.db.row("SELECT id, length(body) FROM c"), "2|12800");
}

#[test]
fn no_table_is_published_so_that_its_writes_fail() {
    for columns in ["id int", "id int PRIMARY KEY DEFERRABLE"] {
        let mut bench = bench(columns);
        let create = bench.stream_statement("c", "SELECT * FROM {t}").replace("WITH (", "WITH (primary_key = 'id', ");
        let error = bench.db.fails(&create, "55000", "has no replica identity");
        bench.write("INSERT INTO {t} VALUES (1), (2); UPDATE {t} SET id = 3 - id");
        eventually(|| leftovers(&bench), [""; 0]);
        bench.write(error.hint().unwrap().strip_prefix("At the source, run: ").unwrap());
        bench.db.run(&create);
        bench.follows_by_key(&["UPDATE {t} SET id = id + 1", "DELETE FROM {t} WHERE id = 2"]);
    }
    let mut bench = bench(PAIRS);
    bench.stream("SELECT * FROM {t} WHERE n > 0");
    bench.follows(&["INSERT INTO {t} VALUES (1, 1); UPDATE {t} SET n = 2"]);
    bench.write("ALTER TABLE {t} DROP CONSTRAINT {t}_pkey");
    eventually(|| bench.source.connect().answer(&bench.at_source("UPDATE {t} SET n = 3")).is_ok(), true);
}

#[test]
fn the_key_is_the_replica_identity() {
    let mut bench = bench("id int PRIMARY KEY, code text NOT NULL UNIQUE");
    bench.write("INSERT INTO {t} VALUES (1, 'a'), (2, 'b'); ALTER TABLE {t} REPLICA IDENTITY USING INDEX {t}_code_key");
    bench.refuses_stream("SELECT * FROM {t}", "55000", "is (code), and not the cached table's key");
    bench.db.run(&bench.stream_statement("c", "SELECT * FROM {t}").replace("WITH (", "WITH (primary_key = 'code', "));
    bench.follows_by_key(&["UPDATE {t} SET id = 9 WHERE id = 1", "DELETE FROM {t} WHERE id = 2"]);
    bench.follows(&["ALTER TABLE {t} REPLICA IDENTITY FULL"]);
    bench.follows_by_key(&["UPDATE {t} SET id = 1, code = 'c'", "DELETE FROM {t}"]);
}

#[test]
fn keys_are_read_whatever_the_session_prints() {
    let key = "d date, t timestamptz, b bytea, u uuid, m numeric(6,2), c char(4), x text";
    let mut bench = bench(&format!("{key}, n float8, PRIMARY KEY (d, t, b, u, m, c, x)"));
    let settings =
        ["DateStyle = 'SQL, DMY'", "extra_float_digits = 0", "bytea_output = escape", "TimeZone = 'Asia/Kolkata'"];
    settings.iter().for_each(|setting| bench.write(&format!("ALTER DATABASE {} SET {setting}", bench.source.database)));
    bench.stream("SELECT * FROM {t}");
    let row = r"'2024-02-03', '2024-02-03 04:05:06.7', '\x00ff5c', md5('')::uuid, 1.5, 'ab', 'é ', 0.1::float8 + 0.2";
    bench.follows_by_key(&[
        &format!("INSERT INTO {{t}} VALUES ({row})"),
        "UPDATE {t} SET d = d + 1",
        "DELETE FROM {t}",
    ]);
}

#[test]
fn an_idle_slot_advances_and_goes_with_its_last_table() {
    let mut bench = bench(PAIRS);
    bench.write("CREATE TABLE other (id int PRIMARY KEY)");
    bench.stream("SELECT * FROM {t}");
    bench.db.run(&bench.stream_statement("other", "SELECT * FROM src...other"));
    Source::logged(Kind::Postgres).run("CREATE TABLE busy AS SELECT generate_series(1, 20000)");
    let end = bench.source.rows("SELECT pg_current_wal_lsn()").remove(0);
    eventually(|| bench.source.rows(&format!("SELECT confirmed_flush_lsn >= '{end}' {SLOTS}")), ["t"]);
    eventually(|| bench.db.row("SELECT held_bytes >= 0 FROM linkwire.streams"), "t");

    bench.db.run("DROP CACHED TABLE c");
    eventually(|| bench.source.rows("SELECT tablename FROM pg_publication_tables"), ["other"]);
    bench.relay().down();
    bench.db.run("DROP CACHED TABLE other");
    bench.restart();
    bench.relay().up();
    eventually(|| leftovers(&bench), [""; 0]);

    bench.write("INSERT INTO {t} VALUES (1, 0)");
    bench.refuses_stream("SELECT id, 1 / n AS share FROM {t}", "22012", "division by zero");
    bench.db.run(&format!("BEGIN; {}; ROLLBACK", bench.stream_statement("c", "SELECT * FROM {t}")));
    eventually(|| leftovers(&bench), [""; 0]);

    bench.stream("SELECT * FROM {t}");
    bench.relay().down();
    bench.db.run("DROP SERVER src CASCADE");
    eventually(|| bench.db.row("SELECT state, tables = '' FROM linkwire.streams"), "failed|t");
    bench.relay().up();
    eventually(|| leftovers(&bench), [""; 0]);
}

#[test]
fn past_the_cap_a_slot_is_given_up_and_its_tables_are_loaded_later() {
    let mut bench = alone();
    bench.db.run("ALTER SERVER src OPTIONS (ADD max_held_log '4MB')");
    bench.stream("SELECT * FROM {t}");
    let mut open = bench.source.connect();
    open.run("BEGIN; CREATE TABLE busy AS SELECT generate_series(1, 200000)");
    bench.write("INSERT INTO {t} VALUES (1, 1)");
    eventually(|| bench.db.row("SELECT last_error LIKE '%given up%' FROM linkwire.streams"), "t");
    bench.write("INSERT INTO {t} VALUES (2, 2)");
    open.run("COMMIT");
    eventually(|| bench.db.row("SELECT count(*) FROM c"), "2");
    assert_eq!(bench.full_loads(), "2");
}

#[test]
fn changes_of_partitions_arrive() {
    let mut bench = bench(PAIRS);
    if bench.source.version() < 13 {
        bench.write(
            "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE p0 PARTITION OF p DEFAULT",
        );
        bench.refuses_stream("SELECT * FROM src...p", "0A000", "partitioned");
        return;
    }
    bench.write("DROP TABLE {t}; CREATE TABLE {t} (id int PRIMARY KEY, n int) PARTITION BY RANGE (id)");
    bench.write("CREATE TABLE p0 PARTITION OF {t} FOR VALUES FROM (0) TO (10); CREATE TABLE p1 PARTITION OF {t} FOR VALUES FROM (10) TO (20)");
    bench.write("CREATE TABLE p2 (n int, id int PRIMARY KEY); INSERT INTO p2 VALUES (2, 21); INSERT INTO {t} VALUES (1, 0), (2, 0), (11, 1)");
    bench.stream("SELECT * FROM {t}");
    bench.follows_by_key(&["UPDATE {t} SET id = 12 WHERE id = 2"]);
    bench.follows(&[
        "TRUNCATE p0",
        "ALTER TABLE {t} DETACH PARTITION p1",
        "ALTER TABLE {t} ATTACH PARTITION p2 FOR VALUES FROM (20) TO (30)",
    ]);
    bench.follows_by_key(&["UPDATE p2 SET id = 22"]);
    bench.follows(&["INSERT INTO {t} VALUES (2, 0); TRUNCATE {t}; INSERT INTO {t} VALUES (3, 0)"]);
    assert_eq!(bench.cached(), ["3|0"]);
}

#[test]
fn a_generated_column_has_its_value() {
    let mut bench = bench("id int PRIMARY KEY, dbl int GENERATED ALWAYS AS (n * 2) STORED, n int");
    bench.stream("SELECT * FROM {t}");
    bench.follows_by_key(&["INSERT INTO {t} (id, n) VALUES (1, 4)"]);
    assert_eq!(bench.cached(), ["1|8"]);
}

#[test]
fn ddl_that_sends_nothing_leads_to_a_load() {
    let mut bench = bench(PAIRS);
    bench.write("CREATE TYPE mood AS ENUM ('sad'); ALTER TABLE {t} ADD m mood; INSERT INTO {t} VALUES (1, 1, 'sad')");
    bench.stream("SELECT * FROM {t}");
    bench.follows(&[
        "ALTER TABLE {t} ADD tier int DEFAULT 7",
        "ALTER TABLE {t} ALTER n TYPE int USING n * 100",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'calm'",
        "ALTER TABLE {t} DROP m",
        "DROP TABLE {t}; CREATE TABLE {t} (id int PRIMARY KEY, n int, tier int); INSERT INTO {t} VALUES (5, 5, 5)",
    ]);
    bench.follows_by_key(&["UPDATE {t} SET n = 6"]);
    bench.write("CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY); CREATE VIEW seen AS SELECT * FROM {t}");
    bench.db.fails(&bench.stream_statement("u", "SELECT * FROM src...scratch"), "0A000", "it is unlogged");
    let view = bench.stream_statement("u", "SELECT * FROM src...seen").replace("WITH (", "WITH (primary_key = 'id', ");
    bench.db.fails(&view, "0A000", "it is a view");
}

#[test]
fn a_slot_or_publication_that_is_gone_or_made_again_leads_to_a_load() {
    let mut bench = bench(PAIRS);
    bench.fill(4, "{n}, 0");
    bench.stream("SELECT * FROM {t}");
    let name = bench.db.row("SELECT name FROM linkwire.streams");
    let remove = format!("SELECT pg_drop_replication_slot('{name}')");
    let losses = [
        vec![remove.clone(), format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')")],
        vec![remove],
        vec![
            format!("DROP PUBLICATION {name}"),
            "UPDATE {t} SET n = 1".into(),
            format!("CREATE PUBLICATION {name} FOR TABLE {{t}}"),
        ],
    ];
    for (id, loss) in (1..).zip(losses) {
        bench.linkwire.kill();
        eventually(|| bench.source.rows(&format!("SELECT active {SLOTS}")), ["f"]);
        bench.write(&format!("DELETE FROM {{t}} WHERE id = {id}"));
        loss.iter().for_each(|statement| bench.write(statement));
        bench.restart();
        eventually(|| bench.db.row("SELECT min(id) FROM c"), (id + 1).to_string());
        bench.assert_caught_up();
    }
    bench.follows_by_key(&["UPDATE {t} SET n = 2"]);
    bench.follows(&[&format!("ALTER PUBLICATION {name} SET (publish = 'insert'); UPDATE {{t}} SET n = 3")]);
    bench.follows_by_key(&["UPDATE {t} SET n = 4"]);
}

#[test]
fn a_transaction_that_began_first_and_commits_last_survives_a_kill() {
    let mut bench = alone();
    bench.stream("SELECT * FROM {t}");
    let mut first = bench.source.connect();
    first.run(&bench.at_source("BEGIN; INSERT INTO {t} VALUES (1, 1)"));
    bench.follows(&["INSERT INTO {t} VALUES (2, 2)"]);
    bench.linkwire.kill();
    first.run("COMMIT");
    bench.restart();
    bench.follows(&["SET synchronous_commit = off; INSERT INTO {t} VALUES (3, 3)"]);
    assert_eq!((bench.cached().len(), bench.full_loads()), (3, "1".into()));
}

#[test]
fn a_writer_that_is_older_than_the_publication_is_waited_for() {
    let mut bench = alone();
    bench.write("CREATE TABLE other (id int PRIMARY KEY)");
    bench.db.run(&bench.stream_statement("other", "SELECT * FROM src...other"));
    let mut open = bench.source.connect();
    open.run(&bench.at_source("BEGIN; INSERT INTO {t} VALUES (1, 1)"));
    let (mut creator, create) = (bench.linkwire.connect(), bench.stream_statement("c", "SELECT * FROM {t}"));
    let creating = thread::spawn(move || creator.run(&create));
    eventually(|| bench.source.rows("SELECT count(*) FROM pg_publication_tables"), ["2"]);
    open.run(&bench.at_source("INSERT INTO {t} VALUES (2, 2); COMMIT"));
    creating.join().unwrap();
    bench.follows(&["INSERT INTO {t} VALUES (3, 3)"]);
    assert_eq!(bench.cached().len(), 3);
}

#[test]
fn a_commit_that_is_logged_and_not_yet_visible_arrives_when_it_is() {
    let mut bench = alone();
    bench.stream("SELECT * FROM {t}");
    let standbys = |bench: &Bench, names: &str| {
        bench.write(&format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'"));
        bench.write("SELECT pg_reload_conf()");
        eventually(|| bench.source.rows("SHOW synchronous_standby_names"), [names]);
    };
    standbys(&bench, "absent");
    let (mut writer, insert) = (bench.source.connect(), bench.at_source("INSERT INTO {t} VALUES (1, 1)"));
    let writing = thread::spawn(move || writer.run(&insert));
    eventually(|| bench.source.rows("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"), ["1"]);
    bench.assert_caught_up();
    bench.restart();
    bench.assert_caught_up();
    standbys(&bench, "");
    writing.join().unwrap();
    eventually(|| bench.cached(), ["1|1"]);
    assert_eq!(bench.full_loads(), "1");

    standbys(&bench, "*");
    eventually(|| bench.db.row("SELECT last_error LIKE '%synchronous_standby_names%' FROM linkwire.streams"), "t");
    eventually(|| bench.source.rows("SELECT count(*) FROM pg_stat_replication"), ["0"]);
}

#[test]
fn a_login_is_told_what_to_run_and_can_use_an_administrators_publication() {
    let mut bench = bench(PAIRS);
    let user = format!("reader_{}", bench.source.database);
    bench.write(&format!("CREATE USER {user} PASSWORD '{PASSWORD}'; GRANT SELECT ON {{t}} TO {user}"));
    bench.write("ALTER TABLE {t} ENABLE ROW LEVEL SECURITY; CREATE POLICY positive ON {t} USING (n > 0)");
    bench.db.run(&format!("CREATE USER MAPPING FOR admin SERVER src OPTIONS (user '{user}', password '{PASSWORD}')"));
    for words in ["REPLICATION", "CREATE PUBLICATION"] {
        let error = bench.refuses_stream("SELECT * FROM {t}", "42501", words);
        bench.write(error.hint().unwrap().split_once(": ").unwrap().1);
    }
    bench.stream("SELECT * FROM {t}");
    bench.follows_by_key(&["INSERT INTO {t} VALUES (1, 1), (2, -2)"]);
    assert_eq!(bench.cached(), ["1|1"]);
    bench.db.run("DROP CACHED TABLE c");
    eventually(|| leftovers(&bench), [format!("linkwire_{}", bench.table)]);
}
