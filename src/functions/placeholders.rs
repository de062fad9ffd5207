//! Notes which placeholders' values binding would have made use of, had they been literals.
//!
//! A value can decide a type, as the 2 in `round(price, 2)` does. A plan for any values must not differ from the plan for
//! the literals, so it is made again with those values written in.

use std::cell::RefCell;
use std::collections::BTreeSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;

thread_local! {
    static WANTED: RefCell<Option<BTreeSet<usize>>> = const { RefCell::new(None) };
}

/// If an expression is the placeholder of a parameter, the position of its value.
pub fn position(expr: &Expr) -> Option<usize> {
    let Expr::Placeholder(placeholder) = expr else { return None };
    placeholder.id.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

/// Also returns the positions of the values that were wanted meanwhile.
pub fn watch<T>(bind: impl FnOnce() -> T) -> (T, BTreeSet<usize>) {
    WANTED.set(Some(BTreeSet::new()));
    (bind(), WANTED.take().unwrap_or_default())
}

/// Says that the values of these expressions are wanted, if they depend on nothing but placeholders.
pub fn want<'a>(exprs: impl IntoIterator<Item = &'a Expr>) {
    WANTED.with_borrow_mut(|wanted| {
        let Some(wanted) = wanted else { return };
        let mut found = Vec::new();
        let mut note = |part: &Expr| {
            found.extend(position(part));
            let varies = matches!(part, Expr::Column(_)) || part.is_volatile_node();
            Ok(if varies { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        };
        if exprs.into_iter().all(|expr| expr.apply(&mut note).is_ok_and(|end| end != TreeNodeRecursion::Stop)) {
            wanted.extend(found);
        }
    });
}
