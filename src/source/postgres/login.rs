//! Opens a connection to a server that speaks PostgreSQL's protocol: the socket, TLS and the password.

use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{self, ChannelBinding, ScramSha256};
use postgres_protocol::message::frontend;
use secrecy::ExposeSecret;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use super::settings::{Binding, DEFAULT_PORT, Settings};
use super::wire::{Link, Reply, Wire, strings, unsendable};
use crate::error::Result;
use crate::source::address::{Host, first_reachable};
use crate::source::certificate::{self, end_point_hash};
use crate::source::pool::{lost, tune_socket};
use crate::source::tls::{Mode, Tls};
use crate::types::Reader;

/// What it takes to cancel a connection's statement from another connection.
pub struct Canceller {
    host: Host,
    tls: Tls,
    pub process_id: i32,
    secret: i32,
}

pub async fn log_in(settings: &Settings, host: &Host, database: &str) -> Result<(Wire, Canceller)> {
    log_in_with(settings, host, database, &[]).await
}

/// `more` are settings for the session, which come before the string's own.
pub async fn log_in_with(
    settings: &Settings,
    host: &Host,
    database: &str,
    more: &[(&str, &str)],
) -> Result<(Wire, Canceller)> {
    let (socket, certificate_hash) = open(host, &settings.tls, settings.binding == Binding::Require).await?;
    let mut wire = Wire::new(socket);
    let startup = [
        ("user", settings.user.as_str()),
        ("database", database),
        ("client_encoding", "UTF8"),
        ("application_name", &settings.application),
    ];
    let options = settings.options.as_deref().map(|options| ("options", options));
    frontend::startup_message(startup.into_iter().chain(options).chain(more.iter().copied()), &mut wire.outbound)
        .map_err(unsendable)?;
    wire.send().await?;
    let mut canceller = Canceller { host: host.clone(), tls: settings.tls.clone(), process_id: 0, secret: 0 };
    let certificate_hash = certificate_hash.filter(|_| settings.binding != Binding::Disable);
    let mut exchange = Exchange { settings, certificate_hash, scram: None, is_bound: false };
    while let Some(reply) = wire.reply().await? {
        match reply {
            Reply::Login(b'K', body) => {
                let mut reader = Reader(body);
                (canceller.process_id, canceller.secret) = (reader.int()?, reader.int()?);
            }
            Reply::Login(_, body) => {
                let answer = exchange.answer(Reader(body))?;
                wire.outbound.extend(answer);
                wire.send().await?;
            }
            _ => {}
        }
    }
    exchange.check_finished()?;
    Ok((wire, canceller))
}

impl Settings {
    /// A plain connection, for a client of any server that speaks this protocol.
    pub async fn connect(&self) -> Result<Wire> {
        let limit = self.connect_timeout.unwrap_or(Duration::from_secs(60));
        Ok(first_reachable(&self.hosts, limit, |host| log_in(self, host, &self.database)).await?.0)
    }
}

/// The server's questions about who the client is.
struct Exchange<'a> {
    settings: &'a Settings,
    certificate_hash: Option<Vec<u8>>,
    /// Kept until the server has proved that it knows the password too.
    scram: Option<ScramSha256>,
    is_bound: bool,
}

impl Exchange<'_> {
    fn answer(&mut self, mut question: Reader) -> Result<BytesMut> {
        let password = self.settings.password.as_ref().map(|password| password.expose_secret().as_bytes());
        let password = || password.ok_or_else(|| lost("the server asks for a password, and none was given"));
        let mut out = BytesMut::new();
        let written = match (question.int()?, &mut self.scram) {
            (0, _) => return self.check_finished().map(|()| out),
            (3, None) => {
                self.check_finished()?;
                frontend::password_message(password()?, &mut out)
            }
            (5, None) => {
                self.check_finished()?;
                let hash = md5_hash(self.settings.user.as_bytes(), password()?, question.array()?);
                frontend::password_message(hash.as_bytes(), &mut out)
            }
            (10, None) => {
                let can_bind = strings(question.0).any(|mechanism| mechanism == sasl::SCRAM_SHA_256_PLUS);
                let (mechanism, binding) = match self.certificate_hash.take() {
                    Some(hash) if can_bind => (sasl::SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)),
                    Some(_) => (sasl::SCRAM_SHA_256, ChannelBinding::unrequested()),
                    None => (sasl::SCRAM_SHA_256, ChannelBinding::unsupported()),
                };
                self.is_bound = mechanism == sasl::SCRAM_SHA_256_PLUS;
                self.check_finished()?;
                let scram = self.scram.insert(ScramSha256::new(password()?, binding));
                frontend::sasl_initial_response(mechanism, scram.message(), &mut out)
            }
            (11, Some(scram)) => {
                scram.update(question.0).and_then(|()| frontend::sasl_response(scram.message(), &mut out))
            }
            (12, Some(scram)) => scram.finish(question.0).map(|()| self.scram = None),
            _ => return Err(lost("the server asks for a kind of login other than by password")),
        };
        written.map(|()| out).map_err(lost)
    }

    fn check_finished(&self) -> Result<()> {
        if self.settings.binding == Binding::Require && !self.is_bound {
            return Err(lost("channel_binding is required, and the server does not use it"));
        }
        if self.scram.is_some() { Err(lost("the server has not proved that it knows the password")) } else { Ok(()) }
    }
}

impl Canceller {
    /// Returns once the server, or a pooler, has passed the request on.
    pub async fn cancel(&self) -> Result<()> {
        let ((mut socket, _), mut request) = (open(&self.host, &self.tls, false).await?, BytesMut::new());
        frontend::cancel_request(self.process_id, self.secret, &mut request);
        socket.write_all(&request).await?;
        socket.flush().await?;
        Ok(socket.read(&mut [0]).await.map(drop)?)
    }
}

/// A socket that is ready for the startup message, and the hash of the server's certificate if it has one.
async fn open(host: &Host, tls: &Tls, binds_channel: bool) -> Result<(Box<dyn Link>, Option<Vec<u8>>)> {
    let (port, mode) = (host.port.unwrap_or(DEFAULT_PORT), tls.mode(host));
    if host.is_socket() {
        return Ok((
            Box::new(UnixStream::connect(format!("{}/.s.PGSQL.{port}", host.name)).await.map_err(lost)?),
            None,
        ));
    }
    let mut socket = TcpStream::connect((host.name.as_str(), port)).await.map_err(lost)?;
    tune_socket(&socket).map_err(lost)?;
    if mode == Mode::Disable {
        return Ok((Box::new(socket), None));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(lost)?;
    match socket.read_u8().await.map_err(lost)? {
        b'S' => {}
        b'N' if mode == Mode::Prefer => return Ok((Box::new(socket), None)),
        b'N' => return Err(lost("the server does not support TLS")),
        _ => return Err(lost("the server does not speak PostgreSQL's protocol")),
    }
    let config = certificate::client_config(tls, mode, binds_channel)?;
    let socket = certificate::handshake(config, &host.name, socket).await?;
    let certificate = socket.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let hash = certificate.and_then(|certificate| end_point_hash(certificate)).map(|hash| hash.as_ref().to_vec());
    Ok((Box::new(socket), hash))
}
