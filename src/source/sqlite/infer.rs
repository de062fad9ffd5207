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

use super::catalog::{sql_type, view_text};
use super::dialect::SqliteDialect;
use crate::source::dialect::Dialect;
use crate::types::SqlType;

/// The depth limit. Deeper expressions, and recursive queries, are left as text.
const DEEPEST: usize = 128;
/// The limit on steps in all. Whatever has no type by then is left as text.
const MAX_STEPS: usize = 10_000;

/// A type for each of the named result columns of a query or a view's definition, where one can be told.
pub fn types(database: &Connection, text: &str, names: &[&str]) -> Vec<Option<SqlType>> {
    types_within(database, text, names, None, (0, &Cell::new(0)))
}

/// As [`types`], for a view at some depth of a query. With `only`, all but that column are left without a type.
fn types_within(
    database: &Connection,
    text: &str,
    names: &[&str],
    only: Option<usize>,
    (depth, steps): (usize, &Cell<usize>),
) -> Vec<Option<SqlType>> {
    let query = match Parser::parse_sql(&SQLiteDialect {}, text).ok().and_then(|mut statements| statements.pop()) {
        Some(Statement::Query(query)) => query,
        Some(Statement::CreateView(view)) => view.query,
        _ => return Vec::new(),
    };
    let Some(select) = first_select(&query.body) else { return Vec::new() };
    let scope = Scope { database, outermost: &query, select, depth, steps };
    let is_wanted = |position: usize| only.is_none_or(|only| only == position);
    // A `*` hides which item gives which column, so then go by name.
    let items: Option<Vec<_>> = select.projection.iter().map(expression).collect();
    match items {
        Some(items) => {
            items.into_iter().enumerate().map(|(at, item)| is_wanted(at).then(|| scope.type_of(item))?).collect()
        }
        None => names.iter().enumerate().map(|(at, name)| is_wanted(at).then(|| scope.output(name))?).collect(),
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
        let qualifier = if let Expr::CompoundIdentifier(parts) = reference { parts.iter().rev().nth(1) } else { None };
        declared.or_else(|| self.input(qualifier.map(|part| part.value.as_str()), name))
    }

    /// The type of a column of the select's own result.
    fn output(self, name: &str) -> Option<SqlType> {
        let named = self.select.projection.iter().find_map(|item| match item {
            SelectItem::ExprWithAlias { expr, alias } if alias.value.eq_ignore_ascii_case(name) => Some(expr),
            SelectItem::UnnamedExpr(expr @ Expr::Identifier(last)) if last.value.eq_ignore_ascii_case(name) => {
                Some(expr)
            }
            SelectItem::UnnamedExpr(expr @ Expr::CompoundIdentifier(parts))
                if parts.last()?.value.eq_ignore_ascii_case(name) =>
            {
                Some(expr)
            }
            _ => None,
        });
        named.map_or_else(|| self.input(None, name), |expr| self.type_of(expr))
    }

    /// The type of a column of a derived table, a `WITH` query or a view that the select reads.
    fn input(self, qualifier: Option<&str>, name: &str) -> Option<SqlType> {
        let from = self.select.from.iter();
        let mut joined = from.flat_map(|from| from.joins.iter().map(|join| &join.relation).chain([&from.relation]));
        let is_meant = |own: Option<&String>| {
            qualifier.is_none_or(|wanted| own.is_some_and(|own| own.eq_ignore_ascii_case(wanted)))
        };
        joined.find_map(|relation| match relation {
            TableFactor::Derived { subquery, alias, .. } if is_meant(alias.as_ref().map(|alias| &alias.name.value)) => {
                self.inside(subquery)?.output(name)
            }
            TableFactor::Table { name: table, alias, .. } => {
                let table = &table.0.last()?.as_ident()?.value;
                let mut named = self.outermost.with.iter().flat_map(|with| &with.cte_tables);
                match named.find(|query| query.alias.name.value.eq_ignore_ascii_case(table)) {
                    _ if !is_meant(Some(alias.as_ref().map_or(table, |alias| &alias.name.value))) => None,
                    Some(query) => self.inside(&query.query)?.output(name),
                    None => self.view_column(table, name),
                }
            }
            _ => None,
        })
    }

    fn view_column(self, view: &str, name: &str) -> Option<SqlType> {
        let Self { database, depth, steps, .. } = self.deeper()?;
        let all = database.prepare(&format!("SELECT * FROM {}", SqliteDialect.quote(view))).ok()?;
        let names: Vec<_> = all.column_names().collect();
        let position = names.iter().position(|own| own.eq_ignore_ascii_case(name))?;
        let declared = all.columns().nth(position)?.decl_type().map(sql_type);
        declared.or_else(|| {
            let text = view_text(database, view).ok()??;
            types_within(database, &text, &names, Some(position), (depth, steps)).into_iter().nth(position)?
        })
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
