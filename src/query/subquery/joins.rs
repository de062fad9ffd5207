//! Subqueries in expressions, as joins.
//!
//! | Subquery | Join |
//! |---|---|
//! | `[NOT] EXISTS` or `[NOT] IN` as a condition of its own | semi or anti |
//! | a value, an `ARRAY` or an `EXISTS` anywhere, tied to the outer row by equalities | left, to its rows grouped by key |

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_aggregate::array_agg::array_agg;
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::functions_aggregate::min_max::min;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, ExprFunctionExt, JoinType, LogicalPlan, lit, when};
use datafusion::scalar::ScalarValue;

use super::only_row::only_row;
use super::pull_up::{Pulled, or_give_up, pull_up, pull_up_total};
use super::{Kind, Outer, Subplan, is_volatile, move_out};
use crate::error::Result;
use crate::query::input_order::with_keys;
use crate::query::nodes::{self, Names, Nulls};

fn has_subquery(expr: &Expr) -> bool {
    nodes::contains(expr, |part| Subplan::of(part).is_some())
}

/// Filters `input` by a predicate that may have subqueries. The result may have more columns than `input`.
pub fn filter(names: &Names, input: LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
    let (nested, plain): (Vec<_>, Vec<_>) = split_conjunction_owned(predicate).into_iter().partition(has_subquery);
    let mut plan = nodes::filter(input, plain)?;
    for condition in nested {
        plan = match semi_join(names, &plan, &condition)? {
            Some(joined) => joined,
            None => {
                let (plan, conditions) = hoist(names, plan, vec![condition])?;
                nodes::filter(plan, conditions)?
            }
        };
    }
    Ok(plan)
}

fn semi_join(names: &Names, input: &LogicalPlan, condition: &Expr) -> Result<Option<LogicalPlan>> {
    let (call, kind) = match condition {
        Expr::Not(call) => (call.as_ref(), JoinType::LeftAnti),
        call => (call, JoinType::LeftSemi),
    };
    let (subplan, args) = or_give_up!(Subplan::of(call));
    if !args.iter().any(Expr::any_column_refs) || args.iter().any(Expr::is_volatile) || is_volatile(&subplan.plan) {
        return Ok(None);
    }
    let probes = args[subplan.outer.len()..].iter().cloned();
    let pairs: Vec<_> = probes.zip(nodes::columns(&subplan.plan)).collect();
    let (rows, matches) = match subplan.kind {
        Kind::Exists => (without_select_list(&subplan.plan), Vec::new()),
        Kind::In if kind == JoinType::LeftSemi => (&subplan.plan, pairs.into_iter().map(|(a, b)| a.eq(b)).collect()),
        Kind::In if !subplan.outer.is_empty() => {
            (&subplan.plan, pairs.into_iter().map(|(a, b)| a.eq(b).is_not_false()).collect())
        }
        Kind::In if pairs.len() == 1 => {
            return nodes::keyed_join(input.clone(), subplan.plan.clone(), kind, pairs, None, Nulls::Unknown).map(Some);
        }
        _ => return Ok(None),
    };
    or_give_up!(pull_up(names, rows)?).join_to(input.clone(), kind, &subplan.bindings(args), matches).map(Some)
}

/// The part of a plan that decides whether it has a row.
fn without_select_list(plan: &LogicalPlan) -> &LogicalPlan {
    match plan {
        LogicalPlan::Projection(projection) => without_select_list(&projection.input),
        LogicalPlan::Sort(sort) => without_select_list(&sort.input),
        LogicalPlan::Limit(limit) if limit.skip.is_none() && limit.fetch.as_deref() == Some(&lit(1_i64)) => {
            without_select_list(&limit.input)
        }
        _ => plan,
    }
}

/// Decorrelates the subqueries of `exprs` by joining them to `input`. Returns the new input and the rewritten
/// expressions.
pub fn hoist(names: &Names, mut input: LogicalPlan, exprs: Vec<Expr>) -> Result<(LogicalPlan, Vec<Expr>)> {
    // `COALESCE` and `BETWEEN` spell an operand twice, and its columns can be joined only once.
    let mut joined: Vec<(Expr, Expr)> = Vec::new();
    let mut hoist_call = |expr: &Expr| {
        let (subplan, args) = or_give_up!(Subplan::of(expr));
        if let Some((_, value)) = joined.iter().find(|(call, _)| call == expr) {
            return Ok(Some(value.clone()));
        }
        if !args.iter().any(Expr::any_column_refs) || is_volatile(&subplan.plan) {
            return Ok(None);
        }
        let (pulled, value) = or_give_up!(per_outer_row(names, subplan)?);
        let outer = subplan.bindings(args);
        input = pulled.join_to(input.clone(), JoinType::Left, &outer, Vec::new())?;
        let value = move_out(value, &outer)?;
        joined.push((expr.clone(), value.clone()));
        Ok(Some(value))
    };
    let exprs = exprs.into_iter().map(|expr| nodes::replace(expr, &mut hoist_call)).collect::<Result<_>>()?;
    Ok((input, exprs))
}

/// Decorrelates a subquery into a plan with at most one row for each outer row, and the subquery's value in terms of
/// that row.
fn per_outer_row(names: &Names, subplan: &Subplan) -> Result<Option<(Pulled, Expr)>> {
    if subplan.kind == Kind::Exists {
        let rows = or_give_up!(pull_up(names, without_select_list(&subplan.plan))?);
        return Ok(rows.counted(names, Vec::new())?.map(|(pulled, count)| (pulled, count.gt(lit(0_i64)).is_true())));
    }
    if subplan.kind == Kind::Array {
        return listed(names, &subplan.plan);
    }
    if subplan.kind != Kind::Value {
        return Ok(None);
    }
    if let Some((pulled, mut values)) = pull_up_total(names, &subplan.plan)? {
        return Ok(Some((pulled, values.swap_remove(0))));
    }
    let value = nodes::columns(&subplan.plan).swap_remove(0);
    // Any aggregate of one row is that row, and sources can work out `min`.
    let pick = match subplan.layout() {
        DataType::Utf8 | DataType::Date32 | DataType::Timestamp(..) => min(value),
        layout if layout.is_numeric() && !layout.is_floating() => min(value),
        _ => first_value(value, Vec::new()),
    };
    let name = names.fresh("value");
    let counted = or_give_up!(pull_up(names, &subplan.plan)?).counted(names, vec![pick.alias(&name)])?;
    Ok(counted.map(|(pulled, count)| (pulled, only_row(nodes::column(&name), count))))
}

/// `ARRAY(subquery)` is `array_agg` in the subquery's order, except that it is empty for no rows.
fn listed(names: &Names, plan: &LogicalPlan) -> Result<Option<(Pulled, Expr)>> {
    let (list, name) = (array_agg(nodes::columns(plan).swap_remove(0)), names.fresh("list"));
    let (rows, list) = match with_keys(names, plan, false)? {
        Some((rows, order)) => (rows, list.order_by(order).build()?),
        None => (plan.clone(), list),
    };
    let empty = ScalarValue::List(ScalarValue::new_list_nullable(&[], plan.schema().field(0).data_type()));
    let value = when(nodes::column(&name).is_not_null(), nodes::column(&name)).otherwise(lit(empty))?;
    let grouped = or_give_up!(pull_up(names, &rows)?).grouped(names, Vec::new(), vec![list.alias(&name)])?;
    Ok(grouped.map(|pulled| (pulled, value)))
}

impl Pulled {
    pub(super) fn join_to(
        self,
        input: LogicalPlan,
        kind: JoinType,
        outer: &[Outer],
        also: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let ties = self.ties.into_iter().map(|tie| move_out(tie, outer));
        nodes::join(input, self.plan, kind, ties.chain(also.into_iter().map(Ok)).collect::<Result<_>>()?)
    }
}
