//! Window functions at sources: each call over each kind of key, beside PostgreSQL's answer.

use super::fixture::Fixture;
use super::{linked, numbers, remote_statement, traffic};
use crate::rig::{Kind, Source, Sql};

/// A total order ends in `id`, and `{}` is the key.
const CALLS: [&str; 17] = [
    "row_number() OVER (PARTITION BY {} ORDER BY id DESC)",
    "rank() OVER (ORDER BY {} DESC)",
    "dense_rank() OVER (PARTITION BY active ORDER BY {} NULLS FIRST)",
    "ntile(7) OVER (PARTITION BY owner_id ORDER BY {}, id)",
    "lag({}) OVER (ORDER BY id)",
    "lead({}, 3) OVER (PARTITION BY owner_id ORDER BY id)",
    "lag(qty, 2, -9) OVER (ORDER BY {}, id)",
    "count(*) OVER (PARTITION BY {})",
    "count({}) OVER ()",
    "count(*) FILTER (WHERE qty > 5) OVER (ORDER BY {} DESC, owner_id)",
    "sum(qty) OVER (PARTITION BY owner_id ORDER BY {})",
    "sum(big) OVER (PARTITION BY {})",
    "sum(price) OVER (ORDER BY {}, id ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)",
    "sum(qty) OVER (PARTITION BY {} ORDER BY id ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING)",
    "count({}) OVER (ORDER BY id ROWS BETWEEN 2 PRECEDING AND UNBOUNDED FOLLOWING)",
    "max(qty) OVER (ORDER BY {}, id ROWS UNBOUNDED PRECEDING)",
    "min(made) OVER (PARTITION BY {})",
];
const KEYS: [&str; 9] = ["qty", "big", "price", "weight", "name", "code", "active", "made", "stamp"];

#[test]
fn a_window_under_a_limit_gives_the_same_rows_at_any_source() {
    let oracle = Source::oracle();
    Fixture::Parts.load(&oracle);
    let mut postgres = oracle.client();
    for source in Source::all() {
        let (_linkwire, mut db) = linked(&source);
        Fixture::Parts.serve(&source, &mut db);
        for call in CALLS {
            for key in KEYS {
                let query = format!("SELECT id, {} FROM parts ORDER BY id LIMIT 100", call.replace("{}", key));
                assert_eq!(db.rows(&query), postgres.rows(&query), "{:?}: {query}", source.kind);
            }
            let query = format!("SELECT id, {} FROM parts ORDER BY id LIMIT 5", call.replace("{}", "qty"));
            let is_slow = source.kind == Kind::Mysql && call.starts_with('m');
            let is_inexact = source.kind == Kind::Sqlite && call.contains("price");
            let sent = remote_statement(&mut db, &query);
            assert_eq!(sent.contains(" OVER ("), !is_slow && !is_inexact, "{:?}: {sent}", source.kind);
        }
    }
}

#[test]
fn a_window_is_sent_only_if_fewer_rows_then_travel() {
    let source = Source::postgres();
    let (_linkwire, mut db) = linked(&source);
    Fixture::Parts.serve(&source, &mut db);
    let ranked = "(SELECT *, rank() OVER (ORDER BY qty DESC) AS place FROM parts) ranked";
    let changes = "(SELECT qty, lag(qty) OVER (ORDER BY id) AS before FROM parts) changes";
    for (query, rows) in [
        ("SELECT id, count(*) OVER () FROM parts LIMIT 3".to_owned(), Some(3)),
        (format!("SELECT count(*) FROM {changes} WHERE qty > before"), Some(1)),
        (format!("SELECT max(place) FROM {ranked}"), Some(1)),
        (format!("SELECT id, sum(qty) OVER (ORDER BY id) FROM {ranked} WHERE place = 0"), Some(0)),
        (format!("SELECT id, place FROM {ranked}"), None),
        (format!("SELECT id, place FROM {ranked} WHERE initcap(name) = place::text"), None),
        // These must be the first of the window's order, which a source does not promise.
        (format!("SELECT id, place FROM {ranked} LIMIT 3"), None),
    ] {
        let sent = remote_statement(&mut db, &query);
        assert_eq!(sent.matches(" OVER (").count(), usize::from(rows.is_some()), "{sent}");
        if let Some(rows) = rows {
            assert_eq!(traffic(&mut db, &query).1, [rows], "{query}");
        }
    }
    let page = "SELECT id, count(*) OVER () FROM (SELECT id FROM parts ORDER BY id DESC) sorted LIMIT 2";
    assert_eq!(db.rows(page), ["120|120", "119|120"]);
}

#[test]
fn a_joins_keys_are_not_sent_below_a_window() {
    let source = Source::postgres();
    let many = numbers(&source, 9000, "n int", "n");
    source.run(&format!("ANALYZE {many}"));
    let (_linkwire, mut db) = linked(&source);
    for filter in ["", "WHERE place > 5"] {
        let ranked = format!("SELECT * FROM (SELECT id, rank() OVER (ORDER BY n DESC) AS place FROM src...{many}) r");
        let query = format!("SELECT id, place FROM ({ranked} {filter}) r JOIN (VALUES (7), (8000)) k (id) USING (id)");
        assert_eq!(db.rows(&format!("{query} ORDER BY id")), ["7|8994", "8000|1001"]);
    }
}
