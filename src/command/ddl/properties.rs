//! Comments and extended properties, which are comments with names.

use super::alter_table::table_of_index;
use super::relations::owned;
use crate::bail;
use crate::catalog::{Editor, Object, Relation};
use crate::command::Context;
use crate::error;
use crate::error::Result;
use crate::query::Caller;
use crate::sql::{Commented, Kind};
use crate::sql::{Name, Part, Property, QualifiedName, Verb};
use crate::storage::find_column;
use crate::txn::Transaction;
use std::sync::Arc;

const MAX_VALUE_BYTES: usize = 100_000;
const MAX_PROPERTIES: usize = 10_000;

pub fn set(
    editor: &mut Editor,
    caller: &Caller,
    schema: &Name,
    relation: Option<&Name>,
    verb: Verb,
    property: &Property,
) -> Result<()> {
    let Some(name) = relation else {
        let name = editor.get_schema(schema)?.to_owned();
        editor.rights(&caller.user).require_owner(&Object::Schema(name.clone()))?;
        let mut schema = editor.schemas[&name].clone();
        change(&mut schema.properties, verb, property.clone())?;
        editor.put_schema(&name, schema);
        return Ok(());
    };
    let mut relation = Relation::clone(&*owned(
        caller,
        &QualifiedName { database: None, schema: Some(schema.clone()), name: name.clone() },
    )?);
    let mut property = property.clone();
    if let Some(Part::Column(name)) = &mut property.part {
        *name = relation.columns[find_column(&relation.label(), &Name::plain(&*name), &relation.columns)?].name.clone();
    }
    change(&mut relation.properties, verb, property)?;
    editor.put_relation(relation);
    Ok(())
}

/// `COMMENT ON`. An empty text takes the comment away.
pub async fn comment(txn: &mut Transaction, cx: &Context, on: &Commented, text: &str) -> Result<()> {
    let caller = cx.caller(txn)?;
    let put = |all: &mut Vec<Property>, part: Option<Part>| {
        all.retain(|old| old.part != part || !old.is_comment());
        let comment = Property { part, name: Property::COMMENT.into(), value: Some(text.into()) };
        if text.is_empty() { Ok(()) } else { change(all, Verb::Create, comment) }
    };
    let part_of = |table: Arc<Relation>, name: &Name| {
        let found = table.part_names().find(|own| name.matches(own)).map(|own| Part::of_named(own));
        let part = found.ok_or_else(|| error!(UNDEFINED_OBJECT, "{} has no constraint \"{name}\"", table.label()))?;
        Result::<_>::Ok((table, Some(part)))
    };
    let (relation, part) = match on {
        Commented::Schema(name) => {
            let edit = |editor: &mut Editor| {
                let name = editor.get_schema(name)?.to_owned();
                editor.rights(&cx.user).require_owner(&Object::Schema(name.clone()))?;
                let mut schema = editor.schemas[&name].clone();
                put(&mut schema.properties, None).map(|()| editor.put_schema(&name, schema))
            };
            return txn.define(edit).await;
        }
        Commented::Relation(kind, name) => {
            let relation = owned(&caller, name)?;
            // The catalogs list these as tables.
            if *kind != Kind::Table || !matches!(relation.bare_kind(), Kind::Cache | Kind::Foreign) {
                relation.expect_kind(*kind)?;
            }
            (relation, None)
        }
        Commented::Column(table, name) => {
            let table = owned(&caller, table)?;
            let name = table.columns[find_column(&table.label(), name, &table.columns)?].name.clone();
            (table, Some(Part::Column(name)))
        }
        Commented::Constraint(table, name) => part_of(owned(&caller, table)?, name)?,
        Commented::Index(index) => match table_of_index(cx, &caller, index, false)? {
            Some(table) => part_of(owned(&caller, &table)?, &index.name)?,
            None => return Ok(()),
        },
    };
    let mut relation = Relation::clone(&relation);
    put(&mut relation.properties, part)?;
    txn.redefine(relation).await
}

fn change(all: &mut Vec<Property>, verb: Verb, property: Property) -> Result<()> {
    let size = property.name.len() + property.value.as_ref().map_or(0, String::len);
    if size > MAX_VALUE_BYTES || all.len() >= MAX_PROPERTIES && verb == Verb::Create {
        bail!(
            PROGRAM_LIMIT_EXCEEDED,
            "an object has at most {MAX_PROPERTIES} properties, each of at most {MAX_VALUE_BYTES} bytes"
        );
    }
    match (verb, all.iter().position(|old| old.part == property.part && old.name.eq_ignore_ascii_case(&property.name)))
    {
        (Verb::Create, None) => all.push(property),
        (Verb::Create, Some(_)) => bail!(DUPLICATE_OBJECT, "property \"{}\" already exists", property.name),
        (_, None) => bail!(UNDEFINED_OBJECT, "property \"{}\" does not exist", property.name),
        (Verb::Alter, Some(position)) => all[position] = property,
        (Verb::Drop, Some(position)) => drop(all.remove(position)),
    }
    Ok(())
}
