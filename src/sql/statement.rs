//! What a statement says, once it is parsed.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;

use super::{Access, CopyTo, Declaration, Direction, Name, QualifiedName, Role, TableChange};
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
    /// `EXEC sp_describe_first_result_set`. The `@names` that it declares are already `$1`, `$2`...
    DescribeFirstResultSet {
        query: Query,
        parameters: Vec<SqlType>,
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
            _ => None,
        }
    }

    /// Whether its text may hold a password, and so must not be shown or logged.
    pub fn holds_secret(&self) -> bool {
        matches!(
            self,
            Self::CreateServer { .. }
                | Self::AlterServer { .. }
                | Self::Access(Access::CreateRole { .. } | Access::AlterRole { .. } | Access::Mapping { .. })
        )
    }
}

/// Expressions outside a query.
#[derive(Clone, Debug, Default)]
pub struct Expressions {
    pub trees: Arc<[ast::Expr]>,
    /// The highest `$n` in them.
    pub parameters: usize,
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
