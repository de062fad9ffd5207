//! T-SQL's `FORMAT`, whose patterns are .NET's, in the culture `en-US`.

use bigdecimal::{BigDecimal, RoundingMode, Signed};
use chrono::Timelike;

use crate::error;
use crate::error::{Error, Result};
use crate::functions::cast::parse_numeric;
use crate::functions::rows::{Maybe, Text, Timestamp, short_template};
use crate::functions::table::Table;
use crate::functions::time::calendar::civil;
use crate::functions::{Coercion, Context, Typed};
use crate::types::SqlType;

pub fn define(table: &mut Table) {
    functions! { table;
        try "format time"(at: Timestamp, pattern: Text) -> Text = time(at, short_template(pattern)?)?;
        try "format span"(at: Timestamp, pattern: Text) -> Maybe<Text> = span(at, short_template(pattern)?)?;
        try "format number"(digits: Text, pattern: Text) -> Text = number(&parse_numeric(digits)?, short_template(pattern)?)?;
    }
}

pub fn call(cx: &Context, value: Typed, pattern: Typed) -> Result<Typed> {
    let (name, ty) = match value.ty {
        SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz => ("format time", SqlType::Timestamp),
        _ if value.ty.is_number() => ("format number", SqlType::Text),
        _ => return Err(error!(UNDEFINED_FUNCTION, "FORMAT does not take a value of type {}", value.ty)),
    };
    cx.call(name, vec![cx.cast(value, &ty, Coercion::Explicit)?, pattern])
}

fn unsupported(pattern: &str) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "the FORMAT pattern \"{pattern}\" is not supported")
        .hint("Give one such as 'yyyy-MM-dd HH:mm:ss', 'N2' or '#,##0.00', or use to_char.")
}

fn time(at: i64, pattern: &str) -> Result<String> {
    let mut rest = match pattern {
        "d" => "M/d/yyyy",
        "s" => "yyyy-MM-ddTHH:mm:ss",
        _ if pattern.len() < 2 => return Err(unsupported(pattern)),
        _ => pattern,
    };
    let (at, mut text) = (civil(at)?, String::new());
    while let Some(letter) = rest.chars().next() {
        let (after, run) = (&rest[letter.len_utf8()..], rest.chars().take_while(|c| *c == letter).count());
        let field = match (letter, run) {
            ('y', 2) => "%y",
            ('y', 4) => "%Y",
            ('M', _) => ["%-m", "%m", "%b", "%B"][run.min(4) - 1],
            ('d', _) => ["%-d", "%d", "%a", "%A"][run.min(4) - 1],
            ('H', _) => ["%-H", "%H"][run.min(2) - 1],
            ('h', _) => ["%-I", "%I"][run.min(2) - 1],
            ('m', _) => ["%-M", "%M"][run.min(2) - 1],
            ('s', _) => ["%-S", "%S"][run.min(2) - 1],
            ('t', 2) => "%p",
            ('f', ..=7) => &format!("{:09}", at.nanosecond())[..run],
            ('y' | 't' | 'f' | 'F' | 'g' | 'K' | 'z' | '%', _) => return Err(unsupported(pattern)),
            _ => {
                let piece = match letter {
                    '\'' | '"' => after.split_once(letter),
                    '\\' => after.chars().next().map(|escaped| after.split_at(escaped.len_utf8())),
                    _ => Some(rest.split_at(letter.len_utf8())),
                };
                let literal;
                (literal, rest) = piece.ok_or_else(|| unsupported(pattern))?;
                text.push_str(literal);
                continue;
            }
        };
        text.push_str(&at.format(field).to_string());
        rest = &rest[run..];
    }
    Ok(text)
}

/// A `time` is a .NET `TimeSpan`, whose hours go up to 23, and whose pattern is void if a separator is not escaped.
fn span(at: i64, pattern: &str) -> Result<Option<String>> {
    let (mut translated, mut rest) = (String::new(), pattern.chars());
    while let Some(letter) = rest.next() {
        match letter {
            _ if pattern.len() < 2 => return Err(unsupported(pattern)),
            'h' => translated.push('H'),
            'm' | 's' | 'f' => translated.push(letter),
            '\\' => translated.extend([letter].into_iter().chain(rest.next())),
            'd' | 'F' | '%' | '\'' | '"' => return Err(unsupported(pattern)),
            _ => return Ok(None),
        }
    }
    time(at, &translated).map(Some)
}

/// What a pattern asks of a number.
struct Digits {
    whole: usize,
    /// The least and the most digits after the point.
    fraction: (usize, usize),
    grouped: bool,
}

impl Digits {
    /// Parses `N2`, `F2` and `D5`, or a picture such as `#,##0.0#`.
    fn of(pattern: &str) -> Option<Self> {
        let (kind, count) = pattern.split_at_checked(1)?;
        let count = |default| if count.is_empty() { Some(default) } else { count.parse::<u8>().ok().map(usize::from) };
        let (whole, fraction) = pattern.split_once('.').unwrap_or((pattern, ""));
        let is_picture = whole.chars().all(|c| "#0,".contains(c))
            && !whole.ends_with(',')
            && fraction.chars().all(|c| "#0".contains(c));
        match kind {
            "N" | "n" | "F" | "f" => {
                count(2).map(|count| Self { whole: 1, fraction: (count, count), grouped: "Nn".contains(kind) })
            }
            "D" | "d" => count(1).map(|count| Self { whole: count.max(1), fraction: (0, 0), grouped: false }),
            _ => (is_picture && pattern.len() <= usize::from(u8::MAX)).then(|| Self {
                whole: whole.trim_start_matches(['#', ',']).replace(',', "").len(),
                fraction: (fraction.trim_end_matches('#').len(), fraction.len()),
                grouped: whole.contains(','),
            }),
        }
    }
}

fn number(value: &BigDecimal, pattern: &str) -> Result<String> {
    let Digits { whole: width, fraction: (least, most), grouped } =
        Digits::of(pattern).ok_or_else(|| unsupported(pattern))?;
    let (rounded, _) = value.with_scale_round(most as i64, RoundingMode::HalfUp).into_bigint_and_scale();
    let digits = format!("{:0>most$}", rounded.magnitude().to_string());
    let (whole, fraction) = digits.split_at(digits.len() - most);
    let whole = format!("{:0>width$}", whole.trim_start_matches('0'));
    let mut text = String::from(if rounded.is_negative() { "-" } else { "" });
    for (at, digit) in whole.chars().enumerate() {
        text.extend((grouped && at > 0 && (whole.len() - at).is_multiple_of(3)).then_some(','));
        text.push(digit);
    }
    match &fraction[..fraction.trim_end_matches('0').len().max(least)] {
        "" => Ok(text),
        fraction => Ok(format!("{text}.{fraction}")),
    }
}
