//! Transactions over one database state, which holds all definitions and the rows of all tables.
//!
//! A [`Transaction`] is a base [`State`] plus its own changes: definitions, writes to memory tables and loads of cached
//! tables. Each statement works on a snapshot and then locks what it changed. If that shows a newer commit in its way,
//! it runs again at READ COMMITTED, and fails at the stricter levels. So a commit never conflicts, unless it is
//! SERIALIZABLE. The [`committer`] logs a group of commits with one flush and publishes the next state, and
//! [`maintenance`] turns the log into segment files in the background.

mod commit;
mod committer;
mod deferred;
mod define;
mod edit;
mod foreign_keys;
mod locks;
mod maintenance;
mod memory_table;
mod restructure;
mod row_ids;
mod rules;
mod sequence;
mod state;
mod temporary;
mod transaction;
mod write;

use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};

use arc_swap::ArcSwap;

pub use commit::{CommitStep, Committing, PendingLoad};
pub use edit::Edit;
pub use foreign_keys::{Changed, RowChanges};
pub use locks::Locks;
pub use memory_table::MemoryTable;
pub use restructure::Rewrite;
pub use rules::RowRules;
pub use state::{CachedTable, Follows, OnStale, Profiles, Reading, State};
pub use temporary::Lifetime;
pub use transaction::{Isolation, Savepoint, Transaction};

use crate::catalog::{Change, Definitions, Editor, Relation, RelationId};
use crate::error::Result;
use crate::source::{Server, Servers};
use crate::storage::{Budget, Disk, IndexedSnapshot, RestoredTable};
use crate::work;
use committer::Request;
use maintenance::Maintenance;
use memory_table::{IdentityCounter, physical_layout_of};
use state::StoredTable;

/// Is told of each commit that changed definitions, once that is visible and before its client hears of it.
pub type Observer = Box<dyn Fn(&State, &[Change]) + Send + Sync>;

pub struct Database {
    /// Only the committer replaces it, once the server has started.
    state: ArcSwap<State>,
    pub disk: Disk,
    /// The budget of memory tables.
    pub budget: Arc<Budget>,
    pub locks: Arc<Locks>,
    commits: mpsc::Sender<Request>,
    turn: parking_lot::Mutex<committer::Turn>,
    maintenance: Maintenance,
    observer: OnceLock<Observer>,
    next_row_id: AtomicI64,
}

impl Database {
    /// Reads the definitions and the memory tables. A table that cannot be read is reported to whoever uses it.
    /// `configure` adds the definitions that the catalog does not store.
    pub fn open(
        disk: Disk,
        budget: Arc<Budget>,
        configure: impl FnOnce(&mut Editor) -> Result<()>,
    ) -> Result<Arc<Self>> {
        let mut editor = Editor::new(&disk.catalog.reader().definitions()?);
        configure(&mut editor)?;
        let definitions = Arc::new(Definitions::clone(&editor));
        let servers = Arc::new(link_servers(&definitions));
        let mut state =
            State { number: disk.position()?.commit, definitions: definitions.clone(), servers, ..State::default() };
        let mut greatest_row_id = 0;
        for table in definitions.relations.values().filter(|relation| relation.shape().is_some()) {
            let stored =
                match work::catch_stop(|| restore(&disk, table, &budget.for_restoring().durable(true))).flatten() {
                    Ok(restored) => {
                        greatest_row_id = greatest_row_id.max(restored.rows.greatest_row_id());
                        StoredTable::Memory(restored)
                    }
                    Err(error) => {
                        let error = error.about(table.label());
                        tracing::error!("{}", error.one_line());
                        StoredTable::Damaged(error)
                    }
                };
            state.tables.insert_mut(table.id, stored);
        }
        let (commits, requests) = mpsc::channel();
        let database = Arc::new(Self {
            state: ArcSwap::from_pointee(state),
            disk,
            budget,
            locks: Arc::default(),
            commits,
            turn: Default::default(),
            maintenance: Maintenance::default(),
            observer: OnceLock::new(),
            next_row_id: AtomicI64::new(greatest_row_id + 1),
        });
        database.maintenance.request(database.state().tables.keys().copied().collect());
        committer::start(database.clone(), requests)?;
        maintenance::start(database.clone())?;
        Ok(database)
    }

    /// The latest committed state. Reading it takes no lock.
    pub fn state(&self) -> Arc<State> {
        self.state.load_full()
    }

    /// Whether nothing has been committed since this state.
    fn is_at(&self, state: &Arc<State>) -> bool {
        Arc::ptr_eq(&self.state.load(), state)
    }

    pub fn definitions(&self) -> Arc<Definitions> {
        self.state.load().definitions.clone()
    }

    /// Puts a cached table's rows from the disk into the state. It is only for the start, before any commit.
    pub fn restore_cache(&self, id: RelationId, table: CachedTable) {
        let mut state = State::clone(&self.state());
        state.tables.insert_mut(id, StoredTable::Cached(Arc::new(table)));
        self.state.store(Arc::new(state));
    }

    /// Sets the one observer.
    pub fn observe(&self, observer: Observer) {
        let _ = self.observer.set(observer);
    }

    fn budget_of(&self, table: &Relation) -> Arc<Budget> {
        if table.is_temporary() { self.budget.for_temporary() } else { self.budget.durable(table.is_logged()) }
    }

    fn new_row_ids(&self, count: usize) -> Range<i64> {
        let first = self.next_row_id.fetch_add(count as i64, Ordering::Relaxed);
        first..first + count as i64
    }
}

fn link_servers(definitions: &Definitions) -> Servers {
    let mut servers = Servers::default();
    for definition in definitions.servers.values() {
        // One bad definition must not keep an admin from logging in to mend it.
        match Server::new(definition) {
            Ok(server) => servers.put(server),
            Err(error) => tracing::error!(server = definition.name, "cannot link the server: {}", error.one_line()),
        }
    }
    servers
}

fn restore(disk: &Disk, table: &Relation, budget: &Arc<Budget>) -> Result<MemoryTable> {
    let RestoredTable { rows, identities, log_bytes } = disk.restore_table(table, budget)?;
    let rows = IndexedSnapshot::restored(rows, &physical_layout_of(table)?, budget)?;
    Ok(MemoryTable { garbage_bytes: log_bytes, ..MemoryTable::new(rows, IdentityCounter::starting_at(identities)) })
}
