//! Join ordering, and the choice of each join's build side. The build side is the left one, held in memory.
//!
//! A run of inner joins is taken apart, and put together again by always joining the two inputs with
//! the smallest result.
//!
//! ```text
//! (lineitem JOIN orders) JOIN customer[segment = 'BUILDING']
//! (customer[segment = 'BUILDING'] JOIN orders) JOIN lineitem
//! ```

use std::collections::HashSet;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, NullEquality};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, Operator};

use super::estimate::{self, Key, MAX_ESTIMATED_DEPTH, Values, is_deeper};
use crate::error::Result;
use crate::query::nodes::{self, Nulls};
use crate::query::optimize::guard::can_fail;

/// The most inputs that are reordered together. Choosing an order takes time cubic in their number.
const MAX_INPUTS: usize = 32;

/// A semi join comes first if it tests an input against so many times fewer rows.
const SELECTIVE: f64 = 16.0;

/// Reorders the joins of a plan. The result may still carry columns that are no longer needed.
pub fn reorder(plan: LogicalPlan) -> Result<LogicalPlan> {
    let wanted = nodes::columns(&plan);
    let under_semi_join = || {
        let LogicalPlan::Join(semi) = &plan else { return None };
        let is_small = |input: &LogicalPlan| {
            !is_deeper(&plan, MAX_ESTIMATED_DEPTH) && estimate::rows(&semi.right) * SELECTIVE <= estimate::rows(input)
        };
        JoinRun::with_semi_join(semi, is_small)
    };
    if let Some(run) = JoinRun::of(&plan).or_else(under_semi_join) {
        return nodes::project(run.put_together()?, wanted);
    }
    match plan.map_children(|input| Ok(Transformed::yes(reorder(input)?)))?.data {
        LogicalPlan::Join(join) if is_better_swapped(&join) => {
            let keys = join.on.iter().map(|(left, right)| (right.clone(), left.clone())).collect();
            let nulls = if join.null_equality == NullEquality::NullEqualsNull { Nulls::Equal } else { Nulls::Unequal };
            let (left, right) = (LogicalPlan::clone(&join.right), LogicalPlan::clone(&join.left));
            nodes::project(nodes::keyed_join(left, right, join.join_type.swap(), keys, join.filter, nulls)?, wanted)
        }
        plan => Ok(plan),
    }
}

/// Whether a join may be reordered: it is an inner join whose conditions are safe to evaluate on other pairs of rows.
fn is_free(join: &Join) -> bool {
    let mut conditions = join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
    join.join_type == JoinType::Inner
        && join.null_equality == NullEquality::NullEqualsNothing
        && conditions.all(|expr| !can_fail(expr) && !expr.is_volatile())
}

fn is_better_swapped(join: &Join) -> bool {
    let is_fixed = join.null_aware || matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark);
    // Estimating a long chain anew at each of its joins would take too long, so its rows stream past the other side.
    if let deep @ ([true, _] | [_, true]) = [&join.left, &join.right].map(|side| is_deeper(side, MAX_ESTIMATED_DEPTH)) {
        return !is_fixed && deep == [true, false];
    }
    !is_fixed && weight(&join.right, estimate::rows(&join.right)) < weight(&join.left, estimate::rows(&join.left))
}

/// Ranks a join's inputs. The one with the lower weight becomes the build side.
fn weight(plan: &LogicalPlan, rows: f64) -> (bool, f64) {
    (!estimate::is_replicated(plan), rows)
}

/// Inner joins that may be done in any order.
#[derive(Default)]
pub struct JoinRun {
    pub inputs: Vec<LogicalPlan>,
    pub keys: Vec<(Expr, Expr)>,
    pub conditions: Vec<Expr>,
}

/// Some of a run's inputs, joined.
struct Tree {
    plan: LogicalPlan,
    /// A bit for each of the run's inputs that the tree holds.
    members: u64,
    rows: f64,
}

/// An equality, and the inputs that each of its sides reads.
struct Edge {
    sides: [(Expr, u64); 2],
    key: Key,
}

impl Edge {
    /// The equality's sides, in the order of the two trees, if it has one side in each.
    fn between(&self, left: &Tree, right: &Tree) -> Option<(&Expr, &Expr)> {
        let within = |side: &(Expr, u64), tree: &Tree| side.1 != 0 && side.1 & !tree.members == 0;
        let [a, b] = &self.sides;
        [(a, b), (b, a)].into_iter().find(|(a, b)| within(a, left) && within(b, right)).map(|(a, b)| (&a.0, &b.0))
    }
}

impl JoinRun {
    /// The run that ends in a plan's last step, if that is such a join.
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        let mut run = Self::default();
        (matches!(plan, LogicalPlan::Join(join) if is_free(join)) && run.take_apart(plan).ok()?).then_some(run)
    }

    /// The run under a semi join, with that join moved down to the one input that it tests, if that `gains`.
    pub fn with_semi_join(semi: &Join, gains: impl FnOnce(&LogicalPlan) -> bool) -> Option<Self> {
        let mut below = &*semi.left;
        while let LogicalPlan::Projection(picks) = below
            && picks.expr.iter().all(|expr| expr.try_as_col().is_some())
        {
            below = &picks.input;
        }
        let is_plain =
            semi.join_type == JoinType::LeftSemi && semi.filter.is_none() && !semi.null_aware && !semi.on.is_empty();
        let mut run = (is_plain && semi.on.iter().all(|(key, _)| !can_fail(key) && !key.is_volatile()))
            .then(|| Self::of(below))??;
        let columns: Vec<&Column> = semi.on.iter().flat_map(|(key, _)| key.column_refs()).collect();
        let input =
            run.inputs.iter_mut().find(|input| columns.iter().all(|column| input.schema().has_column(column)))?;
        if !gains(input) {
            return None;
        }
        *input = LogicalPlan::Join(Join { left: input.clone().into(), ..semi.clone() }).recompute_schema().ok()?;
        Some(run)
    }

    /// Collects the inputs and conditions of a run of joins. Returns false if it has more than `MAX_INPUTS` inputs.
    fn take_apart(&mut self, plan: &LogicalPlan) -> Result<bool> {
        match plan {
            LogicalPlan::Join(join) if is_free(join) => {
                self.keys.extend(join.on.iter().cloned());
                self.conditions.extend(join.filter.clone().into_iter().flat_map(split_conjunction_owned));
                Ok(self.take_apart(&join.left)? && self.take_apart(&join.right)?)
            }
            LogicalPlan::Projection(projection)
                if projection.expr.iter().all(|expr| expr.try_as_col().is_some())
                    && matches!(&*projection.input, LogicalPlan::Join(join) if is_free(join)) =>
            {
                self.take_apart(&projection.input)
            }
            _ => {
                self.inputs.push(plan.clone());
                Ok(self.inputs.len() <= MAX_INPUTS)
            }
        }
    }

    fn members(&self, columns: HashSet<&Column>) -> u64 {
        let holds = |input: &LogicalPlan| columns.iter().any(|column| input.schema().has_column(column));
        self.inputs.iter().enumerate().filter(|(_, input)| holds(input)).map(|(number, _)| 1 << number).sum()
    }

    pub(super) fn put_together(self) -> Result<LogicalPlan> {
        let values = |expr: &Expr| self.inputs.iter().find_map(|input| Values::of(expr, input));
        let edge = |(a, b): &(Expr, Expr)| Edge {
            key: Key::new(values(a), values(b)),
            sides: [a, b].map(|side| (side.clone(), self.members(side.column_refs()))),
        };
        let mut edges: Vec<Edge> = self.keys.iter().map(edge).collect();
        let mut conditions: Vec<_> =
            self.conditions.iter().map(|it| (it.clone(), self.members(it.column_refs()))).collect();
        let tree = |(number, plan): (usize, LogicalPlan)| {
            Ok(Tree { rows: estimate::rows(&plan), plan: reorder(plan)?, members: 1 << number })
        };
        let mut trees = self.inputs.into_iter().enumerate().map(tree).collect::<Result<Vec<_>>>()?;
        while let Some((first, second, rows)) = best_pair(&trees, &edges) {
            let mut pair = [trees.remove(second), trees.remove(first)];
            if weight(&pair[1].plan, pair[1].rows) <= weight(&pair[0].plan, pair[0].rows) {
                pair.reverse();
            }
            let [left, right] = pair;
            let (members, mut keys, mut filter) = (left.members | right.members, Vec::new(), Vec::new());
            for edge in edges.extract_if(.., |edge| (edge.sides[0].1 | edge.sides[1].1) & !members == 0) {
                match edge.between(&left, &right) {
                    Some((a, b)) => keys.push((a.clone(), b.clone())),
                    None => filter.push(edge.sides[0].0.clone().eq(edge.sides[1].0.clone())),
                }
            }
            filter.extend(conditions.extract_if(.., |(_, read)| *read & !members == 0).map(|(condition, _)| condition));
            let filter = nodes::chain(Operator::And, filter);
            let plan = nodes::keyed_join(left.plan, right.plan, JoinType::Inner, keys, filter, Nulls::Unequal)?;
            trees.push(Tree { plan, members, rows });
        }
        Ok(trees.remove(0).plan)
    }
}

/// Finds the two trees with the smallest join, and its estimated rows. Pairs that no key connects come last.
fn best_pair(trees: &[Tree], edges: &[Edge]) -> Option<(usize, usize, f64)> {
    let pairs = (0..trees.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    let sized = pairs.map(|(first, second)| {
        let (left, right) = (&trees[first], &trees[second]);
        let keys: Vec<Key> =
            edges.iter().filter(|edge| edge.between(left, right).is_some()).map(|edge| edge.key).collect();
        (keys.is_empty(), (first, second, estimate::joined(left.rows, right.rows, &keys)))
    });
    sized.min_by(|(a_loose, a), (b_loose, b)| a_loose.cmp(b_loose).then(a.2.total_cmp(&b.2))).map(|(_, pair)| pair)
}
