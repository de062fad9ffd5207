//! Which rows of the stored tables a transaction sees.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::catalog::RelationId;
use crate::error::Result;
use crate::store::{Reading, Store};

#[derive(Clone, Default)]
pub struct Snapshots {
    /// Under `REPEATABLE READ`, the load of each cached table that the transaction read first.
    kept: Option<Arc<Mutex<HashMap<RelationId, Reading>>>>,
}

impl Snapshots {
    /// From now on, each cached table stays as it is when it is first read.
    pub fn repeat_reads(&mut self, repeat: bool) {
        self.kept = repeat.then(|| self.kept.take().unwrap_or_default());
    }

    pub fn repeats_reads(&self) -> bool {
        self.kept.is_some()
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
