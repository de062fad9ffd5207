//! The snapshots in which a `REPEATABLE READ` or `SERIALIZABLE` transaction reads its sources.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Server;

/// A source's snapshot is taken when it is first read, and kept until [`Snapshots::end`].
#[derive(Default)]
pub struct Snapshots(Mutex<HashMap<u64, Arc<Server>>>);

impl Snapshots {
    /// The server as the transaction sees it.
    pub fn of(&self, server: &Arc<Server>) -> Arc<Server> {
        self.0.lock().entry(server.id()).or_insert_with(|| server.on(server.pool().router())).clone()
    }

    pub fn end(&self) {
        self.0.lock().drain().for_each(|(_, server)| server.pool().end_snapshots());
    }
}

impl Drop for Snapshots {
    fn drop(&mut self) {
        self.end();
    }
}
