//! `pg_catalog` and `information_schema`: what linkwire holds, in the form that PostgreSQL's tools ask for.
//!
//! They are tables like any other, and a tool's query on them runs on the engine. The `.sql` files
//! here declare them. One with a query is a view of the others, and `rows` fills the rest from
//! [`Objects`], which is one statement's picture of the definitions. No source is ever asked.

mod access;
mod activity;
mod comments;
mod constraints;
mod dependencies;
mod functions;
mod lookup;
mod names;
mod objects;
mod routines;
mod rows;
mod scan;
mod sequences;
mod sys;
mod types;

use std::sync::LazyLock;

use crate::error::Result;
use crate::sql::{self, Name, TableDefinition};
pub use functions::{Function, name_of, names_of, numbered, oid_of, oids_of};
pub use lookup::Lookup;
pub use objects::{Objects, relation_oid};
pub use scan::Scan;
pub use sequences::{COLUMNS as SEQUENCE_COLUMNS, Counter, counted_table};

pub const SCHEMAS: [&str; 2] = ["pg_catalog", "information_schema"];

const SCRIPTS: [&str; 4] = [
    include_str!("pg_catalog.sql"),
    include_str!("information_schema.sql"),
    include_str!("empty.sql"),
    include_str!("sys.sql"),
];

static TABLES: LazyLock<Result<Vec<SystemTable>>> = LazyLock::new(|| {
    let definitions = SCRIPTS.into_iter().map(sql::parse_tables).collect::<Result<Vec<_>>>()?;
    Ok(definitions.into_iter().flatten().map(SystemTable::new).collect())
});

pub struct SystemTable {
    pub schema: String,
    pub definition: TableDefinition,
    /// PostgreSQL's own, for those that have a fixed one.
    pub oid: Option<i64>,
    /// How many it takes, if it is a function in FROM.
    pub arguments: Option<usize>,
}

impl SystemTable {
    fn new(definition: TableDefinition) -> Self {
        let option = |wanted: &str| {
            let (_, value) = definition.options.iter().find(|(key, _)| key == wanted)?;
            value.as_ref()?.parse::<u32>().ok()
        };
        let schema = definition.name.schema.as_ref().map_or(SCHEMAS[0].into(), Name::spelling);
        let (oid, arguments) = (option("oid").map(i64::from), option("arguments").map(|count| count as usize));
        Self { schema, definition, oid, arguments }
    }

    pub fn name(&self) -> &str {
        &self.definition.name.name.text
    }

    fn all() -> Result<&'static [Self]> {
        TABLES.as_deref().map_err(Clone::clone)
    }

    /// The table or function of this name. `pg_catalog` is searched whatever the path says.
    pub fn find(schema: Option<&Name>, name: &Name, search_path: &[String]) -> Result<Option<&'static Self>> {
        let is_searched = |own: &str| match schema {
            Some(schema) => schema.matches(own),
            None => own == SCHEMAS[0] || search_path.iter().any(|on_path| on_path == own),
        };
        // SQL Server's old tables, such as `sysobjects`, are in every schema.
        let is_everywhere = |table: &Self| {
            table.schema == "sys" && table.name().starts_with("sys") && schema.is_none_or(|it| it.matches("dbo"))
        };
        Ok(Self::all()?
            .iter()
            .find(|table| name.matches(table.name()) && (is_searched(&table.schema) || is_everywhere(table))))
    }
}
