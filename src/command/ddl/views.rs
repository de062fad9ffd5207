//! `CREATE VIEW`.

use std::sync::Arc;

use super::relations::{already_exists, name_columns, occupant, with_readers};
use crate::catalog::{Definitions, Object, Relation, RelationKind};
use crate::command::Context;
use crate::error::Result;
use crate::query::Subject;
use crate::sql::{Kind, Name, QualifiedName, Query};
use crate::txn::Transaction;
use crate::types::Column;
use crate::{bail, error};

pub async fn create(
    txn: &mut Transaction,
    cx: &Context,
    name: &QualifiedName,
    or_replace: bool,
    column_names: &[Name],
    query: &Query,
) -> Result<()> {
    // It must mean the same to every connection, so it sees no temporary table and no variable.
    let caller = cx.shared_caller(txn)?;
    let definitions = caller.definitions();
    let plan = cx.instance.engine.plan(Subject::Definition(query), &caller, &[]).await?;
    let outputs = plan.columns.iter().map(|column| column.name.clone()).collect();
    let kind = RelationKind::View { outputs, date_order: caller.date_order };
    let old = occupant(&caller, name)?;
    let blank = match &old {
        Some(old) if or_replace => {
            definitions.rights(&cx.user).require_owner(&Object::Relation(old.id))?;
            Relation { kind, unreviewed: false, ..Relation::clone(old) }
        }
        Some(old) => return Err(already_exists(old)),
        None => caller.new_relation(name, kind)?,
    };
    let view = Relation {
        query: query.text.to_string(),
        dialect: query.dialect,
        search_path: caller.search_path.clone(),
        columns: name_columns(plan.columns, column_names)?,
        reads: plan.reads,
        bindings: plan.bindings,
        ..blank
    };
    if let Some(old) = &old {
        check_replacement(definitions, old, &view)?;
    }
    txn.define(|editor| Ok(editor.put_relation(view))).await.map(drop)
}

/// A view that others read may gain columns at its end, and otherwise keeps its shape.
fn check_replacement(
    definitions: &Definitions,
    old: &Arc<Relation>,
    Relation { columns, reads, .. }: &Relation,
) -> Result<()> {
    old.expect_kind(Kind::View)?;
    let above = with_readers(definitions, vec![old.clone()]);
    if reads.relations.iter().any(|id| above.contains_key(id)) {
        bail!(INVALID_OBJECT_DEFINITION, "view \"{}\" would read itself", old.name);
    }
    let kept = |(position, was): &(usize, &Column)| {
        columns.get(*position).is_some_and(|new| new.name == was.name && new.ty.postgres() == was.ty.postgres())
    };
    match old.columns.iter().enumerate().find(|column| !kept(column)) {
        Some((_, lost)) if above.len() > 1 => Err(error!(
            INVALID_TABLE_DEFINITION,
            "cannot drop, move or retype column \"{}\" of view \"{}\", which other objects read", lost.name, old.name
        )
        .hint("Add new columns at the end, or drop the view with CASCADE and create it again.")),
        _ => Ok(()),
    }
}
