//! What each clause of `ALTER TABLE` does to a table's definition.

use super::relations::name_columns;
use super::{columns, constraints, objects};
use crate::catalog::{Relation, RelationKind};
use crate::command::Context;
use crate::error::{Result, SqlState};
use crate::sql::Check;
use crate::sql::Part;
use crate::sql::Quoting;
use crate::sql::{Distribution, IndexDefinition, IndexRole, Name, TableChange};
use crate::storage::find_column;
use crate::txn::Transaction;
use crate::types::Collation;
use crate::types::Column;
use crate::types::{Value, Zone};
use crate::{bail, error};

/// PostgreSQL's limit.
pub const MAX_COLUMNS: usize = 1_600;

/// Makes changes to a copy of a table, and returns those that are not to be skipped, with their names settled.
pub async fn apply_all(
    txn: &mut Transaction,
    cx: &Context,
    trial: &mut Relation,
    changes: Vec<TableChange>,
) -> Result<Vec<TableChange>> {
    let (mut settled, mut changes) = (Vec::new(), std::collections::VecDeque::from(changes));
    let caller = cx.caller(txn)?;
    while let Some(mut change) = changes.pop_front() {
        let lenient = match &mut change {
            TableChange::AddCheck { check, .. } => {
                check.name = constraints::name_for(trial, &check.name, "check")?;
                false
            }
            TableChange::AddForeignKey { new, .. } => {
                let Some(key) = constraints::foreign_key(cx, &caller, trial, new)? else { continue };
                new.key = key;
                false
            }
            TableChange::Partition { scheme, column } => {
                let by = objects::partitioning(
                    &caller,
                    scheme,
                    &trial.columns[find_column(&trial.label(), column, &trial.columns)?],
                )?;
                if let RelationKind::Table(shape) = &mut trial.kind {
                    shape.partitioning = Some(by);
                }
                false
            }
            TableChange::AddIndex { index, if_not_exists } => {
                changes.extend(index.scheme.take().map(|(scheme, column)| TableChange::Partition { scheme, column }));
                settle_index(txn, cx, index, trial).map(|()| *if_not_exists)?
            }
            TableChange::DropIndex { if_exists, .. } => *if_exists,
            TableChange::SetType { column, .. } => {
                let new = &mut column.columns[0];
                let name = Name { text: new.name.clone(), quoting: Quoting::Brackets };
                let old = &trial.columns[find_column(&trial.label(), &name, &trial.columns)?];
                *new = Column::declared(&old.name, caller.resolve_type(&new.declaration())?.0);
                constraints::check_retyped(caller.definitions(), trial, old, &new.ty)?;
                false
            }
            TableChange::AddColumn { if_not_exists, .. } => *if_not_exists,
            TableChange::DropColumn { name, if_exists, .. } => {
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
            columns::settle(cx, &caller, trial, trial.columns.len() - 1).await?;
            let indexes = column.shape.indexes.iter().cloned();
            changes.extend(indexes.map(|index| TableChange::AddIndex { index, if_not_exists: false }));
            changes.extend(column.changes.iter().cloned());
        }
        settled.push(change);
    }
    let parts: Vec<Part> = trial.part_names().map(|name| Part::of_named(name)).collect();
    let is_dropped = |part: &Part| {
        let drops_it = |change: &TableChange| matches!(change, TableChange::DropIndex { name, .. } if Part::of_named(&name.text) == *part);
        !parts.contains(part) && settled.iter().any(drops_it)
    };
    trial.properties.retain(|property| !property.part.as_ref().is_some_and(is_dropped));
    trial.note_references();
    constraints::check_referred_keys(caller.definitions(), trial)?;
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
        key.collation = key_collation(column, index.nulls_equal)
            .filter(|_| index.role != IndexRole::Plain && table.shape().is_some());
        if column.ty.is_float() {
            cx.notice(format!("no query is answered through column \"{}\" of an index, as it is a float", column.name));
        }
    }
    for filter in &mut index.filters {
        filter.column = Name::exact(&table.columns[find_column(&table.label(), &filter.column, &table.columns)?].name);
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
        (RelationKind::Table(shape), _) if shape.sequence.is_none() => shape,
        (_, TableChange::AddIndex { .. } | TableChange::DropIndex { .. }) => return change_indexes(table, change),
        _ => {
            return Err(error!(WRONG_OBJECT_TYPE, "{label} cannot be altered in this way")
                .hint("A cached table's partitions are set by ALTER CACHED TABLE ... SET (partition = '...')."));
        }
    };
    match change {
        TableChange::AddCheck { check, validates } => {
            shape.checks.push(crate::sql::Check { is_unproven: !validates, ..check.clone() })
        }
        TableChange::AddForeignKey { new, validates } => {
            shape.foreign_keys.push(crate::sql::ForeignKey { is_unproven: !validates, ..new.key.clone() })
        }
        TableChange::Enforce { name, is_enforced, validates } => {
            let meant =
                constraints::switches(shape).filter(|(own, ..)| name.as_ref().is_none_or(|name| name.matches(own)));
            let switch = |(_, enforced, unproven): (_, &mut bool, &mut bool)| {
                *unproven = !validates && (*unproven || !*enforced);
                *enforced = *is_enforced;
            };
            if let (0, Some(name)) = (meant.map(switch).count(), name) {
                bail!(UNDEFINED_OBJECT, "{label} has no CHECK or foreign key \"{name}\"");
            }
        }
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
            let reads_it = |rule: &crate::sql::ColumnRule| {
                rule.computed.as_ref().is_some_and(|formula| formula.places_of(is_it).is_ok_and(|it| !it.is_empty()))
            };
            if let Some(reader) = shape.rules.iter().position(reads_it) {
                bail!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot drop column \"{name}\", from which column \"{}\" is computed",
                    table.columns[reader].name
                );
            }
            let columns_of = |index: &IndexDefinition| {
                Vec::from_iter(
                    index.keys.iter().map(|key| &key.column).chain(index.filters.iter().map(|it| &it.column)).cloned(),
                )
            };
            shape.indexes.retain(|index| !columns_of(index).iter().any(is_it));
            // SQL Server refuses to drop a column that a CHECK names.
            shape.checks.retain(|Check { formula, .. }| {
                formula.dialect.is_tsql() || formula.places_of(is_it).is_ok_and(|it| it.is_empty())
            });
            shape.foreign_keys.retain(|key| !key.columns.contains(&table.columns[position].name));
            table
                .properties
                .retain(|property| property.part != Some(Part::Column(table.columns[position].name.clone())));
            shape.rules.remove(position);
            table.columns.remove(position);
        }
        TableChange::SetType { column: retyped, restates_nulls, .. } => {
            let (column, stated) = (&retyped.columns[0], &retyped.shape.rules[0]);
            let position = find_column(&label, &Name::exact(&column.name), &table.columns)?;
            let rule = &mut shape.rules[position];
            if rule.computed.is_some() || rule.identity.is_some() && !column.ty.is_integer() {
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "column \"{}\" is computed, or an identity that must stay an integer",
                    column.name
                );
            }
            (rule.digits, rule.capacity) = (stated.digits, stated.capacity);
            table.columns[position] = column.clone();
            for index in shape.indexes.iter_mut().filter(|index| index.role != IndexRole::Plain) {
                let collation = key_collation(column, index.nulls_equal);
                index
                    .keys
                    .iter_mut()
                    .filter(|key| key.column.text == column.name)
                    .for_each(|key| key.collation = collation);
            }
            if *restates_nulls {
                return apply(
                    table,
                    &TableChange::SetNotNull { column: Name::exact(&column.name), not_null: stated.not_null },
                );
            }
        }
        TableChange::SetDefault { column, default, name } => {
            let rule = &mut shape.rules[find_column(&label, column, &table.columns)?];
            (rule.default, rule.default_name) = (default.as_ref().map(|formula| formula.text.clone()), name.clone());
            rule.default_dialect = default.as_ref().map(|formula| formula.dialect).unwrap_or_default();
            rule.check_one_source(column)?;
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
            if constraints::switches(shape).any(|(own, ..)| name.matches(own)) {
                shape.checks.retain(|check| !name.matches(&check.name));
                shape.foreign_keys.retain(|key| !name.matches(&key.name));
                return Ok(());
            }
            let mut rules = shape.rules.iter_mut();
            if let Some(rule) = rules.find(|rule| rule.default_name.as_ref().is_some_and(|known| name.matches(known))) {
                (rule.default, rule.default_name) = (None, None);
                return Ok(());
            }
        }
        TableChange::Split(boundary) | TableChange::Merge(boundary) => {
            let Some(by) = &mut shape.partitioning else { bail!(WRONG_OBJECT_TYPE, "{label} is not partitioned") };
            if by.function.is_some() {
                bail!(WRONG_OBJECT_TYPE, "{label} follows a partition function: use ALTER PARTITION FUNCTION");
            }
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

/// An index that T-SQL makes follows the default collation where its column has none.
fn key_collation(column: &Column, is_tsql: bool) -> Option<Collation> {
    column
        .facets
        .collation
        .or(is_tsql.then(Collation::default))
        .filter(|it| *it != Collation::Exact && column.ty.is_text())
}
