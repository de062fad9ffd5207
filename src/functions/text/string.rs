//! String functions. Positions count characters from 1, and case changes one character at a time.

use std::collections::{HashMap, HashSet};

use super::{check_size, join, window};
use crate::error::Result;
use crate::functions::builtin::exactly;
use crate::functions::rows::{AsText, Bool, Int4, List, Many, Maybe, Padded, Shown, Text, collect_elements};
use crate::functions::table::Table;
use crate::types::SqlType;
use crate::{bail, error};

/// A longer set of characters is looked up in a table, since searching it for each character would be quadratic.
const SHORT_SET: usize = 64;

pub fn define(table: &mut Table) {
    functions! { table;
        fn "||"(a: Text, b: Text) -> Text = [a, b].concat();
        fn "||"(a: Text, b: AsText) -> Text = [a, b].concat();
        fn "||"(a: AsText, b: Text) -> Text = [a, b].concat();
        long "concat"(parts: Many<Shown>) -> Text = join(parts, "")?;
        try "concat_ws"(separator: Text, parts: Many<Shown>) -> Text = join(parts, separator)?;
        fn "length"(text: Text) -> Int4 = length(text);
        fn "octet_length"(text: Padded) -> Int4 = text.len() as i32;
        fn "bit_length"(text: Text) -> Int4 = (text.len() as i32).saturating_mul(8);
        fn "upper"(text: Text) -> Text
            = if text.is_ascii() { text.to_ascii_uppercase() } else { text.chars().map(upper).collect() };
        fn "lower"(text: Text) -> Text = lowercase(text);
        fn "initcap"(text: Text) -> Text = initcap(text);
        fn "substr"(text: Text, from: Int4) -> Text = split(text, from.max(1) as usize - 1).1;
        try "substr"(text: Text, from: Int4, count: Int4) -> Text = substr(text, from, Some(count))?;
        fn "left"(text: Text, count: Int4) -> Text = split(text, from_either_end(text, count.into())).0;
        fn "right"(text: Text, count: Int4) -> Text
            = if count == 0 { "" } else { split(text, from_either_end(text, -i64::from(count))).1 };
        fn "strpos"(text: Text, sought: Text) -> Int4 = text.find(sought).map_or(0, |at| length(&text[..at]) + 1);
        fn "starts_with"(text: Text, prefix: Text) -> Bool = text.starts_with(prefix);
        fn "btrim"(text: Text) -> Text = text.trim_matches(' ');
        fn "ltrim"(text: Text) -> Text = text.trim_start_matches(' ');
        fn "rtrim"(text: Text) -> Text = text.trim_end_matches(' ');
        fn "btrim"(text: Text, set: Text) -> Text = text.trim_matches(one_of(set));
        fn "ltrim"(text: Text, set: Text) -> Text = text.trim_start_matches(one_of(set));
        fn "rtrim"(text: Text, set: Text) -> Text = text.trim_end_matches(one_of(set));
        try "lpad"(text: Text, width: Int4) -> Text = pad(text, width, " ").map(|(text, fill)| fill + text)?;
        try "lpad"(text: Text, width: Int4, fill: Text) -> Text
            = pad(text, width, fill).map(|(text, fill)| fill + text)?;
        try "rpad"(text: Text, width: Int4) -> Text
            = pad(text, width, " ").map(|(text, fill)| text.to_owned() + &fill)?;
        try "rpad"(text: Text, width: Int4, fill: Text) -> Text
            = pad(text, width, fill).map(|(text, fill)| text.to_owned() + &fill)?;
        try "repeat"(text: Text, count: Int4) -> Text = repeat(text, count.max(0) as usize)?;
        try "replace"(text: Text, old: Text, new: Text) -> Text = replace(text, old, new)?;
        fn "reverse"(text: Text) -> Text = text.chars().rev().collect::<String>();
        fn "translate"(text: Text, from: Text, to: Text) -> Text = translate(text, from, to);
        try "overlay"(text: Text, new: Text, from: Int4) -> Text = overlay(text, new, from, length(new))?;
        try "overlay"(text: Text, new: Text, from: Int4, count: Int4) -> Text = overlay(text, new, from, count)?;
        try "split_part"(text: Text, separator: Text, field: Int4) -> Text = split_part(text, separator, field)?;
        long "string_to_array"(text: Text, separator: Maybe<Text>) -> List<Text> = fields(text, separator, None)?;
        long "string_to_array"(text: Text, separator: Maybe<Text>, null: Maybe<Text>) -> List<Text>
            = fields(text, separator, null)?;
        fn "ascii"(text: Text) -> Int4 = text.chars().next().map_or(0, |c| c as i32);
        try "chr"(code: Int4) -> Text = chr(code)?.to_string();
    }
    for (alias, name) in [
        ("char_length", "length"),
        ("character_length", "length"),
        ("position", "strpos"),
        ("^@", "starts_with"),
        ("trim", "btrim"),
    ] {
        table.alias(alias, name);
    }
    for ty in [SqlType::Text, SqlType::Bytea] {
        table.rewrite("substring", &[ty.clone(), SqlType::Int4], |cx, args| cx.call("substr", args));
        table.rewrite("substring", &[ty, SqlType::Int4, SqlType::Int4], |cx, args| cx.call("substr", args));
    }
    table.rewrite("substring", &[SqlType::Text, SqlType::Text, SqlType::Text], |cx, args| {
        let [text, pattern, escape] = exactly(args)?;
        cx.call("substring", vec![text, cx.call("similar_to_escape", vec![pattern, escape])?])
    });
}

pub fn length(text: &str) -> i32 {
    text.chars().count() as i32
}

/// The first `count` characters, and the rest.
pub fn split(text: &str, count: usize) -> (&str, &str) {
    match text.as_bytes().get(..count) {
        None => (text, ""),
        Some(head) if head.is_ascii() => text.split_at(count),
        Some(_) => text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at)),
    }
}

/// A count of characters from the start. A negative one is from the end.
fn from_either_end(text: &str, count: i64) -> usize {
    if count < 0 { (i64::from(length(text)) + count).max(0) as usize } else { count as usize }
}

fn substr(text: &str, from: i32, count: Option<i32>) -> Result<&str> {
    let (start, length) = window(from, count)?;
    Ok(split(split(text, start).1, length).0)
}

/// A character in upper case. One whose upper case is several characters, such as `ß`, stays as it is.
fn upper(c: char) -> char {
    let mut mapped = c.to_uppercase();
    if mapped.len() == 1 { mapped.next().unwrap_or(c) } else { c }
}

pub fn lowercase(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.chars().map(lower).collect() }
}

fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

fn initcap(text: &str) -> String {
    let mut in_word = false;
    let change = |c: char| {
        if std::mem::replace(&mut in_word, c.is_alphabetic() || c.is_ascii_digit()) { lower(c) } else { upper(c) }
    };
    text.chars().map(change).collect()
}

/// What is left of the text, and the filling that brings it to `width`.
fn pad<'a>(text: &'a str, width: i32, fill: &str) -> Result<(&'a str, String)> {
    let width = width.max(0) as usize;
    check_size(width)?;
    let kept = split(text, width).0;
    Ok((kept, fill.chars().cycle().take(width - kept.chars().count()).collect()))
}

fn repeat(text: &str, count: usize) -> Result<String> {
    check_size(text.len().saturating_mul(count))?;
    Ok(text.repeat(count))
}

fn replace(text: &str, old: &str, new: &str) -> Result<String> {
    if old.is_empty() {
        return Ok(text.to_owned());
    }
    if new.len() > old.len() {
        check_size(text.matches(old).count() * (new.len() - old.len()))?;
    }
    Ok(text.replace(old, new))
}

fn one_of(set: &str) -> impl Fn(char) -> bool {
    let table = (set.len() > SHORT_SET).then(|| set.chars().collect::<HashSet<_>>());
    move |c| table.as_ref().map_or_else(|| set.contains(c), |table| table.contains(&c))
}

fn translate(text: &str, from: &str, to: &str) -> String {
    let pairs = || from.chars().zip(to.chars().map(Some).chain(std::iter::repeat(None)));
    let mut table = HashMap::new();
    for (old, new) in pairs().take_while(|_| from.len() > SHORT_SET) {
        table.entry(old).or_insert(new);
    }
    let change = |c| match table.is_empty() {
        true => pairs().find(|(old, _)| *old == c).map_or(Some(c), |(_, new)| new),
        false => table.get(&c).copied().unwrap_or(Some(c)),
    };
    text.chars().filter_map(change).collect()
}

fn overlay(text: &str, new: &str, from: i32, count: i32) -> Result<String> {
    Ok([substr(text, 1, Some(from.saturating_sub(1)))?, new, substr(text, from.saturating_add(count), None)?].concat())
}

fn split_part<'a>(text: &'a str, separator: &str, field: i32) -> Result<&'a str> {
    let skipped = field.unsigned_abs().saturating_sub(1) as usize;
    let part = match field {
        0 => bail!(INVALID_PARAMETER_VALUE, "field position must not be zero"),
        _ if separator.is_empty() => (skipped == 0).then_some(text),
        1.. => text.split(separator).nth(skipped),
        _ => text.split(separator).count().checked_sub(skipped + 1).and_then(|at| text.split(separator).nth(at)),
    };
    Ok(part.unwrap_or(""))
}

fn fields<'a>(text: &'a str, separator: Option<&str>, null: Option<&str>) -> Result<Vec<Option<&'a str>>> {
    let mut fields = match separator {
        _ if text.is_empty() => vec![],
        None => collect_elements(text.split_inclusive(|_| true).map(Ok))?,
        Some("") => vec![Some(text)],
        Some(separator) => collect_elements(text.split(separator).map(Ok))?,
    };
    fields.iter_mut().filter(|field| **field == null).for_each(|field| *field = None);
    Ok(fields)
}

fn chr(code: i32) -> Result<char> {
    match code {
        ..0 => bail!(INVALID_PARAMETER_VALUE, "character number must be positive"),
        0 => bail!(PROGRAM_LIMIT_EXCEEDED, "null character not permitted"),
        _ => char::from_u32(code as u32)
            .ok_or_else(|| error!(PROGRAM_LIMIT_EXCEEDED, "requested character not valid for encoding: {code}")),
    }
}
