//! Pushdown: which part of a plan goes to which source, and as what SQL.

use std::sync::Arc;

use datafusion::logical_expr::{LogicalPlan, TableSource};
use datafusion::physical_planner::ExtensionPlanner;

use crate::error::Result;
use crate::source::{Passthrough, RemoteColumn, RemoteTable, Server};
use crate::types::Value;

/// Rows at a linked server. The binder makes one the source of a `TableScan`.
#[derive(Clone, Debug)]
pub struct RemoteRelation {
    pub server: Arc<Server>,
    pub rows: RemoteRows,
}

#[derive(Clone, Debug)]
pub enum RemoteRows {
    Table(Arc<RemoteTable>),
    Passthrough { query: Arc<Passthrough>, arguments: Vec<Value> },
}

impl RemoteRelation {
    pub fn columns(&self) -> &[RemoteColumn] {
        match &self.rows {
            RemoteRows::Table(table) => &table.columns,
            RemoteRows::Passthrough { query, .. } => &query.columns,
        }
    }

    /// Its schema has one nullable field for each column, in order, under names that differ.
    pub fn into_source(self) -> Arc<dyn TableSource> { todo!() }

    /// The relation behind a `TableScan`'s source, if it is one.
    pub fn of(source: &dyn TableSource) -> Option<&Self> { todo!() }
}

/// Replaces each remote scan of an optimized plan, with all the work above it that its source can
/// do exactly, by one remote statement. If not `enabled`, only column lists are sent.
pub async fn push_down(plan: LogicalPlan, enabled: bool) -> Result<LogicalPlan> { todo!() }

/// Turns the nodes that `push_down` makes into operators, which record what they send in `history`.
pub fn planner(history: Arc<History>) -> Arc<dyn ExtensionPlanner + Send + Sync> { todo!() }

/// Recent remote statements, for `linkwire.remote_queries`.
#[derive(Debug, Default)]
pub struct History {}
