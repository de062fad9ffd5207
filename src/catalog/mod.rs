//! What lasts across restarts: definitions, users and load history, in one SQLite file.
//!
//! Definitions are few and every statement reads them, so they live in memory as one immutable
//! value. A change edits a copy, commits the difference, and only then swaps the copy in: a reader
//! never sees what a crash could take back. `docs/data-folder.md` describes the file.

mod definitions;
mod file;
mod history;
mod metadata;
mod read_only;
mod rights;
mod rows;
mod versions;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rusqlite::Connection;

pub use definitions::{
    Definitions, Reads, Relation, RelationId, RelationKind, Schema, ServerDefinition, TEMPORARY_SCHEMA, User,
};
pub use file::Flush;
pub use history::{Counts, LoadId, LoadOutcome, LoadRecord, LoadType};
pub use metadata::{Checkpoint, Origin, VersionMetadata};
pub use read_only::{ReadOnlyCatalog, SegmentFile};
pub use rights::{Grant, Login, Object, PUBLIC, Rights};
pub use versions::{Commit, SavedVersion};

use crate::error::{Error, Result};

pub struct Catalog {
    definitions: ArcSwap<Definitions>,
    database: Mutex<Connection>,
    /// Held, and so locked, for as long as the catalog is open.
    _lock: File,
}

impl Catalog {
    /// Creates the data folder if need be, private to its owner, locks it and checks its format.
    pub fn open(folder: &Path) -> Result<Arc<Self>> {
        let open = || -> Result<Self> {
            let lock = file::lock(folder)?;
            let database = file::open(folder)?;
            let definitions = ArcSwap::from_pointee(rows::read(&database)?);
            Ok(Self { definitions, database: Mutex::new(database), _lock: lock })
        };
        open().map(Arc::new).map_err(in_folder(folder))
    }

    /// As `open`, but it makes no new folder.
    pub fn open_existing(folder: &Path) -> Result<Arc<Self>> {
        file::require(folder).map_err(in_folder(folder))?;
        Self::open(folder)
    }

    /// The definitions as they stand. Reading takes no lock.
    pub fn definitions(&self) -> Arc<Definitions> {
        self.definitions.load_full()
    }

    /// Edits a copy, writes what changed in one transaction, and then makes it current.
    pub fn change<T>(&self, edit: impl FnOnce(&mut Definitions) -> Result<T>) -> Result<T> {
        let mut database = self.database.lock();
        let old = self.definitions();
        let mut new = Definitions::clone(&old);
        let result = edit(&mut new)?;
        new.forget_orphans();
        file::transact(&mut database, Flush::Now, |transaction| rows::write(transaction, &old, &new))?;
        self.definitions.store(Arc::new(new));
        Ok(result)
    }
}

fn in_folder(folder: &Path) -> impl Fn(Error) -> Error {
    move |error| error.about(format_args!("data folder \"{}\"", folder.display()))
}
