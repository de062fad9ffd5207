//! Decoding of values: they are appended straight to an Arrow array of their column's type.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Decimal256Builder,
    FixedSizeBinaryBuilder, Float32Builder, Float64Builder, Int16Builder, Int32Builder, Int64Builder,
    IntervalMonthDayNanoBuilder, ListArray, NullBufferBuilder, PrimitiveBuilder, StringBuilder,
    Time64MicrosecondBuilder, TimestampMicrosecondBuilder,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{ArrowPrimitiveType, Field, i256};

use super::binary::{Reader, exactly, malformed, utf8};
use super::calendar::{DAY, DAYS_TO_2000, MICROS_TO_2000};
use super::decimal::{Decimal, Short};
use super::number::{self, out_of_range};
use super::{
    DateOrder, Foreign, JSONB_VERSION, Numeric, Range, SqlType, Zone, array, datetime, interval, json, octets,
};
use crate::error::{Error, Result};
use crate::{bail, error};

/// One column under construction.
///
/// Each `push` takes a value as a driver has it and stores it as the column's type if that loses
/// nothing: an integer fits a numeric column, a whole decimal an integer one. A value that would be
/// rounded, cut or retyped is an error.
pub struct Builder {
    order: DateOrder,
    ty: SqlType,
    values: Values,
    /// Where a value that must be converted is put together.
    scratch: Vec<u8>,
}

enum Values {
    Bool(BooleanBuilder),
    Int2(Int16Builder),
    Int4(Int32Builder),
    Int8(Int64Builder),
    Float4(Float32Builder),
    Float8(Float64Builder),
    Narrow(Decimal128Builder, Numeric),
    Wide(Decimal256Builder, Numeric),
    Text(StringBuilder),
    Bytea(BinaryBuilder),
    Date(Date32Builder),
    Time(Time64MicrosecondBuilder),
    Timestamp(TimestampMicrosecondBuilder),
    Interval(IntervalMonthDayNanoBuilder),
    Uuid(FixedSizeBinaryBuilder),
    List(Box<Lists>),
}

/// Runs the same code on whichever builder a column has.
macro_rules! with_builder {
    ($values:expr, $builder:ident => $body:expr) => {
        with_builder!($values, $builder => $body;
            Bool Int2 Int4 Int8 Float4 Float8 Narrow Wide Text Bytea Date Time Timestamp Interval Uuid List)
    };
    ($values:expr, $builder:ident => $body:expr; $($variant:ident)+) => {
        match $values {
            $(Values::$variant($builder, ..) => $body,)+
        }
    };
}

impl Builder {
    /// A builder that reserves no room, since most hold one literal or one looked-up row.
    pub fn new(ty: &SqlType) -> Self {
        Self::with_capacity(ty, 0, 0)
    }

    /// A builder with room for `rows` values and, where their lengths vary, for `bytes` of them in all.
    pub fn with_capacity(ty: &SqlType, rows: usize, bytes: usize) -> Self {
        fn sized<T: ArrowPrimitiveType>(ty: &SqlType, rows: usize) -> PrimitiveBuilder<T> {
            PrimitiveBuilder::with_capacity(rows).with_data_type(ty.arrow())
        }
        let values = match ty {
            SqlType::Bool => Values::Bool(BooleanBuilder::with_capacity(rows)),
            SqlType::Int2 => Values::Int2(sized(ty, rows)),
            SqlType::Int4 => Values::Int4(sized(ty, rows)),
            SqlType::Int8 => Values::Int8(sized(ty, rows)),
            SqlType::Float4 => Values::Float4(sized(ty, rows)),
            SqlType::Float8 => Values::Float8(sized(ty, rows)),
            SqlType::Numeric(numeric) if numeric.precision <= 38 => Values::Narrow(sized(ty, rows), *numeric),
            SqlType::Numeric(numeric) => Values::Wide(sized(ty, rows), *numeric),
            SqlType::Text
            | SqlType::Varchar(_)
            | SqlType::Char(_)
            | SqlType::Json
            | SqlType::Jsonb
            | SqlType::Foreign(_)
            | SqlType::Unknown => Values::Text(StringBuilder::with_capacity(rows, bytes)),
            SqlType::Bytea => Values::Bytea(BinaryBuilder::with_capacity(rows, bytes)),
            SqlType::Date => Values::Date(sized(ty, rows)),
            SqlType::Time => Values::Time(sized(ty, rows)),
            SqlType::Timestamp | SqlType::TimestampTz => Values::Timestamp(sized(ty, rows)),
            SqlType::Interval => Values::Interval(sized(ty, rows)),
            SqlType::Uuid => Values::Uuid(FixedSizeBinaryBuilder::with_capacity(rows, 16)),
            SqlType::Array(element) => Values::List(Box::new(Lists::new(element))),
            SqlType::Catalog(catalog) => Self::new(&catalog.base()).values,
        };
        Self { ty: ty.clone(), order: DateOrder::Mdy, values, scratch: Vec::new() }
    }

    /// The same builder, for text whose dates are in this order.
    pub fn reading(self, order: DateOrder) -> Self {
        Self { order, ..self }
    }

    pub fn ty(&self) -> &SqlType {
        &self.ty
    }

    pub fn push_null(&mut self) {
        with_builder!(&mut self.values, builder => builder.append_null());
    }

    pub fn push_bool(&mut self, value: bool) -> Result<()> {
        let Values::Bool(builder) = &mut self.values else { return Err(self.mismatch("a boolean")) };
        builder.append_value(value);
        Ok(())
    }

    /// Appends an integer to any number column, or to a boolean one if the value is 0 or 1.
    pub fn push_int(&mut self, value: i64) -> Result<()> {
        let too_large = |_| out_of_range(value, &self.ty);
        match &mut self.values {
            Values::Int2(builder) => builder.append_value(value.try_into().map_err(too_large)?),
            Values::Int4(builder) => builder.append_value(value.try_into().map_err(too_large)?),
            Values::Int8(builder) => builder.append_value(value),
            Values::Bool(builder) if matches!(value, 0 | 1) => builder.append_value(value == 1),
            Values::Float4(_) | Values::Float8(_) if value as f64 as i128 == value.into() => {
                return self.push_float(value as f64);
            }
            Values::Narrow(..) | Values::Wide(..) => return self.push_decimal(value.into(), 0),
            _ => return Err(self.mismatch(format_args!("the integer {value}"))),
        }
        Ok(())
    }

    /// Appends a float. For a numeric or integer column, it counts as the shortest decimal that it prints as.
    pub fn push_float(&mut self, value: f64) -> Result<()> {
        match &mut self.values {
            Values::Float4(builder) if value.is_nan() => builder.append_value(f32::NAN.abs()),
            Values::Float8(builder) if value.is_nan() => builder.append_value(f64::NAN.abs()),
            Values::Float4(builder) if f64::from(value as f32) == value => builder.append_value(value as f32),
            Values::Float8(builder) => builder.append_value(value),
            Values::Int2(_) | Values::Int4(_) | Values::Int8(_) | Values::Narrow(..) | Values::Wide(..) => {
                return self.push_exact(Decimal::parse(ryu::Buffer::new().format(value))?);
            }
            _ => return Err(self.mismatch(format_args!("the number {value}"))),
        }
        Ok(())
    }

    /// Appends `unscaled / 10^scale` to a numeric or integer column.
    pub fn push_decimal(&mut self, unscaled: i256, scale: u8) -> Result<()> {
        self.push_exact(Decimal::new(unscaled, scale))
    }

    pub(super) fn push_exact(&mut self, value: Decimal) -> Result<()> {
        let unscaled = |numeric| value.unscaled(numeric).ok_or_else(|| value.does_not_fit(&self.ty));
        match &mut self.values {
            Values::Narrow(builder, numeric) => builder.append_value(unscaled(*numeric)?.as_i128()),
            Values::Wide(builder, numeric) => builder.append_value(unscaled(*numeric)?),
            Values::Int2(_) | Values::Int4(_) | Values::Int8(_) => {
                let whole = unscaled(Numeric::computed(19, 0))?.as_i128();
                return self.push_int(whole.try_into().map_err(|_| out_of_range(whole, &self.ty))?);
            }
            _ => return Err(self.mismatch("a decimal")),
        }
        Ok(())
    }

    /// Appends text in PostgreSQL's input form for the column's type. U+0000 becomes U+FFFD, and a `timestamptz`
    /// without an offset is read in `zone`. Lengths are not checked.
    pub fn push_text(&mut self, text: &str, zone: Zone) -> Result<()> {
        let ty = &self.ty;
        match &mut self.values {
            Values::Text(builder) if matches!(ty, SqlType::Text | SqlType::Varchar(_)) && !has_nul(text.as_bytes()) => {
                check_room(builder.values_slice(), text.len())?;
                builder.append_value(text);
            }
            Values::Text(builder) => {
                let text =
                    if has_nul(text.as_bytes()) { Cow::Owned(text.replace('\0', "\u{fffd}")) } else { text.into() };
                let text = if let SqlType::Foreign(foreign) = ty {
                    foreign.read(&text, zone, self.order)?
                } else {
                    Cow::from(&*text)
                };
                let text = stored_text(ty, &text, &mut self.scratch)?;
                check_room(builder.values_slice(), text.len())?;
                builder.append_value(text);
            }
            Values::Bool(builder) => builder.append_value(number::parse_bool(text)?),
            Values::Int2(builder) => builder.append_value(number::parse_int(text, ty)?),
            Values::Int4(builder) => builder.append_value(number::parse_int(text, ty)?),
            Values::Int8(builder) if *ty == SqlType::OID => builder.append_value(number::parse_oid(text, ty)?.into()),
            Values::Int8(builder) => builder.append_value(number::parse_int(text, ty)?),
            Values::Float4(_) => return self.push_float(number::parse_float::<f32>(text, ty)?),
            Values::Float8(_) => return self.push_float(number::parse_float::<f64>(text, ty)?),
            Values::Narrow(builder, numeric) if let Some(unscaled) = Short::parse(text, *numeric) => {
                builder.append_value(unscaled)
            }
            Values::Narrow(..) | Values::Wide(..) => return self.push_exact(Decimal::parse(text)?),
            Values::Bytea(builder) => {
                self.scratch.clear();
                octets::parse_bytea(text, &mut self.scratch)?;
                check_room(builder.values_slice(), self.scratch.len())?;
                builder.append_value(&self.scratch);
            }
            Values::Date(builder) => builder.append_value(datetime::parse_date(text, zone, self.order)?),
            Values::Time(builder) => builder.append_value(datetime::parse_time(text, zone)?),
            Values::Timestamp(builder) => builder.append_value(datetime::parse_timestamp(text, ty, zone, self.order)?),
            Values::Interval(builder) => builder.append_value(interval::parse(text)?),
            Values::Uuid(builder) => builder.append_value(octets::parse_uuid(text)?)?,
            Values::List(lists) => {
                let push = |elements: &mut Self, item: &str| {
                    elements.order = self.order;
                    elements.push_text(item, zone)
                };
                array::parse(text, |item| lists.push_element(item, push))?;
                lists.end_row(true);
            }
        }
        Ok(())
    }

    /// Appends a value in PostgreSQL's binary form for the column's type: for `bytea` and `uuid`, the bytes.
    pub fn push_binary(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.values {
            Values::Text(builder) if matches!(self.ty, SqlType::Text | SqlType::Varchar(_)) && !has_nul(bytes) => {
                check_room(builder.values_slice(), bytes.len())?;
                builder.append_value(utf8(bytes)?);
            }
            Values::Text(_) if self.ty == SqlType::Jsonb => {
                return self.push_text(utf8(bytes.strip_prefix(&[JSONB_VERSION]).ok_or_else(malformed)?)?, Zone::UTC);
            }
            Values::Text(_) => return self.push_text(utf8(bytes)?, Zone::UTC),
            Values::Bool(builder) => builder.append_value(exactly(bytes)? != [0]),
            Values::Int2(builder) => builder.append_value(i16::from_be_bytes(exactly(bytes)?)),
            Values::Int4(builder) => builder.append_value(i32::from_be_bytes(exactly(bytes)?)),
            Values::Int8(builder) if self.ty.size() == 4 => {
                builder.append_value(u32::from_be_bytes(exactly(bytes)?).into())
            }
            Values::Int8(builder) => builder.append_value(i64::from_be_bytes(exactly(bytes)?)),
            Values::Float4(_) => return self.push_float(f32::from_be_bytes(exactly(bytes)?).into()),
            Values::Float8(_) => return self.push_float(f64::from_be_bytes(exactly(bytes)?)),
            Values::Narrow(builder, numeric) if let Some(unscaled) = Short::read(bytes, *numeric) => {
                builder.append_value(unscaled)
            }
            Values::Narrow(..) | Values::Wide(..) => return self.push_exact(Decimal::read(bytes)?),
            Values::Bytea(builder) => {
                check_room(builder.values_slice(), bytes.len())?;
                builder.append_value(bytes);
            }
            Values::Date(builder) => builder.append_value(match i32::from_be_bytes(exactly(bytes)?) {
                infinity @ (i32::MIN | i32::MAX) => infinity,
                days => days.checked_add(DAYS_TO_2000).ok_or_else(|| beyond(&self.ty))?,
            }),
            Values::Time(_) => return self.push_micros(i64::from_be_bytes(exactly(bytes)?)),
            Values::Timestamp(builder) => builder.append_value(match i64::from_be_bytes(exactly(bytes)?) {
                infinity @ (i64::MIN | i64::MAX) => infinity,
                micros => micros.checked_add(MICROS_TO_2000).ok_or_else(|| beyond(&self.ty))?,
            }),
            Values::Interval(builder) => {
                let mut reader = Reader(bytes);
                let (micros, days, months) = (i64::from_be_bytes(reader.array()?), reader.int()?, reader.int()?);
                reader.end()?;
                builder.append_value(interval::new(months, days, micros)?);
            }
            Values::Uuid(builder) => builder.append_value(exactly::<16>(bytes)?)?,
            Values::List(lists) => {
                array::read(bytes, &lists.elements.ty.clone(), |item| lists.push_element(item, Self::push_binary))?;
                lists.end_row(true);
            }
        }
        Ok(())
    }

    /// Appends a range, or an array of ranges, in the binary form that PostgreSQL itself has for it.
    pub fn push_binary_range(&mut self, bytes: &[u8]) -> Result<()> {
        match (&mut self.values, self.ty.foreign()) {
            (Values::List(lists), _) => {
                array::read(bytes, &SqlType::Text, |item| lists.push_element(item, Self::push_binary_range))?;
                lists.end_row(true);
            }
            (Values::Text(builder), Some(Foreign::Range(subtype))) => {
                builder.append_value(Range::from_binary(bytes, *subtype)?.to_text(Zone::UTC));
            }
            _ => return Err(self.mismatch("a range")),
        }
        Ok(())
    }

    /// Appends a date, given in days since 1970.
    pub fn push_date(&mut self, days: i32) -> Result<()> {
        let Values::Date(builder) = &mut self.values else { return Err(self.mismatch("a date")) };
        builder.append_value(days);
        Ok(())
    }

    /// Appends microseconds: since 1970 for the timestamps, since midnight for `time`, and the whole length for
    /// `interval`.
    pub fn push_micros(&mut self, micros: i64) -> Result<()> {
        match &mut self.values {
            Values::Timestamp(builder) => builder.append_value(micros),
            Values::Time(builder) if (0..=DAY).contains(&micros) => builder.append_value(micros),
            Values::Time(_) => return Err(beyond(&self.ty)),
            Values::Interval(builder) => builder.append_value(interval::new(0, 0, micros)?),
            _ => return Err(self.mismatch("a time")),
        }
        Ok(())
    }

    /// About how many bytes the values pushed since the last `finish` take.
    pub fn bytes(&self) -> usize {
        with_builder!(&self.values, builder => size_of_val(builder.values_slice()))
            + if let Values::List(lists) = &self.values { lists.elements.bytes() } else { 0 }
    }

    /// Takes the values pushed so far, and leaves the builder empty.
    pub fn finish(&mut self) -> ArrayRef {
        with_builder!(&mut self.values, builder => Arc::new(builder.finish()))
    }

    fn mismatch(&self, value: impl std::fmt::Display) -> Error {
        error!(DATATYPE_MISMATCH, "{value} cannot be held in a column of type {}", self.ty)
    }
}

/// The text that stands for a value of one of the types that are held as text.
fn stored_text<'a>(ty: &SqlType, text: &'a str, scratch: &'a mut Vec<u8>) -> Result<&'a str> {
    match ty {
        SqlType::Char(_) => Ok(text.trim_end_matches(' ')),
        SqlType::Json => json::check(text).map(|()| text),
        SqlType::Jsonb => {
            scratch.clear();
            json::write_normal_form(text, scratch)?;
            utf8(scratch)
        }
        _ => Ok(text),
    }
}

/// Whether the bytes hold a NUL. With no early exit the loop is vectorized, which beats a search of a short value.
fn has_nul(bytes: &[u8]) -> bool {
    bytes.iter().fold(false, |found, byte| found | (*byte == 0))
}

/// Fails if `more` bytes would overflow a builder's 32-bit offsets, on which Arrow's builders panic.
fn check_room(held: &[u8], more: usize) -> Result<()> {
    if held.len() + more > i32::MAX as usize {
        bail!(PROGRAM_LIMIT_EXCEEDED, "a column of a batch passed 2 GiB");
    }
    Ok(())
}

fn beyond(ty: &SqlType) -> Error {
    error!(DATETIME_FIELD_OVERFLOW, "{ty} out of range")
}

/// A builder of arrays. The methods that it shares with Arrow's builders have their names.
struct Lists {
    elements: Builder,
    /// How many elements each finished row has, and how many the open one has so far.
    lengths: Vec<usize>,
    open: usize,
    nulls: NullBufferBuilder,
}

impl Lists {
    fn new(element: &SqlType) -> Self {
        Self { elements: Builder::new(element), lengths: Vec::new(), open: 0, nulls: NullBufferBuilder::new(0) }
    }

    fn push_element<T>(&mut self, item: Option<T>, push: impl FnOnce(&mut Builder, T) -> Result<()>) -> Result<()> {
        match item {
            Some(item) => push(&mut self.elements, item)?,
            None => self.elements.push_null(),
        }
        self.open += 1;
        Ok(())
    }

    fn end_row(&mut self, valid: bool) {
        self.lengths.push(std::mem::take(&mut self.open));
        self.nulls.append(valid);
    }

    fn append_null(&mut self) {
        self.end_row(false);
    }

    fn values_slice(&self) -> &[usize] {
        &self.lengths
    }

    fn finish(&mut self) -> ListArray {
        let field = Arc::new(Field::new_list_field(self.elements.ty.arrow(), true));
        let offsets = OffsetBuffer::from_lengths(self.lengths.drain(..));
        self.open = 0;
        ListArray::new(field, offsets, self.elements.finish(), self.nulls.finish())
    }
}
