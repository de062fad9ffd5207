//! The transactions that have been read from a log and are not yet in the cached tables.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::dirty::MAX_WEIGHT;
use super::{Changes, Scope};
use crate::catalog::{LogPosition, Subscription};

/// Past this many transactions, the older ones are kept as one.
const MAX_COMMITS: usize = 16_384;

pub struct Inbox {
    /// Where each table's own position was at the start. It has the transactions up to there.
    starts: Vec<u64>,
    pending: Mutex<Pending>,
    reached: watch::Sender<LogPosition>,
    /// Fires when a transaction has come.
    pub arrived: Notify,
    /// Asks the reader to find out now how far the log has come.
    pub hurry: Notify,
    acknowledged: AtomicU64,
}

#[derive(Default)]
struct Pending {
    commits: VecDeque<Commit>,
    weight: usize,
}

pub struct Commit {
    pub mark: Mark,
    pub changes: Changes,
}

/// A transaction, as far as it takes to tell whether a snapshot sees it.
#[derive(Clone, Copy)]
pub struct Mark {
    /// How far the log had been read before it.
    pub start: LogPosition,
    pub end: u64,
    /// The source's number for it, if snapshots go by that.
    pub id: u32,
    /// Whether the source makes it visible in the order of the log.
    pub is_ordered: bool,
    pub received: Instant,
}

impl Inbox {
    /// Starts at the least position of some tables.
    pub fn new(tables: &[Subscription]) -> Self {
        let least = tables.iter().map(|table| table.position).min_by_key(|position| position.number);
        Self {
            starts: tables.iter().map(|table| table.position.number).collect(),
            pending: Mutex::default(),
            reached: watch::Sender::new(least.unwrap_or_default()),
            arrived: Notify::new(),
            hurry: Notify::new(),
            acknowledged: 0.into(),
        }
    }

    /// How far the log has been read, which is never within a transaction.
    pub fn reached(&self) -> LogPosition {
        *self.reached.borrow()
    }

    pub async fn has_reached(&self, position: u64) {
        // The sender lives as long as this does.
        let _ = self.reached.subscribe().wait_for(|reached| reached.number >= position).await;
    }

    pub(in crate::source) fn reach(&self, position: LogPosition) {
        if position.number >= self.reached().number {
            self.reached.send_replace(position);
        }
    }

    pub(in crate::source) fn push(&self, mut changes: Changes, end: LogPosition, id: u32, is_ordered: bool) {
        changes.retain(|table, _| self.starts[*table] < end.number);
        if !changes.is_empty() {
            let mark = Mark { start: self.reached(), end: end.number, id, is_ordered, received: Instant::now() };
            self.pending.lock().push(Commit { mark, changes });
            self.arrived.notify_one();
        }
        self.reach(end);
    }

    /// Takes the transactions that begin before a position. It also returns how far the log is known without the rest.
    pub fn take(&self, before: u64) -> (Vec<Commit>, LogPosition) {
        let (reached, mut pending) = (self.reached(), self.pending.lock());
        let count = pending.commits.partition_point(|commit| commit.mark.start.number < before);
        let taken = pending.commits.drain(..count).collect();
        pending.weigh();
        (taken, pending.commits.front().map_or(reached, |next| next.mark.start))
    }

    /// Puts back transactions that were taken, and that must be applied again.
    pub fn put_back(&self, commits: Vec<Commit>) {
        let mut pending = self.pending.lock();
        commits.into_iter().rev().for_each(|commit| pending.commits.push_front(commit));
        pending.weigh();
    }

    /// When the oldest transaction that waits was received.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.pending.lock().commits.front().map(|commit| commit.mark.received)
    }

    /// Whether a transaction that waits has emptied or redefined one of these tables.
    pub fn replaces_any(&self, tables: &[usize]) -> bool {
        let replaces = |commit: &Commit| {
            tables.iter().filter_map(|table| commit.changes.get(table)).any(|dirty| dirty.scope >= Scope::All)
        };
        self.pending.lock().commits.iter().any(replaces)
    }

    /// Lets the source forget its log up to a position, which must be on disk.
    pub fn acknowledge(&self, position: u64) {
        self.acknowledged.fetch_max(position, Ordering::SeqCst);
    }

    pub(in crate::source) fn acknowledged(&self) -> u64 {
        self.acknowledged.load(Ordering::SeqCst)
    }
}

impl Pending {
    fn push(&mut self, commit: Commit) {
        self.weight += commit.weight();
        self.commits.push_back(commit);
        let is_heavy = self.weight > MAX_WEIGHT + self.commits.front().map_or(0, Commit::weight);
        if self.commits.len() > MAX_COMMITS || is_heavy {
            let mut older = self.commits.drain(..if is_heavy { self.commits.len() } else { MAX_COMMITS / 2 });
            let merged = older.by_ref().reduce(Commit::followed_by);
            drop(older);
            merged.into_iter().for_each(|merged| self.commits.push_front(merged));
            self.weigh();
        }
    }

    fn weigh(&mut self) {
        self.weight = self.commits.iter().map(Commit::weight).sum();
    }
}

impl Commit {
    fn weight(&self) -> usize {
        self.changes.values().map(super::Dirty::weight).sum()
    }

    fn followed_by(mut self, next: Self) -> Self {
        next.changes.iter().for_each(|(table, dirty)| self.changes.entry(*table).or_default().absorb(dirty));
        let Mark { start, received, is_ordered, .. } = self.mark;
        Self { mark: Mark { start, received, is_ordered: is_ordered && next.mark.is_ordered, ..next.mark }, ..self }
    }
}
