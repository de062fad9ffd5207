//! The units and fields that `extract`, `date_part` and `date_trunc` take by name.

use crate::error;
use crate::error::{Error, Result};
use crate::functions::rows::Parse;
use crate::functions::table::Param;
use crate::functions::{Coercion, Context, Typed};
use crate::types::SqlType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    Dow,
    IsoDow,
    Doy,
    IsoYear,
    Epoch,
    Julian,
    Timezone,
    TimezoneHour,
    TimezoneMinute,
}

/// The spellings of each unit. The first is the one that plans carry.
const SPELLINGS: &[(Unit, &[&str])] = &[
    (Unit::Microsecond, &["microsecond", "microseconds", "us", "usec", "usecs", "usecond", "useconds"]),
    (Unit::Millisecond, &["millisecond", "milliseconds", "ms", "msec", "msecs", "msecond", "mseconds"]),
    (Unit::Second, &["second", "seconds", "s", "sec", "secs"]),
    (Unit::Minute, &["minute", "minutes", "m", "min", "mins"]),
    (Unit::Hour, &["hour", "hours", "h", "hr", "hrs"]),
    (Unit::Day, &["day", "days", "d"]),
    (Unit::Week, &["week", "weeks", "w"]),
    (Unit::Month, &["month", "months", "mon", "mons"]),
    (Unit::Quarter, &["quarter", "qtr"]),
    (Unit::Year, &["year", "years", "y", "yr", "yrs"]),
    (Unit::Decade, &["decade", "decades", "dec", "decs"]),
    (Unit::Century, &["century", "centuries", "c", "cent"]),
    (Unit::Millennium, &["millennium", "millennia", "mil", "mils"]),
    (Unit::Dow, &["dow"]),
    (Unit::IsoDow, &["isodow"]),
    (Unit::Doy, &["doy"]),
    (Unit::IsoYear, &["isoyear"]),
    (Unit::Epoch, &["epoch"]),
    (Unit::Julian, &["julian", "j"]),
    (Unit::Timezone, &["timezone"]),
    (Unit::TimezoneHour, &["timezone_hour"]),
    (Unit::TimezoneMinute, &["timezone_minute"]),
];

impl Unit {
    fn name(self) -> &'static str {
        SPELLINGS.iter().find(|(unit, _)| *unit == self).map_or("", |(_, names)| names[0])
    }

    pub fn unsupported(self, ty: &SqlType) -> Error {
        error!(FEATURE_NOT_SUPPORTED, "unit \"{}\" not supported for type {ty}", self.name())
    }
}

impl Parse for Unit {
    fn parse(text: &str) -> Result<Self> {
        let found = SPELLINGS.iter().find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(text)));
        found.map(|(unit, _)| *unit).ok_or_else(|| {
            error!(INVALID_PARAMETER_VALUE, "unit \"{text}\" not recognized")
                .suggest(text, SPELLINGS.iter().map(|(_, names)| names[0]))
        })
    }

    fn param() -> Param {
        Param::Prepared(SqlType::Text, respelled)
    }
}

fn respelled(cx: &Context, unit: Typed) -> Result<Typed> {
    match unit.literal_text().map(Unit::parse) {
        Some(Ok(unit)) => Ok(Typed::text(unit.name())),
        _ => cx.cast(unit, &SqlType::Text, Coercion::Implicit),
    }
}
