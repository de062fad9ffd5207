//! What a connection keeps under names, and shares with the queries that ask about it.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::cursor::Cursor;
use super::settings::Scope;
use crate::catalog::RelationId;
use crate::command::settings::Values;
use crate::error::Result;
use crate::query::{Backend, CursorEntry, Prepared, PreparedEntry};
use crate::tsql::SystemVariables;
use crate::types::SqlType;
use crate::types::Value;
use crate::work::Meter;

#[derive(Default)]
pub struct Named {
    /// Each with a meter that counts its size.
    pub prepared: HashMap<String, (Arc<Prepared>, Option<Meter>)>,
    pub cursors: HashMap<String, Arc<Cursor>>,
    /// What `set_config` asked for in the statement that is running.
    pub deferred_sets: Vec<(String, String, Scope)>,
    pub counted: CountedValues,
}

/// What each sequence, or table with an identity, last gave to a connection.
#[derive(Default)]
pub struct CountedValues {
    by_counter: HashMap<RelationId, i64>,
    last_counter: Option<RelationId>,
}

/// A connection as one statement sees it.
pub struct Link {
    pub values: Arc<Values>,
    pub system: SystemVariables,
    /// Weak, since a cursor's query may hold this.
    pub named: std::sync::Weak<Mutex<Named>>,
}

impl Link {
    fn with_named<T: Default>(&self, work: impl FnOnce(&mut Named) -> T) -> T {
        self.named.upgrade().map(|named| work(&mut named.lock())).unwrap_or_default()
    }
}

impl Backend for Link {
    fn setting(&self, name: &str) -> Option<String> {
        self.values.get(name).ok().map(|(_, value)| value.to_owned())
    }

    fn settings(&self) -> Vec<(String, String)> {
        self.values.all().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    fn application_settings(&self) -> Vec<(String, String)> {
        self.values.of_application().map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    fn set(&self, name: &str, value: &str, local: bool) -> Result<String> {
        let (name, mut trial) = (name.to_lowercase(), Values::clone(&self.values));
        trial.set(&name, value)?;
        let (shown, scope) = (trial.get(&name)?.1.to_owned(), if local { Scope::Transaction } else { Scope::Session });
        self.with_named(|named| {
            named.deferred_sets.retain(|(earlier, _, within)| (earlier, *within) != (&name, scope));
            named.deferred_sets.push((name, value.to_owned(), scope));
        });
        Ok(shown)
    }

    fn system_variable(&self, name: &str) -> Option<Value> {
        let int = |number: i32| Some(Value { ty: SqlType::Int4, scalar: number.into() });
        match name {
            "@@datefirst" => int(self.values.first_weekday),
            "@@lock_timeout" => int(self.values.lock_timeout.map_or(-1, |timeout| timeout.as_millis() as i32)),
            "@@last value" => self.current_value(self.with_named(|named| named.counted.last_counter)?).map(Value::int),
            _ => self.system.get(name),
        }
    }

    fn note_next_value(&self, counter: RelationId, value: i64) {
        self.with_named(|Named { counted, .. }| {
            counted.by_counter.insert(counter, value);
            counted.last_counter = Some(counter);
        });
    }

    fn current_value(&self, counter: RelationId) -> Option<i64> {
        self.with_named(|named| named.counted.by_counter.get(&counter).copied())
    }

    fn note_set_value(&self, counter: RelationId, value: i64) {
        self.with_named(|named| named.counted.by_counter.insert(counter, value));
    }

    fn prepared(&self) -> Vec<PreparedEntry> {
        let entry = |(name, (prepared, _)): (&String, &(Arc<Prepared>, _))| PreparedEntry {
            name: name.clone(),
            statement: prepared.text.as_deref().map(String::from),
            parameters: prepared.parameters.clone(),
        };
        self.with_named(|named| named.prepared.iter().filter(|(name, _)| !name.is_empty()).map(entry).collect())
    }

    fn cursors(&self) -> Vec<CursorEntry> {
        let entry = |cursor: &Arc<Cursor>| CursorEntry {
            name: cursor.declaration.name.clone(),
            statement: cursor.declaration.query.text.to_string(),
            holdable: cursor.declaration.hold,
            binary: cursor.declaration.binary,
            scrollable: cursor.declaration.scroll,
        };
        self.with_named(|named| named.cursors.values().map(entry).collect())
    }
}
