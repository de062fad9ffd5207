//! Users and roles.

use super::grants::owned_by;
use crate::catalog::{Definitions, Editor, PUBLIC, User};
use crate::command::settings::Values;
use crate::command::{Context, user_gone};
use crate::error::{Error, Result};
use crate::server::Verifier;
use crate::sql::{Attributes, Name, Role, Setting};
use crate::{bail, error};

/// A role's name, or [`PUBLIC`].
pub fn grantee(cx: &Context, definitions: &Definitions, named: &Role) -> Result<String> {
    if let Role::Public = named { Ok(PUBLIC.into()) } else { role(cx, definitions, named) }
}

/// The name of a user or role that exists.
pub fn role(cx: &Context, definitions: &Definitions, role: &Role) -> Result<String> {
    match role {
        Role::Public => bail!(UNDEFINED_OBJECT, "PUBLIC stands for all users, and cannot be named here"),
        Role::Current => Ok(cx.user.clone()),
        Role::Named(name) => find(definitions, name)?.ok_or_else(|| missing(definitions, name)),
    }
}

pub fn create_role(
    cx: &Context,
    editor: &mut Editor,
    name: &Name,
    if_not_exists: bool,
    attributes: &Attributes,
    member_of: &[Role],
) -> Result<()> {
    editor.rights(&cx.user).require_admin("run CREATE ROLE")?;
    let name = name.spelling();
    if name.eq_ignore_ascii_case(PUBLIC) || name.starts_with("pg_") {
        bail!(RESERVED_NAME, "role name \"{name}\" is reserved");
    }
    if editor.users.contains_key(&name) {
        return cx.skip_if(if_not_exists, error!(DUPLICATE_OBJECT, "role \"{name}\" already exists"));
    }
    let mut user = User::new(editor.new_id(), &name);
    amend(&mut user, attributes)?;
    if user.login && user.verifier.is_none() {
        cx.notice(format!("user \"{name}\" cannot log in until it has a password"));
    }
    editor.put_user(user);
    set_members(cx, editor, true, member_of, &[Role::Named(Name::exact(name))])
}

pub fn alter_role(cx: &Context, editor: &mut Editor, altered: &Role, attributes: &Attributes) -> Result<()> {
    let name = role(cx, editor, altered)?;
    if name != cx.user
        || attributes.admin.is_some()
        || attributes.login.is_some()
        || attributes.connection_limit.is_some()
    {
        editor.rights(&cx.user).require_admin("change a user, beyond one's own password and settings")?;
    }
    let mut user = editor.users.get(&name).ok_or_else(|| user_gone(&name))?.clone();
    amend(&mut user, attributes)?;
    editor.put_user(user);
    keep_an_admin(editor)
}

/// Their grants, memberships and mappings go with them.
pub fn drop_roles(cx: &Context, editor: &mut Editor, names: &[Name], if_exists: bool) -> Result<()> {
    editor.rights(&cx.user).require_admin("run DROP ROLE")?;
    for name in names {
        let Some(name) = find(editor, name)? else {
            cx.skip_if(if_exists, missing(editor, name))?;
            continue;
        };
        if name == cx.user {
            bail!(OBJECT_IN_USE, "the current user cannot be dropped");
        }
        if let Some(owned) = owned_by(editor, &name).first() {
            return Err(error!(DEPENDENT_OBJECTS_STILL_EXIST, "role \"{name}\" cannot be dropped")
                .detail(format!("It owns {}.", editor.label(owned)))
                .hint("Drop what it owns first, or hand that over with REASSIGN OWNED."));
        }
        editor.remove_user(&name);
    }
    keep_an_admin(editor)
}

pub fn set_members(cx: &Context, editor: &mut Editor, grant: bool, groups: &[Role], members: &[Role]) -> Result<()> {
    editor.rights(&cx.user).require_admin("change the members of a role")?;
    for (group, member) in groups.iter().flat_map(|group| members.iter().map(move |member| (group, member))) {
        let (group, member) = (role(cx, editor, group)?, role(cx, editor, member)?);
        if grant && editor.rights(&group).belongs_to(&member) {
            bail!(INVALID_GRANT_OPERATION, "role \"{group}\" is a member of role \"{member}\"");
        }
        if grant && editor.is_admin(&group) {
            return Err(error!(INVALID_GRANT_OPERATION, "role \"{group}\" is an admin, which members do not inherit")
                .hint("Make an admin with ALTER USER ... SUPERUSER."));
        }
        let mut user = editor.users.get(&member).ok_or_else(|| user_gone(&member))?.clone();
        if grant {
            user.member_of.insert(group);
        } else if !user.member_of.remove(&group) {
            cx.warn(error!(WARNING, "role \"{member}\" is not a member of role \"{group}\""));
        }
        editor.put_user(user);
    }
    Ok(())
}

fn amend(user: &mut User, attributes: &Attributes) -> Result<()> {
    if let Some(password) = &attributes.password {
        user.verifier = password.as_deref().map(Verifier::store).transpose()?;
    }
    (user.admin, user.login) = (attributes.admin.unwrap_or(user.admin), attributes.login.unwrap_or(user.login));
    user.connection_limit = attributes.connection_limit.unwrap_or(user.connection_limit);
    match &attributes.setting {
        None => {}
        Some(Setting::ResetAll) => user.settings.clear(),
        Some(Setting::Set { name, values, .. }) if values.is_empty() => _ = user.settings.remove(name),
        Some(setting) => {
            let mut values = Values::new(&user.name, user.admin);
            user.settings.extend(values.assignments(setting, false));
            user.settings.iter().try_for_each(|(name, value)| values.set(name, value))?;
        }
    }
    Ok(())
}

fn find(definitions: &Definitions, name: &Name) -> Result<Option<String>> {
    Ok(name.find_local(definitions.users.keys(), |user| user.as_str())?.cloned())
}

fn missing(definitions: &Definitions, name: &Name) -> Error {
    error!(UNDEFINED_OBJECT, "role \"{name}\" does not exist").suggest(&name.text, definitions.users.keys())
}

fn keep_an_admin(definitions: &Definitions) -> Result<()> {
    if definitions.has_admin() {
        return Ok(());
    }
    Err(error!(OBJECT_IN_USE, "no admin who can log in would be left").hint("Make another admin first."))
}
