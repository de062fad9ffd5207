//! Where a driver puts rows: builders that are cut into batches by rows and by bytes.
//!
//! A full batch goes into a channel with room for one, so a driver waits when nobody reads, stops
//! reading its socket, and thereby makes the source wait too.

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use tokio::sync::mpsc;

use super::RemoteStatement;
use crate::error;
use crate::error::{Error, Result};
use crate::types::{Builder, arrow_schema};

/// Batches start small and grow, so that the first rows of a slow query are seen early.
const FIRST_ROWS: usize = 512;
const MOST_ROWS: usize = 8192;
const MOST_BYTES: usize = 2 << 20;

pub struct Sink {
    schema: SchemaRef,
    passthrough: bool,
    builders: Vec<Builder>,
    rows: usize,
    row_limit: usize,
    batches: mpsc::Sender<RecordBatch>,
}

impl Sink {
    pub fn new(statement: &RemoteStatement) -> (Self, mpsc::Receiver<RecordBatch>) {
        let (batches, receiver) = mpsc::channel(1);
        let builders = statement.columns.iter().map(|column| Builder::new(&column.ty)).collect();
        let (schema, passthrough) = (arrow_schema(&statement.columns), statement.passthrough);
        (Self { schema, passthrough, builders, rows: 0, row_limit: FIRST_ROWS, batches }, receiver)
    }

    /// An empty sink into the same channel, for a driver that works on another thread.
    pub fn fork(&self) -> Self {
        let builders = self.builders.iter().map(|builder| Builder::new(builder.ty())).collect();
        Self { schema: self.schema.clone(), builders, rows: 0, batches: self.batches.clone(), ..*self }
    }

    /// Checks a result's width before its rows are pushed. More columns than wanted are ignored, except
    /// from an `OPENQUERY` text, where they mean that it is no longer what was described.
    pub fn expect_columns(&self, delivered: usize) -> Result<()> {
        let wanted = self.builders.len();
        if wanted == 0 || wanted == delivered || wanted < delivered && !self.passthrough {
            return Ok(());
        }
        Err(error!(DATATYPE_MISMATCH, "the source sent {delivered} columns where {wanted} were described")
            .hint("If the source's tables have just changed, run the statement again."))
    }

    /// Adds a row, for which `push` appends one value to the builder of each column. Returns whether
    /// it is time to flush.
    pub fn push_row(&mut self, mut push: impl FnMut(usize, &mut Builder) -> Result<()>) -> Result<bool> {
        let mut bytes = 0;
        for (at, (builder, field)) in self.builders.iter_mut().zip(self.schema.fields()).enumerate() {
            push(at, builder).map_err(|why| why.about(format_args!("column \"{}\"", field.name())))?;
            bytes += builder.bytes();
        }
        self.rows += 1;
        Ok(self.rows >= self.row_limit || bytes >= MOST_BYTES)
    }

    pub async fn flush(&mut self) -> Result<()> {
        let Some(batch) = self.take()? else { return Ok(()) };
        self.batches.send(batch).await.map_err(|_| abandoned())
    }

    pub fn blocking_flush(&mut self) -> Result<()> {
        let Some(batch) = self.take()? else { return Ok(()) };
        self.batches.blocking_send(batch).map_err(|_| abandoned())
    }

    /// The rows that have not been flushed, if any.
    pub fn take(&mut self) -> Result<Option<RecordBatch>> {
        if self.rows == 0 {
            return Ok(None);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(std::mem::take(&mut self.rows)));
        let arrays = self.builders.iter_mut().map(Builder::finish).collect();
        self.row_limit = MOST_ROWS.min(self.row_limit * 4);
        Ok(Some(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?))
    }
}

pub fn abandoned() -> Error {
    error!(QUERY_CANCELED, "nobody reads the result any more")
}
