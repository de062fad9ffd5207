//! The server's budgets, each user's share of them, and the account of one connection, load or job.
//!
//! One rule keeps every share fair: a user who is not an admin may hold no more than is left for the others.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use datafusion::common::human_readable_size;
use tokio::sync::Notify;

use super::{WeakMap, held_by_process};
use crate::error;
use crate::error::{Error, Result};

/// What a connection may hold besides its queries' rows: its messages, syntax trees and plans.
const PLANNING_BYTES: usize = 32 << 20;

/// What a connection may hold however full the server is, so that small statements are always answered.
const GUARANTEED_BYTES: usize = 4 << 20;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Milliseconds from [`START`] to the last [`tick`]. Reading the real clock for each row would cost too much.
static COARSE_CLOCK: AtomicU64 = AtomicU64::new(0);

/// Advances the clock by which busy work finds that its time is up.
pub fn tick() {
    COARSE_CLOCK.store(START.elapsed().as_millis() as u64, Relaxed);
}

/// All sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// The whole process.
    pub memory: usize,
    /// The joins, sorts and groups of one query.
    pub query_memory: usize,
    /// All spill files together.
    pub spill_size: usize,
}

#[derive(Debug)]
pub struct Resources {
    pub limits: Limits,
    pub(super) spill_folder: PathBuf,
    pub(super) spilled: AtomicUsize,
    shares: WeakMap<String, Share>,
}

/// The bytes that one user holds, over all their connections.
#[derive(Debug, Default)]
pub struct Share {
    pub user: String,
    memory: AtomicUsize,
    pub(super) spilled: AtomicUsize,
    pub temporary_tables: AtomicUsize,
}

#[derive(Debug)]
pub struct Account {
    pub resources: Arc<Resources>,
    pub share: Arc<Share>,
    /// An admin has no share to keep to.
    pub is_admin: bool,
    /// The sum of its meters.
    memory: AtomicUsize,
    /// An [`Interrupt`], or 0.
    interrupt: AtomicU8,
    interrupted: Notify,
    /// When the running statement's time is up, on the coarse clock.
    deadline: AtomicU64,
    /// Counts the batches that its queries have produced.
    progress: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    /// Stops the running statement.
    Cancel = 1,
    /// Stops all statements, for good.
    End = 2,
}

impl Resources {
    /// Empties the folder, since what a killed server spilled is of no use.
    pub fn new(limits: Limits, spill_folder: PathBuf) -> Result<Arc<Self>> {
        if spill_folder.exists() {
            std::fs::remove_dir_all(&spill_folder)?;
        }
        std::fs::create_dir_all(&spill_folder)?;
        Ok(Arc::new(Self { limits, spill_folder, spilled: 0.into(), shares: WeakMap::default() }))
    }

    pub fn account(self: &Arc<Self>, user: &str, is_admin: bool) -> Arc<Account> {
        let share = self.shares.find_or_add(user.into(), || Arc::new(Share { user: user.into(), ..Share::default() }));
        Arc::new(Account {
            resources: self.clone(),
            share,
            is_admin,
            memory: 0.into(),
            interrupt: 0.into(),
            interrupted: Notify::new(),
            deadline: u64::MAX.into(),
            progress: 0.into(),
        })
    }

    /// The bytes in all spill files.
    pub fn spilled(&self) -> usize {
        self.spilled.load(Relaxed)
    }

    /// Fails unless the process can take this many more bytes.
    pub fn require(&self, bytes: usize) -> Result<()> {
        if held_by_process().saturating_add(bytes) <= self.limits.memory {
            return Ok(());
        }
        Err(error!(OUT_OF_MEMORY, "the server is out of memory")
            .detail(format!("All its tables and statements together may hold {}.", size(self.limits.memory)))
            .hint("Try again later, or raise limits.memory in the config."))
    }
}

impl Account {
    pub fn interrupt(&self, interrupt: Interrupt) {
        self.interrupt.fetch_max(interrupt as u8, Relaxed);
        self.interrupted.notify_waiters();
    }

    /// Takes back a cancel, which is for one statement only.
    pub fn clear_cancel(&self) {
        if self.is_cancelled() {
            let _ = self.interrupt.compare_exchange(Interrupt::Cancel as u8, 0, Relaxed, Relaxed);
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.interrupt.load(Relaxed) == Interrupt::Cancel as u8
    }

    /// Completes once the running statement is cancelled.
    pub async fn cancelled(&self) {
        loop {
            let interrupted = self.interrupted.notified();
            if self.is_cancelled() {
                return;
            }
            interrupted.await;
        }
    }

    pub fn set_deadline(&self, deadline: Option<Instant>) {
        let millis = |deadline: Instant| deadline.saturating_duration_since(*START).as_millis() as u64;
        self.deadline.store(deadline.map_or(u64::MAX, millis), Relaxed);
    }

    pub fn note_progress(&self) {
        self.progress.fetch_add(1, Relaxed);
    }

    /// A number that grows for as long as its queries produce rows.
    pub fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_stopped(&self) -> bool {
        self.interrupt.load(Relaxed) != 0 || self.deadline.load(Relaxed) < COARSE_CLOCK.load(Relaxed)
    }

    /// The error for a statement of an account that [`Self::is_stopped`].
    pub(super) fn stop_error(&self) -> Error {
        match self.interrupt.load(Relaxed) {
            0 => error!(QUERY_CANCELED, "canceling statement due to statement timeout"),
            _ => error!(QUERY_CANCELED, "canceling statement due to user request"),
        }
    }

    /// `change` is in two's complement, so that it also subtracts.
    pub(super) fn add_memory(&self, change: usize) {
        self.memory.fetch_add(change, Relaxed);
        self.share.memory.fetch_add(change, Relaxed);
    }

    /// The most bytes that it may hold. An operator holds its input and its output at once, and its memory pool counts
    /// only one of them.
    pub fn ceiling(&self) -> usize {
        self.resources.limits.query_memory.saturating_mul(2).saturating_add(PLANNING_BYTES)
    }

    /// Fails unless it may hold this many more bytes.
    pub(super) fn require(&self, bytes: usize) -> Result<()> {
        let limits = self.resources.limits;
        let wanted = self.memory.load(Relaxed).saturating_add(bytes);
        let ceiling = self.ceiling();
        if wanted > ceiling {
            return Err(error!(OUT_OF_MEMORY, "the statement needs more memory than its limit allows")
                .detail(format!(
                    "A connection may hold {} in its statement, cursors, prepared statements and variables.",
                    size(ceiling)
                ))
                .hint("Narrow the statement, close some of those, or raise limits.query_memory in the config."));
        }
        if wanted <= if self.is_admin { PLANNING_BYTES } else { GUARANTEED_BYTES } {
            return Ok(());
        }
        self.resources.require(bytes)?;
        let left = limits.memory.saturating_sub(held_by_process().saturating_add(bytes));
        if !self.is_admin && self.share.memory.load(Relaxed).saturating_add(bytes) > left {
            let user = &self.share.user;
            return Err(error!(OUT_OF_MEMORY, "user \"{user}\" holds a full share of the server's memory")
                .detail("A user may hold no more than is left for the others.")
                .hint("Run fewer statements at once, or raise limits.memory in the config."));
        }
        Ok(())
    }
}

pub(super) fn size(bytes: usize) -> String {
    human_readable_size(bytes)
}
