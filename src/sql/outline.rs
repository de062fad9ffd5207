//! A query with the literals that it compares things with lifted out, so that one plan can serve many.
//!
//! ```text
//! SELECT total FROM orders WHERE id = 7 AND kind IN ('web', 'shop') LIMIT 5
//! SELECT total FROM orders WHERE id = $1 AND kind IN ($2, $3) LIMIT 5
//! ```
//!
//! A parameter means there what the literal did. Elsewhere it might not, as in `ORDER BY 1`.

use std::fmt::Write;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use super::tokens::{Text, tokenize};
use crate::types::{SqlType, Value};

/// A longer statement takes longer to run than to plan, and would be cut into tokens twice.
const LONGEST: usize = 4_096;

pub struct Outline {
    pub text: String,
    /// A string's type is `Unknown`, as its literal's is.
    pub values: Vec<Value>,
}

impl Outline {
    /// `None` unless the text starts as a `SELECT` does and has no parameters of its own.
    pub fn of(text: &str) -> Option<Self> {
        let source = Text(Some(text).filter(|text| text.len() <= LONGEST)?);
        let tokens = tokenize(&source, &[]).ok()?;
        let is = |token: &Token, keyword| matches!(token, Token::Word(word) if word.keyword == keyword);
        let mut outline = Self { text: String::with_capacity(text.len() + 8), values: Vec::new() };
        let (mut previous, mut in_list) =
            (&tokens.first().filter(|first| is(&first.token, Keyword::SELECT))?.token, false);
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
                Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) if compared => {
                    Some(Value { ty: SqlType::Unknown, ..Value::text(text) })
                }
                _ => None,
            };
            in_list = match token.token {
                Token::LParen => is(previous, Keyword::IN),
                Token::Comma => in_list,
                _ => in_list && value.is_some(),
            };
            if let Some(value) = value {
                let start = source.advance(copied, token.span.start);
                outline.values.push(value);
                write!(outline.text, "{} ${} ", &text[copied.0..start], outline.values.len()).ok()?;
                copied = (source.advance((start, token.span.start), token.span.end), token.span.end);
            }
            previous = &token.token;
        }
        outline.text.push_str(&text[copied.0..]);
        Some(outline)
    }
}
