//! Keeping each worker's pieces those of the latest state, in the background.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;

use super::{Cluster, Crew};
use crate::error::Result;
use crate::storage::{Distribution, IndexedSnapshot, Piece};

const INTERVAL: Duration = Duration::from_millis(250);
const ROUND_TIME: Duration = Duration::from_secs(1);
/// The pause after a worker could not take its pieces.
const RETRY_TIME: Duration = Duration::from_secs(5);

/// A worker that is down keeps its buckets for this long, so that a restart copies nothing.
const GRACE: Duration = Duration::from_secs(30);

/// A smaller table without a declared distribution is sent only when a query needs it.
const LEAST_ROWS: usize = 100_000;

impl Cluster {
    /// Runs until it is dropped. A slow worker holds up no other.
    pub async fn keep_up(self: Arc<Self>) {
        let mut rounds: HashMap<String, AbortOnDropHandle<()>> = HashMap::new();
        loop {
            self.release_dropped();
            tokio::time::sleep(INTERVAL).await;
            rounds.retain(|_, round| !round.is_finished());
            let Some(crew) = self.crew(|member| member.is_up() || member.status().since.elapsed() < GRACE) else {
                continue;
            };
            for (position, member) in crew.members.iter().enumerate().filter(|(_, member)| member.is_up()) {
                let (cluster, crew, member) = (self.clone(), crew.clone(), member.clone());
                rounds.entry(member.address.clone()).or_insert_with(|| {
                    AbortOnDropHandle::new(tokio::spawn(async move {
                        let outcome = cluster.supply(&crew, position).await;
                        let pause = if outcome.is_ok() { Duration::ZERO } else { RETRY_TIME };
                        member.note_upkeep(outcome);
                        tokio::time::sleep(pause).await;
                    }))
                });
            }
        }
    }

    async fn supply(&self, crew: &Crew, position: usize) -> Result<()> {
        let member = &crew.members[position];
        let (mut wanted, mut ahead) = (HashSet::new(), Vec::<Piece>::new());
        for table in self.tables() {
            let distribution = table.physical_layout.distribution;
            let is_ahead = distribution != Distribution::RoundRobin || table.rows() >= LEAST_ROWS;
            let is_own =
                |piece: &Piece| distribution == Distribution::Replicate || crew.owners[piece.bucket] == position;
            for piece in table.pieces().filter(is_own) {
                wanted.insert(piece.name());
                ahead.extend((is_ahead && member.lacking([&piece].into_iter()) > 0).then_some(piece));
            }
        }
        member.keep_only(&wanted).await?;
        // The next round goes on, by the buckets and the tables as they are then.
        let started = Instant::now();
        for piece in ahead.iter().take_while(|_| started.elapsed() < ROUND_TIME) {
            member.supply(piece).await?;
        }
        Ok(())
    }

    fn tables(&self) -> Vec<Arc<IndexedSnapshot>> {
        let state = self.database.state();
        state.definitions.relations.keys().filter_map(|id| state.rows(*id).cloned()).collect()
    }

    /// Forgets the workers that are not defined, and has those that were remove their pieces.
    fn release_dropped(&self) {
        let defined = self.defined();
        self.members.retain(|_, member| {
            let was_defined = member.was_defined.load(Relaxed);
            // One that has just been greeted may be defined by a transaction that is about to commit.
            let may_come = !was_defined && member.status().since.elapsed() < GRACE;
            let stays = may_come || defined.iter().any(|(_, own)| Arc::ptr_eq(own, member));
            if was_defined && !stays {
                let member = member.clone();
                tokio::spawn(tokio::time::timeout(GRACE, async move { member.release().await }));
            }
            stays
        });
    }
}
