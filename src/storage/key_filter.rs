//! A runtime filter: a bitmap of the integer keys of one side of a join, with which the other side's scan drops rows.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Int64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{max, min};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, Int16Type, Int32Type, Int64Type};
use tokio::sync::SetOnce;

/// The widest span of keys that gets a bitmap: 16 MiB of bits.
const WIDEST: i64 = 1 << 27;

/// Counting more bits than these takes longer than a small part of testing a chunk.
const MAX_COUNTED: usize = 1 << 17;

/// The least key and a bitmap that starts at it. If the keys are too far apart for a bitmap, every row passes.
#[derive(Debug, Default)]
pub struct KeyFilter(SetOnce<Option<(i64, BooleanBuffer)>>);

#[derive(PartialEq, Eq)]
pub(super) enum Coverage {
    None,
    All,
}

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

    /// How many of the integers from `low` to `high` are keys, if that is known and quick to tell.
    pub(super) fn coverage(&self, low: i64, high: i64) -> Option<Coverage> {
        let (least, bits) = self.0.get()?.as_ref()?;
        let [start, end] = [i128::from(low), i128::from(high) + 1]
            .map(|key| (key - i128::from(*least)).clamp(0, bits.len() as i128) as usize);
        let keys = (end - start <= MAX_COUNTED).then(|| bits.slice(start, end - start).count_set_bits())?;
        match keys as u64 {
            0 => Some(Coverage::None),
            keys => (keys - 1 == high.abs_diff(low)).then_some(Coverage::All),
        }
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
