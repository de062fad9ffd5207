//! `ORDER BY ... LIMIT` from an ordered index, which is read only until enough rows have come.
//!
//! ```text
//! Sort: placed DESC, fetch=10              Limit: 10
//!   Filter: kind = 'web'             =>      Filter: kind = 'web'
//!     Scan: orders                             Scan: orders, backward by the index on (kind, placed)
//! ```

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, Sort, TableScan, lit};

use crate::error::Result;
use crate::query::nodes;
use crate::storage::{Rows, SortKey};

pub fn use_index_order(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up(|node| {
        let LogicalPlan::Sort(sort @ Sort { fetch: Some(fetch), .. }) = &node else { return Ok(Transformed::no(node)) };
        let Some(ordered) = ordered_scan(sort) else { return Ok(Transformed::no(node)) };
        let input = LogicalPlan::clone(&sort.input).transform_up(|below| match below {
            LogicalPlan::TableScan(_) => Ok(Transformed::yes(LogicalPlan::TableScan(ordered.clone()))),
            _ => Ok(Transformed::no(below)),
        })?;
        Ok(Transformed::yes(nodes::limit(input.data, None, Some(lit(i64::try_from(*fetch).unwrap_or(i64::MAX))))))
    });
    Ok(rewritten?.data)
}

fn ordered_scan(sort: &Sort) -> Option<TableScan> {
    let (scan, keys) = keys_of(sort)?;
    let rows = Rows::behind(scan).filter(|rows| rows.found.is_none())?;
    let found = Some(rows.table.seek_in_order(&rows.tests(&scan.filters), &keys)?);
    Some(TableScan { source: provider_as_source(Arc::new(Rows { found, ..rows })), ..scan.clone() })
}

fn has_no_nulls(scan: &TableScan, column: usize) -> bool {
    Rows::behind(scan).is_some_and(|rows| rows.table.parts.iter().all(|part| !part.segment.has_nulls(column)))
}

/// The scan under a sort and the sort's keys, if only filters and projections lie between them and the keys are columns
/// of that table. An index has NULL as its greatest value, so a key that has it as the least needs a column without any.
fn keys_of(sort: &Sort) -> Option<(&TableScan, Vec<SortKey>)> {
    let (mut keys, mut scan) = (Vec::new(), None);
    for key in &sort.expr {
        let (table, column) = trace(&key.expr, &sort.input)
            .filter(|(scan, column)| key.nulls_first != key.asc || has_no_nulls(scan, *column))?;
        keys.push(SortKey { column, descending: !key.asc });
        scan = Some(table);
    }
    Some((scan?, keys))
}

fn trace<'a>(expr: &Expr, plan: &'a LogicalPlan) -> Option<(&'a TableScan, usize)> {
    let column = if let Expr::Alias(alias) = expr { alias.expr.try_as_col() } else { expr.try_as_col() }?;
    match plan {
        LogicalPlan::TableScan(scan) => Some((scan, scan.source.schema().index_of(&column.name).ok()?)),
        LogicalPlan::Filter(filter) => trace(expr, &filter.input),
        LogicalPlan::Projection(projection) => {
            trace(&projection.expr[projection.schema.maybe_index_of_column(column)?], &projection.input)
        }
        _ => None,
    }
}
