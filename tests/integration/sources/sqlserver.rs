//! Reading from the T-SQL engine at `LINKWIRE_TEST_SQLSERVER_URL`.

use std::time::SystemTime;

use super::types::{GUID, check};
use super::{linked, linked_by, openquery, openquery_with, with_options};
use crate::rig::{Fails, Source, Sql};

/// A table of one column `v` with these values, numbered from 1 in `id`.
fn holding(source: &Source, ty: &str, values: &[&str]) -> String {
    let table = source.table(&format!("id int PRIMARY KEY, v {ty} NULL"));
    for (id, value) in (1..).zip(values) {
        source.run(&format!("INSERT INTO {table} VALUES ({id}, {value})"));
    }
    table
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn every_type_arrives_whole() {
    let source = Source::expect_sqlserver();
    let widest = "-9999999999999999999999999999.9999999999";
    check(
        &source,
        &[
            ("bit", "1", "boolean", "t"),
            ("tinyint", "255", "smallint", "255"),
            ("smallint", "-32768", "smallint", "-32768"),
            ("int", "2147483647", "integer", "2147483647"),
            ("bigint", "9223372036854775807", "bigint", "9223372036854775807"),
            ("real", "0.1", "real", "0.1"),
            ("float", "1e300", "float8", "1e+300"),
            ("decimal(38,10)", widest, "numeric(38,10)", widest),
            ("money", "-12345678901.2345", "numeric(19,4)", "-12345678901.2345"),
            ("smallmoney", "214748.3647", "numeric(10,4)", "214748.3647"),
            ("date", "'0001-01-01'", "date", "0001-01-01"),
            ("time(3)", "'23:59:59.999'", "time", "23:59:59.999"),
            ("smalldatetime", "'2025-01-10T08:01:00'", "timestamp", "2025-01-10 08:01:00"),
            ("datetime", "'2025-01-10T08:00:00.003'", "timestamp", "2025-01-10 08:00:00.003"),
            ("datetime", "'1753-01-01T00:00:00.007'", "timestamp", "1753-01-01 00:00:00.007"),
            ("datetime2(7)", "'9999-12-31 23:59:59.9999999'", "timestamp", "9999-12-31 23:59:59.999999"),
            ("datetimeoffset", "'2025-01-10 09:00:00 +05:30'", "timestamptz", "2025-01-10 03:30:00+00"),
            ("char(4)", "'ab'", "char(4)", "ab  "),
            ("nchar(4)", "N'東京'", "char(4)", "東京  "),
            ("varchar(9)", "'crème'", "varchar(9)", "crème"),
            ("nvarchar(40)", "N'東京😀'", "varchar(40)", "東京😀"),
            ("nvarchar(max)", "N'long'", "text", "long"),
            ("text", "'old'", "text", "old"),
            ("ntext", "N'東'", "text", "東"),
            ("xml", "'<a/>'", "text", "<a/>"),
            ("sql_variant", "CAST(7 AS int)", "text", "7"),
            ("sql_variant", "CAST(N'on' AS nvarchar(9))", "text", "on"),
            ("uniqueidentifier", &format!("'{GUID}'"), "uuid", GUID),
            ("binary(2)", "0x00ff", "bytea", "\\x00ff"),
            ("varbinary(max)", "0x00ff", "bytea", "\\x00ff"),
            ("image", "0x00ff", "bytea", "\\x00ff"),
        ],
    );
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn the_largest_money_keeps_every_digit_or_is_refused() {
    let source = Source::expect_sqlserver();
    let table = holding(&source, "money", &["922337203685477.5807"]);
    let (_linkwire, mut db) = linked(&source);
    assert_eq!(db.row(&format!("SELECT v FROM s...{table}")), "922337203685477.5807");
    assert_eq!(db.row(&openquery(&format!("SELECT v FROM {table}"))), "922337203685477.5807");
    db.fails(&openquery(&format!("SELECT v FROM {table} ORDER BY id")), "22003", "column \"v\"");
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn a_value_that_was_read_finds_its_row_again() {
    let source = Source::expect_sqlserver();
    let (_linkwire, mut db) = linked(&source);
    let table = holding(&source, "datetime", &["'2025-01-10T08:00:00.003'"]);
    let read: SystemTime = db.query_one(&format!("SELECT v FROM s...{table}"), &[]).unwrap().get(0);
    for (operator, rows) in [("=", 1), (">", 0)] {
        assert_eq!(
            db.query(&format!("SELECT id FROM s...{table} WHERE v {operator} $1"), &[&read]).unwrap().len(),
            rows
        );
    }
    let table = holding(&source, "uniqueidentifier", &[&format!("'{GUID}'")]);
    assert_eq!(db.row(&format!("SELECT v FROM s...{table} WHERE v = '{GUID}'")), GUID);
    assert_eq!(
        db.row(&openquery_with(&format!("SELECT id FROM {table} WHERE v = ?"), &format!("'{GUID}'::uuid"))),
        "1"
    );
    let table = holding(&source, "nvarchar(9)", &["N'東京'", "N'??'"]);
    assert_eq!(db.row(&openquery_with(&format!("SELECT id FROM {table} WHERE v = ?"), "'東京'")), "1");
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn a_refresh_finds_a_row_within_the_same_microsecond() {
    let source = Source::expect_sqlserver();
    let table = holding(&source, "datetime2(7)", &["'2025-01-10 08:00:00.0000003'"]);
    let (_linkwire, mut db) = linked(&source);
    db.run(&format!(
        "CREATE CACHED TABLE c WITH (incremental_key = 'v', overlap = '0s', refresh = 'manual') AS SELECT * FROM s...{table}"
    ));
    source.run(&format!("INSERT INTO {table} VALUES (2, '2025-01-10 08:00:00.0000006')"));
    db.run("REFRESH CACHED TABLE c");
    assert_eq!(db.rows("SELECT id FROM c ORDER BY id"), ["1", "2"]);
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn odd_code_pages_and_clr_types_can_be_read() {
    let source = Source::expect_sqlserver();
    let (_linkwire, mut db) = linked(&source);
    // Babelfish has neither code page 850 nor hierarchyid.
    let babelfish = source.is_babelfish();
    let collation = if babelfish { "SQL_Latin1_General_CP1250_CI_AS" } else { "SQL_Latin1_General_CP850_CI_AS" };
    let word = if babelfish { "čaj" } else { "crème" };
    let table = holding(&source, &format!("varchar(9) COLLATE {collation}"), &[&format!("N'{word}'")]);
    assert_eq!(db.row(&format!("SELECT v FROM s...{table}")), word);
    if !babelfish {
        for (ty, value) in [("hierarchyid", "'/1/'"), ("geography", "geography::Point(1, 2, 4326)")] {
            let table = holding(&source, ty, &[value]);
            assert!(db.row(&format!("SELECT * FROM s...{table}")).starts_with("1|\\x"), "{ty}");
        }
    }
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn rowversion_is_bytes() {
    let source = Source::expect_sqlserver();
    let allow = "EXEC sp_babelfish_configure 'escape_hatch_rowversion', 'ignore'";
    let (table, mut connection) = (source.table("id int"), source.connect());
    if source.is_babelfish() {
        connection.run(allow);
    }
    connection.run(&format!("ALTER TABLE {table} ADD v rowversion"));
    connection.run(&format!("INSERT INTO {table} (id) VALUES (1)"));
    let (_linkwire, mut db) = linked(&source);
    assert_eq!(db.query_one(&format!("SELECT v FROM s...{table}"), &[]).unwrap().get::<_, Vec<u8>>(0).len(), 8);
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn views_and_other_databases_can_be_named() {
    let source = Source::expect_sqlserver();
    let table = holding(&source, "decimal(6,2)", &["1.5"]);
    source.run(&format!("CREATE VIEW {table}_view AS SELECT v FROM {table}"));
    let mut url = url::Url::parse(&source.url).unwrap();
    url.set_path("master");
    let (_linkwire, mut db) = linked_by(&source.link_at("s", url.as_str()));
    let rows = db.try_rows(&format!("SELECT * FROM s.{0}..{table} t, s.{0}.dbo.{table}_view v", source.database));
    source.run(&format!("DROP VIEW {table}_view"));
    assert_eq!(rows.unwrap(), ["1|1.50|1.50"]);
    if !source.is_babelfish() {
        assert_eq!(db.row(&format!("SELECT count(*) FROM s..sys.databases WHERE name = '{}'", source.database)), "1");
    }
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn a_query_may_be_silent_for_a_minute() {
    let source = Source::expect_sqlserver();
    let wait = if source.is_babelfish() {
        "SELECT 42 AS n FROM pg_catalog.pg_sleep(60)"
    } else {
        "WAITFOR DELAY '00:01:00'; SELECT 42 AS n"
    };
    let (_linkwire, mut db) = linked(&source);
    assert_eq!(db.row(&openquery(wait)), "42");
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn a_batch_changes_neither_the_data_nor_later_answers() {
    let source = Source::expect_sqlserver();
    let table = holding(&source, "int", &["1", "2"]);
    let (_linkwire, mut db) = linked_by(&with_options(&source.link("s"), "max_connections '1'"));
    db.fails(&openquery(&format!("SELECT 1 AS n DELETE FROM {table}")), "25006", "DELETE");
    db.fails(&openquery(&format!("SELECT 1 AS n; EXEC ('DELETE FROM {table}')")), "25006", "EXEC");
    for rest in ["SET ROWCOUNT 1", "USE master"] {
        assert_eq!(db.row(&openquery(&format!("SELECT 1 AS n; {rest}"))), "1");
        assert_eq!(db.rows(&format!("SELECT v FROM s...{table} ORDER BY id")), ["1", "2"], "{rest}");
    }
    let (_linkwire, mut db) = linked_by(&with_options(&source.link("s"), "writable 'true'"));
    assert_eq!(db.row(&openquery(&format!("SELECT 1 AS n; DELETE FROM {table} WHERE id = 1"))), "1");
    assert_eq!(source.rows(&format!("SELECT id FROM {table}")), ["2"]);
}
