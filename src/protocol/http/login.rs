//! HTTP's basic login, checked against the same verifiers and slowed by the same throttle as a client's.

use std::net::SocketAddr;

use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::Refusal;
use crate::error::Error;
use crate::server::Instance;

pub async fn require_admin(instance: &Instance, peer: SocketAddr, headers: &HeaderMap) -> Result<(), Refusal> {
    let unknown = || Refusal(StatusCode::UNAUTHORIZED, "Log in as an admin of linkwire.".into());
    let (user, password) = credentials(headers).ok_or_else(unknown)?;
    let verifier = instance.verifier(&user);
    let is_right = tokio::task::spawn_blocking(move || verifier.accepts(&password)).await.map_err(Error::from)?;
    let waited = instance.logins.attempt(peer.ip(), &user).wait(is_right).await;
    waited.map_err(|error| Refusal(StatusCode::TOO_MANY_REQUESTS, error.to_string()))?;
    if !is_right {
        tracing::warn!(%peer, user, "refused the status page: wrong password");
        return Err(unknown());
    }
    match instance.database.definitions().is_admin(&user) {
        true => Ok(()),
        false => Err(Refusal(StatusCode::FORBIDDEN, "Only an admin may see the status page.".into())),
    }
}

fn credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let text = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = text.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((user.into(), password.into()))
}
