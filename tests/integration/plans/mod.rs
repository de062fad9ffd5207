//! Plans that are chosen for speed give PostgreSQL's answers, on tables large enough for them to be chosen.

mod analytics;
mod cache;
mod direct;
mod live;
mod moments;
mod templates;
mod writes;

use postgres::Client;

use crate::rig::{Answer, Linkwire, Source, Sql, is_ordered};

const TABLES: &str = "
    CREATE TABLE zones (id smallint PRIMARY KEY, name text, tax numeric(4,2));
    INSERT INTO zones SELECT n, CASE WHEN n <> 7 THEN 'zone ' || n % 5 END, n / 100.0 FROM generate_series(1, 20) n;
    CREATE TABLE buyers (id int PRIMARY KEY, zone int, name text, joined date);
    INSERT INTO buyers SELECT n, nullif(n % 23, 3), 'buyer ' || n, date '2024-01-01' + n % 90 FROM generate_series(1, 1500) n;
    CREATE TABLE sales (id bigint PRIMARY KEY, buyer bigint, kind text, qty int, price numeric(15,2), placed timestamp);
    INSERT INTO sales SELECT n, nullif(n * 7 % 1600, 5), (ARRAY['', 'a', 'ab', NULL])[n % 4 + 1], nullif(n % 11, 10) - 2,
        nullif(n * 37 % 9001, 1) / 100.0 - 5, CASE WHEN n % 97 > 0 THEN timestamp '2024-01-01' + n * interval '5 min' END
    FROM generate_series(1, 30000) n;
    CREATE INDEX by_buyer ON sales (buyer, placed, id)";

/// Leaves the tables in several segments, with deleted rows.
const CHANGES: &str = "
    DELETE FROM sales WHERE id % 13 = 0; UPDATE sales SET placed = placed + interval '200 days 1 s' WHERE id % 101 = 0";

/// The same tables in linkwire and in PostgreSQL.
struct Pair {
    linkwire: Linkwire,
    own: Client,
    postgres: Client,
    oracle: Source,
}

impl Pair {
    fn empty() -> Self {
        let (linkwire, oracle) = (Linkwire::start(), Source::oracle());
        let mut pair = Self { own: linkwire.connect(), postgres: oracle.client(), linkwire, oracle };
        pair.run("SET TimeZone = 'UTC'");
        pair
    }

    fn new() -> Self {
        let mut pair = Self::empty();
        pair.run(TABLES);
        pair.run(CHANGES);
        pair.postgres.run("ANALYZE");
        pair
    }

    fn run(&mut self, sql: &str) {
        self.own.run(sql);
        self.postgres.run(sql);
    }

    #[track_caller]
    fn compare(&mut self, sql: &str) {
        let expected = Answer::of(&mut self.postgres, sql);
        assert!(matches!(expected, Answer::Rows { .. }), "{sql}: {expected:?}");
        assert_eq!(Answer::of(&mut self.own, sql).difference(&expected, is_ordered(sql)), None, "{sql}");
    }

    /// Compares the answers, and holds the plan to have some text in it.
    #[track_caller]
    fn compare_planned(&mut self, sql: &str, text: &str) {
        self.compare(sql);
        let plan = self.own.rows(&format!("EXPLAIN {sql}")).join("\n");
        assert!(plan.contains(text), "the plan of {sql} lacks {text}:\n{plan}");
    }

    /// Prepares a statement, and compares all replies for each row of values. Returns how many runs took the short path.
    #[track_caller]
    fn compare_prepared(&mut self, sql: &str, rows: &[&[&str]]) -> u64 {
        let (mut own, mut postgres, runs) = (self.linkwire.raw(), self.oracle.raw(), self.linkwire.short_runs());
        for db in [&mut own, &mut postgres] {
            db.parse("s", sql, &[]).sync().replies();
        }
        assert_eq!([&own.last_error, &postgres.last_error], ["", ""], "{sql}");
        for values in rows {
            let [seen, expected] = [&mut own, &mut postgres].map(|db| {
                let mut replies = db.bind("", "s", values, &[]).execute("", 0).sync().replies();
                if !is_ordered(sql) {
                    replies.sort();
                }
                replies
            });
            assert_eq!(seen, expected, "{sql} with {values:?}");
        }
        self.linkwire.short_runs() - runs
    }
}
