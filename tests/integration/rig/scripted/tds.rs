//! As much of TDS as the scripted SQL Server needs.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use bytes::{Buf, BufMut};

pub const BATCH: u8 = 0x01;
pub const LOGIN: u8 = 0x10;
pub const PRELOGIN: u8 = 0x12;
const REPLY: u8 = 0x04;
const HEADER_LENGTH: usize = 8;
const MAX_BODY_LENGTH: usize = 4000;
/// T-SQL over TDS 7.4, from a program with no name or version.
pub const LOGINACK_TOKEN: [u8; 13] = [0xad, 10, 0, 1, 0x74, 0, 0, 4, 0, 0, 0, 0, 0];
const DONE_TOKEN: [u8; 13] = [0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
const COLMETADATA_TOKEN: u8 = 0x81;
const ENVCHANGE_TOKEN: u8 = 0xe3;
const ERROR_TOKEN: u8 = 0xaa;
const ROW_TOKEN: u8 = 0xd1;
const ROUTING: u8 = 20;
const NVARCHAR: u8 = 0xe7;
/// A nullable `nvarchar(4000)` in `Latin1_General_CI_AS`, with no name.
const TEXT_COLUMN: [u8; 15] = [0, 0, 0, 0, 1, 0, NVARCHAR, 0x40, 0x1f, 0x09, 0x04, 0xd0, 0, 0, 0];
/// A nullable `varbinary(8000)` with no name.
const BINARY_COLUMN: [u8; 10] = [0, 0, 0, 0, 1, 0, 0xa5, 0x40, 0x1f, 0];

#[derive(Clone, Debug)]
pub enum Reply {
    /// Rows of text, which the driver converts to its columns' types. `NULL` is NULL, and `0x` starts bytes.
    Rows(Vec<Vec<String>>),
    Error(u32, &'static str),
    /// Sends a login on to this name and port.
    Redirect(&'static str, u16),
}

impl Reply {
    /// Rows with `|` between their values.
    pub fn rows<T: AsRef<str>>(rows: impl IntoIterator<Item = T>) -> Self {
        Self::Rows(rows.into_iter().map(|row| row.as_ref().split('|').map(String::from).collect()).collect())
    }

    pub fn tokens(&self) -> Vec<u8> {
        let mut tokens = Vec::new();
        match self {
            Self::Rows(rows) => {
                if let Some(first) = rows.first() {
                    tokens.put_u8(COLMETADATA_TOKEN);
                    tokens.put_u16_le(first.len() as u16);
                    tokens.extend(
                        first
                            .iter()
                            .flat_map(|it| if it.starts_with("0x") { &BINARY_COLUMN[..] } else { &TEXT_COLUMN }),
                    );
                }
                for row in rows {
                    tokens.put_u8(ROW_TOKEN);
                    tokens.extend(row.iter().flat_map(|it| value(it)));
                }
            }
            Self::Error(number, message) => {
                let (state_and_class, place) = ([1, 16], [0; 6]);
                tokens.put_u8(ERROR_TOKEN);
                tokens
                    .extend(sized(&[&number.to_le_bytes()[..], &state_and_class, &counted(message), &place].concat()));
            }
            Self::Redirect(name, port) => {
                let route = sized(&[&[0][..], &port.to_le_bytes(), &counted(name)].concat());
                tokens.put_u8(ENVCHANGE_TOKEN);
                tokens.extend(sized(&[&[ROUTING][..], &route, &[0, 0]].concat()));
            }
        }
        [&tokens[..], &DONE_TOKEN].concat()
    }
}

/// Reads packets up to the one that is marked as the last, and returns their type and contents.
pub fn read_message(socket: &mut TcpStream) -> io::Result<(u8, Vec<u8>)> {
    let mut message = Vec::new();
    loop {
        let mut header = [0; HEADER_LENGTH];
        socket.read_exact(&mut header)?;
        let mut body = vec![0; usize::from(u16::from_be_bytes([header[2], header[3]])) - HEADER_LENGTH];
        socket.read_exact(&mut body)?;
        message.extend(body);
        if header[1] & 1 == 1 {
            return Ok((header[0], message));
        }
    }
}

pub fn write_message(socket: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let mut bodies = message.chunks(MAX_BODY_LENGTH).peekable();
    while let Some(body) = bodies.next() {
        let [high, low] = ((HEADER_LENGTH + body.len()) as u16).to_be_bytes();
        socket.write_all(&[&[REPLY, bodies.peek().is_none().into(), high, low, 0, 0, 1, 0], body].concat())?;
    }
    Ok(())
}

/// A batch's text, or a call's arguments up to the first that is not text. For `sp_executesql` those are the statement,
/// its declarations and its values.
pub fn texts(kind: u8, message: &[u8]) -> Vec<String> {
    let mut rest = &message[{ message }.get_u32_le() as usize..];
    if kind == BATCH {
        return vec![from_utf16(rest)];
    }
    rest.advance(6);
    let mut texts = Vec::new();
    while rest.has_remaining() {
        let name_length = usize::from(rest.get_u8());
        rest.advance(name_length * 2 + 1);
        if rest.get_u8() != NVARCHAR {
            break;
        }
        let is_chunked = rest.get_u16_le() == u16::MAX;
        rest.advance(if is_chunked { 13 } else { 5 });
        let mut bytes = Vec::new();
        loop {
            let length = if is_chunked { rest.get_u32_le() as usize } else { rest.get_u16_le().into() };
            bytes.extend(rest.copy_to_bytes(length));
            if length == 0 || !is_chunked {
                break;
            }
        }
        texts.push(from_utf16(&bytes));
    }
    texts
}

pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn from_utf16(bytes: &[u8]) -> String {
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect::<Vec<_>>())
}

fn value(text: &str) -> Vec<u8> {
    match text.strip_prefix("0x") {
        Some(digits) => sized(&hex::decode(digits).unwrap()),
        None if text == "NULL" => vec![0xff; 2],
        None => sized(&utf16(text)),
    }
}

/// Bytes after their length.
fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_le_bytes(), bytes].concat()
}

/// ASCII text after its length in characters.
fn counted(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_le_bytes()[..], &utf16(text)].concat()
}
