//! Opening a file so that its application loses nothing by it.
//!
//! A reader of a file in WAL mode creates the `-wal` and `-shm` files if no one has the file open, and a read-only
//! one leaves them behind. If they are another user's, the application can no longer write. Such a file is read
//! without them, which is right for as long as nobody changes it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags, ffi};

use super::failure;
use crate::error;
use crate::error::Result;

/// More than the step in which a file system's clock moves.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// The place in a file's header of its read version, which is 2 in WAL mode.
const READ_VERSION_AT: i64 = 19;

pub struct OpenFile {
    path: PathBuf,
    /// The file as it was opened. SQLite itself does not notice that another has been moved or copied into its place.
    pub edition: Edition,
    /// Whether it is read without locks and without its write-ahead log.
    is_unlocked: bool,
}

impl OpenFile {
    pub fn open(path: PathBuf, writable: bool) -> Result<(Self, Connection)> {
        let edition = Edition::of(&path).map_err(|why| error!(CONNECTION_FAILURE, "{why}"))?;
        let access = if writable { OpenFlags::SQLITE_OPEN_READ_WRITE } else { OpenFlags::SQLITE_OPEN_READ_ONLY };
        let flags = access | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut database = Connection::open_with_flags(&path, flags).map_err(failure)?;
        // SAFETY: The call has no arguments and cannot fail.
        let user = unsafe { libc::geteuid() };
        // For root, SQLite gives those files to the owner.
        let is_foreign = user != 0 && path.metadata()?.uid() != user;
        let is_unlocked = is_foreign && !writable && !has_log(&path) && is_in_wal_mode(&database);
        if is_unlocked {
            let uri =
                format!("file:{}?immutable=1", percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC));
            database = Connection::open_with_flags(uri, flags | OpenFlags::SQLITE_OPEN_URI).map_err(failure)?;
        }
        Ok((Self { path, edition, is_unlocked }, database))
    }

    /// Whether a statement that starts now would see all that has been committed.
    pub fn is_current(&self) -> bool {
        Edition::of(&self.path).is_ok_and(|edition| edition == self.edition)
            && !(self.is_unlocked && has_log(&self.path))
    }

    /// Fails if what was just read may be of two states of the file.
    pub fn check_read(&self) -> Result<()> {
        if self.is_unlocked && Edition::of(&self.path).ok().is_none_or(|now| now.changed != self.edition.changed) {
            return Err(error!(T_R_SERIALIZATION_FAILURE, "the file was written to while it was read")
                .hint("Run the statement again. If linkwire runs as the file's owner, this cannot happen."));
        }
        Ok(())
    }
}

fn has_log(path: &Path) -> bool {
    let mut log = path.canonicalize().unwrap_or_else(|_| path.into()).into_os_string();
    log.push("-wal");
    Path::new(&log).exists()
}

/// Reads the header through SQLite's own descriptor, since closing another would drop this process's locks on the file.
fn is_in_wal_mode(database: &Connection) -> bool {
    let mut file: *mut ffi::sqlite3_file = std::ptr::null_mut();
    let mut version = 0_u8;
    // SAFETY: The connection is open, and its file lives as long as it does. One byte is read into one byte.
    unsafe {
        let control = ffi::SQLITE_FCNTL_FILE_POINTER;
        ffi::sqlite3_file_control(database.handle(), c"main".as_ptr(), control, (&raw mut file).cast());
        if let Some(read) = file.as_ref().and_then(|file| file.pMethods.as_ref()).and_then(|methods| methods.xRead) {
            read(file, (&raw mut version).cast(), 1, READ_VERSION_AT);
        }
    }
    version == 2
}

/// What tells one content of a path from another. Any write to the file changes it.
#[derive(Debug, PartialEq)]
pub struct Edition {
    inode: u64,
    bytes: u64,
    changed: Duration,
    /// Set while the last change is so recent that the next could have the same time.
    seen: Option<SystemTime>,
}

impl Edition {
    fn of(path: &Path) -> std::io::Result<Self> {
        let (file, now) = (path.metadata()?, SystemTime::now());
        let changed = Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
        let is_recent = now.duration_since(UNIX_EPOCH).is_ok_and(|now| now.abs_diff(changed) < CLOCK_TICK);
        Ok(Self { inode: file.ino(), bytes: file.len(), changed, seen: is_recent.then_some(now) })
    }
}
