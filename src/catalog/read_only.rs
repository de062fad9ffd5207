//! Reading the catalog without changing it, whether or not its server runs.

use std::path::Path;

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};

use super::file::{self, FORMAT, failure};
use super::{Reader, in_folder};
use crate::bail;
use crate::error::Result;

/// The catalog as of one moment. It takes no lock that the server would wait for.
pub struct ReadOnlyCatalog {
    stored: Mutex<Connection>,
    /// If the file has an earlier format, a copy in memory that has the current one.
    migrated: Option<Mutex<Connection>>,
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
        Ok(Self { stored: stored.into(), migrated, format })
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader(self.migrated.as_ref().unwrap_or(&self.stored).lock())
    }

    /// Writes the catalog, in the format that it has, to another folder.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        let path = folder.join(file::FILE);
        drop(file::open_private(&path)?);
        let mut copy = Connection::open(path).map_err(failure)?;
        copy_database(&self.stored.lock(), &mut copy)?;
        copy.close().map_err(|(_, why)| failure(why))
    }
}

fn copy_database(from: &Connection, to: &mut Connection) -> Result<()> {
    if Backup::new(from, to).and_then(|backup| backup.step(-1)).map_err(failure)? != StepResult::Done {
        bail!(OBJECT_IN_USE, "the catalog is locked");
    }
    Ok(())
}
