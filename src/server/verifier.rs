//! The SCRAM verifiers that are kept in place of passwords.

use std::num::NonZeroU32;

use aws_lc_rs::{hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::bail;
use crate::error::Result;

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
    pub fn store(password: &str) -> Result<String> {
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

    /// Whether a password is the one that it was made from, for a client that sends it as it is.
    pub fn accepts(&self, password: &str) -> bool {
        let (prepared, mut salted) = (stringprep::saslprep(password).unwrap_or(password.into()), [0; 32]);
        let Some(iterations) = NonZeroU32::new(self.iterations) else { return false };
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, &self.salt, prepared.as_bytes(), &mut salted);
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, &salted), b"Server Key", &self.server_key).is_ok()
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
