//! `before_refresh` and `after_refresh`: SQL that runs while a table's load holds its turn.
//!
//! A hook may refresh another table, whose hook may refresh the first. Each table therefore notes
//! which one its hook waits for, and a wait that would close a circle is refused.

use std::sync::Arc;

use super::Caches;
use super::table::Table;
use crate::catalog::{Relation, RelationId};
use crate::error::Result;
use crate::{bail, error};

tokio::task_local! {
    /// The table whose hook the current task is running.
    static HOOKED: RelationId;
}

/// Clears a table's note of what its hook waits for.
pub struct Waiting(Arc<Table>);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.state.lock().waits_for = None;
    }
}

impl Caches {
    pub(super) async fn run_hook(&self, relation: &Arc<Relation>, option: &str, sql: Option<&str>) -> Result<()> {
        let Some(sql) = sql else { return Ok(()) };
        let Some(run) = self.hooks.get() else { bail!(CANNOT_CONNECT_NOW, "{option} cannot run during start-up") };
        let outcome = HOOKED.scope(relation.id, async { run(Arc::clone(relation), sql.to_string()).await }).await;
        outcome.map_err(|error| error.about(format_args!("{option} failed")))
    }

    /// If the caller is a hook, notes that its table waits for `wanted`.
    pub(super) fn note_wait(&self, wanted: &Table) -> Result<Option<Waiting>> {
        let tables = self.tables.lock();
        let Some(waiter) = HOOKED.try_with(|id| *id).ok().and_then(|id| tables.get(&id)) else { return Ok(None) };
        let mut chain = std::iter::successors(Some(wanted.id), |id| tables.get(id)?.state.lock().waits_for);
        if chain.any(|id| id == waiter.id) {
            let name = &wanted.definition().relation.name;
            return Err(error!(T_R_DEADLOCK_DETECTED, "cached table \"{name}\" is waiting for this very hook")
                .hint("A hook cannot load or alter its own table, directly or through other hooks."));
        }
        waiter.state.lock().waits_for = Some(wanted.id);
        Ok(Some(Waiting(Arc::clone(waiter))))
    }
}
