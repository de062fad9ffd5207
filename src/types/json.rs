//! `json`, which is only checked, and `jsonb`, which is held as the text that PostgreSQL prints.
//!
//! That text has a space after each comma and colon, keys sorted by length and then by bytes, only
//! the last of equal keys, and numbers without an exponent. Numbers never pass through a float.

use std::fmt;

use bigdecimal::BigDecimal;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::error::Result;
use crate::{bail, error, work};

const MAX_DEPTH: usize = 256;

/// The size limit of a `jsonb` value, as in PostgreSQL. A short text can exceed it, because `1e100000` is written out
/// in full.
const MAX_BYTES: usize = 256 << 20;

/// The digits that PostgreSQL's `numeric` allows before and after the point.
const SCALES: std::ops::RangeInclusive<i64> = -131_071..=16_383;

/// Those digits, a sign, a point and an exponent. The time to read a number grows with the square of its length.
const MAX_NUMBER_LENGTH: usize = 147_500;

pub fn check(text: &str) -> Result<()> {
    parse::<&RawValue>(text).map(drop)
}

pub fn write_normal_form(text: &str, out: &mut Vec<u8>) -> Result<()> {
    write_value(parse::<&RawValue>(text)?.get(), 0, out)
}

pub fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|why| {
        error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json").detail(why.to_string())
    })
}

pub fn type_name(json: &str) -> &'static str {
    match json.trim_ascii_start().bytes().next() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

/// The top level of a value. Whatever is nested stays text.
pub enum Node<'a> {
    /// The members in their order, with any repeated keys.
    Object(Vec<(String, &'a str)>),
    Array(Vec<&'a str>),
    Scalar(&'a str),
}

impl<'a> Node<'a> {
    /// The parts can take ten times the room of their text, so the statement's memory is checked at each.
    pub fn of(json: &'a str) -> Result<Self> {
        work::check()?;
        match type_name(json) {
            "object" | "array" => work::catch_stop(|| parse(json))?,
            _ => Ok(Self::Scalar(json.trim_ascii())),
        }
    }
}

impl<'a> Deserialize<'a> for Node<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'a> Visitor<'a> for NodeVisitor {
    type Value = Node<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Node<'a>, M::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            work::check_or_unwind(work::check());
            members.push((key, value.get()));
        }
        Ok(Node::Object(members))
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut sequence: S) -> Result<Node<'a>, S::Error> {
        let mut elements = Vec::new();
        while let Some(element) = sequence.next_element::<&RawValue>()? {
            work::check_or_unwind(work::check());
            elements.push(element.get());
        }
        Ok(Node::Array(elements))
    }
}

fn write_value(text: &str, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    if depth > MAX_DEPTH {
        bail!(STATEMENT_TOO_COMPLEX, "jsonb value is nested more than {MAX_DEPTH} levels deep");
    }
    if out.len() > MAX_BYTES {
        bail!(PROGRAM_LIMIT_EXCEEDED, "jsonb value is larger than {} MB", MAX_BYTES >> 20);
    }
    match Node::of(text)? {
        Node::Object(mut members) => {
            members.reverse();
            members.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
            members.dedup_by(|(a, _), (b, _)| a == b);
            write_list(*b"{}", members, out, |(key, value), out| {
                write_string(&key, out)?;
                out.extend(b": ");
                write_value(value, depth + 1, out)
            })
        }
        Node::Array(elements) => write_list(*b"[]", elements, out, |value, out| write_value(value, depth + 1, out)),
        _ if text.starts_with('"') && text.contains('\\') => write_string(&parse::<String>(text)?, out),
        _ if type_name(text) == "number" && (text.contains(['-', 'e', 'E']) || text.len() > MAX_NUMBER_LENGTH) => {
            write_number(text, out)
        }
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
    let number = (text.len() <= MAX_NUMBER_LENGTH).then(|| text.parse::<BigDecimal>().ok()).flatten();
    let Some(number) = number.filter(|number| SCALES.contains(&number.fractional_digit_count())) else {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format");
    };
    out.extend(number.with_scale(number.fractional_digit_count().max(0)).to_plain_string().as_bytes());
    Ok(())
}
