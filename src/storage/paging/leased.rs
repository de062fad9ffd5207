//! A file that no other process can change unnoticed.
//!
//! Reading a mapped file that has been cut short ends the process, and one that has been overwritten gives other rows.
//! So each is held under a lease, by which Linux makes a writer wait until the file is closed here.

use std::fs::File;
use std::io;
use std::path::Path;

pub struct LeasedFile {
    pub file: File,
    /// False where the system or the file system has no leases.
    is_leased: bool,
}

impl LeasedFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { is_leased: lease(&file), file })
    }

    /// Whether a writer is waiting for it to be closed.
    pub fn is_wanted(&self) -> bool {
        self.is_leased && !holds_lease(&self.file)
    }
}

#[cfg(target_os = "linux")]
fn lease(file: &File) -> bool {
    const F_SETSIG: libc::c_int = 10;
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
    // SAFETY: the calls take no pointer. The signal that tells of a writer becomes one that is ignored.
    unsafe {
        libc::fcntl(descriptor, F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_RDLCK) == 0
    }
}

#[cfg(target_os = "linux")]
fn holds_lease(file: &File) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(file), libc::F_GETLEASE) == libc::F_RDLCK }
}

#[cfg(not(target_os = "linux"))]
fn lease(_: &File) -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
fn holds_lease(_: &File) -> bool {
    false
}
