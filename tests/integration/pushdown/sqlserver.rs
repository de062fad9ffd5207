//! The T-SQL for SQL Server's own types and limits. `tests/slt/pushdown/sqlserver.slt` has the plain cases.

use super::fixture::Fixture;
use super::{linked, numbers, remote_statement, scripted, traffic};
use crate::rig::{Source, Sql};

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn a_datetime_that_was_read_finds_its_own_row() {
    let source = Source::expect_sqlserver();
    let (_linkwire, mut db) = linked(&source);
    db.run("SET TimeZone = 'UTC'");
    Fixture::Cases.serve(&source, &mut db);
    let read: std::time::SystemTime = db.query_one("SELECT ticks FROM cases WHERE id = 1", &[]).unwrap().get(0);
    assert_eq!(db.query("SELECT id FROM cases WHERE ticks = $1", &[&read]).unwrap().len(), 1);
    assert_eq!(db.query("SELECT id FROM cases WHERE ticks > $1", &[&read]).unwrap().len(), 0);
}

#[test]
fn a_rowversion_and_another_code_page_keep_their_indexes() {
    const COLUMNS: [&str; 2] =
        ["version rowversion NOT NULL", "word varchar(9) COLLATE SQL_Latin1_General_CP850_CI_AS"];
    let (_linkwire, mut db) = scripted(&[("log", &COLUMNS)]);
    assert_eq!(
        remote_statement(&mut db, r"SELECT word FROM src...log WHERE version >= '\x00000000000007d0'"),
        "SELECT CAST(t1.[word] AS nvarchar(9)) FROM [dbo].[log] AS t1 WHERE t1.[version] >= @P1"
    );
    let seek = "WHERE t1.[word] = CAST(@P1 COLLATE SQL_Latin1_General_CP850_CI_AS AS varchar(8000)) AND";
    assert!(remote_statement(&mut db, "SELECT 1 FROM src...log WHERE word = 'crème'").contains(seek));
}

fn long_list() -> String {
    (1..=3000).map(|id| id.to_string()).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_list_past_the_parameter_limit_is_spelled_out() {
    let list = long_list();
    let (_linkwire, mut db) = scripted(Fixture::Cases.tables());
    assert_eq!(
        remote_statement(&mut db, &format!("SELECT id FROM src...cases WHERE id IN ({list})")),
        format!("SELECT t1.[id] FROM [dbo].[cases] AS t1 WHERE t1.[id] IN ({list})")
    );
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn a_list_past_the_parameter_limit_finds_its_rows() {
    let source = Source::expect_sqlserver();
    let list = long_list();
    let table = numbers(&source, 5000, "n int", "n");
    let (_linkwire, mut db) = linked(&source);
    let markers = (1..=3000).map(|number| format!("${number}")).collect::<Vec<_>>().join(", ");
    let ids: Vec<i32> = (1..=3000).collect();
    let parameters: Vec<_> = ids.iter().map(|id| id as _).collect();
    assert_eq!(
        db.query(&format!("SELECT id FROM src...{table} WHERE id IN ({markers})"), &parameters).unwrap().len(),
        3000
    );
    assert_eq!(traffic(&mut db, &format!("SELECT id FROM src...{table} WHERE id IN ({list})")).1, [3000]);
}
