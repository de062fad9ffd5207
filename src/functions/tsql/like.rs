//! T-SQL's `LIKE`, and its searches in text. They compare character by character, under a collation.

use std::cell::RefCell;
use std::rc::Rc;

use super::Tsql;
use crate::error::Result;
use crate::functions::rows::{Bool, Int4, Text, check_batch};
use crate::functions::rows::{List, collect_elements};
use crate::functions::table::Table;
use crate::functions::{Context, Typed};
use crate::types::{Collation, SqlType, Subtype};
use crate::{bail, work};
use std::collections::{HashMap, HashSet};

/// The name in plans of `LIKE`. Its arguments are a text, a pattern, an escape, a [`Collation::number`], and whether
/// the text's trailing spaces may be left over.
pub const LIKE: &str = "collated like";

/// The most bytes in a pattern, as in SQL Server.
const MAX_PATTERN: usize = 8_000;

pub fn define(table: &mut Table) {
    functions! { table;
        try "collated like"(text: Text, pattern: Text, escape: Text, collation: Int4, is_lenient: Bool) -> Bool = {
            let pattern = LikePattern::cached(pattern, escape, collation)?;
            pattern.find(text, is_lenient)?.is_some()
        };
        try "collated patindex"(pattern: Text, text: Text, collation: Int4, is_lenient: Bool) -> Int4 = {
            let pattern = LikePattern::cached(pattern, "", collation)?;
            pattern.find(text, is_lenient)?.map_or(0, |start| start as i32 + 1)
        };
        long "collated charindex"(sought: Text, text: Text, from: Int4, collation: Int4) -> Int4
            = charindex(sought, text, from, Collation::numbered(collation));
        try "collated translate"(text: Text, old: Text, new: Text, collation: Int4) -> Text =
            translate(text, old, new, Collation::numbered(collation))?;
        long "collated trim"(text: Text, cut: Text, side: Text, collation: Int4) -> Text =
            trim(text, cut, side, Collation::numbered(collation));
        long "collated replace"(text: Text, old: Text, new: Text, collation: Int4) -> Text
            = replace(text, old, new, Collation::numbered(collation))?;
    }
}

pub fn define_sets(table: &mut Table) {
    functions! { table;
        try "collated split"(text: Text, separator: Text, collation: Int4) -> List<Text> = {
            let (collation, mut given) = (Collation::numbered(collation), separator.chars());
            let (Some(separator), None) = (given.next(), given.next()) else {
                bail!(INVALID_PARAMETER_VALUE, "the separator of STRING_SPLIT must be one character");
            };
            collect_elements(text.split(|c| collation.fold(c) == collation.fold(separator)).map(Ok))?
        };
    }
}

impl Context {
    /// `text LIKE pattern` as T-SQL reads it: a backslash is nothing special, and brackets hold a set of characters.
    pub fn tsql_like(&self, text: Typed, pattern: Typed, escape: Option<Typed>) -> Result<Typed> {
        let tsql = self.as_tsql();
        let options = Tsql::like_options(&text, &pattern)?;
        let texts = [text, pattern, escape.unwrap_or_else(|| Typed::text(""))].map(|value| tsql.as_text(value));
        tsql.pg.call(LIKE, texts.into_iter().chain(options.map(Ok)).collect::<Result<_>>()?)
    }
}

impl Tsql {
    /// The collation, and whether trailing spaces may be left over, which they may unless an operand is Unicode.
    pub(super) fn like_options(text: &Typed, pattern: &Typed) -> Result<[Typed; 2]> {
        let facets = Self::text_facets(&[text, pattern])?;
        let is_lenient = !facets.is(Subtype::Unicode) && facets.collation != Some(Collation::Exact);
        Ok([Typed::int(facets.collation.unwrap_or_default().number()), Typed::literal(is_lenient, SqlType::Bool)])
    }
}

pub struct LikePattern {
    parts: Vec<Part>,
    collation: Collation,
}

enum Part {
    /// Folded by the collation.
    Character(char),
    /// `_`
    One,
    /// `%`
    Any,
    /// `[a-c]` or `[^a-c]`. `ascii` has a bit for each ASCII character that it takes.
    Set { ranges: Vec<(char, char)>, is_negated: bool, ascii: u128 },
}

impl LikePattern {
    /// The last pattern is kept, since it is the same for every row of most calls.
    fn cached(pattern: &str, escape: &str, collation: i32) -> Result<Rc<Self>> {
        type Kept = (String, String, i32, Rc<LikePattern>);
        thread_local!(static LAST: RefCell<Option<Kept>> = const { RefCell::new(None) });
        LAST.with_borrow_mut(|last| match last {
            Some((text, own, number, kept)) if (&**text, &**own, *number) == (pattern, escape, collation) => {
                Ok(kept.clone())
            }
            _ => {
                let parsed = Rc::new(Self::parse(pattern, escape, Collation::numbered(collation))?);
                Ok(last.insert((pattern.into(), escape.into(), collation, parsed)).3.clone())
            }
        })
    }

    pub fn parse(pattern: &str, escape: &str, collation: Collation) -> Result<Self> {
        if escape.chars().count() > 1 {
            bail!(INVALID_ESCAPE_SEQUENCE, "the escape of LIKE must be one character");
        }
        if pattern.len() > MAX_PATTERN {
            bail!(STRING_DATA_RIGHT_TRUNCATION, "a pattern can have at most {MAX_PATTERN} bytes");
        }
        let (mut parts, mut rest) = (Vec::new(), pattern.chars());
        while let Some(c) = rest.next() {
            parts.push(match c {
                _ if escape.starts_with(c) => {
                    rest.next().map_or(Self::set("", collation), |c| Part::Character(collation.fold(c)))
                }
                '%' => Part::Any,
                '_' => Part::One,
                // A bracket that is never closed matches nothing.
                '[' => {
                    let (members, after) = rest.as_str().split_once(']').unwrap_or_default();
                    rest = after.chars();
                    Self::set(&members.replace(escape, ""), collation)
                }
                _ => Part::Character(collation.fold(c)),
            });
        }
        Ok(Self { parts, collation })
    }

    fn set(members: &str, collation: Collation) -> Part {
        let listed: Vec<char> = members.strip_prefix('^').unwrap_or(members).chars().collect();
        let (mut ranges, mut rest) = (Vec::new(), &listed[..]);
        while let [first, after @ ..] = rest {
            let last;
            (last, rest) = if let ['-', last, after @ ..] = after { (last, after) } else { (first, after) };
            ranges.push((*first, *last));
        }
        let holds = |byte: &u8| is_among(&ranges, char::from(*byte), collation);
        let ascii = (0..128).filter(holds).fold(0, |bits, byte| bits | 1 << byte);
        Part::Set { ranges, is_negated: members.starts_with('^'), ascii }
    }

    /// Each part as the one character that it takes, or as `None`, and whether it takes any number.
    pub fn outline(&self) -> impl Iterator<Item = (Option<char>, bool)> {
        self.parts
            .iter()
            .map(|part| (if let Part::Character(c) = part { Some(*c) } else { None }, matches!(part, Part::Any)))
    }

    fn takes(&self, part: &Part, c: char) -> bool {
        match part {
            Part::Character(own) => *own == self.collation.fold(c),
            Part::One | Part::Any => true,
            Part::Set { ascii, is_negated, .. } if c.is_ascii() => (ascii >> c as u8 & 1 == 1) != *is_negated,
            Part::Set { ranges, is_negated, .. } => is_among(ranges, c, self.collation) != *is_negated,
        }
    }

    /// If the text matches, how many characters the pattern's leading `%` takes.
    fn find(&self, text: &str, is_lenient: bool) -> Result<Option<usize>> {
        let leading = self.parts.iter().take_while(|part| matches!(part, Part::Any)).count();
        let end = if is_lenient { text.trim_end_matches(' ').len() } else { text.len() };
        // The last `%` so far: the part after it, and where in the text that part was last tried.
        let mut retry: Option<(usize, usize)> = None;
        let (mut part, mut at, mut start) = (0, 0, 0);
        loop {
            let next = text[at..].chars().next();
            match (self.parts.get(part), next) {
                (None, _) if at >= end => return Ok(Some(text[..start].chars().count())),
                (Some(Part::Any), _) => (part, retry) = (part + 1, Some((part + 1, at))),
                (Some(wanted), Some(c)) if self.takes(wanted, c) => (part, at) = (part + 1, at + c.len_utf8()),
                _ => {
                    work::check()?;
                    let Some((after, tried)) = retry else { return Ok(None) };
                    let Some(skipped) = text[tried..].chars().next() else { return Ok(None) };
                    (part, at) = (after, tried + skipped.len_utf8());
                    retry = Some((part, at));
                    start = if after == leading { at } else { start };
                }
            }
        }
    }
}

fn is_among(ranges: &[(char, char)], c: char, collation: Collation) -> bool {
    let holds = |(first, last): &(char, char)| match first == last {
        true => collation.fold(*first) == collation.fold(c),
        false => collation.compare_characters(*first, c).is_le() && collation.compare_characters(c, *last).is_le(),
    };
    ranges.iter().any(holds)
}

fn folded(text: &str, collation: Collation) -> String {
    text.chars().map(|c| collation.fold(c)).collect()
}

/// It never finds the empty text.
fn charindex(sought: &str, text: &str, from: i32, collation: Collation) -> i32 {
    let skipped = from.max(1) - 1;
    let rest: String = text.chars().skip(skipped as usize).map(|c| collation.fold(c)).collect();
    let found = rest.find(&folded(sought, collation)).filter(|_| !sought.is_empty());
    found.map_or(0, |at| skipped + rest[..at].chars().count() as i32 + 1)
}

fn replace(text: &str, old: &str, new: &str, collation: Collation) -> Result<String> {
    if old.is_empty() {
        return Ok(text.into());
    }
    let (searched, old) = (folded(text, collation), folded(old, collation));
    check_batch(searched.matches(&old).count().saturating_mul(new.len()))?;
    let (mut result, mut rest, length) = (String::new(), text.chars(), old.chars().count());
    for (number, kept) in searched.split(&old).enumerate() {
        if number > 0 {
            rest.nth(length - 1);
            result.push_str(new);
        }
        result.extend(rest.by_ref().take(kept.chars().count()));
    }
    Ok(result)
}

fn translate(text: &str, old: &str, new: &str, collation: Collation) -> Result<String> {
    if old.chars().count() != new.chars().count() {
        bail!(INVALID_PARAMETER_VALUE, "the second and third arguments of TRANSLATE must be equally long");
    }
    let pairs: HashMap<char, char> = folded(old, collation).chars().rev().zip(new.chars().rev()).collect();
    Ok(text.chars().map(|c| pairs.get(&collation.fold(c)).copied().unwrap_or(c)).collect())
}

/// `side` is the name of PostgreSQL's function.
fn trim<'a>(text: &'a str, cut: &str, side: &str, collation: Collation) -> &'a str {
    let cut: HashSet<char> = folded(cut, collation).chars().collect();
    let goes = |c| cut.contains(&collation.fold(c));
    let text = if side == "rtrim" { text } else { text.trim_start_matches(goes) };
    if side == "ltrim" { text } else { text.trim_end_matches(goes) }
}
