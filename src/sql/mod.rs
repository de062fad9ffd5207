//! The grammar: PostgreSQL's, T-SQL's, and linkwire's statements. Each dialect has the other's forms that do not clash
//! with its own, and every query and expression records the dialect that it was read in.
//!
//! Text is cut into tokens once. Queries go to sqlparser, and every other statement is read from
//! the same tokens here, so nothing is ever matched against the text itself.

mod access;
mod alter_table;
mod batch;
mod commands;
mod comment;
mod constraints;
mod copy;
mod create_table;
mod cursors;
mod data_type;
mod database;
mod ddl;
mod definitions;
pub mod dml;
mod explain;
mod functions;
mod grammar;
mod hints;
mod layout;
mod limits;
mod lock;
mod message;
mod name;
mod objects;
mod parameterize;
mod procedures;
mod reader;
mod references;
mod respell;
pub mod script;
mod script_cursors;
mod select_into;
mod sequence;
mod statement;
mod table_definition;
mod tokens;
mod tsql_tokens;
mod visit;

pub use access::{Access, Attributes, Privilege, Role, Target, Verb};
pub use alter_table::{Switch, TableChange};
pub use comment::Commented;
pub use constraints::{Check, Deferral, ForeignKey, Formula, NewForeignKey, OnChange};
pub use copy::{CopyFrom, CopyTo, Export, FileKind, Forced};
pub use create_table::{COUNTING, Capacity, ColumnRule, Identity, NewTable, OnCommit, TableShape};
pub use cursors::{CursorCommand, Declaration, Direction};
pub use data_type::{cast_type, fraction_digits, sql_type};
pub use ddl::{Ddl, Dropped, Import, Kind, NewView, Renamed};
pub use dml::Dml;
pub use explain::ExplainOptions;
pub use hints::QueryHints;
pub use layout::{
    Distribution, IndexDefinition, IndexFilter, IndexKey, IndexRole, Partitioning, parse_distribution,
    parse_partitioning,
};
pub use lock::{Hints, LockMode, OnLocked, RowLockMode};
pub use message::{Mode, Piece, parse, pieces, problems};
pub use name::{Name, QualifiedName, Quoting, name_parts, quoted, string_literal};
pub use objects::{NewObject, Part, Property};
pub use parameterize::{AutoParameterizer, Parameterized};
pub use procedures::remote_call;
pub use references::{names_in, table_references};
pub use respell::{DISTINCT_SETS, EXCLUDE, JSON_RECORD_FUNCTIONS};
pub use script::{Procedure, Script};
pub use select_into::TAKE_A_DATE_PART;
pub use sequence::Sequence;
pub use statement::{
    CapturedRows, Expressions, Load, Options, Query, RemoteCall, RemoteProcedure, SessionCommand, Setting, Statement,
    TransactionControl, TransactionModes, Write,
};
pub use table_definition::{TableDefinition, parse_tables};
pub use tokens::without_strings;

use crate::error::Result;
use crate::types::{Declared, Dialect, SqlType};
use batch::Compiler;
use reader::Reader;

/// The field that `(row).*` is read as. No name that a client sends can hold a NUL.
pub const ALL_FIELDS: &str = "\0*";

/// Dynamic SQL, which has these variables without declaring them.
pub fn parse_script(text: &str, variables: Vec<String>) -> Result<Script> {
    let mut compiler = Compiler::with_variables(variables);
    Reader::read_in(Dialect::Tsql, text, |reader| reader.batch(&mut compiler)).map(|()| compiler.script)
}

/// What the catalog keeps of a procedure.
pub fn parse_procedure(text: &str) -> Result<Procedure> {
    Reader::read_in(Dialect::Tsql, text, |reader| reader.procedure())
}

/// What the catalog keeps of a procedure or a function, without the name that it starts with.
pub fn after_name(text: &str) -> Result<&str> {
    let length = Reader::read_in(Dialect::Tsql, text, |reader| {
        let length = reader.spanned(Reader::qualified_name)?.1.len();
        reader.skip_rest();
        Ok(length)
    });
    Ok(&text[length?..])
}

/// All that follows a column's name in `CREATE TABLE`.
pub fn parse_column(text: &str, dialect: Dialect) -> Result<Option<(crate::types::Column, ColumnRule)>> {
    let mut table = NewTable::named(QualifiedName::bare(Name::exact("t")), false);
    Reader::read_in(dialect, text, |reader| reader.column_named(&Name::exact("c"), &mut table))?;
    Ok(table.columns.pop().zip(table.shape.rules.pop()))
}

/// What the catalog keeps of a function.
pub fn parse_function(text: &str) -> Result<Procedure> {
    Reader::read_in(Dialect::Tsql, text, |reader| reader.function())
}

/// `@name type, ...`, given as a string.
pub fn parse_parameters(text: &str) -> Result<Vec<script::Parameter>> {
    Reader::read_in(Dialect::Tsql, text, |reader| reader.parameters())
}

pub fn parse_expression(text: &str, dialect: Dialect) -> Result<datafusion::sql::sqlparser::ast::Expr> {
    Reader::read_in(dialect, text, |reader| reader.expression())
}

/// Text that must be one query, such as a view's.
pub fn parse_query(text: &str, dialect: Dialect) -> Result<Query> {
    Reader::read_in(dialect, text, |reader| reader.query())
}

/// A name of any number of parts, as T-SQL writes it in a string.
pub fn parse_dotted_name(text: &str) -> Result<Vec<Name>> {
    Reader::read_in(Dialect::Tsql, text, |reader| reader.dotted_names())
}

/// A type's name, as T-SQL writes it in a string.
pub fn parse_declared_type(text: &str) -> Result<Declared> {
    Reader::read_in(Dialect::Tsql, text, |reader| reader.declared_type())
}

/// Names with commas between them, as in `search_path` and `primary_key`.
pub fn parse_names(text: &str) -> Result<Vec<Name>> {
    Reader::read(text, |reader| if reader.at_end() { Ok(Vec::new()) } else { reader.list(Reader::name) })
}

/// `name` or `schema.name`, given as a string.
pub fn parse_qualified_name(text: &str) -> Result<QualifiedName> {
    Reader::read(text, |reader| reader.qualified_name())
}

/// A type's name, given as a string.
pub fn parse_type(text: &str) -> Result<SqlType> {
    Reader::read(text, |reader| reader.data_type())
}
