//! Sequences, synonyms, alias types, and partition functions and schemes.

use std::sync::Arc;

use super::alter_table::restructure;
use super::relations::{already_exists, occupant, owned};
use crate::catalog::{Relation, RelationKind};
use crate::command::{Context, read};
use crate::error::Result;
use crate::query::{Caller, Subject};
use crate::sql::{
    COUNTING, ColumnRule, Expressions, Kind, LockMode, Name, NewObject, OnLocked, Partitioning, QualifiedName,
    TableShape,
};
use crate::txn::Transaction;
use crate::types::SqlType;
use crate::types::{Column, Declared, Zone};
use crate::{bail, error};

pub async fn create(txn: &mut Transaction, cx: &Context, name: &QualifiedName, object: &NewObject) -> Result<()> {
    let caller = cx.shared_caller(txn)?;
    if let Some(old) = occupant(&caller, name)? {
        return Err(already_exists(&old));
    }
    if name.is_temporary() {
        bail!(INVALID_NAME, "\"{name}\" is a name for a temporary table");
    }
    let typed = |kind, ty: &Declared| -> Result<Relation> {
        Ok(Relation {
            columns: vec![Column::declared("value", caller.resolve_type(ty)?.0)],
            ..caller.new_relation(name, kind)?
        })
    };
    let relation = match object {
        NewObject::Sequence(ty, sequence) => {
            let rules = vec![ColumnRule { identity: Some(COUNTING), ..ColumnRule::default() }];
            let shape =
                TableShape { rules, zone: Zone::UTC.to_string(), sequence: Some(*sequence), ..TableShape::default() };
            typed(RelationKind::Table(shape), ty)?
        }
        NewObject::Synonym(target) if target.len() > 4 => bail!(SYNTAX_ERROR, "a name has at most four parts"),
        NewObject::Synonym(target) => caller.new_relation(name, RelationKind::Synonym { target: target.clone() })?,
        NewObject::Type { base, not_null } => typed(RelationKind::Type { not_null: *not_null }, base)?,
        NewObject::PartitionFunction { ty, right, boundaries } => {
            let boundaries = evaluate(txn, cx, boundaries, &caller.resolve_type(ty)?.0).await?;
            typed(RelationKind::PartitionFunction { right: *right, boundaries }, ty)?
        }
        NewObject::PartitionScheme { function } => {
            let mut scheme = caller.new_relation(name, RelationKind::PartitionScheme)?;
            scheme.reads.relations.insert(of_kind(&caller, function, Kind::PartitionFunction)?.id);
            scheme
        }
    };
    let relation = txn.define(|editor| Ok(editor.put_relation(relation))).await?;
    if relation.shape().is_some() { txn.create_table(&relation) } else { Ok(()) }
}

fn of_kind<'a>(caller: &'a Caller, name: &Name, kind: Kind) -> Result<&'a Arc<Relation>> {
    let found = caller.find(&QualifiedName::bare(name.clone()))?.filter(|found| found.bare_kind() == kind);
    found.ok_or_else(|| error!(UNDEFINED_OBJECT, "{} \"{name}\" does not exist", kind.noun()))
}

/// Boundaries in their text forms.
async fn evaluate(txn: &mut Transaction, cx: &Context, boundaries: &Expressions, ty: &Declared) -> Result<Vec<String>> {
    if boundaries.trees.is_empty() {
        return Ok(Vec::new());
    }
    let plan = read::plan(txn, cx, Subject::Values(boundaries, &vec![ty.clone(); boundaries.trees.len()]), &[]).await?;
    let texts: Option<Vec<String>> =
        cx.instance.engine.row(&plan).await?.iter().map(|value| value.to_text(Zone::UTC)).collect();
    let texts = texts.ok_or_else(|| error!(FEATURE_NOT_SUPPORTED, "a partition's boundary cannot be NULL"))?;
    if texts.iter().collect::<std::collections::HashSet<_>>().len() < texts.len() {
        bail!(INVALID_OBJECT_DEFINITION, "a partition's boundary is given twice");
    }
    Ok(texts)
}

/// What `ON scheme (column)` stands for.
pub fn partitioning(caller: &Caller, scheme: &Name, column: &Column) -> Result<Partitioning> {
    let functions = of_kind(caller, scheme, Kind::PartitionScheme)?.reads.relations.iter();
    match functions
        .filter_map(|id| caller.definitions().relations.get(id))
        .next()
        .map(|function| (function, &function.kind))
    {
        Some((function, RelationKind::PartitionFunction { right, boundaries }))
            if function.columns[0].ty.postgres() == column.ty.postgres() =>
        {
            Ok(Partitioning {
                column: Name::exact(&column.name),
                right: *right,
                boundaries: boundaries.clone(),
                function: Some(function.id.0),
            })
        }
        _ => bail!(
            DATATYPE_MISMATCH,
            "column \"{}\" does not have the type of partition scheme \"{scheme}\"",
            column.name
        ),
    }
}

/// Changes the function and all the tables that follow it.
pub async fn alter_partition_function(
    txn: &mut Transaction,
    cx: &Context,
    name: &QualifiedName,
    splits: bool,
    boundary: &Expressions,
) -> Result<()> {
    let caller = cx.shared_caller(txn)?;
    let mut function = Relation::clone(&*owned(&caller, name)?);
    function.expect_kind(Kind::PartitionFunction)?;
    let boundary = evaluate(txn, cx, boundary, &function.columns[0].declaration()).await?.concat();
    let RelationKind::PartitionFunction { boundaries, .. } = &mut function.kind else { return Ok(()) };
    match (splits, boundaries.iter().position(|known| *known == boundary)) {
        (true, None) => boundaries.push(boundary),
        (true, Some(_)) => bail!(DUPLICATE_OBJECT, "\"{name}\" already has the boundary {boundary}"),
        (false, Some(position)) => drop(boundaries.remove(position)),
        (false, None) => bail!(UNDEFINED_OBJECT, "\"{name}\" has no boundary {boundary}"),
    }
    let boundaries = boundaries.clone();
    let function = txn.define(|editor| Ok(editor.put_relation(function))).await?;
    for old in caller.definitions().readers_of(function.id) {
        let mut new = Relation::clone(old);
        if let RelationKind::Table(TableShape { partitioning: Some(by), .. }) = &mut new.kind {
            by.boundaries.clone_from(&boundaries);
            restructure(txn, cx, old, new).await?;
        }
    }
    Ok(())
}

/// Without `first`, it goes back to its start.
pub async fn restart_sequence(
    txn: &mut Transaction,
    cx: &Context,
    name: &QualifiedName,
    first: Option<i64>,
) -> Result<()> {
    let mut new = Relation::clone(&*owned(&cx.shared_caller(txn)?, name)?);
    new.expect_kind(Kind::Sequence)?;
    if let RelationKind::Table(TableShape { sequence: Some(sequence), .. }) = &mut new.kind {
        sequence.first = first.unwrap_or(sequence.start);
        if !(sequence.least..=sequence.greatest).contains(&sequence.first) {
            bail!(INVALID_PARAMETER_VALUE, "a sequence must start within its bounds");
        }
    }
    txn.lock_table(new.id, LockMode::AccessExclusive, OnLocked::Wait).await?;
    let new = txn.define(|editor| Ok(editor.put_relation(new))).await?;
    txn.create_table(&new)
}

/// An identity's sequence follows its column's type, which Django then states again.
pub fn retype_sequence(
    cx: &Context,
    caller: &Caller,
    name: &QualifiedName,
    if_exists: bool,
    ty: &SqlType,
) -> Result<()> {
    match cx.instance.engine.sequence_type(caller, name)? {
        None => cx.skip_if(if_exists, error!(UNDEFINED_TABLE, "sequence \"{name}\" does not exist")),
        Some(own) if own == *ty => Ok(()),
        Some(_) => bail!(FEATURE_NOT_SUPPORTED, "a sequence's type changes only with that of its identity column"),
    }
}
