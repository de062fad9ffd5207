//! One segment's part of a secondary index. Like the segment, it is built once and never changed.
//!
//! It holds only addresses: in a hash table for equality, in key order for ranges and sorting, or both.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::{LexicographicalComparator, SortColumn, SortOptions, concat, lexsort_to_indices};

use super::budget::{Budget, Charge, Overdraft};
use super::cells::Row;
use super::index::Index;
use super::physical_layout::IndexLayout;
use super::segment::{CHUNK_ROWS, Segment};
use crate::error::Result;
use crate::work;
use roaring::RoaringBitmap;

/// Rows are sorted in runs of this many, each of which takes a small part of a second.
const RUN_ROWS: usize = 1 << 17;

#[derive(Debug)]
pub struct Secondary {
    /// The key's columns, for each chunk.
    keys: Vec<Vec<ArrayRef>>,
    /// The hash table, under the index's collations. It omits a key with a NULL in it that need not be unique.
    /// An ordered index has one only if it is unique.
    hashed: Option<Index>,
    /// The rows whose keys need not be unique.
    exempt: RoaringBitmap,
    pub sorted: Vec<u32>,
    charge: Charge,
}

impl Secondary {
    pub fn build(segment: &Segment, index: &IndexLayout, budget: &Arc<Budget>, overdraft: Overdraft) -> Result<Self> {
        let key_of = |chunk: &super::segment::Chunk| index.columns().map(|at| chunk.rows.column(at).clone()).collect();
        let keys: Vec<Vec<ArrayRef>> = segment.chunks.iter().map(key_of).collect();
        let addresses: Vec<u32> = segment.each_address().collect();
        let is_constrained = |address: u32| {
            let (rows, at) = segment.locate(address);
            index.constrains(rows, at)
        };
        let exempt: RoaringBitmap =
            addresses.iter().copied().filter(|address| index.unique && !is_constrained(*address)).collect();
        let mut hashed = None;
        if index.unique || !index.ordered {
            let keyed: Vec<u32> = addresses
                .iter()
                .copied()
                .filter(|address| key_at(&keys, *address).is_whole() || index.unique && !exempt.contains(*address))
                .collect();
            let mut hashes = Vec::with_capacity(keyed.len());
            for some in keyed.chunks(CHUNK_ROWS) {
                work::check_interrupt()?;
                hashes.extend(some.iter().map(|address| key_at(&keys, *address).hash_under(&index.collations)));
            }
            hashed = Some(Index::new(&hashes, keyed.into_iter()));
        }
        let mut sorted = Vec::new();
        if index.ordered && addresses.len() == 1 {
            sorted = addresses;
        } else if index.ordered {
            sorted = sort(&keys, index)?.into_iter().map(|row| addresses[row as usize]).collect();
        }
        let charge =
            budget.charge(hashed.as_ref().map_or(0, Index::bytes) + size_of_val(sorted.as_slice()), overdraft)?;
        Ok(Self { keys, hashed, exempt, sorted, charge })
    }

    pub fn bytes(&self) -> usize {
        self.charge.bytes()
    }

    pub fn key(&self, address: u32) -> Row<'_> {
        key_at(&self.keys, address)
    }

    /// The addresses of the rows whose keys may have this hash, including deleted rows.
    pub fn candidates(&self, hash: u64) -> impl Iterator<Item = u32> {
        self.hashed.iter().flat_map(move |hashed| hashed.candidates(hash))
    }

    /// A row's key, if that must be unique.
    pub fn unique_key(&self, address: u32) -> Option<Row<'_>> {
        (!self.exempt.contains(address)).then(|| self.key(address))
    }
}

/// The numbers of the rows in key order. Arrow's sort cannot be cancelled, so it only makes runs, which are then merged.
fn sort(keys: &[Vec<ArrayRef>], index: &IndexLayout) -> Result<Vec<u32>> {
    let mut columns = Vec::new();
    for (position, key) in index.keys.iter().enumerate() {
        let values = concat(&keys.iter().map(|chunk| chunk[position].as_ref()).collect::<Vec<_>>())?;
        let options = Some(SortOptions { descending: key.descending, nulls_first: key.descending });
        columns.push(SortColumn { values, options });
    }
    let count = columns.first().map_or(0, |column| column.values.len());
    let mut rows = Vec::with_capacity(count);
    for start in (0..count).step_by(RUN_ROWS) {
        work::check_interrupt()?;
        let length = RUN_ROWS.min(count - start);
        let slice = |column: &SortColumn| SortColumn { values: column.values.slice(start, length), ..*column };
        let run = lexsort_to_indices(&columns.iter().map(slice).collect::<Vec<_>>(), None)?;
        rows.extend(run.values().iter().map(|row| row + start as u32));
    }
    if count > RUN_ROWS {
        let comparator = LexicographicalComparator::try_new(&columns)?;
        // The stable sort finds the runs, and only merges them.
        work::catch_stop(|| {
            rows.sort_by(|a, b| {
                work::check_or_unwind(work::check_interrupt());
                comparator.compare(*a as usize, *b as usize)
            })
        })?;
    }
    Ok(rows)
}

fn key_at(keys: &[Vec<ArrayRef>], address: u32) -> Row<'_> {
    Row { columns: &keys[address as usize / CHUNK_ROWS], at: address as usize % CHUNK_ROWS }
}
