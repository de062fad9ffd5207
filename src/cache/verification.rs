//! When a table with `verify = 'auto'` is verified: as often as is cheap for its source, and when that counts a delete.

use std::time::Duration;

use super::Caches;
use super::lineage::Input;
use super::options::{MAX_VERIFY_INTERVAL, Options};
use super::query::CachedQuery;
use super::schedule::micros;
use crate::catalog::VersionMetadata;
use crate::error::Result;
use crate::query::pushdown::{RemoteRelation, RemoteRows};
use crate::types::now;

/// The verifications at one source take a fiftieth of the time.
pub const TIME_PER_COST: i64 = 50;

/// How much of one measurement may be a new connection or a busy machine, and the least that a verification is expected to take.
const NOISE: i64 = 250_000;
const LEAST_COST: i64 = 10_000;

/// What a verification costs, in microseconds. Within the noise that at most doubles each time, so that one slow run does
/// not keep a small table's deleted rows for fifty times as long.
pub fn cost(took: Duration, last: Option<&VersionMetadata>) -> i64 {
    let (took, expected) = (micros(took), last.map_or(0, |last| last.verify_cost).max(LEAST_COST));
    took.min(2 * expected).max(took - NOISE)
}

/// Whether a delta is followed by a verification, in the same load.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verifying {
    Never,
    AfterDeletes,
    Now,
}

impl Caches {
    pub(super) fn verifying(&self, options: &Options, last: Option<&VersionMetadata>, is_thorough: bool) -> Verifying {
        if !options.verifies_itself || options.incremental_key.is_none() {
            Verifying::Never
        } else if is_thorough || last.is_none_or(|last| self.affordable_at(last) <= now()) {
            Verifying::Now
        } else {
            Verifying::AfterDeletes
        }
    }

    /// When a table can be verified again, if all those of its source take their turns.
    pub(super) fn affordable_at(&self, table: &VersionMetadata) -> i64 {
        let server = |it: &VersionMetadata| it.origins.iter().flatten().next().map(|origin| origin.server.clone());
        let (state, own) = (self.database.state(), server(table));
        let verified = state.loaded_caches().map(|(_, version)| &*version.metadata);
        let peers = verified.filter(|it| (it.checkpoint.is_some() || it.subscription.is_some()) && server(it) == own);
        let cost = peers.map(|it| it.verify_cost).sum::<i64>().max(table.verify_cost);
        table.verified_at.min(now()) + cost.saturating_mul(TIME_PER_COST).min(micros(MAX_VERIFY_INTERVAL))
    }
}

/// What the counters of deletes say of the tables that a query reads.
pub async fn deletions(query: &CachedQuery) -> Result<String> {
    let mut counters = Vec::new();
    for input in &query.lineage.inputs {
        if let Input::Remote(RemoteRelation { server, rows: RemoteRows::Table(table) }) = input {
            match server.deletions(table).await {
                Err(why) if why.is_connection_failure() => return Err(why),
                // They are only a help.
                outcome => counters.push(outcome.unwrap_or_default()),
            }
        }
    }
    Ok(counters.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_run_counts_only_beyond_the_noise() {
        let after = |last: i64, millis| {
            let last = VersionMetadata { verify_cost: last * 1000, ..VersionMetadata::default() };
            cost(Duration::from_millis(millis), Some(&last)) / 1000
        };
        assert_eq!([after(0, 200), after(150, 200), after(150, 3), after(0, 2000)], [20, 200, 3, 1750]);
    }
}
