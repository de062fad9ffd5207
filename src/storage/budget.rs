//! The memory that all cached tables share. Rows are charged when they are stored, and the charge
//! ends when the last snapshot that holds them is gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::human_readable_size;

use crate::error;
use crate::error::Result;

#[derive(Debug)]
pub struct Budget {
    limit: usize,
    used: AtomicUsize,
}

/// Bytes taken from a budget, and given back on drop.
#[derive(Debug)]
pub(super) struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

/// Whether a charge may pass the limit. Compaction's may, or a full budget could never be freed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Overdraft {
    Refused,
    Allowed,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    /// The size at which a segment is closed. A share of the budget bounds both the number of full
    /// segments and what compaction needs on top.
    pub(super) fn segment_bytes(&self) -> usize {
        (self.limit / 16).clamp(1 << 20, 1 << 30)
    }

    pub(super) fn charge(self: &Arc<Self>, bytes: usize, overdraft: Overdraft) -> Result<Charge> {
        let before = self.used.fetch_add(bytes, Ordering::Relaxed);
        let charge = Charge { budget: Arc::clone(self), bytes };
        if overdraft == Overdraft::Refused && before + bytes > self.limit {
            let limit = human_readable_size(self.limit);
            return Err(error!(
                OUT_OF_MEMORY,
                "the rows do not fit in the memory budget for cached tables and memory tables ({limit})"
            )
            .hint("Cache fewer rows or columns, drop another cached table, or raise limits.cache_memory."));
        }
        Ok(charge)
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
