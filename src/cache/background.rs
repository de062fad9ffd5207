//! What happens to a table when nobody asks: scheduled loads, and compaction between them.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::block_in_place;

use super::Caches;
use super::runner::Job;
use super::table::Table;
use crate::error::Result;
use crate::storage::compact;
use crate::types::now;

/// The longest sleep, so that a change of the clock or a suspended machine is noticed.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

impl Caches {
    /// Looks after a table until it is dropped or the server stops.
    pub(super) fn start_scheduler(self: &Arc<Self>, table: Arc<Table>) {
        let caches = Arc::clone(self);
        self.spawn(async move {
            while let Some(turn) = table.closed.run_until_cancelled(table.turn.lock()).await {
                caches.run_due_load(&table).await;
                caches.record_pending(&table);
                if let Err(error) = block_in_place(|| caches.compact(&table)) {
                    tracing::warn!(table = table.definition().relation.name, %error, "compaction failed");
                }
                drop(turn);
                let due = table.state.lock().next_load().map_or(i64::MAX, |(due, _)| due);
                let wait = Duration::from_micros(due.saturating_sub(now()).try_into().unwrap_or(0));
                let sleep = tokio::time::timeout(wait.min(LONGEST_SLEEP), table.changed.notified());
                table.closed.run_until_cancelled(sleep).await;
            }
        });
    }

    async fn run_due_load(&self, table: &Arc<Table>) {
        let Some((_, load_type)) = table.state.lock().next_load().filter(|(due, _)| *due <= now()) else { return };
        let job = Job::new(table, load_type, table.closed.child_token(), Arc::default());
        table.state.lock().scheduled = job.cancel.clone();
        // A failure is logged, recorded and retried by `run` and the timers.
        let _ = self.run(&job).await;
    }

    /// Commits one step at a time, so that each frees its old rows before the next copies more.
    fn compact(&self, table: &Table) -> Result<()> {
        while !table.closed.is_cancelled() {
            let mut versions = table.versions();
            let Some(current) = versions.last_mut() else { break };
            let Some(compacted) = compact(&current.snapshot, &self.budget)? else { break };
            current.snapshot = Arc::new(compacted);
            self.commit(table, table.definition(), versions, None)?;
        }
        Ok(())
    }
}
