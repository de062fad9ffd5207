//! Encoding of values, in the text and binary forms that PostgreSQL sends.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int16Type,
    Int32Type, Int64Type, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType, i256,
};

use super::calendar::{self, DAYS_TO_2000, MICROS_TO_2000};
use super::decimal::Unscaled;
use super::number::{write_float, write_int};
use super::zone::shift;
use super::{CatalogType, Foreign, NumericForm, OffsetTime, Range, RangeOf, SqlType, Zone, array, interval, octets};
use crate::error;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Binary,
}

/// Appends the value in a row.
type Write<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + Send + Sync + 'a>;

/// Writes the values of one array. The type is looked at once, not for each value.
pub struct Encoder<'a> {
    nulls: Option<&'a NullBuffer>,
    write: Write<'a>,
}

impl<'a> Encoder<'a> {
    pub fn new(array: &'a ArrayRef, ty: &SqlType, format: Format, zone: Zone) -> Result<Self> {
        if let SqlType::Array(_) = ty {
            crate::work::require(super::widest_padding(array, ty))?;
        }
        let write = writer(array, ty, format, zone)
            .ok_or_else(|| error!(INTERNAL_ERROR, "values of type {ty} have the layout {}", array.data_type()))?;
        Ok(Self { nulls: array.nulls(), write })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value that is not NULL.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        (self.write)(row, out);
    }

    /// Appends a value after its length, or the length -1 for NULL, as rows and arrays hold them.
    pub fn write_with_length(&self, row: usize, out: &mut Vec<u8>) {
        out.extend((-1i32).to_be_bytes());
        if !self.is_null(row) {
            let start = out.len();
            self.write(row, out);
            let length = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }
}

/// Chooses the function that writes an array's values. Returns `None` if the array does not have the type's layout.
fn writer<'a>(array: &'a ArrayRef, ty: &SqlType, format: Format, zone: Zone) -> Option<Write<'a>> {
    match (ty, format) {
        (SqlType::Bool, _) => {
            let (values, forms) = (array.as_boolean_opt()?, if format == Format::Text { *b"ft" } else { [0, 1] });
            Some(Box::new(move |row, out| out.push(forms[usize::from(values.value(row))])))
        }
        (SqlType::Numeric(numeric), _) => decimals(array, numeric.form == NumericForm::Bare, format),
        (SqlType::Char(Some(length)), _) => {
            let length = *length as usize;
            strings(array, move |text, out| {
                out.extend(text.as_bytes());
                out.extend(std::iter::repeat_n(b' ', length.saturating_sub(text.chars().count())));
            })
        }
        (SqlType::Jsonb, Format::Binary) => strings(array, |text, out| {
            out.push(super::JSONB_VERSION);
            out.extend(text.as_bytes());
        }),
        (
            SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) | SqlType::Json | SqlType::Jsonb | SqlType::Unknown,
            _,
        ) => strings(array, |text, out| out.extend(text.as_bytes())),
        (SqlType::Foreign(foreign), _) if **foreign == Foreign::Range(RangeOf::TimestampTz) && zone != Zone::UTC => {
            strings(array, move |text, out| {
                let range = Range::held(text, RangeOf::TimestampTz);
                out.extend(range.map_or_else(|_| text.into(), |range| range.to_text(zone)).bytes());
            })
        }
        (_, Format::Binary) if ty.is_offset_time() => strings(array, |text, out| {
            let instant = OffsetTime::held(text).map_or(0, OffsetTime::instant);
            out.extend(instant.saturating_sub(super::calendar::MICROS_TO_2000).to_be_bytes());
        }),
        (SqlType::Foreign(_), _) => strings(array, |text, out| out.extend(text.as_bytes())),
        (SqlType::Bytea, _) => {
            let (values, write) = (array.as_binary_opt::<i32>()?, bytes_writer(format, octets::write_bytea));
            Some(Box::new(move |row, out| write(values.value(row), out)))
        }
        (SqlType::Uuid, _) => {
            let (values, write) = (array.as_fixed_size_binary_opt()?, bytes_writer(format, octets::write_uuid));
            Some(Box::new(move |row, out| write(values.value(row), out)))
        }
        (SqlType::Array(element), _) => lists(array, element, format, zone),
        (SqlType::Catalog(catalog), _) => catalog_values(array, *catalog, format, zone),
        (_, Format::Text) => fixed_width_text(array, ty, zone),
        (_, Format::Binary) => fixed_width_binary(array, ty),
    }
}

fn catalog_values(array: &ArrayRef, ty: CatalogType, format: Format, zone: Zone) -> Option<Write<'_>> {
    match (ty, format) {
        (_, Format::Binary) if ty.is_oid() => {
            each::<Int64Type>(array, |oid, out| out.extend((oid as u32).to_be_bytes()))
        }
        (CatalogType::OidVector, Format::Binary) => lists(array, &SqlType::OID, format, zone),
        (_, Format::Text) if ty.is_vector() => {
            let as_array = writer(array, &ty.base(), format, zone)?;
            Some(Box::new(move |row, out| {
                let mut braced = Vec::new();
                as_array(row, &mut braced);
                out.extend(braced.iter().filter(|c| !b"{}".contains(c)).map(|c| if *c == b',' { b' ' } else { *c }));
            }))
        }
        _ => writer(array, &ty.base(), format, zone),
    }
}

fn fixed_width_text<'a>(array: &'a ArrayRef, ty: &SqlType, zone: Zone) -> Option<Write<'a>> {
    match ty {
        SqlType::Int2 => each::<Int16Type>(array, write_int),
        SqlType::Int4 => each::<Int32Type>(array, write_int),
        SqlType::Int8 => each::<Int64Type>(array, write_int),
        SqlType::Float4 => each::<Float32Type>(array, write_float),
        SqlType::Float8 => each::<Float64Type>(array, write_float),
        SqlType::Date => each::<Date32Type>(array, calendar::write_date),
        SqlType::Time => each::<Time64MicrosecondType>(array, |time, out| calendar::write_time(time as u64, out)),
        SqlType::Timestamp => {
            each::<TimestampMicrosecondType>(array, |local, out| calendar::write_timestamp(local, None, out))
        }
        SqlType::TimestampTz => each::<TimestampMicrosecondType>(array, move |instant, out| {
            let offset = zone.offset_at(instant);
            calendar::write_timestamp(shift(instant, offset), Some(offset), out);
        }),
        SqlType::Interval => each::<IntervalMonthDayNanoType>(array, interval::write),
        _ => None,
    }
}

fn fixed_width_binary<'a>(array: &'a ArrayRef, ty: &SqlType) -> Option<Write<'a>> {
    match ty {
        SqlType::Int2 => each::<Int16Type>(array, |value, out| out.extend(value.to_be_bytes())),
        SqlType::Int4 => each::<Int32Type>(array, |value, out| out.extend(value.to_be_bytes())),
        SqlType::Int8 => each::<Int64Type>(array, |value, out| out.extend(value.to_be_bytes())),
        SqlType::Float4 => each::<Float32Type>(array, |value, out| out.extend(value.to_be_bytes())),
        SqlType::Float8 => each::<Float64Type>(array, |value, out| out.extend(value.to_be_bytes())),
        SqlType::Time => each::<Time64MicrosecondType>(array, |value, out| out.extend(value.to_be_bytes())),
        SqlType::Date => each::<Date32Type>(array, |days, out| {
            out.extend(if days == i32::MAX { days } else { days.saturating_sub(DAYS_TO_2000) }.to_be_bytes());
        }),
        SqlType::Timestamp | SqlType::TimestampTz => each::<TimestampMicrosecondType>(array, |micros, out| {
            out.extend(if micros == i64::MAX { micros } else { micros.saturating_sub(MICROS_TO_2000) }.to_be_bytes());
        }),
        SqlType::Interval => each::<IntervalMonthDayNanoType>(array, |interval, out| {
            out.extend((interval.nanoseconds / 1000).to_be_bytes());
            out.extend(interval.days.to_be_bytes());
            out.extend(interval.months.to_be_bytes());
        }),
        _ => None,
    }
}

fn each<'a, T: ArrowPrimitiveType>(
    array: &'a ArrayRef,
    write: impl Fn(T::Native, &mut Vec<u8>) + Send + Sync + 'a,
) -> Option<Write<'a>> {
    let values: &[T::Native] = array.as_primitive_opt::<T>()?.values();
    Some(Box::new(move |row, out| write(values[row], out)))
}

fn strings<'a>(array: &'a ArrayRef, write: impl Fn(&str, &mut Vec<u8>) + Send + Sync + 'a) -> Option<Write<'a>> {
    let values = array.as_string_opt::<i32>()?;
    Some(Box::new(move |row, out| write(values.value(row), out)))
}

fn bytes_writer(format: Format, as_text: fn(&[u8], &mut Vec<u8>)) -> fn(&[u8], &mut Vec<u8>) {
    match format {
        Format::Text => as_text,
        Format::Binary => |bytes, out| out.extend(bytes),
    }
}

fn decimals(array: &ArrayRef, bare: bool, format: Format) -> Option<Write<'_>> {
    let (DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale)) = *array.data_type() else { return None };
    let scale = u8::try_from(scale).ok()?;
    let write = move |value: i256, out: &mut Vec<u8>| {
        let digits = Unscaled::new(value, scale);
        let digits = if bare { digits.without_trailing_zeros() } else { digits };
        match format {
            Format::Text => digits.write_text(out),
            Format::Binary => digits.write_binary(out),
        }
    };
    each::<Decimal128Type>(array, move |value, out| write(i256::from_i128(value), out))
        .or_else(|| each::<Decimal256Type>(array, write))
}

fn lists<'a>(array: &'a ArrayRef, element: &SqlType, format: Format, zone: Zone) -> Option<Write<'a>> {
    let lists = array.as_list_opt::<i32>()?;
    let (elements, oid) = (Encoder::new(lists.values(), element, format, zone).ok()?, element.postgres().oid());
    Some(Box::new(move |row, out| {
        let rows = lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize;
        match format {
            Format::Text => array::write_text(&elements, rows, out),
            Format::Binary => array::write_binary(&elements, oid, rows, out),
        }
    }))
}
