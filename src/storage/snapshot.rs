//! A table at one moment: segments, and which of their rows are deleted. No key is live twice.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use roaring::RoaringBitmap;

use super::cells::Row;
use super::segment::{Layout, Segment};
use crate::error::Result;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub layout: Arc<Layout>,
    /// Oldest first.
    pub parts: Vec<Part>,
}

/// A segment as one snapshot sees it.
#[derive(Clone, Debug)]
pub struct Part {
    pub segment: Arc<Segment>,
    /// Addresses in the segment.
    pub deleted: Arc<RoaringBitmap>,
}

#[derive(Default)]
pub struct BySegment<'a> {
    parts: &'a [Part],
    /// By name, if there are too many to search.
    positions: Option<HashMap<&'a str, usize, foldhash::fast::RandomState>>,
    /// The likeliest position: the one after the last find, since related snapshots have their parts in one order.
    next: Cell<usize>,
}

const FEW_PARTS: usize = 64;

impl<'a> BySegment<'a> {
    /// The position of the part that has the same segment as this one.
    #[inline]
    pub(super) fn position(&self, Part { segment, .. }: &Part) -> Option<usize> {
        let next = self.next.get();
        let is_next = self.parts.get(next).is_some_and(|own| Arc::ptr_eq(&own.segment, segment));
        let found = if is_next { next } else { self.search(segment)? };
        self.next.set(found + 1);
        Some(found)
    }

    fn search(&self, segment: &Segment) -> Option<usize> {
        let is_same =
            |own: &Part| own.segment.fingerprint == segment.fingerprint && own.segment.name() == segment.name();
        match &self.positions {
            Some(positions) => positions.get(segment.name()).copied(),
            None => self.parts.iter().position(is_same),
        }
    }

    pub fn get(&self, part: &Part) -> Option<&'a Part> {
        self.position(part).map(|position| &self.parts[position])
    }

    #[inline]
    pub fn has(&self, part: &Part) -> bool {
        self.position(part).is_some()
    }
}

/// Where a row is in a snapshot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowId {
    pub part: usize,
    pub address: u32,
}

impl Snapshot {
    pub fn empty(layout: Arc<Layout>) -> Self {
        Self { layout, parts: vec![] }
    }

    pub fn rows(&self) -> usize {
        self.parts.iter().map(Part::rows).sum()
    }

    /// Whether reading it may wait for a disk.
    pub fn is_mapped(&self) -> bool {
        self.parts.iter().any(|part| part.segment.is_mapped())
    }

    /// Whether a reader has found one of its files damaged.
    pub fn is_damaged(&self) -> bool {
        self.parts.iter().any(|part| part.segment.is_damaged())
    }

    /// Finds its parts by their segments.
    pub fn by_segment(&self) -> BySegment<'_> {
        let numbered = || self.parts.iter().enumerate().map(|(at, part)| (part.segment.name(), at)).collect();
        BySegment { parts: &self.parts, positions: (self.parts.len() > FEW_PARTS).then(numbered), next: Cell::new(0) }
    }

    /// Whether both are made of the very same segments and deletions.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let same = |(a, b): (&Part, &Part)| Arc::ptr_eq(&a.segment, &b.segment) && Arc::ptr_eq(&a.deleted, &b.deleted);
        self.parts.len() == other.parts.len() && self.parts.iter().zip(&other.parts).all(same)
    }

    /// Leaves out the chunks whose values of a column, as whole numbers, are all below `bound`.
    /// Rows are stored in the order that they changed, so few chunks remain for a recent bound.
    pub fn without_chunks_below(mut self, column: usize, bound: i64) -> Self {
        for Part { segment, deleted } in &mut self.parts {
            for (number, chunk) in segment.chunks.iter().enumerate() {
                if chunk.greatest(column).is_some_and(|greatest| greatest < bound) {
                    Arc::make_mut(deleted).insert_range(chunk.addresses(number));
                }
            }
        }
        self
    }

    /// The row with the key that `keys` hold at position `at`, as a batch of one row.
    #[cfg(test)]
    pub fn lookup(&self, keys: &[datafusion::arrow::array::ArrayRef], at: usize) -> Option<RecordBatch> {
        let (chunk, at) = self.locate(self.find(Row { columns: keys, at })?);
        Some(chunk.slice(at, 1))
    }

    pub(super) fn find(&self, key: Row) -> Option<RowId> {
        self.find_hashed(key.hash(), |other| other.same_as(key))
    }

    pub(super) fn find_hashed(&self, hash: u64, is_wanted: impl Fn(Row) -> bool) -> Option<RowId> {
        self.parts.iter().enumerate().rev().find_map(|(number, part)| {
            Some(RowId { part: number, address: part.segment.find(hash, &part.deleted, &is_wanted)? })
        })
    }

    /// As [`Self::find`], in the parts at these positions.
    pub(super) fn find_among(&self, parts: &[usize], key: Row) -> Option<RowId> {
        let hash = key.hash();
        parts.iter().rev().find_map(|number| {
            let Part { segment, deleted } = &self.parts[*number];
            Some(RowId { part: *number, address: segment.find(hash, deleted, |other| other.same_as(key))? })
        })
    }

    pub(super) fn locate(&self, place: RowId) -> (&RecordBatch, usize) {
        self.parts[place.part].segment.locate(place.address)
    }
}

impl Part {
    pub fn rows(&self) -> usize {
        self.segment.rows().saturating_sub(self.deleted.len() as usize)
    }

    /// The numbers of the chunks that have a live row.
    pub(super) fn live_chunks(&self) -> impl Iterator<Item = usize> {
        let chunks = self.segment.chunks.iter().enumerate();
        chunks
            .filter(|(number, chunk)| !self.deleted.contains_range(chunk.addresses(*number)))
            .map(|(number, _)| number)
    }

    /// The live rows, a batch for each chunk that has any.
    pub fn live_rows(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        self.live_chunks().map(|number| match self.chunk(number) {
            (rows, Some(live)) => Ok(filter_record_batch(rows, &live)?),
            (rows, None) => Ok(rows.clone()),
        })
    }

    /// Chunk `number`, and which of its rows are live, unless all are.
    pub(super) fn chunk(&self, number: usize) -> (&RecordBatch, Option<BooleanArray>) {
        let chunk = &self.segment.chunks[number];
        let (rows, addresses) = (chunk.rows(), chunk.addresses(number));
        if self.deleted.range_cardinality(addresses.clone()) == 0 {
            return (rows, None);
        }
        let mut live = BooleanBufferBuilder::new(rows.num_rows());
        live.append_n(rows.num_rows(), true);
        for address in self.deleted.range(addresses.clone()) {
            live.set_bit((address - addresses.start) as usize, false);
        }
        (rows, Some(live.finish().into()))
    }
}
