//! Sessions on linkwire or on PostgreSQL whose statements can be left waiting for a lock.
//!
//! ```ignore
//! on_both(ACCOUNTS, |server| {
//!     let [mut a, mut b] = server.sessions();
//!     a.run("BEGIN; UPDATE t SET v = 1");
//!     b.blocks("DELETE FROM t RETURNING v");
//!     a.run("COMMIT");
//!     assert_eq!(b.resumes(), ["1", "1", "1"]);
//! });
//! ```

use std::ops::{Deref, DerefMut};
use std::sync::Mutex;
use std::thread::{self, JoinHandle};

use postgres::Client;

use crate::rig::{Fails, Linkwire, Source, Sql, eventually};

/// Runs a test on PostgreSQL, which shows that it expects the right thing, and then on linkwire.
pub fn on_both(setup: &str, test: impl Fn(&Server)) {
    println!("on PostgreSQL");
    test(&Server::new(Product::Postgres(Source::oracle()), setup));
    on_linkwire(setup, test);
}

pub fn on_linkwire(setup: &str, test: impl Fn(&Server)) {
    println!("on linkwire");
    test(&Server::new(Product::Linkwire(Linkwire::start()), setup));
}

enum Product {
    Postgres(Source),
    Linkwire(Linkwire),
}

impl Product {
    fn connect(&self) -> Client {
        let mut client = match self {
            Self::Postgres(oracle) => oracle.client(),
            Self::Linkwire(linkwire) => linkwire.connect(),
        };
        // A statement that waits when it should not fails its test, and does not hang it.
        client.run("SET statement_timeout = '60s'");
        client
    }
}

pub struct Server {
    /// A connection that is never in a transaction, for reading `pg_stat_activity`.
    observer: Mutex<Client>,
    product: Product,
}

impl Server {
    fn new(product: Product, setup: &str) -> Self {
        let mut observer = product.connect();
        observer.run(setup);
        Self { observer: Mutex::new(observer), product }
    }

    pub fn sessions<const N: usize>(&self) -> [Session<'_>; N] {
        std::array::from_fn(|_| {
            let mut client = self.product.connect();
            if self.is_postgres() {
                // PostgreSQL fails whichever statement first looks for the deadlock: see `Session::deadlocks`.
                client.run("SET deadlock_timeout = '1h'");
            }
            Session { server: self, pid: client.row("SELECT pg_backend_pid()"), client: Some(client), running: None }
        })
    }

    /// Runs `work` in `N` sessions at once.
    pub fn in_parallel<const N: usize>(&self, work: impl Fn(&mut Session) + Sync) {
        thread::scope(|scope| {
            for mut session in self.sessions::<N>() {
                let work = &work;
                scope.spawn(move || work(&mut session));
            }
        });
    }

    /// Runs SQL outside any session's transaction.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.observer.lock().unwrap().rows(sql)
    }

    fn is_postgres(&self) -> bool {
        matches!(self.product, Product::Postgres(_))
    }
}

/// The rows of a statement, or its SQLSTATE.
type Outcome = Result<Vec<String>, String>;

/// A connection. It derefs to its client while no statement runs in the background.
pub struct Session<'a> {
    server: &'a Server,
    pub pid: String,
    client: Option<Client>,
    running: Option<JoinHandle<(Client, Outcome)>>,
}

impl Session<'_> {
    /// Sends a statement, and returns once it has ended or waits for a lock.
    pub fn starts(&mut self, sql: &str) {
        let mut client = self.client.take().expect("no statement is running");
        let sql = sql.to_owned();
        self.running = Some(thread::spawn(move || {
            let outcome = client.try_rows(&sql).map_err(|error| error.code().code().to_owned());
            (client, outcome)
        }));
        eventually(|| self.has_ended() || self.waits(), true);
    }

    /// Sends a statement, and expects it to wait for a lock.
    #[track_caller]
    pub fn blocks(&mut self, sql: &str) {
        self.starts(sql);
        assert!(!self.has_ended(), "{sql}\nshould wait, but gave {:?}", self.outcome());
    }

    /// Waits for the end of the statement that `starts` or `blocks` sent.
    pub fn outcome(&mut self) -> Outcome {
        let (client, outcome) = self.running.take().expect("a statement is running").join().unwrap();
        self.client = Some(client);
        outcome
    }

    /// The rows of the waiting statement, which must succeed.
    #[track_caller]
    pub fn resumes(&mut self) -> Vec<String> {
        self.outcome().expect("the waiting statement succeeds")
    }

    #[track_caller]
    pub fn resumes_with_error(&mut self, state: &str) {
        assert_eq!(self.outcome(), Err(state.into()));
    }

    /// Expects a statement to close a cycle of waits, and to be the one that fails. Then rolls back.
    #[track_caller]
    pub fn deadlocks(&mut self, sql: &str) {
        if self.server.is_postgres() {
            self.run("SET deadlock_timeout = '1ms'");
        }
        self.fails(sql, "40P01", "deadlock");
        self.run("ROLLBACK");
    }

    /// Whether `pg_stat_activity` shows this session waiting for a lock.
    pub fn waits(&self) -> bool {
        self.server.rows(&format!("SELECT wait_event_type FROM pg_stat_activity WHERE pid = {}", self.pid)) == ["Lock"]
    }

    fn has_ended(&self) -> bool {
        self.running.as_ref().is_some_and(JoinHandle::is_finished)
    }
}

impl Deref for Session<'_> {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.client.as_ref().expect("no statement is running")
    }
}

impl DerefMut for Session<'_> {
    fn deref_mut(&mut self) -> &mut Client {
        self.client.as_mut().expect("no statement is running")
    }
}
