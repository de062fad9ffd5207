//! A small TTL cache: what was learnt from a source is kept for a minute at most.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const LIFETIME: Duration = Duration::from_secs(60);
const CAPACITY: usize = 1024;

/// A map whose entries expire. Its clones share their entries.
#[derive(Clone)]
pub struct TtlCache<K, V>(Arc<Mutex<HashMap<K, (V, Instant)>>>);

impl<K, V> Default for TtlCache<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Eq + Hash, V: Clone> TtlCache<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        self.0.lock().get(key).filter(|(_, learnt)| learnt.elapsed() < LIFETIME).map(|(value, _)| value.clone())
    }

    pub fn put(&self, key: K, value: V) {
        let mut entries = self.0.lock();
        if entries.len() >= CAPACITY {
            entries.clear();
        }
        entries.insert(key, (value, Instant::now()));
    }

    /// Empties the cache, and returns whether it held anything.
    pub fn clear(&self) -> bool {
        !std::mem::take(&mut *self.0.lock()).is_empty()
    }
}
