//! Dates, timestamps and intervals as the numbers that they are held in, and their limits.

use chrono::{DateTime, NaiveDate, NaiveDateTime};
use datafusion::arrow::datatypes::IntervalMonthDayNano;

use crate::error;
use crate::error::{Error, Result};
use crate::types::calendar::{DATES, TIMESTAMPS};
pub use crate::types::calendar::{DAY, HOUR, MINUTE, SECOND};

pub type Span = IntervalMonthDayNano;

/// The length of a month, wherever months must be compared with days or split into them.
pub const DAYS_IN_MONTH: i64 = 30;

pub fn out_of_range(what: &str) -> Error {
    error!(DATETIME_FIELD_OVERFLOW, "{what} out of range")
}

pub fn is_finite(at: i64) -> bool {
    at != i64::MIN && at != i64::MAX
}

pub fn is_finite_date(day: i32) -> bool {
    day != i32::MIN && day != i32::MAX
}

pub fn checked_date(day: i64) -> Result<i32> {
    if DATES.contains(&day) { Ok(day as i32) } else { Err(out_of_range("date")) }
}

pub fn checked_timestamp(at: i128) -> Result<i64> {
    i64::try_from(at).ok().filter(|at| TIMESTAMPS.contains(at)).ok_or_else(|| out_of_range("timestamp"))
}

pub fn midnight(day: i32) -> Result<i64> {
    match day {
        i32::MIN => Ok(i64::MIN),
        i32::MAX => Ok(i64::MAX),
        _ => checked_timestamp(i128::from(day) * i128::from(DAY)),
    }
}

pub fn date_of(at: i64) -> i32 {
    match at {
        i64::MIN => i32::MIN,
        i64::MAX => i32::MAX,
        _ => at.div_euclid(DAY) as i32,
    }
}

pub fn time_of(at: i64) -> Option<i64> {
    is_finite(at).then(|| at.rem_euclid(DAY))
}

pub fn civil(at: i64) -> Result<NaiveDateTime> {
    DateTime::from_timestamp_micros(at).map(|at| at.naive_utc()).ok_or_else(|| out_of_range("timestamp"))
}

/// The timestamp `time` microseconds into a day, if there is such a day.
pub fn timestamp(day: Option<NaiveDate>, time: i64) -> Result<i64> {
    let day = day.ok_or_else(|| out_of_range("timestamp"))?.to_epoch_days();
    checked_timestamp(i128::from(day) * i128::from(DAY) + i128::from(time))
}

pub fn interval(months: i64, days: i64, micros: i64) -> Result<Span> {
    match (i32::try_from(months), i32::try_from(days), micros.checked_mul(1000)) {
        (Ok(months), Ok(days), Some(nanoseconds)) => Ok(Span::new(months, days, nanoseconds)),
        _ => Err(out_of_range("interval")),
    }
}

/// The part of an interval that is neither months nor days.
pub fn micros(interval: Span) -> i64 {
    interval.nanoseconds / 1000
}

/// Months, days and microseconds, with room for arithmetic.
pub fn parts(interval: Span) -> (i64, i64, i64) {
    (interval.months.into(), interval.days.into(), micros(interval))
}

/// The microseconds by which intervals are compared.
pub fn span(interval: Span) -> i128 {
    let (months, days, micros) = parts(interval);
    i128::from(months * DAYS_IN_MONTH + days) * i128::from(DAY) + i128::from(micros)
}
