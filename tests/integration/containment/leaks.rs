//! Ways in which a user could see or do more than was granted. `tests/slt/rights/barriers.slt` has those of views.

use crate::rig::{Fails, Linkwire, Raw, Source, Sql, eventually};

#[test]
fn a_views_hidden_values_are_in_no_plan_or_history_of_its_reader() {
    let source = Source::postgres();
    source.run("CREATE TABLE pay AS SELECT 'S' || g AS ssn, g AS amount FROM generate_series(1, 5000) g; ANALYZE pay");
    let linkwire = Linkwire::start();
    let (mut db, mut ann) = (linkwire.connect(), linkwire.new_user("ann"));
    db.run(&source.link("src"));
    db.run(
        "CREATE TABLE staff AS SELECT 'kim' AS who, 'S4242' AS ssn;
         CREATE VIEW joined AS SELECT who, amount > 0 AS paid FROM staff JOIN src...pay USING (ssn);
         CREATE VIEW nested AS SELECT amount > 0 AS paid FROM src...pay WHERE ssn = (SELECT ssn FROM staff);
         GRANT SELECT ON joined, nested TO ann",
    );
    for view in ["joined", "nested"] {
        assert_eq!(ann.row(&format!("SELECT paid FROM {view}")), "t");
        let seen = ann.rows(&format!("EXPLAIN ANALYZE SELECT * FROM {view}; SELECT * FROM linkwire.remote_queries"));
        assert!(!seen.concat().contains("S4242"), "{seen:#?}");
    }
    assert!(db.rows("SELECT * FROM linkwire.remote_queries").concat().contains("S4242"));
}

#[test]
fn a_condition_that_cannot_fail_goes_through_a_view_to_the_source() {
    let source = Source::postgres();
    source.run("CREATE TABLE t AS SELECT g AS id, md5(g::text) AS v FROM generate_series(1, 20000) g");
    let linkwire = Linkwire::start();
    let (mut db, mut ann) = (linkwire.connect(), linkwire.new_user("ann"));
    let (relay, link) = source.link_by_relay("src");
    db.run(&link);
    db.run("CREATE VIEW v AS SELECT * FROM src...t WHERE id % 2 = 0; GRANT SELECT ON v TO ann");
    for (condition, id) in [("id = 8", "8"), ("v LIKE 'c9f0f895%' AND 16 / id = 2", "8")] {
        let bytes = relay.received_during(|| assert_eq!(ann.row(&format!("SELECT id FROM v WHERE {condition}")), id));
        assert!(bytes < 20_000, "{condition}: {bytes}");
    }
}

#[test]
fn a_password_in_dynamic_sql_is_not_shown_as_activity() {
    let linkwire = Linkwire::start();
    let mut raw = linkwire.raw();
    raw.query("EXEC ('CREATE USER ann PASSWORD ''hunter2'' ') WAITFOR DELAY '01:00:00'").send();
    let mut db = linkwire.connect();
    let others = "FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND query LIKE '%WAITFOR%'";
    eventually(|| db.row(&format!("SELECT count(*) {others}")), "1");
    assert!(!db.row(&format!("SELECT query {others}")).contains("hunter2"));
}

#[test]
fn a_caller_cannot_reach_the_temporary_table_of_a_suspended_procedure() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    linkwire.new_user("ann");
    db.run(
        "CREATE PROCEDURE p AS BEGIN SELECT 5000 AS salary INTO #w; SELECT generate_series(1, 3); DROP TABLE #w END",
    );
    db.run("GRANT EXECUTE ON p TO ann");
    let mut ann = Raw::log_in(linkwire.port, "ann", "linkwire");
    ann.query("BEGIN").replies();
    ann.parse("", "EXEC p", &[]).bind("p", "", &[], &[]).execute("p", 1).sync().replies();
    assert_eq!(ann.query("SELECT salary FROM #w").replies(), ["error 42P01", "ready E"]);
}

#[test]
fn only_a_tables_owner_chooses_its_identity_values() {
    let linkwire = Linkwire::start();
    let (mut db, mut ann) = (linkwire.connect(), linkwire.new_user("ann"));
    db.run("CREATE TABLE t (id int IDENTITY, n int); GRANT INSERT ON t TO ann");
    ann.fails("SET IDENTITY_INSERT t ON; INSERT INTO t (id, n) VALUES (2147483647, 1)", "42501", "own");
    ann.fails("COPY t FROM STDIN", "42501", "own");
    ann.run("INSERT INTO t (n) VALUES (1)");
    assert_eq!(db.row("TABLE t"), "1|1");
}

#[test]
fn what_a_user_wrote_does_not_run_as_an_admin_until_the_admin_takes_it_by_name() {
    let linkwire = Linkwire::start();
    let (mut db, mut ann) = (linkwire.connect(), linkwire.new_user("ann"));
    db.run("GRANT CREATE ON SCHEMA public TO ann");
    ann.run("CREATE JOB j SCHEDULE '50ms' AS ALTER USER ann SUPERUSER");
    ann.run("CREATE PROCEDURE p AS ALTER USER ann SUPERUSER");
    ann.run("GRANT EXECUTE ON p TO PUBLIC");
    db.run("REASSIGN OWNED BY ann TO admin");
    ann.fails("EXEC p", "42501", "OWNER TO");
    let runs = db.row("SELECT count(*) FROM linkwire.job_history");
    eventually(|| db.row(&format!("SELECT count(*) > {runs} + 1 FROM linkwire.job_history")), "t");
    let is_admin = "SELECT rolsuper FROM pg_roles WHERE rolname = 'ann'";
    assert_eq!(db.row(is_admin), "f");
    db.run("ALTER JOB j OWNER TO admin");
    eventually(|| db.row(is_admin), "t");
}

#[test]
fn reading_past_a_cache_takes_the_readers_own_right() {
    let source = Source::sqlite();
    source.run("CREATE TABLE t (n int); INSERT INTO t VALUES (1)");
    let linkwire = Linkwire::start();
    let (mut db, mut ann) = (linkwire.connect(), linkwire.new_user("ann"));
    db.run(&source.link("src"));
    db.run("CREATE CACHED TABLE c WITH (refresh = 'manual') AS SELECT * FROM src...t");
    db.run("CREATE VIEW v AS TABLE c; GRANT SELECT ON c, v TO ann");
    db.run("CREATE PROCEDURE p AS SELECT n FROM c");
    db.run("GRANT EXECUTE ON p TO ann");
    source.run("UPDATE t SET n = 2");
    ann.run("SET linkwire.use_cache = off");
    ann.fails("TABLE c", "42501", "use_cache");
    ann.fails("TABLE v", "42501", "use_cache");
    assert_eq!(ann.row("EXEC p"), "1");
    db.run("GRANT USAGE ON FOREIGN SERVER src TO ann");
    assert_eq!(ann.row("TABLE c"), "2");
}

#[test]
fn a_function_that_writes_changes_nothing_on_a_read_only_server() {
    let source = Source::postgres();
    let object = source.rows("SELECT lo_from_bytea(0, 'x')").remove(0);
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run(&source.link("src"));
    // PostgreSQL refuses it from version 16 on.
    let _ = db.try_rows(&format!("SELECT * FROM OPENQUERY(src, 'SELECT lo_unlink({object})')"));
    assert_eq!(source.rows("SELECT oid FROM pg_largeobject_metadata"), [object]);
}
