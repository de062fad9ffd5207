//! Linked servers: what is read from each kind of source, and how its connections are kept.

mod connections;
mod facts;
mod harm;
mod model;
mod names;
mod openquery;
mod scripted;
mod snapshots;
mod sqlite;
mod sqlserver;
mod stand_in;
mod strings;
mod tls;
mod types;

use postgres::Client;

use crate::rig::{Kind, Linkwire, Source, Sql};

/// A linkwire with the source linked as `s`, and a connection to it.
fn linked(source: &Source) -> (Linkwire, Client) {
    linked_by(&source.link("s"))
}

fn linked_by(statement: &str) -> (Linkwire, Client) {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run(statement);
    db.run("SET TimeZone = 'UTC'");
    (linkwire, db)
}

/// A `CREATE SERVER` with more options.
fn with_options(statement: &str, options: &str) -> String {
    format!("{}, {options})", statement.strip_suffix(')').unwrap())
}

/// The sources that are reached over a network.
fn servers() -> Vec<Source> {
    [Source::postgres(), Source::mysql()].into_iter().chain(Source::sqlserver()).collect()
}

/// A query of all that an `OPENQUERY` text gives.
fn openquery(text: &str) -> String {
    openquery_with(text, "")
}

fn openquery_with(text: &str, arguments: &str) -> String {
    let comma = if arguments.is_empty() { "" } else { ", " };
    format!("SELECT * FROM OPENQUERY(s, '{}'{comma}{arguments})", text.replace('\'', "''"))
}

/// A query at the source that gives the integers from 1 to `10^digits` as `n`.
fn numbers(digits: u32) -> String {
    let ten = (0..10).map(|digit| format!("SELECT {digit} AS d")).collect::<Vec<_>>().join(" UNION ALL ");
    let terms: Vec<_> = (0..digits).map(|at| format!("t{at}.d * {}", 10_i64.pow(at))).collect();
    let tables: Vec<_> = (0..digits).map(|at| format!("({ten}) t{at}")).collect();
    format!("SELECT 1 + {} AS n FROM {}", terms.join(" + "), tables.join(" CROSS JOIN "))
}

/// A query with the one column `n`, which runs for far longer than any test and says nothing meanwhile.
fn endless(source: &Source) -> String {
    match source.kind {
        Kind::Postgres => "SELECT 1 AS n FROM pg_sleep(600)".into(),
        Kind::Mysql => "SELECT SLEEP(600) AS n".into(),
        Kind::SqlServer if source.is_babelfish() => "SELECT 1 AS n FROM pg_catalog.pg_sleep(600)".into(),
        Kind::SqlServer => "WAITFOR DELAY '00:10'; SELECT 1 AS n".into(),
        Kind::Sqlite => {
            format!("SELECT max(a.n % 7 + b.n % 7) AS n FROM ({0}) a CROSS JOIN ({0}) b", numbers(7))
        }
    }
}
