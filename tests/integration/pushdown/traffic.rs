//! What `EXPLAIN` and `linkwire.remote_queries` tell of a remote statement. The rules are in `tests/slt/pushdown`.

use super::fixture::served;
use crate::rig::{Fails, Source, Sql};

#[test]
fn explain_analyze_and_remote_queries_tell_what_was_sent() {
    let source = Source::postgres();
    let (_linkwire, mut db) = served(&source);
    db.run("EXPLAIN SELECT id FROM parts");
    assert_eq!(db.row("SELECT count(*) FROM linkwire.remote_queries"), "0");

    let plan = db.rows("EXPLAIN ANALYZE SELECT id FROM parts WHERE id <= 3");
    assert!(plan[0].starts_with("Remote query on src  (statements=1 rows=3 bytes=12 time="), "{plan:?}");
    db.fails("SELECT count(*) FROM parts WHERE 1 / (id - 1) > 0", "22012", "division by zero");
    assert_eq!(
        db.rows(
            "SELECT server, parameters, running, row_count, bytes, duration_ms > 0, error FROM linkwire.remote_queries"
        ),
        ["src|3|f|3|12|t|NULL", r#"src|1, 1, 0|f|0|0|t|linked server "src": division by zero"#]
    );
}

#[test]
fn an_openquery_is_wrapped_only_where_that_keeps_its_rows_and_their_order() {
    let source = Source::mysql();
    let (_linkwire, mut db) = served(&source);
    let wrapped = "SELECT count(*) FROM OPENQUERY(src, 'SELECT id FROM parts WHERE id < ? -- note', 10) WHERE id > 6";
    assert_eq!(super::traffic(&mut db, wrapped), (vec!["3".into()], vec![1]));

    let ordered = "SELECT id + 0 FROM OPENQUERY(src, 'SELECT id, qty FROM parts ORDER BY id DESC') WHERE id % 40 = 0";
    assert_eq!(super::traffic(&mut db, ordered), (vec!["120".into(), "80".into(), "40".into()], vec![120]));
    assert!(db.rows(&format!("EXPLAIN {ordered}")).concat().contains("the OPENQUERY is sent as it is"));
}
