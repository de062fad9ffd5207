//! Arrays of one dimension, counted from 1: `{1,NULL,"a b"}` and the binary form.

use std::ops::Range;

use super::binary::{Reader, malformed};
use super::scan::{self, Scan};
use super::{Encoder, SqlType};
use crate::error::{Error, Result};
use crate::{bail, error, work};

/// Hands each element's text, or `None` for NULL, to `element`.
pub fn parse(text: &str, mut element: impl FnMut(Option<&str>) -> Result<()>) -> Result<()> {
    let malformed = || error!(INVALID_TEXT_REPRESENTATION, "malformed array literal: \"{text}\"");
    let mut scan = Scan(scan::trim(text));
    if scan.eat(b'[') {
        let (bounds, rest) = scan.0.split_once("]=").ok_or_else(malformed)?;
        if bounds.contains('[') || bounds.split_once(':').is_some_and(|(lower, _)| lower != "1") {
            return Err(unsupported_shape());
        }
        scan = Scan(rest);
    }
    if !scan.eat(b'{') {
        return Err(malformed());
    }
    scan.spaces();
    let mut item = String::new();
    let mut closed = scan.eat(b'}');
    while !closed {
        work::check()?;
        scan.spaces();
        if scan.peek() == Some(b'{') {
            return Err(unsupported_shape());
        }
        let literal = read_item(&mut scan, &mut item).ok_or_else(malformed)?;
        element(Some(item.as_str()).filter(|item| literal || !item.eq_ignore_ascii_case("null")))?;
        scan.spaces();
        closed = scan.eat(b'}');
        if !closed && !scan.eat(b',') {
            return Err(malformed());
        }
    }
    if scan.0.is_empty() { Ok(()) } else { Err(malformed()) }
}

/// Reads one element into `item`, and says whether quotes or a backslash keep it from being NULL.
fn read_item(scan: &mut Scan, item: &mut String) -> Option<bool> {
    item.clear();
    let quoted = scan.eat(b'"');
    let (mut literal, mut kept) = (quoted, 0);
    let mut characters = scan.0.chars();
    loop {
        scan.0 = characters.as_str();
        match characters.next()? {
            '"' if quoted => return scan.eat(b'"').then_some(true),
            '"' | '{' if !quoted => return None,
            ',' | '}' if !quoted => {
                item.truncate(kept);
                return (kept > 0).then_some(literal);
            }
            '\\' => {
                item.push(characters.next()?);
                (literal, kept) = (true, item.len());
            }
            space if u8::try_from(space).is_ok_and(scan::is_space) => item.push(space),
            plain => {
                item.push(plain);
                kept = item.len();
            }
        }
    }
}

/// Hands each element's bytes, or `None` for NULL, to `element`.
pub fn read(bytes: &[u8], ty: &SqlType, mut element: impl FnMut(Option<&[u8]>) -> Result<()>) -> Result<()> {
    let mut reader = Reader(bytes);
    let (dimensions, _has_nulls, oid) = (reader.int()?, reader.int()?, reader.int()? as u32);
    // Every kind of text has the same binary form.
    if let Some(sent) = SqlType::from_postgres(oid, -1).filter(|sent| sent.postgres() != ty.postgres() && !ty.is_text())
    {
        bail!(DATATYPE_MISMATCH, "binary data has array element type {sent} instead of expected {ty}");
    }
    match dimensions {
        ..0 => return Err(malformed()),
        0 => return reader.end(),
        1 => {}
        _ => return Err(unsupported_shape()),
    }
    let (length, lower_bound) = (reader.int()?, reader.int()?);
    if lower_bound != 1 && length > 0 {
        return Err(unsupported_shape());
    }
    for _ in 0..length {
        work::check()?;
        element(reader.value()?)?;
    }
    reader.end()
}

fn unsupported_shape() -> Error {
    error!(FEATURE_NOT_SUPPORTED, "only arrays of one dimension that count from 1 are supported")
        .hint("Cast the array to text where its table is read, as in FROM (SELECT grid::text FROM t) AS t.")
}

pub fn write_text(elements: &Encoder, rows: Range<usize>, out: &mut Vec<u8>) {
    out.push(b'{');
    for row in rows.clone() {
        out.extend((row > rows.start).then_some(b','));
        if elements.is_null(row) {
            out.extend(b"NULL");
        } else {
            let start = out.len();
            elements.write(row, out);
            quote_from(start, out);
        }
    }
    out.push(b'}');
}

/// Quotes the element at the end of `out` if it needs that, by moving its bytes back in place.
fn quote_from(start: usize, out: &mut Vec<u8>) {
    let item = &out[start..];
    let special = |byte: &u8| scan::is_space(*byte) || b"{},\"\\".contains(byte);
    if !item.is_empty() && !item.eq_ignore_ascii_case(b"null") && !item.iter().any(special) {
        return;
    }
    let escaped = |byte: &u8| matches!(byte, b'"' | b'\\');
    let (end, escapes) = (out.len(), item.iter().filter(|byte| escaped(byte)).count());
    out.resize(end + escapes + 2, b'"');
    let mut to = out.len() - 1;
    for from in (start..end).rev() {
        to -= 1;
        out[to] = out[from];
        if escaped(&out[to]) {
            to -= 1;
            out[to] = b'\\';
        }
    }
    out[start] = b'"';
}

pub fn write_binary(elements: &Encoder, oid: u32, rows: Range<usize>, out: &mut Vec<u8>) {
    let has_nulls = rows.clone().any(|row| elements.is_null(row));
    let header = [(!rows.is_empty()).into(), has_nulls.into(), oid, rows.len() as u32, 1];
    for field in &header[..if rows.is_empty() { 3 } else { 5 }] {
        out.extend(field.to_be_bytes());
    }
    rows.for_each(|row| elements.write_with_length(row, out));
}
