//! Single values of Arrow arrays, hashed and compared by their bytes.
//!
//! Each SQL type has one layout, so two values are the same value exactly when their bytes agree.
//! That is stricter than SQL's `=` for `0.0` and `-0.0`, which is what telling a changed row needs.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::LazyLock;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, downcast_primitive_array};
use datafusion::arrow::datatypes::{DataType, ToByteSlice};
use foldhash::quality::RandomState;

/// Hashes are never saved, so each run can have its own.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// A row of some columns.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub columns: &'a [ArrayRef],
    pub at: usize,
}

impl Row<'_> {
    pub fn hash(self) -> u64 {
        let mut hasher = HASHER.build_hasher();
        self.columns.iter().for_each(|column| bytes(column.as_ref(), self.at).hash(&mut hasher));
        hasher.finish()
    }

    /// NULL is the same as NULL.
    pub fn same_as(self, other: Row) -> bool {
        self.columns
            .iter()
            .zip(other.columns)
            .all(|(left, right)| same(left.as_ref(), self.at, right.as_ref(), other.at))
    }
}

fn same(left: &dyn Array, i: usize, right: &dyn Array, j: usize) -> bool {
    match (bytes(left, i), bytes(right, j)) {
        (Some(left), Some(right)) => left == right,
        _ if left.is_null(i) || right.is_null(j) => left.is_null(i) == right.is_null(j),
        _ => left.slice(i, 1).as_ref() == right.slice(j, 1).as_ref(),
    }
}

/// None for NULL, and for a list, whose value is not one run of bytes.
fn bytes(array: &dyn Array, row: usize) -> Option<&[u8]> {
    if array.is_null(row) {
        return None;
    }
    downcast_primitive_array! {
        array => Some(array.values()[row].to_byte_slice()),
        DataType::Utf8 => Some(array.as_string::<i32>().value(row).as_bytes()),
        DataType::Binary => Some(array.as_binary::<i32>().value(row)),
        DataType::FixedSizeBinary(_) => Some(array.as_fixed_size_binary().value(row)),
        DataType::Boolean => Some(if array.as_boolean().value(row) { &[1] } else { &[0] }),
        _ => None,
    }
}
