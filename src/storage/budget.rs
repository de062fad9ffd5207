//! The memory that tables take. Rows are charged when they are stored, and the charge ends when the last snapshot that
//! holds them is gone.
//!
//! Each kind of table must fit in the limit together with the kinds that rank above it: memory tables, then cached
//! tables, then temporary ones. So no cache can stop a write, and no temporary table a write or a load.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::common::human_readable_size;

use crate::error::Result;
use crate::work::{self, Account};
use crate::{bail, error};

/// A smaller charge is never refused for the server's memory as a whole, so that small writes go on.
const SMALL_CHARGE: usize = 1 << 20;

/// Frees old rows that idle transactions keep alive, and says whether it did.
pub type Reclaim = Box<dyn Fn() -> bool + Send + Sync>;

/// The budget as one kind of table sees it.
pub struct Budget {
    shared: Arc<Shared>,
    kind: Kind,
}

struct Shared {
    limit: usize,
    /// By rank.
    used: [AtomicUsize; 3],
    reclaim: OnceLock<Reclaim>,
}

enum Kind {
    Memory,
    /// A memory table that is read at the start. It was acknowledged, so no limit keeps it out.
    Restored,
    Cached,
    Temporary(Option<Arc<Account>>),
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

impl std::fmt::Debug for Budget {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Budget of {} bytes", self.shared.limit)
    }
}

impl Budget {
    /// The budget of memory tables, from which the others are made.
    pub fn new(limit: usize) -> Arc<Self> {
        let shared = Arc::new(Shared { limit, used: Default::default(), reclaim: OnceLock::new() });
        Arc::new(Self { shared, kind: Kind::Memory })
    }

    pub fn for_restoring(&self) -> Arc<Self> {
        self.of(Kind::Restored)
    }

    pub fn for_caches(&self) -> Arc<Self> {
        self.of(Kind::Cached)
    }

    /// For a temporary table of the user whose statement is running.
    pub fn for_temporary(&self) -> Arc<Self> {
        self.of(Kind::Temporary(work::account()))
    }

    fn of(&self, kind: Kind) -> Arc<Self> {
        Arc::new(Self { shared: self.shared.clone(), kind })
    }

    /// Sets what is tried before a write or a load is refused.
    pub fn reclaim_with(&self, reclaim: Reclaim) {
        let _ = self.shared.reclaim.set(reclaim);
    }

    pub fn limit(&self) -> usize {
        self.shared.limit
    }

    /// The bytes of all kinds of table.
    pub fn used(&self) -> usize {
        self.shared.used.iter().map(|used| used.load(Ordering::Relaxed)).sum()
    }

    /// The size at which a segment is closed. A share of the budget bounds both the number of full
    /// segments and what compaction needs on top.
    pub(super) fn segment_bytes(&self) -> usize {
        (self.shared.limit / 16).clamp(1 << 20, 1 << 30)
    }

    pub(super) fn charge(self: &Arc<Self>, bytes: usize, overdraft: Overdraft) -> Result<Charge> {
        for counter in self.counters() {
            counter.fetch_add(bytes, Ordering::Relaxed);
        }
        let charge = Charge { budget: Arc::clone(self), bytes };
        // The rows now count here, and no longer for their statement.
        work::count(-bytes.cast_signed());
        if overdraft == Overdraft::Refused && !matches!(self.kind, Kind::Restored) {
            work::check_interrupt()?;
            let reclaim = self.shared.reclaim.get().filter(|_| !matches!(self.kind, Kind::Temporary(_)));
            while let Err(refusal) = self.check(bytes) {
                if !reclaim.is_some_and(|reclaim| reclaim()) {
                    return Err(refusal);
                }
            }
        }
        Ok(charge)
    }

    fn rank(&self) -> usize {
        match self.kind {
            Kind::Memory | Kind::Restored => 0,
            Kind::Cached => 1,
            Kind::Temporary(_) => 2,
        }
    }

    fn counters(&self) -> impl Iterator<Item = &AtomicUsize> {
        let user = if let Kind::Temporary(account) = &self.kind { account.as_ref() } else { None };
        user.map(|account| &account.share.temporary_tables).into_iter().chain([&self.shared.used[self.rank()]])
    }

    /// Fails if a charge of this size, which has been added already, is too much.
    fn check(&self, bytes: usize) -> Result<()> {
        let used: usize = self.shared.used[..=self.rank()].iter().map(|used| used.load(Ordering::Relaxed)).sum();
        let Some(left) = self.shared.limit.checked_sub(used) else {
            let limit = human_readable_size(self.shared.limit);
            return Err(error!(
                OUT_OF_MEMORY,
                "the rows do not fit in the memory budget for cached tables and memory tables ({limit})"
            )
            .hint("Cache fewer rows or columns, drop another cached table, or raise limits.cache_memory."));
        };
        if let Kind::Temporary(Some(account)) = &self.kind
            && !account.is_admin
            && account.share.temporary_tables.load(Ordering::Relaxed) > left
        {
            let user = &account.share.user;
            bail!(OUT_OF_MEMORY, "the temporary tables of user \"{user}\" hold a full share of limits.cache_memory");
        }
        match work::account() {
            Some(account) if bytes > SMALL_CHARGE || self.rank() > 0 => account.resources.require(0),
            _ => Ok(()),
        }
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        for counter in self.budget.counters() {
            counter.fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }
}
