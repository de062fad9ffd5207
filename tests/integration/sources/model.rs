//! Imported and cached tables show their sources' keys, indexes and comments, and imported ones can be written.

use crate::rig::{Fails, Kind, Linkwire, Source, Sql};

/// A parent and a child at a source, imported into the schema `shop`.
fn imported(linkwire: &Linkwire, source: &Source) -> (String, String) {
    let parent = source.table("a int NOT NULL, b int NOT NULL, word varchar(9), PRIMARY KEY (a, b)");
    let child = source.table(&format!(
        "id int PRIMARY KEY, x int, y int, FOREIGN KEY (y, x) REFERENCES {parent} (a, b) ON DELETE CASCADE"
    ));
    source.run(&format!(
        "CREATE UNIQUE INDEX words_{parent} ON {parent} (word); INSERT INTO {parent} VALUES (1, 2, 'w')"
    ));
    match source.kind {
        Kind::Postgres => {
            source.run(&format!("COMMENT ON TABLE {parent} IS 'whole'; COMMENT ON COLUMN {parent}.word IS 'part'"))
        }
        Kind::Mysql => {
            source.run(&format!("ALTER TABLE {parent} COMMENT 'whole', MODIFY word varchar(9) COMMENT 'part'"))
        }
        Kind::SqlServer => {
            let add = |text| {
                format!("EXEC sp_addextendedproperty 'MS_Description', '{text}', 'SCHEMA', 'dbo', 'TABLE', '{parent}'")
            };
            source.run(&format!("{}; {}, 'COLUMN', 'word'", add("whole"), add("part")));
        }
        Kind::Sqlite => {}
    }
    let schema = match source.kind {
        Kind::Postgres => "public",
        Kind::SqlServer => "dbo",
        Kind::Mysql | Kind::Sqlite => &source.database,
    };
    linkwire.connect().run(&format!(
        "{}; ALTER SERVER src OPTIONS (ADD writable 'true'); CREATE SCHEMA shop;
         IMPORT FOREIGN SCHEMA {schema} LIMIT TO ({parent}, {child}) FROM SERVER src INTO shop;
         ALTER TABLE shop.{parent} RENAME TO parent; ALTER TABLE shop.{child} RENAME TO child",
        source.link("src")
    ));
    (parent, child)
}

#[test]
fn keys_indexes_and_comments_carry_through() {
    for source in Source::all() {
        let mut linkwire = Linkwire::start();
        let (parent, child) = imported(&linkwire, &source);
        linkwire.connect().run(&format!(
            "CREATE CACHED TABLE up AS SELECT word AS said, b, a FROM shop.parent;
             CREATE CACHED TABLE down AS SELECT id, x AS second, y FROM src...{child}"
        ));
        linkwire.restart();
        let mut db = linkwire.connect();
        assert_eq!(
            db.rows("SELECT conrelid::regclass, pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f' ORDER BY conrelid::regclass::text"),
            [
                "down|FOREIGN KEY (y, second) REFERENCES up(a, b) ON DELETE CASCADE NOT VALID",
                "shop.child|FOREIGN KEY (y, x) REFERENCES shop.parent(a, b) ON DELETE CASCADE"
            ]
        );
        let index = db.row("SELECT indexdef FROM pg_indexes WHERE indexname LIKE 'words%'");
        assert!(
            index.contains(&format!("UNIQUE INDEX words_{parent}"))
                && index.ends_with("ON shop.parent USING btree (word)"),
            "{index}"
        );
        assert_eq!(db.row("SELECT count(*) FROM information_schema.tables WHERE table_schema = 'shop' AND table_type = 'BASE TABLE'"), "2");
        let comments = "SELECT obj_description('shop.parent'::regclass), col_description('shop.parent'::regclass, 3),
            obj_description('up'::regclass), col_description('up'::regclass, 1)";
        let expected = if source.kind == Kind::Sqlite { "NULL|NULL|NULL|NULL" } else { "whole|part|whole|part" };
        assert_eq!(db.row(comments), expected);
        db.run("COMMENT ON TABLE up IS 'own'; REFRESH CACHED TABLE up FULL");
        assert_eq!(
            db.row("SELECT description FROM pg_description WHERE objoid = 'up'::regclass AND objsubid = 0"),
            "own"
        );
        source.run(&format!("DROP TABLE {child}"));
    }
}

#[test]
fn an_imported_table_is_written_with_its_own_rights_and_columns() {
    for source in Source::all() {
        // Oracle's MySQL has no RETURNING.
        let source = if source.is_plain_mysql() { Source::mariadb() } else { source };
        let linkwire = Linkwire::start();
        let (parent, child) = imported(&linkwire, &source);
        source.run(&format!("ALTER TABLE {parent} ADD later int"));
        let (mut db, mut ann) = (linkwire.connect(), linkwire.new_user("ann"));
        db.run("GRANT SELECT ON SCHEMA shop TO ann");
        ann.fails("INSERT INTO shop.parent VALUES (3, 4, 'x')", "42501", "permission denied");
        ann.fails("DELETE FROM shop.parent", "42501", "permission denied");
        db.run("GRANT INSERT, UPDATE, DELETE ON shop.parent TO ann");
        ann.fails(&format!("DELETE FROM src...{parent}"), "42501", "foreign server");

        assert_eq!(
            ann.rows("INSERT INTO shop.parent VALUES (3, 4, 'x'), (5, 6, 'y') RETURNING a + shop.parent.b, word"),
            ["7|x", "11|y"]
        );
        ann.run("UPDATE shop.parent AS p SET word = p.word || '!' WHERE a > 1");
        ann.run("BEGIN; DELETE FROM shop.parent; ROLLBACK");
        assert_eq!(ann.rows("DELETE FROM shop.parent WHERE shop.parent.word = 'y!' RETURNING *"), ["5|6|y!"]);
        for sql in [
            "UPDATE shop.parent SET later = 1",
            "DELETE FROM shop.parent WHERE later IS NULL",
            "INSERT INTO shop.parent (later) VALUES (1)",
        ] {
            ann.fails(sql, "42703", "later");
        }
        ann.fails("INSERT INTO shop.parent VALUES (1, 2, 'w') ON CONFLICT DO NOTHING", "0A000", "ON CONFLICT");
        let update = "UPDATE shop.parent SET b = b WHERE a = 3 RETURNING word";
        match source.kind {
            Kind::Mysql => drop(ann.fails(update, "0A000", "RETURNING")),
            _ => assert_eq!(ann.rows(update), ["x!"]),
        }
        assert_eq!(source.rows(&format!("SELECT a, word FROM {parent} ORDER BY a")), ["1|w", "3|x!"]);
        db.run("ALTER SERVER src OPTIONS (DROP writable)");
        db.fails("DELETE FROM shop.parent", "25006", "read-only");
        source.run(&format!("DROP TABLE {child}"));
    }
}

#[test]
fn only_never_takes_in_the_rows_of_child_tables() {
    let (linkwire, source) = (Linkwire::start(), Source::postgres());
    source.run("CREATE TABLE parent (n int); CREATE TABLE child () INHERITS (parent); INSERT INTO child VALUES (1)");
    let mut db = linkwire.connect();
    db.run(&format!("{}; ALTER SERVER src OPTIONS (ADD writable 'true')", source.link("src")));
    db.run("IMPORT FOREIGN SCHEMA public FROM SERVER src INTO public");
    for sql in [
        "SELECT * FROM ONLY parent",
        "UPDATE ONLY parent SET n = 2",
        "DELETE FROM ONLY parent",
        "DELETE FROM ONLY src...parent",
    ] {
        db.fails(sql, "0A000", "child tables");
    }
    assert_eq!(db.rows("UPDATE ONLY child SET n = 3; SELECT * FROM ONLY child"), ["3"]);
}
