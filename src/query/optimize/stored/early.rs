//! Early aggregation: rows are grouped before the steps that would copy or repeat them, and those groups are merged after.
//!
//! ```text
//! Aggregate: by i.brand, sum(s.qty)          Aggregate: by i.brand, sum(part)
//!   Join: s.item = i.id                =>      Join: s.item = i.id
//!     Scan: sales s                              Aggregate: by s.item, sum(s.qty) AS part
//!     Scan: items i                              Scan: items i
//! ```
//!
//! Grouping sets are made likewise from one grouping by all their keys.

use std::collections::BTreeSet;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Aggregate, Expr, JoinType, LogicalPlan};

use super::joins::JoinRun;
use super::{estimate, reorder};
use crate::error::Result;
use crate::query::nodes::{self, Nulls};
use crate::query::optimize::early::{Split, as_parts, columns_in, has_sets, is_mergeable};
use crate::query::pushdown::regroup;

/// With fewer rows there is little to gain.
const LEAST_ROWS: f64 = 10_000.0;
/// The least number of rows that a group is expected to have.
const LEAST_GROUP: f64 = 3.0;

pub fn aggregate_early(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let rewritten = plan.transform_up(|node| match &node {
        LogicalPlan::Aggregate(aggregate)
            if is_mergeable(aggregate) && estimate::has_many_rows(&aggregate.input, LEAST_ROWS) =>
        {
            let early = if has_sets(aggregate) { before_sets(aggregate) } else { before_joins(aggregate) };
            Ok(early?.map_or(Transformed::no(node), Transformed::yes))
        }
        _ => Ok(Transformed::no(node)),
    });
    Ok(rewritten?)
}

fn before_sets(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let keys: Vec<Expr> = columns_in(&aggregate.group_expr).into_iter().map(Expr::Column).collect();
    if keys.is_empty() {
        return Ok(None);
    }
    let finest = Aggregate::try_new(aggregate.input.clone(), keys, as_parts(&aggregate.aggr_expr, aggregate))?;
    let shrinks = estimate::groups(&finest.group_expr, &finest.input) * LEAST_GROUP <= estimate::rows(&finest.input);
    let grouped = before_joins(&finest)?.or_else(|| shrinks.then_some(LogicalPlan::Aggregate(finest)));
    grouped.map(|grouped| regroup(aggregate, grouped)).transpose()
}

fn before_joins(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let Some(split) = Split::of(aggregate)? else { return Ok(None) };
    let Some(mut early) = JoinRun::of(split.input) else { return Ok(None) };
    let mut by = columns_in(&split.keys);
    let late = take_late_inputs(&mut early, &split.summed(), &mut by);
    if late.is_empty() {
        return Ok(None);
    }
    let rows = early.put_together()?;
    by.retain(|column| rows.schema().has_column(column));
    let keys: Vec<Expr> = by.iter().cloned().map(Expr::Column).collect();
    if keys.is_empty() || estimate::groups(&keys, &rows) * LEAST_GROUP > estimate::rows(&rows) {
        return Ok(None);
    }
    let mut joined = split.parts_of(rows, by)?;
    for (input, on) in late.into_iter().rev() {
        joined = nodes::keyed_join(joined, input, JoinType::Inner, on, None, Nulls::Unequal)?;
    }
    split.merge(reorder(joined)?).map(Some)
}

/// Takes from a run the inputs that only add columns to group by, each with its keys. `needed` gains the columns that
/// those keys are compared with.
fn take_late_inputs(
    run: &mut JoinRun,
    summed: &BTreeSet<Column>,
    needed: &mut BTreeSet<Column>,
) -> Vec<(LogicalPlan, Vec<(Expr, Expr)>)> {
    let mut late = Vec::new();
    loop {
        let conditions = columns_in(&run.conditions);
        let keys_if_late = |input: &LogicalPlan| {
            let has_any = |columns: &BTreeSet<Column>| columns.iter().any(|column| input.schema().has_column(column));
            let is_own = |key: &Expr| has_any(&columns_in([key]));
            let is_only_own = |key: &Expr| key.column_refs().iter().all(|column| input.schema().has_column(column));
            let on = run.keys.iter().filter(|(a, b)| is_own(a) || is_own(b));
            let on: Vec<_> =
                on.map(|(a, b)| if is_own(a) { (b.clone(), a.clone()) } else { (a.clone(), b.clone()) }).collect();
            let others = columns_in(on.iter().map(|(other, _)| other));
            let partner = run.inputs.iter().find(|it| others.iter().all(|column| it.schema().has_column(column)))?;
            let is_leaf = !on.is_empty() && on.iter().all(|(other, own)| !is_own(other) && is_only_own(own));
            let only_adds_keys = has_any(needed) && !has_any(summed) && !has_any(&conditions);
            (is_leaf && only_adds_keys && is_whole_table(input) && !std::ptr::eq(partner, input)).then_some(on)
        };
        let Some((at, on)) = run.inputs.iter().enumerate().find_map(|(at, input)| Some((at, keys_if_late(input)?)))
        else {
            return late;
        };
        let input = run.inputs.remove(at);
        run.keys.retain(|(a, b)| columns_in([a, b]).iter().all(|column| !input.schema().has_column(column)));
        needed.extend(columns_in(on.iter().map(|(other, _)| other)));
        late.push((input, on));
    }
}

/// A filtered table drops rows, and so is better joined early.
fn is_whole_table(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => is_whole_table(&projection.input),
        _ => matches!(plan, LogicalPlan::TableScan(_)),
    }
}
