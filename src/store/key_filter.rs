//! The integer keys of one side of a join, as a bitmap, with which the other side's scan drops rows early.

use std::sync::OnceLock;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Int64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{max, min};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, Int16Type, Int32Type, Int64Type};

/// The widest span of keys that gets a bitmap: 16 MiB of bits.
const WIDEST: i64 = 1 << 27;

/// Until the keys are known, and if they are too far apart, it lets every row through.
#[derive(Debug, Default)]
pub struct KeyFilter(OnceLock<(i64, BooleanBuffer)>);

impl KeyFilter {
    pub fn publish(&self, keys: &[Int64Array]) {
        let (least, greatest) = (keys.iter().filter_map(min).min(), keys.iter().filter_map(max).max());
        let least = least.unwrap_or(0);
        let Some(span) = greatest.unwrap_or(0).checked_sub(least).filter(|span| *span < WIDEST) else { return };
        // One more bit, which stays clear, stands for all keys outside the span.
        let mut bits = BooleanBufferBuilder::new(span as usize + 2);
        bits.append_n(span as usize + 2, false);
        keys.iter().flatten().flatten().for_each(|key| bits.set_bit((key - least) as usize, true));
        self.0.get_or_init(|| (least, bits.finish()));
    }

    /// Which values may be among the keys. What it says of a NULL does not matter.
    pub(super) fn test(&self, values: &ArrayRef) -> Option<BooleanArray> {
        self.test_as::<Int64Type>(values)
            .or_else(|| self.test_as::<Int32Type>(values))
            .or_else(|| self.test_as::<Int16Type>(values))
    }

    fn test_as<T: ArrowPrimitiveType<Native: Into<i64>>>(&self, values: &dyn Array) -> Option<BooleanArray> {
        let ((least, bits), values) = (self.0.get()?, values.as_primitive_opt::<T>()?.values());
        let (bytes, outside) = (bits.values(), bits.len() - 1);
        let is_key = |row: usize| {
            let bit = (values[row].into().wrapping_sub(*least) as usize).min(outside);
            bytes[bit / 8] >> (bit % 8) & 1 == 1
        };
        Some(BooleanBuffer::collect_bool(values.len(), is_key).into())
    }
}
