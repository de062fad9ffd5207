//! What running work may use, and the ways to stop it.
//!
//! Each connection, load and job runs in a [`scope`] with an [`Account`], and each of its statements has a [`Meter`].
//! The allocator adds every allocation to the meter that is current on its thread, so no operator has to count its
//! own memory. An allocation cannot be refused, though. So loops call [`check`], and code that is about to allocate a
//! known size calls [`require`]. Both fail once the statement is cancelled, out of time or over its memory.
//!
//! Work that may take long first calls [`offload`], and from then on holds up no thread that serves sockets.

mod account;
pub mod freed;
mod machine;
mod meter;
mod pool;
mod scope;
mod spill;
mod stack;
mod weak_map;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

pub use account::{Account, Interrupt, Limits, Resources, tick};
pub use machine::{allow_more_open_files, free_disk, machine_memory, resident_memory};
pub use meter::{
    Meter, account, allocated, begin_statement, check, check_held, check_interrupt, count, held, held_by_process,
    note_row_width, require, unmetered,
};
pub use scope::{
    background, offload, poll_connection, runtime_builder, scope, spawn, spawn_connection, stop_offloading, yield_now,
};
pub use spill::{SpillFile, Writer as SpillWriter};
pub use weak_map::WeakMap;

use crate::error::{Error, Result};

/// Runs code that has no way to return an error, in which [`check_or_unwind`] may then be called.
pub fn catch_stop<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| match payload.downcast::<Error>() {
        Ok(error) => *error,
        Err(panic) => resume_unwind(panic),
    })
}

/// Passes the error of a check on to the nearest [`catch_stop`].
pub fn check_or_unwind<T>(outcome: Result<T>) -> T {
    outcome.unwrap_or_else(|error| resume_unwind(Box::new(error)))
}

/// As [`catch_stop`] for a future, and a panic is an error too. `what` names the work in that.
pub async fn catch_panic<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let bug = || crate::error!(INTERNAL_ERROR, "{what} panicked; see the server's log");
    futures::FutureExt::catch_unwind(AssertUnwindSafe(work))
        .await
        .unwrap_or_else(|payload| Err(bug().unless_unwound(payload)))
}
