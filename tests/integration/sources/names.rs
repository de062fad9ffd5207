//! Four-part names, and metadata that follows the source.

use super::{linked, linked_by, servers, with_options};
use crate::rig::{Fails, Kind, Source, Sql, eventually};

#[test]
fn any_letter_case_and_empty_parts_find_a_table() {
    for source in Source::all() {
        let table = source.table("id int");
        source.run(&format!("INSERT INTO {table} VALUES (4)"));
        let (_linkwire, mut db) = linked(&source);
        let (database, upper) = (source.database.to_uppercase(), table.to_uppercase());
        let schema = match source.kind {
            Kind::Postgres => "Public",
            Kind::SqlServer => "DBO",
            Kind::Mysql | Kind::Sqlite => &database,
        };
        let paths = [
            format!("s...\"{table}\""),
            format!("[S]...[{upper}]"),
            format!("s.{database}..{upper}"),
            format!("s..{schema}.{table}"),
            format!("s.[{database}].[{schema}].{upper}"),
        ];
        for path in paths {
            assert_eq!(db.row(&format!("SELECT ID FROM {path}")), "4", "{path}");
        }
        db.fails(&format!("SELECT * FROM s...\"{upper}\""), "42P01", "does not exist");
    }
}

#[test]
fn any_database_that_the_login_reaches_can_be_named() {
    for (home, other) in [(Source::postgres(), Source::postgres()), (Source::mysql(), Source::mysql())] {
        home.run("CREATE TABLE t AS SELECT 1 AS n");
        other.run("CREATE TABLE t AS SELECT 2 AS n");
        let (_linkwire, mut db) = linked_by(&with_options(&home.link("s"), "max_connections '1'"));
        assert_eq!(db.row(&format!("SELECT * FROM s...t a, s.{}..t b", other.database)), "1|2");
    }
}

#[test]
fn a_missing_name_says_where_it_was_looked_for() {
    for source in Source::all() {
        let table = source.table("id int");
        let (_linkwire, mut db) = linked(&source);
        let error = db.fails(&format!("SELECT * FROM s...{table}x"), "42P01", &format!("Did you mean \"{table}\"?"));
        assert_eq!(error.message(), format!("table \"{table}x\" does not exist on linked server \"s\""));
        assert!(error.detail().unwrap().starts_with(&format!("Looked in database \"{}\"", source.database)));
        db.fails(&format!("SELECT * FROM s.nowhere..{table}"), "42P01", "no database \"nowhere\"");
        db.fails(&format!("SELECT * FROM s.{}.nowhere.{table}", source.database), "42P01", "nowhere");
    }
}

#[test]
fn the_next_query_sees_a_changed_table() {
    for source in Source::all() {
        let table = source.table("id int, gone int, v int");
        source.run(&format!("INSERT INTO {table} VALUES (1, 2, 3)"));
        let (_linkwire, mut db) = linked(&source);
        let relations = [format!("s...{table}"), format!("OPENQUERY(s, 'SELECT * FROM {table}')")];
        let mut expect = |row: &str| {
            for relation in &relations {
                assert_eq!(db.row(&format!("SELECT * FROM {relation}")), row, "{:?} {relation}", source.kind);
            }
        };
        expect("1|2|3");
        source.run(&format!("ALTER TABLE {table} DROP COLUMN gone"));
        expect("1|3");
        source.run(&match source.kind {
            Kind::Postgres => format!("ALTER TABLE {table} ALTER v TYPE decimal(6,2)"),
            Kind::Mysql => format!("ALTER TABLE {table} MODIFY v decimal(6,2)"),
            Kind::SqlServer | Kind::Sqlite => {
                format!("ALTER TABLE {table} DROP COLUMN v; ALTER TABLE {table} ADD v decimal(6,2)")
            }
        });
        source.run(&format!("UPDATE {table} SET v = 3.5"));
        expect("1|3.50");
        source.run(&format!("ALTER TABLE {table} ADD added varchar(9)"));
        // A repeated query may keep its plan for a second, and an added column does not make that plan wrong.
        for relation in &relations {
            eventually(|| db.row(&format!("SELECT * FROM {relation}")), "1|3.50|NULL");
        }
        source.run(&format!("DROP TABLE {table}"));
        db.fails(&format!("SELECT * FROM s...{table}"), "42P01", "does not exist");
    }
}

#[test]
fn a_replaced_sqlite_file_is_read_anew() {
    let [old, new] = [1, 2].map(|number| {
        let source = Source::sqlite();
        source.run(&format!(
            "PRAGMA journal_mode = DELETE; CREATE TABLE t (c{number} int); INSERT INTO t VALUES ({number})"
        ));
        source
    });
    let (_linkwire, mut db) = linked(&old);
    assert_eq!(db.row("SELECT c1 FROM s...t"), "1");
    std::fs::rename(&new.url, &old.url).unwrap();
    assert_eq!(db.row("SELECT c2 FROM s...t"), "2");
}

#[test]
fn confirming_a_wide_table_costs_few_bytes() {
    for source in servers() {
        let table = source.table(&(0..200).map(|at| format!("column_{at} int")).collect::<Vec<_>>().join(", "));
        let (relay, link) = source.link_by_relay("s");
        let (_linkwire, mut db) = linked_by(&link);
        let query = format!("SELECT column_7 FROM s.{}..{table}", source.database);
        db.run(&query);
        let bytes = relay.received_during(|| db.run(&query));
        assert!(bytes < 1000, "{:?} sent {bytes} bytes", source.kind);
    }
}
