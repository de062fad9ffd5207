//! The clients that are logged in: what each is doing, and the ways to stop it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::error;
use crate::error::Result;
use crate::types::now;

/// Bytes of a statement that are shown, as in PostgreSQL.
const SHOWN_BYTES: usize = 1024;

#[derive(Clone, Default)]
pub struct Clients(Arc<Mutex<BTreeMap<i32, Arc<Client>>>>);

pub struct Client {
    pub process_id: i32,
    /// What a cancel request must give besides the process id.
    pub secret: i32,
    pub user: String,
    pub address: SocketAddr,
    /// All times are in microseconds since 1970.
    pub connected_at: i64,
    /// Fires when the connection is to end.
    pub ended: CancellationToken,
    cancel: watch::Sender<()>,
    activity: Mutex<Activity>,
}

#[derive(Clone, Default)]
pub struct Activity {
    pub application: String,
    /// In the words of `pg_stat_activity`.
    pub state: &'static str,
    pub changed_at: i64,
    pub query: String,
    pub query_at: Option<i64>,
    pub transaction_at: Option<i64>,
}

/// A client's place among the others, which is given up when this is dropped.
pub struct ConnectionSlot {
    pub client: Arc<Client>,
    /// Changes when its statement is to be cancelled.
    pub cancelled: watch::Receiver<()>,
    clients: Clients,
}

impl Clients {
    pub fn slot(
        &self,
        limit: usize,
        user: &str,
        address: SocketAddr,
        ended: CancellationToken,
    ) -> Result<ConnectionSlot> {
        let mut clients = self.0.lock();
        if clients.len() >= limit {
            return Err(error!(TOO_MANY_CONNECTIONS, "sorry, too many clients already")
                .hint(format!("Close one of the {limit} connections, or raise limits.connections in the config.")));
        }
        let process_id = loop {
            let candidate = rand::random_range(1..=i32::MAX);
            if !clients.contains_key(&candidate) {
                break candidate;
            }
        };
        let ((cancel, cancelled), connected_at) = (watch::channel(()), now());
        let activity = Mutex::new(Activity { state: "idle", changed_at: connected_at, ..Activity::default() });
        let (secret, user) = (rand::random(), user.into());
        let client = Arc::new(Client { process_id, secret, user, address, connected_at, ended, cancel, activity });
        clients.insert(process_id, client.clone());
        Ok(ConnectionSlot { client, cancelled, clients: self.clone() })
    }

    pub fn find(&self, process_id: i32) -> Option<Arc<Client>> {
        self.0.lock().get(&process_id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Client>> {
        self.0.lock().values().cloned().collect()
    }
}

impl Client {
    pub fn cancel(&self) {
        self.cancel.send_replace(());
    }

    /// The activity stays locked meanwhile, so no statement that has begun is cut off.
    pub fn end_if_idle(&self) {
        let activity = self.activity();
        if activity.state == "idle" {
            self.ended.cancel();
        }
    }

    pub fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock()
    }
}

impl Activity {
    /// The caller sees to it that `query` holds no secret.
    pub fn begin(&mut self, query: &str, now: i64) {
        self.query.clear();
        self.query.push_str(&query[..query.floor_char_boundary(SHOWN_BYTES)]);
        (self.state, self.changed_at, self.query_at) = ("active", now, Some(now));
        self.transaction_at.get_or_insert(now);
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.clients.0.lock().remove(&self.client.process_id);
    }
}
