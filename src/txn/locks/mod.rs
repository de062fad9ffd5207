//! Locks on definitions, tables, rows and unique keys. A transaction holds its locks until its commit is visible, so
//! whoever gets a lock can see all that was done under it. Plain readers take none.

mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use table::{LockTable, Owner, Request, Waiter};
use tokio::sync::oneshot;

use super::row_ids::RowIds;
use crate::catalog::{Object, RelationId};
use crate::error;
use crate::error::Result;
use crate::sql::{LockMode, RowLockMode};
use crate::storage::IndexedSnapshot;

tokio::task_local! {
    /// The transactions that wait for whatever the current task is doing.
    static CALLERS: Arc<[Owner]>;
}

/// What can be locked, besides rows and keys. Names are case-folded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Relation(RelationId),
    /// Taken by `LOCK TABLE` in `ACCESS EXCLUSIVE` mode, which alone makes plain readers wait.
    Readers(RelationId),
    /// The right to replace a table's segments and files, as a load, a checkpoint or a compaction does.
    Storage(RelationId),
    /// A relation's name, with its schema.
    Name(String, String),
    Schema(String),
    Server(String),
    Role(String),
    Grants(Object),
    /// By server and role.
    Mapping(String, String),
    /// All of them, since no two may have one address.
    Workers,
}

/// How a lock was got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Acquired {
    AlreadyHeld,
    AtOnce,
    AfterWait,
}

#[derive(Default)]
pub struct Locks {
    table: Mutex<LockTable>,
    last_owner: AtomicU64,
    /// Whether any [`Key::Readers`] is held, so that readers need not look otherwise.
    has_closed_tables: AtomicBool,
}

/// One transaction's locks, which are released when it is dropped.
pub struct Locker {
    locks: Arc<Locks>,
    /// Given when it first asks for a lock.
    owner: Option<Owner>,
    process_id: i32,
}

impl Locks {
    pub fn locker(self: &Arc<Self>, process_id: i32) -> Locker {
        Locker { locks: self.clone(), owner: None, process_id }
    }

    pub fn readers_may_wait(&self) -> bool {
        self.has_closed_tables.load(Ordering::Relaxed)
    }

    /// The process ids of the connections that are waiting for a lock.
    pub fn waiting(&self) -> Vec<i32> {
        self.table.lock().waiters.iter().map(|waiter| waiter.owner.process_id).collect()
    }

    /// The process ids of each holder of a lock and of one that waits for it. Background work has 0.
    pub fn waits(&self) -> Vec<(i32, i32)> {
        self.table.lock().waits().map(|(holder, waiter)| (holder.process_id, waiter.process_id)).collect()
    }

    /// Changes the table, and then grants whatever that has freed.
    fn update<T>(&self, change: impl FnOnce(&mut LockTable) -> T) -> T {
        let mut table = self.table.lock();
        let result = change(&mut table);
        table.grant_waiters();
        self.has_closed_tables.store(table.closed_tables > 0, Ordering::Relaxed);
        result
    }
}

impl Locker {
    /// `timeout` is the longest wait: zero for none, and `None` for any.
    pub async fn lock(&mut self, key: Key, mode: LockMode, timeout: Option<Duration>) -> Result<Acquired> {
        self.acquire(Request::Object(key, mode), timeout).await
    }

    pub async fn lock_rows(
        &mut self,
        table: RelationId,
        mode: RowLockMode,
        ids: &RowIds,
        timeout: Option<Duration>,
    ) -> Result<Acquired> {
        self.acquire(Request::Rows(table, mode, ids.clone()), timeout).await
    }

    /// The rows of a table that it would have to wait for.
    pub fn rows_locked_by_others(&self, table: RelationId, mode: RowLockMode) -> RoaringTreemap {
        let locks = self.locks.table.lock();
        let others = locks.conflicting_rows(table, mode).filter(|(holder, _)| Some(*holder) != self.owner);
        others.fold(RoaringTreemap::new(), |all, (_, ids)| all | ids.to_bitmap())
    }

    /// Locks the unique keys of `uncommitted`, which are all its new rows in a table. `fresh` are those that it has
    /// not claimed before. It waits for each transaction that has claimed one of the same keys.
    pub async fn claim_keys(
        &mut self,
        table: RelationId,
        uncommitted: Arc<IndexedSnapshot>,
        fresh: &IndexedSnapshot,
        timeout: Option<Duration>,
    ) -> Result<()> {
        let owner = self.owner();
        loop {
            // Of two rivals, the later to claim sees the earlier, so the slow comparison needs no lock.
            let others: Vec<_> = self.locks.update(|locks| {
                locks.tentative_claims.insert(owner, (table, uncommitted.clone()));
                let others = locks.claims_on(table).filter(|(other, _)| *other != owner);
                others.map(|(other, rows)| (other, rows.clone())).collect()
            });
            let rival = others.into_iter().find(|(_, rows)| fresh.check_disjoint(rows).is_err());
            self.locks.update(|locks| {
                locks.tentative_claims.remove(&owner);
                if rival.is_none() {
                    locks.claims.entry(table).or_default().insert(owner, uncommitted.clone());
                }
            });
            let Some((rival, rows)) = rival else { return Ok(()) };
            self.acquire(Request::ClaimEnd(table, rival, rows), timeout).await?;
        }
    }

    /// Puts these claims in place of all that it has. It must have held each of their keys until now.
    pub fn reset_claims(&mut self, claims: impl Iterator<Item = (RelationId, Arc<IndexedSnapshot>)>) {
        let Some(owner) = self.owner else { return };
        let claims: Vec<_> = claims.collect();
        self.locks.update(|locks| {
            locks.drop_claims(owner);
            for (table, rows) in claims {
                locks.claims.entry(table).or_default().insert(owner, rows);
            }
        });
    }

    /// A point to go back to with [`Self::release_to`].
    pub fn mark(&self) -> usize {
        self.owner.map_or(0, |owner| self.locks.table.lock().count(owner))
    }

    pub fn release_to(&mut self, mark: usize) {
        if let Some(owner) = self.owner {
            self.locks.update(|locks| locks.release(owner, mark));
        }
    }

    /// Hands over all its locks, and is left with none.
    pub fn take(&mut self) -> Self {
        Self { locks: self.locks.clone(), owner: self.owner.take(), process_id: self.process_id }
    }

    pub fn release_all(&mut self) {
        if let Some(owner) = self.owner.take() {
            self.locks.update(|locks| {
                locks.release(owner, 0);
                locks.drop_claims(owner);
            });
        }
    }

    /// Runs work that has transactions of its own, such as a hook. If one of those waits for a lock of this one,
    /// directly or not, that is found to be a deadlock.
    pub fn waiting_for<F: Future>(&mut self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CALLERS.scope([&callers()[..], &[self.owner()]].concat().into(), work)
    }

    fn owner(&mut self) -> Owner {
        let new =
            || Owner { number: self.locks.last_owner.fetch_add(1, Ordering::Relaxed), process_id: self.process_id };
        *self.owner.get_or_insert_with(new)
    }

    async fn acquire(&mut self, mut request: Request, timeout: Option<Duration>) -> Result<Acquired> {
        let owner = self.owner();
        let mut wakening = None;
        let acquired = self.locks.update(|table| {
            if !table.narrow(owner, &mut request) {
                return Ok(Acquired::AlreadyHeld);
            }
            if table.is_free(owner, &request) {
                table.grant(owner, request);
                return Ok(Acquired::AtOnce);
            }
            if timeout == Some(Duration::ZERO) {
                return Err(error!(LOCK_NOT_AVAILABLE, "could not obtain lock: another transaction holds it"));
            }
            let (wake, woken) = oneshot::channel();
            wakening = Some(woken);
            if !table.enqueue(Waiter { owner, callers: callers(), request, wake, skips_queue: false }) {
                return Err(error!(T_R_DEADLOCK_DETECTED, "deadlock detected")
                    .detail("The statement needs a lock whose holder is waiting for this transaction.")
                    .hint("Run the transaction again."));
            }
            Ok(Acquired::AfterWait)
        })?;
        if let Some(woken) = wakening {
            let _queued = Queued { locks: &self.locks, owner };
            let timed_out = |_| error!(LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout");
            // The sender is dropped only after it has sent.
            let _ = match timeout {
                Some(timeout) => Box::pin(tokio::time::timeout(timeout, woken)).await.map_err(timed_out)?,
                None => woken.await,
            };
        }
        Ok(acquired)
    }
}

impl Drop for Locker {
    fn drop(&mut self) {
        self.release_all();
    }
}

fn callers() -> Arc<[Owner]> {
    CALLERS.try_with(Arc::clone).unwrap_or_default()
}

/// Takes a waiter out of the queue when its wait is given up, as by a cancel or a timeout.
struct Queued<'a> {
    locks: &'a Locks,
    owner: Owner,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.locks.update(|table| table.waiters.retain(|waiter| waiter.owner != self.owner));
    }
}
