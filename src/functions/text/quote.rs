//! Quoting names and values as SQL, reading a quoted name back, and `format`.

use std::collections::HashSet;
use std::sync::LazyLock;

use std::iter::Peekable;
use std::str::Chars;

use super::check_size;
use crate::error::{Error, Result};
use crate::functions::rows::{AsText, List, Many, Maybe, Shown, Text};
use crate::functions::table::Table;
use crate::{bail, error};

/// Each keyword and its category. A keyword of any category but `U` (unreserved) must be quoted to be a name.
pub fn keywords() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("keywords.txt").lines().skip(1).filter_map(|line| line.split_once(' '));
    lines.flat_map(|(category, words)| words.split(' ').map(move |word| (word, category)))
}

static QUOTED_KEYWORDS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| keywords().filter(|(_, category)| *category != "U").map(|(word, _)| word).collect());

/// What a cast to PostgreSQL's `name` keeps.
fn as_name(text: &str) -> &str {
    &text[..text.floor_char_boundary(63)]
}

pub fn define(table: &mut Table) {
    functions! { table;
        fn "cut to name"(text: Text) -> Text = as_name(text);
        fn "cut to name"(texts: List<Text>) -> List<Text> = texts.into_iter().map(|text| text.map(as_name)).collect::<Vec<_>>();
        fn "quote_ident"(name: Text) -> Text = identifier(name);
        fn "quote_literal"(text: AsText) -> Text = literal(Some(text));
        fn "quote_nullable"(text: Maybe<AsText>) -> Text = literal(text);
        try "parse_ident"(name: Text) -> List<Text> = parse_name(name)
            .ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "string is not a valid identifier: \"{name}\""))?;
        try "format"(template: Text) -> Text = format(template, &[])?;
        try "format"(template: Text, values: Many<Shown>) -> Text = format(template, &values)?;
    }
}

pub fn identifier(name: &str) -> String {
    let plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if plain && !QUOTED_KEYWORDS.contains(name) {
        return name.to_owned();
    }
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn literal(text: Option<&str>) -> String {
    let Some(text) = text else { return "NULL".to_owned() };
    format!("{}'{}'", if text.contains('\\') { "E" } else { "" }, text.replace('\'', "''").replace('\\', r"\\"))
}

/// The parts of a dotted name.
fn parse_name(name: &str) -> Option<Vec<Option<String>>> {
    let (mut parts, mut chars) = (Vec::new(), name.chars().peekable());
    let skip_spaces = |chars: &mut Peekable<Chars>| while chars.next_if(char::is_ascii_whitespace).is_some() {};
    loop {
        skip_spaces(&mut chars);
        let mut part = String::new();
        if chars.next_if_eq(&'"').is_some() {
            loop {
                match chars.next()? {
                    '"' if chars.next_if_eq(&'"').is_none() => break,
                    c => part.push(c),
                }
            }
        } else {
            let belongs = |c: &char, first: bool| {
                c.is_ascii_alphabetic() || *c == '_' || !c.is_ascii() || (!first && matches!(c, '0'..='9' | '$'))
            };
            while let Some(c) = chars.next_if(|c| belongs(c, part.is_empty())) {
                part.push(c.to_ascii_lowercase());
            }
        }
        parts.push(Some(Some(part).filter(|part| !part.is_empty())?));
        skip_spaces(&mut chars);
        match chars.next() {
            Some('.') => {}
            None => return Some(parts),
            Some(_) => return None,
        }
    }
}

fn bad_format(why: &str) -> Error {
    error!(INVALID_PARAMETER_VALUE, "{why}")
        .hint("A specifier is %[position$][-][width] and s, I or L. For a single \"%\" use \"%%\".")
}

fn number(chars: &mut Peekable<Chars>) -> Option<usize> {
    let digits = std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)?.to_digit(10));
    digits.map(|digit| digit as usize).reduce(|number, digit| number.saturating_mul(10).saturating_add(digit))
}

/// Takes `n$` if that comes next.
fn position(chars: &mut Peekable<Chars>) -> Option<usize> {
    let mut ahead = chars.clone();
    let position = number(&mut ahead).filter(|_| ahead.next() == Some('$'))?;
    *chars = ahead;
    Some(position)
}

fn format(template: &str, values: &[Option<&str>]) -> Result<String> {
    let (mut out, mut chars, mut last) = (String::new(), template.chars().peekable(), 0);
    let mut value_at = |position: Option<usize>| {
        last = position.unwrap_or(last + 1);
        values.get(last.wrapping_sub(1)).copied().ok_or_else(|| bad_format("too few arguments for format()"))
    };
    while let Some(c) = chars.next() {
        if c != '%' || chars.next_if_eq(&'%').is_some() {
            out.push(c);
            continue;
        }
        let wanted = position(&mut chars);
        let left = chars.next_if_eq(&'-').is_some();
        let width: i64 = match chars.next_if_eq(&'*') {
            Some(_) => value_at(position(&mut chars))?
                .map_or(Ok(0), str::parse)
                .map_err(|_| bad_format("a width must be an integer"))?,
            None => number(&mut chars).unwrap_or(0).try_into().unwrap_or(i64::MAX),
        };
        let text = match chars.next() {
            Some('s') => value_at(wanted)?.unwrap_or_default().to_owned(),
            Some('L') => literal(value_at(wanted)?),
            Some('I') => match value_at(wanted)? {
                Some(name) => identifier(name),
                None => bail!(NULL_VALUE_NOT_ALLOWED, "null values cannot be formatted as an SQL identifier"),
            },
            _ => return Err(bad_format("unrecognized or unterminated format() type specifier")),
        };
        let missing = (width.unsigned_abs() as usize).saturating_sub(text.chars().count());
        check_size((out.len() + text.len()).saturating_add(missing))?;
        let padding = " ".repeat(missing);
        out.extend(if left || width < 0 { [text, padding] } else { [padding, text] });
    }
    Ok(out)
}
