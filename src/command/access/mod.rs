//! Who may do what: users and roles, grants, owners and user mappings. `catalog::rights` says what they amount to.

mod grants;
mod mappings;
mod users;

pub use users::{grantee, role};

use super::Context;
use super::ddl::refuse_twin;
use crate::catalog::{Definitions, Editor, Object};
use crate::error;
use crate::error::{Error, Result};
use crate::query::Caller;
use crate::sql::{Access, Name};

pub fn run(editor: &mut Editor, cx: &Context, caller: &Caller, access: &Access) -> Result<()> {
    match access {
        Access::CreateRole { name, if_not_exists, attributes, member_of } => {
            users::create_role(cx, editor, name, *if_not_exists, attributes, member_of)
        }
        Access::AlterRole { role, attributes } => users::alter_role(cx, editor, role, attributes),
        Access::DropRole { names, if_exists } => users::drop_roles(cx, editor, names, *if_exists),
        Access::Membership { grant, groups, members } => users::set_members(cx, editor, *grant, groups, members),
        Access::Privileges { grant, privileges, on, roles } => {
            grants::grant_or_revoke(cx, editor, caller, *grant, privileges, on, roles)
        }
        Access::Owner { of, owner, .. } => {
            let objects = grants::objects_of(caller, of)?;
            let owner = role(cx, editor, owner)?;
            for object in &objects {
                grants::set_owner(cx, editor, object, &owner)?;
                if let Object::Relation(id) = object
                    && let Some(relation) = editor.relations.get(id)
                {
                    refuse_twin(editor, &relation.schema, &relation.name, &owner)?;
                }
            }
            Ok(())
        }
        Access::Reassign { from, to } => {
            editor.rights(&cx.user).require_admin("run REASSIGN OWNED")?;
            let to = role(cx, editor, to)?;
            for old in from {
                let old = role(cx, editor, old)?;
                grants::reassign(cx, editor, &old, &to)?;
            }
            Ok(())
        }
        Access::Mapping { verb, lenient, role, server, options } => {
            let key = (server_name(editor, server)?, grantee(cx, editor, role)?);
            let server = caller.state.servers.get(&Name::exact(&key.0));
            mappings::set_mapping(cx, editor, *verb, *lenient, key, options, |login| {
                server?.with_login(Some(login)).map(drop)
            })
        }
    }
}

/// The spelling of a server that exists, made by SQL or by the config file.
pub fn server_name(definitions: &Definitions, name: &Name) -> Result<String> {
    let found = name.find_local(definitions.servers.keys(), |name| name)?;
    found.cloned().ok_or_else(|| missing_server(definitions, name))
}

pub fn missing_server(definitions: &Definitions, name: &Name) -> Error {
    error!(UNDEFINED_OBJECT, "server \"{name}\" does not exist").suggest(&name.text, definitions.servers.keys())
}
