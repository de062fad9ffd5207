//! `CREATE`, `DROP` and `ALTER SCHEMA ... RENAME`.

use super::relations::drop_dependents;
use crate::catalog::{DEFAULT_SCHEMA, Definitions, Editor, Object, Relation, Schema, fold_case};
use crate::command::{Context, access};
use crate::error::{Error, Result};
use crate::sql::{Dropped, Name, Role};
use crate::{bail, error};

pub fn create(editor: &mut Editor, cx: &Context, name: &Name, if_not_exists: bool, owner: Option<&Role>) -> Result<()> {
    check_not_reserved(name)?;
    if editor.schema(name)?.is_some() {
        return cx.skip_if(if_not_exists, already_exists(name));
    }
    let owner = match access::role(cx, editor, owner.unwrap_or(&Role::Current)) {
        // SQL Server's scripts give a schema to the database's owner, which here is the admins.
        Err(_) if matches!(owner, Some(Role::Named(name)) if name.matches("dbo")) => None,
        role => Some(role?),
    };
    refuse_twin(editor, name, owner.as_deref())?;
    editor.put_schema(&name.spelling(), Schema { owner, ..Schema::default() });
    Ok(())
}

pub fn drop(editor: &mut Editor, cx: &Context, Dropped { names, if_exists, cascade }: &Dropped<Name>) -> Result<()> {
    for name in names {
        let Some(schema) = editor.schema(name)?.map(String::from) else {
            let missing = error!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist");
            cx.skip_if(*if_exists, missing.suggest(&name.text, editor.schemas.keys()))?;
            continue;
        };
        editor.rights(&cx.user).require_owner(&Object::Schema(schema.clone()))?;
        if schema == DEFAULT_SCHEMA {
            bail!(DEPENDENT_OBJECTS_STILL_EXIST, "schema \"{schema}\" cannot be dropped");
        }
        let inside = editor.relations_in(&schema).cloned().collect();
        drop_dependents(editor, cx, &format!("schema \"{schema}\""), *cascade, inside)?;
        editor.remove_schema(&schema);
    }
    Ok(())
}

/// Only an admin may, since only an admin may create a schema of the new name.
pub fn rename(editor: &mut Editor, cx: &Context, name: &Name, to: &Name) -> Result<()> {
    editor.rights(&cx.user).require_admin("rename a schema")?;
    let before = Definitions::clone(editor);
    let old = before.get_schema(name)?;
    let new = to.spelling();
    if old == DEFAULT_SCHEMA {
        bail!(DEPENDENT_OBJECTS_STILL_EXIST, "schema \"{old}\" cannot be renamed");
    }
    check_not_reserved(to)?;
    if before.schema(to)?.is_some_and(|taken| taken != old || taken == new) {
        return Err(already_exists(to));
    }
    let object = Object::Schema(old.into());
    refuse_twin(editor, to, before.owner(&object))?;
    editor.put_schema(&new, before.schemas[old].clone());
    editor.set_grants(Object::Schema(new.clone()), before.grants_on(&object).cloned().collect());
    editor.remove_schema(old);
    for relation in before.relations.values() {
        let mut moved = Relation::clone(relation);
        // A stored query keeps its path, which its bindings go by. A routine finds its tables by name at each run.
        let path = moved.search_path.iter_mut().filter(|_| !relation.has_rows());
        path.chain([&mut moved.schema]).filter(|schema| *schema == old).for_each(|schema| schema.clone_from(&new));
        if moved != **relation {
            editor.put_relation(moved);
        }
    }
    Ok(())
}

/// Refuses a name that differs only in letter case from that of another owner's schema.
fn refuse_twin(definitions: &Definitions, name: &Name, owner: Option<&str>) -> Result<()> {
    let folded = fold_case(&name.text);
    if definitions.schemas.iter().any(|(twin, schema)| fold_case(twin) == folded && schema.owner.as_deref() != owner) {
        return Err(already_exists(name).detail("Names that differ only in letter case must have one owner."));
    }
    Ok(())
}

fn check_not_reserved(name: &Name) -> Result<()> {
    let lower = name.text.to_lowercase();
    if lower.starts_with("pg_") || ["linkwire", "information_schema"].contains(&lower.as_str()) {
        bail!(RESERVED_NAME, "the schema name \"{name}\" is reserved for the system");
    }
    Ok(())
}

fn already_exists(name: &Name) -> Error {
    error!(DUPLICATE_SCHEMA, "schema \"{name}\" already exists")
}
