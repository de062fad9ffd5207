//! `TRUNCATE`, `ALTER TABLE ... SWITCH` and `LOCK TABLE`.

use std::sync::Arc;

use tokio::task::block_in_place;

use super::constraints;
use super::{check_writable, memory_table, remote};
use crate::bail;
use crate::catalog::{Object, Relation};
use crate::command::Context;
use crate::command::read;
use crate::error::Result;
use crate::query::Subject;
use crate::sql::Expressions;
use crate::sql::{LockMode, OnLocked, Privilege, QualifiedName, Switch};
use crate::txn::Transaction;
use crate::types::SqlType;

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
    cascade: bool,
) -> Result<()> {
    if cx.passes_over("TRUNCATE TABLE") {
        return Ok(());
    }
    let (mut names, mut tables) = (Vec::from_iter(names.iter().rev().cloned()), Vec::<Arc<Relation>>::new());
    while let Some(name) = names.pop() {
        let table = exclusive(txn, cx, &name, &[Privilege::Truncate], "TRUNCATE").await?;
        if tables.iter().all(|known| known.id != table.id) {
            let caller = cx.caller(txn)?;
            let referrers = caller.definitions().referrers(table.id).filter(|_| cascade);
            names.extend(referrers.map(|(child, _)| QualifiedName::exact(&child.schema, &child.name)));
            tables.push(table);
        }
    }
    for table in &tables {
        constraints::check_unreferred(txn, cx, table, &tables)?;
        let restarts = table.shape().and_then(|shape| shape.identity()).is_some_and(|(_, identity)| identity.restarts);
        txn.truncate(table, restart.unwrap_or(restarts))?;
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
    let numbers = (partition_number(txn, cx, &from.1).await?, partition_number(txn, cx, &to.1).await?);
    constraints::check_unreferred(txn, cx, &source, &[])?;
    if *truncate_target {
        constraints::check_unreferred(txn, cx, &target, &[])?;
    }
    let partition = |table: &Relation, name: &QualifiedName, number: Option<i64>| {
        let count = txn.table(table)?.rows.physical_layout.partition_count() as i64;
        match number.or((count == 1).then_some(1)) {
            Some(number) if (1..=count).contains(&number) => Ok(number as usize - 1),
            _ => bail!(
                INVALID_PARAMETER_VALUE,
                "SWITCH needs the number of a partition of \"{name}\", from 1 to {count}"
            ),
        }
    };
    let from = (&source, partition(&source, &from.0, numbers.0)?);
    let to = (&target, partition(&target, &to.0, numbers.1)?);
    if source.id == target.id {
        bail!(INVALID_PARAMETER_VALUE, "a partition can only be switched to another table");
    }
    let formulas = |table: &Relation| {
        table.shape().map(|shape| shape.rules.iter().map(|rule| rule.computed.clone()).collect::<Vec<_>>())
    };
    if formulas(&source) != formulas(&target) {
        bail!(INVALID_TABLE_DEFINITION, "{} and {} differ in their computed columns", source.label(), target.label());
    }
    block_in_place(|| txn.switch(from, to, *truncate_target))?;
    constraints::validate(txn, cx, &target, |_| true).await
}

async fn partition_number(txn: &mut Transaction, cx: &Context, given: &Option<Expressions>) -> Result<Option<i64>> {
    let Some(given) = given else { return Ok(None) };
    let plan = read::plan(txn, cx, Subject::Values(given, &[SqlType::Int8.into()]), &[]).await?;
    let number = cx.instance.engine.row(&plan).await?.pop().and_then(|value| i64::try_from(value.scalar).ok());
    Ok(Some(number.unwrap_or(0)))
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
        // Any relation can be kept from being dropped, as pg_dump asks.
        let any = caller.find(name)?.filter(|found| mode == LockMode::AccessShare && found.has_rows()).cloned();
        let table = any.map_or_else(|| memory_table(&caller, name), Ok)?;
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
