//! The types that a prepared statement's parameters and columns are given, beside real PostgreSQL's.

use postgres::Client;
use postgres::types::Type;

use crate::rig::{Fails, Linkwire, Source, Sql};
use crate::slt::Cases;

/// The types of a statement's parameters, and those of its columns.
fn types(client: &mut Client, query: &str) -> (Vec<Type>, Vec<Type>) {
    let statement = client.prepare(query).unwrap_or_else(|error| panic!("{query}: {error:?}"));
    (statement.params().to_vec(), statement.columns().iter().map(|column| column.type_().clone()).collect())
}

#[test]
fn each_clause_infers_them_as_in_postgresql() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    let mut postgres = Source::oracle().client();
    let view =
        "CREATE VIEW t (id, name, price, day) AS VALUES (1, 'a'::varchar(5), 1.5::numeric(4,1), DATE '2024-01-01')";
    db.run(view);
    postgres.run(view);
    for query in [
        "SELECT $1",
        "SELECT $1::int + $2, $3 || 'x'",
        "SELECT * FROM t WHERE id = $1 AND price > $2 AND day BETWEEN $3 AND $4 AND name LIKE $5",
        "SELECT * FROM t WHERE id IN ($1, $2) OR id = ANY ($3) LIMIT $4 OFFSET $5",
        "SELECT CASE WHEN $1 THEN id ELSE $2 END, coalesce($3, day) FROM t",
        "SELECT id FROM t WHERE $1::date IS NULL OR day = $1",
        "SELECT id FROM t UNION SELECT $1",
        "SELECT id FROM t WHERE EXISTS (SELECT FROM t u WHERE u.id = t.id + $1) AND $2 IN (SELECT price FROM t)",
        "SELECT sum(id) OVER (ROWS $1 PRECEDING) FROM t GROUP BY id HAVING count(*) > $2",
        "SELECT * FROM (VALUES (1, $1), ($2, true)) v",
    ] {
        assert_eq!(types(&mut db, query), types(&mut postgres, query), "{query}");
    }
    db.fails("SELECT $1", "42P02", "$1");
    db.fails("CREATE VIEW p AS SELECT $1", "42P02", "$1");
}

#[test]
fn each_operator_and_function_infers_them_as_in_postgresql() {
    let oracle = Source::oracle();
    oracle.run(&Cases::read("expressions/awkward.slt.part").source_setup());
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    let mut postgres = oracle.client();
    db.run(&oracle.link("src"));
    db.run("CREATE VIEW awkward AS SELECT * FROM src...awkward; SET linkwire.pushdown = off");
    let uses = "i2 = $1; $1 < n; v = $1; c = $1; t LIKE $1; d + $1::int; ts > $1; ts + $1; f4 * $1; i8 IN ($1, $2); \
        i4 = ANY ($1); coalesce($1, n); $1::varchar(3); substr(t, $1, $2); round(n, $1); date_trunc($1, tz); t || $1; \
        i4 BETWEEN $1 AND $2; $1; jb -> $1; lag(n, $1) OVER (); string_agg(t, $1); to_char(d, $1); greatest(i4, $1)";
    for expression in uses.split("; ") {
        let query = format!("SELECT {expression} FROM awkward");
        assert_eq!(types(&mut db, &query), types(&mut postgres, &query), "{query}");
    }
}

#[test]
fn an_oid_is_read_as_32_bits() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run("PREPARE p (oid) AS SELECT $1::text");
    assert_eq!(db.row("EXECUTE p ('-1')"), "4294967295");
    let mut raw = linkwire.raw();
    raw.parse("s", "SELECT $1::oid", &[]).bind("", "s", &["4294967296"], &[]).sync().replies();
    assert!(raw.last_error.contains("out of range for type oid"), "{}", raw.last_error);
}
