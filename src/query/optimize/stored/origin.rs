//! What is certain of a column whose values come unchanged from a stored table, be it with NULLs added.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::query::barrier::Barrier;
use crate::storage::{IndexedSnapshot, Rows};

pub struct Origin {
    pub table: Arc<IndexedSnapshot>,
    pub column: usize,
    /// Whether a step on the way may add NULLs.
    adds_nulls: bool,
}

impl Origin {
    pub fn of(column: &Column, plan: &LogicalPlan) -> Option<Self> {
        let position = plan.schema().maybe_index_of_column(column)?;
        let through = |expr: &Expr, input| match expr {
            Expr::Alias(alias) => Self::of(alias.expr.try_as_col()?, input),
            _ => Self::of(expr.try_as_col()?, input),
        };
        let below = || plan.inputs().into_iter().find_map(|input| Self::of(column, input));
        match plan {
            LogicalPlan::TableScan(scan) => {
                let table = Rows::behind(scan)?.table;
                Some(Self { column: table.layout.schema.index_of(&column.name).ok()?, table, adds_nulls: false })
            }
            LogicalPlan::Projection(projection) => through(&projection.expr[position], &projection.input),
            LogicalPlan::Aggregate(aggregate) => through(aggregate.group_expr.get(position)?, &aggregate.input),
            LogicalPlan::Join(join) => {
                below().map(|it| Self { adds_nulls: it.adds_nulls || join.join_type.is_outer(), ..it })
            }
            LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_) | LogicalPlan::Window(_) => below(),
            _ => Barrier::of(plan).and_then(|_| below()),
        }
    }

    pub fn may_be_null(&self) -> bool {
        self.adds_nulls || self.table.parts.iter().any(|part| part.segment.has_nulls(self.column))
    }
}
