//! Whether a connection has lately asked only for a few rows at a time from an index.
//!
//! `protocol` serves such connections on a few threads of their own. Any other work must first leave those.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::Poll;

use crate::work;

/// So many quick statements in a row earn a connection its place.
const STREAK: u32 = 32;

#[derive(Default)]
pub struct Lane {
    streak: AtomicU32,
    is_fast: AtomicBool,
}

impl Lane {
    pub(super) fn note_quick_statement(&self) {
        self.streak.store(STREAK.min(self.streak.load(Relaxed) + 1), Relaxed);
    }

    /// A lookup at a source is quick too, but waits for a socket of the main runtime and so earns no place.
    pub(super) fn note_remote_lookup(&self) {
        self.streak.store(1, Relaxed);
    }

    /// Whether its last statement was quick.
    pub fn was_quick(&self) -> bool {
        self.streak.load(Relaxed) > 0
    }

    /// Returns once the connection is on a thread where its work holds up no other.
    pub async fn leave(&self) {
        self.streak.store(0, Relaxed);
        // Whoever moves the connection polls it again, so no wake is needed.
        std::future::poll_fn(|_| if self.is_fast() { Poll::Pending } else { Poll::Ready(()) }).await
    }

    /// As [`Self::leave`], for work that may compute for long.
    pub async fn offload(&self) {
        self.leave().await;
        work::offload().await;
    }

    /// Where the connection is.
    pub fn is_fast(&self) -> bool {
        self.is_fast.load(Relaxed)
    }

    /// If it belongs elsewhere, notes that it is moved there, which the caller must do.
    pub fn changes(&self) -> bool {
        let belongs = self.streak.load(Relaxed) == STREAK;
        self.is_fast.swap(belongs, Relaxed) != belongs
    }
}
