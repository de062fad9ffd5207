//! A client's socket, with a buffer each way. Every method may be dropped midway and called again.

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::reply::Replies;
use super::{Flow, Stop};
use crate::error;

const READ_SIZE: usize = 8 * 1024;

/// How much of a pipeline is read ahead while a statement runs.
const READ_AHEAD: usize = 1024 * 1024;

/// TCP, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Socket {
    stream: Box<dyn Stream>,
    input: BytesMut,
    /// Bytes of a refused message that are still to be skipped.
    refused: usize,
    pub replies: Replies,
}

/// A message's type byte and its body.
pub struct Frame {
    pub tag: u8,
    /// The body, or as `Err` the length of a body that was over the limit.
    pub body: Result<Bytes, usize>,
}

impl Socket {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, input: BytesMut::new(), refused: 0, replies: Replies::default() }
    }

    /// The stream, to be wrapped in TLS. `None` if the client sent bytes ahead in the clear, which must not pass for
    /// encrypted.
    pub fn into_stream(self) -> Option<Box<dyn Stream>> {
        self.input.is_empty().then_some(self.stream)
    }

    /// Reads one of a connection's first messages, which have no type byte.
    pub async fn read_opening(&mut self, limit: usize) -> Flow<Bytes> {
        loop {
            if let Some(length) = self.input.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) {
                if !(8..=limit).contains(&length) {
                    return Err(error!(PROTOCOL_VIOLATION, "this port speaks the PostgreSQL protocol").into());
                }
                if self.input.len() >= length {
                    return Ok(self.input.split_to(length).freeze().slice(4..));
                }
            }
            self.fill().await?;
        }
    }

    pub async fn read(&mut self, limit: usize) -> Flow<Frame> {
        loop {
            match self.buffered(limit)? {
                Some(frame) => return Ok(frame),
                None => self.fill().await?,
            }
        }
    }

    /// The next message, if it has already come.
    pub fn buffered(&mut self, limit: usize) -> Flow<Option<Frame>> {
        let passed = self.refused.min(self.input.len());
        self.input.advance(passed);
        self.refused -= passed;
        let Some(&[tag, length @ ..]) = self.input.first_chunk::<5>() else { return Ok(None) };
        let Some(length) = usize::try_from(i32::from_be_bytes(length)).ok().and_then(|length| length.checked_sub(4))
        else {
            return Err(Stop::Fatal(error!(PROTOCOL_VIOLATION, "invalid message length")));
        };
        if length > limit {
            self.refused = length + 5;
            return Ok(Some(Frame { tag, body: Err(length) }));
        }
        if self.input.len() < length + 5 {
            return Ok(None);
        }
        let body = Ok(self.input.split_to(length + 5).freeze().slice(5..));
        if length > READ_AHEAD {
            // The buffer would otherwise keep its size for as long as the connection lasts.
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(Some(Frame { tag, body }))
    }

    /// What has come after the last message that was read whole.
    pub fn unread(&self) -> &[u8] {
        &self.input
    }

    /// Skips whole messages of [`Self::unread`].
    pub fn skip(&mut self, length: usize) {
        self.input.advance(length);
    }

    /// Completes when the client has gone.
    pub async fn closed(&mut self) {
        while self.input.len() < READ_AHEAD {
            if self.fill().await.is_err() {
                return;
            }
        }
        std::future::pending().await
    }

    async fn fill(&mut self) -> Flow<()> {
        if self.input.capacity() - self.input.len() < READ_SIZE / 8 {
            self.input.reserve(READ_SIZE);
        }
        if self.stream.read_buf(&mut self.input).await? == 0 { Err(Stop::Gone) } else { Ok(()) }
    }

    pub async fn flush(&mut self) -> Flow<()> {
        while !self.replies.unsent().is_empty() {
            match self.stream.write(self.replies.unsent()).await? {
                0 => return Err(Stop::Gone),
                written => self.replies.mark_sent(written),
            }
        }
        Ok(self.stream.flush().await?)
    }

    /// Tells the client why its connection ends, if there is a reason and it still listens.
    pub async fn close(mut self, why: Stop) {
        if let Stop::Failed(error) | Stop::Fatal(error) = why {
            self.replies.report(crate::command::Severity::Fatal, &error);
            let _ = tokio::time::timeout(super::FAREWELL, async {
                self.flush().await?;
                Flow::Ok(self.stream.shutdown().await?)
            })
            .await;
        }
    }
}
