//! The values of the settings, as one statement sees them.

mod inert;
mod known;

use std::sync::Arc;
use std::time::Duration;

use rpds::RedBlackTreeMapSync;

use known::Known;

use super::Severity;
use crate::catalog::Definitions;
use crate::error::{Error, Result};
use crate::sql::Mode;
use crate::sql::{Name, Setting, TransactionModes};
use crate::txn::Isolation;
use crate::types::{DateOrder, Zone};
use crate::{bail, error};

/// Settings that one connection may have set. Only those that an application makes up can be so many.
const MAX_SETTINGS: usize = 1_000;
const MAX_BYTES: usize = 1 << 20;

/// Every setting as text, and those that linkwire acts on in the form that it needs.
#[derive(Clone)]
pub struct Values {
    /// Those that were set, by name as `SHOW` spells it. Each savepoint keeps a copy, which shares their text.
    text: RedBlackTreeMapSync<String, String>,
    pub zone: Zone,
    pub date_order: DateOrder,
    pub statement_timeout: Option<Duration>,
    pub idle_in_transaction_timeout: Option<Duration>,
    pub(super) search_path: Arc<Vec<Name>>,
    pub least_severity: Severity,
    pub read_only: bool,
    pub isolation: Isolation,
    pub lock_timeout: Option<Duration>,
    pub fmtonly: bool,
    pub pushdown: bool,
    pub use_cache: bool,
    pub max_staleness: Option<Duration>,
    pub short_path: bool,
    pub distribute: crate::query::Distribute,
    pub mode: Mode,
    pub first_weekday: i32,
    pub xact_abort: bool,
    /// The name that `USE` has given.
    pub database: Option<Arc<str>>,
    /// The role that `SET ROLE` has given.
    pub role: Option<Arc<str>>,
}

impl Values {
    /// The defaults, for one user.
    pub fn new(user: &str, admin: bool) -> Self {
        let about_user = [("session_authorization", user), ("is_superuser", known::on_off(admin))];
        Self {
            text: about_user.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            zone: Zone::UTC,
            date_order: DateOrder::default(),
            isolation: Isolation::default(),
            lock_timeout: None,
            statement_timeout: None,
            idle_in_transaction_timeout: None,
            search_path: Arc::new(vec![Name::exact("$user"), Name::exact("public")]),
            least_severity: Severity::Notice,
            read_only: false,
            fmtonly: false,
            pushdown: true,
            use_cache: true,
            max_staleness: None,
            short_path: true,
            distribute: Default::default(),
            mode: Mode::Auto,
            first_weekday: 7,
            xact_abort: false,
            database: None,
            role: None,
        }
    }

    /// The names and values that a statement sets, if these are the values that `RESET` goes back to. `RESET ALL` sets
    /// none. `in_script` says whether the statement is T-SQL.
    pub fn assignments(&self, setting: &Setting, in_script: bool) -> Vec<(String, String)> {
        let initial = |name| self.get(name).map_or("", |(_, value)| value).to_owned();
        match setting {
            Setting::Reset { name } => vec![(name.clone(), initial(name))],
            Setting::Set { name, values, .. } => {
                let value = match &values[..] {
                    [] => initial(name),
                    // To T-SQL, 0 is no wait at all.
                    [zero] if in_script && name == "lock_timeout" && zero == "0" => "1ms".into(),
                    _ if name == "search_path" => {
                        values.iter().map(|schema| quote(schema)).collect::<Vec<_>>().join(", ")
                    }
                    _ => values.join(", "),
                };
                vec![(name.clone(), value)]
            }
            Setting::SetEach { names, value } => names.iter().map(|name| (name.clone(), value.clone())).collect(),
            Setting::Transaction { modes: TransactionModes { isolation, read_only, .. }, session } => {
                let prefix = if *session { "default_transaction" } else { "transaction" };
                let modes =
                    [("isolation", isolation.clone()), ("read_only", read_only.map(|on| known::on_off(on).into()))];
                modes.into_iter().filter_map(|(mode, value)| Some((format!("{prefix}_{mode}"), value?))).collect()
            }
            Setting::ResetAll => Vec::new(),
        }
    }

    /// The setting's proper name and its value.
    pub fn get(&self, name: &str) -> Result<(&str, &str)> {
        match known::find(name) {
            Some(known) => Ok((known.name, self.value(known))),
            None => match self.text.get_key_value(&name.to_lowercase()) {
                Some((name, value)) => Ok((name, value)),
                None => Err(unrecognized(name)),
            },
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        known::all().map(|known| (known.name, self.value(known)))
    }

    /// Those by which an application tells of itself: its name, and the settings that it has made up.
    pub fn of_application(&self) -> impl Iterator<Item = (&String, &String)> {
        self.text.iter().filter(|(name, _)| *name == "application_name" || known::find(name).is_none())
    }

    /// Those that a client is told of whenever they change.
    pub fn reported(&self) -> impl Iterator<Item = (&str, &str)> {
        known::all().filter(|known| known.reported).map(|known| (known.name, self.value(known)))
    }

    fn value(&self, known: &Known) -> &str {
        let set = self.text.get(known.name).or_else(|| self.text.get(&format!("default_{}", known.name)));
        set.map_or(known.default, String::as_str)
    }

    /// The size of those that were set.
    pub fn bytes(&self) -> usize {
        self.text.iter().map(|(name, value)| name.len() + value.len()).sum()
    }

    /// The path's schemas in their own spellings.
    pub fn search_path(&self, user: &str, definitions: &Definitions) -> Result<Vec<String>> {
        let resolve = |name: &Name| match name.text.as_str() {
            "$user" => Ok(user.to_owned()),
            _ => Ok(definitions.schema(name)?.map_or_else(|| name.spelling(), String::from)),
        };
        self.search_path.iter().map(resolve).collect()
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (name, value) = match known::find(name) {
            // T-SQL's name for the second half of `DateStyle`.
            None if name == "dateformat" => return self.set("datestyle", value),
            Some(Known { name, read: Some(read), .. }) => {
                let invalid = |why: Error| why.about(format_args!("invalid value for parameter \"{name}\""));
                (name.to_string(), read(self, value).map_err(invalid)?)
            }
            // As in `SET SESSION AUTHORIZATION DEFAULT`.
            Some(known) if self.value(known) == value => return Ok(()),
            Some(known) => bail!(CANT_CHANGE_RUNTIME_PARAM, "parameter \"{}\" cannot be changed", known.name),
            // As in PostgreSQL, an application may keep values of its own under a name with a dot.
            None if name.contains('.') && !name.starts_with("linkwire.") => (name.to_lowercase(), value.to_owned()),
            None => return Err(unrecognized(name)),
        };
        if self.text.size() >= MAX_SETTINGS && !self.text.contains_key(&name) {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a connection can have at most {MAX_SETTINGS} settings");
        }
        let replaced = self.text.get(&name).map_or(0, |old| name.len() + old.len());
        if self.bytes() - replaced + name.len() + value.len() > MAX_BYTES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "the settings of a connection can hold at most {} MB", MAX_BYTES >> 20);
        }
        self.text.insert_mut(name, value);
        self.isolation = match self.get("transaction_isolation")?.1 {
            "serializable" => Isolation::Serializable,
            "repeatable read" => Isolation::RepeatableRead,
            _ => Isolation::ReadCommitted,
        };
        self.read_only = self.get("transaction_read_only")?.1 == "on";
        Ok(())
    }
}

fn unrecognized(name: &str) -> Error {
    error!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"")
        .suggest(name, known::all().map(|known| known.name))
}

fn quote(schema: &str) -> String {
    let plain = schema.starts_with(|c: char| c.is_ascii_lowercase())
        && schema.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    if plain { schema.into() } else { format!("\"{}\"", schema.replace('"', "\"\"")) }
}
