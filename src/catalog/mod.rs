//! What lasts across restarts besides segment files: definitions, the log, the lists of files and load history.
//!
//! All of it is in one SQLite file, so one SQLite transaction and one flush commit a group of linkwire's transactions.
//! Small commits get there by way of the [`journal`]. Readers use a connection of their own and hold up no commit.
//! `docs/data-folder.md` describes the files.

mod bindings;
mod definitions;
mod editor;
mod feeds;
mod file;
mod history;
mod journal;
mod log;
mod metadata;
mod query_text;
mod read_only;
mod record;
mod relation;
mod rights;
mod rows;
mod source_model;
mod tls_modes;
mod versions;

use std::path::Path;
use std::sync::atomic::Ordering;

use parking_lot::{Mutex, MutexGuard};
use rusqlite::Connection;

pub use bindings::{Bindings, BoundColumn, BoundRelation, BoundRemote, Usage};
pub use definitions::{
    DEFAULT_SCHEMA, Definitions, Schema, ServerDefinition, TEMPORARY_SCHEMA, User, WorkerDefinition, fold_case,
};
pub use editor::{Change, Editor};
pub use feeds::{FeedName, LogPosition, Signature, Subscription};
pub use file::{FILE, FORMAT, SALVAGE_HINT, lock, require};
pub use history::{Counts, LoadId, LoadOutcome, LoadRecord, LoadType};
pub use journal::JOURNAL;
pub use log::LogEntry;
pub use metadata::{Checkpoint, Origin, StandIn, VersionMetadata};
pub use read_only::ReadOnlyCatalog;
pub use record::{Record, TableRecord};
pub use relation::{Reads, Relation, RelationId, RelationKind};
pub use rights::{Grant, Login, Object, PUBLIC, Rights};
pub use source_model::{SourceColumns, SourceForeignKey, SourceModel};
pub use versions::{SavedSegment, SavedVersion, SegmentFile};

use crate::error::{Error, Result};
use file::failure;
use journal::Journal;

pub struct Catalog {
    /// Declared first and so closed first: the writer, as the last connection, then folds SQLite's log into the file.
    reader: Mutex<Connection>,
    writer: Mutex<Writer>,
    /// Locked before the writer.
    journal: Mutex<Journal>,
    folder_id: i64,
}

struct Writer {
    connection: Connection,
    /// What the connection is set to.
    flush: Flush,
}

/// A connection that only reads.
pub struct Reader<'a>(MutexGuard<'a, Connection>);

/// When a write must reach the disk. Either way it is atomic and outlasts a killed process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flush {
    /// With the next write that is flushed. A power cut may undo it.
    #[default]
    Later,
    Now,
}

/// How far a catalog has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// A random number that tells this data folder from others.
    pub folder_id: i64,
    pub commit: i64,
}

impl Catalog {
    /// Opens or creates the catalog, and brings it to the current format. The caller holds the folder's [`lock`].
    pub fn open(folder: &Path) -> Result<Self> {
        let writer = Writer { connection: file::open(folder)?, flush: Flush::Now };
        let position = position_of(&writer.connection)?;
        let journal = Journal::read(folder)?.after(position)?;
        journal.flush()?;
        let reader = file::open_read_only(folder)?.into();
        Ok(Self { writer: writer.into(), reader, journal: journal.into(), folder_id: position.folder_id })
    }

    pub fn position(&self) -> Result<Position> {
        self.reader().position_with(&self.journal.lock())
    }

    /// A table's log entries, oldest first. It fails if one is damaged.
    pub fn log(&self, table: RelationId) -> Result<Vec<LogEntry>> {
        let (reader, journal) = (self.reader(), self.journal.lock());
        let mut entries = reader.log(table)?;
        entries.extend(journal.entries().filter(|(_, own, _)| *own == table).map(|(.., entry)| entry));
        Ok(entries)
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader(self.reader.lock())
    }

    /// Writes a group of commits, each with its number, all or none. Returns the files that each left unused.
    pub fn write(
        &self,
        group: &[(i64, &Record)],
        definitions: &Definitions,
        flush: Flush,
    ) -> Result<Vec<Vec<SegmentFile>>> {
        let mut journal = self.journal.lock();
        if flush == Flush::Now && journal.append(group) {
            return Ok(vec![Vec::new(); group.len()]);
        }
        let commit = group.last().map_or(0, |(number, _)| *number);
        let unused = self.transact(flush, |database| {
            journal.write_to(database)?;
            rows::advance_counter(database, "relation", definitions.last_id.load(Ordering::Relaxed).into())?;
            rows::advance_counter(database, "commit", commit)?;
            group.iter().map(|(number, record)| record.write(database, *number)).collect()
        })?;
        journal.note_absorbed((flush == Flush::Now).then_some(Position { folder_id: self.folder_id, commit }));
        Ok(unused)
    }

    /// Moves SQLite's own log into the file, so that the next write can reuse the log's space.
    pub fn checkpoint(&self) -> Result<()> {
        self.writer.lock().connection.execute_batch("PRAGMA wal_checkpoint(RESTART)").map_err(failure)
    }

    /// As [`Self::checkpoint`], and empties the journal and SQLite's log, so that the file alone is the whole catalog.
    pub fn close(&self) -> Result<()> {
        let mut journal = self.journal.lock();
        self.transact(Flush::Now, |database| journal.write_to(database))?;
        journal.note_absorbed(None);
        let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
        let is_busy: bool =
            self.writer.lock().connection.query_row(checkpoint, [], |row| row.get(0)).map_err(failure)?;
        if !is_busy {
            journal.remove();
        }
        Ok(())
    }

    fn transact<T>(&self, flush: Flush, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut writer = self.writer.lock();
        if writer.flush != flush {
            let level = if flush == Flush::Now { "FULL" } else { "NORMAL" };
            writer.connection.pragma_update(None, "synchronous", level).map_err(failure)?;
            writer.flush = flush;
        }
        let transaction = writer.connection.transaction().map_err(failure)?;
        let result = work(&transaction).map_err(failure)?;
        transaction.commit().map_err(failure)?;
        Ok(result)
    }
}

impl Reader<'_> {
    pub fn definitions(&self) -> Result<Definitions> {
        rows::read(&self.0)
    }

    fn position_with(&self, journal: &Journal) -> Result<Position> {
        let own = position_of(&self.0)?;
        Ok(Position { commit: journal.last_commit().unwrap_or(own.commit), ..own })
    }

    /// The greatest id that has been given out.
    pub fn last_id(&self) -> Result<i64> {
        rows::counter(&self.0, "relation")
    }
}

fn position_of(database: &Connection) -> Result<Position> {
    Ok(Position { folder_id: rows::counter(database, "folder")?, commit: rows::counter(database, "commit")? })
}

/// Puts the data folder's name in front of an error.
pub fn in_folder(folder: &Path) -> impl Fn(Error) -> Error {
    move |error| error.about(format_args!("data folder \"{}\"", folder.display()))
}
