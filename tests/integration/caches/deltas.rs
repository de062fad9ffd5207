//! What a delta sees.

use super::{BY_STAMP, Bench, SALE};
use crate::rig::{Fails, Kind, Source, Sql, eventually};

const ALL: &str = "SELECT * FROM {t}";

#[test]
fn ties_null_stamps_and_future_rows_lose_nothing() {
    for mut bench in Bench::all(SALE) {
        bench.write("INSERT INTO {t} VALUES (1, 10, '2024-05-01 12:00:00'), (9, 90, '2024-01-01 00:00:00')");
        bench.cache(BY_STAMP, ALL);
        assert_eq!(bench.last_load(), "FULL|SUCCESS|2|0|0");
        assert_eq!(bench.after("INSERT INTO {t} VALUES (2, 20, '2024-05-01 12:00:00')"), ["1|10", "2|20", "9|90"]);
        assert_eq!(bench.last_load(), "INCREMENTAL|SUCCESS|1|0|0");

        bench.after("INSERT INTO {t} VALUES (3, 30, NULL), (4, 40, '2999-01-01 00:00:00')");
        assert_eq!(bench.status("watermark"), "2024-05-01 12:00:00");
        // The unstamped change to row 9 is outside the overlap, so it waits for verification.
        let rows = bench.after("UPDATE {t} SET amount = amount + 1; INSERT INTO {t} VALUES (5, 50, {now})");
        assert_eq!(rows, ["1|11", "2|21", "3|31", "4|41", "5|50", "9|90"]);
        assert_eq!(bench.last_load(), "INCREMENTAL|SUCCESS|1|4|0");
    }
}

#[test]
fn a_commit_that_is_late_by_less_than_the_overlap_arrives() {
    for source in [Source::postgres(), Source::mysql()] {
        let mut bench = Bench::new(source, SALE);
        bench.cache(&format!("{BY_STAMP}, overlap = '10m'"), ALL);
        let mut slow = bench.source.connect();
        slow.run(
            &bench.at_source(
                "BEGIN; INSERT INTO {t} VALUES (1, 10, '2024-05-01 11:50:00'), (2, 20, '2024-05-01 11:49:59')",
            ),
        );
        assert_eq!(bench.after("INSERT INTO {t} VALUES (3, 30, '2024-05-01 12:00:00')"), ["3|30"]);
        slow.run("COMMIT");
        bench.db.run("REFRESH CACHED TABLE c");
        assert_eq!(bench.cached(), ["1|10", "3|30"]);
    }
}

#[test]
fn a_source_in_another_time_zone_loses_nothing() {
    for zone in ["Pacific/Honolulu", "Asia/Tokyo"] {
        let source = Source::postgres();
        source.run(&format!("ALTER DATABASE {} SET timezone = '{zone}'", source.database));
        let mut bench = Bench::new(source, SALE);
        // One writer stamps local time and another UTC, so each has rows in the other's future.
        bench.write("INSERT INTO {t} VALUES (1, 0, {now}), (2, 0, now() AT TIME ZONE 'UTC')");
        bench.cache(BY_STAMP, ALL);
        let rows = bench.after("INSERT INTO {t} VALUES (3, 0, {now}), (4, 0, now() AT TIME ZONE 'UTC')");
        assert_eq!(rows.len(), 4, "in {zone}");
    }
}

#[test]
fn dates_and_integers_are_keys_too_and_a_primary_key_may_have_two_columns() {
    let columns = "shop varchar(5), id int, amount int, sold date, version bigint, PRIMARY KEY (shop, id)";
    for mut bench in Bench::all(columns) {
        bench.write("INSERT INTO {t} VALUES ('a', 1, 1, '2024-05-10', 5000), ('b', 1, 2, '2024-05-01', 1)");
        for (key, watermark) in [("sold", "2024-05-10"), ("version", "5000")] {
            bench.cache(&format!("incremental_key = '{key}'"), "SELECT shop, amount, id, sold, version FROM {t}");
            assert_eq!(bench.status("watermark"), watermark);
            let late = "INSERT INTO {t} VALUES ('c', 1, 3, '2024-05-09', 4000), ('d', 1, 4, '2024-05-08', 3999)";
            assert_eq!(bench.after(late), ["a|1", "b|2", "c|3"], "by {key}");
            bench.write("DELETE FROM {t} WHERE amount > 2");
            bench.db.run("DROP CACHED TABLE c");
        }
    }
}

#[test]
fn sql_servers_fine_stamps_lose_nothing() {
    let cases = [
        ("datetime2(7)", "08:00:00.0000003", "08:00:00.0000006"),
        ("datetime", "08:00:00.003", "08:00:00.003"),
        ("datetime", "08:00:00.007", "08:00:00.007"),
        ("datetimeoffset(7)", "08:00:00.0000003 +05:30", "02:30:00.0000006 +00:00"),
    ];
    for ((ty, first, second), source) in cases.into_iter().zip(std::iter::from_fn(Source::sqlserver)) {
        let mut bench = Bench::new(source, &format!("id int PRIMARY KEY, amount int, changed {ty}"));
        bench.write(&format!("INSERT INTO {{t}} VALUES (1, 10, '2024-05-01 {first}')"));
        bench.cache(&format!("{BY_STAMP}, overlap = '0s'"), ALL);
        assert_eq!(bench.after(&format!("INSERT INTO {{t}} VALUES (2, 20, '2024-05-01 {second}')")), ["1|10", "2|20"]);
        assert_eq!(bench.last_load(), "INCREMENTAL|SUCCESS|1|0|0", "{ty}");
    }
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn a_rowversion_follows_every_change() {
    let source = Source::expect_sqlserver();
    let mut bench = Bench::new(source, "id int PRIMARY KEY, amount int");
    let allow = "IF @@VERSION LIKE '%Babelfish%' EXEC sp_babelfish_configure 'escape_hatch_rowversion', 'ignore'";
    let mut writer = bench.source.connect();
    for sql in [allow, "DROP TABLE {t}", "CREATE TABLE {t} (id int PRIMARY KEY, amount int, changed rowversion)"] {
        writer.run(&bench.at_source(sql));
    }
    bench.write("INSERT INTO {t} (id, amount) VALUES (1, 10), (2, 20)");
    bench.cache(BY_STAMP, ALL);
    let before = bench.status("watermark");
    assert_eq!(bench.after("UPDATE {t} SET amount = 11 WHERE id = 1"), ["1|11", "2|20"]);
    assert_eq!(bench.last_load(), "INCREMENTAL|SUCCESS|0|1|0");
    assert!(bench.status("watermark") > before);
}

#[test]
fn a_replaced_view_or_a_moved_server_leads_to_a_reload() {
    let mut bench = Bench::new(Source::sqlite(), SALE);
    bench.write("INSERT INTO {t} VALUES (1, 10, '2020-01-01 00:00:00'), (2, 20, {now})");
    let view =
        |least| format!("CREATE OR REPLACE VIEW v AS SELECT * FROM src...{} WHERE amount >= {least}", bench.table);
    let (narrow, wide) = (view(20), view(10));
    bench.db.run(&narrow);
    bench.cache(BY_STAMP, "SELECT * FROM v");
    bench.db.run(&format!("{wide}; REFRESH CACHED TABLE c"));
    assert_eq!(bench.last_load(), "FULL|SUCCESS|1|0|0");

    let copy = bench.linkwire.folder().join("copy.db").display().to_string();
    bench.write(&format!("DELETE FROM {{t}} WHERE id = 2; VACUUM INTO '{copy}'"));
    bench.db.run(&format!("ALTER SERVER src OPTIONS (SET url '{copy}'); REFRESH CACHED TABLE c"));
    assert_eq!(bench.cached(), ["1|10"]);
}

#[test]
fn a_row_that_stops_matching_leaves_and_fails_no_expression() {
    for mut bench in Bench::all(SALE) {
        bench.write("INSERT INTO {t} VALUES (1, 10, {now}), (2, 20, {now}), (3, 0, {now})");
        bench.db.run(&format!("CREATE VIEW positive AS SELECT * FROM src...{} WHERE amount > 0", bench.table));
        bench.cache(
            BY_STAMP,
            "SELECT id, 100 / amount AS share, changed FROM positive WHERE 100 / amount > 1 ORDER BY id",
        );
        let swap = "UPDATE {t} SET amount = CASE id WHEN 1 THEN 0 WHEN 2 THEN 99 ELSE 50 END, changed = {now}";
        assert_eq!(bench.after(swap), ["3|2"]);
        assert_eq!(bench.last_load(), "INCREMENTAL|SUCCESS|1|0|2");
    }
}

#[test]
fn a_key_may_be_unique_only_among_the_rows_that_match() {
    for mut bench in Bench::all("customer int, city int, is_current int, changed stamp") {
        bench.write("INSERT INTO {t} VALUES (1, 10, 1, '2024-01-01 00:00:00'), (2, 20, 1, '2024-02-01 00:00:00')");
        bench.cache(&format!("{BY_STAMP}, primary_key = 'customer'"), "SELECT * FROM {t} WHERE is_current = 1");
        assert_eq!(bench.after("INSERT INTO {t} VALUES (1, 5, 0, {now})"), ["1|10", "2|20"]);
        let retire = "UPDATE {t} SET is_current = 0, changed = {now}; INSERT INTO {t} VALUES (1, 11, 1, {now})";
        assert_eq!(bench.after(retire), ["1|11"]);
    }
}

#[test]
fn rows_enter_and_leave_a_filter_on_the_clock_without_changing() {
    let mut bench =
        Bench::new(Source::postgres(), "id int PRIMARY KEY, starts timestamptz, ends timestamptz, changed stamp");
    bench.write(
        "INSERT INTO {t} VALUES (1, '2020-01-01', now() + interval '3s', '2020-01-01'),
         (2, now() + interval '3s', '2999-01-01', '2020-01-01'), (3, '2020-01-01', '2999-01-01', '2024-01-01')",
    );
    bench.cache(&format!("{BY_STAMP}, refresh = '100ms'"), "SELECT * FROM {t} WHERE starts <= now() AND ends > now()");
    eventually(|| bench.db.rows("SELECT id FROM c ORDER BY id"), ["2", "3"]);
    assert_eq!(bench.db.rows("SELECT DISTINCT load_type FROM linkwire.control_table WHERE sno > 1"), ["INCREMENTAL"]);
}

#[test]
fn a_join_follows_the_table_with_the_stamp_and_verification_the_other() {
    let queries = [
        "SELECT s.id, k.name, s.changed FROM {t} s JOIN {k} k ON k.id = s.amount WHERE k.name <> 'gone'",
        "SELECT s.id, k.name, s.changed FROM {k} k, {t} s WHERE k.id = s.amount AND k.name <> 'gone'",
        "SELECT s.id, k.name, s.changed FROM {t} s LEFT JOIN {k} k ON k.id = s.amount WHERE k.name <> 'gone'",
    ];
    for mut bench in Bench::all(SALE) {
        let kinds = bench.source.table("id int PRIMARY KEY, name varchar(10)");
        for query in queries {
            bench
                .write(&format!("DELETE FROM {kinds}; INSERT INTO {kinds} VALUES (1, 'one'), (2, 'two'), (3, 'gone')"));
            bench.write(
                "DELETE FROM {t}; INSERT INTO {t} VALUES (1, 1, '2020-01-01 00:00:00'), (2, 1, {now}), (3, 1, {now})",
            );
            bench.cache(BY_STAMP, &query.replace("{k}", &format!("src...{kinds}")));
            assert_eq!(bench.after("UPDATE {t} SET amount = id, changed = {now} WHERE id > 1"), ["1|one", "2|two"]);
            assert_eq!(bench.after(&format!("UPDATE {kinds} SET name = 'uno' WHERE id = 1")), ["1|one", "2|two"]);
            bench.db.run("VERIFY CACHED TABLE c");
            assert_eq!(bench.cached(), ["1|uno", "2|two"]);
            bench.db.run("DROP CACHED TABLE c");
        }
    }
}

#[test]
fn the_query_may_be_an_openquery_have_a_subquery_or_read_another_cache() {
    for mut bench in Bench::all(SALE) {
        bench.write("INSERT INTO {t} VALUES (1, 10, '2024-05-01 12:00:00')");
        let passthrough = format!("SELECT * FROM OPENQUERY(src, 'SELECT * FROM {} WHERE amount > ?;', 0)", bench.table);
        bench.refuses(BY_STAMP, &passthrough, "42P16", "primary_key");
        bench.db.run(&bench.statement("inner_one", &format!("{BY_STAMP}, primary_key = 'id'"), &passthrough));
        bench
            .cache(BY_STAMP, "SELECT id, amount * 2 AS twice, changed FROM inner_one WHERE id IN (SELECT id FROM {t})");
        assert_eq!(bench.after("INSERT INTO {t} VALUES (2, 20, {now})"), ["1|20"]);
        bench.db.run("REFRESH CACHED TABLE inner_one; REFRESH CACHED TABLE c; VERIFY CACHED TABLE c");
        assert_eq!(bench.cached(), ["1|20", "2|40"]);
        assert_eq!(bench.last_load(), "VERIFY|SUCCESS|0|0|0");
    }
}

#[test]
fn a_crowded_overlap_is_not_sent_again_and_still_loses_nothing() {
    for mut bench in Bench::remote("id int PRIMARY KEY, amount int, note varchar(80), changed stamp NULL") {
        let stamp = "CASE WHEN {n} % 7 = 0 THEN NULL ELSE CAST('2024-01-01' AS date) END";
        bench.fill(6000, &format!("{{n}}, {{n}} % 2, '{}', {stamp}", "x".repeat(80)));
        bench.cache(BY_STAMP, "SELECT * FROM {t} WHERE amount > 0");
        bench.db.run("REFRESH CACHED TABLE c");
        assert!(bench.traffic("REFRESH CACHED TABLE c") < 50_000);

        bench.write(
            "INSERT INTO {t} VALUES (7001, 1, 'tie', '2024-01-01'), (7002, 1, 'null', NULL), (7003, 1, 'far', '2999-01-01');
             UPDATE {t} SET note = 'same stamp' WHERE id IN (1, 7); UPDATE {t} SET changed = '2001-01-01' WHERE id = 3",
        );
        assert!(bench.traffic("REFRESH CACHED TABLE c") < 50_000);
        assert_eq!(bench.last_load(), "INCREMENTAL|SUCCESS|3|3|0");
        // Its old stamp is outside the overlap, and its new one is not past the watermark.
        bench.after("UPDATE {t} SET amount = 0, changed = '2024-01-01' WHERE id = 3");
        assert_eq!(bench.last_load(), "INCREMENTAL|SUCCESS|0|0|1");
        bench.after("UPDATE {t} SET amount = 1 - amount, changed = {now} WHERE id IN (10, 11)");
        assert_eq!(bench.last_load(), "INCREMENTAL|SUCCESS|1|0|1");
        bench.assert_equals_source();
    }
}

#[test]
fn a_delta_sends_only_the_changed_rows() {
    for mut bench in Bench::remote(SALE) {
        bench.fill(10_000, "{n}, {n} % 10, '2020-01-01'");
        bench.write(
            "INSERT INTO {t} VALUES (0, 0, '2024-01-01'); UPDATE {t} SET changed = '2019-01-01' WHERE amount = 3",
        );
        bench.cache(BY_STAMP, "SELECT * FROM {t} WHERE amount = 3");
        bench.write("UPDATE {t} SET amount = 3, changed = {now} WHERE id = 1");
        assert!(bench.traffic("REFRESH CACHED TABLE c") < 20_000);
        assert_eq!(bench.last_load(), "INCREMENTAL|SUCCESS|1|0|0");
    }
}

#[test]
fn what_cannot_be_loaded_incrementally_is_refused_with_the_reason() {
    let mut bench = Bench::new(Source::sqlite(), "id int PRIMARY KEY, amount int, note text, changed stamp");
    bench.write("INSERT INTO {t} VALUES (1, 10, NULL, {now}), (2, 10, 'b', {now})");
    for (query, reason) in [
        ("SELECT id, max(changed) AS changed FROM {t} GROUP BY id", "aggregate"),
        ("SELECT DISTINCT id, changed FROM {t}", "DISTINCT"),
        ("SELECT * FROM {t} LIMIT 1", "LIMIT"),
        ("SELECT id, changed, rank() OVER (ORDER BY id) FROM {t}", "window"),
        ("SELECT * FROM {t} UNION ALL SELECT * FROM {t}", "UNION"),
        ("SELECT * FROM {t} WHERE random() < 2", "volatile"),
        ("SELECT *, now() AS seen FROM {t}", "current time"),
    ] {
        bench.refuses(BY_STAMP, query, "0A000", reason);
        bench.cache("", query);
        bench.db.run("REFRESH CACHED TABLE c; VERIFY CACHED TABLE c; DROP CACHED TABLE c");
    }
    bench.refuses(BY_STAMP, "SELECT id FROM {t}", "42703", "\"changed\" is not in the query's result");
    bench.refuses(BY_STAMP, "SELECT amount, changed FROM {t}", "42P16", "whole primary key");
    bench.refuses("incremental_key = 'note'", ALL, "42804", "timestamp, date, integer or rowversion");
    bench.refuses(&format!("{BY_STAMP}, primary_key = 'amount'"), ALL, "23505", "Key (amount)=(10) is duplicated");
    bench.refuses(&format!("{BY_STAMP}, primary_key = 'note'"), ALL, "23502", "\"note\" is NULL");
    bench.refuses("", "SELECT id, id FROM {t}", "42701", "more than once");
}

#[test]
fn a_key_that_stops_being_unique_fails_the_load_and_keeps_the_rows() {
    let mut bench = Bench::new(Source::sqlite(), SALE);
    bench.write("INSERT INTO {t} VALUES (1, 10, {now})");
    bench.cache(&format!("{BY_STAMP}, primary_key = 'amount'"), ALL);
    bench.write("INSERT INTO {t} VALUES (2, 10, {now})");
    bench.db.fails("REFRESH CACHED TABLE c", "23505", "not unique");
    assert_eq!((bench.cached(), bench.last_load()), (vec!["1|10".into()], "INCREMENTAL|FAILED|0|0|0".into()));
}

#[test]
fn columns_that_change_at_the_source_never_shift() {
    for mut bench in Bench::all("id int PRIMARY KEY, word varchar(5), changed stamp") {
        let kind = bench.source.kind;
        bench.write("INSERT INTO {t} VALUES (1, 'a', '2020-01-01 00:00:00'), (2, 'b', {now})");
        bench.cache(BY_STAMP, ALL);
        let passthrough = format!("SELECT * FROM OPENQUERY(src, 'SELECT * FROM {}')", bench.table);
        bench.db.run(&bench.statement("passed", "", &passthrough));
        bench.db.run(&bench.statement("listed", BY_STAMP, "SELECT id, changed FROM {t}"));

        bench.write(&format!("ALTER TABLE {{t}} ADD extra int{}", if kind == Kind::Mysql { " FIRST" } else { "" }));
        assert_eq!(bench.after("UPDATE {t} SET extra = 7"), ["1|a", "2|b"]);
        bench.db.run("REFRESH CACHED TABLE passed; REFRESH CACHED TABLE listed");
        for table in ["c", "passed"] {
            assert_eq!(bench.db.row(&format!("SELECT * FROM {table} WHERE id = 1")), "1|a|2020-01-01 00:00:00|7");
        }
        let loads = "SELECT table_name, load_type FROM linkwire.control_table WHERE batch_id = 2 ORDER BY 1";
        assert_eq!(bench.db.rows(loads), ["c|FULL", "listed|INCREMENTAL", "passed|FULL"]);

        match kind {
            Kind::Postgres => bench.write("ALTER TABLE {t} ALTER word TYPE varchar(50)"),
            Kind::Mysql => bench.write("ALTER TABLE {t} MODIFY word varchar(50)"),
            Kind::SqlServer => bench.write("ALTER TABLE {t} ALTER COLUMN word varchar(50)"),
            Kind::Sqlite => {}
        }
        let widened = ["1|a", "2|much longer"];
        assert_eq!(bench.after("UPDATE {t} SET word = 'much longer', changed = {now} WHERE id = 2"), widened);

        bench.write("ALTER TABLE {t} DROP COLUMN word");
        bench.db.fails("REFRESH CACHED TABLE c", "42703", "\"word\" no longer exists");
        assert_eq!(bench.cached(), widened);
        assert_eq!(bench.status("state, last_error LIKE '%word%'"), "failed|t");
        bench.db.run("REFRESH CACHED TABLE c FULL");
        assert_eq!(bench.db.row("SELECT * FROM c WHERE id = 1"), "1|2020-01-01 00:00:00|7");
    }
}
