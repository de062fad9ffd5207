//! What the rest of linkwire asks of a source and learns from it: plain data, without connections or secrets.

use std::ops::Range;

use crate::sql::Name;
use crate::types::{Column, SqlType, Value};

pub struct Status {
    pub wrapper: &'static str,
    /// Host, port and database, or a file's path.
    pub address: String,
    pub writable: bool,
    pub max_connections: usize,
    pub open_connections: usize,
    pub idle_connections: usize,
}

impl Status {
    pub fn in_use(&self) -> usize {
        self.open_connections - self.idle_connections
    }
}

pub struct Clock {
    /// Microseconds since 1970.
    pub utc: i64,
    /// The wall-clock time that the source's own writers see.
    pub local: i64,
    /// SQL Server's `MIN_ACTIVE_ROWVERSION()`, where it has one.
    pub min_active_rowversion: Option<u64>,
}

/// What a statement did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effect {
    /// How many rows the statement matched or inserted.
    pub rows: u64,
    /// Whether the statement also returned a result, which was discarded.
    pub had_result: bool,
}

/// A table or a view, among all those of a database.
pub struct Entry {
    pub path: TablePath,
    pub is_view: bool,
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
    /// The parts that name the table in remote SQL, in the source's spelling and not yet quoted.
    pub path: Vec<String>,
    pub columns: Vec<RemoteColumn>,
    /// The primary key, as positions in `columns`. Empty if the table has none.
    pub primary_key: Vec<usize>,
    /// The row count from the source's statistics, if it has any for this table.
    pub rows: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RemoteColumn {
    pub name: String,
    pub ty: SqlType,
    /// The source's type in full and in lower case: `nvarchar(40)`, `datetime2(7)`, `int unsigned`.
    pub native: String,
    /// The type's name alone, with aliases and domains resolved: `nvarchar`, `datetime2`, `int`.
    pub base: String,
    /// The source's name for the column's collation, if known.
    pub collation: Option<String>,
    /// MySQL's character set, if known, or PostgreSQL's if that is not UTF-8.
    pub charset: Option<String>,
    pub nullable: bool,
}

/// An `OPENQUERY` text and what the source says of it.
#[derive(Debug, PartialEq, Eq)]
pub struct Passthrough {
    /// The text without its trailing `;`. It may end in a line comment.
    pub text: String,
    /// Where each `?` is in `text`.
    pub markers: Vec<Range<usize>>,
    /// The type of each argument: as given, else as the source infers it, else text.
    pub arguments: Vec<SqlType>,
    pub columns: Vec<RemoteColumn>,
    /// Why the text cannot be a derived table with the same rows in the same order, if it cannot.
    pub unwrappable: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RemoteStatement {
    /// See [`RemoteTable::database`].
    pub database: Option<String>,
    /// The SQL, with one [`Dialect::marker`] for each parameter, in order.
    pub text: String,
    pub parameters: Vec<Value>,
    /// Whether this is a bulk read: all of a possibly large result is wanted, so throughput matters and not the time to
    /// the first row.
    pub bulk: bool,
    /// What to decode each result column into. If empty, the batches hold only row counts.
    pub columns: Vec<Column>,
    /// Whether the statement holds an `OPENQUERY` text, which must see the session as the source sets it up.
    pub passthrough: bool,
    /// Whether the statement is sent repeatedly from the plan cache, without its tables being confirmed first.
    pub repeated: bool,
}
