//! A runtime filter: a bitmap of the integer keys of one side of a join, with which the other side's scan drops rows.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Int64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{max, min};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, Int16Type, Int32Type, Int64Type};
use tokio::sync::SetOnce;

/// The widest span of keys that gets a bitmap: 16 MiB of bits.
const WIDEST: i64 = 1 << 27;

/// The least key and a bitmap that starts at it. If the keys are too far apart for a bitmap, every row passes.
#[derive(Debug, Default)]
pub struct KeyFilter(SetOnce<Option<(i64, BooleanBuffer)>>);

impl KeyFilter {
    pub fn publish(&self, keys: &[Int64Array]) {
        // A join that reads its build side again finds the same keys, so a second result can be ignored.
        let _ = self.0.set(Self::bitmap(keys));
    }

    pub(super) async fn published(&self) {
        self.0.wait().await;
    }

    fn bitmap(keys: &[Int64Array]) -> Option<(i64, BooleanBuffer)> {
        let (least, greatest) = (keys.iter().filter_map(min).min(), keys.iter().filter_map(max).max());
        let least = least.unwrap_or(0);
        let span = greatest.unwrap_or(0).checked_sub(least).filter(|span| *span < WIDEST)?;
        // One more bit, which stays clear, stands for all keys outside the span.
        let mut bits = BooleanBufferBuilder::new(span as usize + 2);
        bits.append_n(span as usize + 2, false);
        keys.iter().flatten().flatten().for_each(|key| bits.set_bit((key - least) as usize, true));
        Some((least, bits.finish()))
    }

    /// Tests which values are among the keys. NULL never is.
    pub(super) fn test(&self, values: &ArrayRef) -> Option<BooleanArray> {
        self.test_as::<Int64Type>(values)
            .or_else(|| self.test_as::<Int32Type>(values))
            .or_else(|| self.test_as::<Int16Type>(values))
    }

    fn test_as<T: ArrowPrimitiveType<Native: Into<i64>>>(&self, values: &dyn Array) -> Option<BooleanArray> {
        let ((least, bits), nulls) = (self.0.get()?.as_ref()?, values.nulls());
        let values = values.as_primitive_opt::<T>()?.values();
        let (bytes, outside) = (bits.values(), bits.len() - 1);
        let is_key = |row: usize| {
            let bit = (values[row].into().wrapping_sub(*least) as usize).min(outside);
            bytes[bit / 8] >> (bit % 8) & 1 == 1
        };
        let found = BooleanBuffer::collect_bool(values.len(), is_key);
        Some(nulls.map_or_else(|| found.clone(), |nulls| &found & nulls.inner()).into())
    }
}
