//! The rules that rewrite a bound plan, in the order that they run.
//!
//! First come DataFusion's, in [`OPTIMIZER`]. Subqueries and `DISTINCT` are already joins and aggregates when the
//! binder is done, so the rules for those are left out. Then come linkwire's, in [`RULES`], among which pushdown takes
//! its part of the plan.

pub mod early;
mod empty_text;
mod filters;
pub mod guard;
mod inlining;
pub mod join_keys;
mod offsets;
pub mod spilling;
pub mod stored;
pub mod zeros;

use std::sync::{Arc, LazyLock};

use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::eliminate_duplicated_expr::EliminateDuplicatedExpr;
use datafusion::optimizer::eliminate_filter::EliminateFilter;
use datafusion::optimizer::eliminate_join::EliminateJoin;
use datafusion::optimizer::eliminate_limit::EliminateLimit;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::optimize_unions::OptimizeUnions;
use datafusion::optimizer::propagate_empty_relation::PropagateEmptyRelation;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::optimizer::{Optimizer, OptimizerContext};

use crate::error::Result;
use crate::functions::FOLDING;
use crate::query::pushdown;
use crate::query::shared::Shared;
use crate::work;
pub use empty_text::IS_EMPTY;
use filters::PushFilters;
use spilling::{MAX_HEAP_ROWS, sort_in_full};

static OPTIMIZER: LazyLock<Optimizer> = LazyLock::new(|| {
    Optimizer::with_rules(vec![
        Arc::new(OptimizeUnions::new()),
        Arc::new(SimplifyExpressions::new()),
        Arc::new(EliminateJoin::new()),
        Arc::new(ExtractEquijoinPredicate::new()),
        Arc::new(EliminateDuplicatedExpr::new()),
        Arc::new(EliminateFilter::new()),
        Arc::new(EliminateCrossJoin::new()),
        Arc::new(EliminateLimit::new()),
        Arc::new(PropagateEmptyRelation::new()),
        Arc::new(EliminateOuterJoin::new()),
        Arc::new(PushDownLimit::new()),
        Arc::new(PushFilters::default()),
        Arc::new(OptimizeProjections::new()),
    ])
});

/// When one of linkwire's rules runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    BeforePushdown,
    /// On the steps that stay local. No rule of DataFusion's may follow, since it would undo these.
    AfterPushdown,
}

struct Rule {
    name: &'static str,
    stage: Stage,
    rewrite: fn(LogicalPlan) -> Result<LogicalPlan>,
}

const RULES: [Rule; 10] = [
    // `(big JOIN large) JOIN small` becomes `(small JOIN big) JOIN large`.
    Rule { name: "reorder joins", stage: Stage::BeforePushdown, rewrite: reorder_joins },
    // `sum(price * qty)` multiplies in 64 bits.
    Rule { name: "narrow sums", stage: Stage::BeforePushdown, rewrite: |plan| if_stored(plan, stored::narrow_sums) },
    // `sum(s.qty) ... GROUP BY i.brand` first sums the sales by item, and then joins the items.
    Rule { name: "aggregate early", stage: Stage::BeforePushdown, rewrite: aggregate_early },
    // `Sort: a, fetch 10` over a scan becomes a scan in the order of an index on `a`.
    Rule { name: "use index order", stage: Stage::BeforePushdown, rewrite: stored::use_index_order },
    // In a join on `a <> 0 AND b = 1 / a`, the key becomes a `CASE`.
    Rule { name: "guard keys", stage: Stage::BeforePushdown, rewrite: |plan| Ok(guard::guard_keys(plan)?) },
    // `Sort: x` on a float becomes `Sort: x + 0`.
    Rule { name: "tie zeros", stage: Stage::AfterPushdown, rewrite: |plan| Ok(zeros::tie_zeros(plan)?) },
    // An `OFFSET` moves down to its sort.
    Rule { name: "keep sorts", stage: Stage::AfterPushdown, rewrite: offsets::keep_sorts },
    // `Sort: a, fetch 2147483647` becomes a limit over a sort that can spill.
    Rule { name: "sort in full", stage: Stage::AfterPushdown, rewrite: |plan| sort_in_full(plan, MAX_HEAP_ROWS) },
    // `a <> 0 AND 1 / a > 9` becomes a `CASE`.
    Rule { name: "guard conditions", stage: Stage::AfterPushdown, rewrite: |plan| Ok(guard::guard(plan)?) },
    // `note <> ''` looks only at lengths.
    Rule { name: "compare lengths", stage: Stage::AfterPushdown, rewrite: empty_text::compare_lengths },
];

pub fn apply_rules(stage: Stage, plan: LogicalPlan) -> Result<LogicalPlan> {
    RULES.iter().filter(|rule| rule.stage == stage).try_fold(plan, |plan, rule| {
        work::check()?;
        let plan = (rule.rewrite)(plan)?;
        tracing::trace!(rule = rule.name, "applied an optimizer rule");
        Ok(plan)
    })
}

fn reorder_joins(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !crate::query::nodes::has_join(&plan) {
        return Ok(plan);
    }
    if stored::reads_only_stored(&plan) {
        return prune(stored::reorder(plan)?);
    }
    if stored::estimate::is_deeper(&plan, stored::estimate::MAX_ESTIMATED_DEPTH) {
        return Ok(plan);
    }
    let ordered = pushdown::order_joins(plan)?;
    if ordered.transformed { prune(ordered.data) } else { Ok(ordered.data) }
}

fn aggregate_early(plan: LogicalPlan) -> Result<LogicalPlan> {
    if_stored(plan, |plan| {
        let rewritten = stored::aggregate_early(plan)?;
        if rewritten.transformed { prune(rewritten.data) } else { Ok(rewritten.data) }
    })
}

fn if_stored(plan: LogicalPlan, rewrite: fn(LogicalPlan) -> Result<LogicalPlan>) -> Result<LogicalPlan> {
    if stored::reads_only_stored(&plan) { rewrite(plan) } else { Ok(plan) }
}

/// Drops the columns that are not needed.
fn prune(plan: LogicalPlan) -> Result<LogicalPlan> {
    run(&Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]), plan)
}

pub fn optimize(plan: LogicalPlan) -> Result<LogicalPlan> {
    run(&OPTIMIZER, inlining::limit_inlining(Shared::drop_steps(plan, true)?.data)?)
}

/// As [`optimize`], but the [`Shared`] steps stay that are worth it.
pub fn optimize_sharing(plan: LogicalPlan) -> Result<LogicalPlan> {
    run(&OPTIMIZER, inlining::limit_inlining(Shared::drop_steps(plan, false)?.data)?)
}

fn run(optimizer: &Optimizer, plan: LogicalPlan) -> Result<LogicalPlan> {
    let config = OptimizerContext::new_with_config_options(FOLDING.clone());
    Ok(work::catch_stop(|| optimizer.optimize(plan, &config, |_, _| work::check_or_unwind(work::check())))??)
}
