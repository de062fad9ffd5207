//! A statement's life, from taking a connection to its last batch.
//!
//! A task runs the statement and hands batches to the reader one at a time, so a slow reader slows
//! the source and memory stays flat. But a reader may be slow *because* it waits for another result
//! of the same server, as a join does, and then holding on to the connection would be a deadlock.
//! So when others wait for a connection, a stalled result goes to a [`Spill`] file instead.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::RemoteStatement;
use super::driver::Connection;
use super::pool::{Pool, timed_out};
use super::sink::{Sink, abandoned};
use super::spill::Spill;
use crate::error::Result;
use crate::types::Batches;

/// How long a reader may leave a batch untaken before it counts as stalled.
const STALL_TIMEOUT: Duration = Duration::from_millis(100);

pub fn batches(pool: Arc<Pool>, statement: RemoteStatement) -> Batches {
    let start = async move {
        let (reader, mut receiver) = mpsc::channel(1);
        let is_likely_small = statement.repeated && !pool.is_pinned();
        let mut work = Box::pin(async move {
            tokio::select! {
                outcome = produce(&pool, &statement, &reader) => outcome,
                // Stopping the source would end the transaction, so there the rows are read and dropped.
                () = reader.closed(), if !pool.is_pinned() => Ok(()),
            }
        });
        // Such a statement's reader waits for nothing else, so it needs no task unless a second batch follows.
        let mut first = None;
        if is_likely_small {
            tokio::select! {
                biased;
                outcome = &mut work => {
                    let only = receiver.try_recv().into_iter().map(Ok);
                    return stream::iter(only.chain(outcome.err().map(Err))).boxed();
                }
                batch = receiver.recv() => first = batch,
            }
        }
        // Only the task's own outcome ends the stream, so not even a panic passes for the last row.
        let rest = stream::try_unfold((receiver, tokio::spawn(work)), async |(mut receiver, task)| {
            match receiver.recv().await {
                Some(batch) => Ok(Some((batch, (receiver, task)))),
                None => task.await?.map(|()| None),
            }
        });
        stream::iter(first.map(Ok)).chain(rest).boxed()
    };
    stream::once(start).flatten().fuse().boxed()
}

async fn produce(pool: &Arc<Pool>, statement: &RemoteStatement, reader: &mpsc::Sender<RecordBatch>) -> Result<()> {
    let mut outlet = Outlet { pool, reader, spill: None, started: false };
    let mut lease = pool.lease(statement.database.as_deref()).await?;
    if statement.passthrough && pool.options.writable {
        lease = lease.confirm().await?;
    }
    let (aborted, mut last) = (lease.rolled_back().unwrap_or_default(), Vec::new());
    let outcome = loop {
        let outcome = aborted.run_until_cancelled(pump(lease.connection(), statement, &mut outlet)).await;
        match outcome.unwrap_or_else(|| Err(abandoned())) {
            Err(why) if why.is_connection_failure() && lease.reused && !outlet.started => lease = lease.renew().await?,
            outcome => break outcome.map(|batches| last = batches),
        }
    };
    lease.settle(outcome)?.release_after(statement);
    outlet.finish(last).await
}

/// Runs a statement to its end, and returns the batches that are still to be sent.
async fn pump(
    connection: &mut dyn Connection,
    statement: &RemoteStatement,
    outlet: &mut Outlet<'_>,
) -> Result<Vec<RecordBatch>> {
    let (mut sink, mut batches) = Sink::new(statement);
    let limit = outlet.pool.options.query_timeout;
    let mut allowance = limit.unwrap_or_default();
    let mut run = connection.run(statement, &mut sink);
    loop {
        let asked = Instant::now();
        let batch = tokio::select! {
            biased;
            outcome = &mut run => break outcome?,
            () = sleep(allowance), if limit.is_some() => return Err(timed_out(limit.unwrap_or_default())),
            Some(batch) = batches.recv() => batch,
        };
        // Time spent waiting for the reader is not the source's fault.
        allowance = allowance.saturating_sub(asked.elapsed());
        outlet.send(batch).await?;
    }
    drop(run);
    Ok(batches.try_recv().into_iter().chain(sink.take()?).collect())
}

/// The way to the reader: direct, or through a file.
struct Outlet<'a> {
    pool: &'a Pool,
    reader: &'a mpsc::Sender<RecordBatch>,
    spill: Option<Spill>,
    /// Whether any row has been sent, after which the statement cannot be retried.
    started: bool,
}

impl Outlet<'_> {
    async fn send(&mut self, batch: RecordBatch) -> Result<()> {
        self.started = true;
        // A transaction's next statement may be what the reader waits for, and there is no other connection for it.
        if let Some(full) = self.spill.take_if(|spill| spill.is_full() && !self.pool.is_pinned()) {
            full.replay(self.reader).await?;
        }
        let spill = loop {
            if let Some(spill) = self.spill.take() {
                break spill;
            }
            match timeout(STALL_TIMEOUT, self.reader.reserve()).await {
                Ok(Err(_)) if self.pool.is_pinned() => return Ok(()),
                Ok(room) => return room.map(|room| room.send(batch)).map_err(|_| abandoned()),
                Err(_) if self.pool.is_contended() => break Spill::new(&batch.schema())?,
                Err(_) => {}
            }
        };
        self.spill = Some(spill.write(batch).await?);
        Ok(())
    }

    async fn finish(self, last: Vec<RecordBatch>) -> Result<()> {
        if let Some(spill) = self.spill {
            spill.replay(self.reader).await?;
        }
        for batch in last {
            self.reader.send(batch).await.map_err(|_| abandoned())?;
        }
        Ok(())
    }
}
