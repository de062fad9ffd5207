//! A plan step that passes its rows on unchanged, and that the optimizer does not see through.
//!
//! It stands above a view that is read with its owner's rights. An error shows the value that caused it, so only a
//! reader's conditions that cannot fail may be tested on rows that the view hides:
//!
//! ```text
//! Filter: id = 1 AND body::int > 0          Filter: body::int > 0
//!   Barrier                           =>      Barrier
//!     Join: note, shown                         Join: note (id = 1), shown (id = 1)
//! ```
//!
//! `optimize` also uses it to keep expressions from growing as they are inlined.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, Operator, UserDefinedLogicalNodeCore};

use super::nodes;
use super::pushdown::without_cast;
use super::subquery::Subplan;
use crate::functions::Builtin;
use crate::types::EQUALITY_KEY;
use crate::types::SqlType;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct Barrier {
    input: LogicalPlan,
    /// Whether the reader must learn nothing of the rows below it.
    pub is_security: bool,
    /// The columns whose expressions must not be copied into a condition from above.
    opaque: Arc<BTreeSet<String>>,
}

impl Barrier {
    /// Guards the plan of a view, unless that shows every row of one table and reads nothing else.
    pub fn over_view(view: LogicalPlan) -> Result<LogicalPlan> {
        let is_plain = |node: &LogicalPlan| {
            matches!(node, LogicalPlan::Projection(_) | LogicalPlan::TableScan(_) | LogicalPlan::Sort(_))
        };
        if !view.exists(|node| Ok(!is_plain(node)))? && Subplan::all_in(&view).is_empty() {
            return Ok(view);
        }
        let opaque = Arc::new(failing_columns(&view)?);
        Ok(Self { input: view, is_security: true, opaque }.into_plan())
    }

    pub fn over(input: LogicalPlan, opaque: BTreeSet<String>) -> LogicalPlan {
        Self { input, is_security: false, opaque: Arc::new(opaque) }.into_plan()
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }

    fn admits(&self, condition: &Expr) -> bool {
        let is_opaque = condition.column_refs().iter().any(|column| self.opaque.contains(&column.name));
        !(is_opaque || condition.is_volatile() || self.is_security && may_leak(condition))
    }

    /// Moves what it can of a filter below the barrier under it. Any other plan stays as it is.
    pub fn push_filter(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
        let Some(barrier) = Self::of(&filter.input) else { return Ok(Transformed::no(plan)) };
        let (below, above): (Vec<_>, Vec<_>) = split_conjunction_owned(filter.predicate.clone())
            .into_iter()
            .map(plainer)
            .partition(|it| barrier.admits(it));
        if below.is_empty() {
            return Ok(Transformed::no(plan));
        }
        let Self { input, is_security, opaque } = barrier.clone();
        let barrier = Self { input: nodes::filter(input, below)?, is_security, opaque };
        Ok(Transformed::yes(nodes::filter(barrier.into_plan(), above)?))
    }
}

/// The functions that give neither a number nor a boolean, and cannot make much more than they are given.
const MODEST: [&str; 15] = [
    EQUALITY_KEY,
    "abs",
    "btrim",
    "cast",
    "left",
    "lower",
    "ltrim",
    "md5",
    "neg",
    "right",
    "rtrim",
    "shown",
    "sort_key",
    "substr",
    "upper",
];

/// Whether an expression could fail for some row, be it only for lack of memory or for a date past the year 294276.
pub fn may_leak(expr: &Expr) -> bool {
    let is_safe = |call: &Builtin| match (&call.args[..], &call.returns) {
        _ if call.can_fail => false,
        ([SqlType::Date], SqlType::Timestamp | SqlType::TimestampTz) => false,
        (_, returns) => {
            *returns == SqlType::Bool || returns.is_integer() || returns.is_float() || MODEST.contains(&call.name)
        }
    };
    nodes::contains(expr, |part| {
        matches!(part, Expr::ScalarFunction(_)) && !Builtin::of(part).is_some_and(|(call, _)| is_safe(call))
    })
}

/// Compares a date with a date where a condition casts it, as `day > now()` does, so that it cannot fail.
fn plainer(condition: Expr) -> Expr {
    let Expr::BinaryExpr(test) = &condition else { return condition };
    let is_comparison = matches!(test.op, Operator::Eq | Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
    without_cast(&test.left, test.op, &test.right)
        .filter(|_| is_comparison && may_leak(&condition))
        .unwrap_or(condition)
}

/// Whether a plan reads rows that its user may not see. Its remote statements and row counts are then secret too.
pub fn is_confidential(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(Barrier::of(node).is_some_and(|barrier| barrier.is_security))).unwrap_or(true)
        || Subplan::all_in(plan).iter().any(|subplan| is_confidential(&subplan.plan))
}

/// The columns, at any depth, that are computed by an expression which can fail.
fn failing_columns(plan: &LogicalPlan) -> Result<BTreeSet<String>> {
    let mut top_down = Vec::new();
    plan.apply(|node| {
        match node {
            LogicalPlan::Projection(projection) => top_down.extend(projection.expr.iter().zip(node.schema().fields())),
            LogicalPlan::Aggregate(groups) => top_down.extend(groups.group_expr.iter().zip(node.schema().fields())),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut failing = BTreeSet::new();
    for (expr, field) in top_down.into_iter().rev() {
        if may_leak(expr) || expr.column_refs().iter().any(|column| failing.contains(&column.name)) {
            failing.insert(field.name().clone());
        }
    }
    Ok(failing)
}

impl UserDefinedLogicalNodeCore for Barrier {
    fn name(&self) -> &str {
        "Barrier"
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

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![output_columns.to_vec()])
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Barrier")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let Some(input) = inputs.pop() else { return internal_err!("a barrier takes one input") };
        Ok(Self { input, is_security: self.is_security, opaque: self.opaque.clone() })
    }
}
