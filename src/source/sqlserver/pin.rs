//! TLS to a server whose certificate is pinned, which the TDS library cannot check.
//!
//! The `PRELOGIN` exchange and the handshake are done here. The library then gets the encrypted socket, is told that
//! there is no encryption, and has its own `PRELOGIN` answered with the reply that the server gave before.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use rustls::ClientConnection;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::error::Result;
use crate::source::certificate::{client_config, handshake};
use crate::source::pool::lost;
use crate::source::tls::{Mode, Socket, Tls};

const PRELOGIN: u8 = 0x12;
const HEADER_BYTES: usize = 8;
const MAX_BODY_BYTES: usize = 4096 - HEADER_BYTES;
/// The options of `PRELOGIN`, and the mark after them.
const VERSION: u8 = 0;
const ENCRYPTION: u8 = 1;
const FEDAUTH_REQUIRED: u8 = 6;
const END: u8 = 0xff;
const ENCRYPT_ON: u8 = 1;
const ENCRYPT_NOT_SUPPORTED: u8 = 2;

/// With `is_strict`, TLS starts before anything else.
pub async fn encrypt(
    mut socket: TcpStream,
    host: &str,
    tls: &Tls,
    is_strict: bool,
    has_token: bool,
) -> Result<Box<dyn Socket>> {
    let mut config = client_config(tls, Mode::Pinned, false)?;
    if is_strict {
        config.alpn_protocols = vec![b"tds/8.0".into()];
        let mut socket = handshake(config, host, socket).await?;
        let (reply, _) = prelogin(&mut socket, has_token).await.map_err(lost)?;
        return Ok(Box::new(Answered { socket, reply }));
    }
    let (reply, encryption) = prelogin(&mut socket, has_token).await.map_err(lost)?;
    if encryption == ENCRYPT_NOT_SUPPORTED {
        return Err(lost("the server does not support TLS"));
    }
    let (config, name) = (Arc::new(config), ServerName::try_from(host.to_owned()).map_err(lost)?);
    let mut session = ClientConnection::new(config.clone(), name.clone()).map_err(lost)?;
    shake_hands(&mut session, &mut socket).await.map_err(|why| lost(format_args!("TLS handshake failed: {why}")))?;
    let socket =
        TlsConnector::from(config).connect_with(name, socket, |unused| *unused = session).await.map_err(lost)?;
    Ok(Box::new(Answered { socket, reply }))
}

/// The handshake of TDS 7, whose records travel in `PRELOGIN` packets.
async fn shake_hands(session: &mut ClientConnection, socket: &mut TcpStream) -> io::Result<()> {
    loop {
        let mut records = Vec::new();
        while session.wants_write() {
            session.write_tls(&mut records)?;
        }
        write_message(socket, &records).await?;
        if !session.is_handshaking() {
            return Ok(());
        }
        let packet = read_packet(socket).await?;
        let mut records = &packet[HEADER_BYTES..];
        while !records.is_empty() && session.read_tls(&mut records)? > 0 {
            session.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

/// Asks for encryption. Returns the reply as the library is to see it, and what the server said of encryption.
async fn prelogin(socket: &mut impl Socket, has_token: bool) -> io::Result<(Bytes, u8)> {
    let options = [(VERSION, &[0; 6][..]), (ENCRYPTION, &[ENCRYPT_ON]), (FEDAUTH_REQUIRED, &[1])];
    let options = &options[..if has_token { 3 } else { 2 }];
    let (mut table, mut values) = (Vec::new(), Vec::new());
    for (option, value) in options {
        let offset = options.len() * 5 + 1 + values.len();
        table.extend([*option, 0, offset as u8, 0, value.len() as u8]);
        values.extend_from_slice(value);
    }
    write_message(socket, &[table, vec![END], values].concat()).await?;
    let mut reply = read_packet(socket).await?;
    let mut entries = reply[HEADER_BYTES..].as_chunks::<5>().0.iter().take_while(|entry| entry[0] != END);
    let offset = entries.find(|entry| entry[0] == ENCRYPTION).map(|entry| u16::from_be_bytes([entry[1], entry[2]]));
    let encryption = offset.and_then(|offset| reply.get_mut(HEADER_BYTES + usize::from(offset)));
    let said = std::mem::replace(encryption.ok_or(io::ErrorKind::InvalidData)?, ENCRYPT_NOT_SUPPORTED);
    Ok((reply.into(), said))
}

async fn write_message(socket: &mut impl Socket, body: &[u8]) -> io::Result<()> {
    let count = body.len().div_ceil(MAX_BODY_BYTES);
    for (number, part) in (1..).zip(body.chunks(MAX_BODY_BYTES)) {
        let [high, low] = ((HEADER_BYTES + part.len()) as u16).to_be_bytes();
        socket
            .write_all(&[&[PRELOGIN, (number == count).into(), high, low, 0, 0, number as u8, 0], part].concat())
            .await?;
    }
    socket.flush().await
}

/// A packet with its header.
async fn read_packet(socket: &mut impl Socket) -> io::Result<Vec<u8>> {
    let mut packet = vec![0; HEADER_BYTES];
    socket.read_exact(&mut packet).await?;
    packet.resize(usize::from(u16::from_be_bytes([packet[2], packet[3]])).max(HEADER_BYTES), 0);
    socket.read_exact(&mut packet[HEADER_BYTES..]).await?;
    Ok(packet)
}

/// A socket whose first request is not sent, and is answered with `reply`.
struct Answered<S> {
    socket: S,
    reply: Bytes,
}

impl<S: Socket> AsyncRead for Answered<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.reply.is_empty() {
            return Pin::new(&mut self.socket).poll_read(context, into);
        }
        let count = self.reply.len().min(into.remaining());
        into.put_slice(&self.reply.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl<S: Socket> AsyncWrite for Answered<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.reply.is_empty() {
            Pin::new(&mut self.socket).poll_write(context, bytes)
        } else {
            Poll::Ready(Ok(bytes.len()))
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
