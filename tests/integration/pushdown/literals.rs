//! Past a source's parameter limit, values are spelled out. Any text must stay that text.

use std::collections::BTreeSet;

use datafusion::sql::sqlparser::dialect::MsSqlDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use postgres::Client;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::fixture::{definition, oracle_for, quoted, served};
use super::{linked, scripted};
use crate::rig::{Answer, Kind, Source, Sql};

const PIECES: [&str; 20] =
    ["'", "''", "\\", "\"", "`", "]", "[", "\n", "\r", "--", "/*", ";", "?", "$1", "@P1", "N'", " ", "é", "🔩", "a"];

fn texts() -> BTreeSet<String> {
    let mut dice = StdRng::seed_from_u64(11);
    let mut text = || (0..dice.random_range(0..7)).map(|_| *PIECES.choose(&mut dice).unwrap()).collect();
    (0..300).map(|_| text()).collect()
}

/// A condition that holds for the ids below `end`, and has more values than the source takes parameters.
fn past_the_limit(kind: Kind, end: i32) -> String {
    let limit = match kind {
        Kind::Postgres => 32_767,
        Kind::Mysql => 65_535,
        Kind::Sqlite => 32_766,
        Kind::SqlServer => 2_098,
    };
    format!("id IN ({})", (-limit..end).map(|id| id.to_string()).collect::<Vec<_>>().join(","))
}

/// A query that spells out each of the texts.
fn lookup(kind: Kind, table: &str) -> String {
    let literals: Vec<String> = texts().iter().map(|text| quoted(Kind::Postgres, text)).collect();
    format!("SELECT id FROM src...{table} WHERE v IN ({}) AND {}", literals.join(", "), past_the_limit(kind, 300))
}

#[track_caller]
fn assert_nothing_was_bound(db: &mut Client, kind: Kind) {
    assert_eq!(db.rows("SELECT DISTINCT parameters FROM linkwire.remote_queries"), [""], "{kind:?}");
}

/// The literals of the first `IN` list in the one statement that was sent. No text holds a parenthesis.
fn sent_list(db: &mut Client) -> String {
    let statement = db.row("SELECT statement FROM linkwire.remote_queries");
    let list = statement.split_once(" IN (").and_then(|(_, rest)| rest.split_once(") AND "));
    list.unwrap_or_else(|| panic!("no list in {statement}")).0.into()
}

#[test]
fn a_source_reads_a_text_literal_as_its_text() {
    for source in Source::all() {
        let kind = source.kind;
        let table = source.table(&definition(kind, "id int PRIMARY KEY, v nvarchar(40) NULL"));
        let row = |(id, text): (usize, &String)| format!("({id}, {})", quoted(kind, text));
        let rows: Vec<String> = texts().iter().enumerate().map(row).collect();
        source.run(&format!("INSERT INTO {table} VALUES {}", rows.join(", ")));
        let (_linkwire, mut db) = linked(&source);
        assert_eq!(db.rows(&lookup(kind, &table)).len(), rows.len(), "{kind:?}");
        assert_nothing_was_bound(&mut db, kind);

        let other_rules = match kind {
            Kind::Postgres => "SET standard_conforming_strings = off",
            Kind::Mysql => "SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES'",
            Kind::Sqlite | Kind::SqlServer => "SELECT 1",
        };
        let mut connection = source.connect();
        for rules in ["SELECT 1", other_rules] {
            connection.run(rules);
            let read = connection.row(&format!("SELECT {}", sent_list(&mut db)));
            assert_eq!(read.split('|').map(String::from).collect::<BTreeSet<_>>(), texts(), "{kind:?} after {rules}");
        }
    }
}

/// Reads a list of `N'..'` pieces as SQL Server does, which drops a backslash with the line break after it.
fn read_as_tsql(list: &str) -> BTreeSet<String> {
    let piece = |token: &Token| match token {
        Token::NationalStringLiteral(piece) => piece.replace("\\\r\n", "").replace("\\\n", ""),
        Token::Word(word) if ["CAST", "AS", "nvarchar", "max"].contains(&word.value.as_str()) => String::new(),
        Token::LParen | Token::RParen | Token::Plus | Token::Whitespace(_) => String::new(),
        other => panic!("{other:?} escaped from {list}"),
    };
    let tokens = Tokenizer::new(&MsSqlDialect {}, list).tokenize().unwrap();
    tokens.split(|token| *token == Token::Comma).map(|literal| literal.iter().map(piece).collect()).collect()
}

#[test]
fn a_tsql_literal_is_only_its_text() {
    let (_linkwire, mut db) = scripted(&[("texts", &["id int PRIMARY KEY", "v nvarchar(40) NULL"])]);
    db.run(&lookup(Kind::SqlServer, "texts"));
    assert_eq!(read_as_tsql(&sent_list(&mut db)), texts());
}

#[test]
fn values_of_every_type_are_spelled_out_past_the_limit() {
    for source in Source::all() {
        let (_linkwire, mut db) = served(&source);
        let (_oracle, mut postgres) = oracle_for(source.kind);
        let ids = past_the_limit(source.kind, 100);
        let query = format!(
            r"SELECT id FROM parts WHERE {ids} AND (name IN ('it''s', 'c:\dir', '🔩', '') OR code = 'k '
              OR name LIKE 'a!%' OR price < -0.5 OR weight > 45.125 OR qty - -2 = 0 OR made > '2024-12-01'
              OR stamp < '2023-02-01 09:30:15.5' OR (active = (qty > 17) AND big = 9223372036854775807))
              ORDER BY id LIMIT 90 OFFSET 1"
        );
        let difference = Answer::of(&mut db, &query).difference(&Answer::of(&mut postgres, &query), true);
        assert_eq!(difference, None, "{:?}", source.kind);
        assert_nothing_was_bound(&mut db, source.kind);
    }
}
