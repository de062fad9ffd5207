//! What the catalogs tell a client of prepared statements and linked sources.
//!
//! `tests/slt/catalogs` compares the catalogs' rows with PostgreSQL's.

use crate::rig::{Fails, Kind, Linkwire, Source, Sql};

#[test]
fn every_listed_relation_can_be_read_and_has_the_columns_listed() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    let listed = db.rows(
        "SELECT attrelid::regclass, string_agg(attname || ' ' || atttypid, ',' ORDER BY attnum) FROM pg_attribute
         WHERE attrelid NOT IN (SELECT attrelid FROM pg_attribute WHERE atttypid::regtype::text LIKE 'reg%') GROUP BY 1",
    );
    assert!(listed.len() > 60);
    for (name, columns) in listed.iter().map(|row| row.split_once('|').unwrap()) {
        db.run(&format!("SELECT * FROM {name}"));
        let statement = db.prepare(&format!("SELECT * FROM {name}")).unwrap();
        let sent: Vec<_> = statement.columns().iter().map(|c| format!("{} {}", c.name(), c.type_().oid())).collect();
        assert_eq!(sent.join(","), columns, "{name}");
    }
}

/// Run once for each table, such a subquery would take minutes with thousands of them.
#[test]
fn a_list_for_each_table_is_a_join() {
    let linkwire = Linkwire::start();
    let query = "SELECT ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid ORDER BY attnum) FROM pg_class c";
    let plan = linkwire.connect().rows(&format!("EXPLAIN {query}")).join("\n");
    assert!(plan.contains("Join") && !plan.contains("subquery"), "{plan}");
}

#[test]
fn a_result_column_says_which_table_it_is_from() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run("CREATE VIEW v (a, b) AS VALUES (1, 2)");
    let oid = db.row("SELECT 'v'::regclass::oid").parse().ok();
    let statement = db.prepare("SELECT * FROM (SELECT b AS c, a + 1 FROM v) s ORDER BY 1").unwrap();
    let origins: Vec<_> = statement.columns().iter().map(|column| (column.table_oid(), column.column_id())).collect();
    assert_eq!(origins, [(oid, Some(2)), (None, None)]);
}

#[test]
fn an_imported_schema_can_be_browsed_and_read() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    for source in Source::all() {
        let table = source.table("id bigint NOT NULL PRIMARY KEY, word varchar(9) NOT NULL, price decimal(6,2) NULL");
        source.run(&format!("INSERT INTO {table} VALUES (1, 'a', 2.5), (2, 'b', NULL)"));
        let (name, schema) = (
            source.wrapper(),
            match source.kind {
                Kind::Postgres => "PUBLIC",
                Kind::SqlServer => "dbo",
                Kind::Mysql | Kind::Sqlite => &source.database,
            },
        );
        db.run(&format!("{}; CREATE SCHEMA {name}", source.link(&name)));
        db.run(&format!("IMPORT FOREIGN SCHEMA {schema} LIMIT TO ({table}) FROM SERVER {name} INTO {name}"));

        let columns = "SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute WHERE attrelid =";
        assert_eq!(
            db.rows(&format!("{columns} '{name}.{table}'::regclass ORDER BY attnum")),
            ["id|bigint|t", "word|character varying(9)|t", "price|numeric(6,2)|f"]
        );
        let key = "SELECT table_type, column_name FROM information_schema.tables NATURAL JOIN information_schema.key_column_usage";
        assert_eq!(db.rows(&format!("{key} WHERE table_schema = '{name}'")), ["BASE TABLE|id"]);
        assert_eq!(db.rows(&format!("SELECT * FROM {name}.{table} WHERE word = 'a'")), ["1|a|2.50"]);
        assert!(db.row("SELECT max(statement) FROM linkwire.remote_queries").contains("WHERE"));
    }
}

#[test]
fn browsing_needs_no_source_and_oids_outlast_a_restart() {
    let source = Source::postgres();
    source.run("CREATE TABLE a (id int PRIMARY KEY); CREATE VIEW b AS SELECT 1 AS one; CREATE TABLE c (n int)");
    let (relay, link) = source.link_by_relay("erp");
    let mut linkwire = Linkwire::start();
    let import = "IMPORT FOREIGN SCHEMA public EXCEPT (c) FROM SERVER erp INTO erp";
    let listing = "SELECT c.oid, relnamespace, relname, relnatts FROM pg_class c JOIN pg_foreign_table ON ftrelid = c.oid ORDER BY 3";
    let mut db = linkwire.connect();
    db.run(&link);
    db.fails(import, "3F000", "CREATE SCHEMA");
    db.run(&format!("CREATE SCHEMA erp; {import}"));
    db.fails("IMPORT FOREIGN SCHEMA pubic FROM SERVER erp INTO erp", "HV00Q", "Did you mean \"public\"?");
    db.fails("IMPORT FOREIGN SCHEMA public LIMIT TO (d) FROM SERVER erp INTO erp", "42P01", "\"d\"");
    let before = db.rows(listing);
    assert_eq!(before.len(), 2);

    // A new column shows after the next import, and shifts nothing before it.
    source.run("ALTER TABLE a ADD extra int; INSERT INTO a VALUES (1, 2)");
    assert_eq!(db.row("SELECT * FROM erp.a"), "1");
    db.run(import);
    assert_eq!(db.row("SELECT * FROM erp.a"), "1|2");
    let after = [before[0].replace("|a|1", "|a|2"), before[1].clone()];

    drop(relay);
    linkwire.restart();
    let mut db = linkwire.connect();
    assert_eq!(db.rows(listing), after);
    db.fails("DROP VIEW erp.b", "42809", "foreign table");
    db.fails("DROP SERVER erp", "2BP01", "foreign table erp.a");
    db.run("DROP FOREIGN TABLE erp.b; DROP SERVER erp CASCADE");
    assert!(db.rows(listing).is_empty());
}

#[test]
fn an_imported_table_shows_which_columns_its_source_fills_in() {
    let (source, linkwire) = (Source::postgres(), Linkwire::start());
    source.run("CREATE TABLE item (id serial PRIMARY KEY, name text, status text DEFAULT 'new')");
    let mut db = linkwire.connect();
    db.run(&format!("{}; IMPORT FOREIGN SCHEMA public FROM SERVER s INTO public", source.link("s")));
    let filled =
        "SELECT column_name FROM information_schema.columns WHERE table_name = 'item' AND column_default IS NOT NULL";
    assert_eq!(db.rows(&format!("{filled} ORDER BY 1")), ["id", "status"]);
}
