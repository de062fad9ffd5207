//! Keeps an operand of `AND` or `OR` from failing on a row that another has already decided.
//!
//! DataFusion works out both operands for a whole batch, so `qty <> 0 AND 100 / qty > 9` would divide by zero. `CASE`
//! looks at a row only as far as it needs to, and so replaces them:
//!
//! ```text
//! Filter: qty <> 0 AND 100 / qty > 9
//! Filter: CASE WHEN (qty <> 0) IS NOT TRUE THEN false ELSE 100 / qty > 9 END
//! ```

use datafusion::common::NullEquality;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{split_binary_owned, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, LogicalPlan, Operator, lit, when};

use crate::functions::Builtin;
use crate::query::nodes::{chain, contains};

pub fn can_fail(expr: &Expr) -> bool {
    contains(expr, |part| {
        matches!(part, Expr::ScalarFunction(_)) && Builtin::of(part).is_none_or(|(call, _)| call.can_fail)
    })
}

/// Guards every `AND` and `OR` in a plan. The plan must not be optimized again, since the optimizer would undo it.
pub fn guard(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guarded = plan.transform_up(|node| match node {
        LogicalPlan::Extension(_) | LogicalPlan::TableScan(_) => Ok(Transformed::no(node)),
        _ => {
            let is_filter = matches!(node, LogicalPlan::Filter(_));
            node.map_expressions(|expr| lazy(expr, is_filter).map(Transformed::yes))
        }
    });
    Ok(guarded?.data)
}

/// A join computes its keys before it tests its other conditions. So a key that can fail becomes NULL for the rows that
/// a condition on the key's own columns rules out.
pub fn guard_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guarded = plan.transform_up(|node| {
        let LogicalPlan::Join(mut join) = node else { return Ok(Transformed::no(node)) };
        let drops_nulls = join.null_equality == NullEquality::NullEqualsNothing && !join.null_aware;
        let conditions = join.filter.iter().filter(|_| drops_nulls).flat_map(split_conjunction);
        let safe: Vec<&Expr> = conditions.filter(|condition| !can_fail(condition)).collect();
        let mut has_changed = false;
        for key in join.on.iter_mut().flat_map(|(left, right)| [left, right]).filter(|key| can_fail(key)) {
            let own = safe.iter().filter(|condition| condition.column_refs().is_subset(&key.column_refs()));
            if let Some(passes) = chain(Operator::And, own.copied().cloned().collect()) {
                (*key, has_changed) = (when(passes, key.clone()).end()?, true);
            }
        }
        Ok(Transformed::new_transformed(LogicalPlan::Join(join), has_changed))
    });
    Ok(guarded?.data)
}

/// Rewrites the `AND` and `OR` in an expression to short-circuit. With `only_truth`, the caller treats NULL as false.
pub fn lazy(expr: Expr, only_truth: bool) -> Result<Expr> {
    let operator = match &expr {
        _ if !can_fail(&expr) => return Ok(expr),
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => *op,
        _ => return Ok(expr.map_children(|child| lazy(child, false).map(Transformed::yes))?.data),
    };
    let (risky, safe): (Vec<_>, Vec<_>) = split_binary_owned(expr, operator).into_iter().partition(can_fail);
    let mut groups: Vec<Vec<Expr>> = Vec::new();
    for operand in risky {
        match groups.last_mut().filter(|group| fails_only_with(&operand, &group[0])) {
            Some(group) => group.push(operand),
            None => groups.push(vec![operand]),
        }
    }
    let mut steps = Vec::from_iter(chain(operator, safe));
    for group in groups {
        let operands = group.into_iter().map(|operand| lazy(operand, only_truth));
        steps.extend(chain(operator, operands.collect::<Result<_>>()?));
    }
    if steps.len() == 1 {
        return Ok(steps.swap_remove(0));
    }

    let undecided = if only_truth { steps.pop() } else { chain(operator, steps.clone()) };
    steps.truncate(steps.len() - usize::from(!only_truth));
    let decides = |step: Expr| match operator {
        Operator::Or => step,
        _ if only_truth => step.is_not_true(),
        _ => step.is_false(),
    };
    let arms = steps.into_iter().map(|step| (Box::new(decides(step)), Box::new(lit(operator == Operator::Or))));
    Ok(Expr::Case(Case::new(None, arms.collect(), undecided.map(Box::new))))
}

/// Whether a comparison can fail only on the rows on which an earlier one has, as in `a - b > 30 AND a - b <= 60`.
fn fails_only_with(later: &Expr, earlier: &Expr) -> bool {
    fn sides(expr: &Expr) -> Option<[&Expr; 2]> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
        (!op.is_logic_operator()).then_some([left, right])
    }
    let Some((own, known)) = sides(later).zip(sides(earlier)) else { return false };
    own.iter().all(|side| !can_fail(side) || known.contains(side) && !side.is_volatile())
}
