//! A snapshot laid out by a [`PhysicalLayout`]: each segment within one partition and hash bucket, and indexed.
//!
//! What belongs to a segment is taken over from the last snapshot, so indexing costs what is new.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::interleave;
use datafusion::scalar::ScalarValue;

use super::budget::{Budget, Overdraft};
use super::cells::Row;
use super::physical_layout::{IndexLayout, PhysicalLayout};
use super::placement::{Cell, Placement, same_cells};
use super::sample::Sample;
use super::secondary::Secondary;
use super::segment::Layout;
use super::snapshot::{Part, RowId, Snapshot};
use super::zone_map::{ZoneMap, count_distinct};
use crate::error;
use crate::error::{Error, Result};
use crate::types::{Value, Zone};
use crate::work;

const SAMPLE_ROWS: usize = 2_048;

#[derive(Debug)]
pub struct IndexedSnapshot {
    snapshot: Snapshot,
    pub physical_layout: Arc<PhysicalLayout>,
    /// One for each part.
    pub(super) segment_indexes: Vec<Arc<SegmentIndexes>>,
    sample: OnceLock<Option<Box<Sample>>>,
}

#[derive(Clone, Debug)]
pub(super) struct SegmentIndexes {
    pub cell: Cell,
    /// One for each index of the physical layout.
    pub indexes: Vec<Arc<Secondary>>,
    /// One for each column.
    pub zone_maps: Arc<[ZoneMap]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Making {
    Checked,
    SameRows,
    Restored,
}

impl Deref for IndexedSnapshot {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.snapshot
    }
}

impl IndexedSnapshot {
    /// With no index but the key's.
    pub fn plain(snapshot: Snapshot) -> Self {
        let segment_indexes =
            snapshot.parts.iter().map(|_| Arc::new(SegmentIndexes::new(&snapshot.layout, Cell::default()))).collect();
        Self::with_indexes(snapshot, segment_indexes)
    }

    /// As [`Self::plain`], with what has been learnt of each segment.
    pub(super) fn with_indexes(snapshot: Snapshot, segment_indexes: Vec<Arc<SegmentIndexes>>) -> Self {
        Self { snapshot, physical_layout: Arc::default(), segment_indexes, sample: OnceLock::new() }
    }

    /// Fails if two rows have one key of a unique index. `earlier` are snapshots that have some of its segments.
    pub fn new(
        snapshot: Snapshot,
        physical_layout: &Arc<PhysicalLayout>,
        earlier: &[&Self],
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let (built, unchecked) = Self::build(snapshot, physical_layout, earlier, budget, Making::Checked)?;
        unchecked.into_iter().try_for_each(|(part, index)| built.check_unique(part, index))?;
        Ok(built)
    }

    /// As [`Self::new`], for rows that have the unique keys of those in `earlier` which they replace.
    pub fn with_same_keys(snapshot: Snapshot, earlier: &Self, budget: &Arc<Budget>) -> Result<Self> {
        Ok(Self::build(snapshot, &earlier.physical_layout, &[earlier], budget, Making::Checked)?.0)
    }

    /// Whether a change of these columns can change a row's key in a unique index, or whether it has one.
    pub fn has_unique_key_in(&self, columns: &[usize]) -> bool {
        let unique = self.physical_layout.indexes.iter().filter(|index| index.unique);
        unique.flat_map(|index| index.inputs()).any(|at| columns.contains(&at))
    }

    /// As [`Self::new`] with the first earlier snapshot's layout, for rows that are already paid for and known to be unique.
    pub fn of_same_rows(snapshot: Snapshot, earlier: &[&Self], budget: &Arc<Budget>) -> Result<Self> {
        Ok(Self::build(snapshot, &earlier[0].physical_layout, earlier, budget, Making::SameRows)?.0)
    }

    /// For rows from the disk, which were unique when they were committed. It reads none that are not in memory.
    pub fn restored(snapshot: Snapshot, physical_layout: &Arc<PhysicalLayout>, budget: &Arc<Budget>) -> Result<Self> {
        Ok(Self::build(snapshot, physical_layout, &[], budget, Making::Restored)?.0)
    }

    /// Also returns each part and unique index whose keys may repeat others.
    fn build(
        mut snapshot: Snapshot,
        physical_layout: &Arc<PhysicalLayout>,
        earlier: &[&Self],
        budget: &Arc<Budget>,
        making: Making,
    ) -> Result<(Self, Vec<(usize, usize)>)> {
        let overdraft = if making == Making::Checked { Overdraft::Refused } else { Overdraft::Allowed };
        let known: Vec<_> = earlier.iter().map(|old| old.by_segment()).collect();
        let placement = Placement { layout: &snapshot.layout, physical_layout, budget, overdraft };
        let is_placed = |part: &Part| {
            known
                .iter()
                .zip(earlier)
                .any(|(known, old)| known.has(part) && same_cells(&old.physical_layout, physical_layout))
        };
        let parts = placement.split_scattered(std::mem::take(&mut snapshot.parts), is_placed)?;
        let (mut segment_indexes, mut unchecked) = (Vec::with_capacity(parts.len()), Vec::new());
        snapshot.parts.reserve(parts.len());
        for part in parts {
            let old = known.iter().zip(earlier).enumerate().find_map(|(owner, (known, old))| {
                Some((owner, &*old.physical_layout, &old.segment_indexes[known.position(&part)?]))
            });
            if let Some((0, was, indexed)) = old
                && std::ptr::eq(was, &**physical_layout)
            {
                segment_indexes.push(indexed.clone());
                snapshot.parts.push(part);
                continue;
            }
            let pieces = match old {
                Some((_, was, indexed)) if same_cells(was, physical_layout) => vec![(indexed.cell, part.clone())],
                _ => placement.split(&part)?,
            };
            for (cell, piece) in pieces {
                let old = old.filter(|_| Arc::ptr_eq(&piece.segment, &part.segment));
                let mut indexed = match old {
                    Some((.., was)) => SegmentIndexes { cell, indexes: Vec::new(), zone_maps: was.zone_maps.clone() },
                    None => SegmentIndexes::new(&snapshot.layout, cell),
                };
                for (number, index) in physical_layout.indexes.iter().enumerate() {
                    let built = old.and_then(|(_, was, indexed)| {
                        Some(&indexed.indexes[was.indexes.iter().position(|it| it == index)?])
                    });
                    // Only the rows of the first snapshot are known to be unique among themselves.
                    if index.unique && (built.is_none() || old.is_some_and(|(owner, ..)| owner > 0)) {
                        unchecked.push((segment_indexes.len(), number));
                    }
                    let build =
                        || match piece.segment.is_tiny() || making == Making::Restored && piece.segment.is_mapped() {
                            true => Ok(Arc::new(Secondary::deferred(&piece.segment, index))),
                            false => Secondary::build(&piece.segment, index, overdraft).map(Arc::new),
                        };
                    indexed.indexes.push(built.cloned().map_or_else(build, Ok)?);
                }
                segment_indexes.push(Arc::new(indexed));
                snapshot.parts.push(piece);
            }
        }
        let physical_layout = physical_layout.clone();
        Ok((Self { snapshot, physical_layout, segment_indexes, sample: OnceLock::new() }, unchecked))
    }

    /// The parts whose segments `earlier` does not have, with their indexes.
    pub fn added_since(&self, earlier: &Snapshot) -> Self {
        let known = earlier.by_segment();
        let both = self.parts.iter().zip(&self.segment_indexes);
        let added = both.filter(|(part, _)| !known.has(part));
        let (parts, segment_indexes) = added.map(|(part, indexes)| (part.clone(), indexes.clone())).unzip();
        let snapshot = Snapshot { layout: self.layout.clone(), parts };
        Self { snapshot, physical_layout: self.physical_layout.clone(), segment_indexes, sample: OnceLock::new() }
    }

    pub fn has_unique_index(&self) -> bool {
        self.physical_layout.indexes.iter().any(|index| index.unique)
    }

    /// Fails if a row here and a row of `other`, which has the same indexes, have one key of a unique index.
    pub fn check_disjoint(&self, other: &Self) -> Result<()> {
        let (few, many) = if self.rows() <= other.rows() { (self, other) } else { (other, self) };
        for (number, index) in self.physical_layout.indexes.iter().enumerate().filter(|(_, index)| index.unique) {
            for (part, indexed) in few.parts.iter().zip(&few.segment_indexes) {
                for address in part.segment.each_address().filter(|address| !part.deleted.contains(*address)) {
                    if let Some(key) = indexed.indexes[number].unique_key(address)
                        && many.find_equal(number, key).next().is_some()
                    {
                        return Err(self.duplicate(index, key)?);
                    }
                }
            }
        }
        Ok(())
    }

    /// The values in one column of the rows here that share a key of a unique index with a row of `other`.
    pub fn sharing_keys(&self, other: &Self, column: usize) -> Result<Option<ArrayRef>> {
        let mut places = Vec::new();
        for (number, _) in self.physical_layout.indexes.iter().enumerate().filter(|(_, index)| index.unique) {
            for (part, indexed) in other.parts.iter().zip(&other.segment_indexes) {
                let keys = (part.segment.addresses() - &*part.deleted)
                    .into_iter()
                    .filter_map(|at| indexed.indexes[number].unique_key(at));
                places.extend(keys.flat_map(|key| self.find_equal(number, key)));
            }
        }
        let schema = Arc::new(self.layout.schema.project(&[column])?);
        (!places.is_empty()).then(|| Ok(self.gather(&places, &[column], &schema)?.column(0).clone())).transpose()
    }

    /// Whether two rows have one key of this unique index.
    pub fn repeats_key(&self, index: usize) -> Result<bool> {
        for part in 0..self.parts.len() {
            if self.repeated_key(part, index)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn check_unique(&self, part: usize, index: usize) -> Result<()> {
        match self.repeated_key(part, index)? {
            Some(key) => Err(self.duplicate(&self.physical_layout.indexes[index], key)?),
            None => Ok(()),
        }
    }

    /// The first key in one part that another row has too.
    fn repeated_key(&self, part: usize, index: usize) -> Result<Option<Row<'_>>> {
        let (built, Part { segment, deleted }) = (&self.segment_indexes[part].indexes[index], &self.parts[part]);
        for address in segment.each_address().filter(|address| !deleted.contains(*address)) {
            work::check_interrupt()?;
            if let Some(key) = built.unique_key(address)
                && self.find_equal(index, key).any(|place| place != RowId { part, address })
            {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    fn duplicate(&self, index: &IndexLayout, key: Row) -> Result<Error> {
        let (mut names, mut values) = (Vec::new(), Vec::new());
        for (column, array) in index.columns().map(|column| &self.layout.columns[column]).zip(key.columns) {
            names.push(column.name.as_str());
            let value = Value { ty: column.ty.clone(), scalar: ScalarValue::try_from_array(array, key.at)? };
            values.push(value.to_text(Zone::UTC).unwrap_or("null".into()));
        }
        Ok(error!(UNIQUE_VIOLATION, "duplicate key value violates unique constraint \"{}\"", index.name)
            .detail(format!("Key ({})=({}) already exists.", names.join(", "), values.join(", "))))
    }

    /// The live rows with exactly this key of a hash or unique index.
    pub(super) fn find_by<'a>(&'a self, index: usize, key: Row<'a>) -> impl Iterator<Item = RowId> {
        let hash = key.hash_under(&self.physical_layout.indexes[index].collations);
        self.probe(index, hash, move |built, address| built.key(address).same_as(key))
    }

    /// The live rows that a row with this key of a unique index would clash with.
    pub(super) fn find_equal<'a>(&'a self, index: usize, key: Row<'a>) -> impl Iterator<Item = RowId> {
        let collations = &self.physical_layout.indexes[index].collations;
        self.probe(index, key.hash_under(collations), move |built, address| {
            built.unique_key(address).is_some_and(|own| own.equals_under(key, collations))
        })
    }

    /// The live rows that an index has under this hash, and that fit.
    pub(super) fn probe<'a>(
        &'a self,
        index: usize,
        hash: u64,
        fits: impl Fn(&Secondary, u32) -> bool + Copy + 'a,
    ) -> impl Iterator<Item = RowId> + 'a {
        self.parts.iter().zip(&self.segment_indexes).enumerate().flat_map(move |(number, (part, indexed))| {
            let built = &*indexed.indexes[index];
            let live =
                built.candidates(hash).filter(move |address| !part.deleted.contains(*address) && fits(built, *address));
            live.map(move |address| RowId { part: number, address })
        })
    }

    /// These columns of the rows at these places, of which there is at least one.
    pub(super) fn gather(
        &self,
        places: &[RowId],
        columns: &[usize],
        schema: &datafusion::arrow::datatypes::SchemaRef,
    ) -> Result<RecordBatch> {
        let options = datafusion::arrow::array::RecordBatchOptions::new().with_row_count(Some(places.len()));
        Ok(RecordBatch::try_new_with_options(schema.clone(), self.gather_columns(places, columns)?, &options)?)
    }

    pub(super) fn gather_columns(&self, places: &[RowId], columns: &[usize]) -> Result<Vec<ArrayRef>> {
        Ok(if let [only] = places {
            let (chunk, at) = self.locate(*only);
            columns.iter().map(|column| chunk.column(*column).slice(at, 1)).collect()
        } else {
            let (mut chunks, mut picks) = (Vec::<&RecordBatch>::new(), Vec::with_capacity(places.len()));
            for (chunk, at) in places.iter().map(|place| self.locate(*place)) {
                if !chunks.last().is_some_and(|last| std::ptr::eq(*last, chunk)) {
                    chunks.push(chunk);
                }
                picks.push((chunks.len() - 1, at));
            }
            let pick = |column: &usize| {
                interleave(&chunks.iter().map(|chunk| chunk.column(*column).as_ref()).collect::<Vec<_>>(), &picks)
            };
            columns.iter().map(pick).collect::<Result<_, _>>()?
        })
    }

    /// `None` if it has no rows.
    pub fn sample(&self) -> Option<&Sample> {
        let take = || {
            let stored: usize = self.parts.iter().map(|part| part.segment.rows()).sum();
            // Odd, since patterns in rows tend to repeat at round numbers.
            let stride = (stored / SAMPLE_ROWS) | 1;
            let of_part = |(number, part): (usize, &Part)| {
                part.segment.addresses().into_iter().step_by(stride).map(move |address| RowId { part: number, address })
            };
            let places: Vec<RowId> = self.parts.iter().enumerate().flat_map(of_part).collect();
            let columns: Vec<usize> = (0..self.layout.columns.len()).collect();
            let rows = (stored > 0).then(|| self.gather(&places, &columns, &self.layout.schema).ok())??;
            Some(Box::new(Sample::new(rows)))
        };
        self.sample.get_or_init(take).as_deref()
    }

    /// About how many different values a column has.
    pub fn distinct(&self, column: usize) -> f64 {
        let sketches = self
            .parts
            .iter()
            .zip(&self.segment_indexes)
            .map(|(part, indexed)| indexed.zone_maps[column].sketch(&part.segment, column));
        let rows = self.rows() as f64;
        if self.layout.key == [column] { rows } else { count_distinct(sketches).min(rows) }
    }

    /// The parts of a partition, counted from 0.
    pub fn partition(&self, number: usize) -> impl Iterator<Item = &Part> {
        self.parts
            .iter()
            .zip(&self.segment_indexes)
            .filter(move |(_, indexed)| indexed.cell.partition == number)
            .map(|(part, _)| part)
    }

    /// The size of its rows and indexes.
    pub fn bytes(&self) -> usize {
        self.sizes().map(|(_, bytes)| bytes).sum()
    }

    /// No row has more bytes in these columns.
    pub fn widest_row(&self, columns: impl Iterator<Item = usize>) -> usize {
        columns.map(|column| self.parts.iter().map(|part| part.segment.summary.widest(column)).max().unwrap_or(0)).sum()
    }

    /// As [`Self::sizes`], for what is in memory.
    pub fn resident_sizes(&self) -> impl Iterator<Item = (&str, usize)> {
        self.parts.iter().zip(&self.segment_indexes).map(|(part, indexed)| {
            let indexes: usize = indexed.indexes.iter().map(|index| index.resident_bytes()).sum();
            (part.segment.name(), part.segment.resident_bytes() + part.deleted.serialized_size() + indexes)
        })
    }

    /// Each segment's name, and its size with its indexes here.
    pub fn sizes(&self) -> impl Iterator<Item = (&str, usize)> {
        self.parts.iter().zip(&self.segment_indexes).map(|(part, indexed)| {
            let indexes: usize = indexed.indexes.iter().map(|index| index.bytes()).sum();
            (part.segment.name(), part.segment.bytes() + part.deleted.serialized_size() + indexes)
        })
    }
}

impl SegmentIndexes {
    pub fn new(layout: &Layout, cell: Cell) -> Self {
        Self { cell, indexes: Vec::new(), zone_maps: layout.columns.iter().map(|_| ZoneMap::default()).collect() }
    }
}
