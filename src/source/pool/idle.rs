//! The connections that wait for a statement, and the task that closes those which have waited too long.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::{sleep_until, timeout};

use super::lease::CLEANUP_TIMEOUT;
use crate::source::driver::Connection;

pub struct Idle {
    pub connection: Box<dyn Connection>,
    pub database: Option<String>,
    pub since: Instant,
}

#[derive(Default)]
pub struct IdleConnections(Mutex<State>);

#[derive(Default)]
struct State {
    /// Least recently used first.
    connections: Vec<Idle>,
    has_reaper: bool,
}

impl IdleConnections {
    pub fn len(&self) -> usize {
        self.0.lock().connections.len()
    }

    pub fn clear(&self) {
        self.0.lock().connections.clear();
    }

    /// Without a `limit`, the connection is kept for any time.
    pub fn put(self: &Arc<Self>, idle: Idle, limit: Option<Duration>) {
        let mut state = self.0.lock();
        state.connections.push(idle);
        if let Some(limit) = limit.filter(|_| !state.has_reaper) {
            state.has_reaper = true;
            tokio::spawn(reap(Arc::downgrade(self), limit));
        }
    }

    pub fn pop(&self) -> Option<Idle> {
        self.0.lock().connections.pop()
    }

    /// Takes a connection to the database. If there is none, closes others until no more than `room` are left.
    pub fn take(&self, database: &Option<String>, room: usize) -> Option<Box<dyn Connection>> {
        let connections = &mut self.0.lock().connections;
        while let Some(at) = connections.iter().rposition(|idle| idle.database == *database) {
            let Idle { connection, .. } = connections.remove(at);
            if connection.is_reusable() {
                return Some(connection);
            }
        }
        connections.drain(..connections.len().saturating_sub(room));
        None
    }
}

/// Runs for as long as there are idle connections.
async fn reap(pool: Weak<IdleConnections>, limit: Duration) {
    while let Some(idle) = pool.upgrade() {
        let (expired, oldest) = {
            let mut state = idle.0.lock();
            let count = state.connections.iter().take_while(|idle| idle.since.elapsed() >= limit).count();
            let expired: Vec<Idle> = state.connections.drain(..count).collect();
            state.has_reaper = !state.connections.is_empty();
            (expired, state.connections.first().map(|idle| idle.since))
        };
        drop(idle);
        for Idle { connection, .. } in expired {
            let _ = timeout(CLEANUP_TIMEOUT, connection.close()).await;
        }
        let Some(since) = oldest else { return };
        sleep_until((since + limit).into()).await;
    }
}
