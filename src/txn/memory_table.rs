//! A memory table in one database state: its rows, its identity counter, and a way to the changes that came later.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::row_ids::RowIds;
use crate::bail;
use crate::catalog::Relation;
use crate::error::Result;
use crate::sql::IndexRole;
use crate::storage::{Budget, IndexedSnapshot, PhysicalLayout, Snapshot, find_column, layout_with_row_id};
use crate::types::Column;
use crate::types::Zone;

#[derive(Clone)]
pub struct MemoryTable {
    pub rows: Arc<IndexedSnapshot>,
    pub(super) identity: Arc<IdentityCounter>,
    /// Differs after the rows were replaced as a whole, as by TRUNCATE or ALTER TABLE.
    pub(super) epoch: u64,
    /// The last commit that changed a row. Compaction changes none.
    pub(super) changed_at: i64,
    pub(super) later_changes: Arc<LaterChanges>,
    /// What a checkpoint would free on disk: the table's log, and the files of segments that are gone.
    pub(super) garbage_bytes: usize,
}

impl MemoryTable {
    /// A table of a new epoch.
    pub(super) fn new(rows: IndexedSnapshot, identity: Arc<IdentityCounter>) -> Self {
        static LAST_EPOCH: AtomicU64 = AtomicU64::new(0);
        let epoch = LAST_EPOCH.fetch_add(1, Ordering::Relaxed);
        Self { rows: Arc::new(rows), identity, epoch, changed_at: 0, later_changes: Arc::default(), garbage_bytes: 0 }
    }

    pub(super) fn empty(table: &Relation, identity: Arc<IdentityCounter>, budget: &Arc<Budget>) -> Result<Self> {
        let rows = Snapshot::empty(layout_with_row_id(&table.columns));
        Ok(Self::new(IndexedSnapshot::new(rows, &physical_layout_of(table)?, &[], budget)?, identity))
    }

    /// How many values its identity has given out.
    pub fn identities(&self) -> i64 {
        self.identity.given.load(Ordering::Relaxed)
    }

    pub(super) fn with_rows(&self, rows: IndexedSnapshot) -> Self {
        let (identity, later_changes) = (self.identity.clone(), self.later_changes.clone());
        Self { rows: Arc::new(rows), identity, later_changes, ..*self }
    }
}

pub(super) fn physical_layout_of(table: &Relation) -> Result<Arc<PhysicalLayout>> {
    let Some(shape) = table.shape() else { bail!(WRONG_OBJECT_TYPE, "{} is not a table", table.label()) };
    let zone = Zone::parse(&shape.zone)?;
    for key in shape.indexes.iter().filter(|index| index.role != IndexRole::Plain).flat_map(|index| &index.keys) {
        let Column { name, ty, .. } = &table.columns[find_column("a key", &key.column, &table.columns)?];
        if ty.foreign().is_some_and(|foreign| !foreign.has_unique_text()) {
            bail!(FEATURE_NOT_SUPPORTED, "a key of a table cannot have column \"{name}\" of type {ty}");
        }
    }
    PhysicalLayout::new(&table.columns, &shape.indexes, shape.partitioning.as_ref(), &shape.distribution, zone)
        .map(Arc::new)
}

/// A link in a list that leads from each state of a table to the next, with the ids of the rows that were updated or
/// deleted in between. Nothing points backward, so a link is freed once no snapshot is as old as it is.
#[derive(Default)]
pub(super) struct LaterChanges(OnceLock<(RowIds, Arc<Self>)>);

impl LaterChanges {
    /// Called once for the newest link, when the next state is published.
    pub fn link(&self, changed: RowIds, next: Arc<Self>) {
        let _ = self.0.set((changed, next));
    }

    pub fn touch_any(&self, ids: &RowIds) -> bool {
        let mut links = std::iter::successors(self.0.get(), |(_, next)| next.0.get());
        links.any(|(changed, _)| changed.overlaps(ids))
    }
}

impl Drop for LaterChanges {
    /// Frees the list in a loop, since a long one would overflow the stack.
    fn drop(&mut self) {
        let mut link = self.0.take();
        while let Some(mut next) = link.and_then(|(_, next)| Arc::into_inner(next)) {
            link = next.0.take();
        }
    }
}

/// Counts the values that an identity column has been given. Transactions share it, and never give one back.
#[derive(Default)]
pub(super) struct IdentityCounter {
    given: AtomicI64,
    /// The count that a start after a crash is to begin at, so that it repeats no value which a client has seen.
    reserving: AtomicI64,
    /// As much of `reserving` as is on the disk.
    reserved: AtomicI64,
}

impl IdentityCounter {
    /// A crash skips at most this many values, and an open transaction waits for the disk once for as many.
    const RESERVED_AHEAD: i64 = 32;

    pub fn starting_at(given: i64) -> Arc<Self> {
        Arc::new(Self { given: given.into(), reserving: 0.into(), reserved: given.into() })
    }

    /// How many were given before this one, unless there can be no more.
    pub fn take(&self) -> Option<i64> {
        self.given.try_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_add(1)).ok()
    }

    pub fn set(&self, count: i64) {
        self.given.store(count, Ordering::SeqCst);
    }

    pub fn skip_to(&self, count: i64) {
        self.given.fetch_max(count, Ordering::Relaxed);
    }

    /// The count to write to the disk.
    pub fn to_save(&self) -> i64 {
        self.given.load(Ordering::SeqCst).max(self.reserving.load(Ordering::SeqCst))
    }

    /// The count to save and then pass to [`Self::confirm`], if values have been given that the disk does not cover.
    pub fn reserve(&self) -> Option<i64> {
        let given = self.given.load(Ordering::SeqCst);
        (given > self.reserved.load(Ordering::SeqCst)).then(|| {
            self.reserving.fetch_max(given.saturating_add(Self::RESERVED_AHEAD), Ordering::SeqCst);
            self.to_save()
        })
    }

    pub fn confirm(&self, saved: i64) {
        self.reserved.fetch_max(saved, Ordering::SeqCst);
    }

    /// Gives up what was reserved, for a clean stop, and says whether the disk may have another count.
    pub fn release(&self) -> bool {
        self.reserving.store(0, Ordering::SeqCst);
        self.reserved.swap(0, Ordering::SeqCst) != self.given.load(Ordering::SeqCst)
    }
}
