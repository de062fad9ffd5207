//! A range of addresses whose bytes can move between the process's own memory and a file, while they are being read.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::{NonNull, null_mut};

/// The first bytes get no huge pages, so that a small range takes no more than it holds.
#[cfg(target_os = "linux")]
const SMALL_PAGES: usize = 4 << 20;

/// It is never empty.
pub struct Memory {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: it owns its range, which is written only through `&mut`.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    /// Zeros, which take no memory until they are written to.
    pub fn zeros(length: usize) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the system chooses a range that is not in use.
        let start =
            checked(unsafe { libc::mmap(null_mut(), length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) })?;
        #[cfg(target_os = "linux")]
        for (skipped, advice) in [(0, libc::MADV_NOHUGEPAGE), (SMALL_PAGES, libc::MADV_HUGEPAGE)] {
            if skipped < length {
                // SAFETY: the range is within the mapping, and this advice changes none of its bytes.
                unsafe { libc::madvise(start.add(skipped).as_ptr().cast(), length - skipped, advice) };
            }
        }
        Ok(Self { start, length })
    }

    /// # Safety
    /// The file must have at least this length, and must not change while it is mapped.
    pub unsafe fn of_file(file: &File, length: usize) -> io::Result<Self> {
        // SAFETY: the system chooses a range that is not in use.
        let start = unsafe { libc::mmap(null_mut(), length, libc::PROT_READ, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        Ok(Self { start: checked(start)?, length })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the whole range is mapped and readable.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }

    /// # Safety
    /// It must come from [`Self::zeros`], and not have been moved to a file.
    pub unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: such a range is writable.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }

    pub fn truncate(&mut self, length: usize) {
        // SAFETY: the call takes no pointer.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let length = length.clamp(1, self.length);
        let kept = length.next_multiple_of(page);
        if kept < self.length {
            // SAFETY: nothing refers to these pages, since `self` is borrowed mutably.
            unsafe { libc::munmap(self.start.add(kept).as_ptr().cast(), self.length - kept) };
        }
        self.length = length;
    }

    /// From now on its bytes are read from a file. No reader notices, since their addresses stay.
    ///
    /// # Safety
    /// The file must hold the same bytes, and must not change while it is mapped.
    pub unsafe fn move_to_file(&self, file: &File) -> io::Result<()> {
        let (start, flags) = (self.start.as_ptr().cast(), libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: the range is its own, and the system replaces it in one step.
        checked(unsafe { libc::mmap(start, self.length, libc::PROT_READ, flags, file.as_raw_fd(), 0) }).map(drop)
    }

    /// The reverse of [`Self::move_to_file`].
    ///
    /// # Safety
    /// `copy` must hold the same bytes.
    #[cfg(target_os = "linux")]
    pub unsafe fn move_to_memory(&self, copy: Self) -> io::Result<()> {
        let (from, to) = (copy.start.as_ptr().cast(), self.start.as_ptr().cast::<libc::c_void>());
        // SAFETY: the advice changes no byte, and makes one mapping of the range, as moving it needs. The system
        // replaces this one's own range in one step.
        checked(unsafe {
            libc::madvise(from, self.length, libc::MADV_HUGEPAGE);
            libc::mremap(from, self.length, self.length, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, to)
        })?;
        std::mem::forget(copy);
        Ok(())
    }

    #[cfg(not(target_os = "linux"))]
    pub unsafe fn move_to_memory(&self, _: Self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the range is its own.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.length) };
    }
}

fn checked(start: *mut libc::c_void) -> io::Result<NonNull<u8>> {
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error)
}
