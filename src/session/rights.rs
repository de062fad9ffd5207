//! `GRANT`, `REVOKE` and the change of an owner. `catalog::rights` says what they amount to.
//!
//! Each statement checks the caller's rights inside the same change of the catalog that it makes,
//! so it cannot act on a right that has just been taken away.

use std::sync::Arc;

use super::Session;
use crate::catalog::{Definitions, Grant, Object, PUBLIC, Relation, Schema};
use crate::error::Result;
use crate::functions::quote_ident;
use crate::query::Caller;
use crate::sql::{Access, Privilege, QualifiedName, Role, Target};
use crate::{bail, error};

impl Session {
    pub(super) fn access(&self, caller: &Caller, access: &Access) -> Result<()> {
        self.instance.edit(|definitions| match access {
            Access::CreateRole { name, attributes, member_of } => {
                self.create_role(definitions, name, attributes, member_of)
            }
            Access::AlterRole { role, attributes } => self.alter_role(definitions, role, attributes),
            Access::DropRole { names, if_exists } => self.drop_roles(definitions, names, *if_exists),
            Access::Membership { grant, groups, members } => self.set_members(definitions, *grant, groups, members),
            Access::Privileges { grant, privileges, on, roles } => {
                let objects = self.objects_of(definitions, caller, on)?;
                let roles = roles.iter().map(|role| self.grantee(definitions, role)).collect::<Result<Vec<_>>>()?;
                for object in &objects {
                    // Of all the tables in a schema, only some can be written.
                    let applies = |it: &&Privilege| {
                        !matches!(on, Target::AllTablesIn(_)) || definitions.privileges(object).contains(it)
                    };
                    let own: Vec<Privilege> = privileges.iter().filter(applies).copied().collect();
                    if own.is_empty() == privileges.is_empty() {
                        self.set_privileges(definitions, *grant, &own, object, &roles)?;
                    }
                }
                if *grant {
                    self.note_closed_schemas(definitions, &objects, &roles);
                }
                Ok(())
            }
            Access::Owner { of, owner, .. } => {
                let (objects, owner) = (self.objects_of(definitions, caller, of)?, self.role(definitions, owner)?);
                objects.iter().try_for_each(|object| self.set_owner(definitions, object, &owner))
            }
            Access::Reassign { from, to } => {
                definitions.rights(&self.user).require_admin("run REASSIGN OWNED")?;
                let to = self.role(definitions, to)?;
                for role in from {
                    let objects = owned_by(definitions, &self.role(definitions, role)?);
                    objects.iter().try_for_each(|object| self.set_owner(definitions, object, &to))?;
                }
                Ok(())
            }
            Access::Mapping { verb, lenient, role, server, options } => {
                self.set_mapping(definitions, *verb, *lenient, role, server, options)
            }
        })?;
        self.close_unmapped_logins();
        Ok(())
    }

    /// A role's name, or [`PUBLIC`].
    pub(super) fn grantee(&self, definitions: &Definitions, role: &Role) -> Result<String> {
        if let Role::Public = role { Ok(PUBLIC.into()) } else { self.role(definitions, role) }
    }

    fn objects_of(&self, definitions: &Definitions, caller: &Caller, target: &Target) -> Result<Vec<Object>> {
        let relation = |name: &QualifiedName| {
            if name.schema.as_ref().is_some_and(|schema| schema.matches("linkwire")) {
                return Err(error!(FEATURE_NOT_SUPPORTED, "system view {name} has no privileges or owner of its own")
                    .hint("It shows each user their own rows. An admin's view of it shows all, and can be granted."));
            }
            Ok(Object::Relation(definitions.get(name, &caller.search_path)?.id))
        };
        match target {
            Target::Relations(names) => names.iter().map(relation).collect(),
            Target::Schemas(names) => {
                names.iter().map(|name| Ok(Object::Schema(definitions.get_schema(name)?.into()))).collect()
            }
            Target::AllTablesIn(names) => {
                let schemas = names.iter().map(|name| definitions.get_schema(name)).collect::<Result<Vec<_>>>()?;
                let inside = definitions
                    .relations
                    .values()
                    .filter(|relation| relation.has_rows() && schemas.contains(&&*relation.schema));
                Ok(inside.map(|relation| Object::Relation(relation.id)).collect())
            }
            Target::Servers(names) => {
                names.iter().map(|name| Ok(Object::Server(self.server_name(definitions, name)?))).collect()
            }
        }
    }

    fn set_privileges(
        &self,
        definitions: &mut Definitions,
        grant: bool,
        privileges: &[Privilege],
        object: &Object,
        roles: &[String],
    ) -> Result<()> {
        let rights = definitions.rights(&self.user);
        rights.require_owner(object)?;
        let all = definitions.privileges(object);
        for privilege in privileges.iter().filter(|privilege| !all.contains(privilege)) {
            if !object.hands_down(*privilege) {
                let label = definitions.label(object);
                bail!(INVALID_GRANT_OPERATION, "invalid privilege type {} for {label}", privilege.name());
            }
            // The schema may hold other people's tables.
            rights.require_admin(format_args!("grant or revoke {} on a schema", privilege.name()))?;
        }
        let grants = definitions.grants.entry(object.clone()).or_default();
        for role in roles {
            if grant {
                let privileges = if privileges.is_empty() { all } else { privileges };
                grants.extend(privileges.iter().map(|privilege| Grant { role: role.clone(), privilege: *privilege }));
            } else {
                grants
                    .retain(|old| old.role != *role || !(privileges.is_empty() || privileges.contains(&old.privilege)));
            }
        }
        Ok(())
    }

    /// Tells of a grant that is of no use yet.
    fn note_closed_schemas(&self, definitions: &Definitions, objects: &[Object], roles: &[String]) {
        let schema_of = |object: &Object| match object {
            Object::Relation(id) => definitions.relations.get(id).map(|relation| &relation.schema),
            _ => None,
        };
        for schema in objects.iter().filter_map(schema_of).collect::<std::collections::BTreeSet<_>>() {
            let object = Object::Schema(schema.clone());
            for role in roles.iter().filter(|role| !definitions.rights(role).holds(Privilege::Usage, &object)) {
                let (schema, role) = (quote_ident(schema), quote_ident(role));
                self.notice(format!("{role} cannot use this until: GRANT USAGE ON SCHEMA {schema} TO {role}"));
            }
        }
    }

    /// A view reads with its owner's rights, so it can be given only to a role whose rights one has.
    fn set_owner(&self, definitions: &mut Definitions, object: &Object, owner: &str) -> Result<()> {
        let rights = definitions.rights(&self.user);
        rights.require_owner(object)?;
        if !rights.acts_as(owner) {
            bail!(INSUFFICIENT_PRIVILEGE, "must be member of role \"{owner}\"");
        }
        match object {
            Object::Schema(name) => {
                drop(definitions.schemas.insert(name.clone(), Schema { owner: Some(owner.into()) }))
            }
            Object::Relation(id) => {
                let owned = |old: &mut Arc<Relation>| Arc::make_mut(old).owner = owner.into();
                definitions.relations.entry(*id).and_modify(owned);
            }
            Object::Server(_) => bail!(FEATURE_NOT_SUPPORTED, "a server belongs to the admins together"),
        }
        Ok(())
    }
}

pub fn owned_by(definitions: &Definitions, role: &str) -> Vec<Object> {
    let relations = definitions.relations.keys().copied().map(Object::Relation);
    let objects = relations.chain(definitions.schemas.keys().cloned().map(Object::Schema));
    objects.filter(|object| definitions.owner(object) == Some(role)).collect()
}
