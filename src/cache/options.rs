//! A cached table's options: what it was given, over its profile, over the profile `default`.
//!
//! The catalog keeps only what was given, so a change to a profile reaches its tables at the next start or reload.

use std::collections::BTreeMap;
use std::time::Duration;

use super::schedule::{Schedule, parse_interval};
use crate::error::{Error, Result};
use crate::sql::{self, Distribution, Name, Partitioning};
use crate::txn::OnStale;
use crate::{bail, error};

pub type Given = BTreeMap<String, String>;

const NAMES: &[&str] = &[
    "mode",
    "incremental_key",
    "primary_key",
    "refresh",
    "verify",
    "overlap",
    "readers",
    "versions",
    "durability",
    "max_staleness",
    "on_stale",
    "before_refresh",
    "after_refresh",
    "partition",
    "distribution",
    "profile",
    "log",
    "stands_in",
];

/// The options that mean something in one mode only.
const MODE_BOUND: [(&str, Mode); 4] = [
    ("incremental_key", Mode::Incremental),
    ("readers", Mode::Incremental),
    ("overlap", Mode::Incremental),
    ("versions", Mode::Multi),
];

/// The options that a stream has no use for, since it has no loads of its own to time or to surround.
const POLLED_ONLY: [&str; 3] = ["refresh", "before_refresh", "after_refresh"];

const MODES: [(&str, Mode); 4] =
    [("incremental", Mode::Incremental), ("single", Mode::Single), ("multi", Mode::Multi), ("stream", Mode::Stream)];

/// The longest and, for a streamed table, the shortest time between verifications under `verify = 'auto'`.
pub const MAX_VERIFY_INTERVAL: Duration = Duration::from_secs(3600);
const MIN_STREAM_VERIFY_INTERVAL: Duration = Duration::from_secs(60);

const DEFAULT_VERSIONS: usize = 2;
const MAX_VERSIONS: usize = 1000;
const MAX_READERS: usize = 64;

#[derive(Clone, Debug)]
pub struct Options {
    pub mode: Mode,
    /// Set exactly when the mode is incremental.
    pub incremental_key: Option<Name>,
    /// None stands for the source table's, and an empty list for no key at all.
    pub primary_key: Option<Vec<Name>>,
    pub refresh: Schedule,
    pub verify: Schedule,
    /// Whether `verify` is `auto`, in which case that schedule is not the only occasion.
    pub verifies_itself: bool,
    pub overlap: Overlap,
    pub readers: Readers,
    /// How many loads stay readable.
    pub versions: usize,
    pub durable: bool,
    pub max_staleness: Option<Duration>,
    pub on_stale: OnStale,
    pub before_refresh: Option<String>,
    pub after_refresh: Option<String>,
    pub log: bool,
    pub stands_in: bool,
    pub partition: Option<Partitioning>,
    pub distribution: Distribution,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Incremental,
    Single,
    Multi,
    Stream,
}

/// The overlap for each sort of key, so that a profile can serve tables of both.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overlap {
    pub time: Option<Duration>,
    pub count: Option<i64>,
    /// Whether the table itself says it, in which case it must suit its key.
    pub own: bool,
}

/// How many connections share a first load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Readers {
    /// None leaves it to the size of the table and of the machine.
    pub count: Option<usize>,
    /// Whether the table itself says it, in which case it must suit its query.
    pub own: bool,
}

impl Mode {
    pub fn name(self) -> &'static str {
        MODES.iter().find(|(_, mode)| *mode == self).map_or("", |(name, _)| name)
    }
}

impl Options {
    pub fn resolve(given: &Given, profiles: &BTreeMap<String, Given>) -> Result<Self> {
        let mut all = profiles.get("default").cloned().unwrap_or_default();
        if let Some(name) = given.get("profile").filter(|name| *name != "default") {
            let missing = || {
                error!(UNDEFINED_OBJECT, "profile \"{name}\" does not exist")
                    .hint("Profiles are the [profiles.NAME] sections of the config file.")
                    .suggest(name, profiles.keys())
            };
            all.extend(profiles.get(name).ok_or_else(missing)?.clone());
        }
        // The table's own key asks for deltas, whatever mode a profile prefers.
        if given.contains_key("incremental_key") {
            all.remove("mode");
        }
        all.extend(given.clone());
        if all.get("mode").is_some_and(|mode| same_word("stream", mode)) {
            all.retain(|name, _| !POLLED_ONLY.contains(&name.as_str()));
        }
        let mut options = Self::parse(&all)?;
        options.overlap.own = given.contains_key("overlap");
        options.readers.own = given.contains_key("readers");
        options.check_mode(given)?;
        Ok(options)
    }

    /// Refuses a profile with an unknown option or a bad value.
    pub fn check_profile(profile: &Given) -> Result<()> {
        if profile.contains_key("profile") {
            bail!(INVALID_PARAMETER_VALUE, "a profile cannot have the option \"profile\"");
        }
        Self::parse(profile).map(drop)
    }

    /// Whether rows loaded under `self` can go on being used under `other`.
    pub fn loads_like(&self, other: &Self) -> bool {
        let essence = |it: &Self| {
            (it.incremental_key.clone(), it.primary_key.clone(), it.durable, it.is_streamed(), it.stands_in)
        };
        essence(self) == essence(other)
    }

    pub fn is_streamed(&self) -> bool {
        self.mode == Mode::Stream
    }

    fn parse(all: &Given) -> Result<Self> {
        all.keys().try_for_each(|name| check_name(name))?;
        let key = value(all, "incremental_key", one_name)?;
        let implied = if key.is_some() { Mode::Incremental } else { Mode::Single };
        let mode = value(all, "mode", choice(&MODES))?.unwrap_or(implied);
        let versions = value(all, "versions", count_up_to(MAX_VERSIONS))?.unwrap_or(DEFAULT_VERSIONS);
        let durabilities = [("schema_and_data", true), ("schema_only", false)];
        let reactions = [("warn", OnStale::Warn), ("source", OnStale::Source), ("error", OnStale::Error)];
        let switch = [("on", true), ("off", false), ("true", true), ("false", false)];
        let verify = value(all, "verify", verify)?.flatten();
        let (usual_refresh, usual_verify) = match mode {
            Mode::Stream => (Schedule::Manual, MIN_STREAM_VERIFY_INTERVAL),
            _ => (Schedule::Every(Duration::from_secs(60)), MAX_VERIFY_INTERVAL),
        };
        Ok(Self {
            mode,
            incremental_key: key.filter(|_| mode == Mode::Incremental),
            primary_key: value(all, "primary_key", names)?,
            refresh: value(all, "refresh", Schedule::parse)?.unwrap_or(usual_refresh),
            verifies_itself: verify.is_none(),
            verify: verify.unwrap_or(Schedule::Every(usual_verify)),
            overlap: value(all, "overlap", overlap)?.unwrap_or_default(),
            readers: Readers { count: value(all, "readers", count_up_to(MAX_READERS))?, own: false },
            versions: if mode == Mode::Multi { versions } else { 1 },
            durable: value(all, "durability", choice(&durabilities))?.unwrap_or(true),
            max_staleness: value(all, "max_staleness", parse_interval)?,
            on_stale: value(all, "on_stale", choice(&reactions))?.unwrap_or(OnStale::Warn),
            before_refresh: value(all, "before_refresh", hook)?,
            after_refresh: value(all, "after_refresh", hook)?,
            partition: value(all, "partition", partition)?,
            distribution: value(all, "distribution", distribution)?.unwrap_or_default(),
            log: value(all, "log", choice(&switch))?.unwrap_or(true),
            stands_in: value(all, "stands_in", choice(&switch))?.unwrap_or(false),
        })
    }

    fn check_mode(&self, given: &Given) -> Result<()> {
        if self.mode == Mode::Incremental && self.incremental_key.is_none() {
            return Err(error!(INVALID_PARAMETER_VALUE, "mode 'incremental' needs the option incremental_key")
                .hint("Name a timestamp, date, integer or rowversion column that grows with each change."));
        }
        if let Some(name) = POLLED_ONLY.iter().find(|name| self.is_streamed() && given.contains_key(**name)) {
            return Err(error!(INVALID_PARAMETER_VALUE, "option \"{name}\" has no effect in mode 'stream'")
                .hint("Leave it out. A streamed table follows its source, and cached tables that read it follow it."));
        }
        match MODE_BOUND.iter().find(|(name, mode)| *mode != self.mode && given.contains_key(*name)) {
            None => Ok(()),
            Some((name, mode)) => {
                Err(error!(INVALID_PARAMETER_VALUE, "option \"{name}\" has no effect in mode '{}'", self.mode.name())
                    .hint(format!("Leave it out, or use mode '{}'.", mode.name())))
            }
        }
    }
}

/// The options after a statement's changes. A new mode takes away those that only the old one had.
pub fn amend(given: &Given, changes: &sql::Options) -> Result<Given> {
    let mut amended = given.clone();
    if let Some((_, Some(new))) = changes.iter().find(|(name, _)| name == "mode") {
        let outdated =
            |name: &str| MODE_BOUND.iter().any(|(bound, mode)| *bound == name && !same_word(mode.name(), new));
        amended.retain(|name, _| !(outdated(name) || same_word("stream", new) && name == "refresh"));
    }
    for (name, value) in changes {
        check_name(name)?;
        match value {
            Some(value) => amended.insert(name.clone(), value.clone()),
            None => amended.remove(name),
        };
    }
    Ok(amended)
}

fn check_name(name: &str) -> Result<()> {
    match name {
        _ if NAMES.contains(&name) => Ok(()),
        _ => Err(error!(INVALID_PARAMETER_VALUE, "unknown option \"{name}\" for a cached table")
            .hint(format!("The options are {}.", NAMES.join(", ")))
            .suggest(name, NAMES)),
    }
}

/// An option's value, if it has one. A parser that refuses it says what it expects.
fn value<T>(all: &Given, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>> {
    let invalid = |text: &str, expected: String| -> Error {
        error!(INVALID_PARAMETER_VALUE, "invalid value for option \"{name}\": \"{text}\"").hint(expected)
    };
    all.get(name).map(|text| parse(text.trim()).map_err(|expected| invalid(text, expected))).transpose()
}

fn same_word(word: &str, text: &str) -> bool {
    word.eq_ignore_ascii_case(text.trim())
}

fn choice<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        let chosen = choices.iter().find(|(word, _)| same_word(word, text));
        chosen.map(|(_, value)| *value).ok_or_else(|| format!("Use one of: {}.", words.join(", ")))
    }
}

fn names(text: &str) -> Result<Vec<Name>, String> {
    if text.is_empty() {
        return Ok(Vec::new());
    }
    sql::parse_names(text).map_err(|_| "Give column names with commas between them, and quote any with a space.".into())
}

fn one_name(text: &str) -> Result<Name, String> {
    <[Name; 1]>::try_from(names(text)?).map(|[name]| name).map_err(|_| "Give the name of one column.".into())
}

fn count_up_to(most: usize) -> impl Fn(&str) -> Result<usize, String> {
    move |text| {
        let count = text.parse().ok().filter(|count| (1..=most).contains(count));
        count.ok_or_else(|| format!("Give a number from 1 to {most}."))
    }
}

/// `auto` is `None`.
fn verify(text: &str) -> Result<Option<Schedule>, String> {
    if same_word("auto", text) {
        return Ok(None);
    }
    Schedule::parse(text).map(Some).map_err(|expected| expected.replace("or 'manual'", "'auto' or 'manual'"))
}

fn overlap(text: &str) -> Result<Overlap, String> {
    let count = text.parse().ok().filter(|count| *count >= 0);
    let time = if count == Some(0) { Some(Duration::ZERO) } else { parse_interval(text).ok() };
    if count.is_none() && time.is_none() {
        return Err("Give an interval such as '5m' for a time or date key, or a number for an integer key.".into());
    }
    Ok(Overlap { time, count, own: false })
}

fn partition(text: &str) -> Result<Partitioning, String> {
    sql::parse_partitioning(text)
        .map_err(|_| "Write column RANGE LEFT (or RIGHT) FOR VALUES (first, second, ...).".into())
}

fn distribution(text: &str) -> Result<Distribution, String> {
    sql::parse_distribution(text).map_err(|_| "Use one of: HASH(column), ROUND_ROBIN, REPLICATE.".into())
}

fn hook(text: &str) -> Result<String, String> {
    sql::parse(text, sql::Mode::Auto)
        .or_else(|error| sql::parse(text, sql::Mode::Tsql).map_err(|_| error))
        .map(|_| text.to_string())
        .map_err(|error| format!("It must be SQL: {error}."))
}
