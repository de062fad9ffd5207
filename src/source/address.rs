//! The parts of a connection URL. No error from here quotes a URL, because it may hold a password.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use secrecy::ExposeSecret;
use url::{Host, Url};

use crate::catalog::Login;
use crate::error;
use crate::error::{Error, Result};

pub struct Address {
    pub host: String,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: Option<String>,
    pub parameters: Parameters,
}

impl Address {
    /// Parses a URL. `schemes` are the accepted schemes, with the usual one first.
    pub fn parse(text: &str, schemes: &[&str]) -> Result<Self> {
        let usual = schemes.first().copied().unwrap_or_default();
        let malformed = |why: &str| {
            invalid_url(why).hint(format!(
                "Write {usual}://user:password@host:port/database, with any of @ : / ? # % in a part percent-encoded."
            ))
        };
        let url = Url::parse(text.trim()).map_err(|why| malformed(&why.to_string()))?;
        if !schemes.contains(&url.scheme()) {
            return Err(malformed(&format!("it must start with {usual}://")));
        }
        // A password with a raw `/`, `?` or `#` spills into the later parts, which are shown to users.
        let pairs: Vec<_> = url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()).collect();
        let pairs: Vec<_> = pairs.iter().map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
        if url.fragment().is_some() || url.path().contains('@') || pairs.iter().any(|(name, _)| name.contains('@')) {
            return Err(malformed("a special character is not percent-encoded"));
        }
        let host = match url.host() {
            Some(Host::Ipv6(ip)) => ip.to_string(),
            Some(host) => decode(&host.to_string())?,
            None => return Err(malformed("it names no host")),
        };
        let part = |text: &str| Ok::<_, Error>(Some(decode(text)?).filter(|part| !part.is_empty()));
        let pairs = pairs.iter().map(|(name, value)| Ok((decode(name)?, decode(value)?)));
        Ok(Self {
            host,
            port: url.port(),
            user: part(url.username())?,
            password: part(url.password().unwrap_or_default())?,
            database: part(url.path().trim_matches('/'))?,
            parameters: Parameters::new(pairs.collect::<Result<_>>()?),
        })
    }
}

fn decode(part: &str) -> Result<String> {
    Ok(percent_decode_str(part).decode_utf8().map_err(|_| invalid_url("it is not UTF-8 once decoded"))?.into())
}

pub fn invalid_url(why: &str) -> Error {
    error!(INVALID_PARAMETER_VALUE, "invalid URL: {why}")
}

/// The user and password to log in with: a mapping's, or else the URL's, and never one of each.
pub fn credentials(login: Option<&Login>, user: String, password: Option<String>) -> (String, Option<String>) {
    let Some(Login { user, password }) = login else { return (user, password) };
    (user.clone(), Some(password.expose_secret().to_owned()).filter(|password| !password.is_empty()))
}

/// A server's address as it is shown to users.
pub fn display(host: &str, port: u16, database: Option<&str>) -> String {
    let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
    format!("{host}:{port}{}", database.map(|name| format!("/{name}")).unwrap_or_default())
}

/// Named settings that a driver takes one by one. Those left over are refused.
pub struct Parameters {
    given: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Parameters {
    pub fn new(given: Vec<(String, String)>) -> Self {
        Self { given, known: Vec::new() }
    }

    /// The last value given under any of a setting's names.
    pub fn take(&mut self, names: &[&'static str]) -> Option<String> {
        self.known.extend(names.first());
        let taken = self.given.extract_if(.., |(given, _)| names.iter().any(|name| same_word(given, name)));
        taken.last().map(|(_, value)| value)
    }

    /// As `take`, for a setting that has one of a few values.
    pub fn choose<T: Copy>(&mut self, names: &[&'static str], choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.take(names) else { return Ok(None) };
        let chosen = choices.iter().find(|(word, _)| same_word(word, &value)).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            invalid_url(&format!("\"{value}\" is not a value of {}", names.first().copied().unwrap_or_default()))
                .hint(format!("The values are {}.", words.join(", ")))
        })?;
        Ok(Some(chosen.1))
    }

    pub fn flag(&mut self, names: &[&'static str]) -> Result<Option<bool>> {
        self.choose(names, &[("true", true), ("false", false), ("yes", true), ("no", false)])
    }

    /// A timeout in whole seconds, where zero means none.
    pub fn seconds(&mut self, names: &[&'static str]) -> Result<Option<Duration>> {
        let Some(value) = self.take(names) else { return Ok(None) };
        let seconds: u32 =
            value.parse().map_err(|_| invalid_url(&format!("\"{value}\" is not a number of seconds")))?;
        Ok(Some(Duration::from_secs(seconds.into())).filter(|time| !time.is_zero()))
    }

    /// The settings that were not taken.
    pub fn rest(self) -> Vec<(String, String)> {
        self.given
    }

    pub fn finish(self) -> Result<()> {
        let Some((name, _)) = self.given.first() else { return Ok(()) };
        let refusal = invalid_url(&format!("unknown parameter \"{name}\""));
        Err(if name.to_lowercase().contains("timeout") {
            refusal.hint("Use the server options connect_timeout and query_timeout.")
        } else {
            refusal.hint(format!("The parameters are {}.", self.known.join(", "))).suggest(name, self.known)
        })
    }
}

/// Whether two names mean one setting. Each client library spells it its own way: `ssl-mode`, `sslMode`, `SSL Mode`,
/// `ssl_mode`.
fn same_word(one: &str, other: &str) -> bool {
    let letters = |word| str::bytes(word).filter(|byte| !b" -_".contains(byte)).map(|byte| byte.to_ascii_lowercase());
    letters(one).eq(letters(other))
}

/// Reads `name=value;...`, where a value may be quoted. A closing quote inside a quoted value is doubled.
pub fn pairs(mut rest: &str, quotes: &[(char, char)]) -> Result<Vec<(String, String)>> {
    let malformed = || {
        invalid_url("it is not a list of name=value settings")
            .hint("Write sqlserver://user:password@host:port/database, or put a value that holds a ; in {braces}.")
    };
    let mut pairs = Vec::new();
    loop {
        rest = rest.trim_start_matches(|sign: char| sign == ';' || sign.is_whitespace());
        if rest.is_empty() {
            return Ok(pairs);
        }
        let (name, after) =
            rest.split_once('=').filter(|(name, _)| !name.contains([';', ':', '@'])).ok_or_else(malformed)?;
        let after = after.trim_start();
        let value;
        (value, rest) = match quotes.iter().find(|(open, _)| after.starts_with(*open)) {
            Some((_, close)) => unquote(&after[1..], *close).ok_or_else(malformed)?,
            None => {
                let (value, rest) = after.split_once(';').unwrap_or((after, ""));
                (value.trim_end().into(), rest)
            }
        };
        pairs.push((name.trim().into(), value));
    }
}

/// A quoted value, and what follows its closing quote.
fn unquote(mut rest: &str, close: char) -> Option<(String, &str)> {
    let mut value = String::new();
    loop {
        let (part, after) = rest.split_once(close)?;
        value += part;
        let Some(more) = after.strip_prefix(close) else {
            return (after.trim_start().chars().next().is_none_or(|next| next == ';')).then_some((value, after));
        };
        value.push(close);
        rest = more;
    }
}
