//! Waiting for a statement while keeping an eye on the client.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::socket::{Frame, Socket};
use super::{Flow, Stop};
use crate::command::Severity;
use crate::error;
use crate::error::{Error, Result, SqlState};
use crate::query::{Client, ConnectionSlot};
use crate::session::Lane;
use crate::txn::{CommitStep, Committing};
use crate::work;

/// A statement that takes less than this is finished although its client has gone, as one that never waits is.
const LEAVING_TIME: Duration = Duration::from_millis(100);

/// How long a linked server gets to answer a `COMMIT` once the statement is to stop.
const REMOTE_COMMIT_TIME: Duration = Duration::from_millis(500);

pub struct Link {
    pub socket: Socket,
    pub notices: UnboundedReceiver<(Severity, Error)>,
    pub interrupts: Interrupts,
    /// Bytes in one message from the client.
    pub message_size: usize,
    pub lane: Arc<Lane>,
    pub committing: Committing,
}

pub struct Interrupts {
    pub slot: ConnectionSlot,
    /// When the running statement's time is up.
    deadline: Option<Instant>,
}

impl Interrupts {
    pub fn new(slot: ConnectionSlot) -> Self {
        Self { slot, deadline: None }
    }

    /// Gives the statement that begins now its time.
    pub fn start_clock(&mut self, timeout: Option<Duration>) {
        self.deadline = timeout.map(|timeout| Instant::now() + timeout);
        self.slot.client.account.set_deadline(self.deadline.map(Instant::into_std));
    }

    pub fn are_quiet(&self) -> bool {
        !self.slot.client.account.is_cancelled()
            && !self.slot.client.ended.is_cancelled()
            && self.deadline.is_none_or(|deadline| deadline > Instant::now())
    }

    async fn first(&self) -> Stop {
        tokio::select! {
            biased;
            stop = ended(&self.slot.client) => stop,
            () = self.slot.client.account.cancelled() => error!(QUERY_CANCELED, "canceling statement due to user request").into(),
            () = reached(self.deadline) => error!(QUERY_CANCELED, "canceling statement due to statement timeout").into(),
        }
    }
}

impl Link {
    /// The next message. If it has not come by `idle_timeout`, the connection ends.
    pub async fn read(&mut self, idle_timeout: Option<Instant>) -> Flow<Frame> {
        let limit = self.message_size;
        if let Some(frame) = self.socket.buffered(limit)? {
            return Ok(frame);
        }
        work::stop_offloading();
        let client = &self.interrupts.slot.client;
        let frame = between_statements(client, idle_timeout, self.socket.read(limit)).await;
        // A cancel request that came while nothing ran is not meant for the next statement.
        client.account.clear_cancel();
        frame
    }

    /// Writes what the client is waiting for once a statement has ended. `idle_timeout` is as for [`Self::read`].
    pub async fn flush_idle(&mut self, idle_timeout: Option<Duration>) -> Flow<()> {
        let mut flush = std::pin::pin!(self.socket.flush());
        if let Poll::Ready(flushed) = futures::poll!(&mut flush) {
            return flushed;
        }
        between_statements(&self.interrupts.slot.client, idle_timeout.map(|it| Instant::now() + it), flush).await
    }

    /// The next message of a statement that is running, and can be stopped.
    pub async fn read_in_statement(&mut self) -> Flow<Frame> {
        tokio::select! {
            biased;
            stop = self.interrupts.first() => Err(stop),
            frame = awaiting(&self.interrupts.slot.client, self.socket.read(self.message_size)) => frame,
        }
    }

    pub fn too_long(&self, length: usize) -> Error {
        error!(PROGRAM_LIMIT_EXCEEDED, "a message of {length} bytes is over the limit of {}", self.message_size)
            .hint("Send less at once, or raise limits.message_size in the config.")
    }

    /// Waits for `work` and passes on its notices, or drops it when there is cause to. A large future is best given pinned,
    /// since it is otherwise held and copied twice.
    pub async fn run_cancellably<T>(&mut self, work: impl Future<Output = Result<T>>) -> Flow<T> {
        let mut work = std::pin::pin!(work);
        // Most work is done at once, and setting up the watch would cost more than it does.
        let mut is_polled = self.interrupts.are_quiet();
        if is_polled && let Poll::Ready(result) = futures::poll!(&mut work) {
            return self.finish(result).await;
        }
        let mut woken_work = std::future::poll_fn(|context| match std::mem::take(&mut is_polled) {
            true => Poll::Pending,
            false => work.as_mut().poll(context),
        });
        let leaving_at = Instant::now() + LEAVING_TIME;
        let stop = loop {
            tokio::select! {
                biased;
                stop = self.interrupts.first() => break stop,
                result = &mut woken_work => return self.finish(result).await,
                Some((severity, notice)) = self.notices.recv() => {
                    self.socket.replies.report(severity, &notice);
                    self.pass_on_notices();
                    if let Err(stop) = self.flush().await {
                        break stop;
                    }
                }
                () = self.socket.closed().then(|()| tokio::time::sleep_until(leaving_at)) => break Stop::Gone,
            }
        };
        // A commit that has begun is waited for, or the client would be told that it failed when it did not.
        let committing = &self.committing;
        let mut given_up = std::pin::pin!(tokio::time::sleep(REMOTE_COMMIT_TIME));
        let until_committed = std::future::poll_fn(|context| {
            if committing.step().is_some()
                && let Poll::Ready(result) = work.as_mut().poll(context)
            {
                return Poll::Ready(Some(result));
            }
            match committing.step() {
                Some(CommitStep::Local) => Poll::Pending,
                Some(CommitStep::Remote) => given_up.as_mut().poll(context).map(|()| Some(Err(outcome_unknown()))),
                None => Poll::Ready(None),
            }
        });
        match (until_committed.await, stop) {
            (Some(result), Stop::Failed(_) | Stop::Fatal(_)) => Ok(result?),
            (_, stop) => Err(stop),
        }
    }

    /// Takes the result of some work. If it stopped itself, the client is told why.
    async fn finish<T>(&mut self, result: Result<T>) -> Flow<T> {
        self.pass_on_notices();
        match result {
            Err(error) if *error.state() == SqlState::QUERY_CANCELED && !self.interrupts.are_quiet() => {
                Err(self.interrupts.first().await)
            }
            result => Ok(result?),
        }
    }

    /// Writes in the middle of a statement, which can still be stopped if the client reads slowly.
    pub async fn flush(&mut self) -> Flow<()> {
        self.lane.leave().await;
        tokio::select! {
            biased;
            stop = self.interrupts.first() => Err(stop),
            result = awaiting(&self.interrupts.slot.client, self.socket.flush()) => result,
        }
    }

    pub fn pass_on_notices(&mut self) {
        while let Ok((severity, notice)) = self.notices.try_recv() {
            self.socket.replies.report(severity, &notice);
        }
    }
}

async fn reached(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) if deadline > Instant::now() => tokio::time::sleep_until(deadline).await,
        Some(_) => {}
        None => std::future::pending().await,
    }
}

async fn ended(client: &Client) -> Stop {
    client.ended.cancelled().await;
    let by_admin = || error!(ADMIN_SHUTDOWN, "terminating connection due to administrator command");
    Stop::Fatal(client.farewell.get().cloned().unwrap_or_else(by_admin))
}

/// Waits for a client to send or to read, and lets the watchdog know.
async fn awaiting<T>(client: &Client, io: impl Future<Output = T>) -> T {
    struct Awaited<'a>(&'a Client);
    impl Drop for Awaited<'_> {
        fn drop(&mut self) {
            self.0.set_awaited(false);
        }
    }
    client.set_awaited(true);
    let _awaited = Awaited(client);
    io.await
}

async fn between_statements<T>(
    client: &Client,
    timeout: Option<Instant>,
    io: impl Future<Output = Flow<T>>,
) -> Flow<T> {
    tokio::select! {
        biased;
        outcome = awaiting(client, io) => outcome,
        stop = ended(client) => Err(stop),
        () = reached(timeout) => Err(Stop::Fatal(error!(
            IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
            "terminating connection due to idle-in-transaction timeout"
        ))),
    }
}

fn outcome_unknown() -> Error {
    error!(TRANSACTION_RESOLUTION_UNKNOWN, "the statement was stopped while a linked server was committing")
        .detail("Whether the source committed the transaction is not known.")
}
