//! `TRUNCATE`, `ALTER TABLE ... SWITCH` and `LOCK TABLE`.

use std::sync::Arc;

use tokio::task::block_in_place;

use super::{check_writable, memory_table, remote};
use crate::bail;
use crate::catalog::{Object, Relation};
use crate::command::Context;
use crate::error::Result;
use crate::sql::{LockMode, OnLocked, Privilege, QualifiedName, Switch};
use crate::txn::Transaction;

/// Finds a memory table on which the user has these privileges, and locks out all other writers.
async fn exclusive(
    txn: &mut Transaction,
    cx: &Context,
    name: &QualifiedName,
    privileges: &[Privilege],
    tag: &str,
) -> Result<Arc<Relation>> {
    let caller = cx.caller(txn)?;
    let table = memory_table(&caller, name)?;
    privileges.iter().try_for_each(|privilege| caller.definitions().rights(&cx.user).require_on(*privilege, &table))?;
    check_writable(cx, &table, tag)?;
    remote::check_nothing_written(txn, &table)?;
    txn.lock_table(table.id, LockMode::AccessExclusive, OnLocked::Wait).await?;
    Ok(table)
}

pub async fn truncate(
    txn: &mut Transaction,
    cx: &Context,
    names: &[QualifiedName],
    restart: Option<bool>,
) -> Result<()> {
    if cx.passes_over("TRUNCATE TABLE") {
        return Ok(());
    }
    for name in names {
        let table = exclusive(txn, cx, name, &[Privilege::Truncate], "TRUNCATE").await?;
        let restarts = table.shape().and_then(|shape| shape.identity()).is_some_and(|(_, identity)| identity.restarts);
        txn.truncate(&table, restart.unwrap_or(restarts))?;
    }
    Ok(())
}

pub async fn switch(txn: &mut Transaction, cx: &Context, Switch { from, to, truncate_target }: &Switch) -> Result<()> {
    const TAG: &str = "ALTER TABLE";
    if cx.passes_over(TAG) {
        return Ok(());
    }
    let source = exclusive(txn, cx, &from.0, &[Privilege::Select, Privilege::Truncate], TAG).await?;
    let target = exclusive(txn, cx, &to.0, &[Privilege::Insert, Privilege::Truncate], TAG).await?;
    let partition = |table: &Relation, (name, number): &(QualifiedName, Option<i64>)| {
        let count = txn.table(table)?.rows.physical_layout.partition_count() as i64;
        match number.or((count == 1).then_some(1)) {
            Some(number) if (1..=count).contains(&number) => Ok(number as usize - 1),
            _ => bail!(
                INVALID_PARAMETER_VALUE,
                "SWITCH needs the number of a partition of \"{name}\", from 1 to {count}"
            ),
        }
    };
    let from = (&source, partition(&source, from)?);
    let to = (&target, partition(&target, to)?);
    if source.id == target.id {
        bail!(INVALID_PARAMETER_VALUE, "a partition can only be switched to another table");
    }
    block_in_place(|| txn.switch(from, to, *truncate_target))
}

pub async fn lock(
    txn: &mut Transaction,
    cx: &Context,
    names: &[QualifiedName],
    mode: LockMode,
    on_locked: OnLocked,
) -> Result<()> {
    if cx.passes_over("LOCK TABLE") {
        return Ok(());
    }
    if cx.is_alone {
        bail!(NO_ACTIVE_SQL_TRANSACTION, "LOCK TABLE can only be used in transaction blocks");
    }
    // As in PostgreSQL, a stronger lock takes a stronger privilege.
    let weaker: &[Privilege] = match mode {
        LockMode::AccessShare => &[Privilege::Select, Privilege::Insert],
        LockMode::RowShare | LockMode::RowExclusive => &[Privilege::Insert],
        _ => &[],
    };
    let caller = cx.caller(txn)?;
    let rights = caller.definitions().rights(&cx.user);
    for name in names {
        let table = memory_table(&caller, name)?;
        let mut enough = weaker.iter().chain(&[Privilege::Delete, Privilege::Truncate]);
        let held = enough.find(|privilege| rights.holds(**privilege, &Object::Relation(table.id)));
        rights.require_on(held.copied().unwrap_or(Privilege::Update), &table)?;
        txn.lock_table(table.id, mode, on_locked).await?;
        if mode == LockMode::AccessExclusive && !table.is_temporary() {
            txn.lock_out_readers(table.id, on_locked).await?;
        }
    }
    Ok(())
}
