//! Checks a server's certificate as far as `sslmode` says. rustls itself knows only `verify-full`.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::Result;
use crate::source::pool::lost;
use crate::source::tls::{Mode, Tls};

type Verdict<T> = Result<T, rustls::Error>;

pub fn connector(tls: &Tls, binds_channel: bool) -> Result<MakeRustlsConnect> {
    let provider = crypto::aws_lc_rs::default_provider();
    let trusted = if tls.verifies() { tls.roots()? } else { Vec::new() };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let algorithms = provider.signature_verification_algorithms;
    let checker = Checker { mode: tls.mode, needs_proof: tls.verifies() || binds_channel, trusted, roots, algorithms };
    let config = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    let config = config.map_err(lost)?.dangerous().with_custom_certificate_verifier(Arc::new(checker));
    Ok(MakeRustlsConnect::new(config.with_no_client_auth()))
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
        if self.mode >= Mode::VerifyCa {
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
