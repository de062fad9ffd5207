//! `CREATE TABLE` as SQL Server's tools write it, temporary tables, and what the catalogs say of both.

use super::server_with;
use crate::rig::{Fails, Linkwire, Sql};

const SCRIPTED: &str = "CREATE TABLE [dbo].[Orders](
    [OrderID] [int] IDENTITY(10,5) NOT FOR REPLICATION NOT NULL,
    [Name] [nvarchar](5) COLLATE SQL_Latin1_General_CP1_CI_AS NULL,
    [Guid] [uniqueidentifier] ROWGUIDCOL NOT NULL DEFAULT (newid()),
    [Total] [money] NOT NULL,
    [Paid] [bit] CONSTRAINT [DF_Paid] DEFAULT ((0)),
    [Rank] [tinyint] SPARSE NULL,
    [Mark] [varbinary](2) NULL,
    [At] [time](0) NULL,
    CONSTRAINT [PK_Orders] PRIMARY KEY CLUSTERED ([OrderID] ASC) WITH (PAD_INDEX = OFF, IGNORE_DUP_KEY = OFF) ON [PRIMARY]
) ON [PRIMARY] TEXTIMAGE_ON [PRIMARY]
GO
ALTER TABLE [dbo].[Orders] ADD CONSTRAINT [DF_Total] DEFAULT ((1)) FOR [Total]
GO";

#[test]
fn a_table_as_ssms_scripts_it_keeps_its_rules() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run(SCRIPTED);
    db.run("INSERT orders (name, [at]) VALUES (N'é', '10:00:00.7'), (N'b', NULL)");
    let rows = db.rows("SELECT orderid, total, paid, [at] FROM orders ORDER BY 1");
    assert_eq!(rows, ["10|1.0000|f|10:00:01", "15|1.0000|f|NULL"]);
    assert_eq!(db.row("SELECT count(DISTINCT guid) FROM orders"), "2");

    db.fails("INSERT orders (orderid) VALUES (100)", "428C9", "IDENTITY_INSERT");
    db.run("SET IDENTITY_INSERT orders ON; INSERT orders (orderid) VALUES (100); SET IDENTITY_INSERT orders OFF");
    assert_eq!(db.row("INSERT orders DEFAULT VALUES RETURNING orderid"), "105");
    db.fails("UPDATE orders SET rank = 256", "22003", "tinyint");
    db.fails("UPDATE orders SET mark = 0x010203", "22001", "varbinary(2)");
    assert_eq!(db.row("TRUNCATE TABLE linkwire..orders; INSERT orders DEFAULT VALUES RETURNING orderid"), "10");

    let columns =
        "SELECT column_name, column_default, identity_generation, is_updatable FROM information_schema.columns
        WHERE table_name = 'Orders' AND ordinal_position IN (1, 2, 4) ORDER BY ordinal_position";
    assert_eq!(db.rows(columns), ["OrderID|NULL|ALWAYS|YES", "Name|NULL|NULL|YES", "Total|((1))|NULL|YES"]);
    db.run("ALTER TABLE orders DROP CONSTRAINT df_total, DROP CONSTRAINT [DF_Paid]");
    db.fails("INSERT orders DEFAULT VALUES", "23502", "\"Total\"");
    assert_eq!(db.row("INSERT orders (total) VALUES (2) RETURNING paid"), "NULL");
}

#[test]
fn what_a_table_cannot_do_is_refused_by_name() {
    let (_linkwire, mut db) = server_with("");
    for (definition, state, words) in [
        ("(a int CHECK (a > (SELECT 0)))", "0A000", "subquery"),
        ("(a int REFERENCES u)", "42P01", "\"u\""),
        ("(a int, b AS a + random())", "0A000", "computed"),
        ("(a int) PARTITION BY RANGE (a)", "0A000", "PARTITION BY"),
        ("(a int) WITH (SYSTEM_VERSIONING = ON)", "0A000", "system_versioning"),
        ("(a text) WITH (PARTITION (a RANGE FOR VALUES (NULL)))", "0A000", "boundary"),
        ("(a int DEFAULT 'x')", "22P02", "\"x\""),
        ("(a int DEFAULT (SELECT count(*) FROM pg_class))", "0A000", "subquery"),
        ("(a int PRIMARY KEY, b int PRIMARY KEY)", "42P16", "multiple primary keys"),
        ("(a int, a int)", "42701", "\"a\""),
        ("AS SELECT 1 / 0 AS a", "22012", ""),
    ] {
        db.fails(&format!("CREATE TABLE t {definition}"), state, words);
    }
    db.fails("SELECT * FROM t", "42P01", "");
}

#[test]
fn a_table_from_a_query_has_room_for_greater_numbers() {
    let (_linkwire, mut db) = server_with("SELECT 1.50 AS price INTO t; INSERT INTO t VALUES (12345.67)");
    assert_eq!(db.rows("SELECT * FROM t ORDER BY 1"), ["1.50", "12345.67"]);
}

#[test]
fn a_temporary_table_is_one_connections_own() {
    let (linkwire, mut db) = server_with("CREATE TABLE t AS SELECT 'lasting' AS kind");
    let mut other = linkwire.connect();
    db.run(
        r##"CREATE LOCAL TEMPORARY TABLE "#Tableau_5" ("COL" integer) ON COMMIT PRESERVE ROWS;
        INSERT INTO "#Tableau_5" ("COL") VALUES (1); CREATE INDEX i ON "#Tableau_5" ("COL"); ANALYZE "#Tableau_5";
        CREATE TEMP TABLE t AS SELECT 'own' AS kind"##,
    );
    assert_eq!(db.rows("SELECT * FROM #Tableau_5; SELECT * FROM t; SELECT * FROM public.t"), ["1", "own", "lasting"]);
    assert_eq!(db.row("SELECT relpersistence FROM pg_class WHERE oid = 't'::regclass"), "t");
    assert_eq!(other.row("SELECT * FROM t"), "lasting");
    other.fails("SELECT * FROM #Tableau_5", "42P01", "");

    db.run("BEGIN; DROP TABLE t; CREATE TEMP TABLE u (a int); ROLLBACK");
    db.run("CREATE TEMP TABLE u (a int) ON COMMIT DELETE ROWS; INSERT INTO u VALUES (1)");
    assert_eq!(db.rows("SELECT * FROM t; SELECT * FROM u"), ["own"]);
    db.run("DISCARD ALL");
    assert_eq!(db.row("SELECT * FROM t"), "lasting");
}
