//! Background work on memory tables: compaction of large segments, and checkpoints that turn the log into files.
//!
//! Both work on a snapshot while commits go on, and hand their result to the committer as any transaction does.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::executor::block_on;
use parking_lot::{Condvar, Mutex};

use super::committer::{Commit, Update};
use super::locks::Key;
use super::{Database, MemoryTable, State};
use crate::catalog::RelationId;
use crate::error::Result;
use crate::sql::LockMode;
use crate::storage::{Budget, Part, Staged, Staging, compact, is_small, needs_compaction};
use crate::work;

/// A table is checkpointed once that would free this much. It bounds what a start has to replay.
const CHECKPOINT_BYTES: usize = 4 << 20;
/// After a failure, as on a full disk.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long a stop spends on last checkpoints. The tables that it does not reach keep their logs.
const CLOSING_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Maintenance {
    due: Mutex<BTreeSet<RelationId>>,
    wake: Condvar,
    is_closed: AtomicBool,
}

impl Maintenance {
    pub fn request(&self, tables: Vec<RelationId>) {
        if !tables.is_empty() {
            self.due.lock().extend(tables);
            self.wake.notify_one();
        }
    }

    fn next(&self) -> BTreeSet<RelationId> {
        let mut due = self.due.lock();
        self.wake.wait_while(&mut due, |due| due.is_empty());
        std::mem::take(&mut due)
    }
}

fn is_large(part: &Part) -> bool {
    !is_small(part)
}

impl MemoryTable {
    pub(super) fn needs_maintenance(&self, budget: &Budget) -> bool {
        self.garbage_bytes >= CHECKPOINT_BYTES || needs_compaction(&self.rows, is_large, budget)
    }
}

impl Database {
    /// Takes one step, and asks for the next if there is more to do. So tables take turns, and each step frees its old
    /// rows before the next copies more.
    fn maintain(&self, id: RelationId) -> Result<()> {
        let mut locker = self.locks.locker(0);
        block_on(locker.lock(Key::Storage(id), LockMode::Exclusive, None))?;
        let state = self.state();
        let Some(table) = state.memory(id).filter(|table| table.needs_maintenance(&self.budget)) else { return Ok(()) };
        if self.maintenance.is_closed.load(Ordering::SeqCst) {
            return Ok(());
        }
        // Compaction comes first, as it changes what a checkpoint writes, but must not put that off for ever.
        let is_overdue = table.garbage_bytes >= CHECKPOINT_BYTES.max(table.rows.bytes()) * 2;
        let budget = self.budget.durable(state.definitions.relations.get(&id).is_some_and(|it| it.is_logged()));
        let compacted = if is_overdue { None } else { work::catch_stop(|| compact(&table.rows, is_large, &budget))?? };
        let (staged, update) = match compacted {
            Some(after) => (Staged::default(), Update::Compacted { before: table.rows.clone(), after }),
            None => {
                let mut staging = self.disk.stage();
                checkpoint(&mut staging, &state, id, table)?;
                (staging.finish()?, Update::Checkpointed(table.garbage_bytes))
            }
        };
        drop(state);
        block_on(self.submit(Commit { updates: vec![(id, update)], ..Commit::new(staged) }))?;
        self.maintenance.request(vec![id]);
        Ok(())
    }

    /// Checkpoints the tables that have a log, so that a stopped server's rows are all in segment files and its
    /// identities go on without a gap. No transaction may be running.
    pub async fn close(&self) -> Result<()> {
        self.maintenance.is_closed.store(true, Ordering::SeqCst);
        let deadline = Instant::now() + CLOSING_TIME;
        let mut locker = self.locks.locker(0);
        for (id, _) in &self.state().tables {
            if self.state().memory(*id).is_none() || Instant::now() > deadline {
                continue;
            }
            locker.lock(Key::Storage(*id), LockMode::Exclusive, None).await?;
            let state = self.state();
            if let Some(table) = state.memory(*id).filter(|table| table.identity.release() || table.garbage_bytes > 0) {
                let mut staging = self.disk.stage();
                checkpoint(&mut staging, &state, *id, table)?;
                self.submit(Commit::new(staging.finish()?)).await?;
            }
        }
        self.disk.catalog.close()
    }
}

fn checkpoint(staging: &mut Staging, state: &State, id: RelationId, table: &MemoryTable) -> Result<()> {
    if state.definitions.relations.get(&id).is_some_and(|relation| relation.is_logged()) {
        staging.checkpoint(id, &table.rows, table.identity.to_save(), state.number)?;
    }
    Ok(())
}

pub fn start(database: Arc<Database>) -> Result<()> {
    let serve = move || loop {
        for id in database.maintenance.next() {
            if let Err(error) = database.maintain(id)
                && database.state().memory(id).is_some()
            {
                tracing::warn!(table = id.0, "a checkpoint or compaction failed: {}", error.one_line());
                std::thread::sleep(RETRY_DELAY);
            }
        }
    };
    Ok(std::thread::Builder::new().name("maintenance".into()).spawn(serve).map(drop)?)
}
