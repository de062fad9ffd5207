//! `CREATE`, `ALTER`, `REFRESH`, `VERIFY` and `DROP CACHED TABLE`.
//!
//! A command's work runs as a task among the loads, while its client waits and hears how far it has
//! come. Dropping the waiting future cancels the task, which still records its end and cleans up.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::block_in_place;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::merge::LoadProgress;
use super::options::{Given, Options, amend};
use super::query::CachedQuery;
use super::ranges::Divisible;
use super::runner::{Job, cancelled, check_can_create};
use super::table::{Definition, Table};
use super::watermark::IncrementalColumn;
use super::{Caches, Progress};
use crate::catalog::{Counts, LoadOutcome, LoadType, Object, Relation, RelationKind};
use crate::error::Result;
use crate::query::Caller;
use crate::sql::{self, Privilege, QualifiedName, Query};
use crate::storage::Version;
use crate::types::now;
use crate::{bail, error};

const NOTICE_INTERVAL: Duration = Duration::from_secs(1);

/// How long `ALTER` lets a scheduled load go on before it cancels it.
const GRACE: Duration = Duration::from_secs(1);

pub trait Edit: Fn(&mut Relation) -> Result<()> + Send + Sync + 'static {}

impl<F: Fn(&mut Relation) -> Result<()> + Send + Sync + 'static> Edit for F {}

/// What a command's task gets.
struct Request {
    caches: Arc<Caches>,
    table: Arc<Table>,
    cancel: CancellationToken,
    load_progress: Arc<Mutex<LoadProgress>>,
}

impl Caches {
    /// Returns after the first load. If that fails, there is no table.
    pub async fn create(
        self: &Arc<Self>,
        name: &QualifiedName,
        options: &sql::Options,
        query: &Query,
        caller: &Caller,
        progress: Progress,
    ) -> Result<()> {
        if query.parameters > 0 {
            bail!(FEATURE_NOT_SUPPORTED, "the query of a cached table cannot have parameters such as $1");
        }
        let given = amend(&Given::new(), options)?;
        let options = Arc::new(Options::resolve(&given, &self.profiles.load())?);
        let catalog = &self.engine.catalog;
        let (schema, name) = catalog.definitions().place(name, &caller.search_path)?;
        catalog.definitions().rights(&caller.user).require(Privilege::Create, &Object::Schema(schema.clone()))?;
        // As the caller, who may name only what they may read.
        let plan = self.engine.plan(query, &Caller { use_cache: true, ..caller.unattached() }, &[]).await?;
        let relation = Relation {
            id: catalog.change(|definitions| Ok(definitions.new_id()))?,
            schema,
            name,
            owner: caller.user.clone(),
            query: query.text.to_string(),
            search_path: caller.search_path.clone(),
            columns: plan.columns,
            reads: plan.reads,
            kind: RelationKind::Cache {
                options: given,
                zone: caller.zone.to_string(),
                indexes: Vec::new(),
                date_order: caller.date_order,
            },
        };
        check_can_create(&catalog.definitions(), &relation)?;
        let table = self.add_table(Definition { relation: Arc::new(relation), options })?;
        self.request(table, progress, Request::create).await
    }

    /// Options that change what is loaded take effect with a full load, or not at all.
    pub async fn alter(self: &Arc<Self>, table: &Relation, options: &sql::Options, progress: Progress) -> Result<()> {
        let changes = options.clone();
        let edit = move |relation: &mut Relation| match &mut relation.kind {
            RelationKind::Cache { options, .. } => amend(options, &changes).map(|amended| *options = amended),
            _ => Ok(()),
        };
        self.redefine(table, edit, progress).await
    }

    /// Changes a table's definition, such as its indexes, between two of its loads. `edit` may be called twice.
    pub async fn redefine(self: &Arc<Self>, table: &Relation, edit: impl Edit, progress: Progress) -> Result<()> {
        self.request(self.table(table)?, progress, |request| request.alter(edit)).await
    }

    pub async fn refresh(self: &Arc<Self>, table: &Relation, full: bool, progress: Progress) -> Result<()> {
        let load_type = if full { LoadType::Full } else { LoadType::Incremental };
        self.request(self.table(table)?, progress, |request| request.load(load_type)).await
    }

    pub async fn verify(self: &Arc<Self>, table: &Relation, progress: Progress) -> Result<()> {
        self.request(self.table(table)?, progress, |request| request.load(LoadType::Verify)).await
    }

    /// Stops the loads and frees the rows and files of each table that the catalog no longer has.
    pub async fn forget_dropped(self: &Arc<Self>) -> Result<()> {
        let is_dropped = |table: &Arc<Table>| {
            table.state.lock().in_catalog && !self.engine.catalog.definitions().relations.contains_key(&table.id)
        };
        let forget = |table: Arc<Table>| {
            table.closed.cancel();
            let caches = Arc::clone(self);
            self.spawn(async move {
                let _turn = table.turn.lock().await;
                block_in_place(|| caches.discard(&table).and_then(|()| caches.engine.catalog.forget_table(table.id)))
            })
        };
        let tasks: Vec<_> = self.all_tables().into_iter().filter(is_dropped).map(forget).collect();
        futures::future::try_join_all(tasks).await?.into_iter().collect()
    }

    fn discard(&self, table: &Table) -> Result<()> {
        self.tables.lock().remove(&table.id);
        self.engine.store.remove(table.id);
        table.state.lock().versions.clear();
        self.disk.remove(table.id)
    }

    fn table(&self, relation: &Relation) -> Result<Arc<Table>> {
        let table = self.tables.lock().get(&relation.id).cloned();
        table.ok_or_else(|| error!(WRONG_OBJECT_TYPE, "\"{}\" is not a cached table", relation.name))
    }

    /// Runs a command's task, and sends notices until it ends.
    async fn request<Work>(
        self: &Arc<Self>,
        table: Arc<Table>,
        progress: Progress,
        work: impl FnOnce(Request) -> Work,
    ) -> Result<()>
    where
        Work: Future<Output = Result<Option<LoadOutcome>>> + Send + 'static,
    {
        let _waiting = self.note_wait(&table)?;
        let name = table.definition().relation.name.clone();
        let (cancel, load_progress) = (table.closed.child_token(), Arc::<Mutex<LoadProgress>>::default());
        let _cancel_on_drop = cancel.clone().drop_guard();
        let mut task = self.spawn(work(Request {
            caches: Arc::clone(self),
            table,
            cancel,
            load_progress: Arc::clone(&load_progress),
        }));
        let load_outcome = loop {
            match timeout(NOTICE_INTERVAL, &mut task).await {
                Ok(outcome) => break outcome??,
                Err(_) => {
                    progress(format!("cached table \"{name}\": {} rows read so far", load_progress.lock().rows_read))
                }
            }
        };
        if let Some(LoadOutcome { counts: Counts { inserted, updated, deleted }, duration_ms, .. }) = load_outcome {
            let counts = format!("{inserted} rows inserted, {updated} updated, {deleted} deleted");
            progress(format!("cached table \"{name}\": {counts} in {duration_ms} ms"));
        }
        Ok(())
    }
}

impl Request {
    fn job(&self, load_type: LoadType) -> Job {
        Job::new(&self.table, load_type, self.cancel.clone(), Arc::clone(&self.load_progress))
    }

    async fn turn(&self) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        self.cancel.run_until_cancelled(self.table.turn.lock()).await.ok_or_else(cancelled)
    }

    async fn load(self, load_type: LoadType) -> Result<Option<LoadOutcome>> {
        let _turn = self.turn().await?;
        self.caches.run(&self.job(load_type)).await.map(Some)
    }

    async fn create(self) -> Result<Option<LoadOutcome>> {
        let Self { caches, table, .. } = &self;
        let turn = table.turn.lock().await;
        let outcome = caches.run(&self.job(LoadType::Full)).await;
        let is_committed = table.state.lock().in_catalog;
        match (&outcome, is_committed) {
            (Ok(_), _) if caches.hooks.get().is_some() => caches.start_scheduler(Arc::clone(table)),
            (Ok(_), _) => {}
            // It was `after_refresh` that failed.
            (Err(_), true) => {
                block_in_place(|| caches.engine.catalog.change(|all| Ok(all.relations.remove(&table.id))))?;
            }
            (Err(_), false) => {
                let cleaned =
                    block_in_place(|| caches.discard(table).and_then(|()| caches.engine.catalog.prune_stray_loads()));
                cleaned.unwrap_or_else(|error| tracing::warn!("could not clean up after a first load: {error}"));
            }
        }
        drop(turn);
        // A drop that came right after the commit may have missed the table.
        caches.forget_dropped().await?;
        outcome.map(Some)
    }

    async fn alter(self, changes: impl Edit) -> Result<Option<LoadOutcome>> {
        // A mistake should be told at once, and cancel nothing.
        self.altered(&changes)?;
        let mut turn = std::pin::pin!(self.turn());
        let _turn = match timeout(GRACE, &mut turn).await {
            Ok(turn) => turn?,
            Err(_) => {
                self.table.state.lock().scheduled.cancel();
                turn.await?
            }
        };
        let (definition, mut versions) = (self.altered(&changes)?, self.table.versions());
        if !definition.options.loads_like(&self.table.definition().options) {
            return self.caches.run(&Job { definition, ..self.job(LoadType::Full) }).await.map(Some);
        }
        if definition.options.readers.count > Some(1)
            && definition.options.readers != self.table.definition().options.readers
        {
            let Definition { relation, options } = &definition;
            Divisible::of(&CachedQuery::plan(&self.caches.engine, relation, options, now()).await?)?;
        }
        if let Some(Version { metadata, .. }) = versions.last()
            && let Some(mark) = &metadata.checkpoint
        {
            let (column, origin) = (&metadata.columns[mark.column], &metadata.origins[mark.column]);
            IncrementalColumn::new(mark.column, column, origin.as_ref(), definition.options.overlap)?;
        }
        block_in_place(|| self.caches.rearrange(&definition, &mut versions))?;
        block_in_place(|| self.caches.commit(&self.table, definition, versions, None))?;
        self.table.state.lock().reschedule(LoadType::Full);
        self.table.changed.notify_one();
        Ok(None)
    }

    fn altered(&self, edit: &impl Edit) -> Result<Definition> {
        let mut relation = Relation::clone(&self.table.definition().relation);
        edit(&mut relation)?;
        let Some(given) = relation.cache_options() else {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a cached table", relation.name);
        };
        let options = Arc::new(Options::resolve(given, &self.caches.profiles.load())?);
        Ok(Definition { relation: Arc::new(relation), options })
    }
}
