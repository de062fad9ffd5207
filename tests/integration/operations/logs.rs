//! JSON logs and the slow-query log.

use serde_json::Value;

use crate::rig::{Linkwire, Sql};

#[test]
fn slow_queries_are_logged_as_json_without_their_strings() {
    let linkwire = Linkwire::with_config("[log]\nformat = 'JSON'\nslow_query = '50ms'");
    let mut db = linkwire.connect();
    db.run("SELECT pg_sleep(0.06), 'hunter2' AS \"a\nb\" -- hunter2");
    db.query("SELECT pg_sleep($1)", &[&0.06]).unwrap();
    db.run("WAITFOR DELAY '00:00:00.06' EXEC ('CREATE USER ann PASSWORD ''hunter2''')");
    let log = linkwire.log();
    let entries = log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
    let slow: Vec<_> = entries.filter(|entry| entry["message"] == "slow query").collect();
    let statements: Vec<_> = slow.iter().map(|entry| entry["statement"].as_str().unwrap().trim()).collect();
    assert_eq!(
        statements,
        ["SELECT pg_sleep(0.06), '...' AS \"a\nb\"", "SELECT pg_sleep($1)", "WAITFOR DELAY '...' EXEC ('...')"]
    );
    assert!(slow.iter().all(|entry| entry["user"] == "admin" && entry["duration_ms"].as_u64() >= Some(50)));
    assert!(!log.contains("hunter2"));
}

#[test]
fn the_slow_query_log_can_be_turned_off() {
    let linkwire = Linkwire::with_config("[log]\nslow_query = 'off'");
    linkwire.connect().run("SELECT pg_sleep(1.1)");
    assert!(!linkwire.log().contains("slow query"));
}
