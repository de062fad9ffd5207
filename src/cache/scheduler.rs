//! What happens to a table when nobody asks: scheduled loads, and compaction between them.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::block_in_place;

use super::Caches;
use super::runner::Job;
use super::table::{Definition, Table};
use crate::catalog::LoadType;
use crate::error::Result;
use crate::storage::{Version, compact, needs_compaction};
use crate::txn::CachedTable;
use crate::types::now;
use crate::work::catch_stop;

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

    async fn run_due_load(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        if self.database.state().rows(table.id).is_some_and(|rows| rows.is_damaged()) {
            let mut status = table.status.lock();
            // After a failure, the retry has its own time.
            if status.last_error.is_none() {
                status.refresh.due = Some(now());
            }
        }
        let due = || table.status.lock().next_load().filter(|(due, _)| *due <= now()).map(|(_, load_type)| load_type);
        let Some(load_type) = due() else { return Ok(()) };
        if load_type == LoadType::Verify && self.feed_of(&self.database.state(), table.id).is_some() {
            return self.verify_stream_if_affordable(table).await;
        }
        let mut txn = self.database.transaction(0);
        let job = self.lock(&mut txn, table.id, load_type).await?;
        // Whoever held the lock may have run that load.
        if due() != Some(load_type) {
            return Ok(());
        }
        let is_thorough = table.status.lock().has_changed_input;
        self.run_in_background(txn, Job { is_thorough, ..job }).await
    }

    /// Commits one step at a time, so that each frees its old rows before the next copies more. The copying holds up no
    /// load, whose changes are carried over afterwards.
    async fn compact(&self, table: &Table) -> Result<()> {
        let budget = &self.budget.durable(self.database.state().cache(table.id).is_some_and(|rows| rows.durable));
        let due =
            || self.database.state().rows(table.id).filter(|rows| needs_compaction(rows, |_| true, budget)).cloned();
        while let Some(before) = due() {
            let Some(compacted) = block_in_place(|| catch_stop(|| compact(&before, |_| true, budget)))?? else { break };
            let mut txn = self.database.transaction(0);
            let Some(mut rows) = txn.lock_cache(table.id).await?.map(Arc::unwrap_or_clone) else { break };
            txn.release_snapshot();
            let Some(Version { snapshot, .. }) = rows.versions.last_mut() else { break };
            let is_alike = snapshot.layout == before.layout && snapshot.physical_layout == before.physical_layout;
            *snapshot = Arc::new(if Arc::ptr_eq(snapshot, &before) {
                compacted
            } else if is_alike && !before.layout.key.is_empty() {
                block_in_place(|| catch_stop(|| snapshot.rebase(&before, &compacted, budget)))??
            } else {
                break;
            });
            txn.put_cache(table.id, rows, None);
            txn.commit().await?;
            if table.status.lock().next_load().is_some_and(|(due, _)| due <= now()) {
                table.changed.notify_one();
                break;
            }
        }
        Ok(())
    }
}
