//! In-memory tables: immutable Arrow segments, their key indexes, and snapshots of them.

use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::TableProvider;

use crate::catalog::RelationId;
use crate::error::Result;
use crate::types::Column;

#[derive(Default)]
pub struct Store {}

impl Store {
    /// The last whole load of a table, or the kept one with this batch. It never waits for a load.
    pub fn read(&self, table: RelationId, batch: Option<i64>) -> Result<Reading> { todo!() }
}

pub struct Reading {
    pub columns: Vec<Column>,
    /// Positions in `columns`.
    pub primary_key: Vec<usize>,
    /// Scans this one snapshot, however often it is asked. Its schema is `arrow_schema(columns)`.
    pub rows: Arc<dyn TableProvider>,
    /// Its age and what to do about it, if it is past `max_staleness`.
    pub stale: Option<(Duration, OnStale)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnStale {
    Warn,
    Source,
    Error,
}
