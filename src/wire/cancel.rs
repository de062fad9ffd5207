//! The clients that are logged in, and cancel requests.
//!
//! A cancel request comes on a connection of its own, and names its target by the process id and
//! the secret that the target was given at login.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::error;
use crate::error::Result;

#[derive(Clone, Default)]
pub struct Clients(Arc<Mutex<HashMap<i32, Client>>>);

struct Client {
    secret: i32,
    cancel: watch::Sender<()>,
}

/// A client's place among the others, which is given up when this is dropped.
pub struct Seat {
    pub process_id: i32,
    pub secret: i32,
    /// Changes when a cancel request comes.
    pub cancelled: watch::Receiver<()>,
    clients: Clients,
}

impl Clients {
    pub fn seat(&self, limit: usize) -> Result<Seat> {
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
        let (secret, (cancel, cancelled)) = (rand::random(), watch::channel(()));
        clients.insert(process_id, Client { secret, cancel });
        Ok(Seat { process_id, secret, cancelled, clients: self.clone() })
    }

    pub fn cancel(&self, process_id: i32, secret: i32) {
        if let Some(client) = self.0.lock().get(&process_id).filter(|client| client.secret == secret) {
            client.cancel.send_replace(());
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.clients.0.lock().remove(&self.process_id);
    }
}
