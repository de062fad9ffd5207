//! Futures that carry a meter, and that leave the runtime's threads to others while they compute.
//!
//! A connection's own future is polled in `block_in_place`, which first hands the runtime's work to another thread.
//! The operating system then shares the cores among all that is running. The tasks that it spawns are polled far too
//! often for that, and run on a [`pool`].

use std::any::Any;
use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use async_task::Task;
use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::future::BoxFuture;
use tokio::runtime::Builder;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::meter::{Meter, count, swap};
use super::{Account, Interrupt, pool, stack};

/// Each busy task takes a thread, and the runtime would stop if none were left for it.
const MAX_THREADS: usize = 1 << 16;

/// More than a task's own record, which its spawner allocates and the runtime frees.
const TASK_BYTES: isize = 1536;

const TIME_SLICE: Duration = Duration::from_millis(20);

/// A shorter poll cannot have used much of its stack.
const DEEP_POLL: Duration = Duration::from_millis(2);

/// How the scope that a thread is polling runs.
#[derive(Clone, Copy, Default)]
struct Mode {
    /// Whether its next polls are to be offloaded.
    wants_thread: bool,
    /// Whether this poll is.
    has_thread: bool,
}

thread_local! {
    static MODE: Cell<Option<Mode>> = const { Cell::new(None) };
    /// When the offloaded poll began that this thread is in.
    static POLLED_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub struct Scope<F> {
    /// `None` only while it is dropped.
    future: Option<Pin<Box<F>>>,
    state: State,
}

struct State {
    /// Whichever was current when the last poll ended.
    meter: Option<Meter>,
    wants_thread: bool,
}

/// Gives the thread its earlier meter and mode back when it is dropped, which a panic does too.
struct Entered<'a> {
    state: &'a mut State,
    outer_meter: Option<Meter>,
    outer_mode: Option<Mode>,
}

impl State {
    fn enter(&mut self) -> Entered<'_> {
        let outer_mode = MODE.replace(Some(Mode { wants_thread: self.wants_thread, has_thread: self.wants_thread }));
        Entered { outer_meter: swap(self.meter.take()), outer_mode, state: self }
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.state.meter = swap(self.outer_meter.take());
        self.state.wants_thread = MODE.replace(self.outer_mode).unwrap_or_default().wants_thread;
    }
}

impl<F: Future> Future for Scope<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<F::Output> {
        let Self { future: Some(future), state } = self.get_mut() else { return Poll::Pending };
        let mut poll = |state: &mut State| {
            let _entered = state.enter();
            future.as_mut().poll(context)
        };
        if !state.wants_thread {
            let outcome = poll(state);
            if outcome.is_ready() || !state.wants_thread {
                return outcome;
            }
        }
        let outer = POLLED_AT.replace(Some(Instant::now()));
        let outcome = block_in_place(|| poll(state));
        if POLLED_AT.replace(outer).is_some_and(|polled_at| polled_at.elapsed() > DEEP_POLL) {
            stack::trim();
        }
        outcome
    }
}

impl<F> Drop for Scope<F> {
    /// What the future frees is credited to its meter.
    fn drop(&mut self) {
        let _entered = self.state.enter();
        self.future = None;
    }
}

/// Runs a connection's work for its account.
pub fn scope<F: Future>(account: Arc<Account>, future: F) -> Scope<F> {
    Scope { future: Some(Box::pin(future)), state: State { meter: Some(Meter::new(account)), wants_thread: false } }
}

/// Runs a load or a job, offloaded. Returns `None` if it was stopped, which `stop` does also while it computes.
pub async fn background<F: Future>(account: Arc<Account>, stop: &CancellationToken, future: F) -> Option<F::Output> {
    let (stopped, interrupted) = (stop.clone().cancelled_owned(), account.clone());
    let _watcher = AbortOnDropHandle::new(tokio::spawn(async move {
        stopped.await;
        interrupted.interrupt(Interrupt::End);
    }));
    let mut work = scope(account, future);
    work.state.wants_thread = true;
    stop.run_until_cancelled(work).await
}

/// Starts a task that works for the current statement. Dropping it cancels it.
pub fn spawn<F: Future<Output: Send> + Send + 'static>(future: F) -> Task<F::Output> {
    count(-TASK_BYTES);
    let meter = Meter::current().as_ref().map(Meter::for_task);
    pool::spawn(Scope { future: Some(Box::pin(future)), state: State { wants_thread: true, meter } })
}

/// Returns once the current scope has a thread to itself. That lasts until [`stop_offloading`].
pub async fn offload() {
    // The scope polls again at once, so no wake is needed.
    std::future::poll_fn(|_| match MODE.get() {
        None => Poll::Ready(()),
        Some(mode) => {
            MODE.set(Some(Mode { wants_thread: true, ..mode }));
            if mode.has_thread { Poll::Ready(()) } else { Poll::Pending }
        }
    })
    .await
}

pub fn stop_offloading() {
    MODE.set(MODE.get().map(|mode| Mode { wants_thread: false, ..mode }));
}

/// Lets whoever polls this see a cancel. It does nothing if that had a chance lately, since each offloaded poll costs
/// a change of threads.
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
        let mut state = State { meter: Meter::current().as_ref().map(Meter::for_task), wants_thread: true };
        Box::new(move || {
            let _entered = state.enter();
            work()
        })
    }
}
