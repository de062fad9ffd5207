//! Clients that write memory tables and definitions until the server dies, and a check of what it kept.
//!
//! Each client commits numbered steps. A step also records its number in the table `progress`, and that number
//! decides all that the client's tables must hold, so half a transaction shows. Before every third step, the client
//! does the same work under the negative number and rolls it back.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::thread;

use postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::rig::{Sql, eventually};

/// What each step of one client does.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// Inserts one row into a table with an identity, which all such clients share.
    SmallCommits,
    /// Inserts 300 kB, so that the table's log comes due for a checkpoint every 14 steps.
    MediumCommits,
    /// Inserts 1.5 MB, which go straight to a segment file.
    LargeCommits,
    /// Truncates a table, switches a second into it, and fills the second. Every fourth filling is large.
    Switches,
    /// Creates, fills and indexes a table, swaps it for the last one by renaming, and drops that.
    Definitions,
}

impl Work {
    /// How many rows a step inserts. Each holds 1 kB.
    fn rows(self, step: i32) -> i32 {
        match self {
            Self::SmallCommits => 1,
            Self::MediumCommits => 300,
            Self::LargeCommits => 1500,
            Self::Switches if step % 4 == 1 => 1200,
            Self::Switches | Self::Definitions => 3,
        }
    }

    /// How many of the latest steps keep their rows in a table that is only inserted into and deleted from.
    fn kept_steps(self) -> i32 {
        if matches!(self, Self::LargeCommits) { 2 } else { 16 }
    }
}

const COLUMNS: &str = "client int, step int, n int, filler text";

struct Writer {
    client: usize,
    work: Work,
    /// The last step whose commit was acknowledged.
    acknowledged: AtomicI32,
}

pub struct Workload {
    writers: Vec<Writer>,
    /// Every identity value that a client has been sent, also by a transaction that never committed.
    identities: Mutex<HashSet<String>>,
}

/// Sets its flag when dropped, so that the clients end also when the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Workload {
    /// Creates the tables for one client of each of `works`. Only `SmallCommits` may be listed more than once.
    pub fn create(db: &mut Client, works: &[Work]) -> Self {
        db.run("CREATE TABLE progress (client int PRIMARY KEY, step int)");
        db.run(&format!("CREATE TABLE small (id int IDENTITY PRIMARY KEY, {COLUMNS}); CREATE SCHEMA swap"));
        for table in ["medium", "large", "stage", "live", "swap.latest"] {
            db.run(&format!("CREATE TABLE {table} ({COLUMNS})"));
        }
        db.run("CREATE INDEX index_0 ON swap.latest (n)");
        db.run(&format!("INSERT INTO progress SELECT n - 1, 0 FROM generate_series(1, {}) n", works.len()));
        let writers = works.iter().enumerate().map(|(client, &work)| Writer { client, work, acknowledged: 0.into() });
        Self { writers: writers.collect(), identities: Mutex::default() }
    }

    /// Starts the clients, lets each commit `steps` more, and calls `kill` while they go on.
    pub fn run_until<T>(&self, login: &Config, steps: i32, kill: impl FnOnce() -> T) -> T {
        let stopped = AtomicBool::new(false);
        thread::scope(|scope| {
            let _stop = Stop(&stopped);
            let mut clients = Vec::new();
            for writer in &self.writers {
                let goal = writer.acknowledged.load(SeqCst) + steps;
                let db = login.connect(NoTls).unwrap();
                let stopped = &stopped;
                let thread = scope.spawn(move || {
                    if let Err(error) = self.write(writer, db, stopped) {
                        assert!(error.as_db_error().is_none(), "{:?} got {error:?}", writer.work);
                    }
                });
                clients.push((writer, goal, thread));
            }
            for (writer, goal, thread) in clients {
                eventually(|| thread.is_finished() || writer.acknowledged.load(SeqCst) >= goal, true);
                assert!(!thread.is_finished(), "{:?} ended before the kill", writer.work);
            }
            kill()
        })
    }

    fn write(&self, writer: &Writer, mut db: Client, stopped: &AtomicBool) -> Result<(), postgres::Error> {
        while !stopped.load(SeqCst) {
            let step = writer.acknowledged.load(SeqCst) + 1;
            if step % 3 == 0 {
                self.transact(&mut db, &writer.statements(-step), "ROLLBACK")?;
            }
            self.transact(&mut db, &writer.statements(step), "COMMIT")?;
            writer.acknowledged.store(step, SeqCst);
        }
        Ok(())
    }

    fn transact(&self, db: &mut Client, statements: &str, end: &str) -> Result<(), postgres::Error> {
        for message in db.simple_query(&format!("BEGIN; {statements}"))? {
            if let SimpleQueryMessage::Row(row) = message {
                let identity = row.get(0).unwrap();
                let is_new = self.identities.lock().unwrap().insert(identity.into());
                assert!(is_new, "the identity value {identity} was given twice");
            }
        }
        db.batch_execute(end)
    }

    /// Expects every acknowledged step, whole, and at most one more from each client. The next run goes on from there.
    pub fn check(&self, db: &mut Client) {
        let steps = db.rows("SELECT step FROM progress ORDER BY client");
        assert_eq!(steps.len(), self.writers.len(), "progress holds {steps:?}");
        for (writer, step) in self.writers.iter().zip(steps) {
            let step = step.parse().unwrap();
            let acknowledged = writer.acknowledged.swap(step, SeqCst);
            assert!(
                (acknowledged..=acknowledged + 1).contains(&step),
                "{:?} had step {acknowledged} acknowledged, and is at {step}",
                writer.work
            );
            writer.check(db, step);
        }
    }
}

impl Writer {
    fn statements(&self, step: i32) -> String {
        let client = self.client;
        let insert = |table: &str| {
            format!(
                "INSERT INTO {table} (client, step, n, filler)
                 SELECT {client}, {step}, n, repeat(md5('{step}'), 32) FROM generate_series(1, {}) n",
                self.work.rows(step.abs())
            )
        };
        // A step that is rolled back deletes more, or the step after it would hide a delete that stayed.
        let newest_deleted = if step < 0 { -step - 1 } else { step - self.work.kept_steps() };
        let delete = |table: &str| {
            format!("DELETE FROM {table} WHERE client = {client} AND step BETWEEN 1 AND {newest_deleted}")
        };
        let work = match self.work {
            Work::SmallCommits => format!("{} RETURNING id; {}", insert("small"), delete("small")),
            Work::MediumCommits => format!("{}; {}", insert("medium"), delete("medium")),
            Work::LargeCommits => format!("{}; {}", insert("large"), delete("large")),
            Work::Switches => format!("TRUNCATE live; ALTER TABLE stage SWITCH TO live; {}", insert("stage")),
            Work::Definitions => format!(
                "CREATE TABLE swap.fresh ({COLUMNS}); {}; CREATE UNIQUE INDEX \"index_{step}\" ON swap.fresh (n);
                 ALTER TABLE swap.latest RENAME TO retired; ALTER TABLE swap.fresh RENAME TO latest;
                 DROP TABLE swap.retired",
                insert("swap.fresh")
            ),
        };
        format!("{work}; UPDATE progress SET step = {step} WHERE client = {client}")
    }

    /// Expects the tables to be as `step` left them.
    fn check(&self, db: &mut Client, step: i32) {
        let oldest_kept = step + 1 - self.work.kept_steps();
        let tables = match self.work {
            Work::SmallCommits => vec![("small", oldest_kept..=step)],
            Work::MediumCommits => vec![("medium", oldest_kept..=step)],
            Work::LargeCommits => vec![("large", oldest_kept..=step)],
            Work::Switches => vec![("stage", step..=step), ("live", step - 1..=step - 1)],
            Work::Definitions => {
                let relations = "SELECT relname FROM pg_class WHERE relnamespace = 'swap'::regnamespace ORDER BY 1";
                assert_eq!(db.rows(relations), [format!("index_{step}"), "latest".into()]);
                vec![("swap.latest", step..=step)]
            }
        };
        for (table, steps) in tables {
            let found = db.rows(&format!(
                "SELECT step, count(*), sum(n), bool_and(filler = repeat(md5(step::text), 32))
                 FROM {table} WHERE client = {} GROUP BY step ORDER BY step",
                self.client
            ));
            let summary = |step| {
                let rows = self.work.rows(step);
                format!("{step}|{rows}|{}|t", rows * (rows + 1) / 2)
            };
            let expected: Vec<_> = steps.filter(|step| *step > 0).map(summary).collect();
            assert_eq!(found, expected, "{table} at step {step}");
        }
    }
}

/// How often a fault test ends the server, and its seed: `LINKWIRE_FAULT_KILLS` and `LINKWIRE_FAULT_SEED`.
pub fn fault_settings() -> (u64, u64) {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().expect("a number"));
    (setting("LINKWIRE_FAULT_KILLS", 4), setting("LINKWIRE_FAULT_SEED", 1))
}
