//! The named settings of a connection string.
//!
//! A driver takes those that it honours, and passes over those that cannot change an answer or make it less safe. Any
//! other is refused.

use std::time::Duration;

use super::invalid_url;
use super::pairs::Pairs;
use crate::error::Result;

/// The settings of all client libraries' own pools, timeouts, retries, buffers and logs.
#[rustfmt::skip]
const CLIENT_SIDE: &[&str] = &[
    "driver", "provider", "description", "app", "application name", "persist security info", "pooling", "enlist",
    "min pool size", "minimum pool size", "max pool size", "maximum pool size", "connection limit", "pool timeout",
    "connection lifetime", "connection idle lifetime", "connection idle timeout", "connection pruning interval",
    "max connection lifetime", "max idle connection lifetime", "pool blocking period", "load balance timeout",
    "connection reset", "command timeout", "default command timeout", "default timeout", "query timeout",
    "general timeout", "socket timeout", "read timeout", "write timeout", "cancellation timeout", "keepalive",
    "tcp keepalive", "tcp no delay", "auto reconnect", "connect retry count", "connect retry interval", "packet size",
    "statement cache size", "prepared statement cache size", "auto commit", "logger level", "logger file",
];

const TRUE: &[&str] = &["true", "yes", "on", "1"];
const FALSE: &[&str] = &["false", "no", "off", "0"];

pub struct Parameters {
    given: Pairs,
    known: Vec<&'static str>,
    passed_over: Vec<String>,
}

impl Parameters {
    pub fn new(given: Pairs) -> Self {
        Self { given, known: Vec::new(), passed_over: Vec::new() }
    }

    /// The last value given under any of a setting's names.
    pub fn take(&mut self, names: &[&'static str]) -> Option<String> {
        self.known.extend(names.first());
        let taken = self.given.extract_if(.., |(given, _)| is_among(given, names));
        taken.last().map(|(_, value)| value)
    }

    /// As `take`, for a setting that has one of a few values.
    pub fn choose<T: Copy>(&mut self, names: &[&'static str], choices: &[(&str, T)]) -> Result<Option<T>> {
        let written = self.given.iter().rfind(|(given, _)| is_among(given, names)).map(|(given, _)| given.clone());
        let Some((name, value)) = written.zip(self.take(names)) else { return Ok(None) };
        let chosen = choices.iter().find(|(word, _)| same_word(word, &value)).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            invalid_url(&format!("\"{value}\" is not a value of {name}"))
                .hint(format!("The values are {}.", words.join(", ")))
        })?;
        Ok(Some(chosen.1))
    }

    pub fn flag(&mut self, names: &[&'static str]) -> Result<Option<bool>> {
        let choices: Vec<_> = TRUE.iter().zip(FALSE).flat_map(|(yes, no)| [(*yes, true), (*no, false)]).collect();
        self.choose(names, &choices)
    }

    /// A timeout in whole units, where zero means none.
    pub fn timeout(&mut self, names: &[&'static str], unit: Duration) -> Result<Option<Duration>> {
        let Some(value) = self.take(names) else { return Ok(None) };
        let count: u32 = value.parse().map_err(|_| invalid_url(&format!("\"{value}\" is not a whole timeout")))?;
        Ok(Some(unit * count).filter(|time| !time.is_zero()))
    }

    /// Passes over settings that do not matter, whatever their values.
    pub fn pass_over(&mut self, names: &[&str]) {
        self.pass_over_if(names, |_| true);
    }

    /// Passes over settings that do not matter while they have one of these values.
    pub fn pass_over_when(&mut self, names: &[&str], values: &[&str]) {
        self.pass_over_if(names, |value| is_among(value, values));
    }

    /// Passes over switches that do not matter while they are as given.
    pub fn pass_over_flags(&mut self, names: &[&str], harmless: bool) {
        self.pass_over_when(names, if harmless { TRUE } else { FALSE });
    }

    fn pass_over_if(&mut self, names: &[&str], is_harmless: impl Fn(&str) -> bool) {
        let passed = self.given.extract_if(.., |(given, value)| is_among(given, names) && is_harmless(value));
        self.passed_over.extend(passed.map(|(name, _)| name));
    }

    /// The settings that were not taken.
    pub fn rest(self) -> Pairs {
        self.given
    }

    /// Refuses what is left, and returns the names of the settings that were passed over.
    pub fn finish(mut self) -> Result<Vec<String>> {
        self.pass_over(CLIENT_SIDE);
        self.pass_over_flags(&["integrated security", "trusted connection"], false);
        let Some((name, _)) = self.given.first() else { return Ok(self.passed_over) };
        let refusal =
            invalid_url(&format!("unknown parameter \"{name}\", or a value of it that linkwire cannot honour"));
        Err(if is_among(name, &["integrated security", "trusted connection"]) {
            invalid_url("integrated security is not supported").hint("Give a user and a password.")
        } else if name.to_lowercase().contains("timeout") {
            refusal.hint("Use the server options connect_timeout and query_timeout.")
        } else if self.known.is_empty() {
            refusal
        } else {
            refusal.hint(format!("The parameters are {}.", self.known.join(", "))).suggest(name, self.known)
        })
    }
}

fn is_among(word: &str, words: &[&str]) -> bool {
    words.iter().any(|other| same_word(word, other))
}

/// Whether two names mean one setting. Each client library spells it its own way: `ssl-mode`, `sslMode`, `SSL Mode`,
/// `ssl_mode`.
fn same_word(one: &str, other: &str) -> bool {
    let letters = |word| str::bytes(word).filter(|byte| !b" -_".contains(byte)).map(|byte| byte.to_ascii_lowercase());
    letters(one).eq(letters(other))
}
