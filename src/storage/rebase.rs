//! Carrying the changes between two snapshots over to a third.
//!
//! A transaction's writes are rebased on what others have committed meanwhile, and the commits that came during a
//! background compaction are rebased on its result. Rows are matched by their key, which no update changes.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use roaring::RoaringBitmap;

use super::{Budget, IndexedSnapshot, Part, Repeats, Snapshot, SnapshotBuilder};
use crate::error::Result;

impl IndexedSnapshot {
    /// Makes to `onto` the changes that led from `base` to this snapshot. The caller knows that `onto` has not changed
    /// the same rows, nor added the same keys.
    pub fn rebase(&self, base: &Snapshot, onto: &Self, budget: &Arc<Budget>) -> Result<Self> {
        let changed = self.by_segment();
        let mut next = Snapshot::clone(onto);
        let mut moved_keys = Vec::new();
        for part in &base.parts {
            let later = changed.get(part);
            if later.is_some_and(|later| Arc::ptr_eq(&later.deleted, &part.deleted)) {
                continue;
            }
            match (next.parts.iter_mut().find(|own| Arc::ptr_eq(&own.segment, &part.segment)), later) {
                (Some(own), Some(later)) if Arc::ptr_eq(&own.deleted, &part.deleted) => *own = later.clone(),
                (Some(own), Some(later)) => *Arc::make_mut(&mut own.deleted) |= &*later.deleted,
                (Some(own), None) => own.deleted = Arc::new(part.segment.addresses()),
                // Compaction has moved these rows to another segment.
                (None, later) => moved_keys.extend(part.keys_gone(later, &base.layout.key)?),
            }
        }
        let mut builder = SnapshotBuilder::new(next, budget, Repeats::Refuse);
        moved_keys.iter().for_each(|keys| builder.delete_unseen_of(keys));
        self.with_added(builder.snapshot(), base, onto, budget)
    }

    /// As [`Self::rebase`] for a memory table, given the ids of the rows that were changed or deleted. It is faster if
    /// those are few.
    pub fn rebase_ids(
        &self,
        base: &Snapshot,
        ids: impl Iterator<Item = u64>,
        onto: &Self,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let mut next = Snapshot::clone(onto);
        ids.for_each(|id| next.delete_id(id));
        next.parts.retain(|part| part.rows() > 0);
        self.with_added(next, base, onto, budget)
    }

    /// `next`, which is what remains of `onto`, with the parts that this snapshot has gained since `base`.
    fn with_added(&self, mut next: Snapshot, base: &Snapshot, onto: &Self, budget: &Arc<Budget>) -> Result<Self> {
        let known = base.by_segment();
        next.parts.extend(self.parts.iter().filter(|part| !known.has(part)).cloned());
        Self::of_same_rows(next, &[onto, self], budget)
    }
}

impl Part {
    /// The keys of the rows that are live here, but not in a `later` state of the same segment, or without one, at all.
    fn keys_gone(&self, later: Option<&Self>, key: &[usize]) -> Result<Vec<RecordBatch>> {
        let gone: RoaringBitmap =
            later.map_or_else(|| self.segment.addresses(), |later| (*later.deleted).clone()) - &*self.deleted;
        let chunks = self.segment.chunks.iter().enumerate().map(|(number, chunk)| (chunk.addresses(number), chunk));
        let touched = chunks.filter(|(range, _)| gone.range_cardinality(range.clone()) > 0);
        touched
            .map(|(range, chunk)| {
                let is_gone: BooleanArray = range.map(|address| Some(gone.contains(address))).collect();
                Ok(filter_record_batch(&chunk.rows().project(key)?, &is_gone)?)
            })
            .collect()
    }
}
