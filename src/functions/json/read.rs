//! Taking JSON apart: fields, elements and paths.

use super::{Node, as_text, type_name};
use crate::bail;
use crate::error::Result;
use crate::functions::Typed;
use crate::functions::rows::Bool;
use crate::functions::rows::{Int4, Json, Jsonb, List, Many, Maybe, Text};
use crate::functions::table::Table;
use crate::functions::table::like_first;
use crate::types::{Column, Foreign, SqlType, record};

macro_rules! define_both {
    ($table:ident, $ty:ident, $typeof:literal, $length:literal, $path:literal, $path_text:literal) => {
        functions! { $table;
            try "->"(json: $ty, key: Text) -> Maybe<$ty> = field(json, key)?;
            try "->"(json: $ty, index: Int4) -> Maybe<$ty> = element(json, index)?;
            try "->>"(json: $ty, key: Text) -> Maybe<Text> = text_of(field(json, key)?)?;
            try "->>"(json: $ty, index: Int4) -> Maybe<Text> = text_of(element(json, index)?)?;
            try "#>"(json: $ty, steps: List<Text>) -> Maybe<$ty> = follow(json, &steps)?;
            try "#>>"(json: $ty, steps: List<Text>) -> Maybe<Text> = text_of(follow(json, &steps)?)?;
            try $path(json: $ty, steps: Many<Text>) -> Maybe<$ty> = follow(json, &steps)?;
            try $path_text(json: $ty, steps: Many<Text>) -> Maybe<Text> = text_of(follow(json, &steps)?)?;
            fn $typeof(json: $ty) -> Text = type_name(json);
            try $length(json: $ty) -> Int4 = elements(json)?.len() as i32;
        }
    };
}

pub fn define(table: &mut Table) {
    functions! { table;
        try "json cell"(json: Json, key: Text, is_json: Bool, is_array: Bool) -> Maybe<Text> = cell(json, key, is_json, is_array)?;
    }
    define_both!(table, Json, "json_typeof", "json_array_length", "json_extract_path", "json_extract_path_text");
    define_both!(table, Jsonb, "jsonb_typeof", "jsonb_array_length", "jsonb_extract_path", "jsonb_extract_path_text");
}

pub fn define_sets(table: &mut Table) {
    functions! { table;
        try "json_array_elements"(json: Json) -> List<Json> = elements(json)?;
        try "jsonb_array_elements"(json: Jsonb) -> List<Jsonb> = elements(json)?;
        try "json_array_elements_text"(json: Json) -> List<Text> = texts(json)?;
        try "jsonb_array_elements_text"(json: Jsonb) -> List<Text> = texts(json)?;
        try "json_each"(json: Json) -> List<Text> where pairs_of_json = pairs(json, |value| Ok(Some(value.into())))?;
        try "jsonb_each"(json: Jsonb) -> List<Text> where pairs_of_json = pairs(json, |value| Ok(Some(value.into())))?;
        try "json_each_text"(json: Json) -> List<Text> where pairs_of_text = pairs(json, as_text)?;
        try "jsonb_each_text"(json: Jsonb) -> List<Text> where pairs_of_text = pairs(json, as_text)?;
        try "json_object_keys"(json: Json) -> List<Text> = keys(json)?;
        try "jsonb_object_keys"(json: Jsonb) -> List<Text> = keys(json)?;
    }
}

/// The value of an object's key. Of repeated keys, the last counts.
fn field<'a>(json: &'a str, key: &str) -> Result<Option<&'a str>> {
    let Node::Object(members) = Node::of(json)? else { return Ok(None) };
    Ok(members.into_iter().rfind(|(name, _)| name == key).map(|(_, value)| value))
}

/// The position that an array index means. It counts from 0, or from the end if negative.
pub fn position(index: i32, length: usize) -> Option<usize> {
    let position = if index < 0 { length.checked_sub(index.unsigned_abs() as usize)? } else { index as usize };
    (position < length).then_some(position)
}

fn element(json: &str, index: i32) -> Result<Option<&str>> {
    let Node::Array(elements) = Node::of(json)? else { return Ok(None) };
    Ok(position(index, elements.len()).map(|position| elements[position]))
}

fn follow<'a>(mut json: &'a str, steps: &[Option<&str>]) -> Result<Option<&'a str>> {
    for step in steps {
        let Some(step) = step else { return Ok(None) };
        let next = match step.parse() {
            Ok(index) if type_name(json) == "array" => element(json, index)?,
            _ => field(json, step)?,
        };
        let Some(next) = next else { return Ok(None) };
        json = next;
    }
    Ok(Some(json))
}

fn text_of(json: Option<&str>) -> Result<Option<String>> {
    json.map_or(Ok(None), as_text)
}

fn elements(json: &str) -> Result<Vec<Option<&str>>> {
    match Node::of(json)? {
        Node::Array(elements) => Ok(elements.into_iter().map(Some).collect()),
        _ => bail!(INVALID_PARAMETER_VALUE, "expected a JSON array, but the value is of type {}", type_name(json)),
    }
}

fn texts(json: &str) -> Result<Vec<Option<String>>> {
    elements(json)?.into_iter().map(text_of).collect()
}

fn keys(json: &str) -> Result<Vec<Option<String>>> {
    Ok(members(json)?.into_iter().map(|(key, _)| Some(key)).collect())
}

fn pairs_of(value: SqlType) -> SqlType {
    SqlType::Array(Box::new(
        Foreign::Record(vec![Column::new("key", SqlType::Text), Column::new("value", value)]).into(),
    ))
}

fn pairs_of_json(args: &[Typed]) -> SqlType {
    pairs_of(like_first(args))
}

fn pairs_of_text(_: &[Typed]) -> SqlType {
    pairs_of(SqlType::Text)
}

fn members(json: &str) -> Result<Vec<(String, &str)>> {
    match Node::of(json)? {
        Node::Object(members) => Ok(members),
        _ => bail!(INVALID_PARAMETER_VALUE, "expected a JSON object, but the value is of type {}", type_name(json)),
    }
}

/// Each member as a row of its key and its value.
fn pairs(json: &str, convert: fn(&str) -> Result<Option<String>>) -> Result<Vec<Option<String>>> {
    members(json)?
        .into_iter()
        .map(|(key, value)| Ok(Some(record::write([Some(&*key), convert(value)?.as_deref()]))))
        .collect()
}

/// A member as the input text of a column, which may be of JSON, an array, or an array of JSON.
fn cell(json: &str, key: &str, is_json: bool, is_array: bool) -> Result<Option<String>> {
    let Some((_, value)) = members(json)?.into_iter().rfind(|(name, _)| name == key) else { return Ok(None) };
    let text =
        |value: &str| if is_json && type_name(value) != "null" { Ok(Some(value.to_owned())) } else { as_text(value) };
    if !is_array {
        return text(value);
    }
    let Node::Array(elements) = Node::of(value)? else { return as_text(value) };
    if elements.iter().any(|element| type_name(element) == "array") {
        bail!(FEATURE_NOT_SUPPORTED, "arrays of more than one dimension are not supported");
    }
    let item = |text: String| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let items = elements.into_iter().map(|element| Ok(text(element)?.map_or("NULL".into(), item)));
    Ok(Some(format!("{{{}}}", items.collect::<Result<Vec<_>>>()?.join(","))))
}
