//! One cached table while the server runs: its versions, its timers and the load that it is in.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::merge::LoadProgress;
use super::options::Options;
use super::query::zone_of;
use super::schedule::Timer;
use crate::catalog::{LoadId, LoadOutcome, LoadType, Relation, RelationId};
use crate::error;
use crate::error::{Error, Result};
use crate::storage::{PhysicalLayout, Served, Store, Version};
use crate::types::{Column, Zone, now};

pub struct Table {
    pub id: RelationId,
    /// Whoever holds this may change the table. It is granted in order of asking.
    pub turn: tokio::sync::Mutex<()>,
    pub state: Mutex<State>,
    /// Tells the table's scheduler that the state has changed.
    pub changed: Notify,
    /// Fires when the table is dropped or the server stops.
    pub closed: CancellationToken,
}

/// A table's definition, and its options with the profiles filled in.
#[derive(Clone)]
pub struct Definition {
    pub relation: Arc<Relation>,
    pub options: Arc<Options>,
}

impl Definition {
    /// How rows with these columns are to be arranged.
    pub fn physical_layout(&self, columns: &[Column]) -> Result<Arc<PhysicalLayout>> {
        let Options { partition, distribution, .. } = &*self.options;
        PhysicalLayout::new(
            columns,
            self.relation.indexes(),
            partition.as_ref(),
            distribution,
            zone_of(&self.relation)?,
        )
        .map(Arc::new)
    }
}

pub struct State {
    pub definition: Definition,
    /// False while the table is being created.
    pub in_catalog: bool,
    /// Oldest first.
    pub versions: Vec<Version>,
    pub refresh: Timer,
    pub verify: Timer,
    pub running: Option<Running>,
    /// Cancels the load that the schedule started, if one is under way.
    pub scheduled: CancellationToken,
    pub last_error: Option<Error>,
    pub outcomes: Outcomes,
    /// The ends of loads that the catalog could not take, as on a full disk.
    pub unrecorded: Vec<LoadOutcome>,
    /// The table that one of this table's hooks is waiting to load.
    pub waits_for: Option<RelationId>,
    zone: Zone,
}

/// How the loads since the start have ended.
#[derive(Clone, Copy, Default)]
pub struct Outcomes {
    pub loads: u64,
    pub failures: u64,
}

pub struct Running {
    pub id: LoadId,
    pub load_type: LoadType,
    pub load_progress: Arc<Mutex<LoadProgress>>,
}

impl Table {
    pub fn new(definition: Definition, closed: CancellationToken) -> Result<Arc<Self>> {
        let id = definition.relation.id;
        let state = State {
            zone: zone_of(&definition.relation)?,
            definition,
            in_catalog: false,
            versions: vec![],
            refresh: Timer::at(None),
            verify: Timer::at(None),
            running: None,
            scheduled: CancellationToken::new(),
            last_error: None,
            outcomes: Outcomes::default(),
            unrecorded: vec![],
            waits_for: None,
        };
        Ok(Arc::new(Self { id, turn: Default::default(), state: Mutex::new(state), changed: Notify::new(), closed }))
    }

    pub fn definition(&self) -> Definition {
        self.state.lock().definition.clone()
    }

    pub fn versions(&self) -> Vec<Version> {
        self.state.lock().versions.clone()
    }

    /// Makes a committed change visible to readers.
    pub fn publish(&self, store: &Store, definition: Definition, versions: Vec<Version>) {
        let mut state = self.state.lock();
        let (name, options) = (definition.relation.name.clone(), &definition.options);
        let rows =
            if versions.is_empty() { Err(not_loaded(&name, state.last_error.as_ref())) } else { Ok(versions.clone()) };
        let max_staleness = options.max_staleness.map(|limit| (limit, options.on_stale));
        store.serve(self.id, Served { name, versions: rows, max_staleness });
        (state.definition, state.versions, state.in_catalog) = (definition, versions, true);
    }
}

impl State {
    /// The next load that the schedule asks for, and when.
    pub fn next_load(&self) -> Option<(i64, LoadType)> {
        let timers = [(self.refresh.due, LoadType::Incremental), (self.verify.due, LoadType::Verify)];
        timers.into_iter().filter_map(|(due, load_type)| Some((due?, load_type))).min_by_key(|(due, _)| *due)
    }

    /// Sets the timers that a load of this type has satisfied. A table without rows is due at once.
    pub fn reschedule(&mut self, done: LoadType) {
        let Some(current) = self.versions.last() else {
            (self.refresh, self.verify) = (Timer::at(Some(now())), Timer::at(None));
            return;
        };
        let options = &self.definition.options;
        if done != LoadType::Verify {
            self.refresh = Timer::after(current.metadata.read_at, &options.refresh, self.zone);
        }
        if done != LoadType::Incremental {
            self.verify = Timer::after(current.metadata.verified_at, &options.verify, self.zone);
        }
    }

    pub fn back_off(&mut self, failed: LoadType) {
        if failed == LoadType::Verify { self.verify.back_off() } else { self.refresh.back_off() }
    }
}

fn not_loaded(table: &str, cause: Option<&Error>) -> Error {
    let error = match cause {
        Some(cause) => Error::new(cause.state().clone(), format!("cached table \"{table}\" cannot be read: {cause}")),
        None => {
            error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cached table \"{table}\" has not been loaded since the start")
        }
    };
    error.hint("It is being loaded from its source. See linkwire.caches, or wait with REFRESH CACHED TABLE.")
}
