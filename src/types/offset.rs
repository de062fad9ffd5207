//! T-SQL's `datetimeoffset`: a time with the offset that it was given. It is held as text that a `timestamptz` reads.

use super::calendar::{self, SECOND};
use super::{DateOrder, SqlType, Zone, datetime};
use crate::error::Result;

#[derive(Clone, Copy)]
pub struct OffsetTime {
    /// The clock's reading, in microseconds since 1970.
    pub local: i64,
    /// In seconds.
    pub east: i32,
}

impl OffsetTime {
    pub fn in_zone(instant: i64, zone: Zone) -> Self {
        Self { local: zone.to_local(instant), east: zone.offset_at(instant) }
    }

    /// Reads the input form of a `timestamptz`.
    pub fn parse(text: &str, zone: Zone, order: DateOrder) -> Result<Self> {
        let local = datetime::parse_timestamp(text, &SqlType::Timestamp, zone, order)?;
        let instant = datetime::parse_timestamp(text, &SqlType::TimestampTz, zone, order)?;
        Ok(Self { local, east: (local.saturating_sub(instant) / SECOND) as i32 })
    }

    /// Reads what [`Self::to_text`] wrote.
    pub fn held(text: &str) -> Result<Self> {
        Self::parse(text, Zone::UTC, DateOrder::Mdy)
    }

    pub fn instant(self) -> i64 {
        self.local.saturating_sub(i64::from(self.east) * SECOND)
    }

    pub fn to_text(self) -> String {
        let mut text = Vec::new();
        calendar::write_timestamp(self.local, Some(self.east), &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }
}
