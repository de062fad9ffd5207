//! Keeps the sort under an `OFFSET`. DataFusion drops a sort whose keys do not reach the limit above it.
//!
//! ```text
//! Limit: skip=2               =>     Projection: id
//!   Projection: id                     Limit: skip=2
//!     Sort: price                        Sort: price
//! ```

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Limit, LogicalPlan};

use crate::error::Result;

pub fn keep_sorts(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_down(|node| match &node {
        LogicalPlan::Limit(limit) if under_renaming(&limit.input).is_some_and(is_whole_sort) => {
            let lowered =
                |input| Ok(Transformed::yes(LogicalPlan::Limit(Limit { input: Arc::new(input), ..limit.clone() })));
            LogicalPlan::clone(&limit.input).map_children(lowered)
        }
        _ => Ok(Transformed::no(node)),
    });
    Ok(rewritten?.data)
}

/// The input of a step that only computes or names columns.
fn under_renaming(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match plan {
        LogicalPlan::Projection(projection) => Some(&projection.input),
        LogicalPlan::SubqueryAlias(alias) => Some(&alias.input),
        _ => None,
    }
}

fn is_whole_sort(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Sort(sort) if sort.fetch.is_none()) || under_renaming(plan).is_some_and(is_whole_sort)
}
