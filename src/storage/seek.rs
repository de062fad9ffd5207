//! Index seeks: finding rows through the primary key, a hash index, or ranges of an ordered index.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, SchemaRef};

use super::cells::{Row, hash_value, prefetch};
use super::chunk::CHUNK_ROWS;
use super::condition::Test;
use super::indexed_snapshot::IndexedSnapshot;
use super::order::{compare, partition_point};
use super::physical_layout::{IndexLayout, SortKey, is_plainly_ordered};
use super::secondary::Secondary;
use super::snapshot::RowId;
use crate::error::Result;

/// Past this many keys, a scan is about as fast as looking each up.
const MAX_KEYS: usize = CHUNK_ROWS;
/// Fetching a row through an index costs about as much as scanning this many.
const PICKING_COST: usize = 16;
/// Up to this many rows are always fetched through an index.
const FEW_ROWS: usize = 1_024;
/// The rows in the first batch. Each later one is twice as large, so a small limit reads little.
const FIRST_BATCH: usize = 16;

/// The rows that an index seek found.
#[derive(Clone)]
pub struct Found {
    table: Arc<IndexedSnapshot>,
    /// The index's position in the physical layout. `None` for the primary key.
    index: Option<usize>,
    /// The positions of the tests that every row has passed.
    pub answered: Vec<usize>,
    /// An upper bound on the number of rows.
    pub rows: usize,
    way: Way,
}

#[derive(Clone)]
enum Way {
    /// Row ids, in reverse order so that they can be popped.
    RowIds(Vec<RowId>),
    /// Ranges of an ordered index, each with the number of its part.
    Runs { runs: Vec<(usize, Range<usize>)>, order: Option<Direction> },
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forward,
    Backward,
}

impl IndexedSnapshot {
    /// Finds rows through the index that leaves the fewest, if that beats a scan.
    pub fn seek(self: &Arc<Self>, tests: &[Test]) -> Option<Found> {
        self.seek_within(tests, usize::MAX)
    }

    /// As [`Self::seek`]. It may give up on an index that leaves more than `most` rows.
    pub fn seek_within(self: &Arc<Self>, tests: &[Test], most: usize) -> Option<Found> {
        let by_key = keys(&self.layout.key, tests).filter(|_| !self.layout.key.is_empty());
        if let Some((answered, columns)) = by_key {
            let ids = (0..columns[0].len()).filter_map(|at| self.find(Row { columns: &columns, at }));
            return Some(self.at_ids(None, answered, ids.collect()));
        }
        let most = self.most_rows_to_pick().min(most);
        let through = |(number, index): (usize, &Arc<IndexLayout>)| {
            let whole_key = keys(&index.columns().collect::<Vec<_>>(), tests);
            match whole_key.filter(|_| index.unique || !index.ordered) {
                Some((answered, columns)) => {
                    let ids = (0..columns[0].len()).flat_map(|at| self.find_by(number, Row { columns: &columns, at }));
                    // Count before duplicates are removed, so that a truncated list is never taken for a complete one.
                    let ids: Vec<RowId> = ids.take(most + 1).collect();
                    (ids.len() <= most).then(|| self.at_ids(Some(number), answered, ids))
                }
                None => self.stretches(number, tests).filter(|found| !found.answered.is_empty()),
            }
        };
        let all = self.physical_layout.indexes.iter().enumerate().filter_map(through);
        all.filter(|found| found.rows <= most).min_by_key(|found| found.rows)
    }

    /// Like `seek` for a primary key or a unique index of one integer column, but without making an array of the value.
    /// Returns `None` if the column has no such key, or the value does not fit it. `wanted` columns are prefetched.
    pub fn seek_integer(self: &Arc<Self>, column: usize, key: i64, wanted: &[usize]) -> Option<Found> {
        let key: &[u8] = match self.layout.schema.field(column).data_type() {
            DataType::Int64 => &key.to_ne_bytes(),
            DataType::Int32 => &i32::try_from(key).ok()?.to_ne_bytes(),
            _ => return None,
        };
        let hash = hash_value(key);
        if self.layout.key == [column] {
            self.parts.iter().for_each(|part| part.segment.prefetch(hash, wanted));
            let id = self.find_hashed(hash, |row| row.is_only(key));
            return Some(self.at_ids(None, Vec::new(), id.into_iter().collect()));
        }
        let index = self.physical_layout.indexes.iter().position(|it| it.unique && it.columns().eq([column]))?;
        // A partial index lets the rows that it does not constrain share a key.
        let most = if self.physical_layout.indexes[index].filters.is_empty() { 1 } else { 2 };
        let ids = self.probe(index, hash, |built, address| built.key(address).is_only(key)).take(most);
        Some(self.at_ids(Some(index), Vec::new(), ids.collect())).filter(|found| found.rows < 2)
    }

    /// Finds rows through an index that yields them in this order, unless another index leaves so few rows that sorting
    /// is cheaper.
    pub fn seek_in_order(self: &Arc<Self>, tests: &[Test], order: &[SortKey]) -> Option<Found> {
        let is_fixed = |key: &&SortKey| equality(tests, key.column).is_some_and(|(_, test)| test.values.len() == 1);
        let wanted: Vec<&SortKey> = order.iter().filter(|key| !is_fixed(key)).collect();
        if !wanted.iter().all(|key| is_plainly_ordered(&self.layout.columns[key.column].ty)) {
            return None;
        }
        let through = |(number, index): (usize, &Arc<IndexLayout>)| {
            let own: Vec<&SortKey> = index.keys.iter().skip_while(is_fixed).take(wanted.len()).collect();
            let runs_with = |same: bool| {
                let agrees = |(own, wanted): (&&SortKey, &&SortKey)| {
                    own.column == wanted.column && (own.descending == wanted.descending) == same
                };
                own.len() == wanted.len() && own.iter().zip(&wanted).all(agrees)
            };
            let direction = [(true, Direction::Forward), (false, Direction::Backward)]
                .into_iter()
                .find(|(same, _)| runs_with(*same))?
                .1;
            let mut found = self.stretches(number, tests)?;
            if let Way::Runs { order, .. } = &mut found.way {
                *order = Some(direction);
            }
            Some(found)
        };
        let best =
            self.physical_layout.indexes.iter().enumerate().filter_map(through).min_by_key(|found| found.rows)?;
        let is_beaten = |other: Found| other.rows < best.rows && other.rows <= FEW_ROWS;
        (!wanted.is_empty() && !self.seek(tests).is_some_and(is_beaten)).then_some(best)
    }

    /// Finds the first `count` rows in an order for each combination of values in the columns `per`, and maybe some more.
    /// Rows beyond those are left out only if `is_exact` says that the index has answered all conditions.
    pub fn seek_first(
        self: &Arc<Self>,
        tests: &[Test],
        per: &[usize],
        order: &[SortKey],
        count: usize,
        is_exact: impl Fn(&Found) -> bool,
    ) -> Option<Found> {
        self.physical_layout.indexes.iter().enumerate().find_map(|(number, index)| {
            let backward = index.runs_backward(|column| equality(tests, column).is_some(), per, order)?;
            let found = self.stretches(number, tests).filter(&is_exact)?;
            let Way::Runs { runs, .. } = found.way else { return None };
            if found.rows.min(runs.len().saturating_mul(count)) > self.most_rows_to_pick() {
                return None;
            }
            let mut ids = Vec::with_capacity(runs.len());
            for (part, run) in runs {
                let addresses = &self.segment_indexes[part].indexes[number].sorted()[run];
                let in_order =
                    (0..addresses.len()).map(|at| addresses[if backward { addresses.len() - 1 - at } else { at }]);
                let live = in_order.filter(|address| !self.parts[part].deleted.contains(*address));
                ids.extend(live.take(count).map(|address| RowId { part, address }));
            }
            Some(self.at_ids(Some(number), found.answered, ids))
        })
    }

    /// Past this many rows, a scan is faster than an index.
    pub(super) fn most_rows_to_pick(&self) -> usize {
        FEW_ROWS.max(self.rows() / PICKING_COST)
    }

    pub(super) fn at_ids(self: &Arc<Self>, index: Option<usize>, answered: Vec<usize>, mut ids: Vec<RowId>) -> Found {
        ids.sort_unstable_by(|a, b| b.cmp(a));
        ids.dedup();
        Found { table: self.clone(), index, answered, rows: ids.len(), way: Way::RowIds(ids) }
    }

    /// Finds the ranges of an ordered index that equalities on its first columns and bounds on the next column allow.
    fn stretches(self: &Arc<Self>, number: usize, tests: &[Test]) -> Option<Found> {
        let index = Some(&self.physical_layout.indexes[number]).filter(|index| index.ordered)?;
        let fixed = index.columns().take_while(|column| equality(tests, *column).is_some()).count();
        let (mut answered, prefixes) = keys(&index.columns().take(fixed).collect::<Vec<_>>(), tests)?;
        let is_bound =
            |(_, test): &(usize, &Test)| !test.is_equality() && index.columns().nth(fixed) == Some(test.column);
        let (positions, bounds): (Vec<usize>, Vec<&Test>) = tests.iter().enumerate().filter(is_bound).unzip();
        answered.extend(positions);
        let mut runs = Vec::new();
        for at in 0..prefixes.first().map_or(1, |values| values.len()) {
            let stretch = Stretch { index, prefix: Row { columns: &prefixes, at }, bounds: &bounds };
            runs.extend(
                self.segment_indexes.iter().map(|indexed| stretch.within(&indexed.indexes[number])).enumerate(),
            );
        }
        // A value may be listed twice.
        runs.retain(|(_, run)| !run.is_empty());
        runs.sort_unstable_by_key(|(part, run)| (*part, run.start));
        runs.dedup();
        let rows = runs.iter().map(|(_, run)| run.len()).sum();
        Some(Found { table: self.clone(), index: Some(number), answered, rows, way: Way::Runs { runs, order: None } })
    }
}

fn equality(tests: &[Test], column: usize) -> Option<(usize, &Test)> {
    let all = tests.iter().enumerate().filter(|(_, test)| test.column == column && test.is_equality());
    all.min_by_key(|(_, test)| test.values.len())
}

/// If the tests limit each of these columns to a few values, returns the positions of those tests and every combination
/// of their values. A join's keys count as one column.
fn keys(columns: &[usize], tests: &[Test]) -> Option<(Vec<usize>, Vec<ArrayRef>)> {
    let answered = columns.iter().map(|column| Some(equality(tests, *column)?.0)).collect::<Option<Vec<usize>>>()?;
    let chosen = || answered.iter().map(|position| &tests[*position]);
    let zipped = chosen().find(|test| test.is_zipped).map_or(1, |test| test.values.len());
    let count =
        chosen().filter(|test| !test.is_zipped).try_fold(zipped, |count, test| count.checked_mul(test.values.len()));
    let count = count.filter(|count| *count <= MAX_KEYS.max(zipped))?;
    // Combination `n` picks each column's value by a digit of `n`, read as a mixed-radix number.
    let (mut values, mut next_stride) = (Vec::with_capacity(columns.len()), zipped);
    for Test { values: own, is_zipped, .. } in chosen() {
        let (length, stride) = (own.len(), if *is_zipped { 1 } else { next_stride });
        let digits = || UInt32Array::from_iter_values((0..count).map(|n| (n / stride % length) as u32));
        values.push(if length == count { own.clone() } else { take(own, &digits(), None).ok()? });
        next_stride *= if *is_zipped { 1 } else { length };
    }
    Some((answered, values))
}

struct Stretch<'a> {
    index: &'a IndexLayout,
    prefix: Row<'a>,
    /// The bounds on the column after the prefix.
    bounds: &'a [&'a Test],
}

impl Stretch<'_> {
    fn within(&self, built: &Secondary) -> Range<usize> {
        let sorted = built.sorted();
        let (count, place) = (sorted.len(), |at: usize| self.place(built.key(sorted[at])));
        let start = partition_point(count, |at| place(at).is_lt());
        // Most ranges are short, so the end is sought near the start.
        let mut reach = 1;
        while start + reach < count && place(start + reach).is_le() {
            reach *= 4;
        }
        start..start + partition_point(reach.min(count - start), |at| place(start + at).is_le())
    }

    /// Whether a key comes before the range, in it or after it.
    fn place(&self, key: Row) -> Ordering {
        let fixed = self.prefix.columns.len();
        compare_keys(self.index, key, self.prefix).then_with(|| {
            let outside = |bound: &&Test| match compare(&key.columns[fixed], key.at, &bound.values, 0) {
                _ if key.columns[fixed].is_null(key.at) => Some(Ordering::Greater),
                Ordering::Equal if bound.is_inclusive() => None,
                order if bound.is_lower_bound() => order.is_le().then_some(Ordering::Less),
                order => order.is_ge().then_some(Ordering::Greater),
            };
            // Take the least, so that bounds which exclude each other still put the keys in order.
            let side = self.bounds.iter().filter_map(outside).min().unwrap_or(Ordering::Equal);
            if side.is_ne() && self.index.keys[fixed].descending { side.reverse() } else { side }
        })
    }
}

/// Compares two keys in the index's order, by as many columns as both have.
fn compare_keys(index: &IndexLayout, left: Row, right: Row) -> Ordering {
    let mut orders = left.columns.iter().zip(right.columns).zip(&index.keys).map(|((a, b), key)| {
        let order = compare(a, left.at, b, right.at);
        if key.descending { order.reverse() } else { order }
    });
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

impl Found {
    /// Describes the access path for `EXPLAIN`.
    pub fn describe(&self) -> String {
        let Some(index) = self.index.map(|number| &self.table.physical_layout.indexes[number]) else {
            return "key lookup".into();
        };
        let manner = match self.way {
            Way::RowIds(_) => "lookup",
            Way::Runs { order: None, .. } => "range",
            Way::Runs { order: Some(Direction::Forward), .. } => "scan in order",
            Way::Runs { order: Some(Direction::Backward), .. } => "scan backward",
        };
        format!("index {manner} using {}", index.name)
    }

    /// Gathers these columns of the rows found into batches.
    pub fn batches(mut self, columns: Arc<[usize]>, schema: SchemaRef) -> impl Iterator<Item = Result<RecordBatch>> {
        let mut size = FIRST_BATCH;
        std::iter::from_fn(move || {
            let ids: Vec<RowId> = std::iter::from_fn(|| self.next_id()).take(size).collect();
            size = CHUNK_ROWS.min(size * 2);
            (!ids.is_empty()).then(|| self.table.gather(&ids, &columns, &schema))
        })
    }

    /// Gathers these columns of at most `count` more rows, and says how many those are.
    pub fn next_rows(&mut self, columns: &[usize], count: usize) -> Result<Option<(Vec<ArrayRef>, usize)>> {
        let ids: Vec<RowId> = std::iter::from_fn(|| self.next_id()).take(count).collect();
        self.rows = if ids.len() < count { 0 } else { self.rows - ids.len() };
        (!ids.is_empty()).then(|| Ok((self.table.gather_columns(&ids, columns)?, ids.len()))).transpose()
    }

    /// Calls `visit` with each row's chunk and its position there, without copying the row. `columns` are prefetched.
    pub fn visit(mut self, columns: &[usize], mut visit: impl FnMut(&RecordBatch, usize) -> Result<()>) -> Result<()> {
        while let Some(id) = self.next_id() {
            let (chunk, at) = self.table.locate(id);
            prefetch((chunk, at), columns);
            visit(chunk, at)?;
        }
        Ok(())
    }

    fn next_id(&mut self) -> Option<RowId> {
        let (runs, order) = match &mut self.way {
            Way::RowIds(ids) => return ids.pop(),
            Way::Runs { runs, order } => (runs, *order),
        };
        let (table, number, backward) = (&self.table, self.index?, order == Some(Direction::Backward));
        let head = |(part, run): &(usize, Range<usize>)| {
            let built = &table.segment_indexes[*part].indexes[number];
            (built, built.sorted()[if backward { run.end - 1 } else { run.start }])
        };
        let key = |run: &(usize, Range<usize>)| {
            let (built, address) = head(run);
            built.key(address)
        };
        loop {
            let by_key = |a: &usize, b: &usize| {
                compare_keys(&table.physical_layout.indexes[number], key(&runs[*a]), key(&runs[*b]))
            };
            let next = match order {
                None => runs.len().checked_sub(1),
                Some(Direction::Forward) => (0..runs.len()).min_by(by_key),
                Some(Direction::Backward) => (0..runs.len()).max_by(by_key),
            }?;
            let id = RowId { part: runs[next].0, address: head(&runs[next]).1 };
            let run = &mut runs[next].1;
            if backward {
                run.end -= 1
            } else {
                run.start += 1
            }
            if run.start == run.end {
                runs.swap_remove(next);
            }
            if !table.parts[id.part].deleted.contains(id.address) {
                return Some(id);
            }
        }
    }
}
