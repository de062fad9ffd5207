//! The grammar: PostgreSQL's, the T-SQL forms that do not clash with it, and linkwire's statements.
//!
//! Text is cut into tokens once. Queries go to sqlparser, and every other statement is read from
//! the same tokens here, so nothing is ever matched against the text itself.

mod access;
mod alter_table;
mod commands;
mod copy;
mod cursors;
mod data_type;
mod definitions;
mod grammar;
mod layout;
mod limits;
mod name;
mod outline;
mod reader;
mod statement;
mod table_definition;
mod tokens;

pub use access::{Access, Attributes, Privilege, Role, Target, Verb};
pub use alter_table::TableChange;
pub use copy::{CopyTo, Forced};
pub use cursors::{Declaration, Direction};
pub use data_type::{fraction_digits, sql_type};
pub use layout::{
    Distribution, IndexDefinition, IndexKey, IndexRole, Partitioning, parse_distribution, parse_partitioning,
};
pub use name::{Name, QualifiedName, Quoting};
pub use outline::Outline;
pub use statement::{Expressions, Import, Options, Query, Statement, TransactionModes};
pub use table_definition::{TableDefinition, parse_tables};

use crate::error::Result;
use crate::types::SqlType;
use reader::Reader;

/// The statements of a message or a script. They end at `;` or at a line that holds only `GO`.
pub fn parse(text: &str) -> Result<Vec<Statement>> {
    Reader::read(text, &[], |reader| {
        let mut statements = Vec::new();
        while reader.next_statement() {
            statements.push(reader.placing_errors(Reader::statement)?);
            reader.end_of_statement()?;
        }
        Ok(statements)
    })
}

/// Text that must be one query, such as a view's.
pub fn parse_query(text: &str) -> Result<Query> {
    Reader::read(text, &[], |reader| reader.query())
}

/// Names with commas between them, as in `search_path` and `primary_key`.
pub fn parse_names(text: &str) -> Result<Vec<Name>> {
    Reader::read(text, &[], |reader| if reader.at_end() { Ok(Vec::new()) } else { reader.list(Reader::name) })
}

/// `name` or `schema.name`, given as a string.
pub fn parse_qualified_name(text: &str) -> Result<QualifiedName> {
    Reader::read(text, &[], |reader| reader.qualified_name())
}

/// A type's name, given as a string.
pub fn parse_type(text: &str) -> Result<SqlType> {
    Reader::read(text, &[], |reader| reader.data_type())
}
