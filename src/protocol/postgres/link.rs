//! Waiting for a statement while keeping an eye on the client.

use std::sync::Arc;
use std::task::Poll;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::socket::{Frame, Socket};
use super::{Flow, Stop};
use crate::command::Severity;
use crate::error;
use crate::error::{Error, Result};
use crate::query::ConnectionSlot;
use crate::session::{Committing, Lane};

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
    pub deadline: Option<Instant>,
}

impl Interrupts {
    pub fn are_quiet(&self) -> bool {
        matches!(self.slot.cancelled.has_changed(), Ok(false))
            && !self.slot.client.ended.is_cancelled()
            && self.deadline.is_none_or(|deadline| deadline > Instant::now())
    }

    async fn first(&mut self) -> Stop {
        tokio::select! {
            biased;
            _ = self.slot.cancelled.changed() => error!(QUERY_CANCELED, "canceling statement due to user request").into(),
            () = self.slot.client.ended.cancelled() => shutting_down(),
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
        let frame = tokio::select! {
            biased;
            frame = self.socket.read(limit) => frame,
            () = self.interrupts.slot.client.ended.cancelled() => Err(shutting_down()),
            () = reached(idle_timeout) => Err(Stop::Fatal(error!(
                IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
                "terminating connection due to idle-in-transaction timeout"
            ))),
        };
        // A cancel request that came while nothing ran is not meant for the next statement.
        self.interrupts.slot.cancelled.mark_unchanged();
        frame
    }

    /// The next message of a statement that is running, and can be stopped.
    pub async fn read_in_statement(&mut self) -> Flow<Frame> {
        tokio::select! {
            biased;
            stop = self.interrupts.first() => Err(stop),
            frame = self.socket.read(self.message_size) => frame,
        }
    }

    pub fn too_long(&self, length: usize) -> Error {
        error!(PROGRAM_LIMIT_EXCEEDED, "a message of {length} bytes is over the limit of {}", self.message_size)
            .hint("Send less at once, or raise limits.message_size in the config.")
    }

    /// Waits for `work` and passes on its notices, or drops it when there is cause to.
    pub async fn run_cancellably<T>(&mut self, work: impl Future<Output = Result<T>>) -> Flow<T> {
        let mut work = std::pin::pin!(work);
        // Most work is done at once, and setting up the watch would cost more than it does.
        if self.interrupts.are_quiet()
            && let Poll::Ready(result) = futures::poll!(&mut work)
        {
            self.pass_on_notices();
            return Ok(result?);
        }
        let stop = loop {
            tokio::select! {
                biased;
                stop = self.interrupts.first() => break stop,
                result = &mut work => {
                    self.pass_on_notices();
                    return Ok(result?);
                }
                Some((severity, notice)) = self.notices.recv() => {
                    self.socket.replies.report(severity, &notice);
                    if let Err(stop) = self.flush().await {
                        break stop;
                    }
                }
                () = self.socket.closed() => break Stop::Gone,
            }
        };
        // A commit that has begun is waited for, or the client would be told that it failed when it did not.
        let committing = &self.committing;
        let until_committed =
            std::future::poll_fn(|context| match committing.is_under_way().then(|| work.as_mut().poll(context)) {
                Some(Poll::Ready(result)) => Poll::Ready(Some(result)),
                Some(Poll::Pending) if committing.is_under_way() => Poll::Pending,
                _ => Poll::Ready(None),
            });
        match (until_committed.await, stop) {
            (Some(result), Stop::Failed(_) | Stop::Fatal(_)) => Ok(result?),
            (_, stop) => Err(stop),
        }
    }

    /// Writes in the middle of a statement, which can still be stopped if the client reads slowly.
    pub async fn flush(&mut self) -> Flow<()> {
        self.lane.leave().await;
        tokio::select! {
            biased;
            stop = self.interrupts.first() => Err(stop),
            result = self.socket.flush() => result,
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

fn shutting_down() -> Stop {
    Stop::Fatal(error!(ADMIN_SHUTDOWN, "terminating connection due to administrator command"))
}
