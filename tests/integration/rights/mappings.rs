//! `CREATE USER MAPPING`: each user reaches a source under their own login.

use super::{denied, log_in, new_user};
use crate::rig::{Fails, Kind, Linkwire, Source, Sql, eventually};

const WHO: &str = "SELECT split_part(who, '@', 1) FROM OPENQUERY(s, 'SELECT CONCAT(CURRENT_USER, '''') AS who')";

/// Makes a login at the source that may read the table `open` and no other.
fn narrow_login(source: &Source) -> String {
    let user = format!("{}_narrow", source.database);
    let password = if source.kind == Kind::Postgres { "PASSWORD" } else { "IDENTIFIED BY" };
    source.run(&format!(
        "CREATE TABLE open (id int); CREATE TABLE closed (id int); INSERT INTO open VALUES (1);
         INSERT INTO closed VALUES (2); CREATE USER {user} {password} 'p@ss:/word'; GRANT SELECT ON open TO {user}"
    ));
    user
}

#[test]
fn a_mapped_user_has_the_sources_rights_of_that_login_and_no_others() {
    for source in [Source::postgres(), Source::mysql()] {
        let (mut linkwire, narrow) = (Linkwire::start(), narrow_login(&source));
        let (mut admin, mut ann) = (linkwire.connect(), new_user(&linkwire, "ann"));
        admin.run(&source.link_at("s", &source.url));
        admin.run(&format!("CREATE USER MAPPING FOR ann SERVER s OPTIONS (user '{narrow}', password 'p@ss:/word')"));
        denied(&mut ann, WHO);
        let schema = if source.kind == Kind::Postgres { "public" } else { &source.database };
        admin.run(&format!(
            "IMPORT FOREIGN SCHEMA {schema} FROM SERVER s INTO public; CREATE VIEW v AS SELECT * FROM s...closed;
             GRANT USAGE ON FOREIGN SERVER s TO ann; GRANT SELECT ON SCHEMA public TO ann"
        ));
        assert_eq!([admin.row(WHO), ann.row(WHO), admin.row(WHO)], ["rig", &narrow, "rig"]);

        // What the admin has just described and read is no nearer to her, also within one statement.
        let passthrough = "SELECT * FROM OPENQUERY(s, 'SELECT id FROM closed')";
        for query in ["SELECT * FROM s...closed", passthrough, "TABLE closed", "SELECT * FROM v, s...closed"] {
            admin.run(query);
            assert!(ann.try_rows(query).is_err(), "{query}");
            // PostgreSQL shows every login the shape of every table.
            assert!(source.kind == Kind::Postgres || ann.prepare(query).is_err(), "{query}");
        }
        assert_eq!(ann.row("SELECT * FROM v JOIN s...open o ON o.id < v.id, open"), "2|1|1");

        linkwire.restart();
        let (mut admin, mut ann) = (linkwire.connect(), log_in(&linkwire, "ann"));
        assert_eq!(ann.row(WHO), narrow);
        ann.run("ALTER USER MAPPING FOR CURRENT_USER SERVER s OPTIONS (SET password 'mistaken')");
        assert!(!ann.fails(WHO, "08001", "linked server \"s\"").to_string().contains("mistaken"));
        denied(
            &mut ann,
            "DROP USER MAPPING FOR ann SERVER s; ALTER USER MAPPING FOR ann SERVER s OPTIONS (SET user 'rig')",
        );
        // The URL's password is not lent to a mapping that has none.
        admin.run("ALTER USER MAPPING FOR ann SERVER s OPTIONS (SET user 'rig', DROP password)");
        ann.fails(WHO, "08001", "");
        admin.run("DROP USER MAPPING FOR ann SERVER s");
        assert_eq!(ann.row(WHO), "rig");
    }
}

#[test]
fn a_roles_mapping_serves_its_members_and_their_caches_until_it_is_dropped() {
    let (linkwire, source) = (Linkwire::start(), Source::postgres());
    let (narrow, mut admin, mut ann) = (narrow_login(&source), linkwire.connect(), new_user(&linkwire, "ann"));
    admin.run(&source.link_at("s", &source.url));
    admin.run(&format!(
        "CREATE ROLE team; GRANT team TO ann; GRANT ALL ON FOREIGN SERVER s TO team; GRANT ALL ON SCHEMA public TO team;
         CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS (user 'nobody', password 'none');
         CREATE USER MAPPING FOR team SERVER s OPTIONS (user '{narrow}', password 'p@ss:/word')"
    ));
    admin.fails(WHO, "08001", "nobody");
    ann.run(&format!("CREATE CACHED TABLE mine WITH (refresh = 'manual') AS {WHO}"));
    assert_eq!(admin.row("REFRESH CACHED TABLE mine; TABLE mine"), narrow);

    admin.fails("DROP SERVER s", "2BP01", "");
    let sessions = format!("SELECT count(*) > 0 FROM pg_stat_activity WHERE usename = '{narrow}'");
    assert_eq!(source.rows(&sessions), ["t"]);
    admin.run("DROP ROLE team");
    eventually(|| source.rows(&sessions), ["f"]);
    assert_eq!(admin.rows("SELECT usename FROM pg_user_mappings"), ["public"]);
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn sql_server_takes_a_mapped_login() {
    let source = Source::expect_sqlserver();
    let (linkwire, right) = (Linkwire::start(), url::Url::parse(&source.url).unwrap());
    let (mut admin, mut wrong) = (linkwire.connect(), right.clone());
    wrong.set_password(Some("wrong")).unwrap();
    admin.run(&source.link_at("s", wrong.as_str()));
    admin.fails("SELECT * FROM OPENQUERY(s, 'SELECT 1 AS one')", "08001", "");
    let password = percent_encoding::percent_decode_str(right.password().unwrap()).decode_utf8_lossy();
    let user = right.username();
    admin.run(&format!("CREATE USER MAPPING FOR admin SERVER s OPTIONS (user '{user}', password '{password}')"));
    assert_eq!(admin.row("SELECT * FROM OPENQUERY(s, 'SELECT 1 AS one')"), "1");
}
