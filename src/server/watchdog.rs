//! Watches the clients from outside, since one that computes cannot watch itself, and ends those that sit idle on
//! what another user needs.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Instance;
use crate::error::Error;
use crate::query::Client;
use crate::types::now;
use crate::{error, work};

const INTERVAL: Duration = Duration::from_millis(100);

/// A client that has been idle for this long is ended, if a write or a load lacks the memory that it keeps.
const PINNING_TIME: Duration = Duration::from_secs(1);

/// How often such a write or load looks whether the memory has been freed.
const RECLAIM_STEP: Duration = Duration::from_millis(20);

/// A shorter pause between a client's statements is not idleness.
const PAUSE: Duration = Duration::from_millis(300);

pub async fn run(instance: Weak<Instance>) {
    let mut blocking = HashMap::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(instance) = instance.upgrade() else { return };
        work::tick();
        instance.end_abandoned();
        instance.end_blockers(&mut blocking);
    }
}

impl Instance {
    /// Stops the statements of clients that have gone, or that are to end because the server stops.
    fn end_abandoned(&self) {
        let started_before = now() - INTERVAL.as_micros() as i64;
        for client in self.engine.clients.all().iter().filter(|client| client.idle_time().is_none()) {
            let is_long = client.activity().changed_at < started_before;
            if client.ended.is_cancelled() || is_long && client.socket.is_closed() {
                client.end();
            }
        }
    }

    /// `blocking` has for each client the time that it has been idle while another user waited for it. That adds up, or
    /// a pool's keep-alive would hide it.
    fn end_blockers(&self, blocking: &mut HashMap<i32, Duration>) {
        let Some(limit) = self.limits.blocking_transaction else { return };
        let (clients, before) = (&self.engine.clients, std::mem::take(blocking));
        for (holder, waiter) in self.database.locks.waits() {
            let waiter = clients.find(waiter);
            if let Some(holder) = clients.find(holder)
                && !holder.account.is_admin
                && waiter.is_none_or(|waiter| waiter.user != holder.user)
            {
                let pause = holder.idle_time().unwrap_or_default();
                let earlier = before.get(&holder.process_id).copied().unwrap_or_default();
                let idle = earlier + if pause > PAUSE { INTERVAL } else { Duration::ZERO };
                blocking.insert(holder.process_id, idle);
                if idle.max(pause) > limit {
                    evict(&holder, "it holds a lock that another user is waiting for");
                }
            }
        }
    }

    /// Ends another user's idle client that keeps old or uncommitted rows in memory, and says whether there was one.
    /// It blocks its thread until the client has gone.
    pub(super) fn reclaim_rows(&self) -> bool {
        let own = work::account();
        let is_other = |client: &Arc<Client>| own.as_ref().is_none_or(|own| own.share.user != client.user);
        let mut idle = self.engine.clients.all();
        idle.retain(|client| !client.account.is_admin && client.idle_time().is_some() && is_other(client));
        let state = self.database.state();
        let current: HashSet<&str> = state.all_rows().flat_map(|rows| rows.sizes()).map(|(name, _)| name).collect();
        let pinned = |client: &Client| {
            let rows = client.pinned_rows();
            let old = rows.iter().flat_map(|rows| rows.sizes()).filter(|(name, _)| !current.contains(name));
            old.collect::<HashMap<_, _>>().values().sum::<usize>()
        };
        let worst = idle.iter().map(|client| (pinned(client), client)).max_by_key(|(bytes, _)| *bytes);
        let Some((_, client)) = worst.filter(|(bytes, _)| *bytes > self.database.budget.limit() / 100) else {
            return false;
        };
        // It may be between two statements.
        std::thread::sleep(PINNING_TIME.saturating_sub(client.idle_time().unwrap_or_default()));
        if client.ended.is_cancelled() || client.idle_time().is_none_or(|idle| idle < PINNING_TIME) {
            return false;
        }
        evict(client, "it keeps rows in memory that another user's write or load needs");
        for _ in (0..50).take_while(|_| pinned(client) > 0) {
            std::thread::sleep(RECLAIM_STEP);
        }
        std::thread::sleep(RECLAIM_STEP);
        true
    }
}

fn evict(client: &Client, reason: &str) {
    let error: Error = error!(IDLE_IN_TRANSACTION_SESSION_TIMEOUT, "terminating an idle connection, since {reason}");
    if client.farewell.set(error).is_ok() {
        tracing::warn!(user = client.user, pid = client.process_id, "ending an idle connection, since {reason}");
    }
    client.end();
}
