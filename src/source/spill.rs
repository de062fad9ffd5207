//! Batches spilled to a file, so that their connection can be released.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::sync::Arc;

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
use crate::work::{Account, SpillFile, SpillWriter};

/// The size limit of the file. Past it, a result waits for its reader and keeps its connection.
const MAX_BYTES: usize = 1 << 30;

pub struct Spill {
    file: SpillFile,
    writer: Box<StreamWriter<BufWriter<SpillWriter>>>,
}

impl Spill {
    pub fn new(account: Arc<Account>, schema: &Schema) -> Result<Self> {
        let file = SpillFile::new(account)?;
        Ok(Self { writer: Box::new(StreamWriter::try_new_buffered(file.writer()?, schema)?), file })
    }

    pub fn is_full(&self) -> bool {
        self.file.bytes() >= MAX_BYTES
    }

    pub async fn write(mut self, batch: RecordBatch) -> Result<Self> {
        // The batch comes back, so that it is freed on the thread whose meter counts it.
        let (written, _batch) = spawn_blocking(move || (self.writer.write(&batch).map(|()| self), batch)).await?;
        Ok(written?)
    }

    pub async fn replay(self, reader: &mpsc::Sender<RecordBatch>) -> Result<()> {
        let mut batches = self.into_batches()?;
        while let Some(batch) = batches.try_next().await? {
            reader.send(batch).await.map_err(|_| abandoned())?;
        }
        Ok(())
    }

    fn into_batches(self) -> Result<Batches> {
        self.writer.into_inner()?.into_inner().map_err(|failure| failure.into_error())?;
        let next = async |(mut batches, file): (StreamReader<BufReader<File>>, SpillFile)| {
            let (batch, rest) = spawn_blocking(move || (batches.next(), batches)).await?;
            Ok(batch.transpose()?.map(|batch| (batch, (rest, file))))
        };
        Ok(stream::try_unfold((StreamReader::try_new_buffered(self.file.reader()?, None)?, self.file), next).boxed())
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
    spill.into_batches()
}
