//! Bucketing and rounding: `date_trunc`, `date_bin`, and the precision of `timestamp(p)`.

use chrono::{Datelike, NaiveDate};

use super::calendar::{
    DAY, HOUR, MINUTE, SECOND, Span, checked_timestamp, civil, interval, is_finite, parts, span, timestamp,
};
use super::unit::Unit;
use crate::bail;
use crate::error::Result;
use crate::functions::rows::{InZone, Int4, Interval, Parsed, Time, Timestamp, TimestampTz};
use crate::functions::table::Table;
use crate::types::calendar::MICROS_TO_2000;
use crate::types::{SqlType, Zone};

pub fn define(table: &mut Table) {
    functions! { table;
        try "date_trunc"(unit: Parsed<Unit>, at: Timestamp) -> Timestamp = truncate(unit, at)?;
        try "date_trunc"(unit: Parsed<Unit>, at: TimestampTz, zone: InZone) -> TimestampTz
            = truncate_in(unit, at, zone)?;
        try "date_trunc"(unit: Parsed<Unit>, at: TimestampTz, zone: Parsed<Zone>) -> TimestampTz
            = truncate_in(unit, at, zone)?;
        try "date_trunc"(unit: Parsed<Unit>, span: Interval) -> Interval = truncate_interval(unit, span)?;
        try "date_bin"(stride: Interval, at: Timestamp, origin: Timestamp) -> Timestamp = bin(stride, at, origin)?;
        try "date_bin"(stride: Interval, at: TimestampTz, origin: TimestampTz) -> TimestampTz
            = bin(stride, at, origin)?;
        fn "round_fraction"(time: Time, digits: Int4) -> Time = round(time, digits);
        fn "round_fraction"(at: Timestamp, digits: Int4) -> Timestamp = round_timestamp(at, digits);
        fn "round_fraction"(at: TimestampTz, digits: Int4) -> TimestampTz = round_timestamp(at, digits);
        try "round_fraction"(span: Interval, digits: Int4) -> Interval = {
            let (months, days, time) = parts(span);
            interval(months, days, round(time, digits))?
        };
    }
}

fn fixed_length(unit: Unit) -> Option<i64> {
    Some(match unit {
        Unit::Microsecond => 1,
        Unit::Millisecond => 1000,
        Unit::Second => SECOND,
        Unit::Minute => MINUTE,
        Unit::Hour => HOUR,
        Unit::Day => DAY,
        _ => return None,
    })
}

/// The error for a field that is no length of time.
fn not_a_length(unit: Unit, ty: &SqlType) -> crate::error::Error {
    let error = unit.unsupported(ty);
    if unit >= Unit::Timezone || unit == Unit::Week {
        return error;
    }
    crate::error!(INVALID_PARAMETER_VALUE, "{error}")
}

fn truncate(unit: Unit, at: i64) -> Result<i64> {
    if !is_finite(at) {
        return Ok(at);
    }
    if let Some(length) = fixed_length(unit) {
        return Ok(at - at.rem_euclid(length));
    }
    let date = civil(at)?.date();
    let first_year = |length: i32| (date.year() - 1).div_euclid(length) * length + 1;
    let (year, month) = match unit {
        Unit::Week => return timestamp(Some(date), -i64::from(date.weekday().num_days_from_monday()) * DAY),
        Unit::Month => (date.year(), date.month()),
        Unit::Quarter => (date.year(), date.month0() / 3 * 3 + 1),
        Unit::Year => (date.year(), 1),
        Unit::Decade => (date.year().div_euclid(10) * 10, 1),
        Unit::Century => (first_year(100), 1),
        Unit::Millennium => (first_year(1000), 1),
        _ => return Err(not_a_length(unit, &SqlType::Timestamp)),
    };
    timestamp(NaiveDate::from_ymd_opt(year, month, 1), 0)
}

/// Truncates an instant in a zone. Units shorter than a day keep the offset, so that a repeated hour stays two buckets.
fn truncate_in(unit: Unit, at: i64, zone: Zone) -> Result<i64> {
    let local = zone.to_local(at);
    let start = truncate(unit, local)?;
    Ok(if unit < Unit::Day { at - (local - start) } else { zone.to_instant(start) })
}

fn truncate_interval(unit: Unit, span: Span) -> Result<Span> {
    let (months, days, time) = parts(span);
    let length = match (unit, fixed_length(unit)) {
        (Unit::Day, _) => return interval(months, days, 0),
        (_, Some(length)) => return interval(months, days, time - time % length),
        (Unit::Month, _) => 1,
        (Unit::Quarter, _) => 3,
        (Unit::Year, _) => 12,
        (Unit::Decade, _) => 120,
        (Unit::Century, _) => 1200,
        (Unit::Millennium, _) => 12_000,
        _ => return Err(not_a_length(unit, &SqlType::Interval)),
    };
    interval(months - months % length, 0, 0)
}

fn bin(stride: Span, at: i64, origin: i64) -> Result<i64> {
    match span(stride) {
        _ if !is_finite(at) => Ok(at),
        _ if !is_finite(origin) => bail!(DATETIME_FIELD_OVERFLOW, "origin out of range"),
        _ if stride.months != 0 => {
            bail!(FEATURE_NOT_SUPPORTED, "timestamps cannot be binned into intervals containing months or years")
        }
        ..=0 => bail!(DATETIME_FIELD_OVERFLOW, "stride must be greater than zero"),
        length => checked_timestamp(i128::from(at) - (i128::from(at) - i128::from(origin)).rem_euclid(length)),
    }
}

fn round(micros: i64, digits: i32) -> i64 {
    let unit = 10i64.pow(6 - digits.clamp(0, 6) as u32);
    micros.saturating_add(micros.signum() * (unit / 2)) / unit * unit
}

/// Rounds a timestamp's fraction of a second. A half goes away from the year 2000, from which PostgreSQL counts.
fn round_timestamp(at: i64, digits: i32) -> i64 {
    if is_finite(at) { round(at - MICROS_TO_2000, digits).saturating_add(MICROS_TO_2000) } else { at }
}
