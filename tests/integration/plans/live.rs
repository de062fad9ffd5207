//! What is sent to sources when a query joins large tables of several.

use super::{CHANGES, Pair, TABLES};
use crate::rig::{Raw, Source, Sql, eventually};

/// `sales` is at one linked server, and the other tables at a second.
fn linked() -> Pair {
    let mut pair = Pair::empty();
    pair.postgres.run(&format!("{TABLES}; {CHANGES}; ANALYZE"));
    pair.own.run(&format!("{}; {}", pair.oracle.link("one"), pair.oracle.link("two")));
    for (table, server) in [("sales", "one"), ("buyers", "two"), ("zones", "two")] {
        pair.own.run(&format!("CREATE VIEW {table} AS SELECT * FROM {server}...{table}"));
    }
    pair
}

impl Pair {
    /// Compares the answers, and returns the rows that the sources sent.
    fn rows_sent(&mut self, sql: &str) -> u64 {
        self.compare(sql);
        let plan = self.own.rows(&format!("EXPLAIN ANALYZE {sql}"));
        let rows = |line: &String| {
            line.split_once("Remote query")?.1.split_once("rows=")?.1.split(' ').next()?.parse::<u64>().ok()
        };
        plan.iter().filter_map(rows).sum()
    }
}

#[test]
fn the_most_selective_tables_are_joined_first_whatever_the_written_order() {
    let mut pair = linked();
    let filter = "WHERE b.id = s.buyer AND z.id = b.zone AND z.tax = 0.04";
    for tables in ["sales s, buyers b, zones z", "buyers b, sales s, zones z", "zones z, sales s, buyers b"] {
        assert!(pair.rows_sent(&format!("SELECT s.id, b.name, z.name FROM {tables} {filter}")) < 1_500, "{tables}");
    }
    let best = "SELECT buyer FROM sales GROUP BY buyer HAVING sum(price) > 1000";
    assert!(
        pair.rows_sent(&format!(
            "SELECT b.name, s.id FROM buyers b JOIN sales s ON s.buyer = b.id WHERE s.buyer IN ({best})"
        )) < 5_000
    );
}

#[test]
fn the_large_side_of_a_join_is_aggregated_at_its_source() {
    let mut pair = linked();
    let sql = "SELECT b.zone, count(*), count(s.qty), sum(s.price), max(s.placed) FROM sales s JOIN buyers b ON b.id = s.buyer";
    assert!(pair.rows_sent(&format!("{sql} GROUP BY 1")) < 3_200);
    pair.compare("SELECT count(*), sum(s.qty) FROM sales s JOIN buyers b ON b.id = s.buyer WHERE b.name = 'nobody'");
}

#[test]
fn a_quotient_of_fixed_scales_is_computed_at_the_source() {
    let mut pair = linked();
    assert!(pair.rows_sent("SELECT id FROM sales WHERE price / 7 > 12.1") < 200);
    assert!(pair.rows_sent("SELECT buyer FROM sales WHERE qty > 0 AND price / qty > 84.5") < 200);
}

#[test]
fn only_the_first_rows_of_each_partition_travel() {
    let mut pair = Pair::empty();
    let rows =
        "(1, 1, 5), (2, 1, 5), (3, 1, NULL), (4, 2, 1), (5, 2, 7), (6, 2, 3), (7, NULL, 2), (8, NULL, 4), (9, 1, 2)";
    pair.postgres.run(&format!("CREATE TABLE t (id int, a int, b int); INSERT INTO t VALUES {rows}"));
    for source in Source::all() {
        let (table, server) = (source.table("id int, a int, b int"), source.wrapper());
        source.run(&format!("INSERT INTO {table} VALUES {rows}"));
        pair.own
            .run(&format!("{}; CREATE OR REPLACE VIEW t AS SELECT * FROM {server}...{table}", source.link(&server)));
        for (call, filter, sent) in [
            ("row_number() OVER (PARTITION BY a ORDER BY b DESC, id)", "n = 1", 3),
            ("rank() OVER (PARTITION BY a ORDER BY b DESC NULLS LAST)", "n <= 1 AND id > 1", 3),
            ("dense_rank() OVER (ORDER BY b)", "n BETWEEN 2 AND 3", 3),
        ] {
            let sql = format!("SELECT id::int, n FROM (SELECT id, {call} AS n FROM t) x WHERE {filter}");
            assert_eq!(pair.rows_sent(&sql), sent, "{server}: {sql}");
        }
    }
}

#[test]
fn a_large_table_is_read_in_parts_of_one_snapshot() {
    let mut pair = Pair::empty();
    pair.postgres
        .run("CREATE TABLE big AS SELECT n AS id, n % 10 AS qty FROM generate_series(1, 300000) n; ANALYZE big");
    pair.own.run(&format!("{}; ALTER SERVER one OPTIONS (ADD max_readers '3')", pair.oracle.link("one")));
    let readers = "SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid() AND xact_start IS NOT NULL";
    let mut read = |filter: &str, meanwhile: &str| {
        pair.own.run(&format!("BEGIN; DECLARE c CURSOR FOR SELECT id, qty FROM one...big {filter}"));
        let mut rows = pair.own.rows("FETCH 1 c");
        let count = pair.postgres.rows(readers);
        let mut expected = pair.postgres.rows(&format!("SELECT id, qty FROM big {filter}"));
        pair.postgres.run(meanwhile);
        rows.extend(pair.own.rows("FETCH ALL c"));
        pair.own.run("COMMIT");
        rows.sort();
        expected.sort();
        assert!(rows == expected, "{filter}");
        eventually(|| pair.postgres.rows(readers), ["0"]);
        count.concat().parse::<u32>().unwrap()
    };
    assert_eq!(read("", "UPDATE big SET qty = qty + 1 WHERE id % 1000 = 0; DELETE FROM big WHERE id % 777 = 0"), 3);
    assert!(read("WHERE id = 5", "SELECT 1") <= 1);
    assert!(read("ORDER BY id", "SELECT 1") <= 1);
    assert_eq!(read("WHERE qty > 0", "INSERT INTO big VALUES (0, 1)"), 3);
}

/// Makes `key` a lookup, which is then answered in one step.
fn warm(db: &mut Raw) {
    for _ in 0..24 {
        db.bind("", "key", &["1"], &[]).execute("", 0).sync().replies();
        db.query("SELECT note FROM v WHERE k = 1").replies();
    }
}

/// `v` has one row with `k` 1, none with 2, many with 3, a wide one with 4, and one that the source cannot compute with 5.
fn lookups() -> (Pair, [Raw; 2]) {
    let mut pair = Pair::empty();
    pair.postgres.run(
        "CREATE TABLE t (k int, n int, note text);
         INSERT INTO t VALUES (1, 1, 'é'), (4, 1, repeat('x', 300000)), (5, 0, NULL);
         INSERT INTO t SELECT 3, 1, 'many' FROM generate_series(1, 2000);
         CREATE VIEW v AS SELECT k, 6 / n AS share, note FROM t",
    );
    pair.own.run(&format!("{}; CREATE VIEW v AS SELECT * FROM one...v", pair.oracle.link("one")));
    let mut both = [pair.linkwire.raw(), pair.oracle.raw()];
    both.iter_mut().for_each(|db| drop(db.parse("key", "SELECT * FROM v WHERE k = $1", &[]).sync().replies()));
    (pair, both)
}

#[test]
fn a_remote_lookup_gets_the_replies_that_postgresql_gives() {
    let cases: &[fn(&mut Raw) -> &mut Raw] = &[
        |db| db.bind("", "key", &["1"], &[1, 0, 1]).describe(b'P', "").execute("", 0).sync(),
        |db| db.bind("", "key", &["2"], &[]).describe(b'P', "").execute("", 0).sync(),
        |db| db.bind("", "key", &["4"], &[]).execute("", 0).sync(),
        |db| db.bind("p", "key", &["1"], &[]).execute("p", 1).execute("p", 1).sync(),
        |db| db.query("SELECT note FROM v WHERE k = 2"),
        |db| db.query("SELECT note FROM v WHERE k = 3"),
        |db| db.bind("", "key", &["3"], &[]).describe(b'P', "").execute("", 0).sync(),
        |db| db.bind("", "key", &["3"], &[]).execute("", 0).sync(),
    ];
    let (_pair, mut both) = lookups();
    for (number, case) in cases.iter().enumerate() {
        let [seen, expected] = both.each_mut().map(|db| {
            warm(db);
            case(db).replies()
        });
        assert!(seen == expected, "case {number}: {:?}", &seen[..seen.len().min(4)]);
    }
}

#[test]
fn a_view_that_writes_is_read_once_however_many_rows_it_has() {
    let mut pair = Pair::empty();
    pair.postgres.run(
        "CREATE SEQUENCE reads; CREATE TABLE t AS SELECT least(n, 2) AS k FROM generate_series(1, 2000) n;
         CREATE VIEW v AS SELECT k, (SELECT nextval('reads')) AS read FROM t",
    );
    pair.own.run(&format!("{}; ALTER SERVER one OPTIONS (ADD writable 'true')", pair.oracle.link("one")));
    (0..30).for_each(|_| pair.own.run("SELECT * FROM one...v WHERE k = 1"));
    assert_eq!(pair.own.rows("SELECT * FROM one...v WHERE k = 2")[0], "2|31");
}

#[test]
fn a_remote_lookup_fails_waits_and_reconnects_as_any_statement_does() {
    let (mut pair, [mut db, _]) = lookups();
    let look_up = |db: &mut Raw, key| {
        let replies = db.bind("", "key", &[key], &[]).describe(b'P', "").execute("", 0).sync().replies();
        replies.join(" ")
    };
    warm(&mut db);
    let one = look_up(&mut db, "1");
    assert!(look_up(&mut db, "5").contains("22012"));
    let failures = "SELECT count(*) FROM linkwire.remote_queries WHERE error IS NOT NULL";
    assert_eq!(pair.own.row(failures), "1");

    warm(&mut db);
    pair.postgres.run(
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity \
         WHERE datname = current_database() AND pid <> pg_backend_pid()",
    );
    assert_eq!(look_up(&mut db, "1"), one);

    db.query("SET statement_timeout = 500").replies();
    warm(&mut db);
    pair.postgres.run("BEGIN; LOCK TABLE t");
    assert!(look_up(&mut db, "1").contains("57014"));
    pair.postgres.run("ROLLBACK");
    db.query("RESET statement_timeout").replies();

    warm(&mut db);
    pair.postgres.run("DROP VIEW v; CREATE VIEW v AS SELECT k, note FROM t");
    assert!(look_up(&mut db, "1").contains("42703"));
}
