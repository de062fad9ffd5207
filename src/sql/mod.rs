//! The grammar: PostgreSQL's, the T-SQL forms that do not clash with it, and linkwire's statements.
//!
//! Text is cut into tokens once. Queries go to sqlparser, and every other statement is read from
//! the same tokens here, so nothing is ever matched against the text itself.

mod access;
mod alter_table;
mod batch;
mod commands;
mod copy;
mod create_table;
mod cursors;
mod data_type;
mod database;
mod ddl;
mod definitions;
pub mod dml;
mod grammar;
mod layout;
mod limits;
mod lock;
mod name;
mod parameterize;
mod procedures;
mod reader;
pub mod script;
mod statement;
mod table_definition;
mod tokens;
mod visit;

pub use access::{Access, Attributes, Privilege, Role, Target, Verb};
pub use alter_table::{Switch, TableChange};
pub use copy::{CopyFrom, CopyTo, Export, FileKind, Forced};
pub use create_table::{Capacity, ColumnRule, Identity, NewTable, OnCommit, TableShape};
pub use cursors::{CursorCommand, Declaration, Direction};
pub use data_type::{fraction_digits, sql_type};
pub use ddl::{Ddl, Dropped, Import, Kind, Renamed};
pub use dml::Dml;
pub use layout::{
    Distribution, IndexDefinition, IndexKey, IndexRole, Partitioning, parse_distribution, parse_partitioning,
};
pub use lock::{Hints, LockMode, OnLocked, RowLockMode};
pub use name::{Name, QualifiedName, Quoting, name_parts};
pub use parameterize::{AutoParameterizer, Parameterized};
pub use script::{Procedure, Script};
pub use statement::{
    Expressions, Load, Options, Query, SessionCommand, Setting, Statement, TransactionControl, TransactionModes, Write,
};
pub use table_definition::{TableDefinition, parse_tables};
pub use tokens::without_strings;

use crate::error::{Result, SqlState};
use crate::types::SqlType;
use batch::Compiler;
use reader::Reader;

/// A statement or a T-SQL batch, and where it stands in its text.
pub struct Piece {
    pub statement: Statement,
    pub text: std::sync::Arc<str>,
    pub line: u64,
}

pub fn parse(text: &str) -> Result<Vec<Statement>> {
    Ok(pieces(text)?.into_iter().map(|piece| piece.statement).collect())
}

/// The statements of a message or a script. They end at `;` or at a line that holds only `GO`.
///
/// What lies between two `GO`s is first read as PostgreSQL would. If it cannot be, it may be one T-SQL batch.
pub fn pieces(text: &str) -> Result<Vec<Piece>> {
    Reader::read(text, &[], |reader| {
        let mut statements = Vec::new();
        while reader.next_statement() {
            let (start, line) = (reader.mark(), reader.line());
            let refusal = match plain_statements(reader) {
                Err(error) if [SqlState::SYNTAX_ERROR, SqlState::UNDEFINED_OBJECT].contains(error.state()) => error,
                plain => {
                    statements.extend(plain?);
                    continue;
                }
            };
            reader.rewind(start);
            let mut compiler = Compiler::default();
            match reader.spanned(|reader| reader.as_script(|reader| reader.rest_of_batch(&mut compiler))) {
                Ok(((), text, parameters)) => statements.push(Piece {
                    statement: Statement::Batch { script: compiler.script.into(), parameters },
                    text,
                    line,
                }),
                // The reading that came further is the likelier one.
                Err(error) if error.report().position >= refusal.report().position => return Err(error),
                Err(_) => return Err(refusal),
            }
        }
        Ok(statements)
    })
}

fn plain_statements(reader: &mut Reader) -> Result<Vec<Piece>> {
    let mut statements = Vec::new();
    while reader.next_in_batch() {
        let line = reader.line();
        let (statement, text, _) = reader.spanned(|reader| reader.placing_errors(Reader::statement))?;
        statements.push(Piece { statement, text, line });
        reader.end_of_statement()?;
    }
    Ok(statements)
}

/// Dynamic SQL, which has these variables without declaring them.
pub fn parse_script(text: &str, variables: Vec<String>) -> Result<Script> {
    let mut compiler = Compiler::with_variables(variables);
    let given = compiler.given.clone();
    Reader::read(text, &given, |reader| reader.as_script(|reader| reader.rest_of_batch(&mut compiler)))
        .map(|()| compiler.script)
}

/// What the catalog keeps of a procedure.
pub fn parse_procedure(text: &str) -> Result<Procedure> {
    Reader::read(text, &[], |reader| reader.procedure())
}

/// `@name type, ...`, given as a string.
pub fn parse_parameters(text: &str) -> Result<Vec<script::Parameter>> {
    Reader::read(text, &[], |reader| reader.parameters())
}

/// A column's default.
pub fn parse_expression(text: &str) -> Result<datafusion::sql::sqlparser::ast::Expr> {
    Reader::read(text, &[], |reader| reader.expression())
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
