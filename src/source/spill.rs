//! Batches spilled to an anonymous temporary file, so that their connection can be released.

use std::fs::File;
use std::io::Seek;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::sink::abandoned;
use crate::error::Result;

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
        let mut file = self.writer.into_inner()?;
        file.rewind()?;
        let mut batches = StreamReader::try_new(file, None)?;
        while let (Some(batch), rest) = spawn_blocking(move || (batches.next(), batches)).await? {
            reader.send(batch?).await.map_err(|_| abandoned())?;
            batches = rest;
        }
        Ok(())
    }
}
