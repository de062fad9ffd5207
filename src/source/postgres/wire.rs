//! PostgreSQL's messages on a socket.
//!
//! A caller writes any number of requests to [`Wire::outbound`], sends them at once, and reads the replies to each in
//! turn. The messages up to a `Sync` are one request, and so is a `Query`.

use std::collections::HashMap;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::error::{Error, Result, SqlState};
use crate::source::pool::lost;
use crate::source::tls::Socket;
use crate::types::Reader;
use crate::{bail, error};

const HEADER_BYTES: usize = 5;
const MOST_GATHERED: libc::c_int = 256 << 10;
const LEAST_READ: usize = 4 << 10;
const MAX_READ: usize = 256 << 10;
/// PostgreSQL makes no longer message.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

/// A socket whose options can be set.
pub trait Link: Socket + AsRawFd {}

impl<T: Socket + AsRawFd> Link for T {}

pub struct Wire {
    socket: Box<dyn Link>,
    inbound: BytesMut,
    /// How much of `inbound` has been handed out.
    consumed: usize,
    /// How many bytes to make room for. It grows while the reads are full.
    read_size: usize,
    pub outbound: BytesMut,
    /// The requests that the server has not finished with.
    unanswered: usize,
    /// The first error of the request that is being read.
    failure: Option<Error>,
    is_in_transaction: bool,
    is_broken: bool,
    parameters: HashMap<String, String>,
    /// A longer message is refused before it is read.
    pub max_message_bytes: usize,
    pub is_replicating: bool,
}

pub enum Reply<'a> {
    /// A `DataRow`: the number of its fields, and each with its length.
    Row(&'a [u8]),
    Columns(Vec<Field>),
    Parameters(Vec<u32>),
    /// A statement has ended, with this many rows.
    Complete(u64),
    Notice(&'a [u8]),
    /// A message of a replication stream.
    Copy(&'a [u8]),
    /// A message of the login, with its tag.
    Login(u8, &'a [u8]),
}

#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub oid: u32,
    pub modifier: i32,
}

impl Wire {
    /// A connection whose first request is its startup message.
    pub fn new(socket: Box<dyn Link>) -> Self {
        Self {
            socket,
            inbound: BytesMut::new(),
            consumed: 0,
            read_size: LEAST_READ,
            outbound: BytesMut::new(),
            unanswered: 1,
            failure: None,
            is_in_transaction: false,
            is_broken: false,
            parameters: HashMap::new(),
            max_message_bytes: usize::MAX,
            is_replicating: false,
        }
    }

    /// Waits while messages gather. Any packet would still wake the runtime's poller, unless the socket is told to keep quiet.
    pub async fn gather(&mut self, time: Duration) {
        self.wake_at(MOST_GATHERED);
        tokio::time::sleep(time).await;
        self.wake_at(1);
    }

    fn wake_at(&self, bytes: libc::c_int) {
        let (socket, value, size) = (self.socket.as_raw_fd(), (&raw const bytes).cast(), size_of_val(&bytes) as _);
        // SAFETY: the socket is open, and the value outlives the call.
        unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, size) };
    }

    /// A setting that the server reports by itself. Empty if it does not.
    pub fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    pub fn is_in_transaction(&self) -> bool {
        self.is_in_transaction
    }

    /// Whether the server may still be working on a request.
    pub fn is_busy(&self) -> bool {
        self.unanswered > 0
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    pub fn query(&mut self, text: &str) -> Result<()> {
        frontend::query(text, &mut self.outbound).map_err(unsendable)?;
        self.unanswered += 1;
        Ok(())
    }

    pub fn parse(&mut self, name: &str, text: &str, types: &[u32]) -> Result<()> {
        frontend::parse(name, text, types.iter().copied(), &mut self.outbound).map_err(unsendable)
    }

    pub fn sync(&mut self) {
        frontend::sync(&mut self.outbound);
        self.unanswered += 1;
    }

    pub async fn send(&mut self) -> Result<()> {
        // Half a message cannot be taken back.
        self.is_broken = true;
        self.socket.write_all(&self.outbound).await.map_err(lost)?;
        self.outbound.clear();
        self.socket.flush().await.map_err(lost)?;
        self.is_broken = false;
        Ok(())
    }

    /// The next reply to the oldest request, or `None` at its end. An error is given only once the request has ended.
    pub async fn reply(&mut self) -> Result<Option<Reply<'_>>> {
        loop {
            let Some((tag, range)) = self.frame()? else {
                self.fill().await?;
                continue;
            };
            let body = &self.inbound[range.clone()];
            match tag {
                b'D' => return Ok(Some(Reply::Row(&self.inbound[range]))),
                b'T' => return fields(body).map(Reply::Columns).map(Some),
                b't' => {
                    let oids = body.get(2..).unwrap_or_default().as_chunks().0.iter().copied().map(u32::from_be_bytes);
                    return Ok(Some(Reply::Parameters(oids.collect())));
                }
                b'C' => {
                    let last_word = body.strip_suffix(b"\0").and_then(|tag| tag.rsplit(|byte| *byte == b' ').next());
                    let count = last_word.and_then(|word| str::from_utf8(word).ok()?.parse().ok());
                    return Ok(Some(Reply::Complete(count.unwrap_or(0))));
                }
                b'N' => return Ok(Some(Reply::Notice(&self.inbound[range]))),
                b'R' | b'K' => return Ok(Some(Reply::Login(tag, &self.inbound[range]))),
                b'S' => {
                    let mut words = strings(body);
                    let setting = words.next().zip(words.next());
                    self.parameters.extend(setting);
                }
                b'E' if matches!(
                    report_field(body, b'V').or(report_field(body, b'S')).as_deref(),
                    Some("FATAL" | "PANIC")
                ) =>
                {
                    self.is_broken = true;
                    return Err(lost(report(body)));
                }
                b'E' => _ = self.failure.get_or_insert(report(body)),
                b'Z' => {
                    (self.unanswered, self.is_in_transaction) = (self.unanswered.saturating_sub(1), body != b"I");
                    return self.failure.take().map_or(Ok(None), Err);
                }
                b'd' => return Ok(Some(Reply::Copy(&self.inbound[range]))),
                b'W' if self.is_replicating => {}
                b'G' | b'W' => {
                    self.is_broken = true;
                    bail!(FEATURE_NOT_SUPPORTED, "COPY FROM STDIN cannot be sent to a linked server");
                }
                _ => {}
            }
        }
    }

    /// Reads the rest of the oldest request's replies, for its outcome.
    pub async fn outcome(&mut self) -> Result<()> {
        while self.reply().await?.is_some() {}
        Ok(())
    }

    /// Reads the replies to all requests, and fails only if the connection does.
    pub async fn drain(&mut self) -> Result<()> {
        while self.is_busy() {
            match self.outcome().await {
                Err(why) if self.is_broken => return Err(why),
                _ => {}
            }
        }
        Ok(())
    }

    /// Says goodbye, so that the server logs no lost connection.
    pub async fn close(mut self) {
        frontend::terminate(&mut self.outbound);
        if self.send().await.is_ok() {
            let _ = self.socket.shutdown().await;
        }
    }

    /// The tag and the body of the next message, if all of it has come.
    #[inline]
    fn frame(&mut self) -> Result<Option<(u8, Range<usize>)>> {
        let Some([tag, length @ ..]) = self.inbound[self.consumed..].first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let (tag, length) = (*tag, u32::from_be_bytes(*length) as usize);
        if !(4..=MAX_MESSAGE_BYTES.min(self.max_message_bytes)).contains(&length) {
            self.is_broken = true;
            return Err(match tag {
                b'D' if length > 4 => {
                    error!(OUT_OF_MEMORY, "a row of {length} bytes is more than a statement may hold")
                        .hint("Select a part of the long value, or raise limits.query_memory in the config.")
                }
                _ => lost("the server does not speak PostgreSQL's protocol"),
            });
        }
        let body = self.consumed + HEADER_BYTES..self.consumed + 1 + length;
        if body.end > self.inbound.len() {
            return Ok(None);
        }
        self.consumed = body.end;
        Ok(Some((tag, body)))
    }

    async fn fill(&mut self) -> Result<()> {
        if self.is_broken {
            return Err(lost("the connection is closed"));
        }
        self.inbound.advance(std::mem::take(&mut self.consumed));
        self.inbound.reserve(self.read_size);
        let read = self.socket.read_buf(&mut self.inbound).await;
        self.is_broken = !matches!(read, Ok(1..));
        match read.map_err(lost)? {
            0 => return Err(lost("connection closed")),
            bytes if bytes >= self.read_size => self.read_size = MAX_READ.min(self.read_size * 4),
            _ => {}
        }
        Ok(())
    }
}

pub fn unsendable(why: std::io::Error) -> Error {
    error!(PROGRAM_LIMIT_EXCEEDED, "the statement cannot be sent: {why}")
}

/// The zero-terminated strings in a message.
pub fn strings(body: &[u8]) -> impl Iterator<Item = String> {
    body.split(|byte| *byte == 0).map(|text| String::from_utf8_lossy(text).into_owned())
}

fn fields(body: &[u8]) -> Result<Vec<Field>> {
    let mut reader = Reader(body);
    let count = u16::from_be_bytes(reader.array()?);
    let field = |_| {
        let length = reader.0.iter().position(|byte| *byte == 0).unwrap_or(reader.0.len());
        let name = String::from_utf8_lossy(reader.0.split_off(..length).unwrap_or_default()).into_owned();
        let (_end, _table, _column) = (reader.array::<1>()?, reader.int()?, reader.array::<2>()?);
        let (oid, _size, modifier, _format) =
            (reader.int()?, reader.array::<2>()?, reader.int()?, reader.array::<2>()?);
        Ok(Field { name, oid: oid.cast_unsigned(), modifier })
    };
    (0..count).map(field).collect()
}

/// One field of an error or a notice, by its letter.
pub fn report_field(body: &[u8], letter: u8) -> Option<String> {
    let field = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[letter]))?;
    Some(String::from_utf8_lossy(field).into_owned())
}

/// An error with the server's own SQLSTATE. Its position and context are in the text that was sent.
fn report(body: &[u8]) -> Error {
    let field = |letter| report_field(body, letter);
    let mut error = Error::new(SqlState::from_code(&field(b'C').unwrap_or_default()), field(b'M').unwrap_or_default());
    for (letter, add) in
        [(b'D', Error::detail as fn(Error, String) -> Error), (b'H', Error::hint), (b'W', Error::within)]
    {
        if let Some(text) = field(letter) {
            error = add(error, text);
        }
    }
    match field(b'P').and_then(|position| position.parse().ok()) {
        Some(position) => error.at(position),
        None => error,
    }
}
