//! `ALTER TABLE`, `CREATE INDEX` and `DROP INDEX`. As in SQL Server, an index's name is unique only within its table.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use tokio::task::block_in_place;

use super::caches;
use super::relations::find_owned;
use super::table_changes::apply_all;
use crate::catalog::{Editor, Relation, RelationId, Usage};
use crate::command::Context;
use crate::command::dml::{arrays, batch_of};
use crate::error::Result;
use crate::query::{Caller, Subject};
use crate::sql::{LockMode, Name, OnLocked, QualifiedName, TableChange};
use crate::txn::{Rewrite, Transaction};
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
    let changes = apply_all(txn, cx, &mut new, changes.to_vec())?;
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
    txn.define(|editor| dropped.into_iter().try_for_each(|column| forget_column(editor, &old, column))).await?;
    restructure(txn, cx, &old, new, &kept).await
}

/// Gives a memory table another definition. `kept` are the positions of the old columns that come first in it.
pub async fn restructure(
    txn: &mut Transaction,
    cx: &Context,
    old: &Relation,
    new: Relation,
    kept: &[usize],
) -> Result<()> {
    let caller = cx.caller(txn)?;
    let engine = &cx.instance.engine;
    let new = Arc::new(new);
    // With no column given, every default is bound, and a wrong one is refused now.
    engine.plan(Subject::Padding(&new, 0), &caller, &[]).await?;
    let writing = engine.plan(Subject::Padding(&new, kept.len()), &caller, &[]).await?.writing;
    let padding = writing.and_then(|writing| writing.copied.clone()).unwrap_or_default().1;
    txn.lock_table(old.id, LockMode::AccessExclusive, OnLocked::Wait).await?;
    let rows = block_in_place(|| {
        let padded = |rows: &RecordBatch| batch_of(arrays(&padding, rows)?);
        let is_rewritten = kept.len() != old.columns.len() || old.columns != new.columns;
        txn.restructured(old, &new, is_rewritten.then_some(Rewrite { kept, padded: &padded }))
    })?;
    if !new.is_temporary() {
        txn.define(|editor| Ok(editor.put_relation(Relation::clone(&new)))).await?;
    }
    txn.replace(&new, rows);
    Ok(())
}

/// Refuses to drop a column that a view or cached table uses, and takes it out of the bindings of the others.
fn forget_column(editor: &mut Editor, table: &Relation, column: &str) -> Result<()> {
    for reader in editor.readers_of(table.id) {
        let bound =
            reader.bindings.relations.iter().filter(|bound| bound.id == table.id).flat_map(|bound| &bound.columns);
        if bound.into_iter().any(|bound| bound.name == column && bound.usage != Usage::Unused) {
            let (table, reader) = (table.label(), reader.label());
            bail!(DEPENDENT_OBJECTS_STILL_EXIST, "cannot drop column \"{column}\" of {table}, which {reader} reads");
        }
    }
    rebind_column(editor, table.id, column, "");
    Ok(())
}

/// Tells the views and cached tables that read a relation of a column's new name.
pub fn rebind_column(editor: &mut Editor, table: RelationId, old: &str, new: &str) {
    let readers: Vec<Relation> = editor.readers_of(table).map(|reader| Relation::clone(reader)).collect();
    for mut reader in readers {
        if let Some(bound) = reader.bindings.columns_of(table).and_then(|all| all.iter_mut().find(|it| it.name == old))
        {
            bound.name = new.into();
            editor.put_relation(reader);
        }
    }
}

pub async fn drop_indexes(txn: &mut Transaction, cx: &Context, names: &[QualifiedName], if_exists: bool) -> Result<()> {
    for index in names {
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
    QualifiedName { schema, name }: &QualifiedName,
    if_exists: bool,
) -> Result<Option<QualifiedName>> {
    let definitions = caller.definitions();
    let mut schemas = match schema {
        Some(schema) => vec![definitions.get_schema(schema)?.to_owned()],
        None => caller.lookup_path(),
    };
    schemas.sort();
    schemas.dedup();
    let has_it = |table: &&Arc<Relation>| table.indexes().iter().any(|index| name.matches(&index.name));
    let mut tables = schemas.iter().flat_map(|schema| definitions.relations_in(schema)).filter(has_it);
    match (tables.next(), tables.next()) {
        (None, _) => cx.skip_if(if_exists, error!(UNDEFINED_OBJECT, "index \"{name}\" does not exist")).map(|()| None),
        (Some(table), None) => {
            Ok(Some(QualifiedName { schema: Some(Name::exact(&table.schema)), name: Name::exact(&table.name) }))
        }
        (Some(first), Some(second)) => {
            Err(error!(AMBIGUOUS_ALIAS, "both {} and {} have an index \"{name}\"", first.label(), second.label()).hint(
                "Name its table: DROP INDEX name ON table, or ALTER TABLE table RENAME CONSTRAINT name TO other.",
            ))
        }
    }
}
