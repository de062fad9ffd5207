//! A connection's settings: `SET`, `SHOW` and `RESET`.
//!
//! A set of values is copied when it is changed, so remembering it for a transaction or a
//! savepoint costs one reference count.

mod known;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use known::{KNOWN, Known};

use super::Severity;
use crate::catalog::Definitions;
use crate::error::{Error, Result};
use crate::sql::Name;
use crate::types::{DateOrder, Zone};
use crate::{bail, error};

/// Settings that one connection may have set. Only those that an application makes up can be so many.
const MAX_SETTINGS: usize = 1_000;

/// Every setting as text, and those that linkwire acts on in the form that it needs.
#[derive(Clone)]
pub struct Values {
    /// Those that were set, by name as `SHOW` spells it.
    text: BTreeMap<String, String>,
    pub zone: Zone,
    pub date_order: DateOrder,
    pub statement_timeout: Option<Duration>,
    pub idle_in_transaction_timeout: Option<Duration>,
    search_path: Vec<Name>,
    pub(super) least_severity: Severity,
    pub(super) read_only: bool,
    pub(super) repeatable_read: bool,
    pub(super) fmtonly: bool,
    pub(super) pushdown: bool,
    pub(super) use_cache: bool,
    pub(super) short_path: bool,
}

impl Values {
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
        KNOWN.iter().map(|known| (known.name, self.value(known)))
    }

    /// Those that a client is told of whenever they change.
    pub fn reported(&self) -> impl Iterator<Item = (&str, &str)> {
        KNOWN.iter().filter(|known| known.reported).map(|known| (known.name, self.value(known)))
    }

    fn value(&self, known: &Known) -> &str {
        let set = self.text.get(known.name).or_else(|| self.text.get(&format!("default_{}", known.name)));
        set.map_or(known.default, String::as_str)
    }

    /// Whether a query that reads no setting is planned the same under both.
    pub(super) fn plan_alike(&self, other: &Self) -> bool {
        let switches = |values: &Self| (values.zone, values.date_order, values.pushdown, values.use_cache);
        switches(self) == switches(other) && self.search_path == other.search_path
    }

    /// The path's schemas in their own spellings.
    pub(super) fn search_path(&self, user: &str, definitions: &Definitions) -> Result<Vec<String>> {
        let resolve = |name: &Name| match name.text.as_str() {
            "$user" => Ok(user.to_owned()),
            _ => Ok(definitions.schema(name)?.map_or_else(|| name.spelling(), String::from)),
        };
        self.search_path.iter().map(resolve).collect()
    }

    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<()> {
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
        if self.text.len() >= MAX_SETTINGS && !self.text.contains_key(&name) {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a connection can have at most {MAX_SETTINGS} settings");
        }
        self.text.insert(name, value);
        self.repeatable_read = self.get("transaction_isolation")?.1 == "repeatable read";
        self.read_only = self.get("transaction_read_only")?.1 == "on";
        Ok(())
    }
}

fn unrecognized(name: &str) -> Error {
    error!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"")
        .suggest(name, KNOWN.iter().map(|known| known.name))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Session,
    Transaction,
}

pub struct Settings {
    /// What `RESET` goes back to.
    initial: Arc<Values>,
    now: Snapshot,
}

#[derive(Clone)]
pub struct Snapshot {
    current: Arc<Values>,
    /// Without what was set for the transaction only.
    lasting: Arc<Values>,
}

impl Settings {
    pub fn new(user: &str, admin: bool, parameters: &[(String, String)]) -> Result<Self> {
        let about_user = [("session_authorization", user), ("is_superuser", known::on_off(admin))];
        let mut values = Values {
            text: about_user.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            zone: Zone::UTC,
            date_order: DateOrder::default(),
            repeatable_read: false,
            statement_timeout: None,
            idle_in_transaction_timeout: None,
            search_path: vec![Name::exact("$user"), Name::exact("public")],
            least_severity: Severity::Notice,
            read_only: false,
            fmtonly: false,
            pushdown: true,
            use_cache: true,
            short_path: true,
        };
        parameters.iter().try_for_each(|(name, value)| values.set(name, value))?;
        let initial = Arc::new(values);
        Ok(Self { now: Snapshot { current: initial.clone(), lasting: initial.clone() }, initial })
    }

    /// With other values for now, as a procedure has them.
    pub fn fork(&self, values: Arc<Values>) -> Self {
        Self { initial: self.initial.clone(), now: Snapshot { current: values.clone(), lasting: values } }
    }

    pub fn current(&self) -> &Arc<Values> {
        &self.now.current
    }

    pub fn set(&mut self, name: &str, value: &str, scope: Scope) -> Result<()> {
        Arc::make_mut(&mut self.now.current).set(name, value)?;
        if scope == Scope::Session && !name.starts_with("transaction_") {
            Arc::make_mut(&mut self.now.lasting).set(name, value)?;
        }
        Ok(())
    }

    /// Takes the values of a `SET` statement, where none stands for the initial one.
    pub fn set_list(&mut self, name: &str, values: &[String], scope: Scope) -> Result<()> {
        let value = match values {
            [] => self.initial.get(name).map_or("", |(_, value)| value).to_owned(),
            _ if name == "search_path" => values.iter().map(|schema| quote(schema)).collect::<Vec<_>>().join(", "),
            _ => values.join(", "),
        };
        self.set(name, &value, scope)
    }

    pub fn reset_all(&mut self) {
        self.now = Snapshot { current: self.initial.clone(), lasting: self.initial.clone() };
    }

    pub fn snapshot(&self) -> Snapshot {
        self.now.clone()
    }

    pub fn restore(&mut self, snapshot: Snapshot) {
        self.now = snapshot;
    }

    pub fn end_transaction(&mut self) {
        self.now.current = self.now.lasting.clone();
    }
}

fn quote(schema: &str) -> String {
    let plain = schema.starts_with(|c: char| c.is_ascii_lowercase())
        && schema.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    if plain { schema.into() } else { format!("\"{}\"", schema.replace('"', "\"\"")) }
}
