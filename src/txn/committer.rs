//! The committer: what changes the database state, one group of commits at a time.
//!
//! It takes all the commits that are waiting as one group. It applies each to a copy of the state, logs them with one
//! flush, and only then publishes the copy. Commits that arrive meanwhile form the next group, so the slower the disk,
//! the more share a flush. That is one thread's job.
//!
//! Waking that thread and being woken by it take half as long as a quick flush. So a lone writer takes its turn itself,
//! on the thread that serves its socket. The committer watches meanwhile, and if a flush stalls, it wakes another of the
//! runtime's threads for the other sockets.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use tokio::task::block_in_place;

use super::locks::Locker;
use super::row_ids::RowIds;
use super::state::{NewServers, StoredTable};
use super::transaction::WriteSet;
use super::{CachedTable, Database, MemoryTable, PendingLoad, State};
use crate::catalog::{Change, RelationId};
use crate::error::{Error, Result};
use crate::storage::{Garbage, IndexedSnapshot, Snapshot, Staged, compact, is_small};
use crate::{bail, error, work};

/// Bounds how long the first commit of a group waits for the others to be applied.
const MAX_GROUP: usize = 256;

/// After so many commits that have met no other, the next runs on its own thread.
const LONE_COMMITS: u32 = 4;

/// After a slower commit, no writer takes its turn itself.
const QUICK_COMMIT: Duration = Duration::from_millis(2);

/// How often the committer looks for a stalled writer, and how many looks after the last commit it stops.
const WATCH_INTERVAL: Duration = Duration::from_millis(10);
const IDLE_LOOKS: u32 = 20;

pub struct Commit {
    /// It includes the changes to the definitions.
    pub staged: Staged,
    pub servers: NewServers,
    pub updates: Vec<(RelationId, Update)>,
    /// The tables that a serializable transaction read, each with the last commit that had changed it.
    pub reads: Vec<(RelationId, i64)>,
    pub loads: Vec<Arc<dyn PendingLoad>>,
    /// Released once the commit is visible, whether or not its client still waits.
    pub locks: Option<Locker>,
}

pub enum Update {
    Write {
        written: WriteSet,
        log_bytes: usize,
    },
    /// The result of compacting the rows `before`.
    Compacted {
        before: Arc<IndexedSnapshot>,
        after: IndexedSnapshot,
    },
    /// A checkpoint has freed this much.
    Checkpointed(usize),
    Cache(Arc<CachedTable>),
}

pub struct Request {
    commit: Commit,
    /// With what is left of the commit, which its own thread frees faster.
    reply: oneshot::Sender<(Result<Garbage>, Option<Commit>)>,
}

/// The right to change the state.
#[derive(Default)]
pub struct Turn {
    /// The commits since one has had to wait for another, or has been slow.
    lone_commits: u32,
    /// The runtime whose threads the committer is watching.
    watched: Option<runtime::Id>,
    idle_looks: u32,
}

impl Turn {
    fn is_open_to_writers(&self) -> bool {
        self.lone_commits >= LONE_COMMITS && Handle::try_current().is_ok_and(|own| Some(own.id()) == self.watched)
    }
}

impl Commit {
    fn only_writes_rows(&self) -> bool {
        let writes = self.updates.iter().all(|(_, update)| matches!(update, Update::Write { .. }));
        writes && !self.updates.is_empty() && self.loads.is_empty() && self.staged.record.changes.is_empty()
    }

    /// Whether it replaces no table as a whole.
    fn only_changes_rows(&self) -> bool {
        let changes = |update: &Update| matches!(update, Update::Write { written: WriteSet { base: Some(_), .. }, .. });
        self.only_writes_rows() && self.updates.iter().all(|(_, update)| changes(update))
    }

    pub fn new(staged: Staged) -> Self {
        let (servers, updates, reads, loads, locks) = Default::default();
        Self { staged, servers, updates, reads, loads, locks }
    }
}

impl Database {
    /// Returns once the commit is durable and visible, and the files that it left unused are gone.
    pub(super) async fn submit(&self, commit: Commit) -> Result<()> {
        let stopped = || error!(INTERNAL_ERROR, "the commit ran into a bug in linkwire, and its outcome is not known");
        let frees_space = commit.staged.frees_space();
        let (reply, outcome) = oneshot::channel();
        let request = Request { commit, reply };
        match self.turn.try_lock().filter(|turn| turn.is_open_to_writers() && request.commit.only_writes_rows()) {
            Some(mut turn) => work::unmetered(|| self.commit_in_turn(&mut turn, vec![request])),
            None => self.commits.send(request).map_err(|_| stopped())?,
        }
        let (garbage, rest) = outcome.await.map_err(|_| stopped())?;
        work::unmetered(|| drop(rest));
        let garbage = garbage?;
        if !garbage.is_empty() || frees_space {
            block_in_place(|| {
                drop(garbage);
                self.disk.refill_reserve();
            });
        }
        Ok(())
    }

    fn commit_in_turn(&self, turn: &mut Turn, group: Vec<Request>) {
        let began = Instant::now();
        // After a bug here the state may differ from the disk, and only a restart can make them agree.
        if catch_unwind(AssertUnwindSafe(|| self.commit_group(group))).is_err() {
            tracing::error!("the committer failed, so the server stops");
            std::process::exit(1);
        }
        turn.lone_commits = if began.elapsed() < QUICK_COMMIT { turn.lone_commits.saturating_add(1) } else { 0 };
        turn.idle_looks = 0;
    }

    fn commit_group(&self, requests: Vec<Request>) {
        let old = self.state();
        let mut next = State::clone(&old);
        let mut group = Vec::new();
        for request in requests {
            match work::catch_stop(|| self.applied(&next, &request.commit)).flatten() {
                Ok(state) => {
                    next = state;
                    group.push(request);
                }
                Err(error) => request.finish(Err(error)),
            }
        }
        if group.is_empty() {
            return;
        }
        let mut staged: Vec<_> = (old.number + 1..).zip(group.iter_mut().map(|it| &mut it.commit.staged)).collect();
        match self.disk.commit(&mut staged, &next.definitions) {
            Ok(garbage) => {
                self.publish(&old, next, &group);
                drop(old);
                group.into_iter().zip(garbage).for_each(|(request, garbage)| request.finish(Ok(garbage)));
            }
            // One commit that does not fit on the disk must not fail those that do.
            Err(_) if group.len() > 1 => group.into_iter().for_each(|request| self.commit_group(vec![request])),
            Err(error) => group.into_iter().for_each(|request| request.finish(Err(error.clone()))),
        }
    }

    /// The state after a commit, if that is valid on top of this one.
    fn applied(&self, state: &State, commit: &Commit) -> Result<State> {
        state.check_unchanged(&commit.reads)?;
        let changes = &commit.staged.record.changes;
        let mut next = State { number: state.number + 1, ..state.clone() };
        next.apply(changes, &commit.servers);
        // Two transactions may each have left the other's admin as the last.
        let changes_users = changes.iter().any(|change| matches!(change, Change::User(..)));
        if changes_users && !next.definitions.has_admin() && state.definitions.has_admin() {
            bail!(OBJECT_IN_USE, "no admin who can log in would be left");
        }
        for (id, update) in &commit.updates {
            // Loads and maintenance do not keep a table from being dropped.
            if !next.definitions.relations.contains_key(id) {
                return Err(dropped());
            }
            let table = self.updated(next.memory(*id), update, next.number)?;
            next.tables.insert_mut(*id, table);
        }
        Ok(next)
    }

    fn updated(&self, current: Option<&MemoryTable>, update: &Update, number: i64) -> Result<StoredTable> {
        let current = || current.ok_or_else(dropped);
        Ok(StoredTable::Memory(match update {
            Update::Cache(cache) => return Ok(StoredTable::Cached(cache.clone())),
            Update::Write { written: WriteSet { base: None, table, .. }, log_bytes } => {
                MemoryTable { changed_at: number, garbage_bytes: *log_bytes, ..table.clone() }
            }
            Update::Write { written, log_bytes } => {
                let current = current()?;
                let rows = written.rows_on(current, &self.budget)?;
                MemoryTable { changed_at: number, ..succeeded(current, rows, *log_bytes) }
            }
            Update::Compacted { before, after } => {
                let current = current()?;
                succeeded(current, Arc::new(current.rows.rebase(before, after, &self.budget)?), 0)
            }
            Update::Checkpointed(freed) => {
                let current = current()?;
                MemoryTable { garbage_bytes: current.garbage_bytes.saturating_sub(*freed), ..current.clone() }
            }
        }))
    }

    fn publish(&self, old: &State, mut next: State, group: &[Request]) {
        let mut changed = BTreeMap::<RelationId, RowIds>::new();
        for (id, update) in group.iter().flat_map(|request| &request.commit.updates) {
            match update {
                Update::Write { written, .. } => changed.entry(*id).or_default().add(&written.removed),
                Update::Compacted { .. } | Update::Checkpointed(_) | Update::Cache(_) => {}
            }
        }
        let mut to_maintain = Vec::new();
        for (id, removed) in changed {
            let Some(StoredTable::Memory(table)) = next.tables.get_mut(&id) else { continue };
            // Small segments are merged here, or a stream of small commits would outrun the background.
            while let Ok(Ok(Some(merged))) = work::catch_stop(|| compact(&table.rows, is_small, &self.budget)) {
                table.rows = Arc::new(merged);
            }
            if let Some(earlier) = old.memory(id).filter(|earlier| earlier.epoch == table.epoch && !removed.is_empty())
            {
                table.later_changes = Arc::default();
                earlier.later_changes.link(removed, table.later_changes.clone());
            }
            to_maintain.extend(table.needs_maintenance(&self.budget).then_some(id));
        }
        let next = Arc::new(next);
        self.state.store(next.clone());
        self.maintenance.request(to_maintain);
        for Commit { staged, loads, .. } in group.iter().map(|request| &request.commit) {
            if let Some(observer) = self.observer.get().filter(|_| !staged.record.changes.is_empty()) {
                observer(&next, &staged.record.changes);
            }
            loads.iter().for_each(|load| load.committed(&next));
        }
    }
}

impl Request {
    fn finish(mut self, outcome: Result<Garbage>) {
        // The locks go before the reply, so that the client's next transaction does not meet them.
        let locks = self.commit.locks.take();
        // And whoever waits for them is to find replaced rows freed.
        let rest = Some(self.commit).filter(|commit| outcome.is_ok() && commit.only_changes_rows());
        drop(locks);
        let _ = self.reply.send((outcome, rest));
    }
}

/// A table's next state, whose garbage has grown by a log entry and by the files of the segments that are gone.
fn succeeded(current: &MemoryTable, rows: Arc<IndexedSnapshot>, log_bytes: usize) -> MemoryTable {
    let kept = Snapshot::by_segment(&rows);
    let gone = current.rows.parts.iter().filter(|part| !is_small(part) && !kept.has(part));
    let garbage_bytes = current.garbage_bytes + log_bytes + gone.map(|part| part.segment.bytes()).sum::<usize>();
    MemoryTable { rows, garbage_bytes, ..current.clone() }
}

fn dropped() -> Error {
    error!(UNDEFINED_TABLE, "the table was dropped meanwhile")
}

pub fn start(database: Arc<Database>, requests: mpsc::Receiver<Request>) -> Result<()> {
    let runtime = Handle::current();
    let serve = move || {
        // The state that a commit replaces may hold the last reference to a server, whose connections close in tasks.
        let _runtime = runtime.enter();
        let wake_another = || drop(runtime.spawn(async {}));
        let (can_watch, mut is_watching) = (runtime.metrics().num_workers() > 1, false);
        loop {
            let first = match requests.recv_timeout(if is_watching { WATCH_INTERVAL } else { Duration::MAX }) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let has_waited = database.turn.is_locked();
            let mut turn = loop {
                match database.turn.try_lock_for(WATCH_INTERVAL) {
                    Some(turn) => break turn,
                    None => wake_another(),
                }
            };
            turn.idle_looks += 1;
            if let Some(first) = first {
                let group: Vec<_> = [first].into_iter().chain(requests.try_iter()).take(MAX_GROUP).collect();
                if has_waited || group.len() > 1 {
                    turn.lone_commits = 0;
                }
                database.commit_in_turn(&mut turn, group);
            }
            is_watching = can_watch && turn.idle_looks < IDLE_LOOKS;
            turn.watched = is_watching.then(|| runtime.id());
        }
    };
    Ok(std::thread::Builder::new().name("committer".into()).spawn(serve).map(drop)?)
}
