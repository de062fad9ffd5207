//! Putting JSON together, with the spacing that each of PostgreSQL's functions uses.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray};
use datafusion::arrow::datatypes::Field;

use super::read::position;
use super::{Node, as_text, quoted, type_name};
use crate::bail;
use crate::error::Result;
use crate::functions::builtin::{Arg, Call, Implementation, Kernel};
use crate::functions::cast::to_text;
use crate::functions::rows::{AsJson, Int4, Json, Jsonb, List, Many, Maybe, Text, element_type};
use crate::functions::table::{AS_IT_IS, Body, Param, Table};
use crate::functions::{Context, Typed};
use crate::types::{SqlType, Value, Zone};

pub fn define(table: &mut Table) {
    functions! { table;
        fn "json_build_array"() -> Json = "[]";
        fn "json_build_array"(values: Many<AsJson>) -> Json = list(values, ", ");
        fn "json_build_object"() -> Json = "{}";
        try "json_build_object"(items: Many<AsJson>) -> Json = object(&items)?;
        try "json member"(key: Maybe<AsJson>, value: Maybe<AsJson>) -> Text = member(key, value)?;
        fn "json object"(members: List<Text>) -> Json
            = format!("{{ {} }}", Vec::from_iter(members.into_iter().flatten()).join(", "));
        try "||"(a: Jsonb, b: Jsonb) -> Jsonb = merge(a, b)?;
        try "-"(json: Jsonb, key: Text) -> Jsonb = without_keys(json, &[Some(key)])?;
        try "-"(json: Jsonb, keys: List<Text>) -> Jsonb = without_keys(json, &keys)?;
        try "-"(json: Jsonb, index: Int4) -> Jsonb = without_element(json, index)?;
    }
    let converters: [(_, _, Kernel); 3] = [
        ("to_json", AS_IT_IS, |call| to_json(call, ",")),
        ("array_to_json", Param::Array, |call| to_json(call, ",")),
        ("json list", AS_IT_IS, |call| to_json(call, ", ")),
    ];
    for (name, param, kernel) in converters {
        let implementation = Implementation { zoned: true, ..Implementation::new(kernel) };
        table.add(
            name,
            vec![param],
            false,
            Body::Kernel { implementation, returns: Param::Is(SqlType::Json), typing: None },
        );
    }
    table.generic("to_jsonb", 1, |cx, args| binary(cx, "to_json", args));
    table.generic("jsonb_build_array", 0, |cx, args| binary(cx, "json_build_array", args));
    table.variadic("jsonb_build_array", |cx, args| binary(cx, "json_build_array", args));
    table.generic("jsonb_build_object", 0, |cx, args| binary(cx, "json_build_object", args));
    table.variadic("jsonb_build_object", |cx, args| binary(cx, "json_build_object", args));
}

fn binary(cx: &Context, name: &str, args: Vec<Typed>) -> Result<Typed> {
    cx.convert(cx.call(name, args)?, &SqlType::Jsonb)
}

/// The one argument as JSON. `separator` goes between the elements of an array.
fn to_json(call: Call, separator: &str) -> Result<ArrayRef> {
    let [value] = call.operands()?;
    if let Some(arrays) = value.array.as_list_opt::<i32>() {
        let elements = Arg { array: arrays.values(), ty: element_type(value.ty), repeated: false };
        let elements = to_json(Call { args: &[elements], rows: arrays.values().len(), ..call }, ",")?;
        let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
        let texts: ArrayRef =
            Arc::new(ListArray::try_new(field, arrays.offsets().clone(), elements, arrays.nulls().cloned())?);
        let call = Call { args: &[Arg { array: &texts, ..value }], ..call };
        return each_row!(call, (elements: List<Text>) -> Json = list(elements, separator));
    }
    let texts = to_text(call)?;
    each_row!(Call { args: &[Arg { array: &texts, ..value }], ..call }, (text: Text) -> Json = scalar(text, value.ty))
}

fn scalar(text: &str, ty: &SqlType) -> String {
    match ty {
        SqlType::Json | SqlType::Jsonb => text.to_owned(),
        SqlType::Bool => (text == "t").to_string(),
        _ if ty.is_number() && text.ends_with(|c: char| c.is_ascii_digit()) => text.to_owned(),
        SqlType::Timestamp | SqlType::TimestampTz => {
            let (moment, era) = text.strip_suffix(" BC").map_or((text, ""), |moment| (moment, " BC"));
            let whole_hours =
                *ty == SqlType::TimestampTz && moment.bytes().nth_back(2).is_some_and(|sign| b"+-".contains(&sign));
            quoted(&[moment.replacen(' ', "T", 1).as_str(), if whole_hours { ":00" } else { "" }, era].concat())
        }
        _ => quoted(text),
    }
}

fn list(values: Vec<Option<&str>>, separator: &str) -> String {
    format!("[{}]", Vec::from_iter(values.into_iter().map(|value| value.unwrap_or("null"))).join(separator))
}

fn member(key: Option<&str>, value: Option<&str>) -> Result<String> {
    let key = match key.map(|key| (key, type_name(key))) {
        None => bail!(INVALID_PARAMETER_VALUE, "a JSON object's key cannot be null"),
        Some((_, "array" | "object")) => {
            bail!(INVALID_PARAMETER_VALUE, "key value must be scalar, not array, composite, or json")
        }
        Some((key, "string")) => key.to_owned(),
        Some((key, _)) => quoted(key),
    };
    Ok(format!("{key} : {}", value.unwrap_or("null")))
}

fn object(items: &[Option<&str>]) -> Result<String> {
    let (pairs, []) = items.as_chunks::<2>() else {
        bail!(INVALID_PARAMETER_VALUE, "argument list must have even number of elements: keys and values in turn");
    };
    Ok(format!("{{{}}}", pairs.iter().map(|[key, value]| member(*key, *value)).collect::<Result<Vec<_>>>()?.join(", ")))
}

fn into_jsonb(node: Node) -> Result<String> {
    let json = match node {
        Node::Object(members) => {
            format!(
                "{{{}}}",
                Vec::from_iter(members.iter().map(|(key, value)| format!("{}:{value}", quoted(key)))).join(",")
            )
        }
        Node::Array(elements) => format!("[{}]", elements.join(",")),
        Node::Scalar(_) => bail!(INVALID_PARAMETER_VALUE, "cannot delete from scalar"),
    };
    Ok(Value::from_text(&SqlType::Jsonb, &json, Zone::UTC)?.to_text(Zone::UTC).unwrap_or_default())
}

fn merge(a: &str, b: &str) -> Result<String> {
    let elements = |node, whole| if let Node::Array(elements) = node { elements } else { vec![whole] };
    into_jsonb(match (Node::of(a)?, Node::of(b)?) {
        (Node::Object(first), Node::Object(second)) => Node::Object([first, second].concat()),
        (first, second) => Node::Array([elements(first, a), elements(second, b)].concat()),
    })
}

fn without_keys(json: &str, keys: &[Option<&str>]) -> Result<String> {
    let keys: HashSet<&str> = keys.iter().flatten().copied().collect();
    let mut node = Node::of(json)?;
    match &mut node {
        Node::Object(members) => members.retain(|(key, _)| !keys.contains(key.as_str())),
        Node::Array(elements) => elements.retain(|element| {
            type_name(element) != "string"
                || !as_text(element).is_ok_and(|text| text.is_some_and(|text| keys.contains(&*text)))
        }),
        Node::Scalar(_) => {}
    }
    into_jsonb(node)
}

fn without_element(json: &str, index: i32) -> Result<String> {
    let Node::Array(mut elements) = Node::of(json)? else {
        bail!(INVALID_PARAMETER_VALUE, "cannot delete from {} using integer index", type_name(json));
    };
    if let Some(position) = position(index, elements.len()) {
        elements.remove(position);
    }
    into_jsonb(Node::Array(elements))
}
