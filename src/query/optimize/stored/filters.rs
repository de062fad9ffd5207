//! Rewrites filters into their fastest form, for a plan that will not be optimized again.
//!
//! Once the left side of an `AND` passes few rows, DataFusion copies those rows out to test the right side. That pays
//! for text, and costs far more than comparing numbers does. So comparisons of numbers and times come first, all
//! at once. And `LIKE` with several `%` is a search for its parts, not a regular expression made anew for each batch.
//!
//! ```text
//! Filter: note LIKE '%a%b%' AND day >= 10 AND day < 20
//! Filter: both(day >= 10, day < 20) AND like '%a%b%'(note)
//! ```

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::compute::and_kleene;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Like, LogicalPlan, Volatility, create_udf, not,
};
use memchr::memmem::Finder;

pub fn quicken_filters(plan: LogicalPlan) -> Result<LogicalPlan> {
    let quickened = plan.transform_up(|node| {
        let LogicalPlan::Filter(filter) = &node else { return Ok(Transformed::no(node)) };
        let schema = filter.input.schema().clone();
        node.map_expressions(|condition| {
            let (cheap, rest): (Vec<_>, Vec<_>) =
                split_conjunction_owned(condition).into_iter().partition(|part| is_cheap(part, &schema));
            let rest = rest.into_iter().map(|part| search(&part, &schema).unwrap_or(part));
            Ok(Transformed::yes(
                conjunction(cheap.into_iter().reduce(both).into_iter().chain(rest)).unwrap_or_default(),
            ))
        })
    });
    Ok(quickened?.data)
}

/// Whether a condition compares a fixed-width column with a constant or another column.
fn is_cheap(condition: &Expr, schema: &DFSchema) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, right, .. }) = condition else { return false };
    matches!(**left, Expr::Column(_))
        && matches!(**right, Expr::Column(_) | Expr::Literal(..))
        && left.get_type(schema).is_ok_and(|layout| layout.is_primitive())
}

fn test(
    name: &str,
    takes: DataType,
    args: Vec<Expr>,
    run: impl Fn(&[ArrayRef]) -> Result<BooleanArray> + Send + Sync + 'static,
) -> Expr {
    let run =
        move |args: &[ColumnarValue]| Ok(ColumnarValue::Array(Arc::new(run(&ColumnarValue::values_to_arrays(args)?)?)));
    create_udf(name, vec![takes; args.len()], DataType::Boolean, Volatility::Immutable, Arc::new(run)).call(args)
}

fn both(left: Expr, right: Expr) -> Expr {
    test("both", DataType::Boolean, vec![left, right], |sides| {
        Ok(and_kleene(sides[0].as_boolean(), sides[1].as_boolean())?)
    })
}

/// Rewrites `column LIKE constant` as a substring search, if the pattern has a `%` inside it and no `_` or escape.
fn search(condition: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::Like(Like { negated, expr, pattern, escape_char: None, case_insensitive: false }) = condition else {
        return None;
    };
    let pattern = pattern.as_literal()?.try_as_str()??;
    let is_plain_column = matches!(**expr, Expr::Column(_)) && expr.get_type(schema).ok()? == DataType::Utf8;
    if !is_plain_column || pattern.contains(['_', '\\']) || !pattern.trim_matches('%').contains('%') {
        return None;
    }
    let parts: Vec<&str> = pattern.split('%').collect();
    let [first, middle @ .., last] = &parts[..] else { return None };
    // Comparing with an empty `String`, which points nowhere, is very slow on some processors.
    let [first, last] = [first, last].map(|end| Some(end.to_string()).filter(|end| !end.is_empty()));
    let middle: Vec<_> = middle.iter().map(|part| Finder::new(part).into_owned()).collect();
    let matches = move |text: &str| {
        let rest = first.as_ref().map_or(Some(text), |first| text.strip_prefix(first))?;
        let inside = last.as_ref().map_or(Some(rest), |last| rest.strip_suffix(last))?.as_bytes();
        middle.iter().try_fold(inside, |rest, part| Some(&rest[part.find(rest)? + part.needle().len()..])).map(drop)
    };
    let found = test(&format!("like '{pattern}'"), DataType::Utf8, vec![Expr::clone(expr)], move |texts| {
        Ok(BooleanArray::from_unary(texts[0].as_string::<i32>(), |text| matches(text).is_some()))
    });
    Some(if *negated { not(found) } else { found })
}
