//! Writers move money between two streamed tables, close accounts and alter the tables, while connections are cut and the
//! server is killed. A reader that saw part of a transaction would find a total other than zero.
//!
//! `LINKWIRE_FAULT_KILLS` and `LINKWIRE_FAULT_SEED` make a longer or another run.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use postgres::{Config, NoTls, SimpleQueryMessage};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::Bench;
use crate::recovery::workload::fault_settings;
use crate::rig::{Fails, Kind, Source, Sql, eventually, retry};

const ACCOUNTS: u32 = 200;
const WRITERS: u32 = 2;
const TOTAL: &str = "SELECT (SELECT coalesce(sum(balance), 0) FROM a) + (SELECT coalesce(sum(balance), 0) FROM b)";

#[derive(Default)]
struct Run {
    done: AtomicBool,
    transactions: AtomicUsize,
    definitions: AtomicUsize,
    reads: AtomicUsize,
}

/// Ends the other threads also when the test fails.
struct Finish<'a>(&'a Run);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.done.store(true, Relaxed);
    }
}

#[test]
fn streams_of_postgres_show_whole_transactions_through_cuts_and_kills() {
    converge(Kind::Postgres);
}

#[test]
fn streams_of_mysql_show_whole_transactions_through_cuts_and_kills() {
    converge(Kind::Mysql);
}

fn converge(kind: Kind) {
    let (kills, seed) = fault_settings();
    let mut bench = Bench::new(Source::logged(kind), "id int PRIMARY KEY, balance int");
    bench.fill(ACCOUNTS as usize, "{n}, 0");
    for table in ["a", "b"] {
        bench.write(&format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, balance int); INSERT INTO {table} SELECT * FROM {{t}}"
        ));
    }
    bench
        .db
        .run("CREATE CACHED TABLE a WITH (mode = 'stream', verify = '700ms', log = 'off') AS SELECT * FROM src...a");
    bench.db.run(&bench.stream_statement("b", "SELECT * FROM src...b WHERE balance <> 0"));
    bench.db.run("CREATE INDEX ON b (balance)");

    let (run, mut random) = (Run::default(), StdRng::seed_from_u64(seed));

    thread::scope(|scope| {
        let _finish = Finish(&run);
        let login = bench.linkwire.login();
        let mut threads = vec![scope.spawn(|| read(login, &run))];
        for writer in 0..WRITERS {
            let (connection, run, random) = (bench.source.connect(), &run, StdRng::from_rng(&mut random));
            threads.push(scope.spawn(move || write(connection, writer, random, run)));
        }
        for _ in 0..kills {
            assert!(!threads.iter().any(|thread| thread.is_finished()));
            let pass = |transactions: usize| {
                let goal = run.transactions.load(Relaxed) + transactions;
                eventually(|| run.transactions.load(Relaxed) >= goal, true);
            };
            retry(|| bench.db.try_rows(&format!("SET linkwire.max_staleness = 0; {TOTAL}; RESET ALL")));
            pass(random.random_range(0..150));
            if random.random_bool(0.5) {
                bench.relay().cut();
            }
            pass(random.random_range(0..60));
            let progress = "SELECT balance FROM a WHERE id = 0";
            let seen: i64 = bench.db.rows(progress).first().map_or(0, |count| count.parse().unwrap());
            bench.linkwire.kill();
            bench.relay().down();
            bench.restart();
            assert_eq!(bench.db.row(TOTAL), "0", "after a restart");
            assert!(bench.db.rows(progress).first().map_or(0, |count| count.parse().unwrap()) >= seen);
            bench.relay().up();
        }
    });

    // Only the stream is at work here, and `b` is never verified.
    for (table, filter) in [("a", "true"), ("b", "balance <> 0")] {
        let rows = format!("SELECT * FROM {table} WHERE {filter} ORDER BY id");
        let wanted = bench.source.rows(&rows);
        eventually(|| bench.db.rows(&format!("SELECT * FROM {table} ORDER BY id")), wanted);
    }
    let Run { transactions, definitions, reads, .. } = run;
    println!(
        "{kind:?}, seed {seed}: {kills} kills, {transactions:?} transactions, {definitions:?} DDL statements, {reads:?} reads"
    );
}

fn read(login: Config, run: &Run) {
    while !run.done.load(Relaxed) {
        let mut db = retry(|| login.connect(NoTls));
        while !run.done.load(Relaxed) {
            match db.simple_query(TOTAL) {
                Ok(messages) => {
                    let is_zero = |message: &SimpleQueryMessage| matches!(message, SimpleQueryMessage::Row(row) if row.get(0) == Some("0"));
                    assert!(messages.iter().any(is_zero), "a reader saw part of a transaction");
                    run.reads.fetch_add(1, Relaxed);
                }
                Err(error) if error.as_db_error().is_some() => panic!("a reader got {error:?}"),
                Err(_) => break,
            }
        }
    }
}

/// Each writer has accounts of its own. The first also alters the tables, and counts its transactions in account 0.
fn write(mut source: impl Sql, writer: u32, mut random: StdRng, run: &Run) {
    let mut open: Vec<u32> = (1..=ACCOUNTS).filter(|id| id % WRITERS == writer).collect();
    let mut unused = (ACCOUNTS + 1..).filter(|id| id % WRITERS == writer);
    let mut has_extra = [false; 2];
    if writer == 0 {
        source.run("BEGIN; INSERT INTO a VALUES (0, 0); INSERT INTO b VALUES (0, 0); COMMIT");
    }
    while !run.done.load(Relaxed) {
        let at = random.random_range(0..open.len());
        let (one, other) = (open[at], open[(at + random.random_range(1..open.len())) % open.len()]);
        let transfer = |from, to| {
            format!(
                "UPDATE a SET balance = balance + 1 WHERE id = {from}; UPDATE b SET balance = balance - 1 WHERE id = {to}"
            )
        };
        let work = match random.random_range(0..200) {
            0 if writer == 0 && random.random_bool(0.3) => {
                let which = random.random_range(0..2);
                has_extra[which] ^= true;
                let change = if has_extra[which] { "ADD extra int DEFAULT 7" } else { "DROP extra" };
                source.run(&format!("ALTER TABLE {} {change}", ["a", "b"][which]));
                run.definitions.fetch_add(1, Relaxed);
                continue;
            }
            // An account is closed, and another opened with its money.
            1..20 => {
                open[at] = unused.next().unwrap();
                let moved = |table| {
                    format!(
                        "INSERT INTO {table} (id, balance) SELECT {}, balance FROM {table} WHERE id = {one}; DELETE FROM {table} WHERE id = {one}",
                        open[at]
                    )
                };
                format!("{}; {}", moved("a"), moved("b"))
            }
            20..30 => {
                open[at] = unused.next().unwrap();
                format!("UPDATE a SET id = {0} WHERE id = {one}; UPDATE b SET id = {0} WHERE id = {one}", open[at])
            }
            30..90 if writer == 0 => transfer(0, other),
            _ => transfer(one, other),
        };
        source.run(&format!("BEGIN; {work}; COMMIT"));
        run.transactions.fetch_add(1, Relaxed);
        thread::sleep(Duration::from_millis(1));
    }
}
