//! `CREATE TABLE`, also of temporary tables and table variables.

use std::sync::Arc;

use datafusion::arrow::compute::cast;
use futures::TryStreamExt;

use super::alter_table::lock_referred;
use super::columns;
use super::relations::{already_exists, name_columns, occupant};
use super::table_changes::{MAX_COLUMNS, apply_all};
use crate::bail;
use crate::catalog::{Relation, RelationKind, TEMPORARY_SCHEMA};
use crate::command::dml::finish_edit;
use crate::command::{Context, Outcome, Tag, read};
use crate::error::Result;
use crate::query::relation_oid;
use crate::query::{Caller, Plan, Subject};
use crate::sql::Query;
use crate::sql::{ColumnRule, Name, NewTable, TableChange, TableShape};
use crate::txn::{Lifetime, Transaction};
use crate::types::Dialect;
use crate::types::Value;
use datafusion::sql::sqlparser::ast::{GroupByExpr, Select, TableFactor, TableWithJoins};

const MAX_TEMPORARY: usize = 1_000;

pub async fn create(txn: &mut Transaction, cx: &Context, new: &NewTable, values: &[Value]) -> Result<Outcome> {
    const TAG: &str = "CREATE TABLE";
    let caller = cx.caller(txn)?;
    let lifetime = lifetime_of(cx, new.is_variable);
    let taken =
        if new.temporary { temporary_occupant(txn, &new.name, &lifetime)? } else { occupant(&caller, &new.name)? };
    match taken {
        // A loop passes a table variable's declaration again and again.
        Some(_) if new.is_variable => return Ok(Outcome::done(TAG)),
        Some(old) => return cx.skip_if(new.if_not_exists, already_exists(&old)).map(|()| Outcome::done(TAG)),
        None => {}
    }
    let plan = match &new.query {
        Some(query) => Some(read::plan(txn, cx, query.into(), values).await?),
        None => None,
    };
    let table = Arc::new(define(txn, cx, &caller, new, plan.as_ref()).await?);
    // Binds the defaults as an insert would, so that a wrong one is refused now.
    cx.instance.engine.plan(Subject::Padding(&table, &[], &[]), &caller, &[]).await?;
    if new.temporary {
        txn.create_temporary(table.clone(), lifetime)?;
    } else {
        lock_referred(txn, &table, &[]).await?;
        txn.define(|editor| Ok(editor.put_relation(Relation::clone(&table)))).await?;
        txn.create_table(&table)?;
    }
    new.notices.iter().for_each(|notice| cx.notice(notice));
    let Some(plan) = plan.filter(|_| new.filled) else {
        // To `@@ROWCOUNT`, a declaration is no statement.
        if !new.is_variable {
            cx.counters.set_rows(0);
        }
        return Ok(Outcome::done(TAG));
    };
    let mut edit = txn.edit(&table)?;
    let mut batches = read::rows(cx, &plan).await?;
    while let Some(batch) = batches.try_next().await? {
        let columns =
            batch.columns().iter().zip(&table.columns).map(|(values, column)| cast(values, &column.ty.arrow()));
        edit.insert_rows(&columns.collect::<Result<Vec<_>, _>>()?)?;
    }
    Ok(Outcome::Done(Tag::Select.after(finish_edit(txn, cx, &mut edit, false).await?)))
}

/// A table variable ends with its batch, and any temporary table with the procedure that made it.
pub fn lifetime_of(cx: &Context, is_variable: bool) -> Lifetime {
    match &cx.script {
        Some(script) if is_variable => Lifetime::Variable(script.scope.clone()),
        Some(script) if !script.is_outermost => Lifetime::Scope(script.scope.clone()),
        _ => Lifetime::Connection,
    }
}

/// The temporary table of this name and scope, if another may be made at all.
pub fn temporary_occupant(
    txn: &Transaction,
    name: &crate::sql::QualifiedName,
    lifetime: &Lifetime,
) -> Result<Option<Arc<Relation>>> {
    if name.schema.as_ref().is_some_and(|schema| !schema.matches(TEMPORARY_SCHEMA) && !schema.matches("dbo")) {
        bail!(INVALID_TABLE_DEFINITION, "a temporary table or view cannot be in a schema");
    }
    let taken =
        txn.temporary_tables().find(|(old, until)| name.name.matches(&old.name) && until.has_same_scope(lifetime));
    if taken.is_none() && txn.temporary_tables().count() >= MAX_TEMPORARY {
        bail!(PROGRAM_LIMIT_EXCEEDED, "a connection can have at most {MAX_TEMPORARY} temporary tables");
    }
    Ok(taken.map(|(old, _)| old.clone()))
}

async fn define(
    txn: &mut Transaction,
    cx: &Context,
    caller: &Caller,
    new: &NewTable,
    plan: Option<&Plan>,
) -> Result<Relation> {
    let names: Vec<Name> = new.columns.iter().map(|column| Name::exact(&column.name)).collect();
    let mut columns = name_columns(plan.map_or(&new.columns, |plan| &plan.columns).clone(), &names)?;
    if let Some(query) = &new.query {
        for column in &mut columns {
            columns::widen(column);
            let is_collated = query.dialect.is_tsql() && column.ty.is_text();
            column.facets.collation = is_collated.then(|| column.facets.collation.unwrap_or_default());
        }
    }
    if !(1..=MAX_COLUMNS).contains(&columns.len()) {
        bail!(TOO_MANY_COLUMNS, "a table has from 1 to {MAX_COLUMNS} columns");
    }
    let mut shape = TableShape {
        indexes: Vec::new(),
        zone: caller.zone.to_string(),
        date_order: caller.date_order,
        ..new.shape.clone()
    };
    shape.rules.resize(columns.len(), ColumnRule::default());
    if let Some(query) = new.query.as_ref().filter(|query| query.dialect.is_tsql())
        && let Some(plan) = plan
    {
        inherit_rules(&mut shape.rules, caller, query, plan);
    }
    if let Some((name, identity)) = &new.numbered {
        if shape.identity().is_some() {
            bail!(INVALID_TABLE_DEFINITION, "a table can have only one identity column");
        }
        let rules = columns.iter().zip(&mut shape.rules).filter(|(column, _)| column.name == *name);
        rules.for_each(|(_, rule)| (rule.identity, rule.not_null) = (Some(*identity), true));
    }
    let blank = match new.temporary {
        true => Relation::new(
            txn.new_temporary_id(),
            (TEMPORARY_SCHEMA.into(), new.name.name.spelling()),
            &cx.user,
            RelationKind::Table(shape),
        ),
        false => caller.new_relation(&new.name, RelationKind::Table(shape))?,
    };
    let dialect = if cx.script.is_some() { Dialect::Tsql } else { Dialect::Postgres };
    let mut table = Relation { columns, dialect, ..blank };
    columns::settle(cx, caller, &mut table, 0).await?;
    let indexes =
        new.shape.indexes.iter().map(|index| TableChange::AddIndex { index: index.clone(), if_not_exists: false });
    apply_all(txn, cx, &mut table, indexes.chain(new.changes.iter().cloned()).collect()).await?;
    Ok(table)
}

/// In T-SQL, a column that is copied from a lone table keeps its `NOT NULL`, and if it is copied once, its identity.
fn inherit_rules(rules: &mut [ColumnRule], caller: &Caller, query: &Query, plan: &Plan) {
    let is_lone = |select: &Select| {
        matches!(&select.from[..], [TableWithJoins { relation: TableFactor::Table { .. }, joins }] if joins.is_empty())
            && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
    };
    if query.tree.with.is_some() || !query.tree.body.as_select().is_some_and(is_lone) {
        return;
    }
    let tables = || plan.reads.relations.iter().filter_map(|id| caller.definitions().relations.get(id));
    for (rule, column) in rules.iter_mut().zip(&plan.columns) {
        let original = column.origin.and_then(|(oid, number)| {
            tables().find(|table| relation_oid(table.id) as u32 == oid)?.shape()?.rules.get(number as usize - 1)
        });
        let copies = plan.columns.iter().filter(|other| other.origin == column.origin).count();
        rule.not_null = original.is_some_and(|original| original.not_null);
        rule.identity = original.and_then(|original| original.identity).filter(|it| it.restarts && copies == 1);
    }
}
