//! Values, from real drivers and from the imitations of Oracle and Db2.

use super::{linked, sources};
use crate::rig::{Fails, Kind, Source, Sql};

#[test]
fn a_long_value_is_never_cut() {
    for source in sources() {
        let (text, bytes) = match source.kind {
            Kind::Postgres => ("text", "bytea"),
            Kind::Mysql => ("longtext", "longblob"),
            _ => ("text", "blob"),
        };
        source.run(&format!("CREATE TABLE t (id bigint PRIMARY KEY, word {text}, raw {bytes})"));
        let (_linkwire, mut db) = linked(&source, ", writable 'true'");
        // The lengths lie around the end of the first piece that is read.
        db.run(
            "CREATE TABLE own AS SELECT id, repeat('a', id % 4) || repeat('é🔩螺', (ARRAY[0, 1820, 2047, 2048, 300000])[id / 4 + 1]) AS word,
                decode(repeat('00ff', (ARRAY[0, 8191, 8192, 8193, 500000])[id / 4 + 1]), 'hex') AS raw FROM generate_series(0, 19) id",
        );
        db.run("INSERT INTO s...t SELECT * FROM own");
        let same = "SELECT count(*) FROM own JOIN s...t USING (id) WHERE md5(own.word) = md5(t.word) AND md5(own.raw) = md5(t.raw)";
        assert_eq!(db.row(same), "20", "{:?}", source.kind);
    }
}

#[test]
fn numbers_keep_every_digit() {
    for source in sources() {
        let exact = if source.kind == Kind::Sqlite {
            "123456789.000001000000000000"
        } else {
            "12345678901234567890.123456789012345678"
        };
        source.run("CREATE TABLE t (whole bigint, exact decimal(38,18), rough double precision)");
        source.run(&format!("INSERT INTO t VALUES (-9223372036854775807, {exact}, 0.30000000000000004)"));
        let (_linkwire, mut db) = linked(&source, "");
        assert_eq!(db.row("TABLE s...t"), format!("-9223372036854775807|{exact}|0.30000000000000004"));
    }
}

#[test]
fn postgres_keeps_what_its_driver_would_change() {
    let source = Source::postgres().through_odbc("own");
    source.run(
        "CREATE TYPE level AS ENUM ('low', 'high');
        CREATE TABLE t AS SELECT 'infinity'::timestamp AS never, '0044-03-15 BC'::date AS ides, 'high'::level AS level,
            '2024-02-29 12:00+05:30'::timestamptz AS zoned, ARRAY[1, NULL] AS list, '{\"a\": 1}'::jsonb AS doc",
    );
    let (_linkwire, mut db) = linked(&source, "");
    for way in ["s...t", "OPENQUERY(s, 'SELECT * FROM t')", "OPENQUERY(s, 'SELECT * FROM t ORDER BY 1')"] {
        let row = db.row(&format!("SELECT * FROM {way} WHERE level > 'low' AND doc ? 'a'"));
        assert_eq!(row, "infinity|0044-03-15 BC|high|2024-02-29 06:30:00+00|{1,NULL}|{\"a\": 1}");
    }
}

#[test]
fn a_packed_row_is_not_confused_by_its_values_or_its_width() {
    let source = Source::postgres().through_odbc("own");
    let values = [
        "'-'",
        "''",
        "NULL::text",
        "'3,é,-'",
        "'\\x'::bytea",
        "NULL::bytea",
        "-1",
        "'{}'::int[]",
        "NULL::int[]",
        "','",
    ];
    let columns = values.iter().cycle().zip(0..100).map(|(value, number)| format!("{value} AS c{number}"));
    source.run(&format!("CREATE TABLE wide AS SELECT {}", columns.collect::<Vec<_>>().join(", ")));
    let (_linkwire, mut db) = linked(&source, "");
    assert_eq!(db.rows("TABLE s...wide"), source.rows("TABLE wide"));
}

#[test]
fn a_type_that_a_driver_calls_text_is_not_compared_as_text() {
    let source = Source::postgres().through_odbc("generic");
    source.run("CREATE TYPE level AS ENUM ('low', 'high'); CREATE TABLE t AS SELECT 'high'::level AS level");
    let (_linkwire, mut db) = linked(&source, "");
    assert_eq!(db.row("SELECT level FROM s...t WHERE level::text = 'high'"), "high");
    db.fails("SELECT level FROM s...t WHERE level > 'low'", "42883", "level");
}

/// Each case is a column of [`Source::declare`] without its name, what it holds, and the type and text that it reads as.
fn check(dialect: &str, cases: &[[&str; 4]]) -> (crate::rig::Linkwire, postgres::Client, Source) {
    let source = Source::imitating(dialect);
    let columns = cases.iter().enumerate().map(|(at, [column, ..])| &*format!("c{at}|{column}").leak());
    source.declare(&("t", columns.collect::<Vec<_>>().leak()));
    source.run(&format!("INSERT INTO t VALUES ({})", cases.iter().map(|case| case[1]).collect::<Vec<_>>().join(", ")));
    let (linkwire, mut db) = linked(&source, "");
    db.run("CREATE TABLE copy AS TABLE s...t");
    for (at, [column, _, ty, text]) in cases.iter().enumerate() {
        let declared = format!(
            "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'copy'::regclass AND attname = 'c{at}'"
        );
        assert_eq!([db.row(&declared), db.row(&format!("SELECT c{at} FROM copy"))], [*ty, *text], "{column}");
    }
    (linkwire, db, source)
}

const TIMESTAMP: &str = "timestamp without time zone";

#[test]
fn oracles_types() {
    let digits = "12345678901234567890.123456789012345678";
    let (_linkwire, mut db, source) = check(
        "oracle",
        &[
            ["NUMBER|numeric", digits, "numeric", digits],
            ["NUMBER|text", "'-,5'", "numeric", "-0.5"],
            ["NUMBER|text", "'1.0E+39'", "numeric", "1000000000000000000000000000000000000000"],
            ["NUMBER(4)|numeric", "9999", "smallint", "9999"],
            ["NUMBER(18)|numeric", "999999999999999999", "bigint", "999999999999999999"],
            ["NUMBER(5,-15)|numeric", "1e19", "numeric(20,0)", "10000000000000000000"],
            ["NUMBER(2,5)|numeric", "0.00012", "numeric(5,5)", "0.00012"],
            ["DATE|timestamp", "'2024-02-29 13:14:15'", TIMESTAMP, "2024-02-29 13:14:15"],
            [
                "TIMESTAMP(9) WITH TIME ZONE|timestamptz",
                "'2024-02-29 12:00+02'",
                "timestamp with time zone",
                "2024-02-29 10:00:00+00",
            ],
            ["VARCHAR2(5)|text", "NULLIF('', '')", "character varying(5)", "NULL"],
            ["CHAR(3)|text", "'   '", "character(3)", "   "],
            ["CLOB|text", "'é🔩'", "text", "é🔩"],
        ],
    );
    source.run("UPDATE t SET c0 = 0.33333333333333333333333333333333333333");
    db.fails("SELECT c0 FROM s...t", "22003", "Round");
    assert_eq!(db.row("SELECT round(c0, 3) FROM s...t"), "0.333");
    source.declare(&("u", &["id|NUMBER(9)|int", "secret|NUMBER(9)|int|INVISIBLE"]));
    assert_eq!(db.prepare("SELECT * FROM s...u").unwrap().columns().len(), 1);
}

#[test]
fn db2s_types() {
    let digits = "1234567890123456789012345678.901234";
    let (_linkwire, mut db, source) = check(
        "db2",
        &[
            ["DECFLOAT(16)|text", &format!("'{digits}'"), "numeric", digits],
            ["DECFLOAT(8)|text", "'1.50E+3'", "numeric", "1500"],
            ["TIMESTAMP(12)|text", "'2024-12-31 23:59:59.999999999999'", TIMESTAMP, "2024-12-31 23:59:59.999999"],
            ["TIMESTAMP(12)|text", "'2024-02-29-08.30.00.000001999999'", TIMESTAMP, "2024-02-29 08:30:00.000001"],
            ["TIMESTAMP(6)|text", "'9999-12-31 24:00:00.000000'", TIMESTAMP, "9999-12-31 23:59:59.999999"],
            ["TIME|text", "'08.30.15'", "time without time zone", "08:30:15"],
            [
                "DECIMAL(31,2)|numeric",
                "12345678901234567890123456789.01",
                "numeric(31,2)",
                "12345678901234567890123456789.01",
            ],
            ["CHARACTER(2)|bytea|CODEPAGE 0", "'\\x00ff'", "bytea", "\\x00ff"],
        ],
    );
    for unreadable in ["NaN", "1E+6000"] {
        source.run(&format!("UPDATE t SET c0 = '{unreadable}'"));
        db.fails("SELECT c0 FROM s...t", "22003", "c0");
    }
}

#[test]
fn generic_trusts_a_driver_no_further_than_it_must() {
    let source = Source::mysql().through_odbc("generic");
    source.run("CREATE TABLE t (y year PRIMARY KEY); INSERT INTO t VALUES (1999), (2020)");
    let (_linkwire, mut db) = linked(&source, "");
    assert_eq!(db.row("SELECT count(*) FROM s...t WHERE y > 50"), "2");

    let source = Source::sqlite().through_odbc("generic");
    source.run("CREATE TABLE t (m decimal(18,2)); INSERT INTO t VALUES (12345678901234.56), (7)");
    let (_linkwire, mut db) = linked(&source, "");
    assert_eq!(db.rows("TABLE s...t"), ["12345678901234.56", "7.00"]);

    let source = Source::postgres().without_pooler().through_odbc("generic");
    let (_linkwire, mut db) = linked(&source, ", writable 'true'");
    db.run("SELECT * FROM OPENQUERY(s, 'SELECT set_config(''lock_timeout'', ''77s'', false)')");
    assert_eq!(db.row("SELECT * FROM OPENQUERY(s, 'SELECT current_setting(''lock_timeout'')')"), "0");
}
