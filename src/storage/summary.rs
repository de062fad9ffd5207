//! What planners and loads need to know of a segment without reading its rows.

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{cast, max, min};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use serde::{Deserialize, Serialize};

use super::segment::Layout;
use crate::types::widest_value;

/// The least and the greatest of some integers.
pub type Span = (i64, i64);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// For each column, the bytes of its largest value and whether it has a NULL.
    columns: Vec<(usize, bool)>,
    /// Of the key's first column, if that is an integer.
    pub key_span: Option<Span>,
}

impl Summary {
    pub fn add(&mut self, rows: &RecordBatch, layout: &Layout) {
        self.columns.resize(rows.num_columns(), (0, false));
        for ((widest, has_nulls), values) in self.columns.iter_mut().zip(rows.columns()) {
            *widest = widest_value(values).max(*widest);
            *has_nulls |= values.null_count() > 0;
        }
        let added = layout.key.first().and_then(|key| span_of(rows.column(*key)));
        self.key_span = added.into_iter().chain(self.key_span).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    }

    pub fn widest(&self, column: usize) -> usize {
        self.columns.get(column).map_or(0, |(widest, _)| *widest)
    }

    pub fn has_nulls(&self, column: usize) -> bool {
        self.columns.get(column).is_some_and(|(_, has_nulls)| *has_nulls)
    }

    /// Whether a key may be here whose first column lies in this span, or is not an integer.
    pub fn may_hold(&self, keys: Option<Span>) -> bool {
        self.key_span.zip(keys).is_none_or(|(own, keys)| own.0 <= keys.1 && keys.0 <= own.1)
    }
}

pub fn span_of(values: &ArrayRef) -> Option<Span> {
    match values.as_primitive_opt::<Int64Type>() {
        Some(numbers) => min(numbers).zip(max(numbers)),
        None if values.data_type().is_signed_integer() => span_of(&cast(values, &DataType::Int64).ok()?),
        None => None,
    }
}
