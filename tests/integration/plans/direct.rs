//! Queries that the direct executor runs through indexes.

use super::Pair;

const LATEST: &str = "FROM sales s WHERE s.buyer = b.id ORDER BY s.placed DESC, s.id DESC";

#[test]
fn prepared_queries_of_each_shape_run_without_a_planner() {
    let mut pair = Pair::new();
    let keys: &[&[&str]] = &[&["1"], &["2"], &["5"], &["13"], &["97"], &["101"], &["1499"], &["-4"], &["29990"]];
    for sql in [
        "SELECT s.*, b.name FROM sales s JOIN buyers b ON b.id = s.buyer WHERE s.id = $1",
        "SELECT s.id, z.name FROM zones z JOIN buyers b ON b.zone = z.id JOIN sales s ON s.buyer = b.id WHERE b.id = $1",
        "SELECT s.id, b.name, z.tax FROM sales s LEFT JOIN buyers b ON b.id = s.buyer AND b.zone > 4 \
         LEFT JOIN zones z ON z.id = b.zone WHERE s.id BETWEEN $1 AND $1 + 300",
        "SELECT b.id, s.kind FROM sales s RIGHT JOIN buyers b ON s.buyer = b.id AND s.qty > 7 WHERE b.id IN ($1, 5, 9)",
        "SELECT b.zone, count(*), count(s.qty), sum(s.price), min(s.kind), count(DISTINCT s.kind), \
         sum(s.qty) FILTER (WHERE s.kind = 'a') FROM sales s JOIN buyers b ON b.id = s.buyer \
         WHERE s.id >= $1 AND s.id < $1 + 500 GROUP BY b.zone ORDER BY b.zone",
        "SELECT count(*), sum(qty), max(placed) FROM sales WHERE buyer = $1",
        "SELECT max(placed) FROM sales WHERE buyer = $1",
        "SELECT buyer, min(placed) FROM sales WHERE buyer IN ($1, 97, 8) GROUP BY buyer",
        "SELECT id FROM sales WHERE buyer = $1 ORDER BY placed NULLS FIRST, id LIMIT 3",
        "SELECT id FROM sales WHERE buyer = $1 AND qty > 3 ORDER BY placed DESC, id DESC LIMIT 2 OFFSET 1",
        "SELECT name FROM buyers WHERE id IN (SELECT buyer FROM sales WHERE id BETWEEN $1 AND $1 + 20)",
        "SELECT id FROM sales WHERE buyer IN (SELECT id FROM buyers WHERE id = $1 OR id = 8)",
        "SELECT b.id FROM buyers b WHERE b.id BETWEEN $1 AND $1 + 30 \
         AND NOT EXISTS (SELECT FROM sales s WHERE s.buyer = b.id AND s.qty = b.zone)",
        &format!("SELECT b.id, (SELECT s.id {LATEST} LIMIT 1) FROM buyers b WHERE b.id BETWEEN $1 AND $1 + 30"),
        "SELECT b.id, (SELECT count(*) FROM sales s WHERE s.buyer = b.id AND s.placed < b.joined) FROM buyers b WHERE b.id = $1",
        "SELECT EXISTS (SELECT FROM sales WHERE id = $1), $1 + 1, CASE WHEN $1 > 0 THEN 100 / $1 END",
        "SELECT kind FROM sales WHERE id = $1 UNION SELECT name FROM buyers WHERE id = $1",
        "SELECT a.id, b.id FROM sales a JOIN sales b ON b.buyer = a.buyer AND b.placed = a.placed WHERE a.id IN ($1, 7, 194)",
    ] {
        assert_eq!(pair.compare_prepared(sql, keys), keys.len() as u64 - 1, "{sql}");
    }
    let arrays: &[&[&str]] = &[&["{1}"], &["{2,2,13,NULL,40}"], &["{}"], &["{NULL}"]];
    assert_eq!(pair.compare_prepared("SELECT id, kind FROM sales WHERE id = ANY ($1)", arrays), 3);
}

#[test]
fn an_integer_finds_its_rows_through_any_unique_index() {
    let mut pair = Pair::empty();
    pair.run(
        "CREATE TABLE t (id bigint PRIMARY KEY, code int, is_live bool); CREATE UNIQUE INDEX ON t (code) WHERE is_live = true;
         INSERT INTO t VALUES (1, 7, true), (2, 7, false), (3, 7, false), (4, 8, false), (4294967304, NULL, true);
         UPDATE t SET code = 9 WHERE id = 4",
    );
    let keys: &[&[&str]] = &[&["1"], &["4"], &["7"], &["8"], &["9"], &["-1"]];
    for sql in ["SELECT * FROM t WHERE id = $1::int", "SELECT * FROM t WHERE code = $1::int"] {
        assert_eq!(pair.compare_prepared(sql, keys), 5, "{sql}");
    }
    for sql in ["SELECT * FROM t WHERE id = $1::bigint", "SELECT * FROM t WHERE code = $1::bigint"] {
        assert_eq!(pair.compare_prepared(sql, &[&["9"], &["4294967304"], &["4294967305"], &["9"]]), 3, "{sql}");
    }
}

#[test]
fn two_single_values_compare_as_in_postgresql() {
    let mut pair = Pair::empty();
    for (ty, [low, high]) in [
        ("int", ["-3", "2"]),
        ("numeric(6,2)", ["9.5", "10"]),
        ("text", ["", "a"]),
        ("bool", ["f", "t"]),
        ("date", ["0044-03-15 BC", "12345-01-01"]),
        ("bytea", ["\\x7f", "\\x80"]),
    ] {
        let (left, right) = (format!("$1::{ty}"), format!("nullif($2::{ty}, $3::{ty})"));
        let tests = ["=", "<>", "<", "<=", ">", ">="].map(|operator| format!("{left} {operator} {right}"));
        let rows: &[&[&str]] =
            &[&[low, low, high], &[low, high, low], &[high, low, high], &[low, low, high], &[low, high, high]];
        pair.compare_prepared(&format!("SELECT {}, {left}", tests.join(", ")), rows);
    }
}

#[test]
fn a_value_that_decides_a_type_or_a_count_is_never_taken_for_another() {
    let mut pair = Pair::new();
    let counts: &[&[&str]] = &[&["1"], &["1"], &["3"], &["0"], &["1"], &["3"]];
    for sql in [
        "SELECT id FROM sales WHERE buyer = 7 ORDER BY id LIMIT $1",
        "SELECT round(price, $1)::text FROM sales WHERE id = 10",
        "SELECT ($1::int / 3.0)::text, $1::int::float8 IN (0, 8, 9, 10, 11)",
    ] {
        assert_eq!(pair.compare_prepared(sql, counts), 5, "{sql}");
    }
    let numerics: &[&[&str]] = &[&["1.5"], &["1.50"], &["22.5"], &["7"], &["-0.001"], &["123456789012345678901.5"]];
    assert_eq!(pair.compare_prepared("SELECT price * $1, $1::numeric FROM sales WHERE id = 10", numerics), 5);
}

#[test]
fn a_run_that_fails_or_grows_too_large_ends_as_the_long_path_does() {
    let mut pair = Pair::new();
    pair.compare_prepared("SELECT 10 / qty FROM sales WHERE id = $1", &[&["1"], &["3"], &["2"], &["4"]]);
    let one = "SELECT (SELECT id FROM sales WHERE buyer = b.id AND id < $1) FROM buyers b WHERE id = 7";
    pair.compare_prepared(one, &[&["5"], &["5"], &["5000"], &["1"]]);
    let pairs = "SELECT count(*), sum(b.qty) FROM sales a JOIN sales b USING (buyer) WHERE a.id <= $1 AND a.id > 0";
    assert_eq!(pair.compare_prepared(pairs, &[&["1"], &["2"], &["30000"], &["3"]]), 2);
}

#[test]
fn a_first_run_reads_through_an_index_too() {
    let mut pair = Pair::new();
    for sql in [
        &format!("SELECT b.id, (SELECT s.price {LATEST} LIMIT 1) FROM buyers b WHERE b.id BETWEEN 1 AND 200"),
        &format!(
            "SELECT b.id, l.id FROM buyers b LEFT JOIN LATERAL (SELECT s.id {LATEST} LIMIT 2) l ON true WHERE b.id IN (1, 5, 97)"
        ),
        "SELECT s.id FROM sales s JOIN buyers b ON s.buyer = b.id WHERE b.id = 14",
    ] {
        pair.compare_planned(sql, "lookup of the join's keys using by_buyer");
    }
    let before = LATEST.replace("ORDER", "AND s.placed < b.joined ORDER");
    for sql in [
        format!(
            "SELECT b.id, (SELECT s.id {before} LIMIT 1), ARRAY(SELECT s.qty {before} LIMIT 3) FROM buyers b WHERE id < 200"
        ),
        format!(
            "SELECT b.id, l.* FROM buyers b LEFT JOIN LATERAL (SELECT s.id, s.kind {before} LIMIT 2) l ON true WHERE b.id < 200"
        ),
    ] {
        pair.compare_planned(&sql, "planned once");
    }
}

#[test]
fn a_bound_that_is_computed_from_the_outer_row_is_that_rows_own() {
    let mut pair = Pair::new();
    for bound in [
        "s.placed < b.joined + b.zone * interval '1 day'",
        "b.id * 20 - $1 <= s.id AND s.price > b.zone / 3.0",
        "s.id > b.id AND s.kind <> left('ab', b.zone % 3)",
        "s.id > b.id AND (b.zone = 0 OR s.qty < 40 / b.zone)",
        "s.id > b.id + 1 AND EXISTS (SELECT FROM zones z WHERE z.id > s.qty + b.zone AND z.id < b.zone * 2 LIMIT 1)",
    ] {
        let latest = LATEST.replace("ORDER", &format!("AND {bound} ORDER"));
        let sql =
            format!("SELECT b.id, (SELECT s.id {latest} LIMIT 1) FROM buyers b WHERE b.id BETWEEN $1 AND $1 + 30");
        assert_eq!(pair.compare_prepared(&sql, &[&["1"], &["1"], &["200"], &["1490"]]), 3, "{sql}");
        pair.compare(&sql.replace("$1", "9"));
    }
    let guarded = LATEST.replace("ORDER", "AND CASE WHEN b.zone <> 0 THEN s.qty < 40 / b.zone END ORDER");
    pair.compare(&format!("SELECT b.id, (SELECT s.id {guarded} LIMIT 1) FROM buyers b WHERE b.id < 30"));
}
