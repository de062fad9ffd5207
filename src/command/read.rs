//! Planning a query, taking the locks that it calls for, and starting it.

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::LogicalPlanBuilder;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Columns, Context, short};
use crate::bail;
use crate::error::Result;
use crate::query::{Locks, Plan, Subject};
use crate::sql::{OnLocked, Query};
use crate::txn::Transaction;
use crate::types::{Batches, Value};

/// The plan of a statement that only reads, with its locks taken. `bound` is one that was made earlier, if there is one.
pub async fn locked_plan(
    txn: &mut Transaction,
    cx: &Context,
    subject: Subject<'_>,
    values: &[Value],
    mut bound: Option<Plan>,
) -> Result<Plan> {
    // A lock vouches only for the snapshot of its own attempt.
    bound.take_if(|plan| !plan.locks.tables.is_empty());
    loop {
        let start = cx.begin_attempt(txn)?;
        let outcome = match bound.take() {
            Some(plan) => lock(txn, cx, plan).await,
            None => plan(txn, cx, subject, values).await,
        };
        if let Some(outcome) = cx.end_attempt(txn, start, outcome) {
            return outcome;
        }
    }
}

/// Starts a query, from its generic plan if it has one. `bound` is as for [`locked_plan`].
pub async fn query(
    txn: &mut Transaction,
    cx: &Context,
    query: &Query,
    values: &[Value],
    bound: Option<Plan>,
) -> Result<(Batches, Columns)> {
    if bound.is_none()
        && cx.script.is_some()
        && let Some((plan, rows)) = short::read(txn, cx, query.into(), values).await?
    {
        return Ok((stream::iter([Ok(rows)]).boxed(), plan.columns.clone()));
    }
    let plan = Box::pin(locked_plan(txn, cx, query.into(), values, bound)).await?;
    Ok((Box::pin(rows(cx, &plan)).await?, plan.columns.into()))
}

/// As [`locked_plan`], within another statement's attempt.
pub(super) async fn plan(txn: &mut Transaction, cx: &Context, subject: Subject<'_>, values: &[Value]) -> Result<Plan> {
    let plan = short::plan(txn, cx, subject, values, short::Run::Same).await?;
    lock(txn, cx, plan).await
}

/// If the plan locks rows, it is run to find them, and the plan that is returned reads its result.
pub(super) async fn lock(txn: &mut Transaction, cx: &Context, mut plan: Plan) -> Result<Plan> {
    if cx.settings.fmtonly {
        return Ok(plan);
    }
    if !plan.reads.relations.is_empty() {
        txn.start_reading(cx.settings.isolation);
    }
    let locks = std::mem::take(&mut plan.locks);
    if plan.writing.is_none() && !locks.tables.is_empty() {
        cx.check_not_read_only("a query that takes locks")?;
    }
    lock_tables(txn, &locks).await?;
    if locks.rows.is_empty() {
        return Ok(plan);
    }
    for lock in locks.rows.iter().filter(|lock| lock.on_locked == OnLocked::Skip) {
        lock.skipped.get_or_init(|| txn.rows_locked_by_others(lock.table.id, lock.mode));
    }
    let plan = Box::pin(materialize(cx, plan)).await?;
    for lock in locks.rows {
        let ids = std::mem::take(&mut *lock.ids.lock());
        txn.lock_rows(&lock.table, lock.mode, &ids.into(), lock.on_locked).await?;
    }
    Ok(plan)
}

pub(super) async fn lock_tables(txn: &mut Transaction, locks: &Locks) -> Result<()> {
    let mut tables = locks.tables.clone();
    // Two statements that each held the weaker of their locks on a table could wait for each other's.
    tables.sort_by_key(|(id, mode, _)| (*id, Reverse(*mode)));
    for (id, mode, on_locked) in tables {
        txn.lock_table(id, mode, on_locked).await?;
    }
    txn.note_reads(&locks.read).await
}

async fn materialize(cx: &Context, plan: Plan) -> Result<Plan> {
    let batches = collect(cx, cx.instance.engine.execute(&plan).await?, "a statement that locks rows").await?;
    let schema = batches.first().map_or_else(|| plan.logical.schema().inner().clone(), |batch| batch.schema());
    let rows = provider_as_source(Arc::new(MemTable::try_new(schema, vec![batches])?));
    Ok(Plan { logical: LogicalPlanBuilder::scan("locked", rows, None)?.build()?, ..plan })
}

/// Reads a result to its end, within the memory of one query. `of` names it in the error.
pub async fn collect(
    cx: &Context,
    mut batches: Batches,
    of: &str,
) -> Result<Vec<datafusion::arrow::array::RecordBatch>> {
    let mut all = Vec::new();
    let mut bytes = 0;
    while let Some(batch) = batches.try_next().await? {
        bytes += batch.get_array_memory_size();
        if bytes > cx.instance.engine.resources.limits.query_memory {
            bail!(OUT_OF_MEMORY, "the rows of {of} need more memory than a query may have");
        }
        all.push(batch);
    }
    Ok(all)
}

/// Starts a plan, unless only its columns are wanted.
pub async fn rows(cx: &Context, plan: &Plan) -> Result<Batches> {
    if cx.settings.fmtonly {
        return Ok(stream::empty().boxed());
    }
    plan.warnings.iter().for_each(|warning| cx.warn(warning.clone()));
    cx.instance.engine.execute(plan).await
}
