//! Opens a connection to SQL Server: the socket, TLS, the login and any redirects.

use secrecy::ExposeSecret;
use tiberius::error::Error as TdsError;
use tiberius::{AuthMethod, Config, EncryptionLevel, SqlBrowser};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::settings::{Credentials, DEFAULT_PORT, Settings};
use super::token::Token;
use super::{failure, pin};
use crate::error::{Error, Result, SqlState};
use crate::source::address::Host;
use crate::source::pool::{lost, tune_socket};
use crate::source::tls::{Mode, Socket};

pub type Client = tiberius::Client<Compat<Box<dyn Socket>>>;

const MAX_REDIRECTS: usize = 10;
/// Azure's errors for a database that is resuming, moving or at a limit.
const TRANSIENT: [u32; 8] = [10928, 10929, 40197, 40501, 40613, 49918, 49919, 49920];

/// Returns the token that the login used, if it used one.
pub async fn log_in(settings: &Settings, host: &Host, database: Option<&str>) -> Result<(Client, Option<Token>)> {
    let (authentication, token) = match &settings.credentials {
        Credentials::Password { user, password } => (AuthMethod::sql_server(user, password.expose_secret()), None),
        Credentials::Token(tokens) => {
            let token = tokens.current().await?;
            (AuthMethod::aad_token(token.text.expose_secret()), Some(token))
        }
    };
    let (mut host, mut mode, mut is_redirected) = (host.clone(), settings.tls.mode(host), false);
    for _ in 0..=MAX_REDIRECTS {
        let mut config = config(settings, &host, mode, database)?;
        config.authentication(authentication.clone());
        let socket = TcpStream::connect_named(&config).await.map_err(failure)?;
        tune_socket(&socket).map_err(lost)?;
        let socket: Box<dyn Socket> = match mode {
            Mode::Pinned => {
                pin::encrypt(socket, machine(&host), &settings.tls, settings.is_strict, token.is_some()).await?
            }
            _ => Box::new(socket),
        };
        // The server that a client is sent on to expects its whole name in the login.
        if is_redirected {
            config.host(&host.name);
        }
        match Client::connect(config, socket.compat_write()).await {
            Ok(client) => return Ok((client, token)),
            // Azure's gateway and an availability group's listener send the client on.
            Err(TdsError::Routing { host: name, port }) => {
                (host, is_redirected) = (Host { name, port: Some(port) }, true);
                mode = mode.max(settings.tls.mode(&Host { name: machine(&host).into(), port: None }));
            }
            // This is how the library reports a server that has no certificate.
            Err(TdsError::Protocol(why)) if why.contains("encryption level") => match mode {
                Mode::Prefer => mode = Mode::Disable,
                _ => return Err(lost("the server does not support TLS")),
            },
            Err(why) => return Err(refusal(why, mode)),
        }
    }
    Err(lost(format_args!("the login was redirected more than {MAX_REDIRECTS} times")))
}

/// The host without the `\instance` that may follow it.
fn machine(host: &Host) -> &str {
    host.name.split('\\').next().unwrap_or_default()
}

fn refusal(why: TdsError, mode: Mode) -> Error {
    let text = why.to_string();
    let says = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
    match why {
        TdsError::Server(reported) if TRANSIENT.contains(&reported.code()) => {
            Error::new(SqlState::CANNOT_CONNECT_NOW, reported.message())
                .hint("The database is resuming or busy. Raise connect_timeout to wait longer for it.")
        }
        // The library goes on to advise its own callers.
        TdsError::Tls(message) => lost(message.split(" To connect anyway").next().unwrap_or_default()),
        TdsError::Io { .. } if mode != Mode::Disable && says(&["handshake eof", "HandshakeFailure", "reset by peer", "ProtocolVersion"]) => {
            failure(why).hint(
                "The server may share no cipher suite with linkwire, which needs TLS 1.2 with ECDHE and AES-GCM. Windows Server \
                 2012 R2 and earlier have none for an RSA certificate: give the server an ECDSA one, or add encrypt=disable to the URL.",
            )
        }
        other => failure(other),
    }
}

fn config(settings: &Settings, host: &Host, mode: Mode, database: Option<&str>) -> Result<Config> {
    let (mut config, machine) = (Config::new(), machine(host));
    config.host(if machine.contains(':') { format!("[{machine}]") } else { machine.into() });
    // As in Microsoft's drivers, a port makes asking the browser service for the instance needless.
    match (host.name.split_once('\\'), host.port) {
        (Some((_, instance)), None) => config.instance_name(instance),
        (_, port) => config.port(port.unwrap_or(DEFAULT_PORT)),
    }
    if let Some(database) = database.or(settings.database.as_deref()) {
        config.database(database);
    }
    config.application_name(&settings.application);
    config.readonly(settings.read_intent);
    config.multi_subnet_failover(settings.multi_subnet);
    // The pool enforces the timeouts, and the library's own limit would end any query silent for 30 seconds.
    config.handshake_timeout(None);
    config.command_timeout(None);
    config.lossy_utf16_decoding(true);
    config.encryption(match mode {
        Mode::Disable | Mode::Pinned => EncryptionLevel::NotSupported,
        _ if settings.is_strict => EncryptionLevel::Strict,
        _ => EncryptionLevel::Required,
    });
    config.hostname_in_certificate(expected_name(settings.certificate_name.as_deref(), machine));
    if mode != Mode::VerifyFull {
        config.trust_cert();
    } else if settings.tls.authority.is_some() {
        settings.tls.roots()?.into_iter().for_each(|root| config.trust_cert_ca_bundle(root.to_vec()));
    }
    Ok(config)
}

/// The name that the certificate must have. A wildcard stands for the host's own name if it covers that, as it does when
/// Azure redirects a client.
fn expected_name(given: Option<&str>, host: &str) -> String {
    match given.map(|name| (name, name.strip_prefix('*'))) {
        Some((name, None)) => name.into(),
        Some((_, Some(domain))) if !host.to_lowercase().ends_with(&domain.to_lowercase()) => {
            format!("{}{domain}", host.split(['.', ':']).next().filter(|label| !label.is_empty()).unwrap_or("any"))
        }
        _ => host.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config_of(text: &str) -> Config {
        let settings = Settings::of(text);
        config(&settings, &settings.hosts[0], Mode::Prefer, None).unwrap()
    }

    #[test]
    fn an_instance_is_looked_up_unless_a_port_is_given() {
        assert_eq!(config_of(r"Server=.\EXPRESS;User=sa").get_addr(), "localhost:1434");
        assert_eq!(config_of(r"jdbc:sqlserver://db\EXPRESS:1500;user=sa").get_addr(), "db:1500");
        assert_eq!(config_of("sqlserver://sa@db?instanceName=EXPRESS").get_addr(), "db:1434");
        assert_eq!(config_of("sqlserver://sa@[::1]").get_addr(), "[::1]:1433");
    }

    #[test]
    fn a_query_may_be_silent_for_as_long_as_it_likes() {
        assert_eq!(config_of("sqlserver://sa@db").get_command_timeout(), None);
    }

    #[test]
    fn a_wildcard_becomes_a_name_that_it_covers() {
        let expected = |host| expected_name(Some("*.database.windows.net"), host);
        assert_eq!(expected("shop.database.windows.net"), "shop.database.windows.net");
        assert_eq!(expected("a1.tr2.worker.database.windows.net"), "a1.tr2.worker.database.windows.net");
        assert_eq!(expected("10.0.0.4"), "10.database.windows.net");
    }
}
