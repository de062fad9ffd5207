//! A single typed value: a literal, a parameter or a watermark.

use datafusion::scalar::ScalarValue;

use super::binary::exactly;
use super::decimal::Decimal;
use super::number::parse_int;
use super::{Builder, DateOrder, Encoder, Format, NumericForm, SqlType, Zone};
use crate::error::Result;

/// A value with its SQL type. `scalar` always has the layout `ty.arrow()`, also when it is NULL.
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

    /// A number as typed in SQL, with an optional `-`: `integer`, `bigint` or `numeric`.
    pub fn number(digits: &str) -> Result<Self> {
        let Ok(whole) = digits.parse::<i64>() else { return Self::as_written(Decimal::parse(digits)?) };
        Ok(i32::try_from(whole).map_or(Self::int(whole), |small| Self { ty: SqlType::Int4, scalar: small.into() }))
    }

    /// Reads PostgreSQL's text form. Asked for a bare `numeric`, it returns one with the precision
    /// and scale of the digits given, so that `1.50` stays `1.50`. Any other `numeric` must hold the
    /// digits exactly: rounding is the job of a cast.
    pub fn from_text(ty: &SqlType, text: &str, zone: Zone) -> Result<Self> {
        Self::from_typed_text(ty, text, zone, DateOrder::Mdy)
    }

    /// As `from_text`, for a client that has its own order of day and month.
    pub fn from_typed_text(ty: &SqlType, text: &str, zone: Zone, order: DateOrder) -> Result<Self> {
        match ty {
            SqlType::Numeric(numeric) if numeric.form == NumericForm::Bare => Self::as_written(Decimal::parse(text)?),
            // Integers are the usual keys, so they are read without building an array.
            SqlType::Int4 => Ok(Self { ty: SqlType::Int4, scalar: parse_int::<i32>(text, ty)?.into() }),
            SqlType::Int8 => parse_int(text, ty).map(Self::int),
            _ => Self::build(Builder::new(ty).reading(order), |builder| builder.push_text(text, zone)),
        }
    }

    /// Reads PostgreSQL's binary form, and types a bare `numeric` as `from_text` does.
    pub fn from_binary(ty: &SqlType, bytes: &[u8]) -> Result<Self> {
        match ty {
            SqlType::Numeric(numeric) if numeric.form == NumericForm::Bare => Self::as_written(Decimal::read(bytes)?),
            SqlType::Int4 => Ok(Self { ty: SqlType::Int4, scalar: i32::from_be_bytes(exactly(bytes)?).into() }),
            SqlType::Int8 => exactly(bytes).map(i64::from_be_bytes).map(Self::int),
            _ => Self::build(Builder::new(ty), |builder| builder.push_binary(bytes)),
        }
    }

    fn as_written(decimal: Decimal) -> Result<Self> {
        Self::build(Builder::new(&SqlType::Numeric(decimal.own_type()?)), |builder| builder.push_exact(decimal))
    }

    fn build(mut builder: Builder, push: impl FnOnce(&mut Builder) -> Result<()>) -> Result<Self> {
        push(&mut builder)?;
        Ok(Self { ty: builder.ty().clone(), scalar: ScalarValue::try_from_array(&builder.finish(), 0)? })
    }

    /// PostgreSQL's text form, or `None` for NULL.
    pub fn to_text(&self, zone: Zone) -> Option<String> {
        if self.ty.is_integer() && !self.is_null() {
            return Some(self.scalar.to_string());
        }
        let array = self.scalar.to_array().ok().filter(|_| !self.is_null())?;
        let mut text = Vec::new();
        Encoder::new(&array, &self.ty, Format::Text, zone).ok()?.write(0, &mut text);
        String::from_utf8(text).ok()
    }

    pub fn is_null(&self) -> bool {
        self.scalar.is_null()
    }
}
