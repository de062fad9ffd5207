//! Who may do what.
//!
//! An admin may do anything. Other users may read views and cached tables, and change their own
//! password. The engine keeps them from linked servers and admins' system views by
//! [`Caller::admin`], which is looked up here for each statement, so a change applies at once.

use super::Instance;
use crate::engine::Caller;
use crate::error;
use crate::error::Result;
use crate::sql::Statement;

pub fn is_admin(instance: &Instance, user: &str) -> Result<bool> {
    let admin = instance.engine.catalog.definitions().users.get(user).map(|user| user.admin);
    admin.ok_or_else(|| error!(INVALID_AUTHORIZATION_SPECIFICATION, "user \"{user}\" no longer exists"))
}

pub fn check_change(caller: &Caller, statement: &Statement, tag: &str) -> Result<()> {
    match statement {
        _ if caller.admin => Ok(()),
        Statement::AlterUser { name, admin: None, .. } if name.spelling() == caller.user => Ok(()),
        _ => Err(error!(INSUFFICIENT_PRIVILEGE, "permission denied: only an admin may run {tag}")
            .detail(format!("User \"{}\" is not an admin.", caller.user))),
    }
}
