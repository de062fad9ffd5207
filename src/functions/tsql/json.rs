//! T-SQL's JSON functions. They work on text, and keep each value as it was written.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::functions::rows::{Bool, Int4, List, Maybe, Text};
use crate::functions::table::Table;
use crate::{bail, error};

/// The longest value that `JSON_VALUE` returns.
const MAX_SCALAR: usize = 4_000;

pub fn define(table: &mut Table) {
    functions! { table;
        fn "is json"(json: Text) -> Int4 = i32::from(document(json).is_ok());
        try "json scalar"(json: Text, path: Text) -> Maybe<Text> = Path::parse(path)?.scalar(document(json)?)?;
        try "json fragment"(json: Text, path: Text) -> Maybe<Text> = Path::parse(path)?.fragment(document(json)?)?;
        try "json has path"(json: Text, path: Text) -> Int4 = i32::from(Path::parse(path)?.walk(document(json)?).is_some());
        try "json modified"(json: Text, path: Text, value: Maybe<Text>, is_text: Bool) -> Text
            = Path::parse(path)?.modified(json, value.map(|value| if is_text { quoted(value) } else { value.into() }))?;
        fn "json escaped"(text: Text) -> Text = { let quoted = quoted(text); quoted[1..quoted.len() - 1].to_owned() };
        // These three take a value that `OPENJSON` has found.
        fn "json text"(value: Text) -> Maybe<Text> = text_of(value);
        fn "json type"(value: Text) -> Int4 = type_of(value);
        try "json column"(value: Text, path: Text, as_json: Bool) -> Maybe<Text> = match Path::parse(path)? {
            path if as_json => path.fragment(value)?.map(String::from),
            path => path.find(value)?.filter(|found| !is_container(found)).and_then(text_of),
        };
    }
}

/// The rows of `OPENJSON`.
pub fn define_sets(table: &mut Table) {
    functions! { table;
        try "json keys"(json: Text, path: Text) -> List<Text> = opened(json, path, false, |(key, _)| key)?;
        try "json values"(json: Text, path: Text) -> List<Text> = opened(json, path, false, |(_, value)| value)?;
        try "json records"(json: Text, path: Text) -> List<Text> = opened(json, path, true, |(_, value)| value)?;
    }
}

/// A key, or an element's position, with its value.
type Entry<'a> = (String, &'a str);

/// With `are_records`, an object is one row, and not a row for each member.
fn opened<'a, T>(json: &'a str, path: &str, are_records: bool, part: fn(Entry<'a>) -> T) -> Result<Vec<Option<T>>> {
    let entries = match Path::parse(path)?.fragment(document(json)?)? {
        Some(object) if are_records && object.starts_with('{') => vec![(String::new(), object)],
        found => found.map(entries).unwrap_or_default(),
    };
    Ok(entries.into_iter().map(|entry| Some(part(entry))).collect())
}

fn document(json: &str) -> Result<&str> {
    let value = serde_json::from_str::<&RawValue>(json).map(RawValue::get).ok().filter(|value| is_container(value));
    value.ok_or_else(|| error!(INVALID_JSON_TEXT, "JSON text is not properly formatted"))
}

fn is_container(value: &str) -> bool {
    value.starts_with(['{', '['])
}

fn text_of(value: &str) -> Option<String> {
    let unquoted =
        || serde_json::from_str::<String>(value).map_or_else(|_| value.into(), |text| text.replace('\0', "\u{fffd}"));
    (value != "null").then(unquoted)
}

fn type_of(value: &str) -> i32 {
    match value.bytes().next() {
        Some(b'n') => 0,
        Some(b'"') => 1,
        Some(b't' | b'f') => 3,
        Some(b'[') => 4,
        Some(b'{') => 5,
        _ => 2,
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('/', "\\/")
}

/// The members of an object in their order, or the elements of an array. Each value is a part of `container`.
fn entries(container: &str) -> Vec<Entry<'_>> {
    struct Members<'a>(Vec<Entry<'a>>);

    impl<'a> Visitor<'a> for Members<'a> {
        type Value = Self;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
            while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
                self.0.push((key, value.get()));
            }
            Ok(self)
        }
    }

    impl<'a> Deserialize<'a> for Members<'a> {
        fn deserialize<D: Deserializer<'a>>(source: D) -> Result<Self, D::Error> {
            source.deserialize_map(Self(Vec::new()))
        }
    }

    if container.starts_with('{') {
        return serde_json::from_str::<Members>(container).map(|members| members.0).unwrap_or_default();
    }
    let elements = serde_json::from_str::<Vec<&RawValue>>(container).unwrap_or_default();
    elements.into_iter().enumerate().map(|(position, value)| (position.to_string(), value.get())).collect()
}

/// As in `append strict $.tags[0]."first name"`.
struct Path {
    appends: bool,
    is_strict: bool,
    /// Each a key or a position, with the bracket that its container opens with.
    steps: Vec<(char, String)>,
}

impl Path {
    fn parse(text: &str) -> Result<Self> {
        let invalid = || error!(INVALID_PARAMETER_VALUE, "JSON path \"{text}\" is not properly formatted");
        let (words, mut rest) = text.trim().split_once('$').ok_or_else(invalid)?;
        let words: Vec<&str> = words.split_whitespace().collect();
        if !matches!(words.strip_prefix(&["append"]).unwrap_or(&words), [] | ["lax" | "strict"]) {
            return Err(invalid());
        }
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let (opening, (step, after)) = if let Some(inside) = rest.strip_prefix('[') {
                ('[', inside.split_once(']').filter(|(digits, _)| digits.parse::<u32>().is_ok()).ok_or_else(invalid)?)
            } else if let Some(inside) = rest.strip_prefix(".\"") {
                ('{', inside.split_once('"').ok_or_else(invalid)?)
            } else {
                let key = rest.strip_prefix('.').ok_or_else(invalid)?;
                let end = key.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(key.len());
                ('{', Some(key.split_at(end)).filter(|_| end > 0).ok_or_else(invalid)?)
            };
            steps.push((opening, step.to_owned()));
            rest = after;
        }
        Ok(Self { appends: words.contains(&"append"), is_strict: words.contains(&"strict"), steps })
    }

    fn walk<'a>(&self, value: &'a str) -> Option<&'a str> {
        walk(&self.steps, value)
    }

    /// What is missing is NULL, unless the path is strict.
    fn lacking<T>(&self, found: Option<T>) -> Result<Option<T>> {
        if found.is_none() && self.is_strict { Err(missing()) } else { Ok(found) }
    }

    fn find<'a>(&self, value: &'a str) -> Result<Option<&'a str>> {
        self.lacking(self.walk(value))
    }

    fn scalar(&self, value: &str) -> Result<Option<String>> {
        let found = self.walk(value).filter(|found| !is_container(found)).map(text_of);
        Ok(self
            .lacking(found.filter(|text| text.as_ref().is_none_or(|it| it.chars().count() <= MAX_SCALAR)))?
            .flatten())
    }

    fn fragment<'a>(&self, value: &'a str) -> Result<Option<&'a str>> {
        self.lacking(self.walk(value).filter(|found| is_container(found)))
    }

    /// `JSON_MODIFY`. Without a value, a lax path takes a member away.
    fn modified(&self, json: &str, value: Option<String>) -> Result<String> {
        let (opening, key, parents) = match self.steps.split_last() {
            Some(((opening, key), parents)) => (*opening, key.as_str(), parents),
            None if self.appends => ('[', "", &[][..]),
            None => bail!(INVALID_PARAMETER_VALUE, "JSON_MODIFY cannot replace the whole text"),
        };
        let span = |part: &str| {
            let start = part.as_ptr().addr() - json.as_ptr().addr();
            start..start + part.len()
        };
        let spliced =
            |range: std::ops::Range<usize>, new: &str| [&json[..range.start], new, &json[range.end..]].concat();
        let added_to = |container: &str, new: &str| {
            let (end, comma) = (span(container).end - 1, if entries(container).is_empty() { "" } else { "," });
            spliced(end..end, &format!("{comma}{new}"))
        };
        let (root, new) = (document(json)?, value.as_deref().unwrap_or("null"));
        let object = walk(parents, root).filter(|parent| opening == '{' && parent.starts_with('{'));
        Ok(match (self.find(root)?, object) {
            (Some(array), _) if self.appends && array.starts_with('[') => added_to(array, new),
            (Some(_), _) if self.appends => self.lacking(None)?.unwrap_or(json.into()),
            (Some(old), Some(object)) if value.is_none() && !self.is_strict => {
                let ends: Vec<usize> = entries(object).iter().map(|(_, value)| span(value).end).collect();
                match ends.iter().rfind(|end| **end < span(old).end) {
                    Some(before) => spliced(*before..span(old).end, ""),
                    None => {
                        let comma = json[span(old).end..].find(',').filter(|_| ends.len() > 1);
                        spliced(span(object).start + 1..span(old).end + comma.map_or(0, |at| at + 1), "")
                    }
                }
            }
            (Some(old), _) => spliced(span(old), new),
            (None, Some(object)) if self.appends => added_to(object, &format!("{}:[{new}]", quoted(key))),
            (None, Some(object)) if value.is_some() => added_to(object, &format!("{}:{new}", quoted(key))),
            (None, _) => json.into(),
        })
    }
}

fn walk<'a>(steps: &[(char, String)], value: &'a str) -> Option<&'a str> {
    steps.iter().try_fold(value, |value, (opening, step)| {
        let entries = if value.starts_with(*opening) { entries(value) } else { Vec::new() };
        entries.into_iter().find(|(key, _)| key == step).map(|(_, inner)| inner)
    })
}

fn missing() -> Error {
    error!(NO_SQL_JSON_ITEM, "the JSON text has no such value at the path")
}
