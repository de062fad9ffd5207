//! `linkwire demo`: a server with two SQLite sources that keep changing, and one cached table.
//!
//! Everything lives in a temporary folder that goes when the demo ends, so each run starts afresh.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;

use super::config::{Config, LogFormat};
use super::script::Script;
use super::serve::{ADMIN, PASSWORD_VARIABLE, Server};
use super::signals::Stop;
use super::start_log;
use crate::catalog::ServerDefinition;
use crate::error;
use crate::error::{Error, Result};
use crate::session::DATABASE;

const SOURCES: [&str; 2] = ["shop", "depot"];

const STATUS_PAGE: &str = "127.0.0.1:7480";

const CACHE: &str = "CREATE CACHED TABLE orders WITH (incremental_key = 'updated_at', refresh = '1s')
  AS SELECT * FROM shop...orders";

const QUERIES: &str = "\
-- The cached table follows its source. Type \\watch 1 after this one to see it change.
SELECT status, count(*), sum(total), max(updated_at) FROM orders GROUP BY status ORDER BY status;

-- A four-part name reads the source itself. Put EXPLAIN first to see what is sent there.
SELECT TOP 5 id, status, total FROM shop.main..orders WHERE total > 100 ORDER BY id DESC;

-- One join across the cache and both sources.
SELECT c.country, s.carrier, sum(o.total) AS shipped
FROM orders o JOIN shop...customers c ON c.id = o.customer_id JOIN depot...shipments s ON s.order_id = o.id
GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 5;

-- SQL in the source's own dialect, with a bound parameter.
SELECT * FROM OPENQUERY(depot, 'SELECT order_id, shipped_at FROM shipments WHERE carrier = ?', 'Rail') LIMIT 3;

-- What each load did.
SELECT sno, load_type, status, insert_count, update_count FROM linkwire.control_table ORDER BY sno DESC LIMIT 5;
";

pub async fn run(listen: String, http: Option<String>) -> Result<()> {
    // A line for each load would scroll the instructions away.
    start_log(LogFormat::Text, "error,linkwire=warn,linkwire::cli=info");
    let stop = Stop::watch()?;
    let usual = || if std::net::TcpListener::bind(STATUS_PAGE).is_ok() { STATUS_PAGE } else { "127.0.0.1:0" }.into();
    let http = Some(http.unwrap_or_else(usual));
    let folder = tempfile::Builder::new().prefix("linkwire-demo-").tempdir()?;
    let sources = create_sources(folder.path()).map_err(source_failed)?;
    let servers = SOURCES.map(|name| ServerDefinition {
        name: name.into(),
        wrapper: "sqlite".into(),
        url: file(folder.path(), name).into(),
        options: Default::default(),
        configured: true,
    });
    let data_dir = folder.path().join("data");
    let server =
        Server::open(&Config { listen: vec![listen], http, data_dir, servers: servers.into(), ..Config::default() })
            .await?;
    let (addresses, page, password) = (server.addresses(), server.http_address(), server.ensure_admin().await?);
    let welcome = || {
        addresses.into_iter().zip(page).for_each(|(address, page)| print_welcome(address, page, password.as_deref()))
    };
    tokio::select! {
        result = server.run(vec![Script::parse("the demo".into(), CACHE)?], welcome, &stop) => result,
        error = keep_changing(sources) => Err(error),
    }
}

fn file(folder: &Path, source: &str) -> String {
    folder.join(source).with_extension("db").display().to_string()
}

fn create_sources(folder: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_in_memory()?;
    for name in SOURCES {
        connection.execute("ATTACH ? AS ?", [&file(folder, name), name])?;
    }
    connection.execute_batch(include_str!("sources.sql"))?;
    Ok(connection)
}

async fn keep_changing(sources: Connection) -> Error {
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        if let Err(why) = sources.execute_batch(include_str!("changes.sql")) {
            return source_failed(why);
        }
    }
}

fn source_failed(why: rusqlite::Error) -> Error {
    error!(IO_ERROR, "cannot write the demo's sources: {why}")
}

fn print_welcome(address: SocketAddr, page: SocketAddr, password: Option<&str>) {
    let psql = match password {
        Some(password) => format!("psql postgresql://{ADMIN}:{password}@{address}/{DATABASE}"),
        None => format!("PGPASSWORD=\"${PASSWORD_VARIABLE}\" psql postgresql://{ADMIN}@{address}/{DATABASE}"),
    };
    println!(
        "\nTwo SQLite files are linked as \"shop\" and \"depot\", and their orders and shipments keep changing.\n\
         One table is cached:\n\n{CACHE};\n\nThe status page is at http://{page}/, for \"{ADMIN}\" with the same password as here.\n\
         Connect from another terminal:\n\n  {psql}\n\nand try these:\n\n\
         {QUERIES}\nCtrl-C stops the demo and removes its files."
    );
}
