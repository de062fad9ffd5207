//! The messages for a client, gathered until they are written.

use std::borrow::Cow;

use bytes::BytesMut;
use pgwire::messages::Message;
use pgwire::messages::data::NoData;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};

use super::request::Formats;
use crate::command::Severity;
use crate::error::{Error, Result};
use crate::types::{Column, Encoder, Format};
use crate::{bail, error};

/// Past this many bytes, replies are written without waiting for Sync.
const FULL: usize = 64 * 1024;

const SHAPE_CHANGED: &str = "cached plan must not change result type";

#[derive(Default)]
pub struct Replies {
    bytes: Vec<u8>,
    sent: usize,
    /// Where the last whole message ends. A row that a panic cut short lies past it, and is not sent.
    whole: usize,
    scratch: BytesMut,
}

impl Replies {
    pub fn send(&mut self, message: impl Message) {
        self.scratch.clear();
        match message.encode(&mut self.scratch) {
            Ok(()) => {
                self.bytes.truncate(self.whole);
                self.bytes.extend_from_slice(&self.scratch);
                self.whole = self.bytes.len();
            }
            Err(why) => tracing::error!("a reply was left out: {why}"),
        }
    }

    /// Sends an error or a notice.
    pub fn report(&mut self, severity: Severity, error: &Error) {
        let (report, level) = (error.report(), format!("{severity:?}").to_uppercase());
        let fields = [
            (b'S', Some(level.clone())),
            (b'V', Some(level)),
            (b'C', Some(report.state.code().into())),
            (b'M', Some(report.message.clone())),
            (b'D', report.detail.clone()),
            (b'H', report.hint.clone()),
            (b'W', report.context.clone()),
            (b'P', report.position.map(|position| position.to_string())),
            // By this routine's name, JDBC and asyncpg know to prepare the statement again.
            (b'R', (report.message == SHAPE_CHANGED).then(|| "RevalidateCachedQuery".into())),
        ];
        let fields =
            fields.into_iter().filter_map(|(code, text)| Some((code, without_nul(&text?).into_owned()))).collect();
        match severity {
            Severity::Notice | Severity::Warning => self.send(NoticeResponse::new(fields)),
            Severity::Error | Severity::Fatal => self.send(ErrorResponse::new(fields)),
        }
    }

    pub fn describe(&mut self, columns: Option<&[Column]>, formats: &Formats) -> Result<()> {
        let Some(columns) = columns else {
            self.send(NoData::new());
            return Ok(());
        };
        if columns.len() > i16::MAX as usize {
            bail!(TOO_MANY_COLUMNS, "a result can have at most {} columns", i16::MAX);
        }
        self.write(b'T', |out| {
            out.extend((columns.len() as u16).to_be_bytes());
            for (position, Column { name, ty, origin, .. }) in columns.iter().enumerate() {
                let (table, number) = origin.unwrap_or_default();
                // The NUL that ends the name comes first.
                let mut fixed = [0; 19];
                fixed[1..5].copy_from_slice(&table.to_be_bytes());
                fixed[5..7].copy_from_slice(&number.to_be_bytes());
                fixed[7..11].copy_from_slice(&ty.postgres().oid().to_be_bytes());
                fixed[11..13].copy_from_slice(&ty.size().to_be_bytes());
                fixed[13..17].copy_from_slice(&ty.modifier().to_be_bytes());
                fixed[18] = u8::from(formats.get(position) == Format::Binary);
                out.extend_from_slice(without_nul(name).as_bytes());
                out.extend_from_slice(&fixed);
            }
        })
    }

    /// Writes a DataRow, in place because it is the one message that comes by the million.
    pub fn row(&mut self, columns: &[Encoder], row: usize) -> Result<()> {
        self.write(b'D', |out| {
            out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
            columns.iter().for_each(|column| column.write_with_length(row, out));
        })
    }

    /// Writes a message whose `body` is appended straight to the output buffer.
    pub fn write(&mut self, tag: u8, body: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.bytes.truncate(self.whole);
        self.bytes.extend_from_slice(&[tag, 0, 0, 0, 0]);
        body(&mut self.bytes);
        let length = i32::try_from(self.bytes.len() - self.whole - 1)
            .map_err(|_| error!(PROGRAM_LIMIT_EXCEEDED, "a row is larger than 2 GiB"))?;
        self.bytes[self.whole + 1..self.whole + 5].copy_from_slice(&length.to_be_bytes());
        self.whole = self.bytes.len();
        Ok(())
    }

    /// A position for `go_back`, valid as long as nothing is sent.
    pub fn mark(&self) -> usize {
        self.whole
    }

    pub fn go_back(&mut self, mark: usize) {
        self.bytes.truncate(mark);
        self.whole = mark;
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL
    }

    pub fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent..self.whole]
    }

    pub fn mark_sent(&mut self, count: usize) {
        self.sent += count;
        if self.sent == self.whole {
            (self.sent, self.whole) = (0, 0);
            self.bytes.clear();
            self.bytes.shrink_to(2 * FULL);
        }
    }
}

pub fn shape_changed() -> Error {
    error!(FEATURE_NOT_SUPPORTED, "{SHAPE_CHANGED}")
        .hint("A table or view changed after the statement was prepared. Prepare it again.")
}

/// Replaces each NUL, which would end a string of the protocol early.
fn without_nul(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }
}
