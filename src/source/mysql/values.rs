//! Values to and from MySQL's binary protocol.

use datafusion::arrow::datatypes::i256;
use datafusion::scalar::ScalarValue;
use mysql_async::consts::ColumnType;
use mysql_async::{Column, Value as Native};

use super::zone::Offsets;
use crate::error;
use crate::error::Result;
use crate::source::datum::{Datum, check_bindable, four_digit_date, whole};
use crate::types::calendar::{Civil, DAY, HOUR, MINUTE, SECOND};
use crate::types::{Builder, SqlType, Value, Zone, utf8};

/// The longest `TIME` parameter. The server would clip a longer one.
const TIME_LIMIT: u64 = 839 * HOUR as u64;

/// Appends a value to a builder. `offsets` are those of the zone that the session shows a `TIMESTAMP` in.
pub fn push(value: &Native, column: &Column, offsets: &Offsets, builder: &mut Builder) -> Result<()> {
    let kind = column.column_type();
    let datum = match *value {
        Native::NULL => Datum::Null,
        Native::Int(number) => Datum::Int(number),
        Native::UInt(number) => unsigned(number),
        Native::Float(number) => Datum::Real(number),
        Native::Double(number) => Datum::Double(number),
        Native::Bytes(ref bytes) if kind == ColumnType::MYSQL_TYPE_BIT => {
            bits(bytes, column.column_length(), is_computed_bit(column))?
        }
        Native::Bytes(ref digits) if kind == ColumnType::MYSQL_TYPE_NEWDECIMAL && builder.ty().is_integer() => {
            let exact = Value::from_text(&SqlType::NUMERIC, utf8(digits)?, Zone::UTC)?;
            return Datum::of(&exact).push(builder);
        }
        Native::Bytes(ref text) if matches!(builder.ty(), SqlType::Uuid) => Datum::Text(utf8(text)?.into()),
        Native::Bytes(ref bytes) => Datum::Bytes(bytes),
        Native::Date(year, month, day, hour, minute, second, micros) => {
            let days = Civil { year: year.into(), month: month.into(), day: day.into() }.to_days();
            let wall = |days| days * DAY + time_of_day(hour, minute, second, micros);
            match (days.filter(|_| year > 0), kind) {
                (None, _) => Datum::Null,
                (Some(days), ColumnType::MYSQL_TYPE_DATE) => Datum::Date(days as i32),
                (Some(days), ColumnType::MYSQL_TYPE_TIMESTAMP) if matches!(builder.ty(), SqlType::TimestampTz) => {
                    Datum::Instant(offsets.instant(wall(days))?)
                }
                (Some(days), _) => Datum::Timestamp(wall(days)),
            }
        }
        Native::Time(negative, days, hour, minute, second, micros) => {
            let length = i64::from(days).saturating_mul(DAY).saturating_add(time_of_day(hour, minute, second, micros));
            Datum::Time(if negative { -length } else { length })
        }
    };
    datum.push(builder)
}

/// About how many bytes a value takes in a batch.
pub fn size(value: &Native) -> usize {
    if let Native::Bytes(bytes) = value { bytes.len() + size_of::<i32>() } else { size_of::<i64>() }
}

pub fn is_computed_bit(column: &Column) -> bool {
    column.column_type() == ColumnType::MYSQL_TYPE_BIT && column.org_name_ref().is_empty()
}

/// Decodes a `BIT` value. A stored one comes as its bits, but a computed one may come as decimal digits, depending on
/// the plan.
pub fn bits(bytes: &[u8], width: u32, is_computed: bool) -> Result<Datum<'static>> {
    let fits = |number: &u64| number.checked_shr(width).unwrap_or(0) == 0;
    let packed = bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte));
    let digits = std::str::from_utf8(bytes).ok().and_then(|digits| digits.parse().ok());
    match digits.filter(fits).filter(|_| is_computed) {
        Some(_) if fits(&packed) && bytes.len() == width.div_ceil(8) as usize => {
            Err(error!(DATA_EXCEPTION, "a computed BIT value can be read in two ways")
                .hint("Add + 0 to the expression in the OPENQUERY text."))
        }
        digits => Ok(unsigned(digits.unwrap_or(packed))),
    }
}

fn unsigned(number: u64) -> Datum<'static> {
    number.try_into().map_or(Datum::Decimal(i256::from_i128(number.into()), 0), Datum::Int)
}

fn time_of_day(hour: u8, minute: u8, second: u8, micros: u32) -> i64 {
    i64::from(hour) * HOUR + i64::from(minute) * MINUTE + i64::from(second) * SECOND + i64::from(micros)
}

/// A number in whichever form this server's version sends it.
pub fn number(value: &Native) -> Option<f64> {
    value.as_sql(true).trim_matches('\'').parse().ok()
}

pub fn bind(value: &Value) -> Result<Native> {
    if let ScalarValue::IntervalMonthDayNano(Some(interval)) = value.scalar
        && interval.months == 0
        && let Some(days) = i64::from(interval.days).checked_mul(DAY)
        && let Some(micros) =
            days.checked_add(interval.nanoseconds / 1000).filter(|micros| micros.unsigned_abs() < TIME_LIMIT)
    {
        return Ok(time(micros));
    }
    check_bindable(value)?;
    Ok(match Datum::of(value) {
        Datum::Null => Native::NULL,
        Datum::Bool(value) => Native::Int(value.into()),
        Datum::Int(number) => Native::Int(number),
        Datum::Real(number) => Native::Double(number.into()),
        Datum::Double(number) => Native::Double(number),
        Datum::Decimal(unscaled, scale) if let Some(number) = whole(unscaled, scale) => Native::Int(number),
        // The library cannot mark a parameter as DECIMAL, which travels as its digits anyway.
        Datum::Decimal(..) | Datum::Uuid(_) => value.to_text(Zone::UTC).into(),
        Datum::Text(text) => Native::Bytes(text.as_bytes().into()),
        Datum::Bytes(bytes) => Native::Bytes(bytes.into()),
        Datum::Date(days) => datetime(days.into(), 0)?,
        Datum::Time(micros) => time(micros),
        Datum::Timestamp(micros) | Datum::Instant(micros) => datetime(micros.div_euclid(DAY), micros.rem_euclid(DAY))?,
    })
}

fn datetime(days: i64, time: i64) -> Result<Native> {
    let (date, (hour, minute, second, micros)) = (four_digit_date(days)?, split(time));
    Ok(Native::Date(date.year as u16, date.month as u8, date.day as u8, hour, minute, second, micros))
}

fn time(length: i64) -> Native {
    let (hour, minute, second, micros) = split(length.abs() % DAY);
    Native::Time(length < 0, (length.abs() / DAY) as u32, hour, minute, second, micros)
}

fn split(time: i64) -> (u8, u8, u8, u32) {
    ((time / HOUR) as u8, (time % HOUR / MINUTE) as u8, (time % MINUTE / SECOND) as u8, (time % SECOND) as u32)
}
