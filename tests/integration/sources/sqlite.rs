//! SQLite files as applications write them. A pushed answer and a cached one agree, or both are errors.

use postgres::Client;

use super::{linked, openquery};
use crate::rig::{Fails, Linkwire, Source, Sql};

fn filled(sql: &str) -> (Source, Linkwire, Client) {
    let source = Source::sqlite();
    source.run(sql);
    let (linkwire, db) = linked(&source);
    (source, linkwire, db)
}

/// Each query has its rows on `s...t`, with and without pushdown, and on a cache of it.
fn check(db: &mut Client, cases: &[(&str, &[&str])]) {
    db.run("CREATE CACHED TABLE c WITH (refresh = 'manual') AS SELECT * FROM s...t");
    for (query, rows) in cases {
        for (table, pushdown) in [("s...t", "on"), ("s...t", "off"), ("c", "on")] {
            let query = format!("SET linkwire.pushdown = {pushdown}; {}", query.replace("{t}", table));
            assert_eq!(db.rows(&query), *rows, "{query}");
        }
    }
}

#[test]
fn one_moment_in_every_form_is_one_value() {
    let (_source, _linkwire, mut db) = filled(
        "CREATE TABLE t (seen datetime); CREATE INDEX by_seen ON t (seen); INSERT INTO t VALUES (1714978800),
         (1714978800000), (1714978800000000), (1714978800000000000), (julianday('2024-05-06 07:00')), ('2024-05-06T07:00Z'),
         ('2024-05-06 09:00:00+02:00'), ('2024-05-05 23:00:00 -0800 PST'), ('2024-05-06 07:00:00 +0000 UTC m=+0.5'), ('')",
    );
    check(
        &mut db,
        &[
            ("SELECT seen, count(*) FROM {t} GROUP BY 1 ORDER BY 1", &["2024-05-06 07:00:00|9", "NULL|1"]),
            ("SELECT count(*) FROM {t} WHERE seen = '2024-05-06 07:00'", &["9"]),
            ("SELECT count(*) FROM {t} WHERE seen >= '2024-05-06' AND seen < '2024-05-06 08:00'", &["9"]),
            ("SELECT count(*) FROM {t} WHERE seen < '2024-05-06' OR seen IS NULL", &["1"]),
            ("SELECT min(seen), max(seen::date) FROM {t}", &["2024-05-06 07:00:00|2024-05-06"]),
        ],
    );
}

#[test]
fn an_empty_text_in_a_number_column_is_null() {
    let (_source, _linkwire, mut db) = filled(
        "CREATE TABLE t (n integer NOT NULL, price decimal(6,2), ratio real); CREATE INDEX by_n ON t (n);
         INSERT INTO t VALUES (5, 1.5, 0.5), ('', '', '')",
    );
    check(
        &mut db,
        &[
            ("SELECT count(n), max(n), sum(price), avg(ratio) FROM {t}", &["1|5|1.50|0.5"]),
            ("SELECT n FROM {t} WHERE n > 1", &["5"]),
            ("SELECT count(*) FROM {t} WHERE n IS NULL AND price IS NULL", &["1"]),
        ],
    );
}

#[test]
fn bytes_in_a_text_column_are_the_text_that_they_spell() {
    let (_source, _linkwire, mut db) = filled(
        "CREATE TABLE t (word text); CREATE INDEX by_word ON t (word); INSERT INTO t VALUES (x'616263'), ('abc'), ('b')",
    );
    check(
        &mut db,
        &[
            ("SELECT word, count(*) FROM {t} GROUP BY 1 ORDER BY 1", &["abc|2", "b|1"]),
            ("SELECT count(*) FROM {t} WHERE word = 'abc'", &["2"]),
            ("SELECT count(*) FROM {t} WHERE word LIKE 'ab%' AND word < 'b'", &["2"]),
        ],
    );
}

#[test]
fn a_value_with_no_sure_meaning_is_an_error_wherever_it_is_compared() {
    for (ty, value, test, state) in [
        ("datetime", "'05/06/2024'", "> '2020-01-01'", "22007"),
        ("date", "20240506", "< '2030-01-01'", "22007"),
        ("integer", "'n/a'", "< 5", "22P02"),
    ] {
        let (_source, _linkwire, mut db) = filled(&format!("CREATE TABLE t (v {ty}); INSERT INTO t VALUES ({value})"));
        db.fails(&format!("SELECT count(*) FROM s...t WHERE v {test}"), state, "");
        db.fails("CREATE CACHED TABLE c AS SELECT * FROM s...t", state, "column \"v\"");
    }
}

#[test]
fn an_applications_own_collation_is_never_guessed_at() {
    let source = Source::sqlite();
    let application = rusqlite::Connection::open(&source.url).unwrap();
    application.create_collation("backwards", |one, other| other.cmp(one)).unwrap();
    let table = "CREATE TABLE t (id int, name text COLLATE backwards); CREATE INDEX by_name ON t (name);
        INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')";
    application.execute_batch(table).unwrap();
    let (_linkwire, mut db) = linked(&source);
    check(
        &mut db,
        &[
            ("SELECT id FROM {t} WHERE name = 'a'", &["1"]),
            ("SELECT name FROM {t} WHERE name > 'a' ORDER BY name LIMIT 1", &["b"]),
            ("SELECT min(a.name), count(DISTINCT b.name) FROM {t} a JOIN {t} b USING (name)", &["a|3"]),
        ],
    );
    db.fails(&openquery("SELECT id FROM t WHERE name > 'a'"), "42704", "backwards");
}

#[test]
fn a_view_on_a_view_keeps_its_types() {
    let (_source, _linkwire, mut db) = filled(
        "CREATE TABLE line (sale integer, price real); INSERT INTO line VALUES (1, 95.5), (2, 700.5), (2, 800);
         CREATE VIEW totals AS SELECT sale, sum(price) AS total, count(*) AS lines FROM line GROUP BY sale;
         CREATE VIEW t AS SELECT * FROM (SELECT total, lines + 9 AS more FROM totals)",
    );
    check(&mut db, &[("SELECT max(total), max(more) FROM {t}", &["1500.5|11"])]);
}

#[test]
fn a_file_that_is_copied_over_is_read_anew() {
    let edition = |sql: &str| {
        let source = Source::sqlite();
        source.run(&format!("PRAGMA journal_mode = DELETE; {sql}"));
        source
    };
    let source = edition("CREATE TABLE t (word text); INSERT INTO t VALUES ('old')");
    let (_linkwire, mut db) = linked(&source);
    assert_eq!(db.row("SELECT * FROM s...t"), "old");
    for (next, row) in
        [("t (word text); INSERT INTO t VALUES ('new')", "new"), ("t (a, b); INSERT INTO t VALUES (1, 2)", "1|2")]
    {
        std::fs::copy(&edition(&format!("CREATE TABLE {next}")).url, &source.url).unwrap();
        assert_eq!(db.row("SELECT * FROM s...t"), row);
    }
}

#[test]
fn an_index_finds_dates_without_their_zeros_and_numbers_in_bytes() {
    let (_source, _linkwire, mut db) = filled(
        "CREATE TABLE t (n integer, seen datetime); CREATE INDEX by_n ON t (n); CREATE INDEX by_seen ON t (seen);
         INSERT INTO t VALUES (1, '2024-5-6 1:02:03'), (CAST('1' AS blob), '2024-10-06 01:02:03'), (3, '2024-1-15 09:00'),
         (4, '2024-06-1 00:00')",
    );
    check(
        &mut db,
        &[
            ("SELECT n FROM {t} WHERE seen < '2024-06-02' ORDER BY 1", &["1", "3", "4"]),
            ("SELECT n FROM {t} WHERE seen = '2024-01-15 09:00'", &["3"]),
            ("SELECT count(*) FROM {t} WHERE n = 1", &["2"]),
        ],
    );
}
