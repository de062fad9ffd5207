//! Each line of the SQL files here must give what PostgreSQL gives: names, types, rows or SQLSTATE.

use crate::rig::{Answer, Linkwire, Source, Sql, is_ordered};

fn agrees_with_postgres(queries: &str) {
    let source = Source::oracle();
    source.run(include_str!("fixture.sql"));
    let linkwire = Linkwire::start();
    let (mut db, mut postgres) = (linkwire.connect(), source.client());
    db.run(&source.link("pg"));
    for table in ["dept", "staff"] {
        db.run(&format!("CREATE CACHED TABLE {table} WITH (refresh = 'manual') AS SELECT * FROM pg...{table}"));
    }
    let mut differences = Vec::new();
    for query in queries.lines().filter(|line| !line.starts_with("--")) {
        let expected = Answer::of(&mut postgres, query);
        for (use_cache, pushdown) in [("on", "on"), ("off", "on"), ("off", "off")] {
            db.run(&format!("SET linkwire.use_cache = {use_cache}; SET linkwire.pushdown = {pushdown}"));
            if let Some(difference) = Answer::of(&mut db, query).difference(&expected, is_ordered(query)) {
                differences
                    .push(format!("{query}\n  with use_cache {use_cache} and pushdown {pushdown}: {difference}"));
                break;
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn selects_groups_windows_and_set_operations() {
    agrees_with_postgres(include_str!("select.sql"));
}

#[test]
fn joins_subqueries_and_with_queries() {
    agrees_with_postgres(include_str!("joins.sql"));
}
