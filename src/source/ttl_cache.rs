//! A small TTL cache: what was learnt from a source is kept for a minute at most.

use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;

const LIFETIME: Duration = Duration::from_secs(60);
const CAPACITY: usize = 1024;

/// A map whose entries expire. Its clones share their entries.
#[derive(Clone)]
pub struct TtlCache<K: Eq + Hash, V>(Arc<DashMap<K, (V, Instant)>>);

impl<K: Eq + Hash, V> Default for TtlCache<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Eq + Hash, V: Clone> TtlCache<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        let (value, learnt) = &*self.0.get(key)?;
        (learnt.elapsed() < LIFETIME).then(|| value.clone())
    }

    pub fn put(&self, key: K, value: V) {
        if self.0.len() >= CAPACITY {
            self.0.clear();
        }
        self.0.insert(key, (value, Instant::now()));
    }

    /// Empties the cache, and returns whether it held anything.
    pub fn clear(&self) -> bool {
        let held_any = !self.0.is_empty();
        self.0.clear();
        held_any
    }
}
