//! Batches spilled to a file, so that their connection can be released.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;

use crate::bail;
use crate::error::Result;
use crate::types::Batches;
use crate::work::{Account, SpillFile, SpillWriter};

/// The size limit of the file. Past it, a result waits for its reader and keeps its connection.
pub const MAX_BYTES: usize = 1 << 30;

/// A queue of batches in a file.
pub struct Spill {
    file: SpillFile,
    writer: Box<StreamWriter<BufWriter<SpillWriter>>>,
    reader: Option<Box<StreamReader<BufReader<File>>>>,
    unread: usize,
}

impl Spill {
    pub fn new(account: Arc<Account>, schema: &Schema) -> Result<Self> {
        let file = SpillFile::new(account)?;
        let writer = Box::new(StreamWriter::try_new_buffered(file.writer()?, schema)?);
        Ok(Self { writer, file, reader: None, unread: 0 })
    }

    pub fn is_full(&self) -> bool {
        self.file.bytes() >= MAX_BYTES
    }

    pub async fn write(mut self, batch: RecordBatch) -> Result<Self> {
        self.unread += 1;
        // The batch comes back, so that it is freed on the thread whose meter counts it.
        let (written, _batch) = spawn_blocking(move || (self.writer.write(&batch).map(|()| self), batch)).await?;
        Ok(written?)
    }

    /// The oldest batch, and the queue unless that was its last.
    pub async fn read(mut self) -> Result<(RecordBatch, Option<Self>)> {
        let read = move || {
            self.writer.flush()?;
            let mut reader = match self.reader.take() {
                Some(reader) => reader,
                None => Box::new(StreamReader::try_new_buffered(self.file.reader()?, None)?),
            };
            let Some(batch) = reader.next().transpose()? else { bail!(IO_ERROR, "a spill file was cut short") };
            let rest = Self { reader: Some(reader), unread: self.unread - 1, ..self };
            Ok((batch, Some(rest).filter(|rest| rest.unread > 0)))
        };
        spawn_blocking(read).await?
    }
}

/// Reads a result to its end, and returns the same rows from a file.
pub async fn spool(account: Arc<Account>, mut batches: Batches) -> Result<Batches> {
    let Some(first) = batches.try_next().await? else { return Ok(stream::empty().boxed()) };
    let mut spill = Spill::new(account, first.schema_ref())?.write(first).await?;
    while let Some(batch) = batches.try_next().await? {
        if spill.is_full() {
            bail!(PROGRAM_LIMIT_EXCEEDED, "more than {} MB of rows would have to wait for the client", MAX_BYTES >> 20);
        }
        spill = spill.write(batch).await?;
    }
    let next = async |spill: Option<Spill>| match spill {
        Some(spill) => spill.read().await.map(Some),
        None => Ok(None),
    };
    Ok(stream::try_unfold(Some(spill), next).boxed())
}
