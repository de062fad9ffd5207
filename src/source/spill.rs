//! Batches spilled to an anonymous temporary file, so that their connection can be released.

use std::fs::File;
use std::io::Seek;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::sink::abandoned;
use crate::bail;
use crate::error::Result;
use crate::types::Batches;

/// The size limit of the file. Past it, a result waits for its reader and keeps its connection.
const MAX_BYTES: u64 = 1 << 30;

pub struct Spill {
    writer: Box<StreamWriter<File>>,
    bytes: u64,
}

impl Spill {
    pub fn new(schema: &Schema) -> Result<Self> {
        Ok(Self { writer: Box::new(StreamWriter::try_new(tempfile::tempfile()?, schema)?), bytes: 0 })
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    pub async fn write(mut self, batch: RecordBatch) -> Result<Self> {
        spawn_blocking(move || {
            self.writer.write(&batch)?;
            self.bytes = self.writer.get_mut().stream_position()?;
            Ok(self)
        })
        .await?
    }

    pub async fn replay(self, reader: &mpsc::Sender<RecordBatch>) -> Result<()> {
        let mut batches = self.into_batches()?;
        while let Some(batch) = batches.try_next().await? {
            reader.send(batch).await.map_err(|_| abandoned())?;
        }
        Ok(())
    }

    fn into_batches(self) -> Result<Batches> {
        let mut file = self.writer.into_inner()?;
        file.rewind()?;
        let next = async |mut batches: StreamReader<File>| {
            let (batch, rest) = spawn_blocking(move || (batches.next(), batches)).await?;
            Ok(batch.transpose()?.map(|batch| (batch, rest)))
        };
        Ok(stream::try_unfold(StreamReader::try_new(file, None)?, next).boxed())
    }
}

/// Reads a result to its end, and returns the same rows from a file.
pub async fn spool(mut batches: Batches) -> Result<Batches> {
    let Some(first) = batches.try_next().await? else { return Ok(stream::empty().boxed()) };
    let mut spill = Spill::new(first.schema_ref())?.write(first).await?;
    while let Some(batch) = batches.try_next().await? {
        if spill.is_full() {
            bail!(PROGRAM_LIMIT_EXCEEDED, "more than {} MB of rows would have to wait for the client", MAX_BYTES >> 20);
        }
        spill = spill.write(batch).await?;
    }
    spill.into_batches()
}
