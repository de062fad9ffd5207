//! The errors and warnings of batches. `tests/slt/tsql` has their rows.

use crate::rig::{Fails, Linkwire, Sql};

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
