//! The PostgreSQL protocol, version 3.0: TLS, SCRAM, portals, cancel requests and rows.
//!
//! Each connection is one task. Replies gather in a buffer that is written when the client waits
//! for them, so a pipeline that ends in Sync costs one write. While a statement runs, the task also
//! watches for a cancel request, the timeout and the client's going away. Any of them drops the
//! statement's future or stream, and that stops the work down to the source.

mod connection;
mod copy;
mod express;
mod fast_lane;
mod link;
mod portal;
mod reply;
mod request;
mod scram;
mod socket;
mod startup;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures::future::select_all;
use socket2::{SockRef, TcpKeepalive};
pub use tls::{SELF_SIGNED, Tls};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::error::Error;
use crate::query::Clients;
use crate::server::Instance;
use crate::session::Lane;

/// How long clients get to take their last message when the server stops.
const FAREWELL: Duration = Duration::from_secs(2);

/// A client whose machine vanishes sends nothing, so only probes find that out.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));

#[derive(Clone, Copy, PartialEq)]
pub struct Limits {
    pub connections: usize,
    /// Bytes in one message from a client: a statement, or all its parameters.
    pub message_size: usize,
    /// How long running statements and open transactions may go on once the server is asked to stop.
    pub drain: Duration,
}

/// What all connections share.
struct Service {
    instance: Arc<Instance>,
    tls: Arc<ArcSwap<Tls>>,
    limits: Limits,
    stopping: CancellationToken,
}

/// Why the handling of a message ended early.
enum Stop {
    /// The client is told, and the connection goes on.
    Failed(Error),
    /// The client is told, and the connection ends.
    Fatal(Error),
    /// There is nobody to tell.
    Gone,
}

type Flow<T> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<std::io::Error> for Stop {
    fn from(_: std::io::Error) -> Self {
        Self::Gone
    }
}

/// Serves clients until `stop` completes. Then it lets them finish what they have begun, unless `hurry` completes.
pub async fn serve(
    listeners: Vec<TcpListener>,
    instance: Arc<Instance>,
    tls: Arc<ArcSwap<Tls>>,
    limits: Limits,
    stop: impl Future<Output = ()>,
    hurry: impl Future<Output = ()>,
) {
    let service = Arc::new(Service { instance, tls, limits, stopping: Default::default() });
    let tasks = TaskTracker::new();
    let accept = async {
        loop {
            match select_all(listeners.iter().map(|listener| Box::pin(listener.accept()))).await.0 {
                Ok((stream, peer)) => {
                    let lane = Arc::<Lane>::default();
                    let work = serve_connection(stream, lane.clone(), service.clone());
                    fast_lane::spawn(
                        Box::pin(tasks.track_future(work.instrument(tracing::info_span!("client", %peer)))),
                        lane,
                    );
                }
                Err(error) => {
                    // Most likely the process is out of file handles, and trying at once would spin.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    };
    tokio::select! {
        () = accept => {}
        () = stop => {}
    }
    drop(listeners);
    tokio::select! {
        _ = tokio::time::timeout(limits.drain, drain(&service.instance.engine.clients)) => {}
        () = hurry => {}
    }
    service.stopping.cancel();
    tasks.close();
    let _ = tokio::time::timeout(FAREWELL, tasks.wait()).await;
}

/// Ends each connection as soon as it is between transactions, and returns when none is left.
async fn drain(clients: &Clients) {
    while let left @ [_, ..] = &clients.all()[..] {
        left.iter().for_each(|client| client.end_if_idle());
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn serve_connection(stream: TcpStream, lane: Arc<Lane>, service: Arc<Service>) {
    if let Err(error) = stream.set_nodelay(true).and_then(|()| SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)) {
        tracing::debug!("cannot set socket options: {error}");
    }
    if let Some(Some(connection)) = service.stopping.run_until_cancelled(startup::admit(stream, lane, &service)).await {
        connection.run().await;
    }
}
