//! The cached query as a delta reads it: with its filters turned into a column.
//!
//! A changed row that stops matching must leave the cache, so a delta has to see it:
//!
//! ```text
//! SELECT id, 100 / qty AS share FROM t WHERE qty > 0
//! SELECT id, CASE WHEN qty > 0 THEN 100 / qty END AS share, qty > 0 AS matches FROM t
//! ```
//!
//! The `CASE` keeps an expression from failing on a row that the filter would have removed. This file also refuses the
//! queries that are unfit for deltas: those in which one changed row changes other rows.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, Join, JoinType, LogicalPlan, Projection, ident, when};

use super::lineage::{as_column, only_tests_right};
use crate::error;
use crate::error::{Error, Result};

pub struct Unfiltered {
    pub plan: LogicalPlan,
    /// A condition on the plan's columns that is true for the rows that the query returns. `None` if it has no filter.
    pub matches: Option<Expr>,
}

/// A condition that depends on `now()`, and the rows for which its outcome changed between two times.
pub struct TimeDependentPredicate {
    condition: Expr,
    crossed: Expr,
}

/// Lifts a plan's filters into a condition on its rows. The `needed` columns are computed for every row, matching or
/// not. With a `predicate`, only the rows for which its outcome changed are read.
pub fn unfilter(
    plan: &LogicalPlan,
    needed: HashSet<Column>,
    predicate: Option<&TimeDependentPredicate>,
) -> Result<Unfiltered> {
    Lifter { needed, predicate, flags: 0 }.lift(plan)
}

struct Lifter<'a> {
    needed: HashSet<Column>,
    predicate: Option<&'a TimeDependentPredicate>,
    /// How many columns have been added, for naming the next.
    flags: usize,
}

impl Lifter<'_> {
    fn lift(&mut self, plan: &LogicalPlan) -> Result<Unfiltered> {
        match plan {
            LogicalPlan::Projection(projection) => self.projection(projection),
            LogicalPlan::Filter(filter) => self.filter(filter),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Sort(sort) => self.lift(&sort.input),
            _ => Ok(Unfiltered { plan: plan.clone(), matches: None }),
        }
    }

    fn projection(&mut self, projection: &Projection) -> Result<Unfiltered> {
        let outputs: Vec<(&Expr, Column)> = projection.expr.iter().zip(projection.schema.columns()).collect();
        for (expr, output) in &outputs {
            if self.needed.contains(output) {
                self.needed.extend(expr.column_refs().into_iter().cloned());
            }
        }
        let input = self.lift(&projection.input)?;
        let mut exprs = Vec::new();
        for (expr, output) in outputs {
            exprs.push(match &input.matches {
                Some(matches) if as_column(expr).is_none() && !self.needed.contains(&output) => {
                    when(matches.clone(), expr.clone().unalias()).end()?.alias_qualified(output.relation, output.name)
                }
                _ => expr.clone(),
            });
        }
        let matches = input.matches.map(|matches| {
            self.flags += 1;
            let name = format!("matches {}", self.flags);
            exprs.push(matches.alias(&name));
            ident(name)
        });
        Ok(Unfiltered { plan: LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input.plan))?), matches })
    }

    fn filter(&mut self, filter: &Filter) -> Result<Unfiltered> {
        let conditions = split_conjunction(&filter.predicate);
        let predicate = self.predicate.filter(|predicate| conditions.contains(&&predicate.condition));
        let (mut kept, lifted): (Vec<Expr>, Vec<Expr>) =
            conditions.into_iter().cloned().partition(|condition| must_stay(condition, &filter.input));
        kept.extend(predicate.map(|predicate| predicate.crossed.clone()));
        self.needed.extend(kept.iter().flat_map(Expr::column_refs).cloned());
        let Unfiltered { mut plan, matches } = self.lift(&filter.input)?;
        if let Some(kept) = conjunction(kept) {
            plan = LogicalPlan::Filter(Filter::try_new(kept, Arc::new(plan))?);
        }
        Ok(Unfiltered { plan, matches: conjunction(matches.into_iter().chain(lifted)) })
    }

    /// Lifts the filters of a join's inputs. A filter on the side that an outer join fills with NULLs does not decide
    /// whether a row is in the result, so it stays.
    fn join(&mut self, join: &Join) -> Result<Unfiltered> {
        let conditions = join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
        self.needed.extend(conditions.flat_map(Expr::column_refs).cloned());
        let kind = join.join_type;
        let mut side = |plan: &LogicalPlan, decides: bool| match decides {
            true => self.lift(plan),
            false => Ok(Unfiltered { plan: plan.clone(), matches: None }),
        };
        let left = side(&join.left, matches!(kind, JoinType::Inner | JoinType::Left) || only_tests_right(kind))?;
        let right = side(&join.right, matches!(kind, JoinType::Inner | JoinType::Right))?;
        let joined = Join { left: Arc::new(left.plan), right: Arc::new(right.plan), ..join.clone() };
        let matches = conjunction(left.matches.into_iter().chain(right.matches));
        Ok(Unfiltered { plan: LogicalPlan::Join(joined).recompute_schema()?, matches })
    }
}

/// Whether a condition must remain a filter: it has a subquery (a volatile call, in a plan), or it joins the tables of
/// `FROM a, b`.
fn must_stay(condition: &Expr, input: &LogicalPlan) -> bool {
    condition.is_volatile() || joins_sides(&condition.column_refs(), input)
}

fn joins_sides(columns: &HashSet<&Column>, plan: &LogicalPlan) -> bool {
    let reads = |side: &LogicalPlan| columns.iter().any(|column| side.schema().has_column(column));
    let is_product = |join: &Join| join.on.is_empty() && join.filter.is_none();
    matches!(plan, LogicalPlan::Join(join) if is_product(join) && reads(&join.left) && reads(&join.right))
        || plan.inputs().into_iter().any(|input| joins_sides(columns, input))
}

/// Finds the time-dependent predicates by comparing the plans of one query at two times. Fails if anything but their
/// filters differs.
pub fn time_dependent_predicates(now: &LogicalPlan, before: &LogicalPlan) -> Result<Vec<TimeDependentPredicate>> {
    let mut found = Vec::new();
    for (now, before) in nodes(now)?.into_iter().zip(nodes(before)?) {
        if let (LogicalPlan::Filter(now), LogicalPlan::Filter(before)) = (now, before) {
            let pairs = split_conjunction(&now.predicate).into_iter().zip(split_conjunction(&before.predicate));
            found.extend(pairs.filter(|(now, before)| now != before).map(|(now, before)| TimeDependentPredicate {
                condition: now.clone(),
                crossed: now.clone().and(fails(before)).or(before.clone().and(fails(now))),
            }));
        } else if now.expressions() != before.expressions() {
            return Err(unfit("it uses the current time outside its WHERE clause"));
        }
    }
    Ok(found)
}

/// The condition that `condition` is not true. A comparison is simply negated, since it is NULL at both times or at
/// neither, and its negation can use an index.
fn fails(condition: &Expr) -> Expr {
    match condition {
        Expr::BinaryExpr(binary) if binary.op.negate().is_some() => !condition.clone(),
        _ => condition.clone().is_not_true(),
    }
}

fn nodes(plan: &LogicalPlan) -> Result<Vec<&LogicalPlan>> {
    let mut all = Vec::new();
    plan.apply(|node| {
        all.push(node);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(all)
}

/// Refuses a query in which a row of the result depends on more than one row of each table.
pub fn check_fit(plan: &LogicalPlan) -> Result<()> {
    let reason = match plan {
        LogicalPlan::Join(join) if only_tests_right(join.join_type) => return check_fit(&join.left),
        LogicalPlan::Aggregate(aggregate) if !aggregate.aggr_expr.is_empty() => "it has an aggregate or GROUP BY",
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => "it has DISTINCT or GROUP BY",
        LogicalPlan::Limit(_) => "it has LIMIT, TOP or OFFSET",
        LogicalPlan::Window(_) => "it has a window function",
        LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => "it has a UNION",
        _ => return plan.inputs().into_iter().try_for_each(check_fit),
    };
    Err(unfit(reason))
}

pub fn unfit(reason: &str) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "the query cannot be loaded incrementally: {reason}")
        .hint("Leave out incremental_key to reload it whole, or cache the plain rows and put a view on them.")
}
