//! JSON. Both types are held as text, and a value is taken apart only as deep as a function needs.
//!
//! A part of a `jsonb` is already in its normal form. What is put together here is made as `json`,
//! and a cast to `jsonb` normalises it.

mod build;
mod compare;
mod read;

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

pub use read::define_sets;

use super::table::Table;
use crate::error;
use crate::error::Result;

pub fn define(table: &mut Table) {
    build::define(table);
    compare::define(table);
    read::define(table);
}

/// The top level of a value. Whatever is nested stays text.
enum Node<'a> {
    Object(Vec<(String, &'a str)>),
    Array(Vec<&'a str>),
    Scalar(&'a str),
}

impl<'a> Node<'a> {
    fn of(json: &'a str) -> Result<Self> {
        Ok(match type_name(json) {
            "object" => Self::Object(parse::<Members>(json)?.0),
            "array" => Self::Array(parse::<Vec<&RawValue>>(json)?.into_iter().map(RawValue::get).collect()),
            _ => Self::Scalar(json.trim_ascii()),
        })
    }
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

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|why| error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json: {why}"))
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A value as `->>` gives it: a string without its quotes, and NULL for `null`.
fn as_text(json: &str) -> Result<Option<String>> {
    match type_name(json) {
        "null" => Ok(None),
        "string" => match parse::<String>(json)? {
            text if text.contains('\0') => Err(error!(UNTRANSLATABLE_CHARACTER, "\\u0000 cannot be converted to text")),
            text => Ok(Some(text)),
        },
        _ => Ok(Some(json.trim_ascii().to_owned())),
    }
}

/// An object's members in their order, with any repeated keys.
struct Members<'a>(Vec<(String, &'a str)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            self.0.push((key, value.get()));
        }
        Ok(self)
    }
}
