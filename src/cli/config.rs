//! The config file. `config/linkwire.example.toml` shows every key.
//!
//! Each table is taken apart key by key, and what is left over is an error, so a misspelt key can
//! never be ignored. Errors name keys and never quote the file, whose lines may hold passwords.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::{Table, Value};

use super::script::{line_after, read_text};
use crate::catalog::ServerDefinition;
use crate::error::{Error, Result};
use crate::source::Server;
use crate::{bail, cache, engine, error, session, wire};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7432";

pub struct Config {
    pub listen: Vec<String>,
    pub data_dir: PathBuf,
    pub startup_sql: Vec<PathBuf>,
    pub tls: Tls,
    pub limits: Limits,
    pub servers: Vec<ServerDefinition>,
    pub profiles: BTreeMap<String, BTreeMap<String, String>>,
}

#[derive(Default)]
pub struct Tls {
    pub required: bool,
    /// The certificate and its key.
    pub files: Option<(PathBuf, PathBuf)>,
}

pub struct Limits {
    pub wire: wire::Limits,
    pub session: session::Limits,
    pub query_memory: usize,
    pub cache_memory: usize,
    pub loads_per_server: usize,
}

impl Default for Limits {
    fn default() -> Self {
        let wire = wire::Limits { connections: 500, message_size: 16 << 20 };
        let session = session::Limits { prepared_statements: 10_000, idle_transaction: Duration::from_secs(8 * 3600) };
        Self { wire, session, query_memory: 2 << 30, cache_memory: 8 << 30, loads_per_server: 2 }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: vec![DEFAULT_ADDRESS.into()],
            data_dir: "linkwire-data".into(),
            startup_sql: Vec::new(),
            tls: Tls::default(),
            limits: Limits::default(),
            servers: Vec::new(),
            profiles: BTreeMap::new(),
        }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let table = text.parse().map_err(|why: toml::de::Error| {
            let before = why.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let (line, column) =
                (line_after(before.chars()), before.chars().rev().take_while(|c| *c != '\n').count() + 1);
            error!(CONFIG_FILE_ERROR, "{}, line {line}, column {column}: {}", path.display(), why.message())
                .hint("The file is TOML. Put text in quotes, and a path with backslashes in single quotes.")
        })?;
        let folder = path.parent().unwrap_or(Path::new(""));
        Self::read(Section::new(String::new(), table), folder).map_err(|error| error.about(path.display()))
    }

    /// Paths are relative to `folder`.
    fn read(mut file: Section, folder: &Path) -> Result<Self> {
        let default = Self::default();
        let config = Self {
            listen: file.take("listen", addresses)?.unwrap_or(default.listen),
            data_dir: file.take("data_dir", text)?.map_or(default.data_dir, |path| folder.join(path)),
            startup_sql: file.take("startup_sql", texts)?.iter().flatten().map(|path| folder.join(path)).collect(),
            tls: Tls::read(file.section("tls")?, folder)?,
            limits: Limits::read(file.section("limits")?)?,
            servers: file.section("servers")?.each(|name, server| read_server(name, server, folder))?,
            profiles: file.section("profiles")?.each(|name, profile| Ok((name, profile.options()?)))?,
        };
        file.finish()?;
        config.cache_settings().check()?;
        Ok(config)
    }

    pub fn cache_settings(&self) -> cache::Settings {
        cache::Settings {
            folder: self.data_dir.clone(),
            profiles: self.profiles.clone(),
            memory: self.limits.cache_memory,
            loads_per_server: self.limits.loads_per_server,
        }
    }

    pub fn engine_limits(&self) -> engine::Limits {
        engine::Limits { query_memory: self.limits.query_memory, spill_folder: self.data_dir.join("spill") }
    }

    /// The user's own certificate, if the config names one.
    pub fn own_tls(&self) -> Result<Option<wire::Tls>> {
        self.tls
            .files
            .as_ref()
            .map(|(certificate, key)| wire::Tls::load(certificate, key, self.tls.required))
            .transpose()
    }
}

impl Tls {
    fn read(mut section: Section, folder: &Path) -> Result<Self> {
        let required = section.take("required", switch)?.unwrap_or(false);
        let files = (section.take("certificate", text)?, section.take("key", text)?);
        section.finish()?;
        let files = match files {
            (Some(certificate), Some(key)) => Some((folder.join(certificate), folder.join(key))),
            (None, None) => None,
            _ => bail!(CONFIG_FILE_ERROR, "tls.certificate and tls.key must be given together"),
        };
        Ok(Self { required, files })
    }
}

impl Limits {
    fn read(mut section: Section) -> Result<Self> {
        let default = Self::default();
        let limits = Self {
            wire: wire::Limits {
                connections: section.take("connections", count)?.unwrap_or(default.wire.connections),
                message_size: section.take("message_size", size)?.unwrap_or(default.wire.message_size),
            },
            session: session::Limits {
                prepared_statements: section
                    .take("prepared_statements", count)?
                    .unwrap_or(default.session.prepared_statements),
                idle_transaction: section.take("idle_transaction", time)?.unwrap_or(default.session.idle_transaction),
            },
            query_memory: section.take("query_memory", size)?.unwrap_or(default.query_memory),
            cache_memory: section.take("cache_memory", size)?.unwrap_or(default.cache_memory),
            loads_per_server: section.take("loads_per_server", count)?.unwrap_or(default.loads_per_server),
        };
        section.finish().map(|()| limits)
    }
}

fn read_server(name: String, mut section: Section, folder: &Path) -> Result<ServerDefinition> {
    let (wrapper, mut url) = (section.require("wrapper")?.to_lowercase(), section.require("url")?);
    if wrapper == "sqlite" && !url.contains(':') {
        url = folder.join(url).display().to_string();
    }
    let definition = ServerDefinition { name, wrapper, url: url.into(), options: section.options()? };
    Server::new(&definition).map(|_| definition)
}

/// A table of the file, less the keys that were taken from it.
struct Section {
    /// What goes before a key in its full name, such as `limits.`.
    prefix: String,
    table: Table,
    known: Vec<&'static str>,
}

impl Section {
    fn new(prefix: String, table: Table) -> Self {
        Self { prefix, table, known: Vec::new() }
    }

    fn take<T>(&mut self, key: &'static str, read: fn(Value) -> Result<T>) -> Result<Option<T>> {
        self.known.push(key);
        self.table.remove(key).map(|value| self.read(key, value, read)).transpose()
    }

    fn read<T>(&self, key: &str, value: Value, read: fn(Value) -> Result<T>) -> Result<T> {
        read(value).map_err(|error| error.about(format_args!("{}{key}", self.prefix)))
    }

    fn require(&mut self, key: &'static str) -> Result<String> {
        self.take(key, text)?.ok_or_else(|| {
            let misspelt = self.table.keys().find(|other| strsim::damerau_levenshtein(&other.to_lowercase(), key) <= 2);
            let missing = error!(CONFIG_FILE_ERROR, "the key \"{}{key}\" is missing", self.prefix);
            match misspelt {
                Some(other) => missing.hint(format!("Did you mean it by \"{other}\"?")),
                None => missing,
            }
        })
    }

    fn section(&mut self, key: &'static str) -> Result<Self> {
        Ok(Self::new(format!("{}{key}.", self.prefix), self.take(key, table)?.unwrap_or_default()))
    }

    /// Reads tables whose names the user chooses.
    fn each<T, C: FromIterator<T>>(mut self, read: impl Fn(String, Self) -> Result<T>) -> Result<C> {
        let entries = std::mem::take(&mut self.table).into_iter().map(|(name, value)| {
            let section = Self::new(format!("{}{name}.", self.prefix), self.read(&name, value, table)?);
            read(name, section)
        });
        entries.collect()
    }

    /// The keys that are left, as the options of a SQL statement, which their owner checks.
    fn options(mut self) -> Result<BTreeMap<String, String>> {
        let entries = std::mem::take(&mut self.table).into_iter();
        entries.map(|(key, value)| Ok((key.to_lowercase(), self.read(&key, value, option)?))).collect()
    }

    fn finish(self) -> Result<()> {
        let Some(key) = self.table.keys().next() else { return Ok(()) };
        Err(error!(CONFIG_FILE_ERROR, "unknown key \"{}{key}\"", self.prefix)
            .hint(format!("The keys that can stand there are {}.", self.known.join(", ")))
            .suggest(key, &self.known))
    }
}

fn expected(what: &str) -> Error {
    error!(CONFIG_FILE_ERROR, "expected {what}")
}

fn table(value: Value) -> Result<Table> {
    if let Value::Table(table) = value { Ok(table) } else { Err(expected("a [table]")) }
}

fn switch(value: Value) -> Result<bool> {
    value.as_bool().ok_or_else(|| expected("true or false, without quotes"))
}

/// Text in which each `${NAME}` is replaced from the environment. Any other `$` is left alone,
/// since passwords and SQL Server's instance names have them.
fn text(value: Value) -> Result<String> {
    let (mut rest, mut expanded) = (value.as_str().ok_or_else(|| expected("text in quotes"))?, String::new());
    while let Some((before, after)) = rest.split_once("${") {
        let name;
        (name, rest) = after.split_once('}').ok_or_else(|| expected("a } after ${"))?;
        let unset = |_| error!(CONFIG_FILE_ERROR, "the environment variable {name} is not set");
        expanded.extend([before, &std::env::var(name).map_err(unset)?]);
    }
    Ok(expanded + rest)
}

fn texts(value: Value) -> Result<Vec<String>> {
    match value {
        Value::Array(values) => values.into_iter().map(text).collect(),
        one => Ok(vec![text(one)?]),
    }
}

fn addresses(value: Value) -> Result<Vec<String>> {
    let has_port = |address: &String| address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let addresses = Some(texts(value)?).filter(|addresses| !addresses.is_empty() && addresses.iter().all(has_port));
    addresses.ok_or_else(|| expected("a host and a port, such as \"127.0.0.1:7432\", or a list of them"))
}

fn option(value: Value) -> Result<String> {
    match value {
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(value.to_string()),
        _ => text(value),
    }
}

fn count(value: Value) -> Result<usize> {
    let count = option(value)?.parse().ok().filter(|count| (1..=1_000_000).contains(count));
    count.ok_or_else(|| expected("a whole number from 1 to 1000000"))
}

fn time(value: Value) -> Result<Duration> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let time = humantime::parse_duration(&option(value)?.to_lowercase()).ok();
    let time = time.filter(|time| !time.is_zero() && *time <= YEAR);
    time.ok_or_else(|| expected("a time above zero and up to a year, such as \"500ms\" or \"1h\""))
}

/// Bytes, or a number with a unit. As in PostgreSQL, each unit is 1,024 of the one before.
fn size(value: Value) -> Result<usize> {
    let text = option(value)?.trim().to_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = text[number.len()..].trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
    let bytes = number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * 1024f64.powi(power as i32));
    let bytes = bytes.filter(|bytes| *bytes >= 1024.0).map(|bytes| bytes as usize);
    bytes.ok_or_else(|| expected("a size of at least 1kB, such as \"512MB\" or \"2GB\""))
}
