//! How much a connection string asks of TLS, and the certificates that it trusts.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use tokio::io::{AsyncRead, AsyncWrite};

use super::address::{Host, invalid_url};
use crate::error;
use crate::error::Result;

/// A connection with or without TLS.
pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// Each mode's names in libpq, Npgsql, MySQL's clients and MariaDB's.
pub const MODES: &[(&str, Mode)] = &[
    ("disable", Mode::Disable),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
    ("DISABLED", Mode::Disable),
    ("PREFERRED", Mode::Prefer),
    ("REQUIRED", Mode::Require),
    ("VERIFY_IDENTITY", Mode::VerifyFull),
    ("none", Mode::Disable),
    ("allow", Mode::Prefer),
    ("trust", Mode::Require),
    ("no-verify", Mode::Require),
];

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
    /// The certificate must be the very one in the file.
    Pinned,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    /// `None` if the connection string does not choose.
    pub chosen: Option<Mode>,
    /// A file of the certificates to trust, in place of the system's.
    pub authority: Option<String>,
}

impl Tls {
    /// Combines a mode and a CA file. Naming a file asks for the certificate to be checked, as it does in libpq.
    pub fn new(chosen: Option<Mode>, authority: Option<String>) -> Result<Self> {
        let chosen = match (chosen, &authority) {
            (Some(Mode::Disable | Mode::Prefer), Some(_)) => {
                return Err(invalid_url("it names a CA file, but its TLS mode checks no certificate")
                    .hint("Ask for a mode that verifies, or leave the CA file out."));
            }
            (Some(Mode::Require), Some(_)) => Some(Mode::VerifyCa),
            _ => chosen,
        };
        Ok(Self { chosen, authority })
    }

    /// By default another machine must prove that it is the host, since the password goes to whoever answers.
    pub fn mode(&self, host: &Host) -> Mode {
        match self.chosen {
            _ if host.is_socket() => Mode::Disable,
            Some(mode) => mode,
            None if !host.is_local() => Mode::VerifyFull,
            None => self.local_default(),
        }
    }

    pub fn local_default(&self) -> Mode {
        if self.authority.is_some() { Mode::VerifyCa } else { Mode::Prefer }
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

/// How a kind of source's connection strings spell the three ways to ask less of TLS.
#[derive(Clone, Copy)]
pub struct Spelling {
    pub authority: &'static str,
    pub any_certificate: &'static str,
    pub none: &'static str,
}
