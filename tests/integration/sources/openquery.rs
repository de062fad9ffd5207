//! `OPENQUERY`: its markers and arguments, its shape, and what its text may do at the source.

use postgres::types::Type;

use super::{endless, linked, linked_by, numbers, openquery, openquery_with, with_options};
use crate::rig::{Fails, Kind, Source, Sql};

#[test]
fn arguments_are_bound_and_never_spliced() {
    for source in Source::all() {
        let table = source.table("id int, word varchar(40)");
        source.run(&format!("INSERT INTO {table} VALUES (1, 'plain'), (2, 'it''s')"));
        let (_linkwire, mut db) = linked(&source);
        let text =
            format!("SELECT id, '?' AS \"a?\" FROM {table} /* ? */ WHERE word = ? AND id >=?AND 1 = 1 -- ?\n;\r\n");
        let query = format!("{} WHERE id < $2", openquery_with(&text, "$1, 1"));
        let statement = db.prepare_typed(&query, &[Type::TEXT, Type::INT4]).unwrap();
        let mut marks = |word: Option<&str>| -> Vec<String> {
            db.query(&statement, &[&word, &9]).unwrap().iter().map(|row| row.get(1)).collect()
        };
        assert_eq!(marks(Some("it's")), ["?"], "{:?}", source.kind);
        assert!(marks(Some("x\\' OR 1=1 -- ")).is_empty());
        assert!(marks(None).is_empty());
        assert_eq!(db.row(&openquery_with(&format!("SELECT word FROM {table} WHERE id = ?"), "'1'")), "plain");
    }
}

#[test]
fn arguments_of_each_type_match_stored_values() {
    for source in Source::all() {
        let (stamp, bytes, literal, truth) = match source.kind {
            Kind::Postgres => ("timestamp", "bytea", "'\\x00ff'", ("boolean", "true")),
            Kind::SqlServer => ("datetime2", "varbinary(9)", "0x00ff", ("bit", "1")),
            Kind::Mysql | Kind::Sqlite => ("datetime(6)", "blob", "x'00ff'", ("boolean", "true")),
        };
        let columns = [
            ("bigint", "9007199254740993", "9007199254740993::bigint"),
            ("decimal(12,2)", "-1234567.89", "-1234567.89::numeric(12,2)"),
            ("double precision", "0.1", "0.1::float8"),
            ("date", "'0001-01-01'", "'0001-01-01'::date"),
            (stamp, "'2025-01-10 08:00:00.000003'", "'2025-01-10 08:00:00.000003'::timestamp"),
            (bytes, literal, "'\\x00ff'::bytea"),
            (truth.0, truth.1, "true::boolean"),
        ];
        let (_linkwire, mut db) = linked(&source);
        for (ty, stored, argument) in columns {
            let table = source.table(&format!("v {ty}"));
            source.run(&format!("INSERT INTO {table} VALUES ({stored})"));
            let null = format!("NULL::{}", argument.rsplit_once("::").unwrap().1);
            for (argument, count) in [(argument, "1"), (&null, "0")] {
                let query = openquery_with(&format!("SELECT count(*) AS n FROM {table} WHERE v = ?"), argument);
                assert_eq!(db.row(&query), count, "{:?}: {query}", source.kind);
            }
        }
    }
}

#[test]
fn a_decimal_argument_is_exact_on_mysql() {
    let source = Source::mysql();
    source.run(
        "CREATE TABLE t (v decimal(30,2)); INSERT INTO t VALUES (1234567890123456789.01), (1234567890123456789.02)",
    );
    let (_linkwire, mut db) = linked(&source);
    for order in ["", "ORDER BY v"] {
        let query = openquery_with(&format!("SELECT v FROM t WHERE v = ? {order}"), "1234567890123456789.02");
        assert_eq!(db.rows(&query), ["1234567890123456789.02"]);
    }
    assert_eq!(db.row(&openquery_with("SELECT count(*) > ? FROM t", "1.5")), "1");
}

#[test]
fn markers_follow_the_lexical_rules_of_each_source() {
    for source in Source::all() {
        let (text, row) = match source.kind {
            Kind::Postgres => {
                (r"SELECT $a$?$$;$a$ AS a, E'\'?' AS b, '\' AS c, ? + 0 AS d /* /* ? */ ? */", r"?$$;|'?|\|7")
            }
            Kind::Mysql => ("SELECT 'a\\'?' AS `?`, \"?;\" AS b, 8--? AS c /*! , 1 AS d */ # ?", "a'?|?;|15|1"),
            Kind::Sqlite => (r"SELECT '\' AS [?], 1 AS `;`, CAST(? AS int) AS c /* /* */", r"\|1|7"),
            Kind::SqlServer => (r"SELECT N'\' AS [?;], ? + 0 AS b /* /* ? */ ? */", r"\|7"),
        };
        let (_linkwire, mut db) = linked(&source);
        assert_eq!(db.row(&openquery_with(text, "7")), row);
        db.fails(&openquery("SELECT ? AS a"), "42601", "1 parameter marker but is given 0 arguments");
        db.fails(&openquery_with("SELECT '?' AS a", "1"), "42601", "0 parameter markers but is given 1 argument");
        db.fails(&openquery("SELECT 'open"), "42601", "unterminated");
        db.fails(&openquery(" ; -- nothing"), "42601", "empty");
        if source.kind != Kind::SqlServer {
            db.fails(&openquery("SELECT 1; SELECT 2"), "42601", "more than one statement");
        }
    }
}

#[test]
fn postgres_infers_arguments_and_keeps_its_question_mark_operators() {
    let source = Source::postgres();
    source.run("CREATE TYPE mood AS ENUM ('low', 'high'); CREATE TABLE t AS SELECT 'high'::mood AS m");
    let (_linkwire, mut db) = linked(&source);
    assert_eq!(db.row(&openquery_with("SELECT m FROM t WHERE m > ?", "'low'")), "high");
    assert_eq!(db.row(&openquery_with("SELECT ? IS NULL", "'a'")), "f");
    assert_eq!(db.row(&openquery("SELECT '{\"a\": 1}'::jsonb ? 'a'")), "t");
    db.fails(&openquery("SELECT $1::int"), "42601", "plain ?");
}

#[test]
fn a_text_that_cannot_be_wrapped_keeps_its_rows_and_their_order() {
    for source in Source::all() {
        let table = source.table("id int");
        source.run(&format!("INSERT INTO {table} VALUES (1), (3), (2), (4)"));
        let (_linkwire, mut db) = linked(&source);
        let ordered = openquery(&format!("SELECT id FROM {table} ORDER BY id DESC"));
        assert_eq!(db.rows(&format!("{ordered} WHERE id < 4 LIMIT 2")), ["3", "2"], "{:?}", source.kind);
        assert_eq!(db.row(&openquery(&format!("SELECT count(*) FROM {table}"))), "4");
        assert_eq!(db.row(&openquery(&format!("SELECT count(*) AS n FROM {table} -- to the end"))), "4");
        let listing = match source.kind {
            Kind::Postgres => "SHOW server_version",
            Kind::Mysql => "SHOW VARIABLES LIKE 'version'",
            Kind::Sqlite => &format!("PRAGMA table_info({table})"),
            // Babelfish describes a text by making a view of it, which none of the rest can be.
            Kind::SqlServer => continue,
        };
        assert_eq!(db.row(&openquery(listing).replacen('*', "count(*)", 1)), "1");
        assert_eq!(db.row(&openquery(&format!("SELECT min(id) AS a, max(id) AS a FROM {table}"))), "1|4");
        assert_eq!(
            db.row(&format!(
                "{} WHERE id = 2",
                openquery(&format!("WITH w AS (SELECT id FROM {table}) SELECT * FROM w"))
            )),
            "2"
        );
    }
}

#[test]
fn no_probe_runs_the_query() {
    for source in Source::all() {
        // A probe that did run it would be stopped by this, and fail.
        let (_linkwire, mut db) = linked_by(&with_options(&source.link("s"), "query_timeout '30s'"));
        for order in ["", " ORDER BY 1"] {
            let query = openquery(&format!("{}{order}", endless(&source)));
            assert_eq!(db.prepare(&query).unwrap().columns()[0].name(), "n");
            let probes = [
                format!("{query} WHERE 1=0"),
                format!("{query} LIMIT 0"),
                query.replacen("SELECT", "SELECT TOP 0", 1),
                format!("SET FMTONLY ON; {query}; SET FMTONLY OFF"),
            ];
            for probe in probes {
                assert!(db.rows(&probe).is_empty(), "{probe}");
            }
            let described = db.row(&format!("EXEC sp_describe_first_result_set N'{}'", query.replace('\'', "''")));
            assert!(described.contains("|n|"), "{described}");
        }
    }
}

#[test]
fn errors_of_the_source_keep_their_meaning() {
    for source in Source::all() {
        let table = source.table("n bigint");
        source.run(&format!("INSERT INTO {table} VALUES (9223372036854775807), (1)"));
        let (_linkwire, mut db) = linked(&source);
        db.fails(&openquery("SELECT FROM WHERE"), "42601", "linked server \"s\"");
        db.fails(&openquery("SELECT * FROM nowhere"), "42P01", "nowhere");
        db.fails(&openquery(&format!("SELECT nothing_here FROM {table}")), "42703", "nothing_here");
        let overflow = if source.kind == Kind::Sqlite { "sum(n)" } else { "n + n" };
        db.fails(&openquery(&format!("SELECT {overflow} AS n FROM {table}")), "22003", "linked server \"s\"");
        if matches!(source.kind, Kind::Postgres | Kind::SqlServer) {
            // The rows before it have long been sent.
            db.fails(&openquery(&format!("SELECT 1 / (n - 10000) AS n FROM ({}) x", numbers(4))), "22012", "zero");
        }
        assert_eq!(db.row(&openquery("SELECT 1 AS n")), "1");
    }
}

#[test]
fn a_login_without_rights_is_told_so() {
    for source in [Source::postgres(), Source::mysql()] {
        let user = &source.database;
        source.run("CREATE TABLE open (n int); CREATE TABLE closed (n int)");
        source.run(&match source.kind {
            Kind::Postgres => format!("CREATE USER {user} PASSWORD 'pw'; GRANT SELECT ON open TO {user}"),
            _ => format!("CREATE USER {user} IDENTIFIED BY 'pw'; GRANT SELECT ON open TO {user}"),
        });
        let mut url = url::Url::parse(&source.url).unwrap();
        url.set_username(user).and(url.set_password(Some("pw"))).unwrap();
        let (_linkwire, mut db) = linked_by(&source.link_at("s", url.as_str()));
        assert_eq!(db.row("SELECT count(*) FROM s...open"), "0");
        db.fails(&openquery("SELECT * FROM closed"), "42501", "closed");
    }
}

#[test]
fn only_a_writable_server_can_be_written_to() {
    for source in Source::all().into_iter().filter(|source| source.kind != Kind::SqlServer) {
        source.run("CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2)");
        let hidden = match source.kind {
            Kind::Postgres => "WITH gone AS (DELETE FROM t WHERE id = 1 RETURNING id) SELECT id FROM gone",
            Kind::Mysql => {
                source.run(
                    "CREATE FUNCTION wipe() RETURNS int DETERMINISTIC BEGIN DELETE FROM t WHERE id = 1; RETURN 1; END",
                );
                "SELECT wipe() AS id"
            }
            _ => "WITH one AS (SELECT 1) DELETE FROM t WHERE id IN one RETURNING id",
        };
        let (_linkwire, mut db) = linked(&source);
        db.fails(&openquery("/* hello */ DELETE FROM t RETURNING id"), "25006", "writable");
        db.fails(&openquery(hidden), "25006", "linked server \"s\"");
        assert_eq!(source.rows("SELECT count(*) FROM t"), ["2"]);
        let (_linkwire, mut db) = linked_by(&with_options(&source.link("s"), "writable 'true'"));
        db.fails(&openquery("DELETE FROM t"), "0A000", "no columns");
        assert_eq!(db.row(&openquery(hidden)), "1");
        assert_eq!(source.rows("SELECT id FROM t"), ["2"]);
    }
}

#[test]
fn a_text_leaves_nothing_behind_in_the_session() {
    let sessions = [
        (Source::postgres(), "SELECT set_config('search_path', 'elsewhere', false)", "SHOW search_path"),
        (
            Source::postgres(),
            "SELECT set_config('default_transaction_read_only', 'off', false)",
            "SHOW transaction_read_only",
        ),
        (Source::mysql(), "SELECT @kept := 7 AS a", "SELECT @kept IS NULL AS a, @@sql_mode AS b"),
        (Source::sqlite(), "PRAGMA case_sensitive_like = true", "SELECT 'a' LIKE 'A'"),
    ];
    for (source, change, look) in sessions {
        let (_linkwire, mut db) = linked_by(&with_options(&source.link("s"), "max_connections '1'"));
        let before = db.row(&openquery(look));
        assert_eq!(db.try_rows(&openquery(change)).is_ok(), source.kind != Kind::Sqlite, "{change}");
        assert_eq!(db.row(&openquery(look)), before, "{change}");
    }
}

#[test]
fn mysql_reads_a_text_in_its_own_mode_and_zone() {
    let source = Source::mysql();
    // A login of its own gets these settings, so that no other test does.
    let (user, zone) = (&source.database, "Test/Summer");
    source.run(&format!(
        "CREATE TABLE t (id int, at timestamp NULL);
         INSERT INTO t VALUES (1, '2024-01-10 12:00'), (2, '2024-07-10 12:00'), (3, '2024-10-27 00:30'), (4, '2024-10-27 01:30');
         REPLACE INTO mysql.time_zone VALUES (9999, 'N');
         REPLACE INTO mysql.time_zone_name VALUES ('{zone}', 9999);
         REPLACE INTO mysql.time_zone_transition_type VALUES (9999, 0, 3600, 0, 'W'), (9999, 1, 7200, 1, 'S');
         REPLACE INTO mysql.time_zone_transition VALUES (9999, 1711846800, 1), (9999, 1729990800, 0);
         CREATE USER {user} IDENTIFIED BY 'pw'; GRANT SELECT ON {user}.* TO {user};
         SET GLOBAL init_connect = 'SET time_zone = IF(USER() LIKE ''{user}@%'', ''{zone}'', @@time_zone),
             sql_mode = IF(USER() LIKE ''{user}@%'', ''ANSI_QUOTES,PIPES_AS_CONCAT,NO_BACKSLASH_ESCAPES'', @@sql_mode)'"
    ));
    let mut url = url::Url::parse(&source.url).unwrap();
    url.set_username(user).and(url.set_password(Some("pw"))).unwrap();
    let (_linkwire, mut db) = linked_by(&with_options(&source.link_at("s", url.as_str()), "max_connections '1'"));
    let instants =
        ["2024-01-10 12:00:00+00", "2024-07-10 12:00:00+00", "2024-10-27 00:30:00+00", "2024-10-27 01:30:00+00"];
    for _ in 0..2 {
        let own = openquery_with(r#"SELECT "id" || '\' AS a, hour(at) AS b FROM t WHERE id = ?"#, "2");
        assert_eq!(db.row(&own), r"2\|14");
        assert_eq!(db.rows("SELECT at FROM s...t ORDER BY id"), instants);
        assert_eq!(db.rows(&openquery("SELECT at FROM t WHERE id < 3 ORDER BY id")), instants[..2]);
    }
    let wrapped = "SELECT at FROM OPENQUERY(s, 'SELECT * FROM t')";
    if source.is_mariadb() {
        assert_eq!(db.rows(&format!("{wrapped} ORDER BY id")), instants);
        assert_eq!(db.rows(&format!("{wrapped} WHERE at = '2024-10-27 01:30+00'")), instants[3..]);
    } else {
        db.fails(wrapped, "22007", "column \"at\"");
    }
    db.fails(&openquery("SELECT at FROM t ORDER BY id"), "22007", "column \"at\"");
}
