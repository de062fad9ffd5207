//! `CREATE`, `ALTER` and `DROP USER MAPPING`: which login a user has at a source.
//!
//! Admins make them. A user who could drop their own would fall back on the server's login, and one
//! who could choose the name could pick any that the source trusts without a password.

use super::Session;
use crate::catalog::{Definitions, Login};
use crate::error;
use crate::error::Result;
use crate::sql::{Name, Options, Role, Verb};

const OPTIONS: [&str; 2] = ["user", "password"];

impl Session {
    pub(super) fn set_mapping(
        &self,
        definitions: &mut Definitions,
        verb: Verb,
        lenient: bool,
        role: &Role,
        server: &Name,
        options: &Options,
    ) -> Result<()> {
        let (server, role) = (self.server_name(definitions, server)?, self.grantee(definitions, role)?);
        if verb != Verb::Alter || role != self.user || options.iter().any(|(key, _)| key != "password") {
            definitions.rights(&self.user).require_admin("change a user mapping, beyond the password in one's own")?;
        }
        let subject = format!("user mapping for \"{role}\" on server \"{server}\"");
        let key = (server, role);
        let old = match (verb, definitions.mappings.get(&key)) {
            (Verb::Create, None) => Login { user: String::new(), password: "".into() },
            (Verb::Create, Some(_)) => {
                return self.skip_if(lenient, error!(DUPLICATE_OBJECT, "{subject} already exists"));
            }
            (_, None) => return self.skip_if(lenient, error!(UNDEFINED_OBJECT, "{subject} does not exist")),
            (Verb::Alter, Some(old)) => old.clone(),
            (Verb::Drop, Some(_)) => {
                definitions.mappings.remove(&key);
                return Ok(());
            }
        };
        let login = amended(old, options).map_err(|error| error.about(&subject))?;
        self.instance.engine.servers.get(&Name::exact(&key.0))?.with_login(Some(&login))?;
        definitions.mappings.insert(key, login);
        Ok(())
    }

    /// Lets go of the pools that no mapping leads to any more.
    pub(super) fn close_unmapped_logins(&self) {
        let definitions = self.instance.engine.catalog.definitions();
        for server in self.instance.engine.servers.all() {
            server.keep_logins(|login| {
                definitions.mappings.iter().any(|((name, _), mapped)| name == server.name() && mapped == login)
            });
        }
    }
}

fn amended(mut login: Login, options: &Options) -> Result<Login> {
    for (key, value) in options {
        let value = value.as_deref().unwrap_or_default();
        match key.as_str() {
            // The second is what mysql_fdw and tds_fdw call it.
            "user" | "username" => login.user = value.into(),
            "password" => login.password = value.into(),
            _ => {
                return Err(error!(FDW_INVALID_OPTION_NAME, "unknown option \"{key}\"")
                    .hint(format!("The options are {}.", OPTIONS.join(" and ")))
                    .suggest(key, OPTIONS));
            }
        }
    }
    if login.user.is_empty() {
        return Err(error!(FDW_OPTION_NAME_NOT_FOUND, "it needs the option \"user\"")
            .hint("For example: OPTIONS (user 'ann', password 'secret')."));
    }
    Ok(login)
}
