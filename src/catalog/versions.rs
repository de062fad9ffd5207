//! The saved versions of tables: which segment files each is made of, and which of their rows are deleted.
//!
//! A cached table has a version for each load that can be read. A load adds only the rows that it deleted, under its
//! batch, so a commit costs what the load changed, and a version's deletions are the entries up to its own batch.
//! A memory table has one version, of batch 0: its checkpoint.

use std::sync::Arc;

use roaring::RoaringBitmap;
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::file::failure;
use super::rows::{Json, json, select};
use super::{Reader, RelationId, VersionMetadata};
use crate::error::Result;

/// A segment's entries of deletions are folded into one when they are more than this.
const LOG_ENTRIES: i64 = 64;

#[derive(Clone, Debug)]
pub struct SavedVersion {
    pub batch: i64,
    pub row_count: i64,
    /// Names, oldest first.
    pub segments: Vec<String>,
    pub metadata: Arc<VersionMetadata>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentFile {
    /// Within the data folder, as in `tables/8`. It stays the same when SWITCH gives the segment to another table.
    pub folder: String,
    pub name: String,
    pub checksum: u32,
}

pub struct SavedSegment {
    pub file: SegmentFile,
    /// Addresses in the segment.
    pub deleted: RoaringBitmap,
}

impl Reader<'_> {
    /// A table's versions, oldest first.
    pub fn versions(&self, table: RelationId) -> Result<Vec<SavedVersion>> {
        select(&self.0, "SELECT * FROM versions WHERE table_id = ? ORDER BY batch_id", [table.0], |row| {
            Ok(SavedVersion {
                batch: row.get("batch_id")?,
                row_count: row.get("row_count")?,
                segments: json(row, "segments")?,
                metadata: json(row, "facts")?,
            })
        })
    }

    /// A segment's file, if it has one.
    pub fn file(&self, segment: &str) -> Result<Option<SegmentFile>> {
        let mut query = self.0.prepare_cached("SELECT * FROM segments WHERE name = ?").map_err(failure)?;
        query.query_row([segment], file).optional().map_err(failure)
    }

    /// All files with their tables, newest first, since those are the soonest to be compacted away.
    pub fn files(&self) -> Result<Vec<(RelationId, SegmentFile)>> {
        let query = "SELECT * FROM segments ORDER BY rowid DESC";
        select(&self.0, query, [], |row| Ok((RelationId(row.get("table_id")?), file(row)?)))
    }

    /// The rows of a segment that are deleted in the version of this batch.
    pub fn deletions(&self, segment: &str, batch: i64) -> Result<RoaringBitmap> {
        read_deletions(&self.0, segment, batch).map_err(failure)
    }
}

fn file(row: &Row) -> rusqlite::Result<SegmentFile> {
    Ok(SegmentFile { folder: row.get("folder")?, name: row.get("name")?, checksum: row.get("checksum")? })
}

pub(super) fn put_version(database: &Connection, table: RelationId, version: &SavedVersion) -> rusqlite::Result<()> {
    let SavedVersion { batch, row_count, segments, metadata } = version;
    let values = params![table.0, batch, row_count, Json(segments), Json(metadata)];
    database.execute("REPLACE INTO versions VALUES (?, ?, ?, ?, ?)", values).map(drop)
}

/// Lists a file as a table's since commit `number`.
pub(super) fn put_file(
    database: &Connection,
    table: RelationId,
    number: i64,
    file: &SegmentFile,
) -> rusqlite::Result<()> {
    let upsert = "INSERT INTO segments VALUES (?1, ?2, ?3, ?4, ?5)
                  ON CONFLICT DO UPDATE SET table_id = ?2, added_at = ?5";
    database.prepare_cached(upsert)?.execute(params![file.name, table.0, file.checksum, file.folder, number]).map(drop)
}

pub(super) fn add_version(
    database: &Connection,
    table: RelationId,
    number: i64,
    version: &SavedVersion,
    segments: &[SavedSegment],
) -> rusqlite::Result<()> {
    put_version(database, table, version)?;
    let oldest = "SELECT min(batch_id) FROM versions WHERE table_id = ?";
    let oldest_batch = database.query_row(oldest, [table.0], |row| row.get(0))?;
    for SavedSegment { file, deleted } in segments {
        put_file(database, table, number, file)?;
        add_deletions(database, &file.name, version.batch, deleted)?;
        fold_deletions(database, &file.name, oldest_batch)?;
    }
    Ok(())
}

pub(super) fn forget_versions(database: &Connection, table: RelationId, before: i64) -> rusqlite::Result<()> {
    database.execute("DELETE FROM versions WHERE table_id = ? AND batch_id < ?", params![table.0, before]).map(drop)
}

/// Forgets and returns the files that a table had by commit `through`, and that none of its versions uses.
pub(super) fn forget_unused_files(
    database: &Connection,
    table: RelationId,
    through: i64,
) -> rusqlite::Result<Vec<SegmentFile>> {
    let mut delete = database.prepare_cached(
        "DELETE FROM segments WHERE table_id = ?1 AND added_at <= ?2
         AND name NOT IN (SELECT used.value FROM versions, json_each(versions.segments) used WHERE table_id = ?1)
         RETURNING *",
    )?;
    delete.query_map(params![table.0, through], file)?.collect()
}

pub(super) fn add_deletions(
    database: &Connection,
    segment: &str,
    batch: i64,
    deleted: &RoaringBitmap,
) -> rusqlite::Result<()> {
    if deleted.is_empty() {
        return Ok(());
    }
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
