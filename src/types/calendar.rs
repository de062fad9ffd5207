//! The Gregorian calendar over PostgreSQL's whole range, and dates and times in ISO style.
//!
//! chrono stops at the year 262,143 and PostgreSQL's dates do not, so a day is first moved into
//! chrono's range by whole 400-year cycles, after which the calendar repeats.

use chrono::{Datelike, NaiveDate};

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// PostgreSQL's binary forms count from 2000, and Arrow from 1970.
pub const DAYS_TO_2000: i32 = 10_957;
pub const MICROS_TO_2000: i64 = DAYS_TO_2000 as i64 * DAY;

/// From 4714-11-24 BC to 5874897-12-31, in days since 1970.
pub const DATES: std::ops::RangeInclusive<i64> = -2_440_588..=2_145_042_905;
/// The finite timestamps.
pub const TIMESTAMPS: std::ops::Range<i64> = *DATES.start() * DAY..i64::MAX;

const CYCLE_DAYS: i64 = 146_097;
const CYCLE_YEARS: i64 = 400;

/// A day by the calendar. Year 0 is 1 BC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: i64,
    pub month: u32,
    pub day: u32,
}

impl Civil {
    pub fn from_days(days: i64) -> Self {
        let date = NaiveDate::from_epoch_days(days.rem_euclid(CYCLE_DAYS) as i32).unwrap_or_default();
        let year = i64::from(date.year()) + days.div_euclid(CYCLE_DAYS) * CYCLE_YEARS;
        Self { year, month: date.month(), day: date.day() }
    }

    /// Days since 1970, or `None` if there is no such day.
    pub fn to_days(self) -> Option<i64> {
        let date = NaiveDate::from_ymd_opt(self.year.rem_euclid(CYCLE_YEARS) as i32, self.month, self.day)?;
        self.year.div_euclid(CYCLE_YEARS).checked_mul(CYCLE_DAYS)?.checked_add(date.to_epoch_days().into())
    }
}

pub(super) fn write_date(days: i32, out: &mut Vec<u8>) {
    match days {
        i32::MAX => out.extend(b"infinity"),
        i32::MIN => out.extend(b"-infinity"),
        _ => {
            let era = write_day(days.into(), out);
            out.extend(era);
        }
    }
}

/// Writes a wall-clock time, with its offset in seconds east if it has one.
pub(super) fn write_timestamp(local: i64, offset: Option<i32>, out: &mut Vec<u8>) {
    match local {
        i64::MAX => out.extend(b"infinity"),
        i64::MIN => out.extend(b"-infinity"),
        _ => {
            let era = write_day(local.div_euclid(DAY), out);
            out.push(b' ');
            write_time(local.rem_euclid(DAY).unsigned_abs(), out);
            if let Some(offset) = offset {
                write_offset(offset, out);
            }
            out.extend(era);
        }
    }
}

/// Writes `hh:mm:ss`, and as much of a fraction as is not zero. There may be more than 24 hours.
pub(super) fn write_time(micros: u64, out: &mut Vec<u8>) {
    let (seconds, fraction) = (micros / SECOND as u64, micros % SECOND as u64);
    write_padded::<2>(seconds / 3600, out);
    write_pair(b':', seconds / 60 % 60, out);
    write_pair(b':', seconds % 60, out);
    if fraction != 0 {
        out.push(b'.');
        write_padded::<6>(fraction, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

pub(super) fn write_offset(east: i32, out: &mut Vec<u8>) {
    let seconds = u64::from(east.unsigned_abs());
    out.push(if east < 0 { b'-' } else { b'+' });
    write_padded::<2>(seconds / 3600, out);
    if seconds % 3600 != 0 {
        write_pair(b':', seconds / 60 % 60, out);
    }
    if seconds % 60 != 0 {
        write_pair(b':', seconds % 60, out);
    }
}

/// Writes a date, and returns the era's suffix, which goes after any time of day.
fn write_day(days: i64, out: &mut Vec<u8>) -> &'static [u8] {
    let Civil { year, month, day } = Civil::from_days(days);
    write_padded::<4>(if year > 0 { year } else { 1 - year }.unsigned_abs(), out);
    write_pair(b'-', month.into(), out);
    write_pair(b'-', day.into(), out);
    if year > 0 { b"" } else { b" BC" }
}

fn write_pair(separator: u8, below_100: u64, out: &mut Vec<u8>) {
    out.extend([separator, b'0' + (below_100 / 10) as u8, b'0' + (below_100 % 10) as u8]);
}

/// Writes at least `WIDTH` digits.
pub(super) fn write_padded<const WIDTH: usize>(mut number: u64, out: &mut Vec<u8>) {
    let mut last = [0; WIDTH];
    for digit in last.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    if number > 0 {
        super::number::write_int(number, out);
    }
    out.extend_from_slice(&last);
}
