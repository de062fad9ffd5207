//! Linked servers: four kinds of database behind one trait, each with a pool and cached metadata.

pub mod dialect;
mod mysql;
mod postgres;
mod sqlite;
mod sqlserver;

use std::ops::Range;
use std::sync::Arc;

use crate::catalog::ServerDefinition;
use crate::error::Result;
use crate::sql::Name;
use crate::types::{Batches, Column, SqlType, Value};
use dialect::Dialect;

/// The linked servers in force, from the catalog and from the config file.
#[derive(Default)]
pub struct Servers {}

impl Servers {
    /// Adds a server, or replaces the one of its name.
    pub fn put(&self, server: Arc<Server>) { todo!() }

    pub fn remove(&self, name: &str) { todo!() }

    pub fn find(&self, name: &Name) -> Result<Option<Arc<Server>>> { todo!() }

    /// As `find`, but a missing server is an error that suggests a near name.
    pub fn get(&self, name: &Name) -> Result<Arc<Server>> { todo!() }

    pub fn all(&self) -> Vec<Arc<Server>> { todo!() }
}

/// Every error from here names the server, and none shows its password. `Debug` shows the name.
#[derive(Debug)]
pub struct Server {}

impl Server {
    /// Checks the wrapper, the URL and the options. It does not connect.
    pub fn new(definition: &ServerDefinition) -> Result<Arc<Self>> { todo!() }

    pub fn name(&self) -> &str { todo!() }

    /// What `linkwire.servers` shows.
    pub fn status(&self) -> Status { todo!() }

    pub fn dialect(&self) -> &'static dyn Dialect { todo!() }

    /// Connects, and returns the product's name and version.
    pub async fn check(&self) -> Result<String> { todo!() }

    /// A table or view as it is now. What is cached is used only if the source says it still holds.
    pub async fn table(&self, path: &TablePath) -> Result<Arc<RemoteTable>> { todo!() }

    /// The shape of an `OPENQUERY` text, from a prepare that executes nothing. There is one
    /// argument type for each `?`, which may be `Unknown`.
    pub async fn passthrough(&self, text: &str, arguments: &[SqlType]) -> Result<Arc<Passthrough>> { todo!() }

    /// Nothing is sent until the stream is polled, and dropping it stops the source. A failure in
    /// mid-result is an error, never a short result.
    pub fn query(self: &Arc<Self>, statement: RemoteStatement) -> Batches { todo!() }

    /// How many rows the source's planner expects of a statement, which is not run.
    pub async fn estimate(&self, statement: &RemoteStatement) -> Option<u64> { todo!() }

    /// The source's clocks, for capping a watermark.
    pub async fn clock(&self, database: Option<&str>) -> Result<Clock> { todo!() }
}

pub struct Status {
    pub wrapper: &'static str,
    /// Host, port and database, or a file's path.
    pub address: String,
    pub writable: bool,
    pub max_connections: usize,
    pub open_connections: usize,
    pub idle_connections: usize,
}

pub struct Clock {
    /// Microseconds since 1970.
    pub utc: i64,
    /// The wall-clock time that the source's own writers see.
    pub local: i64,
    /// SQL Server's `MIN_ACTIVE_ROWVERSION()`, where it has one.
    pub min_active_rowversion: Option<u64>,
}

/// The last three parts of a four-part name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TablePath {
    pub database: Option<Name>,
    pub schema: Option<Name>,
    pub table: Name,
}

#[derive(Debug, PartialEq, Eq)]
pub struct RemoteTable {
    /// The database that a connection must be in, at sources that cannot reach across databases.
    pub database: Option<String>,
    /// The parts that name it in remote SQL, in the source's spelling and not yet quoted.
    pub path: Vec<String>,
    pub columns: Vec<RemoteColumn>,
    /// Positions in `columns`. Empty if it has none.
    pub primary_key: Vec<usize>,
    /// From the source's statistics, if it has any for this table.
    pub rows: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RemoteColumn {
    pub name: String,
    pub ty: SqlType,
    /// The source's type in full and in lower case: `nvarchar(40)`, `datetime2(7)`, `int unsigned`.
    pub native: String,
    /// Its name alone, with aliases and domains resolved: `nvarchar`, `datetime2`, `int`.
    pub base: String,
    /// The source's name for it, if known.
    pub collation: Option<String>,
    /// MySQL's character set, if known.
    pub charset: Option<String>,
    pub nullable: bool,
}

/// An `OPENQUERY` text and what the source says of it.
#[derive(Debug, PartialEq, Eq)]
pub struct Passthrough {
    /// Without its closing `;`. It may end in a line comment.
    pub text: String,
    /// Where each `?` is in `text`.
    pub markers: Vec<Range<usize>>,
    /// The type of each argument: as given, else as the source infers it, else text.
    pub arguments: Vec<SqlType>,
    pub columns: Vec<RemoteColumn>,
    /// Why it cannot stand in a FROM clause with the same rows in the same order, if it cannot.
    pub unwrappable: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RemoteStatement {
    /// See [`RemoteTable::database`].
    pub database: Option<String>,
    /// With one [`Dialect::marker`] for each parameter, in order.
    pub text: String,
    pub parameters: Vec<Value>,
    /// What to decode each result column into. If empty, the batches hold only row counts.
    pub columns: Vec<Column>,
    /// Whether it holds an `OPENQUERY` text, which must see the session as the source sets it up.
    pub passthrough: bool,
}
