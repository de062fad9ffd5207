//! `COPY`.

mod export;

use std::sync::Arc;

use datafusion::physical_expr::PhysicalExpr;

use super::dml::{arrays, batch_of, finish_edit, start_edit};
use super::{Completion, Context, Outcome, Tag, read};
use crate::error;
use crate::error::Result;
use crate::query::{Plan, Subject};
use crate::sql::{CopyFrom, CopyTo, Forced};
use crate::txn::{Edit, Transaction};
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

    /// Makes the rows that have come part of the transaction, which has run nothing since the `COPY` began.
    pub async fn finish(mut self, txn: &mut Transaction, cx: &Context) -> Result<Completion> {
        self.reader.end()?;
        self.store()?;
        Ok(Tag::Copy.after(finish_edit(txn, cx, self.edit, false).await?))
    }

    fn store(&mut self) -> Result<()> {
        self.edit.absorb(&batch_of(arrays(&self.conversions, &self.reader.take()?)?)?).map(drop)
    }
}

pub(super) async fn start_copy_from(txn: &mut Transaction, cx: &Context, copy: &CopyFrom) -> Result<Outcome> {
    if cx.passes_over("COPY FROM") {
        return Ok(Outcome::Done(Tag::Copy.after(0)));
    }
    let (_, writing, edit) = start_edit(txn, cx, Subject::Copy(copy), &[], "COPY FROM").await?;
    let (columns, conversions) =
        writing.copied.clone().ok_or_else(|| error!(INTERNAL_ERROR, "COPY writes no table"))?;
    Ok(Outcome::CopyIn(Box::new(CopyIn {
        format: copy.format.values(),
        columns: columns.len(),
        reader: CopyReader::new(copy.format.clone(), columns),
        conversions,
        edit,
    })))
}

/// `plan` is that of the statement's query.
pub async fn copy_to(txn: &Transaction, cx: &Context, copy: CopyTo, plan: Plan) -> Result<Outcome> {
    let mut forced = vec![matches!(copy.forced, Forced::All); plan.columns.len()];
    if let Forced::Columns(names) = &copy.forced {
        for name in names {
            let found = name.find(plan.columns.iter().enumerate(), |(_, column)| &column.name)?;
            let missing = || error!(UNDEFINED_COLUMN, "FORCE_QUOTE column \"{name}\" is not among those copied");
            forced[found.ok_or_else(missing)?.0] = true;
        }
    }
    if let Some(export) = &copy.export {
        txn.view().definitions.rights(&cx.user).require_admin("COPY to a file")?;
        let count = if cx.passes_over("COPY to a file") {
            0
        } else {
            export::export(cx, export, copy.format, &forced, plan).await?
        };
        return Ok(Outcome::Done(Tag::Copy.after(count)));
    }
    let writer = Box::new(CopyWriter::new(copy.format, forced));
    Ok(Outcome::CopyOut(read::rows(cx, &plan).await?, plan.columns.into(), writer))
}
