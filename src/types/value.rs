//! A single typed value: a literal, a parameter or a watermark.

use datafusion::scalar::ScalarValue;

use super::{SqlType, Zone};
use crate::error::Result;

/// `scalar` always has the layout `ty.arrow()`, also when it is NULL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub ty: SqlType,
    pub scalar: ScalarValue,
}

impl Value {
    pub fn null(ty: SqlType) -> Self {
        let scalar = ScalarValue::try_from(ty.arrow()).unwrap_or(ScalarValue::Null);
        Self { ty, scalar }
    }

    pub fn int(value: i64) -> Self {
        Self { ty: SqlType::Int8, scalar: value.into() }
    }

    pub fn text(value: impl Into<String>) -> Self {
        Self { ty: SqlType::Text, scalar: ScalarValue::Utf8(Some(value.into())) }
    }

    /// Reads PostgreSQL's text form. Asked for a bare `numeric`, it returns one with the precision
    /// and scale of the digits given, so that `1.50` stays `1.50`.
    pub fn from_text(ty: &SqlType, text: &str, zone: Zone) -> Result<Self> { todo!() }

    /// Reads PostgreSQL's binary form, and types a bare `numeric` as `from_text` does.
    pub fn from_binary(ty: &SqlType, bytes: &[u8]) -> Result<Self> { todo!() }

    /// PostgreSQL's text form, or `None` for NULL.
    pub fn to_text(&self, zone: Zone) -> Option<String> { todo!() }

    pub fn is_null(&self) -> bool {
        self.scalar.is_null()
    }
}
