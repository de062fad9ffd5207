//! The threads on which statements and their tasks compute.
//!
//! A pool has one for each core. When futures wait and none has been taken for a while, all are held by long steps, and
//! another is added. So nothing waits long for another's step, and the threads stay few, which matters because each
//! keeps freed memory of its own.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use async_task::{Builder, Runnable, ScheduleInfo, Task, WithInfo};
use dashmap::DashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::runtime::{Handle, Id};

use super::meter::swap;

/// Tasks that have waited this long, with none taken, get another thread.
const STALL: Duration = Duration::from_millis(3);

/// A thread beyond the number of cores ends once it has been idle for this long.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

/// Each runtime has its own, whose threads inherit its priority.
static POOLS: LazyLock<DashMap<(Id, Kind), Arc<Pool>>> = LazyLock::new(DashMap::new);

thread_local! {
    /// What this thread is to run again at once.
    static NEXT: RefCell<Option<Runnable>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    /// One keeps its thread until it waits. The operating system then shares the cores among the busy ones, and a new
    /// statement does not queue behind them.
    Connections,
    /// They take turns, since one statement may have thousands.
    Tasks,
}

struct Pool {
    runtime: Handle,
    cores: usize,
    state: Mutex<State>,
    /// Wakes the thread that adds others.
    all_busy: Condvar,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Runnable>,
    /// The last is woken first, so that spare ones end.
    idle: Vec<Thread>,
    threads: usize,
    taken: u64,
    is_watched: bool,
}

/// Starts a future, within the current runtime's context. Dropping the task cancels it.
pub fn spawn<F: Future<Output: Send> + Send + 'static>(kind: Kind, future: F) -> Task<F::Output> {
    let runtime = Handle::current();
    let key = (runtime.id(), kind);
    let known = POOLS.get(&key).map(|pool| pool.clone());
    let pool = known.unwrap_or_else(|| POOLS.entry(key).or_insert_with(|| Pool::start(runtime)).clone());
    let schedule = WithInfo(move |runnable, info: ScheduleInfo| match kind {
        // This is called on the thread that has just run it.
        Kind::Connections if info.woken_while_running => NEXT.set(Some(runnable)),
        _ => pool.schedule(runnable),
    });
    let (runnable, task) = Builder::new().propagate_panic(true).spawn(|()| future, schedule);
    runnable.schedule();
    task
}

impl Pool {
    fn start(runtime: Handle) -> Arc<Self> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let pool = Arc::new(Self { runtime, cores, state: Mutex::default(), all_busy: Condvar::new() });
        let watched = pool.clone();
        thread::spawn(move || watched.add_threads());
        pool
    }

    fn schedule(&self, runnable: Runnable) {
        let mut state = self.state.lock();
        state.ready.push_back(runnable);
        if let Some(thread) = state.idle.pop() {
            drop(state);
            thread.unpark();
        } else if !state.is_watched {
            self.all_busy.notify_one();
        }
    }

    fn add_threads(self: Arc<Self>) {
        let mut state = self.state.lock();
        loop {
            state.is_watched = !state.ready.is_empty();
            if !state.is_watched {
                self.all_busy.wait(&mut state);
                continue;
            }
            if state.threads >= self.cores {
                let taken = state.taken;
                MutexGuard::unlocked(&mut state, || thread::sleep(STALL));
                if state.taken != taken || state.ready.is_empty() {
                    continue;
                }
            }
            let (pool, builder) = (self.clone(), thread::Builder::new().name("work".into()));
            let start = || builder.stack_size(crate::STACK_SIZE).spawn(move || pool.work());
            state.threads += 1;
            if MutexGuard::unlocked(&mut state, start).is_err() {
                state.threads -= 1;
                MutexGuard::unlocked(&mut state, || thread::sleep(STALL));
            }
        }
    }

    fn work(&self) {
        let _context = self.runtime.enter();
        let (own, mut state) = (thread::current(), self.state.lock());
        let mut busy_at = Instant::now();
        while !state.ready.is_empty() || state.threads <= self.cores || busy_at.elapsed() < KEEP_ALIVE {
            if let Some(runnable) = state.ready.pop_front() {
                state.taken += 1;
                MutexGuard::unlocked(&mut state, || {
                    runnable.run();
                    while let Some(again) = NEXT.take() {
                        again.run();
                    }
                });
                busy_at = Instant::now();
            } else {
                state.idle.push(own.clone());
                MutexGuard::unlocked(&mut state, || {
                    super::freed::follow_round();
                    thread::park_timeout(KEEP_ALIVE);
                });
                state.idle.retain(|idle| idle.id() != own.id());
            }
        }
        state.threads -= 1;
        // Settles what the thread has counted on its own.
        swap(None);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    #[tokio::test]
    async fn tasks_that_hold_their_threads_hold_up_no_other() {
        let count = std::thread::available_parallelism().unwrap().get() + 5;
        let barrier = std::sync::Arc::new(Barrier::new(count));
        let tasks = vec![barrier; count]
            .into_iter()
            .map(|barrier| super::spawn(super::Kind::Tasks, async move { barrier.wait().is_leader() }));
        assert_eq!(futures::future::join_all(tasks).await.into_iter().filter(|is_leader| *is_leader).count(), 1);
    }
}
