//! PostgreSQL as a source. A connection sees one database, so the pool keeps some for each.

mod catalog;
mod certificate;
mod connection;
mod copy;
pub mod dialect;
mod kept;
mod pump;
mod values;

use std::time::Duration;

use async_trait::async_trait;
use tokio_postgres::config::{ChannelBinding, SslMode, TargetSessionAttrs};
use tokio_postgres::error::Severity;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::{self, Address, invalid_url};
use super::driver::{Connection, Source, Wrapper};
use super::pool::{KEEPALIVE, lost};
use super::tls::{Mode, Tls};
use crate::catalog::Login;
use crate::error;
use crate::error::{Error, Result};

pub(super) const WRAPPER: Wrapper =
    Wrapper { name: "postgres", dialect: &dialect::PostgresDialect, two_levels: true, open };

const SSL_MODES: &[(&str, Mode)] = &[
    ("disable", Mode::Disable),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];
const CHANNEL_BINDINGS: &[(&str, ChannelBinding)] =
    &[("disable", ChannelBinding::Disable), ("prefer", ChannelBinding::Prefer), ("require", ChannelBinding::Require)];
const SESSION_ATTRIBUTES: &[(&str, TargetSessionAttrs)] = &[
    ("any", TargetSessionAttrs::Any),
    ("read-write", TargetSessionAttrs::ReadWrite),
    ("read-only", TargetSessionAttrs::ReadOnly),
];

struct Postgres {
    config: tokio_postgres::Config,
    address: String,
    connect_timeout: Option<Duration>,
    tls: Tls,
    writable: bool,
}

fn open(url: &str, login: Option<&Login>, writable: bool) -> Result<Box<dyn Source>> {
    Ok(Box::new(read_url(url, login, writable)?))
}

/// The settings in a URL, for a client of any server that speaks this protocol.
pub fn client_settings(url: &str) -> Result<(tokio_postgres::Config, MakeRustlsConnect)> {
    read_url(url, None, true)?.settings()
}

impl Postgres {
    fn settings(&self) -> Result<(tokio_postgres::Config, MakeRustlsConnect)> {
        let binds_channel = self.config.get_channel_binding() == ChannelBinding::Require;
        Ok((self.config.clone(), certificate::connector(&self.tls, binds_channel)?))
    }
}

fn read_url(url: &str, login: Option<&Login>, writable: bool) -> Result<Postgres> {
    let Address { host, port, user, password, database, mut parameters } =
        Address::parse(url, &["postgresql", "postgres"])?;
    let port = port.unwrap_or(5432);
    let user = parameters.take(&["user"]).or(user).ok_or_else(|| invalid_url("it names no user"))?;
    let database = parameters.take(&["dbname"]).or(database).unwrap_or_else(|| user.clone());
    let (user, password) = address::credentials(login, user, parameters.take(&["password"]).or(password));
    let mut config = tokio_postgres::Config::new();
    config.host(&host).port(port).user(user).dbname(&database).keepalives_idle(KEEPALIVE);
    config.application_name(parameters.take(&["application_name"]).unwrap_or("linkwire".into()));
    if let Some(password) = password {
        config.password(password);
    }
    if let Some(options) = parameters.take(&["options"]) {
        config.options(options);
    }
    if let Some(binding) = parameters.choose(&["channel_binding"], CHANNEL_BINDINGS)? {
        config.channel_binding(binding);
    }
    if let Some(attributes) = parameters.choose(&["target_session_attrs"], SESSION_ATTRIBUTES)? {
        config.target_session_attrs(attributes);
    }
    let tls = match (parameters.choose(&["sslmode"], SSL_MODES)?, parameters.take(&["sslrootcert"])) {
        (None | Some(Mode::VerifyFull), Some(root)) if root == "system" => Tls::new(Some(Mode::VerifyFull), None)?,
        (_, Some(root)) if root == "system" => return Err(invalid_url("sslrootcert=system needs sslmode=verify-full")),
        (mode, root) => Tls::new(mode, root)?,
    };
    config.ssl_mode(match tls.mode {
        Mode::Disable => SslMode::Disable,
        Mode::Prefer => SslMode::Prefer,
        _ => SslMode::Require,
    });
    let connect_timeout = parameters.seconds(&["connect_timeout"])?;
    parameters.finish()?;
    let address = address::display(&host, port, Some(&database));
    Ok(Postgres { config, address, connect_timeout, tls, writable })
}

#[async_trait]
impl Source for Postgres {
    fn address(&self) -> String {
        self.address.clone()
    }

    fn database(&self) -> Option<&str> {
        self.config.get_dbname()
    }

    fn connect_timeout(&self) -> Option<Duration> {
        self.connect_timeout
    }

    fn guards_repeats(&self) -> bool {
        true
    }

    async fn connect(&self, database: Option<&str>) -> Result<Box<dyn Connection>> {
        let (mut config, tls) = self.settings()?;
        if let Some(database) = database {
            config.dbname(database);
        }
        Ok(Box::new(connection::Session::open(&config, tls, database, self.writable).await?))
    }
}

/// Converts the library's error. PostgreSQL's own SQLSTATE is kept, unless the error ended the connection.
pub fn failure(why: tokio_postgres::Error) -> Error {
    let Some(reported) = why.as_db_error() else {
        let cause = std::error::Error::source(&why);
        let message = cause.map_or(why.to_string(), |cause| format!("{why}: {cause}"));
        return match cause.and_then(|cause| cause.downcast_ref::<std::io::Error>()).map(std::io::Error::kind) {
            Some(std::io::ErrorKind::InvalidInput) => error!(PROGRAM_LIMIT_EXCEEDED, "{message}"),
            _ => lost(message),
        };
    };
    if matches!(reported.parsed_severity(), Some(Severity::Fatal | Severity::Panic)) {
        return lost(reported.message());
    }
    let mut failure = Error::new(reported.code().clone(), reported.message());
    if let Some(detail) = reported.detail() {
        failure = failure.detail(detail);
    }
    if let Some(hint) = reported.hint() {
        failure = failure.hint(hint);
    }
    failure
}
