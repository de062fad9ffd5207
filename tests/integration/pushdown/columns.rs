//! Columns whose values are converted on the way in, or that a source compares in its own way.
//!
//! Each is compared with every value that it holds, and grouped, sorted and joined. The answer must
//! not depend on whether the source or linkwire does the work.

use postgres::Client;

use super::linked;
use crate::rig::{Fails, Source, Sql, is_ordered};

const OVER_ALL_ROWS: [&str; 7] = [
    "SELECT count(v), count(DISTINCT v) FROM {}",
    "SELECT v, min(id), count(*) FROM {} GROUP BY v",
    "SELECT min(v), max(v) FROM {}",
    "SELECT sum(v), max(v - 1) FROM {}",
    "SELECT id FROM {} ORDER BY v, id LIMIT 4",
    "SELECT a.id, b.id FROM {} a JOIN {} b ON a.v = b.v",
    "SELECT id FROM {} WHERE v IS NULL",
];

const WITH_A_VALUE: [&str; 3] = ["v = ?", "v >= ?", "NOT (v > ? OR id = 1)"];

fn queries(db: &mut Client, table: &str) -> Vec<String> {
    let (named, wrapped) = (format!("src...{table}"), format!("OPENQUERY(src, 'SELECT id, v FROM {table}')"));
    let values = db.rows(&format!("SELECT v FROM {named} WHERE v IS NOT NULL"));
    let literals: Vec<String> = values.iter().map(|value| format!("'{}'", value.replace('\'', "''"))).collect();
    let mut queries: Vec<String> = OVER_ALL_ROWS.iter().map(|query| query.replace("{}", &named)).collect();
    for literal in &literals {
        queries.extend(WITH_A_VALUE.map(|test| format!("SELECT id FROM {named} WHERE {}", test.replace('?', literal))));
    }
    queries.push(format!("SELECT id FROM {named} WHERE v LIKE {} || '%'", literals[0]));
    for relation in [named, wrapped] {
        queries.push(format!(
            "SELECT v, count(*) FROM {relation} WHERE v IN ({}) GROUP BY v",
            literals[..literals.len().min(4)].join(", ")
        ));
    }
    queries
}

fn outcome(db: &mut Client, query: &str) -> Result<Vec<String>, String> {
    let mut rows = db.try_rows(query).map_err(|error| error.code().code().to_owned())?;
    if !is_ordered(query) {
        rows.sort();
    }
    Ok(rows)
}

/// Whether a query may fail so: not every type has `min`, `sum` or `LIKE`, and a sum or a difference can overflow.
fn may_fail(query: &str, state: &str) -> bool {
    match state {
        "42883" => ["min(v)", "sum(v)", " LIKE "].iter().any(|operation| query.contains(operation)),
        "22003" => query.contains("sum(v)"),
        _ => false,
    }
}

/// `columns` has each type and its values, with `;` between them. `setup` runs before each insert.
fn same_wherever_it_runs(source: &Source, setup: &str, columns: &[(&str, &str)]) {
    let (linkwire, mut pushed) = linked(source);
    let mut local = linkwire.connect();
    local.run("SET linkwire.pushdown = off");
    let mut differences = Vec::new();
    for (ty, values) in columns {
        let table = source.table(&format!("id int PRIMARY KEY, v {ty}"));
        let rows: Vec<String> = values.split("; ").enumerate().map(|(id, value)| format!("({id}, {value})")).collect();
        source.run(&format!("{setup} INSERT INTO {table} VALUES {}", rows.join(", ")));
        for query in queries(&mut local, &table) {
            let (answer, expected) = (outcome(&mut pushed, &query), outcome(&mut local, &query));
            if answer != expected || expected.as_ref().is_err_and(|state| !may_fail(&query, state)) {
                let plan = pushed.try_rows(&format!("EXPLAIN {query}")).unwrap_or_default().join("\n");
                differences.push(format!("{ty}: {query}\n  {answer:?}, expected {expected:?}\n{plan}\n"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn mysql_columns() {
    let long =
        "CONCAT(REPEAT('x', 1100), 'b'); CONCAT(REPEAT('x', 1100), 'a'); CONCAT(REPEAT('x', 1100), 'b'); 'x'; 'y'";
    let mut columns = vec![
        (
            "date NOT NULL",
            "'0000-00-00'; '2024-00-15'; '2024-02-00'; '2024-02-31'; '2024-02-29'; '0001-01-01'; '0000-05-05'",
        ),
        (
            "datetime(6)",
            "'0000-00-00'; '2024-03-00 10:00'; '2024-03-01 10:00:00.000001'; '9999-12-31 23:59:59.999999'; NULL",
        ),
        ("timestamp(3) NULL", "'0000-00-00'; '2024-03-31 01:30:00.5'; '1970-01-02'; NULL"),
        ("time", "'-400:00:01'; '24:00'; '10:00'"),
        ("year", "0; 1999; 2070"),
        ("int unsigned", "0; 4294967295; 7"),
        ("bigint unsigned", "0; 18446744073709551615; 18446744073709551614"),
        ("tinyint", "-128; 127; 0"),
        ("bit(1)", "1; 0; NULL"),
        ("bit(64)", "0; 18446744073709551615; 5"),
        ("decimal(65,30)", "99999999999999999999999999999999999.999999999999999999999999999999; 1e-30; 0"),
        ("float", "0.1; 16777216; -1.5"),
        ("double(8,2)", "0.1; 0.11; -1.5"),
        ("varchar(9)", r"'a\0b'; CONCAT('b', _utf8mb4 X'EFBFBD'); 'a'; 'a\0'; 'a '; 'A'; '😀'; '😁'"),
        ("varchar(9) CHARACTER SET latin1", "'crème'; 'creme'; '€'; 'ÿ'; '?'"),
        ("varchar(9) CHARACTER SET utf16 COLLATE utf16_bin", "'a'; 'a '; 'Ａ'; '😀'"),
        ("char(4)", r"'a'; 'a '; 'A'; 'a\t'; ''"),
        ("text", long),
        ("enum('low','high','2')", "'high'; 'low'; '2'"),
        ("set('b','a')", "'a'; 'b,a'; ''"),
        ("varbinary(4)", "X'00'; X'0000'; X''; X'FF'; X'20'"),
        ("blob", long),
    ];
    let source = Source::mysql();
    if source.rows("SELECT version()")[0].contains("MariaDB") {
        columns.push(("inet6", "'::10'; '::9'; '::ffff:1.2.3.4'"));
        columns.push(("uuid", "'02000000-0000-1000-8000-000000000001'; '01000000-0000-1000-8000-000000000002'"));
    }
    same_wherever_it_runs(&source, "SET sql_mode = 'ALLOW_INVALID_DATES';", &columns);

    let table = source.table("v varchar(9) CHARACTER SET latin1");
    source.run(&format!("INSERT INTO {table} VALUES ('?'), ('a')"));
    let (_linkwire, mut db) = linked(&source);
    assert_eq!(db.row(&format!("SELECT v FROM src...{table} WHERE v IN ('東', 'a') OR v LIKE '東%'")), "a");
}

#[test]
fn postgres_columns() {
    let source = Source::postgres_with_icu();
    source.run(
        "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
         CREATE TYPE level AS ENUM ('low', 'high'); CREATE EXTENSION citext",
    );
    let columns = [
        ("text COLLATE blind", "'a'; 'A'; 'á'; 'B'; NULL"),
        (r#"varchar(9) COLLATE "sv-x-icu""#, "'a'; 'Z'; 'å'; 'ä'"),
        ("char(4)", r"'a'; 'a '; 'A'; E'a\t'; ''"),
        ("level", "'high'; 'low'; NULL"),
        ("citext", "'a'; 'A'; 'É'; 'B'; NULL"),
        ("daterange", "'empty'; '[2024-01-01,2024-01-03]'; '(,2024-01-02)'"),
        ("inet", "'10.0.0.1'; '9.0.0.1/8'"),
        ("name", "'a'; 'B'"),
        ("money", "1.5; -2"),
        ("numeric", "1.50; 1.5; 1e30; -0.000001"),
        ("float8", "'NaN'; 'Infinity'; 0; 1.5"),
        ("real", "0.1; 'NaN'; 2"),
        ("timestamptz", "'infinity'; '2025-01-10 09:00+05:30'; '0044-03-15 BC'"),
        ("date", "'-infinity'; '12024-01-01'; '2024-01-01'"),
        ("interval", "'1 day'; '24 hours'; '1 mon'"),
        ("uuid", "'02000000-0000-0000-0000-000000000001'; '01000000-0000-0000-0000-000000000002'"),
        ("bytea", r"'\x00'; '\x0000'; '\xff'"),
        ("jsonb", r#"'1.0'; '1'; '{"a": 1}'"#),
        ("int[]", "'{1}'; '{1,NULL}'; NULL"),
    ];
    same_wherever_it_runs(&source, "", &columns);
}

#[test]
fn sqlite_columns() {
    let columns = [
        ("text COLLATE NOCASE", "'a'; 'A'; 'a' || char(0) || 'b'; 'b' || char(65533); 10; 9; NULL"),
        ("varchar(9) COLLATE RTRIM", "'a'; 'a '; '*'; '[a]'"),
        (
            "datetime",
            "'2024-03-01T10:00:00'; '2024-03-01 10:00'; '2024-03-01 10:00:00.500'; '2024-03-01'; '0001-01-01'",
        ),
        ("timestamptz", "'2024-03-01T23:30:00-08:00'; '2024-03-02 07:30:00'; '2024-03-02T01:00:00Z'"),
        ("date", "'2024-03-01'; '2024-03-01 00:00:00'; '9999-12-31'"),
        ("time", "'10:00'; '10:00:00.000'; '09:59:59.5'"),
        ("boolean", "1; 0; 'true'"),
        ("decimal(10,2)", "0.1 + 0.2; 0.3; 5; '5.00'; -1.25"),
        ("decimal(20,0)", "9007199254740993; 9007199254740992"),
        ("integer", "9223372036854775807; 9223372036854775807; -5; '7'"),
        ("real", "0.5; 1; 1e300"),
        ("uuid", "'0A000000-0000-0000-0000-000000000001'; X'0A000000000000000000000000000001'"),
        ("blob", "X'00'; X'0000'; 'a'; X'61'"),
        ("", "1; '1'; 1.5; 'x'"),
    ];
    same_wherever_it_runs(&Source::sqlite(), "", &columns);
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn sqlserver_columns() {
    let source = Source::expect_sqlserver();
    let long = "REPLICATE(CAST(N'x' AS nvarchar(max)), 4100) + N'b'; REPLICATE(CAST(N'x' AS nvarchar(max)), 4100) + N'a'; N'x'";
    let columns = [
        ("varchar(9)", "'a'; 'a '; 'A'; 'a' + CHAR(1); 'a' + CHAR(9); 'é'; ''; NULL"),
        ("nvarchar(9)", "N'😀'; N'Ａ'; N'a'; N'a' + NCHAR(65533); N'e' + NCHAR(769); N'e'"),
        ("nchar(4)", "N'a'; N'a '; N'A'; N''"),
        ("nvarchar(max)", long),
        ("text", "'a'; 'A'; 'a '"),
        ("tinyint", "0; 255; 255"),
        ("bit", "1; 0; NULL"),
        ("decimal(38,0)", "99999999999999999999999999999999999999; 99999999999999999999999999999999999998; 0"),
        ("smallmoney", "214748.3647; 214748.3647; -0.0001"),
        ("real", "0.1; 2; -1.5"),
        ("datetime", "'2025-01-10T08:00:00.003'; '2025-01-10T08:00:00.007'; '9999-12-31T23:59:59.997'"),
        ("smalldatetime", "'2025-01-10T08:00:00'; '1900-01-01T00:00:00'"),
        ("datetime2(7)", "'2025-01-10 08:00:00.0000003'; '2025-01-10 08:00:00.0000006'; '2025-01-10 08:00:00.123456'"),
        (
            "datetimeoffset(7)",
            "'2025-01-10 09:00:00+05:30'; '2025-01-10 03:30:00+00:00'; '2025-01-09 23:00:00.5-08:00'",
        ),
        ("time(7)", "'08:00:00.0000003'; '08:00:00'; '23:59:59.999999'"),
        ("uniqueidentifier", "'02000000-0000-0000-0000-000000000001'; '0A000000-0000-0000-0000-000000000000'; NULL"),
        ("varbinary(4)", "0x01; 0x0100; 0xFF; 0x0001"),
        ("binary(2)", "0x0100; 0x0001; 0xFFFF"),
        ("xml", "'<a/>'; NULL"),
    ];
    same_wherever_it_runs(&source, "", &columns);
}

/// Texts that read the same match, however the source stores them.
fn joins_nul_to_its_replacement(source: Source, ty: &str, nul: &str, replacement: &str) {
    let (_linkwire, mut db) = linked(&source);
    let [left, right] = [nul, replacement].map(|key| {
        let table = source.table(&format!("id int PRIMARY KEY, v {ty} UNIQUE"));
        source.run(&format!("INSERT INTO {table} VALUES (1, 'plain'), (2, {key})"));
        format!("src...{table}")
    });
    let join = format!("SELECT count(*) FROM {left} a JOIN {right} b ON a.v = b.v");
    assert!(db.rows(&format!("EXPLAIN {join}")).concat().contains(" JOIN "));
    assert_eq!(db.row(&join), "2");
    assert_eq!(db.row(&format!("SELECT count(b.id) FROM {right} a LEFT JOIN {left} b ON a.v = b.v")), "2");
    assert_eq!(
        db.row(&format!("SELECT count(*) FROM {left} a WHERE NOT EXISTS (SELECT FROM {right} WHERE v = a.v)")),
        "0"
    );
    assert_eq!(db.row(&format!("SELECT count(*) FROM {left} a, {right} b WHERE a.v = b.v OR a.id + b.id = 9")), "2");
}

#[test]
fn a_join_on_mysql_matches_nul_with_its_replacement() {
    joins_nul_to_its_replacement(Source::mysql(), "varchar(9)", r"'a\0b'", "_utf8mb4 X'61EFBFBD62'");
}

#[test]
fn a_join_on_sqlite_matches_nul_with_its_replacement() {
    joins_nul_to_its_replacement(Source::sqlite(), "text", "'a' || char(0) || 'b'", "char(97, 65533, 98)");
    joins_nul_to_its_replacement(Source::sqlite(), "text", "X'FF'", r"'\xff'");
}

#[test]
fn a_mysql_enum_sorts_by_position_and_is_text_otherwise() {
    let source = Source::mysql();
    let table = source.table(r"id int PRIMARY KEY, e enum('low', 'it''s, (a\\b)', 'High'), s set('z', 'a')");
    source.run(&format!("INSERT INTO {table} VALUES (1, 3, 'a'), (2, 1, 'z,a'), (3, 2, 'z'), (4, NULL, '')"));
    let (linkwire, mut db) = linked(&source);
    db.run(&format!("CREATE VIEW live AS TABLE src...{table}; CREATE CACHED TABLE kept AS TABLE live"));
    let mut local = linkwire.connect();
    local.run("SET linkwire.pushdown = off");
    for (db, from) in [(&mut db, "live"), (&mut linkwire.connect(), "kept"), (&mut local, "live")] {
        assert_eq!(db.rows(&format!("SELECT id FROM {from} ORDER BY e")), ["2", "3", "1", "4"]);
        assert_eq!(db.rows(&format!("SELECT id FROM {from} ORDER BY s DESC LIMIT 3")), ["2", "1", "3"]);
        assert_eq!(db.row(&format!("SELECT e, count(*) FROM {from} GROUP BY e ORDER BY e LIMIT 1")), "low|1");
        assert_eq!(db.row(&format!("SELECT id FROM {from} WHERE e < 'i' OR e IN ('none', 'LOW')")), "1");
        assert_eq!(
            db.row(&format!("SELECT min(e), max(coalesce(e, 'none')), max(e || upper(s)) FROM {from}")),
            "High|none|lowZ,A"
        );
    }
    db.run("VERIFY CACHED TABLE kept");
    assert_eq!(db.row("SELECT count(*) FROM kept a JOIN live b USING (e)"), "3");
}

#[test]
fn mysql_labels_that_linkwire_cannot_place_are_not_misplaced() {
    let source = Source::mysql();
    let table =
        source.table("id int, e enum('😡', '😀') CHARACTER SET utf8mb4 COLLATE utf8mb4_bin, s enum('new', 'done')");
    source.run(&format!("INSERT INTO {table} VALUES (1, 1, 1), (2, 2, 2)"));
    let (_linkwire, mut db) = linked(&source);
    assert_eq!(db.rows(&format!("SELECT id FROM src...{table} ORDER BY e")), ["1", "2"]);
    db.run(&format!("CREATE CACHED TABLE kept AS TABLE src...{table}; CREATE TABLE own AS SELECT s FROM kept"));
    db.fails("SELECT id FROM kept ORDER BY e", "0A000", "only its source");
    assert_eq!(db.rows("INSERT INTO own VALUES ('wip'); SELECT s FROM own ORDER BY s"), ["done", "new", "wip"]);
}

#[test]
fn an_enum_that_has_gained_a_label_is_still_the_same_type() {
    let source = Source::postgres();
    source.run("CREATE TYPE st AS ENUM ('new', 'done'); CREATE TYPE pair AS (a int, b int)");
    source.run("CREATE TABLE k AS SELECT 'done'::st AS s, (1, 2)::pair AS p, point(1, 2) AS at");
    let (_linkwire, mut db) = linked(&source);
    db.run("CREATE TABLE own AS SELECT s FROM src...k");
    source.run("ALTER TYPE st ADD VALUE 'wip' BEFORE 'done'");
    source.run("INSERT INTO k VALUES ('wip')");
    crate::rig::eventually(|| db.simple_query("SELECT s FROM src...k ORDER BY s").is_ok(), true);
    assert_eq!(db.rows("TABLE own UNION ALL SELECT s FROM src...k ORDER BY 1"), ["wip", "done", "done"]);
    db.fails("INSERT INTO own SELECT s FROM src...k", "22P02", "");
    db.fails("SELECT to_json(p) FROM src...k", "0A000", "only its source");
    assert_eq!(db.row("SELECT to_json(at) FROM src...k WHERE s = 'done'"), "\"(1,2)\"");
}

#[test]
fn a_constant_beside_a_name_is_cut_as_the_name_was() {
    let (source, long) = (Source::postgres(), "é".repeat(40));
    source.run(&format!("CREATE TABLE k AS SELECT '{long}'::name AS n"));
    let (_linkwire, mut db) = linked(&source);
    for mode in ["on", "off"] {
        db.run(&format!("SET linkwire.pushdown = {mode}"));
        assert_eq!(db.row(&format!("SELECT count(*) FROM src...k WHERE n = '{long}' AND n IN ('a', '{long}')")), "1");
    }
}

#[test]
fn mariadbs_uuid_and_inet_keep_their_meaning() {
    let source = Source::mariadb();
    let table = source.table("id int PRIMARY KEY, u uuid, a inet4");
    let id = "0a000000-0000-1000-8000-00000000000b";
    source.run(&format!("INSERT INTO {table} VALUES (1, '{id}', '10.0.0.10'), (2, UUID(), '10.0.0.9')"));
    let (_linkwire, mut db) = linked(&source);
    assert_eq!(
        db.row(&format!("SELECT id, pg_typeof(u) FROM src...{table} WHERE u = '{}'", id.to_uppercase())),
        "1|uuid"
    );
    assert_eq!(db.rows(&format!("SELECT id FROM src...{table} ORDER BY a")), ["2", "1"]);
}
