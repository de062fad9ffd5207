//! T-SQL with variables and control flow, as a flat list of steps with jumps between them.
//!
//! A run is then just a position in that list, so it can pause while a client reads a result set.

use std::sync::Arc;

use super::{Expressions, Name, QualifiedName, Query, Statement};
use crate::types::{Column, Declared, Dialect};

#[derive(Default)]
pub struct Script {
    pub steps: Vec<Step>,
    /// As in T-SQL, each exists from the start, wherever it is declared. Names are in lower case, with their `@`.
    pub variables: Vec<(String, Declared)>,
    /// PostgreSQL's only for a lone `EXEC` or `CALL`.
    pub dialect: Dialect,
    /// The lines of its text before its first statement, if it is the body of a procedure.
    pub lines_before: u64,
}

pub struct Step {
    pub op: Op,
    pub line: u64,
    /// Where the `CATCH` of the innermost `TRY` around it starts.
    pub handler: Option<usize>,
    /// Where the innermost `CATCH` around it starts.
    pub catch: Option<usize>,
}

pub enum Op {
    Run(Statement),
    /// Variables and their values, in turn. A value is one expression, as is a condition.
    Assign(Vec<(String, Expressions)>),
    /// `SELECT @a = ..., @b = ... FROM`. Each row sets the `variables` to its columns. If the values depend on the
    /// variables that are set, those are temporary ones, from which `for_each_row` then works out the real ones.
    Select {
        variables: Vec<String>,
        query: Query,
        for_each_row: Vec<(String, Expressions)>,
    },
    /// Goes on if the condition is true, and otherwise jumps.
    Branch {
        condition: Expressions,
        otherwise: usize,
        /// The step after the whole `IF` or `WHILE`.
        end: usize,
    },
    Jump(usize),
    Call(Call),
    Print(Expressions),
    /// A number, a message and a state. Without them it throws again what was caught.
    Throw(Option<Expressions>),
    /// `RAISERROR`: a message, a severity, a state, and values for the message.
    Raise(Expressions),
    Return(Option<Expressions>),
    /// `WAITFOR DELAY`.
    Wait(Expressions),
    /// A cursor's name, in lower case, and what is done with it.
    Cursor(String, CursorOp),
    /// From here on, results are kept for the next `InsertCaptured`. The two surround the call of `INSERT ... EXEC`.
    Capture,
    InsertCaptured {
        table: QualifiedName,
        names: Vec<Name>,
    },
}

pub enum CursorOp {
    /// A `LOCAL` one, or a variable's, ends with its batch or procedure.
    Declare {
        query: Query,
        is_local: bool,
        scrolls: bool,
    },
    Open,
    /// Moves by `count` rows, from the present row, or if it `is_absolute`, from the start or with a negative count from the end.
    Fetch {
        count: Expressions,
        is_absolute: bool,
        into: Vec<String>,
    },
    Close,
    Deallocate,
}

pub enum Callee {
    /// `EXEC ('text')`.
    Text,
    Named(Vec<Name>),
    /// The variable that holds a procedure's name.
    Variable(String),
}

pub struct Call {
    pub callee: Callee,
    pub arguments: Vec<Argument>,
    /// One for each argument. `DEFAULT` has a NULL.
    pub values: Expressions,
    /// The variable that takes the return code.
    pub status: Option<String>,
}

#[derive(Default)]
pub struct Argument {
    pub name: Option<String>,
    pub is_default: bool,
    /// The variable that takes the parameter's last value.
    pub output: Option<String>,
}

/// A procedure or a function.
pub struct Procedure {
    pub name: QualifiedName,
    pub parameters: Vec<Parameter>,
    pub body: Arc<Script>,
    pub runs_as: RunsAs,
    /// Only a function has one. Its body's one result is what it returns.
    pub returns: Option<Returns>,
}

pub enum Returns {
    /// With the expression, if the body does nothing but return that.
    Value(Declared, Option<Expressions>),
    Query(Query),
    Table(Vec<Column>),
}

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub ty: Declared,
    pub default: Option<Expressions>,
    pub output: bool,
}

/// Whose rights a procedure's statements have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunsAs {
    /// Its owner's, except in dynamic SQL, which has the caller's. That is SQL Server's default.
    Chained,
    Owner,
    Caller,
}

impl Script {
    pub fn holds_secret(&self) -> bool {
        self.steps.iter().any(|step| match &step.op {
            Op::Run(statement) => statement.holds_secret(),
            Op::Call(Call { callee: Callee::Named(name), .. }) => name
                .last()
                .is_some_and(|name| name.matches("sp_addlinkedserver") || name.matches("sp_addlinkedsrvlogin")),
            _ => false,
        })
    }

    /// Whether one of these steps may return rows.
    pub fn may_return_rows(&self, steps: std::ops::Range<usize>) -> bool {
        self.steps[steps].iter().any(|step| matches!(step.op, Op::Run(Statement::Query(_)) | Op::Call(_)))
    }
}
