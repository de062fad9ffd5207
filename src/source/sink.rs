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
use crate::types::Builder;

/// The rows in the first batch. Batches start small and grow, so that the first rows of a slow query are seen early.
/// Those of a bulk read are full from the start, which lets a cached table keep them as they are.
const FIRST_ROWS: usize = 512;
const MAX_ROWS: usize = 8192;
const MAX_BYTES: usize = 2 << 20;

pub struct Sink {
    schema: SchemaRef,
    passthrough: bool,
    bulk: bool,
    builders: Vec<Builder>,
    rows: usize,
    has_rows: bool,
    /// The size of the rows in the builders, as far as the driver has reported it.
    bytes: usize,
    row_limit: usize,
    /// A driver that learns a row's size before it reads the row refuses a larger one.
    pub max_row_bytes: usize,
    /// `None` if all rows must fit one batch.
    batches: Option<mpsc::Sender<RecordBatch>>,
}

impl Sink {
    pub fn new(statement: &RemoteStatement, max_row_bytes: usize) -> (Self, mpsc::Receiver<RecordBatch>) {
        let (batches, receiver) = mpsc::channel(1);
        (Self { batches: Some(batches), ..Self::of_one_batch(statement, max_row_bytes) }, receiver)
    }

    /// A sink without a reader, which fails with `TOO_MANY_ROWS` when its first batch is full.
    pub fn of_one_batch(statement: &RemoteStatement, max_row_bytes: usize) -> Self {
        Self {
            schema: statement.columns.schema(),
            passthrough: statement.passthrough,
            bulk: statement.bulk,
            builders: statement.columns.iter().map(|column| Builder::new(&column.ty)).collect(),
            rows: 0,
            has_rows: false,
            bytes: 0,
            row_limit: if statement.bulk { MAX_ROWS } else { FIRST_ROWS },
            max_row_bytes,
            batches: None,
        }
    }

    /// An empty sink into the same channel, for a driver that works on another thread.
    pub fn fork(&self) -> Self {
        let builders = self.builders.iter().map(|builder| Builder::new(builder.ty())).collect();
        Self { schema: self.schema.clone(), builders, rows: 0, bytes: 0, batches: self.batches.clone(), ..*self }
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
    pub fn push_row(&mut self, push: impl FnMut(usize, &mut Builder) -> Result<()>) -> Result<bool> {
        Ok(self.push_sized_row(0, push)? || self.builders.iter().map(Builder::bytes).sum::<usize>() >= MAX_BYTES)
    }

    /// As [`Self::push_row`], for a driver that knows about how many bytes the row takes.
    pub fn push_sized_row(
        &mut self,
        bytes: usize,
        mut push: impl FnMut(usize, &mut Builder) -> Result<()>,
    ) -> Result<bool> {
        for (at, builder) in self.builders.iter_mut().enumerate() {
            push(at, builder).map_err(|why| why.about(format_args!("column \"{}\"", self.schema.field(at).name())))?;
        }
        (self.rows, self.has_rows, self.bytes) = (self.rows + 1, true, self.bytes + bytes);
        Ok(self.rows >= self.row_limit || self.bytes >= MAX_BYTES)
    }

    pub async fn flush(&mut self) -> Result<()> {
        let Some(batch) = self.take()? else { return Ok(()) };
        self.reader()?.send(batch).await.map_err(|_| abandoned())
    }

    /// Hands over a batch that was put together elsewhere.
    pub async fn send(&mut self, batch: RecordBatch) -> Result<()> {
        self.has_rows = true;
        self.reader()?.send(batch).await.map_err(|_| abandoned())
    }

    pub fn blocking_flush(&mut self) -> Result<()> {
        let Some(batch) = self.take()? else { return Ok(()) };
        self.reader()?.blocking_send(batch).map_err(|_| abandoned())
    }

    fn reader(&self) -> Result<&mpsc::Sender<RecordBatch>> {
        self.batches.as_ref().ok_or_else(|| error!(TOO_MANY_ROWS, "the rows do not fit one batch"))
    }

    /// Whether any row has been pushed, after which the statement cannot be tried again.
    pub fn has_rows(&self) -> bool {
        self.has_rows
    }

    /// The rows that have not been flushed, if any.
    pub fn take(&mut self) -> Result<Option<RecordBatch>> {
        (self.rows > 0).then(|| self.finish()).transpose()
    }

    /// The rows that have not been flushed, be it none.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        let rows = std::mem::take(&mut self.rows);
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let finish = |builder: &mut Builder| {
            let (bytes, array) = (builder.bytes(), builder.finish());
            // The next batch will be much like this one. Growing to that size would copy it, and overshoot.
            if self.bulk {
                *builder = Builder::with_capacity(builder.ty(), MAX_ROWS.min(rows + rows / 32), bytes + bytes / 32);
            }
            array
        };
        let arrays = self.builders.iter_mut().map(finish).collect();
        self.bytes = 0;
        self.row_limit = MAX_ROWS.min(self.row_limit * 4);
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?)
    }
}

pub fn abandoned() -> Error {
    error!(QUERY_CANCELED, "nobody reads the result any more")
}
