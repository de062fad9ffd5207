//! A memory table's next snapshot while a statement makes it. Rows go by their ids, and come with ids that are free.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;

use super::budget::{Budget, Overdraft};
use super::snapshot::Snapshot;
use super::writer::Writer;
use crate::error::Result;

pub struct SnapshotEditor {
    snapshot: Snapshot,
    writer: Writer,
}

impl SnapshotEditor {
    pub fn new(base: &Snapshot, budget: &Arc<Budget>) -> Self {
        let mut parts = Vec::with_capacity(base.parts.len() + 1);
        parts.extend_from_slice(&base.parts);
        let snapshot = Snapshot { layout: base.layout.clone(), parts };
        Self { snapshot, writer: Writer::new(&base.layout, budget, Overdraft::Refused) }
    }

    /// Deletes a row, if it is there.
    pub fn delete(&mut self, id: i64) {
        self.snapshot.delete_id(id.cast_unsigned());
    }

    pub fn append(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        self.writer.write_parts(columns, &mut self.snapshot.parts)
    }

    /// Takes the snapshot, and is left without rows.
    pub fn finish(&mut self) -> Result<Snapshot> {
        let mut parts = std::mem::take(&mut self.snapshot.parts);
        parts.retain(|part| part.rows() > 0);
        parts.extend(self.writer.finish_part()?);
        Ok(Snapshot { layout: self.snapshot.layout.clone(), parts })
    }
}
