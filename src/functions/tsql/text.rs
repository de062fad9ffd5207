//! T-SQL's string functions.

use super::numbers::is_numeric;
use crate::bail;
use crate::error::Result;
use crate::functions::builtin::exactly;
use crate::functions::conditional::choice;
use crate::functions::number::decimal;
use crate::functions::rows::List;
use crate::functions::rows::{AsText, Float8, Int4, Many, Maybe, Text};
use crate::functions::table::Table;
use crate::functions::{Coercion, Context, Typed};
use crate::types::{Collation, SqlType};

/// The longest name that `QUOTENAME` takes, and the widest result of `STR`.
const LONGEST_NAME: usize = 128;
const WIDEST_NUMBER: usize = 8_000;

pub fn define(table: &mut Table) {
    functions! { table;
        fn "quotename"(name: Text) -> Maybe<Text> = quoted(name, "[");
        fn "quotename"(name: Text, quote: Text) -> Maybe<Text> = quoted(name, quote);
        fn "stuff"(text: Text, from: Int4, count: Int4, new: Maybe<Text>) -> Maybe<Text>
            = stuffed(text, from, count, new.unwrap_or_default());
        fn "str"(number: Float8) -> Maybe<Text> = fitted(number, 10, 0);
        fn "str"(number: Float8, width: Int4) -> Maybe<Text> = fitted(number, width, 0);
        fn "str"(number: Float8, width: Int4, digits: Int4) -> Maybe<Text> = fitted(number, width, digits);
        fn "unicode"(text: Text) -> Maybe<Int4> = text.chars().next().map(|first| first as i32);
        fn "isnumeric"(text: Maybe<AsText>) -> Int4 = i32::from(text.is_some_and(is_numeric));
        fn "parsename"(name: Text, part: Int4) -> Maybe<Text> = name_part(name, part);
        try "formatmessage"(format: Text) -> Text = fill_in(format, std::iter::empty())?;
        try "formatmessage"(format: Text, values: Many<AsText>) -> Text
            = fill_in(format, values.into_iter().map(|value| value.map(String::from)))?;
        long "xml text"(texts: List<Text>) -> Maybe<Text> = texts.iter().any(Option::is_some).then(|| {
            let joined: String = texts.into_iter().flatten().collect();
            joined.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('\r', "&#x0D;")
        });
        fn "code page byte"(text: Text) -> Maybe<Int4> = text.chars().next().map(code_page_byte);
        fn "code page character"(code: Int4) -> Maybe<Text> = u8::try_from(code).ok().map(code_page_character);
        fn "unicode character"(code: Int4) -> Maybe<Text>
            = u32::try_from(code).ok().and_then(char::from_u32).map(|c| c.to_string().replace('\0', "\u{fffd}"));
    }
    table.alias("char", "chr");
    table.alias("nchar", "chr");
    table.generic("len", 1, len);
    table.rewrite("charindex", &[SqlType::Text, SqlType::Text], |cx, args| {
        exactly(args).and_then(|[sought, text]| charindex(cx, sought, text))
    });
    table.rewrite("charindex", &[SqlType::Text, SqlType::Text, SqlType::Int4], charindex_from);
    table.rewrite("patindex", &[SqlType::Text, SqlType::Text], |cx, args| {
        let exactly = [Typed::int(Collation::Exact.number()), Typed::literal(false, SqlType::Bool)];
        cx.call("collated patindex", [args, exactly.into()].concat())
    });
    table.rewrite("replicate", &[SqlType::Text, SqlType::Int4], |cx, args| {
        exactly(args).and_then(|[text, count]| replicate(cx, text, count))
    });
    table.rewrite("space", &[SqlType::Int4], |cx, args| {
        exactly(args).and_then(|[count]| replicate(cx, Typed::text(" "), count))
    });
}

fn quoted(name: &str, quote: &str) -> Option<String> {
    let pairs = ["[]", "''", "\"\"", "()", "<>", "{}", "``"];
    let (open, close) = pairs.iter().find(|pair| quote.len() == 1 && pair.contains(quote))?.split_at(1);
    (name.chars().count() <= LONGEST_NAME).then(|| format!("{open}{}{close}", name.replace(close, &close.repeat(2))))
}

fn stuffed(text: &str, from: i32, count: i32, new: &str) -> Option<String> {
    let (start, _) = text.char_indices().nth(usize::try_from(from).ok()?.checked_sub(1)?)?;
    let kept = text[start..].chars().skip(count.try_into().ok()?);
    Some(text[..start].chars().chain(new.chars()).chain(kept).collect())
}

/// `STR`: a number right-aligned, with as many of the digits after the point as fit. A number that is too wide is all
/// stars.
fn fitted(number: f64, width: i32, digits: i32) -> Option<String> {
    let width = usize::try_from(width).ok().filter(|width| (1..=WIDEST_NUMBER).contains(width))?;
    let exact = bigdecimal::BigDecimal::try_from(number).ok()?;
    let text = |digits: usize| format!("{:>width$}", decimal::round(&exact, digits as i64).to_plain_string());
    let fitting = (0..=usize::try_from(digits).ok()?.min(16)).rev().map(text).find(|text| text.len() == width);
    Some(fitting.unwrap_or_else(|| "*".repeat(width)))
}

fn replicate(cx: &Context, text: Typed, count: Typed) -> Result<Typed> {
    let is_negative = cx.operator("<", count.clone(), Typed::int(0))?;
    Ok(choice(is_negative.expr, Typed::null(SqlType::Text), cx.call("repeat", vec![text, count])?))
}

fn len(cx: &Context, args: Vec<Typed>) -> Result<Typed> {
    let [value] = exactly(args)?;
    cx.call("length", vec![cx.call("rtrim", vec![cx.cast(value, &SqlType::Text, Coercion::Explicit)?])?])
}

/// `CHARINDEX`, which unlike `strpos` never finds the empty string.
fn charindex(cx: &Context, sought: Typed, text: Typed) -> Result<Typed> {
    let found = cx.call("strpos", vec![text, sought.clone()])?;
    if sought.literal_text().is_some_and(|sought| !sought.is_empty()) {
        return Ok(found);
    }
    let empty = cx.operator("=", sought, Typed::text(""))?;
    cx.operator("*", found, choice(empty.expr, Typed::int(0), Typed::int(1)))
}

fn charindex_from(cx: &Context, args: Vec<Typed>) -> Result<Typed> {
    let [sought, text, from] = exactly(args)?;
    let skipped = cx.operator("-", cx.call("greatest", vec![from.clone(), Typed::int(1)])?, Typed::int(1))?;
    let found = charindex(cx, sought, cx.call("substr", vec![text, from])?)?;
    let missing = cx.operator("=", found.clone(), Typed::int(0))?;
    Ok(choice(missing.expr, Typed::int(0), cx.operator("+", found, skipped)?))
}

/// A character that code page 1252 lacks is a question mark.
fn code_page_byte(c: char) -> i32 {
    match encoding_rs::WINDOWS_1252.encode(&c.to_string()) {
        (bytes, _, false) => bytes[0].into(),
        _ => b'?'.into(),
    }
}

/// No text holds U+0000, which reads as U+FFFD wherever it comes from.
fn code_page_character(byte: u8) -> String {
    encoding_rs::WINDOWS_1252.decode_without_bom_handling(&[byte]).0.replace('\0', "\u{fffd}")
}

/// `PARSENAME`: a part of a name of up to four, counted from the end.
fn name_part(name: &str, part: i32) -> Option<String> {
    let (mut parts, mut closing) = (vec![String::new()], None);
    let mut rest = name.chars().peekable();
    while let Some(c) = rest.next() {
        match (closing, c) {
            (None, '.') => parts.push(String::new()),
            (None, '[') => closing = Some(']'),
            (None, '"') => closing = Some('"'),
            (Some(end), _) if c == end && rest.next_if_eq(&end).is_none() => closing = None,
            _ => parts.last_mut()?.push(c),
        }
    }
    let position = parts.len().checked_sub(usize::try_from(part).ok().filter(|_| parts.len() <= 4)?)?;
    parts.into_iter().nth(position).filter(|part| !part.is_empty())
}

/// Puts values in place of the `%s`, `%05d` and their like in a message of `RAISERROR` or `FORMATMESSAGE`.
pub fn fill_in(format: &str, mut values: impl Iterator<Item = Option<String>>) -> Result<String> {
    let (mut message, mut rest) = (String::new(), format);
    while let Some((before, after)) = rest.split_once('%') {
        message.push_str(before);
        let sized = after.trim_start_matches(['-', '+', '#', '0']);
        let typed = sized.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let (flags, sizes) = (&after[..after.len() - sized.len()], &sized[..sized.len() - typed.len()]);
        let typed = typed.trim_start_matches("I64").trim_start_matches(['l', 'h']);
        let Some(kind) = typed.chars().next().filter(|kind| "sdiuxXo".contains(*kind)) else {
            message.push('%');
            rest = after.strip_prefix('%').unwrap_or(after);
            continue;
        };
        let (width, precision) = sizes.split_once('.').unwrap_or((sizes, ""));
        let [width, precision] = [width, precision].map(|digits| digits.parse::<u8>().ok().map(usize::from));
        let text = match (values.next().flatten(), kind) {
            (None, _) => "(null)".into(),
            (Some(text), 's') => text.chars().take(precision.unwrap_or(usize::MAX)).collect(),
            (Some(text), _) => {
                let Ok(number) = text.parse::<i64>() else {
                    bail!(INVALID_PARAMETER_VALUE, "%{kind} takes an integer")
                };
                let digits = precision.or(width.filter(|_| flags.contains('0'))).unwrap_or(0);
                match kind {
                    'x' => format!("{number:0digits$x}"),
                    'X' => format!("{number:0digits$X}"),
                    'o' => format!("{number:0digits$o}"),
                    _ if flags.contains('+') => format!("{number:+0digits$}"),
                    _ => format!("{number:0digits$}"),
                }
            }
        };
        let width = width.unwrap_or(0);
        message.push_str(&if flags.contains('-') { format!("{text:<width$}") } else { format!("{text:>width$}") });
        rest = &typed[1..];
    }
    Ok(message + rest)
}
