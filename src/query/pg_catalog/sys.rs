//! The functions with which T-SQL scripts ask whether something exists, such as `OBJECT_ID`.

use super::lookup::Args;
use super::objects::named_oid;
use super::scan::Cell;
use super::{Objects, relation_oid};
use crate::catalog::{Relation, RelationKind};
use crate::error::Result;
use crate::sql::{self, Name};
use crate::storage::find_column;

fn named<'a>(objects: &'a Objects, text: &str) -> Option<&'a Relation> {
    let name = sql::parse_qualified_name(text).ok()?;
    objects.caller.find(&name).ok()?.map(|relation| &**relation)
}

fn as_in_tsql(schema: &str) -> String {
    if schema == "public" { "dbo" } else { schema }.into()
}

pub fn object_id(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let is_of_type = |relation: &&Relation| match (args.text(1).trim().to_uppercase().as_str(), &relation.kind) {
        (_, RelationKind::Job { .. }) => false,
        ("", _)
        | ("U", RelationKind::Table(_) | RelationKind::Cache { .. })
        | ("V", RelationKind::View { .. } | RelationKind::Foreign { .. })
        | ("P", RelationKind::Procedure) => true,
        _ => false,
    };
    Ok(named(objects, args.text(0)).filter(is_of_type).map(|relation| relation_oid(relation.id)).into())
}

pub fn object_name(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    Ok(objects.relation(args.oid(0)).map(|relation| relation.name.clone()).into())
}

pub fn object_schema_name(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    Ok(objects.relation(args.oid(0)).map(|relation| as_in_tsql(&relation.schema)).into())
}

pub fn schema_id(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    Ok(objects.definitions.schema(&Name::plain(args.text(0)))?.map(|name| named_oid("schema", name)).into())
}

pub fn schema_name(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    Ok(objects.schema(args.oid(0)).map(as_in_tsql).into())
}

/// The declared length of text, the size of a fixed type, and -1 for any other.
pub fn col_length(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let length = |table: &Relation| {
        let ty = &table.columns[find_column("", &Name::plain(args.text(1)), &table.columns).ok()?].ty;
        // A modifier counts four bytes of header too.
        Some(if ty.is_text() { (ty.modifier() - 4).max(-1) } else { i32::from(ty.size()) })
    };
    Ok(named(objects, args.text(0)).and_then(length).into())
}
