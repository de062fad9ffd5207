//! Auto-parameterization: the literals that a query compares things with become parameters, so that one plan can serve
//! many queries.
//!
//! ```text
//! SELECT total FROM orders WHERE id = 7 AND kind IN ('web', 'shop') LIMIT 5
//! SELECT total FROM orders WHERE id = $1 AND kind IN ($2, $3) LIMIT 5
//! ```
//!
//! In a comparison, an assignment or a row to be inserted, a parameter means what the literal did. Elsewhere it might not, as in `ORDER BY 1`.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use super::tokens::{Rules, Text, tokenize};
use crate::types::{SqlType, Value};

/// The longest statement that is parameterized. A longer one takes longer to run than to plan, and would be tokenized
/// twice.
const LONGEST: usize = 4_096;

#[derive(Debug, PartialEq)]
pub struct Parameterized {
    pub text: Arc<str>,
    /// The values of the lifted literals. A string's type is `Unknown`, as its literal's is.
    pub values: Vec<Value>,
    /// If not, it is a write.
    pub is_query: bool,
}

/// Parameterizes one connection's queries. A query that differs from the last only in plain literals is not tokenized.
#[derive(Default)]
pub struct AutoParameterizer {
    template: Arc<str>,
    is_query: bool,
    /// The last query's text before, between and after its lifted literals.
    pieces: Vec<String>,
}

impl AutoParameterizer {
    /// Lifts the compared literals out of a query. Returns `None` unless the text starts as a `SELECT` or a write does and has no
    /// parameters of its own.
    pub fn parameterize(&mut self, text: &str) -> Option<Parameterized> {
        let text = Some(text).filter(|text| text.len() <= LONGEST)?;
        let values = self.values_between_pieces(text).or_else(|| self.lift(text))?;
        Some(Parameterized { text: self.template.clone(), values, is_query: self.is_query })
    }

    fn values_between_pieces(&self, text: &str) -> Option<Vec<Value>> {
        let mut rest = text.strip_prefix(self.pieces.first()?)?;
        let mut values = Vec::with_capacity(self.pieces.len() - 1);
        for [before, after] in self.pieces.array_windows() {
            let (value, tail) = match rest.strip_prefix('\'') {
                Some(string) => string.split_once('\'').map(|(string, tail)| (unknown(string), tail))?,
                None => {
                    let (digits, tail) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
                    (Value::number(digits).ok()?, tail)
                }
            };
            // Next to anything else, a literal may be part of another token, as in `AND5`, `0x1` or `'a''b'`.
            let stands_alone = before.ends_with([' ', '=', '<', '>', '(', ','])
                && (tail.is_empty() || tail.starts_with([' ', '\n', ')', ',', ';']))
                // And a string is continued by another that starts a later line.
                && !after.contains('\'');
            rest = tail.strip_prefix(after).filter(|_| stands_alone)?;
            values.push(value);
        }
        rest.is_empty().then_some(values)
    }

    fn lift(&mut self, text: &str) -> Option<Vec<Value>> {
        let source = Text(text);
        let (tokens, _) = tokenize(&source, Rules::Postgres).ok().filter(|(_, hints)| hints.is_empty())?;
        let is = |token: &Token, keyword| matches!(token, Token::Word(word) if word.keyword == keyword);
        let (mut template, mut values, mut pieces) = (String::with_capacity(text.len() + 8), Vec::new(), Vec::new());
        let (mut previous, mut in_list) = (&tokens.first()?.token, false);
        let is_query = is(previous, Keyword::SELECT);
        if !is_query && ![Keyword::INSERT, Keyword::UPDATE, Keyword::DELETE].iter().any(|verb| is(previous, *verb)) {
            return None;
        }
        let mut copied = (0, Location::new(1, 1));
        for token in &tokens[1..] {
            let compared = match previous {
                Token::Eq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq => true,
                Token::LParen | Token::Comma => in_list,
                word => is(word, Keyword::BETWEEN) || is(word, Keyword::AND),
            };
            let value = match &token.token {
                Token::Placeholder(_) => return None,
                Token::Number(digits, false) if compared => Some(Value::number(digits).ok()?),
                Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) if compared => Some(unknown(text)),
                _ => None,
            };
            in_list = match token.token {
                Token::LParen => is(previous, Keyword::IN) || !is_query && is(previous, Keyword::VALUES),
                Token::Comma => in_list,
                ref other => in_list && (value.is_some() || !is_query && is(other, Keyword::NULL)),
            };
            if let Some(value) = value {
                let start = source.advance(copied, token.span.start);
                values.push(value);
                pieces.push(text[copied.0..start].into());
                write!(template, "{} ${} ", &text[copied.0..start], values.len()).ok()?;
                copied = (source.advance((start, token.span.start), token.span.end), token.span.end);
            }
            previous = &token.token;
        }
        pieces.push(text[copied.0..].into());
        *self = Self { template: (template + &text[copied.0..]).into(), is_query, pieces };
        Some(values)
    }
}

fn unknown(text: &str) -> Value {
    Value { ty: SqlType::Unknown, ..Value::text(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_query_never_changes_an_outline() {
        let heads = ["a = ", "a=", "a>", "a<>", "a IN (", "a IN (1,", "a BETWEEN", "b AND", "a = /* = */", "a = --\n "];
        let tails =
            ["", " ", ";", ")", ", 2)", "x1", "e5", ".5", "::int", "\n'b'", " 'b'", "'b'", " AND c = 3", "\nGO"];
        let literals = [
            "0",
            "7",
            "99999999999",
            "99999999999999999999",
            ".5",
            "1.",
            "1e3",
            "-1",
            "1_0",
            "''",
            "'a'",
            "'a''b'",
            "N'a'",
            "E'a'",
            "'\\'",
            "'é\nGO\n'",
            "'",
            "$1",
            "b",
            "",
        ];
        let mut reused = 0;
        for (head, tail) in heads.iter().flat_map(|head| tails.map(|tail| (head, tail))) {
            let queries = literals.map(|literal| format!("SELECT 1 FROM t WHERE {head}{literal}{tail}"));
            let alone = queries.each_ref().map(|query| AutoParameterizer::default().parameterize(query));
            for last in &queries {
                let mut parameterizer = AutoParameterizer::default();
                parameterizer.parameterize(last);
                for (query, alone) in queries.iter().zip(&alone) {
                    let Some(values) = parameterizer.values_between_pieces(query) else { continue };
                    assert_eq!(
                        &Some(Parameterized { text: parameterizer.template.clone(), values, is_query: true }),
                        alone,
                        "{last}, then {query}"
                    );
                    reused += usize::from(query != last);
                }
            }
        }
        assert!(reused > 1_000, "{reused}");
    }
}
