//! TDS without a database: pysqlbridge serves a CSV file over TLS, as SQL Server would a table.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use super::tls::stranger;
use crate::rig::{Fails, Linkwire, PASSWORD, Sql, retry};

/// Runs pysqlbridge's own command line, with a certificate of the test's in place of one made on the fly.
const PROGRAM: &str = "from pysqlbridge import certificate, server
server.self_signed = lambda: certificate.load('cert.pem', 'key.pem')
server.main()";

struct StandIn {
    port: u16,
    process: Child,
}

impl StandIn {
    fn start(beside: &Linkwire) -> Self {
        let python = std::env::var_os("LINKWIRE_TEST_PYTHON")
            .expect("LINKWIRE_TEST_PYTHON must name a python that has pysqlbridge 2.1.3: run scripts/test");
        let made = rcgen::generate_simple_self_signed(["localhost", "*.db.test"].map(String::from)).unwrap();
        beside.write("cert.pem", made.cert.pem());
        beside.write("key.pem", made.signing_key.serialize_pem());
        beside.write("people.csv", "id,name\n1,Zoë\n2,東京\n3,\n");
        let config = serde_json::json!({
            "tables": [{ "name": "people", "csv": "people.csv" }],
            "logins": [{ "user": "rig", "password": PASSWORD }],
        });
        beside.write("bridge.json", config.to_string());
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new(python);
        command.args(["-c", PROGRAM, "--config", "bridge.json", "--host", "127.0.0.1", "--port", &port.to_string()]);
        command.current_dir(beside.folder()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut stand_in = Self { port, process: command.spawn().expect("LINKWIRE_TEST_PYTHON can be run") };
        retry(|| {
            assert!(stand_in.process.try_wait().unwrap().is_none(), "pysqlbridge did not start: run scripts/test");
            TcpStream::connect(("127.0.0.1", port))
        });
        stand_in
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[test]
fn each_form_of_address_logs_in_over_tls_and_reads_a_table() {
    let linkwire = Linkwire::start();
    let (stand_in, mut db) = (StandIn::start(&linkwire), linkwire.connect());
    let (port, stranger) = (stand_in.port, stranger(&linkwire));
    let url = |host: &str, parameters: &str| format!("sqlserver://rig:{PASSWORD}@{host}:{port}?{parameters}");
    let own = "trustServerCertificateCA=cert.pem";
    let cases = [
        (url("127.0.0.1", ""), None),
        (url("localhost", &format!("encrypt=true&{own}")), None),
        (url("127.0.0.1", &format!("{own}&hostNameInCertificate=localhost")), None),
        (
            format!("Server=127.0.0.1,{port};User ID=rig;Password={PASSWORD};Encrypt=True;TrustServerCertificate=True"),
            None,
        ),
        (format!("jdbc:sqlserver://localhost:{port};user=rig;password={PASSWORD};encrypt=true;{own}"), None),
        (url("127.0.0.1", &format!("{own}&hostNameInCertificate=*.db.test")), None),
        (url("127.0.0.1", "encrypt=true&serverCertificate=cert.pem"), None),
        (url("localhost", &format!("serverCertificate={stranger}")), Some("certificate")),
        (url("127.0.0.1", &format!("{own}&hostNameInCertificate=*.other.test")), Some("not valid for name")),
        (url("127.0.0.1", own), Some("not valid for name")),
        (url("localhost", "encrypt=true"), Some("certificate")),
        (url("localhost", &format!("trustServerCertificateCA={stranger}")), Some("certificate")),
        (url("127.0.0.1", "password=wrong"), Some("Login failed")),
    ];
    for (address, refusal) in cases {
        db.run(&format!("CREATE SERVER s FOREIGN DATA WRAPPER sqlserver OPTIONS (url '{address}')"));
        let query = "SELECT * FROM s..dbo.People WHERE id > 1 ORDER BY id";
        match refusal {
            None => assert_eq!(db.rows(query), ["2|東京", "3|NULL"], "{address}"),
            Some(words) => drop(db.fails(query, "08001", words)),
        }
        db.run("DROP SERVER s");
    }
}
