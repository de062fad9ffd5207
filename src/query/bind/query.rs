//! A whole query: its `WITH`, its body, and the `ORDER BY` and `LIMIT` that end it.

use datafusion::common::DFSchema;
use datafusion::functions_window::rank::rank_udwf;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, Values, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, LimitClause, OrderByExpr, OrderByKind, SetExpr, TopQuantity};

use super::scope::{Clause, Field, Label, Scope};
use super::{Binder, Rows, refuse, unsupported};
use crate::error::Result;
use crate::functions::{Coercion, Typed};
use crate::query::nodes;
use crate::types::Value;
use crate::types::{Column, SqlType, arrow_schema};
use crate::{bail, error};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::cast;
use datafusion::logical_expr::expr::WindowFunction;

/// What follows a query's body.
#[derive(Default)]
pub struct Ending<'q> {
    pub order_by: &'q [OrderByExpr],
    skip: Option<Expr>,
    fetch: Option<Expr>,
    pub with_ties: bool,
    /// Whether `fetch` is a float that says how many of each hundred rows to keep.
    is_percent: bool,
}

impl Binder<'_> {
    pub(super) fn query(&mut self, query: &ast::Query) -> Result<Rows> {
        let rows = self.untyped_query(query)?;
        self.settle(rows)
    }

    /// As `query`, but a bare NULL is an `int`, which matters to the table that `SELECT ... INTO` makes.
    pub(super) fn tsql_result(&mut self, query: &ast::Query) -> Result<Rows> {
        let rows = self.untyped_query(query)?;
        let is_null =
            |field: &Field| field.untyped.as_ref().and_then(Expr::as_literal).is_some_and(ScalarValue::is_null);
        if !rows.fields.iter().any(is_null) {
            return self.settle(rows);
        }
        let value = |field: &Field| if is_null(field) { Value::null(SqlType::Int4).into() } else { field.typed() };
        let values = rows.fields.iter().map(|field| Ok((field.label.clone(), self.known(value(field))?)));
        self.project(rows.plan.clone(), values.collect::<Result<_>>()?)
    }

    /// Makes text of the columns whose type nothing has decided.
    pub(super) fn settle(&self, mut rows: Rows) -> Result<Rows> {
        for field in &mut rows.fields {
            if let Some(literal) = field.untyped.take() {
                field.ty = self.known(Typed::new(literal, SqlType::Unknown))?.ty;
            }
        }
        Ok(rows)
    }

    /// As `query`, but a bare literal keeps the type `Unknown`, for a `UNION` to decide.
    pub(super) fn untyped_query(&mut self, query: &ast::Query) -> Result<Rows> {
        refuse(&[(query.for_clause.is_some(), "FOR XML, FOR JSON or FOR BROWSE")])?;
        self.nested(|binder| {
            let outer_ctes = binder.place.ctes.len();
            if let Some(with) = &query.with {
                binder.declare_ctes(with)?;
            }
            let ending = binder.ending(query)?;
            let rows = binder.under_locks(&query.locks, |binder| binder.body(&query.body, ending))?;
            binder.place.ctes.truncate(outer_ctes);
            Ok(rows)
        })
    }

    pub(super) fn body(&mut self, body: &SetExpr, ending: Ending) -> Result<Rows> {
        let rows = match body {
            SetExpr::Select(select) => return self.select(select, ending),
            SetExpr::Query(query) => self.untyped_query(query)?,
            SetExpr::SetOperation { .. } => self.nested(|binder| binder.set_operation(body))?,
            SetExpr::Values(values) => self.values(values)?,
            _ => return Err(unsupported("INSERT, UPDATE or DELETE inside WITH or a subquery")),
        };
        if ending.order_by.is_empty() {
            return Ok(Rows { plan: self.end(rows.plan, Vec::new(), ending)?, fields: rows.fields });
        }
        let rows = self.settle(rows)?;
        let scope = Scope { tables: Vec::new(), columns: rows.fields.clone() };
        let (order, _) = self.in_scope(scope, Clause::plain("ORDER BY"), |binder| {
            let key = |key: &OrderByExpr| {
                let value = match position(&key.expr, rows.fields.len(), "ORDER BY")? {
                    Some(at) => rows.fields[at].typed(),
                    None => binder.expr(&key.expr)?,
                };
                binder.sort_by(value, key)
            };
            ending.order_by.iter().map(key).collect()
        })?;
        let plan = self.end(rows.plan, order, ending)?;
        Ok(Rows { plan: self.keep_only(plan, &rows.fields)?, fields: rows.fields })
    }

    fn ending<'q>(&mut self, query: &'q ast::Query) -> Result<Ending<'q>> {
        let mut ending = Ending::default();
        match query.order_by.as_ref().map(|order| &order.kind) {
            Some(OrderByKind::Expressions(keys)) => ending.order_by = keys,
            Some(OrderByKind::All(_)) => return Err(unsupported("ORDER BY ALL")),
            None => {}
        }
        match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                ending.skip =
                    offset.as_ref().map(|offset| self.row_count(&offset.value, "OFFSET")).transpose()?.flatten();
                ending.fetch = limit.as_ref().map(|limit| self.row_count(limit, "LIMIT")).transpose()?.flatten();
            }
            Some(LimitClause::OffsetCommaLimit { .. }) => return Err(unsupported("LIMIT with two numbers")),
            None => {}
        }
        if let Some(fetch) = &query.fetch {
            refuse(&[(fetch.percent, "FETCH ... PERCENT")])?;
            let count = fetch.quantity.as_ref().map_or(Ok(Some(lit(1_i64))), |count| self.row_count(count, "LIMIT"))?;
            ending.limit_to(count, fetch.with_ties)?;
        }
        Ok(ending)
    }

    pub(super) fn top(&mut self, top: &ast::Top, ending: &mut Ending) -> Result<()> {
        ending.is_percent = top.percent;
        let count = match &top.quantity {
            Some(TopQuantity::Constant(count)) if top.percent => {
                Some(self.percentage(&ast::Expr::value(ast::Value::Number(count.to_string(), false)))?)
            }
            Some(TopQuantity::Expr(count)) if top.percent => Some(self.percentage(count)?),
            Some(TopQuantity::Constant(count)) => Some(lit(i64::try_from(*count).unwrap_or(i64::MAX))),
            Some(TopQuantity::Expr(count)) => self.row_count(count, "LIMIT")?,
            None => None,
        };
        ending.limit_to(count, top.with_ties)
    }

    fn percentage(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let share = self.lone_expr(expr, "TOP")?;
        let share = self.cx.cast(share, &SqlType::Float8, Coercion::Assignment)?;
        match self.constant(&share)?.map(|value| value.scalar) {
            Some(ScalarValue::Float64(Some(0.0..=100.0))) | None => Ok(share.expr),
            Some(_) => bail!(INVALID_ROW_COUNT_IN_LIMIT_CLAUSE, "TOP ... PERCENT must be from 0 to 100"),
        }
    }

    /// The first rows that make up at least a percentage of all.
    fn first_percent(
        &self,
        plan: LogicalPlan,
        order: Vec<SortExpr>,
        share: Expr,
        with_ties: bool,
    ) -> Result<LogicalPlan> {
        let (function, total) = (if with_ties { rank_udwf() } else { row_number_udwf() }, self.names.fresh("count"));
        let plan =
            nodes::windows(plan, vec![(total.clone(), WindowFunction::new(count_udaf(), vec![lit(1_i64)]).into())])?;
        let (plan, number) = nodes::number_rows(&self.names, plan, function, Vec::new(), order.clone())?;
        let float = |number: Expr| cast(number, SqlType::Float8.arrow());
        let is_needed = float((number - lit(1_i64)) * lit(100_i64)).lt(share * float(nodes::column(&total)));
        Ok(nodes::sort(nodes::filter(plan, vec![is_needed])?, order))
    }

    /// The number in a `LIMIT` or `OFFSET`. NULL is the same as none.
    pub(super) fn row_count(&mut self, expr: &ast::Expr, clause: &'static str) -> Result<Option<Expr>> {
        let count = self.lone_expr(expr, clause)?;
        let count = self.cx.cast(count, &SqlType::Int8, Coercion::Assignment)?;
        Ok(match self.constant(&count)?.map(|value| value.scalar) {
            Some(ScalarValue::Int64(Some(..0))) if clause == "LIMIT" => {
                bail!(INVALID_ROW_COUNT_IN_LIMIT_CLAUSE, "LIMIT must not be negative")
            }
            Some(ScalarValue::Int64(Some(..0))) => {
                bail!(INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE, "OFFSET must not be negative")
            }
            Some(ScalarValue::Int64(None)) if self.is_tsql() => {
                bail!(INVALID_ROW_COUNT_IN_LIMIT_CLAUSE, "a number of rows must not be NULL")
            }
            Some(number) => (!number.is_null()).then(|| lit(number)),
            None => Some(count.expr),
        })
    }

    /// Sorts and limits a plan, which may gain a column.
    pub(super) fn end(&self, plan: LogicalPlan, order: Vec<SortExpr>, ending: Ending) -> Result<LogicalPlan> {
        if let Some(share) = ending.fetch.clone().filter(|_| ending.is_percent) {
            return Ok(nodes::limit(self.first_percent(plan, order, share, ending.with_ties)?, ending.skip, None));
        }
        let Ending { skip, fetch: Some(fetch), with_ties: true, .. } = ending else {
            return Ok(nodes::limit(nodes::sort(plan, order), ending.skip, ending.fetch));
        };
        if order.is_empty() {
            bail!(SYNTAX_ERROR, "WITH TIES cannot be specified without ORDER BY clause");
        }
        let (plan, rank) = nodes::number_rows(&self.names, plan, rank_udwf(), Vec::new(), order.clone())?;
        let within = (rank - skip.clone().unwrap_or(lit(0_i64))).lt_eq(fetch.clone());
        let plan = nodes::filter(plan, vec![within, fetch.gt(lit(0_i64))])?;
        Ok(nodes::limit(nodes::sort(plan, order), skip, None))
    }

    /// NULL sorts as if it were the greatest value, or in T-SQL the least, unless the key says otherwise.
    pub(super) fn sort_by(&self, value: Typed, key: &OrderByExpr) -> Result<SortExpr> {
        let ascending = key.options.asc.unwrap_or(true);
        Ok(self
            .cx
            .sort_key(&self.known(value)?)?
            .sort(ascending, key.options.nulls_first.unwrap_or(ascending == self.is_tsql())))
    }

    /// Drops the columns that only a sort or a join needed.
    pub(super) fn keep_only(&self, plan: LogicalPlan, fields: &[Field]) -> Result<LogicalPlan> {
        let mut wanted: Vec<_> = fields.iter().map(|field| nodes::column(&field.column)).collect();
        let carried = self.carried.columns_in(&plan).into_iter().filter(|column| !wanted.contains(column));
        wanted.extend(carried.collect::<Vec<_>>());
        if nodes::columns(&plan) == wanted { Ok(plan) } else { nodes::project(plan, wanted) }
    }

    fn values(&mut self, list: &ast::Values) -> Result<Rows> {
        let width = list.rows.first().map_or(0, |row| row.len());
        let mut by_column = vec![Vec::new(); width];
        for row in &list.rows {
            if row.len() != width {
                bail!(SYNTAX_ERROR, "VALUES lists must all be the same length");
            }
            for (column, expr) in by_column.iter_mut().zip(row.iter()) {
                column.push(self.lone_expr(expr, "VALUES")?);
            }
        }
        let (mut fields, mut values) = (Vec::new(), vec![Vec::new(); list.rows.len()]);
        for (number, column) in (1..).zip(by_column) {
            let column = self.cx.unify("VALUES", column)?;
            fields.push(self.field(Label::exact(format!("column{number}")), column[0].declaration()));
            values.iter_mut().zip(column).for_each(|(row, value)| row.push(value.expr));
        }
        let schema = DFSchema::try_from(layout(&fields))?.into();
        Ok(Rows { plan: LogicalPlan::Values(Values { schema, values }), fields })
    }
}

impl Ending<'_> {
    /// DataFusion drops a subquery's sort unless a limit needs it, so this adds one that lets all rows through.
    pub fn keep_order(&mut self) {
        if self.skip.is_none() {
            self.fetch.get_or_insert(lit(i64::MAX));
        }
    }

    fn limit_to(&mut self, count: Option<Expr>, with_ties: bool) -> Result<()> {
        if self.fetch.is_some() {
            bail!(SYNTAX_ERROR, "a query can have only one of TOP, LIMIT and FETCH");
        }
        (self.fetch, self.with_ties) = (count, with_ties);
        Ok(())
    }
}

/// The Arrow schema of a plan with these fields.
pub fn layout(fields: &[Field]) -> datafusion::arrow::datatypes::SchemaRef {
    arrow_schema(&fields.iter().map(|field| Column::new(&field.column, field.ty.clone())).collect::<Vec<_>>())
}

/// Which of `count` result columns a key such as `ORDER BY 2` means, if it is a number.
pub fn position(key: &ast::Expr, count: usize, clause: &str) -> Result<Option<usize>> {
    let value = match key {
        ast::Expr::Nested(inner) => return position(inner, count, clause),
        ast::Expr::Value(value) => &value.value,
        ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr }
            if let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = &**expr =>
        {
            bail!(INVALID_COLUMN_REFERENCE, "{clause} position -{digits} is not in select list")
        }
        _ => return Ok(None),
    };
    match value {
        ast::Value::Placeholder(_) => Ok(None),
        ast::Value::Number(digits, _) if let Ok(number) = digits.parse::<usize>() => match number {
            1.. if number <= count => Ok(Some(number - 1)),
            _ => bail!(INVALID_COLUMN_REFERENCE, "{clause} position {number} is not in select list"),
        },
        _ => Err(error!(SYNTAX_ERROR, "non-integer constant in {clause}")),
    }
}
