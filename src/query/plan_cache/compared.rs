//! Placeholders that are only compared with columns, so that values can be written in without changing the plan.

use std::collections::BTreeSet;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan};

use crate::error::Result;
use crate::functions::placeholders::position;
use crate::types::Value;

fn has_any(expr: &Expr) -> bool {
    crate::query::nodes::contains(expr, |part| position(part).is_some())
}

/// Whether each placeholder is in the plan, and only where a filter compares a column with it. Anywhere else a value
/// could have changed the plan, as the 0 of `WHERE 1 = 0` does.
pub fn are_only_compared(plan: &LogicalPlan, expected: impl Iterator<Item = usize>) -> bool {
    let mut seen = BTreeSet::new();
    let strays = plan.exists(|node| match node {
        LogicalPlan::TableScan(_) => Ok(false),
        LogicalPlan::Filter(filter) => Ok(!note_compared(&filter.predicate, filter.input.schema(), &mut seen)),
        _ => Ok(node.expressions().iter().any(has_any)),
    });
    !strays.unwrap_or(true) && seen.into_iter().eq(expected)
}

fn note_compared(condition: &Expr, input: &DFSchema, seen: &mut BTreeSet<usize>) -> bool {
    let is_float = |expr: &Expr| expr.get_type(input).is_ok_and(|layout| layout.is_floating());
    let mut all_compared = true;
    let _ = condition.apply(|part| {
        let operands: Vec<&Expr> = match part {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.negate().is_some() => vec![left, right],
            // A list of floats with a zero in it needs the other zero too, which binding adds for a value.
            Expr::InList(list) if !is_float(&list.expr) => std::iter::once(&*list.expr).chain(&list.list).collect(),
            _ => {
                all_compared &= position(part).is_none();
                return Ok(TreeNodeRecursion::Continue);
            }
        };
        let (rowwise, fixed): (Vec<&Expr>, Vec<&Expr>) = operands.into_iter().partition(|it| it.any_column_refs());
        all_compared &= !rowwise.is_empty() && !rowwise.into_iter().any(has_any);
        for operand in fixed {
            operand.apply(|inner| {
                seen.extend(position(inner));
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(TreeNodeRecursion::Jump)
    });
    all_compared
}

/// Replaces the placeholders with their values, and widens those where the plan would.
pub fn fill(expr: Expr, values: &[Value]) -> Result<Expr> {
    let filled = expr.transform_up(|part| {
        Ok(match &part {
            Expr::Cast(cast) if let Some(value) = cast.expr.as_literal() => {
                Transformed::yes(Expr::Literal(value.cast_to(cast.field.data_type())?, None))
            }
            _ => match position(&part).and_then(|at| values.get(at)) {
                Some(value) => Transformed::yes(Expr::Literal(value.scalar.clone(), None)),
                None => Transformed::no(part),
            },
        })
    });
    Ok(filled?.data)
}

/// The positions of the values that a plan has placeholders for.
pub fn positions(plan: &LogicalPlan) -> Vec<usize> {
    let found = std::cell::RefCell::new(Vec::new());
    crate::query::nodes::plan_contains(plan, |part| {
        found.borrow_mut().extend(position(part));
        false
    });
    found.into_inner()
}
