//! The committed rows of the memory tables.
//!
//! They are one immutable map, so a transaction that keeps it sees all tables as of one moment, and
//! a commit changes several at once. Each row has an id in a last, hidden column, which is its key
//! in the store: a new one at each insert or update, and the same through any compaction.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use roaring::RoaringBitmap;

use super::segment::addresses;
use super::{IndexedSnapshot, Part};
use crate::catalog::{Relation, RelationId};
use crate::error;
use crate::error::Result;

/// The name of the hidden column. No name that a user can type holds a NUL.
pub const ROW_ID: &str = "\0row";

/// An error stands for a table whose files are damaged.
pub type MemoryTables = HashMap<RelationId, Result<MemoryTable>>;

#[derive(Clone)]
pub struct MemoryTable {
    pub rows: Arc<IndexedSnapshot>,
    /// How many values its identity column has been given. Transactions share it, and never give one back.
    pub identities: Arc<AtomicI64>,
}

impl MemoryTable {
    /// Fails if columns have been added or dropped between these rows and this definition.
    pub fn matching(self, table: &Relation) -> Result<Self> {
        if self.rows.layout.columns.split_last().is_some_and(|(_, columns)| *columns == *table.columns) {
            return Ok(self);
        }
        Err(error!(T_R_SERIALIZATION_FAILURE, "the columns of {} were changed meanwhile", table.label())
            .hint("Run the transaction again."))
    }
}

impl Part {
    /// The keys of the rows that are live here, but not in a `later` state of the same segment, or without one, at all.
    pub fn keys_gone(&self, later: Option<&Self>, key: &[usize]) -> Result<Vec<RecordBatch>> {
        let gone: RoaringBitmap =
            later.map_or_else(|| self.segment.addresses(), |later| (*later.deleted).clone()) - &*self.deleted;
        let chunks =
            self.segment.chunks.iter().enumerate().map(|(number, chunk)| (addresses(number, &chunk.rows), &chunk.rows));
        let touched = chunks.filter(|(range, _)| gone.range_cardinality(range.clone()) > 0);
        touched
            .map(|(range, rows)| {
                let is_gone: BooleanArray = range.map(|address| Some(gone.contains(address))).collect();
                Ok(filter_record_batch(&rows.project(key)?, &is_gone)?)
            })
            .collect()
    }
}
