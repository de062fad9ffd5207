//! T-SQL's locking hints on memory tables.

use super::server::on_linkwire;
use super::{ACCOUNTS, ALL};
use crate::rig::Sql;

#[test]
fn updlock_and_xlock_lock_the_rows_that_are_read() {
    on_linkwire(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        for hint in ["UPDLOCK", "XLOCK", "UPDLOCK, ROWLOCK"] {
            let read = format!("SELECT v FROM t WITH ({hint}) WHERE id = 1");
            for waiter in [&read, "UPDATE t SET v = v WHERE id = 1 RETURNING v"] {
                a.run(&format!("BEGIN; {read}"));
                b.run(&format!("{ALL}; UPDATE t SET v = 2 WHERE id = 2"));
                b.blocks(waiter);
                let written = a.rows("UPDATE t SET v = v + 1 WHERE id = 1 RETURNING v; COMMIT");
                assert_eq!(b.resumes(), written, "{hint}: {waiter}");
            }
        }
    });
}

#[test]
fn readpast_skips_locked_rows_in_a_read_and_in_a_write() {
    on_linkwire(ACCOUNTS, |server| {
        let [mut a, mut b, mut c] = server.sessions();
        let take = "BEGIN; SELECT TOP 1 id FROM t WITH (UPDLOCK, READPAST) ORDER BY id";
        assert_eq!([a.row(take), b.row(take)], ["1", "2"]);
        assert_eq!(c.rows("UPDATE t WITH (READPAST) SET v = 1 RETURNING id"), ["3"]);
        b.run("COMMIT");
        c.run("DELETE FROM t WITH (READPAST)");
        assert_eq!(c.rows(ALL), ["1|0"]);
    });
}

#[test]
fn holdlock_keeps_out_changes_and_new_rows_but_not_other_holders() {
    on_linkwire(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        for hint in ["HOLDLOCK", "SERIALIZABLE"] {
            let read = format!("SELECT count(*), sum(v) FROM t WITH ({hint}) WHERE id >= 3");
            for writer in
                ["UPDATE t SET v = v + 1 WHERE id = 3", "INSERT INTO t VALUES (4, 0)", "DELETE t WHERE id = 4"]
            {
                let first = a.row(&format!("BEGIN; {read}"));
                assert_eq!(b.row(&read), first);
                b.blocks(writer);
                assert_eq!(a.row(&format!("{read}; COMMIT")), first, "{hint}: {writer}");
                b.resumes();
            }
        }
    });
}

#[test]
fn tablockx_holds_off_every_writer_and_no_plain_reader() {
    on_linkwire(ACCOUNTS, |server| {
        let [mut a, mut b] = server.sessions();
        for holder in [
            "SELECT * FROM t WITH (TABLOCKX) WHERE id = 1",
            "UPDATE t WITH (TABLOCKX) SET v = 1 WHERE id = 1",
            "DELETE FROM t WITH (TABLOCKX) WHERE id = 1",
            "INSERT INTO t WITH (TABLOCKX) VALUES (4, 0)",
        ] {
            a.run(&format!("BEGIN; {holder}"));
            assert_eq!(b.rows(ALL), ["1|0", "2|0", "3|0"]);
            b.blocks("BEGIN; INSERT INTO t VALUES (5, 0)");
            a.run("ROLLBACK");
            b.resumes();
            b.run("ROLLBACK");
        }
    });
}

#[test]
fn the_usual_upserts_add_each_key_once() {
    let upserts = [
        "MERGE t WITH (HOLDLOCK) USING (SELECT @id AS id) s ON t.id = s.id
         WHEN MATCHED THEN UPDATE SET v = v + 1 WHEN NOT MATCHED THEN INSERT VALUES (s.id, 1);",
        "IF EXISTS (SELECT 1 FROM t WITH (UPDLOCK, HOLDLOCK) WHERE id = @id) UPDATE t SET v = v + 1 WHERE id = @id
         ELSE INSERT INTO t VALUES (@id, 1)",
        "UPDATE t WITH (UPDLOCK, SERIALIZABLE) SET v = v + 1 WHERE id = @id
         IF @@ROWCOUNT = 0 INSERT INTO t VALUES (@id, 1)",
    ];
    // The table has no key, so only the hints keep a second row out.
    on_linkwire("CREATE TABLE t (id int, v int)", |server| {
        let [mut a, mut b] = server.sessions();
        for (id, upsert) in upserts.iter().enumerate() {
            server.rows(&format!("CREATE OR ALTER PROCEDURE upsert @id int AS BEGIN {upsert} END"));
            a.run(&format!("BEGIN; EXEC upsert {id}"));
            b.blocks(&format!("BEGIN; EXEC upsert {id}"));
            a.run("COMMIT");
            b.resumes();
            b.run("COMMIT");
        }
        assert_eq!(a.rows(ALL), ["0|2", "1|2", "2|2"]);
    });
}
