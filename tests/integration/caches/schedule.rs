//! Loads in the background: intervals, cron lines, retries, the cap per source, progress and cancelling.

use std::collections::BTreeSet;
use std::{fs, thread};

use postgres::NoTls;

use super::{BY_STAMP, Bench, SALE};
use crate::rig::{Connection, Fails, Source, Sql, eventually, retry};

/// A query whose load waits for as long as a test holds the [`gate`].
fn gated(bench: &Bench) -> String {
    bench.write("CREATE OR REPLACE VIEW gated AS SELECT * FROM {t} WHERE pg_advisory_xact_lock_shared(1)::text = ''");
    "SELECT * FROM src...gated".into()
}

pub fn gated_sale(options: &str) -> Bench {
    let mut bench = Bench::new(Source::postgres(), SALE);
    bench.write("INSERT INTO {t} VALUES (1, 10, {now})");
    bench.cache(options, &gated(&bench));
    bench
}

pub fn gate(bench: &Bench) -> Connection {
    let mut holder = bench.source.connect();
    holder.run("SELECT pg_advisory_lock(1)");
    holder
}

/// How many statements wait at the gate.
pub fn waiting(bench: &Bench) -> String {
    let query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
    bench.source.connect().row(query)
}

#[test]
fn intervals_and_cron_lines_load_and_verify() {
    let mut bench = Bench::new(Source::sqlite(), SALE);
    bench.cache(&format!("{BY_STAMP}, refresh = '50ms'"), "SELECT * FROM {t}");
    bench.write("INSERT INTO {t} VALUES (1, 10, {now}), (2, 20, {now})");
    eventually(|| bench.cached(), ["1|10", "2|20"]);
    bench.db.run("ALTER CACHED TABLE c SET (refresh = '30 2 * * *', verify = '* * * * * *')");
    assert_eq!(bench.status("next_refresh_at::time"), "02:30:00");
    bench.write("DELETE FROM {t} WHERE id = 1");
    eventually(|| bench.cached(), ["2|20"]);
}

#[test]
#[cfg(target_os = "linux")]
fn the_threads_of_loads_give_way_but_do_not_sink() {
    let mut bench = Bench::new(Source::sqlite(), SALE);
    bench.cache(BY_STAMP, "SELECT * FROM {t}");
    (0..10).for_each(|_| bench.db.run("REFRESH CACHED TABLE c"));
    let niceness_of = |name: &str| -> BTreeSet<i32> {
        let threads = fs::read_dir(format!("/proc/{}/task", bench.linkwire.pid())).unwrap();
        let stats = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("stat")).ok());
        stats.filter_map(|stat| stat.split_once(&format!("({name}) "))?.1.split(' ').nth(16)?.parse().ok()).collect()
    };
    let lowered = (niceness_of("linkwire").first().unwrap() + 5).min(19);
    eventually(|| niceness_of("loads"), BTreeSet::from([lowered]));
}

#[test]
fn an_outage_is_recorded_and_retried_while_readers_keep_the_last_load() {
    let mut bench = Bench::new(Source::mysql(), SALE);
    bench.write("INSERT INTO {t} VALUES (1, 10, {now})");
    bench.cache(&format!("{BY_STAMP}, refresh = '1h'"), "SELECT * FROM {t}");
    bench.write("INSERT INTO {t} VALUES (2, 20, {now})");
    bench.relay().down();
    assert!(bench.db.try_rows("REFRESH CACHED TABLE c").unwrap_err().message().contains("linked server \"src\""));
    let failures = "SELECT count(*) >= 3 FROM linkwire.control_table WHERE status = 'FAILED' AND error LIKE '%src%'";
    eventually(|| bench.db.row(failures), "t");
    assert_eq!(bench.cached(), ["1|10"]);
    assert_eq!(bench.status("last_error IS NOT NULL, next_refresh_at < now() + interval '65s'"), "t|t");
    bench.relay().up();
    eventually(|| bench.status("state, row_count, last_error"), "ready|2|NULL");
}

#[test]
fn a_source_takes_only_so_many_loads_and_a_table_one() {
    let mut bench = Bench::with_config(Source::postgres(), SALE, "[limits]\nloads_per_server = 2");
    bench.write("INSERT INTO {t} VALUES (1, 10, {now})");
    for name in ["a", "b", "c", "d"] {
        bench.db.run(&bench.statement(name, "", &gated(&bench)));
    }
    let holder = gate(&bench);
    let clients = ["a", "a", "b", "c", "d"].map(|name| {
        let mut db = bench.linkwire.connect();
        thread::spawn(move || db.run(&format!("REFRESH CACHED TABLE {name}")))
    });
    eventually(|| waiting(&bench), "2");
    assert_eq!(bench.cached(), ["1|10"]);
    drop(holder);
    clients.into_iter().for_each(|client| client.join().unwrap());
    let overlaps = "SELECT max(n) <= 1, max(same) FROM (
        SELECT count(*) AS n, count(*) FILTER (WHERE a.table_name = b.table_name) AS same
        FROM linkwire.control_table a JOIN linkwire.control_table b ON a.sno < b.sno
        AND b.curr_etl_run_datetime < a.curr_etl_run_datetime + (a.duration_ms - 20) * interval '1 ms' GROUP BY b.sno) x";
    assert_eq!(bench.db.row(overlaps), "t|0");
}

#[test]
fn a_long_load_reports_progress_and_can_be_cancelled() {
    let mut bench = gated_sale("");
    let _holder = gate(&bench);
    for statement in ["REFRESH CACHED TABLE c".into(), bench.statement("second", "", "SELECT * FROM src...gated")] {
        let (mut db, notices) = bench.linkwire.connect_with_notices();
        let canceller = db.cancel_token();
        let client = thread::spawn(move || drop(db.fails(&statement, "57014", "cancel")));
        retry(|| notices.take().contains("rows read so far").then_some(()).ok_or("no notice"));
        assert_eq!(bench.db.row("SELECT count(*) FROM linkwire.control_table WHERE status = 'RUNNING'"), "1");
        canceller.cancel_query(NoTls).unwrap();
        client.join().unwrap();
        eventually(|| waiting(&bench), "0");
        eventually(|| bench.db.row("SELECT status FROM linkwire.control_table ORDER BY sno DESC LIMIT 1"), "FAILED");
    }
    eventually(|| bench.db.rows("SELECT name, row_count FROM linkwire.caches"), ["c|1"]);
}

#[test]
fn alter_and_drop_stop_a_scheduled_load() {
    let mut bench = gated_sale("refresh = '50ms'");
    let _holder = gate(&bench);
    for (stop, start) in [("ALTER CACHED TABLE c SET (refresh = 'manual')", true), ("DROP CACHED TABLE c", false)] {
        eventually(|| waiting(&bench), "1");
        assert_eq!(bench.status("state"), "loading");
        bench.db.run(stop);
        eventually(|| waiting(&bench), "0");
        if start {
            bench.db.run("ALTER CACHED TABLE c SET (refresh = '50ms')");
        }
    }
    assert_eq!(bench.db.row("SELECT count(*) FROM linkwire.control_table"), "0");
}

#[test]
fn old_control_rows_are_pruned() {
    let mut bench = Bench::new(Source::sqlite(), SALE);
    bench.cache("", "SELECT 1 AS one");
    bench.linkwire.kill();
    let catalog = rusqlite::Connection::open(bench.linkwire.data_folder().join("catalog.db")).unwrap();
    let many = "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 1500)
        INSERT INTO loads (table_id, batch_id, schema, name, source, load_type, status, started_at)
        SELECT table_id, i, schema, name, source, load_type, 'FAILED', started_at FROM loads, n";
    catalog.execute_batch(many).unwrap();
    drop(catalog);
    bench.restart();
    (0..2).for_each(|_| bench.db.run("REFRESH CACHED TABLE c"));
    assert_eq!(bench.db.row("SELECT count(*), max(batch_id) FROM linkwire.control_table"), "1000|1502");
}
