//! Entra access tokens, from a file or a command.

use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use secrecy::SecretString;
use serde_json::Value as Json;
use tokio::sync::Mutex;

use crate::error::Result;
use crate::source::pool::lost;
use crate::types::now;

/// How long before it expires a token is replaced, along with the connections that logged in with it.
const MARGIN: Duration = Duration::from_secs(300);

pub enum Origin {
    /// Read for each new connection, since something else renews it.
    File(String),
    Command(String),
}

pub struct Tokens {
    origin: Origin,
    last: Mutex<Option<Token>>,
}

#[derive(Clone)]
pub struct Token {
    pub text: SecretString,
    /// In microseconds since 1970, if the token tells.
    expires: Option<i64>,
}

impl Tokens {
    pub fn new(origin: Origin) -> Self {
        Self { origin, last: Mutex::default() }
    }

    pub async fn current(&self) -> Result<Token> {
        let command = match &self.origin {
            Origin::File(path) => {
                let text = tokio::fs::read_to_string(path).await;
                return Token::parse(
                    &text.map_err(|why| lost(format_args!("cannot read token file \"{path}\": {why}")))?,
                );
            }
            Origin::Command(command) => command,
        };
        let mut last = self.last.lock().await;
        if let Some(token) = last.as_ref().filter(|token| token.expires.is_some() && token.is_fresh()) {
            return Ok(token.clone());
        }
        let mut shell = tokio::process::Command::new("sh");
        let output =
            shell.args(["-c", command]).stdin(Stdio::null()).kill_on_drop(true).output().await.map_err(lost)?;
        if !output.status.success() {
            // What it printed may hold a secret.
            return Err(lost(format_args!("accessTokenCommand ended with {}", output.status))
                .hint("Run the command as linkwire's user, to see what it says."));
        }
        Ok(last.insert(Token::parse(&String::from_utf8_lossy(&output.stdout))?).clone())
    }
}

impl Token {
    /// Reads a bare token, or the JSON in which Azure's tools give one.
    fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let json: Json = serde_json::from_str(text).unwrap_or_default();
        let text = json["accessToken"].as_str().or(json["access_token"].as_str()).unwrap_or(text);
        let hint = "Give a token for https://database.windows.net/, as `az account get-access-token` prints it.";
        if text.is_empty() || text.contains(char::is_whitespace) {
            return Err(lost("no access token was found").hint(hint));
        }
        let claims = text.split('.').nth(1).and_then(|claims| BASE64_URL_SAFE_NO_PAD.decode(claims).ok());
        let claims: Json = serde_json::from_slice(&claims.unwrap_or_default()).unwrap_or_default();
        let expires = claims["exp"].as_i64().map(|seconds| seconds.saturating_mul(1_000_000));
        if expires.is_some_and(|expires| expires <= now()) {
            return Err(lost("the access token has expired").hint(hint));
        }
        Ok(Self { text: text.into(), expires })
    }

    pub fn is_fresh(&self) -> bool {
        self.expires.is_none_or(|expires| expires - now() > MARGIN.as_micros() as i64)
    }
}
