//! How much a URL asks of TLS, and the certificate authorities that it trusts.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::address::invalid_url;
use crate::error;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disable,
    /// Encrypt if the server can, whatever its certificate.
    Prefer,
    /// Encrypt, whatever the certificate.
    Require,
    /// The certificate must come from a trusted authority.
    VerifyCa,
    /// The certificate must also name the host.
    VerifyFull,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    pub mode: Mode,
    /// A PEM file of the authorities to trust, in place of the system's.
    pub authority: Option<String>,
}

impl Tls {
    /// Combines a URL's mode and CA file. Naming a file asks for the certificate to be checked, as it does in libpq.
    pub fn new(mode: Option<Mode>, authority: Option<String>) -> Result<Self> {
        let mode = match (mode, &authority) {
            (Some(Mode::Disable | Mode::Prefer), Some(_)) => {
                return Err(invalid_url("it names a CA file, but its TLS mode checks no certificate")
                    .hint("Ask for a mode that verifies, or leave the CA file out."));
            }
            (None | Some(Mode::Require), Some(_)) => Mode::VerifyCa,
            (mode, _) => mode.unwrap_or(Mode::Prefer),
        };
        Ok(Self { mode, authority })
    }

    pub fn verifies(&self) -> bool {
        self.mode >= Mode::VerifyCa
    }

    /// Reads the trusted certificates. That is done for each new connection, so that a renewed file needs no restart.
    pub fn roots(&self) -> Result<Vec<CertificateDer<'static>>> {
        let (place, roots) = match &self.authority {
            Some(path) => {
                let place = format!("CA file \"{path}\"");
                let roots = CertificateDer::pem_file_iter(path)
                    .and_then(Iterator::collect)
                    .map_err(|why| error!(SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION, "cannot read {place}: {why}"))?;
                (place, roots)
            }
            None => ("the system's certificate store".into(), rustls_native_certs::load_native_certs().certs),
        };
        if roots.is_empty() {
            return Err(error!(SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION, "{place} holds no PEM certificate"));
        }
        Ok(roots)
    }
}
