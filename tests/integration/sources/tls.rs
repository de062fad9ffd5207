//! TLS to PostgreSQL and MariaDB, whose certificates name `localhost` only.

use super::{is_mariadb, openquery};
use crate::rig::{Fails, Kind, Linkwire, Source, Sql};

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
    for source in [Source::postgres()].into_iter().chain(Some(Source::mysql()).filter(is_mariadb)) {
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
