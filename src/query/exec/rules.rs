//! The rules that rewrite a physical plan.

use std::sync::{Arc, LazyLock};

use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;

use super::barrier::DivideDeepPlans;
use crate::work;
use datafusion::physical_optimizer::join_selection::JoinSelection;

/// DataFusion's physical rules that are left out. Filters are placed already, and must stay on their side of a
/// barrier. The top-k aggregation sizes a table by the `LIMIT`, and the governors do the yielding.
const UNUSED_RULES: [&str; 4] = ["FilterPushdown", "FilterPushdown(Post)", "LimitAggregation", "EnsureCooperative"];

pub static PHYSICAL_RULES: LazyLock<Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>> = LazyLock::new(|| {
    let rules = PhysicalOptimizer::new().rules.into_iter().filter(|rule| !UNUSED_RULES.contains(&rule.name()));
    std::iter::once(Arc::new(DivideDeepPlans) as _).chain(rules).map(|rule| Arc::new(Checked(rule)) as _).collect()
});

/// A rule that first checks whether the statement is to stop.
#[derive(Debug)]
struct Checked(Arc<dyn PhysicalOptimizerRule + Send + Sync>);

impl PhysicalOptimizerRule for Checked {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        work::check()?;
        self.0.optimize(plan, config)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

/// The same rules, and this one once each join has its sides.
pub fn with_join_rule(
    rule: impl PhysicalOptimizerRule + Send + Sync + 'static,
) -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PHYSICAL_RULES.clone();
    let after = rules.iter().position(|rule| rule.name() == JoinSelection::new().name()).map_or(0, |at| at + 1);
    rules.insert(after, Arc::new(rule));
    rules
}
