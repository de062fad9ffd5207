//! One load from start to end: its hooks, its place at the source, its control row and its commit.
//!
//! Cancelling drops a load at its next wait. The commit has no wait in it, so a load is either
//! committed and visible, or has changed nothing.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use super::Caches;
use super::dependencies::Dependencies;
use super::load::{self, Loaded};
use super::merge::LoadProgress;
use super::query::CachedQuery;
use super::table::{Definition, Running, Table};
use crate::catalog::{Counts, Definitions, LoadId, LoadOutcome, LoadType, Object, Relation};
use crate::error::{Error, Result, SqlState};
use crate::sql::Privilege;
use crate::storage::{Change, IndexedSnapshot, Snapshot, Version};
use crate::types::now;
use crate::{allocator, bail, error};

/// A load of this many rows leaves enough freed memory behind to be worth handing back at once.
const LARGE_LOAD: usize = 200_000;

/// A load to run. Whoever runs it holds the table's turn.
pub struct Job {
    pub table: Arc<Table>,
    /// What the table's definition is once the load commits.
    pub definition: Definition,
    pub load_type: LoadType,
    /// Whether the table may lose the columns that its source has lost.
    pub may_narrow: bool,
    pub cancel: CancellationToken,
    pub load_progress: Arc<Mutex<LoadProgress>>,
}

impl Job {
    /// `Incremental` stands for the table's usual refresh, whichever that is.
    pub fn new(
        table: &Arc<Table>,
        load_type: LoadType,
        cancel: CancellationToken,
        load_progress: Arc<Mutex<LoadProgress>>,
    ) -> Self {
        let may_narrow = load_type == LoadType::Full;
        Self { table: Arc::clone(table), definition: table.definition(), load_type, may_narrow, cancel, load_progress }
    }

    /// What the load will be, unless the source's columns have changed.
    fn expected_type(&self) -> LoadType {
        let reloads = self.load_type == LoadType::Incremental && self.definition.options.incremental_key.is_none();
        if reloads || self.table.state.lock().versions.is_empty() { LoadType::Full } else { self.load_type }
    }

    async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        // A bug must fail one load, not end the table's schedule with a load that stays RUNNING.
        let outcome =
            self.cancel.run_until_cancelled(AssertUnwindSafe(work).catch_unwind()).await.ok_or_else(cancelled)?;
        outcome.unwrap_or_else(|_| Err(error!(INTERNAL_ERROR, "the load panicked; see the server's log")))
    }
}

impl Caches {
    /// Runs a load and returns how it ended. The outcome is also left in the table's state.
    pub(super) async fn run(&self, job: &Job) -> Result<LoadOutcome> {
        let Definition { relation, options } = &job.definition;
        let outcome = self.run_with_hooks(job).await;
        if job.load_progress.lock().rows_read >= LARGE_LOAD {
            block_in_place(allocator::release_freed_memory);
        }
        let mut state = job.table.state.lock();
        state.last_error = outcome.as_ref().err().cloned();
        state.outcomes.loads += 1;
        state.outcomes.failures += u64::from(outcome.is_err());
        job.table.changed.notify_one();
        match &outcome {
            Ok(LoadOutcome { load_type, counts: Counts { inserted, updated, deleted }, duration_ms, .. })
                if options.log =>
            {
                let load_type = load_type.name();
                tracing::info!(table = relation.name, load_type, inserted, updated, deleted, duration_ms, "loaded");
            }
            Ok(_) => {}
            Err(error) => tracing::warn!(table = relation.name, error = describe(error), "load failed"),
        }
        outcome.map_err(|error| error.about(format_args!("cached table \"{}\"", relation.name)))
    }

    async fn run_with_hooks(&self, job: &Job) -> Result<LoadOutcome> {
        let options = &job.definition.options;
        let mut load_outcome = self.run_recorded(job).await.inspect_err(|error| {
            if *error.state() != SqlState::QUERY_CANCELED || !job.cancel.is_cancelled() {
                job.table.state.lock().back_off(job.load_type);
            }
        })?;
        let after = self.run_hook(&job.definition.relation, "after_refresh", options.after_refresh.as_deref());
        if let Err(error) = job.unless_cancelled(after).await {
            let error = error.about("the load is committed");
            load_outcome.error = Some(describe(&error));
            self.record(&job.table, load_outcome);
            return Err(error);
        }
        Ok(load_outcome)
    }

    /// The part of a load that its control row is about.
    async fn run_recorded(&self, job: &Job) -> Result<LoadOutcome> {
        let Definition { relation, options } = &job.definition;
        let dependencies = Dependencies::of(&self.engine, relation);
        // The hook comes first, since it may load another table, and need a place at the same source.
        let prepare = async {
            self.run_hook(relation, "before_refresh", options.before_refresh.as_deref()).await?;
            self.wait_for_places(&dependencies.servers).await
        };
        let places = job.unless_cancelled(prepare).await;

        let (started, load_type) = (Instant::now(), job.expected_type());
        let id = block_in_place(|| self.engine.catalog.begin_load(relation, &dependencies.source(), load_type, now()))?;
        job.table.state.lock().running = Some(Running { id, load_type, load_progress: Arc::clone(&job.load_progress) });
        let load_outcome = |load_type, counts, error: Option<String>| {
            let duration_ms = started.elapsed().as_millis() as i64;
            LoadOutcome { sno: id.sno, load_type, succeeded: error.is_none(), counts, duration_ms, error }
        };
        let outcome = async {
            let _places = places?;
            let (loaded, rows) = job.unless_cancelled(self.read(job)).await?;
            let success = load_outcome(loaded.load_type, loaded.counts, None);
            block_in_place(|| self.commit_load(job, id, loaded, rows, success.clone())).map(|()| success)
        };
        let outcome = outcome.await;
        job.table.state.lock().running = None;
        outcome.inspect_err(|error| {
            self.record(&job.table, load_outcome(load_type, Counts::default(), Some(describe(error))))
        })
    }

    async fn read(&self, job: &Job) -> Result<(Loaded, IndexedSnapshot)> {
        let Definition { relation, options } = &job.definition;
        let query = CachedQuery::plan(&self.engine, relation, options, now()).await?;
        let is_lost = |name: &String| query.layout.columns.iter().all(|column| column.name != *name);
        if let Some(lost) = relation.columns.iter().find(|column| !job.may_narrow && is_lost(&column.name)) {
            return Err(error!(UNDEFINED_COLUMN, "column \"{}\" no longer exists at the source", lost.name)
                .hint("Restore the column, or run REFRESH CACHED TABLE with FULL to go on without it."));
        }
        let (physical_layout, current) =
            (job.definition.physical_layout(&query.layout.columns)?, job.table.versions().pop());
        let mut load_type = job.load_type;
        loop {
            let loaded = load::load(&query, current.as_ref(), load_type, &self.budget, &job.load_progress).await?;
            let earlier: Vec<&IndexedSnapshot> = current.iter().map(|version| &*version.snapshot).collect();
            match block_in_place(|| {
                IndexedSnapshot::new(loaded.snapshot.clone(), &physical_layout, &earlier, &self.budget)
            }) {
                // The row that had the value before may be one whose deletion no delta can see.
                Err(error)
                    if *error.state() == SqlState::UNIQUE_VIOLATION && loaded.load_type == LoadType::Incremental =>
                {
                    load_type = LoadType::Full;
                }
                arranged => return Ok((loaded, arranged?)),
            }
        }
    }

    /// Gives the current version the indexes, partitions and distribution of a definition.
    pub(super) fn rearrange(&self, definition: &Definition, versions: &mut [Version]) -> Result<()> {
        let Some(Version { snapshot, .. }) = versions.last_mut() else {
            return definition.physical_layout(&definition.relation.columns).map(drop);
        };
        let physical_layout = definition.physical_layout(&snapshot.layout.columns)?;
        *snapshot =
            Arc::new(IndexedSnapshot::new(Snapshot::clone(snapshot), &physical_layout, &[snapshot], &self.budget)?);
        Ok(())
    }

    fn commit_load(
        &self,
        job: &Job,
        id: LoadId,
        loaded: Loaded,
        rows: IndexedSnapshot,
        load_outcome: LoadOutcome,
    ) -> Result<()> {
        let Definition { relation, options } = &job.definition;
        let mut versions = job.table.versions();
        if options.durable != job.table.definition().options.durable {
            versions.clear();
        }
        // A verification that finds nothing is not a new version, so it pushes out no old one.
        let confirmed = versions.pop_if(|_| loaded.load_type == LoadType::Verify && loaded.counts == Counts::default());
        let relation = Arc::new(Relation { columns: loaded.metadata.columns.clone(), ..Relation::clone(relation) });
        let batch = confirmed.map_or(id.batch, |version| version.batch);
        versions.push(Version { batch, metadata: Arc::new(loaded.metadata), snapshot: Arc::new(rows) });
        self.commit(&job.table, Definition { relation, options: Arc::clone(options) }, versions, Some(load_outcome))?;
        job.table.state.lock().reschedule(loaded.load_type);
        Ok(())
    }

    /// Makes a table's next definition and versions last, and then visible. The caller holds its turn.
    pub(super) fn commit(
        &self,
        table: &Table,
        definition: Definition,
        mut versions: Vec<Version>,
        load_outcome: Option<LoadOutcome>,
    ) -> Result<()> {
        versions.drain(..versions.len().saturating_sub(definition.options.versions));
        let (old, is_new) = (table.versions(), !table.state.lock().in_catalog);
        let change =
            Change { table: table.id, old: &old, new: &versions, durable: definition.options.durable, load_outcome };
        self.disk.commit(&[change], |definitions| redefine(definitions, &definition.relation, is_new))?;
        table.publish(&self.engine.store, definition, versions);
        Ok(())
    }

    /// Writes the end of a load to its control row, with any that could not be written before.
    pub(super) fn record(&self, table: &Table, load_outcome: LoadOutcome) {
        table.state.lock().unrecorded.push(load_outcome);
        self.record_pending(table);
    }

    pub(super) fn record_pending(&self, table: &Table) {
        let pending = table.state.lock().unrecorded.clone();
        for load_outcome in pending
            .iter()
            .take_while(|load_outcome| block_in_place(|| self.engine.catalog.end_load(load_outcome)).is_ok())
        {
            table.state.lock().unrecorded.retain(|other| other.sno != load_outcome.sno);
        }
    }

    /// Takes one of the places that each server has for loads. All take them in one order, so none deadlocks.
    async fn wait_for_places(&self, servers: &BTreeSet<String>) -> Result<Vec<OwnedSemaphorePermit>> {
        let mut places = Vec::new();
        for server in servers {
            let new = || Arc::new(Semaphore::new(self.loads_per_server.clamp(1, Semaphore::MAX_PERMITS)));
            let gate = Arc::clone(self.places.lock().entry(server.clone()).or_insert_with(new));
            places.push(gate.acquire_owned().await.map_err(|_| cancelled())?);
        }
        Ok(places)
    }
}

/// The definitions with this relation in them, unless it already is. Others may have changed them
/// while the load ran.
fn redefine(definitions: &Definitions, relation: &Arc<Relation>, is_new: bool) -> Result<Option<Definitions>> {
    let relation = &Arc::new(Relation { owner: definitions.owner_now(relation).into(), ..Relation::clone(relation) });
    match definitions.relations.get(&relation.id) {
        Some(current) if current == relation => return Ok(None),
        Some(_) => {}
        None if is_new => check_can_create(definitions, relation)?,
        None => bail!(UNDEFINED_TABLE, "it was dropped during the load"),
    }
    let mut changed = definitions.clone();
    changed.relations.insert(relation.id, Arc::clone(relation));
    Ok(Some(changed))
}

pub fn check_can_create(definitions: &Definitions, relation: &Relation) -> Result<()> {
    if definitions.relations.values().any(|other| (&other.schema, &other.name) == (&relation.schema, &relation.name)) {
        bail!(DUPLICATE_TABLE, "relation \"{}\" already exists", relation.name);
    }
    let reads_remain = relation.reads.relations.iter().all(|id| definitions.relations.contains_key(id));
    if !reads_remain || !definitions.schemas.contains_key(&relation.schema) {
        bail!(UNDEFINED_OBJECT, "its schema, or a relation that it reads, was dropped during the load");
    }
    definitions.rights(&relation.owner).require(Privilege::Create, &Object::Schema(relation.schema.clone()))
}

pub fn cancelled() -> Error {
    error!(QUERY_CANCELED, "the load was cancelled")
}

/// An error in one line, for the control table and the log.
pub fn describe(error: &Error) -> String {
    match &error.report().detail {
        Some(detail) => format!("{error}. {detail}"),
        None => error.to_string(),
    }
}
