//! Cached tables: loads, watermarks, verification and their schedule.
//!
//! Every load takes the same path. [`runner`] gives it the table's turn and a control row,
//! [`query`] plans the cached query against the source as it is now, [`load`] decides which rows to
//! read, [`merge`] folds them into the next snapshot, and [`Disk`] commits it. Only then do readers
//! see it. All of this runs on threads of its own, so a long load slows no client.
//! `docs/caching.md` says what each kind of load sees.

mod background;
mod checksum;
mod commands;
mod dependencies;
mod hooks;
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
mod summary;
mod table;
mod unfilter;
mod views;
mod watermark;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, block_in_place};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::catalog::{Counts, LoadOutcome, LoadType, Relation, RelationId};
use crate::error::Result;
use crate::query::Engine;
use crate::storage::{self, Budget, Disk};
use crate::types::now;
use options::Options;
pub use profiles::Profiles;
pub use schedule::{Schedule, Timer};
pub use summary::Summary;
use table::{Definition, Table};

pub struct Caches {
    engine: Arc<Engine>,
    loads_per_server: usize,
    profiles: ArcSwap<Profiles>,
    pub budget: Arc<Budget>,
    disk: Disk,
    /// Also those that are being created.
    tables: Mutex<BTreeMap<RelationId, Arc<Table>>>,
    /// For each linked server, the loads that may run there at once.
    places: Mutex<HashMap<String, Arc<Semaphore>>>,
    hooks: OnceLock<RunHook>,
    runtime: Handle,
    tasks: TaskTracker,
    pub stopping: CancellationToken,
}

pub struct Settings {
    /// The data folder.
    pub folder: PathBuf,
    pub profiles: Profiles,
    /// Bytes that all cached tables together may hold.
    pub memory: usize,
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

/// Runs the SQL of `before_refresh` or `after_refresh` as the relation's owner.
pub type RunHook = Arc<dyn Fn(Arc<Relation>, String) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// Takes the progress notices of a load that a client waits for.
pub type Progress = Arc<dyn Fn(String) + Send + Sync>;

/// Never shut down: source connections that a load opened are driven here, and clients share them.
static RUNTIME: OnceLock<Runtime> = OnceLock::new();

impl Caches {
    /// Reads the last committed loads from disk and adds the system views. It needs no source.
    pub async fn open(engine: Arc<Engine>, settings: Settings) -> Result<Arc<Self>> {
        settings.check()?;
        let caches = Arc::new(Self {
            budget: Budget::new(settings.memory),
            disk: Disk::open(Arc::clone(&engine.catalog), &settings.folder, storage::CACHES)?,
            engine,
            loads_per_server: settings.loads_per_server,
            profiles: ArcSwap::from_pointee(settings.profiles),
            tables: Mutex::default(),
            places: Mutex::default(),
            hooks: OnceLock::new(),
            runtime: runtime()?,
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        for relation in caches.engine.catalog.definitions().relations.values() {
            let (caches, relation) = (Arc::clone(&caches), Arc::clone(relation));
            let name = format!("cached table \"{}\"", relation.name);
            let restore = caches.clone().spawn(async move { block_in_place(|| caches.restore(relation)) });
            restore.await?.map_err(|error| error.about(name))?;
        }
        views::register(&caches);
        Ok(caches)
    }

    /// Starts the schedule.
    pub fn start(self: &Arc<Self>, hooks: RunHook) {
        if self.hooks.set(hooks).is_ok() {
            self.all_tables().into_iter().for_each(|table| self.start_scheduler(table));
        }
    }

    /// Cancels running loads and waits for them to end.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Serves a table from its files. If they cannot be read, it is reported and loaded afresh.
    fn restore(&self, relation: Arc<Relation>) -> Result<()> {
        let Some(given) = relation.cache_options() else { return Ok(()) };
        let options = Arc::new(Options::resolve(given, &self.profiles.load())?);
        let definition = Definition { relation: Arc::clone(&relation), options };
        let table = self.add_table(definition.clone())?;
        let restored = if definition.options.durable { self.disk.restore(table.id, &self.budget) } else { Ok(vec![]) };
        let restored = restored.and_then(|mut versions| self.rearrange(&definition, &mut versions).map(|()| versions));
        if let Err(error) = &restored {
            tracing::error!(table = relation.name, %error, "cannot be read from disk");
            table.state.lock().last_error = Some(error.clone());
            let (load_type, error) = (LoadType::Full, Some(error.to_string()));
            if let Ok(id) = self.engine.catalog.begin_load(&relation, "data folder", load_type, now()) {
                let counts = Counts::default();
                self.record(
                    &table,
                    LoadOutcome { sno: id.sno, load_type, succeeded: false, counts, duration_ms: 0, error },
                );
            }
        }
        table.publish(&self.engine.store, definition, restored.unwrap_or_default());
        table.state.lock().reschedule(LoadType::Full);
        Ok(())
    }

    fn add_table(&self, definition: Definition) -> Result<Arc<Table>> {
        let table = Table::new(definition, self.stopping.child_token())?;
        self.tables.lock().insert(table.id, Arc::clone(&table));
        Ok(table)
    }

    fn all_tables(&self) -> Vec<Arc<Table>> {
        self.tables.lock().values().cloned().collect()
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
    // Planning recurses as deeply as a query nests, which the default stack is too small for.
    let mut builder = Builder::new_multi_thread();
    let built =
        builder.thread_name("loads").thread_stack_size(16 << 20).on_thread_start(give_way).enable_all().build()?;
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
