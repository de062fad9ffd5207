//! Every kind of value arrives whole, by every way of reading it, in text and in binary.

use postgres::Client;
use postgres::types::{FromSql, Type};

use super::{linked, openquery};
use crate::rig::{Fails, Kind, Source, Sql};

/// A column's type at the source, a value for it, and the type and text that a client must get.
pub type Case<'a> = (&'a str, &'a str, &'a str, &'a str);

pub const GUID: &str = "01020304-0506-0708-090a-0b0c0d0e0f10";
const WIDEST: &str = "99999999999999999999999999999999999.999999999999999999999999999999";

#[derive(Debug, PartialEq)]
struct Bytes(Vec<u8>);

impl FromSql<'_> for Bytes {
    fn from_sql(_: &Type, bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(bytes.into()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// The type, modifier and binary value of each column of the first row.
fn in_binary(client: &mut Client, query: &str) -> Vec<(Type, i32, Option<Bytes>)> {
    let rows = client.query(query, &[]).unwrap_or_else(|error| panic!("{query}\nfailed: {error:?}"));
    let columns = rows[0].columns().iter().enumerate();
    columns.map(|(at, column)| (column.type_().clone(), column.type_modifier(), rows[0].get(at))).collect()
}

/// Stores each case and a NULL, and expects what PostgreSQL itself sends for the type and text.
pub fn check(source: &Source, cases: &[Case]) {
    let list = |item: &dyn Fn(usize, &Case) -> String| {
        cases.iter().enumerate().map(|(at, case)| item(at, case)).collect::<Vec<_>>().join(", ")
    };
    let table = source.table(&format!("{}, id int PRIMARY KEY", list(&|at, case| format!("c{at} {} NULL", case.0))));
    let lenient = if source.kind == Kind::Mysql { "SET sql_mode = 'ALLOW_INVALID_DATES';" } else { "" };
    let (columns, values) = (list(&|at, _| format!("c{at}")), list(&|_, case| case.1.into()));
    source.run(&format!("{lenient} INSERT INTO {table} VALUES ({values}, 1); INSERT INTO {table} (id) VALUES (2)"));
    let typed = list(&|_, (_, _, ty, text)| match *text {
        "NULL" => format!("NULL::{ty}"),
        text => format!("$${text}$$::{ty}"),
    });
    let expected = in_binary(&mut Source::oracle().client(), &format!("SELECT {typed}"));
    let (_linkwire, mut db) = linked(source);
    db.run(&format!("CREATE CACHED TABLE cached WITH (refresh = 'manual') AS SELECT * FROM s...{table}"));
    let ways = [
        format!("s...{table}"),
        format!("OPENQUERY(s, 'SELECT * FROM {table}')"),
        format!("OPENQUERY(s, 'SELECT * FROM {table} ORDER BY id')"),
        "cached".into(),
    ];
    for way in ways {
        let query = format!("SELECT {columns} FROM {way} ORDER BY id");
        let (rows, binary) = (db.rows(&query), in_binary(&mut db, &query));
        for (at, (case, text)) in cases.iter().zip(rows[0].split('|')).enumerate() {
            assert_eq!((text, &binary[at]), (case.3, &expected[at]), "{} by {way}", case.0);
        }
        assert_eq!(rows[1], vec!["NULL"; cases.len()].join("|"), "{way}");
    }
}

#[test]
fn from_mysql() {
    let source = Source::mysql();
    let json = if source.is_mariadb() { "text" } else { "json" };
    let point = "\\x000000000101000000000000000000f03f0000000000000040";
    check(
        &source,
        &[
            ("bit(1)", "b'1'", "boolean", "t"),
            ("bit(10)", "b'1000000001'", "bigint", "513"),
            ("bit(64)", "~0", "numeric(20,0)", "18446744073709551615"),
            ("tinyint(1)", "3", "smallint", "3"),
            ("tinyint unsigned", "255", "smallint", "255"),
            ("smallint", "-32768", "smallint", "-32768"),
            ("smallint unsigned", "65535", "integer", "65535"),
            ("mediumint", "-8388608", "integer", "-8388608"),
            ("mediumint unsigned", "16777215", "integer", "16777215"),
            ("int unsigned", "4294967295", "bigint", "4294967295"),
            ("bigint", "-9223372036854775808", "bigint", "-9223372036854775808"),
            ("bigint unsigned", "18446744073709551615", "numeric(20,0)", "18446744073709551615"),
            ("decimal(65,30)", WIDEST, "numeric(65,30)", WIDEST),
            ("decimal(6,2) unsigned", "0.5", "numeric(6,2)", "0.50"),
            ("float", "0.1", "real", "0.1"),
            ("double", "1e300", "float8", "1e+300"),
            ("year", "2024", "smallint", "2024"),
            ("date", "'0001-01-01'", "date", "0001-01-01"),
            ("date", "'0000-00-00'", "date", "NULL"),
            ("date", "'2024-00-15'", "date", "NULL"),
            ("date", "'2024-02-31'", "date", "NULL"),
            ("datetime", "'0000-00-00 00:00:00'", "timestamp", "NULL"),
            ("datetime(6)", "'9999-12-31 23:59:59.999999'", "timestamp", "9999-12-31 23:59:59.999999"),
            ("timestamp(3)", "'2024-03-31 01:30:00.125'", "timestamptz", "2024-03-31 01:30:00.125+00"),
            ("timestamp", "0", "timestamptz", "NULL"),
            ("time(1)", "'-400:00:01.5'", "interval", "-400:00:01.5"),
            ("char(4)", "'ab'", "char(4)", "ab  "),
            ("varchar(9) CHARACTER SET latin1", "'crème'", "varchar(9)", "crème"),
            ("varchar(9)", "'a\\0b😀'", "varchar(9)", "a\u{fffd}b😀"),
            ("mediumtext", "'long'", "text", "long"),
            ("enum('low', 'high')", "'high'", "text", "high"),
            ("set('a', 'b')", "'b,a'", "text", "a,b"),
            ("json", "'{\"a\": [1, null]}'", json, "{\"a\": [1, null]}"),
            ("varbinary(4)", "x'00ff'", "bytea", "\\x00ff"),
            ("blob", "x''", "bytea", "\\x"),
            ("point", "Point(1, 2)", "bytea", point),
        ],
    );
}

#[test]
fn from_mariadb_alone() {
    let source = Source::mysql();
    if source.is_mariadb() {
        check(&source, &[("inet6", "'::1'", "text", "::1")]);
    }
}

#[test]
fn a_computed_bit_value_is_not_taken_for_its_digits() {
    let source = Source::mysql();
    source.run("CREATE TABLE t (id int, flag bit(1), few bit(3), many bit(16)); INSERT INTO t VALUES (1, 0, 5, 513)");
    let (_linkwire, mut db) = linked(&source);
    for grouping in ["", "GROUP BY id"] {
        let text =
            format!("SELECT max(flag) a, coalesce(min(flag), max(flag)) b, max(few) c, min(many) d FROM t {grouping}");
        assert_eq!(db.row(&openquery(&text)), "f|f|5|513", "{grouping}");
    }
}

#[test]
fn from_postgres() {
    let source = Source::postgres();
    source.run("CREATE TYPE mood AS ENUM ('low', 'high'); CREATE TYPE pair AS (a int, b int)");
    source.run("CREATE DOMAIN price AS numeric(6,2); CREATE DOMAIN low_price AS price CHECK (VALUE < 10)");
    check(
        &source,
        &[
            ("boolean", "false", "boolean", "f"),
            ("smallint", "-32768", "smallint", "-32768"),
            ("bigint", "9223372036854775807", "bigint", "9223372036854775807"),
            ("real", "0.1", "real", "0.1"),
            ("float8", "'-Infinity'", "float8", "-Infinity"),
            ("numeric(65,30)", WIDEST, "numeric(65,30)", WIDEST),
            ("numeric", "12345678901234567890.1250", "numeric", "12345678901234567890.125"),
            ("low_price", "-0.5", "numeric(6,2)", "-0.50"),
            ("money", "'92233720368547758.07'", "numeric(19,2)", "92233720368547758.07"),
            ("char(4)", "'ab'", "char(4)", "ab  "),
            ("varchar(9)", "'crème'", "varchar(9)", "crème"),
            ("name", "'a name'", "text", "a name"),
            ("bytea", "'\\x00ff'", "bytea", "\\x00ff"),
            ("date", "'-infinity'", "date", "-infinity"),
            ("time", "'24:00'", "time", "24:00:00"),
            ("timestamp", "'infinity'", "timestamp", "infinity"),
            ("timestamp", "'0001-01-01 00:00:00.000001'", "timestamp", "0001-01-01 00:00:00.000001"),
            ("timestamptz", "'2025-01-10 09:00+05:30'", "timestamptz", "2025-01-10 03:30:00+00"),
            ("interval", "'1 mon -2 days 03:00'", "interval", "1 mon -2 days +03:00:00"),
            ("uuid", &format!("'{GUID}'"), "uuid", GUID),
            ("json", "'{\"b\":1,  \"a\":2}'", "json", "{\"b\":1,  \"a\":2}"),
            ("jsonb", "'{\"b\":1,  \"a\":2}'", "jsonb", "{\"a\": 2, \"b\": 1}"),
            ("int[]", "'{1,NULL,3}'", "int[]", "{1,NULL,3}"),
            ("text[]", "ARRAY['a b', '']", "text[]", "{\"a b\",\"\"}"),
            ("mood", "'high'", "text", "high"),
            ("mood[]", "'{low,high}'", "text[]", "{low,high}"),
            ("pair", "ROW(NULL, NULL)", "text", "(,)"),
            ("inet", "'10.0.0.1'", "text", "10.0.0.1"),
            ("xml", "'<a/>'", "text", "<a/>"),
            ("tsvector", "'a b'", "text", "'a' 'b'"),
            ("point", "'(1,2)'", "text", "(1,2)"),
            ("timetz", "'09:00+05:30'", "text", "09:00:00+05:30"),
        ],
    );
}

#[test]
fn from_sqlite() {
    check(
        &Source::sqlite(),
        &[
            ("INTEGER", "9223372036854775807", "bigint", "9223372036854775807"),
            ("REAL", "0.1", "float8", "0.1"),
            ("DECIMAL(10, 2)", "0.1 + 0.2", "numeric(10,2)", "0.30"),
            ("DECIMAL(10,2)", "7", "numeric(10,2)", "7.00"),
            ("DECIMAL(20,2)", "12345678901234.56", "numeric(20,2)", "12345678901234.56"),
            ("NUMERIC", "1.5", "numeric", "1.5"),
            ("BOOLEAN", "TRUE", "boolean", "t"),
            ("DATE", "'2024-02-29'", "date", "2024-02-29"),
            ("DATETIME", "'2024-02-29T10:00:00.5'", "timestamp", "2024-02-29 10:00:00.5"),
            ("TIMESTAMP", "'2024-02-29 10:00'", "timestamp", "2024-02-29 10:00:00"),
            ("TIMESTAMPTZ", "'2025-01-10 09:00+05:30'", "timestamptz", "2025-01-10 03:30:00+00"),
            ("VARCHAR(9)", "'a' || char(0) || 'é'", "varchar(9)", "a\u{fffd}é"),
            ("BLOB", "x'00ff'", "bytea", "\\x00ff"),
            ("UUID", &format!("'{GUID}'"), "uuid", GUID),
            ("JSON", "'[1]'", "json", "[1]"),
            ("", "7", "text", "7"),
            ("", "x'00ff'", "text", "\\x00ff"),
            ("POINT", "'1,2'", "text", "1,2"),
        ],
    );
}

#[test]
fn a_value_that_cannot_be_held_is_an_error_that_names_its_column() {
    let cases = [
        (
            Source::postgres(),
            &[("numeric", "'NaN'"), ("numeric", "1e50"), ("numeric", "1e-50"), ("int[]", "'{{1},{2}}'")][..],
        ),
        (
            Source::sqlite(),
            &[
                ("INTEGER", "'seven'"),
                ("INTEGER", "1.5"),
                ("DECIMAL(6,2)", "1.005"),
                ("DATE", "'soon'"),
                ("BOOLEAN", "2"),
            ],
        ),
    ];
    for (source, values) in cases {
        let (_linkwire, mut db) = linked(&source);
        for (ty, value) in values {
            let table = source.table(&format!("id int, awkward {ty}"));
            source.run(&format!("INSERT INTO {table} VALUES (1, {value})"));
            let error = db.try_rows(&format!("SELECT * FROM s...{table}")).expect_err(value);
            assert!(error.message().contains("column \"awkward\""), "{error}");
            assert_eq!(db.row(&format!("SELECT id FROM s...{table}")), "1");
        }
    }
}

#[test]
fn sqlite_expressions_are_typed_by_what_they_compute() {
    let source = Source::sqlite();
    source.run(
        "CREATE TABLE t (n INTEGER, price DECIMAL(6,2), day DATE); INSERT INTO t VALUES (3, 1.25, '2024-02-29');
         CREATE VIEW v AS SELECT count(*) AS lines, max(day) AS last FROM t",
    );
    let (_linkwire, mut db) = linked(&source);
    let mut read = |query: &str| {
        let types: Vec<_> = in_binary(&mut db, query).iter().map(|(ty, ..)| ty.name().to_owned()).collect();
        format!("{} = {}", types.join(" "), db.row(query))
    };
    let cases = [
        (
            "SELECT count(*), sum(n), n / 2, avg(n), sum(price * n) FROM t",
            "int8 int8 int8 float8 float8 = 1|3|1|3|3.75",
        ),
        (
            "SELECT max(price), min(day), upper('a'), CAST(price AS int) FROM t",
            "numeric date text int8 = 1.25|2024-02-29|A|1",
        ),
        ("WITH w AS (SELECT n + 1 AS m FROM t) SELECT * FROM (SELECT m * 2 AS k FROM w)", "int8 = 8"),
        ("SELECT json_extract('[5]', '$[0]'), CASE WHEN n > 1 THEN n END FROM t", "text int8 = 5|3"),
    ];
    for (text, expected) in cases {
        assert_eq!(read(&openquery(text)), expected, "{text}");
    }
    assert_eq!(read("SELECT * FROM s...v"), "int8 date = 1|2024-02-29");
}
