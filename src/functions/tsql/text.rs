//! T-SQL's string functions, and its `LIKE` patterns with their `[a-z]`.

use crate::bail;
use crate::error::Result;
use crate::functions::builtin::exactly;
use crate::functions::conditional::choice;
use crate::functions::rows::{AsText, Float8, Int4, Maybe, Text};
use crate::functions::table::Table;
use crate::functions::{Coercion, Context, Typed};
use crate::types::SqlType;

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
        fn "patindex regex"(pattern: Text) -> Text = search_regex(pattern);
    }
    table.alias("char", "chr");
    table.alias("nchar", "chr");
    table.generic("len", 1, len);
    table.rewrite("charindex", &[SqlType::Text, SqlType::Text], |cx, args| {
        exactly(args).and_then(|[sought, text]| charindex(cx, sought, text))
    });
    table.rewrite("charindex", &[SqlType::Text, SqlType::Text, SqlType::Int4], charindex_from);
    table.rewrite("patindex", &[SqlType::Text, SqlType::Text], |cx, args| {
        let [pattern, text] = exactly(args)?;
        cx.call("regexp_instr", vec![text, cx.call("patindex regex", vec![pattern])?])
    });
    table.rewrite("replicate", &[SqlType::Text, SqlType::Int4], |cx, args| {
        exactly(args).and_then(|[text, count]| replicate(cx, text, count))
    });
    table.rewrite("space", &[SqlType::Int4], |cx, args| {
        exactly(args).and_then(|[count]| replicate(cx, Typed::text(" "), count))
    });
}

impl Context {
    /// `text LIKE pattern` as T-SQL reads it: a backslash is nothing special, and brackets hold a set of characters.
    pub fn tsql_like(&self, symbol: &str, text: Typed, pattern: Typed, escape: Option<Typed>) -> Result<Typed> {
        let escape = escape.unwrap_or_else(|| Typed::text(""));
        match (pattern.literal_text().filter(|pattern| pattern.contains('[')), escape.literal_text()) {
            (Some(pattern), Some(escape)) if escape.chars().count() < 2 => {
                let regex = Typed::text(&format!("^{}$", regex_of(pattern, escape.chars().next())));
                let text = self.cast(text, &SqlType::Text, Coercion::Explicit)?;
                self.operator(&symbol.replace("~~", "~"), text, regex)
            }
            (Some(_), _) => bail!(INVALID_ESCAPE_SEQUENCE, "the escape of LIKE must be one character"),
            (None, _) => self.operator(symbol, text, self.call("like_escape", vec![pattern, escape])?),
        }
    }
}

fn regex_of(pattern: &str, escape: Option<char>) -> String {
    let literal = |c: char| if c.is_ascii_punctuation() { format!("\\{c}") } else { c.into() };
    let (mut regex, mut rest) = (String::new(), pattern.chars());
    while let Some(c) = rest.next() {
        match c {
            _ if Some(c) == escape => regex.extend(rest.next().map(literal)),
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '[' if let Some((set @ ("" | "^"), after)) = rest.as_str().split_once(']') => {
                // Nothing is in an empty set.
                regex.push_str(if set.is_empty() { "a^" } else { "." });
                rest = after.chars();
            }
            '[' if let Some((set, after)) = rest.as_str().split_once(']') => {
                let (start, members) = set.strip_prefix('^').map_or(("[", set), |members| ("[^", members));
                let last = members.chars().count() - 1;
                let member = |(at, c)| if c == '-' && at != 0 && at != last { "-".into() } else { literal(c) };
                regex.extend([start.to_owned(), members.chars().enumerate().map(member).collect(), "]".into()]);
                rest = after.chars();
            }
            _ => regex.push_str(&literal(c)),
        }
    }
    regex
}

/// A regular expression that starts where the part after a leading `%` does.
fn search_regex(pattern: &str) -> String {
    let anchor = if pattern.starts_with('%') { "" } else { "^" };
    format!("{anchor}{}$", regex_of(pattern.trim_start_matches('%'), None))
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
    let text = |digits: usize| match digits {
        0 => format!("{:width$}", number.round()),
        _ => format!("{number:width$.digits$}"),
    };
    let fitting = (0..=usize::try_from(digits).ok()?.min(16)).rev().map(text).find(|text| text.len() == width);
    Some(fitting.unwrap_or_else(|| "*".repeat(width)))
}

/// `ISNUMERIC`: whether a text is a number or an amount of money.
fn is_numeric(text: &str) -> bool {
    text.trim().replace(['$', '€', '£', '¥', ','], "").parse().is_ok_and(f64::is_finite)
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
