//! The DataFusion rules that rewrite a bound plan, before any of it is sent to a source.
//!
//! Subqueries and `DISTINCT` are already joins and aggregates when the binder is done, so the rules
//! for those are left out.

pub mod guard;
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
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::optimizer::{Optimizer, OptimizerConfig};

use crate::error::Result;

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
        Arc::new(PushDownFilter::new()),
        Arc::new(OptimizeProjections::new()),
    ])
});

/// Drops the columns that nothing above uses.
pub fn prune(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    Ok(Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]).optimize(plan, config, |_, _| {})?)
}

pub fn optimize(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    Ok(OPTIMIZER.optimize(plan, config, |_, _| {})?)
}
