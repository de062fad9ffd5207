//! The statements that change or lock rows.

pub mod constraints;
pub mod remote;
mod whole_table;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::physical_expr::PhysicalExpr;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::{Columns, Context, Outcome, Tag, copy, read, short};
use crate::catalog::{Object, Relation};
use crate::error::{Error, Result};
use crate::query::{Caller, Locks, Plan, Subject, Writing};
use crate::sql::dml::Action;
use crate::sql::dml::Output;
use crate::sql::{CapturedRows, Kind, name_parts};
use crate::sql::{Dml, QualifiedName, Write};
use crate::txn::{Edit, Transaction};
use crate::types::{SqlType, Value, arrow_schema};
use crate::{bail, error, work};

pub(super) async fn run(txn: &mut Transaction, cx: &Context, write: &Write, values: &[Value]) -> Result<Outcome> {
    if let Write::Dml(dml) = write
        && let Some((plan, changes)) = short::run(txn, cx, Subject::Dml(dml), values).await?
        && let Some(writing) = &plan.writing
    {
        let mut edit = edit_of(txn, writing, &plan.locks)?;
        return apply(txn, cx, dml, (&mut edit, writing), &plan.columns, stream::iter([Ok(changes)])).await;
    }
    work::offload().await;
    Box::pin(run_long(txn, cx, write, values)).await
}

async fn run_long(txn: &mut Transaction, cx: &Context, write: &Write, values: &[Value]) -> Result<Outcome> {
    let done = |tag| move |()| Outcome::done(tag);
    match write {
        Write::Dml(dml) if cx.settings.fmtonly => {
            let types: Vec<_> = values.iter().map(|value| value.ty.clone()).collect();
            Ok(match describe(txn, cx, dml, &types).await?.1 {
                Some(columns) => Outcome::Rows(stream::empty().boxed(), columns, Tag::of(dml)),
                None => Outcome::Done(Tag::of(dml).after(0)),
            })
        }
        Write::Dml(dml) if is_remote(txn, cx, dml)? => remote::write(txn, cx, dml, values).await,
        Write::Dml(dml) => write_rows(txn, cx, dml, values).await,
        Write::Rows(rows) => Ok(Outcome::Done(Tag::Insert.after(insert_captured(txn, cx, rows).await?))),
        Write::CopyFrom(copy) => copy::start_copy_from(txn, cx, copy).await,
        Write::ExecuteAt(call) => remote::execute_at(txn, cx, call, values).await,
        Write::Truncate { names, restart, cascade } => {
            whole_table::truncate(txn, cx, names, *restart, *cascade).await.map(done("TRUNCATE TABLE"))
        }
        Write::SetConstraints { names, defers } => {
            constraints::set(txn, cx, names, *defers).await.map(done("SET CONSTRAINTS"))
        }
        Write::Switch(switch) => whole_table::switch(txn, cx, switch).await.map(done("ALTER TABLE")),
        Write::Lock { names, mode, on_locked } => {
            whole_table::lock(txn, cx, names, *mode, *on_locked).await.map(done("LOCK TABLE"))
        }
    }
}

/// A statement's parameters, and the columns of its `RETURNING`, and whether no source had a part in those.
pub async fn describe(
    txn: &Transaction,
    cx: &Context,
    dml: &Arc<Dml>,
    declared: &[SqlType],
) -> Result<(Vec<SqlType>, Option<Columns>, bool)> {
    let shape = cx.instance.engine.describe(Subject::Dml(dml), &cx.caller(txn)?, declared).await?;
    Ok((shape.parameters, dml.returns_rows().then(|| shape.columns.into()), shape.local))
}

fn is_remote(txn: &Transaction, cx: &Context, dml: &Dml) -> Result<bool> {
    cx.caller(txn)?.is_remote(name_parts(&dml.table))
}

/// Returns the number of rows.
async fn insert_captured(txn: &mut Transaction, cx: &Context, rows: &CapturedRows) -> Result<usize> {
    let (plan, _, mut edit) = start_edit(txn, cx, Subject::Rows(rows), &[]).await?;
    let mut batches = read::rows(cx, &plan).await?;
    while let Some(batch) = batches.try_next().await? {
        edit.absorb(&batch)?;
    }
    finish_edit(txn, cx, &mut edit, false).await
}

async fn write_rows(txn: &mut Transaction, cx: &Context, dml: &Arc<Dml>, values: &[Value]) -> Result<Outcome> {
    let (plan, writing, mut edit) = start_edit(txn, cx, Subject::Dml(dml), values).await?;
    let changes = read::rows(cx, &plan).await?;
    apply(txn, cx, dml, (&mut edit, &writing), &plan.columns.into(), changes).await
}

/// Makes a statement's changes, which come as [`Writing`] describes them. `columns` are those that it returns.
async fn apply(
    txn: &mut Transaction,
    cx: &Context,
    dml: &Dml,
    (edit, writing): (&mut Edit, &Writing),
    columns: &Columns,
    mut batches: impl Stream<Item = Result<RecordBatch>> + Unpin,
) -> Result<Outcome> {
    let tag = Tag::of(dml);
    edit.only_once = matches!(dml.action, Action::Merge { .. }) || dml.on_conflict.is_some();
    match &dml.on_conflict {
        Some(clause) if clause.set.is_empty() => edit.skip_repeats(&writing.arbiters),
        _ => edit.upsert_index = writing.arbiters.first().copied(),
    }
    let mut returned = Vec::new();
    let mut bytes = 0;
    while let Some(batch) = batches.try_next().await? {
        for rows in edit.absorb(&batch)?.into_iter().filter(|_| !writing.returning.is_empty()) {
            let rows = batch_of(rows)?;
            let batch = RecordBatch::try_new(arrow_schema(columns), arrays(&writing.returning, &rows)?)?;
            bytes += batch.get_array_memory_size();
            if bytes > cx.instance.engine.resources.limits.query_memory {
                bail!(OUT_OF_MEMORY, "the rows of RETURNING need more memory than a query may have");
            }
            returned.push(batch);
        }
    }
    if writing.numbers_first && edit.count > 0 {
        edit.identity = edit.identity.or_else(|| cx.backend.current_value(writing.table.id));
    }
    let count = finish_edit(txn, cx, edit, dml.returns_rows()).await?;
    if let Some(Output::Into(table, names)) = &dml.output {
        let rows =
            CapturedRows { table: table.clone(), names: names.clone(), columns: columns.clone(), batches: returned };
        work::offload().await;
        return Box::pin(insert_captured(txn, cx, &rows)).await.map(|_| {
            cx.counters.set_rows(count);
            Outcome::Done(tag.after(count))
        });
    }
    Ok(match dml.returns_rows() {
        true => Outcome::Rows(stream::iter(returned).map(Ok).boxed(), columns.clone(), tag),
        false => Outcome::Done(tag.after(count)),
    })
}

/// Plans a write to a memory table, and takes its locks.
pub(super) async fn start_edit(
    txn: &mut Transaction,
    cx: &Context,
    subject: Subject<'_>,
    values: &[Value],
) -> Result<(Plan, Arc<Writing>, Edit)> {
    let plan = short::plan(txn, cx, subject, values, short::Run::Same).await?;
    let writing = plan.writing.clone().ok_or_else(|| error!(INTERNAL_ERROR, "the statement writes no table"))?;
    check_writing(txn, cx, &writing, subject)?;
    let locks = plan.locks.clone();
    let plan = read::lock(txn, cx, plan).await?;
    let edit = edit_of(txn, &writing, &locks)?;
    Ok((plan, writing, edit))
}

/// Fails unless the connection may now write so.
pub(super) fn check_writing(txn: &Transaction, cx: &Context, writing: &Writing, subject: Subject) -> Result<()> {
    let table = &writing.table;
    let tag = match subject {
        Subject::Dml(dml) => Tag::of(dml).name(),
        Subject::Copy(_) => "COPY FROM",
        _ => "INSERT",
    };
    check_writable(cx, table, tag)?;
    if writing.overrides_identity && writing.copied.is_none() && cx.identity_insert != Some(table.id) {
        return Err(error!(GENERATED_ALWAYS, "cannot insert a value into the identity column of {}", table.label())
            .hint(format!("Leave the column out, or first run SET IDENTITY_INSERT {} ON.", table.name)));
    }
    if writing.overrides_identity {
        let caller = cx.caller(txn)?;
        let refusal =
            |error: Error| error.hint("Only a table's owner may give values to a column that is always generated.");
        caller.definitions().rights(&cx.user).require_owner(&Object::Relation(table.id)).map_err(refusal)?;
    }
    Ok(())
}

fn edit_of(txn: &Transaction, writing: &Writing, locks: &Locks) -> Result<Edit> {
    let mut edit = txn.edit(&writing.table)?;
    edit.reads_table = locks.read.contains(&writing.table.id);
    edit.rules = writing.rules.clone();
    if let Some(columns) = &writing.assigned {
        edit.only_assigns(columns);
    }
    Ok(edit)
}

/// Returns the number of rows that it changed. `is_returned` says whether the client gets to see them at once.
pub(super) async fn finish_edit(
    txn: &mut Transaction,
    cx: &Context,
    edit: &mut Edit,
    is_returned: bool,
) -> Result<usize> {
    let (table, count, identity) = (edit.table.clone(), edit.count, edit.identity);
    if count > 0 {
        remote::check_nothing_written(txn, &table)?;
        let changed = txn.finish_edit(edit).await?;
        constraints::enforce(txn, cx, changed).await?;
    }
    if let Some(last) = identity {
        cx.backend.note_next_value(table.id, last);
        if is_returned || !cx.is_alone {
            Box::pin(txn.reserve_identities(&table)).await?;
        }
        *cx.counters.identity.lock() = identity;
        *cx.counters.scope_identity.lock() = identity;
    }
    cx.counters.set_rows(count);
    Ok(count)
}

fn check_writable(cx: &Context, table: &Relation, tag: &str) -> Result<()> {
    if table.is_temporary() { Ok(()) } else { cx.check_not_read_only(tag) }
}

/// Finds a relation, and fails unless it is a memory table.
pub fn memory_table(caller: &Caller, name: &QualifiedName) -> Result<Arc<Relation>> {
    let table = caller.get(name)?;
    if table.bare_kind() != Kind::Table {
        bail!(WRONG_OBJECT_TYPE, "\"{name}\" is a {}, not a table", table.noun());
    }
    Ok(table.clone())
}

pub(super) fn arrays(exprs: &[Arc<dyn PhysicalExpr>], rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| crate::query::evaluate(expr.as_ref(), rows)).collect()
}

/// These arrays as a batch, where their names do not matter.
pub(super) fn batch_of(arrays: Vec<ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter(arrays.into_iter().map(|array| ("", array)))?)
}
