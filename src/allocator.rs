//! The allocator: mimalloc, set up to keep resident memory close to what the tables hold, and counted by `work`.
//!
//! On huge pages, the unused end of each column's block would be resident too, which adds a third to a table. But the
//! hash tables of joins and groups are much slower without them. So only large blocks ask for huge pages.

use std::alloc::{GlobalAlloc, Layout};
use std::time::Duration;
use std::{io, thread};

use mimalloc::{MiMalloc, sys};

use crate::work::allocated;

const HUGE_PAGE: usize = 2 << 20;

/// Freed memory is kept for up to this long, since using it again costs no page faults.
const KEPT_FOR: Duration = Duration::from_millis(500);

pub struct Allocator;

/// Says of the huge pages that lie wholly within a block whether they should be such.
fn advise(block: *mut u8, size: usize, huge: bool) -> *mut u8 {
    #[cfg(target_os = "linux")]
    if size >= HUGE_PAGE && !block.is_null() {
        let skipped = block.align_offset(HUGE_PAGE);
        let length = size.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        let advice = if huge { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
        // SAFETY: the range is within the block, and this advice changes none of its bytes. A failure does no harm.
        unsafe { libc::madvise(block.wrapping_add(skipped).cast(), length, advice) };
    }
    block
}

// SAFETY: each call is passed on to mimalloc as it is.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        allocated(layout.size().cast_signed());
        advise(unsafe { MiMalloc.alloc(layout) }, layout.size(), true)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if layout.size() < HUGE_PAGE {
            allocated(layout.size().cast_signed());
            return unsafe { MiMalloc.alloc_zeroed(layout) };
        }
        // The advice must come before the first touch.
        let block = unsafe { self.alloc(layout) };
        if !block.is_null() {
            unsafe { block.write_bytes(0, layout.size()) };
        }
        block
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        allocated(size.cast_signed() - layout.size().cast_signed());
        advise(unsafe { MiMalloc.realloc(advise(block, layout.size(), false), layout, size) }, size, true)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        allocated(-layout.size().cast_signed());
        unsafe { MiMalloc.dealloc(advise(block, layout.size(), false), layout) }
    }
}

/// Allows huge pages where they are asked for, and starts the thread that hands freed memory back. mimalloc itself does
/// that only in the course of later allocations, of which a quiet server makes few.
pub fn start() -> io::Result<()> {
    // The feature that keeps mimalloc from asking for huge pages has also forbidden them to the whole process.
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no pointer. A failure does no harm.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 0_usize, 0_usize, 0_usize, 0_usize);
    }
    let hand_back = || {
        loop {
            thread::sleep(KEPT_FOR);
            // SAFETY: it may be called on any thread at any time.
            unsafe { sys::mi_collect(true) }
        }
    };
    thread::Builder::new().name("allocator".into()).spawn(hand_back).map(drop)
}

/// Hands freed memory back at once. That is slower, but under a small budget a query that spills frees many times its
/// memory within [`KEPT_FOR`].
pub fn keep_no_freed_memory() {
    // SAFETY: it sets a number, and is called before any query runs.
    unsafe { sys::mi_option_set(sys::mi_option_purge_delay, 0) }
}
