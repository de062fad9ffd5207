//! How many rows go into a batch. DataFusion's operators count rows and not bytes, so wide rows need smaller batches.
//!
//! The widths that a plan shows are taken into account from the start. Any other is noted when it is met, and if the
//! query then runs out of memory, `retry` starts it again.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::error::Result;
use crate::storage::Rows;

pub const MAX_ROWS: usize = 8_192;

/// A query holds a few batches for each of its steps and streams, so one may take this part of its memory.
const SHARE: usize = 32;

/// A smaller literal adds no more to a row than a column does.
pub const WIDE_LITERAL: usize = 256;

#[derive(Debug)]
pub struct Batching {
    rows: AtomicUsize,
    /// The size to aim at.
    bytes: usize,
    /// Whether the query can still start again, which it cannot once a row has left it.
    pub can_restart: AtomicBool,
}

impl Batching {
    pub fn new(query_memory: usize, rows: usize, can_restart: bool) -> Self {
        Self {
            rows: rows.into(),
            bytes: (query_memory / SHARE).clamp(1 << 20, 128 << 20),
            can_restart: can_restart.into(),
        }
    }

    pub fn rows(&self) -> usize {
        self.rows.load(Relaxed)
    }

    /// How many rows of this width make a batch.
    pub fn rows_of_width(&self, width: usize) -> usize {
        (self.bytes / width.max(1)).clamp(1, MAX_ROWS)
    }

    /// Makes batches small enough for a plan's literals, and for the stored values that its joins may repeat.
    pub fn fit(&self, plan: &LogicalPlan) -> Result<()> {
        let (mut literals, mut stored, mut repeats) = (0, 0, false);
        plan.apply(|node| {
            match node {
                LogicalPlan::Values(_) => {}
                LogicalPlan::TableScan(scan) => {
                    if let Some(Rows { table, .. }) = Rows::behind(scan) {
                        let is_read = |column: &usize| scan.projection.as_ref().is_none_or(|it| it.contains(column));
                        stored = table.widest_row((0..table.layout.columns.len()).filter(is_read)).max(stored);
                    }
                }
                _ => literals = literal_bytes(node)?.max(literals),
            }
            repeats |= matches!(node, LogicalPlan::Join(_) | LogicalPlan::Unnest(_));
            Ok(TreeNodeRecursion::Continue)
        })?;
        self.rows.fetch_min(self.rows_of_width(literals + if repeats { stored } else { 0 }), Relaxed);
        Ok(())
    }
}

fn literal_bytes(node: &LogicalPlan) -> Result<usize> {
    let mut bytes = 0;
    node.apply_expressions(|expr| {
        expr.apply(|part| {
            if let Expr::Literal(value, _) = part
                && value.size() >= WIDE_LITERAL
            {
                bytes += value.size();
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(bytes)
}
