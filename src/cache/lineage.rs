//! Column lineage: where each column of a cached query comes from, found by following it down the plan to a table.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, TableScan};

use crate::catalog::{Origin, VersionMetadata};
use crate::error::Result;
use crate::query::Barrier;
use crate::query::pushdown::{RemoteRelation, RemoteRows};
use crate::source::{Reads, RemoteColumn, Server};
use crate::storage::Rows;

/// A table that a query reads.
pub enum Input {
    Remote(RemoteRelation),
    Cache(Arc<VersionMetadata>),
    /// Any other table, such as a system view.
    Other,
}

/// A column of an input table: the input's position in the lineage, and the column's position in that input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Trace {
    pub input: usize,
    pub column: usize,
}

pub struct Lineage {
    pub inputs: Vec<Input>,
    /// For each result column, the input column that it passes through unchanged, if any.
    pub traces: Vec<Option<Trace>>,
    /// Whether each result row is a row of the first input, and no row of that input appears twice.
    pub one_to_one: bool,
    /// Whether an outer join or a grouping set may put NULLs into an input's columns.
    adds_nulls: bool,
}

impl Lineage {
    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut scans: Vec<&TableScan> = Vec::new();
        plan.apply(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                scans.push(scan);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let trace = |column: Column| {
            let (scan, column) = trace(plan, &column)?;
            Some(Trace { input: scans.iter().position(|other| std::ptr::eq(*other, scan))?, column })
        };
        let traces = plan.schema().columns().into_iter().map(trace).collect();
        let adds_nulls = plan.exists(|node| {
            Ok(match node {
                LogicalPlan::Join(join) => join.join_type.is_outer(),
                LogicalPlan::Aggregate(aggregate) => matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]),
                _ => false,
            })
        })?;
        Ok(Self {
            inputs: scans.into_iter().map(Input::of).collect(),
            traces,
            one_to_one: is_one_to_one(plan),
            adds_nulls,
        })
    }

    pub fn origins(&self) -> Vec<Option<Origin>> {
        let origin = |trace: Trace| {
            let origin = self.inputs[trace.input].origin(trace.column)?;
            Some(Origin { not_null: origin.not_null && !self.adds_nulls, ..origin })
        };
        self.traces.iter().map(|trace| trace.and_then(origin)).collect()
    }

    /// The source's column that a result column passes through, if any.
    pub fn remote_column(&self, position: usize) -> Option<(&Server, &RemoteColumn)> {
        let Trace { input, column } = self.traces[position]?;
        let Input::Remote(remote) = &self.inputs[input] else { return None };
        Some((&remote.server, remote.columns().get(column)?))
    }

    /// Whether a statement at one of the sources can miss a row that changes meanwhile, or meet it twice.
    pub fn is_unsteady(&self) -> bool {
        self.inputs
            .iter()
            .any(|input| matches!(input, Input::Remote(remote) if remote.server.reads() == Reads::Unsteady))
    }

    /// The positions of an input's primary key in the result, if the input has a key and the result has all of it.
    pub fn key_of(&self, input: usize) -> Option<Vec<usize>> {
        let key = self.inputs.get(input)?.primary_key();
        let position = |column: &usize| self.traces.iter().position(|t| *t == Some(Trace { input, column: *column }));
        key.iter().map(position).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty())
    }
}

impl Input {
    fn of(scan: &TableScan) -> Self {
        if let Some(remote) = RemoteRelation::of(scan.source.as_ref()) {
            return Self::Remote(remote.clone());
        }
        Rows::behind(scan).and_then(|rows| rows.metadata).map_or(Self::Other, Self::Cache)
    }

    pub fn primary_key(&self) -> &[usize] {
        match self {
            Self::Remote(RemoteRelation { rows: RemoteRows::Table(table), .. }) => &table.primary_key,
            Self::Cache(metadata) => &metadata.primary_key,
            _ => &[],
        }
    }

    fn origin(&self, column: usize) -> Option<Origin> {
        match self {
            Self::Remote(remote) => remote.columns().get(column).map(|column| Origin {
                server: remote.server.name().to_string(),
                table: match &remote.rows {
                    RemoteRows::Table(table) => Some(table.path.join(".")),
                    RemoteRows::Passthrough { .. } => None,
                },
                column: column.name.clone(),
                native_type: column.native.clone(),
                not_null: !column.nullable,
            }),
            Self::Cache(metadata) => metadata.origins.get(column)?.clone(),
            Self::Other => None,
        }
    }
}

/// Follows `column` of `plan` down to the scan that it comes from unchanged, and to its position in that table.
fn trace<'a>(plan: &'a LogicalPlan, column: &Column) -> Option<(&'a TableScan, usize)> {
    let position = plan.schema().maybe_index_of_column(column)?;
    match plan {
        LogicalPlan::TableScan(scan) => {
            Some((scan, scan.projection.as_ref().map_or(Some(position), |kept| kept.get(position).copied())?))
        }
        LogicalPlan::Projection(projection) => trace(&projection.input, as_column(projection.expr.get(position)?)?),
        LogicalPlan::Aggregate(aggregate) => trace(&aggregate.input, as_column(aggregate.group_expr.get(position)?)?),
        LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => None,
        _ => plan.inputs().into_iter().find_map(|input| trace(input, column)),
    }
}

/// The column that an expression refers to, if it is a bare column under any number of aliases.
pub fn as_column(expr: &Expr) -> Option<&Column> {
    match expr {
        Expr::Alias(alias) => as_column(&alias.expr),
        _ => expr.try_as_col(),
    }
}

/// Whether a join only filters its left rows, as `EXISTS` and `IN` do.
pub fn only_tests_right(join: JoinType) -> bool {
    matches!(join, JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark)
}

fn is_one_to_one(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(_) => true,
        LogicalPlan::Join(join) => only_tests_right(join.join_type) && is_one_to_one(&join.left),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => {
            plan.inputs().into_iter().all(is_one_to_one)
        }
        _ => Barrier::of(plan).is_some() && plan.inputs().into_iter().all(is_one_to_one),
    }
}
