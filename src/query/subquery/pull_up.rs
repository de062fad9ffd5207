//! Splits a correlated plan into one that stands alone and the conditions that tie it to outer rows.
//!
//! ```text
//! Aggregate: by kind, sum(price)           Aggregate: by kind and owner_id, sum(price)
//!   Filter: owner_id = <o.id> AND qty > 0    Filter: qty > 0
//!                                          tied by: owner_id = <o.id>
//! ```
//!
//! Grouping and limits pass only equalities, whose inner sides then become part of their keys.

use datafusion::functions_aggregate::count::count;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::utils::{split_binary, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, FetchType, Join, JoinType, Limit, LogicalPlan, Operator, SkipType, lit, when,
};

use super::{is_outer_reference, refers_outward};
use crate::error::Result;
use crate::query::nodes::{self, Names};
use crate::query::optimize::guard::can_fail;

pub struct Pulled {
    pub plan: LogicalPlan,
    /// The correlation conditions, over the columns of `plan` and outer references.
    pub ties: Vec<Expr>,
}

/// Returns from the enclosing function with `Ok(None)` when a part cannot be pulled up.
macro_rules! or_give_up {
    ($attempt:expr) => {
        match $attempt {
            Some(found) => found,
            None => return Ok(None),
        }
    };
}
pub(super) use or_give_up;

fn is_correlated(plan: &LogicalPlan) -> bool {
    nodes::plan_contains(plan, is_outer_reference)
}

pub fn pull_up(names: &Names, plan: &LogicalPlan) -> Result<Option<Pulled>> {
    if !is_correlated(plan) {
        return Ok(Some(Pulled { plan: plan.clone(), ties: Vec::new() }));
    }
    Ok(Some(match plan {
        LogicalPlan::Filter(filter) => {
            or_give_up!(or_give_up!(pull_up(names, &filter.input)?).filtered(Some(&filter.predicate))?)
        }
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner && join.on.is_empty() => {
            let (left, right) = (or_give_up!(pull_up(names, &join.left)?), or_give_up!(pull_up(names, &join.right)?));
            let plan = nodes::join(left.plan, right.plan, JoinType::Inner, Vec::new())?;
            or_give_up!(Pulled { plan, ties: [left.ties, right.ties].concat() }.filtered(join.filter.as_ref())?)
        }
        _ if plan.expressions().iter().any(refers_outward) => return Ok(None),
        LogicalPlan::Join(join @ Join { join_type: JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti, .. })
            if !is_correlated(&join.right) =>
        {
            let Pulled { plan: left, ties } = or_give_up!(pull_up(names, &join.left)?);
            Pulled { plan: LogicalPlan::Join(Join { left: left.into(), ..join.clone() }).recompute_schema()?, ties }
        }
        LogicalPlan::Projection(projection) => {
            let Pulled { plan, ties } = or_give_up!(pull_up(names, &projection.input)?);
            let mut exprs = projection.expr.clone();
            for tied in ties.iter().flat_map(Expr::column_refs).cloned().map(Expr::Column) {
                if !exprs.contains(&tied) {
                    exprs.push(tied);
                }
            }
            Pulled { plan: nodes::project(plan, exprs)?, ties }
        }
        LogicalPlan::Aggregate(Aggregate { group_expr, aggr_expr, input, .. })
            if matches!(group_expr.first(), Some(Expr::Column(_))) =>
        {
            or_give_up!(or_give_up!(pull_up(names, input)?).grouped(names, group_expr.clone(), aggr_expr.clone())?)
        }
        LogicalPlan::Limit(limit) => or_give_up!(pull_up_limit(names, limit)?),
        _ => return Ok(None),
    }))
}

/// Decorrelates a limit. The first rows for each outer row are the first rows of each key.
fn pull_up_limit(names: &Names, limit: &Limit) -> Result<Option<Pulled>> {
    let (SkipType::Literal(skip), FetchType::Literal(fetch)) = (limit.get_skip_type()?, limit.get_fetch_type()?) else {
        return Ok(None);
    };
    let (input, order) = match limit.input.as_ref() {
        LogicalPlan::Sort(sort) => (&sort.input, sort.expr.clone()),
        _ => (&limit.input, Vec::new()),
    };
    let (Pulled { plan, ties }, keys) = or_give_up!(or_give_up!(pull_up(names, input)?).keyed(names)?);
    let (plan, number) = nodes::number_rows(names, plan, row_number_udwf(), keys, order)?;
    let bound = |rows: usize| lit(i64::try_from(rows).unwrap_or(i64::MAX));
    let mut within = vec![number.clone().gt(bound(skip))];
    within.extend(fetch.map(|fetch| number.lt_eq(bound(skip.saturating_add(fetch)))));
    Ok(Some(Pulled { plan: nodes::filter(plan, within)?, ties }))
}

/// Decorrelates a plan that aggregates to exactly one row. Returns the groups for all outer rows, and each result
/// column as an expression that is also right for an outer row that has no group.
pub fn pull_up_total(names: &Names, plan: &LogicalPlan) -> Result<Option<(Pulled, Vec<Expr>)>> {
    match plan {
        LogicalPlan::Projection(projection) => {
            let (pulled, values) = or_give_up!(pull_up_total(names, &projection.input)?);
            let inputs = nodes::columns(&projection.input);
            let value_of = |part: &Expr| Ok(inputs.iter().position(|input| input == part).map(|at| values[at].clone()));
            let exprs = projection.expr.iter().map(|expr| nodes::replace(expr.clone().unalias(), value_of));
            Ok(Some((pulled, exprs.collect::<Result<_>>()?)))
        }
        LogicalPlan::Aggregate(total) if total.group_expr.is_empty() && !total.aggr_expr.iter().any(refers_outward) => {
            let mut values = Vec::new();
            for (call, result) in total.aggr_expr.iter().zip(nodes::columns(plan)) {
                let Expr::AggregateFunction(call) = call.clone().unalias() else { return Ok(None) };
                values.push(match call.func.name() {
                    "count" => when(result.clone().is_not_null(), result).otherwise(lit(0_i64))?,
                    "sum" | "min" | "max" | "bool_and" | "bool_or" | "string_agg" | "array_agg" => result,
                    _ => return Ok(None),
                });
            }
            let pulled =
                or_give_up!(pull_up(names, &total.input)?).grouped(names, Vec::new(), total.aggr_expr.clone())?;
            Ok(pulled.map(|pulled| (pulled, values)))
        }
        _ => Ok(None),
    }
}

/// Takes the conditions that all branches of a correlated `OR` have out of it: `a AND b OR a AND c` gives `a` and `b OR c`.
fn factored(condition: Expr) -> Vec<Expr> {
    let mut branches: Vec<Vec<&Expr>> =
        split_binary(&condition, Operator::Or).into_iter().map(split_conjunction).collect();
    let is_common =
        |part: &&Expr| refers_outward(part) && !can_fail(part) && branches.iter().all(|own| own.contains(part));
    let common: Vec<&Expr> = branches[0].iter().copied().filter(is_common).collect();
    if branches.len() == 1 || common.is_empty() || condition.is_volatile() {
        return vec![condition];
    }
    branches.iter_mut().for_each(|own| own.retain(|part| !common.contains(part)));
    let rest = branches.into_iter().map(|own| nodes::chain(Operator::And, own.into_iter().cloned().collect()));
    let rest = rest.collect::<Option<Vec<_>>>().and_then(|rest| nodes::chain(Operator::Or, rest));
    common.into_iter().cloned().chain(rest).collect()
}

impl Pulled {
    fn filtered(mut self, predicate: Option<&Expr>) -> Result<Option<Self>> {
        let conditions = predicate.cloned().map(split_conjunction_owned).unwrap_or_default();
        let (ties, own): (Vec<_>, Vec<_>) = conditions.into_iter().flat_map(factored).partition(refers_outward);
        if ties.iter().any(Expr::is_volatile) {
            return Ok(None);
        }
        self.ties.extend(ties);
        Ok(Some(Self { plan: nodes::filter(self.plan, own)?, ties: self.ties }))
    }

    /// Projects the inner side of each tie as a key column, and returns those columns too. Returns `None` unless all
    /// ties are equalities.
    fn keyed(self, names: &Names) -> Result<Option<(Self, Vec<Expr>)>> {
        let (mut added, mut keys, mut ties) = (Vec::new(), Vec::new(), Vec::new());
        for tie in self.ties {
            let (inner, op, outer) = match tie {
                _ if !tie.any_column_refs() => {
                    ties.push(tie);
                    continue;
                }
                Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right }) => {
                    if refers_outward(&left) {
                        (*right, op, *left)
                    } else {
                        (*left, op, *right)
                    }
                }
                _ => return Ok(None),
            };
            if refers_outward(&inner) || outer.any_column_refs() {
                return Ok(None);
            }
            let name = names.fresh("key");
            added.push(inner.alias(&name));
            keys.push(nodes::column(&name));
            ties.push(datafusion::logical_expr::binary_expr(nodes::column(&name), op, outer));
        }
        Ok(Some((Self { plan: nodes::extend(self.plan, added)?, ties }, keys)))
    }

    /// Aggregates the rows of each outer row separately.
    pub fn grouped(self, names: &Names, groups: Vec<Expr>, aggregates: Vec<Expr>) -> Result<Option<Self>> {
        let (Self { plan, ties }, keys) = or_give_up!(self.keyed(names)?);
        Ok(Some(Self { plan: nodes::aggregate(plan, [groups, keys].concat(), aggregates)?, ties }))
    }

    /// As `grouped`, with no further groups, and with the count of each outer row's rows.
    pub fn counted(self, names: &Names, mut aggregates: Vec<Expr>) -> Result<Option<(Self, Expr)>> {
        let name = names.fresh("count");
        aggregates.push(count(lit(1_i64)).alias(&name));
        Ok(self.grouped(names, Vec::new(), aggregates)?.map(|pulled| (pulled, nodes::column(&name))))
    }
}
