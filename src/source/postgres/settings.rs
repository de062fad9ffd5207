//! What a connection string says of a PostgreSQL server, in the words of libpq, JDBC, Npgsql and Prisma.

use std::time::Duration;

use secrecy::SecretString;

use crate::catalog::Login;
use crate::error::Result;
use crate::source::address::{Address, Host, Parameters, invalid_url};
use crate::source::tls::{MODES, Mode, Tls};

pub const DEFAULT_PORT: u16 = 5432;

#[rustfmt::skip]
const CLIENT_SIDE: &[&str] = &[
    "fallback_application_name", "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count",
    "tcp_user_timeout", "sslcompression", "sslsni", "prepareThreshold", "preparedStatementCacheQueries",
    "preparedStatementCacheSizeMiB", "preferQueryMode", "reWriteBatchedInserts", "defaultRowFetchSize", "binaryTransfer",
    "stringtype", "assumeMinServerVersion", "hostRecheckSeconds", "loadBalanceHosts", "cancelSignalTimeout",
    "max auto prepare", "auto prepare min usages", "multiplexing", "no reset on close", "include error detail",
    "log parameters", "read buffer size", "write buffer size", "server compatibility mode", "supa",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    Disable,
    Prefer,
    Require,
}

/// The kind of server that is wanted among several hosts.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

const BINDINGS: &[(&str, Binding)] =
    &[("disable", Binding::Disable), ("prefer", Binding::Prefer), ("require", Binding::Require)];

/// Each choice, with the roles to look for in turn.
const ROLES: &[(&str, &[Role])] = &[
    ("any", &[Role::Any]),
    ("read-write", &[Role::ReadWrite]),
    ("read-only", &[Role::ReadOnly]),
    ("primary", &[Role::Primary]),
    ("standby", &[Role::Standby]),
    ("secondary", &[Role::Standby]),
    ("prefer-primary", &[Role::Primary, Role::Any]),
    ("prefer-standby", &[Role::Standby, Role::Any]),
    ("prefer-secondary", &[Role::Standby, Role::Any]),
];

pub struct Settings {
    pub hosts: Vec<Host>,
    pub user: String,
    pub password: Option<SecretString>,
    pub database: String,
    pub application: String,
    pub options: Option<String>,
    pub tls: Tls,
    pub binding: Binding,
    pub roles: &'static [Role],
    /// The schemas that take the place of the login's `search_path`.
    pub schemas: Vec<String>,
    /// Whether the string says that a pooler answers.
    pub is_pooled: bool,
    pub connect_timeout: Option<Duration>,
    pub passed_over: Vec<String>,
}

impl Settings {
    pub fn parse(text: &str, login: Option<&Login>) -> Result<Self> {
        let address = Address::parse(text, &["postgresql", "postgres"])?;
        let (user, password) = address.credentials(login)?;
        let Address { hosts, database, user: own_user, mut parameters, .. } = address;
        let wanted = ["target_session_attrs", "target session attributes", "targetServerType"];
        let path = parameters.take(&["currentSchema", "search_path"]).unwrap_or_default();
        let path = path.split(',').map(str::trim).filter(|name| !name.is_empty()).map(folded);
        let timeouts = ["connect_timeout", "loginTimeout", "timeout"];
        parameters.pass_over(CLIENT_SIDE);
        parameters.pass_over_when(&["client_encoding", "encoding", "charset"], &["utf8", "unicode", "auto"]);
        parameters.pass_over_when(&["gssencmode", "gss encryption mode"], &["disable", "prefer"]);
        parameters.pass_over_when(&["sslnegotiation"], &["postgres"]);
        Ok(Self {
            hosts,
            user,
            password,
            database: database.or(own_user).unwrap_or_default(),
            application: parameters.take(&["application_name"]).unwrap_or("linkwire".into()),
            options: parameters.take(&["options"]),
            tls: tls(&mut parameters)?,
            binding: parameters.choose(&["channel_binding"], BINDINGS)?.unwrap_or(Binding::Prefer),
            roles: parameters.choose(&wanted, ROLES)?.unwrap_or(&[Role::Any]),
            schemas: parameters.take(&["schema"]).into_iter().chain(path).collect(),
            is_pooled: parameters.flag(&["pgbouncer"])?.unwrap_or(false),
            connect_timeout: parameters.timeout(&timeouts, Duration::from_secs(1))?,
            passed_over: parameters.finish()?,
        })
    }
}

/// A name in a search path, which is in lower case unless it is quoted.
fn folded(name: &str) -> String {
    let quoted = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.map_or_else(|| name.to_ascii_lowercase(), |name| name.replace("\"\"", "\""))
}

fn tls(parameters: &mut Parameters) -> Result<Tls> {
    let switched = parameters.flag(&["ssl"])?.map(|is_on| if is_on { Mode::VerifyFull } else { Mode::Disable });
    let mut mode = parameters.choose(&["sslmode"], MODES)?.or(switched);
    let strictness = [("strict", Mode::VerifyFull), ("accept_invalid_certs", Mode::Require)];
    let trust = parameters.flag(&["trust server certificate"])?.filter(|trusts| *trusts).map(|_| Mode::Require);
    match parameters.choose(&["sslaccept"], &strictness)?.or(trust) {
        Some(Mode::VerifyFull) if mode != Some(Mode::Disable) => mode = Some(Mode::VerifyFull),
        other => mode = mode.or(other),
    }
    match (mode, parameters.take(&["sslrootcert", "root certificate"])) {
        (None | Some(Mode::VerifyFull), Some(root)) if root == "system" => Tls::new(Some(Mode::VerifyFull), None),
        (_, Some(root)) if root == "system" => Err(invalid_url("sslrootcert=system needs sslmode=verify-full")),
        (mode, root) => Tls::new(mode, root),
    }
}
