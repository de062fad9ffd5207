//! Tables in memory and on disk: immutable Arrow segments, their indexes, snapshots of them, and their files.
//!
//! Rows never change in place. A [`Segment`] holds some rows and an index on their key, and a [`Snapshot`] is a list
//! of segments with a bitmap of the deleted rows in each. A [`SnapshotBuilder`] makes the next snapshot from the last:
//! changed rows go into a new segment and their old copies are marked, so the work follows the change and every other
//! segment is shared. [`compact`] merges small segments and rewrites those with many deleted rows.
//!
//! An [`IndexedSnapshot`] adds the indexes, partitions and distribution of a table's [`PhysicalLayout`], and queries
//! read it as [`Rows`]. The [`Disk`] saves snapshots and changes to them, and reads them back at a start. What does not
//! fit in the [`Budget`] is left to [`paging`].

mod access;
mod backup;
mod budget;
mod builder;
mod cells;
mod chunk;
mod collated;
mod compact;
mod condition;
mod copies;
mod derived;
mod disk;
mod editor;
pub mod files;
mod image;
mod index;
mod indexed_snapshot;
mod key_filter;
mod log;
mod order;
mod paging;
mod physical_layout;
mod pieces;
mod placement;
mod plain_rows;
mod rebase;
mod recovery;
mod references;
mod restore;
mod rows;
mod salvage;
mod sample;
mod scan;
mod secondary;
mod seek;
#[cfg(test)]
mod seek_tests;
mod segment;
mod snapshot;
mod staging;
mod summary;
#[cfg(test)]
mod tests;
mod writer;
mod zone_map;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use backup::{back_up, check};
pub use budget::Budget;
pub use builder::{Repeats, SnapshotBuilder};
pub use cells::{Row, hash_rows};
pub use collated::CollatedTest;
pub use compact::{compact, is_small, needs_compaction};
pub use condition::{Comparison, Test, is_exact, unwidened};
pub use copies::Copies;
pub use disk::{Disk, Garbage};
pub use editor::SnapshotEditor;
pub use indexed_snapshot::IndexedSnapshot;
pub use key_filter::KeyFilter;
pub use log::{ROW_ID, layout_with_row_id};
pub use order::compare;
pub use physical_layout::{BUCKETS, Distribution, PhysicalLayout, RowFilter, STREAMS, SortKey, find_column};
pub use pieces::{Piece, Reading};
pub use references::KeySet;
pub use restore::RestoredTable;
pub use rows::Rows;
pub use salvage::{Salvage, SalvagedRows, salvage};
pub use scan::Scan;
pub use seek::Found;
pub use segment::{Layout, Segment};
pub use snapshot::{Part, Snapshot};
pub use staging::{Staged, Staging};
pub use writer::concat_columns;
pub use zone_map::hashes;

use crate::catalog::VersionMetadata;
use crate::types::now;

/// A cached table as one load left it.
#[derive(Clone, Debug)]
pub struct Version {
    pub batch: i64,
    pub metadata: Arc<VersionMetadata>,
    pub snapshot: Arc<IndexedSnapshot>,
}

impl Version {
    /// The size of these versions together. They share the segments that they have in common.
    pub fn bytes(versions: &[Self]) -> usize {
        let distinct: HashMap<&str, usize> = versions.iter().flat_map(|version| version.snapshot.sizes()).collect();
        distinct.values().sum()
    }

    /// As much of [`Self::bytes`] as is in memory.
    pub fn resident_bytes(versions: &[Self]) -> usize {
        let distinct: HashMap<&str, usize> =
            versions.iter().flat_map(|version| version.snapshot.resident_sizes()).collect();
        distinct.values().sum()
    }

    /// The time since its load began to read.
    pub fn age(&self) -> Duration {
        let micros = now().saturating_sub(self.metadata.read_at);
        Duration::from_micros(micros.try_into().unwrap_or(0))
    }
}
