//! The instance: what all connections share. It holds the database, the engine and the caches, runs the jobs, and
//! checks logins.

mod dump;
mod jobs;
mod linked;
mod remote_bindings;
mod statistics;
mod throttle;
mod timings;
mod verifier;
mod watchdog;
mod workers;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jobs::Jobs;
pub use throttle::Attempt;
use throttle::Throttle;
use timings::Timings;
use tokio::task::block_in_place;
pub use verifier::Verifier;

use crate::cache::{self, Caches, RunSql};
use crate::catalog::WorkerDefinition;
use crate::catalog::{ServerDefinition, User};
use crate::cluster::{Cluster, Secret};
use crate::error::Result;
use crate::query::Engine;
use crate::query::RunFunction;
use crate::storage::{Budget, Disk};
use crate::txn::{Database, Profiles};
use crate::work::{self, Resources};

pub struct Settings {
    /// The data folder.
    pub folder: PathBuf,
    /// Bytes that all cached and memory tables together may hold.
    pub table_memory: usize,
    pub limits: Limits,
    pub work: work::Limits,
    pub caches: cache::Settings,
    /// Those of the config file.
    pub workers: Vec<WorkerDefinition>,
}

/// What one connection may hold.
#[derive(Clone, Copy, PartialEq)]
pub struct Limits {
    pub prepared_statements: usize,
    /// How long a transaction block may wait for its client. A connection can only shorten this.
    pub idle_transaction: Duration,
    /// How long it may stay idle while another user waits for one of its locks.
    pub blocking_transaction: Option<Duration>,
    /// A statement that takes this long is logged.
    pub slow_statement: Option<Duration>,
}

pub struct Instance {
    pub database: Arc<Database>,
    pub engine: Arc<Engine>,
    pub caches: Arc<Caches>,
    pub cluster: Arc<Cluster>,
    pub limits: Limits,
    pub logins: Throttle,
    pub timings: Timings,
    jobs: Jobs,
}

impl Instance {
    /// Opens the data folder. `servers` are the config file's. It connects to no source.
    pub async fn open(servers: &[ServerDefinition], settings: Settings) -> Result<Arc<Self>> {
        let Settings { folder, table_memory, limits, work, caches, workers } = settings;
        let secret = Secret::from_environment();
        let database = block_in_place(|| {
            let disk = Disk::open(&folder)?;
            Database::open(disk, Budget::paged(table_memory, &folder)?, |editor| {
                linked::configure(editor, servers)?;
                workers::configure(editor, &workers, secret.is_some())
            })
        })?;
        let engine = Engine::new(database.clone(), Resources::new(work, folder.join("spill"))?)?;
        let instance = Arc::new(Self {
            database,
            caches: Caches::open(engine.clone(), caches).await?,
            cluster: Cluster::open(&engine, &folder, secret.as_ref())?,
            engine,
            limits,
            logins: Throttle::default(),
            timings: Timings::new(limits.slow_statement)?,
            jobs: Jobs::default(),
        });
        let views = [linked::view(&instance), dump::view(&instance), statistics::view(Arc::downgrade(&instance))];
        views.into_iter().chain(jobs::views(&instance)).for_each(|view| instance.engine.add_system_view(view));
        let observer = Arc::downgrade(&instance);
        instance.database.observe(Box::new(move |state, changes| {
            if let Some(instance) = observer.upgrade() {
                instance.caches.follow(state, changes);
                instance.follow_jobs(state, changes);
                linked::close_unmapped_logins(state, changes);
            }
        }));
        let reclaimer = Arc::downgrade(&instance);
        let reclaim = move || reclaimer.upgrade().is_some_and(|instance| instance.reclaim_rows());
        instance.database.budget.reclaim_with(Box::new(reclaim));
        Ok(instance)
    }

    /// Starts the loads, the jobs and the other background work.
    pub fn start(self: &Arc<Self>, run_sql: RunSql, run_function: RunFunction) {
        let _ = self.engine.run_function.set(run_function);
        let engine = self.engine.clone();
        self.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                engine.plans.sweep();
            }
        });
        tokio::spawn(self.caches.stopping.clone().run_until_cancelled_owned(watchdog::run(Arc::downgrade(self))));
        self.spawn(self.clone().bind_remote_tables());
        self.spawn(self.cluster.clone().keep_up());
        self.caches.start(run_sql);
        self.database.definitions().relations.values().for_each(|relation| self.resume_job(relation));
    }

    /// Puts a changed config's servers, workers and profiles in force, all or none.
    pub async fn reconfigure(
        &self,
        servers: &[ServerDefinition],
        workers: &[WorkerDefinition],
        profiles: Profiles,
    ) -> Result<()> {
        let mut txn = self.database.transaction(0);
        txn.define_alone(|editor| linked::configure(editor, servers)).await?;
        txn.define_alone(|editor| workers::configure(editor, workers, self.cluster.has_secret())).await?;
        self.caches.set_profiles(profiles)?;
        txn.commit().await
    }

    /// To be called once the clients have gone.
    pub async fn stop(&self) {
        self.caches.stop().await;
        if let Err(error) = self.database.close().await {
            tracing::warn!("the last checkpoint failed, so the next start replays the log: {}", error.one_line());
        }
    }

    /// The name of the oldest admin, or `None` in a new data folder.
    pub fn an_admin(&self) -> Option<String> {
        self.database.definitions().oldest_admin().map(String::from)
    }

    pub async fn create_admin(&self, name: &str, password: &str) -> Result<()> {
        let verifier = Verifier::store(password)?;
        let mut txn = self.database.transaction(0);
        txn.define_alone(|editor| {
            let user = User::new(editor.new_id(), name);
            editor.put_user(User { verifier: Some(verifier.clone()), admin: true, login: true, ..user });
            Ok(())
        })
        .await?;
        txn.commit().await
    }

    /// What a login is checked against. For an unknown user it is made up, and no password fits it.
    pub fn verifier(&self, user: &str) -> Verifier {
        let definitions = self.database.definitions();
        let account = definitions.users.get(user).filter(|user| user.login);
        account.and_then(|user| Verifier::parse(user.verifier.as_deref()?)).unwrap_or_else(|| {
            let secret = definitions.users.values().find_map(|user| user.verifier.as_deref());
            Verifier::decoy(user, secret.unwrap_or_default())
        })
    }

    /// Runs work in the background until the server stops.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.caches.spawn(self.caches.stopping.clone().run_until_cancelled_owned(work));
    }
}
