//! The pools of transactions.
//!
//! A transaction *pins* its connection in a pool of one, which cannot open another. A *router* is a pool without
//! connections, which pins one for each database when that is first read, so that it is read in one snapshot.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{Idle, Lease, Pool, Slot, Waiting};
use crate::error;
use crate::error::Result;
use crate::source::dialect::Control;
use crate::source::options::Options;
use crate::work::Account;

/// The savepoint at the start of a snapshot.
pub const SNAPSHOT_START: usize = 1;

pub(super) struct Pinned {
    /// The pool that the connection came from. It serves other databases, and all of them once the transaction is over.
    pub parent: Arc<Pool>,
    database: Option<String>,
    /// The connection's permit from `parent`, held until the connection goes back.
    pub permit: Mutex<Option<Slot>>,
    /// Whether a statement has failed, which aborts the transaction.
    aborted: AtomicBool,
    /// Whether a user's text has run, which may have changed the session.
    pub needs_reset: AtomicBool,
    /// Whether a snapshot's transaction has been joined by one that writes.
    is_joined: AtomicBool,
    pub rolled_back: CancellationToken,
}

pub(super) struct Router {
    parent: Arc<Pool>,
    /// The pool of each database that has been read: a pinned one, or `parent` if it has no snapshots. `None` once the
    /// transaction is over.
    routes: Mutex<Option<HashMap<Option<String>, Arc<Pool>>>>,
    /// Held while a snapshot is begun or restored.
    opening: tokio::sync::Mutex<()>,
}

impl Lease {
    /// Pins the connection for a transaction, by moving it to a pool of its own.
    pub fn pin(mut self) -> Arc<Pool> {
        let (parent, database) = (self.pool.clone(), self.database.take());
        let (connection, slot) = self.held.take().unzip();
        let pool = Pool::empty(parent.source.clone(), Options { max_connections: 1, ..parent.options });
        let (aborted, needs_reset, is_joined, rolled_back) = Default::default();
        let permit = Mutex::new(slot);
        let pinned =
            Pinned { parent, database: database.clone(), permit, aborted, needs_reset, is_joined, rolled_back };
        let pool = Pool { pinned: Some(pinned), ..pool };
        if let Some(connection) = connection {
            pool.put_back(connection, database);
        }
        Arc::new(pool)
    }
}

impl Pool {
    pub fn router(self: &Arc<Self>) -> Arc<Self> {
        let router =
            Router { parent: self.clone(), routes: Mutex::new(Some(HashMap::new())), opening: Default::default() };
        Arc::new(Self { router: Some(router), ..Self::empty(self.source.clone(), self.options) })
    }

    /// The pool whose own connections serve a database.
    pub async fn route(self: &Arc<Self>, account: Option<&Account>, database: Option<&str>) -> Result<Arc<Self>> {
        Ok(match (&self.pinned, &self.router) {
            (Some(pinned), _) => {
                let is_open = pinned.permit.lock().is_some() && !pinned.rolled_back.is_cancelled();
                if is_open && self.is_pinned_to(database) { self.clone() } else { pinned.parent.clone() }
            }
            (_, Some(router)) => Box::pin(router.route(account, self.other(database))).await?,
            _ => self.clone(),
        })
    }

    pub fn end_snapshots(&self) {
        let routes = self.router.as_ref().and_then(|router| router.routes.lock().take());
        routes.iter().flat_map(HashMap::values).for_each(Self::roll_back);
    }

    pub fn is_pinned(&self) -> bool {
        self.pinned.is_some()
    }

    pub fn is_pinned_to(&self, database: Option<&str>) -> bool {
        self.pinned.as_ref().is_some_and(|pinned| pinned.database.as_deref() == self.other(database))
    }

    /// Leases the pinned connection. Its current holder is a statement of the same client, so the wait has no timeout.
    pub async fn own_lease(self: &Arc<Self>) -> Result<Lease> {
        let gone = || error!(CONNECTION_FAILURE, "the transaction was lost with its connection");
        let (_waiting, pinned) = (Waiting::new(&self.waiting), self.pinned.as_ref().ok_or_else(gone)?);
        let slot = Slot { _permit: self.permits.clone().acquire_owned().await.map_err(|_| gone())?, _share: None };
        if pinned.aborted.load(Ordering::Relaxed) {
            return Err(error!(
                IN_FAILED_SQL_TRANSACTION,
                "a statement has failed, so the transaction can only be rolled back"
            ));
        }
        let Idle { connection, database, .. } = self.idle.pop().ok_or_else(gone)?;
        Ok(Lease { pool: self.clone(), database, held: Some((connection, slot)), reused: false })
    }

    pub fn set_aborted(&self, aborted: bool) {
        if let Some(pinned) = &self.pinned {
            pinned.aborted.store(aborted, Ordering::Relaxed);
        }
    }

    pub fn set_joined(&self, is_joined: bool) {
        if let Some(pinned) = &self.pinned {
            pinned.is_joined.store(is_joined, Ordering::Relaxed);
        }
    }

    /// Sets a savepoint on the pinned connection, or goes back to one.
    pub async fn control(self: &Arc<Self>, step: Control) -> Result<()> {
        if matches!(step, Control::RollbackTo(_)) {
            self.set_aborted(false);
        }
        let mut lease = self.own_lease().await?;
        let outcome = lease.control(step).await;
        lease.settle(outcome).map(Lease::release)
    }

    /// Stops what runs on the pinned connection, and rolls back in the background unless the transaction is over.
    pub fn roll_back(self: &Arc<Self>) {
        let Some(pinned) = self.pinned.as_ref().filter(|pinned| !pinned.rolled_back.is_cancelled()) else { return };
        self.set_aborted(false);
        pinned.rolled_back.cancel();
        if let (true, Ok(runtime)) = (pinned.permit.lock().is_some(), Handle::try_current()) {
            let pool = self.clone();
            // If this fails the connection is closed, which rolls back too.
            runtime.spawn(async move {
                let ended = async { pool.own_lease().await?.end(Control::Rollback).await }.await;
                pool.pinned.iter().filter(|_| ended.is_err()).for_each(|pinned| *pinned.permit.lock() = None);
            });
        }
    }
}

impl Router {
    async fn route(&self, account: Option<&Account>, database: Option<&str>) -> Result<Arc<Pool>> {
        let (_opening, key) = (self.opening.lock().await, database.map(str::to_owned));
        let known = self.routes.lock().as_ref().map_or(Some(self.parent.clone()), |routes| routes.get(&key).cloned());
        if let Some(pool) = known {
            // While nothing is written, a failed statement has nothing to undo but itself.
            let flag = |flag: &AtomicBool| flag.load(Ordering::Relaxed);
            if pool.pinned.as_ref().is_some_and(|pinned| flag(&pinned.aborted) && !flag(&pinned.is_joined)) {
                pool.control(Control::RollbackTo(SNAPSHOT_START)).await?;
            }
            return Ok(pool);
        }
        let mut lease = self.parent.lease_for(account, database).await?.confirm().await?;
        let pool = if lease.begin_snapshot().await? {
            lease.control(Control::Savepoint(SNAPSHOT_START)).await?;
            lease.pin()
        } else {
            lease.release();
            self.parent.clone()
        };
        match &mut *self.routes.lock() {
            Some(routes) => _ = routes.insert(key, pool.clone()),
            None => pool.roll_back(),
        }
        Ok(pool)
    }
}
