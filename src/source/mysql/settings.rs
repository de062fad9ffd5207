//! What a connection string says of a MySQL server, in the words of its clients for C, Java, .NET, Python and Prisma.

use std::time::Duration;

use mysql_async::OptsBuilder;
use secrecy::ExposeSecret;

use crate::catalog::Login;
use crate::error::Result;
use crate::source::address::{Address, Host, Parameters};
use crate::source::pool::KEEPALIVE;
use crate::source::tls::{MODES, Mode, Tls};

pub const DEFAULT_PORT: u16 = 3306;

/// linkwire reads times, zero dates and flags by its own rules, and always talks in UTF-8.
#[rustfmt::skip]
const CLIENT_SIDE: &[&str] = &[
    "serverTimezone", "connectionTimeZone", "useLegacyDatetimeCode", "useJDBCCompliantTimezoneShift", "parseTime", "loc",
    "zeroDateTimeBehavior", "convert zero datetime", "allow zero datetime", "tinyInt1isBit", "treat tiny as boolean",
    "useUnicode", "allowMultiQueries", "multipleStatements", "allow user variables", "rewriteBatchedStatements",
    "useServerPrepStmts", "cachePrepStmts", "prepStmtCacheSize", "prepStmtCacheSqlLimit", "useCursorFetch",
    "defaultFetchSize", "failOverReadOnly", "maxReconnects", "compress", "useCompression", "auth_plugin", "option",
    "allowLoadLocalInfile", "local_infile", "nullCatalogMeansCurrent", "old guids", "binary_prefix",
];

pub struct Settings {
    pub hosts: Vec<Host>,
    pub database: Option<String>,
    /// All but the host and TLS.
    pub options: OptsBuilder,
    pub tls: Tls,
    pub connect_timeout: Option<Duration>,
    pub passed_over: Vec<String>,
}

impl Settings {
    pub fn parse(text: &str, login: Option<&Login>) -> Result<Self> {
        let address = Address::parse(text, &["mysql", "mariadb"])?;
        let (user, password) = address.credentials(login)?;
        let Address { mut hosts, database, mut parameters, .. } = address;
        if let Some(name) = parameters.take(&["socket", "unix_socket"]) {
            hosts = vec![Host { name: std::path::absolute(name)?.display().to_string(), port: None }];
        }
        let options = OptsBuilder::default()
            .user(Some(user))
            .pass(password.as_ref().map(ExposeSecret::expose_secret))
            .db_name(database.clone())
            .prefer_socket(false)
            .client_found_rows(true)
            .tcp_keepalive(Some(KEEPALIVE));
        parameters.pass_over(CLIENT_SIDE);
        parameters.pass_over_when(&["charset", "character set", "characterEncoding"], &["utf8", "utf8mb3", "utf8mb4"]);
        parameters.pass_over_flags(&["allowPublicKeyRetrieval"], true);
        parameters.pass_over_flags(&["createDatabaseIfNotExist"], false);
        let is_jdbc = text.trim_start().get(..5).is_some_and(|start| start.eq_ignore_ascii_case("jdbc:"));
        let unit = Duration::from_millis(if is_jdbc { 1 } else { 1000 });
        Ok(Self {
            hosts,
            database,
            options,
            tls: tls(&mut parameters)?,
            connect_timeout: parameters.timeout(&["connect_timeout", "connection timeout"], unit)?,
            passed_over: parameters.finish()?,
        })
    }
}

fn tls(parameters: &mut Parameters) -> Result<Tls> {
    let chosen = parameters.choose(&["ssl-mode"], MODES)?;
    let strictness = [("strict", Mode::VerifyFull), ("accept_invalid_certs", Mode::Require)];
    let accepted = parameters.choose(&["sslaccept"], &strictness)?;
    let names_host = parameters.flag(&["ssl_verify_identity"])? == Some(true);
    let verifies = parameters.flag(&["verifyServerCertificate", "ssl_verify_cert"])?;
    let is_off = parameters.flag(&["ssl_disabled"])?.map(|is_off| !is_off);
    let is_required = parameters.flag(&["requireSSL"])?.filter(|is_required| *is_required);
    let switched = match (is_required.or(parameters.flag(&["useSSL", "ssl", "tls"])?).or(is_off), verifies) {
        _ if names_host => Some(Mode::VerifyFull),
        (Some(false), _) => Some(Mode::Disable),
        (_, Some(true)) => Some(Mode::VerifyCa),
        (_, Some(false)) => Some(Mode::Require),
        (Some(true), None) => Some(Mode::VerifyFull),
        (None, None) => None,
    };
    Tls::new(chosen.or(accepted).or(switched), parameters.take(&["ssl-ca", "serverSslCert"]))
}
