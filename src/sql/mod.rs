//! The grammar: PostgreSQL's, the T-SQL forms that do not clash with it, and linkwire's statements.
//!
//! Text is cut into tokens once. Queries go to sqlparser, and every other statement is read from
//! the same tokens here, so nothing is ever matched against the text itself.

mod name;
mod statement;

pub use name::{Name, QualifiedName, Quoting};
pub use statement::{Options, Query, Statement, TransactionModes};

use crate::error::Result;

/// The statements of a message or a script. They end at `;` or at a line that holds only `GO`.
pub fn parse(text: &str) -> Result<Vec<Statement>> { todo!() }

/// Text that must be one query, such as a view's.
pub fn parse_query(text: &str) -> Result<Query> { todo!() }

/// Names with commas between them, as in `search_path` and `primary_key`.
pub fn parse_names(text: &str) -> Result<Vec<Name>> { todo!() }
