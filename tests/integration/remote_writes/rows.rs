//! A write changes the rows that PostgreSQL would, whatever the source's collation.

use super::Linked;
use crate::rig::{Kind, Source, Sql};

const ROWS: &str = "(1, 'a', 10, 1), (2, 'A', 20, 2), (3, 'a ', 30, NULL), (4, NULL, NULL, 4), (5, 'b', 50, 5), (6, 'it''s \\ ?', 60, 6)";
const STATEMENTS: &[&str] = &[
    "DELETE FROM {t} WHERE word = 'a'",
    "DELETE FROM {t} WHERE word <> 'a'",
    "DELETE FROM {t} WHERE word > 'B'",
    "DELETE FROM {t} WHERE upper(word) = 'A'",
    "DELETE FROM {t} WHERE word ~ '^[ab]$' OR word IS NULL",
    "DELETE FROM {t} WHERE NOT (word ILIKE 'a%')",
    "DELETE FROM {t} WHERE 1 = 0",
    "DELETE FROM {t}",
    "DELETE FROM {t} WHERE id IN (SELECT id FROM picks)",
    "DELETE FROM {t} AS x WHERE NOT EXISTS (SELECT 1 FROM picks p WHERE p.word = x.word)",
    "DELETE FROM {t} AS x USING picks p WHERE p.id = x.id",
    "DELETE FROM {t} WHERE n > (SELECT avg(n) FROM {t})",
    "UPDATE {t} SET n = n + 1 WHERE word LIKE 'a%'",
    "UPDATE {t} SET n = n WHERE id < 3",
    "UPDATE {t} SET n = m, m = n",
    "UPDATE {t} SET word = upper(word)",
    "UPDATE {t} SET word = NULL, n = 7.5 WHERE m IS NULL",
    "UPDATE {t} SET word = word || '!' WHERE length(word) < 3",
    "UPDATE {t} SET id = id + 100 WHERE initcap(word) = 'A'",
    "UPDATE {t} AS x SET word = p.word FROM picks p WHERE p.id = x.id AND p.word <> 'z'",
    "WITH low AS (SELECT min(id) AS id FROM picks) UPDATE {t} SET n = 0 WHERE id = (SELECT id FROM low)",
    "INSERT INTO {t} SELECT id + 10, word, n, m FROM {t} UNION ALL SELECT id + 20, word, n, m FROM {t}",
    "INSERT INTO {t} (word, id) VALUES ('x''); --', 7), (NULL, 8)",
    "INSERT INTO {t} (id, n) SELECT i, i * 2 FROM generate_series(100, 2600) i",
];

#[test]
fn each_statement_leaves_what_postgresql_would() {
    let mut oracle = Source::oracle().client();
    let picks =
        "CREATE TABLE picks (id int, word text); INSERT INTO picks VALUES (2, 'b'), (3, 'A'), (3, 'A'), (9, 'z')";
    oracle
        .run(&format!("{picks}; CREATE TABLE t (id int, word varchar(12), n int, m int); INSERT INTO t VALUES {ROWS}"));
    for source in Source::all() {
        for key in ["PRIMARY KEY", ""] {
            let mut it = Linked::new(&source, &format!("id int {key}, word varchar(12), n int, m int"));
            it.db.run(picks);
            it.rows(&format!("INSERT INTO {{t}} VALUES {ROWS}"));
            for (statement, pushdown) in STATEMENTS.iter().flat_map(|statement| [(statement, "on"), (statement, "off")])
            {
                let outcome = |db: &mut postgres::Client, table: &str| {
                    db.run(&format!("BEGIN; SET LOCAL linkwire.pushdown = {pushdown}"));
                    let count = db.execute(&statement.replace("{t}", table), &[]).map_err(|error| format!("{error:?}"));
                    let rows = count.map(|count| (count, db.rows(&format!("SELECT * FROM {table} ORDER BY id"))));
                    db.run("ROLLBACK");
                    rows
                };
                let (ours, theirs) = (outcome(&mut it.db, &it.path), outcome(&mut oracle, "t"));
                assert_eq!(ours, theirs, "{statement} on {:?} {key} with pushdown {pushdown}", source.kind);
            }
        }
    }
}

#[test]
fn what_the_source_can_do_exactly_is_one_statement() {
    for source in Source::all() {
        let mut it = Linked::new(&source, "id int PRIMARY KEY, word varchar(9), n int");
        it.rows("INSERT INTO {t} VALUES (1, 'a', 1), (2, 'A', 2)");
        let sql = it.sql("UPDATE {t} SET n = n + $1 WHERE word = $2");
        let typed = it.db.prepare_typed(&sql, &[postgres::types::Type::INT4]).unwrap();
        assert_eq!(it.db.execute(&typed, &[&5, &"a"]).unwrap(), 1);
        let sent = it.rows("SELECT split_part(statement, ' ', 1), row_count FROM linkwire.remote_queries");
        assert_eq!(sent, ["INSERT|2", "UPDATE|1"], "{:?}", source.kind);
    }
}

#[test]
fn values_arrive_whole_or_not_at_all() {
    for source in Source::all() {
        let (stamp, bytes, text) = match source.kind {
            Kind::Postgres => ("timestamp", "bytea", "varchar(5)"),
            Kind::SqlServer => ("datetime2(6)", "varbinary(9)", "nvarchar(5)"),
            _ => ("datetime(6)", "blob", "varchar(5)"),
        };
        let columns = format!(
            "id int PRIMARY KEY, word {text}, cost decimal(9,2), day date, seen {stamp}, raw {bytes}, fixed int DEFAULT 7 NOT NULL"
        );
        let mut it = Linked::new(&source, &columns);
        it.rows("INSERT INTO {t} VALUES (1, 'é東', 1.005, '2024-02-29', '2024-02-29 23:59:59.123456', '\\x00ff', DEFAULT), (2, NULL, NULL, NULL, NULL, NULL, DEFAULT)");
        let rows = ["1|é東|1.01|2024-02-29|2024-02-29 23:59:59.123456|\\x00ff|7", "2|NULL|NULL|NULL|NULL|NULL|7"];
        it.fails("INSERT INTO {t} (id, word) VALUES (3, 'fits'), (4, 'too long')", "22001", "too long");
        it.fails("UPDATE {t} SET word = word || 'too long'", "22001", "too long");
        it.fails("UPDATE {t} SET cost = 1e9", "22003", "");
        it.fails("UPDATE {t} SET fixed = NULL", "23502", "rw");
        it.fails("INSERT INTO {t} (id) SELECT 2000 - i FROM generate_series(1, 1999) i", "23505", "rw");
        it.fails("UPDATE {t} SET wrod = 'x'", "42703", "\"word\"?");
        assert_eq!(it.rows("SELECT * FROM {t} ORDER BY id"), rows, "{:?}", source.kind);
    }
}

#[test]
fn text_goes_into_the_types_that_are_read_as_text() {
    let source = Source::postgres();
    source.run("CREATE TYPE mood AS ENUM ('sad', 'glad')");
    let mut it = Linked::new(&source, "host inet PRIMARY KEY, feels mood, tags int[], doc jsonb");
    it.rows("INSERT INTO {t} VALUES ('10.0.0.1', 'sad', '{1,2}', '{\"a\": 1}'), ('10.0.0.2', NULL, NULL, NULL)");
    it.rows("UPDATE {t} SET feels = replace(feels, 's', 'gl') WHERE tags[1] = 1");
    assert_eq!(it.rows("SELECT * FROM {t} ORDER BY 1"), ["10.0.0.1|glad|{1,2}|{\"a\": 1}", "10.0.0.2|NULL|NULL|NULL"]);
}

#[test]
fn rows_that_cannot_be_told_apart_are_left_alone() {
    let source = Source::mysql();
    let mut it = Linked::new(&source, "id int, word varchar(9)");
    it.rows("INSERT INTO {t} VALUES (1, 'a'), (1, 'a'), (2, 'A')");
    it.fails("DELETE TOP (1) FROM {t}", "0A000", "primary key");
    it.fails("DELETE FROM {t} WHERE random() < 2", "0A000", "primary key");
    it.fails("UPDATE {t} SET word = CASE WHEN word ~ 'a' THEN 'A' ELSE 'a' END", "0A000", "trade their values");
    assert_eq!(it.ids(), ["1", "1", "2"]);
}

#[test]
fn a_row_that_changes_after_it_was_read_is_a_conflict() {
    let source = Source::postgres();
    let mut it = Linked::new(&source, "id int PRIMARY KEY, word text");
    it.rows("INSERT INTO {t} VALUES (1, 'a'), (2, 'b')");
    let (mut rival, mut db, sql) =
        (source.client(), it.linkwire.connect(), it.sql("UPDATE {t} SET word = initcap(word)"));
    rival.run(&it.sql("BEGIN; UPDATE {name} SET word = 'new' WHERE id = 2"));
    let writer = std::thread::spawn(move || crate::rig::Fails::fails(&mut db, &sql, "40001", "concurrent update"));
    crate::rig::eventually(
        || {
            source
                .rows("SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()")
                .len()
        },
        1,
    );
    rival.run("COMMIT");
    writer.join().unwrap();
    assert_eq!(it.rows("SELECT word FROM {t} ORDER BY id"), ["a", "new"]);
}

#[test]
fn only_a_writable_server_is_written_and_only_by_those_who_may() {
    let source = Source::mysql();
    let mut it = Linked::new(&source, "id int");
    it.db.run(&source.link("ro"));
    it.fails("INSERT INTO ro...{name} VALUES (1)", "25006", "writable");
    it.fails("EXEC ('INSERT INTO {name} VALUES (1)') AT ro", "25006", "writable");
    assert_eq!(it.rows("EXEC ('SELECT count(*) FROM {name} WHERE id = ?', 1) AT ro"), ["0"]);
    it.fails("BEGIN READ ONLY; INSERT INTO {t} VALUES (1)", "25006", "read-only");
    it.rows("ROLLBACK");
    it.rows(
        "SET FMTONLY ON; INSERT INTO {t} VALUES (1); EXEC ('INSERT INTO {name} VALUES (1)') AT rw; SET FMTONLY OFF",
    );
    let sql = it.sql("EXEC ('INSERT INTO {name} VALUES (1)') AT rw");
    it.db.prepare(&sql).unwrap();

    it.rows(&format!("CREATE USER ann PASSWORD '{}'", crate::rig::PASSWORD));
    it.db = it.linkwire.login().user("ann").connect(postgres::NoTls).unwrap();
    it.fails("DELETE FROM {t}", "42501", "rw");
    it.fails("EXEC ('SELECT 1') AT rw", "42501", "rw");
    assert_eq!(it.ids(), [""; 0]);
}

#[test]
fn a_text_runs_at_the_source_with_its_arguments_bound() {
    for source in Source::all() {
        let mut it = Linked::new(&source, "id int PRIMARY KEY, word varchar(20), day date");
        it.rows("EXEC ('INSERT INTO {name} VALUES (?, ?, ?) -- ?', 1, 'it''s; --', '2024-02-29') AT rw");
        let sql = it.sql("EXEC ('INSERT INTO {name} (id, word) VALUES (2, ?)', $1) AT rw");
        it.db.execute(&sql, &[&"?"]).unwrap();
        assert_eq!(
            it.rows(
                "DECLARE @id int = 5; EXECUTE (N'UPDATE {name} SET id = id + ' + '?', @id) AT [RW]; SELECT @@ROWCOUNT"
            ),
            ["2"]
        );
        let sql = it.sql("EXEC ('SELECT word FROM {name} WHERE id = ?', 7) AT rw");
        assert_eq!(it.db.query_one(&sql, &[]).unwrap().get::<_, String>("word"), "?");
        it.fails("EXEC ('DELETE FROM {name} WHERE id = ?') AT rw", "42601", "");
        it.fails("EXEC ('DELETE FROM no_such_table') AT rw", "42P01", "no_such_table");
        assert_eq!(
            it.rows("SELECT * FROM {t} ORDER BY id"),
            ["6|it's; --|2024-02-29", "7|?|NULL"],
            "{:?}",
            source.kind
        );
    }
}
