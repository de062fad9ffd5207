//! What the rest of linkwire asks of a source and learns from it: plain data, without connections or secrets.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::SchemaRef;

use crate::sql::Name;
use crate::types::{Column, SqlType, Value, arrow_schema};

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
    /// The hidden ones come last.
    pub columns: Vec<RemoteColumn>,
    /// The primary key, as positions in `columns`. Empty if the table has none.
    pub primary_key: Vec<usize>,
    /// The row count from the source's statistics, if it has any for this table.
    pub rows: Option<u64>,
    /// SQL that must follow the table's name or alias wherever it is read.
    pub hint: &'static str,
    /// Whether its rows include those of tables that inherit from it.
    pub has_children: bool,
}

impl RemoteTable {
    pub fn new(path: Vec<String>, columns: Vec<RemoteColumn>, primary_key: Vec<usize>, rows: Option<u64>) -> Self {
        let mut numbered: Vec<_> = columns.into_iter().enumerate().collect();
        numbered.sort_by_key(|(_, column)| column.listing == Listing::Hidden);
        let moved = |old: &usize| numbered.iter().position(|(number, _)| number == old);
        let primary_key: Vec<usize> = primary_key.iter().filter_map(moved).collect();
        let mut columns: Vec<RemoteColumn> = numbered.into_iter().map(|(_, column)| column).collect();
        if let Some(first) = primary_key.first() {
            columns[*first].is_indexed = true;
        }
        Self { database: None, path, columns, primary_key, rows, hint: "", has_children: false }
    }

    /// Its database, unless that is the URL's, and its schema and name.
    pub(super) fn place(&self) -> (Option<&str>, super::driver::Listed) {
        let mut path = self.path.iter().rev();
        let [name, schema] = [path.next(), path.next()].map(|part| part.cloned().unwrap_or_default());
        (self.database.as_ref().or(path.next()).map(String::as_str), [schema, name, String::new()].into())
    }

    /// The columns that `*` stands for.
    pub fn visible(&self) -> &[RemoteColumn] {
        &self.columns[..self.columns.partition_point(|column| column.listing != Listing::Hidden)]
    }
}

/// Where a column is meant although it is not named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Listing {
    Always,
    /// In `*`, but not in an `INSERT` without a list of columns.
    SelectOnly,
    Hidden,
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
    pub listing: Listing,
    /// Whether the login reads other values than the source compares.
    pub is_masked: bool,
    /// Whether the column can hold values that are not of its type, as most of SQLite's can.
    pub is_loose: bool,
    /// Whether it is known to lead an index: the primary key, or any if the column is loose.
    pub is_indexed: bool,
    /// The schema of the type's operators, if that is not in the search path.
    pub operator_schema: Option<String>,
    /// The database whose counter fills a rowversion, if that is known.
    pub counted_in: Option<String>,
}

impl RemoteColumn {
    /// A column of which only the type is known.
    pub fn new(ty: SqlType, base: String) -> Self {
        Self {
            name: String::new(),
            ty,
            native: base.clone(),
            base,
            collation: None,
            charset: None,
            nullable: true,
            listing: Listing::Always,
            is_masked: false,
            is_loose: false,
            is_indexed: false,
            operator_schema: None,
            counted_in: None,
        }
    }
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
    /// The source's name for the type that each argument's place has. It may be shorter than `arguments`.
    pub places: Vec<String>,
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
    pub columns: ResultColumns,
    /// Whether the statement holds an `OPENQUERY` text, which must see the session as the source sets it up.
    pub passthrough: bool,
    /// Whether the statement is sent repeatedly from the plan cache, without its tables being confirmed first.
    pub repeated: bool,
    /// Whether it is an `INSERT`, `UPDATE` or `DELETE` that linkwire wrote.
    pub writes: bool,
}

impl RemoteStatement {
    /// A statement of linkwire's own, of whose result only the rows are counted.
    pub fn new(text: String, parameters: Vec<Value>) -> Self {
        Self {
            database: None,
            text,
            parameters,
            bulk: false,
            columns: ResultColumns::default(),
            passthrough: false,
            repeated: false,
            writes: false,
        }
    }
}

/// A statement's columns, which its copies share.
#[derive(Clone, Debug, Default)]
pub struct ResultColumns(Arc<(Vec<Column>, OnceLock<SchemaRef>)>);

impl ResultColumns {
    pub fn schema(&self) -> SchemaRef {
        self.0.1.get_or_init(|| arrow_schema(self)).clone()
    }
}

impl std::ops::Deref for ResultColumns {
    type Target = [Column];

    fn deref(&self) -> &[Column] {
        &self.0.0
    }
}

impl PartialEq for ResultColumns {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.0 == other.0.0
    }
}

impl Eq for ResultColumns {}

impl std::hash::Hash for ResultColumns {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.0.hash(state);
    }
}

impl From<Vec<Column>> for ResultColumns {
    fn from(columns: Vec<Column>) -> Self {
        Self(Arc::new((columns, OnceLock::new())))
    }
}

impl FromIterator<Column> for ResultColumns {
    fn from_iter<I: IntoIterator<Item = Column>>(columns: I) -> Self {
        Vec::from_iter(columns).into()
    }
}
