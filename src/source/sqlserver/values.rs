//! Values to and from TDS.

use datafusion::arrow::datatypes::i256;
use tiberius::numeric::Numeric as Decimal;
use tiberius::time::{Date, DateTime, DateTime2, DateTimeOffset, SmallDateTime, Time};
use tiberius::{ColumnData, ColumnType, Query, Uuid};

use crate::error::{Error, Result};
use crate::source::RemoteStatement;
use crate::source::datum::{Datum, check_bindable, four_digit_date, reduced};
use crate::types::calendar::{DAY, MINUTE};
use crate::types::{Builder, NumericForm, SqlType, Value};
use crate::{bail, error};

/// The days from the start of each of SQL Server's two calendars to 1970.
const DAYS_FROM_YEAR_1: i64 = 719_162;
const DAYS_FROM_1900: i64 = 25_567;
const MAX_DIGITS: u8 = 38;
/// Below this many ten-thousandths, the float that the library makes of `money` still tells every digit.
const EXACT_MONEY: f64 = (1_u64 << 51) as f64;

pub fn push(value: &ColumnData, kind: ColumnType, builder: &mut Builder) -> Result<()> {
    let datum = match value {
        ColumnData::Bit(value) => value.map(Datum::Bool),
        ColumnData::U8(number) => number.map(i64::from).map(Datum::Int),
        ColumnData::I16(number) => number.map(i64::from).map(Datum::Int),
        ColumnData::I32(number) => number.map(i64::from).map(Datum::Int),
        ColumnData::I64(number) => number.map(Datum::Int),
        ColumnData::F32(number) => number.map(Datum::Real),
        ColumnData::F64(amount) if matches!(kind, ColumnType::Money | ColumnType::Money4) => {
            amount.map(money).transpose()?
        }
        ColumnData::F64(number) => number.map(Datum::Double),
        ColumnData::Numeric(number) => {
            number.map(|number| Datum::Decimal(i256::from_i128(number.value()), number.scale()))
        }
        ColumnData::String(text) => text.as_deref().map(|text| Datum::Text(text.into())),
        ColumnData::Xml(xml) => xml.as_deref().map(|xml| Datum::Text(AsRef::<str>::as_ref(xml).into())),
        ColumnData::Binary(Some(bytes)) if kind == ColumnType::SSVariant && builder.ty().is_text() => {
            Some(Datum::Bytes(bytes).printed()?)
        }
        ColumnData::Binary(Some(_)) if *builder.ty() != SqlType::Bytea => {
            return Err(error!(DATATYPE_MISMATCH, "the source sent bytes in place of a {}", builder.ty())
                .hint("If the column is encrypted, cast it to varbinary in the OPENQUERY text."));
        }
        ColumnData::Binary(bytes) => bytes.as_deref().map(Datum::Bytes),
        ColumnData::Guid(guid) => guid.map(|guid| Datum::Uuid(guid.into_bytes())),
        ColumnData::Date(date) => date.map(|date| Datum::Date(days(date) as i32)),
        ColumnData::Time(time) => time.map(time_of_day).map(Datum::Time),
        ColumnData::DateTime(moment) => moment.map(datetime).map(Datum::Timestamp),
        ColumnData::SmallDateTime(moment) => moment.map(smalldatetime).map(Datum::Timestamp),
        ColumnData::DateTime2(moment) => moment.map(datetime2).map(Datum::Timestamp),
        // It travels in UTC, with the offset beside it.
        ColumnData::DateTimeOffset(moment) => moment.map(|moment| Datum::Instant(datetime2(moment.datetime2()))),
    };
    match datum.unwrap_or(Datum::Null) {
        // An `sql_variant` shows a bit as SQL Server does.
        Datum::Bool(value) if builder.ty().is_text() => Datum::Int(value.into()).push(builder),
        datum => datum.push(builder),
    }
}

fn money(amount: f64) -> Result<Datum<'static>> {
    let units = (amount * 1e4).round();
    if units.abs() >= EXACT_MONEY {
        return Err(error!(NUMERIC_VALUE_OUT_OF_RANGE, "a money value of about {amount:.0} cannot be read exactly")
            .hint("Cast the column to decimal(19,4) in the OPENQUERY text."));
    }
    Ok(Datum::Decimal(i256::from_i128(units as i128), 4))
}

fn days(date: Date) -> i64 {
    i64::from(date.days()) - DAYS_FROM_YEAR_1
}

/// Converts a time to microseconds. A seventh digit is cut, since rounding it would move the last moment of a day into
/// the next.
fn time_of_day(time: Time) -> i64 {
    let micros = u128::from(time.increments()) * 1_000_000 / 10_u128.saturating_pow(time.scale().into());
    micros as i64
}

fn datetime2(moment: DateTime2) -> i64 {
    days(moment.date()) * DAY + time_of_day(moment.time())
}

/// Converts a `datetime` to microseconds. Its ticks are 1/300 s, which SQL Server shows as .000, .003 and .007.
fn datetime(moment: DateTime) -> i64 {
    let milliseconds = (i64::from(moment.seconds_fragments()) * 10 + 1) / 3;
    (i64::from(moment.days()) - DAYS_FROM_1900).saturating_mul(DAY).saturating_add(milliseconds * 1000)
}

fn smalldatetime(moment: SmallDateTime) -> i64 {
    (i64::from(moment.days()) - DAYS_FROM_1900) * DAY + i64::from(moment.seconds_fragments()) * MINUTE
}

/// A statement between two texts, with its parameters bound. The library sends a NULL without its type, which not every
/// server takes, so some value of the type is sent and the statement first sets it to NULL.
pub fn query<'a>(before: &str, statement: &'a RemoteStatement, after: &str) -> Result<Query<'a>> {
    let nulls = (1..).zip(&statement.parameters).filter(|(_, value)| value.is_null());
    let preface: String = nulls.map(|(number, _): (usize, _)| format!("SET @P{number} = NULL; ")).collect();
    let call = if !preface.is_empty() && super::batch::starts_with_call(&statement.text) { "EXEC " } else { "" };
    let mut query = Query::new([before, &preface, call, &statement.text, after].concat());
    for value in &statement.parameters {
        query.bind(bind(value)?);
    }
    Ok(query)
}

fn bind(value: &Value) -> Result<ColumnData<'_>> {
    check_bindable(value)?;
    let moment =
        |micros: i64| Ok::<_, Error>(DateTime2::new(date(micros.div_euclid(DAY))?, time(micros.rem_euclid(DAY))));
    Ok(match Datum::of(value) {
        Datum::Null => parameter_type(&value.ty)?.1,
        Datum::Bool(value) => ColumnData::Bit(Some(value)),
        Datum::Int(number) if value.ty == SqlType::Int2 => ColumnData::I16(Some(number as i16)),
        Datum::Int(number) if value.ty == SqlType::Int4 => ColumnData::I32(Some(number as i32)),
        Datum::Int(number) => ColumnData::I64(Some(number)),
        Datum::Real(number) => ColumnData::F32(Some(number)),
        Datum::Double(number) => ColumnData::F64(Some(number)),
        Datum::Decimal(unscaled, scale) => {
            let exact = decimal((unscaled, scale)).or_else(|| decimal(reduced(unscaled, scale)));
            let too_long =
                || error!(NUMERIC_VALUE_OUT_OF_RANGE, "SQL Server takes no number of more than {MAX_DIGITS} digits");
            ColumnData::Numeric(Some(exact.ok_or_else(too_long)?))
        }
        Datum::Text(text) => ColumnData::String(Some(text)),
        Datum::Bytes(bytes) => ColumnData::Binary(Some(bytes.into())),
        Datum::Uuid(bytes) => ColumnData::Guid(Some(Uuid::from_bytes(bytes))),
        Datum::Date(days) => ColumnData::Date(Some(date(days.into())?)),
        Datum::Time(DAY) => bail!(DATETIME_FIELD_OVERFLOW, "SQL Server has no time 24:00:00"),
        Datum::Time(micros) => ColumnData::Time(Some(time(micros))),
        Datum::Timestamp(micros) => ColumnData::DateTime2(Some(moment(micros)?)),
        Datum::Instant(micros) => ColumnData::DateTimeOffset(Some(DateTimeOffset::new(moment(micros)?, 0))),
    })
}

fn decimal((unscaled, scale): (i256, u8)) -> Option<Decimal> {
    let unscaled = unscaled.to_i128().filter(|_| scale < MAX_DIGITS)?;
    Some(Decimal::new_with_scale(unscaled, scale)).filter(|number| number.precision() <= MAX_DIGITS)
}

fn date(days: i64) -> Result<Date> {
    four_digit_date(days).map(|_| Date::new((days + DAYS_FROM_YEAR_1) as u32))
}

fn time(micros: i64) -> Time {
    Time::new(micros.unsigned_abs() * 10, 7)
}

/// The T-SQL type that a parameter is declared with, and a sample value of that type.
pub fn parameter_type(ty: &SqlType) -> Result<(String, ColumnData<'static>)> {
    let moment = DateTime2::new(Date::new(0), time(0));
    let (name, sample) = match ty {
        SqlType::Numeric(numeric) => {
            let fits = numeric.form != NumericForm::Bare && numeric.precision <= MAX_DIGITS;
            let (precision, scale) = if fits { (numeric.precision, numeric.scale) } else { (MAX_DIGITS, 12) };
            // The library declares a number by its digits, so the sample has them all.
            let sample = decimal((i256::from_i128(10_i128.pow(precision.into()) - 1), scale.min(MAX_DIGITS - 1)));
            return Ok((format!("numeric({precision},{scale})"), ColumnData::Numeric(sample)));
        }
        SqlType::Bool => ("bit", ColumnData::Bit(Some(false))),
        SqlType::Int2 => ("smallint", ColumnData::I16(Some(0))),
        SqlType::Int4 => ("int", ColumnData::I32(Some(0))),
        SqlType::Int8 => ("bigint", ColumnData::I64(Some(0))),
        SqlType::Float4 => ("real", ColumnData::F32(Some(0.0))),
        SqlType::Float8 => ("float", ColumnData::F64(Some(0.0))),
        SqlType::Bytea => ("varbinary(8000)", ColumnData::Binary(Some(vec![0].into()))),
        SqlType::Uuid => ("uniqueidentifier", ColumnData::Guid(Some(Uuid::nil()))),
        SqlType::Date => ("date", ColumnData::Date(Some(moment.date()))),
        SqlType::Time => ("time", ColumnData::Time(Some(moment.time()))),
        SqlType::Timestamp => ("datetime2", ColumnData::DateTime2(Some(moment))),
        SqlType::TimestampTz => ("datetimeoffset", ColumnData::DateTimeOffset(Some(DateTimeOffset::new(moment, 0)))),
        SqlType::Interval | SqlType::Array(_) => {
            bail!(FEATURE_NOT_SUPPORTED, "SQL Server has no type for an argument of type {ty}")
        }
        _ => ("nvarchar(4000)", ColumnData::String(Some("".into()))),
    };
    Ok((name.into(), sample))
}

/// Declares parameters of these types, as in `@P1 int, @P2 date`.
pub fn declarations<'a>(types: impl IntoIterator<Item = &'a SqlType>) -> Result<String> {
    let declared = (1..).zip(types).map(|(number, ty): (usize, _)| Ok(format!("@P{number} {}", parameter_type(ty)?.0)));
    Ok(declared.collect::<Result<Vec<_>>>()?.join(", "))
}

#[cfg(test)]
mod tests {
    use datafusion::scalar::ScalarValue;

    use super::*;
    use crate::types::{Numeric, Zone};

    const MONEY: SqlType = SqlType::Numeric(Numeric::declared(19, 4));
    /// 2025-01-10 in each of the two calendars.
    const SINCE_1900: i32 = 45_665;
    const SINCE_YEAR_1: u32 = 739_260;

    fn try_read(value: ColumnData, kind: ColumnType, ty: SqlType) -> Result<Option<String>> {
        let mut builder = Builder::new(&ty);
        push(&value, kind, &mut builder)?;
        Ok(Value { scalar: ScalarValue::try_from_array(&builder.finish(), 0)?, ty }.to_text(Zone::UTC))
    }

    fn read(value: ColumnData, ty: SqlType) -> String {
        try_read(value, ColumnType::SSVariant, ty).unwrap().unwrap_or("NULL".into())
    }

    fn moment(day: u32, ticks: u64) -> DateTime2 {
        DateTime2::new(Date::new(day), Time::new(ticks, 7))
    }

    #[test]
    fn datetime_ticks_become_the_milliseconds_that_sql_server_shows() {
        let at = |day, ticks| read(ColumnData::DateTime(Some(DateTime::new(day, ticks))), SqlType::Timestamp);
        assert_eq!(at(SINCE_1900, 8 * 3600 * 300 + 1), "2025-01-10 08:00:00.003");
        assert_eq!(at(SINCE_1900, 8 * 3600 * 300 + 2), "2025-01-10 08:00:00.007");
        assert_eq!(at(SINCE_1900, 24 * 3600 * 300 - 1), "2025-01-10 23:59:59.997");
        assert_eq!(at(-53_690, 0), "1753-01-01 00:00:00");
        let small = ColumnData::SmallDateTime(Some(SmallDateTime::new(SINCE_1900 as u16, 61)));
        assert_eq!(read(small, SqlType::Timestamp), "2025-01-10 01:01:00");
    }

    #[test]
    fn a_seventh_digit_is_cut() {
        let last = moment(3_652_058, 864_000_000_000 - 1);
        assert_eq!(read(ColumnData::DateTime2(Some(last)), SqlType::Timestamp), "9999-12-31 23:59:59.999999");
        assert_eq!(read(ColumnData::Time(Some(last.time())), SqlType::Time), "23:59:59.999999");
        // Two watermarks within one microsecond read alike, so a delta from the first finds the second.
        for ticks in [3, 6] {
            assert_eq!(read(ColumnData::DateTime2(Some(moment(0, ticks))), SqlType::Timestamp), "0001-01-01 00:00:00");
        }
    }

    #[test]
    fn datetimeoffset_is_shifted_once() {
        let value = DateTimeOffset::new(moment(SINCE_YEAR_1, 210 * 60 * 10_000_000), 330);
        assert_eq!(read(ColumnData::DateTimeOffset(Some(value)), SqlType::TimestampTz), "2025-01-10 03:30:00+00");
    }

    #[test]
    fn money_keeps_every_digit_or_fails() {
        let cast = ColumnData::Numeric(Some(Decimal::new_with_scale(i64::MAX.into(), 4)));
        assert_eq!(read(cast, MONEY), "922337203685477.5807");
        let raw = |units: i64| try_read(ColumnData::F64(Some(units as f64 / 1e4)), ColumnType::Money, MONEY);
        assert_eq!(raw(-1).unwrap().unwrap(), "-0.0001");
        assert_eq!(raw((1 << 51) - 1).unwrap().unwrap(), "225179981368.5247");
        assert_eq!(raw(i64::MAX).unwrap_err().state().code(), "22003");
    }

    #[test]
    fn a_variant_reads_as_the_text_of_what_it_holds() {
        let held = [
            (ColumnData::I32(Some(7)), "7"),
            (ColumnData::String(Some("on".into())), "on"),
            (ColumnData::String(None), "NULL"),
            (ColumnData::Bit(Some(true)), "1"),
            (ColumnData::Numeric(Some(Decimal::new_with_scale(150, 2))), "1.50"),
            (ColumnData::Binary(Some(vec![0, 255].into())), "\\x00ff"),
            (ColumnData::Date(Some(Date::new(SINCE_YEAR_1))), "2025-01-10"),
        ];
        for (value, text) in held {
            assert_eq!(read(value, SqlType::Text), text);
        }
    }

    #[test]
    fn clr_types_read_as_bytes_and_text_as_it_was_decoded() {
        let bytes = |ty| try_read(ColumnData::Binary(Some(vec![0x58].into())), ColumnType::BigVarBin, ty);
        assert_eq!(bytes(SqlType::Bytea).unwrap().unwrap(), "\\x58");
        assert_eq!(bytes(SqlType::Text).unwrap_err().state().code(), "42804");
        assert_eq!(read(ColumnData::String(Some("crème 東京\0".into())), SqlType::Text), "crème 東京\u{fffd}");
    }

    #[test]
    fn what_is_bound_reads_back_the_same() {
        let values = [
            (SqlType::Uuid, "01020304-0506-0708-090a-0b0c0d0e0f10", "Guid"),
            (SqlType::Timestamp, "2025-01-10 08:00:00.003", "DateTime2"),
            (SqlType::Timestamp, "0001-01-01 00:00:00", "DateTime2"),
            (SqlType::TimestampTz, "1969-12-31 23:59:59.999999+00", "DateTimeOffset"),
            (SqlType::Date, "9999-12-31", "Date"),
            (MONEY, "922337203685477.5807", "Numeric"),
            (SqlType::Text, "東京", "String"),
        ];
        for (ty, text, variant) in values {
            let value = Value::from_text(&ty, text, Zone::UTC).unwrap();
            let bound = bind(&value).unwrap();
            assert!(format!("{bound:?}").starts_with(&format!("{variant}(")), "{bound:?}");
            assert_eq!(read(bound, ty), text);
        }
    }

    #[test]
    fn what_sql_server_cannot_hold_is_not_bound() {
        let values = [(SqlType::Timestamp, "infinity"), (SqlType::Float8, "NaN"), (SqlType::NUMERIC, "1e38")];
        for (ty, text) in values {
            assert!(bind(&Value::from_text(&ty, text, Zone::UTC).unwrap()).is_err(), "{text}");
        }
    }
}
