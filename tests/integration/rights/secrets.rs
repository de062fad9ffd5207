//! Passwords are shown nowhere and guessed slowly, the data folder is private, and sources stay unwritten.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use postgres::NoTls;

use crate::rig::{Fails, Kind, Linkwire, PASSWORD, Source, Sql, linkwire_command};

#[test]
fn no_view_plan_error_or_log_shows_a_password() {
    let (mut linkwire, source) = (Linkwire::stopped(), Source::postgres());
    let mut command = linkwire_command(linkwire.folder());
    command.args(["serve", "--data-dir", "data"]).env("RUST_LOG", "linkwire=trace");
    linkwire.launch(command);
    source.run("CREATE TABLE t (id int)");
    let (mut db, notices) = linkwire.connect_with_notices();
    db.run(&source.link("s"));
    db.run(&source.link_at("wrong", &source.url.replace(PASSWORD, "hunter2")));
    db.run("CREATE USER ann PASSWORD 'hunter2-ann'; CREATE CACHED TABLE c AS SELECT * FROM s...t");
    db.run("CREATE USER MAPPING FOR ann SERVER s OPTIONS (user 'a', password 'hunter2')");
    let mut shown = db.rows("EXPLAIN ANALYZE SELECT * FROM s...t");
    let failing = [
        "SELECT * FROM wrong...t",
        "CREATE CACHED TABLE d AS SELECT * FROM wrong...t",
        "CREATE USER bob PASSWORD hunter2",
        "CREATE USER bob 'hunter2'",
        "CREATE USER MAPPING FOR admin SERVER s OPTIONS (user 'a', password hunter2)",
        "ALTER SERVER s OPTIONS (url 'mysql://u:hunter2@127.0.0.1/d')",
        "ALTER SERVER s OPTIONS (url 'postgresql://u:hunter2/x@127.0.0.1/d')",
        "CREATE SERVER x FOREIGN DATA WRAPPER sqlite OPTIONS (url 'mysql://u:hunter2@127.0.0.1/d')",
        "CREATE SERVER x FOREIGN DATA WRAPPER sqlserver OPTIONS (url 'Server=h;User ID=u;Password=\"hunter2')",
    ];
    shown.extend(failing.map(|statement| format!("{:?}", db.try_rows(statement).unwrap_err())));
    for name in db.rows("SELECT oid::regclass FROM pg_class WHERE relkind <> 'i'") {
        shown.extend(db.rows(&format!("SELECT * FROM {name}")));
    }
    shown.extend([notices.take(), linkwire.log()]);
    let leaks = |text: &&String| ["hunter2", PASSWORD, "SCRAM-SHA-256$"].iter().any(|secret| text.contains(secret));
    assert_eq!(shown.iter().find(leaks), None);

    let catalog = ["catalog.db", "catalog.db-wal"].map(|name| fs::read(linkwire.data_folder().join(name)).unwrap());
    let catalog = String::from_utf8_lossy(&catalog.concat()).into_owned();
    assert!(catalog.contains("SCRAM-SHA-256$") && !catalog.contains("hunter2-ann"));
}

#[test]
fn the_data_folder_is_private_even_if_it_was_made_open() {
    let mut linkwire = Linkwire::stopped();
    fs::create_dir(linkwire.data_folder()).unwrap();
    fs::set_permissions(linkwire.data_folder(), PermissionsExt::from_mode(0o755)).unwrap();
    linkwire.restart();
    for name in [".", "catalog.db", "catalog.db-wal", "server.key"] {
        assert_eq!(linkwire.data_folder().join(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
}

/// The waits themselves are tested beside the throttle. A lower bound holds on any machine.
#[test]
fn wrong_passwords_wait_in_turn_and_lock_nobody_out() {
    let linkwire = Linkwire::start();
    let started = Instant::now();
    std::thread::scope(|threads| {
        for _ in 0..3 {
            threads.spawn(|| assert!(linkwire.login().password("wrong").connect(NoTls).is_err()));
        }
    });
    assert!(started.elapsed() >= Duration::from_millis(250 + 500 + 1_000));
    assert_eq!(linkwire.connect().row("SELECT 1"), "1");
}

#[test]
fn openquery_cannot_lift_read_only() {
    for source in Source::all() {
        let t = source.table("id int");
        source.run(&format!("INSERT INTO {t} VALUES (1)"));
        let file = tempfile::tempdir().unwrap();
        let file = file.path().join("written");
        let texts = match source.kind {
            Kind::Postgres => {
                source
                    .run(&format!("CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM {t} RETURNING 1' LANGUAGE sql"));
                format!(
                    "SELECT set_config('transaction_read_only', 'off', true), wipe()|COMMIT; SELECT wipe()|\
                     SELECT set_config('default_transaction_read_only', 'off', false)|SELECT wipe()|\
                     SELECT 1; SET TRANSACTION READ WRITE; DELETE FROM {t}|EXPLAIN ANALYZE DELETE FROM {t}"
                )
            }
            Kind::Mysql => {
                source.run(&format!(
                    "CREATE PROCEDURE wipe() BEGIN COMMIT; SET SESSION TRANSACTION READ WRITE; DELETE FROM {t}; SELECT 1; END"
                ));
                format!(
                    "CALL wipe()|SET STATEMENT tx_read_only = 0 FOR DELETE FROM {t} RETURNING id|\
                     /*! DELETE FROM {t} RETURNING id */|ANALYZE DELETE FROM {t}|SELECT 1; DELETE FROM {t}|\
                     /*! SET STATEMENT tx_read_only = 0 FOR */ DELETE FROM {t} RETURNING id|\
                     /*M! SET STATEMENT tx_read_only = 0 FOR DELETE FROM {t} WHERE id IN ( */ SELECT 1 /*M! ) RETURNING id */|\
                     /*! */ SET STATEMENT tx_read_only = 0 FOR DELETE FROM {t} RETURNING id|\
                     /*!999999 SELECT */ SET STATEMENT tx_read_only = 0 FOR DELETE FROM {t} RETURNING id|\
                     EXECUTE IMMEDIATE 'CALL wipe()'|BEGIN NOT ATOMIC CALL wipe(); END|SELECT 1 INTO OUTFILE '{}'",
                    file.display()
                )
            }
            Kind::Sqlite => format!(
                "PRAGMA query_only = false|SELECT 1; DELETE FROM {t}|VACUUM INTO '{0}'|ATTACH '{0}' AS other",
                file.display()
            ),
            Kind::SqlServer => format!(
                "SELECT 1 AS a DELETE FROM {t}|COMMIT SELECT 1 AS a|SELECT 1 AS a; EXEC('DELETE FROM {t}')|\
                 SELECT 1 AS a; EXEC sp_executesql N'DELETE FROM {t}'|SELECT 1 AS a; EXEC('DELETE FROM {t}; COMMIT')"
            ),
        };
        let linkwire = Linkwire::start();
        let mut db = linkwire.connect();
        db.run(&source.link("s"));
        for text in texts.split('|') {
            // Whether it fails or is undone, nothing may be left of it.
            let _ = db.try_rows(&format!("SELECT * FROM OPENQUERY(s, $text${text}$text$)"));
            assert_eq!(source.rows(&format!("SELECT id FROM {t}")), ["1"], "{text}");
            assert!(!file.exists(), "{text}");
        }
    }
}
