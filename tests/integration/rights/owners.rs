//! What users make themselves: it is theirs alone, and it runs with their rights and no more.

use super::{Office, denied, log_in};
use crate::rig::{Fails, Sql};

#[test]
fn only_admins_touch_servers_users_and_other_peoples_objects() {
    let Office { admin, ann, .. } = &mut Office::new();
    denied(ann, "CREATE VIEW mine AS SELECT 1; CREATE CACHED TABLE mine AS SELECT 1");
    admin.run("IMPORT FOREIGN SCHEMA main FROM SERVER s INTO public; GRANT ALL ON SCHEMA public TO ann");
    denied(ann, "IMPORT FOREIGN SCHEMA main FROM SERVER s INTO public; CREATE VIEW mine AS TABLE v");
    admin.run("GRANT ALL ON ALL TABLES IN SCHEMA public TO ann; GRANT ALL ON FOREIGN SERVER s TO ann");
    denied(
        ann,
        "CREATE SERVER f FOREIGN DATA WRAPPER sqlite OPTIONS (url 'data/catalog.db'); DROP SERVER s CASCADE;
         ALTER SERVER s OPTIONS (writable 'true'); GRANT USAGE ON FOREIGN SERVER s TO bob; CREATE SCHEMA mine;
         DROP VIEW v; CREATE OR REPLACE VIEW v AS SELECT 1; ALTER VIEW v OWNER TO ann; DROP FOREIGN TABLE t;
         DROP CACHED TABLE c; REFRESH CACHED TABLE c; VERIFY CACHED TABLE c; ALTER SCHEMA public OWNER TO ann;
         ALTER CACHED TABLE c SET (before_refresh = 'ALTER USER ann SUPERUSER'); REASSIGN OWNED BY admin TO ann;
         IMPORT FOREIGN SCHEMA main FROM SERVER s INTO public; CREATE USER eve; DROP USER bob;
         ALTER USER ann SUPERUSER; ALTER USER admin PASSWORD 'mine'; ALTER USER bob NOLOGIN",
    );
    admin.run("ALTER USER ann SUPERUSER");
    ann.run("DROP VIEW v");
}

#[test]
fn a_view_reads_with_the_rights_that_its_owner_has_now() {
    let Office { admin, ann, bob, .. } = &mut Office::new();
    admin.run("GRANT CREATE ON SCHEMA public TO ann; GRANT SELECT ON v TO ann");
    ann.run("CREATE VIEW mine AS TABLE v; GRANT SELECT ON mine TO bob");
    assert_eq!(bob.row("TABLE mine"), "7");
    denied(bob, "SELECT * FROM mine, v");
    denied(ann, "ALTER VIEW mine OWNER TO admin; ALTER VIEW mine OWNER TO bob");

    admin.run("REVOKE SELECT ON v FROM ann; CREATE OR REPLACE VIEW mine AS TABLE v");
    bob.fails("TABLE mine", "42501", "as its owner, \"ann\"");
    admin.fails("DROP USER ann", "2BP01", "view public.mine");
    admin.run("REASSIGN OWNED BY ann TO admin; DROP USER ann");
    assert_eq!(bob.row("TABLE mine"), "7");
}

#[test]
fn a_cache_and_its_hooks_run_as_its_owner() {
    let Office { admin, ann, linkwire, .. } = &mut Office::new();
    admin.run("GRANT CREATE ON SCHEMA public TO ann; GRANT USAGE ON FOREIGN SERVER s TO ann");
    for hook in ["ALTER USER ann SUPERUSER", "TABLE c", "REFRESH CACHED TABLE c"] {
        denied(ann, &format!("CREATE CACHED TABLE mine WITH (before_refresh = '{hook}') AS SELECT * FROM s...t"));
    }
    ann.run("CREATE CACHED TABLE mine WITH (refresh = 'manual') AS SELECT *, current_user::text FROM s...t");
    ann.run("ALTER CACHED TABLE mine SET (after_refresh = 'TABLE c')");
    denied(admin, "REFRESH CACHED TABLE mine");
    ann.run("ALTER CACHED TABLE mine RESET (after_refresh)");

    admin.run("REVOKE USAGE ON FOREIGN SERVER s FROM ann");
    denied(admin, "REFRESH CACHED TABLE mine");
    assert_eq!(ann.row("TABLE mine"), "7|ann");
    ann.run("SET linkwire.use_cache = off");
    denied(ann, "TABLE mine");

    admin.run("ALTER CACHED TABLE mine OWNER TO admin; REFRESH CACHED TABLE mine");
    linkwire.restart();
    assert_eq!(linkwire.connect().row("TABLE mine"), "7|admin");
    denied(&mut log_in(linkwire, "ann"), "TABLE mine");
}

#[test]
fn owning_a_schema_gives_nothing_over_what_others_keep_in_it() {
    let Office { admin, ann, bob, .. } = &mut Office::new();
    admin.run("CREATE ROLE team; GRANT team TO ann, bob; CREATE SCHEMA ours AUTHORIZATION team");
    ann.run("CREATE VIEW ours.shared AS SELECT 1; ALTER VIEW ours.shared OWNER TO team");
    admin.run("CREATE VIEW ours.theirs AS TABLE ours.shared");
    denied(
        bob,
        "TABLE ours.theirs; GRANT SELECT ON SCHEMA ours TO bob; GRANT SELECT ON ALL TABLES IN SCHEMA ours TO bob;
         DROP SCHEMA ours CASCADE; DROP VIEW ours.shared CASCADE",
    );
    admin.run("DROP VIEW ours.theirs; ALTER ROLE team SUPERUSER");
    denied(bob, "CREATE OR REPLACE VIEW ours.shared AS SELECT 2");
    admin.run("ALTER ROLE team NOSUPERUSER");
    bob.run("DROP SCHEMA ours CASCADE");
}
