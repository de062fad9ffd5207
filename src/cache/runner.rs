//! One load from start to end: its hooks, its permit at the source, its control row, and its place in a transaction.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::block_in_place;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Caches;
use super::control_row::{ControlRow, describe};
use super::dependencies::Dependencies;
use super::load::{self, Loaded};
use super::merge::LoadProgress;
use super::query::CachedQuery;
use super::stall::{self, Watch};
use super::table::{Definition, Running, Table};
use crate::catalog::{Counts, LoadOutcome, LoadType, Relation, RelationId};
use crate::error;
use crate::error::{Error, Result, SqlState};
use crate::storage::{IndexedSnapshot, Version};
use crate::txn::{CachedTable, State, Transaction};
use crate::types::{Zone, now};
use crate::work::{self, Account};

/// How many of a table's last loads tell how long one usually takes.
const KNOWN_LOADS: usize = 200;

/// How long a load of a streamed table waits for the table to join its feed.
const JOIN_TIME: Duration = Duration::from_secs(10);

const NOTICE_INTERVAL: Duration = Duration::from_secs(1);

/// Whoever waits for a load.
#[derive(Clone, Copy)]
pub struct Requester<'a> {
    /// Takes notices of how far the load has come.
    pub progress: &'a (dyn Fn(String) + Send + Sync),
    /// Whether the load's statement is all of its transaction, so that it may commit that.
    pub is_alone: bool,
}

impl Requester<'_> {
    pub(super) const BACKGROUND: Self = Self { progress: &drop, is_alone: true };
}

/// A load to run. Whoever runs it has locked the table.
#[derive(Clone)]
pub struct Job {
    pub table: Arc<Table>,
    pub definition: Definition,
    /// The table's rows so far.
    pub rows: Arc<CachedTable>,
    /// `Incremental` stands for the table's usual refresh, whichever that is.
    pub load_type: LoadType,
    /// Whether it is to find deleted rows too, if the table verifies itself.
    pub is_thorough: bool,
    pub cancel: CancellationToken,
}

impl Job {
    /// What the load will be, unless the source's columns have changed.
    fn expected_type(&self) -> LoadType {
        let reloads = self.load_type == LoadType::Incremental && self.definition.options.incremental_key.is_none();
        if reloads || self.rows.versions.is_empty() { LoadType::Full } else { self.load_type }
    }
}

impl Caches {
    /// Locks a table for a load, and returns a job that continues it as it is then.
    pub(super) async fn lock(&self, txn: &mut Transaction, id: RelationId, load_type: LoadType) -> Result<Job> {
        let dropped = || error!(UNDEFINED_TABLE, "the cached table was dropped meanwhile");
        let rows = txn.lock_cache(id).await?.ok_or_else(dropped)?;
        let relation = txn.view().definitions.relations.get(&id).ok_or_else(dropped)?.clone();
        let table = self.table(id);
        let definition = Definition::new(relation, rows.profiles.clone())?;
        Ok(Job { cancel: table.closed.child_token(), table, definition, rows, load_type, is_thorough: false })
    }

    /// Runs a load in a transaction. If the table has hooks, it also commits that, and then runs `after_refresh`.
    pub(super) async fn run(self: &Arc<Self>, txn: &mut Transaction, job: Job, requester: Requester<'_>) -> Result<()> {
        let name = format!("{} \"{}\"", job.definition.relation.noun(), job.definition.relation.name);
        let progress = |message| (requester.progress)(format!("{name}: {message}"));
        let run = async {
            if job.definition.has_hooks() && !requester.is_alone {
                return Err(error!(ACTIVE_SQL_TRANSACTION, "its load cannot be part of a transaction")
                    .detail("Its before_refresh or after_refresh commits on its own.")
                    .hint("Send the statement alone, outside a transaction block."));
            }
            let (table, definition, cancel) = (job.table.clone(), job.definition.clone(), job.cancel.clone());
            let outcome = self.load(txn, job, &progress).await?;
            if definition.has_hooks() {
                txn.commit().await?;
                self.after_refresh(txn, &table, &definition, &cancel, outcome.clone()).await?;
            }
            // Its rows are of another moment than those of the feed's other tables, until the next round.
            if definition.options.is_streamed() && requester.is_alone {
                txn.commit().await?;
                let feed = self.feed_of(&self.database.state(), table.id);
                if let Some(feed) = feed {
                    let _ = timeout(JOIN_TIME, feed.ask(table.id, None)).await;
                }
            }
            let LoadOutcome { counts: Counts { inserted, updated, deleted }, duration_ms, .. } = outcome;
            progress(format!("{inserted} rows inserted, {updated} updated, {deleted} deleted in {duration_ms} ms"));
            Ok(())
        };
        run.await.map_err(|error: Error| error.about(&name))
    }

    /// Runs and commits a load that has a transaction of its own.
    pub(super) async fn run_in_background(self: &Arc<Self>, mut txn: Transaction, job: Job) -> Result<()> {
        let table = job.table.clone();
        table.status.lock().scheduled = job.cancel.clone();
        // Hooks run here, and the reading in a scope of its own.
        let account = self.engine.account(&job.definition.relation.owner);
        let run = self.run(&mut txn, job, Requester::BACKGROUND);
        work::background(account, &table.closed, run).await.ok_or_else(cancelled)??;
        txn.commit().await
    }

    /// The part of a load that its control row is about.
    async fn load(
        self: &Arc<Self>,
        txn: &mut Transaction,
        job: Job,
        progress: &(dyn Fn(String) + Sync),
    ) -> Result<LoadOutcome> {
        let Job { table, definition, cancel, .. } = job.clone();
        let dependencies = Dependencies::of(&txn.view().definitions, &definition.relation);
        if let Some(written) = txn.remote.as_ref().map(|remote| remote.server().name())
            && dependencies.servers.contains(written)
        {
            return Err(error!(
                ACTIVE_SQL_TRANSACTION,
                "its load would not see this transaction's writes to linked server \"{written}\""
            )
            .hint("COMMIT first. Statements that are sent in one message are one transaction."));
        }
        txn.release_snapshot();
        // The hook comes first, since it may load another table, and need a permit at the same source.
        let prepare = async {
            self.run_hook(txn, &definition, "before_refresh", definition.options.before_refresh.as_deref()).await?;
            self.permits.wait(&dependencies.servers).await
        };
        let permits = cancel.run_until_cancelled(prepare).await;

        let load_type = job.expected_type();
        let row = Arc::new(block_in_place(|| {
            ControlRow::open(self, &table, &definition, &dependencies.source(), load_type)
        })?);
        let counted = Arc::<Mutex<LoadProgress>>::default();
        table.status.lock().running = Some(Running { id: row.id, load_type, definition, progress: counted.clone() });
        let load = async {
            let account = self.engine.account(&job.definition.relation.owner);
            let mut watch = Watch::new(account.clone(), permits.ok_or_else(cancelled)??);
            table.status.lock().has_changed_input = false;
            txn.refresh()?;
            let state = Arc::new(txn.view().with_rows_of(dependencies.relations));
            txn.release_snapshot();
            // The reading stops also if it is in the middle of a computation when this future is dropped.
            let reading = Job { cancel: job.cancel.child_token(), ..job.clone() };
            let _stop = reading.cancel.clone().drop_guard();
            let mut read = self.spawn(self.clone().read(reading, account, state, counted.clone()));
            let (loaded, rows) = loop {
                match timeout(NOTICE_INTERVAL, &mut read).await {
                    Ok(outcome) => break outcome??,
                    Err(_) => progress(format!("{} rows read so far", counted.lock().rows_read)),
                }
                self.check_silence(&job, &mut watch)?;
            };
            let (load_type, counts) = (loaded.load_type, loaded.counts);
            put_load(txn, job, Some(&row), loaded, rows).await?;
            Ok(row.finish_reading(load_type, counts))
        };
        let outcome = load.await;
        // A cancelled load is left to the row's `drop`, which does not put the next one off.
        if let Some(error) = outcome.as_ref().err().filter(|_| !cancel.is_cancelled()) {
            row.fail(error);
        }
        outcome
    }

    /// Fails if a load has been silent for too long. A new table's first load is left to whoever waits for it.
    fn check_silence(&self, job: &Job, watch: &mut Watch) -> Result<()> {
        let silence = watch.silence();
        if silence < stall::GIVE_WAY_AFTER[0] {
            return Ok(());
        }
        let history = self.database.disk.catalog.reader().loads(job.table.id, KNOWN_LOADS)?;
        let may_go_on = watch.may_go_on(job.expected_type(), &history) || !job.table.status.lock().has_scheduler;
        if may_go_on { Ok(()) } else { Err(stall::stalled(silence)) }
    }

    async fn read(
        self: Arc<Self>,
        job: Job,
        account: Arc<Account>,
        state: Arc<State>,
        progress: Arc<Mutex<LoadProgress>>,
    ) -> Result<(Loaded, IndexedSnapshot)> {
        // A bug must fail one load, not end the table's schedule.
        let is_damaged = || job.rows.versions.last().is_some_and(|current| current.snapshot.is_damaged());
        loop {
            let was_damaged = is_damaged();
            let read = work::catch_panic("the load", self.read_rows(&job, state.clone(), &progress));
            let outcome =
                work::background(account.clone(), &job.cancel, read).await.filter(|_| !job.cancel.is_cancelled());
            let outcome = outcome.ok_or_else(cancelled)?;
            // A load that comes upon a damaged file starts again without the old rows.
            if outcome.is_ok() || was_damaged || !is_damaged() {
                return outcome;
            }
        }
    }

    async fn read_rows(
        self: &Arc<Self>,
        job: &Job,
        state: Arc<State>,
        progress: &Mutex<LoadProgress>,
    ) -> Result<(Loaded, IndexedSnapshot)> {
        let Definition { relation, options, .. } = &job.definition;
        let inputs = Dependencies::of(&state.definitions, relation).inputs;
        let inputs_at = inputs.iter().filter_map(|id| state.cache(*id)?.as_of()).min();
        let (query, subscribed) = match options.is_streamed() {
            true => {
                self.subscribe(state, &job.definition).await.map(|(query, subscribed)| (query, Some(subscribed)))?
            }
            false => (CachedQuery::plan(&self.engine, state, relation, options, now()).await?, None),
        };
        let is_lost = |name: &String| query.layout.columns.iter().all(|column| column.name != *name);
        if let Some(lost) =
            relation.columns.iter().find(|column| job.load_type != LoadType::Full && is_lost(&column.name))
        {
            return Err(error!(UNDEFINED_COLUMN, "column \"{}\" no longer exists at the source", lost.name)
                .hint("Restore the column, or run REFRESH CACHED TABLE with FULL to go on without it."));
        }
        let physical_layout = job.definition.physical_layout(&query.layout.columns)?;
        let current = job.rows.versions.last();
        let budget = &self.budget_of(&job.definition);
        let mut load_type = job.load_type;
        let verifying = self.verifying(options, current.map(|version| &*version.metadata), job.is_thorough);
        loop {
            let mut loaded = load::load(&query, current, load_type, verifying, budget, progress).await?;
            let earlier: Vec<&IndexedSnapshot> = current.iter().map(|version| &*version.snapshot).collect();
            match block_in_place(|| IndexedSnapshot::new(loaded.snapshot.clone(), &physical_layout, &earlier, budget)) {
                // The row that had the value before may be one whose deletion no delta can see.
                Err(error)
                    if *error.state() == SqlState::UNIQUE_VIOLATION && loaded.load_type == LoadType::Incremental =>
                {
                    load_type = LoadType::Full;
                }
                arranged => {
                    (loaded.metadata.subscription, loaded.hold) = subscribed.unzip();
                    loaded.metadata.inputs_at = inputs_at;
                    return Ok((loaded, arranged?));
                }
            }
        }
    }

    /// The table stays locked meanwhile, so a hook that loads its own table is found to be a deadlock.
    async fn after_refresh(
        &self,
        txn: &mut Transaction,
        table: &Table,
        definition: &Definition,
        cancel: &CancellationToken,
        outcome: LoadOutcome,
    ) -> Result<()> {
        let run = async {
            txn.lock_cache(table.id).await?;
            txn.release_snapshot();
            self.run_hook(txn, definition, "after_refresh", definition.options.after_refresh.as_deref()).await
        };
        let Err(error) = cancel.run_until_cancelled(run).await.unwrap_or_else(|| Err(cancelled())) else {
            return Ok(());
        };
        let error = error.about("the load is committed");
        tracing::warn!(table = definition.relation.name, error = describe(&error), "load failed");
        self.record(table, LoadOutcome { error: Some(describe(&error)), ..outcome });
        let mut status = table.status.lock();
        status.last_error = Some(error.clone());
        status.outcomes.failures += 1;
        Err(error)
    }

    async fn run_hook(
        &self,
        txn: &mut Transaction,
        definition: &Definition,
        option: &str,
        sql: Option<&str>,
    ) -> Result<()> {
        let Some(sql) = sql else { return Ok(()) };
        let outcome =
            work::catch_panic("it", txn.waiting_for(self.run_sql(&definition.relation, sql, Zone::UTC))).await;
        outcome.map_err(|error| error.about(format_args!("{option} failed")))
    }
}

/// Makes what a load has read the table's next version in a transaction. A stream's changes have no control row.
pub(super) async fn put_load(
    txn: &mut Transaction,
    job: Job,
    row: Option<&Arc<ControlRow>>,
    loaded: Loaded,
    rows: IndexedSnapshot,
) -> Result<()> {
    let Loaded { load_type, metadata, counts, hold, .. } = loaded;
    let id = job.table.id;
    if metadata.columns != job.definition.relation.columns {
        txn.define_alone(|editor| {
            let current = editor.relations.get(&id).ok_or_else(cancelled)?;
            Ok(editor.put_relation(Relation { columns: metadata.columns.clone(), ..Relation::clone(current) }))
        })
        .await?;
    }
    let mut versions =
        if job.rows.durable == job.definition.options.durable { job.rows.versions.clone() } else { Vec::new() };
    // A verification that finds nothing is not a new version, so it pushes out no old one.
    let confirmed = versions.pop_if(|_| row.is_none() || load_type == LoadType::Verify && counts == Counts::default());
    let batch = confirmed.map(|version| version.batch).or(row.map(|row| row.id.batch)).unwrap_or_default();
    versions.push(Version { batch, metadata: Arc::new(metadata), snapshot: Arc::new(rows) });
    let took = versions.last().map(Version::age).unwrap_or_default();
    if let Some(row) = row {
        *row.hold.lock() = hold;
    }
    txn.put_cache(id, job.definition.after_load(versions, took), row.map(|row| row.clone() as _));
    Ok(())
}

pub fn cancelled() -> Error {
    error!(QUERY_CANCELED, "the load was cancelled")
}
