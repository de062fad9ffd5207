//! Dates and times as applications store them, since SQLite has no type for them.
//!
//! A number's size tells its unit. One that could well be in two units is refused, and so is a text that does not start
//! with an ISO date, since nothing says whether its day or its month comes first.

use crate::error;
use crate::error::{Error, Result};
use crate::types::calendar::{Civil, DAY, SECOND};
use crate::types::{SqlType, Value, Zone};

/// The Julian days of the years 1 to 9999.
const JULIAN_DAYS: std::ops::Range<f64> = 1_721_425.5..5_373_484.5;
const JULIAN_1970: f64 = 2_440_587.5;
/// The seconds of the last day of 9999, which often stands for "never".
const LAST_DAY: std::ops::RangeInclusive<f64> = 253_402_214_400.0..=253_402_300_799.0;

/// The instant that a number stands for, in microseconds since 1970: a Julian day, or seconds, milliseconds,
/// microseconds or nanoseconds since 1970. `whole` is the number's exact value, if it is an integer.
pub fn from_number(number: f64, whole: Option<i64>) -> Result<i64> {
    let scaled = |unit: i64| whole.map_or((number * unit as f64).round() as i64, |whole| whole * unit);
    Ok(match number.abs() {
        // As in SQLite, a Julian day is exact to the millisecond.
        _ if JULIAN_DAYS.contains(&number) => ((number - JULIAN_1970) * (DAY / 1000) as f64).round() as i64 * 1000,
        _ if whole.is_some_and(is_packed_date) || (0.0 < number && number < JULIAN_DAYS.start) => {
            return Err(unreadable(number));
        }
        size if size < 1e10 || LAST_DAY.contains(&number) => scaled(SECOND),
        size if (2.6e11..1e13).contains(&size) || (-2.6e11..-1e10).contains(&number) => scaled(1000),
        size if (2.6e14..1e16).contains(&size) => scaled(1),
        // Below this are .NET's ticks.
        _ if let Some(nanoseconds @ 700_000_000_000_000_000..) = whole => nanoseconds / 1000,
        _ => return Err(unreadable(number)),
    })
}

/// Whether a number reads as `yyyymmdd`.
fn is_packed_date(number: i64) -> bool {
    let date = Civil { year: number / 10_000, month: (number / 100 % 100) as u32, day: (number % 100) as u32 };
    (1900..2200).contains(&date.year) && date.to_days().is_some()
}

/// Reads a text as `ty`. A time without an offset is in UTC.
pub fn from_text(text: &str, ty: &SqlType) -> Result<Value> {
    let is_iso =
        text.get(..4).is_some_and(|year| year.bytes().all(|byte| byte.is_ascii_digit())) && text[4..].starts_with('-');
    if !is_iso {
        return Err(unreadable(format_args!("\"{text}\"")));
    }
    // Go prints the zone's name after its offset, and may add a monotonic clock's reading.
    let is_offset = |word: &&str| word.len() == 5 && word.starts_with(['+', '-']);
    let words: Vec<_> = text.split(' ').collect();
    let end = words.iter().position(is_offset).map_or(words.len(), |offset| offset + 1);
    Value::from_text(if *ty == SqlType::Date { ty } else { &SqlType::TimestampTz }, &words[..end].join(" "), Zone::UTC)
}

fn unreadable(value: impl std::fmt::Display) -> Error {
    error!(INVALID_DATETIME_FORMAT, "{value} is not a date or a time in a form that has only one meaning")
        .hint("Convert the column in an OPENQUERY text or a view, with SQLite's datetime function.")
}
