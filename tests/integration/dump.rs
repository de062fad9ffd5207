//! `linkwire dump`, and `linkwire run` of what it prints.

use crate::rig::{Fails, Linkwire, PASSWORD, Source, Sql};

const DEFINITIONS: &str = r#"SET linkwire.dialect = postgres;
CREATE ROLE readers; CREATE USER "Ann O" PASSWORD 'anns-secret' CONNECTION LIMIT 3 IN ROLE readers;
ALTER ROLE "Ann O" SET search_path = mart, public; ALTER ROLE "Ann O" SET statement_timeout = '1min';
GRANT USAGE ON FOREIGN SERVER src TO readers;
CREATE SCHEMA mart; CREATE SCHEMA shop AUTHORIZATION "Ann O"; GRANT SELECT ON SCHEMA mart TO readers;
IMPORT FOREIGN SCHEMA public FROM SERVER src INTO shop; ALTER TABLE shop.old RENAME TO renamed;
CREATE SEQUENCE numbers AS int START 5 INCREMENT 2 CYCLE;
CREATE TABLE mart.plain (id serial PRIMARY KEY, word text NOT NULL DEFAULT $$it's$$ CHECK (word <> ''), n numeric,
    at timestamptz(3), tags int[], k int DEFAULT nextval('numbers'), twice int GENERATED ALWAYS AS (k * 2) STORED)
    WITH (PARTITION (at RANGE RIGHT FOR VALUES ('2024-01-01')), DISTRIBUTION = HASH(id));
CREATE UNIQUE INDEX few ON mart.plain (word DESC) WHERE k >= 5 AND n IS NULL;
SET timezone = 'Asia/Tokyo'; SET datestyle = dmy; SET search_path = mart, public;
CREATE CACHED TABLE c WITH (refresh = '1h', incremental_key = 'id') AS SELECT *, '1/2/2024'::date AS day FROM src...t;
CREATE INDEX ON c (word); ALTER CACHED TABLE c OWNER TO "Ann O";
CREATE MATERIALIZED VIEW b AS SELECT count(*) AS n FROM c;
CREATE VIEW a (rounded, n, said) AS WITH plain AS (SELECT * FROM plain) SELECT CAST(2.7 AS int), b.n, word FROM b LEFT JOIN plain ON true;
ALTER TABLE plain RENAME word TO saying; ALTER TABLE plain ADD word text; ALTER TABLE plain RENAME TO moved;
COMMENT ON VIEW a IS 'a \
GO
comment'; COMMENT ON COLUMN moved.n IS 'it''s'; COMMENT ON INDEX few IS 'few'; COMMENT ON SCHEMA mart IS 'marts';
CREATE JOB nightly SCHEDULE '0 3 * * *' AS REFRESH MATERIALIZED VIEW b;
RESET ALL; SET linkwire.dialect = tsql;
CREATE PROCEDURE logins AS CREATE USER bo PASSWORD 'bos-secret'
GO
USE Sales
GO
CREATE TYPE Code FROM nvarchar(4) NOT NULL
CREATE PARTITION FUNCTION years (int) AS RANGE LEFT FOR VALUES (1, 10)
CREATE PARTITION SCHEME yearly AS PARTITION years ALL TO ([PRIMARY])
CREATE TABLE [Order Lines] (Id int IDENTITY(10, 5) PRIMARY KEY, [Key] Code UNIQUE, Price money CONSTRAINT usual DEFAULT 1,
    Tiny tinyint, Made datetime, Stamp datetimeoffset(2), Exact varchar(9) COLLATE Latin1_General_CS_AS, Half AS Id / 4,
    Parent int REFERENCES [Order Lines], CHECK (LEN([Key]) > 1)) ON yearly (Id)
CREATE SYNONYM lines FOR dbo.[Order Lines]
EXEC sp_addextendedproperty 'Owner', 'sales', 'SCHEMA', 'dbo', 'TABLE', 'Order Lines', 'COLUMN', 'Price'
GO
CREATE VIEW z_cut AS SELECT CAST(2.7 AS int) AS cut, COUNT(*) AS n FROM lines
GO
CREATE FUNCTION cuts () RETURNS TABLE AS RETURN SELECT * FROM z_cut
GO
CREATE VIEW a_cut AS SELECT * FROM cuts()
GO
CREATE PROCEDURE add_line @key Code AS INSERT [Order Lines] ([Key], Made) VALUES (@key, '2024-01-01 00:00:00.001') -- the end
GO
GRANT EXECUTE ON add_line TO readers
SET linkwire.dialect = postgres;
ALTER TABLE "Order Lines" ADD note text DEFAULT CAST(2.7 AS int), ADD CHECK (note <> 'X');
"#;

#[track_caller]
fn dump(linkwire: &Linkwire) -> String {
    let arguments = ["dump", "--port", &linkwire.port.to_string()];
    let output = crate::rig::linkwire_command(linkwire.folder()).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_dump_makes_the_same_definitions_elsewhere() {
    let (old, new, source) = (Linkwire::start(), Linkwire::start(), Source::postgres());
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, word text); INSERT INTO t VALUES (1, 'a'); CREATE TABLE old (id int)",
    );
    for linkwire in [&old, &new] {
        linkwire.connect().run(&source.link("src"));
    }
    let (succeeded, output) = old.run_script(DEFINITIONS);
    assert!(succeeded, "{output}");
    let script = dump(&old);
    assert!(!script.contains(PASSWORD) && !script.contains("secret"), "{script}");
    let (succeeded, output) = new.run_script(&script);
    assert!(succeeded, "{output}\n{script}");
    let note = "-- procedure public.logins is left out, since its text may hold a password\n\n";
    assert_eq!(dump(&new), script.replace(note, ""));

    let look = |linkwire: &Linkwire| {
        let mut db = linkwire.connect();
        db.run("EXEC add_line 'ab'; INSERT INTO mart.moved (at) VALUES ('2024-01-01 00:00:00.12345')");
        db.fails("EXEC add_line 'AB '", "23505", "");
        db.rows("SELECT * FROM mart.a; SELECT * FROM a_cut; SELECT * FROM lines; SELECT * FROM mart.c; SELECT * FROM mart.moved;
            SELECT relname, relkind, pg_get_userbyid(relowner), relacl, obj_description(oid) FROM pg_class
            WHERE relnamespace::regnamespace::text IN ('public', 'mart', 'shop') ORDER BY 1")
    };
    let expected = look(&old);
    assert_eq!(expected[..2], ["3|1|it's", "2|1"]);
    assert_eq!(look(&new), expected);
}

#[test]
fn no_form_of_connection_string_keeps_its_password() {
    let (old, new) = (Linkwire::start(), Linkwire::start());
    let urls = [
        ("postgres", "postgresql://a%40b:hidden@127.0.0.1:1,[::1]:2/d?sslmode=disable"),
        ("postgres", "jdbc:postgresql://127.0.0.1:1/d?user=u&password=hidden"),
        ("postgres", "host=127.0.0.1 port=1 user=u password=''hid hidden'' dbname=''a;b''"),
        ("mysql", "Server=127.0.0.1;Port=1;Uid=u;Pwd={;hidden};Database=d"),
        ("sqlserver", "jdbc:sqlserver://127.0.0.1:1;databaseName=d;user=u;password=hidden"),
        ("sqlserver", "mssql+pyodbc:///?odbc_connect=Server%3Dtcp:127.0.0.1,1%3BUID%3Du%3BPWD%3Dhidden"),
        ("sqlite", "/no/such file.db"),
    ];
    let mut db = old.connect();
    for (number, (wrapper, url)) in urls.iter().enumerate() {
        db.run(&format!(
            "CREATE SERVER s{number} FOREIGN DATA WRAPPER {wrapper} OPTIONS (url '{url}', max_connections '3')"
        ));
    }
    db.run("CREATE USER MAPPING FOR PUBLIC SERVER s0 OPTIONS (user 'u', password 'hidden')");
    let script = dump(&old);
    assert!(!script.contains("hidden") && new.run_script(&script).0, "{script}");
    let servers = "SELECT name, wrapper, address, max_connections FROM linkwire.servers ORDER BY 1";
    assert_eq!(new.connect().rows(servers), db.rows(servers));
    old.new_user("ann").fails("SELECT * FROM linkwire.definitions", "42501", "only an admin");
}

#[test]
fn a_password_in_dynamic_sql_is_left_out() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run("CREATE PROCEDURE a AS EXEC ('CREATE USER u PASSWORD ''hidden''')");
    db.run("CREATE PROCEDURE b AS EXEC ('ALTER SERVER s OPTIONS (SET url ''postgresql://u:hidden@h/d'')')");
    db.run("CREATE PROCEDURE c AS EXEC sp_executesql N'ALTER SERVER s OPTIONS (SET url ''Server=h;PWD=hidden'')'");
    db.run("CREATE PROCEDURE d @p text AS EXEC sp_executesql N'UPDATE t SET password = @p', N'@p text', @p");
    let script = dump(&linkwire);
    assert!(!script.contains("hidden") && script.contains("SET password = @p"), "{script}");
}
