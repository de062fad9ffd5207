//! `pg_description` and the functions that look a comment up. A table's own comments come before its source's.

use super::dependencies::{PG_CLASS, PG_CONSTRAINT, PG_NAMESPACE, PG_PROC};
use super::lookup::Args;
use super::objects::{Objects, named_oid, relation_oid};
use super::rows::rows;
use super::scan::{Cell, Fill};
use super::sys::constraint_oid;
use crate::catalog::{Relation, RelationId, RelationKind};
use crate::error::Result;
use crate::sql::{Part, Property};

/// An object's OID, its catalog's, the number of a column or 0, and the text.
type Comment<'a> = (i64, i64, usize, &'a String);

fn texts(properties: &[Property]) -> impl Iterator<Item = (&Option<Part>, &String)> {
    properties.iter().filter(|it| it.is_comment()).filter_map(|it| Some((&it.part, it.value.as_ref()?)))
}

fn of_relation<'a>(objects: &'a Objects, relation: &'a Relation) -> Vec<Comment<'a>> {
    let (oid, mut found) = (relation_oid(relation.id), Vec::new());
    let sources = objects.class(oid).and_then(|class| class.model.as_ref()).into_iter().flat_map(|it| &it.comments);
    let number = |name: &String| relation.columns.iter().position(|column| column.name == *name).map(|at| at + 1);
    for (part, text) in texts(&relation.properties) {
        match part {
            None if relation.kind == RelationKind::Procedure => found.push((oid, PG_PROC, 0, text)),
            None => found.extend(objects.class(oid).map(|_| (oid, PG_CLASS, 0, text))),
            Some(Part::Column(name)) => found.extend(number(name).map(|number| (oid, PG_CLASS, number, text))),
            Some(part) => found.extend(named_part(relation, part).map(|(oid, catalog)| (oid, catalog, 0, text))),
        }
    }
    let own = found.len();
    for (name, text) in sources {
        let is_free = |number: &usize| found[..own].iter().all(|it| (it.0, it.2) != (oid, *number));
        let number = number(name).or(name.is_empty().then_some(0)).filter(is_free);
        found.extend(number.map(|number| (oid, PG_CLASS, number, text)));
    }
    let is_shown = || !relation.has_rows() || objects.definitions.rights(&objects.caller.user).may_read(relation.id);
    if found.is_empty() || is_shown() { found } else { Vec::new() }
}

/// The OID and the catalog of an index or a constraint.
fn named_part(table: &Relation, part: &Part) -> Option<(i64, i64)> {
    let name = table.part_names().find(|name| Part::of_named(name) == *part)?;
    Some(match table.indexes().iter().find(|index| index.name == *name) {
        Some(index) if index.is_constraint() => (relation_oid(RelationId(index.id)) + 2, PG_CONSTRAINT),
        Some(index) => (relation_oid(RelationId(index.id)) + 1, PG_CLASS),
        None => (constraint_oid(table, name), PG_CONSTRAINT),
    })
}

fn of_schemas(objects: &Objects) -> impl Iterator<Item = Comment<'_>> {
    objects.definitions.schemas.iter().flat_map(|(name, schema)| {
        texts(&schema.properties).map(|(_, text)| (named_oid("schema", name), PG_NAMESPACE, 0, text))
    })
}

pub fn fill(objects: &Objects, fill: &mut Fill) -> Result<()> {
    let of_relations = objects.definitions.relations.values().flat_map(|relation| of_relation(objects, relation));
    rows!(fill, of_schemas(objects).chain(of_relations), |(oid, catalog, column, text)| {
        objoid: *oid,
        classoid: *catalog,
        objsubid: *column,
        description: *text,
    });
    Ok(())
}

/// `obj_description` and `col_description`.
pub fn look_up(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let oid = args.oid(0);
    let of_constraint = || objects.relation(objects.constraint(oid)?.table);
    let relation = objects.relation(oid).or_else(|| objects.class(oid)?.relation()).or_else(of_constraint);
    let mut comments =
        relation.map_or_else(|| of_schemas(objects).collect(), |it| of_relation(objects, it)).into_iter();
    Ok(comments.find(|it| it.0 == oid && it.2 as i64 == args.oid(1)).map(|it| it.3.clone()).into())
}
