//! The real psql, JDBC driver and ODBC driver. Each must print for a cached table what it prints for PostgreSQL's own.

mod tools;

use std::io::Write;
use std::process::{Command, Stdio};

use crate::rig::{Linkwire, PASSWORD, Source, Sql};

const TABLE: &str = "CREATE TABLE orders (
        id int PRIMARY KEY, customer varchar(20) NOT NULL, total numeric(10,2), placed timestamp, paid boolean);
    INSERT INTO orders SELECT n, 'Zoë ' || n, n * 1.25, TIMESTAMP '2024-01-08 10:00:00.5' + n * INTERVAL '1 day',
        nullif(n % 3, 2) = 0 FROM generate_series(1, 9) AS g(n)";

#[derive(Clone, Copy)]
struct Login<'a> {
    port: u16,
    user: &'a str,
    database: &'a str,
}

/// Runs a client on linkwire and on PostgreSQL. It must print the same, with all of `expected` in it.
#[track_caller]
fn compare(client: impl Fn(Login) -> Command, input: &str, expected: &[&str]) {
    let (linkwire, oracle) = (Linkwire::start(), Source::oracle());
    oracle.run(TABLE);
    linkwire.connect().run(&format!("{}; CREATE CACHED TABLE orders AS SELECT * FROM pg...orders", oracle.link("pg")));
    let port = url::Url::parse(&oracle.url).unwrap().port().unwrap();
    let logins = [
        Login { port: linkwire.port, user: "admin", database: "linkwire" },
        Login { port, user: "rig", database: &oracle.database },
    ];
    let oids = [linkwire.connect(), oracle.client()].map(|mut db| db.row("SELECT 'orders'::regclass::oid"));
    let [ours, theirs] = [0, 1].map(|side| {
        printed(client(logins[side]), input).replace(logins[side].database, "<database>").replace(&oids[side], "<oid>")
    });
    assert!(ours == theirs, "linkwire:\n{ours}\nPostgreSQL:\n{theirs}");
    assert!(expected.iter().all(|words| ours.contains(words)), "expected {expected:?} in:\n{ours}");
}

fn printed(mut command: Command, input: &str) -> String {
    let program = command.get_program().to_owned();
    command.env("LC_ALL", "C.UTF-8").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap_or_else(|why| panic!("cannot run {program:?} ({why}): run scripts/test"));
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{program:?} failed. If a driver is missing, run scripts/test.\n{text}");
    text
}

#[test]
fn psql() {
    let client = |Login { port, user, database }: Login| {
        let mut command = Command::new("psql");
        command.args(["-X", &format!("postgresql://{user}:{PASSWORD}@127.0.0.1:{port}/{database}?sslmode=require")]);
        command
    };
    let expected = ["\"orders_pkey\" PRIMARY KEY", "numeric(10,2)", "9,Zoë 9,11.25", "ERROR:  42703", "still here"];
    compare(client, include_str!("session.psql"), &expected);
}

#[test]
fn jdbc() {
    let jar = std::env::var("LINKWIRE_TEST_JDBC_JAR").unwrap_or_else(|_| "/usr/share/java/postgresql.jar".into());
    let client = |Login { port, user, database }: Login| {
        let mut command = Command::new("java");
        command.args(["-cp", &jar, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/integration/clients/Session.java")]);
        command.args([&format!("jdbc:postgresql://127.0.0.1:{port}/{database}"), user, PASSWORD]);
        command
    };
    compare(client, "", &["total|numeric|10|2|YES", "id|orders_pkey", "8|Zoë 8|10.00", "42703", "57014", "9,Zoë 9"]);
}

#[test]
fn odbc() {
    let input = "help orders\nSELECT * FROM orders ORDER BY id\n\
        SELECT {fn UCASE(customer)} AS loud FROM orders WHERE placed > {ts '2024-01-16 00:00:00'} ORDER BY id\n";
    for options in ["", "UseDeclareFetch=1;Fetch=2"] {
        let client = |Login { port, user, database }: Login| {
            let place = format!("Server=127.0.0.1;Port={port};Database={database};Uid={user};Pwd={PASSWORD}");
            let mut command = Command::new("isql");
            command.args(["-v", "-b", "-c", "-d|", "-k", &format!("Driver={{PostgreSQL ANSI}};{place};{options}")]);
            command
        };
        compare(client, input, &["orders|customer|12|varchar|20", "9|Zoë 9|11.25", "ZOË 8"]);
    }
}
