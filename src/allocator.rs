//! The allocator: mimalloc, set up to keep resident memory close to what the tables hold, and counted by `work`.
//!
//! On huge pages, the unused end of each column's block would be resident too, which adds a third to a table. But the
//! hash tables of joins and groups are much slower without them. So only large blocks ask for huge pages.
//!
//! Memory that has gone back to the system costs a page fault for each 4 KB when it is used again, which can be a third
//! of a join's time. So what a large query frees is kept a while for the next one. All else is handed back promptly.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_long;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use mimalloc::{MiMalloc, sys};

use crate::work::{Limits, allocated, held_by_process, resident_memory};

const HUGE_PAGE: usize = 2 << 20;

/// Freed memory is handed back once in each round.
const ROUND: Duration = Duration::from_millis(500);

/// The rounds that are skipped after a large query: ten seconds.
const KEPT_ROUNDS: u32 = 20;

/// mimalloc's own delay: an hour, so that the rounds decide.
const PURGE_DELAY_MILLIS: c_long = 3_600_000;

/// Under a smaller `query_memory`, a query that spills frees many times its memory within a round. So none is kept.
const SMALL_QUERY_MEMORY: usize = 256 << 20;

static ROUNDS_TO_SKIP: AtomicU32 = AtomicU32::new(0);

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
pub fn start(limits: Limits) -> io::Result<()> {
    // The feature that keeps mimalloc from asking for huge pages has also forbidden them to the whole process.
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no pointer. A failure does no harm.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 0_usize, 0_usize, 0_usize, 0_usize);
    }
    let delay = if limits.query_memory < SMALL_QUERY_MEMORY { 0 } else { PURGE_DELAY_MILLIS };
    // SAFETY: they set numbers, before any query runs.
    unsafe {
        sys::mi_option_set(sys::mi_option_purge_delay, delay);
        sys::mi_option_set(sys::mi_option_arena_purge_mult, 1);
    }
    let hand_back = move || {
        loop {
            thread::sleep(ROUND);
            let is_wanted = ROUNDS_TO_SKIP.update(Relaxed, Relaxed, |rounds| rounds.saturating_sub(1)) > 0;
            let may_stay = |resident| may_keep(resident, held_by_process(), limits);
            if !(is_wanted && resident_memory().is_some_and(may_stay)) {
                // SAFETY: it may be called on any thread at any time.
                unsafe { sys::mi_collect(true) }
            }
        }
    };
    thread::Builder::new().name("allocator".into()).spawn(hand_back).map(drop)
}

/// Notes that a large query is running, so that the memory it frees is kept for the next one.
pub fn keep_freed_memory() {
    ROUNDS_TO_SKIP.store(KEPT_ROUNDS, Relaxed);
}

/// Whether the freed memory may stay, which is all that is `resident` but not `held`. It may be of no use to the next
/// queries, so they must have room beside it.
fn may_keep(resident: usize, held: usize, Limits { memory, query_memory, .. }: Limits) -> bool {
    resident.saturating_sub(held) <= query_memory && memory.saturating_sub(resident) / 2 >= query_memory
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_more_than_a_querys_memory_is_kept_and_only_with_room_for_two_more() {
        let limits = Limits { memory: 800, query_memory: 100, spill_size: 0 };
        let keeps = |(resident, held)| may_keep(resident, held, limits);
        assert_eq!([(150, 50), (600, 500), (50, 80)].map(keeps), [true; 3]);
        assert_eq!([(151, 50), (601, 590), (900, 900)].map(keeps), [false; 3]);
    }
}
