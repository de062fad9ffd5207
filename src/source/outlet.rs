//! The way from a running statement to its reader: direct, or through a file while the reader stalls.
//!
//! A stalled result is read on into a [`Spill`] if others wait for its connection, or if the statement may hold a lock
//! at the source. A reader that comes back is served from the file first, and then sets the pace again.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::driver::Reads;
use super::pool::Pool;
use super::sink::abandoned;
use super::spill::{MAX_BYTES, Spill};
use crate::error;
use crate::error::Result;
use crate::types::batch_bytes;
use crate::work::Account;

/// How long a reader may leave a batch untaken while others wait for a connection.
const STALL_TIMEOUT: Duration = Duration::from_millis(100);
/// The same while a lock is held. A client that is only slow stays below it, and so needs no file.
const LOCKED_STALL_TIMEOUT: Duration = Duration::from_millis(500);
/// The same once the file is full, after which the statement is given up.
const LONGEST_LOCKED_STALL: Duration = Duration::from_secs(30);

pub struct Outlet<'a> {
    pub pool: &'a Pool,
    /// Whose spill files count.
    account: Option<Arc<Account>>,
    reader: &'a mpsc::Sender<RecordBatch>,
    backlog: Option<Spill>,
    /// Whether the reader has taken nothing since the last batch was spilled.
    is_stalled: bool,
    /// Whether any row has been sent, after which the statement cannot be retried.
    pub started: bool,
    /// The bytes of the largest batch.
    pub largest: usize,
}

impl<'a> Outlet<'a> {
    pub fn new(pool: &'a Pool, account: Option<Arc<Account>>, reader: &'a mpsc::Sender<RecordBatch>) -> Self {
        Self { pool, account, reader, backlog: None, is_stalled: false, started: false, largest: 0 }
    }

    pub fn max_row_bytes(&self) -> usize {
        self.account.as_ref().map_or(usize::MAX, |account| account.ceiling())
    }

    /// Returns once the batch has been taken or spilled.
    pub async fn send(&mut self, batch: RecordBatch) -> Result<()> {
        (self.started, self.largest) = (true, batch_bytes(&batch).max(self.largest));
        let mut waiting_since = Instant::now();
        loop {
            let wait = if self.is_stalled { Duration::ZERO } else { STALL_TIMEOUT };
            let room = match timeout(wait, self.reader.reserve()).await {
                Ok(Ok(room)) => room,
                // Stopping the source would end the transaction, so there the rows are read and dropped.
                Ok(Err(_)) if self.pool.is_pinned() => return Ok(()),
                Ok(Err(_)) => return Err(abandoned()),
                Err(_) => match self.spilling_account(waiting_since.elapsed())? {
                    Some(account) => return self.spill(account, batch).await,
                    None => {
                        self.is_stalled = false;
                        continue;
                    }
                },
            };
            (self.is_stalled, waiting_since) = (false, Instant::now());
            let Some(backlog) = self.backlog.take() else {
                room.send(batch);
                return Ok(());
            };
            let oldest;
            (oldest, self.backlog) = backlog.read().await?;
            room.send(oldest);
        }
    }

    /// The account to spill for, if the result must not wait any longer for its reader.
    fn spilling_account(&self, waited: Duration) -> Result<Option<Arc<Account>>> {
        let holds_lock = self.pool.source.reads() != Reads::Snapshot && !self.pool.is_pinned();
        let is_full = self.backlog.as_ref().is_some_and(Spill::is_full);
        if holds_lock && is_full && waited >= LONGEST_LOCKED_STALL {
            return Err(error!(
                PROGRAM_LIMIT_EXCEEDED,
                "more than {} MB of rows wait for an idle client",
                MAX_BYTES >> 20
            )
            .detail("The statement was stopped, since it may hold a lock at the source.")
            .hint("Keep reading the result, or select fewer rows."));
        }
        // A transaction's next statement may be what the reader waits for, and there is no other connection for it.
        let gives_way = self.pool.is_contended() && (!is_full || self.pool.is_pinned());
        let unlocks = holds_lock && !is_full && (self.is_stalled || waited >= LOCKED_STALL_TIMEOUT);
        Ok(self.account.clone().filter(|_| gives_way || unlocks))
    }

    async fn spill(&mut self, account: Arc<Account>, batch: RecordBatch) -> Result<()> {
        let backlog = self.backlog.take().map_or_else(|| Spill::new(account, batch.schema_ref()), Ok)?;
        (self.backlog, self.is_stalled) = (Some(backlog.write(batch).await?), true);
        Ok(())
    }

    /// Hands over all that is left, once the source has finished.
    pub async fn finish(mut self, last: Vec<RecordBatch>) -> Result<()> {
        while let Some(backlog) = self.backlog.take() {
            let oldest;
            (oldest, self.backlog) = backlog.read().await?;
            self.reader.send(oldest).await.map_err(|_| abandoned())?;
        }
        for batch in last {
            self.reader.send(batch).await.map_err(|_| abandoned())?;
        }
        Ok(())
    }
}
