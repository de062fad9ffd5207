//! Loads that are blocked at their source.

use super::Bench;
use crate::rig::{Source, Sql, eventually};

#[test]
fn blocked_loads_give_way_leave_their_tables_stale_and_are_tried_again() {
    let mut bench = Bench::new(Source::postgres(), "id int");
    bench.write("CREATE TABLE free (id int)");
    for (name, table) in [("b", "{t}"), ("c", "{t}"), ("d", "src...free")] {
        bench.db.run(&bench.statement(name, "refresh = '200ms'", &format!("SELECT * FROM {table}")));
    }
    let mut locker = bench.source.client();
    locker.run(&bench.at_source("BEGIN; LOCK TABLE {t}"));
    let blocked =
        "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()";
    eventually(|| bench.source.rows(blocked), ["2"]);
    bench.write("INSERT INTO free VALUES (1)");
    eventually(|| bench.db.rows("TABLE d"), ["1"]);

    eventually(|| bench.status("state"), "stale");
    let (mut reader, notices) = bench.linkwire.connect_with_notices();
    reader.run("TABLE c");
    assert!(notices.take().contains("stale"));

    let stalls = "SELECT count(DISTINCT table_name) FROM linkwire.control_table WHERE error LIKE '%no progress%'";
    eventually(|| bench.db.row(stalls), "2");
    locker.run(&bench.at_source("INSERT INTO {t} VALUES (7); COMMIT"));
    eventually(|| bench.db.rows("TABLE c"), ["7"]);
    eventually(|| bench.status("state <> 'stale'"), "t");
}
