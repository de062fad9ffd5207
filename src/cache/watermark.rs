//! The incremental column, and the watermark: the value up to which all changes are known to have been read.
//!
//! The watermark is the greatest value of the incremental column, among the rows read, that is within the clock bounds.
//! Those are taken from the source before the rows, and keep a row from the future from carrying the watermark past
//! changes that are yet to come. A delta reads from the watermark minus the overlap, and so sees ties and late commits.

use std::cmp::Reverse;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::scalar::ScalarValue;

use super::lineage::{Input, Lineage};
use super::options::Overlap;
use super::schedule::micros;
use crate::catalog::{Checkpoint, Origin};
use crate::error;
use crate::error::Result;
use crate::query::pushdown::{RemoteRelation, RemoteRows};
use crate::source::Clock;
use crate::types::{Column, SqlType, Value, Zone, now};

const MINUTE: i64 = 60_000_000;
const DAY: i64 = 1440 * MINUTE;

/// The year 1900, in days since 1970. Earlier values stand for "never", and not every source accepts them.
const FIRST_DAY: i64 = -25_567;

/// The size of a large overlap: with this many rows, comparing checksums is cheaper than reading them again.
const LARGE_OVERLAP_ROWS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Integer,
    Date,
    Timestamp,
    TimestampTz,
    RowVersion,
}

#[derive(Clone, Copy, Debug)]
pub struct IncrementalColumn {
    pub column: usize,
    pub kind: Kind,
    overlap: Option<i64>,
}

/// What the source's clocks said before a load read any row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClockBounds {
    /// No change that starts from now on gets an incremental value below this.
    pub low: i64,
    /// No change gets a value above this just now. It differs from `low` if the column may hold local time or UTC.
    pub high: i64,
    /// See [`Checkpoint::clock_lag`].
    lag: i64,
}

impl ClockBounds {
    pub const NONE: Self = Self { low: i64::MAX, high: i64::MAX, lag: 0 };

    /// The bounds for a column that follows no clock, given the greatest value that the source had.
    pub fn at(value: i64) -> Self {
        Self { low: value, high: value, lag: 0 }
    }
}

impl IncrementalColumn {
    pub fn new(position: usize, column: &Column, origin: Option<&Origin>, overlap: Overlap) -> Result<Self> {
        let kind = Kind::of(column, origin)?;
        let (suited, wanted) = match kind {
            Kind::Integer | Kind::RowVersion => (overlap.count, "a number, such as '1000'"),
            _ => (overlap.time.map(|time| kind.span(micros(time))), "an interval, such as '5m'"),
        };
        if overlap.own && suited.is_none() {
            return Err(error!(INVALID_PARAMETER_VALUE, "option \"overlap\" does not suit column \"{}\"", column.name)
                .hint(format!("For an incremental key of type {}, give {wanted}.", column.ty)));
        }
        Ok(Self { column: position, kind, overlap: suited })
    }

    /// Reads the clock bounds from the table that the incremental column comes from, or from every table if the column
    /// is computed.
    pub async fn clock_bounds(&self, lineage: &Lineage) -> Result<ClockBounds> {
        let trace = lineage.traces[self.column];
        let mut all = Vec::new();
        for (number, input) in lineage.inputs.iter().enumerate() {
            all.push(match input {
                _ if trace.is_some_and(|trace| trace.input != number) => continue,
                Input::Cache(metadata) => match &metadata.checkpoint {
                    Some(mark) if trace.is_some_and(|trace| trace.column == mark.column) => ClockBounds {
                        low: mark.watermark.unwrap_or(i64::MIN),
                        high: mark.newest.unwrap_or(i64::MIN),
                        lag: mark.clock_lag,
                    },
                    _ => self.kind.clock_bounds(&utc_clock(metadata.read_at)),
                },
                Input::Remote(_) if self.kind == Kind::Integer => ClockBounds::NONE,
                // Each database counts its own rowversions.
                Input::Remote(remote) if self.kind == Kind::RowVersion => {
                    match lineage.remote_column(self.column).and_then(|(_, column)| column.counted_in.as_deref()) {
                        Some(database) => self.kind.clock_bounds(&remote.server.clock(Some(database)).await?),
                        None => ClockBounds::NONE,
                    }
                }
                Input::Remote(remote) => self.kind.clock_bounds(&remote.server.clock(database_of(remote)).await?),
                Input::Other => self.kind.clock_bounds(&utc_clock(now())),
            });
        }
        let widen = |a: ClockBounds, b: ClockBounds| ClockBounds {
            low: a.low.min(b.low),
            high: a.high.max(b.high),
            lag: a.lag.max(b.lag),
        };
        Ok(all.into_iter().reduce(widen).unwrap_or_else(|| self.kind.clock_bounds(&utc_clock(now()))))
    }

    /// The least incremental value that a delta from this watermark reads, or `None` if the delta must read all rows.
    pub fn lower_bound(&self, watermark: Option<i64>, clock_bounds: &ClockBounds) -> Option<i64> {
        let default = match self.kind {
            // `MIN_ACTIVE_ROWVERSION()` has already held the watermark below every open transaction.
            Kind::RowVersion if *clock_bounds != ClockBounds::NONE => 0,
            Kind::Integer | Kind::RowVersion => 1000,
            Kind::Date | Kind::Timestamp | Kind::TimestampTz => self.kind.span(MINUTE),
        };
        Some(watermark?.saturating_sub(self.overlap.unwrap_or(default))).filter(|bound| *bound >= self.kind.least())
    }

    /// The incremental value up to which rows count as just changed. Rows past it are from the future.
    pub fn horizon(&self, clock_bounds: &ClockBounds) -> Option<i64> {
        let is_time = !matches!(self.kind, Kind::Integer | Kind::RowVersion);
        is_time.then(|| clock_bounds.high.max(self.kind.least()).saturating_add(self.kind.span(60 * MINUTE)))
    }
}

impl Kind {
    pub fn of(column: &Column, origin: Option<&Origin>) -> Result<Self> {
        let is_rowversion = origin.is_some_and(|origin| ["rowversion", "timestamp"].contains(&&*origin.native_type));
        Ok(match &column.ty {
            SqlType::Int2 | SqlType::Int4 | SqlType::Int8 => Self::Integer,
            SqlType::Numeric(numeric) if numeric.scale == 0 => Self::Integer,
            SqlType::Date => Self::Date,
            SqlType::Timestamp => Self::Timestamp,
            SqlType::TimestampTz => Self::TimestampTz,
            SqlType::Bytea if is_rowversion => Self::RowVersion,
            other => {
                return Err(error!(DATATYPE_MISMATCH, "incremental_key column \"{}\" is of type {other}", column.name)
                    .hint("It must be a timestamp, date, integer or rowversion column."));
            }
        })
    }

    /// Converts incremental values to integers. A value that has no integer form counts as NULL.
    pub fn numbers(self, values: &ArrayRef) -> Result<Int64Array> {
        if let Some(versions) = values.as_binary_opt::<i32>() {
            let number = |bytes: &[u8]| i64::try_from(u64::from_be_bytes(bytes.try_into().ok()?)).ok();
            return Ok(versions.iter().map(|bytes| number(bytes?)).collect());
        }
        Ok(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
    }

    pub fn value(self, number: i64) -> Value {
        let (ty, scalar) = match self {
            Self::Integer => return Value::int(number),
            Self::Date => {
                (SqlType::Date, ScalarValue::Date32(Some(number.clamp(i32::MIN.into(), i32::MAX.into()) as i32)))
            }
            Self::Timestamp => (SqlType::Timestamp, ScalarValue::TimestampMicrosecond(Some(number), None)),
            Self::TimestampTz => {
                (SqlType::TimestampTz, ScalarValue::TimestampMicrosecond(Some(number), Some("+00:00".into())))
            }
            Self::RowVersion => (SqlType::Bytea, ScalarValue::Binary(Some(number.to_be_bytes().into()))),
        };
        Value { ty, scalar }
    }

    pub fn text(self, number: i64) -> Option<String> {
        self.value(number).to_text(Zone::UTC)
    }

    /// The least value that can be a watermark.
    fn least(self) -> i64 {
        match self {
            Self::Integer => i64::MIN + 1,
            Self::Date => FIRST_DAY,
            Self::Timestamp | Self::TimestampTz => FIRST_DAY * DAY,
            Self::RowVersion => 0,
        }
    }

    /// Converts a length of time to the column's unit, rounding up.
    fn span(self, micros: i64) -> i64 {
        if self == Self::Date { (micros + DAY - 1).div_euclid(DAY) } else { micros }
    }

    fn clock_bounds(self, clock: &Clock) -> ClockBounds {
        // Nothing says whether writers fill a column without a zone from their own clock or from UTC.
        let (low, high) = (clock.utc.min(clock.local), clock.utc.max(clock.local));
        // In whole minutes, in case a source reads its two clocks a moment apart.
        let lag = (clock.utc - low + MINUTE / 2) / MINUTE * MINUTE;
        let committed = clock.min_active_rowversion.and_then(|active| i64::try_from(active).ok());
        match (self, committed) {
            (Self::Integer, _) | (Self::RowVersion, None) => ClockBounds::NONE,
            (Self::RowVersion, Some(active)) => ClockBounds { low: active - 1, high: active - 1, lag: 0 },
            (Self::Date, _) => ClockBounds { low: low.div_euclid(DAY), high: high.div_euclid(DAY), lag: 0 },
            (Self::Timestamp, _) => ClockBounds { low, high, lag },
            (Self::TimestampTz, _) => ClockBounds { low: clock.utc, high: clock.utc, lag: 0 },
        }
    }
}

fn utc_clock(utc: i64) -> Clock {
    Clock { utc, local: utc, min_active_rowversion: None }
}

/// The database that the login is sure to reach.
fn database_of(remote: &RemoteRelation) -> Option<&str> {
    let RemoteRows::Table(table) = &remote.rows else { return None };
    table.database.as_deref()
}

/// Tracks the incremental values of the rows that a load reads, and reduces them to the next checkpoint.
pub struct WatermarkTracker {
    pub incremental: IncrementalColumn,
    pub clock_bounds: ClockBounds,
    pub watermark: Option<i64>,
    pub newest: Option<i64>,
    /// The greatest values up to the low clock bound that the next delta may read again: `LARGE_OVERLAP_ROWS` at most.
    greatest: Vec<i64>,
    /// How many rows the next delta reads again wherever the watermark ends up.
    always_met: usize,
}

impl WatermarkTracker {
    /// Starts where the last load ended, or earlier by as much as the source's clock was set back.
    pub fn new(incremental: IncrementalColumn, clock_bounds: ClockBounds, last: Option<&Checkpoint>) -> Self {
        let set_back = last.map_or(0, |last| clock_bounds.lag - last.clock_lag).max(0);
        let resume = |mark: i64, cap: i64| {
            Some(mark.saturating_sub(set_back).min(cap)).filter(|m| *m >= incremental.kind.least())
        };
        Self {
            incremental,
            clock_bounds,
            watermark: last.and_then(|last| resume(last.watermark?, clock_bounds.low)),
            newest: last.and_then(|last| resume(last.newest?, clock_bounds.high)),
            greatest: Vec::new(),
            always_met: 0,
        }
    }

    pub fn observe(&mut self, values: &ArrayRef) -> Result<()> {
        let numbers = self.incremental.kind.numbers(values)?;
        let known: Vec<i64> = match numbers.null_count() {
            0 => numbers.values().to_vec(),
            _ => numbers.iter().flatten().collect(),
        };
        let ClockBounds { low, high, .. } = self.clock_bounds;
        for cap in [low, high] {
            known.iter().copied().filter(|value| *value <= cap).max().inspect(|value| self.advance(*value));
        }
        self.always_met += numbers.null_count() + known.iter().filter(|value| **value > low).count();
        // The lower bound only rises, so a value that is below it now no longer matters.
        let window = self.lower_bound().unwrap_or(i64::MIN)..=low;
        self.greatest.extend(known.into_iter().filter(|value| window.contains(value)));
        if self.greatest.len() > LARGE_OVERLAP_ROWS {
            self.greatest.select_nth_unstable_by_key(LARGE_OVERLAP_ROWS, |value| Reverse(*value));
            self.greatest.truncate(LARGE_OVERLAP_ROWS);
        }
        Ok(())
    }

    /// Advances the watermark to a value that some row at the source has, if the value is within the clock bounds.
    pub fn advance(&mut self, value: i64) {
        let usable = |cap: i64| (self.incremental.kind.least()..=cap).contains(&value).then_some(value);
        (self.watermark, self.newest) =
            (self.watermark.max(usable(self.clock_bounds.low)), self.newest.max(usable(self.clock_bounds.high)));
    }

    /// Counts rows of the overlap that were compared and not read.
    pub fn skip(&mut self, rows: usize) {
        self.always_met += rows;
    }

    pub fn lower_bound(&self) -> Option<i64> {
        self.incremental.lower_bound(self.watermark, &self.clock_bounds)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let lower = self.lower_bound().unwrap_or(i64::MIN);
        let met_again = self.greatest.iter().filter(|value| **value >= lower).count() + self.always_met;
        Checkpoint {
            column: self.incremental.column,
            watermark: self.watermark,
            newest: self.newest,
            clock_lag: self.clock_bounds.lag,
            large_overlap: met_again >= LARGE_OVERLAP_ROWS,
            ..Checkpoint::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    const HOUR: i64 = 60 * MINUTE;
    const TIMES: IncrementalColumn = IncrementalColumn { column: 0, kind: Kind::Timestamp, overlap: None };

    fn load(utc: i64, offset: i64, last: Option<&Checkpoint>, values: &[Option<i64>]) -> (Option<i64>, Checkpoint) {
        let clock_bounds = TIMES.kind.clock_bounds(&Clock { utc, local: utc + offset, min_active_rowversion: None });
        let mut tracker = WatermarkTracker::new(TIMES, clock_bounds, last);
        let read_from = tracker.lower_bound();
        tracker.observe(&(Arc::new(Int64Array::from(values.to_vec())) as ArrayRef)).unwrap();
        (read_from, tracker.checkpoint())
    }

    #[test]
    fn the_watermark_stays_below_both_of_the_sources_clocks() {
        let values = [Some(9 * HOUR), Some(12 * HOUR), Some(99 * HOUR), Some(i64::MIN), None];
        let (_, east) = load(10 * HOUR, 3 * HOUR, None, &values);
        assert_eq!((east.watermark, east.newest), (Some(9 * HOUR), Some(12 * HOUR)));
        let (_, west) = load(13 * HOUR, -3 * HOUR, None, &values);
        assert_eq!(west.watermark, Some(9 * HOUR));
    }

    #[test]
    fn the_hour_that_repeats_when_summer_time_ends_is_read_again() {
        let (_, checksummer) = load(6 * HOUR - MINUTE, -4 * HOUR, None, &[Some(2 * HOUR - MINUTE)]);
        let (read_from, _) = load(6 * HOUR + 30 * MINUTE, -5 * HOUR, Some(&checksummer), &[]);
        assert_eq!(read_from, Some(HOUR - 2 * MINUTE));
    }

    #[test]
    fn only_rows_that_the_next_delta_meets_make_a_crowd() {
        let spread: Vec<_> = (0..5000).map(|row| Some(row * MINUTE)).collect();
        assert!(!load(9999 * HOUR, 0, None, &spread).1.large_overlap);
        assert!(load(9999 * HOUR, 0, None, &[Some(HOUR); LARGE_OVERLAP_ROWS]).1.large_overlap);
        assert!(load(9999 * HOUR, 0, None, &[None; LARGE_OVERLAP_ROWS]).1.large_overlap);
    }
}
