//! One segment's part of a secondary index. Like the segment, it is built once and never changed.
//!
//! It holds only addresses: in a hash table for equality, in key order for ranges and sorting, or both.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::{SortColumn, SortOptions, concat, lexsort_to_indices};

use super::budget::{Budget, Charge, Overdraft};
use super::cells::Row;
use super::index::Index;
use super::physical_layout::IndexLayout;
use super::segment::{CHUNK_ROWS, Segment};
use crate::error::Result;

#[derive(Debug)]
pub struct Secondary {
    /// The key's columns, for each chunk.
    keys: Vec<Vec<ArrayRef>>,
    /// The hash table, which omits rows that have a NULL in their key. An ordered index has one only if it is unique.
    hashed: Option<Index>,
    pub sorted: Vec<u32>,
    charge: Charge,
}

impl Secondary {
    pub fn build(segment: &Segment, index: &IndexLayout, budget: &Arc<Budget>, overdraft: Overdraft) -> Result<Self> {
        let key_of = |chunk: &super::segment::Chunk| index.columns().map(|at| chunk.rows.column(at).clone()).collect();
        let keys: Vec<Vec<ArrayRef>> = segment.chunks.iter().map(key_of).collect();
        let addresses: Vec<u32> = segment.addresses().iter().collect();
        let hashed = (index.unique || !index.ordered).then(|| {
            let keyed: Vec<u32> =
                addresses.iter().copied().filter(|address| is_whole(key_at(&keys, *address))).collect();
            let hashes: Vec<u64> = keyed.iter().map(|address| key_at(&keys, *address).hash()).collect();
            Index::new(&hashes, keyed.into_iter())
        });
        let mut sorted = Vec::new();
        if index.ordered {
            let column = |(position, key): (usize, &super::physical_layout::SortKey)| {
                let values = concat(&keys.iter().map(|chunk| chunk[position].as_ref()).collect::<Vec<_>>())?;
                let options = Some(SortOptions { descending: key.descending, nulls_first: key.descending });
                Ok(SortColumn { values, options })
            };
            let columns = index.keys.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
            sorted = lexsort_to_indices(&columns, None)?.values().iter().map(|row| addresses[*row as usize]).collect();
        }
        let charge =
            budget.charge(hashed.as_ref().map_or(0, Index::bytes) + size_of_val(sorted.as_slice()), overdraft)?;
        Ok(Self { keys, hashed, sorted, charge })
    }

    pub fn bytes(&self) -> usize {
        self.charge.bytes()
    }

    pub fn key(&self, address: u32) -> Row<'_> {
        key_at(&self.keys, address)
    }

    /// The addresses of the rows with this key, including deleted rows. `hash` is the key's hash.
    pub fn find<'a>(&'a self, key: Row<'a>, hash: u64) -> impl Iterator<Item = u32> {
        let candidates = self.hashed.iter().flat_map(move |hashed| hashed.candidates(hash));
        candidates.filter(move |address| self.key(*address).same_as(key))
    }
}

/// Whether a key has no NULL in it, and so can equal another.
pub fn is_whole(key: Row) -> bool {
    key.columns.iter().all(|column| column.is_valid(key.at))
}

fn key_at(keys: &[Vec<ArrayRef>], address: u32) -> Row<'_> {
    Row { columns: &keys[address as usize / CHUNK_ROWS], at: address as usize % CHUNK_ROWS }
}
