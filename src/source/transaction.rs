//! A transaction at a source.
//!
//! It keeps one connection in a pool of its own, behind a [`Server`] of its own. Whatever is planned with that
//! server runs on that connection, so it sees the transaction's writes and never waits for its locks.
//! Sources differ in how much a failed statement undoes, so after any failure only a rollback is accepted.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::dialect::Control;
use super::pool::{Lease, Pool, within};
use super::{Effect, RemoteStatement, Server};
use crate::error::Result;

/// Dropping it rolls it back.
pub struct Transaction {
    server: Arc<Server>,
    pool: Arc<Pool>,
    savepoints: usize,
    /// Whether anything was written since the last savepoint.
    changed: bool,
}

impl Transaction {
    pub async fn begin(server: &Arc<Server>, database: Option<&str>) -> Result<Self> {
        let begin = async {
            let mut lease = server.pool().lease(database).await?.confirm().await?;
            lease.send(&server.dialect().control(Control::Begin)).await?;
            Ok(lease.pin())
        };
        let pool = server.named(begin.await)?;
        Ok(Self { server: server.on(pool.clone()), pool, savepoints: 0, changed: true })
    }

    /// The server as this transaction sees it.
    pub fn server(&self) -> &Arc<Server> {
        &self.server
    }

    /// Whether a write there can be part of it.
    pub fn reaches(&self, server: &Server, database: Option<&str>) -> bool {
        server.id() == self.server.id() && self.pool.is_pinned_to(database)
    }

    /// To be called before each write.
    pub fn note_write(&mut self) {
        self.changed = true;
    }

    /// For a write that failed here, with some of its statements sent.
    pub fn mark_aborted(&self) {
        self.pool.set_aborted(true);
    }

    /// Returns the number to roll back to.
    pub async fn savepoint(&mut self) -> Result<usize> {
        if self.changed {
            self.control(Control::Savepoint(self.savepoints + 1)).await?;
            (self.savepoints, self.changed) = (self.savepoints + 1, false);
        }
        Ok(self.savepoints)
    }

    pub async fn roll_back_to(&mut self, savepoint: usize) -> Result<()> {
        self.pool.set_aborted(false);
        self.control(Control::RollbackTo(savepoint)).await?;
        (self.savepoints, self.changed) = (savepoint, false);
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        self.server.named(end(&self.pool, &self.server.dialect().control(Control::Commit)).await)
    }

    async fn control(&self, step: Control) -> Result<()> {
        let send = async {
            let mut lease = self.pool.own_lease().await?;
            let outcome = lease.send(&self.server.dialect().control(step)).await;
            lease.settle(outcome).map(Lease::release)
        };
        self.server.named(send.await)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if let (true, Ok(runtime)) = (self.pool.start_rollback(), Handle::try_current()) {
            let (pool, text) = (self.pool.clone(), self.server.dialect().control(Control::Rollback));
            // If this fails the connection is closed, which rolls back too.
            runtime.spawn(async move { end(&pool, &text).await });
        }
    }
}

async fn end(pool: &Arc<Pool>, text: &str) -> Result<()> {
    let mut lease = pool.own_lease().await?;
    lease.send(text).await.map_err(|why| match why.is_connection_failure() {
        true => why.detail("Whether the source committed the transaction is not known."),
        false => why,
    })?;
    lease.unpin();
    Ok(())
}

impl Server {
    /// Runs a statement for what it does. It is never sent twice.
    pub async fn execute(&self, statement: &RemoteStatement) -> Result<Effect> {
        let execute = async {
            let mut lease = self.pool().lease(statement.database.as_deref()).await?.confirm().await?;
            let limit = self.pool().options.query_timeout;
            let outcome = within(limit, lease.connection().execute(statement)).await;
            let effect = outcome.as_ref().copied().unwrap_or_default();
            lease.settle(outcome.map(drop))?.release_after(statement);
            Ok(effect)
        };
        self.named(execute.await)
    }
}
