//! Partitions, skipped chunks, distributions and the order of joins.

use super::{BY_STAMP, Bench};
use crate::rig::{Source, Sql};

const ALL: &str = "SELECT * FROM {t}";

/// A source table whose `day` counts from 0 to 29, again and again.
fn events(rows: usize) -> Bench {
    let bench = Bench::new(Source::postgres(), "id int PRIMARY KEY, day int, changed bigint");
    bench.write(&format!("INSERT INTO {{t}} SELECT n, n % 30, n FROM generate_series(1, {rows}) n"));
    bench
}

#[test]
fn rows_keep_to_their_partitions_and_queries_read_only_those_that_can_match() {
    let mut bench = events(300);
    bench.cache(&format!("{BY_STAMP}, partition = 'day RANGE RIGHT FOR VALUES (20, 10)'"), ALL);
    let partitions =
        "SELECT partition_number, row_count, bounds FROM linkwire.partitions WHERE table_name = 'c' ORDER BY 1";
    assert_eq!(bench.db.rows(partitions), ["1|100|day < 10", "2|100|day >= 10 AND day < 20", "3|100|day >= 20"]);
    for (condition, read, rows) in
        [("day < 10", 1, 100), ("day <= 10", 2, 110), ("day IN (9, 20)", 2, 20), ("day > 19", 2, 100)]
    {
        let query = format!("SELECT count(*) FROM c WHERE {condition}");
        bench.assert_plan_has(&query, &format!("partitions={read} of 3"));
        assert_eq!(bench.db.row(&query), rows.to_string());
    }

    bench.after("UPDATE {t} SET day = nullif(25, id), changed = 1000 WHERE id IN (1, 25, 31)");
    assert_eq!(bench.db.rows(partitions), ["1|99|day < 10", "2|100|day >= 10 AND day < 20", "3|101|day >= 20"]);
    bench.db.run("ALTER CACHED TABLE c SET (partition = 'day RANGE LEFT FOR VALUES (10)')");
    bench.restart();
    assert_eq!(bench.db.rows(partitions), ["1|109|day <= 10", "2|191|day > 10"]);
    bench.assert_plan_has("SELECT * FROM c WHERE day > 10", "partitions=1 of 2");
    bench.assert_equals_source();
    bench.db.run("ALTER CACHED TABLE c RESET (partition)");
    assert_eq!(bench.db.rows(partitions), ["1|300|NULL"]);
}

#[test]
fn chunks_whose_values_cannot_match_are_skipped() {
    let mut bench = events(20_000);
    bench.cache("", ALL);
    let query = "SELECT count(*) FROM c WHERE changed BETWEEN 8190 AND 8199";
    bench.assert_plan_has(query, "chunks=2 of 3");
    assert_eq!(bench.db.row(query), "10");
    bench.assert_plan_has("SELECT * FROM c WHERE day = 30", "chunks=0 of 3");
}

#[test]
fn a_hash_distribution_spares_grouping_and_joins_the_reshuffle() {
    let mut bench = events(70_000);
    bench.cache("distribution = 'HASH(day)'", ALL);
    bench.db.run(&bench.statement("days", "distribution = 'HASH(day)'", "SELECT * FROM {t} WHERE id <= 30"));
    let grouped = "SELECT day, count(*) FROM c GROUP BY day ORDER BY 1";
    let joined = "SELECT day, sum(days.id) FROM c JOIN days USING (day) GROUP BY day ORDER BY 1";
    let answers = [grouped, joined].map(|query| bench.db.rows(query));
    assert_eq!(answers[0][..2], ["0|2333", "1|2334"]);
    for query in [grouped, joined] {
        let plan = bench.plan(query);
        assert!(!plan.contains("Reshuffle"), "{plan}");
    }
    // The source's rows are dealt out by DataFusion, and must meet their partners.
    let mixed =
        joined.replace("days USING", &format!("(SELECT * FROM src...{} WHERE id <= 30) days USING", bench.table));
    assert_eq!(bench.db.rows(&mixed), answers[1]);

    bench.db.run("ALTER CACHED TABLE c SET (distribution = 'ROUND_ROBIN'); ALTER CACHED TABLE days SET (distribution = 'REPLICATE')");
    assert_eq!([grouped, joined].map(|query| bench.db.rows(query)), answers);
    let has_streams = std::thread::available_parallelism().unwrap().get() > 1;
    assert_eq!(bench.plan(grouped).contains("Reshuffle"), has_streams);
}

#[test]
fn a_join_starts_from_its_smallest_input_and_hands_its_keys_to_the_others() {
    let mut bench = events(3000);
    bench.cache("", ALL);
    let query =
        "SELECT count(*) FROM c a JOIN c b ON a.day = b.day JOIN c one ON one.changed = b.changed WHERE one.id = 7";
    let plan = bench.plan(query);
    let scans: Vec<&str> = plan.lines().filter(|line| line.contains("DataSource")).collect();
    assert!(scans[0].contains("key lookup") && scans[2].contains("join keys on day"), "{plan}");
    assert_eq!(bench.db.row(query), "100");
}

#[test]
fn keys_that_a_join_hands_on_never_leave_part_of_a_group() {
    let mut bench = Bench::new(Source::postgres(), "id int PRIMARY KEY, kind int");
    // Kind 0 has one row in a chunk that the join mostly wants, and the rest in one that it does not.
    bench.write("INSERT INTO {t} SELECT n, (n BETWEEN 2 AND 8192)::int FROM generate_series(1, 9000) n");
    bench.cache("", ALL);
    let shares = "SELECT kind, 100000 / (count(*) - 1) AS share FROM c GROUP BY kind";
    assert_eq!(bench.db.row(&format!("SELECT share FROM c JOIN ({shares}) s USING (kind) WHERE id = 5")), "12");
}
