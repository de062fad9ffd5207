//! The status page, and the login before it.

use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{HTTP, ask, http_address, request};
use crate::rig::{Fails, Linkwire, PASSWORD, Source, Sql, retry};

/// The document as Chromium has built it.
fn in_browser(linkwire: &Linkwire) -> String {
    let profile = tempfile::tempdir().unwrap();
    let mut chromium = Command::new(std::env::var("LINKWIRE_TEST_CHROMIUM").unwrap_or("chromium".into()));
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --dump-dom";
    chromium.args(flags.split_whitespace()).arg(format!("--user-data-dir={}", profile.path().display()));
    // It does not start as root otherwise.
    chromium.args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    let output = chromium.arg(format!("http://admin:{PASSWORD}@{}/", http_address(linkwire))).output();
    String::from_utf8(output.expect("Chromium is not installed: run scripts/test").stdout).unwrap()
}

#[test]
fn only_an_admin_sees_it() {
    let linkwire = Linkwire::with_config(HTTP);
    linkwire.new_user("ann");
    linkwire.connect().run("CREATE USER zoë SUPERUSER PASSWORD 'a:b ü'");
    let (status, answer) = ask(&linkwire, "GET /", None);
    assert!(status == 401 && answer.contains("www-authenticate: Basic"), "{answer}");
    let logins = ["admin:wrong", "nobody:x", "", &format!("ann:{PASSWORD}"), &format!("admin:{PASSWORD}"), "zoë:a:b ü"];
    assert_eq!(logins.map(|login| ask(&linkwire, "GET /", Some(login)).0), [401, 401, 401, 403, 200, 200]);
    linkwire.connect().run("ALTER USER zoë NOLOGIN");
    assert_eq!(ask(&linkwire, "GET /", Some("zoë:a:b ü")).0, 401);
}

#[test]
fn where_tls_is_required_the_login_needs_it_too() {
    let (linkwire, login) =
        (Linkwire::with_config(&format!("{HTTP}[tls]\nrequired = true")), format!("admin:{PASSWORD}"));
    assert_eq!([ask(&linkwire, "GET /", Some(&login)).0, ask(&linkwire, "GET /healthz", None).0], [403, 200]);
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(linkwire.data_folder().join("server.crt")).unwrap()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = Arc::new(builder.with_root_certificates(roots).with_no_client_auth());
    let tls = rustls::ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
    let stream = rustls::StreamOwned::new(tls, TcpStream::connect(http_address(&linkwire)).unwrap());
    assert_eq!(request(stream, "GET /", Some(&login)).0, 200);
}

#[test]
fn a_browser_shows_servers_loads_failures_and_queries_as_text() {
    let (linkwire, shop, depot) = (Linkwire::with_config(HTTP), Source::postgres(), Source::mysql());
    shop.run("CREATE TABLE t AS SELECT generate_series(1, 1234) AS id");
    depot.run("CREATE TABLE t (id int)");
    let ((relay, link), mut db) = (depot.link_by_relay("depot"), linkwire.connect());
    db.run(&format!("{link}; {}", shop.link("shop")));
    db.run("CREATE CACHED TABLE \"<img src=x>\" WITH (refresh = 'manual') AS SELECT * FROM shop...t");
    db.run("CREATE CACHED TABLE stock WITH (refresh = 'manual') AS SELECT * FROM depot...t");
    relay.down();
    db.try_rows("REFRESH CACHED TABLE stock").unwrap_err();
    let mut waiting = linkwire.raw();
    let slow = "SELECT * FROM OPENQUERY(shop, 'SELECT ''<script>go()</script>'' AS a FROM pg_sleep(600)')";
    waiting.query(&format!("CREATE CACHED TABLE slow AS {slow}")).send();
    retry(|| db.rows("SELECT 1 FROM linkwire.remote_queries WHERE running").pop().ok_or("not sent yet"));

    let page = in_browser(&linkwire);
    let shown = [
        "1 of 2",
        "PostgreSQL",
        ">down<",
        "cannot connect",
        "1,234",
        "<rect class=\"full\"",
        "<rect class=\"failed\"",
        "<progress",
    ];
    for words in shown.into_iter().chain(["&lt;img src=x&gt;", "&lt;script&gt;go()"]) {
        assert!(page.contains(words), "no {words} in\n{page}");
    }
    for words in ["<img", "<script", "http:", "https:", PASSWORD] {
        assert!(!page.contains(words), "{words} in\n{page}");
    }
}
