//! `GRANT`, `REVOKE` and the change of an owner.

use std::collections::BTreeSet;

use super::{grantee, server_name};
use crate::catalog::{Definitions, Editor, Grant, Object, Relation, Schema};
use crate::command::Context;
use crate::error::Result;
use crate::functions::quote_ident;
use crate::query::Caller;
use crate::sql::{Privilege, QualifiedName, Role, Target};
use crate::{bail, error};

pub fn grant_or_revoke(
    cx: &Context,
    editor: &mut Editor,
    caller: &Caller,
    grant: bool,
    privileges: &[Privilege],
    on: &Target,
    roles: &[Role],
) -> Result<()> {
    let objects = objects_of(caller, on)?;
    let roles = roles.iter().map(|role| grantee(cx, editor, role)).collect::<Result<Vec<_>>>()?;
    for object in &objects {
        // Of all the tables in a schema, only some can be written.
        let applies = |it: &&Privilege| !matches!(on, Target::AllTablesIn(_)) || editor.privileges(object).contains(it);
        let own: Vec<Privilege> = privileges.iter().filter(applies).copied().collect();
        if own.is_empty() == privileges.is_empty() {
            set_privileges(cx, editor, grant, &own, object, &roles)?;
        }
    }
    if grant {
        note_closed_schemas(cx, editor, &objects, &roles);
    }
    Ok(())
}

pub fn objects_of(caller: &Caller, target: &Target) -> Result<Vec<Object>> {
    let definitions = caller.definitions();
    let relation = |name: &QualifiedName| {
        if name.schema.as_ref().is_some_and(|schema| schema.matches("linkwire")) {
            return Err(error!(FEATURE_NOT_SUPPORTED, "system view {name} has no privileges or owner of its own")
                .hint("It shows each user their own rows. An admin's view of it shows all, and can be granted."));
        }
        Ok(Object::Relation(caller.get(name)?.id))
    };
    match target {
        Target::Relations(names) => names.iter().map(relation).collect(),
        Target::Schemas(names) => {
            names.iter().map(|name| Ok(Object::Schema(definitions.get_schema(name)?.into()))).collect()
        }
        Target::AllTablesIn(names) => {
            let schemas = names.iter().map(|name| definitions.get_schema(name)).collect::<Result<Vec<_>>>()?;
            let inside = schemas
                .into_iter()
                .flat_map(|schema| definitions.relations_in(schema))
                .filter(|relation| relation.has_rows());
            Ok(inside.map(|relation| Object::Relation(relation.id)).collect())
        }
        Target::Servers(names) => {
            names.iter().map(|name| Ok(Object::Server(server_name(definitions, name)?))).collect()
        }
    }
}

fn set_privileges(
    cx: &Context,
    editor: &mut Editor,
    grant: bool,
    privileges: &[Privilege],
    object: &Object,
    roles: &[String],
) -> Result<()> {
    let rights = editor.rights(&cx.user);
    rights.require_owner(object)?;
    let all = editor.privileges(object);
    for privilege in privileges.iter().filter(|privilege| !all.contains(privilege)) {
        if !object.hands_down(*privilege) {
            let label = editor.label(object);
            bail!(INVALID_GRANT_OPERATION, "invalid privilege type {} for {label}", privilege.name());
        }
        // The schema may hold other people's tables.
        rights.require_admin(format_args!("grant or revoke {} on a schema", privilege.name()))?;
    }
    let mut grants = editor.grants.get(object).cloned().unwrap_or_default();
    for role in roles {
        if grant {
            let privileges = if privileges.is_empty() { all } else { privileges };
            grants.extend(privileges.iter().map(|privilege| Grant { role: role.clone(), privilege: *privilege }));
        } else {
            grants.retain(|old| old.role != *role || !(privileges.is_empty() || privileges.contains(&old.privilege)));
        }
    }
    editor.set_grants(object.clone(), grants);
    Ok(())
}

/// Tells of a grant that is of no use yet.
fn note_closed_schemas(cx: &Context, definitions: &Definitions, objects: &[Object], roles: &[String]) {
    let schema_of = |object: &Object| match object {
        Object::Relation(id) => definitions.relations.get(id).map(|relation| &relation.schema),
        _ => None,
    };
    for schema in objects.iter().filter_map(schema_of).collect::<BTreeSet<_>>() {
        let object = Object::Schema(schema.clone());
        for role in roles.iter().filter(|role| !definitions.rights(role).holds(Privilege::Usage, &object)) {
            let (schema, role) = (quote_ident(schema), quote_ident(role));
            cx.notice(format!("{role} cannot use this until: GRANT USAGE ON SCHEMA {schema} TO {role}"));
        }
    }
}

/// A view reads with its owner's rights, so it can be given only to a role whose rights one has.
pub fn set_owner(cx: &Context, editor: &mut Editor, object: &Object, owner: &str) -> Result<()> {
    let rights = editor.rights(&cx.user);
    rights.require_owner(object)?;
    if !rights.acts_as(owner) {
        bail!(INSUFFICIENT_PRIVILEGE, "must be member of role \"{owner}\"");
    }
    match object {
        Object::Schema(name) => {
            let properties = editor.schemas.get(name).map(|old| old.properties.clone()).unwrap_or_default();
            editor.put_schema(name, Schema { owner: Some(owner.into()), properties });
        }
        Object::Relation(id) => {
            if let Some(old) = editor.relations.get(id).cloned() {
                editor.put_relation(Relation { owner: owner.into(), unreviewed: false, ..Relation::clone(&old) });
            }
        }
        Object::Server(_) => bail!(FEATURE_NOT_SUPPORTED, "a server belongs to the admins together"),
    }
    Ok(())
}

/// `REASSIGN OWNED`. What a user wrote does not come to run as an admin by it.
pub fn reassign(cx: &Context, editor: &mut Editor, from: &str, to: &str) -> Result<()> {
    let gains_rights = |relation: &Relation| {
        let has_hook =
            relation.cache_options().is_some_and(|options| options.keys().any(|it| it.ends_with("_refresh")));
        let is_code = !relation.has_rows() || has_hook;
        relation.unreviewed
            || !editor.is_admin(from) && (is_code || editor.rights(from).require_reads(&relation.reads).is_err())
    };
    let owned = editor.relations.values().filter(|relation| relation.owner == from);
    let unreviewed: Vec<_> = owned.filter(|relation| editor.is_admin(to) && gains_rights(relation)).cloned().collect();
    owned_by(editor, from).iter().try_for_each(|object| set_owner(cx, editor, object, to))?;
    for relation in unreviewed {
        let relation = Relation { owner: to.into(), unreviewed: true, ..Relation::clone(&relation) };
        if let Err(refusal) = relation.check_reviewed() {
            cx.warn(refusal.detail("It will not run until then."));
        }
        editor.put_relation(relation);
    }
    Ok(())
}

pub fn owned_by(definitions: &Definitions, role: &str) -> Vec<Object> {
    let relations = definitions.relations.keys().copied().map(Object::Relation);
    let objects = relations.chain(definitions.schemas.keys().cloned().map(Object::Schema));
    objects.filter(|object| definitions.owner(object) == Some(role)).collect()
}
