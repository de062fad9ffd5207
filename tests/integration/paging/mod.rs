//! Durable tables that are several times `limits.cache_memory`, and joins that pass `limits.query_memory`.

mod caches;
mod damage;
mod joins;
mod tables;

use std::fs;
use std::path::{Path, PathBuf};

use postgres::Client;

use crate::rig::{Linkwire, Source, Sql};

const BUDGET: usize = 4 << 20;
const CONFIG: &str = "[limits]\ncache_memory = '4MB'";

/// Some 20 MB.
const FILL: &str = "
    CREATE TABLE t (id int PRIMARY KEY, kind int, amount numeric(12,2), note text, changed bigint);
    INSERT INTO t SELECT n, nullif(n % 1000, 7), n / 100.0, 'row ' || n || ' ' || repeat(md5(n::text), 5), n
    FROM generate_series(1, 100000) n";

const QUERIES: [&str; 5] = [
    "SELECT count(*), count(kind), sum(amount), sum(length(note)), min(note), max(changed) FROM t",
    "SELECT * FROM t WHERE id IN (1, 777, 50000, 99999, 200001) ORDER BY id",
    "SELECT id, note FROM t WHERE kind = 12 ORDER BY id",
    "SELECT a.id, b.note FROM t a JOIN t b ON b.id = a.id + 60000 WHERE a.id < 20 ORDER BY 1",
    "SELECT kind % 5, count(*), sum(amount) FROM t GROUP BY 1 ORDER BY 1",
];

/// Each query runs three times, so that it takes the short path too.
#[track_caller]
fn assert_same(db: &mut Client, source: &Source) {
    for query in QUERIES {
        let expected = source.rows(query);
        (0..3).for_each(|_| assert!(db.rows(query) == expected, "{query}"));
    }
}

/// A server with the cached table `t`.
fn cached(source: &Source, options: &str) -> (Linkwire, Client) {
    source.run(FILL);
    let linkwire = Linkwire::with_config(CONFIG);
    let mut db = linkwire.connect();
    db.run(&source.link("src"));
    db.run(&format!("CREATE CACHED TABLE t WITH ({options}) AS SELECT * FROM src...t"));
    (linkwire, db)
}

/// The files in the folders of a folder, the largest first.
fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = entries(folder).flat_map(|folder| entries(&folder)).collect();
    files.sort_by_cached_key(|file| std::cmp::Reverse(file.metadata().map_or(0, |facts| facts.len())));
    files
}
