//! Jobs and their history.

use crate::rig::{Fails, Linkwire, Sql, eventually};

#[test]
fn a_job_outlasts_a_restart_and_ends_when_it_is_dropped() {
    let mut linkwire = Linkwire::start();
    linkwire
        .connect()
        .run("CREATE TABLE beats (n int); CREATE JOB beat SCHEDULE '100ms' AS INSERT INTO beats VALUES (1)");
    linkwire.restart();
    let mut db = linkwire.connect();
    db.run("CREATE JOB nightly SCHEDULE '0 3 * * *' AS DELETE FROM beats");
    let so_far = db.row("SELECT count(*) FROM beats");
    eventually(|| db.row(&format!("SELECT count(*) > {so_far} + 1 FROM beats")), "t");
    eventually(|| db.row("SELECT next_run_at::time FROM linkwire.jobs WHERE name = 'nightly'"), "03:00:00");
    db.fails("CREATE JOB beat SCHEDULE '1s' AS SELECT 1", "42710", "already exists");
    db.fails("CREATE JOB other SCHEDULE 'often' AS SELECT 1", "22023", "invalid schedule");
    db.run("DROP JOB beat");
    assert_eq!(db.rows("SELECT name FROM linkwire.jobs"), ["nightly"]);
}
