//! What `SWITCH` does to the files. `tests/slt/tables` has what it does to the rows.

use super::server_with;
use crate::rig::{Fails, Sql};

const WAREHOUSE: &str = "CREATE TABLE facts (id int NOT NULL, day date)
    WITH (CLUSTERED COLUMNSTORE INDEX, DISTRIBUTION = HASH(id), PARTITION (day RANGE RIGHT FOR VALUES ('20240101', '20240201')));
    INSERT facts VALUES (1, NULL), (2, '2024-01-01'), (3, '2024-01-20'), (4, '2024-02-01');
    CREATE TABLE stage WITH (DISTRIBUTION = HASH(id), PARTITION (day RANGE RIGHT FOR VALUES ('20240101', '20240201')))
    AS SELECT id + 10 AS id, day FROM facts WHERE id = 2";
const IDS: &str = "SELECT id FROM facts ORDER BY id; SELECT -id FROM stage ORDER BY id";

#[test]
fn a_switch_moves_files_and_is_all_or_nothing() {
    let (mut linkwire, db) = server_with(WAREHOUSE);
    drop(db);
    linkwire.terminate();
    linkwire.restart();
    let mut db = linkwire.connect();
    let (switch, files) = ("ALTER TABLE stage SWITCH PARTITION 2 TO facts PARTITION 2", linkwire.table_files());
    db.fails(switch, "55000", "not empty");
    db.run(&format!("BEGIN; {switch} WITH (TRUNCATE_TARGET = ON); ROLLBACK"));
    assert_eq!(db.rows(IDS), ["1", "2", "3", "4", "-12"]);
    db.run(&format!("{switch} WITH (TRUNCATE_TARGET = ON)"));
    let after = linkwire.table_files();
    assert!(after.len() >= 3 && after.iter().all(|file| files.contains(file)));
    db.run("DROP TABLE stage; CREATE TABLE stage (id int)");
    linkwire.restart();
    assert_eq!(linkwire.connect().rows(IDS), ["1", "4", "12"]);
}
