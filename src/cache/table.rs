//! A cached table's definition with its options filled in, and what the server knows of it besides its rows.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::merge::LoadProgress;
use super::options::Options;
use super::query::zone_of;
use super::schedule::Schedule;
use super::schedule::Timer;
use crate::bail;
use crate::catalog::{LoadId, LoadOutcome, LoadType, Relation, RelationId};
use crate::error::{Error, Result};
use crate::sql::Kind;
use crate::storage::{Budget, IndexedSnapshot, PhysicalLayout, Snapshot, Version};
use crate::txn::Follows;
use crate::txn::{CachedTable, OnStale, Profiles, State};
use crate::types::{Column, Zone, now};

/// Without `max_staleness`, a table is stale this long after so many refreshes were due and could have ended.
const MISSED_REFRESHES: usize = 3;
/// What stands for a streamed table's refresh interval in that.
const STREAM_REFRESH: Schedule = Schedule::Every(Duration::from_secs(5));
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Definition {
    pub relation: Arc<Relation>,
    pub options: Arc<Options>,
    profiles: Arc<Profiles>,
    zone: Zone,
}

impl Definition {
    pub fn new(relation: Arc<Relation>, profiles: Arc<Profiles>) -> Result<Self> {
        let Some(given) = relation.cache_options() else {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a cached table", relation.name);
        };
        // A materialized view is refreshed by hand, whatever the default profile says.
        let options = if relation.stated_kind() == Kind::MaterializedView {
            let by_hand = ["refresh", "verify"].map(|name| (name.into(), "manual".into())).into();
            let mut profiles = Profiles::clone(&profiles);
            profiles.insert("default".into(), by_hand);
            Options::resolve(given, &profiles)
        } else {
            Options::resolve(given, &profiles)
        };
        Ok(Self { options: Arc::new(options?), zone: zone_of(&relation)?, relation, profiles })
    }

    /// A cached table as a state has it.
    pub fn in_state(state: &State, id: RelationId) -> Option<(Self, Arc<CachedTable>)> {
        let rows = state.cache(id)?;
        let definition = Self::new(state.definitions.relations.get(&id)?.clone(), rows.profiles.clone()).ok()?;
        Some((definition, rows.clone()))
    }

    pub fn has_hooks(&self) -> bool {
        self.options.before_refresh.is_some() || self.options.after_refresh.is_some()
    }

    /// How rows with these columns are to be arranged.
    pub fn physical_layout(&self, columns: &[Column]) -> Result<Arc<PhysicalLayout>> {
        let Options { partition, distribution, .. } = &*self.options;
        PhysicalLayout::new(columns, self.relation.indexes(), partition.as_ref(), distribution, self.zone).map(Arc::new)
    }

    /// Gives the current version the indexes, partitions and distribution of this definition.
    pub fn rearranged(&self, mut versions: Vec<Version>, budget: &Arc<Budget>) -> Result<Vec<Version>> {
        let Some(Version { snapshot, .. }) = versions.last_mut() else {
            return self.physical_layout(&self.relation.columns).map(|_| versions);
        };
        let physical_layout = self.physical_layout(&snapshot.layout.columns)?;
        *snapshot = Arc::new(IndexedSnapshot::new(Snapshot::clone(snapshot), &physical_layout, &[snapshot], budget)?);
        Ok(versions)
    }

    /// As [`Self::rearranged`], for versions from the disk.
    pub fn restored(&self, mut versions: Vec<Version>, budget: &Arc<Budget>) -> Result<Vec<Version>> {
        let Some(Version { snapshot, .. }) = versions.last_mut() else { return self.rearranged(versions, budget) };
        let physical_layout = self.physical_layout(&snapshot.layout.columns)?;
        *snapshot = Arc::new(IndexedSnapshot::restored(Snapshot::clone(snapshot), &physical_layout, budget)?);
        Ok(versions)
    }

    /// The table with as many of these versions as it keeps.
    pub fn with_versions(&self, versions: Vec<Version>) -> CachedTable {
        self.after_load(versions, Duration::ZERO)
    }

    /// As [`Self::with_versions`], where the last of them is known to have taken so long to read.
    pub fn after_load(&self, mut versions: Vec<Version>, took: Duration) -> CachedTable {
        let Options { durable, max_staleness, on_stale, .. } = *self.options;
        versions.drain(..versions.len().saturating_sub(self.options.versions));
        let refresh = if self.options.is_streamed() { &STREAM_REFRESH } else { &self.options.refresh };
        let missed =
            versions.last().and_then(|last| refresh.time_of(MISSED_REFRESHES, last.metadata.read_at, self.zone));
        let overdue = missed.map(|missed| (missed + took * 2 + GRACE, OnStale::Warn));
        let max_staleness = max_staleness.map(|limit| (limit, on_stale)).or(overdue);
        let follows = match self.options.incremental_key {
            _ if self.relation.stated_kind() == Kind::MaterializedView => Follows::Never,
            Some(_) => Follows::ByDeltas { verifies: self.options.verifies_itself },
            None => Follows::Exactly,
        };
        CachedTable { versions, follows, damage: None, durable, max_staleness, profiles: self.profiles.clone() }
    }
}

pub struct Table {
    pub id: RelationId,
    pub status: Mutex<Status>,
    /// Tells the table's scheduler that the status has changed.
    pub changed: Notify,
    /// Fires when the table is dropped or the server stops.
    pub closed: CancellationToken,
}

pub struct Status {
    pub has_scheduler: bool,
    pub refresh: Timer,
    pub verify: Timer,
    /// Whether a cached table that it reads has changed since its last load began.
    pub has_changed_input: bool,
    /// The earliest that this may start a load. `None` for a table that is refreshed by hand.
    pub rests_until: Option<i64>,
    pub running: Option<Running>,
    /// Cancels the load that the schedule started, if one is under way.
    pub scheduled: CancellationToken,
    pub last_error: Option<Error>,
    pub outcomes: Outcomes,
    /// The ends of loads that the catalog could not take, as on a full disk.
    pub unrecorded: Vec<LoadOutcome>,
}

/// How the loads since the start have ended.
#[derive(Clone, Copy, Default)]
pub struct Outcomes {
    pub loads: u64,
    pub failures: u64,
}

/// A load that is reading.
pub struct Running {
    pub id: LoadId,
    pub load_type: LoadType,
    pub definition: Definition,
    pub progress: Arc<Mutex<LoadProgress>>,
}

impl Table {
    pub fn new(id: RelationId, closed: CancellationToken) -> Arc<Self> {
        let status = Status {
            has_scheduler: false,
            refresh: Timer::at(None),
            verify: Timer::at(None),
            has_changed_input: false,
            rests_until: None,
            running: None,
            scheduled: CancellationToken::new(),
            last_error: None,
            outcomes: Outcomes::default(),
            unrecorded: vec![],
        };
        Arc::new(Self { id, status: Mutex::new(status), changed: Notify::new(), closed })
    }
}

impl Status {
    /// The next load that the schedule asks for, and when.
    pub fn next_load(&self) -> Option<(i64, LoadType)> {
        let following = self.rests_until.filter(|_| self.has_changed_input);
        let timers = [
            (self.refresh.due, LoadType::Incremental),
            (following, LoadType::Incremental),
            (self.verify.due, LoadType::Verify),
        ];
        timers.into_iter().filter_map(|(due, load_type)| Some((due?, load_type))).min_by_key(|(due, _)| *due)
    }

    /// Sets the timers that a load of this type has satisfied. A table without rows is due at once.
    pub fn reschedule(&mut self, Definition { options, zone, .. }: &Definition, rows: &CachedTable, done: LoadType) {
        self.rests_until = (!matches!(options.refresh, Schedule::Manual)).then(|| self.rests_until.unwrap_or(0));
        let Some(current) = rows.versions.last() else {
            (self.refresh, self.verify) = (Timer::at(Some(now())), Timer::at(None));
            return;
        };
        if done != LoadType::Verify {
            self.refresh = Timer::after(current.metadata.read_at, &options.refresh, *zone);
        }
        if done != LoadType::Incremental || current.metadata.verified_at == current.metadata.read_at {
            self.verify = Timer::after(current.metadata.verified_at, &options.verify, *zone);
        }
    }

    pub fn back_off(&mut self, failed: LoadType) {
        if failed == LoadType::Verify {
            return self.verify.back_off();
        }
        self.refresh.back_off();
        self.rests_until = self.rests_until.and(self.refresh.due);
    }
}
