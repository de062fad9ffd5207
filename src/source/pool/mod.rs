//! The connection pool of one source.
//!
//! There are at most `max_connections` connections, over all databases. A [`Lease`] goes back to the pool only when its
//! holder says that the connection is sound. A lease that is just dropped, as when a client cancels, is in an unknown
//! state: the source is told to stop, and the connection is closed.
//!
//! A transaction *pins* its connection in a pool of one, which cannot open another.

mod advice;
mod lease;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use humantime::format_duration;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use lease::Lease;

use super::driver::{Connection, Source};
use super::options::Options;
use crate::error;
use crate::error::{Error, Result, SqlState};
use crate::work::{self, Account};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a connection may be quiet before TCP asks whether the other end is still there.
pub const KEEPALIVE: Duration = Duration::from_secs(60);
/// How long an idle connection is kept. Firewalls forget one that is quiet for long, without telling either end.
const LONGEST_IDLE: Duration = Duration::from_secs(300);
/// The timeout for a metadata query, unless `query_timeout` is set.
const METADATA_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Pool {
    pub source: Arc<dyn Source>,
    pub options: Options,
    permits: Arc<Semaphore>,
    /// For each user who is not an admin, the permits that they may hold at once.
    shares: Mutex<HashMap<String, Arc<Semaphore>>>,
    waiting: AtomicUsize,
    /// The idle connections, least recently used first.
    idle: Mutex<Vec<Idle>>,
    pinned: Option<Pinned>,
}

struct Pinned {
    /// The pool that the connection came from. It serves other databases, and all of them once the transaction is over.
    parent: Arc<Pool>,
    database: Option<String>,
    /// The connection's permit from `parent`, held until the connection goes back.
    permit: Mutex<Option<Slot>>,
    /// Whether a statement has failed, which aborts the transaction.
    aborted: AtomicBool,
    /// Whether a user's text has run, which may have changed the session.
    needs_reset: AtomicBool,
    rolled_back: CancellationToken,
}

/// The right to one connection.
struct Slot {
    _permit: OwnedSemaphorePermit,
    /// That of its user's share, if they have one.
    _share: Option<OwnedSemaphorePermit>,
}

struct Idle {
    connection: Box<dyn Connection>,
    database: Option<String>,
    since: Instant,
}

impl Pool {
    pub fn new(source: Box<dyn Source>, options: Options) -> Arc<Self> {
        let permits = Arc::new(Semaphore::new(options.max_connections));
        let (shares, waiting, idle) = Default::default();
        Arc::new(Self { source: source.into(), options, permits, shares, waiting, idle, pinned: None })
    }

    pub fn connect_timeout(&self) -> Duration {
        self.options.connect_timeout.or(self.source.connect_timeout()).unwrap_or(CONNECT_TIMEOUT)
    }

    pub fn idle(&self) -> usize {
        self.idle.lock().len()
    }

    pub fn in_use(&self) -> usize {
        self.options.max_connections - self.permits.available_permits()
    }

    /// Whether someone is waiting for a connection.
    pub fn is_contended(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    /// A connection for the user whose statement is running.
    pub async fn lease(self: &Arc<Self>, database: Option<&str>) -> Result<Lease> {
        self.lease_for(work::account().as_deref(), database).await
    }

    pub async fn lease_for(self: &Arc<Self>, account: Option<&Account>, database: Option<&str>) -> Result<Lease> {
        if let Some(pinned) = &self.pinned {
            let is_open = pinned.permit.lock().is_some() && !pinned.rolled_back.is_cancelled();
            return match is_open && self.is_pinned_to(database) {
                true => self.own_lease().await,
                false => Box::pin(pinned.parent.lease_for(account, database)).await,
            };
        }
        let database = self.other(database).map(str::to_owned);
        let share = match account.filter(|account| !account.is_admin) {
            Some(account) => Some(self.wait_for(self.share_of(&account.share.user)).await?),
            None => None,
        };
        let slot = Slot { _permit: self.wait_for(self.permits.clone()).await?, _share: share };
        let (connection, reused) = match self.take_idle(&database) {
            Some(connection) => (connection, true),
            None => (self.connect(database.as_deref()).await?, false),
        };
        Ok(Lease { pool: self.clone(), database, held: Some((connection, slot)), reused })
    }

    /// The database to ask for, or `None` if it is the one that a connection is in anyway.
    fn other<'a>(&self, database: Option<&'a str>) -> Option<&'a str> {
        database.filter(|name| Some(*name) != self.source.database())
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
        let Idle { connection, database, .. } = self.idle.lock().pop().ok_or_else(gone)?;
        Ok(Lease { pool: self.clone(), database, held: Some((connection, slot)), reused: false })
    }

    pub fn set_aborted(&self, aborted: bool) {
        self.pinned.iter().for_each(|pinned| pinned.aborted.store(aborted, Ordering::Relaxed));
    }

    /// Stops what runs on the pinned connection, and returns whether the connection has yet to go back to its pool.
    pub fn start_rollback(&self) -> bool {
        self.set_aborted(false);
        self.pinned.as_ref().is_some_and(|pinned| {
            pinned.rolled_back.cancel();
            pinned.permit.lock().is_some()
        })
    }

    /// Runs a short request that changes nothing, and retries it if a pooled connection turns out to be dead.
    pub async fn ask<'a, T>(
        self: &Arc<Self>,
        database: Option<&str>,
        question: impl for<'c> Fn(&'c mut (dyn Connection + 'a)) -> BoxFuture<'c, Result<T>>,
    ) -> Result<T> {
        let wait_limit = self.options.query_timeout.unwrap_or(METADATA_TIMEOUT);
        let mut lease = self.lease(database).await?;
        loop {
            // Silence on a pooled connection may mean that the network dropped it.
            let suspect = lease.reused && self.connect_timeout() < wait_limit;
            let limit = if suspect { self.connect_timeout() } else { wait_limit };
            match timeout(limit, question(lease.connection())).await {
                Ok(Err(failure)) if failure.is_connection_failure() && lease.reused => lease = lease.renew().await?,
                Ok(Err(failure)) if failure.is_connection_failure() => return Err(failure),
                Ok(answer) => {
                    if answer.is_err() {
                        lease.pool.set_aborted(true);
                    }
                    lease.release();
                    return answer;
                }
                Err(_) if suspect => {
                    drop(lease);
                    self.idle.lock().clear();
                    lease = self.lease(database).await?;
                    lease.reused = false;
                }
                Err(_) => return Err(timed_out(limit)),
            }
        }
    }

    /// A quarter of the connections is kept from any one user.
    fn share_of(&self, user: &str) -> Arc<Semaphore> {
        let (all, mut shares) = (self.options.max_connections, self.shares.lock());
        match shares.get(user) {
            Some(share) => share.clone(),
            None => {
                shares.entry(user.into()).or_insert(Arc::new(Semaphore::new((all - all.div_ceil(4)).max(1)))).clone()
            }
        }
    }

    async fn wait_for(&self, permits: Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
        if let Ok(slot) = permits.clone().try_acquire_owned() {
            return Ok(slot);
        }
        let _waiting = Waiting::new(&self.waiting);
        let max_connections = self.options.max_connections;
        let queue_timeout = self.options.connect_timeout.unwrap_or(QUEUE_TIMEOUT);
        timeout(queue_timeout, permits.acquire_owned()).await.ok().and_then(Result::ok).ok_or_else(|| {
            error!(TOO_MANY_CONNECTIONS, "no connection came free within {}", format_duration(queue_timeout))
                .detail(format!("All that max_connections allows ({max_connections}), or one user's share of them, are running statements."))
                .hint("Try again, or raise the server's max_connections or connect_timeout.")
        })
    }

    /// Takes an idle connection to the database. If there is none, closes others as needed to make room for a new one.
    fn take_idle(&self, database: &Option<String>) -> Option<Box<dyn Connection>> {
        let mut idle = self.idle.lock();
        // The oldest come first.
        let expired = idle.iter().take_while(|idle| idle.since.elapsed() >= LONGEST_IDLE).count();
        idle.drain(..expired);
        while let Some(at) = idle.iter().rposition(|idle| idle.database == *database) {
            let Idle { connection, .. } = idle.remove(at);
            if connection.is_reusable() {
                return Some(connection);
            }
        }
        let surplus = idle.len().saturating_sub(self.permits.available_permits());
        idle.drain(..surplus);
        None
    }

    async fn connect(&self, database: Option<&str>) -> Result<Box<dyn Connection>> {
        let limit = self.connect_timeout();
        let silent = |_| Err(error!(CONNECTION_FAILURE, "no answer within {}", format_duration(limit)));
        timeout(limit, self.source.connect(database)).await.unwrap_or_else(silent).map_err(|cause| {
            let message = format!("cannot connect to {}: {cause}", self.source.address());
            let hint = cause.report().hint.as_deref().unwrap_or_else(|| advice::on(&cause));
            Error::new(SqlState::SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION, message).hint(hint)
        })
    }
}

/// Gives up on `work` after `limit`, if there is one.
pub async fn within<T>(limit: Option<Duration>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(limit) = limit else { return work.await };
    timeout(limit, work).await.unwrap_or_else(|_| Err(timed_out(limit)))
}

pub fn timed_out(limit: Duration) -> Error {
    error!(QUERY_CANCELED, "statement cancelled by a timeout: the source took more than {}", format_duration(limit))
        .hint("Narrow the query, or raise the server's query_timeout.")
}

/// The error for a lost connection, with the driver's message.
pub fn lost(cause: impl std::fmt::Display) -> Error {
    error!(CONNECTION_FAILURE, "connection failed: {cause}")
}

/// A guard that counts its holder as waiting for a connection, until the wait ends or is given up.
struct Waiting<'a>(&'a AtomicUsize);

impl<'a> Waiting<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
