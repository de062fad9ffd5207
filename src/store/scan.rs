//! A snapshot as a DataFusion table.
//!
//! A scan hands on the stored chunks without copying, unless one has deleted rows. Where the
//! filters give each key column a few values, it reads just those rows, through the index.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat_batches, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, Partitioning};
use datafusion::scalar::ScalarValue;

use super::Version;
use super::cells::Row;
use super::segment::CHUNK_ROWS;
use super::snapshot::{Place, Snapshot};
use crate::catalog::Facts;

/// A scan is split only so far that each partition has this many rows.
const PARTITION_ROWS: usize = 4 * CHUNK_ROWS;

/// Past this many keys, a scan is about as fast as looking each up.
const MOST_KEYS: usize = CHUNK_ROWS;

/// Rows that were looked up are handed on this many at a time.
const LOOKUP_BATCH: usize = 256;

pub struct Rows {
    snapshot: Arc<Snapshot>,
    facts: Option<Arc<Facts>>,
}

impl Rows {
    pub fn new(snapshot: Arc<Snapshot>) -> Self {
        Self { snapshot, facts: None }
    }

    pub(super) fn of(version: &Version) -> Self {
        Self { snapshot: Arc::clone(&version.snapshot), facts: Some(Arc::clone(&version.facts)) }
    }

    /// What is known of the load that these rows are, if they are a cached table's.
    pub fn facts(&self) -> Option<&Arc<Facts>> {
        self.facts.as_ref()
    }

    fn key_fields(&self) -> impl Iterator<Item = &Field> {
        self.snapshot.layout.key.iter().map(|column| self.snapshot.layout.schema.field(*column))
    }

    /// The rows whose keys the filters allow, if they allow only a few.
    fn look_up(&self, filters: &[Expr]) -> Result<Option<Vec<Place>>> {
        let allowed = self.key_fields().map(|field| filters.iter().find_map(|filter| allowed_values(filter, field)));
        let Some(allowed) = allowed.collect::<Option<Vec<_>>>().filter(|columns| !columns.is_empty()) else {
            return Ok(None);
        };
        let keys = allowed.iter().fold(1, |keys: usize, values| keys.saturating_mul(values.len()));
        if keys == 0 || keys > MOST_KEYS {
            return Ok(None);
        }
        // Key number `n` takes its values as the digits of `n`, so that every combination comes up.
        let mut stride = 1;
        let mut columns: Vec<ArrayRef> = Vec::new();
        for values in allowed {
            columns.push(ScalarValue::iter_to_array((0..keys).map(|n| values[n / stride % values.len()].clone()))?);
            stride *= values.len();
        }
        let mut places: Vec<Place> =
            (0..keys).filter_map(|at| self.snapshot.find(Row { columns: &columns, at })).collect();
        places.sort_unstable();
        places.dedup();
        Ok(Some(places))
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rows({})", self.snapshot.rows())
    }
}

#[async_trait]
impl TableProvider for Rows {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.snapshot.layout.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.key_fields().any(|field| allowed_values(filter, field).is_some()) {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Exact(self.snapshot.rows())))
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.snapshot.layout.columns.len()).collect());
        let access = match self.look_up(filters)? {
            Some(places) => Access::Lookup(places.into()),
            None => {
                let worthwhile = self.snapshot.rows() / PARTITION_ROWS;
                Access::Chunks { partitions: worthwhile.min(state.config().target_partitions()).max(1) }
            }
        };
        let schema = Arc::new(self.schema().project(&columns)?);
        Ok(DataSourceExec::from_data_source(Scan { snapshot: Arc::clone(&self.snapshot), columns, schema, access }))
    }
}

/// The only values of a column that pass a filter, if it is made of `=`, `IN` and `OR` on that column.
fn allowed_values<'a>(filter: &'a Expr, field: &Field) -> Option<Vec<&'a ScalarValue>> {
    // The index compares bytes, and equal floats or intervals can differ in theirs.
    if field.data_type().is_floating() || matches!(field.data_type(), DataType::Interval(_) | DataType::List(_)) {
        return None;
    }
    let is_column = |expr: &Expr| expr.try_as_col().is_some_and(|column| column.name == *field.name());
    let value = |expr: &'a Expr| expr.as_literal().filter(|value| value.data_type() == *field.data_type());
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_column(left) => Some(vec![value(right)?]),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_column(right) => Some(vec![value(left)?]),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some([allowed_values(left, field)?, allowed_values(right, field)?].concat())
        }
        Expr::InList(list) if !list.negated && is_column(&list.expr) => list.list.iter().map(value).collect(),
        _ => None,
    }
}

#[derive(Clone)]
struct Scan {
    snapshot: Arc<Snapshot>,
    columns: Vec<usize>,
    schema: SchemaRef,
    access: Access,
}

#[derive(Clone)]
enum Access {
    /// Every chunk, dealt out to the partitions in turn.
    Chunks {
        partitions: usize,
    },
    Lookup(Arc<[Place]>),
}

impl Scan {
    fn read_chunk(&self, part: usize, chunk: usize) -> Result<RecordBatch> {
        let (rows, live) = self.snapshot.parts[part].chunk(chunk);
        let rows = rows.project(&self.columns)?;
        Ok(match live {
            Some(live) => filter_record_batch(&rows, &live)?,
            None => rows,
        })
    }

    fn read_places(&self, places: &[Place]) -> Result<RecordBatch> {
        let row = |place: &Place| {
            let (chunk, at) = self.snapshot.locate(*place);
            Ok(chunk.project(&self.columns)?.slice(at, 1))
        };
        Ok(concat_batches(&self.schema, &places.iter().map(row).collect::<Result<Vec<_>>>()?)?)
    }

    fn partitions(&self) -> usize {
        match self.access {
            Access::Chunks { partitions } => partitions,
            Access::Lookup(_) => 1,
        }
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DataSource for Scan {
    fn open(&self, partition: usize, _context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let scan = self.clone();
        let batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send> = match &self.access {
            Access::Lookup(places) => {
                Box::new(places.chunks(LOOKUP_BATCH).map(|some| scan.read_places(some)).collect::<Vec<_>>().into_iter())
            }
            Access::Chunks { partitions } => {
                let parts = self.snapshot.parts.iter().enumerate();
                let chunks = parts.flat_map(|(number, part)| part.live_chunks().map(move |chunk| (number, chunk)));
                let share: Vec<_> = chunks.skip(partition).step_by(*partitions).collect();
                Box::new(share.into_iter().map(move |(part, chunk)| scan.read_chunk(part, chunk)))
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), futures::stream::iter(batches))))
    }

    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.access {
            Access::Lookup(places) => write!(f, "cache key lookup, rows={}", places.len()),
            Access::Chunks { .. } => {
                write!(f, "cache scan, rows={}, segments={}", self.snapshot.rows(), self.snapshot.parts.len())
            }
        }
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions())
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(Arc::clone(&self.schema))
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let rows = match &self.access {
            Access::Lookup(places) => Precision::Exact(places.len()),
            Access::Chunks { partitions } if partition.is_some() && *partitions > 1 => {
                Precision::Inexact(self.snapshot.rows() / partitions)
            }
            Access::Chunks { .. } => Precision::Exact(self.snapshot.rows()),
        };
        Ok(Arc::new(Statistics::new_unknown(&self.schema).with_num_rows(rows)))
    }

    fn with_fetch(&self, _limit: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(&self, _projection: &ProjectionExprs) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
