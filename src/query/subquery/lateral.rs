//! `LATERAL` and `APPLY`: a table in FROM that depends on the rows to its left.

use datafusion::common::Column;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, lit};

use super::pull_up::{or_give_up, pull_up, pull_up_total};
use super::{Kind, Outer, Subplan, is_volatile, move_out};
use crate::error::Result;
use crate::query::nodes::{self, Names};

/// Joins each row of `left` to the rows that `right` has for it. With `keep`, a row that has none
/// stays, as in a left join. Any join condition is already a filter in `right`.
pub fn join_lateral(
    names: &Names,
    left: LogicalPlan,
    right: LogicalPlan,
    outer: Vec<Outer>,
    keep: bool,
) -> Result<LogicalPlan> {
    if let Some(grafted) = graft(&left, &right, &outer, keep)? {
        return Ok(grafted);
    }
    if !is_volatile(&right) {
        if let Some((pulled, values)) = pull_up_total(names, &right)? {
            let fields = right.schema().fields().iter();
            let named =
                values.into_iter().zip(fields).map(|(value, field)| Ok(move_out(value, &outer)?.alias(field.name())));
            let exprs = [nodes::columns(&left), named.collect::<Result<_>>()?].concat();
            return nodes::project(pulled.join_to(left, JoinType::Left, &outer, Vec::new())?, exprs);
        }
        if let Some(pulled) = pull_up(names, &right)? {
            return pulled.join_to(left, if keep { JoinType::Left } else { JoinType::Inner }, &outer, Vec::new());
        }
    }
    let right = nodes::extend(right, vec![lit(true).alias(names.fresh("row"))])?;
    let columns: Vec<_> =
        right.schema().fields().iter().map(|field| (field.name().clone(), field.name().clone())).collect();
    spread(names, left, Subplan::call(names, Kind::Rows, right, outer, Vec::new()), &columns, keep)
}

/// Gives each row of `input` the rows that `call` returns for it. `columns` pairs each column of
/// the subquery with its name in the result.
pub fn spread(
    names: &Names,
    input: LogicalPlan,
    call: Expr,
    columns: &[(String, String)],
    keep: bool,
) -> Result<LogicalPlan> {
    let rows = names.fresh("rows");
    let arrays = columns.iter().map(|(inner, name)| get_field(nodes::column(&rows), inner.as_str()).alias(name));
    let exprs = nodes::columns(&input).into_iter().chain(arrays).collect();
    let plan = nodes::project(nodes::extend(input, vec![call.alias(&rows)])?, exprs)?;
    nodes::unnest(plan, columns.iter().map(|(_, name)| Column::new_unqualified(name)).collect(), keep)
}

/// Rebuilds a plan that reads no table, such as `unnest(t.tags)`, on top of the outer rows.
fn graft(left: &LogicalPlan, right: &LogicalPlan, outer: &[Outer], keep: bool) -> Result<Option<LogicalPlan>> {
    let moved = |expr: &Expr| move_out(expr.clone(), outer);
    let is_renaming = |expr: &Expr| matches!(expr.clone().unalias(), Expr::Column(_));
    Ok(Some(match right {
        LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => left.clone(),
        // A row that is there only because of `keep` must stay all NULL, so nothing may be computed from it.
        LogicalPlan::Projection(projection)
            if !keep || projection.expr.iter().all(is_renaming) || projection.input.max_rows().is_some() =>
        {
            let input = or_give_up!(graft(left, &projection.input, outer, keep)?);
            let own = projection.expr.iter().map(moved).collect::<Result<_>>()?;
            nodes::project(input, [nodes::columns(left), own].concat())?
        }
        LogicalPlan::Unnest(unnest) => {
            nodes::unnest(or_give_up!(graft(left, &unnest.input, outer, keep)?), unnest.exec_columns.clone(), keep)?
        }
        LogicalPlan::Filter(filter) if !keep => {
            nodes::filter(or_give_up!(graft(left, &filter.input, outer, keep)?), vec![moved(&filter.predicate)?])?
        }
        _ => return Ok(None),
    }))
}
