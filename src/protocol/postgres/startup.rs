//! From a new socket to a session: TLS if the client asks, the startup message, and the login.

use std::sync::Arc;
use std::time::Duration;

use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{Authentication, BackendKeyData, NegotiateProtocolVersion, SecretKey};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::connection::Connection;
use super::fast_lane::Following;
use super::link::{Interrupts, Link};
use super::request::Opening;
use super::socket::Socket;
use super::{Flow, Service, Stop, Tls, scram};
use crate::command::user_gone;
use crate::error::Result;
use crate::query::ClientSocket;
use crate::session::{DATABASE, Lane, Session};
use crate::{bail, error};

/// Until it has logged in, a client gets little memory and little time.
pub const MESSAGE_LIMIT: usize = 10_000;
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// `None` if the client was refused, went away, or came only to cancel.
pub async fn admit(stream: TcpStream, lane: Arc<Lane>, service: &Service) -> Option<Connection> {
    let admit = async {
        let peer = ClientSocket::of(&stream).ok()?;
        let mut socket = Socket::new(Box::new(Following::new(stream, lane.clone())));
        // One certificate serves the whole login, also if another is put in force meanwhile.
        let (tls, mut encrypted) = (service.tls.load_full(), false);
        let login = loop {
            match read_opening(&mut socket, service, encrypted).await {
                Ok(Some(parameters)) => break log_in(&mut socket, service, &tls, peer, parameters, encrypted).await,
                Ok(None) => (socket, encrypted) = (tls.accept(socket).await?, true),
                Err(stop) => break Err(stop),
            }
        };
        match login {
            Ok(connect) => Some(connect(socket, lane)),
            Err(stop) => {
                if let Stop::Failed(error) | Stop::Fatal(error) = &stop {
                    tracing::warn!("refused: {}", error.one_line());
                }
                socket.close(stop).await;
                None
            }
        }
    };
    tokio::time::timeout(TIME_LIMIT, admit).await.ok()?
}

/// The startup message's parameters, or `None` if a TLS handshake comes next.
async fn read_opening(socket: &mut Socket, service: &Service, encrypted: bool) -> Flow<Option<Vec<(String, String)>>> {
    loop {
        match Opening::read(&socket.read_opening(MESSAGE_LIMIT).await?)? {
            Opening::Tls | Opening::Gss if encrypted => {
                return Err(error!(PROTOCOL_VIOLATION, "the connection is already encrypted").into());
            }
            Opening::Tls => {
                socket.replies.send(SslResponse::Accept);
                return socket.flush().await.map(|()| None);
            }
            Opening::Gss => {
                socket.replies.send(GssEncResponse::Refuse);
                socket.flush().await?;
            }
            Opening::Cancel { process_id, secret } => {
                let target = service.instance.engine.clients.find(process_id);
                if let Some(client) = target.filter(|client| client.secret == secret) {
                    client.cancel();
                }
                return Err(Stop::Gone);
            }
            Opening::Startup { minor_version, mut parameters } => {
                let extensions = parameters.extract_if(.., |(name, _)| name.starts_with("_pq_."));
                let extensions: Vec<String> = extensions.map(|(name, _)| name).collect();
                if minor_version > 0 || !extensions.is_empty() {
                    socket.replies.send(NegotiateProtocolVersion::new(3 << 16, extensions));
                }
                return Ok(Some(parameters));
            }
        }
    }
}

/// Returns what makes a connection of the socket.
async fn log_in(
    socket: &mut Socket,
    service: &Service,
    tls: &Tls,
    peer: ClientSocket,
    mut parameters: Vec<(String, String)>,
    encrypted: bool,
) -> Flow<impl FnOnce(Socket, Arc<Lane>) -> Connection + use<>> {
    if tls.required && !encrypted {
        let refusal = error!(INVALID_AUTHORIZATION_SPECIFICATION, "this server accepts only TLS connections");
        return Err(refusal.hint("Connect with sslmode=require.").into());
    }
    let mut take = |key| parameters.extract_if(.., |(name, _)| name == key).last().unwrap_or_default().1;
    let (user, database, options) = (take("user"), take("database"), take("options"));
    let binding = tls.channel_binding().filter(|_| encrypted);
    let attempt = service.instance.logins.attempt(peer.address.ip(), &user);
    scram::authenticate(socket, &user, &service.instance.verifier(&user), binding, attempt).await?;
    socket.replies.send(Authentication::Ok);
    if !["", DATABASE, "postgres"].contains(&database.as_str()) {
        let missing = error!(INVALID_CATALOG_NAME, "database \"{database}\" does not exist");
        return Err(missing.hint(format!("Connect to the database \"{DATABASE}\".")).into());
    }
    let (engine, definitions) = (&service.instance.engine, service.instance.database.definitions());
    let role = definitions.users.get(&user).ok_or_else(|| user_gone(&user))?;
    let ended = service.stopping.child_token();
    let slot = engine.clients.slot(service.limits.connections, role, engine.account(&user), peer, ended)?;
    let (process_id, secret) = (slot.client.process_id, slot.client.secret);
    let (sender, notices) = mpsc::unbounded_channel();
    let notify = Arc::new(move |severity, notice| drop(sender.send((severity, notice))));
    let settings = [Vec::from_iter(role.settings.clone()), read_options(&options)?, parameters].concat();
    let session = Session::open(service.instance.clone(), &user, process_id, &settings, notify)?;
    socket.replies.send(BackendKeyData::new(process_id, SecretKey::I32(secret)));
    tracing::debug!(user, encrypted, process_id, "logged in");
    let interrupts = Interrupts::new(slot);
    let (message_size, instance) = (service.limits.message_size, service.instance.clone());
    Ok(move |socket, lane: Arc<Lane>| {
        Connection::new(
            Link { socket, notices, interrupts, message_size, lane: lane.clone(), committing: session.committing() },
            session.in_lane(lane),
            instance,
        )
    })
}

/// Reads `-c name=value --name=value`, as in `PGOPTIONS`.
fn read_options(options: &str) -> Result<Vec<(String, String)>> {
    let (mut words, mut settings) = (split_words(options).into_iter(), Vec::new());
    while let Some(word) = words.next() {
        let assignment = match word.strip_prefix("-c").or_else(|| word.strip_prefix("--")) {
            Some("") => words.next(),
            joined => joined.map(String::from),
        };
        let Some((name, value)) = assignment.as_ref().and_then(|assignment| assignment.split_once('=')) else {
            bail!(SYNTAX_ERROR, "invalid connection option \"{word}\": only -c name=value is supported");
        };
        settings.push((name.replace('-', "_"), value.into()));
    }
    Ok(settings)
}

/// A backslash keeps a space in a word.
fn split_words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut characters) = (Vec::new(), String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next()),
            _ if character.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.into_iter().chain([word]).filter(|word| !word.is_empty()).collect()
}
