//! What happens to a table when nobody asks: scheduled loads, and compaction between them.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::block_in_place;

use super::Caches;
use super::runner::{Requester, cancelled};
use super::table::{Definition, Table};
use crate::catalog::LoadType;
use crate::error::Result;
use crate::storage::{compact, needs_compaction};
use crate::txn::CachedTable;
use crate::types::now;
use crate::work;

/// The longest sleep, so that a change of the clock or a suspended machine is noticed.
const MAX_SLEEP: Duration = Duration::from_secs(60);

impl Caches {
    /// Sets the timers of a committed table, and starts its scheduler if it has none.
    pub(super) fn schedule(self: &Arc<Self>, table: &Arc<Table>, definition: &Definition, rows: &CachedTable) {
        let mut status = table.status.lock();
        status.reschedule(definition, rows, LoadType::Full);
        table.changed.notify_one();
        if !std::mem::replace(&mut status.has_scheduler, true) {
            let scheduler = self.clone().run_scheduler(table.clone());
            self.spawn(table.closed.clone().run_until_cancelled_owned(scheduler));
        }
    }

    async fn run_scheduler(self: Arc<Self>, table: Arc<Table>) {
        self.run_sql.wait().await;
        loop {
            // A failed load is logged, recorded and retried by its control row and the timers.
            let _ = self.run_due_load(&table).await;
            self.record_pending(&table);
            if let Err(error) = self.compact(&table).await {
                tracing::warn!(table = table.id.0, %error, "compaction failed");
            }
            let due = table.status.lock().next_load().map_or(i64::MAX, |(due, _)| due);
            let wait = Duration::from_micros(due.saturating_sub(now()).try_into().unwrap_or(0));
            let _ = tokio::time::timeout(wait.min(MAX_SLEEP), table.changed.notified()).await;
        }
    }

    async fn run_due_load(self: &Arc<Self>, table: &Table) -> Result<()> {
        let due = || table.status.lock().next_load().filter(|(due, _)| *due <= now()).map(|(_, load_type)| load_type);
        let Some(load_type) = due() else { return Ok(()) };
        let mut txn = self.database.transaction(0);
        let job = self.lock(&mut txn, table.id, load_type).await?;
        // Whoever held the lock may have run that load.
        if due() != Some(load_type) {
            return Ok(());
        }
        table.status.lock().scheduled = job.cancel.clone();
        // Hooks run here, and the reading in a scope of its own.
        let account = self.engine.account(&job.definition.relation.owner);
        let run = self.run(&mut txn, job, Requester::BACKGROUND);
        work::background(account, &table.closed, run).await.ok_or_else(cancelled)??;
        txn.commit().await
    }

    /// Commits one step at a time, so that each frees its old rows before the next copies more.
    async fn compact(&self, table: &Table) -> Result<()> {
        let budget = &self.budget;
        while self.database.state().rows(table.id).is_some_and(|rows| needs_compaction(rows, |_| true, budget)) {
            let mut txn = self.database.transaction(0);
            let Some(mut rows) = txn.lock_cache(table.id).await?.map(Arc::unwrap_or_clone) else { break };
            txn.release_snapshot();
            let Some(current) = rows.versions.last_mut() else { break };
            let Some(compacted) = block_in_place(|| compact(&current.snapshot, |_| true, budget))? else { break };
            current.snapshot = Arc::new(compacted);
            txn.put_cache(table.id, rows, None);
            txn.commit().await?;
        }
        Ok(())
    }
}
