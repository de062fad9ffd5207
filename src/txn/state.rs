//! The database state: all definitions and the rows of all tables, as one immutable value.
//!
//! A statement binds and reads against one state, so it sees whole commits and holds up nobody. A transaction's view
//! is a state too: the committed one with its own changes made to a copy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rpds::RedBlackTreeMapSync;

use super::MemoryTable;
use crate::catalog::{Change, Definitions, Relation, RelationId};
use crate::error;
use crate::error::{Error, Result};
use crate::source::{Server, Servers};
use crate::storage::{IndexedSnapshot, Version};

#[derive(Clone, Default)]
pub struct State {
    /// The number of the last commit that it includes.
    pub(super) number: i64,
    /// The same allocation for as long as no definition changes.
    pub definitions: Arc<Definitions>,
    pub servers: Arc<Servers>,
    pub(super) tables: RedBlackTreeMapSync<RelationId, StoredTable>,
}

#[derive(Clone)]
pub(super) enum StoredTable {
    Memory(MemoryTable),
    /// A memory table whose files or log could not be read.
    Damaged(Error),
    Cached(Arc<CachedTable>),
}

/// Default options of cached tables, by the name of their profile.
pub type Profiles = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Clone)]
pub struct CachedTable {
    /// Oldest first, so the last is current.
    pub versions: Vec<Version>,
    /// Why there are no versions, if its files could not be read.
    pub damage: Option<Error>,
    pub follows: Follows,
    pub durable: bool,
    pub max_staleness: Option<(Duration, OnStale)>,
    /// The profiles under which its options are in force.
    pub profiles: Arc<Profiles>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnStale {
    Warn,
    Source,
    Error,
}

/// How near a load brings a cached table to its sources.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Follows {
    /// A materialized view is whatever its last refresh made it.
    Never,
    /// A delta misses deletes and late commits, which only a verification finds.
    ByDeltas {
        verifies: bool,
    },
    Exactly,
}

/// A version of a cached table, with its age and what to do about that if it is past `max_staleness`.
pub struct Reading<'a> {
    pub version: &'a Version,
    pub stale: Option<(Duration, OnStale)>,
}

/// The servers that a transaction has created or altered, by name.
pub(super) type NewServers = RedBlackTreeMapSync<String, Arc<Server>>;

impl State {
    /// Changes the definitions, and drops the rows of each table that goes.
    pub(super) fn apply<'a>(&mut self, changes: impl IntoIterator<Item = &'a Change>, servers: &NewServers) {
        for change in changes {
            Arc::make_mut(&mut self.definitions).apply(change);
            match change {
                Change::Relation(id, None) => _ = self.tables.remove_mut(id),
                Change::Server(name, Some(_)) if let Some(server) = servers.get(name) => {
                    Arc::make_mut(&mut self.servers).put(server.clone());
                }
                Change::Server(name, _) => Arc::make_mut(&mut self.servers).remove(name),
                _ => {}
            }
        }
    }

    /// A copy that keeps only these tables' rows alive.
    pub fn with_rows_of(&self, ids: impl IntoIterator<Item = RelationId>) -> Self {
        let tables = ids.into_iter().filter_map(|id| Some((id, self.tables.get(&id)?.clone()))).collect();
        Self { tables, ..self.clone() }
    }

    pub(super) fn memory(&self, id: RelationId) -> Option<&MemoryTable> {
        if let StoredTable::Memory(table) = self.tables.get(&id)? { Some(table) } else { None }
    }

    /// A memory table's rows. It fails if they are damaged, or from a snapshot that is older than the table's columns.
    pub fn memory_table(&self, table: &Relation) -> Result<&MemoryTable> {
        let has_columns = |stored: &MemoryTable| {
            stored.rows.layout.columns.split_last().is_some_and(|(_, columns)| *columns == *table.columns)
        };
        match self.tables.get(&table.id) {
            Some(StoredTable::Memory(stored)) if has_columns(stored) => Ok(stored),
            Some(StoredTable::Damaged(error)) => Err(error.clone()),
            _ => Err(newer_than_snapshot(table)),
        }
    }

    pub fn cache(&self, id: RelationId) -> Option<&Arc<CachedTable>> {
        if let StoredTable::Cached(table) = self.tables.get(&id)? { Some(table) } else { None }
    }

    /// Each cached table that has rows, with its last load.
    pub fn loaded_caches(&self) -> impl Iterator<Item = (RelationId, &Version)> {
        self.tables.iter().filter_map(|(id, table)| match table {
            StoredTable::Cached(cache) => Some((*id, cache.versions.last()?)),
            _ => None,
        })
    }

    /// A copy with the rows that its cached tables have in a later state.
    pub fn with_caches_of(&self, later: &Self) -> Self {
        let mut state = self.clone();
        for (id, table) in later.tables.iter().filter(|(id, _)| self.cache(**id).is_some()) {
            state.tables.insert_mut(*id, table.clone());
        }
        state
    }

    /// Whether a relation's rows, or some that they are made from, are kept up by deltas.
    pub fn rests_on_deltas(&self, id: RelationId) -> bool {
        let (mut seen, mut next) = (std::collections::BTreeSet::new(), vec![id]);
        while let Some(id) = next.pop() {
            match self.cache(id).map(|cache| cache.follows) {
                Some(Follows::ByDeltas { .. }) => return true,
                Some(Follows::Never) => {}
                _ => next.extend(
                    self.definitions
                        .relations
                        .get(&id)
                        .iter()
                        .flat_map(|it| &it.reads.relations)
                        .filter(|id| seen.insert(**id)),
                ),
            }
        }
        false
    }

    /// The last load of a cached table, or the kept one with this batch.
    pub fn read_cache(&self, table: &Relation, batch: Option<i64>) -> Result<Reading<'_>> {
        let cache = self.cache(table.id).ok_or_else(|| newer_than_snapshot(table))?;
        let is_wanted = |version: &&Version| batch.is_none_or(|batch| batch == version.batch);
        match (cache.versions.iter().rfind(is_wanted), batch) {
            (Some(version), None) => Ok(Reading { version, stale: cache.staleness() }),
            (Some(version), Some(_)) => Ok(Reading { version, stale: None }),
            (None, Some(batch)) if !cache.versions.is_empty() => Err(cache.not_kept(&table.name, batch)),
            (None, _) => Err(cache.not_loaded(&table.name)),
        }
    }

    /// The present rows of a memory table or a cached table, if it has any.
    pub fn rows(&self, id: RelationId) -> Option<&Arc<IndexedSnapshot>> {
        match self.tables.get(&id)? {
            StoredTable::Memory(table) => Some(&table.rows),
            StoredTable::Cached(cache) => Some(&cache.versions.last()?.snapshot),
            StoredTable::Damaged(_) => None,
        }
    }

    /// The rows of every table, with the earlier versions that cached ones keep.
    pub fn all_rows(&self) -> impl Iterator<Item = &Arc<IndexedSnapshot>> {
        self.tables.values().flat_map(|table| {
            let (rows, versions) = match table {
                StoredTable::Memory(table) => (Some(&table.rows), &[][..]),
                StoredTable::Cached(cache) => (None, &cache.versions[..]),
                StoredTable::Damaged(_) => (None, &[][..]),
            };
            rows.into_iter().chain(versions.iter().map(|version| &version.snapshot))
        })
    }

    /// As [`Self::rows`], but not those of a stale cached table.
    pub fn fresh_rows(&self, id: RelationId) -> Option<&Arc<IndexedSnapshot>> {
        match self.tables.get(&id)? {
            StoredTable::Memory(table) => Some(&table.rows),
            StoredTable::Cached(cache) if cache.staleness().is_none() => Some(&cache.versions.last()?.snapshot),
            _ => None,
        }
    }

    /// Whether dropping or emptying a relation may free files.
    pub(super) fn takes_up_room(&self, id: RelationId) -> bool {
        match self.tables.get(&id) {
            Some(StoredTable::Memory(table)) => table.garbage_bytes > 0 || !table.rows.parts.is_empty(),
            Some(StoredTable::Cached(_) | StoredTable::Damaged(_)) => true,
            None => false,
        }
    }

    /// Fails unless each of these memory tables was last changed by the commit beside it.
    pub(super) fn check_unchanged(&self, reads: &[(RelationId, i64)]) -> Result<()> {
        if reads.iter().all(|(id, seen)| self.memory(*id).is_some_and(|table| table.changed_at == *seen)) {
            return Ok(());
        }
        Err(error!(
            T_R_SERIALIZATION_FAILURE,
            "could not serialize access due to read/write dependencies among transactions"
        )
        .detail("Another transaction has changed a table that this one read.")
        .hint("Run the transaction again."))
    }

    /// The memory tables whose files have been found damaged, at the start or since.
    pub fn damaged_tables(&self) -> impl Iterator<Item = &Arc<Relation>> {
        let damaged = self.tables.iter().filter(|(_, table)| match table {
            StoredTable::Damaged(_) => true,
            StoredTable::Memory(table) => table.rows.is_damaged(),
            StoredTable::Cached(_) => false,
        });
        damaged.filter_map(|(id, _)| self.definitions.relations.get(id))
    }
}

impl CachedTable {
    /// Its age and what to do about that, if it is stale.
    pub fn staleness(&self) -> Option<(Duration, OnStale)> {
        let (limit, action) = self.max_staleness?;
        let age = self.versions.last()?.age();
        (age > limit).then_some((age, action))
    }

    /// When its sources had the rows that it has. `None` for a materialized view, which has no age.
    pub fn as_of(&self) -> Option<i64> {
        let Some(Version { metadata, .. }) = self.versions.last() else { return Some(i64::MIN) };
        let own = match self.follows {
            Follows::Never => return None,
            Follows::ByDeltas { verifies: true } => metadata.verified_at,
            Follows::ByDeltas { verifies: false } | Follows::Exactly => metadata.read_at,
        };
        Some(metadata.inputs_at.map_or(own, |inputs| inputs.min(own)))
    }

    pub fn is_older_than(&self, moment: i64) -> bool {
        self.as_of().is_some_and(|own| own < moment)
    }

    /// The versions that are, or are to be, on disk.
    pub(super) fn saved_versions(&self) -> &[Version] {
        if self.durable { &self.versions } else { &[] }
    }

    fn not_kept(&self, table: &str, batch: i64) -> Error {
        let kept: Vec<String> = self.versions.iter().map(|version| version.batch.to_string()).collect();
        error!(UNDEFINED_OBJECT, "batch {batch} of cached table \"{table}\" is not kept")
            .detail(format!("Batches that can be read: {}.", kept.join(", ")))
            .hint("With mode = 'multi', a table keeps as many loads as its option versions says.")
    }

    fn not_loaded(&self, table: &str) -> Error {
        let error = match &self.damage {
            Some(cause) => {
                Error::new(cause.state().clone(), format!("cached table \"{table}\" cannot be read: {cause}"))
            }
            None => {
                error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cached table \"{table}\" has not been loaded since the start")
            }
        };
        error.hint("It is being loaded from its source. See linkwire.caches, or wait with REFRESH CACHED TABLE.")
    }
}

pub(super) fn newer_than_snapshot(table: &Relation) -> Error {
    serialization_failure(format!("Another transaction has created, altered or emptied {}.", table.label()))
}

pub(super) fn serialization_failure(detail: String) -> Error {
    error!(T_R_SERIALIZATION_FAILURE, "could not serialize access due to concurrent update")
        .detail(detail)
        .hint("Run the transaction again.")
}
