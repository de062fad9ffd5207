//! Reading the catalog from another process, whether or not its server runs.

use std::path::Path;

use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};

use super::file::{self, failure};
use super::rows::{self, select};
use super::{Definitions, RelationId, in_folder};
use crate::bail;
use crate::error::Result;

/// It sees the catalog as of one moment, takes no lock that the server would wait for, and changes nothing.
pub struct ReadOnlyCatalog(Connection);

pub struct SegmentFile {
    pub table: RelationId,
    pub name: String,
    pub checksum: u32,
}

impl ReadOnlyCatalog {
    pub fn open(folder: &Path) -> Result<Self> {
        let open = || {
            file::require(folder)?;
            let database = Connection::open_with_flags(folder.join(file::FILE), OpenFlags::SQLITE_OPEN_READ_ONLY)
                .map_err(failure)?;
            file::format_of(&database)?;
            database.execute_batch("BEGIN").map_err(failure)?;
            Ok(Self(database))
        };
        open().map_err(in_folder(folder))
    }

    /// Moves on to the present, as of its next read.
    pub fn catch_up(&self) -> Result<()> {
        self.0.execute_batch("COMMIT; BEGIN").map_err(failure)
    }

    pub fn definitions(&self) -> Result<Definitions> {
        rows::read(&self.0)
    }

    /// Newest first, since those are the soonest to be compacted away.
    pub fn segments(&self) -> Result<Vec<SegmentFile>> {
        select(&self.0, "SELECT table_id, name, checksum FROM segments ORDER BY rowid DESC", [], |row| {
            Ok(SegmentFile { table: RelationId(row.get(0)?), name: row.get(1)?, checksum: row.get(2)? })
        })
    }

    /// Writes the catalog, as it sees it, to another folder.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        let path = folder.join(file::FILE);
        drop(file::open_private(&path)?);
        let mut copy = Connection::open(path).map_err(failure)?;
        if Backup::new(&self.0, &mut copy).and_then(|backup| backup.step(-1)).map_err(failure)? != StepResult::Done {
            bail!(OBJECT_IN_USE, "the catalog is locked");
        }
        copy.close().map_err(|(_, why)| failure(why))
    }
}
