//! T-SQL with variables and control flow, as a flat list of steps with jumps between them.
//!
//! A run is then just a position in that list, so it can pause while a client reads a result set.

use std::sync::Arc;

use super::{Expressions, Name, QualifiedName, Query, Statement};
use crate::types::SqlType;

#[derive(Default)]
pub struct Script {
    pub steps: Vec<Step>,
    /// As in T-SQL, each exists from the start, wherever it is declared. Names are in lower case, with their `@`.
    pub variables: Vec<(String, SqlType)>,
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
    /// `SELECT @a = ..., @b = ... FROM`. If it is `cumulative`, a value depends on one of the variables.
    Select {
        variables: Vec<String>,
        query: Query,
        cumulative: bool,
    },
    /// Goes on if the condition is true, and otherwise jumps.
    Branch {
        condition: Expressions,
        otherwise: usize,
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
}

pub struct Call {
    /// `None` for `EXEC ('text')`.
    pub procedure: Option<Vec<Name>>,
    pub arguments: Vec<Argument>,
    /// One for each argument. `DEFAULT` has a NULL.
    pub values: Expressions,
    /// The variable that takes the return code.
    pub status: Option<String>,
}

pub struct Argument {
    pub name: Option<String>,
    pub is_default: bool,
    /// The variable that takes the parameter's last value.
    pub output: Option<String>,
}

pub struct Procedure {
    pub name: QualifiedName,
    pub parameters: Vec<Parameter>,
    pub body: Arc<Script>,
    pub runs_as: RunsAs,
}

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub ty: SqlType,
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
            Op::Call(Call { procedure: Some(name), .. }) => name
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
