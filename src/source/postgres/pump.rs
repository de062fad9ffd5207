//! Drives a connection's socket: from a task of its own, or while a statement runs, from the task that reads its rows.
//!
//! The library hands rows from its socket to their reader a few kilobytes at a time. Between two tasks, and so
//! often between two threads, that hand-over costs more than decoding the rows does.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures::FutureExt;
use futures::future::{BoxFuture, poll_fn};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

pub struct Pump {
    handle: Arc<Handle>,
    /// The socket's own task. It is aborted on drop, or it would read an abandoned result to its end.
    _task: AbortOnDropHandle<()>,
}

pub struct Handle {
    /// The future that drives the socket. `None` once it has ended, which tells the client that it is closed.
    socket: Mutex<Option<BoxFuture<'static, ()>>>,
    switch: Arc<Switch>,
}

/// The socket's one waker, which passes a wake on to the task that currently drives the socket.
#[derive(Default)]
struct Switch(Mutex<Wakers>);

#[derive(Default)]
struct Wakers {
    own: Option<Waker>,
    reader: Option<Waker>,
    /// Whether the reader is polling. If so, a wake only sets `woken`, which makes it poll again.
    polling: bool,
    woken: bool,
}

impl Wake for Switch {
    fn wake(self: Arc<Self>) {
        let mut wakers = self.0.lock();
        wakers.woken = true;
        if let Some(waker) = wakers.reader.as_ref().or(wakers.own.as_ref()).filter(|_| !wakers.polling) {
            waker.wake_by_ref();
        }
    }
}

/// A guard that gives the socket back to its own task, also when the reader is dropped.
struct Borrowed<'a>(&'a Switch);

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        let mut wakers = self.0.0.lock();
        (wakers.reader, wakers.polling) = (None, false);
        wakers.own.iter().filter(|_| wakers.woken).for_each(Waker::wake_by_ref);
    }
}

impl Pump {
    pub fn new(socket: impl Future + Send + 'static) -> Self {
        let handle = Arc::new(Handle { socket: Mutex::new(Some(socket.map(drop).boxed())), switch: Arc::default() });
        let (own, waker) = (handle.clone(), Waker::from(handle.switch.clone()));
        let task = tokio::spawn(poll_fn(move |context| {
            own.switch.0.lock().own = Some(context.waker().clone());
            own.poll_socket(&mut Context::from_waker(&waker));
            Poll::Pending
        }));
        Self { handle, _task: AbortOnDropHandle::new(task) }
    }

    pub fn handle(&self) -> Arc<Handle> {
        self.handle.clone()
    }
}

impl Handle {
    fn poll_socket(&self, context: &mut Context) {
        self.socket.lock().take_if(|socket| socket.poll_unpin(context).is_ready());
    }

    /// Runs `work`, which uses the connection, and moves the bytes for it in the same task.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, waker, borrowed) = (pin!(work), Waker::from(self.switch.clone()), Borrowed(&self.switch));
        let wakers = || borrowed.0.0.lock();
        poll_fn(|outer| {
            let mut context = Context::from_waker(&waker);
            wakers().reader = Some(outer.waker().clone());
            wakers().polling = true;
            // The runtime's budget for a task ends this loop, if the source does not.
            loop {
                wakers().woken = false;
                self.poll_socket(&mut context);
                let outcome = work.as_mut().poll(&mut context);
                let mut wakers = wakers();
                if outcome.is_ready() || !wakers.woken {
                    wakers.polling = false;
                    return outcome;
                }
            }
        })
        .await
    }
}
