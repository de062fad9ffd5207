//! `COPY`.

use std::sync::Arc;

use datafusion::physical_expr::PhysicalExpr;

use super::write::{arrays, batch_of};
use super::{Outcome, Session};
use crate::error;
use crate::error::Result;
use crate::query::{Plan, Subject};
use crate::sql::{CopyFrom, CopyTo, Forced};
use crate::txn::Edit;
use crate::types::Format;
use crate::types::copy::{CopyReader, CopyWriter};

/// What has come is stored once it is this many rows, or this many bytes.
const BATCH: (usize, usize) = (8_192, 16 << 20);

/// A `COPY FROM STDIN` that is waiting for its data.
pub struct CopyIn {
    pub format: Format,
    pub columns: usize,
    reader: CopyReader,
    conversions: Vec<Arc<dyn PhysicalExpr>>,
    edit: Edit,
}

impl CopyIn {
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.reader.push(bytes)?;
        if self.reader.rows >= BATCH.0 || self.reader.bytes() >= BATCH.1 { self.store() } else { Ok(()) }
    }

    fn store(&mut self) -> Result<()> {
        self.edit.absorb(&batch_of(arrays(&self.conversions, &self.reader.take()?)?)?).map(drop)
    }
}

impl Session {
    pub(super) async fn copy_from(&self, copy: &CopyFrom) -> Result<Outcome> {
        let writing = self.instance.engine.plan(Subject::Copy(copy), &self.caller()?, &[]).await?.writing;
        let copied = writing.as_ref().and_then(|writing| Some((writing, writing.copied.clone()?)));
        let (writing, (columns, conversions)) = copied.ok_or_else(|| error!(INTERNAL_ERROR, "COPY writes no table"))?;
        Ok(Outcome::CopyIn(Box::new(CopyIn {
            format: copy.format.values(),
            columns: columns.len(),
            reader: CopyReader::new(copy.format.clone(), columns),
            conversions,
            edit: self.start_edit(writing, "COPY FROM")?,
        })))
    }

    /// Returns the number of rows.
    pub fn end_copy(&mut self, mut copy: CopyIn) -> Result<usize> {
        copy.reader.end()?;
        copy.store()?;
        self.finish_edit(copy.edit)
    }
    pub(super) async fn copy_to(&self, copy: CopyTo, plan: Plan) -> Result<Outcome> {
        let mut forced = vec![matches!(copy.forced, Forced::All); plan.columns.len()];
        if let Forced::Columns(names) = &copy.forced {
            for name in names {
                let found = name.find(plan.columns.iter().enumerate(), |(_, column)| &column.name)?;
                let missing = || error!(UNDEFINED_COLUMN, "FORCE_QUOTE column \"{name}\" is not among those copied");
                forced[found.ok_or_else(missing)?.0] = true;
            }
        }
        if let Some(export) = &copy.export {
            return self.export(export, copy.format, &forced, plan).await;
        }
        let writer = Box::new(CopyWriter::new(copy.format, forced));
        Ok(Outcome::CopyOut(self.rows_of(&plan).await?, plan.columns.into(), writer))
    }
}
