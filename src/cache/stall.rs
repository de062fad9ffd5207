//! A load's permits at its sources, and what happens to a load that makes no progress.
//!
//! A source that is silent may be blocked, gone, or only slow. So the load soon stops holding up others, and is
//! cancelled only once it has been silent far longer than the table's loads have taken.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use humantime::format_duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::runner::cancelled;
use crate::catalog::{LoadRecord, LoadType};
use crate::error;
use crate::error::{Error, Result};
use crate::work::Account;

/// After this long without a row, a load lets the next one start: the least if its table's loads are quick.
pub const GIVE_WAY_AFTER: [Duration; 2] = [Duration::from_millis(900), Duration::from_secs(5)];

/// A load that holds up no other is not cancelled sooner than this.
const LEAST_TIMEOUT: Duration = Duration::from_secs(30);

/// How many times `limits.loads_per_server` may have given way at once. Each still holds a connection.
const STALLED_PER_RUNNING: usize = 4;

const STALL_MESSAGE: &str = "the load made no progress";

/// For each linked server, the loads that may run there at once and those that may have given way.
pub struct Permits {
    per_server: usize,
    servers: DashMap<String, [Arc<Semaphore>; 2]>,
}

/// One for each of a load's servers, with the permits that it can be traded for.
pub struct Held(Vec<(OwnedSemaphorePermit, Option<Arc<Semaphore>>)>);

impl Permits {
    pub fn new(per_server: usize) -> Self {
        Self { per_server, servers: DashMap::new() }
    }

    /// All loads take their permits in one order, so none deadlocks.
    pub async fn wait(&self, servers: &BTreeSet<String>) -> Result<Held> {
        let mut held = Vec::new();
        for server in servers {
            let new = || [1, STALLED_PER_RUNNING].map(|times| Arc::new(Semaphore::new(self.per_server * times)));
            let [running, stalled] = self.servers.entry(server.clone()).or_insert_with(new).clone();
            held.push((running.acquire_owned().await.map_err(|_| cancelled())?, Some(stalled)));
        }
        Ok(Held(held))
    }
}

/// Follows the progress of one load.
pub struct Watch {
    account: Arc<Account>,
    permits: Held,
    progress: u64,
    since: Instant,
}

impl Watch {
    pub fn new(account: Arc<Account>, permits: Held) -> Self {
        Self { progress: account.progress(), account, permits, since: Instant::now() }
    }

    /// For how long the load has been silent. It is to be called every second.
    pub fn silence(&mut self) -> Duration {
        let progress = self.account.progress();
        if std::mem::replace(&mut self.progress, progress) != progress {
            self.since = Instant::now();
        }
        self.since.elapsed()
    }

    /// Lets other loads start if it is time to, and says whether this one may go on. `history` has its table's last
    /// loads, newest first.
    pub fn may_go_on(&mut self, load_type: LoadType, history: &[LoadRecord]) -> bool {
        let (silence, usual, [least, most]) = (self.since.elapsed(), usual_time(load_type, history), GIVE_WAY_AFTER);
        let has_given_way = silence < usual.map_or(most, |usual| (usual * 4).clamp(least, most)) || self.give_way();
        silence < timeout(load_type, history) && (has_given_way || silence < usual.unwrap_or(most) * 4)
    }

    /// Returns false if too many others have.
    fn give_way(&mut self) -> bool {
        for (permit, stalled) in &mut self.permits.0 {
            if let Some(other) = stalled.clone().and_then(|stalled| stalled.try_acquire_owned().ok()) {
                (*permit, *stalled) = (other, None);
            }
        }
        self.permits.0.iter().all(|(_, stalled)| stalled.is_none())
    }
}

fn usual_time(load_type: LoadType, history: &[LoadRecord]) -> Option<Duration> {
    let longest = |load_type: LoadType| {
        let alike = history.iter().filter(|load| load.status == "SUCCESS" && load.load_type == load_type.name());
        alike.filter_map(|load| load.duration_ms).max()
    };
    let usual = longest(load_type).or_else(|| longest(LoadType::Full).filter(|_| load_type == LoadType::Verify));
    usual.map(|millis| Duration::from_millis(millis.unsigned_abs()))
}

/// How long a load may be silent. Each stall since the last success doubles it, so a source that has only become
/// slower is read in the end.
fn timeout(load_type: LoadType, history: &[LoadRecord]) -> Duration {
    let alike = history.iter().filter(|load| load.load_type == load_type.name());
    let failures = alike.take_while(|load| load.status != "SUCCESS").filter_map(|load| load.error.as_ref());
    let stalls = failures.filter(|error| error.starts_with(STALL_MESSAGE)).count();
    LEAST_TIMEOUT.max(usual_time(load_type, history).unwrap_or_default() * 4) * (1 << stalls.min(10))
}

pub fn stalled(silence: Duration) -> Error {
    error!(QUERY_CANCELED, "{STALL_MESSAGE} for {}", format_duration(Duration::from_secs(silence.as_secs())))
        .hint("Look for a lock at the source. The next load is given twice as long.")
}
