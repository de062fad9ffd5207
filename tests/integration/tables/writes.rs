//! `INSERT`, `UPDATE`, `DELETE`, `MERGE` and `TRUNCATE`, and who may run them.

use super::server_with;
use crate::rig::{Fails, Linkwire, Sql, assert_each_as_postgresql};

#[test]
fn writes_do_as_in_postgres() {
    assert_each_as_postgresql(include_str!("writes.sql").lines());
}

#[test]
fn tsql_joins_name_the_written_table_in_from() {
    let (_linkwire, mut db) = server_with(
        "CREATE TABLE a (id int PRIMARY KEY, v int); INSERT a VALUES (1, 1), (2, 2), (3, 3);
         CREATE TABLE b (id int, w int); INSERT b VALUES (1, 10), (1, 10), (4, 40)",
    );
    for (statement, count, rows) in [
        ("UPDATE x SET x.v += y.w FROM a x JOIN b y ON x.id = y.id", 1, ["1|11", "2|2", "3|3"].as_slice()),
        ("UPDATE a SET v = 0 FROM dbo.a LEFT JOIN b ON a.id = b.id WHERE w IS NULL", 2, &["1|11", "2|0", "3|0"]),
        ("DELETE x FROM a AS x JOIN b ON x.id = b.id", 1, &["2|0", "3|0"]),
        (
            "MERGE a WITH (HOLDLOCK) AS t USING (SELECT DISTINCT * FROM b) s ON t.id = s.id
             WHEN NOT MATCHED BY TARGET THEN INSERT (id, v) VALUES (s.id, s.w)
             WHEN NOT MATCHED BY SOURCE AND t.id = 2 THEN DELETE
             WHEN NOT MATCHED BY SOURCE THEN UPDATE SET v = -1",
            4,
            &["1|10", "3|-1", "4|40"],
        ),
        ("DELETE TOP (5) FROM a WHERE id > 1", 2, &["1|10"]),
    ] {
        assert_eq!(db.execute(statement, &[]).unwrap(), count, "{statement}");
        assert_eq!(db.rows("SELECT * FROM a ORDER BY id"), rows, "{statement}");
    }
    db.fails("DELETE a OUTPUT deleted.id", "0A000", "OUTPUT");
    db.fails("EXPLAIN ANALYZE DELETE FROM a", "0A000", "EXPLAIN of");
}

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
fn each_write_needs_its_own_right() {
    let (linkwire, mut admin) = server_with("CREATE TABLE t (id int)");
    let mut ann = linkwire.new_user("ann");
    for (statement, right) in [
        ("INSERT INTO t VALUES (1)", "INSERT"),
        ("INSERT INTO t VALUES (1) RETURNING id", "SELECT"),
        ("UPDATE t SET id = 2", "UPDATE"),
        ("MERGE INTO t USING (SELECT 1) s ON true WHEN MATCHED THEN DELETE", "DELETE"),
        ("TRUNCATE t", "TRUNCATE"),
    ] {
        ann.fails(statement, "42501", right);
        admin.run(&format!("GRANT {right} ON t TO ann"));
        ann.run(statement);
    }
    for statement in ["DROP TABLE t", "ALTER TABLE t ADD v int", "CREATE TABLE u (id int)"] {
        ann.fails(statement, "42501", "");
    }
    assert_eq!(ann.row("SELECT 1 AS id INTO #own; SELECT * FROM #own"), "1");
}

#[test]
fn rows_past_the_memory_budget_are_refused_whole() {
    let linkwire = Linkwire::with_config("[limits]\ncache_memory = '2MB'");
    let mut db = linkwire.connect();
    let fill = |rows: u32| format!("INSERT INTO t SELECT repeat('x', 1000) FROM generate_series(1, {rows})");
    db.run("CREATE TABLE t (note text)");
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
    assert_eq!(db.row("SELECT row_count, segments < 8 FROM linkwire.partitions"), "300|t");
}
