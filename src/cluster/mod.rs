//! Workers: other processes that hold copies of the tables' rows and run stages of large queries.
//!
//! The server stays the one writer. Each table has a fixed number of buckets, and [`assignment`] gives each bucket to a
//! worker. [`upkeep`] sends a worker its pieces in the background, and a query sends any that it still lacks.
//!
//! [`staging`] cuts a physical plan into stages where rows must move. `datafusion-distributed` then sends the tasks and
//! streams the rows between them. A [`task`] carries its stage in our own [`codec`], and each worker optimizes that for
//! its own cores. All of it goes over a [`link`], which is TLS under the cluster's secret.

mod arrival;
mod assignment;
mod codec;
mod control;
mod dispatch;
mod estimates;
mod exchange;
mod failure;
mod joins;
mod link;
mod member;
mod reduction;
mod route;
mod share;
mod spread;
mod staging;
mod task;
mod upkeep;
mod view;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use dashmap::DashMap;
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use crate::bail;
use crate::catalog::WorkerDefinition;
use crate::error::{Error, Result};
use crate::query::{Distribute, Distributor, Engine, Job, Rule};
use crate::storage::BUCKETS;
use crate::txn::Database;
use assignment::Assignment;
use exchange::ExchangeExec;
pub use link::Secret;
use link::{Dialer, no_secret};
use member::Member;
use staging::Staging;
pub use view::Summary;
pub use worker::Worker;

/// With `auto`, a query goes to workers if it scans this many rows.
const LEAST_ROWS: usize = 1_000_000;

pub struct Cluster {
    database: Arc<Database>,
    /// `None` if the server has no secret.
    dialer: Option<Arc<Dialer>>,
    /// By address.
    members: DashMap<String, Arc<Member>>,
    /// Each bucket's worker while all are up. It is saved, so that a restart moves no rows.
    homes: Mutex<Assignment>,
    homes_file: PathBuf,
}

/// The workers that one query runs on.
#[derive(Clone)]
struct Crew {
    dialer: Arc<Dialer>,
    members: Vec<Arc<Member>>,
    /// The position in `members` of each bucket's worker.
    owners: Vec<usize>,
}

impl Cluster {
    /// It connects to no worker.
    pub fn open(engine: &Arc<Engine>, data_folder: &Path, secret: Option<&Secret>) -> Result<Arc<Self>> {
        let homes_file = data_folder.join("buckets.json");
        let cluster = Arc::new(Self {
            database: engine.database.clone(),
            dialer: secret.map(Dialer::new).transpose()?,
            members: DashMap::new(),
            homes: Assignment::read(&homes_file).into(),
            homes_file,
        });
        engine.add_system_view(view::view(&cluster));
        let _ = engine.distributor.set(cluster.clone());
        Ok(cluster)
    }

    /// Fails unless a server with these workers can take this one too.
    pub fn admit<'a>(
        has_secret: bool,
        new: &WorkerDefinition,
        others: impl Iterator<Item = &'a WorkerDefinition>,
    ) -> Result<()> {
        link::url_of(&new.address)?;
        for (count, other) in others.enumerate() {
            if other.name.eq_ignore_ascii_case(&new.name) {
                bail!(DUPLICATE_OBJECT, "worker \"{}\" already exists", other.name);
            } else if other.address.eq_ignore_ascii_case(&new.address) {
                bail!(DUPLICATE_OBJECT, "worker \"{}\" has the address {} already", other.name, other.address);
            } else if count + 1 == BUCKETS {
                bail!(PROGRAM_LIMIT_EXCEEDED, "a server can have at most {BUCKETS} workers");
            }
        }
        if has_secret { Ok(()) } else { Err(no_secret()) }
    }

    pub fn has_secret(&self) -> bool {
        self.dialer.is_some()
    }

    /// Tries a worker that is about to be defined, and says why it cannot be used now, if it cannot.
    pub async fn greet(&self, definition: &WorkerDefinition) -> Option<Error> {
        let member = self.member(definition);
        member.probe().await;
        member.status().failure
    }

    fn member(&self, definition: &WorkerDefinition) -> Arc<Member> {
        let start = || Member::start(definition.address.clone(), self.dialer.clone());
        self.members.entry(definition.address.clone()).or_insert_with(start).clone()
    }

    /// The defined workers, in the order of their names.
    fn defined(&self) -> Vec<(WorkerDefinition, Arc<Member>)> {
        let definitions = self.database.definitions();
        let with_member = |definition: &WorkerDefinition| {
            let member = self.member(definition);
            member.was_defined.store(true, Relaxed);
            (definition.clone(), member)
        };
        definitions.workers.values().map(with_member).collect()
    }

    /// The workers that pass `counts`, with the buckets of the others shared out among them.
    fn crew(&self, counts: impl Fn(&Member) -> bool) -> Option<Crew> {
        let all: Vec<_> = self.defined().into_iter().map(|(_, member)| member).collect();
        let mut homes = self.homes.lock();
        if homes.balance(&addresses(&all)) {
            homes.write(&self.homes_file);
        }
        let members: Vec<_> = all.into_iter().filter(|member| counts(member)).collect();
        let mut now = homes.clone();
        now.balance(&addresses(&members));
        Some(Crew { dialer: self.dialer.clone()?, owners: now.positions(&addresses(&members))?, members })
    }
}

fn addresses(members: &[Arc<Member>]) -> Vec<&str> {
    members.iter().map(|member| member.address.as_str()).collect()
}

#[async_trait]
impl Distributor for Cluster {
    async fn rule(&self, job: Job<'_>) -> Option<Rule> {
        let least = if job.mode == Distribute::Always { 0 } else { LEAST_ROWS };
        if self.database.definitions().workers.is_empty() || estimates::stored_rows(job.plan)? < least {
            return None;
        }
        futures::future::join_all(self.defined().iter().map(|(_, member)| member.first_contact())).await;
        Some(Arc::new(Staging::new(self.crew(Member::is_usable)?, &job)))
    }

    fn stage(&self, node: &Arc<dyn ExecutionPlan>) -> Option<Arc<dyn ExecutionPlan>> {
        node.downcast_ref::<ExchangeExec>().map(|exchange| exchange.stage.clone())
    }
}
