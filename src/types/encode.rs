//! Values on their way out, in the forms that PostgreSQL sends.

use datafusion::arrow::array::ArrayRef;

use super::{SqlType, Zone};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Binary,
}

/// Writes the values of one array. The type is looked at once, not for each value.
pub struct Encoder<'a> { array: &'a ArrayRef }

impl<'a> Encoder<'a> {
    pub fn new(array: &'a ArrayRef, ty: &SqlType, format: Format, zone: Zone) -> Result<Self> { todo!() }

    pub fn is_null(&self, row: usize) -> bool { todo!() }

    /// Appends a value that is not NULL.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) { todo!() }
}
