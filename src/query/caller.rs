//! Who asks, and with which settings.

use std::collections::HashMap;
use std::sync::Arc;

use crate::bail;
use crate::catalog::{Definitions, Relation, TEMPORARY_SCHEMA};
use crate::error::Result;
use crate::source::{Server, Snapshots};
use crate::sql::QualifiedName;
use crate::txn::State;
use crate::types::{DateOrder, SqlType, Value, Zone, now};

/// By their names in lower case, with the `@`.
pub type Variables = HashMap<String, Value>;

#[derive(Clone)]
pub struct Caller {
    pub user: String,
    /// Schema names, with `$user` already replaced, and without those that the user may not use.
    pub search_path: Vec<String>,
    pub zone: Zone,
    pub date_order: DateOrder,
    /// The start of the transaction, in microseconds since 1970.
    pub now: i64,
    pub pushdown: bool,
    pub use_cache: bool,
    pub process_id: i32,
    /// The definitions and rows that it sees, with its connection's temporary tables.
    pub state: Arc<State>,
    pub backend: Arc<dyn Backend>,
    /// The procedure, job or cached table whose statement or hook this is.
    pub routine: Option<Arc<Relation>>,
    /// In a T-SQL script, whose conversions are then T-SQL's.
    pub variables: Option<Arc<Variables>>,
    /// Who logged in. `user` differs from this within a procedure.
    pub login: String,
    /// The linked server that the transaction has written to, as that sees it.
    pub written_server: Option<Arc<Server>>,
    /// The snapshots in which its transaction reads linked servers, if it keeps any.
    pub snapshots: Option<Arc<Snapshots>>,
}

/// What functions and catalogs can ask of the caller's connection. The defaults are for a caller without one.
pub trait Backend: Send + Sync {
    fn setting(&self, _name: &str) -> Option<String> {
        None
    }

    /// Each one's name and value.
    fn settings(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Changes a setting once the statement has ended, and returns the value as `SHOW` will print it.
    fn set(&self, name: &str, _value: &str, _local: bool) -> Result<String> {
        bail!(FEATURE_NOT_SUPPORTED, "parameter \"{name}\" cannot be set without a connection")
    }

    /// One such as `@@rowcount`.
    fn system_variable(&self, _name: &str) -> Option<Value> {
        None
    }

    fn prepared(&self) -> Vec<PreparedEntry> {
        Vec::new()
    }

    fn cursors(&self) -> Vec<CursorEntry> {
        Vec::new()
    }
}

/// A row of `pg_prepared_statements`.
pub struct PreparedEntry {
    pub name: String,
    pub statement: Option<String>,
    pub parameters: Vec<SqlType>,
}

/// A row of `pg_cursors`.
pub struct CursorEntry {
    pub name: String,
    pub statement: String,
    pub holdable: bool,
    pub binary: bool,
    pub scrollable: bool,
}

struct Unconnected;

impl Backend for Unconnected {}

impl Caller {
    /// A user without a connection, as when a cache of theirs is loaded: in UTC, now.
    pub fn background(state: Arc<State>, user: &str, search_path: Vec<String>) -> Self {
        Self {
            user: user.into(),
            search_path,
            zone: Zone::UTC,
            date_order: DateOrder::default(),
            now: now(),
            pushdown: true,
            use_cache: true,
            process_id: 0,
            state,
            backend: Arc::new(Unconnected),
            routine: None,
            variables: None,
            login: user.into(),
            written_server: None,
            snapshots: None,
        }
    }

    pub fn definitions(&self) -> &Definitions {
        &self.state.definitions
    }

    /// Finds the relation that a name means to this caller.
    pub fn find(&self, name: &QualifiedName) -> Result<Option<&Arc<Relation>>> {
        self.definitions().find(self.routine.as_deref(), name, &self.lookup_path())
    }

    /// As [`Self::find`], but a missing one is an error.
    pub fn get(&self, name: &QualifiedName) -> Result<&Arc<Relation>> {
        self.find(name)?.ok_or_else(|| self.definitions().missing_relation(name, &self.lookup_path()))
    }

    /// Where a bare name is looked for. A temporary table must not stand in for one that a procedure's owner meant.
    pub fn lookup_path(&self) -> Vec<String> {
        let mut path = self.search_path.clone();
        if self.state.definitions.schemas.contains_key(TEMPORARY_SCHEMA) {
            path.insert(if self.user == self.login { 0 } else { path.len() }, TEMPORARY_SCHEMA.into());
        }
        path
    }
}
