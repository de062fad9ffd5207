//! The lock table: who holds what, who waits for whom, and whether that is a deadlock.
//!
//! Requests are granted in the order that they came, so a stream of readers cannot starve a writer. If that order alone
//! closes a cycle of waits, it is given up for the waiters concerned.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::Key;
use crate::catalog::RelationId;
use crate::sql::{LockMode, RowLockMode};
use crate::storage::IndexedSnapshot;
use crate::txn::row_ids::RowIds;
use foldhash::HashMap;

/// A transaction that has asked for a lock.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner {
    pub number: u64,
    pub process_id: i32,
}

pub enum Request {
    Object(Key, LockMode),
    Rows(RelationId, RowLockMode, RowIds),
    /// Holds nothing, and is granted once a transaction's uncommitted rows in a table are no longer these.
    ClaimEnd(RelationId, Owner, Arc<IndexedSnapshot>),
}

pub struct Waiter {
    pub owner: Owner,
    /// The transactions that cannot go on until this one has ended.
    pub callers: Arc<[Owner]>,
    pub request: Request,
    pub wake: oneshot::Sender<()>,
    /// Whether it need not let earlier waiters go first.
    pub skips_queue: bool,
}

#[derive(Default)]
pub struct LockTable {
    objects: HashMap<Key, Vec<(Owner, LockMode)>>,
    rows: HashMap<RelationId, HashMap<(Owner, RowLockMode), RowIds>>,
    /// Each transaction's uncommitted rows in a table that has a unique index. They stand for locks on their keys.
    pub claims: HashMap<RelationId, HashMap<Owner, Arc<IndexedSnapshot>>>,
    /// The claims that are being compared with the others. Whoever waits for an earlier claim goes on waiting meanwhile.
    pub tentative_claims: HashMap<Owner, (RelationId, Arc<IndexedSnapshot>)>,
    /// What each transaction was granted, oldest first.
    granted: HashMap<Owner, Vec<Request>>,
    pub waiters: Vec<Waiter>,
    /// How many tables plain readers must wait for.
    pub closed_tables: usize,
}

impl Request {
    fn conflicts_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Object(key, mode), Self::Object(other_key, other_mode)) => {
                key == other_key && mode.conflicts_with(*other_mode)
            }
            (Self::Rows(table, mode, ids), Self::Rows(other_table, other_mode, other_ids)) => {
                table == other_table && rows_conflict(*mode, *other_mode) && ids.overlaps(other_ids)
            }
            _ => false,
        }
    }

    fn closes_table(&self) -> bool {
        matches!(self, Self::Object(Key::Readers(_), LockMode::AccessExclusive))
    }
}

fn rows_conflict(one: RowLockMode, other: RowLockMode) -> bool {
    one.max(other) == RowLockMode::Update
}

impl LockTable {
    /// Takes out of a request what its owner holds already, and says whether anything is left.
    pub fn narrow(&self, owner: Owner, request: &mut Request) -> bool {
        match request {
            Request::Object(key, mode) => self.objects.get(key).is_none_or(|held| !held.contains(&(owner, *mode))),
            Request::Rows(table, mode, ids) => {
                for ((holder, held), own) in self.rows.get(table).into_iter().flatten() {
                    if *holder == owner && held >= mode {
                        ids.remove(own);
                    }
                }
                !ids.is_empty()
            }
            Request::ClaimEnd(..) => true,
        }
    }

    /// The other transactions whose locks are in the way of a request.
    fn holders(&self, owner: Owner, request: &Request) -> Vec<Owner> {
        let mut holders: Vec<Owner> = match request {
            Request::Object(key, mode) => {
                let held = self.objects.get(key).into_iter().flatten();
                held.filter(|(_, held)| held.conflicts_with(*mode)).map(|(holder, _)| *holder).collect()
            }
            Request::Rows(table, mode, ids) => {
                let overlapping = self.conflicting_rows(*table, *mode).filter(|(_, held)| held.overlaps(ids));
                overlapping.map(|(holder, _)| holder).collect()
            }
            Request::ClaimEnd(table, holder, rows) => {
                let claim = self.claims_on(*table).find(|(owner, claim)| owner == holder && Arc::ptr_eq(claim, rows));
                claim.map(|_| *holder).into_iter().collect()
            }
        };
        holders.retain(|holder| *holder != owner);
        holders
    }

    /// The claims on a table's keys, the tentative ones last.
    pub fn claims_on(&self, table: RelationId) -> impl Iterator<Item = (Owner, &Arc<IndexedSnapshot>)> {
        let tentative = self.tentative_claims.iter().filter(move |(_, (id, _))| *id == table);
        let tentative = tentative.map(|(owner, (_, rows))| (owner, rows));
        self.claims.get(&table).into_iter().flatten().chain(tentative).map(|(owner, rows)| (*owner, rows))
    }

    /// Each holder of a lock, with a transaction that waits for it.
    pub fn waits(&self) -> impl Iterator<Item = (Owner, Owner)> {
        self.waiters.iter().flat_map(|waiter| {
            self.holders(waiter.owner, &waiter.request).into_iter().map(|holder| (holder, waiter.owner))
        })
    }

    /// The locked rows of a table that cannot also be locked in this mode, with their holders.
    pub fn conflicting_rows(&self, table: RelationId, mode: RowLockMode) -> impl Iterator<Item = (Owner, &RowIds)> {
        let held = self.rows.get(&table).into_iter().flatten();
        held.filter(move |((_, held), _)| rows_conflict(*held, mode)).map(|((holder, _), ids)| (*holder, ids))
    }

    /// Whether a new request can be granted without a wait.
    pub fn is_free(&self, owner: Owner, request: &Request) -> bool {
        self.holders(owner, request).is_empty()
            && self.queued_before(self.waiters.len(), owner, request).next().is_none()
    }

    /// The waiters before `position` that go first. One that waits for the asker's own locks does not.
    fn queued_before<'a>(&'a self, position: usize, owner: Owner, request: &'a Request) -> impl Iterator<Item = Owner> {
        let rivals = self.waiters[..position].iter().filter(|earlier| earlier.request.conflicts_with(request));
        rivals.filter(move |earlier| !self.holders(earlier.owner, &earlier.request).contains(&owner)).map(|it| it.owner)
    }

    fn blockers(&self, position: usize, minds_queue: bool) -> Vec<Owner> {
        let Waiter { owner, request, skips_queue, .. } = &self.waiters[position];
        let mut blockers = self.holders(*owner, request);
        if minds_queue && !skips_queue {
            blockers.extend(self.queued_before(position, *owner, request));
        }
        blockers
    }

    /// Adds a waiter, unless its wait could never end. It returns false for such a deadlock.
    pub fn enqueue(&mut self, waiter: Waiter) -> bool {
        self.waiters.push(waiter);
        if self.cycle_through_last(false).is_some() {
            self.waiters.pop();
            return false;
        }
        if let Some(involved) = self.cycle_through_last(true) {
            involved.into_iter().for_each(|position| self.waiters[position].skips_queue = true);
            self.grant_waiters();
        }
        true
    }

    /// If the newest waiter waits for itself, the positions of all the waiters that it waits for, however indirectly.
    fn cycle_through_last(&self, minds_queue: bool) -> Option<HashSet<usize>> {
        let last = self.waiters.len().checked_sub(1)?;
        let mut reached = HashSet::new();
        let mut next = vec![last];
        while let Some(position) = next.pop() {
            let blockers = self.blockers(position, minds_queue);
            let is_blocker =
                |waiter: &Waiter| blockers.iter().any(|it| waiter.owner == *it || waiter.callers.contains(it));
            let waiting = self.waiters.iter().enumerate().filter(|(_, waiter)| is_blocker(waiter));
            next.extend(waiting.map(|(position, _)| position).filter(|position| reached.insert(*position)));
        }
        reached.contains(&last).then_some(reached)
    }

    pub fn grant(&mut self, owner: Owner, request: Request) {
        match &request {
            Request::Object(key, mode) => self.objects.entry(key.clone()).or_default().push((owner, *mode)),
            Request::Rows(table, mode, ids) => {
                self.rows.entry(*table).or_default().entry((owner, *mode)).or_default().add(ids);
            }
            Request::ClaimEnd(..) => return,
        }
        self.closed_tables += usize::from(request.closes_table());
        self.granted.entry(owner).or_default().push(request);
    }

    pub fn grant_waiters(&mut self) {
        let mut position = 0;
        while position < self.waiters.len() {
            let Waiter { owner, request, skips_queue, .. } = &self.waiters[position];
            let is_next = || *skips_queue || self.queued_before(position, *owner, request).next().is_none();
            if self.holders(*owner, request).is_empty() && is_next() {
                let Waiter { owner, request, wake, .. } = self.waiters.remove(position);
                self.grant(owner, request);
                // A waiter that has just given up still owns the lock, until its transaction ends.
                let _ = wake.send(());
            } else {
                position += 1;
            }
        }
    }

    /// How many grants a transaction has had.
    pub fn count(&self, owner: Owner) -> usize {
        self.granted.get(&owner).map_or(0, Vec::len)
    }

    /// Releases all but the first `kept` of a transaction's grants.
    pub fn release(&mut self, owner: Owner, kept: usize) {
        let mut granted = self.granted.remove(&owner).unwrap_or_default();
        for request in granted.drain(kept.min(granted.len())..) {
            self.closed_tables -= usize::from(request.closes_table());
            match request {
                Request::Object(key, mode) => {
                    let held = self.objects.entry(key.clone()).or_default();
                    held.retain(|lock| *lock != (owner, mode));
                    if held.is_empty() {
                        self.objects.remove(&key);
                    }
                }
                Request::Rows(table, mode, ids) => {
                    let Some(held) = self.rows.get_mut(&table) else { continue };
                    if kept == 0 {
                        held.remove(&(owner, mode));
                    } else if let Some(own) = held.get_mut(&(owner, mode)) {
                        own.remove(&ids);
                    }
                    held.retain(|_, ids| !ids.is_empty());
                    if held.is_empty() {
                        self.rows.remove(&table);
                    }
                }
                Request::ClaimEnd(..) => {}
            }
        }
        if !granted.is_empty() {
            self.granted.insert(owner, granted);
        }
    }

    pub fn drop_claims(&mut self, owner: Owner) {
        self.tentative_claims.remove(&owner);
        self.claims.retain(|_, claims| {
            claims.remove(&owner);
            !claims.is_empty()
        });
    }
}
