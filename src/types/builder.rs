//! Values on their way in: appended straight to an Arrow array of their column's type.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::i256;

use super::{SqlType, Zone};
use crate::error::Result;

/// One column under construction.
///
/// Each `push` takes a value as a driver has it and stores it as the column's type if that loses
/// nothing: an integer fits a numeric column, a whole decimal an integer one. A value that would be
/// rounded, cut or retyped is an error.
pub struct Builder {}

impl Builder {
    pub fn new(ty: &SqlType) -> Self { todo!() }

    pub fn ty(&self) -> &SqlType { todo!() }

    pub fn push_null(&mut self) { todo!() }

    pub fn push_bool(&mut self, value: bool) -> Result<()> { todo!() }

    /// For any number column, and for a boolean one if the value is 0 or 1.
    pub fn push_int(&mut self, value: i64) -> Result<()> { todo!() }

    pub fn push_float(&mut self, value: f64) -> Result<()> { todo!() }

    /// `unscaled / 10^scale`, for a numeric or integer column.
    pub fn push_decimal(&mut self, unscaled: i256, scale: u8) -> Result<()> { todo!() }

    /// Text in PostgreSQL's input form for the column's type. U+0000 becomes U+FFFD, and a
    /// `timestamptz` without an offset is read in `zone`. Lengths are not checked.
    pub fn push_text(&mut self, text: &str, zone: Zone) -> Result<()> { todo!() }

    /// A value in PostgreSQL's binary form for the column's type: for `bytea` and `uuid`, the bytes.
    pub fn push_binary(&mut self, bytes: &[u8]) -> Result<()> { todo!() }

    /// Days since 1970.
    pub fn push_date(&mut self, days: i32) -> Result<()> { todo!() }

    /// Microseconds: since 1970 for the timestamps, since midnight for `time`, in all for `interval`.
    pub fn push_micros(&mut self, micros: i64) -> Result<()> { todo!() }

    /// About how many bytes the values pushed since the last `finish` take.
    pub fn bytes(&self) -> usize { todo!() }

    /// Takes the values pushed so far, and leaves the builder empty.
    pub fn finish(&mut self) -> ArrayRef { todo!() }
}
