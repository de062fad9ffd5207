//! Extended properties, which are comments with names.

use super::relations::owned;
use crate::bail;
use crate::catalog::{Editor, Object, Relation};
use crate::error::Result;
use crate::query::Caller;
use crate::sql::{Name, Part, Property, QualifiedName, Verb};
use crate::storage::find_column;

/// As in SQL Server.
const MAX_VALUE_BYTES: usize = 7_500;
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
