//! The allocator: mimalloc, set up to keep resident memory close to what the tables hold, and counted by `work`.
//!
//! On huge pages, the unused end of each column's block would be resident too, which adds a third to a table. But the
//! hash tables of joins and groups are much slower without them. So only large blocks ask for huge pages.

use std::alloc::{GlobalAlloc, Layout};
use std::io;

use mimalloc::MiMalloc;

use crate::work::{Limits, allocated, freed};

const HUGE_PAGE: usize = 2 << 20;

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

/// Allows huge pages where they are asked for, and starts to hand freed memory back.
pub fn start(limits: Limits) -> io::Result<()> {
    // The feature that keeps mimalloc from asking for huge pages has also forbidden them to the whole process.
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no pointer. A failure does no harm.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 0_usize, 0_usize, 0_usize, 0_usize);
    }
    freed::start(limits)
}
