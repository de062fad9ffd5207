//! Adding, dropping and switching `CHECK` constraints and foreign keys in a table's definition.

use crate::catalog::{Definitions, Object, Relation, RelationKind};
use crate::command::Context;
use crate::error::Result;
use crate::query::Caller;
use crate::sql::{
    ForeignKey, IndexDefinition, IndexRole, Kind, Name, NewForeignKey, OnChange, QualifiedName, TableShape,
};
use crate::storage::find_column;
use crate::types::{Column, SqlType};
use crate::{bail, error};

/// The name of a new constraint: its own, which must be free, or one made from `stem`.
pub fn name_for(table: &Relation, own: &str, stem: &str) -> Result<String> {
    let is_taken = |name: &str| table.part_names().any(|old| Name::plain(name).matches(old));
    if is_taken(own) {
        bail!(DUPLICATE_OBJECT, "{} already has a constraint \"{own}\"", table.label());
    }
    let stem = format!("{}_{stem}", table.name);
    let mut made = [stem.clone()].into_iter().chain((1..).map(|number| format!("{stem}{number}")));
    Ok(if own.is_empty() { made.find(|name| !is_taken(name)).unwrap_or_default() } else { own.into() })
}

/// Finds what a new foreign key refers to. It is `None` where SQL Server would pass the key over.
pub fn foreign_key(cx: &Context, caller: &Caller, table: &Relation, new: &NewForeignKey) -> Result<Option<ForeignKey>> {
    if table.is_temporary() && new.dialect.is_tsql() {
        cx.notice("a temporary table has no foreign keys in T-SQL, so one is passed over");
        return Ok(None);
    }
    let QualifiedName { schema, name, .. } = &new.table;
    let own_schema = schema.as_ref().map_or(Ok(Some(&*table.schema)), |schema| caller.definitions().schema(schema))?;
    let parent =
        if name.matches(&table.name) && own_schema == Some(&table.schema) { table } else { caller.get(&new.table)? };
    let columns =
        new.columns.iter().map(|name| find_column(&table.label(), name, &table.columns)).collect::<Result<Vec<_>>>()?;
    let stem = columns.iter().map(|at| format!("{}_", table.columns[*at].name)).collect::<String>() + "fkey";
    let mut key = ForeignKey { name: name_for(table, &new.key.name, &stem)?, table: parent.id.0, ..new.key.clone() };
    if key.is_enforced || parent.bare_kind() != Kind::Cache {
        parent.expect_kind(Kind::Table)?;
    }
    if parent.id != table.id {
        // It would tell which keys there are, and keep their owner from deleting them.
        caller.definitions().rights(&cx.user).require_owner(&Object::Relation(parent.id))?;
    }
    if parent.is_temporary() != table.is_temporary() || key.is_enforced && table.is_logged() && !parent.is_logged() {
        bail!(
            INVALID_TABLE_DEFINITION,
            "{} cannot refer to {}, which does not last as long",
            table.label(),
            parent.label()
        );
    }
    let Some((index, order)) = referred_index(parent, &new.referred, columns.len())? else {
        key.columns = columns.iter().map(|at| table.columns[*at].name.clone()).collect();
        let missing =
            || error!(INVALID_FOREIGN_KEY, "{} has no unique key of the columns that are referred to", parent.label());
        return if key.is_enforced { Err(missing()) } else { Ok(Some(key)) };
    };
    for (referred, place) in index.keys.iter().zip(order) {
        let (own, theirs) =
            (&table.columns[columns[place]], &parent.columns[find_column("", &referred.column, &parent.columns)?]);
        let is_alike = own.ty.arrow() == theirs.ty.arrow() || own.ty.is_integer() && theirs.ty.is_integer();
        if !is_alike || key.on_update == OnChange::Cascade && own.ty != theirs.ty {
            let how = if is_alike { " with ON UPDATE CASCADE, which needs the same type" } else { "" };
            let (name, ty) = (&own.name, &own.ty);
            bail!(DATATYPE_MISMATCH, "column \"{name}\" of type {ty} cannot refer to one of type {}{how}", theirs.ty);
        }
        key.columns.push(own.name.clone());
    }
    Ok(Some(ForeignKey { index: index.id, ..key }))
}

/// The unique index of these columns or the primary key, and for each of its keys, the place among the `count` that refer.
fn referred_index<'a>(
    parent: &'a Relation,
    names: &[Name],
    count: usize,
) -> Result<Option<(&'a IndexDefinition, Vec<usize>)>> {
    let named =
        names.iter().map(|name| find_column(&parent.label(), name, &parent.columns)).collect::<Result<Vec<_>>>()?;
    if !named.is_empty() && named.len() != count {
        bail!(INVALID_FOREIGN_KEY, "a foreign key must have as many columns as it refers to");
    }
    let order = |index: &'a IndexDefinition| match index.role {
        _ if index.keys.len() != count || !index.filters.is_empty() => None,
        IndexRole::Plain => None,
        role if named.is_empty() => (role == IndexRole::PrimaryKey).then(|| (index, (0..count).collect())),
        _ => {
            let places =
                index.keys.iter().map(|key| named.iter().position(|at| parent.columns[*at].name == key.column.text));
            Some((index, places.collect::<Option<_>>()?))
        }
    };
    Ok(parent.indexes().iter().find_map(order))
}

/// Each constraint's name, whether it is enforced, and whether it is unproven.
pub fn switches(shape: &mut TableShape) -> impl Iterator<Item = (&mut String, &mut bool, &mut bool)> {
    let checks = shape.checks.iter_mut().map(|check| (&mut check.name, &mut check.is_enforced, &mut check.is_unproven));
    checks.chain(shape.foreign_keys.iter_mut().map(|key| (&mut key.name, &mut key.is_enforced, &mut key.is_unproven)))
}

/// Fails if a table is to lose a unique key that a foreign key refers to, or if an enforced one has none.
pub fn check_referred_keys(definitions: &Definitions, table: &Relation) -> Result<()> {
    let RelationKind::Table(shape) = &table.kind else { return Ok(()) };
    if let Some(key) = shape.foreign_keys.iter().find(|key| key.is_enforced && key.index == 0) {
        bail!(INVALID_FOREIGN_KEY, "foreign key \"{}\" refers to no unique key, and so cannot be enforced", key.name);
    }
    for child in definitions.readers_of(table.id).map(|child| &**child).chain([table]) {
        let is_orphaned = |key: &&ForeignKey| {
            key.table == table.id.0 && key.index != 0 && shape.indexes.iter().all(|index| index.id != key.index)
        };
        if let Some(key) = child.foreign_keys().iter().find(is_orphaned) {
            bail!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "foreign key \"{}\" of {} needs that key of {}",
                key.name,
                child.label(),
                table.label()
            );
        }
    }
    Ok(())
}

/// Fails if a column on either side of a foreign key is to get a type that the other side's values do not match.
pub fn check_retyped(definitions: &Definitions, table: &Relation, column: &Column, to: &SqlType) -> Result<()> {
    let refers_to_it = |key: &&ForeignKey| {
        let index = table.indexes().iter().find(|index| key.table == table.id.0 && index.id == key.index);
        index.is_some_and(|index| index.keys.iter().any(|key| key.column.text == column.name))
    };
    let referring =
        definitions.readers_of(table.id).map(|child| &**child).chain([table]).flat_map(Relation::foreign_keys);
    let mut keys = table
        .foreign_keys()
        .iter()
        .filter(|key| key.columns.contains(&column.name))
        .chain(referring.filter(refers_to_it));
    let is_alike = column.ty.arrow() == to.arrow() || column.ty.is_integer() && to.is_integer();
    match keys.find(|key| !is_alike || key.on_update == OnChange::Cascade) {
        Some(key) => bail!(
            DEPENDENT_OBJECTS_STILL_EXIST,
            "foreign key \"{}\" needs the type of column \"{}\"",
            key.name,
            column.name
        ),
        None => Ok(()),
    }
}
