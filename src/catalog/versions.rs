//! The committed versions of cached tables: which segment files each is made of, and which of their
//! rows are deleted.
//!
//! Deletions are a log. A load adds only the rows that it deleted, under its batch, so a commit
//! costs what the load changed, and a version's deletions are the entries up to its own batch.

use std::collections::BTreeSet;
use std::sync::Arc;

use roaring::RoaringBitmap;
use rusqlite::types::Type;
use rusqlite::{Connection, Row, params};

use super::file::{Flush, failure, transact};
use super::rows::{Json, json, select};
use super::{Catalog, Definitions, LoadOutcome, RelationId, VersionMetadata, history, rows};
use crate::error::Result;

/// A segment's log of deletions is folded into one entry when it grows past this.
const LOG_ENTRIES: i64 = 64;

#[derive(Clone, Debug)]
pub struct SavedVersion {
    pub batch: i64,
    pub row_count: i64,
    /// Names, oldest first.
    pub segments: Vec<String>,
    pub metadata: Arc<VersionMetadata>,
}

/// Everything that changes when a load, or a compaction, becomes the table's current version.
pub struct Commit {
    pub table: RelationId,
    /// It replaces a version of the same batch. None if the table's rows are not kept on disk.
    pub version: Option<SavedVersion>,
    /// The segment files written for it, with their checksums.
    pub new_files: Vec<(String, u32)>,
    /// The segments that it takes over from another table.
    pub adopted: Vec<String>,
    /// The rows of each segment that it is the first to delete.
    pub deletions: Vec<(String, RoaringBitmap)>,
    /// Versions of earlier batches are forgotten, with the segments that only they use.
    pub oldest_batch: i64,
    pub load_outcome: Option<LoadOutcome>,
    pub flush: Flush,
}

impl Catalog {
    /// Writes the commits of some tables, and whatever `edit` changes in the definitions, in one transaction.
    pub fn commit(
        &self,
        commits: &[Commit],
        edit: impl FnOnce(&Definitions) -> Result<Option<Definitions>>,
    ) -> Result<()> {
        let mut database = self.database.lock();
        let old = self.definitions();
        let new = edit(&old)?;
        let is_urgent = new.is_some() || commits.iter().any(|commit| commit.flush == Flush::Now);
        transact(&mut database, if is_urgent { Flush::Now } else { Flush::Later }, |database| {
            new.iter().try_for_each(|new| rows::write(database, &old, new))?;
            for commit in commits {
                commit.load_outcome.iter().try_for_each(|load_outcome| history::end(database, load_outcome))?;
                commit.version.iter().try_for_each(|version| add_version(database, commit, version))?;
            }
            commits.iter().try_for_each(|commit| forget_versions(database, commit.table, commit.oldest_batch))
        })?;
        if let Some(new) = new {
            self.definitions.store(Arc::new(new));
        }
        Ok(())
    }

    /// A table's versions, oldest first.
    pub fn versions(&self, table: RelationId) -> Result<Vec<SavedVersion>> {
        select(&self.database.lock(), "SELECT * FROM versions WHERE table_id = ? ORDER BY batch_id", [table.0], |row| {
            Ok(SavedVersion {
                batch: row.get("batch_id")?,
                row_count: row.get("row_count")?,
                segments: json(row, "segments")?,
                metadata: json(row, "facts")?,
            })
        })
    }

    /// The names of the segments that some version of a table uses.
    pub fn segments(&self, table: RelationId) -> Result<BTreeSet<String>> {
        select(&self.database.lock(), "SELECT name FROM segments WHERE table_id = ?", [table.0], |row| row.get(0))
    }

    pub fn segment_checksum(&self, segment: &str) -> Result<u32> {
        let query = "SELECT checksum FROM segments WHERE name = ?";
        self.database.lock().query_row(query, [segment], |row| row.get(0)).map_err(failure)
    }

    /// The rows of a segment that are deleted in the version of this batch.
    pub fn deletions(&self, segment: &str, batch: i64) -> Result<RoaringBitmap> {
        read_deletions(&self.database.lock(), segment, batch).map_err(failure)
    }

    /// The tables that have versions and no definition, because a crash came in the middle of a drop.
    pub fn stray_tables(&self) -> Result<Vec<RelationId>> {
        let query = "SELECT DISTINCT table_id FROM versions WHERE table_id NOT IN (SELECT id FROM relations)";
        select(&self.database.lock(), query, [], |row| row.get(0).map(RelationId))
    }

    /// Forgets the versions and the history of a dropped table.
    pub fn forget_table(&self, table: RelationId) -> Result<()> {
        transact(&mut self.database.lock(), Flush::Later, |database| {
            database.execute("DELETE FROM loads WHERE table_id = ?", [table.0])?;
            forget_versions(database, table, i64::MAX)
        })
    }
}

fn add_version(database: &Connection, commit: &Commit, version: &SavedVersion) -> rusqlite::Result<()> {
    let SavedVersion { batch, row_count, segments, metadata } = version;
    database.execute(
        "REPLACE INTO versions VALUES (?, ?, ?, ?, ?)",
        params![commit.table.0, batch, row_count, Json(segments), Json(metadata)],
    )?;
    for (name, checksum) in &commit.new_files {
        database.execute("INSERT INTO segments VALUES (?, ?, ?)", params![name, commit.table.0, checksum])?;
    }
    for name in &commit.adopted {
        database.execute("UPDATE segments SET table_id = ? WHERE name = ?", params![commit.table.0, name])?;
    }
    for (segment, deleted) in &commit.deletions {
        add_deletions(database, segment, *batch, deleted)?;
        fold_deletions(database, segment, commit.oldest_batch)?;
    }
    Ok(())
}

fn forget_versions(database: &Connection, table: RelationId, before: i64) -> rusqlite::Result<()> {
    database.execute("DELETE FROM versions WHERE table_id = ? AND batch_id < ?", params![table.0, before])?;
    database.execute(
        "DELETE FROM segments WHERE table_id = ?1
         AND name NOT IN (SELECT used.value FROM versions, json_each(versions.segments) used WHERE table_id = ?1)",
        [table.0],
    )?;
    Ok(())
}

fn add_deletions(database: &Connection, segment: &str, batch: i64, deleted: &RoaringBitmap) -> rusqlite::Result<()> {
    let mut bitmap = Vec::with_capacity(deleted.serialized_size());
    deleted.serialize_into(&mut bitmap).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
    let checksum = crc32fast::hash(&bitmap);
    database.execute("INSERT INTO deletions VALUES (?, ?, ?, ?)", params![segment, batch, bitmap, checksum])?;
    Ok(())
}

/// Makes one entry of those that every kept version shares, once there are many.
fn fold_deletions(database: &Connection, segment: &str, oldest_batch: i64) -> rusqlite::Result<()> {
    let count = "SELECT count(*) FROM deletions WHERE segment = ? AND batch_id <= ?";
    if database.query_row(count, params![segment, oldest_batch], |row| row.get::<_, i64>(0))? <= LOG_ENTRIES {
        return Ok(());
    }
    let all = read_deletions(database, segment, oldest_batch)?;
    database.execute("DELETE FROM deletions WHERE segment = ? AND batch_id <= ?", params![segment, oldest_batch])?;
    add_deletions(database, segment, oldest_batch, &all)
}

fn read_deletions(database: &Connection, segment: &str, batch: i64) -> rusqlite::Result<RoaringBitmap> {
    let mut statement = database.prepare_cached("SELECT * FROM deletions WHERE segment = ? AND batch_id <= ?")?;
    let mut entries = statement.query_map(params![segment, batch], bitmap)?;
    entries.try_fold(RoaringBitmap::new(), |all, entry| Ok(all | entry?))
}

fn bitmap(row: &Row) -> rusqlite::Result<RoaringBitmap> {
    let damaged = |cause| rusqlite::Error::FromSqlConversionFailure(0, Type::Blob, cause);
    let bytes: Vec<u8> = row.get("bitmap")?;
    if crc32fast::hash(&bytes) != row.get::<_, u32>("checksum")? {
        return Err(damaged("a list of deleted rows fails its checksum".into()));
    }
    RoaringBitmap::deserialize_from(bytes.as_slice()).map_err(|error| damaged(error.into()))
}
