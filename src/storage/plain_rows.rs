//! A few rows as bytes, for a log entry. Arrow's IPC format describes each buffer of each column, which for one row takes
//! more room and time than its values do.
//!
//! After [`MARK`] come the rows. Each value is its length, or -1 for NULL, and then its bytes as an Arrow array holds them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, ArrayRef, BooleanArray, RecordBatch, make_array};
use datafusion::arrow::buffer::{Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::DataType;

use super::cells::bytes;
use super::{Layout, Part};
use crate::error::Result;
use crate::types::Reader;

/// An IPC stream starts with 0xff.
const MARK: u8 = 1;

/// More rows are smaller as an IPC stream, which needs no length for each value.
const MAX_ROWS: usize = 16;

/// The live rows of some parts, unless they are many or have an array among their columns.
pub fn encode(layout: &Layout, parts: &[&Part]) -> Option<Vec<u8>> {
    let is_flat = layout.schema.fields().iter().all(|field| !field.data_type().is_nested());
    if !is_flat || parts.iter().map(|part| part.segment.rows()).sum::<usize>() > MAX_ROWS {
        return None;
    }
    let mut out = Vec::with_capacity(256);
    out.push(MARK);
    for Part { segment, deleted } in parts {
        for (rows, at) in segment.each_address().filter(|it| !deleted.contains(*it)).map(|it| segment.locate(it)) {
            for value in rows.columns().iter().map(|column| bytes(column, at)) {
                out.extend(value.map_or(-1, |value| value.len() as i32).to_be_bytes());
                out.extend(value.unwrap_or_default());
            }
        }
    }
    Some(out)
}

/// `None` if the bytes are not of this form.
pub fn decode(layout: &Layout, bytes: &[u8]) -> Result<Option<RecordBatch>> {
    let Some(mut reader) = bytes.strip_prefix(&[MARK]).map(Reader) else { return Ok(None) };
    let mut columns = vec![Vec::new(); layout.columns.len()];
    while !reader.0.is_empty() {
        columns.iter_mut().try_for_each(|values| reader.value().map(|value| values.push(value)))?;
    }
    let arrays = layout.schema.fields().iter().zip(&columns).map(|(field, values)| array(field.data_type(), values));
    Ok(Some(RecordBatch::try_new(layout.schema.clone(), arrays.collect::<Result<_>>()?)?))
}

fn array(layout: &DataType, values: &[Option<&[u8]>]) -> Result<ArrayRef> {
    let width = match layout {
        DataType::Boolean => {
            return Ok(Arc::new(BooleanArray::from_iter(values.iter().map(|value| value.map(|it| it == [1])))));
        }
        DataType::FixedSizeBinary(size) => Some(*size as usize),
        other => other.primitive_width(),
    };
    let mut data = MutableBuffer::new(0);
    for value in values {
        match value {
            Some(value) => data.extend_from_slice(value),
            None => data.extend_zeros(width.unwrap_or(0)),
        }
    }
    let lengths = values.iter().map(|value| value.map_or(0, <[u8]>::len));
    let offsets = width.is_none().then(|| OffsetBuffer::<i32>::from_lengths(lengths).into_inner().into_inner());
    let buffers: Vec<Buffer> = offsets.into_iter().chain([data.into()]).collect();
    let nulls: NullBuffer = values.iter().map(Option::is_some).collect();
    let builder = ArrayData::builder(layout.clone()).len(values.len()).buffers(buffers).nulls(Some(nulls));
    Ok(make_array(builder.align_buffers(true).build()?))
}
