//! Cached tables: loads, watermarks, change streams, verification and their schedule.
//!
//! A load is part of a transaction, a client's or the [`scheduler`]'s. [`runner`] locks the table and opens a control
//! row, [`query`] plans the cached query against the source as it is now, [`load`] decides which rows to read, and
//! [`merge`] folds them into the next snapshot. Readers see that once the transaction commits. The reading runs on
//! threads of its own, so a long load slows no client. `docs/caching.md` says what each kind of load sees.

mod checksum;
mod commands;
mod control_row;
mod dependencies;
mod fresh;
mod keys;
mod lineage;
mod load;
mod merge;
mod options;
mod profiles;
mod query;
mod ranges;
mod runner;
mod schedule;
mod scheduler;
mod source_model;
mod stall;
mod stand_in;
mod stream;
mod summary;
mod table;
mod unfilter;
mod verification;
mod views;
mod watermark;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use tokio::task::{JoinHandle, block_in_place};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::catalog::{Change, FeedName, LoadType, Relation, RelationId};
use crate::error::Result;
use crate::query::Engine;
use crate::storage::Budget;
use crate::txn::{CachedTable, Database, Profiles, State};
use crate::types::Zone;
use crate::work;
use control_row::ControlRow;
use options::Options;
pub use options::amend;
pub use runner::Requester;
pub use schedule::{Schedule, Timer};
pub use stream::FeedSummary;
pub use summary::Summary;
use table::{Definition, Table};

pub struct Caches {
    engine: Arc<Engine>,
    database: Arc<Database>,
    budget: Arc<Budget>,
    /// Those of the config. Each table has the ones that it was last created or altered under.
    profiles: ArcSwap<Profiles>,
    /// A table is kept by its scheduler, and until its creation commits, by its first load.
    tables: work::WeakMap<RelationId, Table>,
    feeds: Mutex<BTreeMap<FeedName, Arc<stream::Feed>>>,
    permits: stall::Permits,
    /// Set at the start, for which the schedulers wait.
    run_sql: tokio::sync::SetOnce<RunSql>,
    runtime: Handle,
    tasks: TaskTracker,
    pub stopping: CancellationToken,
}

pub struct Settings {
    pub profiles: Profiles,
    pub loads_per_server: usize,
}

impl Settings {
    /// Refuses a profile with an unknown option or a bad value.
    pub fn check(&self) -> Result<()> {
        self.profiles.iter().try_for_each(|(name, profile)| {
            Options::check_profile(profile).map_err(|error| error.about(format_args!("profile \"{name}\"")))
        })
    }
}

/// Runs the SQL of a hook or a job as the relation's owner, in a time zone.
pub type RunSql = Arc<dyn Fn(Arc<Relation>, String, Zone) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// Never shut down: source connections that a load opened are driven here, and clients share them.
static RUNTIME: OnceLock<Runtime> = OnceLock::new();

/// Each thread keeps some MB of freed memory. Spare ones are used in turn, so to end at all they must end between loads.
const SPARE_THREAD_TIME: Duration = Duration::from_millis(250);

impl Caches {
    /// Reads the last committed loads from disk and adds the system views. It needs no source.
    pub async fn open(engine: Arc<Engine>, settings: Settings) -> Result<Arc<Self>> {
        settings.check()?;
        let caches = Arc::new(Self {
            database: engine.database.clone(),
            budget: engine.database.budget.for_caches(),
            engine,
            profiles: ArcSwap::from_pointee(settings.profiles),
            tables: Default::default(),
            feeds: Mutex::default(),
            permits: stall::Permits::new(settings.loads_per_server),
            run_sql: Default::default(),
            runtime: runtime()?,
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        for relation in caches.database.definitions().relations.values().filter(|it| it.cache_options().is_some()) {
            let name = format!("cached table \"{}\"", relation.name);
            let restore = {
                let (caches, relation) = (caches.clone(), relation.clone());
                async move { block_in_place(|| caches.restore(relation)) }
            };
            caches.spawn(restore).await?.map_err(|error| error.about(name))?;
        }
        views::register(&caches);
        caches.resume_feeds()?;
        let weak = Arc::downgrade(&caches);
        let _ = caches.engine.catch_up.set(Box::new(move |id, since| match weak.upgrade() {
            Some(caches) => caches.catch_up(id, since),
            None => Box::pin(async { Err(runner::cancelled()) }),
        }));
        Ok(caches)
    }

    /// Starts the schedule.
    pub fn start(&self, run_sql: RunSql) {
        let _ = self.run_sql.set(run_sql);
    }

    /// Cancels running loads and waits for them to end.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Runs the SQL of a hook or a job. Each of its statements is a transaction of its own.
    pub async fn run_sql(&self, relation: &Arc<Relation>, sql: &str, zone: Zone) -> Result<()> {
        relation.check_reviewed()?;
        self.run_sql.wait().await(relation.clone(), sql.into(), zone).await
    }

    /// Starts, retimes and stops schedulers to follow a commit.
    pub fn follow(self: &Arc<Self>, state: &State, changes: &[Change]) {
        self.feeds.lock().values().for_each(|feed| feed.review());
        for change in changes {
            let Change::Relation(id, _) = change else { continue };
            match (Definition::in_state(state, *id), self.tables.find(id)) {
                (Some((definition, rows)), _) => self.schedule(&self.table(*id), &definition, &rows),
                (None, Some(dropped)) => dropped.closed.cancel(),
                (None, None) => {}
            }
        }
    }

    /// Serves a table from its files. If they cannot be read, it is reported and loaded afresh.
    fn restore(self: &Arc<Self>, relation: Arc<Relation>) -> Result<()> {
        let definition = Definition::new(relation.clone(), self.profiles.load_full())?;
        let table = self.table(relation.id);
        let (disk, budget) = (&self.database.disk, &self.budget_of(&definition));
        let restored = if definition.options.durable { disk.restore_cache(relation.id, budget) } else { Ok(vec![]) };
        let rows = match restored.and_then(|versions| work::catch_stop(|| definition.restored(versions, budget))?) {
            Ok(versions) => definition.with_versions(versions),
            Err(error) => {
                tracing::error!(table = relation.name, %error, "cannot be read from disk");
                if let Ok(row) = ControlRow::open(self, &table, &definition, "data folder", LoadType::Full) {
                    row.fail(&error);
                }
                table.status.lock().last_error = Some(error.clone());
                CachedTable { damage: Some(error), ..definition.with_versions(Vec::new()) }
            }
        };
        self.schedule(&table, &definition, &rows);
        self.database.restore_cache(relation.id, rows);
        Ok(())
    }

    fn budget_of(&self, definition: &Definition) -> Arc<Budget> {
        self.budget.durable(definition.options.durable)
    }

    /// Finds or adds a table.
    fn table(&self, id: RelationId) -> Arc<Table> {
        self.tables.find_or_add(id, || Table::new(id, self.stopping.child_token()))
    }

    /// In the order of their creation.
    fn all_tables(&self) -> Vec<Arc<Table>> {
        let mut tables = self.tables.values();
        tables.sort_by_key(|table| table.id);
        tables
    }

    /// Runs work among the loads. The server waits for it when it stops.
    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.tasks.spawn_on(work, &self.runtime)
    }
}

fn runtime() -> Result<Handle> {
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime.handle().clone());
    }
    let mut builder = work::runtime_builder(crate::STACK_SIZE);
    let built = builder.thread_name("loads").on_thread_start(give_way).thread_keep_alive(SPARE_THREAD_TIME).build()?;
    Ok(RUNTIME.get_or_init(|| built).handle().clone())
}

/// Lowers the calling thread's priority, so that a client's statement gets a core before a load does, and a load still
/// gets a quarter of a core that one statement keeps busy. Only on Linux does a thread have a priority of its own.
fn give_way() {
    // Counted from the main thread's, since these threads start each other and a thread inherits its priority.
    #[cfg(target_os = "linux")]
    // SAFETY: the calls take no pointer. If one fails, the thread keeps its priority.
    unsafe {
        libc::setpriority(libc::PRIO_PROCESS, 0, libc::getpriority(libc::PRIO_PROCESS, std::process::id()) + 5);
    }
}
