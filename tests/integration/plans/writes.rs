//! Writes that run from a kept plan.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::Pair;
use crate::rig::{Fails, Sql};

const WRITES: [&str; 9] = [
    "INSERT INTO t (id, code, n) VALUES ($1, $2, $3)",
    "INSERT INTO t (id, code, n) VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET n = t.n + excluded.n RETURNING t.n, t.twice",
    "INSERT INTO t (id, code, n) SELECT id + $1, $2, $3 FROM t WHERE id = 3",
    "UPDATE t SET n = n - $3 WHERE id = $1 AND code <> $2",
    "UPDATE t SET code = $2, n = $3 WHERE id = $1 RETURNING *",
    "UPDATE t SET id = $1 WHERE code = $2 AND n >= $3",
    "UPDATE t SET n = $3 FROM child c WHERE c.parent = t.id AND c.id = $1 AND code > $2",
    "DELETE FROM t WHERE id = $1 AND (code = $2 OR n > $3)",
    "INSERT INTO child VALUES ($1, length($2) + $3)",
];

#[test]
fn prepared_and_repeated_writes_do_what_postgresql_does() {
    let mut pair = Pair::empty();
    pair.run(
        "CREATE TABLE t (id int PRIMARY KEY, code varchar(2) UNIQUE, n int NOT NULL CHECK (n >= 0), \
         price numeric(5,2) DEFAULT 1.5, twice int GENERATED ALWAYS AS (n * 2) STORED); \
         CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES t ON DELETE CASCADE)",
    );
    let (mut random, mut dbs) = (StdRng::seed_from_u64(1), [pair.linkwire.raw(), pair.oracle.raw()]);
    for _ in 0..900 {
        let (sql, code) =
            (*WRITES.choose(&mut random).unwrap(), *["a", "b", "c", "d", "", "é", "abc"].choose(&mut random).unwrap());
        let [id, n] = [12, 5].map(|most| random.random_range(0..most).to_string());
        let control =
            ["BEGIN", "COMMIT", "COMMIT", "ROLLBACK"].choose(&mut random).filter(|_| random.random_bool(0.15));
        let is_simple = random.random_bool(0.3);
        let [seen, expected] = dbs.each_mut().map(|db| {
            control.iter().for_each(|control| drop(db.query(control).replies()));
            match is_simple {
                true => db.query(&sql.replace("$1", &id).replace("$2", &format!("'{code}'")).replace("$3", &n)),
                false => db.parse("", sql, &[23, 25, 23]).bind("", "", &[&id, code, &n], &[]).execute("", 0).sync(),
            };
            let mut replies = db.replies();
            replies.retain(|reply| !reply.starts_with("columns") && reply != "bound");
            // A row may break several rules, and any of them may be named.
            replies.iter_mut().filter(|reply| reply.starts_with("error")).for_each(|reply| reply.truncate(5));
            replies
        });
        if seen != expected {
            // PostgreSQL converts a constant before it looks for a row.
            assert!(
                code == "abc" && !sql.contains("VALUES"),
                "{sql} with {id}, {code}, {n}: {seen:?}, not {expected:?}"
            );
            dbs.iter_mut().for_each(|db| drop(db.query("ROLLBACK").replies()));
        }
    }
    dbs.iter_mut().for_each(|db| drop(db.query("COMMIT").replies()));
    pair.compare("SELECT * FROM t FULL JOIN child c ON c.parent = t.id");
    assert!(pair.linkwire.short_runs() > 300, "{}", pair.linkwire.short_runs());
}

#[test]
fn concurrent_updates_of_few_rows_lose_nothing_and_outlast_a_kill() {
    let Pair { mut linkwire, mut own, .. } = Pair::empty();
    own.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (0, 0), (1, 0), (2, 0)");
    std::thread::scope(|scope| {
        for mut db in [(); 4].map(|()| linkwire.connect()) {
            scope.spawn(move || {
                let update = db.prepare("UPDATE t SET n = n + 1 WHERE id = $1").unwrap();
                (0..90).for_each(|round| assert_eq!(db.execute(&update, &[&(round % 3)]).unwrap(), 1));
            });
        }
    });
    assert!(linkwire.short_runs() >= 300);
    linkwire.kill();
    linkwire.restart();
    assert_eq!(linkwire.connect().rows("SELECT n FROM t"), ["120"; 3]);
}

#[test]
fn a_kept_write_takes_the_time_and_the_state_of_its_own_transaction() {
    let Pair { linkwire, mut own, .. } = Pair::empty();
    own.run("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, n int, made timestamptz DEFAULT now())");
    (0..5).for_each(|n| own.run(&format!("INSERT INTO t (n) VALUES ({n})")));
    assert!(linkwire.short_runs() > 0);
    assert_eq!(own.row("SELECT count(DISTINCT made), max(id) FROM t"), "5|5");
    own.run("BEGIN");
    (0..3).for_each(|_| own.run("INSERT INTO t (n) VALUES (9)"));
    assert_eq!(own.row("SELECT count(*) FROM t WHERE made = now()"), "3");
    own.run("COMMIT; BEGIN READ ONLY");
    assert_eq!(own.simple_query("INSERT INTO t (n) VALUES (9)").unwrap_err().code().unwrap().code(), "25006");
}

#[test]
fn an_update_checks_each_unique_key_that_it_can_change() {
    let mut pair = Pair::empty();
    pair.run(
        "CREATE TABLE seats (id int PRIMARY KEY, seat int, is_live bool, n int);
         CREATE UNIQUE INDEX taken ON seats (seat) WHERE is_live = true;
         INSERT INTO seats VALUES (1, 7, true, 0), (2, 7, false, 0), (3, 8, true, 0);
         CREATE TABLE halves (n int, half int GENERATED ALWAYS AS (n / 2) STORED UNIQUE);
         INSERT INTO halves VALUES (2), (4)",
    );
    for update in
        ["seats SET is_live = true WHERE id = 2", "seats SET seat = 7 WHERE id = 3", "halves SET n = 3 WHERE n = 4"]
    {
        pair.own.fails(&format!("UPDATE {update}"), "23505", "");
    }

    // Its row's lock keeps a key that it leaves alone.
    pair.run("BEGIN; UPDATE seats SET n = n + 1; UPDATE seats SET n = n + 1 WHERE id = 1");
    let mut other = pair.linkwire.connect();
    other.run("SET lock_timeout = '50ms'");
    other.fails("INSERT INTO seats VALUES (1, 9, true, 0)", "55P03", "");
    other.run("INSERT INTO seats VALUES (4, 9, true, 0); DELETE FROM seats WHERE id = 4");
    pair.run("COMMIT");
    pair.compare("TABLE seats");
}

#[test]
fn a_long_run_of_small_writes_keeps_its_indexes_and_locks_through_a_savepoint() {
    let mut pair = Pair::empty();
    pair.run(
        "CREATE TABLE stock (id int PRIMARY KEY, code int UNIQUE, n int); CREATE INDEX ON stock (n);
         INSERT INTO stock SELECT id, id, 0 FROM generate_series(1, 300) id;
         CREATE TABLE lines (code int REFERENCES stock (code) ON UPDATE CASCADE);
         INSERT INTO lines VALUES (5), (150)",
    );
    let update = |pair: &mut Pair, ids: std::ops::Range<i32>| {
        ids.for_each(|id| pair.run(&format!("UPDATE stock SET n = n + {} WHERE id = {id}", id % 7 + 1)));
        for filter in ["id = 5", "id = 150", "code = 99", "code = 1005", "n = 3", "n BETWEEN 2 AND 4"] {
            pair.compare(&format!("SELECT * FROM stock LEFT JOIN lines USING (code) WHERE {filter}"));
        }
    };
    pair.run("BEGIN");
    update(&mut pair, 1..101);
    pair.run("UPDATE stock SET code = 1005 WHERE id = 5; SAVEPOINT half");
    update(&mut pair, 90..200);
    pair.run("ROLLBACK TO half");
    update(&mut pair, 3..8);

    let mut other = pair.linkwire.connect();
    let free = other.rows("SELECT min(id), count(*) FROM (SELECT id FROM stock FOR UPDATE SKIP LOCKED) free");
    assert_eq!(free, ["101|200"]);
    pair.run("COMMIT");
    pair.compare("SELECT * FROM stock LEFT JOIN lines USING (code)");
}

#[test]
fn on_conflict_meets_a_partial_index_only_with_rows_that_it_holds() {
    let mut pair = Pair::empty();
    pair.run(
        "CREATE TABLE seats (id int PRIMARY KEY, seat int, state text, left_at date, n int DEFAULT 0);
         CREATE UNIQUE INDEX taken ON seats (seat) WHERE state IN ('paid', 'held') AND left_at IS NULL AND n >= 0 AND n < 2",
    );
    let target = "(seat) WHERE left_at IS NULL AND (state IN ('paid', 'held')) AND n < 2 AND n >= 0";
    let clauses =
        ["DO NOTHING".into(), format!("{target} DO NOTHING"), format!("{target} DO UPDATE SET n = seats.n + 1")];
    let mut random = StdRng::seed_from_u64(1);
    for id in 0..120 {
        let mut row = |id| {
            let state = ["'paid'", "'held'", "'free'", "NULL"].choose(&mut random).unwrap();
            let left_at = ["NULL", "NULL", "'2024-01-01'"].choose(&mut random).unwrap();
            format!("({id}, nullif({}, 0), {state}, {left_at})", id % 1000 / 6)
        };
        // One statement must not update a row twice.
        let rows = if id % 3 == 2 { row(id) } else { [row(id), row(id + 1000)].join(", ") };
        pair.run(&format!(
            "INSERT INTO seats (id, seat, state, left_at) VALUES {rows} ON CONFLICT {}",
            clauses[id % 3]
        ));
    }
    pair.compare("TABLE seats");
    for target in ["(seat)", "(seat) WHERE left_at IS NULL"] {
        pair.own.fails(
            &format!("INSERT INTO seats VALUES (-1) ON CONFLICT {target} DO NOTHING"),
            "42P10",
            "unique index",
        );
    }
}

#[test]
fn on_conflict_sees_the_computed_columns_of_its_new_rows() {
    let mut pair = Pair::empty();
    pair.run(
        "CREATE TABLE halves (n int, half int GENERATED ALWAYS AS (n / 2) STORED UNIQUE, seen int);
         INSERT INTO halves VALUES (2), (3), (4), (NULL), (NULL) ON CONFLICT DO NOTHING;
         INSERT INTO halves VALUES (5), (6) ON CONFLICT (half) DO UPDATE SET seen = excluded.half * 10;
         CREATE TABLE codes (id int GENERATED BY DEFAULT AS IDENTITY, n int,
             code int GENERATED ALWAYS AS (coalesce(id, 0) * 2) STORED UNIQUE);
         INSERT INTO codes VALUES (0, 0);
         INSERT INTO codes (n) VALUES (1), (2), (3) ON CONFLICT DO NOTHING;
         INSERT INTO codes VALUES (2, 4), (7, 5) ON CONFLICT DO NOTHING",
    );
    pair.compare("TABLE halves");
    pair.compare("TABLE codes");

    // NULLs collide in a key of T-SQL's, but an identity that is yet to be given is no NULL.
    pair.own.run("CREATE TABLE [dbo].[tickets] (id int IDENTITY(1, 1) UNIQUE, n int)");
    pair.own.run("INSERT INTO tickets (n) VALUES (1), (2), (3) ON CONFLICT DO NOTHING");
    assert_eq!(pair.own.rows("SELECT count(*) FROM tickets"), ["3"]);
}

#[test]
fn a_row_that_conflicts_has_an_identity_in_excluded() {
    let mut pair = Pair::empty();
    pair.run(
        "CREATE TABLE visits (id smallint GENERATED BY DEFAULT AS IDENTITY (START WITH 10 INCREMENT BY 5),
             code int GENERATED ALWAYS AS (id * 2) STORED, page text UNIQUE, last int)",
    );
    for set in ["last = excluded.id", "last = excluded.code", "id = excluded.id", "last = (SELECT excluded.id + 1)"] {
        for page in ["a", "b", "a", "a", "c", "b"] {
            let upsert = format!("INSERT INTO visits (page) VALUES ('{page}') ON CONFLICT (page) DO UPDATE SET {set}");
            pair.run(&upsert);
            pair.compare("TABLE visits");
        }
    }
    pair.run(
        "INSERT INTO visits (id, page) VALUES (1, 'a'), (DEFAULT, 'd'), (DEFAULT, 'b')
         ON CONFLICT (page) DO UPDATE SET last = excluded.id WHERE excluded.id IS NOT NULL",
    );
    pair.compare("TABLE visits");

    assert_eq!(pair.own.row("SELECT @@IDENTITY"), pair.own.row("SELECT last FROM visits WHERE page = 'b'"));
    pair.run(
        "INSERT INTO visits (page) VALUES ('a') ON CONFLICT (page) DO UPDATE SET id = DEFAULT, last = excluded.id",
    );
    pair.compare("SELECT currval('visits_id_seq'), * FROM visits");

    // One that does not depend on it takes no value, and runs directly.
    let (before, runs) = (pair.own.row("SELECT currval('visits_id_seq')"), pair.linkwire.short_runs());
    (0..5)
        .for_each(|_| pair.own.run("INSERT INTO visits (page) VALUES ('a') ON CONFLICT (page) DO UPDATE SET last = 0"));
    assert!(pair.linkwire.short_runs() > runs);
    assert_eq!(pair.own.row("SELECT currval('visits_id_seq')"), before);
}

#[test]
fn on_conflict_meets_an_index_that_depends_on_the_identity() {
    let mut pair = Pair::empty();
    pair.run(
        "CREATE TABLE later (id serial, k int, v int);
         CREATE UNIQUE INDEX ON later (k) WHERE id > 1;
         INSERT INTO later (k) VALUES (1), (2), (3);
         INSERT INTO later (k) VALUES (2), (1), (1) ON CONFLICT DO NOTHING;
         INSERT INTO later (k) VALUES (3) ON CONFLICT (k) WHERE id > 1 DO UPDATE SET v = 1;
         CREATE TABLE ring (id serial PRIMARY KEY, slot int GENERATED ALWAYS AS (id % 3) STORED UNIQUE, v int);
         INSERT INTO ring (v) SELECT generate_series(1, 5) ON CONFLICT DO NOTHING;
         INSERT INTO ring (v) VALUES (6), (7) ON CONFLICT (slot) DO UPDATE SET v = excluded.v;
         CREATE TABLE mixed (id serial PRIMARY KEY, k int);
         INSERT INTO mixed VALUES (DEFAULT, 7), (1, 8) ON CONFLICT DO NOTHING;
         SELECT setval('ring_id_seq', 1);
         INSERT INTO ring (v) VALUES (8) ON CONFLICT (id) DO UPDATE SET v = excluded.v",
    );
    pair.compare("TABLE later");
    pair.compare("TABLE ring");
    pair.compare("TABLE mixed");
}

#[test]
fn a_list_after_an_inserts_alias_names_its_columns() {
    let mut pair = Pair::empty();
    pair.run(
        "CREATE TABLE t (a int, b int UNIQUE);
         INSERT INTO t AS x (b, a) VALUES (1, 2);
         INSERT INTO t AS x (b) SELECT 7;
         INSERT INTO t AS x (SELECT 3, 4);
         INSERT INTO t AS x (b) VALUES (1) ON CONFLICT (b) DO UPDATE SET a = x.a + 10",
    );
    pair.compare("TABLE t");
    for write in [
        "UPDATE t AS x (b, a) SET a = 0",
        "DELETE FROM t x (b, a) WHERE a = 1",
        "MERGE INTO t AS x (b, a) USING t y ON x.a = y.a WHEN MATCHED THEN DELETE",
    ] {
        pair.own.fails(write, "42601", "cannot name columns");
    }
}

#[test]
fn set_names_only_columns_of_the_table_that_is_written() {
    let Pair { linkwire: _linkwire, mut own, .. } = Pair::empty();
    own.run("CREATE TABLE m (id int PRIMARY KEY, v int); CREATE TABLE s (id int, v int); CREATE TABLE #t (v int)");
    own.run("INSERT INTO m VALUES (1, 0); INSERT INTO s VALUES (1, 0); INSERT INTO #t VALUES (0)");
    for write in [
        "UPDATE m x SET s.v = 9",
        "UPDATE x SET s.v = 9 FROM m x JOIN s ON s.id = x.id",
        "INSERT INTO m VALUES (1, 0) ON CONFLICT (id) DO UPDATE SET excluded.v = 9",
        "MERGE INTO m x USING s ON s.id = x.id WHEN MATCHED THEN UPDATE SET s.v = 9",
    ] {
        own.fails(write, "42703", "not the table that is written");
    }
    for write in [
        "UPDATE dbo.m SET dbo.[M].v = v + 1",
        "UPDATE X SET x.v = x.v + 1 FROM m x JOIN s ON s.id = x.id",
        "UPDATE m SET x.v = x.v + 1 FROM m x",
        "MERGE INTO m x USING s ON s.id = x.id WHEN MATCHED THEN UPDATE SET X.v = x.v + 1",
        "UPDATE #t SET #t.v = 1",
    ] {
        own.run(write);
    }
    assert_eq!(own.row("SELECT m.v, s.v, t.v FROM m, s, #t t"), "4|0|1");
}
