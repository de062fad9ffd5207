//! `array_agg(x) FROM (SELECT ... ORDER BY y)` lists the values in the subquery's order.
//!
//! DataFusion drops a sort that only feeds an aggregate, so the aggregate is given the sort's keys.

use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};

use crate::error::Result;
use crate::query::barrier::Barrier;
use crate::query::nodes::{self, Names};

/// Gives the aggregates that list values the order of their input. Returns the input, with any columns that the order
/// needs, and the calls under their names.
pub fn in_order_of_input(
    names: &Names,
    input: LogicalPlan,
    calls: &[(String, Expr)],
) -> Result<(LogicalPlan, Vec<Expr>)> {
    let lists_values = |call: &Expr| {
        matches!(call, Expr::AggregateFunction(call)
            if matches!(call.func.name(), "array_agg" | "string_agg") && call.params.order_by.is_empty())
    };
    let sorted = if calls.iter().any(|(_, call)| lists_values(call)) { with_keys(names, &input, false)? } else { None };
    let (input, order) = sorted.unwrap_or((input, Vec::new()));
    let ordered = |(name, call): &(String, Expr)| match call.clone() {
        Expr::AggregateFunction(mut list) if lists_values(call) && !list.params.distinct => {
            list.params.order_by = order.clone();
            Expr::AggregateFunction(list).alias(name)
        }
        other => other.alias(name),
    };
    Ok((input, calls.iter().map(ordered).collect()))
}

/// Adds a sorted plan's sort keys as further columns, and returns it with its order in terms of those. The sort itself
/// stays only under a limit.
pub fn with_keys(names: &Names, plan: &LogicalPlan, limited: bool) -> Result<Option<(LogicalPlan, Vec<SortExpr>)>> {
    let below = match plan {
        LogicalPlan::Sort(sort) => {
            let named: Vec<_> = sort.expr.iter().map(|key| (names.fresh("order"), key)).collect();
            let keys = named.iter().map(|(name, key)| key.expr.clone().alias(name)).collect();
            let order = named.iter().map(|(name, key)| key.with_expr(nodes::column(name))).collect();
            let rows = if limited || sort.fetch.is_some() { plan } else { &sort.input };
            return Ok(Some((nodes::extend(rows.clone(), keys)?, order)));
        }
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Limit(_) => {
            with_keys(names, plan.inputs()[0], limited || matches!(plan, LogicalPlan::Limit(_)))?
        }
        _ if Barrier::of(plan).is_some() => with_keys(names, plan.inputs()[0], limited)?,
        _ => None,
    };
    let Some((input, order)) = below else { return Ok(None) };
    let rebuilt = match plan {
        LogicalPlan::Projection(projection) => {
            nodes::project(input, projection.expr.iter().chain(order.iter().map(|key| &key.expr)).cloned().collect())?
        }
        _ => plan.with_new_exprs(plan.expressions(), vec![input])?,
    };
    Ok(Some((rebuilt, order)))
}
