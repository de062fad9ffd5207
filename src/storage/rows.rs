//! A snapshot as a DataFusion table, which chooses between an index and the chunks worth reading.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::collated::CollatedTest;
use super::condition::{Comparison, Test};
use super::indexed_snapshot::IndexedSnapshot;
use super::scan::{Access, Scan};
use super::seek::Found;
use crate::catalog::{RelationId, VersionMetadata};

#[derive(Clone)]
pub struct Rows {
    pub table: Arc<IndexedSnapshot>,
    /// The table whose present rows these are, if they are not those of an earlier load.
    pub current_of: Option<RelationId>,
    /// What is known of the load, if they are a cached table's.
    pub metadata: Option<Arc<VersionMetadata>>,
    /// If set, a scan gives just these rows, in their order.
    pub found: Option<Found>,
}

impl Rows {
    pub fn new(table: Arc<IndexedSnapshot>) -> Self {
        Self { table, current_of: None, metadata: None, found: None }
    }

    /// The rows that a scan reads, if they are stored ones.
    pub fn behind(scan: &TableScan) -> Option<Self> {
        source_as_provider(&scan.source).ok()?.downcast_ref().cloned()
    }

    pub fn tests(&self, filters: &[Expr]) -> Vec<Test> {
        filters.iter().filter_map(|filter| Test::of(filter, &self.table.layout)).collect()
    }

    fn chunks(&self, tests: &[Test]) -> Access {
        let (chunks, partitions) = self.table.chunks_passing(tests);
        Access::Chunks { chunks: chunks.into(), partitions, whole: tests.is_empty() }
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rows({})", self.table.rows())
    }
}

#[async_trait]
impl TableProvider for Rows {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.table.layout.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match Comparison::of(filter) {
            None if CollatedTest::of(filter, &self.table.layout).is_none() => TableProviderFilterPushDown::Unsupported,
            _ => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Exact(self.table.rows())))
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.table.layout.columns.len()).collect());
        let tests = self.tests(filters);
        let collated = filters.iter().filter_map(|filter| CollatedTest::of(filter, &self.table.layout));
        let sought =
            || self.table.seek(&tests).into_iter().chain(collated.filter_map(|test| self.table.seek_collated(&test)));
        let found = self.found.clone().or_else(|| sought().min_by_key(|found| found.rows));
        let access = found.map_or_else(|| self.chunks(&tests), Access::Index);
        Ok(DataSourceExec::from_data_source(Scan::new(self.table.clone(), columns, access)?))
    }
}
