//! Values to and from SQLite, which has four storage classes and lets any column hold any of them.

use rusqlite::types::{Value as Native, ValueRef};

use super::time;
use crate::error::Result;
use crate::source::datum::{Datum, check_bindable, whole};
use crate::types::calendar::DAY;
use crate::types::{Builder, NumericForm, SqlType, Value, Zone, utf8};

pub fn push(value: ValueRef, builder: &mut Builder) -> Result<()> {
    let datum = match (value, builder.ty()) {
        (ValueRef::Null, _) => Datum::Null,
        // That is how an import from CSV stores a missing value.
        (ValueRef::Text([]), ty) if reads_empty_as_null(ty) => Datum::Null,
        (_, ty @ (SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz)) => {
            let instant = match value {
                ValueRef::Integer(number) => time::from_number(number as f64, Some(number))?,
                ValueRef::Real(number) => time::from_number(number, None)?,
                _ => {
                    return Datum::of(&time::from_text(utf8(value.as_bytes().unwrap_or_default())?, ty)?).push(builder);
                }
            };
            if *ty == SqlType::Date { Datum::Date(instant.div_euclid(DAY) as i32) } else { Datum::Instant(instant) }
        }
        (ValueRef::Integer(number), _) => Datum::Int(number),
        (ValueRef::Real(number), SqlType::Numeric(numeric)) if numeric.form != NumericForm::Bare => {
            Datum::Double(without_noise(number, numeric.scale))
        }
        (ValueRef::Real(number), _) => Datum::Double(number),
        (ValueRef::Blob(bytes), ty) if ty.is_text() && std::str::from_utf8(bytes).is_err() => {
            Datum::Bytes(bytes).printed()?
        }
        (ValueRef::Text(text), SqlType::Uuid) => Datum::Text(utf8(text)?.into()),
        (ValueRef::Text(bytes) | ValueRef::Blob(bytes), _) => Datum::Bytes(bytes),
    };
    datum.push(builder)
}

pub fn reads_empty_as_null(ty: &SqlType) -> bool {
    !ty.is_text() && *ty != SqlType::Bytea
}

/// Rounds away a float's noise. A `DECIMAL` is stored as a float, of which SQLite guarantees 15 digits: 0.1 + 0.2 is
/// 0.30.
pub fn without_noise(number: f64, scale: u8) -> f64 {
    let unit = 10_f64.powi(scale.into());
    let rounded = (number * unit).round() / unit;
    let is_noise = (rounded - number).abs() <= number.abs() * 5e-15;
    if is_noise && (number * unit).abs() < 1e14 { rounded } else { number }
}

pub fn bind(value: &Value) -> Result<Native> {
    check_bindable(value)?;
    let text = || value.to_text(Zone::UTC).unwrap_or_default();
    Ok(match Datum::of(value) {
        Datum::Null => Native::Null,
        Datum::Bool(value) => Native::Integer(value.into()),
        Datum::Int(number) => Native::Integer(number),
        Datum::Real(number) => Native::Real(number.into()),
        Datum::Double(number) => Native::Real(number),
        Datum::Decimal(unscaled, scale) => match whole(unscaled, scale) {
            Some(number) => Native::Integer(number),
            None => text().parse().map_or_else(|_| Native::Text(text()), Native::Real),
        },
        Datum::Bytes(bytes) => Native::Blob(bytes.into()),
        Datum::Text(text) => Native::Text(text.into()),
        // SQLite's date functions do not read the offset `+00`, and take none to mean UTC.
        Datum::Instant(_) => Native::Text(text().replace("+00", "")),
        Datum::Uuid(_) | Datum::Date(_) | Datum::Time(_) | Datum::Timestamp(_) => Native::Text(text()),
    })
}
