//! `to_date` and `to_timestamp`.
//!
//! Reading is lenient, as in PostgreSQL: any separator matches any other, spaces around fields are
//! skipped, and the input may end early. The fields are collected first and then put together.

use std::collections::HashMap;

use chrono::{Days, NaiveDate, Weekday};

use super::roman;
use super::template::{Field, Item, MONTHS, Template, WEEKDAYS};
use crate::error::{Error, Result};
use crate::functions::rows::{Date, InZone, Parsed, Text, TimestampTz};
use crate::functions::table::Table;
use crate::functions::time::calendar::{HOUR, MINUTE, SECOND, timestamp};
use crate::functions::time::field::JULIAN_1970;
use crate::types::Zone;
use crate::{bail, error};

pub fn define(table: &mut Table) {
    functions! { table;
        try "to_date"(text: Text, template: Parsed<Template>) -> Date = {
            let reader = Reader::read(text, &template)?;
            reader.time().and_then(|_| reader.date())?.to_epoch_days()
        };
        try "to_timestamp"(text: Text, template: Parsed<Template>, zone: InZone) -> TimestampTz = {
            let reader = Reader::read(text, &template)?;
            reader.zone()?.unwrap_or(zone).to_instant(timestamp(Some(reader.date()?), reader.time()?)?)
        };
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Slot {
    Century,
    Year,
    IsoYear,
    BeforeChrist,
    Month,
    Day,
    DayOfYear,
    IsoDayOfYear,
    Week,
    WeekOfMonth,
    IsoWeek,
    /// The day of the week, from 1 for Monday.
    Weekday,
    Julian,
    Hour,
    Hour12,
    Afternoon,
    Minute,
    Second,
    SecondOfDay,
    Microsecond,
    ZoneSign,
    ZoneHour,
    ZoneMinute,
    Ignored,
}

struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    slots: HashMap<Slot, i64>,
    /// How many more spaces the text has had since the last field than the template has.
    surplus: isize,
}

fn is_separator(c: char) -> bool {
    c.is_ascii_punctuation() || c.is_ascii_whitespace()
}

/// Whether an item's input starts with a digit, so that a number before it must keep to its width.
fn starts_with_digit(item: &Item) -> bool {
    match item {
        Item::Char { c, .. } => c.is_ascii_digit(),
        Item::Field(field) => numeric(field.pattern).is_some(),
    }
}

/// The slot and width of a field that is a number.
fn numeric(pattern: &str) -> Option<(Slot, usize)> {
    Some(match pattern {
        "CC" => (Slot::Century, 2),
        "YYYY" | "YYY" | "YY" | "Y" => (Slot::Year, pattern.len()),
        "IYYY" | "IYY" | "IY" | "I" => (Slot::IsoYear, pattern.len()),
        "Q" => (Slot::Ignored, 1),
        "MM" => (Slot::Month, 2),
        "DD" => (Slot::Day, 2),
        "DDD" => (Slot::DayOfYear, 3),
        "IDDD" => (Slot::IsoDayOfYear, 3),
        "WW" => (Slot::Week, 2),
        "W" => (Slot::WeekOfMonth, 1),
        "IW" => (Slot::IsoWeek, 2),
        "D" => (Slot::Ignored, 1),
        "ID" => (Slot::Weekday, 1),
        "J" => (Slot::Julian, 1),
        "HH24" => (Slot::Hour, 2),
        "HH" | "HH12" => (Slot::Hour12, 2),
        "MI" => (Slot::Minute, 2),
        "SS" => (Slot::Second, 2),
        "SSSS" | "SSSSS" => (Slot::SecondOfDay, pattern.len()),
        "MS" => (Slot::Microsecond, 3),
        "US" => (Slot::Microsecond, 6),
        "TZM" => (Slot::ZoneMinute, 2),
        _ => (Slot::Microsecond, pattern.strip_prefix("FF")?.parse().ok()?),
    })
}

impl<'a> Reader<'a> {
    fn read(text: &'a str, template: &Template) -> Result<Self> {
        let mut reader = Self { text, rest: text, slots: HashMap::new(), surplus: 0 };
        let mut fixed = false;
        for (index, item) in template.0.iter().enumerate() {
            match item {
                Item::Field(Field { pattern: "FX", .. }) => fixed = true,
                Item::Field(field) => {
                    reader.surplus += reader.skip_spaces(fixed).cast_signed();
                    if !reader.rest.is_empty() {
                        reader.field(
                            field,
                            field.ordinal.is_none() && template.0.get(index + 1).is_some_and(starts_with_digit),
                        )?;
                    }
                    reader.surplus = reader.skip_spaces(fixed).cast_signed();
                }
                Item::Char { c, quoted: false } if !fixed && is_separator(*c) => {
                    match reader.rest.strip_prefix(is_separator) {
                        Some(rest) => reader.rest = rest,
                        None => reader.surplus -= 1,
                    }
                }
                Item::Char { .. } if reader.surplus > 0 => reader.surplus -= 1,
                Item::Char { .. } => reader.skip(1),
            }
        }
        Ok(reader)
    }

    fn skip(&mut self, count: usize) {
        self.rest = crate::functions::text::string::split(self.rest, count).1;
    }

    fn skip_spaces(&mut self, fixed: bool) -> usize {
        let before = self.rest.len();
        self.rest = if fixed { self.rest } else { self.rest.trim_ascii_start() };
        before - self.rest.len()
    }

    /// Reads one field. `bounded` says that digits follow, so that a number ends at its field's width.
    fn field(&mut self, field: &Field, bounded: bool) -> Result<()> {
        let short = |names: &[&'static str]| Vec::from_iter(names.iter().map(|name| &name[..3]));
        let from_monday = |from_sunday| (from_sunday + 6) % 7 + 1;
        let (slot, value) = match field.pattern {
            "AM" | "PM" => (Slot::Afternoon, self.word(field, &["AM", "PM"])?),
            "A.M." | "P.M." => (Slot::Afternoon, self.word(field, &["A.M.", "P.M."])?),
            "AD" | "BC" => (Slot::BeforeChrist, self.word(field, &["AD", "BC"])?),
            "A.D." | "B.C." => (Slot::BeforeChrist, self.word(field, &["A.D.", "B.C."])?),
            "MONTH" | "Month" => (Slot::Month, self.word(field, &MONTHS)? + 1),
            "MON" | "Mon" => (Slot::Month, self.word(field, &short(&MONTHS))? + 1),
            "DAY" | "Day" => (Slot::Weekday, from_monday(self.word(field, &WEEKDAYS)?)),
            "DY" | "Dy" => (Slot::Weekday, from_monday(self.word(field, &short(&WEEKDAYS))?)),
            "RM" => (Slot::Month, self.word(field, &Vec::from_iter((1..=12).map(roman)))? + 1),
            "Y,YYY" => {
                let thousands = self.number(field, None)?.0;
                self.skip(1);
                (Slot::Year, thousands * 1000 + self.number(field, Some(3))?.0)
            }
            "TZH" => {
                let before = &self.text[..self.text.len() - self.rest.len()];
                self.slots.insert(
                    Slot::ZoneSign,
                    if self.rest.starts_with('-')
                        || !self.rest.starts_with('+') && self.surplus > 0 && before.ends_with('-')
                    {
                        -1
                    } else {
                        1
                    },
                );
                self.rest = self.rest.strip_prefix(['+', '-']).unwrap_or(self.rest);
                (Slot::ZoneHour, self.number(field, bounded.then_some(2))?.0)
            }
            pattern => self.numeric_field(field, numeric(pattern), bounded)?,
        };
        if slot != Slot::Ignored && self.slots.insert(slot, value).is_some_and(|old| old != value) {
            bail!(INVALID_DATETIME_FORMAT, "conflicting values for \"{}\" field in formatting string", field.pattern);
        }
        Ok(())
    }

    fn numeric_field(&mut self, field: &Field, kind: Option<(Slot, usize)>, bounded: bool) -> Result<(Slot, i64)> {
        let Some((slot, width)) = kind else {
            bail!(FEATURE_NOT_SUPPORTED, "formatting field \"{}\" is only supported in to_char", field.pattern);
        };
        let (value, digits) = self.number(field, (bounded && !field.compact).then_some(width))?;
        self.skip(if field.ordinal.is_some() { 2 } else { 0 });
        let value = match slot {
            // A short year is the one nearest to 2020.
            Slot::Year | Slot::IsoYear if width < 4 && digits < 4 => match value {
                ..70 | 100..520 => value + 2000,
                70..100 => value + 1900,
                _ => value + 1000,
            },
            Slot::Microsecond => {
                let places = digits.min(if field.pattern == "MS" { 3 } else { 6 });
                let unit = if field.pattern.starts_with("FF") { 10i64.pow(6 - width as u32) } else { 1 };
                (value * 10i64.pow(6 - places as u32) + unit / 2) / unit * unit
            }
            _ => value,
        };
        Ok((slot, value))
    }

    /// Reads a number of exactly `width` characters, or of any width. Returns it and how many characters it had.
    fn number(&mut self, field: &Field, width: Option<usize>) -> Result<(i64, usize)> {
        let sign = usize::from(self.rest.starts_with(['+', '-']));
        let available = sign + self.rest.bytes().skip(sign).take_while(u8::is_ascii_digit).count();
        if available == sign || width.is_some_and(|width| available < width) {
            return Err(self.invalid(field));
        }
        let (digits, rest) = self.rest.split_at(width.unwrap_or(available));
        self.rest = rest;
        Ok((digits.parse::<i32>().map_err(|_| self.out_of_range())?.into(), digits.len()))
    }

    /// The index of the longest of `words` that comes next, in any case.
    fn word(&mut self, field: &Field, words: &[impl AsRef<str>]) -> Result<i64> {
        let next = |word: &str| self.rest.get(..word.len()).is_some_and(|head| head.eq_ignore_ascii_case(word));
        let found = (0..)
            .zip(words.iter().map(AsRef::as_ref))
            .filter(|(_, word)| next(word))
            .max_by_key(|(_, word)| word.len());
        let (index, word) = found.ok_or_else(|| self.invalid(field))?;
        self.skip(word.len());
        Ok(index)
    }

    fn invalid(&self, field: &Field) -> Error {
        error!(INVALID_DATETIME_FORMAT, "invalid value \"{}\" for \"{}\"", self.rest, field.pattern)
    }

    fn out_of_range(&self) -> Error {
        error!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{}\"", self.text)
    }

    /// A field that was given and is not zero.
    fn get(&self, slot: Slot) -> Option<i64> {
        self.slots.get(&slot).copied().filter(|value| *value != 0)
    }

    /// The year as chrono counts it: 1 BC is 0.
    fn year(&self) -> i64 {
        let year = match (self.get(Slot::Year).or(self.get(Slot::IsoYear)), self.get(Slot::Century)) {
            (Some(year), Some(century)) => (century - 1) * 100 + (year - 1).rem_euclid(100) + 1,
            (None, Some(century)) => (century - 1) * 100 + 1,
            (year, None) => year.unwrap_or(0),
        };
        let year = if self.get(Slot::BeforeChrist).is_some() { -year } else { year };
        year + i64::from(year < 0)
    }

    fn date(&self) -> Result<NaiveDate> {
        let any = |slots: &[Slot]| slots.iter().any(|slot| self.slots.contains_key(slot));
        let iso = any(&[Slot::IsoYear, Slot::IsoWeek, Slot::IsoDayOfYear]);
        if iso && any(&[Slot::Year, Slot::Month, Slot::Day, Slot::DayOfYear, Slot::Week]) {
            return Err(error!(INVALID_DATETIME_FORMAT, "invalid combination of date conventions")
                .hint("Do not mix Gregorian and ISO week date conventions in a formatting template."));
        }
        self.calendar_date().ok_or_else(|| self.out_of_range())
    }

    fn calendar_date(&self) -> Option<NaiveDate> {
        if let Some(julian) = self.get(Slot::Julian) {
            return NaiveDate::from_epoch_days((julian - JULIAN_1970).try_into().ok()?);
        }
        let year = i32::try_from(self.year()).ok()?;
        let first_of = |week: i64| (week - 1) * 7 + 1;
        let in_week = |week| first_of(week) + self.get(Slot::Weekday).unwrap_or(1) - 1;
        if let Some(day) = self.get(Slot::IsoWeek).map(in_week).or(self.get(Slot::IsoDayOfYear)) {
            return NaiveDate::from_isoywd_opt(year, 1, Weekday::Mon)?
                .checked_add_days(Days::new((day - 1).try_into().ok()?));
        }
        let day = self.get(Slot::Day).or(self.get(Slot::WeekOfMonth).map(first_of));
        match self.get(Slot::DayOfYear).or(self.get(Slot::Week).map(first_of)) {
            Some(ordinal) if day.is_none() => NaiveDate::from_yo_opt(year, ordinal.try_into().ok()?),
            _ => NaiveDate::from_ymd_opt(
                year,
                self.get(Slot::Month).unwrap_or(1).try_into().ok()?,
                day.unwrap_or(1).try_into().ok()?,
            ),
        }
    }

    fn within(&self, value: Option<i64>, end: i64) -> Result<i64> {
        Some(value.unwrap_or(0)).filter(|value| (0..end).contains(value)).ok_or_else(|| self.out_of_range())
    }

    fn time(&self) -> Result<i64> {
        let mut hour = self.get(Slot::Hour).or(self.get(Slot::Hour12));
        if self.slots.contains_key(&Slot::Hour12) || self.slots.contains_key(&Slot::Afternoon) {
            let Some(on_dial @ 1..=12) = hour else {
                return Err(error!(
                    INVALID_DATETIME_FORMAT,
                    "hour \"{}\" is invalid for the 12-hour clock",
                    hour.unwrap_or(0)
                )
                .hint("Use the 24-hour clock, or give an hour between 1 and 12."));
            };
            hour = Some(on_dial % 12 + 12 * self.get(Slot::Afternoon).unwrap_or(0));
        }
        let seconds = self.get(Slot::SecondOfDay);
        Ok(self.within(hour.or(seconds.map(|all| all / 3600)), 24)? * HOUR
            + self.within(self.get(Slot::Minute).or(seconds.map(|all| all / 60 % 60)), 60)? * MINUTE
            + self.within(self.get(Slot::Second).or(seconds.map(|all| all % 60)), 60)? * SECOND
            + self.within(self.get(Slot::Microsecond), SECOND + 1)?)
    }

    fn zone(&self) -> Result<Option<Zone>> {
        let minutes = self.within(self.get(Slot::ZoneHour), 16)? * 60 + self.within(self.get(Slot::ZoneMinute), 60)?;
        Ok(self
            .get(Slot::ZoneSign)
            .or(self.slots.get(&Slot::ZoneMinute).map(|_| 1))
            .map(|sign| Zone::Fixed((sign * minutes * 60) as i32)))
    }
}
