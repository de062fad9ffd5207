//! Futures that carry a meter, and that leave the runtime's threads to others while they compute.
//!
//! A connection runs on the runtime while it waits for its client or looks up a key. For anything else it moves to a
//! [`pool`], as do the tasks of its statements. A load or a job stays where it is, and is polled in `block_in_place`.

use std::any::Any;
use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use async_task::Task;
use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::future::{BoxFuture, FutureExt};
use tokio::runtime::Builder;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::meter::{Meter, count, swap};
use super::pool::{self, Kind};
use super::{Account, Interrupt, stack};

/// Each busy task takes a thread, and the runtime would stop if none were left for it.
const MAX_THREADS: usize = 1 << 16;

/// More than a task's own record, which its spawner allocates and the runtime frees.
const TASK_BYTES: isize = 1536;

const TIME_SLICE: Duration = Duration::from_millis(20);

/// A shorter poll cannot have used much of its stack.
const DEEP_POLL: Duration = Duration::from_millis(2);

/// Where the scope that a thread is polling runs.
#[derive(Clone, Copy, Default)]
struct Mode {
    /// Whether its next polls are to be offloaded.
    wants_thread: bool,
    /// Whether this poll is.
    has_thread: bool,
}

thread_local! {
    static MODE: Cell<Mode> = const { Cell::new(Mode { wants_thread: true, has_thread: true }) };
    /// When the poll began that this thread is in, if that is offloaded.
    static POLLED_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub struct Scope<F> {
    /// `None` only while it is dropped.
    future: Option<Pin<Box<F>>>,
    /// Whichever was current when the last poll ended.
    meter: Option<Meter>,
}

/// Gives the thread its earlier meter back when it is dropped, which a panic does too.
struct Entered<'a> {
    own: &'a mut Option<Meter>,
    outer: Option<Meter>,
}

fn enter(own: &mut Option<Meter>) -> Entered<'_> {
    Entered { outer: swap(own.take()), own }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        *self.own = swap(self.outer.take());
    }
}

impl<F: Future> Future for Scope<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<F::Output> {
        let Self { future: Some(future), meter } = self.get_mut() else { return Poll::Pending };
        let _entered = enter(meter);
        let outer = POLLED_AT.replace(MODE.get().has_thread.then(Instant::now));
        let outcome = future.as_mut().poll(context);
        if POLLED_AT.replace(outer).is_some_and(|polled_at| polled_at.elapsed() > DEEP_POLL) {
            stack::trim();
        }
        outcome
    }
}

impl<F> Drop for Scope<F> {
    /// What the future frees is credited to its meter.
    fn drop(&mut self) {
        let _entered = enter(&mut self.meter);
        self.future = None;
    }
}

/// Runs a connection's work for its account.
pub fn scope<F: Future>(account: Arc<Account>, future: F) -> Scope<F> {
    Scope { future: Some(Box::pin(future)), meter: Some(Meter::new(account)) }
}

/// Polls a connection, and says whether its next poll is to be offloaded. If that changes, the caller must move it and
/// poll it again.
pub fn poll_connection<T>(is_offloaded: bool, poll: impl FnOnce() -> T) -> (T, bool) {
    struct Restore(Mode);
    impl Drop for Restore {
        fn drop(&mut self) {
            MODE.set(self.0);
        }
    }
    let _restore = Restore(MODE.replace(Mode { wants_thread: is_offloaded, has_thread: is_offloaded }));
    (poll(), MODE.get().wants_thread)
}

/// Runs a connection for as long as it is offloaded.
pub fn spawn_connection(future: impl Future<Output = ()> + Send + 'static) {
    pool::spawn(Kind::Connections, future).detach();
}

/// Runs a load or a job, offloaded. Returns `None` if it was stopped, which `stop` does also while it computes.
pub async fn background<F: Future>(account: Arc<Account>, stop: &CancellationToken, future: F) -> Option<F::Output> {
    let (stopped, interrupted) = (stop.clone().cancelled_owned(), account.clone());
    let _watcher = AbortOnDropHandle::new(tokio::spawn(async move {
        stopped.await;
        interrupted.interrupt(Interrupt::End);
    }));
    let mut work = scope(account, future);
    stop.run_until_cancelled(std::future::poll_fn(|context| block_in_place(|| work.poll_unpin(context)))).await
}

/// Starts a task that works for the current statement. Dropping it cancels it.
pub fn spawn<F: Future<Output: Send> + Send + 'static>(future: F) -> Task<F::Output> {
    count(-TASK_BYTES);
    let meter = Meter::current().as_ref().map(Meter::for_task);
    pool::spawn(Kind::Tasks, Scope { future: Some(Box::pin(future)), meter })
}

/// Returns once the connection has left the threads that serve sockets. That lasts until [`stop_offloading`].
pub async fn offload() {
    // Whoever moves the connection polls it again, so no wake is needed.
    std::future::poll_fn(|_| {
        let mode = MODE.replace(Mode { wants_thread: true, ..MODE.get() });
        if mode.has_thread { Poll::Ready(()) } else { Poll::Pending }
    })
    .await
}

pub fn stop_offloading() {
    MODE.set(Mode { wants_thread: false, ..MODE.get() });
}

/// Lets whoever polls this see a cancel. It does nothing if that had a chance lately.
pub async fn yield_now() {
    let mut has_yielded = POLLED_AT.get().is_some_and(|polled_at| polled_at.elapsed() < TIME_SLICE);
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

/// A builder of a runtime on which scopes can run.
pub fn runtime_builder(stack_size: usize) -> Builder {
    // It fails only if it has been set already.
    let _ = set_join_set_tracer(&Inheritance);
    let mut builder = Builder::new_multi_thread();
    builder.enable_all().thread_stack_size(stack_size).max_blocking_threads(MAX_THREADS);
    builder.on_thread_park(super::freed::follow_round);
    // Settles what the thread has counted on its own.
    builder.on_thread_stop(|| drop(swap(None)));
    builder
}

/// Makes each of DataFusion's tasks go through [`spawn`]. Its own task then only waits for the result.
struct Inheritance;

type Output = Box<dyn Any + Send>;

impl JoinSetTracer for Inheritance {
    fn trace_future(&self, future: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        Box::pin(spawn(future))
    }

    fn trace_block(&self, work: Box<dyn FnOnce() -> Output + Send>) -> Box<dyn FnOnce() -> Output + Send> {
        let mut meter = Meter::current().as_ref().map(Meter::for_task);
        Box::new(move || {
            let _entered = enter(&mut meter);
            work()
        })
    }
}
