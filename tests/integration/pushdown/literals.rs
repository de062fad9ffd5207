//! Past a source's parameter limit, values are spelled out. Any text must stay that text.

use linkwire::catalog::ServerDefinition;
use linkwire::source::Server;
use linkwire::source::dialect::Dialect;
use linkwire::types::Value;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::fixture::{oracle_for, served};
use super::rules::assert_same_answers;
use crate::rig::{Kind, Source, Sql};

const PIECES: [&str; 20] =
    ["'", "''", "\\", "\"", "`", "]", "[", "\n", "\r", "--", "/*", ";", "?", "$1", "@P1", "N'", " ", "é", "🔩", "a"];

fn texts() -> Vec<String> {
    let mut dice = StdRng::seed_from_u64(11);
    let mut text = || (0..dice.random_range(0..7)).map(|_| *PIECES.choose(&mut dice).unwrap()).collect();
    (0..300).map(|_| text()).collect()
}

fn dialect(wrapper: String, url: &str) -> &'static dyn Dialect {
    let definition = ServerDefinition { name: "src".into(), wrapper, url: url.into(), options: Default::default() };
    Server::new(&definition).unwrap().dialect()
}

#[test]
fn a_source_reads_a_text_literal_as_its_text() {
    for source in Source::all() {
        let dialect = dialect(source.wrapper(), &source.url);
        let other_rules = match source.kind {
            Kind::Postgres => "SET standard_conforming_strings = off",
            Kind::Mysql => "SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES'",
            Kind::Sqlite | Kind::SqlServer => "SELECT 1",
        };
        let mut connection = source.connect();
        for rules in ["SELECT 1", other_rules] {
            connection.run(rules);
            for text in texts() {
                assert_eq!(connection.row(&format!("SELECT {}", dialect.literal(&Value::text(&text)))), text);
            }
        }
    }
}

/// Reads `N'..'` pieces as SQL Server does, which drops a backslash with the line break after it.
fn read_as_tsql(literal: &str) -> String {
    use datafusion::sql::sqlparser::dialect::MsSqlDialect;
    use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
    let piece = |token| match token {
        Token::NationalStringLiteral(piece) => piece.replace("\\\r\n", "").replace("\\\n", ""),
        Token::Word(word) if ["CAST", "AS", "nvarchar", "max"].contains(&word.value.as_str()) => String::new(),
        Token::LParen | Token::RParen | Token::Plus | Token::Whitespace(_) => String::new(),
        other => panic!("{other:?} escaped from {literal}"),
    };
    Tokenizer::new(&MsSqlDialect {}, literal).tokenize().unwrap().into_iter().map(piece).collect()
}

#[test]
fn a_tsql_literal_is_only_its_text() {
    let dialect = dialect("sqlserver".into(), "sqlserver://sa:none@localhost/unused");
    for text in texts() {
        assert_eq!(read_as_tsql(&dialect.literal(&Value::text(&text))), text);
    }
}

#[test]
fn values_of_every_type_are_spelled_out_past_the_limit() {
    for source in Source::all() {
        let ((_linkwire, mut db), (_oracle, mut postgres)) = (served(&source), oracle_for(source.kind));
        let count = dialect(source.wrapper(), &source.url).limits().parameters as i64;
        let ids = (-count..100).map(|id| id.to_string()).collect::<Vec<_>>().join(",");
        let query = format!(
            r"SELECT id FROM parts WHERE id IN ({ids}) AND (name IN ('it''s', 'c:\dir', '🔩', '') OR code = 'k '
              OR name LIKE 'a!%' OR price < -0.5 OR weight > 45.125 OR qty - -2 = 0 OR made > '2024-12-01'
              OR stamp < '2023-02-01 09:30:15.5' OR (active = (qty > 17) AND big = 9223372036854775807))
              ORDER BY id LIMIT 90 OFFSET 1"
        );
        assert_same_answers(&mut db, &mut postgres, &[query]);
        assert_eq!(db.rows("SELECT DISTINCT parameters FROM linkwire.remote_queries"), [""], "{:?}", source.kind);
    }
}
