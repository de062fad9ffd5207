//! Threads for the connections that send one key lookup after another.
//!
//! Such a lookup takes less time than waking a thread does, and a runtime that shares its tasks among threads wakes one
//! whenever two are ready. So these connections move to runtimes of one thread each, which they keep busy, and move
//! back before they do anything else. [`Lane`] says where a connection belongs.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::{BoxFuture, poll_fn};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::{Handle, Runtime};

use crate::session::Lane;
use crate::work::{poll_connection, runtime_builder, spawn_connection};

/// The single-threaded runtimes, one for every two cores. They are made when the first is needed, and never shut down.
fn runtimes() -> &'static [Runtime] {
    static RUNTIMES: OnceLock<Vec<Runtime>> = OnceLock::new();
    RUNTIMES.get_or_init(|| {
        let count = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        let build = |_| runtime_builder(crate::STACK_SIZE).worker_threads(1).thread_name("lookups").build().ok();
        (0..count).filter_map(build).collect()
    })
}

/// Runs a connection's `work` as a task, on the current runtime, on `work`'s pool while it is offloaded, or wherever its
/// lane says.
pub fn spawn(work: BoxFuture<'static, ()>, lane: Arc<Lane>) {
    move_on(work, lane, Handle::current(), false);
}

fn move_on(mut work: BoxFuture<'static, ()>, lane: Arc<Lane>, home: Handle, is_offloaded: bool) {
    let least_busy = || runtimes().iter().min_by_key(|runtime| runtime.metrics().num_alive_tasks());
    let runtime = lane.is_fast().then(least_busy).flatten().map_or(&home, Runtime::handle).clone();
    let stay = async move {
        let moves = poll_fn(|context| match poll_connection(is_offloaded, || work.poll_unpin(context)) {
            (Poll::Pending, offloads) if offloads != is_offloaded || !offloads && lane.changes() => {
                Poll::Ready(Some(offloads))
            }
            (outcome, _) => outcome.map(|()| None),
        });
        if let Some(offloads) = moves.await {
            move_on(work, lane, home, offloads);
        }
    };
    if is_offloaded { spawn_connection(stay) } else { drop(runtime.spawn(stay)) }
}

/// A socket that is watched by the runtime on which its connection now runs.
pub struct Following {
    /// The socket, or `None` if moving it to another runtime has failed.
    stream: Option<TcpStream>,
    lane: Arc<Lane>,
    is_fast: bool,
}

impl Following {
    pub fn new(stream: TcpStream, lane: Arc<Lane>) -> Self {
        Self { stream: Some(stream), lane, is_fast: false }
    }

    fn stream(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if self.is_fast != self.lane.is_fast() {
            self.is_fast = !self.is_fast;
            self.stream = self.stream.take().map(|stream| TcpStream::from_std(stream.into_std()?)).transpose()?;
        }
        self.stream.as_mut().map(Pin::new).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl AsyncRead for Following {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.stream()?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Following {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream()?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream()?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream()?.poll_shutdown(context)
    }
}
