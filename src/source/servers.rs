//! The linked servers by name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;

use super::Server;
use crate::error;
use crate::error::Result;
use crate::sql::Name;

/// The linked servers in force, from the catalog and from the config file.
#[derive(Default)]
pub struct Servers {
    by_name: RwLock<BTreeMap<String, Arc<Server>>>,
    changes: AtomicU64,
}

impl Servers {
    /// Adds a server, or replaces the one of its name.
    pub fn put(&self, server: Arc<Server>) {
        self.by_name.write().insert(server.name().into(), server);
        self.changes.fetch_add(1, Ordering::SeqCst);
    }

    pub fn remove(&self, name: &str) {
        self.by_name.write().remove(name);
        self.changes.fetch_add(1, Ordering::SeqCst);
    }

    /// Differs after each change.
    pub fn version(&self) -> u64 {
        self.changes.load(Ordering::SeqCst)
    }

    pub fn find(&self, name: &Name) -> Result<Option<Arc<Server>>> {
        Ok(name.find_local(self.by_name.read().values(), |server| server.name())?.cloned())
    }

    /// As `find`, but a missing server is an error that suggests a near name.
    pub fn get(&self, name: &Name) -> Result<Arc<Server>> {
        self.find(name)?.ok_or_else(|| {
            error!(UNDEFINED_OBJECT, "linked server \"{name}\" does not exist")
                .hint("Link it with CREATE SERVER. The view linkwire.servers lists those there are.")
                .suggest(&name.text, self.by_name.read().keys())
        })
    }

    pub fn all(&self) -> Vec<Arc<Server>> {
        self.by_name.read().values().cloned().collect()
    }
}
