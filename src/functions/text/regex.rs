//! Regular expressions: PostgreSQL's syntax, translated for the `regex` crate.
//!
//! That crate matches in linear time, and so has no back references or look-around. They are refused.

use std::cell::RefCell;
use std::iter::Peekable;
use std::rc::Rc;
use std::str::Chars;

use regex_syntax::ParserBuilder;

use super::check_size;
use super::matcher::{Match, Matcher, too_complex};
use super::string::split;
use crate::error::{Error, Result};
use crate::functions::rows::{Bool, Int4, List, Maybe, Padded, Text, collect_elements};
use crate::functions::table::Table;
use crate::{bail, error, work};

/// A pattern is compiled in one call, which cannot be stopped. These limits keep it short.
const MAX_PATTERN_BYTES: usize = 256 << 10;
const MAX_CLASSES: usize = 2_000;

/// About what a class such as `\w`, and any other character, take while a pattern is compiled.
const CLASS_BYTES: usize = 8 << 10;
const CHARACTER_BYTES: usize = 200;

pub fn define(table: &mut Table) {
    functions! { table;
        try "~"(text: Padded, pattern: Text) -> Bool = compile(pattern, "")?.is_match(text)?;
        try "~*"(text: Padded, pattern: Text) -> Bool = compile(pattern, "i")?.is_match(text)?;
        try "!~"(text: Padded, pattern: Text) -> Bool = !compile(pattern, "")?.is_match(text)?;
        try "!~*"(text: Padded, pattern: Text) -> Bool = !compile(pattern, "i")?.is_match(text)?;
        try "regexp_like"(text: Text, pattern: Text) -> Bool = compile(pattern, "")?.is_match(text)?;
        try "regexp_like"(text: Text, pattern: Text, flags: Text) -> Bool = compile(pattern, flags)?.is_match(text)?;
        try "substring"(text: Text, pattern: Text) -> Maybe<Text>
            = first_match(text, pattern, "")?.and_then(|groups| groups[0]);
        try "regexp_match"(text: Text, pattern: Text) -> Maybe<List<Text>> = first_match(text, pattern, "")?;
        try "regexp_match"(text: Text, pattern: Text, flags: Text) -> Maybe<List<Text>>
            = first_match(text, pattern, flags)?;
        try "regexp_replace"(text: Text, pattern: Text, new: Text) -> Text = replace(text, pattern, new, "")?;
        try "regexp_replace"(text: Text, pattern: Text, new: Text, flags: Text) -> Text
            = replace(text, pattern, new, flags)?;
        try "regexp_split_to_array"(text: Text, pattern: Text) -> List<Text> = pieces(text, pattern, "")?;
        try "regexp_split_to_array"(text: Text, pattern: Text, flags: Text) -> List<Text>
            = pieces(text, pattern, flags)?;
        try "regexp_count"(text: Text, pattern: Text) -> Int4 = matches(text, pattern, 1, "")?.len() as i32;
        try "regexp_count"(text: Text, pattern: Text, from: Int4) -> Int4
            = matches(text, pattern, from, "")?.len() as i32;
        try "regexp_count"(text: Text, pattern: Text, from: Int4, flags: Text) -> Int4
            = matches(text, pattern, from, flags)?.len() as i32;
        try "regexp_substr"(text: Text, pattern: Text) -> Maybe<Text> = nth_match(text, pattern, 1, 1, "")?;
        try "regexp_substr"(text: Text, pattern: Text, from: Int4) -> Maybe<Text>
            = nth_match(text, pattern, from, 1, "")?;
        try "regexp_substr"(text: Text, pattern: Text, from: Int4, n: Int4) -> Maybe<Text>
            = nth_match(text, pattern, from, n, "")?;
        try "regexp_substr"(text: Text, pattern: Text, from: Int4, n: Int4, flags: Text) -> Maybe<Text>
            = nth_match(text, pattern, from, n, flags)?;
        try "regexp_instr"(text: Text, pattern: Text) -> Int4
            = compile(pattern, "")?.find(text, 0)?.map_or(0, |found| text[..found.whole().start].chars().count() as i32 + 1);
    }
}

pub fn define_sets(table: &mut Table) {
    functions! { table;
        try "regexp_matches"(text: Text, pattern: Text) -> List<List<Text>> = all_groups(text, pattern, "")?;
        try "regexp_matches"(text: Text, pattern: Text, flags: Text) -> List<List<Text>>
            = all_groups(text, pattern, flags)?;
        try "regexp_split_to_table"(text: Text, pattern: Text) -> List<Text> = pieces(text, pattern, "")?;
        try "regexp_split_to_table"(text: Text, pattern: Text, flags: Text) -> List<Text>
            = pieces(text, pattern, flags)?;
    }
}

/// The text of each group, or of the whole match if there are no groups. Never empty.
type Groups<'a> = Vec<Option<&'a str>>;

fn groups<'a>(text: &'a str, found: &Match) -> Groups<'a> {
    let numbers = usize::from(found.groups() > 1)..found.groups();
    numbers.map(|number| found.group(number).map(|group| &text[group])).collect()
}

fn first_match<'a>(text: &'a str, pattern: &str, flags: &str) -> Result<Option<Groups<'a>>> {
    Ok(compile(pattern, flags)?.find(text, 0)?.map(|found| groups(text, &found)))
}

/// The matches from a byte offset on. An empty one may follow another.
fn each_match(regex: Rc<Matcher>, text: &str, from: usize) -> impl Iterator<Item = Result<Match>> {
    let mut next = Some(from);
    std::iter::from_fn(move || {
        let found = regex.find(text, next.take()?).transpose()?;
        if let Ok(whole) = found.as_ref().map(Match::whole) {
            let step = if whole.is_empty() { text[whole.end..].chars().next().map(char::len_utf8) } else { Some(0) };
            next = step.map(|step| whole.end + step);
        }
        Some(found)
    })
}

/// The first match, or all of them with the flag `g`.
fn wanted_matches<'a>(
    text: &'a str,
    pattern: &str,
    flags: &str,
) -> Result<impl Iterator<Item = Result<Match>> + use<'a>> {
    let limit = if flags.contains('g') { usize::MAX } else { 1 };
    Ok(each_match(compile(pattern, &flags.replace('g', ""))?, text, 0).take(limit))
}

fn all_groups<'a>(text: &'a str, pattern: &str, flags: &str) -> Result<Vec<Option<Groups<'a>>>> {
    collect_elements(wanted_matches(text, pattern, flags)?.map(|found| found.map(|found| groups(text, &found))))
}

fn positive(name: &str, value: i32) -> Result<usize> {
    if value < 1 {
        bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": {value}");
    }
    Ok(value as usize)
}

fn matches<'a>(text: &'a str, pattern: &str, from: i32, flags: &str) -> Result<Vec<&'a str>> {
    let from = split(text, positive("start", from)? - 1).0.len();
    each_match(compile(pattern, flags)?, text, from).map(|found| Ok(&text[found?.whole()])).collect()
}

fn nth_match<'a>(text: &'a str, pattern: &str, from: i32, n: i32, flags: &str) -> Result<Option<&'a str>> {
    Ok(matches(text, pattern, from, flags)?.get(positive("n", n)? - 1).copied())
}

fn replace(text: &str, pattern: &str, new: &str, flags: &str) -> Result<String> {
    let (mut out, mut copied) = (String::new(), 0);
    for found in wanted_matches(text, pattern, flags)? {
        let found = found?;
        out.push_str(&text[copied..found.whole().start]);
        copied = found.whole().end;
        let mut chars = new.chars().peekable();
        while let Some(c) = chars.next() {
            match chars.next_if(|next| c == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
                None | Some('\\') => out.push(c),
                Some(group) => {
                    out.push_str(&text[found.group(group.to_digit(10).unwrap_or(0) as usize).unwrap_or_default()])
                }
            }
            check_size(out.len().saturating_sub(text.len()))?;
        }
    }
    Ok(out + &text[copied..])
}

/// Splits a text at each match. An empty match at either end, or right after another match, splits nothing.
fn pieces<'a>(text: &'a str, pattern: &str, flags: &str) -> Result<Vec<Option<&'a str>>> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for found in each_match(compile(pattern, flags)?, text, 0) {
        let found = found?.whole();
        if found.start < text.len() && found.end > start {
            pieces.push(Some(&text[start..found.start]));
            start = found.end;
        }
    }
    pieces.push(Some(&text[start..]));
    Ok(pieces)
}

/// Compiles a pattern, through a small cache. Compiling costs far more than matching, and a query has few patterns.
fn compile(pattern: &str, flags: &str) -> Result<Rc<Matcher>> {
    const KEPT: usize = 8;
    thread_local! {
        static RECENT: RefCell<Vec<(String, String, Rc<Matcher>)>> = const { RefCell::new(Vec::new()) };
    }
    RECENT.with_borrow_mut(|recent| {
        if let Some((.., regex)) = recent.iter().find(|known| known.0 == pattern && known.1 == flags) {
            return Ok(regex.clone());
        }
        let regex = Rc::new(build(pattern, flags)?);
        recent.truncate(KEPT - 1);
        recent.insert(0, (pattern.to_owned(), flags.to_owned(), regex.clone()));
        Ok(regex)
    })
}

fn build(pattern: &str, flags: &str) -> Result<Matcher> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(too_complex());
    }
    let embedded = pattern.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
    let (embedded, pattern) =
        embedded.filter(|(flags, _)| flags.bytes().all(|flag| flag.is_ascii_lowercase())).unwrap_or(("", pattern));
    let flags = [flags, embedded].concat();
    let pattern = if flags.contains('q') { regex_syntax::escape(pattern) } else { translate(pattern)? };
    let classes: usize = ["[", r"\p", r"\P", r"\w", r"\W"].iter().map(|mark| pattern.matches(mark).count()).sum();
    if classes > MAX_CLASSES {
        return Err(too_complex());
    }
    work::require(classes * CLASS_BYTES + pattern.len() * CHARACTER_BYTES)?;
    let mut builder = ParserBuilder::new();
    builder.dot_matches_new_line(true);
    for flag in flags.chars() {
        match flag {
            'i' | 'c' => builder.case_insensitive(flag == 'i'),
            'x' | 't' => builder.ignore_whitespace(flag == 'x'),
            'n' | 'm' | 'p' | 'w' | 's' => {
                builder.dot_matches_new_line("ws".contains(flag)).multi_line("nmw".contains(flag))
            }
            'q' => &mut builder,
            _ => bail!(INVALID_PARAMETER_VALUE, "invalid regular expression option here: \"{flag}\""),
        };
    }
    let syntax = builder.build().parse(&pattern).map_err(|why| match why {
        regex_syntax::Error::Parse(why) => invalid(&why.kind().to_string()),
        regex_syntax::Error::Translate(why) => invalid(&why.kind().to_string()),
        _ => too_complex(),
    });
    Matcher::new(syntax?)
}

fn invalid(why: &str) -> Error {
    error!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: {why}")
}

fn unsupported(what: &str) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "{what} in regular expressions are not supported")
        .hint("Run the match at the source, with OPENQUERY.")
}

fn translate(pattern: &str) -> Result<String> {
    let (mut out, mut chars) = (String::new(), pattern.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '\\' => out += &escape(&mut chars)?,
            '[' => out += &class(&mut chars)?,
            '{' if !chars.peek().is_some_and(char::is_ascii_digit) => out += r"\{",
            '(' if chars.next_if_eq(&'?').is_some() => match chars.next() {
                Some(':') => out += "(?:",
                Some('=' | '!' | '<') => return Err(unsupported("look-around constraints")),
                _ => return Err(invalid("quantifier operand invalid")),
            },
            _ => out.push(c),
        }
    }
    Ok(out)
}

fn escape(chars: &mut Peekable<Chars>) -> Result<String> {
    let c = chars.next().ok_or_else(|| invalid("invalid escape \\ sequence"))?;
    Ok(match c {
        'd' => "[0-9]".into(),
        'D' => "[^0-9]".into(),
        'm' => r"\b{start}".into(),
        'M' => r"\b{end}".into(),
        'y' => r"\b".into(),
        'Y' => r"\B".into(),
        'Z' => r"\z".into(),
        'b' => r"\x08".into(),
        'B' => r"\\".into(),
        'e' => r"\x1b".into(),
        'A' | 'a' | 'f' | 'n' | 'r' | 's' | 'S' | 't' | 'u' | 'U' | 'v' | 'w' | 'W' | 'x' => format!("\\{c}"),
        '1'..='9' => return Err(unsupported("back references")),
        _ if c.is_ascii_alphanumeric() => return Err(invalid("invalid escape \\ sequence")),
        _ => literal(c),
    })
}

fn literal(c: char) -> String {
    format!("\\x{{{:x}}}", c as u32)
}

/// A bracket expression, after its `[`. Characters are spelled as codes, since more are special in the crate.
fn class(chars: &mut Peekable<Chars>) -> Result<String> {
    let mut out = String::from(if chars.next_if_eq(&'^').is_some() { "[^" } else { "[" });
    let start = out.len();
    loop {
        match chars.next().ok_or_else(|| invalid("brackets [] not balanced"))? {
            ']' if out.len() > start => return Ok(out + "]"),
            '\\' => out += &escape(chars)?,
            '-' if out.len() > start && !out.ends_with('-') && chars.peek() != Some(&']') => out.push('-'),
            '[' if chars.next_if_eq(&':').is_some() => {
                let name: String = chars.by_ref().take_while(|c| *c != ']').collect();
                out += &named_class(name.trim_end_matches(':'))?;
            }
            c => out += &literal(c),
        }
    }
}

fn named_class(name: &str) -> Result<String> {
    Ok(match name {
        "alpha" => r"\p{Alphabetic}".into(),
        "alnum" => r"\p{Alphabetic}0-9".into(),
        "upper" => r"\p{Uppercase}".into(),
        "lower" => r"\p{Lowercase}".into(),
        "space" => r"\s".into(),
        "word" => r"\w".into(),
        "print" => r"\P{Control}".into(),
        "graph" => r"[^\p{Control}\s]".into(),
        "ascii" | "blank" | "cntrl" | "digit" | "punct" | "xdigit" => format!("[:{name}:]"),
        _ => return Err(invalid("invalid character class")),
    })
}
