//! Rows as bare columns. The steps of a program find columns by their positions, and need no schema.

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, new_empty_array};
use datafusion::arrow::compute::{FilterBuilder, take};
use datafusion::arrow::datatypes::{DataType, SchemaRef};

use crate::error::Result;
use crate::storage::concat_columns;
use crate::types::widest_value;

#[derive(Clone)]
pub struct Batch {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

impl Batch {
    /// What a query without FROM reads.
    pub const ONE_ROW: Self = Self { columns: Vec::new(), rows: 1 };

    pub(super) fn empty<'a>(layouts: impl IntoIterator<Item = &'a DataType>) -> Self {
        Self { columns: layouts.into_iter().map(new_empty_array).collect(), rows: 0 }
    }

    /// Puts batches that have the same columns one after another. There must be at least one.
    pub(super) fn concat(mut batches: Vec<Self>) -> Result<Self> {
        if batches.len() == 1 {
            return Ok(batches.swap_remove(0));
        }
        let rows = batches.iter().map(|batch| batch.rows).sum();
        Ok(Self { columns: concat_columns(&Vec::from_iter(batches.into_iter().map(|batch| batch.columns)))?, rows })
    }

    /// The rows at these positions. A NULL position gives a row of NULLs.
    pub(super) fn take(&self, positions: &UInt32Array) -> Result<Self> {
        if positions.len() == self.rows && positions.iter().eq((0..self.rows as u32).map(Some)) {
            return Ok(self.clone());
        }
        let columns = self.columns.iter().map(|column| take(column, positions, None)).collect::<Result<_, _>>()?;
        Ok(Self { columns, rows: positions.len() })
    }

    pub fn filter(self, keeps: &BooleanArray) -> Result<Self> {
        if keeps.true_count() == self.rows {
            return Ok(self);
        }
        let filter = FilterBuilder::new(keeps).optimize().build();
        let columns = self.columns.iter().map(|column| filter.filter(column)).collect::<Result<_, _>>()?;
        Ok(Self { columns, rows: filter.count() })
    }

    /// At most `fetch` rows after the first `skip`.
    pub fn slice(self, skip: usize, fetch: usize) -> Self {
        let first = skip.min(self.rows);
        let rows = fetch.min(self.rows - first);
        if rows == self.rows {
            return self;
        }
        Self { columns: self.columns.iter().map(|column| column.slice(first, rows)).collect(), rows }
    }

    /// No row has more bytes.
    pub(super) fn width(&self) -> usize {
        self.columns.iter().filter(|column| !column.is_empty()).map(widest_value).sum()
    }

    pub fn into_record(self, schema: &SchemaRef) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        Ok(RecordBatch::try_new_with_options(schema.clone(), self.columns, &options)?)
    }
}

impl From<RecordBatch> for Batch {
    fn from(record: RecordBatch) -> Self {
        let (_, columns, rows) = record.into_parts();
        Self { columns, rows }
    }
}
