//! Finds where the cache and its source differ, without sending the rows.
//!
//! Rows are put in buckets along an *axis*: an integer leading key, or else a hash of the key. Both
//! sides count and checksum each bucket with the same plan, which pushdown sends to the source. The
//! buckets that differ are split and compared again, until reading them costs less than another round.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::query::CachedQuery;
use crate::error::Result;
use crate::functions::{Coercion, Typed};
use crate::query::Plan;
use crate::query::pushdown::Digest;
use crate::source::dialect::digest::DIGEST_BITS;
use crate::types::{SqlType, Value};

/// How many buckets the first round splits the whole span into, and the most that a later round splits a bucket into.
const FAN_OUT: i64 = 256;

/// Buckets of up to this many rows are read rather than split.
const LEAF_ROWS: i64 = 16;

/// If the differing buckets hold only this many rows more than that, they are read rather than compared again.
const FEW_ROWS: i64 = 256;

/// With more differing buckets than this, the wider buckets around them are read. This bounds a statement's size.
const MAX_BUCKETS: usize = 8192;

/// Up to this many ranges of a key are sent as ranges, which the source's index can serve.
const MAX_RANGES: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checksum {
    pub rows: i64,
    pub sum: i128,
}

/// The rows that must be read to make the cache equal the source.
pub struct Difference {
    /// The condition that selects those rows. `None` stands for all rows in scope.
    pub condition: Option<Expr>,
    /// Whether the condition is certain to select the same keys on both sides. A condition on a hash is not.
    pub exact: bool,
}

impl Difference {
    pub const ALL: Self = Self { condition: None, exact: true };
}

pub struct Comparison<'a> {
    query: &'a CachedQuery,
    checksummer: Checksummer<'a>,
    cache: LogicalPlan,
    /// The condition that selects the rows which may still differ.
    scope: Option<Expr>,
    /// How many rows the source has in the first scope.
    pub source_rows: Option<i64>,
}

struct Axis {
    position: Typed,
    /// Whether `position` is a key column, and not a hash.
    is_key: bool,
    /// The distance between the least and the greatest position.
    span: i64,
}

/// The buckets of one width that differ. Bucket `n` holds the positions `p` with `p / width = n`.
struct Buckets {
    width: i64,
    numbers: BTreeSet<i64>,
    /// How many source rows lie in the differing buckets that also have cached rows. That is the most that splitting
    /// them further could save.
    avoidable: i64,
}

impl<'a> Comparison<'a> {
    /// Compares the source's rows with those of `cache`, among the rows that meet `scope`.
    pub fn new(checksummer: Checksummer<'a>, cache: LogicalPlan, scope: Option<Expr>) -> Self {
        Self { query: checksummer.query, checksummer, cache, scope, source_rows: None }
    }

    /// Finds the rows that must be read. Returns `None` if the two sides are the same.
    pub async fn difference(&mut self) -> Result<Option<Difference>> {
        let key = self.query.key_columns();
        if key.is_empty() {
            let total = |rows| self.checksummer.total(rows, self.scope.clone());
            let same = total(&self.query.rows).await? == total(&self.cache).await?;
            return Ok((!same).then_some(Difference::ALL));
        }
        let mut difference = Difference::ALL;
        let hashed = Axis { position: self.checksummer.digest.of(key.clone()), is_key: false, span: 1 << DIGEST_BITS };
        // Rows that share their leading key, as a tenant's do, are told apart by the hash afterwards.
        for axis in self.key_axis(&key[0]).await?.into_iter().chain([hashed]) {
            let Some(buckets) = self.narrow(&axis).await? else { break };
            let Some(within) = self.within(&axis, &buckets)? else { return Ok(None) };
            self.scope = conjunction(self.scope.take().into_iter().chain([within.clone()]));
            let condition = conjunction(difference.condition.into_iter().chain([within]));
            difference = Difference { condition, exact: axis.is_key };
            if buckets.are_worth_reading() || buckets.width > 1 {
                break;
            }
        }
        Ok(Some(difference))
    }

    async fn key_axis(&self, leading: &Typed) -> Result<Option<Axis>> {
        if !leading.ty.is_integer() {
            return Ok(None);
        }
        let ends = vec![("min", vec![leading.clone()]), ("max", vec![leading.clone()])];
        let mut span = 0;
        for batch in self.query.fetch(&self.query.summary(None, ends, &self.cache, self.scope.clone())?).await? {
            for (least, greatest) in integers(batch.column(0))?.iter().zip(&integers(batch.column(1))?) {
                span = greatest.unwrap_or(0).saturating_sub(least.unwrap_or(0));
            }
        }
        Ok(Some(Axis { position: leading.clone(), is_key: true, span }))
    }

    /// Finds the narrowest differing buckets that are worth finding. Returns `None` if even the widest are too many.
    async fn narrow(&mut self, axis: &Axis) -> Result<Option<Buckets>> {
        // Widths are powers of two, so that each bucket lies inside a single bucket of the previous round.
        let mut width = power_of_two(axis.span / FAN_OUT);
        let mut found: Option<Buckets> = None;
        loop {
            let within = found.as_ref().map(|buckets| self.within(axis, buckets)).transpose()?.flatten();
            let finer = self.round(axis, width, conjunction(self.scope.clone().into_iter().chain(within))).await?;
            if finer.numbers.len() > MAX_BUCKETS {
                return Ok(found);
            }
            if width == 1 || finer.are_worth_reading() {
                return Ok(Some(finer));
            }
            let parts = finer.avoidable / finer.numbers.len() as i64 / LEAF_ROWS;
            width = (width / power_of_two(parts).clamp(2, FAN_OUT)).max(1);
            found = Some(finer);
        }
    }

    async fn round(&mut self, axis: &Axis, width: i64, scope: Option<Expr>) -> Result<Buckets> {
        let bucket = self.bucket(axis, width)?;
        let side = |rows| self.checksummer.by(Some(bucket.clone()), rows, scope.clone());
        let (source, cache) = tokio::try_join!(side(&self.query.rows), side(&self.cache))?;
        self.source_rows.get_or_insert(source.values().map(|checksum| checksum.rows).sum());
        let differs = |number: &i64| source.get(number) != cache.get(number);
        let numbers: BTreeSet<i64> = source.keys().chain(cache.keys()).copied().filter(differs).collect();
        let shared = numbers.iter().filter_map(|number| cache.get(number).and(source.get(number)));
        Ok(Buckets { width, avoidable: shared.map(|checksum| checksum.rows).sum(), numbers })
    }

    fn bucket(&self, axis: &Axis, width: i64) -> Result<Typed> {
        let position = self.query.context.cast(axis.position.clone(), &SqlType::Int8, Coercion::Implicit)?;
        self.query.context.operator("/", position, Value::int(width).into())
    }

    /// The condition that a row is in one of `buckets`, or `None` if there are no buckets.
    fn within(&self, axis: &Axis, buckets: &Buckets) -> Result<Option<Expr>> {
        let ranges = buckets.ranges();
        let between = |(least, greatest): (i64, i64)| -> Result<Expr> {
            let bound = |operator, end| self.query.compare(axis.position.clone(), operator, Value::int(end));
            Ok(bound(">=", least)?.and(bound("<=", greatest)?))
        };
        if ranges.is_empty() || axis.is_key && ranges.len() <= MAX_RANGES {
            return Ok(disjunction(ranges.into_iter().map(between).collect::<Result<Vec<_>>>()?));
        }
        let numbers = buckets.numbers.iter().map(|number| Value::int(*number).into()).collect();
        Ok(Some(self.query.context.in_list(self.bucket(axis, buckets.width)?, numbers)?.expr))
    }
}

impl Buckets {
    fn are_worth_reading(&self) -> bool {
        self.avoidable <= FEW_ROWS + LEAF_ROWS * self.numbers.len() as i64
    }

    /// The first and last position of each run of adjacent buckets. Division rounds toward zero, so bucket 0 holds both
    /// negative and positive positions.
    fn ranges(&self) -> Vec<(i64, i64)> {
        let mut ranges: Vec<(i64, i64)> = Vec::new();
        for number in self.numbers.iter().copied() {
            let (base, distance) = (number.saturating_mul(self.width), self.width - 1);
            let least = if number > 0 { base } else { base.saturating_sub(distance) };
            let greatest = if number < 0 { base } else { base.saturating_add(distance) };
            match ranges.last_mut() {
                Some((_, end)) if end.saturating_add(1) == least => *end = greatest,
                _ => ranges.push((least, greatest)),
            }
        }
        ranges
    }
}

/// Computes checksums of the query's rows, at the source or in the cache, with the source's digest function.
#[derive(Clone, Copy)]
pub struct Checksummer<'a> {
    query: &'a CachedQuery,
    digest: Digest,
}

impl<'a> Checksummer<'a> {
    /// Returns `None` if the source cannot compute the checksums, in which case reading the rows costs no more.
    pub async fn new(query: &'a CachedQuery) -> Result<Option<Self>> {
        let Some(server) = query.server() else { return Ok(None) };
        let Some(digest) = Digest::at(server).await? else { return Ok(None) };
        let checksummer = Self { query, digest };
        Ok(query.is_pushed(&checksummer.plan(None, &query.rows, None)?).await?.then_some(checksummer))
    }

    /// The checksum of all rows that meet a condition.
    pub async fn total(self, rows: &LogicalPlan, condition: Option<Expr>) -> Result<Checksum> {
        Ok(self.by(None, rows, condition).await?.into_values().next().unwrap_or_default())
    }

    async fn by(
        self,
        bucket: Option<Typed>,
        rows: &LogicalPlan,
        condition: Option<Expr>,
    ) -> Result<BTreeMap<i64, Checksum>> {
        let mut found = BTreeMap::new();
        for batch in self.query.fetch(&self.plan(bucket, rows, condition)?).await? {
            found.extend(decode(&batch)?);
        }
        Ok(found)
    }

    fn plan(self, bucket: Option<Typed>, rows: &LogicalPlan, condition: Option<Expr>) -> Result<Plan> {
        // A source masks whatever it computes from a masked column.
        let is_masked =
            |position| self.query.lineage.remote_column(position).is_some_and(|(_, column)| column.is_masked);
        let columns = self.query.columns().into_iter().enumerate().filter(|(position, _)| !is_masked(*position));
        let aggregates =
            vec![("count", vec![]), ("sum", vec![self.digest.of(columns.map(|(_, column)| column).collect())])];
        self.query.summary(bucket, aggregates, rows, condition)
    }
}

/// Reads rows of bucket, count and sum. Without a bucket, there is one row.
fn decode(batch: &RecordBatch) -> Result<Vec<(i64, Checksum)>> {
    let last = batch.num_columns() - 1;
    let sums = cast(batch.column(last), &DataType::Decimal128(38, 0))?;
    let (numbers, counts) = (integers(batch.column(0))?, integers(batch.column(last - 1))?);
    let rows = numbers.iter().zip(&counts).zip(sums.as_primitive::<Decimal128Type>());
    let checksum = |rows: Option<i64>, sum: Option<i128>| Checksum { rows: rows.unwrap_or(0), sum: sum.unwrap_or(0) };
    Ok(rows.map(|((number, rows), sum)| (number.unwrap_or(0), checksum(rows, sum))).collect())
}

fn integers(values: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// The least power of two that is at least `number`, and at least 1.
fn power_of_two(number: i64) -> i64 {
    number.max(1).cast_unsigned().next_power_of_two().min(1 << 62).cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_hold_exactly_the_positions_of_their_buckets() {
        let buckets = Buckets { width: 4, numbers: [-5, -2, -1, 0, 2, 3, 7].into(), avoidable: 0 };
        assert_eq!(buckets.ranges(), [(-23, -20), (-11, 3), (8, 15), (28, 31)]);
        let ends = Buckets { width: 4, numbers: [i64::MIN / 4, i64::MAX / 4].into(), avoidable: 0 };
        assert_eq!(ends.ranges(), [(i64::MIN, i64::MIN), (i64::MAX - 3, i64::MAX)]);
    }
}
