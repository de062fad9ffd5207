//! Locking tables and rows, and making a statement's changes to a table the transaction's.

use std::sync::Arc;
use std::time::Duration;

use roaring::RoaringTreemap;
use tokio::task::block_in_place;

use super::Changed;
use super::locks::{Acquired, Key};
use super::row_ids::RowIds;
use super::state::{StoredTable, newer_than_snapshot, serialization_failure};
use super::transaction::WriteSet;
use super::{CachedTable, Edit, MemoryTable, PendingLoad, Transaction};
use crate::catalog::{Relation, RelationId};
use crate::error::{Error, Result, SqlState};
use crate::sql::{LockMode, OnLocked, RowLockMode};
use crate::storage::{Budget, IndexedSnapshot, Part, Snapshot, compact};

/// Indexing up to this many rows takes less time than handing the thread's other tasks over would.
const FEW_ROWS: usize = 64;

impl WriteSet {
    /// The table's rows if these writes are made on top of `current`.
    pub(super) fn rows_on(&self, current: &MemoryTable, budget: &Arc<Budget>) -> Result<Arc<IndexedSnapshot>> {
        let own = &self.table.rows;
        let Some(base) = self.base.as_ref().filter(|base| !Arc::ptr_eq(&base.rows, &current.rows)) else {
            return Ok(own.clone());
        };
        Ok(Arc::new(match self.removed.len() <= FEW_ROWS as u64 {
            true => own.rebase_ids(&base.rows, self.removed.iter(), &current.rows, budget)?,
            false => own.rebase(&base.rows, &current.rows, budget)?,
        }))
    }

    /// The uncommitted rows, if other transactions could add rows with the same unique keys.
    pub(super) fn claim(&self) -> Option<Arc<IndexedSnapshot>> {
        let base = self.base.as_ref().filter(|base| base.rows.has_unique_index())?;
        Some(Arc::new(self.table.rows.added_since(&base.rows)))
    }
}

impl Transaction {
    /// Locks a table until the transaction ends. It fails with [`Error::stale_snapshot`] if the statement must see
    /// what was committed before it got the lock.
    pub async fn lock_table(&mut self, id: RelationId, mode: LockMode, on_locked: OnLocked) -> Result<()> {
        let base = self.base();
        let Some(definition) = base.definitions.relations.get(&id).filter(|_| self.frozen.is_none()) else {
            return Ok(());
        };
        let acquired = self.locker.lock(Key::Relation(id), mode, self.timeout(on_locked)).await?;
        if acquired == Acquired::AlreadyHeld || self.database.is_at(&base) {
            return Ok(());
        }
        let latest = self.database.state();
        let is_redefined = match mode {
            // Whoever is to alter the table must also see what has been built on it.
            LockMode::AccessExclusive => !Arc::ptr_eq(&base.definitions, &latest.definitions),
            _ => latest.definitions.relations.get(&id).is_none_or(|now| !Arc::ptr_eq(now, definition)),
        };
        let is_replaced = base.memory(id).map(|table| table.epoch) != latest.memory(id).map(|table| table.epoch);
        let needs_latest = is_replaced || acquired == Acquired::AfterWait || mode > LockMode::RowExclusive;
        if is_redefined || needs_latest && !self.is_pinned() { Err(Error::stale_snapshot()) } else { Ok(()) }
    }

    /// Makes plain readers of a table wait until the transaction ends.
    pub async fn lock_out_readers(&mut self, id: RelationId, on_locked: OnLocked) -> Result<()> {
        self.locker.lock(Key::Readers(id), LockMode::AccessExclusive, self.timeout(on_locked)).await.map(drop)
    }

    /// To be called with the memory tables that a statement reads, before it runs.
    pub async fn note_reads(&mut self, tables: impl IntoIterator<Item = &RelationId>) -> Result<()> {
        for id in tables {
            if self.is_serializable() {
                self.reads.insert(*id);
            }
            if self.database.locks.readers_may_wait() && self.frozen.is_none() {
                let mark = self.locker.mark();
                let acquired = self.locker.lock(Key::Readers(*id), LockMode::AccessShare, self.lock_timeout).await?;
                self.locker.release_to(mark);
                if acquired == Acquired::AfterWait {
                    return Err(Error::stale_snapshot());
                }
            }
        }
        Ok(())
    }

    /// Locks rows that a statement has read from its snapshot, and fails if one has been changed since.
    pub async fn lock_rows(
        &mut self,
        table: &Relation,
        mode: RowLockMode,
        ids: &RowIds,
        on_locked: OnLocked,
    ) -> Result<()> {
        let Some(seen) = self.shared_base(table)? else { return Ok(()) };
        if ids.is_empty() {
            return Ok(());
        }
        let timeout = if on_locked == OnLocked::Wait { self.lock_timeout } else { Some(Duration::ZERO) };
        match self.locker.lock_rows(table.id, mode, ids, timeout).await {
            // It was locked after the statement looked, and the next attempt will skip it.
            Err(error) if on_locked == OnLocked::Skip && *error.state() == SqlState::LOCK_NOT_AVAILABLE => {
                return Err(Error::stale_snapshot());
            }
            outcome => outcome?,
        };
        if seen.later_changes.touch_any(ids) {
            let detail =
                || format!("Another transaction changed or deleted one of the same rows of {}.", table.label());
            return Err(self.conflict(|| serialization_failure(detail())));
        }
        Ok(())
    }

    pub fn rows_locked_by_others(&self, table: RelationId, mode: RowLockMode) -> RoaringTreemap {
        self.locker.rows_locked_by_others(table, mode)
    }

    /// Starts a statement's changes to a table, which the caller has locked.
    pub fn edit(&self, table: &Arc<Relation>) -> Result<Edit> {
        Ok(Edit::new(self.database.clone(), table.clone(), self.table(table)?))
    }

    /// Locks the rows and keys that an edit has changed, and makes it part of the transaction.
    pub async fn finish_edit(&mut self, edit: &mut Edit) -> Result<Changed> {
        let table = edit.table.clone();
        let Edit { reads_table, keeps_keys, .. } = *edit;
        let is_slight = edit.count <= FEW_ROWS;
        let mut finish = || -> Result<_> {
            let (rows, removed) = edit.finish()?;
            let fresh = rows.added_since(&edit.before.rows);
            Ok((self.compact_own(&table, rows, &edit.budget)?, removed, fresh))
        };
        let (rows, removed, fresh) = match if is_slight { finish() } else { block_in_place(finish) } {
            Err(duplicate) if *duplicate.state() == SqlState::UNIQUE_VIOLATION => {
                // The key is free after all if another transaction is about to delete or change its row.
                let locked = self.rows_locked_by_others(table.id, RowLockMode::Share);
                if !locked.is_empty() {
                    let holders = (edit.key_holders()? & locked).into();
                    Box::pin(self.lock_rows(&table, RowLockMode::Share, &holders, OnLocked::Wait)).await?;
                }
                return Err(duplicate);
            }
            finished => finished?,
        };
        let before = &edit.before;
        let changed = Changed {
            table: table.clone(),
            before: before.rows.clone(),
            removed,
            keeps_keys,
            fresh: fresh.parts.clone(),
        };
        if table.is_temporary() {
            self.put_temporary_rows(table.id, before.with_rows(rows));
            return Ok(changed);
        }

        self.lock_rows(&table, RowLockMode::Update, &changed.removed, OnLocked::Wait).await?;
        let (base, removed) = match self.work.tables.get(&table.id) {
            Some(earlier) => (earlier.base.clone(), earlier.removed.clone()),
            None => (Some(before.clone()), RowIds::default()),
        };
        let mut written = WriteSet { base, table: before.with_rows(rows), removed };
        written.removed.add(&changed.removed);
        // A key that stays with its row is held by the lock on that row.
        if let Some(claim) = if keeps_keys { None } else { written.claim() } {
            self.locker.claim_keys(table.id, claim, &fresh, self.lock_timeout).await?;
            let detail = || format!("Another transaction added a row with one of the same keys to {}.", table.label());
            self.check_new_keys(table.id, &written, &fresh).map_err(|duplicate| match reads_table {
                true => self.conflict(|| serialization_failure(detail())),
                false => duplicate,
            })?;
        }
        self.put_table(table.id, written);
        self.work.wrote_rows = true;
        Ok(changed)
    }

    /// Fails if one of the `fresh` rows has a unique key of a row that was committed after the statement's snapshot.
    fn check_new_keys(&self, id: RelationId, written: &WriteSet, fresh: &IndexedSnapshot) -> Result<()> {
        let latest = self.database.state();
        let (Some(base), Some(current)) = (&written.base, latest.memory(id)) else { return Ok(()) };
        if base.changed_at == current.changed_at || fresh.parts.is_empty() {
            return Ok(());
        }
        fresh.check_disjoint(&written.rows_on(current, &self.database.budget)?.added_since(&written.table.rows))
    }

    /// Merges the segments that the transaction has added to a table. The committed ones stay as they are.
    fn compact_own(
        &self,
        table: &Relation,
        mut rows: IndexedSnapshot,
        budget: &Arc<Budget>,
    ) -> Result<IndexedSnapshot> {
        let (id, base) = (table.id, self.base());
        let base = self.work.tables.get(&id).and_then(|written| written.base.as_ref()).or(base.memory(id));
        let committed = base.map(|table| Snapshot::by_segment(&table.rows)).unwrap_or_default();
        let is_own = |part: &Part| !committed.has(part);
        while let Some(compacted) = compact(&rows, is_own, budget)? {
            rows = compacted;
        }
        Ok(rows)
    }

    /// Makes the identity values that a table has given out safe to show before the commit: no crash will give them again.
    pub async fn reserve_identities(&mut self, table: &Relation) -> Result<()> {
        self.database.reserve_identities(table, &self.table(table)?).await
    }

    /// Takes the right to load a cached table, and returns the table as the transaction must continue it.
    /// That is `None` if it has been dropped, or is still to be created.
    pub async fn lock_cache(&mut self, id: RelationId) -> Result<Option<Arc<CachedTable>>> {
        self.locker.lock(Key::Storage(id), LockMode::Exclusive, self.lock_timeout).await?;
        self.refresh()?;
        Ok(self.work.caches.get(&id).or(self.database.state().cache(id)).cloned())
    }

    /// Replaces a cached table that [`Self::lock_cache`] has locked. `load` is the one that read the new rows.
    pub fn put_cache(&mut self, id: RelationId, table: CachedTable, load: Option<Arc<dyn PendingLoad>>) {
        let table = Arc::new(table);
        self.view_mut().tables.insert_mut(id, StoredTable::Cached(table.clone()));
        self.work.caches.insert_mut(id, table);
        if let Some(load) = load {
            self.work.loads.push_front_mut(load);
        }
    }

    /// A memory table as the transaction has it so far.
    pub fn table(&self, table: &Relation) -> Result<MemoryTable> {
        match self.work.temporary.0.get(&table.id).and_then(|held| held.table.as_ref()) {
            Some(rows) => Ok(rows.clone()),
            None => self.view().memory_table(table).cloned(),
        }
    }

    pub(super) fn put_table(&mut self, id: RelationId, written: WriteSet) {
        self.view_mut().tables.insert_mut(id, StoredTable::Memory(written.table.clone()));
        self.work.tables.insert_mut(id, written);
    }

    /// The committed table that the snapshot has, or `None` if no other transaction can be writing to the table.
    /// It fails if that table has since been replaced.
    pub(super) fn shared_base(&self, table: &Relation) -> Result<Option<MemoryTable>> {
        if table.is_temporary()
            || self.frozen.is_some()
            || self.work.tables.get(&table.id).is_some_and(|written| written.base.is_none())
        {
            return Ok(None);
        }
        let seen = self.base().memory_table(table)?.clone();
        if self.database.state().memory(table.id).is_none_or(|latest| latest.epoch != seen.epoch) {
            return Err(self.conflict(|| newer_than_snapshot(table)));
        }
        Ok(Some(seen))
    }

    fn timeout(&self, on_locked: OnLocked) -> Option<Duration> {
        if on_locked == OnLocked::Fail { Some(Duration::ZERO) } else { self.lock_timeout }
    }
}
