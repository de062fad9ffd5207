//! One round: all the tables of a feed move to one snapshot of their source, in one transaction.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::block_in_place;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::apply::{Applied, Moment};
use super::requests::Served;
use super::session::{Session, TICK};
use crate::cache::control_row::ControlRow;
use crate::cache::runner::{Job, cancelled, put_load};
use crate::catalog::{Counts, LoadType, LogPosition, VersionMetadata};
use crate::error::{Error, Result, SqlState};
use crate::source::Snapshots;
use crate::source::changes::{Changes, Commit, Dirty, Horizon, Scope};
use crate::storage::Version;
use crate::txn::Transaction;
use crate::types::now;
use crate::work;

/// How long the reader is given to come by itself, before it is hurried again and the source is made to flush.
const FIRST_WAIT: Duration = Duration::from_millis(4);
const MAX_WAIT: Duration = Duration::from_millis(100);

impl Session<'_> {
    /// Returns false if a new session is needed.
    pub async fn round(&mut self) -> Result<bool> {
        let caches = self.follower.caches.clone();
        let (txn, jobs) = self.lock_members().await?;
        let is_same = |(job, member): (&Job, &super::follower::Member)| {
            job.rows.versions.last().and_then(|version| version.metadata.subscription.as_ref()) == Some(&member.saved)
        };
        if !jobs.iter().zip(&self.members).all(is_same) {
            return Ok(false);
        }
        let cancel = CancellationToken::new();
        jobs.iter().for_each(|job| job.table.status.lock().scheduled = cancel.clone());
        let account = caches.engine.account(&jobs[0].definition.relation.owner);
        work::background(account, &cancel, Box::pin(self.advance(txn, jobs))).await.ok_or_else(cancelled)?
    }

    /// It holds no lock while it waits for another, so no client's transaction can deadlock with it.
    async fn lock_members(&self) -> Result<(Transaction, Vec<Job>)> {
        let caches = &self.follower.caches;
        'again: loop {
            let (mut txn, mut jobs) = (caches.database.transaction(0), Vec::new());
            txn.lock_timeout = Some(Duration::ZERO);
            for member in &self.members {
                match caches.lock(&mut txn, member.id, LoadType::Incremental).await {
                    Err(error) if *error.state() == SqlState::LOCK_NOT_AVAILABLE => {
                        drop((txn, jobs));
                        caches.database.transaction(0).lock_cache(member.id).await?;
                        continue 'again;
                    }
                    job => jobs.push(job?),
                }
            }
            txn.lock_timeout = None;
            txn.release_snapshot();
            return Ok((txn, jobs));
        }
    }

    async fn advance(&mut self, mut txn: Transaction, jobs: Vec<Job>) -> Result<bool> {
        let caches = self.follower.caches.clone();
        let moment = Moment { snapshots: Arc::<Snapshots>::default(), read_at: now() };
        let source = moment.snapshots.of(&self.server);
        let horizon = self.log.horizon(&source, &self.subscriptions).await?;
        // The log has been reset, and its reader may not know yet.
        if horizon.end < std::mem::replace(&mut self.last_end, horizon.end) {
            self.redefine_all();
            return Ok(false);
        }
        // A snapshot holds back the source's own clean-up, so none is kept while a long backlog is read.
        if timeout(self.patience, self.read_up_to(horizon.end)).await.ok().transpose()?.is_none() {
            drop((txn, jobs, source, moment));
            self.patience *= 2;
            return self.read_up_to(horizon.end).await.map(|()| true);
        }
        self.patience = TICK;
        let (mut changes, unseen, position) = self.take_changes(&horizon);
        if !self.check_definitions(&horizon, &mut changes) {
            return Ok(false);
        }

        let mut applied = Vec::new();
        for job in &jobs {
            let Some(at) = self.followed.iter().position(|id| *id == job.table.id) else {
                applied.push(None);
                continue;
            };
            let mut dirty = changes.remove(&at).unwrap_or_default();
            self.settle_doubt(job, at, &mut dirty);
            let repairs =
                self.follower.requests.iter().filter(|it| it.table == job.table.id).filter_map(|it| it.repair.as_ref());
            match caches.apply(job, &self.subscriptions[at], dirty, repairs.collect(), &moment).await {
                Ok(outcome) => applied.push(outcome),
                Err(error) => return self.follower.strike(job.table.id, error).map(|()| false),
            }
        }
        let was_read =
            |at: &usize| jobs.iter().zip(&applied).any(|(job, it)| job.table.id == self.followed[*at] && it.is_some());
        let read: Vec<usize> = (0..self.followed.len()).filter(was_read).collect();
        if !read.is_empty() {
            let tables: Vec<_> = read.iter().map(|at| self.subscriptions[*at].clone()).collect();
            self.read_up_to(self.log.confirm(&source, &tables).await?).await?;
            if self.inbox.replaces_any(&read) {
                return Err(Error::stale_snapshot());
            }
        }

        for subscription in self.subscriptions.iter_mut().filter(|it| it.position.number <= position.number) {
            subscription.position = position;
        }
        let counts = self.put(&mut txn, jobs, applied, &moment).await?;
        txn.commit().await?;
        self.inbox.put_back(unseen);
        self.conclude(&counts, &moment);
        Ok(true)
    }

    /// Waits until the log has been read up to a position.
    async fn read_up_to(&self, position: u64) -> Result<()> {
        let mut wait = FIRST_WAIT;
        while self.inbox.reached().number < position {
            self.inbox.hurry.notify_one();
            if timeout(wait, self.inbox.has_reached(position)).await.is_err() && wait == FIRST_WAIT {
                self.log.flush().await?;
            }
            wait = MAX_WAIT.min(wait * 2);
        }
        Ok(())
    }

    /// What may differ between the tables and a snapshot, the transactions that must be applied again to a later one, and
    /// the position before those.
    fn take_changes(&self, horizon: &Horizon) -> (Changes, Vec<Commit>, LogPosition) {
        let (commits, reached) = self.inbox.take(horizon.end);
        let mut changes = Changes::new();
        for (table, dirty) in commits.iter().flat_map(|commit| &commit.changes) {
            changes.entry(*table).or_default().absorb(dirty);
        }
        let seen = (horizon.sees)(&Vec::from_iter(commits.iter().map(|commit| commit.mark)));
        let unseen: Vec<Commit> =
            commits.into_iter().zip(seen).filter(|(_, is_seen)| !is_seen).map(|(commit, _)| commit).collect();
        let position = unseen.first().map_or(reached, |first| first.mark.start);
        (changes, unseen, position)
    }

    /// Adds what the log does not tell. It returns false if a table must be subscribed to again.
    fn check_definitions(&mut self, horizon: &Horizon, changes: &mut Changes) -> bool {
        let mut are_same = true;
        for (at, now) in horizon.signatures.iter().enumerate() {
            let (id, dirty) = (self.followed[at], changes.entry(at).or_default());
            if self.is_redefined(id) || self.subscriptions[at].signature.contents != now.contents {
                dirty.widen(Scope::All);
            }
            if dirty.scope == Scope::Redefined || self.subscriptions[at].signature.definition != now.definition {
                self.follower.troubles.entry(id).or_default().is_redefined = true;
                are_same = false;
            }
            self.subscriptions[at].signature = now.clone();
        }
        are_same
    }

    /// See [`Scope::Doubtful`].
    fn settle_doubt(&mut self, job: &Job, at: usize, dirty: &mut Dirty) {
        let is_asked = || self.follower.requests.iter().any(|request| request.table == job.table.id);
        let is_cheap = |version: &Version| self.follower.caches.affordable_at(&version.metadata) <= now();
        let is_doubted = self.subscriptions[at].is_doubted || dirty.scope == Scope::Doubtful;
        if is_doubted && (is_asked() || job.rows.versions.last().is_some_and(is_cheap)) {
            dirty.widen(Scope::Compare);
        }
        self.subscriptions[at].is_doubted = is_doubted && dirty.scope < Scope::Compare;
    }

    /// Makes the round's outcome the transaction's, and returns each member's counts.
    async fn put(
        &mut self,
        txn: &mut Transaction,
        jobs: Vec<Job>,
        applied: Vec<Option<Applied>>,
        moment: &Moment,
    ) -> Result<Vec<Counts>> {
        let (caches, saves_all) = (&self.follower.caches, self.saved_at.elapsed() >= TICK);
        let mut counts = Vec::new();
        for ((job, applied), member) in jobs.into_iter().zip(applied).zip(&mut self.members) {
            let at = self.followed.iter().position(|id| *id == member.id);
            match at {
                Some(at) if saves_all || applied.is_some() => member.saved = self.subscriptions[at].clone(),
                Some(_) => {}
                // The others move on without it.
                None => member.saved.origin.clear(),
            }
            let subscription = Some(member.saved.clone());
            counts.push(applied.as_ref().map(|it| it.loaded.counts).unwrap_or_default());
            let Some(Applied { mut loaded, rows, began }) = applied else {
                let mut versions = job.rows.versions.clone();
                if let Some(version) = versions.last_mut() {
                    let read_at = if at.is_some() { moment.read_at } else { version.metadata.read_at };
                    version.metadata = Arc::new(VersionMetadata {
                        read_at,
                        subscription,
                        ..VersionMetadata::clone(&version.metadata)
                    });
                }
                txn.put_cache(member.id, job.definition.with_versions(versions), None);
                continue;
            };
            loaded.metadata.subscription = subscription;
            let mut row = None;
            if loaded.load_type != LoadType::Incremental {
                let open =
                    || ControlRow::open(caches, &job.table, &job.definition, self.server.name(), loaded.load_type);
                let mut opened = block_in_place(open)?;
                opened.started = began;
                opened.finish_reading(loaded.load_type, loaded.counts);
                row = Some(Arc::new(opened));
            }
            put_load(txn, job, row.as_ref(), loaded, rows).await?;
        }
        if saves_all {
            self.saved_at = Instant::now();
        }
        Ok(counts)
    }

    /// Tells all who wait that the round is committed.
    fn conclude(&mut self, counts: &[Counts], moment: &Moment) {
        let caches = &self.follower.caches;
        self.follower.feed.shared.lock().failure = None;
        for (member, counts) in self.members.iter().zip(counts).filter(|(member, _)| self.followed.contains(&member.id))
        {
            self.follower.troubles.remove(&member.id);
            let table = caches.table(member.id);
            table.status.lock().last_error = None;
            if *counts != Counts::default() {
                table.changed.notify_one();
                caches.wake_readers(member.id);
            }
            for request in self.follower.requests.extract_if(.., |request| request.table == member.id) {
                let rows = caches.database.state().with_rows_of([member.id]);
                let _ = request.reply.send(Ok(Served {
                    snapshots: moment.snapshots.clone(),
                    state: Arc::new(rows),
                    counts: *counts,
                }));
            }
        }
    }
}
