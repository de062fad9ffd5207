//! An aggregate split in two: one that groups some of its input early, and one that merges those parts.

use std::collections::BTreeSet;

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};

use super::stored::NARROW;
use crate::error::Result;
use crate::functions::Builtin;
use crate::query::nodes;
use crate::query::pushdown::regroup;
use crate::types::{Numeric, SqlType};

/// The aggregates whose result for all rows follows from their results for parts of them.
const MERGEABLE: [&str; 7] = ["bool_and", "bool_or", "count", "first_value", "max", "min", "sum"];

pub struct Split<'a> {
    aggregate: &'a Aggregate,
    /// What lies under the aggregate's projections. The keys and calls are over its columns.
    pub input: &'a LogicalPlan,
    pub keys: Vec<Expr>,
    calls: Vec<Expr>,
}

impl<'a> Split<'a> {
    /// `None` for grouping sets, and unless the calls can be merged, and are safe on rows that a later join drops.
    pub fn of(aggregate: &'a Aggregate) -> Result<Option<Self>> {
        let (mut keys, mut calls, mut input) =
            (aggregate.group_expr.clone(), aggregate.aggr_expr.clone(), &*aggregate.input);
        if has_sets(aggregate) || !is_mergeable(aggregate) {
            return Ok(None);
        }
        while let LogicalPlan::Projection(projection) = input {
            let value = |part: &Expr| {
                let position = part.try_as_col().and_then(|column| projection.schema.maybe_index_of_column(column));
                Ok(position.map(|position| projection.expr[position].clone().unalias()))
            };
            for expr in keys.iter_mut().chain(&mut calls) {
                *expr = nodes::replace(std::mem::take(expr), value)?;
            }
            input = &projection.input;
        }
        let is_safe = calls.iter().all(is_total) && !keys.iter().chain(&calls).any(Expr::is_volatile);
        Ok(is_safe.then(|| Self { aggregate, input, keys, calls: as_parts(&calls, aggregate) }))
    }

    /// The columns that the calls read.
    pub fn summed(&self) -> BTreeSet<Column> {
        columns_in(&self.calls)
    }

    /// Groups rows that have all the summed columns.
    pub fn parts_of(&self, rows: LogicalPlan, by: BTreeSet<Column>) -> Result<LogicalPlan> {
        nodes::aggregate(rows, by.into_iter().map(Expr::Column).collect(), self.calls.clone())
    }

    /// The aggregate's result, from the parts joined to the rest of its input.
    pub fn merge(&self, joined: LogicalPlan) -> Result<LogicalPlan> {
        let keys = self.keys.iter().zip(self.aggregate.schema.iter()).map(|(key, (table, field))| {
            let is_named = key.try_as_col() == Some(&Column::new(table.cloned(), field.name()));
            if is_named { key.clone() } else { key.clone().unalias().alias_qualified(table.cloned(), field.name()) }
        });
        let parts = self.calls.iter().map(|part| nodes::column(&part.qualified_name().1));
        let named = nodes::project(joined, keys.chain(parts).collect())?;
        let mut aggregate = self.aggregate.clone();
        aggregate.group_expr = nodes::columns(&named).into_iter().take(self.keys.len()).collect();
        regroup(&aggregate, named)
    }
}

pub fn is_mergeable(aggregate: &Aggregate) -> bool {
    aggregate.aggr_expr.iter().all(|call| {
        let Expr::AggregateFunction(own) = call.clone().unalias() else { return false };
        MERGEABLE.contains(&own.func.name())
            && !own.params.distinct
            && own.params.order_by.is_empty()
            && !call.is_volatile()
    })
}

pub fn has_sets(aggregate: &Aggregate) -> bool {
    matches!(aggregate.group_expr.first(), Some(Expr::GroupingSet(_)))
}

pub fn as_parts(calls: &[Expr], aggregate: &Aggregate) -> Vec<Expr> {
    let fields = &aggregate.schema.fields()[aggregate.schema.fields().len() - calls.len()..];
    calls
        .iter()
        .zip(fields)
        .map(|(call, field)| call.clone().unalias().alias(format!("{} part", field.name())))
        .collect()
}

pub fn columns_in<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> BTreeSet<Column> {
    exprs.into_iter().flat_map(Expr::column_refs).cloned().collect()
}

/// Whether no row can make an expression fail. A numeric's type has room for any sum or product that it does not cap.
fn is_total(expr: &Expr) -> bool {
    let mut is_total = true;
    let _ = expr.apply_children(|child| {
        is_total &= self::is_total(child);
        Ok(TreeNodeRecursion::Continue)
    });
    is_total
        && match Builtin::of(expr) {
            Some((Builtin { name: "+" | "-" | "*", returns: SqlType::Numeric(layout), .. }, _)) => {
                layout.precision < Numeric::MAX_PRECISION
            }
            Some((Builtin { name: "/", args, .. }, [_, Expr::Literal(divisor, _)])) => {
                let is_narrow = matches!(args[0], SqlType::Numeric(layout) if layout.precision <= 20);
                is_narrow && divisor.to_string().parse::<u32>().is_ok_and(|whole| whole > 0)
            }
            Some((call, _)) => !call.can_fail,
            None => !matches!(expr, Expr::ScalarFunction(call) if !call.name().starts_with(NARROW)),
        }
}
