//! Time zones: a connection's `TimeZone`, and the zone in `AT TIME ZONE`.

use std::fmt;

use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zone {
    Named(chrono_tz::Tz),
    /// Seconds east of Greenwich.
    Fixed(i32),
}

impl Zone {
    pub const UTC: Self = Self::Named(chrono_tz::UTC);

    /// Reads a zone as `SET TimeZone` does: an IANA name in any letter case, hours east (`-8`),
    /// or a POSIX offset, whose sign is the other way round (`UTC+3`, `GMT-05:30`, `+05:30`).
    pub fn parse(name: &str) -> Result<Self> {
        todo!()
    }

    /// Seconds east of Greenwich at an instant, given in microseconds since 1970.
    pub fn offset_at(self, instant: i64) -> i32 {
        todo!()
    }

    /// The wall-clock time at an instant. Infinities stay as they are.
    pub fn to_local(self, instant: i64) -> i64 {
        todo!()
    }

    /// The instant of a wall-clock time, with PostgreSQL's choices in gaps and repeated hours.
    pub fn to_instant(self, local: i64) -> i64 {
        todo!()
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        todo!()
    }
}
