//! Reading the catalog without changing it, whether or not its server runs.

use std::path::Path;

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};

use super::file::{self, FORMAT, failure};
use super::journal::Journal;
use super::{Position, Reader, in_folder, position_of};
use crate::bail;
use crate::error::Result;

/// The catalog as of one moment. It takes no lock that the server would wait for.
pub struct ReadOnlyCatalog {
    stored: Mutex<Connection>,
    /// If the file has an earlier format, a copy in memory that has the current one.
    migrated: Option<Mutex<Connection>>,
    journal: Journal,
    /// The file's format, which is 0 if it is empty.
    pub format: usize,
}

impl ReadOnlyCatalog {
    pub fn open(folder: &Path) -> Result<Self> {
        Self::open_in(folder).map_err(in_folder(folder))
    }

    /// As [`Self::open`], with errors that do not name the folder.
    pub fn open_in(folder: &Path) -> Result<Self> {
        file::require(folder)?;
        let journal = Journal::read(folder)?;
        let stored = file::open_read_only(folder)?;
        stored.execute_batch("BEGIN").map_err(failure)?;
        let format = file::format_of(&stored)?;
        let mut migrated = None;
        if format < FORMAT {
            let mut copy = Connection::open_in_memory().map_err(failure)?;
            copy_database(&stored, &mut copy)?;
            file::migrate(&mut copy, format)?;
            migrated = Some(copy.into());
        }
        Ok(Self { stored: stored.into(), migrated, journal, format })
    }

    /// How far it has come with its journal. It fails if the journal cannot follow it.
    pub fn position(&self) -> Result<Position> {
        let journal = self.later_commits()?;
        self.reader().position_with(&journal)
    }

    fn later_commits(&self) -> Result<Journal> {
        self.journal.after(position_of(&self.reader().0)?)
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader(self.migrated.as_ref().unwrap_or(&self.stored).lock())
    }

    /// Writes the catalog with the commits of its journal, in the format that it has, to another folder.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        let path = folder.join(file::FILE);
        drop(file::open_private(&path)?);
        let mut copy = Connection::open(path).map_err(failure)?;
        copy_database(&self.stored.lock(), &mut copy)?;
        let transaction = copy.transaction().map_err(failure)?;
        self.later_commits()?.write_to(&transaction).and_then(|()| transaction.commit()).map_err(failure)?;
        copy.close().map_err(|(_, why)| failure(why))
    }
}

fn copy_database(from: &Connection, to: &mut Connection) -> Result<()> {
    if Backup::new(from, to).and_then(|backup| backup.step(-1)).map_err(failure)? != StepResult::Done {
        bail!(OBJECT_IN_USE, "the catalog is locked");
    }
    Ok(())
}
