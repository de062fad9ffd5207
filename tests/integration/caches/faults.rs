//! Writers change a source while its connections are cut and the server is killed.
//!
//! The rows are accounts, and every transaction moves money between them, so a reader that saw part
//! of a load, or part of a transaction, would find a total other than zero. Only accounts that never
//! held money are deleted, since a delete reaches a cache later than the updates around it.
//!
//! Meanwhile other clients write memory tables and change definitions, and what they committed is checked after
//! each kill.
//!
//! `LINKWIRE_FAULT_KILLS` and `LINKWIRE_FAULT_SEED` make a longer or another run.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use postgres::{Config, NoTls, SimpleQueryMessage};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{BY_STAMP, Bench};
use crate::recovery::workload::{Work, Workload, fault_settings};
use crate::rig::{Fails, Source, Sql, eventually, retry};

const ACCOUNTS: u32 = 300;
/// The most rows that the short path sorts. Only a very long run opens as many accounts.
const MAX_READ: usize = 8_192;
const WRITERS: u32 = 2;
const CACHES: [&str; 3] = ["c", "funded", "whole"];

#[derive(Default)]
struct Run {
    done: AtomicBool,
    transactions: AtomicUsize,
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
fn caches_of_postgres_converge_through_cuts_and_kills() {
    converge(Source::postgres());
}

#[test]
fn caches_of_mysql_converge_through_cuts_and_kills() {
    converge(Source::mysql());
}

fn converge(source: Source) {
    let (kills, seed) = fault_settings();
    let mut bench = Bench::new(source, "id int PRIMARY KEY, balance int, changed stamp");
    bench.fill(ACCOUNTS as usize, "{n}, 0, {now}");
    let often = "refresh = '30ms', verify = '400ms', log = 'off'";
    bench.cache(&format!("{BY_STAMP}, {often}, overlap = '10s'"), "SELECT * FROM {t}");
    let funded = "SELECT * FROM {t} WHERE balance <> 0";
    let layout = "partition = 'balance RANGE RIGHT FOR VALUES (0)', distribution = 'HASH(id)'";
    bench.db.run(&bench.statement("funded", &format!("{BY_STAMP}, {often}, overlap = '10s', {layout}"), funded));
    bench.db.run(&bench.statement("whole", &format!("mode = 'multi', {often}"), "SELECT * FROM {t}"));

    for cache in CACHES {
        bench.db.run(&format!(
            "CREATE INDEX ON {cache} (balance DESC); CREATE UNIQUE INDEX ON {cache} USING hash (id, balance)"
        ));
    }

    let workload = Workload::create(&mut bench.db, &[Work::SmallCommits, Work::Definitions]);
    let run = Run::default();
    let mut random = StdRng::seed_from_u64(seed);
    thread::scope(|scope| {
        let _finish = Finish(&run);
        let login = bench.linkwire.login();
        let mut threads = vec![scope.spawn(|| read(login, &run))];
        for writer in 0..WRITERS {
            let connection = bench.source.connect();
            let template = bench.at_source("{t}|{now}");
            let run = &run;
            let random = StdRng::from_rng(&mut random);
            threads.push(scope.spawn(move || write(connection, &template, writer, random, run)));
        }
        for _ in 0..kills {
            if !threads.iter().any(|thread| thread.is_finished()) {
                let steps = random.random_range(0..3);
                let login = bench.linkwire.login();
                let committed = workload.run_until(&login, steps, || disturb(&mut bench, &mut random, &run));
                recover(&mut bench, committed, &workload);
            }
        }
    });

    // Only the schedule is at work here.
    for cache in CACHES {
        let rows = format!("SELECT * FROM {cache} ORDER BY id");
        let wanted = retry(|| bench.linkwire.connect().try_rows(&format!("SET linkwire.use_cache = off; {rows}")));
        eventually(|| bench.db.rows(&rows), wanted);
    }
    let runs = bench.linkwire.short_runs();
    let by_index = accounts_of("c");
    bench.assert_plan_has(&by_index, "index scan in order");
    eventually(|| is_balanced(&bench.db.rows(&by_index)) && bench.linkwire.short_runs() > runs, true);
    let cut_off = bench.db.row("SELECT count(*) FROM linkwire.control_table WHERE error LIKE 'interrupted%'");
    assert!(!bench.linkwire.log().contains("damaged"));
    let kind = bench.source.kind;
    let transactions = run.transactions.into_inner();
    let reads = run.reads.into_inner();
    println!(
        "{kind:?}, seed {seed}: {kills} kills, {transactions} transactions, {reads} reads, {cut_off} recent loads cut off"
    );
}

/// Lets some work happen, perhaps cuts the connections, and kills the server. Returns [`loads`] as of the kill.
fn disturb(bench: &mut Bench, random: &mut StdRng, run: &Run) -> i64 {
    let pass = |transactions: usize| {
        let goal = run.transactions.load(Relaxed) + transactions;
        eventually(|| run.transactions.load(Relaxed) >= goal, true);
    };
    let goal = loads(bench) + random.random_range(0..8);
    eventually(|| loads(bench) >= goal, true);
    if random.random_bool(0.5) {
        bench.relay().cut();
    }
    pass(random.random_range(0..30));
    let committed = loads(bench);
    bench.linkwire.kill();
    committed
}

/// Starts the server while its source is down. No committed load or transaction may be lost.
fn recover(bench: &mut Bench, committed: i64, workload: &Workload) {
    bench.relay().down();
    bench.restart();
    assert!(loads(bench) >= committed);
    CACHES.iter().for_each(|cache| assert_eq!(bench.db.row(&total_of(cache)), "0", "{cache} after a restart"));
    bench.relay().up();
    workload.check(&mut bench.db);
}

/// A number that grows with each committed load of any cache.
fn loads(bench: &mut Bench) -> i64 {
    bench.db.row("SELECT sum(batch_id) FROM linkwire.caches").parse().unwrap()
}

fn total_of(cache: &str) -> String {
    format!("SELECT coalesce(sum(balance), 0) + count(*) - count(DISTINCT id) FROM {cache}")
}

/// Every account with money, through an index and on the short path.
fn accounts_of(cache: &str) -> String {
    format!("SELECT id, balance FROM {cache} WHERE balance <> 0 ORDER BY balance DESC LIMIT {MAX_READ}")
}

fn is_balanced(accounts: &[String]) -> bool {
    let pairs = || accounts.iter().map(|account| account.split_once('|').unwrap());
    (accounts.len() == MAX_READ || pairs().map(|(_, balance)| balance.parse::<i64>().unwrap()).sum::<i64>() == 0)
        && pairs().map(|(id, _)| id).collect::<HashSet<_>>().len() == accounts.len()
}

fn read(login: Config, run: &Run) {
    while !run.done.load(Relaxed) {
        let mut db = retry(|| login.connect(NoTls));
        for cache in CACHES.iter().cycle().take_while(|_| !run.done.load(Relaxed)) {
            // A scan's total comes as a single account.
            let queries = [format!("SELECT 0, ({})", total_of(cache)), accounts_of(cache), accounts_of(cache)];
            match queries.iter().map(|query| db.simple_query(query)).collect::<Result<Vec<_>, _>>() {
                Ok(answers) => {
                    for messages in answers {
                        let accounts = messages.iter().filter_map(|message| match message {
                            SimpleQueryMessage::Row(row) => Some(format!("{}|{}", row.get(0)?, row.get(1)?)),
                            _ => None,
                        });
                        assert!(is_balanced(&accounts.collect::<Vec<_>>()), "a reader saw part of a load of {cache}");
                        run.reads.fetch_add(1, Relaxed);
                    }
                }
                Err(error) if error.as_db_error().is_some() => panic!("a reader of {cache} got {error:?}"),
                Err(_) => break,
            }
        }
    }
}

/// Each writer has accounts of its own, so no two wait for each other.
fn write(mut source: impl Sql, template: &str, writer: u32, mut random: StdRng, run: &Run) {
    let (table, now) = template.split_once('|').unwrap();
    let mut open: Vec<u32> = (1..=ACCOUNTS).filter(|id| id % WRITERS == writer).collect();
    let mut unused = (ACCOUNTS + 1..).filter(|id| id % WRITERS == writer);
    let mut empty = Vec::new();
    while !run.done.load(Relaxed) {
        let amount = random.random_range(1..3);
        let mut add = |amount: i32| {
            let id = open[random.random_range(0..open.len())];
            format!("UPDATE {table} SET balance = balance + {amount}, changed = {now} WHERE id = {id}")
        };
        let (debit, credit) = (add(-amount), add(amount));
        let work = match random.random_range(0..100) {
            0 => {
                open.extend(unused.next());
                format!("{debit}; INSERT INTO {table} VALUES ({}, {amount}, {now})", open[open.len() - 1])
            }
            1..5 => {
                empty.extend(unused.next());
                format!("INSERT INTO {table} VALUES ({}, 0, {now})", empty[empty.len() - 1])
            }
            5..9 if empty.len() > 20 => {
                format!("DELETE FROM {table} WHERE id = {}", empty.swap_remove(random.random_range(0..empty.len())))
            }
            _ => format!("{debit}; {credit}"),
        };
        source.run(&format!("BEGIN; {work}; COMMIT"));
        run.transactions.fetch_add(1, Relaxed);
        // Or else, the slower the machine, the more the table grows between two loads.
        thread::sleep(Duration::from_millis(1));
    }
}
