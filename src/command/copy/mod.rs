//! `COPY`.

mod export;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::physical_expr::PhysicalExpr;

use super::dml::{arrays, batch_of, finish_edit, start_edit};
use super::{Completion, Context, Outcome, Tag, read};
use crate::error;
use crate::error::Result;
use crate::query::{Plan, Subject};
use crate::sql::{CopyFrom, CopyTo, Forced};
use crate::txn::{Edit, Transaction};
use crate::types::Format;
use crate::types::copy::{CopyReader, CopyWriter, at_line};

/// What has come is stored once it is this many rows, or this many bytes.
const BATCH: (usize, usize) = (8_192, 4 << 20);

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
        if self.reader.rows() >= BATCH.0 || self.reader.bytes() >= BATCH.1 { self.store() } else { Ok(()) }
    }

    /// Makes the rows that have come part of the transaction, which has run nothing since the `COPY` began.
    pub async fn finish(mut self, txn: &mut Transaction, cx: &Context) -> Result<Completion> {
        self.reader.end()?;
        self.store()?;
        Ok(Tag::Copy.after(finish_edit(txn, cx, &mut self.edit, false).await?))
    }

    fn store(&mut self) -> Result<()> {
        let (rows, lines) = self.reader.take()?;
        let stored = arrays(&self.conversions, &rows).and_then(|columns| self.edit.absorb(&batch_of(columns)?));
        stored.map(drop).map_err(|error| self.first_bad_value(&rows, &lines).err().unwrap_or(error))
    }

    /// Converts a batch that has failed value by value, to find the line and the column.
    fn first_bad_value(&self, rows: &RecordBatch, lines: &[usize]) -> Result<()> {
        let columns = &self.edit.table.columns;
        let conversions = &self.conversions[self.conversions.len() - columns.len()..];
        for (row, line) in lines.iter().enumerate() {
            let row = rows.slice(row, 1);
            for (position, conversion) in conversions.iter().enumerate() {
                let checked = arrays(std::slice::from_ref(conversion), &row)
                    .and_then(|values| self.edit.check_values(position, &values[0]));
                checked.map_err(|error| at_line(error, *line, Some(&columns[position].name)))?;
            }
        }
        Ok(())
    }
}

pub(super) async fn start_copy_from(txn: &mut Transaction, cx: &Context, copy: &CopyFrom) -> Result<Outcome> {
    if cx.passes_over("COPY FROM") {
        return Ok(Outcome::Done(Tag::Copy.after(0)));
    }
    let (_, writing, edit) = start_edit(txn, cx, Subject::Copy(copy), &[]).await?;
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
