//! The operators and functions of regular expressions.

mod matcher;
mod posix;
mod syntax;

use std::cell::RefCell;
use std::rc::Rc;

use self::matcher::{Match, Matcher};
use super::check_size;
use super::string::split;
use crate::bail;
use crate::error::Result;
use crate::functions::Typed;
use crate::functions::rows::{Bool, Int4, List, Maybe, Padded, Text, collect_elements};
use crate::functions::table::Table;
use crate::types::SqlType;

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
        try "regexp_replace"(text: Text, pattern: Text, new: Text) -> Text = replace(text, pattern, new, (1, None), "")?;
        try "regexp_replace"(text: Text, pattern: Text, new: Text, flags: Text) -> Text =
            replace(text, pattern, new, (1, None), flags)?;
        try "regexp_replace"(text: Text, pattern: Text, new: Text, from: Int4) -> Text = replace(text, pattern, new, (from, None), "")?;
        try "regexp_replace"(text: Text, pattern: Text, new: Text, from: Int4, n: Int4) -> Text =
            replace(text, pattern, new, (from, Some(n)), "")?;
        try "regexp_replace"(text: Text, pattern: Text, new: Text, from: Int4, n: Int4, flags: Text) -> Text =
            replace(text, pattern, new, (from, Some(n)), flags)?;
        try "regexp_split_to_array"(text: Text, pattern: Text) -> List<Text> = pieces(text, pattern, "")?;
        try "regexp_split_to_array"(text: Text, pattern: Text, flags: Text) -> List<Text>
            = pieces(text, pattern, flags)?;
        try "regexp_count"(text: Text, pattern: Text) -> Int4 = matches(text, pattern, 1, "")?.len() as i32;
        try "regexp_count"(text: Text, pattern: Text, from: Int4) -> Int4
            = matches(text, pattern, from, "")?.len() as i32;
        try "regexp_count"(text: Text, pattern: Text, from: Int4, flags: Text) -> Int4
            = matches(text, pattern, from, flags)?.len() as i32;
        try "regexp_substr"(text: Text, pattern: Text, from: Int4, n: Int4, flags: Text, group: Int4) -> Maybe<Text> =
            nth_match(text, pattern, (from, n), flags, group)?.map(|span| &text[span]);
        try "regexp_instr"(text: Text, pattern: Text, from: Int4, n: Int4, end: Int4, flags: Text, group: Int4) -> Int4 = {
            if !(0..=1).contains(&end) {
                bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"endoption\": {end}");
            }
            let span = nth_match(text, pattern, (from, n), flags, group)?;
            span.map_or(0, |span| text[..if end == 1 { span.end } else { span.start }].chars().count() as i32 + 1)
        };
    }
    use SqlType::{Int4 as I, Text as T};
    for count in 2..6 {
        table.rewrite("regexp_substr", &[T, T, I, I, T][..count], |cx, args| {
            cx.call(
                "regexp_substr",
                with_defaults(args, &[Typed::int(1), Typed::int(1), Typed::text(""), Typed::int(0)]),
            )
        });
    }
    for count in 2..7 {
        table.rewrite("regexp_instr", &[T, T, I, I, I, T][..count], |cx, args| {
            cx.call(
                "regexp_instr",
                with_defaults(args, &[Typed::int(1), Typed::int(1), Typed::int(0), Typed::text(""), Typed::int(0)]),
            )
        });
    }
}

/// Adds the missing ones of the arguments that follow the text and the pattern.
fn with_defaults(mut args: Vec<Typed>, defaults: &[Typed]) -> Vec<Typed> {
    args.extend_from_slice(&defaults[args.len() - 2..]);
    args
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
    let mut next = Some(from).filter(|from| *from <= text.len());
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
    let from = offset(text, from)?;
    each_match(compile(pattern, flags)?, text, from).map(|found| Ok(&text[found?.whole()])).collect()
}

/// The span of a group in the nth match from a character on. A pattern without groups has itself as its first.
fn nth_match(
    text: &str,
    pattern: &str,
    (from, n): (i32, i32),
    flags: &str,
    group: i32,
) -> Result<Option<std::ops::Range<usize>>> {
    let (from, group) = (offset(text, from)?, positive("subexpr", group.saturating_add(1))? - 1);
    let last = each_match(compile(pattern, flags)?, text, from)
        .take(positive("n", n)?)
        .try_fold((0, None), |(count, _), found| found.map(|found| (count + 1, Some(found))))?;
    Ok(last
        .1
        .filter(|_| last.0 == n)
        .and_then(|found| found.group(if found.groups() == 1 && group == 1 { 0 } else { group })))
}

/// The byte offset of a character, counted from 1. It is past the text if that is too short.
fn offset(text: &str, from: i32) -> Result<usize> {
    let before = positive("start", from)? - 1;
    let head = split(text, before).0;
    Ok(head.len() + usize::from(head.chars().count() < before))
}

/// Replaces the nth match from a character on, or with 0, all.
fn replace(text: &str, pattern: &str, new: &str, (from, n): (i32, Option<i32>), flags: &str) -> Result<String> {
    let (mut out, mut copied) = (String::new(), 0);
    let n = positive("n", n.unwrap_or((!flags.contains('g')).into()).saturating_add(1))? - 1;
    let all = each_match(compile(pattern, &flags.replace('g', ""))?, text, offset(text, from)?);
    for (found, number) in all.zip(1..).take(if n == 0 { usize::MAX } else { n }) {
        let found = found?;
        if number < n {
            continue;
        }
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
        let regex = Rc::new(Matcher::new(syntax::parse(pattern, flags)?)?);
        recent.truncate(KEPT - 1);
        recent.insert(0, (pattern.to_owned(), flags.to_owned(), regex.clone()));
        Ok(regex)
    })
}
