//! What a statement says, once it is parsed.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::sql::sqlparser::ast;

use super::script::{Argument, Call, Callee, Op, Step};
use super::{
    Access, CopyFrom, CopyTo, CursorCommand, Ddl, Declaration, Dml, LockMode, Name, OnLocked, QualifiedName,
    QueryHints, Script, Switch, without_strings,
};
use crate::types::{Column, Dialect, SqlType};

/// Options in the order given. Keys are in lower case and none is repeated. No value means the
/// option is to be taken away, which only `ALTER` can say.
pub type Options = Vec<(String, Option<String>)>;

/// Statements nest by kind, and each kind has one function that matches all its variants.
///
/// It has no `Debug`, so that the passwords and URLs in it cannot reach a log.
#[derive(Clone)]
pub enum Statement {
    Query(Query),
    Explain {
        options: super::ExplainOptions,
        query: Query,
    },
    CopyTo(CopyTo),
    Write(Write),
    Ddl(Ddl),
    Load(Load),
    /// T-SQL, if only one `EXEC`. `parameters` is the highest `$n` in it.
    Batch {
        script: Arc<Script>,
        parameters: usize,
    },
    Transaction(TransactionControl),
    Setting(Setting),
    /// The name is in lower case, and `all` for `SHOW ALL`.
    Show(String),
    Cursor(CursorCommand),
    /// `EXECUTE` of a prepared statement.
    Execute {
        name: String,
        arguments: Expressions,
    },
    Session(SessionCommand),
}

/// A statement that changes or locks rows.
#[derive(Clone)]
pub enum Write {
    Dml(Arc<Dml>),
    CopyFrom(CopyFrom),
    /// Without `restart`, each identity does as its dialect would.
    Truncate {
        names: Vec<QualifiedName>,
        restart: Option<bool>,
        /// Whether the tables that refer to these are emptied too.
        cascade: bool,
    },
    Switch(Box<Switch>),
    Lock {
        names: Vec<QualifiedName>,
        mode: LockMode,
        on_locked: OnLocked,
    },
    /// `SET CONSTRAINTS`. No names stand for all.
    SetConstraints {
        names: Vec<QualifiedName>,
        defers: bool,
    },
    /// `EXEC ('text', arguments) AT server`, or the call of a procedure by its four-part name.
    ExecuteAt(RemoteCall),
    /// What `INSERT ... EXEC` does with one result.
    Rows(Arc<CapturedRows>),
}

#[derive(Clone)]
pub struct RemoteCall {
    pub server: Name,
    /// The text, and then its arguments.
    pub values: Expressions,
    pub procedure: Option<Arc<RemoteProcedure>>,
}

pub struct RemoteProcedure {
    /// Its database, schema and name. A part may be empty.
    pub path: Vec<Name>,
    /// For each value but the first, which is an empty text, the parameter that it is for if that is named.
    pub parameters: Vec<Option<String>>,
}

/// Rows that are to be inserted.
pub struct CapturedRows {
    pub table: QualifiedName,
    /// None stand for all.
    pub names: Vec<Name>,
    pub columns: Arc<[Column]>,
    pub batches: Vec<RecordBatch>,
}

/// A load of a cached table.
#[derive(Clone)]
pub enum Load {
    Refresh {
        name: QualifiedName,
        full: bool,
    },
    Verify {
        name: QualifiedName,
    },
    /// `REFRESH MATERIALIZED VIEW`.
    RefreshView {
        name: QualifiedName,
    },
}

#[derive(Clone)]
pub enum TransactionControl {
    Begin(TransactionModes),
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// To the savepoint of this name, or all the way if it is that of the outermost transaction.
    RollbackNamed(String),
}

/// A change of settings.
#[derive(Clone)]
pub enum Setting {
    /// Also `SET TIME ZONE` and `SET FMTONLY ON`. The name is in lower case. No
    /// values mean the default, and a value that was a plain word is in lower case.
    Set {
        name: String,
        values: Vec<String>,
        local: bool,
    },
    Reset {
        name: String,
    },
    /// T-SQL's `SET a, b ON`.
    SetEach {
        names: Vec<String>,
        value: String,
    },
    /// `SET TRANSACTION`, or with `session`, `SET SESSION CHARACTERISTICS AS TRANSACTION`.
    Transaction {
        modes: TransactionModes,
        session: bool,
    },
    ResetAll,
}

/// A statement about the connection's other state.
#[derive(Clone)]
pub enum SessionCommand {
    Prepare {
        name: String,
        types: Vec<SqlType>,
        /// Of the statement that is prepared.
        text: Arc<str>,
    },
    /// One prepared statement, or all.
    Deallocate(Option<String>),
    /// The table whose identity column now takes values as they are given.
    IdentityInsert(Option<QualifiedName>),
    DiscardTemporary,
    DiscardSequences,
    DiscardAll,
    /// One that pools send to undo what linkwire never does, such as `UNLISTEN *`. This is its tag.
    Idle(&'static str),
    /// One that asks for what linkwire has no need of, and is answered with a notice.
    Needless {
        tag: &'static str,
        message: String,
    },
}

impl TransactionControl {
    /// Whether a transaction that has failed can run it.
    pub fn ends_failure(&self) -> bool {
        matches!(self, Self::Commit | Self::Rollback | Self::RollbackTo(_) | Self::RollbackNamed(_))
    }
}

impl Statement {
    /// The query whose rows it returns or stores.
    pub fn query(&self) -> Option<&Query> {
        match self {
            Self::Query(query)
            | Self::Explain { query, .. }
            | Self::Cursor(CursorCommand::Declare(Declaration { query, .. }))
            | Self::CopyTo(CopyTo { query, .. }) => Some(query),
            Self::Ddl(Ddl::CreateTable(table)) => table.query.as_ref(),
            _ => None,
        }
    }

    /// Whether it settles its transaction's isolation level and snapshot.
    pub fn takes_snapshot(&self) -> bool {
        match self {
            Self::Write(write) => !matches!(write, Write::Lock { .. } | Write::SetConstraints { .. }),
            Self::Ddl(_) | Self::Load(_) => true,
            other => other.query().is_some(),
        }
    }

    /// Whether it is a batch of T-SQL, whose statements do not form one transaction. A lone `EXEC` is not.
    pub fn is_tsql(&self) -> bool {
        matches!(self, Self::Batch { script, .. } if script.dialect.is_tsql())
    }

    /// Whether a transaction that can only be rolled back must refuse it. A table variable is no part of one.
    pub fn would_be_lost(&self) -> bool {
        let is_variable = |name: &Name| name.text.starts_with('@');
        match self {
            Self::Write(Write::Dml(dml)) => !super::name_parts(&dml.table).iter().any(is_variable),
            Self::Ddl(Ddl::CreateTable(table)) => !table.is_variable,
            Self::Write(_) | Self::Ddl(_) | Self::Load(_) => true,
            other => matches!(other, Self::Transaction(TransactionControl::Savepoint(_))),
        }
    }

    /// Whether it sets `linkwire.dialect`, which in a batch only the last statement can.
    pub fn sets_mode(&self) -> bool {
        match self {
            Self::Batch { script, .. } => {
                matches!(script.steps.last(), Some(Step { op: Op::Run(last), .. }) if last.sets_mode())
            }
            other => super::Mode::set_by(other).is_some(),
        }
    }

    /// `EXEC procedure arguments`.
    pub fn call(procedure: Vec<Name>, values: Expressions) -> Self {
        let arguments = values.trees.iter().map(|_| Argument::default()).collect();
        let parameters = values.parameters;
        let call = Call { callee: Callee::Named(procedure), arguments, values, status: None };
        let steps = vec![Step { op: Op::Call(call), line: 1, handler: None, catch: None }];
        Self::Batch { script: Arc::new(Script { steps, ..Script::default() }), parameters }
    }

    /// Whether a string in it may be, or become part of, a statement with a password.
    fn may_pass_on_secret(&self) -> bool {
        matches!(
            self,
            Self::Batch { .. }
                | Self::Write(Write::ExecuteAt(_))
                | Self::Ddl(
                    Ddl::CreateProcedure { .. }
                        | Ddl::CreateJob { .. }
                        | Ddl::CreateCache { .. }
                        | Ddl::AlterCache { .. }
                )
        )
    }

    /// The `text` of these statements as others may see it, or `None` if none of it.
    pub fn shown<'a>(statements: &[Self], text: &'a str) -> Option<Cow<'a, str>> {
        if statements.iter().any(Self::holds_secret) {
            return None;
        }
        Some(if statements.iter().any(Self::may_pass_on_secret) { without_strings(text).into() } else { text.into() })
    }

    /// Whether its text may hold a password, and so must not be shown or logged.
    pub fn holds_secret(&self) -> bool {
        match self {
            Self::Ddl(
                Ddl::CreateServer { .. }
                | Ddl::AlterServer { .. }
                | Ddl::Access(Access::CreateRole { .. } | Access::AlterRole { .. } | Access::Mapping { .. }),
            ) => true,
            Self::Batch { script, .. } => script.holds_secret(),
            Self::Ddl(Ddl::CreateProcedure { procedure, .. }) => procedure.body.holds_secret(),
            Self::Ddl(Ddl::CreateJob { secret, .. }) => *secret,
            _ => false,
        }
    }
}

/// Expressions outside a query.
#[derive(Clone, Debug, Default)]
pub struct Expressions {
    pub trees: Arc<Vec<ast::Expr>>,
    /// The highest `$n` in them.
    pub parameters: usize,
    pub dialect: Dialect,
}

impl Expressions {
    /// One expression of T-SQL.
    pub fn of(tree: ast::Expr, parameters: usize) -> Self {
        Self { trees: vec![tree].into(), parameters, dialect: Dialect::Tsql }
    }
}

#[derive(Clone, Debug)]
pub struct Query {
    pub tree: Arc<ast::Query>,
    /// As typed. This is what the catalog keeps, because sqlparser does not print all that it reads.
    pub text: Arc<str>,
    /// The highest `$n` in it.
    pub parameters: usize,
    pub dialect: Dialect,
    pub hints: QueryHints,
}

#[derive(Clone, Debug, Default)]
pub struct TransactionModes {
    /// In lower case, such as `read committed`.
    pub isolation: Option<String>,
    pub read_only: Option<bool>,
    /// That of a T-SQL transaction.
    pub name: Option<String>,
}
