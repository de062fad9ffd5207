//! `/healthz`, `/readyz` and `/metrics`.

use super::{HTTP, ask};
use crate::rig::{Fails, Linkwire, PASSWORD, Source, Sql};

fn metric(linkwire: &Linkwire, series: &str) -> f64 {
    let (_, text) = ask(linkwire, "GET /metrics", None);
    let value = text.lines().find_map(|line| line.strip_prefix(&format!("linkwire_{series} ")));
    value.unwrap_or_else(|| panic!("no {series} in\n{text}")).parse().unwrap()
}

#[test]
fn http_is_off_unless_asked_for_and_changes_nothing() {
    assert!(!Linkwire::start().log().contains("http://"));
    let linkwire = Linkwire::with_config(HTTP);
    let statuses = ["GET /healthz", "HEAD /readyz", "GET /metrics", "GET /other", "POST /", "DELETE /metrics"];
    assert_eq!(statuses.map(|line| ask(&linkwire, line, None).0), [200, 200, 200, 404, 405, 405]);
}

#[test]
fn metrics_follow_queries_sources_and_loads() {
    let (linkwire, source) = (Linkwire::with_config(HTTP), Source::postgres());
    source.run("CREATE TABLE t AS SELECT generate_series(1, 500) AS id");
    let ((relay, link), mut db) = (source.link_by_relay("shop"), linkwire.connect());
    db.run(&link);
    db.run("CREATE CACHED TABLE \"a\"\"b\\\" WITH (refresh = 'manual') AS SELECT * FROM shop...t");
    let table = r#"{schema="public",table="a\"b\\"}"#;
    assert_eq!(metric(&linkwire, &format!("cache_rows{table}")), 500.0);
    assert!(metric(&linkwire, &format!("cache_age_seconds{table}")) > 0.0);

    let series =
        ["query_duration_seconds_count", "source_rows_total{server=\"shop\"}", "source_bytes_total{server=\"shop\"}"];
    let before = series.map(|series| metric(&linkwire, series));
    db.run("SELECT id FROM shop...t WHERE id <= 100");
    db.query("SELECT 1", &[]).unwrap();
    let after = series.map(|series| metric(&linkwire, series));
    assert_eq!([0, 1, 2].map(|at| after[at] - before[at]), [2.0, 100.0, 400.0]);
    assert_eq!(metric(&linkwire, "pool_connections_max{server=\"shop\"}"), 16.0);
    assert_eq!(metric(&linkwire, "connections"), 1.0);

    relay.down();
    db.try_rows("REFRESH CACHED TABLE \"a\"\"b\\\"").unwrap_err();
    let counted =
        [&format!("cache_load_failures_total{table}"), &format!("cache_failing{table}"), "query_errors_total"];
    assert_eq!(counted.map(|series| metric(&linkwire, series)), [1.0; 3]);
    assert_eq!(ask(&linkwire, "GET /readyz", None).0, 200);
    assert!(!ask(&linkwire, "GET /metrics", None).1.contains(PASSWORD));
}
