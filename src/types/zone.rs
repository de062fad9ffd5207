//! Time zones: a connection's `TimeZone`, and the zone in `AT TIME ZONE`.

use std::fmt;

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};

use super::calendar::{self, Civil, DAY, SECOND};
use crate::error;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zone {
    Named(Tz),
    /// Seconds east of Greenwich.
    Fixed(i32),
}

/// The common abbreviations, in minutes east, with the meanings that PostgreSQL gives them.
#[rustfmt::skip]
const ABBREVIATIONS: &[(&str, i32)] = &[
    ("Z", 0), ("UTC", 0), ("GMT", 0), ("UT", 0), ("UCT", 0), ("ZULU", 0), ("WET", 0), ("BST", 60), ("CET", 60),
    ("MET", 60), ("WAT", 60), ("CEST", 120), ("MEST", 120), ("EET", 120), ("IST", 120), ("SAST", 120), ("EEST", 180),
    ("EAT", 180), ("IDT", 180), ("PKT", 300), ("ICT", 420), ("HKT", 480), ("AWST", 480), ("JST", 540), ("KST", 540),
    ("ACST", 570), ("AEST", 600), ("ACDT", 630), ("AEDT", 660), ("NZST", 720), ("NZDT", 780), ("NDT", -150),
    ("ADT", -180), ("BRT", -180), ("NST", -210), ("AST", -240), ("EDT", -240), ("EST", -300), ("CDT", -300),
    ("CST", -360), ("MDT", -360), ("MST", -420), ("PDT", -420), ("PST", -480), ("AKDT", -480), ("AKST", -540),
    ("HST", -600),
];

/// 2100-01-01, where chrono-tz's list of transitions ends.
const END_OF_RULES: i64 = 47_482 * DAY;

impl Zone {
    pub const UTC: Self = Self::Named(chrono_tz::UTC);

    /// Reads a zone as `SET TimeZone` does: an IANA name in any letter case, hours east (`-8`),
    /// or a POSIX offset, whose sign is the other way round (`UTC+3`, `GMT-05:30`, `+05:30`).
    pub fn parse(name: &str) -> Result<Self> {
        let hours = name.parse::<f64>().ok().filter(|hours| hours.abs() < 168.0);
        let east = hours.map(|hours| Self::Fixed((hours * 3600.0) as i32));
        east.or_else(|| Self::named(name)).or_else(|| Self::posix(name)).ok_or_else(|| not_recognized(name))
    }

    /// Reads a zone as `AT TIME ZONE` does: an abbreviation (`PST`), an IANA name or a POSIX offset.
    pub fn parse_in_value(name: &str) -> Result<Self> {
        let abbreviation = ABBREVIATIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let fixed = abbreviation.map(|(_, minutes)| Self::Fixed(minutes * 60));
        fixed.or_else(|| Self::named(name)).or_else(|| Self::posix(name)).ok_or_else(|| not_recognized(name))
    }

    fn named(name: &str) -> Option<Self> {
        let in_any_case = || TZ_VARIANTS.iter().copied().find(|zone| zone.name().eq_ignore_ascii_case(name));
        name.parse().ok().or_else(in_any_case).map(Self::Named)
    }

    fn posix(name: &str) -> Option<Self> {
        let west = match name.strip_prefix('<') {
            Some(quoted) => quoted.split_once('>')?.1,
            None => name.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
        };
        let mut parts = west.strip_prefix(['+', '-']).unwrap_or(west).split(':');
        let mut seconds = 0;
        for ((unit, limit), part) in [(3600, 168), (60, 60), (1, 60)].into_iter().zip(&mut parts) {
            seconds += unit * i32::from(part.parse::<u8>().ok().filter(|number| *number < limit)?);
        }
        parts.next().is_none().then_some(Self::Fixed(if west.starts_with('-') { seconds } else { -seconds }))
    }

    /// Seconds east of Greenwich at an instant, given in microseconds since 1970.
    pub fn offset_at(self, instant: i64) -> i32 {
        match self {
            Self::Fixed(east) => east,
            Self::Named(Tz::UTC) => 0,
            Self::Named(zone) => {
                let seconds = within_rules(instant).div_euclid(SECOND);
                let utc = DateTime::from_timestamp(seconds, 0).unwrap_or(DateTime::<chrono::Utc>::MIN_UTC);
                zone.offset_from_utc_datetime(&utc.naive_utc()).fix().local_minus_utc()
            }
        }
    }

    /// The wall-clock time at an instant. Infinities stay as they are.
    pub fn to_local(self, instant: i64) -> i64 {
        shift(instant, self.offset_at(instant))
    }

    /// The instant of a wall-clock time, with PostgreSQL's choices in gaps and repeated hours:
    /// the offset from before a gap, and the later of two equal hours.
    pub fn to_instant(self, local: i64) -> i64 {
        let after = self.offset_at(local.saturating_add(DAY));
        let holds = self.offset_at(shift(local, -after)) == after;
        shift(local, -if holds { after } else { self.offset_at(local.saturating_sub(DAY)) })
    }
}

/// Moves a finite time by some seconds. It stays finite, and an infinity stays as it is.
pub(super) fn shift(micros: i64, seconds: i32) -> i64 {
    match micros {
        i64::MIN | i64::MAX => micros,
        _ => micros.saturating_add(i64::from(seconds) * SECOND).clamp(i64::MIN + 1, i64::MAX - 1),
    }
}

/// Maps an instant into the years that chrono-tz lists. The last rules go on for ever, so a later instant takes the
/// offset of the same date and weekday in one of the last 28 years that are listed.
fn within_rules(instant: i64) -> i64 {
    if instant < END_OF_RULES {
        return instant;
    }
    let days = instant / DAY;
    let date = Civil::from_days(days);
    let twin = (2072..2100).filter_map(|year| Civil { year, ..date }.to_days()).find(|twin| (days - twin) % 7 == 0);
    twin.map_or(instant, |twin| twin * DAY + instant % DAY)
}

fn not_recognized(name: &str) -> Error {
    error!(INVALID_PARAMETER_VALUE, "time zone \"{name}\" not recognized")
        .suggest(name, TZ_VARIANTS.iter().map(|zone| zone.name()))
}

/// As `SHOW TimeZone` prints it, which `parse` reads back.
impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Named(zone) => f.write_str(zone.name()),
            Self::Fixed(east) => {
                let mut offset = Vec::new();
                calendar::write_offset(east, &mut offset);
                let offset = String::from_utf8_lossy(&offset);
                write!(f, "<{offset}>{}{}", if east < 0 { '+' } else { '-' }, &offset[1..])
            }
        }
    }
}
