//! `linkwire backup` and `linkwire reset-password`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};

use postgres::NoTls;

use crate::rig::{Linkwire, PASSWORD, Source, Sql, linkwire_command};

#[test]
fn a_backup_taken_amid_writes_restores_whole() {
    let (linkwire, source) = (Linkwire::start(), Source::postgres());
    source.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 2000), 0");
    let ((relay, link), mut db) = (source.link_by_relay("shop"), linkwire.connect());
    db.run(&format!("{link}; CREATE CACHED TABLE c WITH (refresh = '20ms') AS SELECT * FROM shop...t"));
    db.run("CREATE TABLE debit (id int IDENTITY, n int); CREATE TABLE credit (n int); INSERT INTO credit VALUES (0)");
    db.run(&format!("CREATE USER ann PASSWORD '{PASSWORD}'; GRANT SELECT ON c TO ann"));
    let (done, mut acknowledged) = (AtomicBool::new(false), Vec::new());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut db, mut shop) = (linkwire.connect(), source.client());
            while !done.load(Ordering::Relaxed) {
                db.run("BEGIN; INSERT INTO debit (n) VALUES (1); UPDATE credit SET n = n + 1; COMMIT");
                shop.run("UPDATE t SET n = n + 1");
            }
        });
        for number in 0..4 {
            let before: i32 = db.row("TABLE credit").parse().unwrap();
            acknowledged.push((before, linkwire.command(&format!("backup --data-dir data backup{number}"))));
        }
        done.store(true, Ordering::Relaxed);
    });
    relay.down();
    for (number, (before, (succeeded, printed))) in acknowledged.into_iter().enumerate() {
        assert!(succeeded, "{printed}");
        let (mut restored, backup) = (Linkwire::stopped(), linkwire.folder().join(format!("backup{number}")));
        assert_eq!(backup.metadata().unwrap().permissions().mode() & 0o077, 0);
        assert_eq!(
            fs::read(backup.join("server.crt")).unwrap(),
            fs::read(linkwire.data_folder().join("server.crt")).unwrap()
        );
        fs::rename(backup, restored.data_folder()).unwrap();
        restored.restart();
        let balance = format!("SELECT n = (SELECT count(*) FROM debit), n >= {before} FROM credit");
        assert_eq!(restored.connect().row(&balance), "t|t");
        let mut ann = restored.login().user("ann").connect(NoTls).unwrap();
        assert_eq!(ann.row("SELECT count(*), count(DISTINCT n) FROM c"), "2000|1");
    }
}

#[test]
fn a_backup_that_cannot_be_whole_leaves_nothing() {
    let mut linkwire = Linkwire::start();
    linkwire.connect().run("CREATE TABLE t AS SELECT n FROM generate_series(1, 200000) n");
    linkwire.kill();
    let refuses = |arguments: &str, words: &str| {
        let (succeeded, printed) = linkwire.command(&format!("backup --data-dir {arguments}"));
        assert!(!succeeded && printed.contains(words), "{printed}");
        assert_eq!(linkwire.folder().read_dir().unwrap().count(), 3, "only the log, the config and the data are there");
    };
    refuses("data data", "already exists");
    refuses("nowhere copy", "holds no catalog.db");
    refuses("data missing/copy", "cannot write");
    let segment = linkwire.table_files().remove(0);
    fs::write(&segment, "damaged").unwrap();
    refuses("data copy", "is damaged");
    fs::remove_file(&segment).unwrap();
    refuses("data copy", "is missing");
}

#[test]
fn a_lost_password_is_reset_while_the_server_is_stopped() {
    let mut linkwire = Linkwire::start();
    linkwire.connect().run("CREATE USER ann PASSWORD 'a'; ALTER USER admin PASSWORD 'forgotten'");
    assert!(linkwire.command("reset-password --data-dir data").1.contains("Stop the server first"));
    linkwire.kill();
    assert!(linkwire.command("reset-password --data-dir data --user ann").1.contains("one of: admin."));
    assert!(linkwire.command("reset-password").1.contains("holds no catalog.db"));

    let mut command = linkwire_command(linkwire.folder());
    let output = command.args(["reset-password", "--data-dir", "data"]).env_remove("LINKWIRE_ADMIN_PASSWORD").output();
    let printed = String::from_utf8(output.unwrap().stdout).unwrap();
    let random = printed.lines().next().unwrap().rsplit(' ').next().unwrap();
    linkwire.restart();
    assert_eq!(linkwire.login().password(random).connect(NoTls).unwrap().row("SELECT current_user"), "admin");
    linkwire.kill();
    let (succeeded, printed) = linkwire.command("reset-password --data-dir data");
    assert!(succeeded && !printed.contains(PASSWORD));
    linkwire.restart();
    assert_eq!(linkwire.connect().row("SELECT count(*) FROM pg_user"), "2");
}
