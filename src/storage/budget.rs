//! The memory that tables take. Rows are charged when they are stored, and the charge ends when the last snapshot that
//! holds them is gone.
//!
//! Each kind of table must fit in the limit together with the kinds that rank above it: memory tables, then cached
//! tables, then temporary ones. So no cache can stop a write, and no temporary table a write or a load.
//!
//! The large segments of durable tables count only while they are written. After that they have what the others leave,
//! and are [paged](super::paging) out when that is too little.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use datafusion::common::human_readable_size;

use super::paging::Pager;
use crate::error::Result;
use crate::work::{self, Account};
use crate::{bail, error};

/// A smaller charge is never refused for the server's memory as a whole, so that small writes go on.
const SMALL_CHARGE: usize = 1 << 20;

/// A smaller charge leaves the evicting to the background.
const EVICTING_CHARGE: usize = 64 << 10;

const TICK: Duration = Duration::from_millis(100);

/// Frees old rows that idle transactions keep alive, and says whether it did.
pub type Reclaim = Box<dyn Fn() -> bool + Send + Sync>;

/// The budget as one kind of table sees it.
pub struct Budget {
    shared: Arc<Shared>,
    kind: Kind,
    /// Whether the rows may go to the disk.
    is_durable: bool,
}

struct Shared {
    limit: usize,
    /// By rank.
    used: [AtomicUsize; 4],
    reclaim: OnceLock<Reclaim>,
    pager: Option<Arc<Pager>>,
}

#[derive(Clone)]
enum Kind {
    Memory,
    /// A memory table that is read at the start. It was acknowledged, so no limit keeps it out.
    Restored,
    Cached,
    Temporary(Option<Arc<Account>>),
    /// Rows that are being written into a segment which can leave memory. Only the server's memory limits them.
    Passing,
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
    /// The budget of memory tables, from which the others are made. All its rows stay in memory.
    pub fn new(limit: usize) -> Arc<Self> {
        Self::with_pager(limit, None)
    }

    /// As [`Self::new`], where the rows of [`Self::durable`] tables can be left in the files of a data folder.
    pub fn paged(limit: usize, data_folder: &Path) -> Result<Arc<Self>> {
        let pager = Pager::new(data_folder, limit)?;
        let budget = Self::with_pager(limit, Some(pager.clone()));
        let shared = Arc::downgrade(&budget.shared);
        let serve = move || {
            let mut has_failed = false;
            while let Some(shared) = shared.upgrade() {
                let outcome = pager.tick(|| shared.room());
                if let (Err(error), false) = (&outcome, has_failed) {
                    tracing::warn!("rows cannot be moved out of memory: {}", error.one_line());
                }
                has_failed = outcome.is_err();
                std::thread::sleep(TICK);
            }
        };
        std::thread::Builder::new().name("pager".into()).spawn(serve)?;
        Ok(budget)
    }

    fn with_pager(limit: usize, pager: Option<Arc<Pager>>) -> Arc<Self> {
        let shared = Arc::new(Shared { limit, used: Default::default(), reclaim: OnceLock::new(), pager });
        Arc::new(Self { shared, kind: Kind::Memory, is_durable: false })
    }

    /// The same budget for a table that is durable, or is not.
    pub fn durable(&self, is_durable: bool) -> Arc<Self> {
        Arc::new(Self { shared: self.shared.clone(), kind: self.kind.clone(), is_durable })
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
        Arc::new(Self { shared: self.shared.clone(), kind, is_durable: false })
    }

    /// Sets what is tried before a write or a load is refused.
    pub fn reclaim_with(&self, reclaim: Reclaim) {
        let _ = self.shared.reclaim.set(reclaim);
    }

    pub fn limit(&self) -> usize {
        self.shared.limit
    }

    /// The resident bytes of all kinds of table.
    pub fn used(&self) -> usize {
        self.shared.held() + self.shared.pager.as_ref().map_or(0, |pager| pager.resident())
    }

    pub(super) fn has_room(&self, bytes: usize) -> bool {
        self.used() + bytes <= self.shared.limit
    }

    pub(super) fn pager(&self) -> Option<&Arc<Pager>> {
        self.shared.pager.as_ref().filter(|_| self.is_durable)
    }

    /// Whether a segment of this size is one that can leave memory.
    pub(super) fn pages(&self, bytes: usize) -> bool {
        self.pager().is_some() && bytes >= (self.shared.limit / 1024).clamp(32 << 10, 1 << 20)
    }

    /// The size at which a segment is closed. A share of the budget bounds both the number of full
    /// segments and what compaction needs on top.
    pub(super) fn segment_bytes(&self) -> usize {
        (self.shared.limit / 16).clamp(1 << 20, 1 << 30)
    }

    /// For bytes of a segment that [`Self::pages`].
    pub(super) fn charge_passing(&self, bytes: usize, overdraft: Overdraft) -> Result<Charge> {
        let overdraft = if matches!(self.kind, Kind::Restored) { Overdraft::Allowed } else { overdraft };
        self.of(Kind::Passing).charge(bytes, overdraft)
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
        if let Some(pager) = self.shared.pager.as_ref().filter(|_| bytes >= EVICTING_CHARGE) {
            let shrunk = pager.shrink_to(|| self.shared.room());
            if overdraft == Overdraft::Refused && !matches!(self.kind, Kind::Restored) {
                shrunk?;
            }
        }
        Ok(charge)
    }

    fn rank(&self) -> usize {
        match self.kind {
            Kind::Memory | Kind::Restored => 0,
            Kind::Cached => 1,
            Kind::Temporary(_) => 2,
            Kind::Passing => 3,
        }
    }

    fn counters(&self) -> impl Iterator<Item = &AtomicUsize> {
        let user = if let Kind::Temporary(account) = &self.kind { account.as_ref() } else { None };
        user.map(|account| &account.share.temporary_tables).into_iter().chain([&self.shared.used[self.rank()]])
    }

    /// Fails if a charge of this size, which has been added already, is too much.
    fn check(&self, bytes: usize) -> Result<()> {
        let counted = if matches!(self.kind, Kind::Passing) { &[][..] } else { &self.shared.used[..=self.rank()] };
        let used: usize = counted.iter().map(|used| used.load(Ordering::Relaxed)).sum();
        let Some(left) = self.shared.limit.checked_sub(used) else {
            let limit = human_readable_size(self.shared.limit);
            let hint = match self.is_durable {
                true => "Drop tables that are not durable, use fewer partitions, or raise limits.cache_memory.",
                false => "Make the table durable, so that it need not stay in memory, or raise limits.cache_memory.",
            };
            return Err(error!(
                OUT_OF_MEMORY,
                "the rows do not fit in the memory budget for cached tables and memory tables ({limit})"
            )
            .hint(hint));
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

impl Shared {
    /// The bytes that cannot be paged out.
    fn held(&self) -> usize {
        self.used.iter().map(|used| used.load(Ordering::Relaxed)).sum()
    }

    fn room(&self) -> usize {
        self.limit.saturating_sub(self.held())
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
