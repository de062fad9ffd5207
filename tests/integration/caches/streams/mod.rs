//! Tables in mode `stream`. Most checks read with `linkwire.max_staleness = 0`, so they also hold that promise.

mod faults;
mod mysql;
mod postgres;

use super::Bench;
use crate::rig::{Fails, Kind, Source, Sql, eventually};

const STREAM: &str = "WITH (mode = 'stream', verify = 'manual')";
const PAIRS: &str = "id int PRIMARY KEY, n int";
const KINDS: [Kind; 2] = [Kind::Postgres, Kind::Mysql];

impl Bench {
    fn logged(kind: Kind, columns: &str) -> Self {
        println!("on {kind:?}");
        Self::new(Source::logged(kind), columns)
    }

    fn stream_statement(&self, name: &str, query: &str) -> String {
        format!("CREATE CACHED TABLE {name} {STREAM} AS {}", query.replace("{t}", &format!("src...{}", self.table)))
    }

    /// Streams a query as `c`.
    #[track_caller]
    fn stream(&mut self, query: &str) {
        self.db.run(&self.stream_statement("c", query));
    }

    #[track_caller]
    fn refuses_stream(&mut self, query: &str, state: &str, words: &str) -> ::postgres::error::DbError {
        self.db.fails(&self.stream_statement("c", query), state, words)
    }

    /// Makes each change in turn, after which `c` must equal its source.
    #[track_caller]
    fn follows(&mut self, changes: &[&str]) {
        for change in changes {
            println!("{}", &change[..change.len().min(200)]);
            self.write(change);
            self.assert_caught_up();
        }
    }

    #[track_caller]
    fn assert_caught_up(&mut self) {
        self.db.run("SET linkwire.max_staleness = 0; SELECT count(*) FROM c; RESET linkwire.max_staleness");
        self.assert_equals_source();
    }

    /// As `follows`, for changes that need no more than the rows that they touch.
    #[track_caller]
    fn follows_by_key(&mut self, changes: &[&str]) {
        let (loads, scans) = (self.full_loads(), self.checksums());
        self.follows(changes);
        assert_eq!((self.full_loads(), self.checksums()), (loads, scans));
    }

    fn full_loads(&mut self) -> String {
        self.db.row("SELECT count(*) FROM linkwire.control_table WHERE load_type = 'FULL' AND status = 'SUCCESS'")
    }

    fn checksums(&mut self) -> String {
        self.db.row("SELECT count(*) FROM linkwire.remote_queries WHERE statement ILIKE '%sum(%'")
    }
}

#[test]
fn changes_arrive_through_a_filter_and_a_projection() {
    for kind in KINDS {
        let mut bench = Bench::logged(kind, PAIRS);
        bench.fill(100, "{n}, {n}");
        bench.stream("SELECT n * 2 AS twice, id, 1000 / n AS share FROM {t} WHERE n > 0");
        bench.follows_by_key(&[
            "INSERT INTO {t} VALUES (200, 5), (201, 0), (-7, 1)",
            "UPDATE {t} SET n = n - 50",
            "UPDATE {t} SET id = id + 1000 WHERE id % 3 = 0",
            "BEGIN; DELETE FROM {t} WHERE id < 70; INSERT INTO {t} VALUES (60, 1); COMMIT",
            "BEGIN; DELETE FROM {t}; ROLLBACK",
        ]);
        bench.follows(&["TRUNCATE {t}", "INSERT INTO {t} VALUES (3, 3)"]);
        // Nobody has to ask.
        bench.write("INSERT INTO {t} VALUES (4, 4)");
        eventually(|| bench.db.row("SELECT count(*) FROM c"), "2");
    }
}

#[test]
fn keys_of_several_columns_are_read_in_portions() {
    for kind in KINDS {
        let mut bench = Bench::logged(kind, "a int, b varchar(9), n int, PRIMARY KEY (a, b)");
        bench.fill(900, "{n} % 300, concat('k', {n}), 0");
        bench.stream("SELECT * FROM {t}");
        bench.follows_by_key(&[
            "UPDATE {t} SET n = 1",
            "UPDATE {t} SET b = upper(b) WHERE a < 9",
            "DELETE FROM {t} WHERE a > 20",
        ]);
    }
}

#[test]
fn an_outage_and_a_kill_resume_without_a_reload() {
    for kind in KINDS {
        let mut bench = Bench::logged(kind, PAIRS);
        bench.fill(1000, "{n}, 0");
        bench.stream("SELECT * FROM {t}");
        bench.relay().down();
        bench.write("DELETE FROM {t} WHERE id <= 10");
        bench.db.fails("SET linkwire.max_staleness = 0; SELECT * FROM c", "08001", "cannot connect");
        assert_eq!(bench.db.row("SELECT state, last_error IS NOT NULL FROM linkwire.streams"), "failed|t");
        assert_eq!(bench.db.row("SELECT count(*) FROM c"), "1000");
        bench.relay().up();
        bench.assert_caught_up();
        bench.linkwire.kill();
        bench.write("UPDATE {t} SET n = 1 WHERE id = 500");
        bench.restart();
        bench.assert_caught_up();
        assert_eq!(bench.full_loads(), "1");
        let shown = "state, position IS NOT NULL, lag < interval '1 min', tables, last_error";
        assert_eq!(bench.db.row(&format!("SELECT {shown} FROM linkwire.streams")), "streaming|t|t|c|NULL");
    }
}

#[test]
fn a_table_that_is_dropped_at_the_source_fails_alone_and_comes_back() {
    for kind in KINDS {
        let mut bench = Bench::logged(kind, PAIRS);
        bench.write("CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)");
        bench.stream("SELECT * FROM {t}");
        bench.db.run(&bench.stream_statement("other", "SELECT * FROM src...other"));
        bench.write("DROP TABLE other");
        let failing =
            "SELECT count(*) FROM linkwire.caches WHERE name = 'other' AND last_error LIKE '%does not exist%'";
        eventually(|| bench.db.row(failing), "1");
        bench.follows(&["INSERT INTO {t} VALUES (1, 1)"]);
        bench.write("CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (2)");
        eventually(|| bench.db.row("SELECT id FROM other"), "2");
        eventually(|| bench.db.row(failing), "0");
    }
}

#[test]
fn refresh_verify_and_alter_work_on_a_streamed_table() {
    for kind in KINDS {
        let mut bench = Bench::logged(kind, PAIRS);
        bench.fill(50, "{n}, 0");
        bench.stream("SELECT * FROM {t}");
        assert_eq!(bench.after("DELETE FROM {t} WHERE id > 1"), ["1|0"]);
        bench.db.run("VERIFY CACHED TABLE c");
        assert_eq!(bench.last_load(), "VERIFY|SUCCESS|0|0|0");
        bench.db.run("REFRESH CACHED TABLE c FULL");
        assert_eq!(bench.last_load(), "FULL|SUCCESS|0|0|0");
        bench.db.run("CREATE INDEX ON c (n)");
        bench.db.run("ALTER CACHED TABLE c SET (verify = '50ms')");
        eventually(|| bench.last_load(), "VERIFY|SUCCESS|0|0|0");
        bench.follows(&["INSERT INTO {t} VALUES (2, 2)"]);
        bench.db.run("ALTER CACHED TABLE c SET (mode = 'single', verify = 'manual')");
        eventually(|| bench.db.row("SELECT count(*) FROM linkwire.streams"), "0");
        bench.db.run("BEGIN; ALTER CACHED TABLE c SET (mode = 'stream')");
        bench.write("INSERT INTO {t} VALUES (3, 3)");
        bench.db.run("COMMIT");
        bench.assert_caught_up();
        bench.db.run(&format!("ALTER SERVER src OPTIONS (SET url '{}')", bench.source.url));
        bench.follows(&["INSERT INTO {t} VALUES (4, 4)"]);
        bench.write("INSERT INTO {t} VALUES (5, 5)");
        eventually(|| bench.db.row("SELECT max(id) FROM c"), "5");
    }
}

#[test]
fn what_a_stream_cannot_follow_is_refused_by_name() {
    let mut bench = Bench::logged(Kind::Postgres, "id int PRIMARY KEY, n int, at timestamptz");
    for query in [
        "SELECT count(*) FROM {t}",
        "SELECT a.* FROM {t} a JOIN {t} b USING (id)",
        "SELECT * FROM {t} LIMIT 1",
        "SELECT * FROM {t} WHERE random() < 2",
    ] {
        bench.refuses_stream(query, "0A000", "only filters and projects one table");
    }
    bench.refuses_stream("SELECT * FROM {t} WHERE at > now()", "0A000", "current time");
    bench.refuses_stream("SELECT n FROM {t}", "42P16", "needs a primary key");
    bench.refuses("mode = 'stream'", "SELECT * FROM {t}", "22023", "\"refresh\" has no effect in mode 'stream'");

    for (source, state, words) in [
        (Source::postgres(), "55000", "ALTER SYSTEM SET wal_level = logical"),
        (Source::sqlite(), "0A000", "has no change stream"),
    ] {
        Bench::new(source, PAIRS).refuses_stream("SELECT * FROM {t}", state, words);
    }
}

#[test]
fn a_summary_follows_a_streamed_table() {
    let mut bench = Bench::logged(Kind::Postgres, PAIRS);
    bench.stream("SELECT * FROM {t}");
    bench.db.run(
        "CREATE VIEW v AS SELECT n FROM c; CREATE CACHED TABLE total WITH (refresh = '1h') AS SELECT sum(n) FROM v",
    );
    bench.db.run("CREATE MATERIALIZED VIEW fixed AS SELECT count(*) FROM c");
    bench.write("INSERT INTO {t} VALUES (1, 5), (2, 6)");
    eventually(|| bench.db.row("SELECT * FROM total"), "11");
    bench.db.run("SET linkwire.max_staleness = 0");
    for n in 1..5 {
        bench.write(&format!("UPDATE {{t}} SET n = {n}"));
        assert_eq!(bench.db.row("SELECT * FROM total, fixed"), format!("{}|0", 2 * n));
    }
}
