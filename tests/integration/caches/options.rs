//! Modes, profiles, hooks, staleness, `ALTER`, the views, and memory.

use super::{BY_STAMP, Bench, SALE};
use crate::rig::{Fails, Kind, Source, Sql, eventually};

const ALL: &str = "SELECT * FROM {t}";

fn one_sale(config: &str) -> Bench {
    let bench = Bench::with_config(Source::sqlite(), SALE, config);
    bench.write("INSERT INTO {t} VALUES (1, 10, {now})");
    bench
}

#[test]
fn single_reloads_whole_and_counts_what_changed() {
    let mut bench = one_sale("");
    bench.write("INSERT INTO {t} VALUES (2, 20, NULL), (3, 30, NULL)");
    bench.cache("", ALL);
    let change =
        "DELETE FROM {t} WHERE id = 1; UPDATE {t} SET amount = 21 WHERE id = 2; INSERT INTO {t} VALUES (4, 40, NULL)";
    assert_eq!(bench.after(change), ["2|21", "3|30", "4|40"]);
    assert_eq!(bench.last_load(), "FULL|SUCCESS|1|1|1");
    assert_eq!(bench.status("mode, state, row_count, watermark, next_refresh_at"), "single|ready|3|NULL|NULL");
}

#[test]
fn multi_keeps_its_last_loads_readable_across_a_restart() {
    let mut bench = one_sale("");
    bench.cache("mode = 'multi', versions = 3", ALL);
    for amount in 11..=13 {
        bench.after(&format!("UPDATE {{t}} SET amount = {amount}"));
    }
    bench.db.run("VERIFY CACHED TABLE c");
    bench.restart();
    let as_of = |batch| format!("SELECT amount FROM linkwire.as_of('c', {batch})");
    assert_eq!([2, 3, 4].map(|batch| bench.db.row(&as_of(batch))), ["11", "12", "13"]);
    bench.db.fails(&as_of(1), "42704", "Batches that can be read: 2, 3, 4");
    bench.db.run("ALTER CACHED TABLE c SET (mode = 'single')");
    bench.db.fails(&as_of(3), "42704", "not kept");
}

#[test]
fn mistaken_options_are_named() {
    let mut bench = one_sale("");
    for (options, state, words) in [
        ("refesh = '5s'", "22023", "Did you mean \"refresh\""),
        ("refresh = 'soon'", "22023", "cron line"),
        ("refresh = '0s'", "22023", "above zero"),
        ("verify = '0 0 31 2 *'", "22023", "\"verify\""),
        ("mode = 'double'", "22023", "incremental, single, multi"),
        ("mode = 'incremental'", "22023", "needs the option incremental_key"),
        ("mode = 'single', incremental_key = 'changed'", "22023", "no effect in mode 'single'"),
        ("versions = 3", "22023", "mode 'multi'"),
        ("mode = 'multi', versions = 0", "22023", "from 1 to"),
        ("incremental_key = 'changed', overlap = '5'", "22023", "give an interval"),
        ("incremental_key = 'id', overlap = '5m'", "22023", "give a number"),
        ("incremental_key = 'chnged'", "42703", "Did you mean \"changed\""),
        ("primary_key = 'id, id'", "42701", "twice"),
        ("before_refresh = 'SELEC 1'", "22023", "It must be SQL"),
        ("profile = 'nightly'", "42704", "profile \"nightly\" does not exist"),
        ("partition = 'id LIST (1)'", "22023", "\"partition\""),
        ("partition = 'di RANGE FOR VALUES (1)'", "42703", "of the partitioning does not exist"),
        ("partition = 'id RANGE FOR VALUES (2, 1, 2)'", "42P17", "given twice"),
        ("partition = 'id RANGE FOR VALUES (''one'')'", "22P02", "a partition's boundary"),
        ("distribution = 'RANDOM'", "22023", "HASH(column), ROUND_ROBIN, REPLICATE"),
        ("distribution = 'HASH(di)'", "42703", "of the distribution does not exist"),
    ] {
        bench.refuses(options, ALL, state, words);
    }
    bench.cache("", ALL);
    bench.db.fails(&bench.statement("c", "", ALL), "42P07", "already exists");
}

#[test]
fn options_come_from_the_table_then_its_profile_then_the_default() {
    let config = "[profiles.default]\nrefresh = '2h'\nverify = '3h'\noverlap = '5m'\n[profiles.kept]\nmode = 'multi'\nverify = '4h'";
    let mut bench = one_sale(config);
    let table = format!("src...{}", bench.table);
    for (name, options) in [
        ("a", "log = 'on'"),
        ("b", "profile = 'kept'"),
        ("c", "profile = 'kept', incremental_key = 'id', verify = '5h'"),
    ] {
        bench.db.run(&format!("CREATE CACHED TABLE {name} WITH ({options}) AS SELECT * FROM {table}"));
    }
    let schedule =
        "SELECT mode, next_refresh_at - refreshed_at, next_verify_at - verified_at FROM linkwire.caches ORDER BY name";
    let expected = ["single|02:00:00|03:00:00", "multi|02:00:00|04:00:00", "incremental|02:00:00|05:00:00"];
    assert_eq!(bench.db.rows(schedule), expected);
}

#[test]
fn hooks_run_around_a_load_and_their_failures_show() {
    let mut bench = one_sale("");
    bench.db.run(&bench.statement("upstream", "", ALL));
    let hooks = "before_refresh = 'REFRESH CACHED TABLE upstream'";
    bench.cache(hooks, "SELECT * FROM upstream");
    bench.db.run(&bench.statement("downstream", "", "SELECT sum(amount) FROM c"));
    bench.db.run("ALTER CACHED TABLE c SET (after_refresh = 'REFRESH CACHED TABLE downstream')");
    assert_eq!(bench.after("UPDATE {t} SET amount = 11"), ["1|11"]);
    assert_eq!(bench.db.row("SELECT * FROM downstream"), "11");

    bench.db.run("ALTER CACHED TABLE downstream SET (before_refresh = 'REFRESH CACHED TABLE c')");
    bench.db.fails("REFRESH CACHED TABLE c", "40P01", "the load is committed: after_refresh failed");
    bench.db.run("ALTER CACHED TABLE c SET (before_refresh = 'SELECT 1 / 0')");
    bench.write("UPDATE {t} SET amount = 12");
    bench.db.fails("REFRESH CACHED TABLE c", "22012", "before_refresh failed");
    assert_eq!((bench.cached(), bench.last_load()), (vec!["1|11".into()], "FULL|FAILED|0|0|0".into()));
    bench.refuses("after_refresh = 'SELECT 1 / 0'", ALL, "22012", "after_refresh failed");
}

#[test]
fn the_log_switch_silences_a_tables_loads() {
    let mut bench = one_sale("");
    bench.db.run(&bench.statement("quiet_one", "log = 'off'", ALL));
    bench.db.run(&bench.statement("loud_one", "", ALL));
    let log = bench.linkwire.log();
    assert!(log.contains("loud_one") && !log.contains("quiet_one"), "{log}");
}

#[test]
fn alter_changes_what_is_loaded_wholly_or_not_at_all() {
    let mut bench = one_sale("");
    bench.write("INSERT INTO {t} VALUES (2, 10, {now})");
    bench.cache("", ALL);
    bench.db.fails("ALTER CACHED TABLE c SET (incremental_key = 'changed', primary_key = 'amount')", "23505", "unique");
    assert_eq!(bench.status("mode"), "single");
    bench.db.run("ALTER CACHED TABLE c SET (incremental_key = 'changed')");
    bench.db.fails("ALTER CACHED TABLE c SET (overlap = '7')", "22023", "overlap");
    bench.restart();
    bench.after("UPDATE {t} SET amount = 11 WHERE id = 1");
    assert_eq!(bench.last_load(), "INCREMENTAL|SUCCESS|0|1|0");
    bench.db.run("ALTER CACHED TABLE c SET (mode = 'single', refresh = '50ms')");
    bench.write("DELETE FROM {t} WHERE id = 1");
    eventually(|| bench.cached(), ["2|10"]);
}

#[test]
fn a_stale_table_warns_reads_its_source_or_fails() {
    let mut bench = one_sale("");
    bench.cache("max_staleness = '1h', on_stale = 'error'", ALL);
    bench.write("UPDATE {t} SET amount = 11");
    assert_eq!(bench.cached(), ["1|10"]);
    bench.db.run("ALTER CACHED TABLE c SET (max_staleness = '0s')");
    bench.db.fails("SELECT * FROM c", "55000", "is stale");
    assert_eq!(bench.status("state"), "stale");
    bench.db.run("ALTER CACHED TABLE c SET (on_stale = 'source')");
    assert_eq!(bench.cached(), ["1|11"]);
    bench.db.run("ALTER CACHED TABLE c SET (on_stale = 'warn')");
    let (mut db, notices) = bench.linkwire.connect_with_notices();
    assert_eq!(db.row("SELECT amount FROM c"), "10");
    assert!(notices.take().contains("WARNING: cached table \"c\" is stale"));
    assert_eq!(db.row("SET linkwire.use_cache = off; SELECT amount FROM c"), "11");
}

#[test]
fn the_query_keeps_the_time_zone_that_it_was_created_under() {
    let mut bench = Bench::new(Source::postgres(), "id int PRIMARY KEY, sold timestamptz");
    bench.write("INSERT INTO {t} VALUES (1, '2024-05-01 20:00+00')");
    bench.db.run("SET TimeZone = 'Asia/Tokyo'");
    bench.cache("", "SELECT id, sold::date FROM {t}");
    bench.restart();
    assert_eq!(bench.after("UPDATE {t} SET id = 2"), ["2|2024-05-02"]);
}

#[test]
fn columns_show_their_origin_and_native_type() {
    for source in [Source::sqlite()].into_iter().chain(Source::sqlserver()) {
        let integer = if source.kind == Kind::Sqlite { "bigint" } else { "integer" };
        let mut bench = Bench::new(source, "id int PRIMARY KEY, wide nvarchar(40), narrow varchar(40)");
        bench.db.run(&bench.statement("first", "", "SELECT id, wide AS renamed, narrow, id + id AS twice FROM {t}"));
        bench.cache("", "SELECT * FROM first");
        let columns = bench.db.rows(
            "SELECT column_name, native_type, source_server, source_column, in_primary_key FROM linkwire.columns
             WHERE table_name = 'c' ORDER BY ordinal_position",
        );
        let expected = [
            "id|int|src|id|t",
            "renamed|nvarchar(40)|src|wide|f",
            "narrow|varchar(40)|src|narrow|f",
            "twice|NULL|NULL|NULL|f",
        ];
        assert_eq!(columns, expected);
        assert_eq!(bench.db.row("SELECT DISTINCT data_type FROM linkwire.columns WHERE column_name = 'id'"), integer);
    }
}

#[test]
fn a_key_is_looked_up_in_the_index() {
    let mut bench = Bench::new(Source::postgres(), "shop text, id int, amount int, PRIMARY KEY (shop, id)");
    bench.fill(100, "'s' || {n} % 2, {n} / 2, {n}");
    bench.cache("", ALL);
    bench.after("UPDATE {t} SET amount = -amount WHERE id = 3; DELETE FROM {t} WHERE amount = 8");
    let lookup = "SELECT amount FROM c WHERE shop IN ('s0', 's1', 's1') AND id IN (3, 4, 3, 900, 901) ORDER BY 1";
    assert_eq!(bench.db.rows(lookup), ["-7", "-6", "9"]);
    assert_eq!(bench.db.row("SELECT count(*) FROM c WHERE shop = 's1' AND id = 4"), "1");
    assert_eq!(bench.db.row("SELECT count(*) FROM c WHERE id = 5"), "2");
    let plan = bench.db.rows(&format!("EXPLAIN ANALYZE {lookup}")).join("\n");
    assert!(plan.contains("key lookup"), "{plan}");
}

#[test]
fn a_load_past_the_memory_budget_fails_and_gives_its_memory_back() {
    let mut bench =
        Bench::with_config(Source::postgres(), "id int PRIMARY KEY, note text", "[limits]\ncache_memory = '2MB'");
    bench.fill(1000, "{n}, repeat('x', 1200)");
    let brief = "durability = 'schema_only'";
    bench.cache(brief, ALL);
    bench.refuses(brief, ALL, "53200", "limits.cache_memory");
    // Unchanged rows are shared, so a reload needs no room for a second copy.
    bench.db.run("REFRESH CACHED TABLE c");
    bench.write("UPDATE {t} SET note = repeat('y', 3000)");
    bench.db.fails("REFRESH CACHED TABLE c", "53200", "memory budget");
    assert_eq!(bench.db.row("SELECT count(*), max(length(note)) FROM c"), "1000|1200");
    bench.db.run("DROP CACHED TABLE c");
    bench.cache(brief, "SELECT * FROM {t} WHERE id <= 500");
}

#[test]
fn endless_updates_keep_memory_segments_and_files_bounded() {
    let mut bench = Bench::new(Source::sqlite(), "id int PRIMARY KEY, amount int, changed bigint");
    bench.fill(2000, "{n}, 0, -{n}");
    bench.cache(&format!("{BY_STAMP}, overlap = '0'"), ALL);
    let loaded: usize = bench.status("bytes").parse().unwrap();
    assert!(loaded <= 2000 * 24 * 3 / 2);
    // First so few that the first segment's log of deletions grows long, then enough to rewrite it.
    for (round, share) in (1..).zip([1000; 70].into_iter().chain([10; 30])) {
        bench.write(&format!(
            "UPDATE {{t}} SET amount = {round}, changed = {round} WHERE id % {share} = {round} % {share}"
        ));
        bench.db.run("REFRESH CACHED TABLE c");
        if round == 70 {
            bench.restart();
            assert_eq!(bench.last_load(), "INCREMENTAL|SUCCESS|0|2|0");
            bench.assert_equals_source();
        }
    }
    eventually(|| bench.status(&format!("segments <= 6, bytes <= {}", loaded * 3 / 2)), "t|t");
    eventually(
        || super::durability::segment_files(&bench.linkwire).len().to_string() == bench.status("segments"),
        true,
    );
    bench.restart();
    bench.assert_equals_source();
}
