//! Checks a server's certificate as far as the TLS mode says. rustls itself knows only [`Mode::VerifyFull`].

use std::sync::Arc;

use aws_lc_rs::digest;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use x509_cert::der::Decode;

use crate::error::Result;
use crate::source::pool::lost;
use crate::source::tls::{Mode, Tls};

type Verdict<T> = Result<T, rustls::Error>;

/// With `binds_channel`, the login vouches for the certificate, so the server must prove that it is its own.
pub fn client_config(tls: &Tls, mode: Mode, binds_channel: bool) -> Result<ClientConfig> {
    let (provider, verifies) = (crypto::aws_lc_rs::default_provider(), mode >= Mode::VerifyCa);
    let trusted = if verifies { tls.roots()? } else { Vec::new() };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let algorithms = provider.signature_verification_algorithms;
    let checker = Checker { mode, needs_proof: verifies || binds_channel, trusted, roots, algorithms };
    let config = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    let config = config.map_err(lost)?.dangerous().with_custom_certificate_verifier(Arc::new(checker));
    Ok(config.with_no_client_auth())
}

pub async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
    config: ClientConfig,
    host: &str,
    socket: S,
) -> Result<TlsStream<S>> {
    let failed = |why: &dyn std::fmt::Display| lost(format_args!("TLS handshake failed: {why}"));
    let name = ServerName::try_from(host.to_owned()).map_err(|why| failed(&why))?;
    TlsConnector::from(Arc::new(config)).connect(name, socket).await.map_err(|why| failed(&why))
}

/// The certificate's hash for channel binding, which by RFC 5929 uses the hash function of its own signature. Under any
/// other signature than RSA or ECDSA with SHA-2, channel binding is not offered.
pub fn end_point_hash(certificate: &[u8]) -> Option<digest::Digest> {
    let algorithm =
        match x509_cert::Certificate::from_der(certificate).ok()?.signature_algorithm.oid.to_string().as_str() {
            "1.2.840.113549.1.1.11" | "1.2.840.10045.4.3.2" => &digest::SHA256,
            "1.2.840.113549.1.1.12" | "1.2.840.10045.4.3.3" => &digest::SHA384,
            "1.2.840.113549.1.1.13" | "1.2.840.10045.4.3.4" => &digest::SHA512,
            _ => return None,
        };
    Some(digest::digest(algorithm, certificate))
}

#[derive(Debug)]
struct Checker {
    mode: Mode,
    /// Whether the server must prove that it holds the certificate's key. Where any certificate will do, the proof adds
    /// nothing, and asking for it would refuse the X.509 version 1 certificates that older guides produce.
    needs_proof: bool,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Checker {
    fn proof(&self, check: impl FnOnce() -> Verdict<HandshakeSignatureValid>) -> Verdict<HandshakeSignatureValid> {
        if self.needs_proof { check() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}

impl ServerCertVerifier for Checker {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        if self.mode == Mode::Pinned {
            if !self.trusted.contains(certificate) {
                return Err(rustls::Error::General("the certificate is not the one in the file".into()));
            }
        } else if self.mode >= Mode::VerifyCa {
            let parsed = ParsedCertificate::try_from(certificate)?;
            match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all) {
                // A self-signed certificate that is its own root is usually marked as an authority too.
                Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                    if self.trusted.contains(certificate) => {}
                verdict => verdict?,
            }
            if self.mode == Mode::VerifyFull {
                verify_server_name(&parsed, host)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.proof(|| crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.proof(|| crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
