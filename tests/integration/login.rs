//! Passwords, TLS and startup parameters.

use std::path::Path;

use postgres::config::{ChannelBinding, SslMode};
use postgres::{Client, Config, NoTls};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::rig::{Fails, Linkwire, PASSWORD, Sql, linkwire_command, retry};

/// The SQLSTATE and the message.
#[track_caller]
fn refusal(login: &Config) -> String {
    let error = login.connect(NoTls).err().expect("the login is refused");
    format!("{} {}", error.code().unwrap().code(), error.as_db_error().unwrap().message())
}

fn connect_trusting(linkwire: &Linkwire, certificate: &Path) -> Result<Client, postgres::Error> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certificate).unwrap()).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let tls = MakeRustlsConnect::new(config.with_no_client_auth());
    linkwire.login().ssl_mode(SslMode::Require).channel_binding(ChannelBinding::Require).connect(tls)
}

#[test]
fn an_unknown_user_fails_like_a_wrong_password() {
    let linkwire = Linkwire::start();
    assert_eq!(refusal(linkwire.login().password("wrong")), "28P01 password authentication failed for user \"admin\"");
    assert_eq!(refusal(linkwire.login().user("nobody")), "28P01 password authentication failed for user \"nobody\"");
}

#[test]
fn the_database_is_linkwire_or_postgres() {
    let linkwire = Linkwire::start();
    assert_eq!(linkwire.login().dbname("postgres").connect(NoTls).unwrap().row("SELECT 1"), "1");
    assert_eq!(refusal(linkwire.login().dbname("shop")), "3D000 database \"shop\" does not exist");
}

#[test]
fn startup_options_are_what_reset_goes_back_to() {
    let linkwire = Linkwire::start();
    let options = r"-c search_path=a,\ b --statement-timeout=120000 -cTimeZone=asia/tokyo";
    let mut db = linkwire.login().application_name("report").options(options).connect(NoTls).unwrap();
    db.run("SET TIME ZONE 'UTC'; SET application_name = 'other'; RESET ALL");
    let shown = db.rows("SHOW search_path; SHOW statement_timeout; SHOW TimeZone; SHOW application_name");
    assert_eq!(shown, ["a, b", "2min", "Asia/Tokyo", "report"]);
    assert!(refusal(linkwire.login().options("-c client_encoding=LATIN1")).contains("\"client_encoding\""));
}

#[test]
fn the_self_signed_certificate_lasts_and_binds_the_channel() {
    let mut linkwire = Linkwire::start();
    let first = linkwire.folder().join("first.crt");
    std::fs::copy(linkwire.data_folder().join("server.crt"), &first).unwrap();
    linkwire.restart();
    assert_eq!(connect_trusting(&linkwire, &first).unwrap().row("SELECT 1"), "1");
}

#[test]
fn tls_can_be_required_with_ones_own_certificate() {
    let mut linkwire = Linkwire::stopped();
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    let certificate = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().self_signed(&key).unwrap();
    linkwire.write("own.crt", certificate.pem());
    linkwire.write("own.key", key.serialize_pem());
    linkwire.write("linkwire.toml", "[tls]\nrequired = true\ncertificate = 'own.crt'\nkey = 'own.key'");
    linkwire.restart();
    assert_eq!(connect_trusting(&linkwire, &linkwire.folder().join("own.crt")).unwrap().row("SELECT 1"), "1");
    assert_eq!(refusal(&linkwire.login()), "28000 this server accepts only TLS connections");
}

#[test]
fn a_random_admin_password_is_printed_once() {
    let mut linkwire = Linkwire::stopped();
    for _ in 0..2 {
        let mut command = linkwire_command(linkwire.folder());
        command.arg("serve").env_remove("LINKWIRE_ADMIN_PASSWORD");
        linkwire.launch(command);
    }
    let log = linkwire.log();
    let printed: Vec<&str> =
        log.lines().filter_map(|line| line.strip_prefix("The password of user \"admin\" is ")).collect();
    assert_eq!(printed.len(), 1);
    assert!(linkwire.login().password(printed[0]).connect(NoTls).is_ok());
}

#[test]
fn connections_past_the_limit_are_refused() {
    let linkwire = Linkwire::with_config("limits.connections = 1");
    let first = linkwire.connect();
    assert!(refusal(&linkwire.login()).starts_with("53300"));
    drop(first);
    retry(|| linkwire.login().connect(NoTls));
}

#[test]
fn users_are_created_changed_and_dropped() {
    let mut linkwire = Linkwire::start();
    linkwire.connect().run("CREATE USER ann PASSWORD 'fïrst secret'");
    linkwire.restart();
    let (mut admin, mut login) = (linkwire.connect(), linkwire.login());
    let mut ann = login.user("ann").password("fïrst secret").connect(NoTls).unwrap();
    ann.run(&format!("ALTER USER ann PASSWORD '{}'", postgres_protocol::password::scram_sha_256(b"second")));
    assert!(refusal(&login).starts_with("28P01"));
    assert!(login.password("second").connect(NoTls).is_ok());

    admin.fails("CREATE USER ann", "42710", "already exists");
    admin.fails("DROP USER admin", "55006", "current user");
    admin.fails("ALTER USER admin NOSUPERUSER", "55006", "no admin");
    admin.run("DROP USER ann");
    ann.fails("SELECT 1", "28000", "no longer exists");
    assert!(!linkwire.log().contains("secret") && !linkwire.log().contains(PASSWORD));
}
