//! Just enough of each source's lexical rules to tell code from strings, quoted names and comments.
//!
//! An `OPENQUERY` text is in the source's own language, which no parser here knows in full, and a
//! session's settings change even where a string ends. So the text is only cut into tokens.

use std::ops::Range;

use crate::error;
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub struct Syntax {
    /// Each opening quote with its closing one, which is escaped by doubling it.
    pub quotes: &'static [(u8, u8)],
    /// The quotes inside which a backslash escapes.
    pub backslash_in: &'static [u8],
    pub nested_comments: bool,
    pub family: Family,
    /// Finds the word that shows a text to be one that writes, if there is one.
    pub first_write: for<'a> fn(&'a [Token<'a>]) -> Option<&'a Token<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// Has `#` comments, needs a space after `--`, and runs what is inside `/*! */`.
    MySql,
    /// Has `E''` strings and dollar quotes, and `?` is an operator too.
    Postgres,
    Sqlite,
    /// A text is a batch of statements, and `WITH` can only start one.
    Transact,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    /// A word, a quoted run with its quotes, or a single symbol.
    pub text: &'a str,
    pub start: usize,
    /// How many brackets are open around the token.
    pub depth: usize,
}

impl Token<'_> {
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }
}

/// The word that a statement starts with.
pub fn verb<'a>(tokens: &'a [Token<'a>]) -> Option<&'a Token<'a>> {
    tokens.iter().find(|token| !token.is("("))
}

/// [`Syntax::first_write`] for a source whose session is read-only too, and refuses whatever this misses.
pub fn writing_verb<'a>(tokens: &'a [Token<'a>]) -> Option<&'a Token<'a>> {
    const VERBS: &[&str] = &[
        "ALTER", "ANALYZE", "CREATE", "DELETE", "DO", "BEGIN", "DROP", "EXECUTE", "GRANT", "INSERT", "MERGE",
        "OPTIMIZE", "REPAIR", "REPLACE", "REVOKE", "SET", "TRUNCATE", "UPDATE",
    ];
    verb(tokens).filter(|verb| verb.is_any(VERBS))
}

impl Syntax {
    /// Splits a text into tokens, leaving out spaces and comments.
    pub fn tokens<'a>(&self, text: &'a str) -> Result<Vec<Token<'a>>> {
        let (mut tokens, mut start, mut depth) = (Vec::new(), 0, 0_usize);
        while let Some(rest) = text.get(start..).filter(|rest| !rest.is_empty()) {
            if let Some(length) = self.blank(rest)? {
                start += length;
                continue;
            }
            let text = &rest[..self.token(rest)?];
            depth = depth.saturating_sub(usize::from(text == ")"));
            tokens.push(Token { text, start, depth });
            depth += usize::from(text == "(");
            start += text.len();
        }
        Ok(tokens)
    }

    /// The length of the space or comment that `rest` starts with, if it does.
    fn blank(&self, rest: &str) -> Result<Option<usize>> {
        let mysql = self.family == Family::MySql;
        let line_ends: &[char] = if self.family == Family::Postgres { &['\n', '\r'] } else { &['\n'] };
        let line = || rest.find(line_ends).unwrap_or(rest.len());
        Ok(Some(match rest.as_bytes() {
            [byte, ..] if byte.is_ascii_whitespace() => 1,
            [b'#', ..] if mysql => line(),
            [b'-', b'-', next, ..] if mysql && *next > b' ' => return Ok(None),
            [b'-', b'-', ..] => line(),
            [b'/', b'*', b'!', version @ ..] | [b'/', b'*', b'M', b'!', version @ ..] if mysql => {
                rest.len() - version.len() + version.iter().take_while(|byte| byte.is_ascii_digit()).count()
            }
            [b'/', b'*', ..] => self.comment(rest.as_bytes()).ok_or_else(|| unterminated("comment"))?,
            _ => return Ok(None),
        }))
    }

    fn comment(&self, bytes: &[u8]) -> Option<usize> {
        let (mut at, mut open) = (2, 1);
        while open > 0 {
            (at, open) = match bytes.get(at..at + 2)? {
                b"*/" => (at + 2, open - 1),
                b"/*" if self.nested_comments => (at + 2, open + 1),
                _ => (at + 1, open),
            };
        }
        Some(at)
    }

    /// The length of the token that `rest` starts with.
    fn token(&self, rest: &str) -> Result<usize> {
        let (bytes, postgres) = (rest.as_bytes(), self.family == Family::Postgres);
        let quote = self.quotes.iter().find(|(open, _)| bytes.first() == Some(open));
        let length = match (quote, bytes) {
            (Some((open, close)), _) => quoted(bytes, 1, *close, self.backslash_in.contains(open)),
            (_, [b'e' | b'E', b'\'', ..]) if postgres => quoted(bytes, 2, b'\'', true),
            _ => match dollar_tag(rest).filter(|_| postgres) {
                Some(tag) => rest[tag.len()..].find(tag).map(|body| body + 2 * tag.len()),
                None => Some(bytes.iter().take_while(|byte| self.is_word_part(**byte)).count().max(1)),
            },
        };
        length.ok_or_else(|| unterminated("quoted string or name"))
    }

    fn is_word_part(&self, byte: u8) -> bool {
        let signs: &[u8] = match self.family {
            Family::Transact => b"$@#",
            Family::MySql => b"$@",
            Family::Postgres | Family::Sqlite => b"$",
        };
        is_letter_or_digit(byte) || signs.contains(&byte)
    }
}

fn is_letter_or_digit(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// Finds the end of a quoted run whose content starts at `at`.
fn quoted(bytes: &[u8], mut at: usize, close: u8, backslash: bool) -> Option<usize> {
    loop {
        at += match *bytes.get(at)? {
            b'\\' if backslash => 2,
            byte if byte != close => 1,
            _ if bytes.get(at + 1) == Some(&close) => 2,
            _ => return Some(at + 1),
        };
    }
}

/// The `$$` or `$tag$` that `rest` starts with.
fn dollar_tag(rest: &str) -> Option<&str> {
    let name = rest.strip_prefix('$').filter(|name| !name.starts_with(|first: char| first.is_ascii_digit()))?;
    let length = name.bytes().take_while(|byte| is_letter_or_digit(*byte)).count();
    rest.get(..length + 2).filter(|tag| tag.ends_with('$'))
}

fn unterminated(what: &str) -> Error {
    error!(SYNTAX_ERROR, "the OPENQUERY text has an unterminated {what}")
}

/// A text, and where each `?` marker is in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Marked {
    pub text: String,
    pub markers: Vec<Range<usize>>,
}

impl Marked {
    /// The text with each marker replaced by the result of `marker`, which gets its number counted from 1.
    pub fn fill(&self, mut marker: impl FnMut(usize) -> String) -> String {
        let (mut filled, mut copied) = (String::new(), 0);
        for (number, range) in (1..).zip(&self.markers) {
            filled += &self.text[copied..range.start];
            filled += &marker(number);
            copied = range.end;
        }
        filled + &self.text[copied..]
    }

    pub fn between(&self, before: &str, after: &str) -> Self {
        let markers = self.markers.iter().map(|range| range.start + before.len()..range.end + before.len()).collect();
        Self { text: format!("{before}{}{after}", self.text), markers }
    }
}
