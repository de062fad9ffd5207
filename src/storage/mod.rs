//! In-memory tables: immutable Arrow segments, their key indexes, and snapshots of them.
//!
//! Rows never change in place. A [`Segment`] holds some rows and an index on their key, and a
//! [`Snapshot`] is a list of segments with a bitmap of the deleted rows in each. A [`SnapshotBuilder`] makes
//! the next snapshot from the last: changed rows go into a new segment and their old copies are
//! marked, so the work follows the change and every other segment is shared. [`compact`] merges
//! small segments and rewrites those with many deleted rows.
//!
//! A snapshot is then [`IndexedSnapshot`] by its table's [`PhysicalLayout`] of indexes, partitions and distribution,
//! and queries read it as [`Rows`].
//!
//! The [`Store`] says which snapshots readers get. A reader keeps its snapshot for as long as it
//! likes, and holds up nobody.

mod backup;
mod budget;
mod builder;
mod cells;
mod compact;
mod condition;
mod disk;
pub mod files;
mod index;
mod indexed_snapshot;
mod key_filter;
mod memory;
mod order;
mod physical_layout;
mod rows;
mod scan;
mod secondary;
mod seek;
#[cfg(test)]
mod seek_tests;
mod segment;
mod snapshot;
#[cfg(test)]
mod tests;
mod zone_map;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::RwLock;

pub use backup::back_up;
pub use budget::Budget;
pub use builder::{Repeats, SnapshotBuilder};
pub use compact::{compact, compact_beside};
pub use condition::{Comparison, Test};
pub use disk::{CACHES, Change, Disk, TABLES};
pub use indexed_snapshot::IndexedSnapshot;
pub use key_filter::KeyFilter;
pub use memory::{MemoryTable, MemoryTables, ROW_ID};
pub use physical_layout::{Distribution, PhysicalLayout, STREAMS, SortKey, find_column};
pub use rows::Rows;
pub use scan::Scan;
pub use seek::Found;
pub use segment::{Layout, Segment};
pub use snapshot::{Part, Snapshot};

use crate::catalog::{RelationId, VersionMetadata};
use crate::error;
use crate::error::{Error, Result};
use crate::types::now;

#[derive(Default)]
pub struct Store {
    tables: RwLock<HashMap<RelationId, Arc<Served>>>,
    pub memory: ArcSwap<MemoryTables>,
}

/// What readers of one table get.
pub struct Served {
    pub name: String,
    /// Oldest first, so the last is current. An error stands for rows that are not there.
    pub versions: Result<Vec<Version>>,
    pub max_staleness: Option<(Duration, OnStale)>,
}

/// A table as one load left it.
#[derive(Clone, Debug)]
pub struct Version {
    pub batch: i64,
    pub metadata: Arc<VersionMetadata>,
    pub snapshot: Arc<IndexedSnapshot>,
}

impl Version {
    /// The memory that these versions take together. They share the segments that they have in common.
    pub fn bytes(versions: &[Self]) -> usize {
        let distinct: HashMap<&str, usize> = versions.iter().flat_map(|version| version.snapshot.sizes()).collect();
        distinct.values().sum()
    }

    /// The time since its load began to read.
    pub fn age(&self) -> Duration {
        let micros = now().saturating_sub(self.metadata.read_at);
        Duration::from_micros(micros.try_into().unwrap_or(0))
    }
}

impl Store {
    /// The last whole load of a table, or the kept one with this batch. It never waits for a load.
    pub fn read(&self, table: RelationId, batch: Option<i64>) -> Result<Reading> {
        let served = self.tables.read().get(&table).cloned();
        let served = served.ok_or_else(|| error!(UNDEFINED_TABLE, "the cached table is being created or dropped"))?;
        let versions = served.versions.as_ref().map_err(Error::clone)?;
        let version = versions.iter().rfind(|version| batch.is_none_or(|batch| batch == version.batch));
        let version = version.ok_or_else(|| not_kept(&served.name, batch.unwrap_or_default(), versions))?;
        let limit = served.max_staleness.filter(|(limit, _)| batch.is_none() && version.age() > *limit);
        Ok(Reading { version: version.clone(), stale: limit.map(|(_, action)| (version.age(), action)) })
    }

    /// The current load of a table, if it has one.
    pub fn latest(&self, table: RelationId) -> Option<Version> {
        self.tables.read().get(&table)?.versions.as_ref().ok()?.last().cloned()
    }

    /// The committed rows of a cached table or a memory table, if it has any.
    pub fn rows(&self, table: RelationId) -> Option<Arc<IndexedSnapshot>> {
        let in_memory = || Some(self.memory.load().get(&table)?.as_ref().ok()?.rows.clone());
        self.latest(table).map(|version| version.snapshot).or_else(in_memory)
    }

    pub fn serve(&self, table: RelationId, served: Served) {
        // Freeing the old rows takes a while, so it happens after the lock is released.
        let replaced = self.tables.write().insert(table, Arc::new(served));
        drop(replaced);
    }

    pub fn remove(&self, table: RelationId) {
        let removed = self.tables.write().remove(&table);
        drop(removed);
    }
}

fn not_kept(table: &str, batch: i64, versions: &[Version]) -> Error {
    let kept: Vec<String> = versions.iter().map(|version| version.batch.to_string()).collect();
    error!(UNDEFINED_OBJECT, "batch {batch} of cached table \"{table}\" is not kept")
        .detail(format!("Batches that can be read: {}.", kept.join(", ")))
        .hint("With mode = 'multi', a table keeps as many loads as its option versions says.")
}

#[derive(Clone)]
pub struct Reading {
    pub version: Version,
    /// Its age and what to do about it, if it is past `max_staleness`.
    pub stale: Option<(Duration, OnStale)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnStale {
    Warn,
    Source,
    Error,
}
