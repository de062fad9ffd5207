//! Users and roles.

use super::rights::owned_by;
use super::{Session, Verifier};
use crate::catalog::{Definitions, Object, PUBLIC, User};
use crate::error::{Error, Result};
use crate::sql::{Attributes, Name, Privilege, Role};
use crate::{bail, error};

impl Session {
    /// The search path without the schemas that the user may not use. It fails once the user is dropped.
    pub(super) fn usable_search_path(&self) -> Result<Vec<String>> {
        let definitions = self.instance.engine.catalog.definitions();
        definitions.users.get(&self.login).filter(|user| user.id == self.user_id).ok_or_else(|| gone(&self.login))?;
        let (rights, mut path) =
            (definitions.rights(&self.user), self.settings().search_path(&self.user, &definitions)?);
        if let Some(own) = self.routine.as_ref().and_then(|routine| routine.search_path.as_ref()) {
            path.clone_from(own);
        }
        path.retain(|schema| {
            !definitions.schemas.contains_key(schema) || rights.holds(Privilege::Usage, &Object::Schema(schema.clone()))
        });
        Ok(path)
    }

    /// The name of a user or role that exists.
    pub(super) fn role(&self, definitions: &Definitions, role: &Role) -> Result<String> {
        match role {
            Role::Public => bail!(UNDEFINED_OBJECT, "PUBLIC stands for all users, and cannot be named here"),
            Role::Current => Ok(self.user.clone()),
            Role::Named(name) => find(definitions, name)?.ok_or_else(|| missing(definitions, name)),
        }
    }

    pub(super) fn create_role(
        &self,
        definitions: &mut Definitions,
        name: &Name,
        attributes: &Attributes,
        member_of: &[Role],
    ) -> Result<()> {
        definitions.rights(&self.user).require_admin("run CREATE ROLE")?;
        let name = name.spelling();
        if name.eq_ignore_ascii_case(PUBLIC) || name.starts_with("pg_") {
            bail!(RESERVED_NAME, "role name \"{name}\" is reserved");
        }
        if definitions.users.contains_key(&name) {
            bail!(DUPLICATE_OBJECT, "role \"{name}\" already exists");
        }
        let user = new_user(definitions, &name, attributes)?;
        if user.login && user.verifier.is_none() {
            self.notice(format!("user \"{name}\" cannot log in until it has a password"));
        }
        definitions.users.insert(name.clone(), user);
        self.set_members(definitions, true, member_of, &[Role::Named(Name::exact(name))])
    }

    pub(super) fn alter_role(&self, definitions: &mut Definitions, role: &Role, attributes: &Attributes) -> Result<()> {
        let name = self.role(definitions, role)?;
        if name != self.user || attributes.admin.is_some() || attributes.login.is_some() {
            definitions.rights(&self.user).require_admin("change a user, beyond one's own password")?;
        }
        amend(definitions.users.get_mut(&name).ok_or_else(|| gone(&name))?, attributes)?;
        keep_an_admin(definitions)
    }

    /// Their grants, memberships and mappings go with them.
    pub(super) fn drop_roles(&self, definitions: &mut Definitions, names: &[Name], if_exists: bool) -> Result<()> {
        definitions.rights(&self.user).require_admin("run DROP ROLE")?;
        for name in names {
            let Some(name) = find(definitions, name)? else {
                self.skip_if(if_exists, missing(definitions, name))?;
                continue;
            };
            if name == self.user {
                bail!(OBJECT_IN_USE, "the current user cannot be dropped");
            }
            if let Some(owned) = owned_by(definitions, &name).first() {
                return Err(error!(DEPENDENT_OBJECTS_STILL_EXIST, "role \"{name}\" cannot be dropped")
                    .detail(format!("It owns {}.", definitions.label(owned)))
                    .hint("Drop what it owns first, or hand that over with REASSIGN OWNED."));
            }
            definitions.users.remove(&name);
        }
        keep_an_admin(definitions)
    }

    pub(super) fn set_members(
        &self,
        definitions: &mut Definitions,
        grant: bool,
        groups: &[Role],
        members: &[Role],
    ) -> Result<()> {
        definitions.rights(&self.user).require_admin("change the members of a role")?;
        for (group, member) in groups.iter().flat_map(|group| members.iter().map(move |member| (group, member))) {
            let (group, member) = (self.role(definitions, group)?, self.role(definitions, member)?);
            if grant && definitions.rights(&group).belongs_to(&member) {
                bail!(INVALID_GRANT_OPERATION, "role \"{group}\" is a member of role \"{member}\"");
            }
            if grant && definitions.is_admin(&group) {
                return Err(error!(
                    INVALID_GRANT_OPERATION,
                    "role \"{group}\" is an admin, which members do not inherit"
                )
                .hint("Make an admin with ALTER USER ... SUPERUSER."));
            }
            let member_of = &mut definitions.users.get_mut(&member).ok_or_else(|| gone(&member))?.member_of;
            if grant {
                member_of.insert(group);
            } else if !member_of.remove(&group) {
                self.warn(error!(WARNING, "role \"{member}\" is not a member of role \"{group}\""));
            }
        }
        Ok(())
    }
}

pub fn new_user(definitions: &mut Definitions, name: &str, attributes: &Attributes) -> Result<User> {
    let (id, name) = (definitions.new_id().0, name.into());
    let mut user = User { id, name, verifier: None, admin: false, login: false, member_of: Default::default() };
    amend(&mut user, attributes).map(|()| user)
}

fn amend(user: &mut User, attributes: &Attributes) -> Result<()> {
    if let Some(password) = &attributes.password {
        user.verifier = password.as_deref().map(Verifier::store).transpose()?;
    }
    (user.admin, user.login) = (attributes.admin.unwrap_or(user.admin), attributes.login.unwrap_or(user.login));
    Ok(())
}

fn find(definitions: &Definitions, name: &Name) -> Result<Option<String>> {
    Ok(name.find_local(definitions.users.keys(), |user| user.as_str())?.cloned())
}

fn missing(definitions: &Definitions, name: &Name) -> Error {
    error!(UNDEFINED_OBJECT, "role \"{name}\" does not exist").suggest(&name.text, definitions.users.keys())
}

pub fn gone(user: &str) -> Error {
    error!(INVALID_AUTHORIZATION_SPECIFICATION, "user \"{user}\" no longer exists")
}

fn keep_an_admin(definitions: &Definitions) -> Result<()> {
    if definitions.users.values().any(|user| user.admin && user.login && user.verifier.is_some()) {
        return Ok(());
    }
    Err(error!(OBJECT_IN_USE, "no admin who can log in would be left").hint("Make another admin first."))
}
