//! The session's time zone, learnt from the server.
//!
//! MySQL sends a `TIMESTAMP` as a wall-clock time without an offset, and often knows its zone only as
//! `SYSTEM`, with an abbreviation that several zones share. So the server is asked for its offset
//! once a week over all of the type's range, and each change is then narrowed down to the second.

use std::sync::Arc;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};

use super::{failure, values};
use crate::error;
use crate::error::Result;
use crate::source::pool::lost;
use crate::source::ttl_cache::TtlCache;
use crate::types::calendar::{DAY, SECOND};

/// The zones learnt so far, by the value of `time_zone`.
pub type Known = TtlCache<String, Arc<Offsets>>;

const WEEK: i64 = 7 * 24 * 3600;

/// A zone's UTC offsets, each with the instant at which it starts, in microseconds and in order. An empty list is UTC.
#[derive(Default)]
pub struct Offsets(Vec<(i64, i64)>);

impl Offsets {
    /// Asks the server for the offsets of the zone that the session is in.
    pub async fn learn(link: &mut Conn) -> Result<Self> {
        let first = numbers(link, &format!("SELECT {}", offset_at("0"))).await?.concat();
        let digit = (0..10).map(|digit| format!("SELECT {digit} AS n")).collect::<Vec<_>>().join(" UNION ALL ");
        let weeks = format!(
            "SELECT (a.n * 1000 + b.n * 100 + c.n * 10 + d.n) * {WEEK} AS t
             FROM ({digit}) a, ({digit}) b, ({digit}) c, ({digit}) d"
        );
        let (before, after) = (offset_at("t"), offset_at(&format!("t + {WEEK}")));
        let query = format!(
            "SELECT t, t + {WEEK}, {after} FROM ({weeks}) w WHERE t < 4294967296 AND {before} <> {after} ORDER BY t"
        );
        let rows = numbers(link, &query).await?;
        let mut changes: Vec<[i64; 3]> = rows.into_iter().filter_map(|row| row.try_into().ok()).collect();
        while changes.iter().any(|[low, high, _]| high - low > 1) {
            let middles: Vec<_> =
                changes.iter().map(|[low, high, _]| offset_at(&low.midpoint(*high).to_string())).collect();
            let found = numbers(link, &format!("SELECT {}", middles.join(", "))).await?.concat();
            if found.len() != changes.len() {
                return Err(lost("the server does not tell its time zone"));
            }
            for ([low, high, after], offset) in changes.iter_mut().zip(found) {
                let middle = low.midpoint(*high);
                *(if offset == *after { high } else { low }) = middle;
            }
        }
        let first = first.into_iter().map(|offset| (i64::MIN, offset * SECOND));
        Ok(Self(first.chain(changes.into_iter().map(|[_, start, offset]| (start * SECOND, offset * SECOND))).collect()))
    }

    pub fn changes(&self) -> bool {
        self.0.len() > 1
    }

    /// The instant at which clocks showed `wall`. Fails in the hour that they showed twice.
    pub fn instant(&self, wall: i64) -> Result<i64> {
        let candidates = [wall - self.at(wall - DAY), wall - self.at(wall + DAY)];
        match candidates.map(|instant| (instant + self.at(instant) == wall).then_some(instant)) {
            [Some(one), Some(other)] if one != other => {
                Err(error!(INVALID_DATETIME_FORMAT, "a TIMESTAMP falls in an hour that the source's time zone repeats")
                    .hint("Select UNIX_TIMESTAMP of the column in the OPENQUERY text, or use a four-part name."))
            }
            [one, other] => Ok(one.or(other).unwrap_or(candidates[0])),
        }
    }

    fn at(&self, instant: i64) -> i64 {
        let started = self.0.partition_point(|(start, _)| *start <= instant);
        self.0[..started].last().map_or(0, |(_, offset)| *offset)
    }
}

/// SQL for the seconds east of Greenwich at a Unix time. NULL past the server's range.
fn offset_at(seconds: &str) -> String {
    format!("TIMESTAMPDIFF(SECOND, '1970-01-01', FROM_UNIXTIME({seconds})) - ({seconds})")
}

async fn numbers(link: &mut Conn, query: &str) -> Result<Vec<Vec<i64>>> {
    let row =
        |row: Row| row.unwrap_raw().iter().flatten().filter_map(values::number).map(|number| number as i64).collect();
    link.query_map(query, row).await.map_err(failure)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::calendar::HOUR;

    #[test]
    fn a_wall_time_has_one_instant_except_in_the_repeated_hour() {
        let (spring, autumn) = (100 * DAY, 300 * DAY);
        let zone = Offsets(vec![(i64::MIN, HOUR), (spring, 2 * HOUR), (autumn, HOUR)]);
        for (instant, offset) in
            [(spring - 1, HOUR), (spring, 2 * HOUR), (autumn - HOUR - 1, 2 * HOUR), (autumn + HOUR, HOUR)]
        {
            assert_eq!(zone.instant(instant + offset).unwrap(), instant);
        }
        assert!(zone.instant(autumn + HOUR).is_err());
        assert_eq!(Offsets::default().instant(7).unwrap(), 7);
    }
}
