//! `to_char` for timestamps and intervals.

use chrono::{Datelike, NaiveDate, TimeZone};

use super::template::{Field, Item, MONTHS, Template, WEEKDAYS};
use super::{ordinal_suffix, roman};
use crate::error;
use crate::error::Result;
use crate::functions::rows::{InZone, Interval, Maybe, Parsed, Text, Timestamp, TimestampTz};
use crate::functions::table::Table;
use crate::functions::time::calendar::{DAY, DAYS_IN_MONTH, HOUR, MINUTE, SECOND, Span, civil, is_finite, parts};
use crate::functions::time::field::{JULIAN_1970, era_ordinal, without_zero};
use crate::types::Zone;

pub fn define(table: &mut Table) {
    functions! { table;
        try "to_char"(at: Timestamp, template: Parsed<Template>) -> Maybe<Text> = of_timestamp(at, None, &template)?;
        try "to_char"(at: TimestampTz, template: Parsed<Template>, zone: InZone) -> Maybe<Text>
            = of_timestamp(at, Some(zone), &template)?;
        try "to_char"(span: Interval, template: Parsed<Template>) -> Maybe<Text> = of_interval(span).write(&template)?;
    }
}

/// The fields of a timestamp or an interval.
struct Moment {
    year: i64,
    month: i64,
    day: i64,
    time: i64,
    /// The calendar date, or `None` for an interval.
    date: Option<NaiveDate>,
    /// The zone and the instant, for a `timestamptz`.
    zone: Option<(Zone, i64)>,
}

fn of_timestamp(at: i64, zone: Option<Zone>, template: &Template) -> Result<Option<String>> {
    if !is_finite(at) {
        return Ok(None);
    }
    let local = zone.map_or(at, |zone| zone.to_local(at));
    let date = civil(local)?.date();
    let (year, month, day) = (without_zero(date.year()).abs(), date.month().into(), date.day().into());
    Moment { year, month, day, time: local.rem_euclid(DAY), date: Some(date), zone: zone.map(|zone| (zone, at)) }
        .write(template)
}

fn of_interval(span: Span) -> Moment {
    let (months, day, time) = parts(span);
    Moment { year: months / 12, month: months % 12, day, time, date: None, zone: None }
}

impl Moment {
    fn write(&self, template: &Template) -> Result<Option<String>> {
        let mut out = String::new();
        for item in template.0.iter() {
            match item {
                Item::Char { c, .. } => out.push(*c),
                Item::Field(field) => match self.number(field)? {
                    Some((number, width)) => {
                        let width =
                            if field.compact { 0 } else { width + usize::from(number < 0 && field.pattern != "DD") };
                        let digits = format!("{number:0width$}");
                        out += &digits;
                        out.extend(field.ordinal.map(|upper| ordinal_suffix(&digits, upper)));
                    }
                    None => out += &self.word(field)?,
                },
            }
        }
        Ok((!template.0.is_empty()).then_some(out))
    }

    fn date(&self) -> Result<NaiveDate> {
        self.date.ok_or_else(|| {
            error!(INVALID_DATETIME_FORMAT, "invalid format specification for an interval value")
                .hint("Intervals are not tied to specific calendar dates.")
        })
    }

    /// The value and usual width of a field that is a plain number.
    fn number(&self, field: &Field) -> Result<Option<(i64, usize)>> {
        let last_digits = |year: i64| match field.pattern.len() {
            4 => (year, 4),
            digits => (year % 10i64.pow(digits as u32), digits),
        };
        let day_of_year =
            || self.date.map_or((self.year * 12 + self.month) * DAYS_IN_MONTH + self.day, |date| date.ordinal().into());
        let iso_day = || self.date().map(|date| i64::from(date.weekday().number_from_monday()));
        Ok(Some(match field.pattern {
            "HH24" => (self.time / HOUR, 2),
            "HH" | "HH12" => (Some(self.time / HOUR % 12).filter(|hour| *hour != 0).unwrap_or(12), 2),
            "MI" => (self.time % HOUR / MINUTE, 2),
            "SS" => (self.time % MINUTE / SECOND, 2),
            "SSSS" | "SSSSS" => (self.time / SECOND, 0),
            "YYYY" | "YYY" | "YY" | "Y" => last_digits(self.year),
            "IYYY" | "IYY" | "IY" | "I" => last_digits(without_zero(self.date()?.iso_week().year()).abs()),
            "CC" => (self.date.map_or(self.year / 100, |date| era_ordinal(date.year(), 100)), 2),
            "Q" if self.month != 0 => ((self.month - 1) / 3 + 1, 0),
            "MM" => (self.month, 2),
            "WW" => ((day_of_year() - 1) / 7 + 1, 2),
            "IW" => (self.date()?.iso_week().week().into(), 2),
            "W" => ((self.day - 1) / 7 + 1, 0),
            "DDD" => (day_of_year(), 3),
            "IDDD" => (i64::from(self.date()?.iso_week().week0()) * 7 + iso_day()?, 3),
            "DD" => (self.day, 2),
            "D" => (iso_day()? % 7 + 1, 0),
            "ID" => (iso_day()?, 0),
            "J" => (i64::from(self.date()?.to_epoch_days()) + JULIAN_1970, 0),
            _ => return Ok(None),
        }))
    }

    fn word(&self, field: &Field) -> Result<String> {
        let padded =
            |word: &str, width: usize| format!("{:1$}", field.cased(word), if field.compact { 0 } else { width });
        let either = |first: bool, [a, b]: [&str; 2]| field.cased(if first { a } else { b });
        let fraction = |digits: u32| format!("{:01$}", self.time % SECOND / 10i64.pow(6 - digits), digits as usize);
        let month = || self.date().map(|date| MONTHS[date.month0() as usize]);
        let weekday = || self.date().map(|date| WEEKDAYS[date.weekday().num_days_from_sunday() as usize]);
        let morning = self.time / HOUR % 24 < 12;
        Ok(match field.pattern {
            "AM" | "PM" => either(morning, ["AM", "PM"]),
            "A.M." | "P.M." => either(morning, ["A.M.", "P.M."]),
            "AD" | "BC" => either(self.date()?.year() > 0, ["AD", "BC"]),
            "A.D." | "B.C." => either(self.date()?.year() > 0, ["A.D.", "B.C."]),
            "MONTH" | "Month" => padded(month()?, 9),
            "MON" | "Mon" => field.cased(&month()?[..3]),
            "DAY" | "Day" => padded(weekday()?, 9),
            "DY" | "Dy" => field.cased(&weekday()?[..3]),
            "RM" if self.month != 0 || self.year != 0 => {
                let month = match self.month {
                    0 if self.year < 0 => 1,
                    0 => 12,
                    month => month.rem_euclid(13),
                };
                padded(&roman(month as usize), 4)
            }
            "Y,YYY" => format!("{},{:03}", self.year / 1000, self.year % 1000),
            "MS" => fraction(3),
            "US" => fraction(6),
            "TZ" | "TZH" | "TZM" | "OF" => self.date().and_then(|_| self.zone_word(field))?,
            pattern => {
                pattern.strip_prefix("FF").and_then(|digits| digits.parse().ok()).map(fraction).unwrap_or_default()
            }
        })
    }

    fn zone_word(&self, field: &Field) -> Result<String> {
        let east = self.zone.map_or(0, |(zone, at)| zone.offset_at(at));
        let (sign, hours, minutes) = (if east < 0 { '-' } else { '+' }, east.abs() / 3600, east.abs() / 60 % 60);
        let width = if field.compact { 0 } else { 2 };
        Ok(match (field.pattern, self.zone) {
            ("TZH", _) => format!("{sign}{hours:02}"),
            ("TZM", _) => format!("{minutes:02}"),
            ("TZ", None) => String::new(),
            ("TZ", Some((Zone::Named(zone), at))) => {
                field.cased(&zone.offset_from_utc_datetime(&civil(at)?).to_string())
            }
            _ if minutes == 0 => format!("{sign}{hours:0width$}"),
            _ => format!("{sign}{hours:0width$}:{minutes:02}"),
        })
    }
}
