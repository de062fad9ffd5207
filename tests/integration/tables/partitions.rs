//! `SPLIT RANGE`, `MERGE RANGE` and `SWITCH`.

use std::collections::BTreeSet;
use std::ffi::OsString;

use super::server_with;
use crate::rig::{Fails, Linkwire, Sql};

const WAREHOUSE: &str = "CREATE TABLE facts (id int NOT NULL, day date)
    WITH (CLUSTERED COLUMNSTORE INDEX, DISTRIBUTION = HASH(id), PARTITION (day RANGE RIGHT FOR VALUES ('20240101', '20240201')));
    INSERT facts VALUES (1, NULL), (2, '2024-01-01'), (3, '2024-01-20'), (4, '2024-02-01');
    CREATE TABLE stage WITH (DISTRIBUTION = HASH(id), PARTITION (day RANGE RIGHT FOR VALUES ('20240101', '20240201')))
    AS SELECT id + 10 AS id, day FROM facts WHERE id = 2";
const COUNTS: &str = "SELECT row_count FROM linkwire.partitions WHERE table_name = 'facts' ORDER BY partition_number";
const IDS: &str = "SELECT id FROM facts ORDER BY id; SELECT -id FROM stage ORDER BY id";

fn segment_files(linkwire: &Linkwire) -> BTreeSet<OsString> {
    let entries = |folder| std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    let tables = entries(linkwire.data_folder().join("tables"));
    tables.flat_map(|table| entries(table.path())).map(|file| file.file_name()).collect()
}

#[test]
fn boundaries_come_and_go_and_rows_follow() {
    let (mut linkwire, mut db) = server_with(WAREHOUSE);
    db.run("ALTER TABLE facts SPLIT RANGE ('2024-01-15')");
    assert_eq!(db.rows(COUNTS), ["1", "1", "1", "1"]);
    db.fails("ALTER TABLE facts SPLIT RANGE ('20240115')", "42710", "already has");
    db.fails("ALTER TABLE facts MERGE RANGE ('2024-01-16')", "42704", "no boundary");
    db.run("ALTER TABLE facts MERGE RANGE ('2024-02-01'); UPDATE facts SET day = '2023-01-01' WHERE id = 2");
    linkwire.restart();
    assert_eq!(linkwire.connect().rows(COUNTS), ["2", "0", "2"]);
}

#[test]
fn a_switch_moves_files_and_is_all_or_nothing() {
    let (mut linkwire, mut db) = server_with(WAREHOUSE);
    let (switch, files) = ("ALTER TABLE stage SWITCH PARTITION 2 TO facts PARTITION 2", segment_files(&linkwire));
    db.fails(switch, "55000", "not empty");
    db.run(&format!("BEGIN; {switch} WITH (TRUNCATE_TARGET = ON); ROLLBACK"));
    assert_eq!(db.rows(IDS), ["1", "2", "3", "4", "-12"]);
    db.run(&format!("{switch} WITH (TRUNCATE_TARGET = ON)"));
    assert!(segment_files(&linkwire).is_subset(&files));
    db.run("DROP TABLE stage; CREATE TABLE stage (id int)");
    linkwire.restart();
    assert_eq!(linkwire.connect().rows(IDS), ["1", "4", "12"]);
}

#[test]
fn a_switch_counts_the_partitions_that_its_own_transaction_has_made() {
    for (begin, commit) in [("", ""), ("BEGIN; SELECT * FROM facts;", "COMMIT")] {
        let (_linkwire, mut db) = server_with(WAREHOUSE);
        db.run(&format!(
            "{begin} ALTER TABLE facts SPLIT RANGE ('2024-01-15');
             ALTER TABLE facts SWITCH PARTITION 3 TO stage PARTITION 2 WITH (TRUNCATE_TARGET = ON); {commit}"
        ));
        assert_eq!(db.rows(IDS), ["1", "2", "4", "-3"]);
    }
}

#[test]
fn rows_that_do_not_fit_the_target_stay_where_they_are() {
    let (_linkwire, mut db) = server_with(WAREHOUSE);
    db.run("CREATE UNIQUE INDEX ON facts (id)");
    for (columns, distribution, row, state) in [
        ("id bigint, day date", "HASH(id)", "9, '2024-03-01'", "42804"),
        ("id int, day date", "REPLICATE", "9, '2024-03-01'", "42P16"),
        ("id int, day date", "HASH(id)", "9, '2024-01-31'", "23514"),
        ("id int, day date", "HASH(id)", "NULL, '2024-03-01'", "23502"),
        ("id int, day date", "HASH(id)", "1, '2024-03-01'", "23505"),
    ] {
        db.run(&format!(
            "CREATE TABLE odd ({columns}) WITH (DISTRIBUTION = {distribution}); INSERT odd VALUES ({row})"
        ));
        db.fails("ALTER TABLE odd SWITCH TO facts PARTITION 3 WITH (TRUNCATE_TARGET = ON)", state, "");
        assert_eq!(db.row("SELECT count(*) FROM odd; DROP TABLE odd"), "1");
    }
    db.fails("ALTER TABLE stage SWITCH PARTITION 4 TO facts PARTITION 2", "22023", "from 1 to 3");
    assert_eq!(db.rows(IDS), ["1", "2", "3", "4", "-12"]);
}
