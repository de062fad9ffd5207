//! `array_agg(x) FROM (SELECT ... ORDER BY y)` lists the values in the subquery's order, and a window,
//! `DISTINCT ON` and `UNION ALL` keep that order too.
//!
//! DataFusion drops a sort that only feeds such a step, so the step is given the sort's keys.

use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};

use crate::error::Result;
use crate::query::barrier::Barrier;
use crate::query::nodes::{self, Names};
use datafusion::logical_expr::{WindowFrame, WindowFrameUnits};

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

/// Makes a window call take rows that its own order ties in the order of its input, unless ties have a meaning to it.
pub fn break_ties(call: &mut Expr, incoming: &[SortExpr]) {
    let Expr::WindowFunction(call) = call else { return };
    match call.fun.name() {
        "rank" | "dense_rank" | "percent_rank" | "cume_dist" => return,
        "row_number" | "ntile" | "lag" | "lead" => call.params.window_frame = WindowFrame::new(Some(true)),
        _ if call.params.window_frame.units == WindowFrameUnits::Rows => {}
        _ => return,
    }
    call.params.order_by.extend_from_slice(incoming);
}
