//! The ways to a table's rows besides a plain [`seek`](IndexedSnapshot::seek), and what is known of them beforehand.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::{cast, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use datafusion::logical_expr::Operator;

use super::condition::Test;
use super::physical_layout::IndexLayout;
use super::{Found, IndexedSnapshot, SortKey};
use crate::error::Result;

/// A range of up to this many integers is cheaper to look up one by one than a chunk is to scan.
const MAX_ENUMERATED: usize = 2_048;

/// A part's number, and a chunk's number in it.
pub type ChunkId = (usize, usize);

impl IndexedSnapshot {
    /// The chunks in which some row may pass the tests, and how many partitions that leaves.
    pub fn chunks_passing(&self, tests: &[Test]) -> (Vec<ChunkId>, usize) {
        let mut partitions = vec![true; self.physical_layout.partition_count()];
        if let Some(by) = &self.physical_layout.partitions {
            tests.iter().for_each(|test| test.prune(by, &mut partitions));
        }
        let mut chunks = Vec::new();
        for (number, (part, indexed)) in self.parts.iter().zip(&self.segment_indexes).enumerate() {
            let admits = |test: &Test, chunk: usize| {
                let extents = indexed.zone_maps[test.column].extents(&part.segment, test.column);
                extents.is_none_or(|extents| test.admits(extents, chunk))
            };
            if partitions[indexed.cell.partition] {
                let wanted = part.live_chunks().filter(|chunk| tests.iter().all(|test| admits(test, *chunk)));
                chunks.extend(wanted.map(|chunk| (number, chunk)));
            }
        }
        (chunks, partitions.iter().filter(|wanted| **wanted).count())
    }

    /// The bytes of a text column's longest value.
    pub fn longest_text(&self, column: usize) -> usize {
        self.widest_row([column].into_iter()).saturating_sub(size_of::<i32>())
    }

    /// No value of an exact number's column is further from zero than this, without its decimal point.
    pub fn greatest_digits(&self, column: usize) -> Option<i64> {
        let mut greatest = 0;
        for (part, indexed) in self.parts.iter().zip(&self.segment_indexes) {
            let extents = indexed.zone_maps[column].extents(&part.segment, column)?;
            for ends in [&extents.least, &extents.greatest] {
                let digits =
                    if ends.data_type().is_integer() { &cast(ends, &DataType::Decimal128(38, 0)).ok()? } else { ends };
                greatest = digits
                    .as_primitive_opt::<Decimal128Type>()?
                    .iter()
                    .flatten()
                    .map(i128::abs)
                    .fold(greatest, i128::max);
            }
        }
        greatest.try_into().ok()
    }

    /// With the deleted ones.
    pub fn chunk_rows(&self, (part, chunk): ChunkId) -> usize {
        self.parts[part].segment.chunks[chunk].length
    }

    /// These columns of a chunk's live rows.
    pub fn read_chunk(&self, (part, chunk): ChunkId, columns: &[usize]) -> Result<RecordBatch> {
        let (rows, live) = self.parts[part].chunk(chunk);
        let rows = rows.project(columns)?;
        Ok(live.map_or(Ok(rows.clone()), |live| filter_record_batch(&rows, &live))?)
    }

    /// Serves a short range of an integer column from a hash index, by looking up each integer in it.
    pub fn seek_each_integer(self: &Arc<Self>, tests: &[Test], most: usize) -> Option<Found> {
        let bound = |test: &Test, is_lower: bool| {
            let fits = !test.is_equality() && test.is_lower_bound() == is_lower && test.values.data_type().is_integer();
            let value =
                cast(fits.then_some(&test.values)?, &DataType::Int64).ok()?.as_primitive::<Int64Type>().value(0);
            value.checked_add(if test.is_inclusive() {
                0
            } else if is_lower {
                1
            } else {
                -1
            })
        };
        let bounds =
            |is_lower| tests.iter().enumerate().filter_map(move |(at, test)| Some((at, bound(test, is_lower)?)));
        let pairs = bounds(true).flat_map(|low| bounds(false).map(move |high| (low, high)));
        let mut short = pairs.filter(|((lower, low), (upper, high))| {
            tests[*lower].column == tests[*upper].column && high.saturating_sub(*low) < most.min(MAX_ENUMERATED) as i64
        });
        short.find_map(|((lower, low), (upper, high))| {
            let values = cast(&Int64Array::from_iter_values(low..=high), tests[lower].values.data_type()).ok()?;
            let mut tests = tests.to_vec();
            tests[lower] = Test { operator: Operator::Eq, values, ..tests[lower].clone() };
            let mut found = self.seek_within(&tests, most)?;
            found.answered.extend(found.answered.contains(&lower).then_some(upper));
            Some(found)
        })
    }

    /// If an index can look up values of some of these columns, its name and about how many rows it finds for each.
    pub fn rows_per_key(&self, columns: &[usize]) -> Option<(&str, f64)> {
        if !self.layout.key.is_empty() && self.layout.key.iter().all(|column| columns.contains(column)) {
            return Some(("the key", 1.0));
        }
        let rows_through = |index: &IndexLayout| {
            let fixed: Vec<usize> = index.columns().take_while(|column| columns.contains(column)).collect();
            let is_whole = fixed.len() == index.keys.len();
            let values = || fixed.iter().map(|column| self.distinct(*column).max(1.0)).product::<f64>();
            (is_whole || index.ordered && !fixed.is_empty())
                .then(|| if is_whole && index.unique { 1.0 } else { (self.rows() as f64 / values()).max(1.0) })
        };
        let all = self.physical_layout.indexes.iter().filter_map(|index| Some((&*index.name, rows_through(index)?)));
        all.min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Whether [`Self::seek_first`] has an index for equalities on these columns.
    pub fn orders_keys(&self, columns: &[usize], per: &[usize], order: &[SortKey]) -> bool {
        self.physical_layout
            .indexes
            .iter()
            .any(|index| index.runs_backward(|at| columns.contains(&at), per, order).is_some())
    }
}

impl IndexLayout {
    /// With the first columns fixed, whether the rest of the index has to be read backward to give an order. `None` if
    /// it cannot give that, or one of the columns `per` is not among those first ones.
    pub(super) fn runs_backward(
        &self,
        is_fixed: impl Fn(usize) -> bool,
        per: &[usize],
        order: &[SortKey],
    ) -> Option<bool> {
        let (fixed, rest) = self.keys.split_at(self.columns().take_while(|column| is_fixed(*column)).count());
        let is_constant = |column: usize| fixed.iter().any(|key| key.column == column);
        let wanted = || order.iter().filter(|key| !is_constant(key.column));
        let gives = |backward: &bool| {
            let agrees = |(own, wanted): (&SortKey, &SortKey)| {
                own.column == wanted.column && (own.descending != wanted.descending) == *backward
            };
            wanted().count() <= rest.len() && rest.iter().zip(wanted()).all(agrees)
        };
        [false, true].into_iter().find(gives).filter(|_| self.ordered && per.iter().all(|column| is_constant(*column)))
    }
}
