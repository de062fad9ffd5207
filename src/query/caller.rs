//! Who asks, and with which settings.

use std::sync::Arc;

use crate::bail;
use crate::catalog::RelationKind;
use crate::catalog::{Definitions, Relation, RelationId, TEMPORARY_SCHEMA};
use crate::error::Result;
use crate::source::{Server, Snapshots};
use crate::sql::Name;
use crate::sql::QualifiedName;
use crate::txn::State;
use crate::types::{DateOrder, SqlType, Value, Zone, now};
use crate::types::{Declared, Facets, Foreign, Subtype};

/// By their names in lower case, with the `@`.
pub type Variables = foldhash::HashMap<String, (Value, Facets)>;

#[derive(Clone)]
pub struct Caller {
    pub user: String,
    /// Schema names, with `$user` already replaced, and without those that the user may not use.
    pub search_path: Vec<String>,
    pub zone: Zone,
    pub date_order: DateOrder,
    /// T-SQL's `DATEFIRST`.
    pub first_weekday: i32,
    /// The name that T-SQL's `USE` has given.
    pub database: Option<String>,
    /// The start of the transaction, in microseconds since 1970.
    pub now: i64,
    pub pushdown: bool,
    pub use_cache: bool,
    pub short_path: bool,
    pub distribute: super::Distribute,
    pub process_id: i32,
    /// The definitions and rows that it sees, with its connection's temporary tables.
    pub state: Arc<State>,
    pub backend: Arc<dyn Backend>,
    /// The procedure, job or cached table whose statement or hook this is.
    pub routine: Option<Arc<Relation>>,
    /// Those of the T-SQL script that it is a step of.
    pub variables: Option<Arc<Variables>>,
    /// Who logged in. `user` differs from this within a procedure.
    pub login: String,
    /// The role that `SET ROLE` has given.
    pub role: Option<Arc<str>>,
    /// The linked server that the transaction has written to, as that sees it.
    pub written_server: Option<Arc<Server>>,
    /// The snapshots in which its transaction reads linked servers, if it keeps any.
    pub snapshots: Option<Arc<Snapshots>>,
    pub freshness: Option<Freshness>,
}

/// What `linkwire.max_staleness` asks of the cached tables that a statement reads.
#[derive(Clone, Copy)]
pub struct Freshness {
    /// They must have what their sources had then.
    pub since: i64,
    /// Whether no commit from before that may be missed, which a delta cannot promise.
    pub is_exact: bool,
    /// Whether the statement can wait for them to catch up. If not, it reads their sources.
    pub may_wait: bool,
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

    /// Likewise, `application_name` and the settings that the application has made up.
    fn application_settings(&self) -> Vec<(String, String)> {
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

    /// Notes what a sequence or an identity has just given, for `lastval()`.
    fn note_next_value(&self, _counter: RelationId, _value: i64) {}

    /// What a sequence or an identity last gave to the connection, for `currval()`.
    fn current_value(&self, _counter: RelationId) -> Option<i64> {
        None
    }

    /// Notes what `setval` has declared to be given. For `lastval()`, that counts only if the counter was used last.
    fn note_set_value(&self, _counter: RelationId, _value: i64) {}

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
            first_weekday: 7,
            database: None,
            now: now(),
            pushdown: true,
            use_cache: true,
            short_path: true,
            distribute: super::Distribute::Never,
            process_id: 0,
            state,
            backend: Arc::new(Unconnected),
            routine: None,
            variables: None,
            login: user.into(),
            role: None,
            written_server: None,
            snapshots: None,
            freshness: None,
        }
    }

    pub fn definitions(&self) -> &Definitions {
        &self.state.definitions
    }

    /// A linked server as the caller's transaction sees it.
    pub fn view_of(&self, server: Arc<Server>) -> Arc<Server> {
        let written = self.written_server.clone().filter(|own| own.id() == server.id());
        written.or_else(|| Some(self.snapshots.as_ref()?.of(&server))).unwrap_or(server)
    }

    /// Finds the relation that a name means to this caller.
    pub fn find(&self, name: &QualifiedName) -> Result<Option<&Arc<Relation>>> {
        self.definitions().find(self.routine.as_deref(), self.database.as_deref(), name, &self.lookup_path())
    }

    /// The name that a synonym stands for, and any other name as it is.
    pub fn through_synonym(&self, name: Vec<Name>) -> Result<Vec<Name>> {
        let Ok(local) = QualifiedName::from_parts(name.clone()) else { return Ok(name) };
        Ok(match self.find(&local)?.map(|relation| &relation.kind) {
            Some(RelationKind::Synonym { target }) => target.clone(),
            _ => name,
        })
    }

    /// The imported table that a name means, if it means one.
    pub fn imported(&self, name: &[Name]) -> Result<Option<&Arc<Relation>>> {
        let Ok(name) = QualifiedName::from_parts(name.into()) else { return Ok(None) };
        Ok(self.find(&name)?.filter(|relation| matches!(relation.kind, RelationKind::Foreign { .. })))
    }

    /// Whether a write to this name goes to a linked server.
    pub fn is_remote(&self, name: Vec<Name>) -> Result<bool> {
        let name = self.through_synonym(name)?;
        Ok(name.len() == 4 || self.imported(&name)?.is_some())
    }

    /// A declared type, or what it stands for if it is a user's, and whether that makes a column NOT NULL.
    pub fn resolve_type(&self, declared: &Declared) -> Result<(Declared, bool)> {
        let Some(Foreign::Opaque { name }) = declared.ty.foreign().filter(|_| declared.facets.is(Subtype::Alias))
        else {
            return Ok((declared.clone(), false));
        };
        match self.find(&crate::sql::parse_qualified_name(name)?)?.map(|alias| (&alias.kind, &alias.columns[..])) {
            Some((RelationKind::Type { not_null }, [base])) => {
                let collation = declared.facets.collation.filter(|_| base.ty.is_text());
                Ok((Declared { ty: base.ty.clone(), facets: Facets { collation, ..base.facets } }, *not_null))
            }
            _ => bail!(UNDEFINED_OBJECT, "type \"{name}\" does not exist"),
        }
    }

    /// The database in use, unless that is one of SQL Server's own.
    pub fn user_database(&self) -> Option<&str> {
        self.database.as_deref().filter(|name| !Name::plain(*name).is_own_database())
    }

    /// A relation that the caller would create under this name, without its query and columns.
    pub fn new_relation(&self, name: &QualifiedName, kind: RelationKind) -> Result<Relation> {
        let definitions = self.definitions();
        let database =
            name.database.as_ref().map(|named| named.text.clone()).or(self.user_database().map(String::from));
        Ok(Relation {
            database,
            ..Relation::new(definitions.new_id(), definitions.place(name, &self.search_path)?, &self.user, kind)
        })
    }

    /// As [`Self::find`], but a missing one is an error.
    pub fn get(&self, name: &QualifiedName) -> Result<&Arc<Relation>> {
        self.find(name)?.ok_or_else(|| self.definitions().missing_relation(name, &self.lookup_path()))
    }

    /// Where a bare name is looked for. A temporary table must not stand in for one that a procedure's owner meant.
    pub fn lookup_path(&self) -> Vec<String> {
        let mut path = self.search_path.clone();
        if self.state.definitions.schemas.contains_key(TEMPORARY_SCHEMA) {
            let is_own = self.user == self.role.as_deref().unwrap_or(&self.login);
            path.insert(if is_own { 0 } else { path.len() }, TEMPORARY_SCHEMA.into());
        }
        path
    }
}
