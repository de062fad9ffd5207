//! Columns and keys that are not what they seem.

use super::{LEDGER, describe_as, linked};
use crate::rig::{Fails, Reply, Sql};

#[test]
fn hidden_columns_are_left_out_unless_they_are_named() {
    const COLUMNS: [&str; 6] = [
        "id int",
        "since datetime2(7) HIDDEN",
        "rare int SPARSE",
        "rest xml COLUMN_SET",
        "$node_id_1 int COMPUTED",
        "qty int",
    ];
    let (server, _linkwire, mut db) = linked(&[("node", &COLUMNS)]);
    let mut names =
        |query| db.prepare(query).unwrap().columns().iter().map(|it| it.name()).collect::<Vec<_>>().join(" ");
    assert_eq!(names("SELECT * FROM s...node"), "id rest $node_id_1 qty");
    assert_eq!(names("SELECT since, rare FROM s...node"), "since rare");
    db.run("INSERT INTO s...node VALUES (1, NULL, 3)");
    let sent = server.take_requests("INSERT");
    assert!(sent[0].starts_with("INSERT INTO [dbo].[node] ([id], [rest], [qty])"), "{sent:?}");
}

#[test]
fn an_encrypted_column_is_bytes_or_an_error() {
    let (server, _linkwire, mut db) = linked(&[("staff", &["ssn char(11) ENCRYPTED"])]);
    server.on("FROM [dbo].[staff]", Reply::rows(["0x01ab"]));
    assert_eq!(db.query_one("SELECT ssn FROM s...staff", &[]).unwrap().get::<_, Vec<u8>>(0), [1, 0xab]);
    server.on("FROM staff", Reply::rows(["0x01ab"]));
    describe_as(&server, &["ssn|char(11)|11|0|0"]);
    db.fails("SELECT * FROM OPENQUERY(s, 'SELECT ssn FROM staff')", "42804", "column \"ssn\"");
}

/// SQL Server filters and groups by the true value, and sends the masked one.
#[test]
fn a_masked_column_is_neither_compared_nor_checksummed_at_the_source() {
    let (server, _linkwire, mut db) = linked(&[("staff", &["id int PRIMARY KEY", "salary int MASKED"])]);
    server.on("FROM sys.masked_columns", Reply::rows(["dbo|staff|salary"]));
    server.on("FROM [dbo].[staff]", Reply::rows(["0", "0"]));
    assert_eq!(db.rows("SELECT salary, count(*) FROM s...staff WHERE salary < 5 GROUP BY 1"), ["0|2"]);
    assert_eq!(server.take_requests("FROM [dbo]"), ["SELECT t1.[salary] FROM [dbo].[staff] AS t1|"]);
    server.on("FROM [dbo].[staff]", Reply::rows(["1|0"]));
    db.run("CREATE CACHED TABLE c WITH (refresh = 'manual') AS SELECT * FROM s...staff");
    server.on("SUM(", Reply::rows(["0|0|NULL"]));
    db.run("VERIFY CACHED TABLE c");
    let sent = server.take_requests("SUM(");
    assert!(!sent.is_empty() && sent.iter().all(|text| !text.contains("salary")), "{sent:?}");
}

#[test]
fn a_key_that_is_not_enforced_is_not_trusted() {
    let cache =
        |table| format!("CREATE CACHED TABLE c WITH (incremental_key = 'changed') AS SELECT * FROM s...{table}");
    let (server, _linkwire, mut db) = linked(&[("off", &["id int PRIMARY KEY DISABLED", "changed bigint"]), LEDGER]);
    server.on("@@VERSION", Reply::rows(["Microsoft Azure SQL Data Warehouse|51|shop"]));
    server.on("is_enforced = 0", Reply::rows(["pk"]));
    for table in ["off", "ledger"] {
        db.fails(&cache(table), "42P16", "needs a primary key");
    }
}
