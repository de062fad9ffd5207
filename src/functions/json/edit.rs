//! Changing a JSON value at a path, and printing one in another form.

use super::build::{into_jsonb, unnormalized};
use super::read::position;
use super::{Node, quoted, type_name};
use crate::error::Result;
use crate::functions::rows::{Bool, Json, Jsonb, List, Maybe, Text, check_batch};
use crate::functions::table::Table;
use crate::{bail, error};

/// As deep as a `jsonb` may be.
const MAX_DEPTH: usize = 256;

pub fn define(table: &mut Table) {
    functions! { table;
        try "jsonb_set"(json: Jsonb, path: List<Text>, new: Jsonb) -> Jsonb = edit(json, &path, Edit::Set(new, true))?;
        try "jsonb_set"(json: Jsonb, path: List<Text>, new: Jsonb, creates: Bool) -> Jsonb = edit(json, &path, Edit::Set(new, creates))?;
        try "jsonb_set_lax"(json: Jsonb, path: List<Text>, new: Maybe<Jsonb>) -> Jsonb = set_lax(json, &path, new, true, "use_json_null")?;
        try "jsonb_set_lax"(json: Jsonb, path: List<Text>, new: Maybe<Jsonb>, creates: Bool) -> Jsonb =
            set_lax(json, &path, new, creates, "use_json_null")?;
        try "jsonb_set_lax"(json: Jsonb, path: List<Text>, new: Maybe<Jsonb>, creates: Bool, if_null: Maybe<Text>) -> Jsonb =
            set_lax(json, &path, new, creates, if_null.unwrap_or_default())?;
        try "jsonb_insert"(json: Jsonb, path: List<Text>, new: Jsonb) -> Jsonb = edit(json, &path, Edit::Insert(new, false))?;
        try "jsonb_insert"(json: Jsonb, path: List<Text>, new: Jsonb, after: Bool) -> Jsonb = edit(json, &path, Edit::Insert(new, after))?;
        try "#-"(json: Jsonb, path: List<Text>) -> Jsonb = edit(json, &path, Edit::Delete)?;
        try "json_strip_nulls"(json: Json) -> Json = without_nulls(json, 0)?;
        try "jsonb_pretty"(json: Jsonb) -> Text = pretty(json, 0)?;
    }
    table.alias("jsonb_delete_path", "#-");
    table.rewrite("jsonb_strip_nulls", &[crate::types::SqlType::Jsonb], |cx, args| {
        let json = args.into_iter().map(|arg| cx.convert(arg, &crate::types::SqlType::Json)).collect::<Result<_>>()?;
        super::build::binary(cx, "json_strip_nulls", json)
    });
}

#[derive(Clone, Copy)]
enum Edit<'a> {
    /// The new value, and whether it is added if the last step finds nothing.
    Set(&'a str, bool),
    /// The new value, and whether it goes after the element that is found.
    Insert(&'a str, bool),
    Delete,
}

fn set_lax(json: &str, path: &[Option<&str>], new: Option<&str>, creates: bool, if_null: &str) -> Result<String> {
    match (new, if_null) {
        (Some(_), _) | (_, "use_json_null") => edit(json, path, Edit::Set(new.unwrap_or("null"), creates)),
        (_, "delete_key") => edit(json, path, Edit::Delete),
        (_, "return_target") => Ok(json.into()),
        (_, "raise_exception") => bail!(NULL_VALUE_NOT_ALLOWED, "JSON value must not be null"),
        _ => bail!(
            INVALID_PARAMETER_VALUE,
            "null_value_treatment must be delete_key, return_target, use_json_null or raise_exception"
        ),
    }
}

fn edit(json: &str, path: &[Option<&str>], change: Edit) -> Result<String> {
    if !matches!(type_name(json), "object" | "array") {
        bail!(INVALID_PARAMETER_VALUE, "cannot follow a path in a scalar");
    }
    into_jsonb(Node::of(&edited(json, path, change)?)?)
}

fn edited(json: &str, path: &[Option<&str>], change: Edit) -> Result<String> {
    let Some((step, rest)) = path.split_first() else { return Ok(json.into()) };
    let step = step.ok_or_else(|| error!(NULL_VALUE_NOT_ALLOWED, "a path element is null"))?;
    let (mut node, inner) = (Node::of(json)?, &mut String::new());
    match &mut node {
        Node::Object(members) => match (members.iter().position(|(key, _)| key == step), change) {
            (Some(at), _) if !rest.is_empty() => {
                *inner = edited(members[at].1, rest, change)?;
                members[at].1 = inner;
            }
            (Some(at), Edit::Set(new, _)) => members[at].1 = new,
            (Some(at), Edit::Delete) => drop(members.remove(at)),
            (Some(_), Edit::Insert(..)) => bail!(INVALID_PARAMETER_VALUE, "cannot replace existing key"),
            (None, Edit::Set(new, true) | Edit::Insert(new, _)) if rest.is_empty() => members.push((step.into(), new)),
            (None, _) => {}
        },
        Node::Array(elements) => {
            let index = step
                .trim_start()
                .parse()
                .map_err(|_| error!(INVALID_TEXT_REPRESENTATION, "path element is not an integer: \"{step}\""))?;
            match (position(index, elements.len()), change) {
                (Some(at), _) if !rest.is_empty() => {
                    *inner = edited(elements[at], rest, change)?;
                    elements[at] = inner;
                }
                (Some(at), Edit::Set(new, _)) => elements[at] = new,
                (Some(at), Edit::Delete) => _ = elements.remove(at),
                (Some(at), Edit::Insert(new, after)) => elements.insert(at + usize::from(after), new),
                (None, Edit::Set(new, true) | Edit::Insert(new, _)) if rest.is_empty() => {
                    elements.insert(if index < 0 { 0 } else { elements.len() }, new)
                }
                (None, _) => {}
            }
        }
        Node::Scalar(_) => {}
    }
    Ok(unnormalized(node))
}

fn without_nulls(json: &str, depth: usize) -> Result<String> {
    if depth > MAX_DEPTH {
        bail!(STATEMENT_TOO_COMPLEX, "JSON value is nested more than {MAX_DEPTH} levels deep");
    }
    let (brackets, items): (_, Result<Vec<_>>) = match Node::of(json)? {
        Node::Object(members) => {
            let kept = members.into_iter().filter(|(_, value)| type_name(value) != "null");
            (
                ['{', '}'],
                kept.map(|(key, value)| Ok(format!("{}:{}", quoted(&key), without_nulls(value, depth + 1)?))).collect(),
            )
        }
        Node::Array(elements) => {
            (['[', ']'], elements.into_iter().map(|value| without_nulls(value, depth + 1)).collect())
        }
        Node::Scalar(text) => return Ok(text.into()),
    };
    Ok(format!("{}{}{}", brackets[0], items?.join(","), brackets[1]))
}

fn pretty(json: &str, depth: usize) -> Result<String> {
    let ([open, close], items): (_, Vec<_>) = match Node::of(json)? {
        Node::Object(members) => {
            (['{', '}'], members.into_iter().map(|(key, value)| (quoted(&key) + ": ", value)).collect())
        }
        Node::Array(elements) => (['[', ']'], elements.into_iter().map(|value| (String::new(), value)).collect()),
        Node::Scalar(text) => return Ok(text.into()),
    };
    let margin = "    ".repeat(depth);
    check_batch(items.len() * margin.len())?;
    let lines = items.into_iter().map(|(key, value)| Ok(format!("\n{margin}    {key}{}", pretty(value, depth + 1)?)));
    Ok(format!("{open}{}\n{margin}{close}", lines.collect::<Result<Vec<_>>>()?.join(",")))
}
