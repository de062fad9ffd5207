//! A `WITH` query that groups rows and is used several times. It is computed once, and its uses read those rows.
//!
//! Each use is bound on its own, under this step. A use drops the step and stays a query of its own if a condition can
//! go below the grouping, since it then reads less. So does every use if the rows do not fit in memory.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use super::optimize::stored;

/// What the uses of one query have in common.
#[derive(Debug)]
pub struct Uses {
    pub name: String,
    count: AtomicUsize,
}

#[derive(Clone, Debug)]
pub struct Shared {
    pub input: LogicalPlan,
    pub uses: Arc<Uses>,
}

impl Uses {
    pub fn new(name: &str) -> Arc<Self> {
        Arc::new(Self { name: name.into(), count: AtomicUsize::new(0) })
    }

    /// Adds a use with this plan, which depends on no outer row and is not volatile.
    pub fn add(self: &Arc<Self>, input: LogicalPlan) -> LogicalPlan {
        let groups = input.exists(|node| Ok(matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_))));
        if !groups.unwrap_or(false)
            || is_ordered(&input)
            || input.schema().fields().is_empty()
            || !stored::reads_only_stored(&input)
        {
            return input;
        }
        self.count.fetch_add(1, Relaxed);
        LogicalPlan::Extension(Extension { node: Arc::new(Shared { input, uses: self.clone() }) })
    }
}

impl Shared {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    /// Drops the steps of the queries that are used once, or with `all`, of every query.
    pub fn drop_steps(plan: LogicalPlan, all: bool) -> Result<Transformed<LogicalPlan>> {
        plan.transform_up(|node| {
            Ok(match Self::of(&node).filter(|shared| all || shared.uses.count.load(Relaxed) < 2) {
                Some(shared) => Transformed::yes(shared.input.clone()),
                None => Transformed::no(node),
            })
        })
    }

    /// Whether one of these conditions on its rows can go below its grouping.
    pub fn is_narrowed_by(&self, predicates: &[&Expr]) -> bool {
        let input = &self.input;
        let goes_below = |condition: &&Expr| {
            !matches!(condition, Expr::IsNotNull(_))
                && condition.column_refs().into_iter().all(|column| is_key(column, input))
        };
        predicates.iter().flat_map(|predicate| split_conjunction(predicate)).any(|condition| goes_below(&condition))
    }
}

fn is_ordered(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::Limit(_) => plan.inputs().into_iter().any(is_ordered),
        _ => matches!(plan, LogicalPlan::Sort(_)),
    }
}

/// Whether a condition on a column can go below a plan's groupings and windows.
fn is_key(column: &Column, plan: &LogicalPlan) -> bool {
    let Some(position) = plan.schema().maybe_index_of_column(column) else { return false };
    let all_keys = |expr: &Expr, input| expr.column_refs().into_iter().all(|column| is_key(column, input));
    match plan {
        LogicalPlan::Projection(projection) => all_keys(&projection.expr[position], &projection.input),
        LogicalPlan::Aggregate(groups) => groups.group_expr.get(position).is_some_and(|key| key.try_as_col().is_some()),
        LogicalPlan::Window(window) => {
            let partitions = |call: &Expr| {
                let Expr::WindowFunction(call) = call.clone().unalias() else { return false };
                call.params.partition_by.iter().any(|key| key.try_as_col() == Some(column))
            };
            window.window_expr.iter().all(partitions) && is_key(column, &window.input)
        }
        LogicalPlan::Union(union) => {
            union.inputs.iter().all(|input| is_key(&input.schema().qualified_field(position).into(), input))
        }
        LogicalPlan::Limit(_) => false,
        _ => plan.inputs().is_empty() || plan.inputs().into_iter().any(|input| is_key(column, input)),
    }
}

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        self.input == other.input
    }
}

impl Eq for Shared {}

impl PartialOrd for Shared {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.input.partial_cmp(&other.input)
    }
}

impl Hash for Shared {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.input.hash(state);
    }
}

/// No condition, limit or choice of columns passes it, so all uses keep the same input.
impl UserDefinedLogicalNodeCore for Shared {
    fn name(&self) -> &str {
        "Shared"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Shared")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let Some(input) = inputs.pop() else { return internal_err!("a shared query takes one input") };
        Ok(Self { input, uses: self.uses.clone() })
    }
}
