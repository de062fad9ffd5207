//! Users, and the SCRAM verifiers that are kept in place of their passwords.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::Session;
use crate::catalog::{Definitions, User};
use crate::error::{Error, Result};
use crate::sql::Name;
use crate::{bail, error};

/// Enough to check a client's proof of a password, and not enough to make one (RFC 5802).
pub struct Verifier {
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub stored_key: [u8; 32],
    pub server_key: [u8; 32],
}

impl Verifier {
    /// The text to keep for a password. A client may send that text in its place, as psql's
    /// `\password` does.
    pub(super) fn store(password: &str) -> Result<String> {
        match Self::parse(password) {
            Some(_) => Ok(password.into()),
            None if password.is_empty() => bail!(INVALID_PASSWORD, "a password cannot be empty"),
            None => Ok(postgres_protocol::password::scram_sha_256(password.as_bytes())),
        }
    }

    /// Reads `SCRAM-SHA-256$iterations:salt$stored_key:server_key`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (salting, keys) = text.strip_prefix("SCRAM-SHA-256$")?.split_once('$')?;
        let ((iterations, salt), (stored_key, server_key)) = (salting.split_once(':')?, keys.split_once(':')?);
        let decode = |text| BASE64_STANDARD.decode(text).ok();
        Some(Self {
            iterations: iterations.parse().ok()?,
            salt: decode(salt)?,
            stored_key: decode(stored_key)?.try_into().ok()?,
            server_key: decode(server_key)?.try_into().ok()?,
        })
    }

    /// Its salt is the same at every try, as a real user's is, so it does not give away who exists.
    pub(super) fn decoy(user: &str, secret: &str) -> Self {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), user.as_bytes());
        Self {
            iterations: 4096,
            salt: tag.as_ref()[..16].into(),
            stored_key: rand::random(),
            server_key: rand::random(),
        }
    }
}

impl Session {
    pub(super) fn create_user(&self, name: &Name, password: Option<&str>, admin: Option<bool>) -> Result<()> {
        let verifier = password.map(Verifier::store).transpose()?;
        let user = User { name: name.spelling(), verifier, admin: admin.unwrap_or(false) };
        self.instance.edit(|definitions| match definitions.users.insert(name.spelling(), user) {
            Some(old) => bail!(DUPLICATE_OBJECT, "user \"{}\" already exists", old.name),
            None => Ok(()),
        })?;
        if password.is_none() {
            self.notice(format!("user \"{}\" cannot log in until it has a password", name.spelling()));
        }
        Ok(())
    }

    pub(super) fn alter_user(&self, name: &Name, password: Option<&str>, admin: Option<bool>) -> Result<()> {
        let verifier = password.map(Verifier::store).transpose()?;
        self.instance.edit(|definitions| {
            let old = find(definitions, name)?.ok_or_else(|| missing(definitions, name))?;
            let user = User { verifier: verifier.or(old.verifier), admin: admin.unwrap_or(old.admin), name: old.name };
            definitions.users.insert(user.name.clone(), user);
            keep_an_admin(definitions)
        })
    }

    pub(super) fn drop_users(&self, names: &[Name], if_exists: bool) -> Result<()> {
        self.instance.edit(|definitions| {
            for name in names {
                let Some(User { name, .. }) = find(definitions, name)? else {
                    self.skip_if(if_exists, missing(definitions, name))?;
                    continue;
                };
                if name == self.user {
                    bail!(OBJECT_IN_USE, "the current user cannot be dropped");
                }
                if let Some(owned) = definitions.relations.values().find(|relation| relation.owner == name) {
                    return Err(error!(DEPENDENT_OBJECTS_STILL_EXIST, "user \"{name}\" cannot be dropped")
                        .detail(format!("It owns {}.", super::objects::label(owned)))
                        .hint("Drop the views and cached tables that it owns first."));
                }
                definitions.users.remove(&name);
            }
            keep_an_admin(definitions)
        })
    }
}

fn find(definitions: &Definitions, name: &Name) -> Result<Option<User>> {
    Ok(name.find_local(definitions.users.values(), |user| &user.name)?.cloned())
}

fn missing(definitions: &Definitions, name: &Name) -> Error {
    error!(UNDEFINED_OBJECT, "user \"{name}\" does not exist").suggest(&name.text, definitions.users.keys())
}

fn keep_an_admin(definitions: &Definitions) -> Result<()> {
    if definitions.users.values().any(|user| user.admin && user.verifier.is_some()) {
        return Ok(());
    }
    Err(error!(OBJECT_IN_USE, "no admin who can log in would be left").hint("Make another admin first."))
}
