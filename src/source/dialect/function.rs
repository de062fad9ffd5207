//! The functions that a source may be asked for. Each has PostgreSQL's meaning.

use crate::types::{SqlType, Zone};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function<'a> {
    /// One of PostgreSQL's own functions or operators, for a source that has them all.
    Named {
        name: &'static str,
        signature: &'a [SqlType],
    },
    Cast,
    /// `+`, `-` or `*`.
    Arithmetic(&'static str),
    /// Of integers, towards zero.
    Divide,
    /// Of integers, with the dividend's sign.
    Remainder,
    Abs,
    /// Of a decimal, to a number of places, with halves away from zero.
    Round(u8),
    Floor,
    Ceiling,
    Concat,
    /// In code points.
    Length,
    /// `length` code points, or all, from the one numbered `start`, which is at least 1.
    Substring {
        start: u32,
        length: Option<u32>,
    },
    /// Of spaces.
    Trim {
        leading: bool,
        trailing: bool,
    },
    /// A whole number that is not negative, as text with leading zeros.
    ZeroPad(u8),
    /// Lower case for the ASCII letters other than `I`. Other letters may become any letter.
    RoughLower,
    /// Of a `timestamp`.
    Truncate(Unit),
    /// Of a `date` or a `timestamp`.
    Extract(Field),
    /// One date less another.
    DaysBetween,
    /// From `timestamptz` to `timestamp`.
    ToLocal(Zone),
    /// From `timestamp` to `timestamptz`.
    ToInstant(Zone),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    /// From Monday.
    Week,
    Month,
    Quarter,
    Year,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Year,
    Quarter,
    Month,
    IsoWeek,
    Day,
    DayOfYear,
    /// Sunday is 0.
    DayOfWeek,
    Hour,
    Minute,
    WholeSecond,
}
