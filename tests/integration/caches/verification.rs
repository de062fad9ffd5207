//! Verification: it finds what no watermark can, and sends little else.

use super::{BY_STAMP, Bench, SALE};
use crate::rig::{Kind, Source, Sql};

const ROWS: usize = 10_000;

/// A tenth of what reading all the rows of these tests takes.
const LITTLE: usize = 100_000;

#[test]
fn deletes_and_unstamped_changes_are_found_whatever_the_key() {
    let keys = ["id", "word", "tenant, id", "id, word"];
    for (key, mut bench) in keys.into_iter().flat_map(|key| {
        let columns =
            "id bigint NOT NULL, tenant int NOT NULL, word varchar(20) NOT NULL, note varchar(90), changed stamp";
        Bench::all(columns).map(move |bench| (key, bench))
    }) {
        let word = if bench.source.kind == Kind::Sqlite { "'w' || {n}" } else { "concat('w', {n})" };
        bench.fill(ROWS, &format!("{{n}} - 100, {{n}} % 2, {word}, '{}', '2020-01-01'", "x".repeat(90)));
        bench.write("INSERT INTO {t} VALUES (9223372036854775807, 0, 'last', '', '2024-01-01')");
        bench.cache(&format!("{BY_STAMP}, primary_key = '{key}'"), "SELECT * FROM {t}");
        bench.write(
            "DELETE FROM {t} WHERE id IN (-99, 0, 7000); UPDATE {t} SET note = upper(note) WHERE id = 99;
             UPDATE {t} SET note = NULL WHERE word = 'last'; INSERT INTO {t} VALUES (-5000, 7, 'late', '', '2001-01-01')",
        );
        if bench.relay.is_some() {
            let traffic = bench.traffic("VERIFY CACHED TABLE c");
            assert!(traffic < LITTLE, "{traffic} bytes by {key}");
        } else {
            bench.db.run("VERIFY CACHED TABLE c");
        }
        assert_eq!(bench.last_load(), "VERIFY|SUCCESS|1|2|3", "by {key}");
        bench.assert_equals_source();
    }
}

#[test]
fn many_differences_are_repaired() {
    for (key, source) in [("id", Source::postgres()), ("word", Source::mysql())] {
        let mut bench = Bench::new(source, "id int, word varchar(20), amount int");
        bench.fill(20_000, "{n}, concat('w', {n}), 0");
        bench.cache(&format!("primary_key = '{key}'"), "SELECT * FROM {t}");
        for change in ["DELETE FROM {t} WHERE id % 67 = 0", "UPDATE {t} SET amount = 1", "DELETE FROM {t} WHERE id > 9"]
        {
            bench.write(change);
            bench.db.run("VERIFY CACHED TABLE c");
            bench.assert_equals_source();
        }
    }
}

#[test]
fn a_table_without_a_key_is_read_again_only_if_it_differs() {
    let mut bench = Bench::new(Source::postgres(), "amount int, note text");
    bench.fill(ROWS, "1, repeat('x', 90)");
    bench.cache("", "SELECT * FROM {t}");
    assert!(bench.traffic("VERIFY CACHED TABLE c") < LITTLE);
    bench.write("INSERT INTO {t} SELECT * FROM {t} LIMIT 2");
    bench.db.run("VERIFY CACHED TABLE c");
    assert_eq!(bench.status("row_count"), (ROWS + 2).to_string());
}

#[test]
fn verification_undoes_a_number_that_was_far_too_great() {
    let mut bench = Bench::new(Source::postgres(), "id int PRIMARY KEY, version bigint");
    bench.write("INSERT INTO {t} VALUES (1, 1), (2, 999999999)");
    bench.cache("incremental_key = 'version'", "SELECT * FROM {t}");
    bench.write("DELETE FROM {t} WHERE id = 2");
    bench.db.run("VERIFY CACHED TABLE c");
    assert_eq!(bench.after("INSERT INTO {t} VALUES (3, 2)"), ["1|1", "3|2"]);
}

#[test]
fn it_needs_only_the_right_to_select() {
    let mut bench = Bench::new(Source::postgres(), SALE);
    let reader = format!("reader_{}", bench.table);
    bench.write(&format!(
        "INSERT INTO {{t}} VALUES (1, 10, {{now}}), (2, 20, {{now}}); CREATE USER {reader} PASSWORD '{}';
         GRANT SELECT ON {{t}} TO {reader}; ALTER USER {reader} SET default_transaction_read_only = on",
        crate::rig::PASSWORD
    ));
    bench.db.run(&bench.source.link_at("limited", &bench.source.url.replace("//rig:", &format!("//{reader}:"))));
    bench.cache(BY_STAMP, &format!("SELECT * FROM limited...{}", bench.table));
    bench.write("DELETE FROM {t} WHERE id = 1");
    bench.db.run("REFRESH CACHED TABLE c; VERIFY CACHED TABLE c");
    assert_eq!(bench.cached(), ["2|20"]);
}

/// Column types, each with values that are easily spelt in two ways.
fn awkward_values(kind: Kind) -> Vec<(&'static str, &'static [&'static str])> {
    const WORDS: &[&str] = &["''", "' a, \"b\" '", "'crème'"];
    const FLOATS: &[&str] = &["0", "0.1", "-1e15", "1e14", "1e-15", "1.5e-16", "1234567890123456.7", "3e38"];
    let common: [(&str, &[&str]); 8] = [
        ("smallint", &["-5"]),
        ("decimal(12,3)", &["0", "-0.5", "100"]),
        ("real", FLOATS),
        ("double precision", FLOATS),
        ("char(12)", WORDS),
        ("varchar(12)", WORDS),
        ("text", WORDS),
        ("date", &["'0001-01-01'", "'9999-12-31'"]),
    ];
    let own: &[(&str, &[&str])] = match kind {
        Kind::Postgres => &[
            ("boolean", &["true"]),
            ("numeric", &["1.50", "1e20", "0"]),
            ("float8", &["'NaN'", "'-0'", "'-Infinity'"]),
            ("money", &["1.5"]),
            ("bytea", &["'\\x00ff'"]),
            ("time", &["'24:00'"]),
            ("timestamp", &["'infinity'", "'0001-01-01 00:00:00.5'"]),
            ("timestamptz", &["'2024-01-01 00:00+05'"]),
            ("interval", &["'1 mon -2 days 0.5 s'"]),
            ("uuid", &["md5(random()::text)::uuid"]),
            ("json", &["'{\"a\":  1}'"]),
            ("jsonb", &["'{\"b\": [1.50], \"a\":  1}'"]),
            ("inet", &["'127.0.0.1'"]),
            ("int[]", &["'{}'", "'{1,NULL}'", "'{2}'"]),
            ("varchar(5)[]", &["'{a,\"\"}'"]),
            ("numeric[]", &["'{1.50}'"]),
        ],
        Kind::Mysql => &[
            ("bit(1)", &["1"]),
            ("bit(12)", &["1000"]),
            ("int(6) zerofill", &["7"]),
            ("bigint unsigned", &["18446744073709551615"]),
            ("decimal(65,30)", &["-1.5"]),
            ("float(7,2)", &["1.1"]),
            ("year", &["2024"]),
            ("varchar(9) CHARACTER SET latin1", &["'crème'", "concat('a', char(0))"]),
            ("enum('a', 'b')", &["'b'"]),
            ("json", &["'{\"a\":  1}'"]),
            ("blob", &["x'00ff'", "''"]),
            ("binary(3)", &["x'01'"]),
            ("time(6)", &["'-838:59:58.5'", "'25:00:00'"]),
            ("datetime(6)", &["'0000-00-00'", "'2024-00-15'", "'0001-01-01'", "'9999-12-31 23:59:59.999999'"]),
            ("timestamp(3)", &["'2024-01-01 00:00:00.5'"]),
        ],
        _ => &[
            ("bit", &["1"]),
            ("tinyint", &["255"]),
            ("money", &["922337203685477.5807", "-0.5"]),
            ("nvarchar(12)", &["N'東京😀'"]),
            ("nvarchar(max)", &["REPLICATE(CAST(N'é' AS nvarchar(max)), 4100)"]),
            ("varbinary(9)", &["0x00ff00"]),
            ("time(7)", &["'23:59:59.999999'"]),
            ("datetime", &["'2024-01-01 08:00:00.003'"]),
            ("smalldatetime", &["'2024-01-01 08:01'"]),
            ("datetime2(7)", &["'0001-01-01'", "'9999-12-31 23:59:59.999999'"]),
            ("datetimeoffset", &["'2025-01-10 09:00:00.5 +05:30'"]),
            ("uniqueidentifier", &["NEWID()"]),
            ("xml", &["'<a>1</a>'"]),
        ],
    };
    common.iter().chain(own).copied().collect()
}

#[test]
fn source_and_cache_agree_on_the_checksum_of_every_type() {
    const BULK: usize = 30_000;
    for mut bench in Bench::remote("id int") {
        let mut disagreements = Vec::new();
        let mut writer = bench.source.connect();
        if bench.source.kind == Kind::Mysql {
            writer.run("SET sql_mode = ''");
        }
        for (ty, values) in awkward_values(bench.source.kind) {
            bench.table = bench.source.table(&format!("id int PRIMARY KEY, v {ty} NULL, bulk_text text"));
            for (id, value) in values.iter().chain(&["NULL"]).enumerate() {
                writer.run(&format!("INSERT INTO {} VALUES ({id}, {value}, '{}')", bench.table, "x".repeat(BULK)));
            }
            bench.cache("", "SELECT * FROM {t}");
            // A row is sent only if the checksums differ.
            if bench.traffic("VERIFY CACHED TABLE c") > BULK {
                disagreements.push(ty);
            }
            bench.db.run("DROP CACHED TABLE c");
        }
        assert!(disagreements.is_empty(), "{disagreements:#?}");
    }
}
