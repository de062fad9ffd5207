//! `COPY ... TO STDOUT`, compared with PostgreSQL's byte for byte.

use crate::rig::{Linkwire, assert_as_postgresql, assert_each_as_postgresql};

const VIEW: &str = r#"CREATE VIEW v (id, "a, note", price, day, at, paid, bytes, tags, ratio, doc) AS VALUES
    (1, E'tab\there\nnew\rline\\ \b\f\x0b', 1.50::numeric(6,2), DATE '2024-01-08', '2024-01-08 10:00:00.25Z'::timestamptz,
        true, '\x00ff5c'::bytea, ARRAY['a b', NULL, '"'], 0.1::float8, '{"a": [1, "\n"]}'::jsonb),
    (2, '', NULL, NULL, NULL, NULL, ''::bytea, ARRAY[]::text[], 'NaN', 'null'),
    (3, NULL, -0.01::numeric(6,2), 'infinity', NULL, false, NULL, NULL, NULL, NULL),
    (4, 'say "hi", it''s; é|', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
    (5, '\.', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
    (6, 'none', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
    (7, '\N', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"#;

#[test]
fn every_format_has_the_bytes_of_postgres() {
    let queries = [
        "SELECT * FROM v ORDER BY id",
        "SELECT \"a, note\" FROM v ORDER BY id",
        "SELECT id, \"a, note\" FROM v WHERE false",
    ];
    let options = [
        "",
        "(DELIMITER '|', NULL 'none', HEADER)",
        "(FORMAT csv)",
        "WITH (FORMAT csv, HEADER true, DELIMITER ';', NULL 'none', QUOTE '''', ESCAPE '\\', ENCODING 'UTF8')",
        "(FORMAT csv, HEADER, FORCE_QUOTE *)",
        "(FORMAT csv, FORCE_QUOTE (\"a, note\"))",
        "WITH DELIMITER AS ';' CSV HEADER",
        "(FORMAT binary)",
        "BINARY",
    ];
    let copies = queries.iter().flat_map(|query| options.map(|options| format!("COPY ({query}) TO STDOUT {options}")));
    assert_each_as_postgresql([VIEW.to_owned(), "SET TIME ZONE 'Asia/Kolkata'".into()].into_iter().chain(copies));
}

#[test]
fn copy_runs_in_the_extended_protocol_and_among_other_statements() {
    assert_as_postgresql(|db| {
        db.parse("", "COPY (SELECT 1, 'a') TO STDOUT", &[]).bind("", "", &[], &[]).describe(b'P', "").execute("", 0);
        db.sync().query("SELECT 1 AS a; COPY (VALUES (2)) TO STDOUT; SELECT 3 AS b");
    });
}

#[test]
fn a_table_is_copied_by_name_and_an_error_ends_a_copy() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.raw();
    db.query("CREATE VIEW v (a, b) AS VALUES (1, 'x')").replies();
    let copied = db.query("COPY v (b, a) TO STDOUT CSV").replies();
    assert_eq!(copied, ["copy 0 [0, 0]", r"data x,1\n", "copied", "COPY 1", "ready I"]);
    let failed = db.query("COPY (SELECT 1 / (n - 20000) FROM generate_series(1, 20000) g(n)) TO STDOUT").replies();
    assert!(failed.ends_with(&["error 22012".into(), "ready I".into()]) && !failed.contains(&"copied".into()));
}
