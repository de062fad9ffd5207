//! Which rows of the stored tables a transaction sees.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::catalog::RelationId;
use crate::error;
use crate::error::Result;
use crate::storage::{IndexedSnapshot, MemoryTable, MemoryTables, Reading, Store};

#[derive(Clone, Default)]
pub struct Snapshots {
    /// Under `REPEATABLE READ`, the load of each cached table that the transaction read first.
    kept: Option<Arc<Mutex<HashMap<RelationId, Reading>>>>,
    /// All memory tables, as they were when it first used one.
    committed: Arc<OnceLock<Arc<MemoryTables>>>,
    /// The memory tables that it has written, and its connection's temporary ones.
    pub own: Option<Arc<HashMap<RelationId, MemoryTable>>>,
}

impl Snapshots {
    /// From now on, each cached table stays as it is when it is first read.
    pub fn repeat_reads(&mut self, repeat: bool) {
        self.kept = repeat.then(|| self.kept.take().unwrap_or_default());
    }

    /// Lets the next statement see the memory tables as they are then.
    pub fn renew(&mut self) {
        self.committed = Arc::default();
    }

    pub fn table(&self, store: &Store, id: RelationId) -> Result<MemoryTable> {
        if let Some(own) = self.own.as_ref().and_then(|own| own.get(&id)) {
            return Ok(own.clone());
        }
        let committed = self.committed.get_or_init(|| store.memory.load_full()).get(&id).cloned();
        // One that was created since is seen as it is.
        let found = committed.or_else(|| store.memory.load().get(&id).cloned());
        found.unwrap_or_else(|| Err(error!(UNDEFINED_TABLE, "the table is being created or dropped")))
    }

    /// The rows of a memory table, or of a cached table that is not stale.
    pub(super) fn fresh_rows(&self, store: &Store, id: RelationId, cached: bool) -> Option<Arc<IndexedSnapshot>> {
        if !cached {
            return self.table(store, id).ok().map(|table| table.rows);
        }
        self.read(store, id, None)
            .ok()
            .filter(|reading| reading.stale.is_none())
            .map(|reading| reading.version.snapshot)
    }

    pub(super) fn read(&self, store: &Store, table: RelationId, batch: Option<i64>) -> Result<Reading> {
        let Some(kept) = self.kept.as_ref().filter(|_| batch.is_none()) else {
            return store.read(table, batch);
        };
        let mut kept = kept.lock();
        let reading = kept.get(&table).cloned().map_or_else(|| store.read(table, None), Ok)?;
        kept.insert(table, reading.clone());
        Ok(reading)
    }
}
