//! Batches: variables, branches, loops, errors and T-SQL's conversions.

use crate::rig::{Fails, Linkwire, Sql};

/// Each case is a batch, and after `-- gives`, its rows with `; ` between them.
#[test]
fn batches_give_what_sql_server_documents() {
    let linkwire = Linkwire::start();
    let mut wrong = Vec::new();
    for case in include_str!("batches.sql").split("\n\n").skip(1) {
        let (batch, expected) = case.trim_end().split_once("\n-- gives ").unwrap();
        let seen = linkwire.connect().try_rows(batch).map_or_else(|error| error.to_string(), |rows| rows.join("; "));
        wrong.extend((seen != expected).then(|| format!("{case}\nbut gave {seen}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn an_error_ends_the_batch_and_keeps_what_was_committed() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run("CREATE TABLE t (n int)");
    let error =
        db.fails("INSERT t VALUES (1)\nBEGIN TRAN\nINSERT t VALUES (2)\nTHROW 50001, 'no', 1\nCOMMIT", "P0001", "no");
    assert_eq!(error.where_(), Some("batch, line 4"));
    assert_eq!(db.row("ROLLBACK; TABLE t"), "1");
    db.fails("DECLARE @a int SELECT @b", "42704", "@b is not declared");
    db.fails("DECLARE @s varchar(9) = '' SELECT @s = @s + 'x' FROM (VALUES (1), (2)) v (n)", "0A000", "row by row");
}

#[test]
fn an_endless_loop_can_be_stopped() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run("SET statement_timeout = 200");
    db.fails("WHILE 1 = 1 BEGIN TRY CONTINUE END TRY BEGIN CATCH END CATCH", "57014", "timeout");
    assert_eq!(db.row("RESET statement_timeout; SELECT 1"), "1");
}

#[test]
fn a_collation_of_sql_server_draws_a_warning_unless_it_is_exact() {
    let linkwire = Linkwire::start();
    let (mut db, notices) = linkwire.connect_with_notices();
    assert_eq!(db.row("SELECT 'a' COLLATE DATABASE_DEFAULT = 'A' COLLATE Latin1_General_BIN2"), "f");
    assert_eq!(notices.take(), "");
    assert_eq!(db.row("SELECT 'a' COLLATE Latin1_General_CI_AS = 'A'"), "f");
    assert!(notices.take().contains("Latin1_General_CI_AS is not applied"));
}
