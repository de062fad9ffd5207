//! Rules that put steps which cannot spill into forms that can.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, Sort, binary_expr, lit, when,
};
use datafusion::scalar::ScalarValue;

use crate::error::Result;
use crate::query::barrier::Barrier;
use crate::query::nodes::{self, column};

/// The most rows that a sort with a limit keeps in a heap.
pub const MAX_HEAP_ROWS: usize = 50_000;

/// Whether [`let_spill`] may change a bound plan, once that is optimized.
pub fn could_spill_more(plan: &LogicalPlan) -> bool {
    let is_sorted = |plan: &LogicalPlan| plan.exists(|node| Ok(matches!(node, LogicalPlan::Sort(_))));
    nodes::plan_contains(plan, |expr| distinct_call(expr).is_some())
        || plan.exists(|node| Ok(matches!(node, LogicalPlan::Limit(_)) && is_sorted(node)?)).unwrap_or(false)
}

/// Rewrites a plan that has run out of memory. The forms that can spill are slower, and so not the first choice.
pub fn let_spill(plan: LogicalPlan) -> Result<LogicalPlan> {
    sort_in_full(group_distinct_values(plan)?, 0)
}

/// Makes a sort with a limit above `heap_rows` a whole sort, since the heap of the first rows cannot spill.
///
/// ```text
/// Sort: a, fetch=2147483647     =>     Limit: 2147483647
///                                        Barrier
///                                          Sort: a
/// ```
pub fn sort_in_full(plan: LogicalPlan, heap_rows: usize) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up(|node| match node {
        LogicalPlan::Sort(Sort { expr, input, fetch: Some(fetch) }) if fetch > heap_rows => {
            let sorted = Barrier::over(LogicalPlan::Sort(Sort { expr, input, fetch: None }), BTreeSet::new());
            Ok(Transformed::yes(nodes::limit(sorted, None, Some(lit(i64::try_from(fetch).unwrap_or(i64::MAX))))))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(rewritten?.data)
}

/// Finds the values of `count(DISTINCT x)` and `sum(DISTINCT x)` by grouping. Each row is repeated once for each such
/// call, and once for all the other aggregates.
///
/// ```text
/// Aggregate: by g, count(DISTINCT x), sum(y)
///
/// Aggregate: by g, count(x1), first_value(s) FILTER (copy = 0)
///   Aggregate: by g, copy, CASE WHEN copy = 1 THEN x END AS x1, sum(y) FILTER (copy = 0) AS s
///     Unnest: [0, 1] AS copy
/// ```
fn group_distinct_values(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up(|node| match &node {
        LogicalPlan::Aggregate(aggregate)
            if aggregate.aggr_expr.iter().any(|call| distinct_call(call).is_some())
                && !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) =>
        {
            Ok(Transformed::yes(in_two_steps(aggregate)?))
        }
        _ => Ok(Transformed::no(node)),
    });
    Ok(rewritten?.data)
}

fn call_in(expr: &Expr) -> Option<&AggregateFunction> {
    match expr {
        Expr::Alias(alias) => call_in(&alias.expr),
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    }
}

/// Both of these functions pass over NULLs.
fn distinct_call(expr: &Expr) -> Option<&AggregateFunction> {
    call_in(expr).filter(|call| call.params.distinct && matches!(call.func.name(), "count" | "sum"))
}

fn in_two_steps(aggregate: &Aggregate) -> Result<LogicalPlan> {
    const COPY: &str = "distinct copy";
    let Aggregate { input, group_expr, aggr_expr, schema, .. } = aggregate;
    let is_copy = |number: i32, call: &AggregateFunction| {
        call.params.filter.iter().fold(column(COPY).eq(lit(number)), |test, filter| test.and(*filter.clone()))
    };
    let key_name = |position| format!("distinct key {position}");
    let mut keys: Vec<_> = group_expr.iter().enumerate().map(|(at, key)| key.clone().alias(key_name(at))).collect();
    let outer_keys: Vec<_> = (0..keys.len()).map(|at| column(&key_name(at))).collect();
    let mut results = outer_keys.clone();
    let (mut copies, mut inner_calls, mut outer_calls) = (BTreeSet::new(), Vec::new(), Vec::new());

    for (number, expr) in (1..).zip(aggr_expr) {
        let (part, whole) = (format!("distinct part {number}"), format!("distinct result {number}"));
        let mut call = call_in(expr).cloned().ok_or_else(|| crate::error!(INTERNAL_ERROR, "{expr} is no aggregate"))?;
        if let (Some(_), [value]) = (distinct_call(expr), &call.params.args[..]) {
            let value = match value.get_type(input.schema())? {
                // Adding zero makes -0 equal to 0.
                float if float.is_floating() => binary_expr(
                    value.clone(),
                    datafusion::logical_expr::Operator::Plus,
                    lit(ScalarValue::new_zero(&float)?),
                ),
                _ => value.clone(),
            };
            copies.insert(number);
            keys.push(when(is_copy(number, &call), value).end()?.alias(&part));
            outer_calls.push(call.func.call(vec![column(&part)]).alias(&whole));
            results.push(column(&whole));
        } else {
            let of_no_rows = call.func.default_value(&expr.get_type(input.schema())?)?;
            copies.insert(0);
            call.params.filter = Some(Box::new(is_copy(0, &call)));
            inner_calls.push(Expr::AggregateFunction(call).alias(&part));
            let only = first_value(column(&part), Vec::new()).filter(column(COPY).eq(lit(0))).build()?;
            outer_calls.push(only.alias(&whole));
            results.push(when(column(&whole).is_null(), lit(of_no_rows)).otherwise(column(&whole))?);
        }
    }

    let copies: Vec<ScalarValue> = copies.into_iter().map(ScalarValue::from).collect();
    let copies = lit(ScalarValue::List(ScalarValue::new_list_nullable(&copies, &DataType::Int32)));
    let rows = nodes::extend(Arc::unwrap_or_clone(input.clone()), vec![copies.alias(COPY)])?;
    let rows = nodes::unnest(rows, vec![Column::new_unqualified(COPY)], false)?;
    keys.push(column(COPY));
    let totals = nodes::aggregate(nodes::aggregate(rows, keys, inner_calls)?, outer_keys, outer_calls)?;
    let named = results.into_iter().zip(schema.iter());
    nodes::project(totals, named.map(|(it, (table, field))| it.alias_qualified(table.cloned(), field.name())).collect())
}
