//! The hash table of joins and aggregates, which numbers the distinct rows of some columns.

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::datatypes::DataType;

use crate::storage::{Row, hash_rows};

const VACANT: u32 = u32::MAX;

/// Whether two values of a layout are equal exactly when their bytes are.
pub fn is_key_layout(layout: &DataType) -> bool {
    let is_bytes = matches!(layout, DataType::Utf8 | DataType::Binary | DataType::FixedSizeBinary(_));
    is_bytes || *layout == DataType::Boolean || layout.is_primitive() && !layout.is_floating()
}

/// NULL equals NULL here. Without any column, all rows are one group.
pub struct Groups<'a> {
    keys: &'a [ArrayRef],
    /// Groups' numbers, by open addressing.
    slots: Vec<u32>,
    /// The first row of each group, and its hash.
    firsts: Vec<(u32, u64)>,
    /// The group of each row.
    pub of_rows: Vec<usize>,
}

impl<'a> Groups<'a> {
    pub fn new(keys: &'a [ArrayRef], rows: usize) -> Self {
        let slots = vec![VACANT; (rows * 2).next_power_of_two()];
        let mut groups = Self { keys, slots, firsts: Vec::new(), of_rows: Vec::with_capacity(rows) };
        for (at, hash) in hashes(keys, rows).enumerate() {
            let slot = groups.slot(Row { columns: keys, at }, hash);
            if groups.slots[slot] == VACANT {
                groups.slots[slot] = groups.firsts.len() as u32;
                groups.firsts.push((at as u32, hash));
            }
            groups.of_rows.push(groups.slots[slot] as usize);
        }
        groups
    }

    pub fn count(&self) -> usize {
        self.firsts.len()
    }

    /// The first row of each group.
    pub fn firsts(&self) -> UInt32Array {
        UInt32Array::from_iter_values(self.firsts.iter().map(|(row, _)| *row))
    }

    /// The group of each row of other columns, if there is one.
    pub fn find(&self, keys: &[ArrayRef], rows: usize) -> impl Iterator<Item = Option<usize>> {
        hashes(keys, rows).enumerate().map(move |(at, hash)| {
            let group = self.slots[self.slot(Row { columns: keys, at }, hash)];
            (group != VACANT).then_some(group as usize)
        })
    }

    /// The slot that holds a key's group, or the vacant one that would.
    fn slot(&self, key: Row, hash: u64) -> usize {
        let mask = self.slots.len() - 1;
        let mut slot = hash as usize & mask;
        while let Some((first, own)) = self.firsts.get(self.slots[slot] as usize)
            && (*own != hash || !key.same_as(Row { columns: self.keys, at: *first as usize }))
        {
            slot = (slot + 1) & mask;
        }
        slot
    }
}

fn hashes(keys: &[ArrayRef], rows: usize) -> impl Iterator<Item = u64> + use<> {
    let mut hashes = Vec::with_capacity(rows);
    hash_rows(keys, &mut hashes);
    hashes.resize(rows, 0);
    hashes.into_iter()
}
