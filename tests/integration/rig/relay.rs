//! Stands between linkwire and a source: counts what the source sends, and fails on demand.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Relay {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    received: AtomicUsize,
    down: AtomicBool,
    closed: AtomicBool,
    sockets: Mutex<Vec<Arc<TcpStream>>>,
}

impl Relay {
    pub fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = relay.state.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !state.closed.load(SeqCst)) {
                let mut sockets = state.sockets.lock().unwrap();
                if !state.down.load(SeqCst) {
                    let (near, far) = (Arc::new(near), Arc::new(TcpStream::connect(target).unwrap()));
                    sockets.retain(|socket| Arc::strong_count(socket) > 1);
                    sockets.extend([near.clone(), far.clone()]);
                    pump(near.clone(), far.clone(), None);
                    pump(far, near, Some(state.clone()));
                }
            }
        });
        relay
    }

    /// Bytes that the source has sent so far.
    pub fn received(&self) -> usize {
        self.state.received.load(SeqCst)
    }

    /// Bytes that the source sends while `work` runs.
    pub fn received_during(&self, work: impl FnOnce()) -> usize {
        let before = self.received();
        work();
        self.received() - before
    }

    /// Drops every open connection, as a restart or a firewall does.
    pub fn cut(&self) {
        for socket in self.state.sockets.lock().unwrap().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Drops every connection, and each new one until `up`.
    pub fn down(&self) {
        self.state.down.store(true, SeqCst);
        self.cut();
    }

    pub fn up(&self) {
        self.state.down.store(false, SeqCst);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        self.cut();
        // Wakes the accepting thread, which then ends.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn pump(from: Arc<TcpStream>, to: Arc<TcpStream>, counter: Option<Arc<State>>) {
    let _ = to.set_nodelay(true);
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = (&*from).read(&mut buffer) {
            if let Some(state) = &counter {
                state.received.fetch_add(length, SeqCst);
            }
            if (&*to).write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    });
}
