//! Connection strings as other tools write them.

use std::net::TcpListener;

use url::Url;

use super::{linked_by, openquery};
use crate::rig::{Fails, Linkwire, Source, Sql};

/// Fills in `{host}`, `{port}`, `{user}`, `{password}`, `{db}` and `{dead}`, a port at which nothing listens.
fn filled(form: &str, source: &Source) -> String {
    let url = Url::parse(&source.url).unwrap();
    let dead = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let parts = [
        ("{host}", url.host_str().unwrap()),
        ("{port}", &url.port().unwrap().to_string()),
        ("{user}", url.username()),
        ("{password}", url.password().unwrap()),
        ("{db}", &source.database),
        ("{dead}", &dead.to_string()),
    ];
    parts.iter().fold(form.into(), |text, (name, value)| text.replace(name, value))
}

/// Each form reads the source, with a notice that names what was passed over.
fn check(source: &Source, forms: &[(&str, &str)]) {
    source.run("CREATE TABLE t (n int); INSERT INTO t VALUES (7)");
    let linkwire = Linkwire::start();
    let (mut db, notices) = linkwire.connect_with_notices();
    for (form, passed_over) in forms {
        db.run(&source.link_at("s", &filled(form, source)));
        let notice = notices.take();
        assert!(notice.contains(passed_over) && notice.is_empty() == passed_over.is_empty(), "{form}: {notice}");
        assert_eq!(db.row("SELECT n FROM s...t; DROP SERVER s"), "7", "{form}");
    }
}

#[test]
fn postgresql_in_the_words_of_each_client() {
    check(
        &Source::postgres(),
        &[
            (
                "jdbc:postgresql://{host}:{port}/{db}?user={user}&password={password}&prepareThreshold=0",
                "prepareThreshold",
            ),
            ("postgresql+psycopg2://{user}:{password}@{host}:{port}/{db}?client_encoding=utf8", "client_encoding"),
            (
                "postgres://{user}:{password}@{host}:{port}/{db}?schema=public&connection_limit=5&pgbouncer=true",
                "connection_limit",
            ),
            ("host={host} port={port} dbname={db} user={user} password='{password}' connect_timeout=10", ""),
            ("host={host},{host} port={dead},{port} dbname={db} user={user} password={password}", ""),
            ("postgresql://{user}:{password}@{host}:{dead},{host}:{port}/{db}?target_session_attrs=prefer-standby", ""),
            ("Host={host};Port={port};Database={db};Username={user};Password={password};Pooling=true", "Pooling"),
        ],
    );
}

#[test]
fn mysql_in_the_words_of_each_client() {
    check(
        &Source::mysql(),
        &[
            ("jdbc:mysql://{host}:{port}/{db}?user={user}&password={password}&serverTimezone=UTC", "serverTimezone"),
            ("mysql+pymysql://{user}:{password}@{host}:{port}/{db}?charset=utf8mb4", "charset"),
            ("jdbc:mariadb://{host}:{dead},{host}:{port}/{db}?user={user}&password={password}", ""),
            ("Server={host};Port={port};Database={db};Uid={user};Pwd={password};SslMode=Preferred;", ""),
        ],
    );
}

#[test]
fn sqlite_in_the_words_of_each_client() {
    let source = Source::sqlite();
    source.run("CREATE TABLE t (n int); INSERT INTO t VALUES (7)");
    for form in [
        "jdbc:sqlite:{}",
        "sqlite:///{}",
        "sqlite+aiosqlite:///{}",
        "{}?_busy_timeout=5000",
        "file:{}?mode=ro",
        "Data Source={};Version=3;",
    ] {
        let (_linkwire, mut db) = linked_by(&source.link_at("s", &form.replace("{}", &source.url)));
        assert_eq!(db.row("SELECT n FROM s...t"), "7", "{form}");
    }
}

#[test]
fn a_setting_that_changes_the_meaning_is_honoured() {
    let source = Source::postgres();
    source.run(r#"CREATE TABLE t AS SELECT 1 AS n; CREATE SCHEMA "Sales"; CREATE TABLE "Sales".t AS SELECT 2 AS n"#);
    for setting in ["schema=Sales", "currentSchema=%22Sales%22,public", "options=-csearch_path%3D%22Sales%22"] {
        let (_linkwire, mut db) = linked_by(&source.link_at("s", &format!("{}?{setting}", source.url)));
        assert_eq!([db.row("SELECT n FROM s...t"), db.row(&openquery("SELECT n FROM t"))], ["2", "2"], "{setting}");
    }
    let (_linkwire, mut db) = linked_by(&source.link_at("s", &format!("{}?target_session_attrs=standby", source.url)));
    db.fails("SELECT n FROM s...t", "08001", "target_session_attrs");
}

#[test]
fn a_setting_that_cannot_be_honoured_is_refused_by_name() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    let strings = [
        ("postgres", "host=127.0.0.1 user=u", " ", "sslcert=me.pem"),
        ("postgres", "postgresql://u@127.0.0.1", "?", "gssencmode=require"),
        ("mysql", "mysql://u@127.0.0.1", "?", "sessionVariables=sql_mode%3D%27%27"),
        ("mysql", "mysql://u@127.0.0.1", "?", "allowPublicKeyRetrieval=false"),
        ("sqlserver", "Server=127.0.0.1;User ID=u", ";", "Column Encryption Setting=Enabled"),
        ("sqlserver", "Server=127.0.0.1;User ID=u", ";", "AttachDbFilename=shop.mdf"),
        ("sqlite", "Data Source=shop.db", ";", "Password=x"),
    ];
    for (wrapper, start, joint, setting) in strings {
        let statement =
            format!("CREATE SERVER s FOREIGN DATA WRAPPER {wrapper} OPTIONS (url '{start}{joint}{setting}')");
        db.fails(&statement, "22023", setting.split('=').next().unwrap());
    }
}
