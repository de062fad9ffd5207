//! Types for expression columns, of which SQLite says nothing until it has run the query.
//!
//! The query's syntax tree tells most of them: `count(*)` is a bigint, `max(x)` is what `x` is, and
//! arithmetic is a bigint on integers and a double otherwise, as SQLite computes it. The type of a
//! column inside an expression comes from preparing a query of that column alone. A wrong guess
//! cannot give a wrong value, because a builder refuses what it cannot hold exactly.

use std::cell::Cell;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Query, Select, SelectItem,
    SetExpr, Statement, TableFactor, UnaryOperator, Value,
};
use datafusion::sql::sqlparser::dialect::SQLiteDialect;
use datafusion::sql::sqlparser::parser::Parser;
use rusqlite::Connection;

use super::catalog::sql_type;
use crate::types::SqlType;

/// The depth limit. Deeper expressions, and recursive queries, are left as text.
const DEEPEST: usize = 64;
/// The limit on steps in all. Whatever has no type by then is left as text.
const MAX_STEPS: usize = 10_000;

/// A type for each of the named result columns of a query or a view's definition, where one can be told.
pub fn types(database: &Connection, text: &str, names: &[&str]) -> Vec<Option<SqlType>> {
    let query = match Parser::parse_sql(&SQLiteDialect {}, text).ok().and_then(|mut statements| statements.pop()) {
        Some(Statement::Query(query)) => query,
        Some(Statement::CreateView(view)) => view.query,
        _ => return Vec::new(),
    };
    let steps = Cell::new(0);
    let Some(select) = first_select(&query.body) else { return Vec::new() };
    let scope = Scope { database, outermost: &query, select, depth: 0, steps: &steps };
    // A `*` hides which item gives which column, so then go by name.
    let items: Option<Vec<_>> = select.projection.iter().map(expression).collect();
    match items {
        Some(items) => items.into_iter().map(|item| scope.type_of(item)).collect(),
        None => names.iter().map(|name| scope.output(name)).collect(),
    }
}

fn first_select(body: &SetExpr) -> Option<&Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::SetOperation { left, .. } => first_select(left),
        _ => None,
    }
}

fn expression(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    database: &'a Connection,
    outermost: &'a Query,
    select: &'a Select,
    depth: usize,
    steps: &'a Cell<usize>,
}

impl<'a> Scope<'a> {
    fn deeper(self) -> Option<Self> {
        let taken = self.steps.replace(self.steps.get() + 1);
        (self.depth < DEEPEST && taken < MAX_STEPS).then_some(Self { depth: self.depth + 1, ..self })
    }

    fn inside(self, query: &'a Query) -> Option<Self> {
        Some(Self { select: first_select(&query.body)?, ..self.deeper()? })
    }

    fn type_of(self, expr: &'a Expr) -> Option<SqlType> {
        use BinaryOperator::*;
        let scope = self.deeper()?;
        match expr {
            Expr::Identifier(name) => scope.column(expr, &name.value),
            Expr::CompoundIdentifier(parts) => scope.column(expr, &parts.last()?.value),
            Expr::Value(literal) => match &literal.value {
                Value::Number(digits, _) if digits.parse::<i64>().is_ok() => Some(SqlType::Int8),
                Value::Number(..) => Some(SqlType::Float8),
                Value::Boolean(_) => Some(SqlType::Int8),
                Value::HexStringLiteral(_) => Some(SqlType::Bytea),
                _ => None,
            },
            Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Minus | UnaryOperator::Plus, expr: inner } => {
                scope.type_of(inner)
            }
            Expr::Cast { data_type, .. } => Some(computed(sql_type(&data_type.to_string()))),
            Expr::BinaryOp { left, op: Plus | Minus | Multiply | Divide | Modulo, right } => {
                let whole = [left, right].iter().all(|side| scope.type_of(side).is_some_and(|ty| is_whole(&ty)));
                Some(if whole { SqlType::Int8 } else { SqlType::Float8 })
            }
            Expr::BinaryOp { op: Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or | BitwiseAnd | BitwiseOr, .. }
            | Expr::UnaryOp { op: UnaryOperator::Not, .. }
            | Expr::IsNull(_)
            | Expr::IsNotNull(_)
            | Expr::Like { .. }
            | Expr::Between { .. }
            | Expr::InList { .. }
            | Expr::InSubquery { .. }
            | Expr::Exists { .. } => Some(SqlType::Int8),
            Expr::Case { conditions, else_result, .. } => {
                scope.common(conditions.iter().map(|when| &when.result).chain(else_result.as_deref()))
            }
            Expr::Subquery(query) => {
                let inner = scope.inside(query)?;
                inner.type_of(expression(inner.select.projection.first()?)?)
            }
            Expr::Function(function) => scope.call(function),
            _ => None,
        }
    }

    fn call(self, function: &'a Function) -> Option<SqlType> {
        let FunctionArguments::List(list) = &function.args else { return None };
        let arguments = list.args.iter().filter_map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
            _ => None,
        });
        match function.name.to_string().to_lowercase().as_str() {
            "count" | "length" | "instr" | "unicode" | "random" | "sign" | "row_number" | "rank" | "dense_rank"
            | "ntile" => Some(SqlType::Int8),
            "avg" | "total" | "round" | "julianday" | "percent_rank" | "cume_dist" => Some(SqlType::Float8),
            "sum" | "abs" => Some(match self.common(arguments) {
                Some(ty) if is_whole(&ty) => SqlType::Int8,
                _ => SqlType::Float8,
            }),
            "min" | "max" | "coalesce" | "ifnull" => self.common(arguments),
            "nullif" | "lag" | "lead" | "first_value" | "last_value" => self.common(arguments.take(1)),
            "iif" => self.common(arguments.skip(1)),
            "date" => Some(SqlType::Date),
            "datetime" => Some(SqlType::Timestamp),
            "zeroblob" | "randomblob" | "unhex" => Some(SqlType::Bytea),
            _ => None,
        }
    }

    /// The type that can hold any of these choices.
    fn common(self, choices: impl Iterator<Item = &'a Expr>) -> Option<SqlType> {
        let is_null = |expr: &&Expr| matches!(expr, Expr::Value(literal) if literal.value == Value::Null);
        let types = choices.filter(|expr| !is_null(expr)).map(|expr| self.type_of(expr));
        types.reduce(|one, other| match (one?, other?) {
            (one, other) if one == other => Some(one),
            (one, other) if one.is_number() && other.is_number() => Some(SqlType::Float8),
            _ => None,
        })?
    }

    /// The declared type of a column that the select reads, or that of the expression it stands for.
    fn column(self, reference: &Expr, name: &str) -> Option<SqlType> {
        let with = self.outermost.with.as_ref().map(ToString::to_string).unwrap_or_default();
        let from: Vec<_> = self.select.from.iter().map(ToString::to_string).collect();
        let probe = self.database.prepare(&format!("{with} SELECT {reference} FROM {}", from.join(", "))).ok()?;
        let declared = probe.columns().next()?.decl_type().map(sql_type);
        declared.or_else(|| self.input(name))
    }

    /// The type of a column of the select's own result.
    fn output(self, name: &str) -> Option<SqlType> {
        let named = self.select.projection.iter().find_map(|item| match item {
            SelectItem::ExprWithAlias { expr, alias } if alias.value.eq_ignore_ascii_case(name) => Some(expr),
            _ => None,
        });
        named.map_or_else(|| self.input(name), |expr| self.type_of(expr))
    }

    /// The type of a column of a derived table or `WITH` query that the select reads.
    fn input(self, name: &str) -> Option<SqlType> {
        let joined = self
            .select
            .from
            .iter()
            .flat_map(|from| from.joins.iter().map(|join| &join.relation).chain([&from.relation]));
        let mut queries = joined.filter_map(|relation| match relation {
            TableFactor::Derived { subquery, .. } => Some(subquery),
            TableFactor::Table { name: table, .. } => {
                let table = &table.0.last()?.as_ident()?.value;
                let mut named = self.outermost.with.iter().flat_map(|with| &with.cte_tables);
                Some(&named.find(|query| query.alias.name.value.eq_ignore_ascii_case(table))?.query)
            }
            _ => None,
        });
        queries.find_map(|query| self.inside(query)?.output(name))
    }
}

fn is_whole(ty: &SqlType) -> bool {
    matches!(ty, SqlType::Int8 | SqlType::Bool)
}

/// SQLite's `CAST` goes only by a type's storage class: it neither rounds nor makes a date.
fn computed(ty: SqlType) -> SqlType {
    match ty {
        SqlType::Int8 | SqlType::Bytea => ty,
        SqlType::Float8 | SqlType::Numeric(_) => SqlType::Float8,
        _ => SqlType::Text,
    }
}
