//! Writes with parameters, under readers and against limits. `tests/slt/tables` has the plain cases.

use super::server_with;
use crate::rig::{Fails, Linkwire, Sql};

#[test]
fn parameters_take_the_types_of_their_columns() {
    let (_linkwire, mut db) = server_with("CREATE TABLE t (id bigserial, word varchar(3), flag bit)");
    let insert = db.prepare("INSERT INTO t (word, flag) VALUES ($1, $2) RETURNING id").unwrap();
    assert_eq!(db.query_one(&insert, &[&"abc", &true]).unwrap().get::<_, i64>(0), 1);
    assert_eq!(db.query_one(&insert, &[&"abcd", &true]).unwrap_err().code().unwrap().code(), "22001");
    assert_eq!(db.execute("UPDATE t SET word = $1 WHERE id = $2", &[&None::<&str>, &1_i64]).unwrap(), 1);
    assert_eq!(db.rows("DELETE FROM t RETURNING *"), ["1|NULL|t"]);
}

#[test]
fn views_caches_and_the_short_path_follow_a_table() {
    let (linkwire, mut db) = server_with(
        "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1); CREATE VIEW seen AS SELECT * FROM t",
    );
    db.run("CREATE CACHED TABLE kept WITH (refresh = 'manual') AS SELECT * FROM t");
    let mut reader = linkwire.connect();
    for value in 2..12 {
        db.run(&format!("UPDATE t SET v = {value}"));
        assert_eq!(reader.row("SELECT * FROM t WHERE id = 1"), format!("1|{value}"));
    }
    assert!(linkwire.short_runs() > 0);
    db.run("ALTER TABLE t ADD note text DEFAULT 'new'");
    assert_eq!(reader.row("SELECT * FROM t WHERE id = 1"), "1|11|new");
    assert_eq!(reader.rows("SELECT * FROM seen; SELECT * FROM kept"), ["1|11", "1|1"]);
    db.fails("ALTER TABLE t DROP COLUMN v", "2BP01", "reads");
    db.fails("DROP TABLE t", "2BP01", "");
    db.fails("DELETE FROM kept", "42809", "follows its source");
}

#[test]
fn rows_that_are_not_durable_are_refused_whole_past_the_memory_budget() {
    let linkwire = Linkwire::with_config("[limits]\ncache_memory = '2MB'");
    let mut db = linkwire.connect();
    let fill = |rows: u32| format!("INSERT INTO t SELECT repeat('x', 1000) FROM generate_series(1, {rows})");
    db.run("CREATE TABLE t (note text) WITH (DURABILITY = SCHEMA_ONLY)");
    db.fails(&fill(5_000), "53200", "limits.cache_memory");
    // What was refused, and what is truncated, takes no room.
    for _ in 0..4 {
        db.run(&fill(700));
        assert_eq!(db.row("SELECT count(*) FROM t"), "700");
        db.run("TRUNCATE t");
    }
}

#[test]
fn rows_that_come_one_by_one_end_up_in_few_segments() {
    let (_linkwire, mut db) = server_with("CREATE TABLE t (id int PRIMARY KEY) WITH (DURABILITY = SCHEMA_ONLY)");
    (0..300).for_each(|id| db.run(&format!("INSERT INTO t VALUES ({id})")));
    assert_eq!(db.row("SELECT row_count, segments < 16 FROM linkwire.partitions"), "300|t");
}
