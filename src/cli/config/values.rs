//! Taking a table of the config file apart, and reading each kind of value.

use std::collections::BTreeMap;
use std::time::Duration;

use toml::{Table, Value};

use crate::error;
use crate::error::{Error, Result};
use crate::types::parse_duration;

/// A table of the file, less the keys that were taken from it.
pub struct Section {
    /// What goes before a key in its full name, such as `limits.`.
    prefix: String,
    table: Table,
    known: Vec<&'static str>,
}

impl Section {
    pub fn new(prefix: String, table: Table) -> Self {
        Self { prefix, table, known: Vec::new() }
    }

    pub fn take<T>(&mut self, key: &'static str, read: fn(Value) -> Result<T>) -> Result<Option<T>> {
        self.known.push(key);
        self.table.remove(key).map(|value| self.read(key, value, read)).transpose()
    }

    fn read<T>(&self, key: &str, value: Value, read: fn(Value) -> Result<T>) -> Result<T> {
        read(value).map_err(|error| error.about(format_args!("{}{key}", self.prefix)))
    }

    pub fn require(&mut self, key: &'static str) -> Result<String> {
        self.take(key, text)?.ok_or_else(|| {
            let misspelt = self.table.keys().find(|other| strsim::damerau_levenshtein(&other.to_lowercase(), key) <= 2);
            let missing = error!(CONFIG_FILE_ERROR, "the key \"{}{key}\" is missing", self.prefix);
            match misspelt {
                Some(other) => missing.hint(format!("Did you mean it by \"{other}\"?")),
                None => missing,
            }
        })
    }

    pub fn section(&mut self, key: &'static str) -> Result<Self> {
        Ok(Self::new(format!("{}{key}.", self.prefix), self.take(key, table)?.unwrap_or_default()))
    }

    /// Reads tables whose names the user chooses.
    pub fn each<T, C: FromIterator<T>>(mut self, read: impl Fn(String, Self) -> Result<T>) -> Result<C> {
        let entries = std::mem::take(&mut self.table).into_iter().map(|(name, value)| {
            let section = Self::new(format!("{}{name}.", self.prefix), self.read(&name, value, table)?);
            read(name, section)
        });
        entries.collect()
    }

    /// The keys that are left, as the options of a SQL statement, which their owner checks.
    pub fn options(mut self) -> Result<BTreeMap<String, String>> {
        let entries = std::mem::take(&mut self.table).into_iter();
        entries.map(|(key, value)| Ok((key.to_lowercase(), self.read(&key, value, option)?))).collect()
    }

    pub fn finish(self) -> Result<()> {
        let Some(key) = self.table.keys().next() else { return Ok(()) };
        Err(error!(CONFIG_FILE_ERROR, "unknown key \"{}{key}\"", self.prefix)
            .hint(format!("The keys that can stand there are {}.", self.known.join(", ")))
            .suggest(key, &self.known))
    }
}

pub fn expected(what: &str) -> Error {
    error!(CONFIG_FILE_ERROR, "expected {what}")
}

fn table(value: Value) -> Result<Table> {
    if let Value::Table(table) = value { Ok(table) } else { Err(expected("a [table]")) }
}

pub fn switch(value: Value) -> Result<bool> {
    value.as_bool().ok_or_else(|| expected("true or false, without quotes"))
}

/// Text in which each `${NAME}` is replaced from the environment. Any other `$` is left alone,
/// since passwords and SQL Server's instance names have them.
pub fn text(value: Value) -> Result<String> {
    let (mut rest, mut expanded) = (value.as_str().ok_or_else(|| expected("text in quotes"))?, String::new());
    while let Some((before, after)) = rest.split_once("${") {
        let name;
        (name, rest) = after.split_once('}').ok_or_else(|| expected("a } after ${"))?;
        let unset = |_| error!(CONFIG_FILE_ERROR, "the environment variable {name} is not set");
        expanded.extend([before, &std::env::var(name).map_err(unset)?]);
    }
    Ok(expanded + rest)
}

pub fn texts(value: Value) -> Result<Vec<String>> {
    match value {
        Value::Array(values) => values.into_iter().map(text).collect(),
        one => Ok(vec![text(one)?]),
    }
}

fn has_port(address: &str) -> bool {
    address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

pub fn address(value: Value) -> Result<String> {
    Some(text(value)?)
        .filter(|it| has_port(it))
        .ok_or_else(|| expected("a host and a port, such as \"127.0.0.1:7480\""))
}

pub fn addresses(value: Value) -> Result<Vec<String>> {
    let addresses =
        Some(texts(value)?).filter(|addresses| !addresses.is_empty() && addresses.iter().all(|it| has_port(it)));
    addresses.ok_or_else(|| expected("a host and a port, such as \"127.0.0.1:7432\", or a list of them"))
}

fn option(value: Value) -> Result<String> {
    match value {
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(value.to_string()),
        _ => text(value),
    }
}

pub fn count(value: Value) -> Result<usize> {
    let count = option(value)?.parse().ok().filter(|count| (1..=1_000_000).contains(count));
    count.ok_or_else(|| expected("a whole number from 1 to 1000000"))
}

pub fn time(value: Value) -> Result<Duration> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let time = parse_duration(&option(value)?, None);
    let time = time.filter(|time| !time.is_zero() && *time <= YEAR);
    time.ok_or_else(|| expected("a time above zero and up to a year, such as \"500ms\" or \"1h\""))
}

/// A time, or `None` for "off" or zero.
pub fn time_or_off(value: Value) -> Result<Option<Duration>> {
    let is_off = ["off", "false", "0", "0s"].contains(&option(value.clone())?.to_lowercase().as_str());
    (!is_off).then(|| time(value)).transpose()
}

/// Bytes, or a number with a unit.
pub fn size(value: Value) -> Result<usize> {
    crate::types::parse_size(&option(value)?)
        .ok_or_else(|| expected("a size of at least 1kB, such as \"512MB\" or \"2GB\""))
}
