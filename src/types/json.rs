//! `json`, which is only checked, and `jsonb`, which is held as the text that PostgreSQL prints.
//!
//! That text has a space after each comma and colon, keys sorted by length and then by bytes, only
//! the last of equal keys, and numbers without an exponent. Numbers never pass through a float.

use std::collections::BTreeMap;

use bigdecimal::BigDecimal;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::error::Result;
use crate::{bail, error};

const MAX_DEPTH: usize = 256;

/// The size limit of a `jsonb` value, as in PostgreSQL. A short text can exceed it, because `1e100000` is written out
/// in full.
const MAX_BYTES: usize = 256 << 20;

/// The digits that PostgreSQL's `numeric` allows before and after the point.
const SCALES: std::ops::RangeInclusive<i64> = -131_071..=16_383;

pub fn check(text: &str) -> Result<()> {
    parse::<&RawValue>(text).map(drop)
}

pub fn write_normal_form(text: &str, out: &mut Vec<u8>) -> Result<()> {
    write_value(parse(text)?, 0, out)
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|why| {
        error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json").detail(why.to_string())
    })
}

fn write_value(value: &RawValue, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    if depth > MAX_DEPTH {
        bail!(STATEMENT_TOO_COMPLEX, "jsonb value is nested more than {MAX_DEPTH} levels deep");
    }
    if out.len() > MAX_BYTES {
        bail!(PROGRAM_LIMIT_EXCEEDED, "jsonb value is larger than {} MB", MAX_BYTES >> 20);
    }
    let text = value.get();
    match text.bytes().next() {
        Some(b'{') => {
            let mut members = Vec::from_iter(parse::<BTreeMap<String, &RawValue>>(text)?);
            members.sort_by_key(|(key, _)| key.len());
            write_list(*b"{}", members, out, |(key, value), out| {
                write_string(&key, out)?;
                out.extend(b": ");
                write_value(value, depth + 1, out)
            })
        }
        Some(b'[') => write_list(*b"[]", parse(text)?, out, |value, out| write_value(value, depth + 1, out)),
        Some(b'"') if text.contains('\\') => write_string(&parse::<String>(text)?, out),
        Some(first @ (b'-' | b'0'..=b'9')) if first == b'-' || text.contains(['e', 'E']) => write_number(text, out),
        _ => {
            out.extend(text.as_bytes());
            Ok(())
        }
    }
}

fn write_list<T>(
    [open, close]: [u8; 2],
    items: Vec<T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.extend(b", ");
        }
        write(item, out)?;
    }
    out.push(close);
    Ok(())
}

fn write_string(text: &str, out: &mut Vec<u8>) -> Result<()> {
    if text.contains('\0') {
        return Err(error!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence")
            .detail("\\u0000 cannot be converted to text."));
    }
    Ok(serde_json::to_writer(out, text).map_err(std::io::Error::from)?)
}

fn write_number(text: &str, out: &mut Vec<u8>) -> Result<()> {
    let Some(number) = text.parse::<BigDecimal>().ok().filter(|n| SCALES.contains(&n.fractional_digit_count())) else {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format");
    };
    out.extend(number.with_scale(number.fractional_digit_count().max(0)).to_plain_string().as_bytes());
    Ok(())
}
