//! `GRANT`, `REVOKE` and roles, and the ways around them that must not work.

use postgres::NoTls;

use super::{Office, denied, log_in, new_user};
use crate::rig::{Fails, Sql, eventually};

/// Ways to read, or learn the shape of, what stands for `@`.
const ROUTES: &str = "SELECT * FROM @; SELECT (SELECT max(id) FROM @); SELECT 1 WHERE EXISTS (SELECT FROM @);
    WITH w AS (SELECT * FROM @) SELECT count(*) FROM w; SELECT 1 UNION SELECT id FROM @;
    SELECT * FROM (VALUES (1)) one, LATERAL (SELECT * FROM @) l; SELECT 1 ORDER BY (SELECT id FROM @);
    SELECT 1 WHERE false AND 1 IN (SELECT id FROM @); SELECT * FROM @ WHERE 1 = 0; SELECT TOP 0 * FROM @;
    EXPLAIN SELECT * FROM @; EXPLAIN ANALYZE SELECT * FROM @; EXEC sp_describe_first_result_set N'SELECT * FROM @'";

#[test]
fn no_route_leads_to_what_was_not_granted() {
    let Office { admin, ann, .. } = &mut Office::new();
    admin.run("IMPORT FOREIGN SCHEMA main FROM SERVER s INTO public");
    let objects = [
        ("v", "SELECT ON v"),
        ("c", "SELECT ON c"),
        ("linkwire.as_of($$c$$, 1)", "SELECT ON TABLE c"),
        ("t", "ALL ON t"),
        ("s...t", "USAGE ON FOREIGN SERVER s"),
        ("OPENQUERY(s, $$SELECT id FROM t$$)", "ALL PRIVILEGES ON FOREIGN SERVER s"),
    ];
    for (object, right) in objects {
        let routes = ROUTES.replace('@', object);
        admin.run(&format!("GRANT {right} TO ann"));
        ann.run(&routes);
        let prepared = ann.prepare(&format!("SELECT id FROM {object}")).unwrap();
        assert_eq!(ann.query_one(&prepared, &[]).unwrap().get::<_, i64>(0), 7);

        admin.run(&format!("REVOKE {right} FROM ann"));
        denied(ann, &routes);
        assert_eq!(ann.query(&prepared, &[]).unwrap_err().code().unwrap().code(), "42501");
        assert!(ann.prepare(&format!("SELECT id FROM {object}")).is_err());
        for setting in ["linkwire.use_cache = off", "FMTONLY ON"] {
            ann.run(&format!("SET {setting}"));
            denied(ann, &format!("SELECT * FROM {object}"));
            ann.run("RESET ALL");
        }
    }
    // The source is not asked, so a refusal does not tell which tables it has.
    ann.fails("SELECT * FROM s...missing", "42501", "GRANT USAGE ON FOREIGN SERVER s TO ann");
}

#[test]
fn a_cache_that_falls_to_its_source_gives_the_rows_of_a_load() {
    let Office { admin, ann, bob, .. } = &mut Office::new();
    admin.run(
        "CREATE CACHED TABLE old WITH (refresh = 'manual', max_staleness = '1ms', on_stale = 'source') AS
         SELECT id, current_user::text AS who FROM s...t WHERE current_setting('app.hide', true) IS NULL;
         GRANT SELECT ON old TO ann",
    );
    ann.run("SET app.hide = 'yes'");
    eventually(|| ann.rows("EXPLAIN SELECT * FROM old").concat().contains("Remote query"), true);
    assert_eq!(ann.row("SELECT * FROM old"), "7|admin");
    denied(ann, "SELECT * FROM s...t");
    denied(bob, "SELECT * FROM old");
}

#[test]
fn members_inherit_through_roles_and_rights_outlast_a_restart() {
    let Office { admin, ann, bob, linkwire, .. } = &mut Office::new();
    admin.run("CREATE ROLE readers PASSWORD 'rig-password'; CREATE ROLE analysts IN ROLE readers");
    admin.run("GRANT SELECT ON v TO readers; GRANT analysts TO ann; GRANT SELECT ON c TO PUBLIC");
    assert_eq!(ann.row("SELECT * FROM v, c"), "7|7");
    denied(bob, "TABLE v; GRANT readers TO bob; GRANT SELECT ON v TO bob");
    denied(ann, "GRANT readers TO bob; GRANT SELECT ON v TO bob; REVOKE SELECT ON c FROM PUBLIC");
    admin.fails("GRANT ann TO readers", "0LP01", "is a member of");
    admin.fails("GRANT admin TO ann", "0LP01", "SUPERUSER");
    assert!(linkwire.login().user("readers").connect(NoTls).is_err());

    linkwire.restart();
    let (mut admin, mut ann) = (linkwire.connect(), log_in(linkwire, "ann"));
    assert_eq!(ann.row("BEGIN; SELECT * FROM v, c"), "7|7");
    admin.run("REVOKE readers FROM analysts");
    denied(&mut ann, "TABLE v");
    admin.run("ALTER ROLE readers LOGIN");
    assert_eq!(log_in(linkwire, "readers").row("TABLE v"), "7");
}

#[test]
fn a_namesake_inherits_nothing() {
    let Office { admin, ann, bob, linkwire, _source: source } = &mut Office::new();
    admin.run("CREATE ROLE team; GRANT team TO bob; GRANT SELECT ON c TO ann; DROP ROLE ann, team");
    let mut second = new_user(linkwire, "ann");
    admin.run("CREATE ROLE team; GRANT SELECT ON c TO team; GRANT SELECT ON v TO ann");
    denied(&mut second, "TABLE c");
    denied(bob, "TABLE c");
    ann.fails("TABLE v", "28000", "no longer exists");

    admin.run("CREATE SCHEMA x; GRANT ALL ON SCHEMA x TO ann; GRANT USAGE ON FOREIGN SERVER s TO ann");
    admin.run(&format!("DROP SCHEMA x; CREATE SCHEMA x; DROP SERVER s CASCADE; {}", source.link("s")));
    admin.run("CREATE VIEW v AS SELECT 1");
    denied(&mut second, "TABLE v; SELECT * FROM s...t; CREATE VIEW x.v AS SELECT 1");
}
