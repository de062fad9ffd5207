//! Standard SQL, which a dialect gets unless it has its own spelling.
//!
//! A [`Form`] is a part of a statement that a dialect may spell otherwise. The functions are the logic that every source
//! takes as it is.

use super::{Fragment, Sql};
use crate::sql;

/// A template of [`sql!`]. Each variant lists the arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A table, its alias and its hint.
    Table,
    /// A subquery and its alias.
    Derived,
    /// An `OPENQUERY` text, which may end in a line comment, and its alias.
    DerivedText,
    /// A table's alias and a column's name.
    Column,
    /// An item of a select list, and its name.
    Named,
    /// The select list for all columns.
    AllColumns,
    /// The select list where only the rows count.
    NoColumns,
    /// The select list, the tables, and a `Where` and a `GroupBy`, each of which may be empty.
    Body,
    Where,
    GroupBy,
    /// What stands between two selects.
    UnionAll,
    /// Two tables and a condition.
    InnerJoin,
    LeftJoin,
    FullJoin,
    /// A subquery.
    Exists,
    NotExists,
    /// A value or a row, and a subquery.
    In,
    NotIn,
    /// The argument of a count.
    AllRows,
    Distinct,
    Min,
    Max,
    RowNumber,
    Rank,
    DenseRank,
    /// The number of buckets.
    Ntile,
    /// A value and an offset.
    Lag,
    Lead,
    /// What follows a window function: any of a `PartitionBy`, an `OrderBy` and a `RowsBetween`.
    Over,
    PartitionBy,
    OrderBy,
    /// A frame's two ends.
    RowsBetween,
    /// A number of rows, or `Unbounded`.
    Preceding,
    Following,
    Unbounded,
    CurrentRow,
    /// A table, its columns, its rows, and the columns to return. Those are empty, or else a `Returning`.
    Insert,
    /// A table, its assignments, a `Where`, the columns to return, and the name by which the `Where` calls the table.
    Update,
    /// As `Update`, without using the assignments.
    Delete,
    /// A list of `OldColumn`s or `NewColumn`s.
    Returning,
    /// A column's name.
    OldColumn,
    NewColumn,
}

impl Form {
    pub fn standard(self) -> &'static str {
        match self {
            Self::Table => "{} AS {}{}",
            Self::Derived => "({}) AS {}",
            Self::DerivedText => "(\n{}\n) AS {}",
            Self::Column => "{}.{}",
            Self::Named => "{} AS {}",
            Self::AllColumns | Self::AllRows => "*",
            Self::NoColumns => "1 AS c1",
            Self::Body => "{} FROM {}{}{}",
            Self::Where => " WHERE {}",
            Self::GroupBy => " GROUP BY {}",
            Self::UnionAll => " UNION ALL ",
            Self::InnerJoin => "{} JOIN {} ON {}",
            Self::LeftJoin => "{} LEFT JOIN {} ON {}",
            Self::FullJoin => "{} FULL JOIN {} ON {}",
            Self::Exists => "EXISTS ({})",
            Self::NotExists => "NOT EXISTS ({})",
            Self::In => "{} IN ({})",
            Self::NotIn => "{} NOT IN ({})",
            Self::Distinct => "DISTINCT {}",
            Self::Min => "MIN({})",
            Self::Max => "MAX({})",
            Self::RowNumber => "ROW_NUMBER()",
            Self::Rank => "RANK()",
            Self::DenseRank => "DENSE_RANK()",
            Self::Ntile => "NTILE({})",
            Self::Lag => "LAG({}, {})",
            Self::Lead => "LEAD({}, {})",
            Self::Over => " OVER ({})",
            Self::PartitionBy => "PARTITION BY {}",
            Self::OrderBy => "ORDER BY {}",
            Self::RowsBetween => "ROWS BETWEEN {} AND {}",
            Self::Preceding => "{} PRECEDING",
            Self::Following => "{} FOLLOWING",
            Self::Unbounded => "UNBOUNDED",
            Self::CurrentRow => "CURRENT ROW",
            Self::Insert => "INSERT INTO {} ({}) VALUES {}{}",
            Self::Update => "UPDATE {} SET {}{}{}",
            Self::Delete => "DELETE FROM {0}{2}{3}",
            Self::Returning => " RETURNING {}",
            Self::OldColumn | Self::NewColumn => "{}",
        }
    }
}

/// A transaction control statement. Savepoints go by number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Begin,
    Commit,
    Rollback,
    Savepoint(usize),
    RollbackTo(usize),
}

impl Control {
    pub fn standard(self) -> String {
        match self {
            Self::Begin => "BEGIN".into(),
            Self::Commit => "COMMIT".into(),
            Self::Rollback => "ROLLBACK".into(),
            Self::Savepoint(number) => format!("SAVEPOINT linkwire_{number}"),
            Self::RollbackTo(number) => format!("ROLLBACK TO SAVEPOINT linkwire_{number}"),
        }
    }

    pub fn ends_transaction(self) -> bool {
        matches!(self, Self::Commit | Self::Rollback)
    }
}

/// The conditions of a clause, which need no parentheses. With none, it is true.
pub fn conditions(parts: &[Sql]) -> Sql {
    if parts.is_empty() { sql!("1 = 1") } else { Sql::join(" AND ", parts) }
}

pub fn all(parts: Vec<Sql>) -> Sql {
    Sql::connect(" AND ", parts)
}

pub fn any(parts: Vec<Sql>) -> Sql {
    Sql::connect(" OR ", parts)
}

pub fn not(condition: &Sql) -> Sql {
    sql!("(NOT ({}))", condition)
}

/// A condition that is false where this one is NULL.
pub fn is_true(condition: &Sql) -> Sql {
    sql!("CASE WHEN {} THEN 1 ELSE 0 END = 1", condition)
}

pub fn not_true(condition: &Sql) -> Sql {
    sql!("CASE WHEN {} THEN 1 ELSE 0 END = 0", condition)
}

pub fn is_null(value: &Sql) -> Sql {
    sql!("{} IS NULL", value)
}

pub fn is_not_null(value: &Sql) -> Sql {
    sql!("{} IS NOT NULL", value)
}

/// A value where a condition is true, and elsewhere NULL.
pub fn only_if(condition: &Sql, value: impl Fragment) -> Sql {
    sql!("CASE WHEN {} THEN {} END", condition, value)
}

/// Each branch is a condition and its result.
pub fn case(branches: &[(Sql, Sql)], otherwise: Option<&Sql>) -> Sql {
    let branches = branches.iter().map(|(condition, result)| sql!("WHEN {} THEN {}", condition, result));
    sql!("CASE {}{} END", Sql::join(" ", branches), otherwise.map(|value| sql!(" ELSE {}", value)))
}

/// A condition as 1, 0 or NULL.
pub fn as_number(condition: &Sql) -> Sql {
    sql!("CASE WHEN {0} THEN 1 WHEN NOT ({0}) THEN 0 END", condition)
}

/// Lists the schema, name and type of each table and view.
pub const INVENTORY: &str = "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE FROM INFORMATION_SCHEMA.TABLES";
