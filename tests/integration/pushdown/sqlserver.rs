//! SQL Server's own types: the T-SQL in `sqlserver.txt`, and its answers if a server is at hand.

use postgres::Client;

use super::rules::{assert_same_answers, golden, queries, rows, sent};
use super::stand_in::StandIn;
use super::{linked, numbers, traffic};
use crate::rig::{Source, Sql};

const CASES: [&str; 11] = [
    "id int PRIMARY KEY",
    "word varchar(20) COLLATE Latin1_General_CS_AS NULL",
    "city nvarchar(20) NULL",
    "fixed char(4) NULL",
    "ticks datetime NOT NULL",
    "fine datetime2(7) NOT NULL",
    "zoned datetimeoffset(7) NULL",
    "large int NULL",
    "n int NULL",
    "cash money NULL",
    "g uniqueidentifier NULL",
];

const SAME_IN_POSTGRES: &str = "id int PRIMARY KEY, word varchar(20), city varchar(20), fixed char(4),
    ticks timestamp NOT NULL, fine timestamp NOT NULL, zoned timestamptz, large int, n int, cash numeric(19,4), g uuid";

const ROWS: &str = "
    (1, 'k', N'東京', 'a', '2025-01-10T08:00:00.003', '2025-01-10 08:00:00.0000003', '2025-01-10 09:00:00+05:30',
     2000000000, NULL, 922337203685477.5807, '01020304-0506-0708-090a-0b0c0d0e0f10'),
    (2, 'k ', N'??', 'A', '2025-01-10T08:00:00.000', '2025-01-10 08:00:00.0000001', '2025-01-10 03:30:00+00:00',
     2000000000, 5, 922337203685477.5806, '02000000-0000-0000-0000-000000000001'),
    (3, '[v2] plan', N'Oslo', 'a b', '2025-01-10T07:59:59.997', '2025-01-10 08:00:00.000001', '2025-01-09 23:00:00-08:00',
     NULL, 9, 0.5, '01000000-0000-0000-0000-000000000002'),
    (4, 'v plan', NULL, NULL, '1753-01-01T00:00:00', '0001-01-01 00:00:00', NULL, NULL, NULL, NULL, NULL)";

fn oracle() -> (Source, Client) {
    let oracle = Source::oracle();
    oracle.run(&format!("CREATE TABLE cases ({SAME_IN_POSTGRES}); INSERT INTO cases VALUES {ROWS}"));
    let mut client = oracle.client();
    client.run("SET TimeZone = 'UTC'");
    (oracle, client)
}

#[test]
fn each_case_sends_its_tsql() {
    let (oracle, mut postgres) = oracle();
    let stand_in = StandIn::new(&oracle, vec![("cases", &CASES)]);
    golden("sqlserver.txt", |query| {
        [sent("sqlserver", &stand_in.explain(query)), vec![rows(&mut postgres, query)]].concat()
    });
}

#[test]
fn each_case_gives_its_rows() {
    let Some(source) = Source::sqlserver() else { return };
    let table = source.table(&CASES.join(", "));
    source.run(&format!("INSERT INTO {table} VALUES {ROWS}"));
    let ((_linkwire, mut db), (_oracle, mut postgres)) = (linked(&source), oracle());
    db.run(&format!("SET TimeZone = 'UTC'; CREATE VIEW cases AS SELECT * FROM src...{table}"));
    assert_same_answers(&mut db, &mut postgres, &queries("sqlserver.txt"));

    let read: std::time::SystemTime = db.query_one("SELECT ticks FROM cases WHERE id = 1", &[]).unwrap().get(0);
    assert_eq!(db.query("SELECT id FROM cases WHERE ticks = $1", &[&read]).unwrap().len(), 1);
    assert_eq!(db.query("SELECT id FROM cases WHERE ticks > $1", &[&read]).unwrap().len(), 0);
}

#[test]
fn a_rowversion_and_another_code_page_keep_their_indexes() {
    let oracle = Source::oracle();
    oracle.run("CREATE TABLE log (version bytea NOT NULL, word varchar(9))");
    let columns = &["version rowversion", "word varchar(9) COLLATE SQL_Latin1_General_CP850_CI_AS"];
    let stand_in = StandIn::new(&oracle, vec![("log", columns)]);
    let tsql = |query| sent("T-SQL", &stand_in.explain(query)).remove(0);
    assert_eq!(
        tsql(r"SELECT word FROM log WHERE version >= '\x00000000000007d0'"),
        "T-SQL: SELECT CAST(t1.[word] AS nvarchar(9)) FROM [dbo].[log] AS t1 WHERE t1.[version] >= @P1"
    );
    let seek = "WHERE t1.[word] = CAST(@P1 COLLATE SQL_Latin1_General_CP850_CI_AS AS varchar(8000)) AND";
    assert!(tsql("SELECT 1 FROM log WHERE word = 'crème'").contains(seek));
}

#[test]
fn a_list_past_the_parameter_limit_is_spelled_out() {
    let list = (1..=3000).map(|id| id.to_string()).collect::<Vec<_>>().join(", ");
    let (oracle, _) = oracle();
    let plan =
        StandIn::new(&oracle, vec![("cases", &CASES)]).explain(&format!("SELECT id FROM cases WHERE id IN ({list})"));
    assert_eq!(
        sent("T-SQL", &plan),
        [format!("T-SQL: SELECT t1.[id] FROM [dbo].[cases] AS t1 WHERE t1.[id] IN ({list})")]
    );

    let Some(source) = Source::sqlserver() else { return };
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
