//! What the catalogs and psql say of rights.

use std::process::Command;

use super::new_user;
use crate::rig::{Linkwire, PASSWORD, Source, Sql};

#[test]
fn the_catalogs_tell_of_rights_as_postgres_does() {
    let (linkwire, source) = (Linkwire::start(), Source::oracle());
    let named = |sql: &str| sql.replace('@', &source.database);
    let setup = named(
        "CREATE ROLE @_owner; CREATE ROLE @_team; CREATE USER @_ann IN ROLE @_team; CREATE USER \"@ Bob\";
         CREATE SCHEMA hr AUTHORIZATION @_owner; CREATE VIEW hr.a AS SELECT 1 AS n; CREATE VIEW hr.b AS SELECT 1 AS n;
         CREATE VIEW hr.c AS SELECT 1 AS n; GRANT USAGE ON SCHEMA hr TO @_team; GRANT SELECT ON hr.b TO PUBLIC;
         ALTER VIEW hr.a OWNER TO @_owner; ALTER VIEW hr.b OWNER TO @_owner; ALTER VIEW hr.c OWNER TO @_owner;
         GRANT SELECT ON hr.a TO @_team, \"@ Bob\"",
    );
    let queries = "SELECT relname, relacl IS NULL, relowner::regrole FROM pg_class WHERE relnamespace = 'hr'::regnamespace
        SELECT item FROM pg_class, unnest(relacl::text[]) item WHERE relnamespace = 'hr'::regnamespace AND item LIKE '%=r/%' AND item NOT LIKE '@_owner=%'
        SELECT nspacl::text, pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'hr'
        SELECT rolname, rolcanlogin, rolsuper, pg_has_role(oid, '@_team', 'member') FROM pg_roles WHERE rolname LIKE '@%'
        SELECT roleid::regrole, member::regrole, admin_option FROM pg_auth_members WHERE roleid = '@_team'::regrole
        SELECT rolname, t, has_table_privilege(rolname, t, 'select'), has_column_privilege(rolname, t, 'n', 'select') FROM pg_roles, unnest(ARRAY['hr.a', 'hr.b', 'hr.c']) t WHERE rolname LIKE '@%'
        SELECT rolname, has_schema_privilege(oid, 'hr', 'usage'), has_schema_privilege(oid, 'hr', 'create'), has_schema_privilege(oid, 'public', 'create') FROM pg_roles WHERE rolname LIKE '@%'
        SELECT has_table_privilege('public', 'hr.a', 'select'), has_table_privilege('public', 'hr.b', 'select'), has_table_privilege('@_team', 'hr.a', 'select with grant option')
        SELECT grantor, grantee, table_name, is_grantable, with_hierarchy FROM information_schema.table_privileges WHERE table_schema = 'hr' AND privilege_type = 'SELECT'
        SELECT grantee, table_name, column_name FROM information_schema.column_privileges WHERE table_schema = 'hr' AND privilege_type = 'SELECT'
        SELECT * FROM information_schema.applicable_roles WHERE grantee LIKE '@%'";
    let [ours, theirs] = [linkwire.connect(), source.client()].map(|mut db| {
        db.run(&setup);
        let sorted = |mut rows: Vec<String>| {
            rows.sort();
            rows
        };
        queries.lines().map(|query| sorted(db.rows(&named(query)))).collect::<Vec<_>>()
    });
    for ((query, ours), theirs) in queries.lines().zip(ours).zip(theirs) {
        assert_eq!(ours, theirs, "{query}");
    }
}

#[test]
fn psql_lists_roles_privileges_and_mappings() {
    let linkwire = Linkwire::start();
    let mut bob = new_user(&linkwire, "bob");
    linkwire.connect().run(
        "CREATE ROLE team; GRANT team TO bob; CREATE VIEW v AS SELECT 1; GRANT SELECT ON v TO team;
         CREATE SERVER s FOREIGN DATA WRAPPER mysql OPTIONS (url 'mysql://u@127.0.0.1:1/d');
         GRANT USAGE ON FOREIGN SERVER s TO bob; CREATE USER MAPPING FOR team SERVER s OPTIONS (user 'shared', password 'x')",
    );
    let url = format!("postgresql://admin:{PASSWORD}@127.0.0.1:{}/linkwire", linkwire.port);
    let listings = [
        ("\\du", "team|Cannot login"),
        ("\\dp", "public|v|view|admin=r/admin\nteam=r/admin||"),
        ("\\dn+", "public|admin|admin=UC/admin\n=U/admin|"),
        ("\\deu+", "s|team|(\"user\" 'shared')"),
        ("\\des+", "s|admin|mysql|admin=U/admin\nbob=U/admin|"),
    ];
    for (command, expected) in listings {
        let output = Command::new("psql").args(["-XAt", "-c", command, &url]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(expected), "{command}: {output:?}");
    }
    assert_eq!(bob.row("SELECT usename, umoptions FROM pg_user_mappings"), "team|NULL");
}
