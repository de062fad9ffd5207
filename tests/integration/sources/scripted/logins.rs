//! Redirects, databases that are waking up, old TLS and Entra tokens.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::{LEDGER, linked};
use crate::rig::{Fails, Linkwire, Reply, Scripted, Sql};
use crate::sources::{linked_by, with_options};

const QUERY: &str = "SELECT id FROM s...ledger";

fn with_a_row() -> Scripted {
    let server = Scripted::start(&[LEDGER]);
    server.on("FROM [dbo].[ledger]", Reply::rows(["7"]));
    server
}

#[test]
fn redirects_are_followed_and_keep_their_instance() {
    let ((gateway, _linkwire, mut db), listener, worker) = (linked(&[]), Scripted::start(&[]), with_a_row());
    gateway.on_login(Reply::Redirect("127.0.0.1", listener.port));
    listener.on_login(Reply::Redirect(r"127.0.0.1\WORKER7", worker.port));
    assert_eq!(db.row(QUERY), "7");
    assert_eq!(worker.logins_with(r"127.0.0.1\WORKER7"), 1);
}

#[test]
fn a_circle_of_redirects_ends() {
    let (gateway, _linkwire, mut db) = linked(&[]);
    (0..20).for_each(|_| gateway.on_login(Reply::Redirect("127.0.0.1", gateway.port)));
    db.fails(QUERY, "08001", "redirected more than 10 times");
}

#[test]
fn a_database_that_is_waking_up_is_tried_again() {
    for number in [40613, 40501, 10928, 10929, 49918, 49919, 49920] {
        let server = with_a_row();
        server.on_login(Reply::Error(number, "The database is not currently available."));
        let (_linkwire, mut db) = linked_by(&server.link("s"));
        assert_eq!((db.row(QUERY).as_str(), server.logins_with("shop")), ("7", 2), "{number}");
    }
}

#[test]
fn retries_slow_down_and_end_and_a_wrong_password_gets_none() {
    let server = with_a_row();
    server.on_login(Reply::Error(18456, "Login failed for user 'sa'."));
    (0..100).for_each(|_| server.on_login(Reply::Error(40613, "The database is not currently available.")));
    let (_linkwire, mut db) = linked_by(&with_options(&server.link("s"), "connect_timeout '2s'"));
    db.fails(QUERY, "08001", "Login failed");
    assert_eq!(server.logins_with("shop"), 1);
    db.fails(QUERY, "08001", "not currently available");
    assert!(server.logins_with("shop") < 10);
}

#[test]
fn a_dropped_handshake_names_the_cipher_suites() {
    let server = with_a_row();
    server.drop_handshakes();
    let (_linkwire, mut db) = linked_by(&server.link("s").replace("encrypt=disable", "encrypt=true"));
    db.fails(QUERY, "08001", "share no cipher suite");
}

/// A token that expires so many seconds from now.
fn token(name: &str, seconds: i64) -> String {
    let expires = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64 + seconds;
    format!("head.{}.{name}", BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"exp":{expires}}}"#)))
}

#[test]
fn a_token_from_a_file_is_renewed_before_it_expires() {
    let server = with_a_row();
    let (linkwire, mut db) =
        linked_by(&server.link("s").replace("sa:none@", "").replace('?', "?accessTokenFile=token&"));
    db.fails(QUERY, "08001", "cannot read token file");
    linkwire.write("token", token("expired", -1));
    db.fails(QUERY, "08001", "has expired");
    linkwire.write("token", token("ending", 60));
    assert_eq!(db.row(QUERY), "7");
    linkwire.write("token", format!("\u{feff}{}\r\n", token("renewed", 3600)));
    assert_eq!([db.row(QUERY), db.row(QUERY)], ["7", "7"]);
    assert_eq!([".expired", ".renewed"].map(|name| server.logins_with(name)), [0, 1]);
    assert!(server.logins_with(".ending") > 0 && !linkwire.log().contains("head."));
}

#[test]
fn only_the_config_file_can_name_a_command_for_tokens() {
    let server = with_a_row();
    let url = server.url().replace("sa:none@", "") + "&accessTokenCommand=cat%20token.json";
    let linkwire = Linkwire::with_config(&format!("[servers.s]\nwrapper = 'sqlserver'\nurl = '{url}'"));
    let mut db = linkwire.connect();
    db.fails(QUERY, "08001", "accessTokenCommand ended with");
    linkwire.write("token.json", format!(r#"{{"accessToken": "{}", "tokenType": "Bearer"}}"#, token("fetched", 3600)));
    assert_eq!((db.row(QUERY).as_str(), server.logins_with(".fetched")), ("7", 1));
    db.fails(&format!("CREATE SERVER t FOREIGN DATA WRAPPER sqlserver OPTIONS (url '{url}')"), "42501", "config file");
}
