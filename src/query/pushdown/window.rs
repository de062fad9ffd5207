//! Adding window functions to a query builder.
//!
//! ```text
//! SELECT t2.c1 FROM (SELECT t1.id AS c1, ROW_NUMBER() OVER (PARTITION BY ... ORDER BY ...) AS c2 FROM ...) AS t2
//! WHERE t2.c2 <= $1
//! ```
//!
//! A window leaves as many rows as it reads. So `rewrite` takes it back unless a filter, a limit or a grouping above it
//! is sent too.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    Expr, SortExpr, Window, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, cast,
};
use datafusion::scalar::ScalarValue;

use super::aggregate::{Fold, Groups};
use super::builder::QueryBuilder;
use super::select::order_by;
use super::{Local, Pushed};
use crate::source::dialect::{Form, Purpose, SortKey, Sql, Term};
use crate::sql;
use crate::types::{Column, SqlType};

/// A window in a statement, whose rows no later step has reduced.
#[derive(Clone, Debug)]
pub struct Unreduced {
    /// It tells the plan's node from others.
    pub schema: DFSchemaRef,
    /// Whether it has partitions or an order. PostgreSQL then leaves the rows sorted, and a source need not.
    pub sorts: bool,
}

/// The partitions and the order of a call.
struct Sorting {
    partition: Vec<Sql>,
    order: Vec<SortKey>,
    /// Whether no key of the order can be long. SQL Server refuses others in a `RANGE` frame.
    has_short_keys: bool,
}

impl QueryBuilder {
    pub fn window(mut self, window: &Window) -> Pushed<Self> {
        if !self.dialect().limits().windows {
            return Err(Local::because("the source has no window functions"));
        }
        self.require_exact()?;
        self.open();
        let mut sorts = false;
        for (call, field) in window.window_expr.iter().zip(&window.schema.fields()[self.outputs.len()..]) {
            let Expr::WindowFunction(call) = call.clone().unalias() else { return Err(unsent("such a window")) };
            let term = self.window_call(&call)?;
            let output = if *field.data_type() == DataType::UInt64 {
                cast(self.add(term, Column::new("rank", SqlType::Int8), false), DataType::UInt64)
            } else {
                self.add_computed(term, field)?
            };
            self.outputs.push(output);
            sorts |= !call.params.partition_by.is_empty() || call.params.order_by.iter().any(is_key);
        }
        self.schema = Arc::clone(&window.schema);
        if sorts {
            self.select.order.clear();
        }
        self.wrap();
        self.unreduced_windows.push(Unreduced { schema: Arc::clone(&window.schema), sorts });
        Ok(self)
    }

    fn window_call(&self, call: &WindowFunction) -> Pushed<Term> {
        let WindowFunctionParams { args, filter, window_frame, .. } = &call.params;
        let inputs = args.iter().chain(filter.as_deref()).chain(&call.params.partition_by);
        for input in inputs.chain(call.params.order_by.iter().map(|key| &key.expr)) {
            self.require_leakproof(&self.resolve(input)?)?;
        }
        let sorting = self.sorting(&call.params)?;
        match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => {
                let call = AggregateFunction::new_udf(
                    function.clone(),
                    args.clone(),
                    call.params.distinct,
                    filter.clone(),
                    Vec::new(),
                    None,
                );
                self.framed(&self.resolve(&Expr::AggregateFunction(call))?, &sorting, window_frame)
            }
            WindowFunctionDefinition::WindowUDF(function) => self.positional(function.name(), args, &sorting),
        }
    }

    fn sorting(&self, call: &WindowFunctionParams) -> Pushed<Sorting> {
        let scope = self.scope();
        let mut partition = Vec::new();
        for key in &call.partition_by {
            let key = self.resolve(key)?;
            if key.as_literal().is_none() {
                partition.push(scope.key(&scope.operand(&key)?, Purpose::Group)?.sql);
            }
        }
        let mut has_short_keys = true;
        let order = self.order(&call.order_by, |term, _| {
            has_short_keys &= term.ty.size() >= 0 || term.ty.is_number();
            // Values that are equal must tie.
            Ok(scope.key(term, Purpose::Sort { last: false })?.sql)
        })?;
        Ok(Sorting { partition, order, has_short_keys })
    }

    /// A function of a row's position in the order, which has no frame.
    fn positional(&self, name: &str, args: &[Expr], sorting: &Sorting) -> Pushed<Term> {
        if sorting.order.is_empty() {
            return Err(Local(format!("{name} has no order")));
        }
        let form = |form| self.dialect().form(form);
        let over = self.over(&sorting.partition, &sorting.order, None);
        let count = |count: &Expr| count.as_literal().and_then(small_count).ok_or_else(|| unsent("such a count"));
        let ranking = |call: Sql| Term { nullable: false, ..Term::new(sql!("{}{}", call, over), SqlType::Int8) };
        Ok(match (name, args) {
            ("row_number", []) => ranking(sql!(form(Form::RowNumber))),
            ("rank", []) => ranking(sql!(form(Form::Rank))),
            ("dense_rank", []) => ranking(sql!(form(Form::DenseRank))),
            ("ntile", [buckets]) => ranking(sql!(form(Form::Ntile), count(buckets)?)),
            ("lag" | "lead", [value, offset]) => {
                let value = self.scope().operand(&self.resolve(value)?)?;
                if value.ty.foreign().is_some() {
                    return Err(unsent(&format!("{name} of {}", value.ty)));
                }
                let call = sql!(form(if name == "lag" { Form::Lag } else { Form::Lead }), value, count(offset)?);
                Term::new(sql!("{}{}", call, over), value.ty)
            }
            _ => return Err(unsent(name)),
        })
    }

    /// An aggregate over a frame: the whole partition, the rows up to the last peer, or rows around the current one.
    fn framed(&self, aggregate: &Expr, sorting: &Sorting, frame: &WindowFrame) -> Pushed<Term> {
        let (start, end) = (&frame.start_bound, &frame.end_bound);
        let ends_at_peers = frame.units != WindowFrameUnits::Rows && *end == WindowFrameBound::CurrentRow;
        let over = if start.is_unbounded() && (end.is_unbounded() || ends_at_peers && sorting.order.is_empty()) {
            self.over(&sorting.partition, &[], None)
        } else if start.is_unbounded() && ends_at_peers && sorting.has_short_keys {
            self.over(&sorting.partition, &sorting.order, None)
        } else {
            let rows = self.rows_frame(frame).filter(|_| !sorting.order.is_empty());
            self.over(&sorting.partition, &sorting.order, Some(rows.ok_or_else(|| unsent("such a frame"))?))
        };
        match Fold::of(&self.scope(), aggregate, Groups::Whole)? {
            Fold::Sum(term) if term.ty.is_float() => Err(Local::because("the source may add floats in another order")),
            Fold::Extreme { .. } if !start.is_unbounded() || !self.dialect().limits().window_extremes => {
                Err(Local::because("the source would read the frame again for each row"))
            }
            fold => self.result(fold, &over),
        }
    }

    /// A `ROWS` frame, if it holds the current row. Sources differ on frames that can be empty.
    fn rows_frame(&self, frame: &WindowFrame) -> Option<Sql> {
        use WindowFrameBound::{CurrentRow, Following, Preceding};
        let form = |form| self.dialect().form(form);
        let distance = |rows: &ScalarValue| match rows.is_null() {
            true => Some(sql!(form(Form::Unbounded))),
            false => small_count(rows).map(|rows| sql!("{}", rows)),
        };
        let start = match &frame.start_bound {
            Preceding(rows) => sql!(form(Form::Preceding), distance(rows)?),
            CurrentRow => sql!(form(Form::CurrentRow)),
            Following(_) => return None,
        };
        let end = match &frame.end_bound {
            Following(rows) => sql!(form(Form::Following), distance(rows)?),
            CurrentRow => sql!(form(Form::CurrentRow)),
            Preceding(_) => return None,
        };
        (frame.units == WindowFrameUnits::Rows).then(|| sql!(form(Form::RowsBetween), start, end))
    }

    fn over(&self, partition: &[Sql], order: &[SortKey], frame: Option<Sql>) -> Sql {
        let form = |form| self.dialect().form(form);
        let partition = (!partition.is_empty()).then(|| sql!(form(Form::PartitionBy), Sql::join(", ", partition)));
        let order = order_by(self.dialect(), order).map(|order| sql!(form(Form::OrderBy), order));
        sql!(form(Form::Over), Sql::join(" ", [partition, order, frame].into_iter().flatten()))
    }
}

/// False for the constant by which DataFusion sorts a `RANGE` frame that has no order.
fn is_key(key: &SortExpr) -> bool {
    key.expr.as_literal().is_none()
}

/// A count of rows that every source takes as a literal.
fn small_count(count: &ScalarValue) -> Option<i64> {
    let count = i32::try_from(count.cast_to(&DataType::Int32).ok()?).ok()?;
    (count > 0).then_some(count.into())
}

fn unsent(what: &str) -> Local {
    Local(format!("{what} is not sent to sources"))
}
