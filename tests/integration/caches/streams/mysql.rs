//! The traps of the binary log.

use super::{Bench, PAIRS};
use crate::rig::{Fails, Kind, PASSWORD, Source, Sql, eventually};

fn bench(columns: &str) -> Bench {
    Bench::logged(Kind::Mysql, columns)
}

fn is_mariadb(bench: &Bench) -> bool {
    bench.source.rows("SELECT VERSION()")[0].contains("MariaDB")
}

#[test]
fn a_minimal_row_image_is_enough() {
    let mut bench = bench("a int, id int PRIMARY KEY DEFAULT 5, b int DEFAULT 7");
    bench.stream("SELECT * FROM {t}");
    let minimal = |change: &str| format!("SET SESSION binlog_row_image = MINIMAL; {change}");
    let changes =
        ["INSERT INTO {t} (id, a) VALUES (1, 1)", "UPDATE {t} SET a = 2", "UPDATE {t} SET id = 3", "DELETE FROM {t}"];
    bench.follows_by_key(&changes.map(minimal).each_ref().map(String::as_str));
    bench.follows(&[&minimal("INSERT INTO {t} (a) VALUES (9)")]);
}

#[test]
fn storage_forms_are_read_as_a_select_gives_them() {
    let others =
        "f float, g double, s set('a', 'b'), bits bit(11), tm time(3), j json, wide char(100), lob mediumblob, p point";
    let other_values = "1.5, 2.5, 'a,b', b'101', '-00:00:01.250', JSON_OBJECT('p', 1.50), 'é', 'lob', POINT(1, 2)";
    let mut keys = vec![
        ("int unsigned", "4000000000", "1"),
        ("mediumint unsigned", "16000000", "1"),
        ("mediumint", "-8000000", "1"),
        ("tinyint", "-1", "1"),
        ("bigint unsigned", "18446744073709551615", "1"),
        ("enum('x', 'Y')", "'Y'", "'x'"),
        ("binary(4)", "X'0A0B'", "X'00'"),
        ("varbinary(300)", "X'0A00'", "''"),
        ("varchar(9) CHARACTER SET latin1", "'€'", "'a '"),
        ("char(70)", "'ab  '", "'AB'"),
        ("decimal(21,10)", "-12345678901.0123456789", "0.5"),
        ("decimal(4,0)", "1234", "-1"),
        ("date", "'2024-02-29'", "'1000-01-01'"),
        ("datetime(3)", "'2024-02-29 23:59:58.125'", "'2024-01-01'"),
        ("timestamp(6)", "'2024-02-29 23:59:58.000001'", "'2024-01-01'"),
        ("year", "0", "2024"),
    ];
    let mut bench = bench(PAIRS);
    if is_mariadb(&bench) {
        keys.push(("uuid", "'123e4567-e89b-12d3-a456-426655440000'", "'00000000-0000-7000-8000-000000000100'"));
    }
    for (ty, first, second) in keys {
        bench.table = bench.source.table(&format!("{others}, k {ty} PRIMARY KEY"));
        bench.stream("SELECT * FROM {t}");
        let (insert, update) =
            (format!("INSERT INTO {{t}} VALUES ({other_values}, {first})"), format!("UPDATE {{t}} SET k = {second}"));
        bench.follows_by_key(&[&insert, &update, "DELETE FROM {t}"]);
        bench.db.run("DROP CACHED TABLE c");
    }
    // A key that is not decoded is found by checksums.
    bench.table = bench.source.table("k varchar(9) CHARACTER SET utf16 PRIMARY KEY");
    bench.stream("SELECT * FROM {t}");
    bench.follows(&["INSERT INTO {t} VALUES ('é'), ('b')", "DELETE FROM {t} WHERE k = 'b'"]);
}

#[test]
fn the_actions_of_foreign_keys_arrive() {
    let mut bench = bench(PAIRS);
    bench.write("CREATE TABLE top (id int PRIMARY KEY); INSERT INTO top VALUES (1), (2)");
    bench.write("CREATE TABLE parent (id int PRIMARY KEY, top int, n int, FOREIGN KEY (top) REFERENCES top (id) ON DELETE CASCADE)");
    bench.write("INSERT INTO parent VALUES (1, 1, 0), (2, 1, 0), (5, 2, 0), (6, 1, 0); INSERT INTO {t} VALUES (10, 1), (20, 2), (50, 5)");
    bench.stream("SELECT * FROM {t}");
    bench.follows(&[
        "ALTER TABLE {t} ADD CONSTRAINT up FOREIGN KEY (n) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE",
    ]);
    bench.follows_by_key(&[
        "DELETE FROM parent WHERE id = 1",
        "UPDATE parent SET id = 3 WHERE id = 2",
        "UPDATE parent SET n = 1",
    ]);
    bench.follows(&["DELETE FROM top WHERE id = 2"]);
    assert_eq!(bench.cached(), ["20|3"]);
    bench.write("ALTER TABLE {t} DROP FOREIGN KEY up");
    bench.follows(&[
        "ALTER TABLE {t} ADD FOREIGN KEY (n) REFERENCES parent (id) ON DELETE SET NULL",
        "DELETE FROM parent",
    ]);
    assert_eq!(bench.cached(), ["20|NULL"]);
}

#[test]
fn a_swapped_table_and_other_ddl_lead_to_a_load() {
    let mut bench = bench("id int PRIMARY KEY, a int, b int");
    bench.write("INSERT INTO {t} VALUES (1, 10, 20)");
    bench.stream("SELECT * FROM {t}");
    bench.follows_by_key(&["CREATE TABLE _new (b int, a int, id int PRIMARY KEY)", "ANALYZE TABLE {t}"]);
    bench.follows(&["INSERT INTO _new SELECT b, a, id FROM {t}; RENAME /* c */ TABLE {t} TO _old, _new TO {t}; UPDATE {t} SET a = 11"]);
    assert_eq!(bench.db.row("SELECT * FROM c"), "1|11|20");
    bench.follows_by_key(&["UPDATE {t} SET id = 200"]);
    bench.follows(&[
        "ALTER TABLE {t} PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (100), PARTITION high VALUES LESS THAN MAXVALUE)",
        "/* why */ ALTER TABLE `{t}` DROP PARTITION high",
    ]);
}

#[test]
fn compressed_events_are_read() {
    let mut bench = bench("body text, id int PRIMARY KEY, j json");
    bench.stream("SELECT * FROM {t}");
    let on = if is_mariadb(&bench) {
        ""
    } else {
        "SET binlog_transaction_compression = ON, binlog_row_value_options = PARTIAL_JSON;"
    };
    let insert = "INSERT INTO {t} VALUES ('short', 1, '{}'); INSERT INTO {t} VALUES (REPEAT('x', 900), 2, JSON_OBJECT('a', REPEAT('y', 99), 'b', 1))";
    let changes = [insert, "UPDATE {t} SET id = id + 2, j = JSON_REPLACE(j, '$.b', 2)", "DELETE FROM {t} WHERE id = 4"];
    bench.follows_by_key(&changes.map(|change| format!("{on} {change}")).each_ref().map(String::as_str));
    bench.follows(&[&format!("ALTER TABLE {{t}} ADD n int DEFAULT 1 COMMENT '{}'", "long ".repeat(100))]);
}

#[test]
fn rows_that_were_logged_and_rolled_back_do_not_appear() {
    // A feed that starts between the two phases compares its tables, which other tests count.
    let source = if std::env::var("LINKWIRE_TEST_MYSQL_URL").is_ok() { Source::logged } else { Source::logged_alone };
    let mut bench = Bench::new(source(Kind::Mysql), PAIRS);
    bench.write("CREATE TABLE plain (n int) ENGINE = MyISAM");
    bench.stream("SELECT * FROM {t}");
    bench.follows(&["BEGIN; INSERT INTO {t} VALUES (1, 1); SAVEPOINT s; INSERT INTO {t} VALUES (2, 2); INSERT INTO plain VALUES (1); ROLLBACK TO s; COMMIT"]);
    for (id, end, restarts, rows) in [(3, "ROLLBACK", false, 1), (4, "COMMIT", false, 2), (5, "COMMIT", true, 3)] {
        let (mut session, xid) = (bench.source.connect(), format!("'{}{id}'", bench.table));
        session.run(
            &bench.at_source(&format!(
                "XA START {xid}; INSERT INTO {{t}} VALUES ({id}, 0); XA END {xid}; XA PREPARE {xid}"
            )),
        );
        bench.follows(&["UPDATE {t} SET n = n + 1 WHERE id = 1"]);
        if restarts {
            bench.restart();
        }
        session.run(&format!("XA {end} {xid}"));
        bench.assert_caught_up();
        assert_eq!(bench.cached().len(), rows);
    }
    assert_eq!(bench.full_loads(), "1");
}

#[test]
fn an_idle_position_moves_on_and_a_lost_one_leads_to_a_load() {
    let mut bench = Bench::new(Source::logged_alone(Kind::Mysql), PAIRS);
    bench.fill(3, "{n}, 0");
    bench.stream("SELECT * FROM {t}");
    let purge = |bench: &Bench| {
        bench.write("FLUSH BINARY LOGS");
        let last = bench.source.rows("SHOW MASTER STATUS")[0].split('|').next().unwrap().to_owned();
        eventually(|| bench.source.rows(&format!("PURGE BINARY LOGS TO '{last}'; SHOW BINARY LOGS")).len(), 1);
        last
    };
    let last = purge(&bench);
    eventually(|| bench.db.row("SELECT position FROM linkwire.streams").starts_with(&last), true);
    bench.restart();
    bench.follows_by_key(&["UPDATE {t} SET n = 1"]);

    bench.linkwire.kill();
    bench.write("DELETE FROM {t} WHERE id = 1");
    purge(&bench);
    bench.restart();
    bench.assert_caught_up();
    bench.linkwire.kill();
    bench.write("DELETE FROM {t} WHERE id = 2");
    eventually(|| bench.source.connect().answer("RESET MASTER").is_ok(), true);
    bench.restart();
    bench.assert_caught_up();
    assert_eq!(bench.full_loads(), "3");

    bench.write("SET GLOBAL binlog_format = MIXED");
    bench.db.fails(&bench.stream_statement("other", "SELECT * FROM {t}"), "55000", "SET GLOBAL binlog_format = 'ROW'");
}

#[test]
fn a_cut_within_a_large_transaction_loses_nothing() {
    let mut bench = bench("id int PRIMARY KEY, pad text");
    bench.stream("SELECT id FROM {t}");
    bench.relay().down();
    bench.fill(20_000, "{n}, concat(sha2({n}, 512), sha2(-{n}, 512))");
    let before = bench.relay().received();
    bench.relay().up();
    while bench.relay().received() < before + 200_000 {
        std::thread::yield_now();
    }
    bench.relay().cut();
    eventually(|| bench.db.row("SELECT count(*) FROM c"), "20000");
    assert_eq!(bench.full_loads(), "1");
}

#[test]
fn writes_that_are_logged_as_text_or_not_at_all_are_found() {
    let mut bench = Bench::new(Source::logged_alone(Kind::Mysql), PAIRS);
    bench.fill(3, "{n}, 0");
    bench.write("CREATE TABLE other (n int); CREATE VIEW shown AS SELECT * FROM {t}");
    bench.write("CREATE TRIGGER copy AFTER INSERT ON other FOR EACH ROW UPDATE {t} SET n = NEW.n");
    bench.stream("SELECT * FROM {t}");
    bench.follows(&[
        "SET SESSION binlog_format = MIXED; UPDATE {t} SET n = 1 WHERE id = 1",
        "SET SESSION binlog_format = STATEMENT; INSERT INTO other VALUES (2)",
        "SET SESSION binlog_format = STATEMENT; SET STATEMENT max_statement_time = 9 FOR UPDATE shown SET n = 3",
        "RESET MASTER; UPDATE {t} SET n = 4",
    ]);
    bench.write("SET SESSION binlog_format = STATEMENT; UPDATE shown SET n = 5");
    eventually(|| bench.db.row("SELECT min(n) FROM c"), "5");

    bench.write("SET sql_log_bin = 0; DELETE FROM {t} WHERE id = 2");
    bench.db.run("VERIFY CACHED TABLE c");
    assert_eq!(bench.last_load(), "VERIFY|SUCCESS|0|0|1");
}

#[test]
fn history_rows_and_hidden_columns_do_not_show() {
    let mut bench = Bench::new(Source::logged_alone(Kind::Mysql), "id int PRIMARY KEY, name text UNIQUE");
    bench.write("ALTER TABLE {t} ADD SYSTEM VERSIONING");
    bench.db.run(&bench.stream_statement("c", "SELECT * FROM {t}").replace("WITH (", "WITH (primary_key = 'id', "));
    bench.follows_by_key(&[
        "INSERT INTO {t} VALUES (1, 'a'), (2, 'b')",
        "UPDATE {t} SET name = 'c' WHERE id = 1",
        "DELETE FROM {t} WHERE id = 2",
    ]);
    assert_eq!(bench.cached(), ["1|c"]);
}

#[test]
fn a_login_is_told_what_to_run() {
    let mut bench = bench(PAIRS);
    let user = format!("r_{}", bench.source.database);
    bench.write(&format!(
        "CREATE USER {user}@'%' IDENTIFIED BY '{PASSWORD}'; GRANT SELECT ON {}.* TO {user}@'%'",
        bench.source.database
    ));
    bench.db.run(&format!("CREATE USER MAPPING FOR admin SERVER src OPTIONS (user '{user}', password '{PASSWORD}')"));
    let error = bench.refuses_stream("SELECT * FROM {t}", "42501", "GRANT REPLICATION SLAVE, REPLICATION CLIENT");
    bench.write(error.hint().unwrap().split_once(": ").unwrap().1);
    bench.stream("SELECT * FROM {t}");
    bench.follows_by_key(&["INSERT INTO {t} VALUES (1, 1)"]);
}
