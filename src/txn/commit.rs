//! The transaction's side of a commit: it writes its own files, and then hands the rest to the committer.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::block_in_place;

use super::committer::{Commit, Update};
use super::locks::Key;
use super::transaction::{Work, WriteSet};
use super::{State, Transaction};
use crate::catalog::{Change, LoadOutcome, RelationId};
use crate::error::{Error, Result};
use crate::sql::LockMode;
use crate::storage::{Part, Staging};

/// A load whose rows wait for their transaction. If it is dropped before it is told of a commit, there was none.
pub trait PendingLoad: Send + Sync {
    /// What its control row is to say once it is committed.
    fn outcome(&self) -> LoadOutcome;

    fn committed(&self, state: &State);

    fn commit_failed(&self, error: &Error);
}

/// Which step of its commit a transaction is waiting for, as seen by whoever may drop the commit's future.
#[derive(Clone, Default)]
pub struct Committing(Arc<Mutex<Option<CommitStep>>>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommitStep {
    /// A linked server's answer, which may never come.
    Remote,
    /// The committer, which always answers.
    Local,
}

impl Committing {
    pub fn step(&self) -> Option<CommitStep> {
        *self.0.lock()
    }

    async fn during<T>(&self, step: CommitStep, work: impl Future<Output = T>) -> T {
        struct Reset<'a>(&'a Committing);
        impl Drop for Reset<'_> {
            fn drop(&mut self) {
                *self.0.0.lock() = None;
            }
        }
        *self.0.lock() = Some(step);
        let _reset = Reset(self);
        work.await
    }
}

impl Transaction {
    /// Makes all its changes last and then visible, or on an error none. Either way the transaction has ended.
    ///
    /// Dropping the future does not stop a commit, so it must be awaited to its end for the outcome to be known.
    pub async fn commit(&mut self) -> Result<()> {
        let outcome = self.try_commit().await;
        if let Err(error) = &outcome {
            self.work.loads.iter().for_each(|load| load.commit_failed(error));
            self.roll_back();
        }
        outcome
    }

    /// Whether a commit would wait for a disk or a linked server.
    pub fn has_work_to_commit(&self) -> bool {
        self.has_changes() || self.remote.is_some() || self.has_deferred_checks()
    }

    async fn try_commit(&mut self) -> Result<()> {
        if self.has_deferred_checks() {
            Box::pin(self.check_deferred(true)).await?;
        }
        let temporary = self.work.temporary.after_commit(&self.database.budget)?;
        let mut commit = None;
        if self.has_changes() {
            commit = Some(Box::pin(self.prepare()).await?);
        }
        if let Some(remote) = self.remote.take() {
            // The committer checks this too, but the linked server's commit cannot be taken back by then.
            self.database.state().check_unchanged(&self.versions_read())?;
            self.committing.during(CommitStep::Remote, Box::pin(remote.commit())).await?;
        }
        if let Some(commit) = commit {
            // Whoever waits for the locks is to find the old rows freed.
            self.work.forget_snapshot();
            let commit = Commit { locks: Some(self.locker.take()), ..commit };
            self.committing.during(CommitStep::Local, self.database.submit(commit)).await?;
        }
        self.committed_temporary = temporary;
        self.reset();
        Ok(())
    }

    async fn prepare(&mut self) -> Result<Commit> {
        // A checkpoint must not remove the files of a table while they are listed anew.
        for (id, _) in self.work.tables.clone().iter().filter(|(_, written)| written.base.is_none()) {
            self.locker.lock(Key::Storage(*id), LockMode::Exclusive, None).await?;
        }
        let writes_files = |written: &WriteSet| written.base.is_none() || !Staging::fits_log(added_parts(written));
        let is_slow = !self.work.caches.is_empty() || self.work.tables.values().any(writes_files);
        let commit = if is_slow { block_in_place(|| self.stage()) } else { self.stage() }?;
        Ok(Commit { reads: self.versions_read(), ..commit })
    }

    /// See [`Commit::reads`].
    fn versions_read(&self) -> Vec<(RelationId, i64)> {
        let base = self.base();
        self.reads.iter().filter_map(|id| Some((*id, base.memory(*id)?.changed_at))).collect()
    }

    fn stage(&self) -> Result<Commit> {
        let Work { tables, caches, loads, servers, .. } = &self.work;
        let view = self.view();
        let mut staging = self.database.disk.stage();
        let mut updates = Vec::new();
        let changes = self.work.changes();
        let dropped = changes.iter().filter_map(|it| if let Change::Relation(id, None) = it { Some(id) } else { None });
        let is_emptied = |written: &WriteSet| written.base.is_none() && written.table.rows.parts.is_empty();
        let emptied = tables.iter().filter(|(_, written)| is_emptied(written)).map(|(id, _)| id);
        if dropped.chain(emptied).any(|id| self.database.state().takes_up_room(*id)) {
            staging.frees_rows();
        }
        staging.definitions(changes);
        for (id, written) in tables {
            let is_logged = view.definitions.relations.get(id).is_some_and(|table| table.is_logged());
            let log_bytes = if is_logged { stage_table(&mut staging, *id, written)? } else { 0 };
            updates.push((*id, Update::Write { written: written.clone(), log_bytes }));
        }
        for (id, cache) in caches {
            let committed = self.database.state().cache(*id).cloned();
            staging.versions(
                *id,
                committed.as_ref().map_or(&[], |old| old.saved_versions()),
                cache.saved_versions(),
            )?;
            updates.push((*id, Update::Cache(cache.clone())));
        }
        // Oldest first.
        let loads: Vec<Arc<dyn PendingLoad>> = loads.reverse().iter().cloned().collect();
        loads.iter().for_each(|load| staging.load_outcome(load.outcome()));
        Ok(Commit { updates, servers: servers.clone(), loads, ..Commit::new(staging.finish()?) })
    }
}

/// Returns the size of the table's new log entry.
fn stage_table(staging: &mut Staging, id: RelationId, written: &WriteSet) -> Result<usize> {
    let rows = &written.table.rows;
    let identities = written.table.identity.to_save();
    match written.base {
        Some(_) => staging.append(id, &rows.layout, written.removed.to_bitmap(), &added_parts(written), identities),
        None => staging.replace(id, rows, identities),
    }
}

fn added_parts(written: &WriteSet) -> Vec<&Part> {
    let committed = written.base.as_ref().map(|base| base.rows.by_segment()).unwrap_or_default();
    written.table.rows.parts.iter().filter(|part| !committed.has(part)).collect()
}
