//! `CREATE VIEW`.

use std::sync::Arc;

use super::relations::{already_exists, name_columns, occupant, with_readers};
use super::tables::{lifetime_of, temporary_occupant};
use crate::catalog::TEMPORARY_SCHEMA;
use crate::catalog::{Definitions, Object, Relation, RelationKind};
use crate::command::Context;
use crate::error::Result;
use crate::query::Caller;
use crate::query::Subject;
use crate::sql::Kind;
use crate::sql::NewView;
use crate::txn::Transaction;
use crate::types::Column;
use crate::{bail, error};

pub async fn create(txn: &mut Transaction, cx: &Context, new: &NewView) -> Result<()> {
    let NewView { name, or_replace, columns: column_names, query, .. } = new;
    // It must mean the same in every batch, so it sees no variable. T-SQL's views see no temporary table either.
    let caller = match new.temporary || !query.dialect.is_tsql() {
        true => Caller { variables: None, written_server: None, snapshots: None, ..cx.caller(txn)? },
        false => cx.shared_caller(txn)?,
    };
    let definitions = caller.definitions();
    let plan = cx.instance.engine.plan(Subject::Definition(query), &caller, &[]).await?;
    let reads_temporary =
        plan.reads.relations.iter().any(|id| definitions.relations.get(id).is_some_and(|it| it.is_temporary()));
    if reads_temporary && !new.temporary {
        cx.notice(format_args!("view \"{name}\" will be a temporary view"));
    }
    let lifetime = (new.temporary || reads_temporary).then(|| lifetime_of(cx, false));
    let outputs = plan.columns.iter().map(|column| column.name.clone()).collect();
    let kind = RelationKind::View { outputs, zone: Some(caller.zone.to_string()), date_order: caller.date_order };
    let old = match &lifetime {
        Some(lifetime) => temporary_occupant(txn, name, lifetime)?,
        None => occupant(&caller, name)?,
    };
    let blank = match &old {
        Some(old) if *or_replace => {
            definitions.rights(&cx.user).require_owner(&Object::Relation(old.id))?;
            Relation { kind, unreviewed: false, ..Relation::clone(old) }
        }
        Some(old) => return Err(already_exists(old)),
        None if lifetime.is_some() => {
            Relation::new(txn.new_temporary_id(), (TEMPORARY_SCHEMA.into(), name.name.spelling()), &cx.user, kind)
        }
        None => caller.new_relation(name, kind)?,
    };
    let view = Relation {
        query: query.text.to_string(),
        dialect: query.dialect,
        search_path: if reads_temporary { caller.lookup_path() } else { caller.search_path.clone() },
        columns: name_columns(plan.columns, column_names)?,
        reads: plan.reads,
        bindings: plan.bindings,
        ..blank
    };
    match (&old, lifetime) {
        (Some(old), _) => check_replacement(definitions, old, &view)?,
        (None, Some(lifetime)) => return txn.create_temporary(Arc::new(view), lifetime),
        (None, None) => {}
    }
    txn.redefine(view).await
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
