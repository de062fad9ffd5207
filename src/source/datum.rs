//! One value between a driver and linkwire, in either direction.
//!
//! A driver turns what its library delivers into a [`Datum`], which borrows and so costs nothing,
//! and turns a parameter's [`Datum`] into what its library binds. The conversions that are the same
//! for every source are here.

use std::borrow::Cow;

use datafusion::arrow::datatypes::i256;
use datafusion::scalar::ScalarValue;

use crate::error::Result;
use crate::types::calendar::{Civil, DAY};
use crate::types::{Builder, Numeric, SqlType, Value, Zone, utf8};
use crate::{bail, error};

#[derive(Clone, Debug, PartialEq)]
pub enum Datum<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Real(f32),
    Double(f64),
    /// The unscaled value and the scale.
    Decimal(i256, u8),
    /// Text in PostgreSQL's input form for the column's type.
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
    Uuid([u8; 16]),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    /// Microseconds since 1970, by the wall clock.
    Timestamp(i64),
    /// Microseconds since 1970 in UTC.
    Instant(i64),
}

impl<'a> Datum<'a> {
    /// Converts a parameter. A type without a variant of its own is given as its text.
    pub fn of(value: &'a Value) -> Self {
        match &value.scalar {
            ScalarValue::Boolean(Some(value)) => Self::Bool(*value),
            ScalarValue::Int16(Some(value)) => Self::Int((*value).into()),
            ScalarValue::Int32(Some(value)) => Self::Int((*value).into()),
            ScalarValue::Int64(Some(value)) => Self::Int(*value),
            ScalarValue::Float32(Some(value)) => Self::Real(*value),
            ScalarValue::Float64(Some(value)) => Self::Double(*value),
            ScalarValue::Decimal128(Some(value), _, scale) => Self::Decimal(i256::from_i128(*value), *scale as u8),
            ScalarValue::Decimal256(Some(value), _, scale) => Self::Decimal(*value, *scale as u8),
            ScalarValue::Utf8(Some(text)) => Self::Text(text.into()),
            ScalarValue::Binary(Some(bytes)) => Self::Bytes(bytes),
            ScalarValue::FixedSizeBinary(_, Some(bytes)) => bytes[..].try_into().map_or(Self::Bytes(bytes), Self::Uuid),
            ScalarValue::Date32(Some(days)) => Self::Date(*days),
            ScalarValue::Time64Microsecond(Some(micros)) => Self::Time(*micros),
            ScalarValue::TimestampMicrosecond(Some(micros), None) => Self::Timestamp(*micros),
            ScalarValue::TimestampMicrosecond(Some(micros), Some(_)) => Self::Instant(*micros),
            _ => value.to_text(Zone::UTC).map_or(Self::Null, |text| Self::Text(text.into())),
        }
    }

    /// Appends the value as the builder's type, or fails if that would change it.
    pub fn push(self, builder: &mut Builder) -> Result<()> {
        let ty = builder.ty();
        match self {
            Self::Null => {
                builder.push_null();
                Ok(())
            }
            Self::Text(text) if matches!(ty, SqlType::Bytea) => builder.push_binary(text.as_bytes()),
            Self::Text(text) => builder.push_text(&text, Zone::UTC),
            Self::Bytes(bytes) if matches!(ty, SqlType::Bytea | SqlType::Uuid) => builder.push_binary(bytes),
            Self::Bytes(bytes) => builder.push_text(utf8(bytes)?, Zone::UTC),
            other if ty.is_text() || matches!(ty, SqlType::Json | SqlType::Jsonb | SqlType::Bytea) => {
                other.printed()?.push(builder)
            }
            Self::Bool(value) if matches!(ty, SqlType::Bool) => builder.push_bool(value),
            Self::Bool(value) => builder.push_int(value.into()),
            Self::Int(value) => builder.push_int(value),
            Self::Real(value) => builder.push_float(value.into()),
            Self::Double(value) => builder.push_float(value),
            Self::Decimal(unscaled, scale) => builder.push_decimal(unscaled, scale),
            Self::Uuid(bytes) if matches!(ty, SqlType::Uuid) => builder.push_binary(&bytes),
            Self::Time(micros) if matches!(ty, SqlType::Time | SqlType::Interval) => builder.push_micros(micros),
            Self::Date(days) if matches!(ty, SqlType::Date) => builder.push_date(days),
            Self::Date(days) => Self::Timestamp(i64::from(days).saturating_mul(DAY)).push(builder),
            Self::Timestamp(micros) if matches!(ty, SqlType::Date) && micros % DAY == 0 => {
                builder.push_date((micros / DAY) as i32)
            }
            Self::Timestamp(micros) | Self::Instant(micros)
                if matches!(ty, SqlType::Timestamp | SqlType::TimestampTz) =>
            {
                builder.push_micros(micros)
            }
            other => bail!(DATATYPE_MISMATCH, "a value of type {} cannot be held as {ty}", other.ty()),
        }
    }

    /// The text that PostgreSQL prints for the value.
    pub fn printed(self) -> Result<Datum<'static>> {
        let ty = self.ty();
        let mut builder = Builder::new(&ty);
        self.push(&mut builder)?;
        let value = Value { scalar: ScalarValue::try_from_array(&builder.finish(), 0)?, ty };
        Ok(value.to_text(Zone::UTC).map_or(Datum::Null, |text| Datum::Text(text.into())))
    }

    fn ty(&self) -> SqlType {
        match self {
            Self::Null | Self::Text(_) => SqlType::Text,
            Self::Bool(_) => SqlType::Bool,
            Self::Int(_) => SqlType::Int8,
            Self::Real(_) => SqlType::Float4,
            Self::Double(_) => SqlType::Float8,
            Self::Decimal(_, scale) => SqlType::Numeric(Numeric::computed(Numeric::MAX_PRECISION, *scale)),
            Self::Bytes(_) => SqlType::Bytea,
            Self::Uuid(_) => SqlType::Uuid,
            Self::Date(_) => SqlType::Date,
            Self::Time(_) => SqlType::Time,
            Self::Timestamp(_) => SqlType::Timestamp,
            Self::Instant(_) => SqlType::TimestampTz,
        }
    }
}

/// A decimal without the zeros that end its fraction.
pub fn reduced(mut unscaled: i256, mut scale: u8) -> (i256, u8) {
    let ten = i256::from_i128(10);
    while scale > 0 && unscaled % ten == i256::ZERO {
        (unscaled, scale) = (unscaled / ten, scale - 1);
    }
    (unscaled, scale)
}

/// A decimal as an integer, if it is one and fits.
pub fn whole(unscaled: i256, scale: u8) -> Option<i64> {
    let (unscaled, 0) = reduced(unscaled, scale) else { return None };
    unscaled.to_i128()?.try_into().ok()
}

/// The date of a parameter for a source whose years run from 1 to 9999.
pub fn four_digit_date(days: i64) -> Result<Civil> {
    Some(Civil::from_days(days))
        .filter(|date| (1..=9999).contains(&date.year))
        .ok_or_else(|| error!(DATETIME_FIELD_OVERFLOW, "the source takes only dates in the years 1 to 9999"))
}

/// Refuses a parameter that the source has no way to hold.
pub fn check_bindable(value: &Value) -> Result<()> {
    match Datum::of(value) {
        Datum::Real(number) if !number.is_finite() => {}
        Datum::Double(number) if !number.is_finite() => {}
        Datum::Text(_) if matches!(value.ty, SqlType::Array(_) | SqlType::Interval) => {}
        _ => return Ok(()),
    }
    Err(error!(FEATURE_NOT_SUPPORTED, "the source cannot take this {} value as an argument", value.ty)
        .hint("Cast it to a type that the source has."))
}
