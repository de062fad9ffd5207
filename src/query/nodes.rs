//! Plan nodes and expressions, built exactly as asked.
//!
//! Every column in a plan has a name that no other has, such as `price_7`. So an expression means
//! the same wherever it is moved, and no node needs to qualify or rename its input.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, NullEquality, UnnestOptions};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, ColumnarValue, EmptyRelation, Expr, FetchType, Filter, Join, JoinConstraint, JoinType,
    Limit, LogicalPlan, Operator, Projection, SkipType, Sort, SortExpr, Unnest, Window, WindowFrame, WindowUDF,
    binary_expr, lit,
};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::prelude::cast;
use datafusion::scalar::ScalarValue;

use crate::error::Result;
use crate::functions::check_batch;
use crate::types::SqlType;

/// Hands out the names of one plan.
#[derive(Default)]
pub struct Names(Cell<usize>);

impl Names {
    pub fn number(&self) -> usize {
        self.0.replace(self.0.get() + 1) + 1
    }

    /// A new unique name, based on `hint` so that a reader of `EXPLAIN` recognises it.
    pub fn fresh(&self, hint: &str) -> String {
        let letters: String = hint.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(32).collect();
        let stem = letters.trim_start_matches(|c: char| !c.is_ascii_alphabetic()).to_ascii_lowercase();
        format!("{}_{}", if stem.is_empty() { "value" } else { &stem }, self.number())
    }
}

pub fn column(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

pub fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// What a query without FROM reads.
pub fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) })
}

/// The values of a plan that only selects literals from [`one_row`].
pub fn constant_row(plan: &LogicalPlan) -> Option<Vec<ScalarValue>> {
    let LogicalPlan::Projection(projection) = plan else { return None };
    let literal = |expr: &Expr| expr.clone().unalias().as_literal().cloned();
    projection.expr.iter().map(literal).collect::<Option<_>>().filter(|_| *projection.input == one_row())
}

/// Whether a plan plainly has no rows, as with `WHERE 1 = 0` or `LIMIT 0`.
pub fn is_void(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Filter(filter) => is_false(&filter.predicate),
        LogicalPlan::Limit(limit) if matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(0)))) => {
            matches!(limit.get_skip_type(), Ok(SkipType::Literal(_)))
        }
        LogicalPlan::Projection(Projection { input, .. }) | LogicalPlan::Sort(Sort { input, .. }) => is_void(input),
        _ => false,
    }
}

fn is_false(condition: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else {
        return *condition == lit(false);
    };
    matches!((left.as_literal(), right.as_literal()), (Some(ScalarValue::Int32(a)), Some(ScalarValue::Int32(b))) if a != b)
}

pub fn project(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?))
}

/// Keeps the input's columns and adds these.
pub fn extend(input: LogicalPlan, added: Vec<Expr>) -> Result<LogicalPlan> {
    if added.is_empty() {
        return Ok(input);
    }
    let exprs = [columns(&input), added].concat();
    project(input, exprs)
}

pub fn filter(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(match chain(Operator::And, conditions) {
        Some(predicate) => LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(input))?),
        None => input,
    })
}

/// Joins two plans on `conditions`, among which the optimizer finds the keys.
pub fn join(left: LogicalPlan, right: LogicalPlan, kind: JoinType, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    let filter = chain(Operator::And, conditions).or((kind != JoinType::Inner).then(|| lit(true)));
    keyed_join(left, right, kind, Vec::new(), filter, Nulls::Unequal)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Nulls {
    Unequal,
    /// NULL matches NULL, as in `INTERSECT`.
    Equal,
    /// NULL might be any value, as in `NOT IN`.
    Unknown,
}

pub fn keyed_join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    keys: Vec<(Expr, Expr)>,
    filter: Option<Expr>,
    nulls: Nulls,
) -> Result<LogicalPlan> {
    let equality = if nulls == Nulls::Equal { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing };
    let (left, right) = (Arc::new(left), Arc::new(right));
    let join = Join::try_new(left, right, keys, filter, kind, JoinConstraint::On, equality, nulls == Nulls::Unknown);
    Ok(LogicalPlan::Join(join?))
}

pub fn aggregate(input: LogicalPlan, groups: Vec<Expr>, aggregates: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), groups, aggregates)?))
}

pub fn sort(input: LogicalPlan, expr: Vec<SortExpr>) -> LogicalPlan {
    if expr.is_empty() {
        return input;
    }
    LogicalPlan::Sort(datafusion::logical_expr::Sort { expr, input: Arc::new(input), fetch: None })
}

pub fn limit(input: LogicalPlan, skip: Option<Expr>, fetch: Option<Expr>) -> LogicalPlan {
    if skip.is_none() && fetch.is_none() {
        return input;
    }
    LogicalPlan::Limit(Limit { skip: skip.map(Box::new), fetch: fetch.map(Box::new), input: Arc::new(input) })
}

/// Replaces each array column by its elements, side by side. `keep_empty` keeps a row without any.
pub fn unnest(input: LogicalPlan, arrays: Vec<Column>, keep_empty: bool) -> Result<LogicalPlan> {
    use datafusion::common::NullHandling::{Drop, PreserveAndExpandEmpty};
    let options = UnnestOptions::new().with_null_handling(if keep_empty { PreserveAndExpandEmpty } else { Drop });
    Ok(LogicalPlan::Unnest(Unnest::try_new(Arc::new(input), arrays, options)?))
}

/// Adds a named column for each window call. Calls that sort the rows alike share a node.
pub fn windows(mut plan: LogicalPlan, mut calls: Vec<(String, Expr)>) -> Result<LogicalPlan> {
    let sorting = |call: &Expr| match call {
        Expr::WindowFunction(call) => Some((call.params.partition_by.clone(), call.params.order_by.clone())),
        _ => None,
    };
    while let Some(first) = calls.first().map(|(_, call)| sorting(call)) {
        let alike = calls.extract_if(.., |(_, call)| sorting(call) == first).map(|(name, call)| call.alias(name));
        plan = LogicalPlan::Window(Window::try_new(alike.collect(), Arc::new(plan))?);
    }
    Ok(plan)
}

/// Adds `row_number` or `rank` to the input, and returns it as a `bigint`.
pub fn number_rows(
    names: &Names,
    input: LogicalPlan,
    function: Arc<WindowUDF>,
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
) -> Result<(LogicalPlan, Expr)> {
    let name = names.fresh(function.name());
    let mut call = WindowFunction::new(function, Vec::new());
    (call.params.partition_by, call.params.order_by) = (partition_by, order_by);
    call.params.window_frame = WindowFrame::new(Some(true));
    let number = cast(column(&name), SqlType::Int8.arrow());
    Ok((windows(input, vec![(name, call.into())])?, number))
}

/// Joins operands with `AND` or `OR` in a balanced tree, so that thousands of them stay shallow.
pub fn chain(operator: Operator, mut operands: Vec<Expr>) -> Option<Expr> {
    if operands.len() < 2 {
        return operands.pop();
    }
    let right = operands.split_off(operands.len().div_ceil(2));
    Some(binary_expr(chain(operator, operands)?, operator, chain(operator, right)?))
}

/// Compiles an expression for batches with this schema.
pub fn compile(expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    Ok(create_physical_expr(expr, schema, &ExecutionProps::new(), &Default::default())?)
}

/// A compiled expression's value for each row, within the memory of its statement.
pub fn evaluate(expr: &dyn PhysicalExpr, rows: &RecordBatch) -> Result<ArrayRef> {
    let result = expr.evaluate(rows)?;
    if let ColumnarValue::Scalar(value) = &result {
        check_batch((value.size() - size_of::<ScalarValue>()).saturating_mul(rows.num_rows()))?;
    }
    Ok(result.into_array(rows.num_rows())?)
}

/// The value of an expression that needs no row.
pub fn evaluate_constant(expr: &Expr) -> Result<ScalarValue> {
    let schema = DFSchema::empty();
    let options = datafusion::arrow::array::RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(Arc::clone(schema.inner()), Vec::new(), &options)?;
    Ok(ScalarValue::try_from_array(&compile(expr, &schema)?.evaluate(&row)?.into_array(1)?, 0)?)
}

/// Whether `test` holds for the expression or any part of it.
pub fn contains(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(false)
}

/// Swaps each outermost part for which `with` has a replacement.
pub fn replace(expr: Expr, mut with: impl FnMut(&Expr) -> Result<Option<Expr>>) -> Result<Expr> {
    use datafusion::common::tree_node::TreeNodeRecursion::Jump;
    let replaced = expr.transform_down(|part| {
        Ok(match with(&part)? {
            Some(new) => Transformed::new(new, true, Jump),
            None => Transformed::no(part),
        })
    });
    Ok(replaced?.data)
}

/// [`replace`] in every expression of a plan. Each replacement must keep the layout.
pub fn replace_in_plan(plan: LogicalPlan, mut with: impl FnMut(&Expr) -> Result<Option<Expr>>) -> Result<LogicalPlan> {
    let replaced =
        plan.transform_up(|node| node.map_expressions(|expr| Ok(Transformed::yes(replace(expr, &mut with)?))));
    Ok(replaced?.data)
}

/// Whether `test` holds for any part of any expression of a plan.
pub fn plan_contains(plan: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> bool {
    plan.exists(|node| Ok(node.expressions().iter().any(|expr| contains(expr, &test)))).unwrap_or(false)
}

pub fn has_join(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_)))).unwrap_or(false)
}
