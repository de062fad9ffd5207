//! The catalog's file: the lock on its folder, its format number, and migrations.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::path::Path;

use rusqlite::{Connection, ErrorCode, OpenFlags, params};

use super::rows::{self, Json};
use super::{Bindings, BoundRelation, Usage};
use crate::error::{Error, Result};
use crate::{bail, error};

/// Entry `n` turns a folder of format `n` into one of format `n + 1`. A released entry never changes.
const MIGRATIONS: [fn(&Connection) -> Result<()>; FORMAT] = [
    |database| database.execute_batch(include_str!("format-1.sql")).map_err(failure),
    |database| {
        database.execute_batch(include_str!("format-2.sql")).map_err(failure)?;
        super::tls_modes::write_out(database)?;
        bind_queries(database)
    },
];

/// The format that this release writes.
pub const FORMAT: usize = 2;

pub const FILE: &str = "catalog.db";

pub const SALVAGE_HINT: &str =
    "Restore the whole data folder from a backup, or run `linkwire salvage` to start with what can still be read.";

/// Marks the file as linkwire's: "LkWr".
const APPLICATION_ID: i32 = 0x4c6b_5772;

/// Creates the folder and takes its lock, which the system releases however the process ends.
pub fn lock(folder: &Path) -> Result<File> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    #[cfg(unix)]
    make_private(folder)?;
    let file = open_private(&folder.join("lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(error)) => Err(error.into()),
        Err(TryLockError::WouldBlock) => Err(error!(OBJECT_IN_USE, "it is locked: in use by another linkwire process")
            .hint("Stop that process, or give this one its own folder with --data-dir.")),
    }
}

/// A folder that was made beforehand is most often open to all.
#[cfg(unix)]
fn make_private(folder: &Path) -> Result<()> {
    use std::os::unix::fs::PermissionsExt;
    const STICKY: u32 = 0o1000;
    let mode = folder.metadata()?.permissions().mode();
    if mode & 0o077 == 0 {
        return Ok(());
    }
    let refusal = |why: String| {
        error!(INSUFFICIENT_PRIVILEGE, "it is open to other users, and {why}")
            .hint("Give --data-dir a new folder inside it, which linkwire then creates.")
    };
    if mode & STICKY != 0 {
        return Err(refusal("is meant to be shared".into()));
    }
    std::fs::set_permissions(folder, PermissionsExt::from_mode(mode & !0o077))
        .map_err(|why| refusal(format!("cannot be made private: {why}")))
}

/// Opens the catalog and brings it to the current format.
pub fn open(folder: &Path) -> Result<Connection> {
    let path = folder.join(FILE);
    // It holds the URLs of linked servers, and SQLite would create it readable by all.
    drop(open_private(&path)?);
    let mut database = Connection::open(path).map_err(failure)?;
    let format = format_of(&database)?;
    let settings = "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL;
                    PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 8388608";
    database.execute_batch(settings).map_err(failure)?;
    migrate(&mut database, format)?;
    Ok(database)
}

/// Opens the catalog so that nothing in it can change, not even by a checkpoint of SQLite's log.
pub fn open_read_only(folder: &Path) -> Result<Connection> {
    Connection::open_with_flags(folder.join(FILE), OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(failure)
}

/// Brings a catalog from `format` to the current one, in one transaction.
pub fn migrate(database: &mut Connection, format: usize) -> Result<()> {
    if format == FORMAT {
        return Ok(());
    }
    let transaction = database.transaction().map_err(failure)?;
    MIGRATIONS[format..].iter().try_for_each(|migration| migration(&transaction))?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID).map_err(failure)?;
    transaction.pragma_update(None, "user_version", FORMAT as i32).map_err(failure)?;
    transaction.commit().map_err(failure)
}

/// Binds the stored queries of format 1 to the relations that they read when they were created.
fn bind_queries(database: &Connection) -> Result<()> {
    let definitions = rows::read(database)?;
    for relation in definitions.relations.values() {
        let read = relation.reads.relations.iter().filter_map(|id| definitions.relations.get(id));
        let bindings = Bindings {
            relations: read.map(|table| BoundRelation::of(table, Usage::Wildcard)).collect(),
            remote: relation.reads.servers.is_empty().then(Vec::new),
        };
        let update = "UPDATE relations SET bindings = ? WHERE id = ?";
        database.execute(update, params![Json(bindings), relation.id.0]).map_err(failure)?;
    }
    Ok(())
}

/// Refuses a folder that no server has run in, for commands that must not make one.
pub fn require(folder: &Path) -> Result<()> {
    if folder.join(FILE).try_exists()? {
        return Ok(());
    }
    Err(error!(UNDEFINED_FILE, "it holds no {FILE}").hint("Name the server's data folder with --data-dir or --config."))
}

pub fn failure(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => error!(DISK_FULL, "could not write catalog.db: the disk is full"),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => damaged(error),
        Some(_) => error!(IO_ERROR, "could not use catalog.db: {error}"),
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(DATA_CORRUPTED, "catalog.db is damaged: {cause}").hint(SALVAGE_HINT)
}

/// The format of a sound catalog that this release can read. A new one has format 0.
pub fn format_of(database: &Connection) -> Result<usize> {
    let number = |pragma| database.pragma_query_value(None, pragma, |row| row.get::<_, i32>(0)).map_err(failure);
    let (application, format) = (number("application_id")?, number("user_version")?);
    if application != APPLICATION_ID && number("schema_version")? != 0 {
        bail!(DATA_CORRUPTED, "catalog.db is not a linkwire catalog");
    }
    let known = FORMAT;
    let Some(format) = usize::try_from(format).ok().filter(|format| *format <= known) else {
        return Err(error!(
            FEATURE_NOT_SUPPORTED,
            "it has format version {format}, and this release reads up to {known}"
        )
        .hint("Run the release that wrote it, or a later one."));
    };
    let verdict: String = database.pragma_query_value(None, "quick_check", |row| row.get(0)).map_err(failure)?;
    if verdict == "ok" { Ok(format) } else { Err(damaged(verdict)) }
}

pub fn open_private(path: &Path) -> std::io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(false).open(path)
}
