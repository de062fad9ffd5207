//! Moves filters towards the scans: DataFusion's rule where it is right, and then a [`Barrier`]'s own.
//!
//! DataFusion moves a condition that has no column through any step. But an aggregate without keys makes a row from no
//! rows, and `random() < 0.5` is to choose among a step's results and not among its inputs.
//!
//! ```text
//! Filter: a = 1 AND random() < 0.5     =>     Filter: random() < 0.5
//!   Join                                        Join
//!     Scan                                        Filter: a = 1
//! ```

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::query::barrier::Barrier;
use crate::query::nodes;
use crate::query::shared::Shared;
use crate::work;

#[derive(Debug, Default)]
pub struct PushFilters(PushDownFilter);

impl OptimizerRule for PushFilters {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        work::check()?;
        let (mut predicates, mut input) = (Vec::new(), &plan);
        while let LogicalPlan::Filter(filter) = input {
            predicates.push(&filter.predicate);
            input = &filter.input;
        }
        if !predicates.is_empty() && always_has_a_row(input) {
            return Ok(Transformed::no(plan));
        }
        if let Some(shared) = Shared::of(input).filter(|_| !predicates.is_empty()) {
            if !shared.is_narrowed_by(&predicates) {
                return Ok(Transformed::no(plan));
            }
            let filter = |below, predicate: &&Expr| nodes::filter(below, vec![Expr::clone(predicate)]);
            return self
                .rewrite(predicates.iter().rev().try_fold(shared.input.clone(), filter)?, config)
                .map(|it| Transformed::yes(it.data));
        }
        if !predicates.iter().any(|predicate| predicate.is_volatile()) {
            return self.0.rewrite(plan, config)?.transform_data(Barrier::push_filter);
        }
        let conditions = predicates.into_iter().rev().flat_map(split_conjunction).cloned();
        let (volatile, stable): (Vec<_>, Vec<_>) = conditions.partition(Expr::is_volatile);
        let mut stacked = input.clone();
        for predicate in [stable, volatile].into_iter().filter_map(conjunction) {
            stacked = LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(stacked))?);
        }
        Ok(Transformed::yes(stacked))
    }
}

fn always_has_a_row(plan: &LogicalPlan) -> bool {
    let is_keyless = |keys: &[Expr]| keys.iter().all(|key| matches!(key, Expr::GroupingSet(_)));
    matches!(plan, LogicalPlan::Aggregate(aggregate) if is_keyless(&aggregate.group_expr))
}
