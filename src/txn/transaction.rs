//! A transaction: its view of the database, its savepoints, and the attempts of its statements.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rpds::{ListSync, RedBlackTreeMapSync};

use super::locks::Locker;
use super::row_ids::RowIds;
use super::state::{NewServers, StoredTable};
use super::temporary::TemporaryTables;
use super::{CachedTable, Committing, Database, MemoryTable, PendingLoad, State};
use crate::catalog::TEMPORARY_SCHEMA;
use crate::catalog::{Change, RelationId};
use crate::error::{Error, Result};
use crate::source;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Isolation {
    /// Each statement sees the latest commits.
    #[default]
    ReadCommitted,
    /// All statements see the rows of one moment.
    RepeatableRead,
    /// As `RepeatableRead`, and it cannot commit a change if a memory table that it read has changed.
    Serializable,
}

/// One connection's transaction. After a commit or a rollback it is the next one, with the same temporary tables.
pub struct Transaction {
    pub(super) database: Arc<Database>,
    pub(super) locker: Locker,
    pub(super) work: Work,
    /// The temporary tables as the last commit left them.
    pub(super) committed_temporary: TemporaryTables,
    pub(super) last_temporary_id: u32,
    /// Settled by its first read.
    isolation: Option<Isolation>,
    /// The memory tables that it has read, if it is serializable.
    pub(super) reads: BTreeSet<RelationId>,
    /// Its transaction at the linked server that it has written to.
    pub remote: Option<source::Transaction>,
    /// Its snapshots of linked servers, from REPEATABLE READ on.
    pub snapshots: Option<Arc<source::Snapshots>>,
    /// The longest wait for a lock, where zero is none and `None` is any.
    pub lock_timeout: Option<Duration>,
    pub committing: Committing,
    /// See [`Self::freeze`].
    pub(super) frozen: Option<Arc<State>>,
}

/// All that a rollback takes back. The collections are persistent, so a copy costs a few reference counts.
#[derive(Clone, Default)]
pub(super) struct Work {
    /// `None` until the first statement, so that an idle connection keeps no old rows alive.
    states: Option<States>,
    /// Newest first.
    pub changes: ListSync<Change>,
    pub servers: NewServers,
    pub tables: RedBlackTreeMapSync<RelationId, WriteSet>,
    pub caches: RedBlackTreeMapSync<RelationId, Arc<CachedTable>>,
    pub loads: ListSync<Arc<dyn PendingLoad>>,
    pub temporary: TemporaryTables,
    pub deferred: super::deferred::Deferred,
    /// Whether it has written rows of a memory table that others see.
    pub wrote_rows: bool,
}

#[derive(Clone)]
struct States {
    /// What is committed, as far as the transaction is to see it.
    base: Arc<State>,
    /// The base with the transaction's changes.
    view: Arc<State>,
}

/// What a transaction has done to one memory table.
#[derive(Clone)]
pub(super) struct WriteSet {
    /// The committed table that `table` was made from. `None` if it replaces whatever is committed.
    pub base: Option<MemoryTable>,
    pub table: MemoryTable,
    /// The ids of the rows that it has updated or deleted.
    pub removed: RowIds,
}

#[derive(Clone)]
pub struct Savepoint {
    work: Work,
    locks: usize,
}

impl Work {
    pub fn has_changes(&self) -> bool {
        !(self.changes.is_empty() && self.tables.is_empty() && self.caches.is_empty())
    }

    pub fn forget_snapshot(&mut self) {
        self.states = None;
    }

    /// Oldest first.
    pub fn changes(&self) -> Vec<Change> {
        let mut changes: Vec<Change> = self.changes.iter().cloned().collect();
        changes.reverse();
        changes
    }
}

impl Database {
    /// `process_id` is that of the connection, or 0 for background work.
    pub fn transaction(self: &Arc<Self>, process_id: i32) -> Transaction {
        Transaction {
            database: self.clone(),
            locker: self.locks.locker(process_id),
            work: Work::default(),
            committed_temporary: TemporaryTables::default(),
            last_temporary_id: 0,
            isolation: None,
            reads: BTreeSet::new(),
            remote: None,
            snapshots: None,
            lock_timeout: None,
            committing: Committing::default(),
            frozen: None,
        }
    }
}

impl Transaction {
    /// The database as the current statement sees it, without temporary tables.
    pub fn view(&self) -> Arc<State> {
        self.work.states.as_ref().map_or_else(|| self.latest(), |states| states.view.clone())
    }

    /// From now on it reads only this state, as a function's body does that of the statement which calls it. It takes
    /// no locks, and must write only its own temporary tables.
    pub fn freeze(&mut self, state: &State) {
        let mut state = state.clone();
        let temporary = state.definitions.relations_in(TEMPORARY_SCHEMA).map(|table| Change::Relation(table.id, None));
        state.apply(&temporary.collect::<Vec<_>>(), &NewServers::default());
        self.frozen = Some(Arc::new(state));
    }

    fn latest(&self) -> Arc<State> {
        self.frozen.clone().unwrap_or_else(|| self.database.state())
    }

    /// The view, if it is kept for the next statement.
    pub fn kept_view(&self) -> Weak<State> {
        self.work.states.as_ref().map(|states| Arc::downgrade(&states.view)).unwrap_or_default()
    }

    /// The committed state that the view was made from.
    pub(super) fn base(&self) -> Arc<State> {
        self.work.states.as_ref().map_or_else(|| self.latest(), |states| states.base.clone())
    }

    pub(super) fn view_mut(&mut self) -> &mut State {
        let states = self.work.states.get_or_insert_with(|| {
            let base = self.database.state();
            States { view: base.clone(), base }
        });
        Arc::make_mut(&mut states.view)
    }

    /// Takes the snapshot for a statement. Definitions are always the latest, and so are rows unless they are pinned.
    pub fn refresh(&mut self) -> Result<()> {
        let is_latest = |States { base, .. }: &States| match &self.frozen {
            Some(frozen) => Arc::ptr_eq(frozen, base),
            None => self.database.is_at(base),
        };
        if self.work.states.as_ref().is_some_and(is_latest) {
            return Ok(());
        }
        let mut base = self.latest();
        if let Some(States { base: old, .. }) = self.work.states.as_ref().filter(|_| self.is_pinned()) {
            if Arc::ptr_eq(&old.definitions, &base.definitions) {
                return Ok(());
            }
            base = Arc::new(State { tables: old.tables.clone(), ..State::clone(&base) });
        }
        self.move_to(base)
    }

    /// Lets go of a snapshot that no later statement needs, so that it keeps no old rows alive.
    pub fn release_snapshot(&mut self) {
        if !self.is_pinned() && !self.has_changes() {
            self.work.forget_snapshot();
        }
    }

    /// Makes the transaction's changes again on top of another base.
    fn move_to(&mut self, base: Arc<State>) -> Result<()> {
        let mut view = base.clone();
        if self.work.has_changes() {
            self.rebase_writes(&base)?;
            let view = Arc::make_mut(&mut view);
            view.apply(&self.work.changes(), &self.work.servers);
            for (id, written) in &self.work.tables {
                view.tables.insert_mut(*id, StoredTable::Memory(written.table.clone()));
            }
            for (id, cache) in &self.work.caches {
                view.tables.insert_mut(*id, StoredTable::Cached(cache.clone()));
            }
        }
        self.work.states = Some(States { base, view });
        Ok(())
    }

    fn rebase_writes(&mut self, onto: &State) -> Result<()> {
        for (id, written) in &self.work.tables.clone() {
            if let (Some(base), Some(current)) = (&written.base, onto.memory(*id))
                && !Arc::ptr_eq(&base.rows, &current.rows)
            {
                let table = MemoryTable { rows: written.rows_on(current, &self.database.budget)?, ..current.clone() };
                let rebased = WriteSet { base: Some(current.clone()), table, ..written.clone() };
                self.work.tables.insert_mut(*id, rebased);
            }
        }
        Ok(())
    }

    /// Settles the isolation level, which a later call can only make stricter. From REPEATABLE READ on, the rows of
    /// the present snapshot stay.
    pub fn start_reading(&mut self, isolation: Isolation) {
        self.isolation = self.isolation.max(Some(isolation));
        if self.is_pinned() {
            self.snapshots.get_or_insert_default();
        }
    }

    pub fn has_read(&self) -> bool {
        self.isolation.is_some()
    }

    pub fn is_pinned(&self) -> bool {
        matches!(self.isolation, Some(Isolation::RepeatableRead | Isolation::Serializable))
    }

    pub fn is_serializable(&self) -> bool {
        self.isolation == Some(Isolation::Serializable)
    }

    /// The error for a statement that has met a commit which is newer than its snapshot.
    pub(super) fn conflict(&self, failure: impl FnOnce() -> Error) -> Error {
        if self.is_pinned() { failure() } else { Error::stale_snapshot() }
    }

    /// Whether it has changed anything that others will see here, leaving aside linked servers.
    pub fn has_changes(&self) -> bool {
        self.work.has_changes()
    }

    /// Whether a background load may be waiting for one of its locks.
    pub fn may_hold_up_loads(&self) -> bool {
        !(self.work.changes.is_empty() && self.work.caches.is_empty())
    }

    pub fn has_written_rows(&self) -> bool {
        self.work.wrote_rows
    }

    /// Starts an attempt at a statement on a new snapshot. Its outcome goes to [`Self::end_attempt`].
    pub fn begin_attempt(&mut self) -> Result<Savepoint> {
        self.refresh()?;
        Ok(Savepoint { work: self.work.clone(), locks: usize::MAX })
    }

    /// Undoes a failed attempt, and returns `None` if the statement is to run again. The attempt's locks stay, so
    /// the next one cannot be overtaken in the same way.
    pub fn end_attempt<T>(&mut self, start: Savepoint, outcome: Result<T>) -> Option<Result<T>> {
        if outcome.is_err() {
            self.restore(start);
        }
        Some(outcome).filter(|outcome| !outcome.as_ref().is_err_and(Error::is_stale_snapshot))
    }

    pub fn savepoint(&mut self) -> Savepoint {
        self.release_snapshot();
        Savepoint { work: self.work.clone(), locks: self.locker.mark() }
    }

    /// Goes back to a savepoint, and releases the locks taken since. As in T-SQL, table variables keep their rows.
    pub fn roll_back_to(&mut self, mut savepoint: Savepoint) {
        savepoint.work.temporary.keep_variables_of(&self.work.temporary);
        self.restore(savepoint);
    }

    /// Goes back to a savepoint in all respects.
    pub fn restore(&mut self, Savepoint { work, locks }: Savepoint) {
        let later = std::mem::replace(&mut self.work, work).states;
        // A snapshot that was pinned after the savepoint stays. Failing that, the savepoint's own is as consistent.
        if let Some(States { base: pinned, .. }) = later.filter(|_| self.is_pinned()) {
            let earlier = self.work.clone();
            if self.move_to(pinned).is_err() {
                self.work = earlier;
            }
        }
        let claims = self.work.tables.iter().filter_map(|(id, written)| Some((*id, written.claim()?)));
        self.locker.reset_claims(claims);
        self.locker.release_to(locks);
    }

    pub fn roll_back(&mut self) {
        self.committed_temporary.keep_variables_of(&self.work.temporary);
        self.reset();
    }

    /// Ends the transaction, and returns what it had done.
    pub(super) fn reset(&mut self) -> Work {
        self.isolation = None;
        self.remote = None;
        if let Some(snapshots) = self.snapshots.take() {
            snapshots.end();
        }
        self.reads.clear();
        self.locker.release_all();
        std::mem::replace(&mut self.work, Work { temporary: self.committed_temporary.clone(), ..Work::default() })
    }

    /// Runs work that has transactions of its own, such as a hook, so that a deadlock with this one is found.
    pub fn waiting_for<F: Future>(&mut self, work: F) -> impl Future<Output = F::Output> + use<F> {
        self.locker.waiting_for(work)
    }
}
