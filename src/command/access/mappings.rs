//! `CREATE`, `ALTER` and `DROP USER MAPPING`: which login a user has at a source.
//!
//! Admins make them. A user who could drop their own would fall back on the server's login, and one
//! who could choose the name could pick any that the source trusts without a password.

use crate::catalog::{Change, Editor, Login};
use crate::command::Context;
use crate::error;
use crate::error::Result;
use crate::sql::{Options, Verb};

const OPTIONS: [&str; 2] = ["user", "password"];

/// `key` is the server and the role. `check` refuses a login that the server cannot take.
pub fn set_mapping(
    cx: &Context,
    editor: &mut Editor,
    verb: Verb,
    lenient: bool,
    key: (String, String),
    options: &Options,
    check: impl FnOnce(&Login) -> Result<()>,
) -> Result<()> {
    let (server, role) = &key;
    if verb != Verb::Alter || *role != cx.user || options.iter().any(|(key, _)| key != "password") {
        editor.rights(&cx.user).require_admin("change a user mapping, beyond the password in one's own")?;
    }
    let subject = format!("user mapping for \"{role}\" on server \"{server}\"");
    let old = match (verb, editor.mappings.get(&key)) {
        (Verb::Create, None) => Login { user: String::new(), password: "".into() },
        (Verb::Create, Some(_)) => return cx.skip_if(lenient, error!(DUPLICATE_OBJECT, "{subject} already exists")),
        (_, None) => return cx.skip_if(lenient, error!(UNDEFINED_OBJECT, "{subject} does not exist")),
        (Verb::Alter, Some(old)) => old.clone(),
        (Verb::Drop, Some(_)) => {
            editor.apply(Change::Mapping(key, None));
            return Ok(());
        }
    };
    let login = amended(old, options).map_err(|error| error.about(&subject))?;
    check(&login)?;
    editor.apply(Change::Mapping(key, Some(login)));
    Ok(())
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
