//! `CREATE`, `ALTER`, `REFRESH` and `VERIFY CACHED TABLE`: their names and rights. The module `cache` does the loading.

use std::sync::Arc;

use super::relations::{already_exists, occupant, owned};
use crate::bail;
use crate::cache::{Requester, amend};
use crate::catalog::{LoadType, Relation, RelationKind};
use crate::command::{Context, Outcome};
use crate::error::Result;
use crate::query::{Caller, Subject};
use crate::sql::{Kind, Load, Options, QualifiedName, Query};
use crate::txn::Transaction;

pub async fn create(
    txn: &mut Transaction,
    cx: &Context,
    name: &QualifiedName,
    is_view: bool,
    if_not_exists: bool,
    options: &Options,
    query: &Query,
) -> Result<()> {
    let caller = Caller { use_cache: true, ..cx.shared_caller(txn)? };

    if let Some(old) = occupant(&caller, name)? {
        return cx.skip_if(if_not_exists, already_exists(&old));
    }
    let options = amend(&Default::default(), options)?;
    let kind = RelationKind::Cache {
        options,
        zone: caller.zone.to_string(),
        indexes: Vec::new(),
        date_order: caller.date_order,
        is_view,
    };
    let blank = Relation { dialect: query.dialect, ..caller.new_relation(name, kind)? };
    cx.instance.caches.check(Arc::new(blank.clone()))?;
    // As the caller, who may name only what they may read.
    let plan = cx.instance.engine.plan(Subject::Definition(query), &caller, &[]).await?;
    if !plan.locks.tables.is_empty() || !plan.locks.rows.is_empty() {
        bail!(FEATURE_NOT_SUPPORTED, "the query of a cached table cannot take locks");
    }
    let table = Relation {
        query: query.text.to_string(),
        search_path: caller.search_path.clone(),
        columns: plan.columns,
        reads: plan.reads,
        bindings: plan.bindings,
        ..blank
    };
    let table = txn.define(|editor| Ok(editor.put_relation(table))).await?;
    let requester = Requester { progress: &|message| cx.progress(message), is_alone: cx.is_alone };
    cx.instance.caches.create(txn, table, requester).await
}

pub async fn alter(txn: &mut Transaction, cx: &Context, name: &QualifiedName, changes: &Options) -> Result<()> {
    let old = cached_table(txn, cx, name)?;
    let mut new = Relation::clone(&old);
    if let RelationKind::Cache { options, .. } = &mut new.kind {
        *options = amend(options, changes)?;
    }
    redefine(txn, cx, &old, new).await
}

/// Gives a cached table other options or indexes.
pub async fn redefine(txn: &mut Transaction, cx: &Context, old: &Arc<Relation>, new: Relation) -> Result<()> {
    let requester = Requester { progress: &|message| cx.progress(message), is_alone: cx.is_alone };
    cx.instance.caches.alter(txn, old, new, requester).await
}

pub async fn load(txn: &mut Transaction, cx: &Context, load: &Load) -> Result<Outcome> {
    let (tag, name, load_type) = match load {
        Load::Refresh { name, full: true } => ("REFRESH CACHED TABLE", name, LoadType::Full),
        Load::Refresh { name, full: false } => ("REFRESH CACHED TABLE", name, LoadType::Incremental),
        Load::RefreshView { name } => ("REFRESH MATERIALIZED VIEW", name, LoadType::Full),
        Load::Verify { name } => ("VERIFY CACHED TABLE", name, LoadType::Verify),
    };
    cx.check_not_read_only(tag)?;
    if !cx.passes_over(tag) {
        let id = cached_table(txn, cx, name)?.id;
        let requester = Requester { progress: &|message| cx.progress(message), is_alone: cx.is_alone };
        cx.instance.caches.refresh(txn, id, load_type, requester).await?;
    }
    Ok(Outcome::done(tag))
}

/// Finds a cached table, and fails unless the caller owns it.
fn cached_table(txn: &Transaction, cx: &Context, name: &QualifiedName) -> Result<Arc<Relation>> {
    let table = owned(&cx.shared_caller(txn)?, name)?;
    table.expect_kind(Kind::Cache).map(|()| table)
}
