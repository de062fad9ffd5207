//! `bytea` and `uuid` as text.

use super::scan::{self, invalid};
use crate::error;
use crate::error::Result;

/// Appends the bytes that `\x00ff` or the older `a\000\\` stand for.
pub fn parse_bytea(text: &str, out: &mut Vec<u8>) -> Result<()> {
    match text.strip_prefix("\\x") {
        Some(digits) => parse_hex(digits, out),
        None => parse_escaped(text.as_bytes(), out),
    }
}

fn parse_hex(text: &str, out: &mut Vec<u8>) -> Result<()> {
    let value = |digit: char| {
        digit.to_digit(16).ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "invalid hexadecimal digit: \"{digit}\""))
    };
    let mut digits = text.chars();
    while let Some(high) = digits.find(|digit| !u8::try_from(*digit).is_ok_and(scan::is_space)) {
        let high = value(high)?;
        let odd = || error!(INVALID_PARAMETER_VALUE, "invalid hexadecimal data: odd number of digits");
        out.push((high << 4 | value(digits.next().ok_or_else(odd)?)?) as u8);
    }
    Ok(())
}

fn parse_escaped(mut text: &[u8], out: &mut Vec<u8>) -> Result<()> {
    loop {
        let byte;
        (byte, text) = match text {
            [] => return Ok(()),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [b'\\', ..] => return Err(error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type bytea")),
            [plain, rest @ ..] => (*plain, rest),
        };
        out.push(byte);
    }
}

pub fn write_bytea(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(b"\\x");
    let start = out.len();
    out.resize(start + bytes.len() * 2, 0);
    // The only error is a slice of the wrong length.
    let _ = hex::encode_to_slice(bytes, &mut out[start..]);
}

/// Parses a UUID. PostgreSQL accepts braces, and a hyphen after any group of four digits.
pub fn parse_uuid(text: &str) -> Result<[u8; 16]> {
    let mut rest = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(text).as_bytes();
    let mut uuid = [0; 16];
    for (index, pair) in uuid.chunks_mut(2).enumerate() {
        if index > 0 {
            rest = rest.strip_prefix(b"-").unwrap_or(rest);
        }
        rest.split_off(..4)
            .and_then(|group| hex::decode_to_slice(group, pair).ok())
            .ok_or_else(|| invalid("uuid", text))?;
    }
    if rest.is_empty() { Ok(uuid) } else { Err(invalid("uuid", text)) }
}

pub fn write_uuid(bytes: &[u8], out: &mut Vec<u8>) {
    let uuid = uuid::Uuid::from_slice(bytes).unwrap_or_default();
    out.extend(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes());
}
