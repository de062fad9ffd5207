//! Computes a join's keys below it. DataFusion's planner would, but it walks the whole plan for each column as it does.
//!
//! ```text
//! Join: a + 1 = b      =>      Projection: a, b
//!                                Join: "a + 1" = b
//!                                  Projection: a, a + 1
//! ```

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, build_join_schema};

use crate::error::Result;
use crate::query::nodes;

pub fn compute_join_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_computed = |key: &Expr| !matches!(key, Expr::Column(_));
    let mut names = HashSet::new();
    let rewritten = plan.transform_up(|node| {
        let LogicalPlan::Join(join) = &node else { return Ok(Transformed::no(node)) };
        if !join.on.iter().any(|(left, right)| is_computed(left) || is_computed(right)) {
            return Ok(Transformed::no(node));
        }
        let mut computed = |input: &LogicalPlan, mut keys: Vec<Expr>| -> Result<_> {
            let mut added = Vec::new();
            for key in keys.iter_mut().filter(|key| is_computed(key)) {
                let mut name = key.to_string();
                while input.schema().has_column_with_unqualified_name(&name) || !names.insert(name.clone()) {
                    name += &format!(" {}", names.len());
                }
                added.push(std::mem::replace(key, nodes::column(&name)).alias(name));
            }
            Ok((Arc::new(nodes::extend(input.clone(), added)?), keys))
        };
        let (left_keys, right_keys) = join.on.iter().cloned().unzip();
        let (left, left_keys) = computed(&join.left, left_keys)?;
        let (right, right_keys) = computed(&join.right, right_keys)?;
        let schema = Arc::new(build_join_schema(left.schema(), right.schema(), &join.join_type)?);
        let join = Join { left, right, on: left_keys.into_iter().zip(right_keys).collect(), schema, ..join.clone() };
        Ok(Transformed::yes(nodes::project(LogicalPlan::Join(join), nodes::columns(&node))?))
    });
    Ok(rewritten?.data)
}
