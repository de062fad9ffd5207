//! `COPY FROM STDIN`, and `COPY TO` files on the server.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use datafusion::arrow::util::display::array_value_to_string;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use postgres::Client;

use super::server_with;
use crate::rig::{Fails, Source, Sql};

/// Sends the data in pieces of three bytes. An error is its SQLSTATE.
fn copy_in(db: &mut Client, statement: &str, data: &[u8]) -> Result<u64, String> {
    let mut writer = db.copy_in(statement).unwrap();
    // A write fails once the server has refused a row, and `finish` says why.
    let _ = data.chunks(3).try_for_each(|piece| writer.write_all(piece).and_then(|()| writer.flush()));
    writer.finish().map_err(|error| error.code().unwrap().code().into())
}

/// Each file under a folder, by its path from there.
fn files(folder: &Path) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            found.extend(files(&entry.path()).into_iter().map(|(path, text)| (format!("{name}/{path}"), text)));
        } else {
            found.insert(name, fs::read_to_string(entry.path()).unwrap());
        }
    }
    found
}

#[test]
fn what_postgres_copies_out_is_read_in_each_format() {
    const TABLE: &str =
        "CREATE TABLE t (id int, note text, price numeric(6,2), at timestamptz, bytes bytea, tags text[])";
    const ALL: &str = "SELECT * FROM t ORDER BY id";
    let ((_linkwire, mut db), oracle) = (server_with(TABLE), Source::oracle());
    oracle.run(&format!(
        r#"{TABLE}; INSERT INTO t VALUES (1, E'a\t"b",\r\né\\', 1.5, '2024-01-08 10:00:00.25Z', '\x00ff', '{{"a b",NULL}}'),
        (2, '', NULL, 'infinity', '', '{{}}'), (3, NULL, -0.01, NULL, NULL, NULL), (4, '\.', 0, NULL, NULL, NULL)"#
    ));
    for options in ["", "(DELIMITER '|', NULL '')", "CSV HEADER", "(FORMAT csv, QUOTE '''', ESCAPE '\\')", "BINARY"] {
        let (mut theirs, mut data) = (oracle.client(), Vec::new());
        theirs.copy_out(&format!("COPY t TO STDOUT {options}")).unwrap().read_to_end(&mut data).unwrap();
        for client in [&mut db, &mut theirs] {
            client.run("TRUNCATE t");
            assert_eq!(copy_in(client, &format!("COPY t FROM STDIN {options}"), &data), Ok(4), "{options}");
        }
        assert_eq!(db.rows(ALL), theirs.rows(ALL), "{options}");
    }
}

#[test]
fn one_bad_row_undoes_a_copy() {
    let (_linkwire, mut db) =
        server_with("CREATE TABLE t (n serial, id int PRIMARY KEY, word varchar(2), v int DEFAULT 7)");
    for (row, state) in [
        ("x,a", "22P02"),
        ("2,abc", "22001"),
        ("2", "22P04"),
        ("2,a,a", "22P04"),
        ("2,\"a", "22P04"),
        (",a", "23502"),
        ("1,b", "23505"),
    ] {
        let copied = copy_in(&mut db, "COPY t (id, word) FROM STDIN CSV", format!("1,a\n{row}\n").as_bytes());
        assert_eq!(copied, Err(state.into()), "{row}");
    }
    assert_eq!(copy_in(&mut db, "COPY t (word, id) FROM STDIN CSV", b"a,1"), Ok(1));
    assert_eq!(db.rows("SELECT id, word, v FROM t"), ["1|a|7"]);
}

#[test]
fn each_value_gets_a_folder_that_it_cannot_leave() {
    let (linkwire, mut db) = server_with(
        "CREATE TABLE t (id int, kind text, doc json); INSERT INTO t VALUES (1, 'a', E'{\"k\":\\n1}'), (2, '../../x', NULL),
         (3, NULL, NULL), (4, '', NULL), (5, '__HIVE_DEFAULT_PARTITION__', NULL), (6, 'a', NULL)",
    );
    assert_eq!(db.execute("COPY t TO 'json' STORED AS JSON PARTITIONED BY (kind)", &[]).unwrap(), 6);
    let line = |id: i32| format!("{{\"id\":{id},\"doc\":null}}\n");
    let expected = [
        ("a", format!("{{\"id\":1,\"doc\":{{\"k\": 1}}}}\n{}", line(6))),
        ("..%2F..%2Fx", line(2)),
        ("__HIVE_DEFAULT_PARTITION__", line(3)),
        ("", line(4)),
        ("%5F%5FHIVE%5FDEFAULT%5FPARTITION%5F%5F", line(5)),
    ];
    let expected = BTreeMap::from(expected.map(|(value, text)| (format!("kind={value}/part-0.json"), text)));
    assert_eq!(files(&linkwire.folder().join("json")), expected);

    db.run("COPY (SELECT id, kind, 'x,y' AS v FROM t WHERE id = 1) TO 'csv' (FORMAT csv) PARTITIONED BY (kind, id)");
    let expected = BTreeMap::from([("kind=a/id=1/part-0.csv".into(), "v\n\"x,y\"\n".into())]);
    assert_eq!(files(&linkwire.folder().join("csv")), expected);
}

#[test]
fn parquet_keeps_types_and_spells_out_those_that_it_lacks() {
    let (linkwire, mut db) = server_with("");
    db.run("COPY (SELECT 7 AS k, 1.50 AS price, DATE '2024-01-08' AS day, INTERVAL '1 mon' AS span) TO 'out' PARTITIONED BY (k)");
    let file = File::open(linkwire.folder().join("out/k=7/part-0.parquet")).unwrap();
    let batch = ParquetRecordBatchReader::try_new(file, 10).unwrap().next().unwrap().unwrap();
    let cells =
        batch.columns().iter().map(|it| format!("{} {}", it.data_type(), array_value_to_string(it, 0).unwrap()));
    assert_eq!(Vec::from_iter(cells), ["Decimal128(3, 2) 1.50", "Date32 2024-01-08", "Utf8 1 mon"]);
}

#[test]
fn an_export_is_for_admins_replaces_nothing_and_leaves_no_half() {
    let (linkwire, mut db) = server_with("COPY (SELECT 1) TO 'out/one.csv'");
    linkwire.new_user("ann").fails("COPY (SELECT 1) TO 'out/two.csv'", "42501", "");
    db.fails("COPY (SELECT 2) TO 'out/one.csv'", "58P02", "exists");
    db.fails("COPY (SELECT 1 AS a, 2 AS b) TO 'out' PARTITIONED BY (a)", "58P02", "exists");
    let rows = "(SELECT n % 2 AS k, 1 / (n - 20000) AS v, repeat('x', 300) AS long FROM generate_series(1, 20000) n)";
    db.fails(&format!("COPY {rows} TO 'out/half' PARTITIONED BY (k)"), "22012", "");
    db.fails(&format!("COPY {rows} TO 'out/half' PARTITIONED BY (long)"), "42622", "too long");
    db.fails(&format!("COPY {rows} TO 'out/half' PARTITIONED BY (kk)"), "42703", "\"kk\"");
    db.fails(&format!("COPY {rows} TO 'out/half' (FORMAT parquet, HEADER)"), "0A000", "\"header\"");
    db.fails(&format!("COPY {rows} TO STDOUT PARTITIONED BY (k)"), "0A000", "PARTITIONED BY");
    db.run("SET FMTONLY ON; COPY (SELECT 1) TO 'out/probe.csv'");
    assert_eq!(files(&linkwire.folder().join("out")), BTreeMap::from([("one.csv".into(), "1\n".into())]));
}

#[test]
fn lines_may_end_in_cr_lf_or_both_but_all_alike() {
    let (_linkwire, mut db) = server_with("CREATE TABLE t (id int, note text)");
    for end in ["\n", "\r", "\r\n"] {
        let csv = ["id,note", "1,\"a\rb\nc\"", "2,x"].join(end);
        assert_eq!(copy_in(&mut db, "COPY t FROM STDIN (FORMAT csv, HEADER)", csv.as_bytes()), Ok(2));
        assert_eq!(copy_in(&mut db, "COPY t FROM STDIN", format!("3\ty{end}\\.{end}").as_bytes()), Ok(1));
        assert_eq!(db.rows("DELETE FROM t RETURNING *"), ["1|a\rb\nc", "2|x", "3|y"]);
    }
    for mixed in ["1,a\n2,b\r3,c\n", "1,a\r2,b\n"] {
        assert_eq!(copy_in(&mut db, "COPY t FROM STDIN (FORMAT csv)", mixed.as_bytes()), Err("22P04".into()));
    }
}

#[test]
fn an_error_names_its_line_and_column() {
    let (_linkwire, mut db) = server_with("CREATE TABLE t (id int NOT NULL, note varchar(5))");
    for (last, place) in [
        ("x,a", "line 5, column id"),
        (",a", "line 5, column id"),
        ("3,too long", "line 5, column note"),
        ("3", "line 5"),
    ] {
        let mut writer = db.copy_in("COPY t FROM STDIN (FORMAT csv, HEADER)").unwrap();
        writer.write_all(format!("id,note\n1,\"a\nb\"\n2,c\n{last}\n").as_bytes()).unwrap();
        let error = writer.finish().unwrap_err().as_db_error().unwrap().to_string();
        assert!(error.contains(place), "{error}");
    }
}
