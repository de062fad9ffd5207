//! Ordering of single values of Arrow arrays.

use std::cmp::Ordering;

use datafusion::arrow::array::{Array, ArrowNativeTypeOp, AsArray, downcast_primitive_array};
use datafusion::arrow::datatypes::DataType;

/// Compares a value from each of two arrays of the same layout. NULL is the greatest value.
pub fn compare(left: &dyn Array, i: usize, right: &dyn Array, j: usize) -> Ordering {
    if left.is_null(i) || right.is_null(j) {
        return left.is_null(i).cmp(&right.is_null(j));
    }
    downcast_primitive_array! {
        (left, right) => left.value(i).compare(right.value(j)),
        (DataType::Utf8, _) => left.as_string::<i32>().value(i).cmp(right.as_string::<i32>().value(j)),
        (DataType::Binary, _) => left.as_binary::<i32>().value(i).cmp(right.as_binary::<i32>().value(j)),
        (DataType::FixedSizeBinary(_), _) => left.as_fixed_size_binary().value(i).cmp(right.as_fixed_size_binary().value(j)),
        (DataType::Boolean, _) => left.as_boolean().value(i).cmp(&right.as_boolean().value(j)),
        // No index, partition or test is made on a list.
        _ => Ordering::Equal,
    }
}

/// Binary search: how many of `0..count` pass a test, given that all that pass come before all that fail.
pub fn partition_point(count: usize, passes: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        if passes(middle) { low = middle + 1 } else { high = middle }
    }
    low
}
