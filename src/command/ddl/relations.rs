//! What all kinds of relation share: a name in a schema, and the dependencies that decide what may be dropped.
//!
//! Each view and cached table records the servers and relations that its query names. Dropping one
//! of those is refused, or with `CASCADE` takes along all that is built on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::catalog::RelationKind;
use crate::catalog::{Definitions, Editor, Object, Relation, RelationId};
use crate::command::Context;
use crate::error::{Error, Result};
use crate::query::Caller;
use crate::sql::{Dropped, Kind, Name, Privilege, QualifiedName};
use crate::txn::Transaction;
use crate::types::Column;
use crate::{bail, error};

/// Finds a relation, and fails unless the caller owns it. With `if_exists`, a missing one is a notice and `None`.
pub fn find_owned(
    cx: &Context,
    caller: &Caller,
    name: &QualifiedName,
    noun: &str,
    if_exists: bool,
) -> Result<Option<Arc<Relation>>> {
    if if_exists && caller.find(name)?.is_none() {
        cx.notice(format_args!("{noun} \"{name}\" does not exist, skipping"));
        return Ok(None);
    }
    owned(caller, name).map(Some)
}

/// Finds a relation, and fails unless the caller owns it.
pub fn owned(caller: &Caller, name: &QualifiedName) -> Result<Arc<Relation>> {
    let relation = caller.get(name)?;
    caller.definitions().rights(&caller.user).require_owner(&Object::Relation(relation.id))?;
    Ok(relation.clone())
}

/// The relation that has this name in the schema where a new one would go, if the caller may create there.
pub fn occupant(caller: &Caller, name: &QualifiedName) -> Result<Option<Arc<Relation>>> {
    let definitions = caller.definitions();
    let (schema, spelling) = definitions.place(name, &caller.search_path)?;
    definitions.rights(&caller.user).require(Privilege::Create, &Object::Schema(schema.clone()))?;
    let found = name.name.find_local(definitions.namesakes(&schema, &spelling), |relation| &relation.name)?;
    match found {
        None => refuse_twin(definitions, &schema, &spelling, &caller.user)?,
        Some(other)
            if let Some(database) = other
                .database
                .as_ref()
                .filter(|_| !other.is_in(name.database.as_ref(), caller.database.as_deref())) =>
        {
            return Err(error!(
                DUPLICATE_TABLE,
                "{} already exists, as part of database \"{database}\"",
                other.label()
            )
            .detail("All the databases that USE names share linkwire's schemas.")
            .hint("Give one of the two another name or schema."));
        }
        Some(_) => {}
    }
    Ok(found.cloned())
}

/// Refuses a name that differs only in letter case from that of another owner's relation. It would catch the
/// statements of those who spell that relation in this way.
pub fn refuse_twin(definitions: &Definitions, schema: &str, name: &str, owner: &str) -> Result<()> {
    match definitions.namesakes(schema, name).find(|twin| twin.owner != owner) {
        Some(twin) => Err(already_exists(twin).detail("Names that differ only in letter case must have one owner.")),
        None => Ok(()),
    }
}

pub fn already_exists(relation: &Relation) -> Error {
    error!(DUPLICATE_TABLE, "relation \"{}\" already exists", relation.name)
}

/// Whether the name is taken, which `IF NOT EXISTS` answers with a notice.
pub fn skips_existing(cx: &Context, caller: &Caller, name: &QualifiedName) -> Result<bool> {
    match occupant(caller, name)? {
        Some(old) => cx.skip_if(true, already_exists(&old)).map(|()| true),
        None => Ok(false),
    }
}

pub async fn drop(
    txn: &mut Transaction,
    cx: &Context,
    kind: Kind,
    Dropped { names, if_exists, cascade }: &Dropped<QualifiedName>,
) -> Result<()> {
    let caller = if matches!(kind, Kind::Table | Kind::View) { cx.caller(txn) } else { cx.shared_caller(txn) }?;
    let (mut shared, mut temporary) = (Vec::new(), Vec::new());
    for name in names {
        if matches!(kind, Kind::Procedure | Kind::Function) && !if_exists && caller.find(name)?.is_none() {
            bail!(UNDEFINED_FUNCTION, "{} \"{name}\" does not exist", kind.noun());
        }
        let Some(relation) = find_owned(cx, &caller, name, kind.noun(), *if_exists)? else { continue };
        relation.expect_kind(kind)?;
        // A script that clears the way for its own table must not take that of a script without `USE`.
        if let Some(database) = caller.user_database()
            && kind == Kind::Table
            && relation.dialect.is_tsql()
            && relation.database.is_none()
            && !relation.is_temporary()
        {
            return Err(error!(DUPLICATE_TABLE, "{} is not part of database \"{database}\"", relation.label())
                .hint("It was created before any USE. To drop it, run USE master first."));
        }
        if relation.is_temporary() { temporary.push(relation) } else { shared.push(relation) }
    }
    let view = cx.caller(txn)?;
    for relation in shared.iter().chain(&temporary) {
        let mut readers = view.definitions().readers_of(relation.id).filter(|reader| reader.is_temporary());
        if let Some(reader) = readers.find(|reader| !cascade && temporary.iter().all(|named| named.id != reader.id)) {
            bail!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop {}, since {} depends on it",
                relation.label(),
                reader.label()
            );
        }
    }
    for relation in with_readers(view.definitions(), [&shared[..], &temporary].concat()).values() {
        txn.drop_temporary(relation.id);
    }
    txn.define(|editor| {
        // Those named together may depend on each other.
        shared.iter().for_each(|relation| editor.remove_relation(relation.id));
        shared.iter().try_for_each(|dropped| drop_readers(editor, cx, dropped, *cascade))
    })
    .await
}

/// Deals with what depends on a relation that has been removed. A table only loses its reference to it.
fn drop_readers(editor: &mut Editor, cx: &Context, dropped: &Relation, cascade: bool) -> Result<()> {
    let is_table = |reader: &Arc<Relation>| cascade && reader.shape().is_some();
    let (tables, others): (Vec<_>, Vec<_>) = editor.readers_of(dropped.id).cloned().partition(is_table);
    for table in tables {
        editor.rights(&cx.user).require_owner(&Object::Relation(table.id))?;
        let mut table = Relation::clone(&table);
        if let RelationKind::Table(shape) = &mut table.kind {
            shape.foreign_keys.retain(|key| key.table != dropped.id.0);
            shape.partitioning.iter_mut().for_each(|by| by.function = by.function.filter(|id| *id != dropped.id.0));
        }
        cx.notice(format_args!("drop cascades to a constraint of {}", table.label()));
        table.note_references();
        editor.put_relation(table);
    }
    drop_dependents(editor, cx, &dropped.label(), cascade, others)
}

/// Removes all that was created under `USE` of these names.
pub fn drop_databases(
    editor: &mut Editor,
    cx: &Context,
    Dropped { names, if_exists, .. }: &Dropped<Name>,
) -> Result<()> {
    for name in names {
        let is_inside = |relation: &&Arc<Relation>| relation.database.as_ref().is_some_and(|own| name.matches(own));
        let inside: Vec<_> = editor.relations.values().filter(is_inside).cloned().collect();
        if inside.is_empty() {
            cx.skip_if(*if_exists, error!(UNDEFINED_DATABASE, "database \"{name}\" does not exist"))?;
        }
        inside.iter().try_for_each(|relation| editor.rights(&cx.user).require_owner(&Object::Relation(relation.id)))?;
        inside.iter().for_each(|relation| editor.remove_relation(relation.id));
        inside.iter().try_for_each(|dropped| drop_readers(editor, cx, dropped, false))?;
    }
    Ok(())
}

/// Removes the relations that depend on `subject` and all that read them, if `cascade` allows it.
pub fn drop_dependents(
    editor: &mut Editor,
    cx: &Context,
    subject: &str,
    cascade: bool,
    dependents: Vec<Arc<Relation>>,
) -> Result<()> {
    let dependents = with_readers(editor, dependents);
    if !cascade && !dependents.is_empty() {
        let labels: Vec<String> = dependents.values().map(|relation| relation.label()).collect();
        return Err(error!(DEPENDENT_OBJECTS_STILL_EXIST, "cannot drop {subject} because other objects depend on it")
            .detail(format!("It is needed by {}.", labels.join(", ")))
            .hint("Use DROP ... CASCADE to drop the dependent objects too."));
    }
    let rights = editor.rights(&cx.user);
    let owned = dependents.keys().try_for_each(|id| rights.require_owner(&Object::Relation(*id)));
    owned.map_err(|refusal| refusal.about(format_args!("cannot drop {subject} with all that depends on it")))?;
    for (id, relation) in &dependents {
        editor.remove_relation(*id);
        cx.notice(format_args!("drop cascades to {}", relation.label()));
    }
    dependents.values().try_for_each(|dropped| drop_readers(editor, cx, dropped, cascade))
}

/// These relations, and all whose queries read them however indirectly.
pub fn with_readers(definitions: &Definitions, mut next: Vec<Arc<Relation>>) -> BTreeMap<RelationId, Arc<Relation>> {
    let mut found = BTreeMap::new();
    while let Some(relation) = next.pop() {
        let id = relation.id;
        if found.insert(id, relation).is_none() {
            next.extend(definitions.readers_of(id).filter(|reader| reader.shape().is_none()).cloned());
        }
    }
    found
}

pub fn name_columns(mut columns: Vec<Column>, names: &[Name]) -> Result<Vec<Column>> {
    if names.len() > columns.len() {
        bail!(SYNTAX_ERROR, "there are more column names than columns");
    }
    columns.iter_mut().zip(names).for_each(|(column, name)| column.name = name.spelling());
    let mut seen = BTreeSet::new();
    if let Some(repeated) = columns.iter().find(|column| !seen.insert(&column.name)) {
        return Err(error!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", repeated.name)
            .hint("Give each column a name of its own."));
    }
    Ok(columns)
}
