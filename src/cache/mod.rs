//! Cached tables: loads, watermarks, verification and their schedule.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::BoxFuture;

use crate::catalog::Relation;
use crate::engine::{Caller, Engine};
use crate::error::Result;
use crate::sql::{Options, QualifiedName, Query};

pub struct Caches {}

pub struct Settings {
    /// The data folder.
    pub folder: PathBuf,
    /// Default options by profile name.
    pub profiles: BTreeMap<String, BTreeMap<String, String>>,
    /// Bytes that all cached tables together may hold.
    pub memory: usize,
    pub loads_per_server: usize,
}

impl Settings {
    /// Refuses a profile with an unknown option or a bad value.
    pub fn check(&self) -> Result<()> { todo!() }
}

/// Runs the SQL of `before_refresh` or `after_refresh` as the relation's owner.
pub type RunHook = Arc<dyn Fn(Arc<Relation>, String) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// Takes the progress notices of a load that a client waits for.
pub type Progress = Arc<dyn Fn(String) + Send + Sync>;

/// Dropping the future of `create`, `refresh` or `verify` cancels that load.
impl Caches {
    /// Reads the last committed loads from disk and adds the system views. It needs no source.
    pub async fn open(engine: Arc<Engine>, settings: Settings) -> Result<Arc<Self>> { todo!() }

    /// Starts the schedule.
    pub fn start(self: &Arc<Self>, hooks: RunHook) { todo!() }

    /// Cancels running loads and waits for them to end.
    pub async fn stop(&self) { todo!() }

    /// Returns after the first load. If that fails, there is no table.
    pub async fn create(
        self: &Arc<Self>,
        name: &QualifiedName,
        options: &Options,
        query: &Query,
        caller: &Caller,
        progress: Progress,
    ) -> Result<()> { todo!() }

    pub async fn alter(self: &Arc<Self>, table: &Relation, options: &Options, progress: Progress) -> Result<()> { todo!() }

    pub async fn refresh(self: &Arc<Self>, table: &Relation, full: bool, progress: Progress) -> Result<()> { todo!() }

    pub async fn verify(self: &Arc<Self>, table: &Relation, progress: Progress) -> Result<()> { todo!() }

    /// Stops the loads and frees the rows and files of each table that the catalog no longer has.
    pub async fn forget_dropped(&self) -> Result<()> { todo!() }
}
