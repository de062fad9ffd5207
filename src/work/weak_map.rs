//! Values that are shared by key, and last only while someone holds them.

use std::hash::Hash;
use std::sync::{Arc, Weak};

use dashmap::DashMap;

#[derive(Debug)]
pub struct WeakMap<K: Eq + Hash, V>(DashMap<K, Weak<V>>);

impl<K: Eq + Hash, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(DashMap::new())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    pub fn find(&self, key: &K) -> Option<Arc<V>> {
        self.0.get(key)?.upgrade()
    }

    /// `make` must not use the map.
    pub fn find_or_add(&self, key: K, make: impl FnOnce() -> Arc<V>) -> Arc<V> {
        let mut entry = self.0.entry(key).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let value = make();
            *entry = Arc::downgrade(&value);
            drop(entry);
            self.0.retain(|_, value| value.strong_count() > 0);
            value
        })
    }

    /// In no order.
    pub fn values(&self) -> Vec<Arc<V>> {
        self.0.iter().filter_map(|entry| entry.upgrade()).collect()
    }
}
