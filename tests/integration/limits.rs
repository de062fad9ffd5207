//! What one connection may hold. `grammar` has the limits on a statement's shape.

use crate::rig::{Fails, Linkwire, Sql};

fn numbered(count: usize, statement: impl Fn(usize) -> String) -> String {
    (0..count).map(statement).collect::<Vec<_>>().join(";")
}

#[test]
fn prepared_statements_are_limited_whichever_way_they_are_made() {
    let linkwire = Linkwire::with_config("limits.prepared_statements = 2");
    let mut db = linkwire.connect();
    let _kept = db.prepare("SELECT 1").unwrap();
    db.run("PREPARE a AS SELECT 1");
    db.fails("PREPARE b AS SELECT 1", "53400", "limits.prepared_statements");
    assert_eq!(db.prepare("SELECT 2").unwrap_err().code().unwrap().code(), "53400");
    assert_eq!(db.query_typed("SELECT 3", &[]).unwrap().len(), 1, "the unnamed statement does not count");
    assert_eq!(db.row("DEALLOCATE a; PREPARE b AS SELECT 4; EXECUTE b"), "4");
}

#[test]
fn cursors_and_portals_are_limited() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run(&numbered(1_000, |n| format!("DECLARE c{n} CURSOR WITH HOLD FOR SELECT {n}")));
    db.fails("DECLARE more CURSOR WITH HOLD FOR SELECT 1", "54000", "1000 open cursors");
    assert_eq!(db.rows("CLOSE c0; DECLARE more CURSOR WITH HOLD FOR SELECT 1; FETCH more; FETCH c999"), ["1", "999"]);

    let mut raw = linkwire.raw();
    raw.parse("s", "SELECT 1", &[]);
    for number in 0..1_000 {
        raw.bind(&format!("p{number}"), "s", &[], &[]);
    }
    let replies = raw.bind("", "s", &[], &[]).bind("more", "s", &[], &[]).sync().replies();
    assert_eq!(replies[1_001..], ["bound", "error 54000", "ready I"]);
}

#[test]
fn savepoints_and_settings_are_limited() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run(&format!("BEGIN; {}", "SAVEPOINT a;".repeat(100_000)));
    db.fails("SAVEPOINT b", "54000", "100000 savepoints");
    db.run("ROLLBACK");
    db.run(&numbered(900, |n| format!("SET app.a{n} = {n}")));
    db.fails(&numbered(200, |n| format!("SET app.b{n} = {n}")), "54000", "1000 settings");
    assert_eq!(db.row("SHOW app.a899"), "899");
}

#[test]
fn an_idle_transaction_is_ended_whatever_the_connection_asks_for() {
    let linkwire = Linkwire::with_config("limits.idle_transaction = '50ms'");
    let (mut idle, mut db) = (linkwire.connect(), linkwire.raw());
    db.query("SET idle_in_transaction_session_timeout = '1d'; BEGIN").replies();
    assert_eq!(db.replies(), ["error 25P03", "closed"]);
    assert_eq!(idle.row("SELECT 1"), "1");
}

#[test]
fn a_query_past_its_memory_fails_and_the_connection_goes_on() {
    let linkwire = Linkwire::with_config("limits.query_memory = '4MB'");
    let mut db = linkwire.connect();
    let wide = "SELECT n, repeat('x', 100) || n AS pad FROM generate_series(1, 100000) AS g(n)";
    db.fails(&format!("SELECT length(string_agg(pad, '')) FROM ({wide}) t"), "53200", "query_memory");
    db.fails(&format!("BEGIN; DECLARE c SCROLL CURSOR FOR {wide}; MOVE ALL c"), "53200", "NO SCROLL");
    assert!(
        db.row(&format!("ROLLBACK; BEGIN; DECLARE c CURSOR FOR {wide}; MOVE 99999 c; FETCH c")).starts_with("100000|")
    );
}
