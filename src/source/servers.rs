//! The linked servers by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Server;
use crate::error;
use crate::error::Result;
use crate::sql::Name;

/// The linked servers of one database state, from the catalog and from the config file.
#[derive(Clone, Default)]
pub struct Servers {
    by_name: BTreeMap<String, Arc<Server>>,
}

impl Servers {
    /// Adds a server, or replaces the one of its name.
    pub fn put(&mut self, server: Arc<Server>) {
        self.by_name.insert(server.name().into(), server);
    }

    pub fn remove(&mut self, name: &str) {
        self.by_name.remove(name);
    }

    pub fn find(&self, name: &Name) -> Result<Option<Arc<Server>>> {
        Ok(name.find_local(self.by_name.values(), |server| server.name())?.cloned())
    }

    /// As `find`, but a missing server is an error that suggests a near name.
    pub fn get(&self, name: &Name) -> Result<Arc<Server>> {
        self.find(name)?.ok_or_else(|| {
            error!(UNDEFINED_OBJECT, "linked server \"{name}\" does not exist")
                .hint("Link it with CREATE SERVER. The view linkwire.servers lists those there are.")
                .suggest(&name.text, self.by_name.keys())
        })
    }

    pub fn all(&self) -> Vec<Arc<Server>> {
        self.by_name.values().cloned().collect()
    }
}
