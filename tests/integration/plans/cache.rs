//! What the plan cache keeps, and when it must not use that.

use std::time::Duration;

use crate::rig::{Fails, Linkwire, Sql};

fn counters() -> (Linkwire, postgres::Client) {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT id, 0 FROM generate_series(1, 100) id");
    (linkwire, db)
}

#[test]
fn a_text_gets_in_however_seldom_it_comes() {
    let (linkwire, mut db) = counters();
    for id in 1..=3 {
        assert_eq!(db.row(&format!("SELECT id FROM t WHERE id = {id}")), id.to_string());
        std::thread::sleep(Duration::from_millis(1_100));
    }
    assert_eq!(linkwire.short_runs(), 2);
}

#[test]
fn a_temporary_table_hides_another_only_from_its_own_connection() {
    let (linkwire, mut db) = counters();
    let (mut other, query) = (linkwire.connect(), "SELECT n FROM t WHERE id = 1");
    let check = |db: &mut postgres::Client, expected: &str| {
        let runs = linkwire.short_runs();
        (0..3).for_each(|_| assert_eq!(db.row(query), expected));
        assert!(linkwire.short_runs() >= runs + 2);
    };
    db.run("CREATE TEMP TABLE unrelated (a int)");
    check(&mut db, "0");
    db.run("CREATE TEMP TABLE t (id int, n int DEFAULT 1); INSERT INTO t VALUES (1)");
    check(&mut db, "1");
    other.run("CREATE TEMP TABLE unrelated (a int); CREATE TEMP TABLE t (id int, n int DEFAULT 2)");
    (0..3).for_each(|_| db.run("INSERT INTO t (id) VALUES (5)"));
    other.run("INSERT INTO t (id) VALUES (1)");
    check(&mut other, "2");
    db.run("DROP TABLE t");
    check(&mut db, "0");
}

#[test]
fn the_steps_of_a_procedure_are_planned_once_for_all_calls() {
    let (linkwire, mut db) = counters();
    db.run(
        "CREATE PROCEDURE count_up @last int AS BEGIN
            DECLARE @i int = 1, @n int, @changed int = 0;
            DECLARE @seen TABLE (n int);
            WHILE @i <= @last BEGIN
                UPDATE t SET n = n + @i WHERE id = @i * 5;
                SET @changed = @changed + @@ROWCOUNT;
                SELECT @n = n FROM t WHERE id = @i * 5;
                IF NOT EXISTS (SELECT 1 FROM @seen WHERE n = @n) INSERT INTO @seen VALUES (@n);
                SET @i = @i + 1
            END;
            SELECT @changed, COUNT(*), SUM(n) FROM @seen
        END",
    );
    assert_eq!(db.row("EXEC count_up 30"), "20|20|210");
    assert!(linkwire.short_runs() > 30 * 6, "{}", linkwire.short_runs());
    let runs = linkwire.short_runs();
    assert_eq!(db.row("EXEC count_up 1"), "1|1|2");
    assert!(linkwire.short_runs() >= runs + 7, "{}", linkwire.short_runs() - runs);
}

#[test]
fn a_kept_plan_holds_no_day_no_right_and_no_definition() {
    let (linkwire, mut db) = counters();
    (0..4).for_each(|_| db.run("SELECT id, date 'today' FROM t WHERE id = 1"));
    assert_eq!(linkwire.short_runs(), 0);

    let mut ann = linkwire.new_user("ann");
    db.run("GRANT SELECT, UPDATE ON t TO ann");
    let update = "UPDATE t SET n = n + 1 WHERE id = 1";
    (0..4).for_each(|_| ann.run(update));
    db.run("ALTER TABLE t ADD CHECK (n < 5)");
    ann.fails(update, "23514", "");
    db.run("UPDATE t SET n = 0; SET ROLE ann");
    (0..4).for_each(|_| db.run(update));
    linkwire.connect().run("REVOKE UPDATE ON t FROM ann");
    ann.fails(update, "42501", "");
    db.fails(update, "42501", "");
}

#[test]
fn a_join_that_looks_too_large_to_run_directly_is_tried_only_now_and_then() {
    let (linkwire, mut db) = counters();
    db.run("CREATE TABLE large (id int PRIMARY KEY, t int); INSERT INTO large SELECT g, g % 100 + 1 FROM generate_series(1, 600000) g");
    let mut is_short = |last: u32| {
        let runs = linkwire.short_runs();
        let query = format!("SELECT count(*) FROM large JOIN t ON t.id = large.t WHERE large.id <= {last}");
        assert_eq!(db.row(&query), last.to_string());
        linkwire.short_runs() > runs
    };
    assert_eq!([600_000, 599_999, 5].map(&mut is_short), [false; 3]);
    assert!((6..14).any(&mut is_short));
    assert!((14..20).all(&mut is_short));
}

#[test]
fn a_flood_of_texts_does_not_push_out_one_that_is_in_use() {
    let (linkwire, mut db) = counters();
    let (mut flood, query) = (linkwire.raw(), "SELECT n FROM t WHERE id = 1");
    (0..2).for_each(|_| db.run(query));
    for round in 0..20 {
        let runs = linkwire.short_runs();
        (0..500).for_each(|number| _ = flood.parse("", &format!("-- {round} {number}"), &[]));
        flood.sync().replies();
        db.run(query);
        assert_eq!(linkwire.short_runs(), runs + 1);
    }
}
