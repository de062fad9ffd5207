//! The write-ahead log of the memory tables.
//!
//! A memory table on disk is its last checkpoint, a list of segment files, plus the log entries of later commits. An
//! entry names rows by id, so it stays valid however the table's segments are merged in memory.

use rusqlite::{Connection, params};

use super::rows::{Json, json, select};
use super::versions::{self, SavedSegment, SavedVersion};
use super::{Reader, RelationId};
use crate::bail;
use crate::error::Result;

/// One commit's change to one table. The storage layer encodes the blobs.
#[derive(Clone, Default)]
pub struct LogEntry {
    /// How many values the table's identity may have given out.
    pub identities: i64,
    /// The ids of the rows that were deleted or updated.
    pub removed: Vec<u8>,
    /// The rows that were inserted or updated, if they are few.
    pub added: Vec<u8>,
    /// The names of the segment files that hold those rows, if they are many.
    pub segments: Vec<String>,
}

impl LogEntry {
    /// About the space that the entry takes in the catalog.
    pub fn bytes(&self) -> usize {
        64 + self.removed.len() + self.added.len()
    }

    fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.removed);
        hasher.update(&self.added);
        hasher.finalize()
    }
}

impl Reader<'_> {
    /// A table's log entries without those in the journal, oldest first. It fails if one is damaged.
    pub fn log(&self, table: RelationId) -> Result<Vec<LogEntry>> {
        let query = "SELECT * FROM log WHERE table_id = ? ORDER BY commit_number";
        let entries: Option<Vec<LogEntry>> = select(&self.0, query, [table.0], |row| {
            let entry = LogEntry {
                identities: row.get("identities")?,
                removed: row.get("removed")?,
                added: row.get("added")?,
                segments: json(row, "segments")?,
            };
            Ok((entry.checksum() == row.get::<_, u32>("checksum")?).then_some(entry))
        })?;
        let Some(entries) = entries else { bail!(DATA_CORRUPTED, "its log is damaged: a checksum does not match") };
        Ok(entries)
    }
}

pub(super) fn append(database: &Connection, table: RelationId, number: i64, entry: &LogEntry) -> rusqlite::Result<()> {
    let LogEntry { identities, removed, added, segments } = entry;
    let mut insert = database.prepare_cached("INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    insert.execute(params![table.0, number, identities, removed, added, Json(segments), entry.checksum()]).map(drop)
}

/// Makes a version the table's checkpoint, in place of the last one and of the log up to commit `through`.
pub(super) fn checkpoint(
    database: &Connection,
    table: RelationId,
    through: i64,
    version: &SavedVersion,
) -> rusqlite::Result<()> {
    versions::put_version(database, table, version)?;
    database.execute("DELETE FROM log WHERE table_id = ? AND commit_number <= ?", params![table.0, through]).map(drop)
}

/// Lists a memory table's segment, whose bitmap holds all its deleted rows.
pub(super) fn put_segment(
    database: &Connection,
    table: RelationId,
    number: i64,
    segment: &SavedSegment,
) -> rusqlite::Result<()> {
    versions::put_file(database, table, number, &segment.file)?;
    database.execute("DELETE FROM deletions WHERE segment = ?", [&segment.file.name])?;
    versions::add_deletions(database, &segment.file.name, 0, &segment.deleted)
}
