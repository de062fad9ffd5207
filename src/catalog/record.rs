//! What one commit writes to the catalog.

use rusqlite::Connection;

use super::log::{self, LogEntry};
use super::versions::{self, SavedSegment, SavedVersion, SegmentFile};
use super::{Change, LoadOutcome, RelationId, history, rows};

#[derive(Default)]
pub struct Record {
    pub changes: Vec<Change>,
    pub tables: Vec<(RelationId, TableRecord)>,
    /// The ends of the loads whose rows these are.
    pub loads: Vec<LoadOutcome>,
}

pub enum TableRecord {
    /// An entry for a memory table's log, with the segments that it names.
    Append(LogEntry, Vec<SavedSegment>),
    /// A memory table's rows as of an earlier commit, or without `through`, as of the start of this one.
    Checkpoint { through: Option<i64>, version: SavedVersion, segments: Vec<SavedSegment> },
    /// A version of a cached table. Each segment comes with the rows that this version is the first to delete.
    Version { version: SavedVersion, segments: Vec<SavedSegment> },
    /// Forgets a cached table's versions before this batch.
    KeepFrom(i64),
}

impl Record {
    /// Writes the record as commit `number`, and returns the files that nothing uses any more.
    pub(super) fn write(&self, database: &Connection, number: i64) -> rusqlite::Result<Vec<SegmentFile>> {
        if !self.changes.is_empty() {
            // A definition may hold a password, whose old bytes must not stay in the file.
            database.pragma_update(None, "secure_delete", "ON")?;
            self.changes.iter().try_for_each(|change| rows::write(database, change).map(drop))?;
            database.pragma_update(None, "secure_delete", "FAST")?;
        }
        for outcome in &self.loads {
            history::end(database, outcome)?;
        }
        // All segments get their tables before any is forgotten, since SWITCH moves one from a table to another.
        let mut to_prune = Vec::new();
        for (table, record) in &self.tables {
            to_prune.extend(record.write(database, *table, number)?.map(|through| (*table, through)));
        }
        for change in &self.changes {
            if let Change::Relation(table, None) = change {
                for rows in ["versions", "log", "loads"] {
                    database.execute(&format!("DELETE FROM {rows} WHERE table_id = ?"), [table.0])?;
                }
                to_prune.push((*table, number));
            }
        }
        let mut unused = Vec::new();
        for (table, through) in to_prune {
            unused.extend(versions::forget_unused_files(database, table, through)?);
        }
        Ok(unused)
    }
}

impl TableRecord {
    /// Returns the commit up to which files of the table may have become unused.
    fn write(&self, database: &Connection, table: RelationId, number: i64) -> rusqlite::Result<Option<i64>> {
        match self {
            Self::Append(entry, segments) => {
                segments.iter().try_for_each(|segment| log::put_segment(database, table, number, segment))?;
                log::append(database, table, number, entry).map(|()| None)
            }
            Self::Checkpoint { through, version, segments } => {
                let through = through.unwrap_or(number - 1);
                segments.iter().try_for_each(|segment| log::put_segment(database, table, through, segment))?;
                log::checkpoint(database, table, through, version).map(|()| Some(through))
            }
            Self::Version { version, segments } => {
                versions::add_version(database, table, number, version, segments).map(|()| None)
            }
            Self::KeepFrom(batch) => versions::forget_versions(database, table, *batch).map(|()| Some(number)),
        }
    }
}
