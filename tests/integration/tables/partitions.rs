//! What `SWITCH` does to the files. `tests/slt/tables` has what it does to the rows.

use std::collections::BTreeSet;
use std::ffi::OsString;

use super::server_with;
use crate::rig::{Fails, Linkwire, Sql};

const WAREHOUSE: &str = "CREATE TABLE facts (id int NOT NULL, day date)
    WITH (CLUSTERED COLUMNSTORE INDEX, DISTRIBUTION = HASH(id), PARTITION (day RANGE RIGHT FOR VALUES ('20240101', '20240201')));
    INSERT facts VALUES (1, NULL), (2, '2024-01-01'), (3, '2024-01-20'), (4, '2024-02-01');
    CREATE TABLE stage WITH (DISTRIBUTION = HASH(id), PARTITION (day RANGE RIGHT FOR VALUES ('20240101', '20240201')))
    AS SELECT id + 10 AS id, day FROM facts WHERE id = 2";
const IDS: &str = "SELECT id FROM facts ORDER BY id; SELECT -id FROM stage ORDER BY id";

fn segment_files(linkwire: &Linkwire) -> BTreeSet<OsString> {
    let entries = |folder| std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    let tables = entries(linkwire.data_folder().join("tables"));
    tables.flat_map(|table| entries(table.path())).map(|file| file.file_name()).collect()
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
