//! Seeing and stopping other connections.

use super::{Office, denied, log_in};
use crate::rig::{Fails, Sql, eventually};

const NAP: &str = "SELECT pg_sleep(600)";

#[test]
fn a_statement_is_seen_and_cancelled_only_by_its_user_or_an_admin() {
    let Office { admin, ann, bob, linkwire, .. } = &mut Office::new();
    let pid = ann.row("SET application_name = 'report'; SELECT pg_backend_pid()");
    let look =
        format!("SELECT usename, application_name, state, query, client_addr FROM pg_stat_activity WHERE pid = {pid}");
    for stopper in [admin, &mut log_in(linkwire, "ann")] {
        std::thread::scope(|scope| {
            scope.spawn(|| ann.fails(NAP, "57014", "user request"));
            eventually(|| stopper.row(&look), format!("ann|report|active|{NAP}|127.0.0.1"));
            assert_eq!(bob.row(&look), "ann|report|NULL|<insufficient privilege>|NULL");
            denied(bob, &format!("SELECT pg_cancel_backend({pid}); SELECT pg_terminate_backend({pid})"));
            assert_eq!(stopper.row(&format!("SELECT pg_cancel_backend({pid}), pg_cancel_backend(0)")), "t|f");
        });
    }
    ann.run("BEGIN");
    assert!(linkwire.connect().row(&look).starts_with("ann|report|idle in transaction|BEGIN"));
}

#[test]
fn only_the_connections_that_a_query_picks_are_ended() {
    let Office { admin, ann, bob, .. } = &mut Office::new();
    let (pid, users) =
        (ann.row("SELECT pg_backend_pid()"), "SELECT usename FROM pg_stat_activity WHERE usename <> 'admin'");
    admin.run(&format!("EXPLAIN SELECT pg_terminate_backend({pid}); SELECT pg_terminate_backend({pid}) WHERE false"));
    admin.prepare(&format!("SELECT pg_terminate_backend({pid})")).unwrap();
    assert_eq!(admin.row("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'bob'"), "t");
    eventually(|| admin.rows(users), ["ann"]);
    assert!(bob.simple_query("SELECT 1").is_err());
    assert_eq!(ann.row("SELECT 1"), "1");
}

#[test]
fn a_password_in_a_statement_is_not_shown() {
    let Office { admin, linkwire, .. } = &mut Office::new();
    let mut other = linkwire.connect();
    for statement in [
        "ALTER USER ann PASSWORD 'hunter2'",
        "CREATE SERVER m FOREIGN DATA WRAPPER mysql OPTIONS (url 'mysql://u:hunter2@127.0.0.1:1/d')",
        "ALTER SERVER m OPTIONS (SET url 'mysql://v:hunter2@127.0.0.1:1/d')",
        "CREATE USER MAPPING FOR ann SERVER m OPTIONS (user 'u', password 'hunter2')",
        "CREATE USER eve PASSWORD 'hunter2' MISSPELT",
    ] {
        let prepared = other.prepare(statement);
        let _ = prepared.as_ref().map(|prepared| other.execute(prepared, &[]).unwrap());
        let mut shown = admin.rows("SELECT query FROM pg_stat_activity");
        let _ = other.try_rows(&format!("SELECT 1; {statement}"));
        shown.extend(admin.rows("SELECT query FROM pg_stat_activity"));
        shown.extend(other.rows("SELECT statement FROM pg_prepared_statements"));
        assert!(!shown.concat().contains("hunter2"), "{shown:?}");
    }
}
