//! A connection while someone has it, and the ways in which it goes back.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Idle, METADATA_TIMEOUT, Pinned, Pool, within};
use crate::error::{Result, SqlState};
use crate::source::RemoteStatement;
use crate::source::driver::Connection;
use crate::source::options::Options;

/// For cancelling or resetting, during which the connection still counts as in use.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Lease {
    pub(super) pool: Arc<Pool>,
    pub(super) database: Option<String>,
    /// Taken only when the lease ends.
    pub(super) held: Option<(Box<dyn Connection>, OwnedSemaphorePermit)>,
    /// Whether it was idle in the pool, where it may have died unnoticed.
    pub reused: bool,
}

impl Lease {
    pub fn connection(&mut self) -> &mut (dyn Connection + 'static) {
        self.held.as_mut().expect("a lease holds its connection until it ends").0.as_mut()
    }

    /// Replaces a dead connection by a new one, without giving up the turn.
    pub async fn renew(mut self) -> Result<Self> {
        if let Some((dead, turn)) = self.held.take() {
            drop(dead);
            self.held = Some((self.pool.connect(self.database.as_deref()).await?, turn));
        }
        self.reused = false;
        Ok(self)
    }

    /// For what must not be sent twice: finds a dead connection beforehand.
    pub async fn confirm(mut self) -> Result<Self> {
        let limit = self.pool.connect_timeout();
        if self.reused && !matches!(timeout(limit, self.connection().send("SELECT 1")).await, Ok(Ok(()))) {
            return self.renew().await;
        }
        self.reused = false;
        Ok(self)
    }

    pub async fn send(&mut self, text: &str) -> Result<()> {
        within(self.pool.options.query_timeout.or(Some(METADATA_TIMEOUT)), self.connection().send(text)).await
    }

    /// Fires when the transaction is rolled back, if the connection is in one.
    pub fn rolled_back(&self) -> Option<CancellationToken> {
        self.pool.pinned.as_ref().map(|pinned| pinned.rolled_back.clone())
    }

    /// Passes on how a statement ended. A transaction keeps its connection through a refusal, for a rollback to a savepoint.
    pub fn settle(self, outcome: Result<()>) -> Result<Self> {
        let Err(why) = outcome else { return Ok(self) };
        self.pool.set_aborted(true);
        if self.pool.is_pinned() && !why.is_connection_failure() && *why.state() != SqlState::QUERY_CANCELED {
            self.release();
        }
        Err(why)
    }

    /// Moves the connection to a pool of its own.
    pub fn pin(mut self) -> Arc<Pool> {
        let (parent, database) = (self.pool.clone(), self.database.take());
        let (connection, turn) = self.held.take().unzip();
        let idle = connection.map(|connection| Idle { connection, database: database.clone(), since: Instant::now() });
        let (aborted, needs_reset, rolled_back) = Default::default();
        Arc::new(Pool {
            source: parent.source.clone(),
            options: Options { max_connections: 1, ..parent.options },
            turns: Arc::new(Semaphore::new(1)),
            waiting: AtomicUsize::new(0),
            idle: Mutex::new(idle.into_iter().collect()),
            pinned: Some(Pinned { parent, database, turn: Mutex::new(turn), aborted, needs_reset, rolled_back }),
        })
    }

    /// Gives a pinned connection back to the pool that it came from.
    pub fn unpin(mut self) {
        let Some(pinned) = &self.pool.pinned else { return };
        let held = self.held.take().map(|(connection, _)| connection).zip(pinned.turn.lock().take());
        let lease = Self { pool: pinned.parent.clone(), database: self.database.take(), held, reused: false };
        if pinned.needs_reset.load(Ordering::Relaxed) { lease.reset_and_release() } else { lease.release() }
    }

    pub fn release(mut self) {
        let is_pinned = self.pool.is_pinned();
        if let Some((connection, _turn)) = self.held.take().filter(|(it, _)| is_pinned || it.is_reusable()) {
            self.pool.idle.lock().push(Idle { connection, database: self.database.take(), since: Instant::now() });
        }
    }

    pub fn release_after(self, statement: &RemoteStatement) {
        match &self.pool.pinned {
            None if statement.passthrough => return self.reset_and_release(),
            Some(pinned) if statement.passthrough => pinned.needs_reset.store(true, Ordering::Relaxed),
            _ => {}
        }
        self.release();
    }

    /// Releases it once its session is as new, for which the caller need not wait.
    fn reset_and_release(mut self) {
        tokio::spawn(async move {
            if let Ok(Ok(())) = timeout(CLEANUP_TIMEOUT, self.connection().reset()).await {
                self.release();
            }
        });
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let (Some((connection, turn)), Ok(runtime)) = (self.held.take(), Handle::try_current()) {
            runtime.spawn(async move {
                let _ = timeout(CLEANUP_TIMEOUT, connection.cancel()).await;
                drop(turn);
            });
        }
    }
}
