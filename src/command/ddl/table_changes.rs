//! What each clause of `ALTER TABLE` does to a table's definition.

use super::relations::name_columns;
use crate::catalog::{Relation, RelationKind};
use crate::command::Context;
use crate::error::{Result, SqlState};
use crate::sql::{Distribution, IndexDefinition, IndexRole, Name, TableChange};
use crate::storage::find_column;
use crate::txn::Transaction;
use crate::types::{Value, Zone};
use crate::{bail, error};

/// PostgreSQL's limit.
pub const MAX_COLUMNS: usize = 1_600;

/// Makes changes to a copy of a table, and returns those that are not to be skipped, with their names settled.
pub fn apply_all(
    txn: &mut Transaction,
    cx: &Context,
    trial: &mut Relation,
    changes: Vec<TableChange>,
) -> Result<Vec<TableChange>> {
    let (mut settled, mut changes) = (Vec::new(), std::collections::VecDeque::from(changes));
    while let Some(mut change) = changes.pop_front() {
        let lenient = match &mut change {
            TableChange::AddIndex { index, if_not_exists } => {
                settle_index(txn, cx, index, trial).map(|()| *if_not_exists)?
            }
            TableChange::DropIndex { if_exists, .. } => *if_exists,
            TableChange::AddColumn { if_not_exists, .. } => *if_not_exists,
            TableChange::DropColumn { name, if_exists } => {
                if let Ok(position) = find_column("", name, &trial.columns) {
                    *name = Name::exact(&trial.columns[position].name);
                }
                *if_exists
            }
            _ => false,
        };
        if let Err(error) = apply(trial, &change) {
            let skippable = [
                SqlState::DUPLICATE_TABLE,
                SqlState::UNDEFINED_OBJECT,
                SqlState::DUPLICATE_COLUMN,
                SqlState::UNDEFINED_COLUMN,
            ];
            cx.skip_if(lenient && skippable.contains(error.state()), error)?;
            continue;
        }
        if let TableChange::AddColumn { column, .. } = &change {
            column.notices.iter().for_each(|notice| cx.notice(notice));
            let indexes = column.shape.indexes.iter().cloned();
            changes.extend(indexes.map(|index| TableChange::AddIndex { index, if_not_exists: false }));
        }
        settled.push(change);
    }
    Ok(settled)
}

/// Gives a new index its id, its columns their own spellings, and if need be, a name.
fn settle_index(txn: &mut Transaction, cx: &Context, index: &mut IndexDefinition, table: &Relation) -> Result<()> {
    if index.role == IndexRole::PrimaryKey && table.cache_options().is_some() {
        return Err(error!(INVALID_TABLE_DEFINITION, "a cached table's primary key is one of its options")
            .hint("Use ALTER CACHED TABLE ... SET (primary_key = 'columns')."));
    }
    for key in &mut index.keys {
        let column = &table.columns[find_column(&table.label(), &key.column, &table.columns)?];
        key.column = Name::exact(&column.name);
        if column.ty.is_float() {
            cx.notice(format!("no query is answered through column \"{}\" of an index, as it is a float", column.name));
        }
    }
    if index.name.is_empty() {
        let columns: Vec<&str> = index.keys.iter().map(|key| key.column.text.as_str()).collect();
        let suffix = if index.role == IndexRole::UniqueConstraint { "key" } else { "idx" };
        let stem = match index.role {
            IndexRole::PrimaryKey => format!("{}_pkey", table.name),
            _ => format!("{}_{}_{suffix}", table.name, columns.join("_")),
        };
        let mut names = [stem.clone()].into_iter().chain((1..).map(|number| format!("{stem}{number}")));
        index.name = names.find(|name| table.indexes().iter().all(|old| old.name != *name)).unwrap_or_default();
    }
    if std::mem::take(&mut index.tuned) {
        cx.notice(format!("index \"{}\" is sized to its rows, and needs no storage options", index.name));
    }
    index.id = if table.is_temporary() { txn.new_temporary_id() } else { txn.view().definitions.new_id() }.0;
    Ok(())
}

fn apply(table: &mut Relation, change: &TableChange) -> Result<()> {
    let label = table.label();
    let shape = match (&mut table.kind, change) {
        (RelationKind::Table(shape), _) => shape,
        (_, TableChange::AddIndex { .. } | TableChange::DropIndex { .. }) => return change_indexes(table, change),
        _ => {
            return Err(error!(WRONG_OBJECT_TYPE, "{label} cannot be altered in this way")
                .hint("A cached table's partitions are set by ALTER CACHED TABLE ... SET (partition = '...')."));
        }
    };
    match change {
        TableChange::AddColumn { column: added, .. } => {
            if table.columns.len() >= MAX_COLUMNS {
                bail!(TOO_MANY_COLUMNS, "a table has at most {MAX_COLUMNS} columns");
            }
            if shape.identity().and(added.shape.identity()).is_some() {
                bail!(INVALID_TABLE_DEFINITION, "{label} has an identity column already");
            }
            table.columns = name_columns([&table.columns[..], &added.columns[..]].concat(), &[])?;
            shape.rules.extend_from_slice(&added.shape.rules);
        }
        TableChange::DropColumn { name, .. } => {
            let position = find_column(&label, name, &table.columns)?;
            let is_it = |other: &Name| find_column("", other, &table.columns).is_ok_and(|found| found == position);
            let places_rows = shape.partitioning.as_ref().is_some_and(|by| is_it(&by.column))
                || matches!(&shape.distribution, Distribution::Hash(by) if is_it(by));
            if places_rows || table.columns.len() == 1 {
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "column \"{name}\" is the only one of {label}, or partitions or distributes it"
                );
            }
            shape.indexes.retain(|index| !index.keys.iter().any(|key| is_it(&key.column)));
            shape.rules.remove(position);
            table.columns.remove(position);
        }
        TableChange::SetDefault { column, default, name } => {
            let rule = &mut shape.rules[find_column(&label, column, &table.columns)?];
            (rule.default, rule.default_name) = (default.clone(), name.clone());
        }
        TableChange::SetNotNull { column, not_null } => {
            let position = find_column(&label, column, &table.columns)?;
            let mut keys =
                shape.indexes.iter().filter(|index| index.role == IndexRole::PrimaryKey).flat_map(|index| &index.keys);
            let is_key = keys.any(|key| key.column.text == table.columns[position].name);
            if !not_null && (is_key || shape.rules[position].identity.is_some()) {
                bail!(INVALID_TABLE_DEFINITION, "column \"{column}\" is an identity, or in the primary key");
            }
            shape.rules[position].not_null = *not_null;
        }
        TableChange::DropIndex { name, .. } => {
            let mut rules = shape.rules.iter_mut();
            if let Some(rule) = rules.find(|rule| rule.default_name.as_ref().is_some_and(|known| name.matches(known))) {
                (rule.default, rule.default_name) = (None, None);
                return Ok(());
            }
        }
        TableChange::Split(boundary) | TableChange::Merge(boundary) => {
            let Some(by) = &mut shape.partitioning else { bail!(WRONG_OBJECT_TYPE, "{label} is not partitioned") };
            let (ty, zone) =
                (&table.columns[find_column(&label, &by.column, &table.columns)?].ty, Zone::parse(&shape.zone)?);
            let value = Value::from_text(ty, boundary, zone)?;
            let is_same = |known: &String| Value::from_text(ty, known, zone).is_ok_and(|known| known == value);
            match (change, by.boundaries.iter().position(is_same)) {
                (TableChange::Split(_), None) => by.boundaries.push(boundary.clone()),
                (TableChange::Split(_), Some(_)) => {
                    bail!(DUPLICATE_OBJECT, "{label} already has the boundary {boundary}")
                }
                (_, Some(position)) => drop(by.boundaries.remove(position)),
                (_, None) => bail!(UNDEFINED_OBJECT, "{label} has no boundary {boundary}"),
            }
        }
        TableChange::AddIndex { index, .. } if index.role == IndexRole::PrimaryKey => {
            if shape.indexes.iter().any(|old| old.role == IndexRole::PrimaryKey) {
                bail!(INVALID_TABLE_DEFINITION, "multiple primary keys for {label} are not allowed");
            }
            for key in &index.keys {
                shape.rules[find_column(&label, &key.column, &table.columns)?].not_null = true;
            }
        }
        _ => {}
    }
    change_indexes(table, change)
}

fn change_indexes(table: &mut Relation, change: &TableChange) -> Result<()> {
    let label = table.label();
    let Some(indexes) = table.indexes_mut() else { bail!(WRONG_OBJECT_TYPE, "{label} cannot have indexes") };
    match change {
        TableChange::AddIndex { index, .. }
            if indexes.iter().any(|old| Name::plain(&index.name).matches(&old.name)) =>
        {
            bail!(DUPLICATE_TABLE, "{label} already has an index \"{}\"", index.name)
        }
        TableChange::AddIndex { index, .. } => indexes.push(index.clone()),
        TableChange::DropIndex { name, .. } => {
            let found = name.find_local(indexes.iter().enumerate(), |(_, index)| &index.name)?;
            let missing = || error!(UNDEFINED_OBJECT, "{label} has no index \"{name}\"");
            indexes.remove(found.ok_or_else(missing)?.0);
        }
        _ => {}
    }
    Ok(())
}
