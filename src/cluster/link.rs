//! A connection between two nodes.
//!
//! Each node derives the same key from the cluster's secret, and trusts only certificates of that key. So TLS itself has
//! both sides prove the secret, which never travels. They then check that they run the same program.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_lc_rs::pbkdf2;
use dashmap::DashMap;
use datafusion::error::DataFusionError;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use hyper_util::rt::TokioIo;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tonic::transport::{Channel, Endpoint};
use url::Url;

use super::control::{receive, send};
use crate::error;
use crate::error::{Error, Result};

pub const SECRET_VARIABLE: &str = "LINKWIRE_CLUSTER_SECRET";

/// How long a node has to answer before it counts as down.
pub const ANSWER_TIME: Duration = Duration::from_secs(5);

/// HTTP/2's windows. The connection's is so wide that streams which are not being read never hold up the others.
pub const STREAM_WINDOW: u32 = 1 << 20;
pub const CONNECTION_WINDOW: u32 = 1 << 30;

const NODE_NAME: &str = "node.linkwire.invalid";
const STRETCHING: NonZeroU32 = NonZeroU32::new(100_000).unwrap();
/// What comes before an Ed25519 seed in PKCS #8, by RFC 8410.
const KEY_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

pub type Stream = TlsStream<TcpStream>;

pub struct Secret(SecretString);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Purpose {
    /// The requests of [`super::control`].
    Control,
    /// The gRPC calls of `datafusion-distributed`.
    Tasks,
}

pub struct Dialer {
    connector: TlsConnector,
    channels: DashMap<Url, Channel>,
}

pub fn no_secret() -> Error {
    error!(CONFIG_FILE_ERROR, "workers need a cluster secret, and {SECRET_VARIABLE} is not set")
        .hint("Start the server and each worker with the same long random text in that variable.")
}

impl Secret {
    pub fn from_environment() -> Option<Self> {
        std::env::var(SECRET_VARIABLE).ok().filter(|text| !text.is_empty()).map(|text| Self(text.into()))
    }

    fn identity(&self) -> Result<(Arc<RootCertStore>, Vec<CertificateDer<'static>>, PrivatePkcs8KeyDer<'static>)> {
        let mut seed = [0; 32];
        let secret = self.0.expose_secret().as_bytes();
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, STRETCHING, NODE_NAME.as_bytes(), secret, &mut seed);
        let key = PrivatePkcs8KeyDer::from([KEY_PREFIX, &seed].concat());
        let pair = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key, &rcgen::PKCS_ED25519).map_err(internal)?;
        let made = rcgen::CertificateParams::new([NODE_NAME.into()]).and_then(|it| it.self_signed(&pair));
        let certificate = made.map_err(internal)?.der().clone();
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).map_err(internal)?;
        Ok((Arc::new(roots), vec![certificate], key))
    }

    pub(super) fn acceptor(&self) -> Result<TlsAcceptor> {
        let (roots, chain, key) = self.identity()?;
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots, default_provider().into()).build().map_err(internal)?;
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_protocol_versions(&[&TLS13])
            .map_err(internal)?;
        Ok(Arc::new(config.with_client_cert_verifier(verifier).with_single_cert(chain, key.into()).map_err(internal)?)
            .into())
    }
}

fn internal(why: impl std::fmt::Display) -> Error {
    error!(INTERNAL_ERROR, "cannot set up the cluster's TLS: {why}")
}

/// Checks that an address is a host and a port.
pub fn url_of(address: &str) -> Result<Url> {
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let is_bare = has_port && !address.contains(['/', '@', '?', '#', ' ']);
    Url::parse(&format!("http://{address}")).ok().filter(|_| is_bare).ok_or_else(|| {
        error!(INVALID_PARAMETER_VALUE, "a worker's address must be a host and a port")
            .hint("For example: 'node1:7440'.")
    })
}

static BUILD: OnceCell<String> = OnceCell::const_new();

/// The version, and a checksum of the program: two builds of one version may number their functions differently.
pub async fn build() -> Result<&'static str> {
    if let Some(known) = BUILD.get() {
        return Ok(known);
    }
    let read = || -> Result<String> {
        // On Linux, this is the running program even if its file has been replaced.
        let path = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        Ok(format!("{} ({:08x})", env!("CARGO_PKG_VERSION"), crate::storage::files::checksum_of(&path)?))
    };
    // A task of its own goes on when a probe gives up, or on a busy machine each probe would begin the reading anew.
    Ok(tokio::spawn(BUILD.get_or_try_init(move || async move { tokio::task::spawn_blocking(read).await? })).await??)
}

/// A worker's side of the greeting.
pub async fn accept(acceptor: &TlsAcceptor, socket: TcpStream) -> Result<(Stream, Purpose)> {
    socket.set_nodelay(true)?;
    let mut stream = Stream::from(acceptor.accept(socket).await?);
    let (theirs, purpose): (String, Purpose) = receive(&mut stream).await?;
    send(&mut stream, &build().await?).await?;
    same_build(&theirs).await.map(|()| (stream, purpose))
}

async fn same_build(theirs: &str) -> Result<()> {
    let ours = build().await?;
    if theirs == ours {
        return Ok(());
    }
    Err(error!(INVALID_AUTHORIZATION_SPECIFICATION, "it runs linkwire {theirs}, and this node {ours}")
        .hint("Run the same program file on the server and on each worker."))
}

impl Dialer {
    pub fn new(secret: &Secret) -> Result<Arc<Self>> {
        let (roots, chain, key) = secret.identity()?;
        let config = ClientConfig::builder_with_provider(default_provider().into())
            .with_protocol_versions(&[&TLS13])
            .map_err(internal)?;
        let config = config.with_root_certificates(roots).with_client_auth_cert(chain, key.into()).map_err(internal)?;
        Ok(Arc::new(Self { connector: Arc::new(config).into(), channels: DashMap::new() }))
    }

    /// A node that has another secret or another version fails with SQLSTATE 28000.
    pub async fn dial(&self, address: &str, purpose: Purpose) -> Result<Stream> {
        let ours = build().await?;
        let greet = async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let name = ServerName::try_from(NODE_NAME).map_err(internal)?;
            let mut stream = Stream::from(self.connector.connect(name, socket).await.map_err(refused)?);
            send(&mut stream, &(ours, purpose)).await?;
            same_build(&receive::<String>(&mut stream).await?).await.map(|()| stream)
        };
        tokio::time::timeout(ANSWER_TIME, greet).await.unwrap_or_else(|_| Err(silent()))
    }

    /// The next task opens a new connection.
    pub fn forget(&self, address: &str) {
        if let Ok(url) = url_of(address) {
            self.channels.remove(&url);
        }
    }
}

fn refused(why: std::io::Error) -> Error {
    match why.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            error!(INVALID_AUTHORIZATION_SPECIFICATION, "it does not have this node's {SECRET_VARIABLE}")
        }
        Some(_) => error!(PROTOCOL_VIOLATION, "what listens there is not a linkwire worker"),
        None => why.into(),
    }
}

pub fn silent() -> Error {
    error!(CONNECTION_FAILURE, "it did not answer within {} seconds", ANSWER_TIME.as_secs())
}

/// Gives `datafusion-distributed` its connections, one to each worker.
pub struct Channels(pub Arc<Dialer>);

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>, DataFusionError> {
        let open = || -> Result<Channel> {
            let address =
                format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0));
            let dialer = Arc::downgrade(&self.0);
            let connect = tower::service_fn(move |_| {
                let (dialer, address) = (dialer.upgrade(), address.clone());
                async move { dialer.ok_or_else(silent)?.dial(&address, Purpose::Tasks).await.map(TokioIo::new) }
            });
            let endpoint = Endpoint::from_shared(url.to_string()).map_err(internal)?;
            let endpoint =
                endpoint.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
            let endpoint = endpoint.http2_keep_alive_interval(ANSWER_TIME).keep_alive_timeout(ANSWER_TIME * 2);
            Ok(endpoint.connect_with_connector_lazy(connect))
        };
        let channel = self.0.channels.entry(url.clone()).or_try_insert_with(|| crate::work::unmetered(open))?.clone();
        Ok(create_worker_client(BoxCloneSyncChannel::new(channel)))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_checksum_is_finished_after_its_caller_has_given_up() {
        drop(build().now_or_never());
        let finished = async {
            while !BUILD.initialized() {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
        };
        assert!(tokio::time::timeout(std::time::Duration::from_secs(600), finished).await.is_ok());
    }
}
