//! `RENAME` of relations, columns, indexes and schemas. Views and cached tables follow what they read.

use std::sync::Arc;

use super::alter_table::{rebind_column, restructure, table_of_index};
use super::relations::{already_exists, find_owned, refuse_twin};
use super::schemas;
use crate::catalog::{Object, Relation, RelationKind};
use crate::command::Context;
use crate::error::Result;
use crate::sql;
use crate::sql::{Distribution, Kind, Name, Privilege, QualifiedName, Renamed};
use crate::storage::find_column;
use crate::txn::Transaction;
use crate::{bail, error};

pub async fn run(txn: &mut Transaction, cx: &Context, object: &Renamed, if_exists: bool, to: &Name) -> Result<()> {
    let caller = cx.caller(txn)?;
    let find = |kind: Option<Kind>, name: &QualifiedName| {
        let found = find_owned(cx, &caller, name, "relation", if_exists)?;
        if let Some(relation) = &found {
            relation.expect_kind(kind.unwrap_or(if relation.has_rows() {
                relation.bare_kind()
            } else {
                Kind::Table
            }))?;
        }
        Result::<_>::Ok(found)
    };
    let (relation, part) = match object {
        Renamed::Schema(name) => return txn.define(|editor| schemas::rename(editor, cx, name, to)).await,
        Renamed::Relation(kind, name) => (find(*kind, name)?, Part::Whole),
        Renamed::Column(kind, name, column) => (find(*kind, name)?, Part::Column(column)),
        Renamed::IndexOf(name, index) => (find(None, name)?, Part::Index(index)),
        Renamed::Index(index) => match table_of_index(cx, &caller, index, if_exists)? {
            Some(table) => (find(None, &table)?, Part::Index(&index.name)),
            None => return Ok(()),
        },
    };
    let Some(old) = relation else { return Ok(()) };
    let mut new = Relation::clone(&old);
    match part {
        Part::Whole => {
            let definitions = caller.definitions();
            definitions.rights(&cx.user).require(Privilege::Create, &Object::Schema(old.schema.clone()))?;
            new.name = to.spelling();
            new.named_at = definitions.new_id();
            let is_rival =
                |other: &&Arc<Relation>| other.name == new.name || other.id != old.id && to.matches(&other.name);
            if let Some(taken) = definitions.namesakes(&old.schema, &new.name).find(is_rival) {
                return Err(already_exists(taken));
            }
            refuse_twin(definitions, &old.schema, &new.name, &old.owner)?;
            if !old.is_temporary() && QualifiedName::bare(to.clone()).is_temporary() {
                bail!(INVALID_NAME, "\"{to}\" is a name for a temporary table");
            }
        }
        Part::Index(name) => rename_index(&mut new, name, to)?,
        Part::Column(name) => {
            let position = find_column(&old.label(), name, &old.columns)?;
            rename_column(&mut new, position, to)?;
            let (was, is) = (&old.columns[position].name, &new.columns[position].name);
            rebind_column(txn, cx, old.id, was, is).await?;
        }
    }
    if new.shape().is_some() && (new.is_temporary() || !matches!(part, Part::Whole)) {
        return restructure(txn, cx, &old, new).await;
    }
    if new.cache_options().is_some() && matches!(part, Part::Index(_)) {
        return super::caches::redefine(txn, cx, &old, new).await;
    }
    txn.redefine(new).await
}

/// What of a relation gets the new name.
#[derive(Clone, Copy)]
enum Part<'a> {
    Whole,
    Column(&'a Name),
    Index(&'a Name),
}

fn rename_index(table: &mut Relation, name: &Name, to: &Name) -> Result<()> {
    let label = table.label();
    let is_its = |part: &&mut sql::Part| matches!(part, sql::Part::Other(own) if Name::plain(&name.text).matches(own));
    let parts = table.properties.iter_mut().flat_map(|property| &mut property.part);
    parts.filter(is_its).for_each(|part| *part = sql::Part::of_named(&to.text));
    let free = super::constraints::name_for(table, &to.spelling(), "");
    if let RelationKind::Table(shape) = &mut table.kind
        && let Some((own, ..)) = super::constraints::switches(shape).find(|(own, ..)| name.matches(own))
    {
        *own = free?;
        return Ok(());
    }
    let Some(indexes) = table.indexes_mut() else { bail!(WRONG_OBJECT_TYPE, "{label} cannot have indexes") };
    let found = name.find_local(indexes.iter().enumerate(), |(_, index)| &index.name)?;
    let position = found.ok_or_else(|| error!(UNDEFINED_OBJECT, "{label} has no index \"{name}\""))?.0;
    if indexes.iter().enumerate().any(|(other, index)| other != position && Name::plain(&to.text).matches(&index.name))
    {
        bail!(DUPLICATE_TABLE, "{label} already has an index \"{to}\"");
    }
    indexes[position].name = to.spelling();
    Ok(())
}

fn rename_column(relation: &mut Relation, position: usize, to: &Name) -> Result<()> {
    let before = relation.columns.clone();
    if before.iter().any(|column| column.name == to.spelling()) {
        bail!(DUPLICATE_COLUMN, "column \"{to}\" of {} already exists", relation.label());
    }
    relation.columns[position].name = to.spelling();
    let is_its = |part: &&mut sql::Part| **part == sql::Part::Column(before[position].name.clone());
    relation
        .properties
        .iter_mut()
        .flat_map(|property| &mut property.part)
        .filter(is_its)
        .for_each(|part| *part = sql::Part::Column(to.spelling()));
    match &mut relation.kind {
        RelationKind::View { .. } => {}
        RelationKind::Table(shape) => {
            let computed = shape.rules.iter_mut().flat_map(|rule| &mut rule.computed);
            for formula in shape.checks.iter_mut().map(|check| &mut check.formula).chain(computed) {
                let new =
                    if formula.dialect.is_tsql() { sql::quoted } else { crate::functions::quote_ident }(&to.spelling());
                for place in formula.places_of(|name| find_column("", name, &before).is_ok_and(|at| at == position))? {
                    formula.text.replace_range(place, &new);
                }
            }
            let referring = shape.foreign_keys.iter_mut().flat_map(|key| &mut key.columns);
            referring.filter(|name| **name == before[position].name).for_each(|name| *name = to.spelling());
            let keys = shape.indexes.iter_mut().flat_map(|index| {
                index
                    .keys
                    .iter_mut()
                    .map(|key| &mut key.column)
                    .chain(index.filters.iter_mut().map(|it| &mut it.column))
            });
            let partitioning = shape.partitioning.iter_mut().map(|by| &mut by.column);
            let distribution = if let Distribution::Hash(by) = &mut shape.distribution { Some(by) } else { None };
            for name in keys.chain(partitioning).chain(distribution) {
                *name = Name::exact(&relation.columns[find_column("", name, &before)?].name);
            }
        }
        _ => {
            return Err(error!(FEATURE_NOT_SUPPORTED, "the columns of {} are named by its source", relation.label())
                .hint("Create a view of it that gives the column another name."));
        }
    }
    Ok(())
}
