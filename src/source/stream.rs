//! A statement's life, from taking a connection to its last batch.
//!
//! A task runs the statement and hands batches to the reader one at a time, so a slow reader slows
//! the source and memory stays flat. But a reader may be slow *because* it waits for another result
//! of the same server, as a join does, and then holding on to the connection would be a deadlock.
//! So the batches go through an [`Outlet`], which lets go of the source when the reader stalls.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::RemoteStatement;
use super::dialect::Control;
use super::driver::Connection;
use super::outlet::Outlet;
use super::pool::{Lease, Pool, timed_out};
use super::sink::{Sink, abandoned};
use crate::error::Result;
use crate::types::{Batches, batch_bytes};
use crate::work::{self, Account};

/// More than a statement's task takes, besides its text and values.
const TASK_BYTES: usize = 16 << 10;

/// Only a wide row makes a larger batch, and a driver would keep the buffer for it.
const LARGE_BATCH: usize = 8 << 20;

const BATCHES_AHEAD: usize = 16;

pub fn batches(pool: Arc<Pool>, statement: RemoteStatement) -> Batches {
    stream::once(start(pool, None, statement)).flatten().fuse().boxed()
}

/// As [`batches`], on a connection whose transaction is rolled back afterwards.
pub fn in_snapshot(pool: Arc<Pool>, lease: Lease, statement: RemoteStatement) -> Batches {
    stream::once(start(pool, Some(Begun { lease, back: None }), statement)).flatten().fuse().boxed()
}

/// Starts a statement now, and lets it run ahead of its reader. Its connection comes back with the transaction open.
pub async fn ahead(pool: Arc<Pool>, lease: Lease, statement: RemoteStatement) -> (Batches, oneshot::Receiver<Lease>) {
    let (back, returned) = oneshot::channel();
    let statement = RemoteStatement { repeated: false, ..statement };
    (start(pool, Some(Begun { lease, back: Some(back) }), statement).await, returned)
}

/// A connection in a transaction, and where it goes afterwards if that is not to end.
struct Begun {
    lease: Lease,
    back: Option<oneshot::Sender<Lease>>,
}

async fn start(pool: Arc<Pool>, begun: Option<Begun>, statement: RemoteStatement) -> Batches {
    let runs_ahead = begun.as_ref().is_some_and(|begun| begun.back.is_some());
    let (reader, receiver) = mpsc::channel(if runs_ahead { BATCHES_AHEAD } else { 1 });
    let account = work::account();
    let pool = match pool.route(account.as_deref(), statement.database.as_deref()).await {
        Ok(pool) => pool,
        Err(why) => return stream::iter([Err(why)]).boxed(),
    };
    let task_bytes = TASK_BYTES + statement.text.len() + size_of_val(&statement.parameters[..]) * 2;
    // Stopping the source would end the transaction, so there the rows are read and dropped.
    let watched = (!pool.is_pinned()).then(|| reader.clone());
    let work = async move {
        let work = Box::pin(produce(&pool, begun, account, &statement, &reader));
        let Some(reader) = watched else { return work.await };
        tokio::select! {
            outcome = work => outcome,
            () = reader.closed() => Ok(()),
        }
    };
    // The task frees what it is given, and allocates the batches that the reader frees.
    work::count(-task_bytes.cast_signed());
    // Only the task's own outcome ends the stream, so not even a panic passes for the last row.
    stream::try_unfold((receiver, tokio::spawn(work)), async |(mut receiver, task)| match receiver.recv().await {
        Some(batch) => {
            work::count(batch_bytes(&batch).cast_signed());
            Ok(Some((batch, (receiver, task))))
        }
        None => task.await?.map(|()| None),
    })
    .boxed()
}

async fn produce(
    pool: &Arc<Pool>,
    begun: Option<Begun>,
    account: Option<Arc<Account>>,
    statement: &RemoteStatement,
    reader: &mpsc::Sender<RecordBatch>,
) -> Result<()> {
    let ends_transaction = begun.is_some();
    let Begun { mut lease, back } = match begun {
        Some(begun) => begun,
        None => Begun { lease: pool.lease_for(account.as_deref(), statement.database.as_deref()).await?, back: None },
    };
    lease.reused &= !ends_transaction;
    let mut outlet = Outlet::new(pool, account, reader);
    if statement.passthrough && pool.options.writable {
        lease = Box::pin(lease.confirm()).await?;
    }
    let (aborted, mut last) = (lease.rolled_back(), Vec::new());
    let outcome = loop {
        let outcome = match &aborted {
            Some(aborted) => {
                Box::pin(aborted.run_until_cancelled(pump(lease.connection(), statement, &mut outlet))).await
            }
            None => Some(pump(lease.connection(), statement, &mut outlet).await),
        };
        match outcome.unwrap_or_else(|| Err(abandoned())) {
            Err(why) if why.is_connection_failure() && lease.reused && !outlet.started => {
                lease = Box::pin(lease.renew()).await?
            }
            outcome => break outcome.map(|batches| last = batches),
        }
    };
    let mut lease = lease.settle(outcome)?;
    if let Some(back) = back {
        drop(back.send(lease));
        return outlet.finish(last).await;
    }
    if ends_transaction {
        Box::pin(lease.control(Control::Rollback)).await?;
    }
    if last.iter().map(batch_bytes).fold(outlet.largest, usize::max) > LARGE_BATCH {
        lease.close(statement);
    } else {
        lease.release_after(statement);
    }
    outlet.finish(last).await
}

/// Runs a statement to its end, and returns the batches that are still to be sent.
async fn pump(
    connection: &mut dyn Connection,
    statement: &RemoteStatement,
    outlet: &mut Outlet<'_>,
) -> Result<Vec<RecordBatch>> {
    let (mut sink, mut batches) = Sink::new(statement, outlet.max_row_bytes());
    let limit = outlet.pool.options.query_timeout;
    let mut allowance = limit.unwrap_or_default();
    let mut run = connection.run(statement, &mut sink);
    loop {
        let asked = Instant::now();
        let batch = tokio::select! {
            biased;
            outcome = &mut run => break outcome?,
            () = async move { sleep(allowance).await }, if limit.is_some() => return Err(timed_out(limit.unwrap_or_default())),
            Some(batch) = batches.recv() => batch,
        };
        // Time spent waiting for the reader is not the source's fault.
        allowance = allowance.saturating_sub(asked.elapsed());
        Box::pin(outlet.send(batch)).await?;
    }
    drop(run);
    Ok(batches.try_recv().into_iter().chain(sink.take()?).collect())
}
