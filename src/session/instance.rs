//! What all connections share: the engine with its catalog and servers, and the caches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::jobs::{self, Jobs};
use super::short::PlanCache;
use super::throttle::Throttle;
use super::timings::Timings;
use super::{Session, Severity, Verifier, servers, users};
use crate::cache::{self, Caches};
use crate::catalog::{Catalog, Definitions, Relation, ServerDefinition};
use crate::error;
use crate::error::Result;
use crate::query::{self, Engine};
use crate::source::Server;
use crate::sql::{self, Attributes};
use crate::txn::Tables;
use crate::types::Zone;

/// What one connection may hold.
#[derive(Clone, Copy, PartialEq)]
pub struct Limits {
    pub prepared_statements: usize,
    /// How long a transaction block may wait for its client. A connection can only shorten this.
    pub idle_transaction: Duration,
    /// A statement that takes this long is logged.
    pub slow_statement: Option<Duration>,
}

pub struct Instance {
    pub engine: Arc<Engine>,
    pub limits: Limits,
    pub(super) plans: PlanCache,
    pub caches: Arc<Caches>,
    pub(super) tables: Tables,
    pub(super) jobs: Jobs,
    pub logins: Throttle,
    pub timings: Timings,
    /// The config file's servers, which SQL cannot change.
    pub(super) configured: ArcSwap<BTreeMap<String, ServerDefinition>>,
    /// Held while a server is changed in both the catalog and the engine.
    pub(super) changing_servers: Mutex<()>,
}

impl Instance {
    /// Opens the data folder. It connects to no source.
    pub async fn open(
        servers: &[ServerDefinition],
        limits: Limits,
        engine: query::Limits,
        caches: cache::Settings,
    ) -> Result<Arc<Self>> {
        let engine = Engine::new(Catalog::open(&caches.folder)?, engine)?;
        for definition in engine.catalog.definitions().servers.values() {
            // One bad definition must not keep an admin from logging in to mend it.
            match Server::new(definition) {
                Ok(server) => engine.servers.put(server),
                Err(error) => tracing::error!(server = definition.name, "cannot link the server: {}", error.one_line()),
            }
        }
        let folder = caches.folder.clone();
        let caches = Caches::open(engine.clone(), caches).await?;
        let tables = tokio::task::block_in_place(|| Tables::open(engine.clone(), caches.budget.clone(), &folder))?;
        let (plans, changing_servers) = (PlanCache::default(), Mutex::new(()));
        let instance = Arc::new(Self {
            engine,
            limits,
            plans,
            caches,
            tables,
            jobs: Jobs::default(),
            logins: Throttle::default(),
            timings: Timings::new(limits.slow_statement)?,
            configured: ArcSwap::default(),
            changing_servers,
        });
        instance.set_configured_servers(servers, || Ok(()))?;
        instance.engine.add_system_view(servers::system_view(&instance));
        instance.engine.add_system_view(super::statistics::view(Arc::downgrade(&instance)));
        jobs::views(&instance).into_iter().for_each(|view| instance.engine.add_system_view(view));
        Ok(instance)
    }

    /// Starts the caches' schedule.
    pub fn start(self: &Arc<Self>) {
        let (stopping, instance) = (self.caches.stopping.clone(), self.clone());
        tokio::spawn(stopping.run_until_cancelled_owned(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                instance.plans.expire();
            }
        }));
        let instance = Arc::downgrade(self);
        self.caches.start(Arc::new(move |table, sql| {
            let instance = instance.upgrade().ok_or_else(|| error!(ADMIN_SHUTDOWN, "the server is shutting down"));
            Box::pin(async move { instance?.run_as_owner(&table, &sql, Zone::UTC).await })
        }));
        self.schedule_jobs();
    }

    /// Puts a changed config's servers and profiles in force, all or none.
    pub fn reconfigure(&self, servers: &[ServerDefinition], profiles: cache::Profiles) -> Result<()> {
        self.set_configured_servers(servers, || self.caches.set_profiles(profiles))
    }

    pub async fn stop(&self) {
        self.caches.stop().await;
    }

    /// The name of the oldest admin, or `None` in a new data folder.
    pub fn an_admin(&self) -> Option<String> {
        let definitions = self.engine.catalog.definitions();
        definitions.users.values().filter(|user| user.admin).min_by_key(|user| user.id).map(|user| user.name.clone())
    }

    pub fn create_admin(&self, name: &str, password: &str) -> Result<()> {
        let attributes = Attributes { password: Some(Some(password.into())), admin: Some(true), login: Some(true) };
        self.edit(|definitions| {
            let admin = users::new_user(definitions, name, &attributes)?;
            definitions.users.insert(name.into(), admin);
            Ok(())
        })
    }

    /// What a login is checked against. For an unknown user it is made up, and no password fits it.
    pub fn verifier(&self, user: &str) -> Verifier {
        let definitions = self.engine.catalog.definitions();
        let stored = definitions
            .users
            .get(user)
            .filter(|user| user.login)
            .and_then(|user| Verifier::parse(user.verifier.as_deref()?));
        stored.unwrap_or_else(|| {
            let secret = definitions.users.values().find_map(|user| user.verifier.as_deref());
            Verifier::decoy(user, secret.unwrap_or_default())
        })
    }

    /// A session for no client, whose notices go to the log.
    pub fn session(self: &Arc<Self>, user: &str) -> Result<Session> {
        let log = |severity, notice: crate::error::Error| match severity {
            Severity::Notice => tracing::info!("{}", notice.one_line()),
            _ => tracing::warn!("{}", notice.one_line()),
        };
        Session::open(self.clone(), user, 0, &[], Arc::new(log))
    }

    /// Runs the SQL of a hook or a job.
    pub(super) async fn run_as_owner(self: &Arc<Self>, table: &Relation, sql: &str, zone: Zone) -> Result<()> {
        let mut session = self.session(self.engine.catalog.definitions().owner_now(table))?;
        session.settings.set_list("search_path", &table.search_path, super::Scope::Session)?;
        session.settings.set("timezone", &zone.to_string(), super::Scope::Session)?;
        for statement in sql::parse(sql)? {
            session.run(statement).await?;
        }
        Ok(())
    }

    /// Changes the catalog, which waits for the disk, without holding up this thread's other tasks.
    pub(super) fn edit<T>(&self, edit: impl FnOnce(&mut Definitions) -> Result<T>) -> Result<T> {
        tokio::task::block_in_place(|| self.engine.catalog.change(edit))
    }

    /// Frees what dropped tables held, and stops dropped jobs. A cancel cannot leave it half done.
    pub(super) async fn forget_dropped(self: &Arc<Self>) -> Result<()> {
        self.schedule_jobs();
        let (caches, forgotten) = (self.caches.clone(), tokio::task::block_in_place(|| self.tables.forget_dropped()));
        tokio::spawn(async move { caches.forget_dropped().await }).await?.and(forgotten)
    }
}
