//! The order of joins across sources. It is chosen from the tables' sizes and keys, and asks no source.
//!
//! Tables of one source that a key joins are put side by side, so that the source joins them. Of those groups, a filtered
//! one with few rows comes first, and each later one is sent the keys of what has been joined so far.
//!
//! ```text
//! ((supplier JOIN lineitem) JOIN orders) JOIN nation[name = 'PERU']
//! (supplier JOIN nation[name = 'PERU']) JOIN (lineitem JOIN orders)
//! ```
//!
//! A group that holds all that is summed is first aggregated by its join keys, if that leaves far fewer rows.

use std::collections::BTreeSet;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ExprSchema};
use datafusion::logical_expr::{Aggregate, Expr, JoinType, LogicalPlan, Operator};

use super::profile::Profile;
use crate::error::Result;
use crate::query::nodes::{self, Nulls};
use crate::query::optimize::early::Split;

use crate::query::optimize::stored::JoinRun;

/// The most inputs that are ordered together.
const MAX_INPUTS: usize = 16;
/// Fewer rows than these are cheap to read in any order.
const FEW_ROWS: f64 = 10_000.0;
/// The least number of rows that a group is expected to have, if it is to be made at the source.
const LEAST_GROUP: f64 = 4.0;
/// The values that a column is assumed to have, unless it refers to a key.
const VALUES: f64 = 10.0;

/// Some of a run's inputs, joined.
struct Group {
    plan: LogicalPlan,
    profile: Profile,
}

/// What is left to join.
struct Run {
    groups: Vec<Group>,
    keys: Vec<(Expr, Expr)>,
    conditions: Vec<Expr>,
}

/// The result may still carry columns that are no longer needed.
pub fn order_joins(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let ordered = match &plan {
        LogicalPlan::Aggregate(aggregate) => aggregated_early(aggregate)?,
        LogicalPlan::Join(join) => match Run::of(
            JoinRun::with_semi_join(join, |input| Profile::of(input).is_with(&Profile::of(&join.right)))
                .or_else(|| JoinRun::of(&plan)),
        )? {
            Some(run) => Some(nodes::project(run.put_together()?, nodes::columns(&plan))?),
            None => None,
        },
        _ => None,
    };
    match ordered {
        Some(ordered) => Ok(Transformed::yes(ordered)),
        None => Ok(plan.map_children(|input| Ok(order_joins(input)?))?),
    }
}

fn aggregated_early(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let Some(split) = Split::of(aggregate)? else { return Ok(None) };
    let Some(mut run) = Run::of(JoinRun::of(split.input))? else { return Ok(None) };
    let summed = split.summed();
    let holds_all =
        |group: &Group| group.profile.is_remote() && summed.iter().all(|it| group.plan.schema().has_column(it));
    let largest = run
        .groups
        .iter()
        .enumerate()
        .filter(|(_, group)| holds_all(group))
        .max_by(|a, b| a.1.profile.rows.total_cmp(&b.1.profile.rows));
    let Some((at, Group { plan, profile })) = largest else { return Ok(None) };
    let used = run.keys.iter().flat_map(|(a, b)| [a, b]).chain(&run.conditions).chain(&split.keys);
    let by: BTreeSet<Column> =
        used.flat_map(Expr::column_refs).filter(|it| plan.schema().has_column(it)).cloned().collect();
    let values = |column: &Column| {
        let sides =
            run.keys.iter().flat_map(|(a, b)| [(a, b), (b, a)]).filter(|(own, _)| own.column_refs().contains(column));
        let referred =
            sides.filter_map(|(_, other)| run.groups.iter().find_map(|it| it.profile.rows_of_key([other].into_iter())));
        let is_fine = plan.schema().data_type(column).is_ok_and(|layout| layout.is_temporal() || layout.is_numeric());
        referred.reduce(f64::min).unwrap_or(if is_fine { f64::MAX } else { VALUES })
    };
    let by_key = profile.rows_of_key(by.iter().cloned().map(Expr::Column).collect::<Vec<_>>().iter()).is_some();
    let groups = by.iter().map(values).product::<f64>();
    if by.is_empty() || by_key || groups * LEAST_GROUP > profile.rows {
        return Ok(None);
    }
    let group = &mut run.groups[at];
    group.plan = split.parts_of(group.plan.clone(), by)?;
    group.profile.rows = groups;
    split.merge(run.put_together()?).map(Some)
}

impl Run {
    /// Joins the inputs that one source can. `None` unless they are in several places, and some source has many rows.
    fn of(run: Option<JoinRun>) -> Result<Option<Self>> {
        let Some(JoinRun { inputs, keys, conditions }) = run.filter(|run| run.inputs.len() <= MAX_INPUTS) else {
            return Ok(None);
        };
        let profiles: Vec<Profile> = inputs.iter().map(Profile::of).collect();
        let is_spread = profiles.iter().any(|other| !other.is_with(&profiles[0]));
        if !is_spread || !profiles.iter().any(|profile| profile.is_remote() && profile.table_rows > FEW_ROWS) {
            return Ok(None);
        }
        let group = |(plan, profile)| Ok(Group { plan: order_joins(plan)?.data, profile });
        let mut run =
            Self { groups: inputs.into_iter().zip(profiles).map(group).collect::<Result<_>>()?, keys, conditions };
        loop {
            let mut pairs = (0..run.groups.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
            let belong_together = |(first, second): &(usize, usize)| {
                let (first, second) = (&run.groups[*first], &run.groups[*second]);
                first.profile.is_with(&second.profile) && run.is_by_key(first, second) != [false; 2]
            };
            let Some((first, second)) = pairs.find(belong_together) else { return Ok(Some(run)) };
            let (second, first_group) = (run.groups.remove(second), run.groups.remove(first));
            let joined = run.join(first_group, second)?;
            run.groups.insert(first, joined);
        }
    }

    fn put_together(mut self) -> Result<LogicalPlan> {
        let rank = |group: &Group| (!group.profile.is_filtered(), group.profile.rows as u64);
        let first = (0..self.groups.len()).min_by_key(|at| rank(&self.groups[*at])).unwrap_or(0);
        let mut tree = self.groups.remove(first);
        loop {
            let fit = |next: &Group| {
                (self.between(&tree, next).is_empty(), self.is_by_key(&tree, next) == [false; 2], rank(next))
            };
            let Some(next) = (0..self.groups.len()).min_by_key(|at| fit(&self.groups[*at])) else {
                return Ok(tree.plan);
            };
            let next = self.groups.remove(next);
            tree = self.join(tree, next)?;
        }
    }

    /// The equalities that have a side in each, in their order.
    fn between(&self, left: &Group, right: &Group) -> Vec<(Expr, Expr)> {
        let fits = |(a, b): &(&Expr, &Expr)| reads_only(a, &left.plan) && reads_only(b, &right.plan);
        self.keys
            .iter()
            .filter_map(|(a, b)| [(a, b), (b, a)].into_iter().find(fits))
            .map(|(a, b)| (a.clone(), b.clone()))
            .collect()
    }

    /// For each of the two, whether their join is on a key of one of its tables.
    fn is_by_key(&self, left: &Group, right: &Group) -> [bool; 2] {
        let (own, other): (Vec<_>, Vec<_>) = self.between(left, right).into_iter().unzip();
        [left.profile.rows_of_key(own.iter()).is_some(), right.profile.rows_of_key(other.iter()).is_some()]
    }

    fn join(&mut self, left: Group, right: Group) -> Result<Group> {
        let (on, [_, refers_to_right]) = (self.between(&left, &right), self.is_by_key(&left, &right));
        self.keys.retain(|(a, b)| !on.iter().any(|(own, other)| (a, b) == (own, other) || (b, a) == (own, other)));
        let is_known = |expr: &Expr| {
            expr.column_refs().iter().all(|it| left.plan.schema().has_column(it) || right.plan.schema().has_column(it))
        };
        let others = self.keys.extract_if(.., |(a, b)| is_known(a) && is_known(b)).map(|(a, b)| a.eq(b));
        let filter = others.chain(self.conditions.extract_if(.., |it| is_known(it))).collect();
        let profile =
            if refers_to_right { left.profile.joined(right.profile) } else { right.profile.joined(left.profile) };
        let plan = nodes::keyed_join(
            left.plan,
            right.plan,
            JoinType::Inner,
            on,
            nodes::chain(Operator::And, filter),
            Nulls::Unequal,
        )?;
        Ok(Group { plan, profile })
    }
}

fn reads_only(expr: &Expr, plan: &LogicalPlan) -> bool {
    expr.any_column_refs() && expr.column_refs().iter().all(|column| plan.schema().has_column(column))
}
