//! Connection strings, data source names and logins.

use super::{linked, sent};
use crate::rig::{Fails, Linkwire, PASSWORD, Source, Sql};

/// A linkwire whose data source `shop` is this PostgreSQL database, without a login.
fn with_data_source(source: &Source) -> Linkwire {
    let mut linkwire = Linkwire::stopped();
    let text = source.connection_string().replace(['{', '}'], "").replace("Server=", "Servername=");
    linkwire.write("odbc.ini", format!("[shop]\n{}\n", text.split(";Uid").next().unwrap().replace(';', "\n")));
    linkwire.restart_with(&[("ODBCINI", "./odbc.ini")]);
    linkwire
}

#[test]
fn a_data_source_name_is_linked_as_in_sql_server() {
    let source = Source::postgres();
    source.run("CREATE TABLE t AS SELECT true AS flag");
    let linkwire = with_data_source(&source);
    let mut db = linkwire.connect();
    db.run("EXEC sp_addlinkedserver @server = N'ERP', @srvproduct = N'', @provider = N'MSDASQL', @datasrc = N'shop'");
    db.run(&format!("EXEC sp_addlinkedsrvlogin 'ERP', 'false', NULL, 'rig', '{PASSWORD}'"));
    assert_eq!(db.row("SELECT flag FROM erp...t"), "t");
    assert_eq!(sent(&mut db, "SELECT count(*) FROM erp...t"), r#"SELECT COUNT(*) FROM "public"."t" AS t1"#);
    assert_eq!(db.row("SELECT wrapper, address FROM linkwire.servers"), "odbc|DSN=shop");
}

#[test]
fn a_mapping_replaces_the_login_and_cannot_add_a_setting() {
    let source = Source::postgres().without_pooler().through_odbc("own");
    let (role, password) = (format!("{}_ann", source.database), "a;b} {c");
    source.run(&format!("CREATE ROLE {role} LOGIN PASSWORD '{password}'"));
    let (linkwire, mut db) = linked(&source, "");
    let mut ann = linkwire.new_user("ann");
    db.run("GRANT USAGE ON FOREIGN SERVER s TO ann");
    db.run(&format!("CREATE USER MAPPING FOR ann SERVER s OPTIONS (user '{role}', password '{password}')"));
    assert_eq!(ann.row("SELECT * FROM OPENQUERY(s, 'SELECT current_user')"), role);
    db.fails("ALTER USER MAPPING FOR ann SERVER s OPTIONS (SET password 'x};Port=1')", "22023", "cannot hold a ;");
    ann.fails("CREATE SERVER own FOREIGN DATA WRAPPER odbc OPTIONS (url 'Driver=SQLite3')", "42501", "");
    ann.fails("ALTER SERVER s OPTIONS (SET url 'Driver=SQLite3')", "42501", "");
    ann.fails("EXEC sp_addlinkedserver 'own', '', 'MSDASQL', 'shop'", "42501", "");
}

#[test]
fn a_mistake_is_named_and_no_password_is_shown() {
    let (source, linkwire) = (Source::postgres(), Linkwire::start());
    let mut db = linkwire.connect();
    let create = |options: &str| format!("CREATE SERVER s FOREIGN DATA WRAPPER odbc OPTIONS ({options})");
    db.fails(&create("url 'postgresql://u:hidden@db/x'"), "22023", "not an ODBC connection string");
    db.fails(&create("url 'DSN=x', dialect 'oracel'"), "22023", "oracle");
    db.fails(&create("url 'Driver={PostgreSQL Unicode};UseServerSidePrepare=0'"), "22023", "UseServerSidePrepare=1");
    db.fails(
        "CREATE SERVER s FOREIGN DATA WRAPPER sqlite OPTIONS (url 'a.db', dialect 'db2')",
        "HV00D",
        "unknown option",
    );
    let wrong = source.connection_string().replace(PASSWORD, "{hid;den}");
    for (url, words) in
        [("DSN=nowhere;Pwd=hid", "odbcinst -q"), ("Driver=Nothing;Pwd=hid", "odbcinst -q"), (&wrong, "password")]
    {
        db.run(&create(&format!("url '{url}'")));
        let shown =
            db.fails("SELECT * FROM s...t", "08001", words).to_string() + &db.rows("TABLE linkwire.servers").concat();
        assert!(!(shown + &linkwire.log()).contains("hid"));
        db.run("DROP SERVER s");
    }
}

#[test]
fn check_tries_a_data_source() {
    let (source, linkwire) = (Source::sqlite(), Linkwire::stopped());
    let missing = linkwire.folder().join("missing.db");
    let server = |name: &str, url: &str| format!("[servers.{name}]\nwrapper = 'odbc'\nurl = '{url}'\n");
    linkwire.write(
        "linkwire.toml",
        server("a", &source.connection_string())
            + &server("b", &format!("Driver=SQLite3;Database={}", missing.display())),
    );
    let (succeeded, printed) = linkwire.command("check --config linkwire.toml");
    assert!(
        !succeeded && printed.contains("through ODBC, as generic") && printed.contains("FAILED  linked server \"b\""),
        "{printed}"
    );
    assert!(!missing.exists());
}

#[test]
fn a_password_inside_another_setting_is_not_shown() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    for (name, setting) in [("a", "pqopt={sslmode=require sslpassword=hush}"), ("b", "DBQ=scott/hush@orcl")] {
        db.run(&format!("CREATE SERVER {name} FOREIGN DATA WRAPPER odbc OPTIONS (url 'Driver=none;{setting}')"));
    }
    let (_, dump) = linkwire.command(&format!("dump --port {}", linkwire.port));
    let shown = dump + &db.rows("TABLE linkwire.servers").concat();
    assert!(shown.contains("CREATE SERVER") && !shown.contains("hush"), "{shown}");
}
