//! Results that no query makes, such as those of `SHOW` and of system procedures.

use datafusion::arrow::array::RecordBatch;
use futures::StreamExt;

use super::Columns;
use crate::error::Result;
use crate::types::{Batches, Builder, Column, Zone, arrow_schema};

/// Rows whose values are given in their text forms.
pub fn rows_of_text<const N: usize>(
    columns: &[Column],
    rows: impl IntoIterator<Item = [Option<String>; N]>,
) -> Result<(Batches, Columns)> {
    let mut builders: Vec<Builder> = columns.iter().map(|column| Builder::new(&column.ty)).collect();
    for row in rows {
        for (builder, value) in builders.iter_mut().zip(row) {
            match value {
                Some(text) => builder.push_text(&text, Zone::UTC)?,
                None => builder.push_null(),
            }
        }
    }
    let batch = RecordBatch::try_new(arrow_schema(columns), builders.iter_mut().map(Builder::finish).collect())?;
    Ok((futures::stream::iter([Ok(batch)]).boxed(), columns.into()))
}
