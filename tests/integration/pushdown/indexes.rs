//! An exact comparison must not cost the source its index. Each source's own `EXPLAIN` says so.

use rusqlite::functions::FunctionFlags;

use super::{linked, numbers};
use crate::rig::{Connection, Kind, Source, Sql};

/// The source's plan for the statement that a query sends, with its parameters written in.
fn source_plan(source: &Source, explained: &[String]) -> String {
    let after = |label: &str| explained.iter().find_map(|line| line.trim().strip_prefix(label)).unwrap();
    let mut statement = after("SQL: ").to_owned();
    for (position, value) in after("Parameters: ").split(", ").enumerate() {
        let marker = if source.kind == Kind::Postgres { format!("${}", position + 1) } else { "?".into() };
        statement = statement.replacen(&marker, value, 1);
    }
    let explain = if source.kind == Kind::Sqlite { "EXPLAIN QUERY PLAN" } else { "EXPLAIN" };
    let mut connection = source.connect();
    if let Connection::Sqlite(sqlite) = &connection {
        // Planning needs only the name of linkwire's function.
        sqlite.create_scalar_function("linkwire_read", 2, FunctionFlags::SQLITE_DETERMINISTIC, |_| Ok(0)).unwrap();
    }
    connection.rows(&format!("{explain} {statement}")).join("\n")
}

/// `seeks` are the words by which the source's plan shows a search of an index.
fn searches_an_index(source: &Source, table: &str, conditions: &[&str], seeks: &[&str]) {
    let (_linkwire, mut db) = linked(source);
    for condition in conditions {
        let query = format!("SELECT id FROM src...{table} WHERE {condition}");
        let plan = source_plan(source, &db.rows(&format!("EXPLAIN {query}")));
        assert!(seeks.iter().any(|seek| plan.contains(seek)), "{condition}\n{plan}");
        assert_eq!(db.rows(&query), ["4321"], "{condition}");
    }
}

const ON_TEXT: [&str; 4] = [
    "word = 'w4321'",
    "word IN ('w4321', 'W12', 'w13 ', 'none')",
    "word LIKE 'w4321%'",
    "word = 'w4321' OR word = 'x'",
];
const ON_TIME: [&str; 2] = ["changed::date = '2031-10-31'", "changed > '2031-10-30 12:00' AND changed <= '2031-10-31'"];

#[test]
fn mysql_searches_a_case_blind_index() {
    let source = Source::mysql();
    let columns = "word varchar(20) CHARACTER SET latin1, changed datetime, KEY (word), KEY (changed)";
    let table = numbers(&source, 5000, columns, "concat('w', n), '2020-01-01' + INTERVAL n DAY");
    source.run(&format!("ANALYZE TABLE {table}"));
    searches_an_index(
        &source,
        &table,
        &[&ON_TEXT[..], &ON_TIME].concat(),
        &["|ref|", "|range|", "ndex lookup", "ndex range scan"],
    );
}

#[test]
fn postgres_searches_an_index_of_any_collation() {
    let source = Source::postgres_with_icu();
    let columns = r#"word varchar(20), other text COLLATE "sv-x-icu", fixed char(9), changed timestamp"#;
    let table = numbers(&source, 5000, columns, "'w' || n, 'w' || n, 'w' || n, DATE '2020-01-01' + n");
    for column in ["word text_pattern_ops", "other", "fixed", "changed"] {
        source.run(&format!("CREATE INDEX ON {table} ({column}); ANALYZE {table}"));
    }
    let conditions = [&ON_TEXT[..], &ON_TIME, &["other = 'w4321'", "fixed = 'w4321'"]].concat();
    searches_an_index(&source, &table, &conditions, &["Index Cond"]);
}

#[test]
fn sqlite_searches_an_index_of_any_spelling() {
    let source = Source::sqlite();
    let values = "'w' || n, strftime('%Y-%m-%dT%H:%M', '2020-01-01', n || ' days')";
    let table = numbers(&source, 5000, "word text COLLATE NOCASE, changed datetime", values);
    source.run(&format!("CREATE INDEX words ON {table} (word); CREATE INDEX times ON {table} (changed)"));
    searches_an_index(&source, &table, &[&ON_TEXT[..], &ON_TIME].concat(), &["SEARCH"]);
}

#[test]
fn postgres_searches_the_index_of_one_of_its_own_types() {
    let source = Source::postgres();
    source.run("CREATE SCHEMA away; CREATE EXTENSION citext SCHEMA away; CREATE TYPE phase AS ENUM ('new', 'done')");
    let columns = "phase phase, handle away.citext, address inet, stay int4range, object oid, words tsvector";
    let values = "(CASE n WHEN 4321 THEN 'new' ELSE 'done' END)::phase, 'W' || n, inet '10.0.0.0' + n, \
        int4range(n, n + 1), n, ('w' || n)::tsvector";
    let table = numbers(&source, 5000, columns, values);
    for index in ["(phase)", "(handle)", "(address)", "USING gist (stay)", "(object)", "USING gin (words)"] {
        source.run(&format!("CREATE INDEX ON {table} {index}; ANALYZE {table}"));
    }
    let conditions = [
        "phase = 'new'",
        "phase < 'done'",
        "handle = 'w4321'",
        "handle IN ('w4321', 'none')",
        "address = '10.0.16.225'",
        "address <<= '10.0.16.225/32'",
        "stay @> 4321",
        "object = 4321",
        "words @@ 'w4321'",
    ];
    searches_an_index(&source, &table, &conditions, &["Index Cond"]);
}

#[test]
fn mariadb_searches_the_index_of_an_enum_or_a_uuid() {
    let source = Source::mysql();
    let token = if source.rows("SELECT VERSION()")[0].contains("MariaDB") { "uuid" } else { "char(36)" };
    let columns = format!("phase enum('new', 'done'), token {token}, KEY (phase), KEY (token)");
    let values = "IF(n = 4321, 'new', 'done'), concat('00000000-0000-1000-8000-', lpad(n, 12, '0'))";
    let table = numbers(&source, 5000, &columns, values);
    source.run(&format!("ANALYZE TABLE {table}"));
    let conditions = ["phase = 'new'", "token = '00000000-0000-1000-8000-000000004321'"];
    searches_an_index(&source, &table, &conditions, &["|ref|", "|range|", "ndex lookup"]);
}
