//! The HTTP listener: health checks and metrics for anyone, and a status page for admins. Nothing here changes anything.
//!
//! As on the PostgreSQL port, TLS is always offered: a connection's first byte tells whether it wants it.

mod chart;
mod login;
mod metrics;
mod page;
mod status;
mod units;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::either::Either;

use crate::error::Error;
use crate::protocol::postgres::Tls;
use crate::server::Instance;
use status::Status;

const MAX_CONNECTIONS: usize = 128;
/// For a request's head to arrive, and for a whole connection, which carries one request.
const HEAD_TIME: Duration = Duration::from_secs(10);
const CONNECTION_TIME: Duration = Duration::from_secs(60);
const LONGEST_HEAD: usize = 32 << 10;
const TLS_HANDSHAKE: u8 = 0x16;

/// The page has no script and loads nothing, so the browser is told to allow neither.
const PAGE_HEADERS: [(header::HeaderName, &str); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

/// What the listener knows of the server, which it is older than.
#[derive(Default)]
pub struct Site {
    server: OnceLock<(Arc<Instance>, Arc<ArcSwap<Tls>>)>,
    ready: AtomicBool,
}

#[derive(Clone, Copy)]
struct Peer {
    address: SocketAddr,
    encrypted: bool,
}

/// A status and the words for it.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = (self.0 == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, "Basic realm=\"linkwire\", charset=\"UTF-8\"")]);
        (self.0, challenge, self.1 + "\n").into_response()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        tracing::error!("cannot answer over HTTP: {}", error.one_line());
        Self(StatusCode::INTERNAL_SERVER_ERROR, "The server's log says what went wrong.".into())
    }
}

impl Site {
    /// Called once the data folder is open.
    pub fn open(&self, instance: Arc<Instance>, tls: Arc<ArcSwap<Tls>>) {
        self.server.get_or_init(|| (instance, tls));
    }

    /// Whether clients are let in.
    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    fn server(&self) -> Result<(&Instance, Arc<Tls>), Refusal> {
        let starting = || Refusal(StatusCode::SERVICE_UNAVAILABLE, "linkwire is reading its data folder.".into());
        self.server.get().map(|(instance, tls)| (&**instance, tls.load_full())).ok_or_else(starting)
    }
}

/// Serves until it is dropped, which ends its connections too.
pub async fn serve(listener: TcpListener, site: Arc<Site>) {
    let routes = Router::new()
        .route("/", get(status_page))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(site.clone());
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, address)) => {
                    connections.spawn(timeout(CONNECTION_TIME, serve_connection(stream, address, site.clone(), routes.clone())));
                }
                // Most likely the process is out of file handles, and trying at once would spin.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn serve_connection(stream: TcpStream, address: SocketAddr, site: Arc<Site>, routes: Router) -> Option<()> {
    let mut first = [0];
    timeout(HEAD_TIME, stream.peek(&mut first)).await.ok()?.ok()?;
    let encrypted = first == [TLS_HANDSHAKE];
    let stream = match encrypted {
        true => Either::Left(site.server().ok()?.1.https.accept(stream).await.ok()?),
        false => Either::Right(stream),
    };
    let service = TowerToHyperService::new(routes.layer(Extension(Peer { address, encrypted })));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(LONGEST_HEAD).keep_alive(false);
    http.serve_connection(TokioIo::new(stream), service).await.ok()
}

/// A source that is down does not make the server unready, since its cached tables are still served.
/// A damaged memory table does, since its rows are nowhere else.
async fn readiness(State(site): State<Arc<Site>>) -> (StatusCode, String) {
    let Some((instance, _)) = site.server.get().filter(|_| site.ready.load(Ordering::Relaxed)) else {
        return (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n".into());
    };
    let state = instance.database.state();
    let damage: Vec<String> = state.damaged_tables().map(|table| format!("{} is damaged\n", table.label())).collect();
    if damage.is_empty() {
        (StatusCode::OK, "ready\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, damage.concat())
    }
}

async fn metrics(State(site): State<Arc<Site>>) -> Result<impl IntoResponse, Refusal> {
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics::render(site.server()?.0)?))
}

async fn status_page(
    State(site): State<Arc<Site>>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    let (instance, tls) = site.server()?;
    if tls.required && !peer.encrypted {
        return Err(Refusal(StatusCode::FORBIDDEN, "This server takes logins only over TLS. Use https://.".into()));
    }
    login::require_admin(instance, peer.address, &headers).await?;
    Ok((PAGE_HEADERS, Html(page::render(&Status::gather(instance).await?).into_string())))
}
