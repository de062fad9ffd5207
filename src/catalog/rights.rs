//! Who may do what, worked out from the definitions alone.
//!
//! A user acts as itself and as every role that it is a member of, however indirectly. It holds a
//! privilege if it is an admin, if one of those roles owns the object, or if the privilege was
//! granted to one of them or to `PUBLIC`. Nothing is remembered between statements, so a change
//! applies to the next one in every session, and equal definitions always give equal answers.

use std::collections::BTreeSet;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::{Definitions, Reads, Relation, RelationId, RelationKind};
use crate::error;
use crate::error::Result;
use crate::functions::quote_ident;
use crate::sql::Privilege;

/// Stands for every user in grants and mappings. No role can have this name.
pub const PUBLIC: &str = "public";

/// What privileges are held on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Object {
    Schema(String),
    Relation(RelationId),
    Server(String),
}

impl Object {
    /// Whether a grant of this here stands for one on each relation inside, present or future.
    pub fn hands_down(&self, privilege: Privilege) -> bool {
        matches!(self, Self::Schema(_)) && !matches!(privilege, Privilege::Usage | Privilege::Create)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub role: String,
    pub privilege: Privilege,
}

/// A login at a source, which takes the place of the one in the server's URL.
#[derive(Clone, Debug)]
pub struct Login {
    pub user: String,
    /// Empty for none.
    pub password: SecretString,
}

impl PartialEq for Login {
    fn eq(&self, other: &Self) -> bool {
        self.user == other.user && self.password.expose_secret() == other.password.expose_secret()
    }
}

/// One user's standing. A user that does not exist holds nothing.
pub struct Rights<'a> {
    definitions: &'a Definitions,
    pub user: &'a str,
    pub admin: bool,
    /// The user, then its roles from the nearest to the farthest, then [`PUBLIC`].
    roles: Vec<&'a str>,
}

impl Definitions {
    pub fn rights<'a>(&'a self, user: &'a str) -> Rights<'a> {
        let mut roles: Vec<&str> = self.users.get(user).map(|_| user).into_iter().collect();
        let (mut seen, mut next) = (BTreeSet::from([user]), 0);
        while let Some(role) = roles.get(next).and_then(|role| self.users.get(*role)) {
            roles.extend(role.member_of.iter().map(String::as_str).filter(|group| seen.insert(group)));
            next += 1;
        }
        if !roles.is_empty() || user == PUBLIC {
            roles.push(PUBLIC);
        }
        Rights { definitions: self, user, admin: self.is_admin(user), roles }
    }

    /// What an object's owner holds, and what `ALL` grants.
    pub fn privileges(&self, object: &Object) -> &'static [Privilege] {
        use Privilege::{Create, Delete, Execute, Insert, Select, Truncate, Update, Usage};
        match object {
            Object::Schema(_) => &[Usage, Create],
            Object::Server(_) => &[Usage],
            Object::Relation(id) => match self.relations.get(id).map(|relation| &relation.kind) {
                Some(RelationKind::Table(shape)) if shape.sequence.is_some() => &[Usage, Update],
                Some(RelationKind::Function) => &[Select, Execute],
                Some(RelationKind::Table(_)) => &[Select, Insert, Update, Delete, Truncate],
                Some(RelationKind::Foreign { .. }) => &[Select, Insert, Update, Delete],
                Some(RelationKind::Procedure) => &[Execute],
                // The rights are those on what it stands for.
                Some(RelationKind::Synonym { .. }) => &[],
                _ => &[Select],
            },
        }
    }

    pub fn is_admin(&self, user: &str) -> bool {
        self.users.get(user).is_some_and(|user| user.admin)
    }

    pub fn oldest_admin(&self) -> Option<&str> {
        self.users.values().filter(|user| user.admin).min_by_key(|user| user.id).map(|user| user.name.as_str())
    }

    /// Whether some admin can still log in.
    pub fn has_admin(&self) -> bool {
        self.users.values().any(|user| user.admin && user.login && user.verifier.is_some())
    }

    /// An object's owner, or `None` for what belongs to the admins together: servers, and at first `public`.
    pub fn owner(&self, object: &Object) -> Option<&str> {
        match object {
            Object::Schema(name) => self.schemas.get(name)?.owner.as_deref(),
            Object::Relation(id) => Some(&self.relations.get(id)?.owner),
            Object::Server(_) => None,
        }
    }

    /// The owner of a relation as it is now, given a copy that may be older or not yet committed.
    pub fn owner_now<'a>(&'a self, relation: &'a Relation) -> &'a str {
        self.owner(&Object::Relation(relation.id)).unwrap_or(&relation.owner)
    }

    pub fn grants_on(&self, object: &Object) -> impl Iterator<Item = &Grant> + use<'_> {
        self.grants.get(object).into_iter().flatten()
    }

    /// How messages name an object.
    pub fn label(&self, object: &Object) -> String {
        match object {
            Object::Schema(name) => format!("schema {name}"),
            Object::Relation(id) => self.relations.get(id).map_or("a dropped relation".into(), |found| found.label()),
            Object::Server(name) => format!("foreign server {name}"),
        }
    }
}

impl<'a> Rights<'a> {
    /// Whether it is this role or a member of it, whatever it may do as an admin.
    pub fn belongs_to(&self, role: &str) -> bool {
        self.roles.contains(&role)
    }

    /// A view or hook runs as its owner, so to act as an admin would be to become one.
    pub fn acts_as(&self, role: &str) -> bool {
        self.admin || self.belongs_to(role) && !self.definitions.is_admin(role)
    }

    pub fn owns(&self, object: &Object) -> bool {
        self.admin || self.definitions.owner(object).is_some_and(|owner| self.acts_as(owner))
    }

    pub fn holds(&self, privilege: Privilege, object: &Object) -> bool {
        let applies = self.definitions.privileges(object).contains(&privilege);
        if applies && self.owns(object) {
            return true;
        }
        let granted = |on: &Object, wanted: &dyn Fn(Privilege) -> bool| {
            self.definitions.grants_on(on).any(|grant| wanted(grant.privilege) && self.belongs_to(&grant.role))
        };
        granted(object, &|held| held == privilege)
            || match object {
                Object::Relation(id) => self.definitions.relations.get(id).is_some_and(|relation| {
                    let schema = Object::Schema(relation.schema.clone());
                    applies && granted(&schema, &|held| held == privilege && schema.hands_down(held))
                }),
                // What is handed down would be of no use without it.
                Object::Schema(_) => privilege == Privilege::Usage && granted(object, &|held| object.hands_down(held)),
                Object::Server(_) => false,
            }
    }

    /// Whether a query of it would pass [`Rights::require_on`].
    pub fn may_read(&self, id: RelationId) -> bool {
        let usable = |relation: &Relation| self.holds(Privilege::Usage, &Object::Schema(relation.schema.clone()));
        self.holds(Privilege::Select, &Object::Relation(id))
            && (self.admin || self.definitions.relations.get(&id).is_some_and(|relation| usable(relation)))
    }

    pub fn require(&self, privilege: Privilege, object: &Object) -> Result<()> {
        if self.holds(privilege, object) {
            return Ok(());
        }
        let target = match object {
            Object::Schema(name) => format!("SCHEMA {}", quote_ident(name)),
            Object::Server(name) => format!("FOREIGN SERVER {}", quote_ident(name)),
            Object::Relation(id) => self.definitions.relations.get(id).map_or_else(String::new, |relation| {
                format!("{}.{}", quote_ident(&relation.schema), quote_ident(&relation.name))
            }),
        };
        Err(error!(INSUFFICIENT_PRIVILEGE, "permission denied for {}", self.definitions.label(object)).hint(format!(
            "An admin can run: GRANT {} ON {target} TO {}",
            privilege.name(),
            quote_ident(self.user)
        )))
    }

    /// A privilege on a relation, and the use of its schema.
    pub fn require_on(&self, privilege: Privilege, relation: &Relation) -> Result<()> {
        self.require(Privilege::Usage, &Object::Schema(relation.schema.clone()))?;
        self.require(privilege, &Object::Relation(relation.id))
    }

    /// The rights on all that a stored query names.
    pub fn require_reads(&self, reads: &Reads) -> Result<()> {
        let mut relations = reads.relations.iter().filter_map(|id| self.definitions.relations.get(id));
        relations.try_for_each(|relation| self.require_on(Privilege::Select, relation))?;
        reads.servers.iter().try_for_each(|server| self.require(Privilege::Usage, &Object::Server(server.clone())))
    }

    pub fn require_owner(&self, object: &Object) -> Result<()> {
        if self.owns(object) {
            return Ok(());
        }
        let refusal = error!(INSUFFICIENT_PRIVILEGE, "must be owner of {}", self.definitions.label(object));
        Err(refusal.detail(match self.definitions.owner(object) {
            Some(owner) => format!("It belongs to \"{owner}\"."),
            None => "It belongs to the admins.".into(),
        }))
    }

    /// The right to `SET ROLE`.
    pub fn require_role(&self, role: &str) -> Result<()> {
        if !self.definitions.users.contains_key(role) {
            return Err(error!(INVALID_PARAMETER_VALUE, "role \"{role}\" does not exist"));
        }
        if !self.acts_as(role) {
            return Err(error!(INSUFFICIENT_PRIVILEGE, "permission denied to set role \"{role}\""));
        }
        Ok(())
    }

    /// `action` completes "only an admin may".
    pub fn require_admin(&self, action: impl std::fmt::Display) -> Result<()> {
        if self.admin {
            return Ok(());
        }
        Err(error!(INSUFFICIENT_PRIVILEGE, "permission denied: only an admin may {action}")
            .detail(format!("User \"{}\" is not an admin.", self.user)))
    }

    /// The user's own mapping for a server, or else its nearest role's, or else the public one.
    pub fn login(&self, server: &str) -> Option<&'a Login> {
        self.roles.iter().find_map(|role| self.definitions.mappings.get(&(server.to_owned(), role.to_string())))
    }
}
