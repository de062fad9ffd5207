//! The server's certificate: the user's own, or a self-signed one that is kept in the data folder.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::digest;
use rustls::crypto::aws_lc_rs as aws_lc;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use super::socket::Socket;
use crate::error;
use crate::error::{Error, Result};
use crate::source::end_point_hash;
use crate::storage::files::flush_folder;

/// The files of the self-signed certificate and its key, in the data folder.
pub const SELF_SIGNED: [&str; 2] = ["server.crt", "server.key"];

pub struct Tls {
    acceptor: TlsAcceptor,
    /// The same certificate, for the HTTP listener.
    pub https: TlsAcceptor,
    certificate_hash: Option<digest::Digest>,
    pub required: bool,
}

impl Tls {
    /// Reads PEM files: the certificate followed by its chain, and the private key.
    pub fn load(certificate: &Path, key: &Path, required: bool) -> Result<Self> {
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.map_err(|why| unreadable("certificate", certificate, why))?;
        let own = chain.first().ok_or_else(|| unreadable("certificate", certificate, pem::Error::NoItemsFound))?;
        let certificate_hash = end_point_hash(own);
        let secret = PrivateKeyDer::from_pem_file(key).map_err(|why| unreadable("private key", key, why))?;
        let config = rustls::ServerConfig::builder_with_provider(aws_lc::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
            .map_err(|why| {
                error!(CONFIG_FILE_ERROR, "cannot use the TLS certificate {certificate:?} with the key {key:?}: {why}")
            })?;
        let speaking = |protocol: &str| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            TlsAcceptor::from(Arc::new(config))
        };
        Ok(Self { acceptor: speaking("postgresql"), https: speaking("http/1.1"), certificate_hash, required })
    }

    /// Loads the pair in `folder`, and makes it first if it is not there.
    pub fn self_signed(folder: &Path, required: bool) -> Result<Self> {
        let [certificate, key] = SELF_SIGNED.map(|name| folder.join(name));
        if !certificate.exists() || !key.exists() {
            let made = rcgen::generate_simple_self_signed(["localhost", "127.0.0.1", "::1"].map(String::from))
                .map_err(|why| error!(INTERNAL_ERROR, "cannot make a TLS certificate: {why}"))?;
            // A crash must not leave the new key beside an old certificate.
            if certificate.exists() {
                std::fs::remove_file(&certificate)?;
                flush_folder(folder)?;
            }
            for (path, text) in [(&key, made.signing_key.serialize_pem()), (&certificate, made.cert.pem())] {
                write_private(folder, path, &text).map_err(|why| why.about(path.display()))?;
            }
            tracing::info!("made the self-signed TLS certificate {}", certificate.display());
        }
        Self::load(&certificate, &key, required)
    }

    pub(super) async fn accept(&self, socket: Socket) -> Option<Socket> {
        let stream = self.acceptor.accept(socket.into_stream()?).await;
        Some(Socket::new(Box::new(stream.inspect_err(|why| tracing::warn!("TLS handshake failed: {why}")).ok()?)))
    }

    pub(super) fn channel_binding(&self) -> Option<&[u8]> {
        self.certificate_hash.as_ref().map(AsRef::as_ref)
    }
}

/// Writes a private file atomically. A temporary file is readable by its owner only, and the rename leaves no
/// half-written file.
fn write_private(folder: &Path, path: &Path, text: &str) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path).map_err(std::io::Error::from)?;
    flush_folder(folder)
}

fn unreadable(what: &str, path: &Path, why: pem::Error) -> Error {
    let why = match why {
        pem::Error::Io(why) => why.to_string(),
        _ => format!("the file holds no unencrypted {what} in PEM form"),
    };
    error!(CONFIG_FILE_ERROR, "cannot read the TLS {what} {path:?}: {why}")
}
