//! Dates and times as SQL Server reads them from text, in the language `us_english`.

use std::sync::LazyLock;

use chrono::{Month, NaiveDate};
use regex::Regex;

use crate::error;
use crate::error::Result;
use crate::types::calendar::{DAY, SECOND};

/// 1900-01-01, in microseconds since 1970.
pub const DAY_ZERO: i64 = -25_567 * DAY;
/// Longer text is no date.
const MAX_LENGTH: usize = 100;
/// A year of two digits is in the hundred years up to this one.
const LAST_SHORT_YEAR: u32 = 2049;

static CLOCK: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let clock = r"(?<hour>\d\d?)(?::(?<minute>\d\d?)(?::(?<second>\d\d?)(?:(?<mark>[.:])(?<fraction>\d{0,9}))?)?\s*(?<half>[ap]m)?|\s*(?<only>[ap]m))";
    Regex::new(&format!(r"(?i-u)(?:^|\s|(?<iso>t)){clock}\s*(?<zone>z|[+-]\s*\d\d?:\d\d?)?(?:\s|$)")).ok()
});

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Mdy,
    Dmy,
    Ymd,
}

/// How a text is to be read.
#[derive(Clone, Copy)]
pub struct Reading {
    pub order: Order,
    /// How many digits the year must have, where a style says so.
    pub year_digits: Option<usize>,
    /// Whether it is for a `datetime`, which takes no offset, at most three digits of a second, and even `2024-03-05`
    /// in the order of day and month.
    pub is_datetime: bool,
}

pub struct Parsed {
    /// Midnight, in microseconds since 1970.
    pub day: i64,
    pub nanoseconds: i64,
    /// In seconds.
    pub east: i32,
}

impl Reading {
    pub fn of_style(style: i32, order: Order, is_datetime: bool) -> Self {
        let digits = Some(if style < 100 { 2 } else { 4 });
        let (order, year_digits) = match style % 100 {
            1 | 10 => (Order::Mdy, digits),
            3..=5 => (Order::Dmy, digits),
            2 | 11 => (Order::Ymd, digits),
            12 | 20 | 21 | 23 | 25..=27 => (Order::Ymd, None),
            _ => (order, None),
        };
        Self { order, year_digits, is_datetime }
    }

    pub fn read(self, text: &str) -> Result<Parsed> {
        let invalid = || error!(INVALID_DATETIME_FORMAT, "invalid input syntax for a date or time: \"{text}\"");
        let trimmed = Some(text.trim()).filter(|trimmed| trimmed.len() <= MAX_LENGTH).ok_or_else(invalid)?;
        let clock = CLOCK.as_ref().and_then(|clock| clock.captures(trimmed));
        let (mut date, mut reading) = (trimmed.to_owned(), self);
        let (nanoseconds, east) = match &clock {
            Some(parts) => {
                date.replace_range(parts.get_match().range(), " ");
                if parts.name("iso").is_some() {
                    reading.order = Order::Ymd;
                }
                self.time(|name| parts.name(name).map(|part| part.as_str())).ok_or_else(invalid)?
            }
            None => (0, 0),
        };
        if date.trim().is_empty() {
            return Ok(Parsed { day: DAY_ZERO, nanoseconds, east });
        }
        let [year, month, day] = reading.date(date.trim()).ok_or_else(invalid)?;
        let found = NaiveDate::from_ymd_opt(year.cast_signed(), month, day).filter(|_| (1..=9999).contains(&year));
        let found = found.ok_or_else(|| match self.is_datetime {
            true => error!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{text}\""),
            false => invalid(),
        })?;
        Ok(Parsed { day: i64::from(found.to_epoch_days()) * DAY, nanoseconds, east })
    }

    fn time<'t>(self, part: impl Fn(&str) -> Option<&'t str>) -> Option<(i64, i32)> {
        let number = |name| part(name).map_or(Some(0), |digits| digits.parse::<i64>().ok());
        let (hour, minute, second) = (number("hour")?, number("minute")?, number("second")?);
        let hour = match part("half").or(part("only")).map(|half| half.eq_ignore_ascii_case("pm")) {
            Some(true) if (1..12).contains(&hour) => hour + 12,
            Some(true) if hour == 0 => return None,
            Some(false) if hour > 12 => return None,
            Some(false) => hour % 12,
            _ => hour,
        };
        let fraction = part("fraction").unwrap_or_default();
        // After a colon, the digits count thousandths.
        let counts = part("mark") == Some(":") && fraction.len() <= 3;
        let nanoseconds: i64 =
            if counts { format!("0{fraction}000000") } else { format!("{fraction:0<9}") }.parse().ok()?;
        let east = match part("zone").and_then(|zone| zone[1..].split_once(':')) {
            Some(_) if self.is_datetime => return None,
            Some((hours, minutes)) => {
                let minutes =
                    hours.trim().parse::<i32>().ok()? * 60 + minutes.parse::<i32>().ok().filter(|it| *it < 60)?;
                Some(minutes).filter(|it| *it <= 14 * 60)? * if part("zone")?.starts_with('-') { -60 } else { 60 }
            }
            None => 0,
        };
        let is_valid = hour < 24 && minute < 60 && second < 60 && !(self.is_datetime && fraction.len() > 3);
        is_valid.then_some((((hour * 60 + minute) * 60 + second) * SECOND * 1000 + nanoseconds, east))
    }

    /// The year, the month and the day.
    fn date(self, text: &str) -> Option<[u32; 3]> {
        let (words, numbers): (Vec<&str>, Vec<&str>) = text
            .split(['/', '-', '.', ',', ' '])
            .filter(|part| !part.is_empty())
            .partition(|part| !part.bytes().all(|byte| byte.is_ascii_digit()));
        let is_year = |digits: &str| digits.len() == 4;
        let (year, month, day) = match (&words[..], &numbers[..]) {
            ([name], _) => {
                let month = name.parse::<Month>().ok()?.number_from_month();
                let (year, day) = match numbers[..] {
                    [year] if is_year(year) => (year, "1"),
                    [year, day] if is_year(year) => (year, day),
                    [day, year] => (year, day),
                    _ => return None,
                };
                return Some([full_year(year)?, month, day.parse().ok()?]);
            }
            ([], [year]) if is_year(year) && *year == text => (*year, "1", "1"),
            ([], [all]) if matches!(all.len(), 6 | 8) && *all == text => {
                let (year, rest) = all.split_at(all.len() - 4);
                return Some([full_year(year)?, rest[..2].parse().ok()?, rest[2..].parse().ok()?]);
            }
            ([], [first, second, third]) if text.matches(['/', '-', '.']).count() == 2 => match self.order {
                Order::Dmy if is_year(first) && self.is_datetime => (*first, *third, *second),
                _ if is_year(first) => (*first, *second, *third),
                Order::Ymd if !is_year(third) => (*first, *second, *third),
                Order::Dmy => (*third, *second, *first),
                Order::Mdy | Order::Ymd => (*third, *first, *second),
            },
            _ => return None,
        };
        let year = full_year(year).filter(|_| self.year_digits.is_none_or(|digits| digits == year.len()))?;
        Some([year, month.parse().ok()?, day.parse().ok()?])
    }
}

fn full_year(digits: &str) -> Option<u32> {
    let year: u32 = digits.parse().ok()?;
    match digits.len() {
        4 => Some(year),
        1 | 2 => Some(if year <= LAST_SHORT_YEAR % 100 { 2000 + year } else { 1900 + year }),
        _ => None,
    }
}
