//! When freed memory goes back to the system.
//!
//! mimalloc itself hands it back only in the course of later allocations, of which a quiet server makes few. So a thread
//! does it in rounds. Each other thread has a heap that only it can empty, and does so when it next has nothing to do.
//!
//! Memory that has gone back costs a page fault for each 4 KB when it is used again, which can be a third of a join's
//! time. So what a large query frees is kept a while for the next one. But near `limits.memory`, even a round's worth
//! would carry the process past that, so there it goes back as it is freed.

use std::cell::Cell;
use std::ffi::c_long;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;
use std::{io, thread};

use mimalloc::sys;

use super::{Limits, held, held_by_process, resident_memory};

const ROUND: Duration = Duration::from_millis(250);

/// A query is large once it has allocated this much. What it has reserved is no measure: each sort, however small,
/// sets 10 MB aside for merging.
const LARGE_BYTES: usize = 16 << 20;

/// The rounds for which a large query, or a lack of room, has its effect: ten seconds.
const LASTING_ROUNDS: u32 = 40;

/// mimalloc's own delay: an hour, so that the rounds decide.
const PURGE_DELAY_MILLIS: c_long = 3_600_000;

/// Under a smaller `query_memory`, a query that spills frees many times its memory within a round. So it always goes back
/// as it is freed.
const SMALL_QUERY_MEMORY: usize = 256 << 20;

static ROUNDS_TO_SKIP: AtomicU32 = AtomicU32::new(0);

/// The number of the last round, or 0 if that was skipped.
static LAST_ROUND: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The last round after which this thread has emptied its heap.
    static OWN_ROUND: Cell<u64> = const { Cell::new(0) };
}

/// Starts the rounds.
pub fn start(limits: Limits) -> io::Result<()> {
    // SAFETY: it sets a number, before any query runs.
    unsafe { sys::mi_option_set(sys::mi_option_arena_purge_mult, 1) };
    let rounds = move || {
        let mut short_until = 0;
        for round in 1.. {
            let is_prompt = round < short_until || limits.query_memory < SMALL_QUERY_MEMORY;
            // SAFETY: mimalloc's options are atomic.
            unsafe { sys::mi_option_set(sys::mi_option_purge_delay, if is_prompt { 0 } else { PURGE_DELAY_MILLIS }) };
            thread::sleep(ROUND);
            let resident = resident_memory();
            if resident.is_some_and(|resident| limits.memory.saturating_sub(resident) < limits.query_memory) {
                short_until = round + u64::from(LASTING_ROUNDS);
            }
            let may_stay = |resident| may_keep(resident, held_by_process(), limits);
            if count_down(&ROUNDS_TO_SKIP) && resident.is_some_and(may_stay) {
                LAST_ROUND.store(0, Relaxed);
            } else {
                hand_back();
                LAST_ROUND.store(round, Relaxed);
            }
        }
    };
    thread::Builder::new().name("allocator".into()).spawn(rounds).map(drop)
}

/// Keeps what the running query frees for the next one, if it has become large.
pub fn keep_if_large() {
    if held() >= LARGE_BYTES {
        ROUNDS_TO_SKIP.store(LASTING_ROUNDS, Relaxed);
    }
}

/// A thread calls it before it waits for work.
pub(super) fn follow_round() {
    let round = LAST_ROUND.load(Relaxed);
    if round > OWN_ROUND.get() {
        OWN_ROUND.set(round);
        hand_back();
    }
}

/// Hands back what is free in this thread's heap, and what is free in none.
fn hand_back() {
    // SAFETY: it may be called on any thread at any time.
    unsafe { sys::mi_collect(true) }
}

/// Takes one off, and returns whether there was one.
fn count_down(left: &AtomicU32) -> bool {
    left.update(Relaxed, Relaxed, |left| left.saturating_sub(1)) > 0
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
    fn just_so_many_rounds_are_skipped() {
        let left = AtomicU32::new(2);
        assert_eq!([(); 4].map(|()| count_down(&left)), [true, true, false, false]);
    }

    #[test]
    fn no_more_than_a_querys_memory_is_kept_and_only_with_room_for_two_more() {
        let limits = Limits { memory: 800, query_memory: 100, spill_size: 0 };
        let keeps = |(resident, held)| may_keep(resident, held, limits);
        assert_eq!([(150, 50), (600, 500), (50, 80)].map(keeps), [true; 3]);
        assert_eq!([(151, 50), (601, 590), (900, 900)].map(keeps), [false; 3]);
    }
}
