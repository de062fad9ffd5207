//! `verify = 'auto'`, `linkwire.max_staleness`, and cached tables that follow others, on polled tables.

use std::thread;

use super::{BY_STAMP, Bench, SALE};
use crate::rig::{Fails, Source, Sql, eventually};

fn filled(source: Source) -> Bench {
    let bench = Bench::new(source, SALE);
    bench.fill(3, "{n}, 0, {now}");
    bench
}

#[test]
fn a_refresh_by_hand_leaves_the_sources_rows() {
    for mut bench in Bench::all(SALE) {
        bench.fill(3, "{n}, 0, {now}");
        bench.cache(&format!("{BY_STAMP}, verify = 'auto'"), "SELECT * FROM {t}");
        assert_eq!(
            bench.after("DELETE FROM {t} WHERE id = 1; UPDATE {t} SET amount = 5, changed = '2001-01-01' WHERE id = 2"),
            ["2|5", "3|0"]
        );
        assert_eq!(bench.last_load(), "INCREMENTAL|SUCCESS|0|1|1");
    }
}

#[test]
fn by_default_a_delete_leaves_with_a_scheduled_refresh_and_a_dropped_table_is_an_error() {
    for source in [Source::postgres(), Source::mysql()] {
        let mut bench = filled(source);
        let query = format!("SELECT * FROM src...{}", bench.table);
        bench.db.run(&format!("CREATE CACHED TABLE c WITH ({BY_STAMP}, refresh = '50ms') AS {query}"));
        bench.write("DELETE FROM {t} WHERE id < 3");
        eventually(|| bench.cached(), ["3|0"]);
        bench.write("DROP TABLE {t}");
        eventually(|| bench.status("last_error LIKE '%does not exist%'"), "t");
        assert_eq!(bench.cached(), ["3|0"]);
    }
}

#[test]
fn a_costly_table_is_verified_only_when_its_source_counts_a_delete() {
    let mut bench = filled(Source::postgres());
    // One slow table uses up the time that its source has for verifications.
    bench.write("CREATE FUNCTION slow(n int) RETURNS int LANGUAGE sql AS 'SELECT n FROM pg_sleep(0.7)'");
    bench.write("CREATE VIEW slow AS SELECT id, slow(amount) AS amount, changed FROM {t}");
    bench.db.run(&bench.statement("costly", &format!("{BY_STAMP}, primary_key = 'id'"), "SELECT * FROM src...slow"));
    bench.cache(&format!("{BY_STAMP}, refresh = '50ms', verify = 'auto'"), "SELECT * FROM {t}");
    eventually(|| bench.status("batch_id > 5"), "t");
    assert_eq!(bench.status("verified_at < refreshed_at"), "t");
    bench.write("DELETE FROM {t} WHERE id < 3");
    eventually(|| bench.cached(), ["3|0"]);
}

#[test]
fn a_read_brings_a_table_up_to_the_age_that_it_asks_for() {
    let mut bench = filled(Source::postgres());
    bench.cache("", "SELECT * FROM {t}");
    bench.write("DELETE FROM {t} WHERE id = 1");
    bench.db.run("SET linkwire.max_staleness = '1h'");
    assert_eq!(bench.cached().len(), 3);
    bench.db.run("SET linkwire.max_staleness = 0");
    bench.db.prepare("SELECT * FROM c").unwrap();
    assert_eq!(bench.status("batch_id"), "1");
    for rows in [2, 1, 0] {
        assert_eq!(bench.db.rows("SELECT * FROM c WHERE id > 0").len(), rows);
        bench.write(&format!("DELETE FROM {{t}} WHERE id = {}", 4 - rows));
    }
    bench.db.fails("SET linkwire.max_staleness = 5", "22023", "such as '5s'");
    bench.relay().down();
    bench.db.fails("SELECT * FROM c", "08001", "cannot connect");
}

#[test]
fn readers_share_a_load() {
    let mut bench = filled(Source::postgres());
    bench.cache("", "SELECT * FROM {t}");
    let mut lock = bench.source.connect();
    lock.run(&bench.at_source("BEGIN; LOCK {t}; DELETE FROM {t}"));
    let read = |mut db: postgres::Client| {
        thread::spawn(move || db.row("SET linkwire.max_staleness = 0; SELECT count(*) FROM c"))
    };
    let readers: Vec<_> = (0..8).map(|_| read(bench.linkwire.connect())).collect();
    eventually(|| bench.db.row("SELECT count(*) FROM pg_stat_activity WHERE state = 'active'"), "9");
    lock.run("COMMIT");
    readers.into_iter().for_each(|reader| assert_eq!(reader.join().unwrap(), "0"));
    assert_eq!(bench.status("batch_id <= 4"), "t");
}

#[test]
fn where_no_load_can_promise_enough_the_source_is_read() {
    let mut bench = filled(Source::postgres());
    bench.cache(BY_STAMP, "SELECT * FROM {t}");
    bench.db.run("CREATE CACHED TABLE total WITH (refresh = 'manual') AS SELECT count(*) FROM c");
    bench.db.run(&bench.statement("whole", "", "SELECT * FROM {t}"));
    bench.write("DELETE FROM {t} WHERE id = 1");
    bench.db.run("SET linkwire.max_staleness = 0");
    assert_eq!(bench.db.row("SELECT (SELECT count(*) FROM c), * FROM total"), "2|2");
    assert_eq!(bench.db.row("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM whole"), "2");
    bench.write("DELETE FROM {t} WHERE id = 2");
    assert_eq!(bench.db.row("SELECT count(*) FROM whole; COMMIT"), "2");
    assert_eq!(bench.db.row("SELECT max(batch_id) FROM linkwire.caches"), "1");
}

#[test]
fn a_table_follows_the_cached_tables_that_it_reads_unless_it_is_refreshed_by_hand() {
    let mut bench = filled(Source::postgres());
    bench.cache("", "SELECT * FROM {t}");
    bench.db.run(&format!("CREATE CACHED TABLE copy WITH ({BY_STAMP}, refresh = '1h') AS SELECT * FROM c"));
    bench.db.run("CREATE CACHED TABLE total AS SELECT count(*) FROM copy");
    bench.db.run("CREATE CACHED TABLE by_hand WITH (refresh = 'manual') AS SELECT count(*) FROM c");
    bench.after("DELETE FROM {t} WHERE id = 1");
    eventually(|| bench.db.row("SELECT * FROM total, by_hand"), "2|3");
}
