//! Change Tracking.

use postgres::Client;

use super::{LEDGER, linked};
use crate::rig::{Fails, Linkwire, Reply, Scripted, Sql, eventually};

const STREAM: &str = "CREATE CACHED TABLE c WITH (mode = 'stream', verify = 'manual') AS SELECT * FROM s...ledger";
const FRESH: &str = "SET linkwire.max_staleness = 0; SELECT id, amount FROM c ORDER BY id";
const LOADS: &str = "SELECT count(*) FROM linkwire.control_table WHERE load_type = 'FULL' AND status = 'SUCCESS'";

const VERSION: &str = "CHANGE_TRACKING_CURRENT_VERSION";
const OLDEST: &str = "CHANGE_TRACKING_MIN_VALID_VERSION";
const ROWS: &str = "FROM [dbo].[ledger] AS t1";

/// A streamed table of two rows, at version 0.
fn tracked(allows_snapshots: bool) -> (Scripted, Linkwire, Client) {
    let (server, linkwire, mut db) = linked(&[LEDGER]);
    server.on("snapshot_isolation_state", Reply::rows([format!("shop|{}|0|0", u8::from(allows_snapshots))]));
    server.on(ROWS, Reply::rows(["1|100|0", "2|200|0"]));
    db.fails(STREAM, "55000", "ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON");
    server.on(VERSION, Reply::rows(["0"]));
    server.on("VIEW CHANGE TRACKING", Reply::rows(["0|reader"]));
    db.fails(STREAM, "42501", "GRANT VIEW CHANGE TRACKING ON [dbo].[ledger] TO [reader]");
    server.on("VIEW CHANGE TRACKING", Reply::rows(["1|reader"]));
    db.fails(STREAM, "55000", "ALTER TABLE [dbo].[ledger] ENABLE CHANGE_TRACKING");
    server.on(OLDEST, Reply::rows(["0"]));
    server.on("sys.change_tracking_tables", Reply::rows(["7|0|99"]));
    db.run(STREAM);
    (server, linkwire, db)
}

#[test]
fn changed_keys_are_read_again_and_a_missing_row_is_a_delete() {
    for allows_snapshots in [true, false] {
        let (server, _linkwire, mut db) = tracked(allows_snapshots);
        server.on("CHANGETABLE", Reply::rows(["1|1", "2|NULL", "3|3"]));
        server.on(ROWS, Reply::rows(["1|101|0", "3|300|0"]));
        let _ = server.take_requests("");
        server.on(VERSION, Reply::rows(["4"]));
        assert_eq!(db.rows(FRESH), ["1|101", "3|300"]);
        assert_eq!(db.row(LOADS), "1");

        let requests = server.take_requests("");
        let changes = "SELECT c.[id], t.[id] FROM CHANGETABLE(CHANGES [dbo].[ledger], @P1) AS c LEFT JOIN [dbo].[ledger] AS t ON t.[id] = c.[id]";
        let asked_at = requests.iter().position(|request| request.contains(changes)).unwrap();
        assert!(requests[asked_at..].iter().any(|request| request.contains(OLDEST)));
        assert_eq!(requests.iter().any(|request| request.contains("SNAPSHOT; BEGIN TRANSACTION")), allows_snapshots);

        server.on("CHANGETABLE", Reply::Rows(Vec::new()));
        server.on(VERSION, Reply::rows(["9"]));
        eventually(|| db.row("SELECT position FROM linkwire.streams"), "9");
    }
}

#[test]
fn a_version_that_is_no_longer_valid_leads_to_a_load() {
    let (server, _linkwire, mut db) = tracked(false);
    // Clean-up has passed the saved version.
    server.on(ROWS, Reply::rows(["1|100|0"]));
    server.on(OLDEST, Reply::rows(["5"]));
    server.on(VERSION, Reply::rows(["8"]));
    eventually(|| db.try_rows(FRESH).ok(), Some(vec!["1|100".to_owned()]));
    // TRUNCATE.
    server.on(ROWS, Reply::rows(["5|500|0"]));
    server.on("sys.change_tracking_tables", Reply::rows(["7|8|99"]));
    eventually(|| db.try_rows(FRESH).ok(), Some(vec!["5|500".to_owned()]));
    // An older backup has been restored.
    server.on(ROWS, Reply::rows(["6|600|0"]));
    server.on(OLDEST, Reply::rows(["0"]));
    server.on(VERSION, Reply::rows(["3"]));
    eventually(|| db.try_rows(FRESH).ok(), Some(vec!["6|600".to_owned()]));
    assert_eq!(db.row(LOADS), "4");

    server.on(VERSION, Reply::rows(["NULL"]));
    eventually(|| db.try_rows(FRESH).is_err_and(|error| error.message().contains("Change Tracking is off")), true);
}
