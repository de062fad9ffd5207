//! What a statement says, once it is parsed.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;

use super::script::{Call, Op, Step};
use super::{
    Access, CopyFrom, CopyTo, Declaration, Direction, Dml, Name, NewTable, Procedure, QualifiedName, Role, Script,
    Switch, TableChange,
};
use crate::types::SqlType;

/// Options in the order given. Keys are in lower case and none is repeated. No value means the
/// option is to be taken away, which only `ALTER` can say.
pub type Options = Vec<(String, Option<String>)>;

/// It has no `Debug`, so that the passwords and URLs in it cannot reach a log.
#[derive(Clone)]
pub enum Statement {
    Query(Query),
    Explain {
        analyze: bool,
        query: Query,
    },
    Dml(Arc<Dml>),
    CopyFrom(CopyFrom),
    /// Without `restart`, each identity does as its dialect would.
    Truncate {
        names: Vec<QualifiedName>,
        restart: Option<bool>,
    },
    Switch(Box<Switch>),
    /// T-SQL, if only one `EXEC`. `parameters` is the highest `$n` in it.
    Batch {
        script: Arc<Script>,
        parameters: usize,
    },
    /// `EXEC ('text', arguments) AT server`.
    ExecuteAt {
        server: Name,
        values: Expressions,
    },
    /// One that asks for what linkwire has no need of, and is answered with a notice.
    Needless {
        tag: &'static str,
        message: String,
    },
    /// T-SQL's `SET a, b ON`.
    SetEach {
        names: Vec<String>,
        value: String,
    },
    /// The table whose identity column now takes values as they are given.
    IdentityInsert(Option<QualifiedName>),
    DiscardTemporary,
    /// To the savepoint of this name, or if there is none, all the way.
    RollbackNamed(String),
    CreateTable(Box<NewTable>),
    DropTable {
        names: Vec<QualifiedName>,
        if_exists: bool,
        cascade: bool,
    },
    /// `text` is all that follows `CREATE PROCEDURE`.
    CreateProcedure {
        procedure: Arc<Procedure>,
        text: Arc<str>,
        or_replace: bool,
        must_exist: bool,
    },
    DropProcedure {
        names: Vec<QualifiedName>,
        if_exists: bool,
    },
    /// `secret` says whether `text` may hold a password.
    CreateJob {
        name: QualifiedName,
        or_replace: bool,
        if_not_exists: bool,
        schedule: String,
        text: Arc<str>,
        secret: bool,
    },
    DropJob {
        names: Vec<QualifiedName>,
        if_exists: bool,
    },

    /// Also `SET TIME ZONE`, `SET FMTONLY ON` and `RESET name`. The name is in lower case. No
    /// values mean the default, and a value that was a plain word is in lower case.
    Set {
        name: String,
        values: Vec<String>,
        local: bool,
    },
    ResetAll,
    /// The name is in lower case, and `all` for `SHOW ALL`.
    Show(String),
    DiscardAll,
    /// One that pools send to undo what linkwire never does, such as `UNLISTEN *`. This is its tag.
    Idle(&'static str),
    Prepare {
        name: String,
        types: Vec<SqlType>,
        /// Of the statement that is prepared.
        text: Arc<str>,
    },
    Execute {
        name: String,
        arguments: Expressions,
    },
    Declare(Declaration),
    /// `FETCH`, or with `moves`, `MOVE`.
    Fetch {
        name: String,
        direction: Direction,
        moves: bool,
    },
    /// One cursor, or all.
    Close(Option<String>),
    CopyTo(CopyTo),
    /// One prepared statement, or all.
    Deallocate(Option<String>),

    Begin(TransactionModes),
    /// `SET TRANSACTION`, or with `session`, `SET SESSION CHARACTERISTICS AS TRANSACTION`.
    SetTransaction {
        modes: TransactionModes,
        session: bool,
    },
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),

    CreateServer {
        name: Name,
        if_not_exists: bool,
        wrapper: String,
        options: Options,
    },
    AlterServer {
        name: Name,
        options: Options,
    },
    DropServer {
        names: Vec<Name>,
        if_exists: bool,
        cascade: bool,
    },

    CreateSchema {
        name: Name,
        if_not_exists: bool,
        owner: Option<Role>,
    },
    DropSchema {
        names: Vec<Name>,
        if_exists: bool,
        cascade: bool,
    },

    CreateView {
        name: QualifiedName,
        or_replace: bool,
        columns: Vec<Name>,
        query: Query,
    },
    DropView {
        names: Vec<QualifiedName>,
        if_exists: bool,
        cascade: bool,
    },

    Import(Import),
    DropForeignTable {
        names: Vec<QualifiedName>,
        if_exists: bool,
        cascade: bool,
    },

    Access(Access),
    /// Also `CREATE INDEX`, and T-SQL's `DROP INDEX name ON table`.
    AlterTable {
        tag: &'static str,
        name: QualifiedName,
        changes: Vec<TableChange>,
    },
    DropIndex {
        names: Vec<QualifiedName>,
        if_exists: bool,
    },

    CreateCache {
        name: QualifiedName,
        if_not_exists: bool,
        options: Options,
        query: Query,
    },
    AlterCache {
        name: QualifiedName,
        options: Options,
    },
    RefreshCache {
        name: QualifiedName,
        full: bool,
    },
    VerifyCache {
        name: QualifiedName,
    },
    DropCache {
        names: Vec<QualifiedName>,
        if_exists: bool,
        cascade: bool,
    },
}

impl Statement {
    /// The query that is planned when the statement is bound.
    pub fn query(&self) -> Option<&Query> {
        match self {
            Self::Query(query)
            | Self::Explain { query, .. }
            | Self::Declare(Declaration { query, .. })
            | Self::CopyTo(CopyTo { query, .. }) => Some(query),
            Self::CreateTable(table) => table.query.as_ref(),
            _ => None,
        }
    }

    /// `EXEC procedure`.
    pub fn call(procedure: Name) -> Self {
        let call = Call {
            procedure: Some(vec![procedure]),
            arguments: Vec::new(),
            values: Expressions::default(),
            status: None,
        };
        let steps = vec![Step { op: Op::Call(call), line: 1, handler: None, catch: None }];
        Self::Batch { script: Arc::new(Script { steps, variables: Vec::new() }), parameters: 0 }
    }

    /// Whether its text may hold a password, and so must not be shown or logged.
    pub fn holds_secret(&self) -> bool {
        match self {
            Self::CreateServer { .. }
            | Self::AlterServer { .. }
            | Self::Access(Access::CreateRole { .. } | Access::AlterRole { .. } | Access::Mapping { .. }) => true,
            Self::Batch { script, .. } => script.holds_secret(),
            Self::CreateProcedure { procedure, .. } => procedure.body.holds_secret(),
            Self::CreateJob { secret, .. } => *secret,
            _ => false,
        }
    }
}

/// Expressions outside a query.
#[derive(Clone, Debug, Default)]
pub struct Expressions {
    pub trees: Arc<[ast::Expr]>,
    /// The highest `$n` in them.
    pub parameters: usize,
}

impl Expressions {
    /// `$1`.
    pub fn first_parameter() -> Self {
        Self { trees: [ast::Expr::value(ast::Value::Placeholder("$1".into()))].into(), parameters: 1 }
    }
}

#[derive(Clone, Debug)]
pub struct Query {
    pub tree: Arc<ast::Query>,
    /// As typed. This is what the catalog keeps, because sqlparser does not print all that it reads.
    pub text: Arc<str>,
    /// The highest `$n` in it.
    pub parameters: usize,
}

#[derive(Clone, Debug, Default)]
pub struct TransactionModes {
    /// In lower case, such as `read committed`.
    pub isolation: Option<String>,
    pub read_only: Option<bool>,
}

/// `IMPORT FOREIGN SCHEMA [database.]schema [LIMIT TO | EXCEPT (tables)] FROM SERVER server INTO local`.
#[derive(Clone, Debug)]
pub struct Import {
    pub database: Option<Name>,
    pub schema: Name,
    pub listed: Vec<Name>,
    /// Whether the listed tables are the ones to import, and not the ones to leave out.
    pub only_listed: bool,
    pub server: Name,
    pub into: Name,
}
