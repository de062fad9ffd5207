//! What a plan that names a source rests on besides the definitions: what the source says of its tables, and which cached
//! tables could be read in their place.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::SECOND;
use crate::catalog::{RelationId, StandIn};
use crate::query::Caller;
use crate::query::metadata::{Description, Metadata};
use crate::txn::State;
use crate::types::now;

pub struct Premises {
    descriptions: Vec<Description>,
    caches: Vec<Cache>,
    /// When all of them were last found to hold.
    confirmed_at: AtomicI64,
}

/// A loaded cached table, whether it is stale, and what it stands in for.
type Cache = (RelationId, bool, Option<Arc<StandIn>>);

impl Premises {
    pub fn new(metadata: &Metadata, state: &State) -> Self {
        Self { descriptions: metadata.descriptions(), caches: caches(state), confirmed_at: now().into() }
    }

    /// Whether they still hold. The caches are looked at once a second, since the source's answer is never the worse one.
    /// So are the descriptions of a statement that `is_guarded`, which its source would refuse after a change.
    pub async fn hold(&self, state: &State, caller: Option<&Caller>, is_guarded: bool) -> bool {
        let (last, now) = (self.confirmed_at.load(Relaxed), now());
        let is_due = !(last..last + SECOND).contains(&now);
        if is_due && caches(state) != self.caches {
            return false;
        }
        for description in self.descriptions.iter().filter(|_| is_due || !is_guarded) {
            if !Box::pin(description.holds(caller)).await {
                return false;
            }
        }
        if is_due {
            self.confirmed_at.store(now, Relaxed);
        }
        true
    }
}

fn caches(state: &State) -> Vec<Cache> {
    let loaded = state.loaded_caches();
    let mut caches: Vec<_> =
        loaded.map(|(id, version)| (id, state.fresh_rows(id).is_none(), version.metadata.stand_in.clone())).collect();
    caches.sort_unstable_by_key(|(id, ..)| *id);
    caches
}
