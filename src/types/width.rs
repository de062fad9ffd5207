//! How many bytes values take in their Arrow arrays. A slice counts only its own values.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;

use super::SqlType;

/// The size of an offset, which each value of varying length has.
const OFFSET: usize = size_of::<i32>();

/// The bytes of a batch's values.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(array_bytes).sum()
}

pub fn array_bytes(array: &ArrayRef) -> usize {
    bytes_of(array, 0..array.len())
}

/// The bytes of an array's largest value.
pub fn widest_value(array: &ArrayRef) -> usize {
    match (offsets_of(array), array.data_type()) {
        (Some(offsets), _) => {
            let lengths = offsets.iter().zip(&offsets[1..]).map(|(start, end)| end - start);
            OFFSET + lengths.max().unwrap_or(0) as usize
        }
        (None, layout) if layout.is_nested() => {
            (0..array.len()).map(|row| bytes_of(array, row..row + 1)).max().unwrap_or(0)
        }
        (None, _) => bytes_of(array, 0..1),
    }
}

/// The most bytes that padding adds to one of an array's values when it is sent.
pub fn widest_padding(array: &ArrayRef, ty: &SqlType) -> usize {
    match (ty, array.as_list_opt::<i32>()) {
        (SqlType::Char(Some(length)), _) => *length as usize,
        (SqlType::Array(element), Some(list)) => {
            widest_padding(list.values(), element) * list.offsets().lengths().max().unwrap_or(0)
        }
        _ => 0,
    }
}

fn offsets_of(array: &ArrayRef) -> Option<&[i32]> {
    match array.data_type() {
        DataType::Utf8 => Some(array.as_string::<i32>().value_offsets()),
        DataType::Binary => Some(array.as_binary::<i32>().value_offsets()),
        _ => None,
    }
}

fn bytes_of(array: &ArrayRef, rows: Range<usize>) -> usize {
    let span = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    if let Some(offsets) = offsets_of(array) {
        return span(offsets).len() + rows.len() * OFFSET;
    }
    match array.data_type() {
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            bytes_of(list.values(), span(list.value_offsets())) + rows.len() * OFFSET
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(|field| bytes_of(field, rows.clone())).sum(),
        DataType::FixedSizeBinary(size) => rows.len() * *size as usize,
        layout => rows.len() * layout.primitive_width().unwrap_or(0),
    }
}
