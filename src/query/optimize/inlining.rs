//! Keeps the optimizer from blowing expressions up.
//!
//! Moving a filter below a projection copies the projection's expressions into it, so `x + x` over `x + x` over
//! `x + x` doubles at each level. A column that would grow too large gets a barrier, and is computed once:
//!
//! ```text
//! Filter: c > 0                       Filter: c > 0
//!   Projection: b + b AS c      =>      Projection: b + b AS c
//!     Projection: <large> AS b            Barrier: b
//!                                           Projection: <large> AS b
//! ```

use std::collections::{BTreeSet, HashMap};

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::query::barrier::Barrier;

/// The most nodes that a column's expression may have once all below it is inlined.
const MAX_NODES: usize = 500;

/// The most computed columns that may be inlined into one another. A filter is rewritten at each of them.
const MAX_LEVELS: usize = 10;

/// A literal counts as one more node for each so many of its bytes.
const BYTES_PER_NODE: usize = 256;

pub fn limit_inlining(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(Weights::default().limit_inputs(plan)?.data)
}

/// By the names of columns, which are unique in a plan.
#[derive(Default)]
struct Weights(HashMap<String, Weight>);

#[derive(Clone, Copy, Default)]
struct Weight {
    nodes: usize,
    levels: usize,
}

impl Weights {
    fn limit_inputs(&mut self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        plan.map_children(|input| self.limit_inputs(input)?.transform_data(|input| self.limit(input)))
    }

    fn limit(&mut self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let computed: &[Expr] = match &plan {
            LogicalPlan::Projection(projection) => &projection.expr,
            LogicalPlan::Aggregate(aggregate) => &aggregate.group_expr,
            _ => &[],
        };
        let mut heavy = BTreeSet::new();
        for (expr, field) in computed.iter().zip(plan.schema().fields()) {
            match self.of(expr)? {
                Weight { nodes: ..=1, .. } => {}
                weight @ Weight { nodes: ..=MAX_NODES, levels: ..=MAX_LEVELS } => {
                    _ = self.0.insert(field.name().clone(), weight)
                }
                _ => _ = heavy.insert(field.name().clone()),
            }
        }
        Ok(if heavy.is_empty() { Transformed::no(plan) } else { Transformed::yes(Barrier::over(plan, heavy)) })
    }

    fn of(&self, expr: &Expr) -> Result<Weight> {
        let (mut weight, mut is_computed) = (Weight::default(), false);
        expr.apply(|part| {
            let below = part.try_as_col().and_then(|column| self.0.get(&column.name));
            weight.levels = below.map_or(0, |below| below.levels).max(weight.levels);
            weight.nodes += match part {
                Expr::Alias(_) => 0,
                Expr::Literal(value, _) => 1 + value.size() / BYTES_PER_NODE,
                _ => below.map_or(1, |below| below.nodes),
            };
            is_computed |= !matches!(part, Expr::Alias(_) | Expr::Column(_));
            Ok(if weight.nodes > MAX_NODES { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })?;
        Ok(Weight { levels: weight.levels + usize::from(is_computed), ..weight })
    }
}
