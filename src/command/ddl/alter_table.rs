//! `ALTER TABLE`, `CREATE INDEX` and `DROP INDEX`. As in SQL Server, an index's name is unique only within its table.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use tokio::task::block_in_place;

use super::caches;
use super::relations::find_owned;
use super::relations::{drop_dependents, with_readers};
use super::table_changes::apply_all;
use crate::catalog::Definitions;
use crate::catalog::RelationKind;
use crate::catalog::{Relation, RelationId, Usage};
use crate::command::Context;
use crate::command::dml::constraints;
use crate::command::dml::{arrays, batch_of};
use crate::error::Result;
use crate::query::{Caller, Subject};
use crate::sql::ForeignKey;
use crate::sql::Formula;
use crate::sql::{LockMode, OnLocked, QualifiedName, TableChange};
use crate::txn::{Rewrite, Transaction};
use crate::types::Column;
use crate::{bail, error};

pub async fn alter(
    txn: &mut Transaction,
    cx: &Context,
    name: &QualifiedName,
    if_exists: bool,
    changes: &[TableChange],
) -> Result<()> {
    let Some(old) = find_owned(cx, &cx.caller(txn)?, name, "relation", if_exists)? else { return Ok(()) };
    let mut new = Relation::clone(&old);
    let changes = apply_all(txn, cx, &mut new, changes.to_vec()).await?;
    if changes.is_empty() {
        return Ok(());
    }
    if old.shape().is_none() {
        return caches::redefine(txn, cx, &old, new).await;
    }
    let is_dropped = |name: &String| {
        changes.iter().any(|it| matches!(it, TableChange::DropColumn { name: dropped, .. } if dropped.text == *name))
    };
    let kept: Vec<usize> =
        (0..old.columns.len()).filter(|position| !is_dropped(&old.columns[*position].name)).collect();
    let dropped = old.columns.iter().map(|column| &column.name).filter(|name| is_dropped(name));
    txn.lock_table(old.id, LockMode::AccessExclusive, OnLocked::Wait).await?;
    for column in dropped {
        let cascades = |it: &TableChange| matches!(it, TableChange::DropColumn { name, cascade: true, .. } if name.text == *column);
        if changes.iter().any(cascades) {
            let caller = cx.caller(txn)?;
            let readers = with_readers(
                caller.definitions(),
                readers_of_column(caller.definitions(), &old, column).cloned().collect(),
            );
            let (temporary, shared): (Vec<_>, _) = readers.into_values().partition(|reader| reader.is_temporary());
            temporary.iter().for_each(|view| txn.drop_temporary(view.id));
            txn.define(|editor| drop_dependents(editor, cx, &format!("column \"{column}\""), true, shared)).await?;
        }
        check_unread(cx.caller(txn)?.definitions(), &old, column, "drop")?;
        rebind_column(txn, cx, old.id, column, "").await?;
    }
    let mut conversions = Vec::new();
    for change in &changes {
        if let TableChange::SetType { column, using, .. } = change {
            check_unread(cx.caller(txn)?.definitions(), &old, &column.columns[0].name, "change the type of")?;
            conversions.push((column.columns[0].name.as_str(), using));
        }
    }
    let unfilled = changes.iter().filter_map(|change| match change {
        TableChange::AddColumn { column, fills: false, .. } => Some(column.columns[0].name.as_str()),
        _ => None,
    });
    lock_referred(txn, &new, old.foreign_keys()).await?;
    let new = rewrite(txn, cx, &old, new, ColumnChanges { kept, unfilled: unfilled.collect(), conversions }).await?;
    if changes.iter().any(|change| matches!(change, TableChange::SetType { .. })) {
        for (child, key) in cx.caller(txn)?.definitions().referrers(new.id) {
            txn.lock_table(child.id, LockMode::Share, OnLocked::Wait).await?;
            txn.validate_reference(child, key).await?;
        }
        return constraints::validate(txn, cx, &new, |_| true).await;
    }
    let asks_for = |change: &TableChange, name: &str| match change {
        TableChange::AddCheck { check, validates } => *validates && check.name == name,
        TableChange::AddForeignKey { new, validates } => *validates && new.key.name == name,
        TableChange::Enforce { name: meant, validates, .. } => {
            *validates && meant.as_ref().is_none_or(|meant| meant.matches(name))
        }
        _ => false,
    };
    constraints::validate(txn, cx, &new, |name| changes.iter().any(|change| asks_for(change, name))).await
}

/// Waits for the writers of the tables that a table's new foreign keys refer to, who know nothing of those.
pub async fn lock_referred(txn: &mut Transaction, table: &Relation, known: &[ForeignKey]) -> Result<()> {
    for key in table.foreign_keys().iter().filter(|key| key.is_enforced && !known.contains(key)) {
        txn.lock_table(RelationId(key.table), LockMode::ShareRowExclusive, OnLocked::Wait).await?;
    }
    Ok(())
}

/// What becomes of the columns of a table that is altered.
#[derive(Default)]
struct ColumnChanges<'a> {
    /// The positions of the old columns that come first in it.
    kept: Vec<usize>,
    /// The new columns in which the rows that it has get NULL, and not the default.
    unfilled: Vec<&'a str>,
    /// The columns that get another type, each with what makes its new values.
    conversions: Vec<(&'a str, &'a Formula)>,
}

/// Gives a memory table another definition, in which each column has its old place and type.
pub async fn restructure(txn: &mut Transaction, cx: &Context, old: &Relation, new: Relation) -> Result<()> {
    let changes = ColumnChanges { kept: (0..old.columns.len()).collect(), ..ColumnChanges::default() };
    rewrite(txn, cx, old, new, changes).await.map(drop)
}

async fn rewrite(
    txn: &mut Transaction,
    cx: &Context,
    old: &Relation,
    new: Relation,
    ColumnChanges { kept, unfilled, conversions }: ColumnChanges<'_>,
) -> Result<Arc<Relation>> {
    let caller = cx.caller(txn)?;
    let engine = &cx.instance.engine;
    let new = Arc::new(new);
    // With no column given, every default is bound, and a wrong one is refused now.
    engine.plan(Subject::Padding(&new, &[], &[]), &caller, &[]).await?;
    let mut filled = Relation::clone(&new);
    if let RelationKind::Table(shape) = &mut filled.kind {
        shape.checks.clear();
        let rules =
            filled.columns.iter().zip(&mut shape.rules).filter(|(column, _)| unfilled.contains(&column.name.as_str()));
        rules.for_each(|(_, rule)| rule.default = None);
    }
    let given: Vec<Column> = kept.iter().map(|position| old.columns[*position].clone()).collect();
    let writing = engine.plan(Subject::Padding(&Arc::new(filled), &given, &conversions), &caller, &[]).await?.writing;
    let (padding, rules) =
        writing.and_then(|writing| Some((writing.copied.clone()?.1, writing.rules.clone()))).unwrap_or_default();
    txn.lock_table(old.id, LockMode::AccessExclusive, OnLocked::Wait).await?;
    let rows = block_in_place(|| {
        let padded = |rows: &RecordBatch| batch_of(arrays(&padding, rows)?);
        let is_rewritten = kept.len() != old.columns.len() || old.columns != new.columns || !conversions.is_empty();
        txn.restructured(old, &new, is_rewritten.then_some(Rewrite { kept: &kept, padded: &padded, rules }))
    })?;
    if !new.is_temporary() {
        txn.define(|editor| Ok(editor.put_relation(Relation::clone(&new)))).await?;
    }
    txn.replace(&new, rows);
    Ok(new)
}

fn readers_of_column<'a>(
    definitions: &'a Definitions,
    table: &'a Relation,
    column: &'a str,
) -> impl Iterator<Item = &'a Arc<Relation>> {
    definitions.readers_of(table.id).filter(move |reader| {
        let mut bound =
            reader.bindings.relations.iter().filter(|bound| bound.id == table.id).flat_map(|bound| &bound.columns);
        bound.any(|bound| bound.name == column && bound.usage != Usage::Unused)
    })
}

fn check_unread(definitions: &Definitions, table: &Relation, column: &str, verb: &str) -> Result<()> {
    if let Some(reader) = readers_of_column(definitions, table, column).next() {
        let (table, reader) = (table.label(), reader.label());
        bail!(DEPENDENT_OBJECTS_STILL_EXIST, "cannot {verb} column \"{column}\" of {table}, which {reader} reads");
    }
    Ok(())
}

/// Tells the views and cached tables that read a relation of a column's new name, which is empty if it is dropped.
pub async fn rebind_column(txn: &mut Transaction, cx: &Context, table: RelationId, old: &str, new: &str) -> Result<()> {
    for reader in cx.caller(txn)?.definitions().readers_of(table) {
        let mut reader = Relation::clone(reader);
        if let Some(bound) = reader.bindings.columns_of(table).and_then(|all| all.iter_mut().find(|it| it.name == old))
        {
            bound.name = new.into();
            txn.redefine(reader).await?;
        }
    }
    Ok(())
}

pub async fn drop_indexes(txn: &mut Transaction, cx: &Context, names: &[QualifiedName], if_exists: bool) -> Result<()> {
    for index in names {
        // T-SQL's older form is `table.index`.
        let table =
            index.schema.clone().map(|name| QualifiedName { database: None, schema: index.database.clone(), name });
        if let Some(table) = table
            && (table.schema.is_some() || txn.view().definitions.schema(&table.name)?.is_none())
            && cx.caller(txn)?.find(&table)?.is_some()
        {
            alter(txn, cx, &table, false, &[TableChange::DropIndex { name: index.name.clone(), if_exists }]).await?;
            continue;
        }
        if let Some(table) = table_of_index(cx, &cx.caller(txn)?, index, if_exists)? {
            alter(txn, cx, &table, false, &[TableChange::DropIndex { name: index.name.clone(), if_exists }]).await?;
        }
    }
    Ok(())
}

/// The name of the one table that has an index. With `if_exists`, a missing index is a notice and `None`.
pub fn table_of_index(
    cx: &Context,
    caller: &Caller,
    QualifiedName { schema, name, .. }: &QualifiedName,
    if_exists: bool,
) -> Result<Option<QualifiedName>> {
    let definitions = caller.definitions();
    let mut schemas = match schema {
        Some(schema) => vec![definitions.get_schema(schema)?.to_owned()],
        None => caller.lookup_path(),
    };
    schemas.sort();
    schemas.dedup();
    let has_it = |table: &&Arc<Relation>| {
        table.is_in(None, caller.database.as_deref()) && table.part_names().any(|own| name.matches(own))
    };
    let mut tables = schemas.iter().flat_map(|schema| definitions.relations_in(schema)).filter(has_it);
    match (tables.next(), tables.next()) {
        (None, _) => cx.skip_if(if_exists, error!(UNDEFINED_OBJECT, "index \"{name}\" does not exist")).map(|()| None),
        (Some(table), None) => Ok(Some(QualifiedName::exact(&table.schema, &table.name))),
        (Some(first), Some(second)) => {
            Err(error!(AMBIGUOUS_ALIAS, "both {} and {} have an index \"{name}\"", first.label(), second.label()).hint(
                "Name its table: DROP INDEX name ON table, or ALTER TABLE table RENAME CONSTRAINT name TO other.",
            ))
        }
    }
}
