//! When a table is next loaded: by its interval or cron line, or sooner after a failure.
//!
//! Times are microseconds since 1970.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use chrono::{DateTime, FixedOffset, TimeZone, Utc};
use croner::Cron;

use crate::types::{Zone, now, parse_duration};

/// The backoff between retries. Jitter can double a delay, so the first retry comes within a second and none waits over
/// 64 seconds.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(32))
    .with_jitter()
    .without_max_times();

/// The longest duration accepted: a hundred years, which keeps every sum of times in range.
const LONGEST: Duration = Duration::from_secs(36_525 * 86_400);

#[derive(Clone, Debug)]
pub enum Schedule {
    Manual,
    Every(Duration),
    Cron(Box<Cron>),
}

impl Schedule {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("manual") {
            return Ok(Self::Manual);
        }
        let interval = parse_interval(text).ok().filter(|interval| !interval.is_zero());
        let cron = || text.parse().ok().filter(|cron| next_occurrence(cron, now(), Utc).is_some());
        interval.map(Self::Every).or_else(|| cron().map(|cron| Self::Cron(Box::new(cron)))).ok_or_else(|| {
            "Give an interval above zero such as '30s', a cron line such as '0 3 * * *', or 'manual'.".into()
        })
    }

    /// How long after a load that began at `last` the `count`th one is due.
    pub fn time_of(&self, count: usize, last: i64, zone: Zone) -> Option<Duration> {
        let due = (0..count).try_fold(last, |last, _| self.next_after(last, zone))?;
        Some(Duration::from_micros(due.saturating_sub(last).unsigned_abs()))
    }

    /// When a load is due if the last began at `last`. A cron line is read in `zone`.
    fn next_after(&self, last: i64, zone: Zone) -> Option<i64> {
        match (self, zone) {
            (Self::Manual, _) => None,
            (Self::Every(interval), _) => Some(last.saturating_add(micros(*interval))),
            (Self::Cron(cron), Zone::Named(zone) | Zone::Standard(zone)) => next_occurrence(cron, last, zone),
            (Self::Cron(cron), Zone::Fixed(east)) => next_occurrence(cron, last, FixedOffset::east_opt(east)?),
        }
    }
}

fn next_occurrence(cron: &Cron, last: i64, zone: impl TimeZone) -> Option<i64> {
    let last = DateTime::from_timestamp(last.div_euclid(1_000_000), 0)?.with_timezone(&zone);
    cron.find_next_occurrence(&last, false).ok().map(|next| next.timestamp_micros())
}

/// When a table's next refresh, or its next verification, is due.
pub struct Timer {
    pub due: Option<i64>,
    retries: ExponentialBackoff,
}

impl Timer {
    pub fn at(due: Option<i64>) -> Self {
        Self { due, retries: RETRIES.build() }
    }

    pub fn after(last: i64, schedule: &Schedule, zone: Zone) -> Self {
        // If the clock has been set back, the last load must not seem to be in the future.
        Self::at(schedule.next_after(last.min(now()), zone))
    }

    /// Postpones the next attempt, with exponential backoff. A load that is not scheduled is not retried.
    pub fn back_off(&mut self) {
        self.due = self.due.and(self.retries.next()).map(|delay| now() + micros(delay));
    }
}

pub fn parse_interval(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text, None).filter(|duration| *duration <= LONGEST);
    duration.ok_or_else(|| "Give an interval such as '30s', '5 minutes' or '1h 30m'.".into())
}

pub fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instant(text: &str) -> i64 {
        DateTime::parse_from_rfc3339(text).unwrap().timestamp_micros()
    }

    #[test]
    fn a_cron_line_is_read_in_the_tables_zone() {
        let nightly = Schedule::parse("30 2 * * *").unwrap();
        let next = |zone| nightly.next_after(instant("2025-01-10T02:30:00.5Z"), zone);
        assert_eq!(next(Zone::UTC), Some(instant("2025-01-11T02:30:00Z")));
        assert_eq!(next(Zone::Named(chrono_tz::America::New_York)), Some(instant("2025-01-10T07:30:00Z")));
    }

    #[test]
    fn retries_double_with_jitter_up_to_64_seconds() {
        let delays: Vec<f64> = RETRIES.build().take(40).map(|delay| delay.as_secs_f64()).collect();
        for (attempt, delay) in (0..).zip(&delays) {
            let most = 2_f64.powi(attempt).min(64.0);
            assert!((most / 2.0..=most).contains(delay), "attempt {attempt} waits {delay} s");
        }
        assert_ne!(delays[38], delays[39]);
    }
}
