//! Makes a float's `0` and `-0` tie where rows are sorted or partitioned, as they do in PostgreSQL.
//!
//! DataFusion holds them equal in comparisons, joins and groups, but sorts by their bits. Adding zero turns `-0` into
//! `0`. That is done only to what stays local, so a source or an index still sees the bare column.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};
use datafusion::scalar::ScalarValue;

pub fn tie_zeros(plan: LogicalPlan) -> Result<LogicalPlan> {
    let tied = plan.transform_up(|node| {
        let (input, is_sort) = match &node {
            LogicalPlan::Sort(sort) => (sort.input.clone(), true),
            LogicalPlan::Window(window) => (window.input.clone(), false),
            LogicalPlan::Aggregate(aggregate) => (aggregate.input.clone(), false),
            _ => return Ok(Transformed::no(node)),
        };
        node.map_expressions(|mut expr| {
            for key in if is_sort { vec![&mut expr] } else { keys_of(&mut expr) } {
                *key = with_zeros_tied(std::mem::take(key), input.schema())?;
            }
            Ok(Transformed::yes(expr))
        })
    });
    Ok(tied?.data)
}

/// What to sort by in place of a key.
pub fn with_zeros_tied(key: Expr, input: &DFSchema) -> Result<Expr> {
    let layout = key.get_type(input)?;
    Ok(if layout.is_floating() { key + lit(ScalarValue::new_zero(&layout)?) } else { key })
}

fn keys_of(call: &mut Expr) -> Vec<&mut Expr> {
    match call {
        Expr::Alias(alias) => keys_of(&mut alias.expr),
        // With DISTINCT, the key has to be the argument itself.
        Expr::AggregateFunction(call) if !call.params.distinct => {
            call.params.order_by.iter_mut().map(|key| &mut key.expr).collect()
        }
        Expr::WindowFunction(call) => {
            let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            call.params.partition_by.iter_mut().chain(order).collect()
        }
        _ => Vec::new(),
    }
}
