//! TLS to PostgreSQL and MariaDB, whose certificates name `localhost` only.

use super::{linked_by, openquery};
use crate::rig::{Fails, Kind, Linkwire, Scripted, Source, Sql};

enum Outcome {
    Plain,
    Encrypted,
    Refused(&'static str),
}

/// Writes a certificate that no server of the rig has, and returns its path.
pub fn stranger(linkwire: &Linkwire) -> String {
    linkwire.write("stranger.pem", rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap().cert.pem());
    linkwire.folder().join("stranger.pem").display().to_string()
}

#[test]
fn the_certificate_is_checked_as_the_url_says() {
    use Outcome::*;
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    for source in [Source::postgres()].into_iter().chain(Some(Source::mysql()).filter(Source::is_mariadb)) {
        let (mode, root, [disable, prefer, require, authority, full], cipher) = match source.kind {
            Kind::Postgres => (
                "sslmode",
                "sslrootcert",
                ["disable", "prefer", "require", "verify-ca", "verify-full"],
                "SELECT cipher FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
            ),
            _ => (
                "ssl-mode",
                "ssl-ca",
                ["DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"],
                "SHOW SESSION STATUS LIKE 'Ssl_cipher'",
            ),
        };
        let (own, stranger) = (source.certificate().display().to_string(), stranger(&linkwire));
        let cases = [
            ("127.0.0.1", String::new(), Encrypted),
            ("127.0.0.1", format!("{mode}={disable}"), Plain),
            ("127.0.0.1", format!("{mode}={prefer}"), Encrypted),
            ("127.0.0.1", format!("{mode}={require}"), Encrypted),
            ("127.0.0.1", format!("{mode}={require}&{root}={stranger}"), Refused("certificate")),
            ("127.0.0.1", format!("{mode}={authority}&{root}={own}"), Encrypted),
            ("127.0.0.1", format!("{mode}={authority}&{root}={stranger}"), Refused("certificate")),
            ("127.0.0.1", format!("{mode}={full}&{root}={own}"), Refused("not valid for name")),
            ("localhost", format!("{mode}={full}&{root}={own}"), Encrypted),
            ("localhost", format!("{mode}={full}"), Refused("certificate")),
            ("localhost", format!("{mode}={full}&{root}=absent.pem"), Refused("cannot read CA file \"absent.pem\"")),
        ];
        for (host, parameters, outcome) in cases {
            db.run(&source.link_at("s", &format!("{}?{parameters}", source.url.replace("127.0.0.1", host))));
            match outcome {
                Refused(words) => drop(db.fails(&openquery(cipher), "08001", words)),
                _ => {
                    assert_eq!(db.row(&openquery(cipher)).contains("AES"), matches!(outcome, Encrypted), "{parameters}")
                }
            }
            db.run("DROP SERVER s");
        }
    }
}

/// Connecting to 0.0.0.0 reaches the loopback interface, though the name does not say so.
#[test]
fn another_machine_must_prove_who_it_is_unless_the_url_asks_for_less() {
    let (postgres, mysql) = (Source::postgres(), Source::mysql());
    for (source, less) in [(&postgres, "sslmode=require"), (&mysql, "ssl-mode=REQUIRED")] {
        let url = source.url.replace("127.0.0.1", "0.0.0.0");
        let (_linkwire, mut db) = linked_by(&source.link_at("s", &url));
        db.fails(&openquery("SELECT 1 AS n"), "08001", &format!("add {less}"));
        db.run(&format!("ALTER SERVER s OPTIONS (SET url '{url}?{less}')"));
        assert_eq!(db.row(&openquery("SELECT 1 AS n")), "1");
    }
    let plain = Scripted::start(&[]);
    let (_linkwire, mut db) =
        linked_by(&plain.link("s").replace("127.0.0.1", "0.0.0.0").replace("?encrypt=disable", ""));
    db.fails("SELECT * FROM s...t", "08001", "add encrypt=disable");
    assert_eq!(plain.logins_with(""), 0);
}
