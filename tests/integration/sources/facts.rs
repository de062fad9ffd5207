//! What a source's catalog, version and limits say is believed only as far as it is true.

use super::{linked, linked_by, openquery, with_options};
use crate::rig::{PASSWORD, Source, Sql};

#[test]
fn an_invisible_column_is_there_only_by_name() {
    let source = Source::mysql();
    source.run("CREATE TABLE t (tag int INVISIBLE DEFAULT 9, qty int, price int)");
    let (_linkwire, mut db) = linked_by(&with_options(&source.link("s"), "writable 'true'"));
    db.run(
        "INSERT INTO s...t VALUES (1, 2); INSERT INTO s...t SELECT * FROM s...t; INSERT INTO s...t (tag) VALUES (3)",
    );
    assert_eq!(
        db.rows("SELECT *, t.*, tag FROM s...t t ORDER BY tag"),
        ["NULL|NULL|NULL|NULL|3", "1|2|1|2|9", "1|2|1|2|9"]
    );
    db.run("CREATE CACHED TABLE c AS SELECT * FROM s...t WHERE tag = 3");
    assert_eq!(db.rows("TABLE c"), ["NULL|NULL"]);
}

#[test]
fn a_virtual_table_keeps_its_hidden_columns_out_of_a_star() {
    let source = Source::sqlite();
    source.run("CREATE VIRTUAL TABLE t USING fts5(body); INSERT INTO t VALUES ('words')");
    let (_linkwire, mut db) = linked(&source);
    assert_eq!(db.rows("SELECT * FROM s...t"), ["words"]);
}

#[test]
fn a_not_null_that_does_not_hold_for_every_row_is_not_trusted() {
    let source = Source::postgres();
    // Before PostgreSQL 18 a child could drop the constraint, and since then the constraint can say so.
    source.run(if source.version() >= 18 {
        "CREATE TABLE parent (n int NOT NULL NO INHERIT); CREATE TABLE child () INHERITS (parent);
         INSERT INTO child VALUES (NULL);
         CREATE TABLE old AS SELECT NULL::int AS n; ALTER TABLE old ADD NOT NULL n NOT VALID"
    } else {
        "CREATE TABLE parent (n int NOT NULL); CREATE TABLE child () INHERITS (parent);
         ALTER TABLE child ALTER n DROP NOT NULL; INSERT INTO child VALUES (NULL); CREATE VIEW old AS TABLE parent"
    });
    let (_linkwire, mut db) = linked(&source);
    for table in ["parent", "old"] {
        assert_eq!(db.row(&format!("SELECT count(n), count(*) FROM s...{table} WHERE n IS NULL")), "0|1");
        assert_eq!(
            db.rows(&format!("CREATE CACHED TABLE {table} AS SELECT * FROM s...{table}; TABLE {table}")),
            ["NULL"]
        );
    }
}

#[test]
fn text_in_another_encoding_orders_by_code_point() {
    let source = Source::postgres_with("ENCODING 'WIN1252' LC_COLLATE 'C' LC_CTYPE 'C'");
    source.run("CREATE TABLE t AS SELECT unnest(ARRAY['z', 'é', '€']) AS word");
    let (_linkwire, mut db) = linked(&source);
    for table in ["s...t", "OPENQUERY(s, 'SELECT word FROM t') q"] {
        assert_eq!(db.rows(&format!("SELECT word FROM {table} WHERE word > 'z' ORDER BY 1 LIMIT 2")), ["é", "€"]);
        assert_eq!(db.row(&format!("SELECT max(word), count(*) FILTER (WHERE word = '東') FROM {table}")), "€|0");
    }
}

#[test]
fn a_join_of_more_tables_than_the_source_takes_is_split() {
    for source in [Source::mysql(), Source::sqlite()] {
        source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
        let joins: String = (1..70).map(|n| format!(" LEFT JOIN s...t t{n} ON t{n}.id = t{}.id", n - 1)).collect();
        let (_linkwire, mut db) = linked(&source);
        assert_eq!(db.row(&format!("SELECT sum(t69.id) FROM s...t t0{joins}")), "3");
    }
}

#[test]
fn long_texts_sort_by_all_their_characters() {
    let source = Source::mysql();
    source.run(
        "CREATE TABLE t (id int, body mediumtext);
         INSERT INTO t VALUES (1, concat(repeat('x', 300000), 'b')), (2, concat(repeat('x', 300000), 'a')), (3, 'y')",
    );
    let (_linkwire, mut db) = linked(&source);
    assert_eq!(db.rows("SELECT id FROM s...t ORDER BY body LIMIT 2"), ["2", "1"]);
    assert_eq!(db.rows("SELECT min(id) FROM s...t GROUP BY body ORDER BY 1"), ["1", "2", "3"]);
}

#[test]
fn a_login_by_another_plugin_works() {
    let source = Source::mysql();
    let (user, plugin) = (
        &source.database,
        match source.is_mariadb() {
            true => format!("VIA ed25519 USING PASSWORD('{PASSWORD}')"),
            false => format!("WITH caching_sha2_password BY '{PASSWORD}'"),
        },
    );
    let install = if source.is_mariadb() { "INSTALL SONAME 'auth_ed25519';" } else { "" };
    source.run(&format!("{install} CREATE USER {user} IDENTIFIED {plugin}; GRANT SELECT ON {user}.* TO {user}"));
    let mut url = url::Url::parse(&source.url).unwrap();
    url.set_username(user).and(url.set_password(Some(PASSWORD))).unwrap();
    let (_linkwire, mut db) = linked_by(&source.link_at("s", url.as_str()));
    assert_eq!(db.row(&openquery("SELECT CURRENT_USER() AS name")), format!("{user}@%"));
}

#[test]
fn a_statement_that_ran_with_equal_values_keeps_its_order() {
    let source = Source::mysql();
    source.run("CREATE TABLE t (a int, b int); INSERT INTO t VALUES (2, 1), (1, 2)");
    let (_linkwire, mut db) = linked_by(&with_options(&source.link("s"), "max_connections '1'"));
    let query = db.prepare("SELECT a FROM s...t WHERE a = $1 OR a = $2 ORDER BY a, b").unwrap();
    for (other, rows) in [(2, &[1, 2][..]), (2, &[1, 2]), (1, &[1]), (1, &[1]), (2, &[1, 2])] {
        assert!(
            db.query(&query, &[&1, &other]).unwrap().iter().map(|row| row.get::<_, i32>(0)).eq(rows.iter().copied())
        );
    }
}
