//! The clients that are logged in: what each is doing and holding, and the ways to stop it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::catalog::User;
use crate::error::{Error, Result};
use crate::storage::IndexedSnapshot;
use crate::txn::State;
use crate::types::now;
use crate::work::{Account, Interrupt};
use crate::{bail, error};

/// Bytes of a statement that are shown, as in PostgreSQL.
const SHOWN_BYTES: usize = 1024;

#[derive(Clone, Default)]
pub struct Clients(Arc<Mutex<BTreeMap<i32, Arc<Client>>>>);

pub struct Client {
    pub process_id: i32,
    /// What a cancel request must give besides the process id.
    pub secret: i32,
    pub user: String,
    pub socket: Socket,
    /// All times are in microseconds since 1970.
    pub connected_at: i64,
    pub account: Arc<Account>,
    /// Fires when the connection is to end.
    pub ended: CancellationToken,
    /// What it is then told, unless an admin asked for that.
    pub farewell: OnceLock<Error>,
    /// Since when the server has been waiting for it to send or to read, or 0.
    awaited_since: AtomicI64,
    activity: Mutex<Activity>,
    pins: Mutex<Vec<Weak<Pins>>>,
}

/// What can be known of a client's socket while its own task is busy.
#[derive(Clone, Copy)]
pub struct Socket {
    pub address: SocketAddr,
    #[cfg(target_os = "linux")]
    descriptor: std::os::fd::RawFd,
}

/// The stored rows that one query reads. It does not keep them alive.
#[derive(Default)]
pub struct Pins(Mutex<Vec<Weak<IndexedSnapshot>>>);

#[derive(Clone, Default)]
pub struct Activity {
    pub application: String,
    /// In the words of `pg_stat_activity`.
    pub state: &'static str,
    pub changed_at: i64,
    pub query: String,
    pub query_at: Option<i64>,
    pub transaction_at: Option<i64>,
    /// The state that its transaction keeps between statements, if any.
    pub view: Weak<State>,
}

/// A client's place among the others, which is given up when this is dropped.
pub struct ConnectionSlot {
    pub client: Arc<Client>,
    clients: Clients,
}

impl Clients {
    /// `limit` is for all clients together.
    pub fn slot(
        &self,
        limit: usize,
        user: &User,
        account: Arc<Account>,
        socket: Socket,
        ended: CancellationToken,
    ) -> Result<ConnectionSlot> {
        let mut clients = self.0.lock();
        check_room(limit, user, clients.values())?;
        let process_id = loop {
            let candidate = rand::random_range(1..=i32::MAX);
            if !clients.contains_key(&candidate) {
                break candidate;
            }
        };
        let connected_at = now();
        let client = Arc::new(Client {
            process_id,
            secret: rand::random(),
            user: user.name.clone(),
            socket,
            connected_at,
            account,
            ended,
            farewell: OnceLock::new(),
            awaited_since: 0.into(),
            activity: Mutex::new(Activity { state: "idle", changed_at: connected_at, ..Activity::default() }),
            pins: Mutex::default(),
        });
        clients.insert(process_id, client.clone());
        Ok(ConnectionSlot { client, clients: self.clone() })
    }

    pub fn find(&self, process_id: i32) -> Option<Arc<Client>> {
        self.0.lock().get(&process_id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Client>> {
        self.0.lock().values().cloned().collect()
    }
}

/// Fails unless a user may connect beside these clients.
fn check_room<'a>(limit: usize, user: &User, clients: impl Iterator<Item = &'a Arc<Client>> + Clone) -> Result<()> {
    let all = clients.clone().count();
    let hint = || format!("Close some of the {all} connections, or raise limits.connections in the config.");
    if all >= limit {
        return Err(error!(TOO_MANY_CONNECTIONS, "sorry, too many clients already").hint(hint()));
    }
    if user.admin {
        return Ok(());
    }
    let ordinary = (limit - (limit / 5).clamp(1, 3)).max(1);
    if clients.clone().filter(|other| !other.account.is_admin).count() >= ordinary {
        return Err(error!(TOO_MANY_CONNECTIONS, "remaining connection slots are reserved for admins").hint(hint()));
    }
    let share = (ordinary - ordinary.div_ceil(10)).max(1);
    let own = clients.filter(|other| other.user == user.name).count();
    if own >= user.connection_limit.map_or(share, |limit| limit as usize) {
        bail!(TOO_MANY_CONNECTIONS, "too many connections for role \"{}\"", user.name);
    }
    Ok(())
}

impl Client {
    pub fn cancel(&self) {
        self.account.interrupt(Interrupt::Cancel);
    }

    /// Ends the connection, whatever it is doing.
    pub fn end(&self) {
        self.ended.cancel();
        self.account.interrupt(Interrupt::End);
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

    pub fn set_awaited(&self, is_awaited: bool) {
        self.awaited_since.store(if is_awaited { now() } else { 0 }, Ordering::Relaxed);
    }

    /// For how long the server has been waiting for it, if it is.
    pub fn idle_time(&self) -> Option<Duration> {
        let since = self.awaited_since.load(Ordering::Relaxed);
        (since != 0).then(|| Duration::from_micros((now() - since).try_into().unwrap_or(0)))
    }

    pub fn new_pins(&self) -> Arc<Pins> {
        let (new, mut pins) = (Arc::<Pins>::default(), self.pins.lock());
        pins.retain(|pins| pins.strong_count() > 0);
        pins.push(Arc::downgrade(&new));
        new
    }

    /// The rows that its transaction and its open queries keep alive.
    pub fn pinned_rows(&self) -> Vec<Arc<IndexedSnapshot>> {
        let view = self.activity().view.upgrade();
        let mut rows: Vec<_> = view.iter().flat_map(|view| view.all_rows()).cloned().collect();
        for pins in self.pins.lock().iter().filter_map(Weak::upgrade) {
            rows.extend(pins.0.lock().iter().filter_map(Weak::upgrade));
        }
        rows
    }
}

impl Socket {
    pub fn of(stream: &TcpStream) -> std::io::Result<Self> {
        Ok(Self {
            address: stream.peer_addr()?,
            #[cfg(target_os = "linux")]
            descriptor: std::os::fd::AsRawFd::as_raw_fd(stream),
        })
    }

    /// Whether the client has closed its end. Only Linux can tell without reading.
    pub fn is_closed(self) -> bool {
        #[cfg(target_os = "linux")]
        {
            let mut request = libc::pollfd { fd: self.descriptor, events: libc::POLLRDHUP, revents: 0 };
            // SAFETY: the call writes only to the one request. If the socket is gone, so is its client.
            unsafe { libc::poll(&mut request, 1, 0) > 0 }
        }
        #[cfg(not(target_os = "linux"))]
        false
    }
}

impl Pins {
    pub fn add(&self, rows: &Arc<IndexedSnapshot>) {
        let mut pinned = self.0.lock();
        if !pinned.iter().any(|known| std::ptr::eq(known.as_ptr(), Arc::as_ptr(rows))) {
            pinned.push(Arc::downgrade(rows));
        }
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
