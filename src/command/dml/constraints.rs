//! Holding rows to their tables' `CHECK` constraints and foreign keys, and the actions that those take.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{check_writable, remote};
use crate::catalog::Relation;
use crate::command::Context;
use crate::error;
use crate::error::Result;
use crate::query::Subject;
use crate::sql::{Deferral, QualifiedName};
use crate::sql::{LockMode, OnLocked};
use crate::storage::Part;
use crate::txn::{Changed, RowChanges, RowRules, Transaction};
use crate::{bail, work};

/// Follows a statement's changes through all the tables that refer to them. As in PostgreSQL, that takes no rights.
pub(super) async fn enforce(txn: &mut Transaction, cx: &Context, first: Changed) -> Result<()> {
    let (mut waiting, mut done) = (VecDeque::from([first]), Vec::new());
    while let Some(changed) = waiting.pop_front() {
        work::check()?;
        let mut referrers = txn.affected_referrers(&changed)?;
        if !referrers.is_empty() {
            work::offload().await;
        }
        // An action may delete a row for which another key would refuse.
        referrers.sort_by_key(|(_, key)| !key.has_action());
        for (child, key) in referrers {
            let changes = txn.consequences(&changed, &child, &key)?;
            if !changes.batches.is_empty() {
                waiting.push_back(Box::pin(apply(txn, cx, changes)).await?);
            }
        }
        if !changed.table.foreign_keys().is_empty() {
            done.push(changed);
        }
    }
    for changed in done {
        Box::pin(txn.check_references(&changed)).await?;
    }
    Ok(())
}

async fn apply(txn: &mut Transaction, cx: &Context, RowChanges { table, batches }: RowChanges) -> Result<Changed> {
    check_writable(cx, &table, "the action of a foreign key")?;
    remote::check_nothing_written(txn, &table)?;
    txn.lock_table(table.id, LockMode::RowExclusive, OnLocked::Wait).await?;
    let mut edit = txn.edit(&table)?;
    edit.rules = rules_of(txn, cx, &table).await?;
    batches.iter().try_for_each(|batch| edit.absorb(batch).map(drop))?;
    txn.finish_edit(&mut edit).await
}

async fn rules_of(txn: &Transaction, cx: &Context, table: &Arc<Relation>) -> Result<Arc<RowRules>> {
    let plan = cx.instance.engine.plan(Subject::Padding(table, &table.columns, &[]), &cx.caller(txn)?, &[]).await?;
    Ok(plan.writing.map(|writing| writing.rules.clone()).unwrap_or_default())
}

/// Holds the rows that a table has to those of its enforced constraints whose names are `wanted`.
pub async fn validate(
    txn: &mut Transaction,
    cx: &Context,
    table: &Arc<Relation>,
    wanted: impl Fn(&str) -> bool,
) -> Result<()> {
    if table.checks().iter().any(|check| wanted(&check.name)) {
        let checks = rules_of(txn, cx, table).await?.checks.iter().filter(|(name, _)| wanted(name)).cloned().collect();
        let rules = RowRules { checks, ..RowRules::default() };
        for batch in txn.table(table)?.rows.parts.iter().flat_map(Part::live_rows) {
            rules.check(table, batch?.columns())?;
        }
    }
    for key in table.foreign_keys().iter().filter(|key| key.is_enforced && wanted(&key.name)) {
        txn.validate_reference(table, key).await?;
    }
    Ok(())
}

/// Refuses to take rows from a table wholesale while another refers to it, unless that is among those `emptied` too.
pub(super) fn check_unreferred(
    txn: &Transaction,
    cx: &Context,
    table: &Relation,
    emptied: &[Arc<Relation>],
) -> Result<()> {
    let caller = cx.caller(txn)?;
    if let Some((child, key)) =
        caller.definitions().referrers(table.id).find(|(child, _)| emptied.iter().all(|it| it.id != child.id))
    {
        let (table, child) = (table.label(), child.label());
        bail!(
            FEATURE_NOT_SUPPORTED,
            "cannot empty {table}, since foreign key \"{}\" of {child} refers to it: use DELETE",
            key.name
        );
    }
    Ok(())
}

/// `SET CONSTRAINTS`. No names stand for all.
pub(super) async fn set(txn: &mut Transaction, cx: &Context, names: &[QualifiedName], defers: bool) -> Result<()> {
    if cx.is_alone {
        cx.warn(error!(NO_ACTIVE_SQL_TRANSACTION, "SET CONSTRAINTS can only be used in transaction blocks"));
    }
    let (caller, mut keys) = (cx.caller(txn)?, Vec::new());
    for QualifiedName { schema, name, .. } in names {
        let definitions = caller.definitions();
        let path = match schema {
            Some(schema) => vec![definitions.get_schema(schema)?.into()],
            None => caller.lookup_path(),
        };
        let tables = path.iter().flat_map(|schema| definitions.relations_in(schema));
        let tables: Vec<_> = tables.filter(|table| table.part_names().any(|own| name.matches(own))).collect();
        if tables.is_empty() {
            bail!(UNDEFINED_OBJECT, "constraint \"{name}\" does not exist");
        }
        for table in tables {
            match table.foreign_keys().iter().find(|key| name.matches(&key.name) && key.deferral != Deferral::Never) {
                Some(key) => keys.push((table.id, key.name.clone())),
                None => bail!(WRONG_OBJECT_TYPE, "constraint \"{name}\" is not deferrable"),
            }
        }
    }
    txn.set_constraints(keys, defers).await
}
