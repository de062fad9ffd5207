//! What `kill -9` leaves.

use std::sync::mpsc;
use std::thread;

use super::server_with;
use crate::rig::{Fails, Sql};

#[test]
fn definitions_and_identities_last_and_schema_only_rows_do_not() {
    let (mut linkwire, mut db) = server_with(
        "CREATE TABLE t (id int IDENTITY PRIMARY KEY, word text UNIQUE); INSERT t VALUES ('a'), ('b');
         CREATE TABLE brief (id int) WITH (MEMORY_OPTIMIZED = ON, DURABILITY = SCHEMA_ONLY); INSERT brief VALUES (1)",
    );
    db.run("DELETE t WHERE id = 2; ALTER TABLE t ADD n int DEFAULT 7");
    db.run("BEGIN; DELETE t");
    linkwire.restart();
    let mut db = linkwire.connect();
    db.run("INSERT t (word) VALUES ('c')");
    assert_eq!(db.rows("SELECT * FROM t ORDER BY id; SELECT * FROM brief"), ["1|a|7", "3|c|7"]);
    db.fails("INSERT t (word) VALUES ('a')", "23505", "");
}

#[test]
fn a_kill_among_commits_keeps_each_that_was_acknowledged_whole() {
    let (mut linkwire, _) = server_with(
        "CREATE TABLE log (n int PRIMARY KEY); CREATE TABLE total (n int); INSERT total VALUES (0);
         CREATE TABLE here (id int); CREATE TABLE there (id int); INSERT here SELECT generate_series(1, 100)",
    );
    let mut done = 0;
    for commits in [2, 5, 9] {
        let (mut db, (sender, acknowledged)) = (linkwire.connect(), mpsc::channel());
        let writer = thread::spawn(move || {
            for n in done + 1.. {
                let (from, to) = if n % 2 == 1 { ("here", "there") } else { ("there", "here") };
                let work =
                    format!("INSERT log VALUES ({n}); UPDATE total SET n = {n}; ALTER TABLE {from} SWITCH TO {to}");
                match db.batch_execute(&format!("BEGIN; {work}; COMMIT")) {
                    Ok(()) => sender.send(n).unwrap(),
                    Err(error) => return assert!(error.as_db_error().is_none(), "{error:?}"),
                }
            }
        });
        let seen = acknowledged.iter().nth(commits).unwrap();
        linkwire.restart();
        writer.join().unwrap();
        let (last, mut db) = (acknowledged.iter().last().unwrap_or(seen), linkwire.connect());
        done = db.row("SELECT n FROM total").parse::<i32>().unwrap();
        assert!((last..=last + 1).contains(&done), "{last} were acknowledged, and {done} are there");
        let counts = db.rows("SELECT count(*) FROM log; SELECT count(*) FROM here; SELECT count(*) FROM there");
        assert_eq!(counts, [done, 100 - done % 2 * 100, done % 2 * 100].map(|count| count.to_string()));
    }
}
