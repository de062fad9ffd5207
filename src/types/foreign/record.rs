//! The text of a row as a value: `(1,"a b",)`.

use std::borrow::Cow;

use crate::error::Result;
use crate::types::scan::is_space;

pub fn write<'a>(fields: impl IntoIterator<Item = Option<&'a str>>) -> String {
    let is_special = |byte: u8| is_space(byte) || b"(),\"\\".contains(&byte);
    let quoted = |field: Option<&'a str>| match field {
        Some(text) if text.is_empty() || text.bytes().any(is_special) => {
            Cow::from(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\"\"")))
        }
        plain => plain.unwrap_or_default().into(),
    };
    format!("({})", fields.into_iter().map(quoted).collect::<Vec<_>>().join(","))
}

/// The text of each field. A row without fields reads as one NULL.
pub fn read(text: &str) -> Result<Vec<Option<String>>> {
    let inner = text.trim().strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let mut chars = inner.ok_or_else(|| super::invalid("record", text))?.chars().peekable();
    let (mut fields, mut field, mut is_quoted) = (Vec::new(), None::<String>, false);
    while let Some(c) = chars.next() {
        match c {
            ',' if !is_quoted => fields.push(field.take()),
            '\\' => field.get_or_insert_default().extend(chars.next()),
            '"' if !is_quoted || chars.next_if_eq(&'"').is_none() => {
                is_quoted = !is_quoted;
                field.get_or_insert_default();
            }
            _ => field.get_or_insert_default().push(c),
        }
    }
    fields.push(field);
    Ok(fields)
}
