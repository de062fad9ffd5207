//! Values as the bytes that SQL Server holds them in, and the functions of those: `HASHBYTES` and the checksums.

use aws_lc_rs::digest;
use datafusion::arrow::array::ArrayRef;
use md5::{Digest, Md5};

use super::Tsql;
use super::kind::{INT, Kind, fraction_digits};
use crate::error::Result;
use crate::functions::builtin::Call;
use crate::functions::rows::{Bool, Bytea, Int2, Int4, Int8, Many, Maybe, Text, Uuid};
use crate::functions::table::Table;
use crate::functions::{Coercion, Typed};
use crate::types::{COLLATION_KEY, Declared, SqlType, Subtype};
use crate::{bail, error};

/// The bytes of a `uniqueidentifier` in the order that SQL Server compares them.
const UUID_ORDER: [usize; 16] = [10, 11, 12, 13, 14, 15, 8, 9, 7, 6, 5, 4, 3, 2, 1, 0];

pub fn define(table: &mut Table) {
    functions! { table;
        fn "uuid order"(id: Uuid) -> Bytea = UUID_ORDER.map(|at| id.as_bytes()[at]);
        fn "uuid of order"(key: Bytea) -> Uuid = {
            let mut bytes = [0; 16];
            UUID_ORDER.iter().zip(key).for_each(|(at, byte)| bytes[*at] = *byte);
            uuid::Uuid::from_bytes(bytes)
        };
        fn "encoded"(text: Text, is_unicode: Bool) -> Bytea = encoded(text, is_unicode);
        try "hash"(algorithm: Text, bytes: Bytea) -> Maybe<Bytea> = hash(algorithm, bytes)?;
        fn "rolled characters"(text: Text) -> Int4 = rolled(text.encode_utf16().map(i32::from));
        fn "crc"(bytes: Bytea) -> Int4 = crc32fast::hash(bytes).cast_signed();
        fn "rolled"(sums: Many<Int4>) -> Int4 = rolled(sums.into_iter().map(|sum| sum.unwrap_or(i32::MAX)));
    }
}

impl Tsql {
    pub(super) fn to_bytes(&self, value: Typed, to: &Declared, allowed: Coercion, style: Option<i32>) -> Result<Typed> {
        let (from, plain) = (value.kind(), Declared::from(SqlType::Bytea));
        let bytes = match (from, style.unwrap_or(0)) {
            (Kind::Binary, _) => value,
            (Kind::Text, 0) => self.bytes_of_text(value)?,
            (Kind::Text, style @ (1 | 2)) => self.kernel("read hex", vec![value, Typed::int(style)], &plain, read_hex),
            (Kind::Uuid, _) => self.kernel(
                "bytes of uuid",
                vec![value],
                &plain,
                |call| each_row!(call, (id: Uuid) -> Bytea = id.to_bytes_le()),
            ),
            (_, 0) => {
                let size = Typed::int(size_of_type(&value).unwrap_or(8));
                let number = self.cast(value, &SqlType::Int8.into(), Coercion::Explicit)?;
                self.kernel("bytes of integer", vec![number, size], &plain, |call| {
                    each_row!(call, (number: Int8, size: Int4) -> Bytea = number.to_be_bytes()[8 - size as usize..].to_vec())
                })
            }
            (_, style) => bail!(FEATURE_NOT_SUPPORTED, "CONVERT to bytes does not take the style {style}"),
        };
        let Some(Subtype::Binary(length) | Subtype::VarBinary(length)) = to.facets.subtype else {
            return Ok(bytes.with(to.facets));
        };
        let flags = [to.facets.is(Subtype::Binary(length)), from.is_number(), allowed == Coercion::Explicit];
        let options = flags.map(|flag| Typed::literal(flag, SqlType::Bool));
        Ok(self.kernel("fit bytes", [vec![bytes, Typed::int(length.cast_signed())], options.into()].concat(), to, fit))
    }

    fn bytes_of_text(&self, text: Typed) -> Result<Typed> {
        let is_unicode = Typed::literal(text.facets.is(Subtype::Unicode), SqlType::Bool);
        self.pg.call("encoded", vec![self.as_text(text)?, is_unicode])
    }

    pub(super) fn text_of_bytes(&self, bytes: Typed, is_unicode: bool, style: Option<i32>) -> Result<Typed> {
        let args = vec![bytes, Typed::literal(is_unicode, SqlType::Bool), Typed::int(style.unwrap_or(0))];
        Ok(self.kernel("text of bytes", args, &SqlType::Text.into(), |call| {
            each_row!(call, (bytes: Bytea, is_unicode: Bool, style: Int4) -> Text = match style {
                0 => {
                    let encoding = if is_unicode { encoding_rs::UTF_16LE } else { encoding_rs::WINDOWS_1252 };
                    encoding.decode_without_bom_handling(bytes).0.replace('\0', "\u{fffd}")
                }
                1 => format!("0x{}", hex::encode_upper(bytes)),
                2 => hex::encode_upper(bytes),
                _ => bail!(FEATURE_NOT_SUPPORTED, "CONVERT of bytes does not take the style {style}"),
            })
        }))
    }

    pub(super) fn data_length(&self, value: Typed) -> Result<Typed> {
        let bytes = match (value.kind(), size_of_type(&value)) {
            (Kind::Text, _) => self.bytes_of_text(value)?,
            (Kind::Binary, _) => value,
            (_, Some(size)) => {
                return Ok(self.null_if(Typed::new(value.expr.is_null(), SqlType::Bool), Typed::int(size)));
            }
            _ => bail!(FEATURE_NOT_SUPPORTED, "DATALENGTH of type {} is not supported", value.ty),
        };
        self.pg.call("length", vec![bytes])
    }

    pub(super) fn hash_bytes(&self, algorithm: Typed, value: Typed) -> Result<Typed> {
        if value.kind() > Kind::Text {
            bail!(DATATYPE_MISMATCH, "HASHBYTES takes text or bytes, and not type {}", value.ty);
        }
        let bytes = self.cast(value, &SqlType::Bytea.into(), Coercion::Explicit)?;
        self.pg.call("hash", vec![self.as_text(algorithm)?, bytes])
    }

    /// `CHECKSUM`, or without `follows_collation`, `BINARY_CHECKSUM`.
    pub(super) fn checksum(&self, args: Vec<Typed>, follows_collation: bool) -> Result<Typed> {
        let of_text =
            |text| self.pg.call("crc", vec![self.pg.call("encoded", vec![text, Typed::literal(true, SqlType::Bool)])?]);
        let sum = |value: Typed| match value.kind() {
            Kind::Bit | Kind::TinyInt | Kind::SmallInt | Kind::Int => self.cast(value, &INT, Coercion::Implicit),
            Kind::Text if follows_collation => {
                of_text(self.keyed(COLLATION_KEY, value.clone(), Self::collation_of(&[&value])?)?)
            }
            Kind::Text => self.pg.call("rolled characters", vec![self.pg.call("rtrim", vec![self.as_text(value)?])?]),
            Kind::Binary => self.pg.call("crc", vec![value]),
            _ => of_text(self.pg.cast(value, &SqlType::Text, Coercion::Explicit)?),
        };
        self.pg.call("rolled", args.into_iter().map(sum).collect::<Result<_>>()?)
    }
}

/// The bytes that a value of a fixed size takes.
fn size_of_type(value: &Typed) -> Option<i32> {
    let time = [3, 3, 3, 4, 4, 5, 5, 5][usize::from(fraction_digits(value.facets))];
    Some(match value.kind() {
        Kind::Bit | Kind::TinyInt => 1,
        Kind::SmallInt => 2,
        Kind::Date => 3,
        Kind::Int | Kind::SmallMoney | Kind::Real | Kind::SmallDateTime => 4,
        Kind::BigInt | Kind::Money | Kind::Float | Kind::DateTime => 8,
        Kind::Uuid => 16,
        Kind::Decimal => {
            5 + 4 * [9, 19, 28].into_iter().filter(|most| value.digits().is_none_or(|it| it.precision > *most)).count()
                as i32
        }
        Kind::Time => time,
        Kind::DateTime2 => time + 3,
        Kind::Instant | Kind::Offset => time + 5,
        Kind::Binary | Kind::Text | Kind::Other => return None,
    })
}

/// UTF-16, or code page 1252. A text that the code page cannot hold is UTF-8, so that different texts stay different.
fn encoded(text: &str, is_unicode: bool) -> Vec<u8> {
    match encoding_rs::WINDOWS_1252.encode(if is_unicode { "" } else { text }) {
        _ if is_unicode => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        (bytes, _, false) => bytes.into_owned(),
        _ => text.into(),
    }
}

fn hash(algorithm: &str, bytes: &[u8]) -> Result<Option<Vec<u8>>> {
    let by = |algorithm| Some(digest::digest(algorithm, bytes).as_ref().to_vec());
    Ok(match algorithm.to_uppercase().as_str() {
        "MD5" => Some(Md5::digest(bytes).to_vec()),
        "SHA" | "SHA1" => by(&digest::SHA1_FOR_LEGACY_USE_ONLY),
        "SHA2_256" => by(&digest::SHA256),
        "SHA2_512" => by(&digest::SHA512),
        old @ ("MD2" | "MD4") => bail!(FEATURE_NOT_SUPPORTED, "HASHBYTES with {old} is not supported"),
        _ => None,
    })
}

fn rolled(numbers: impl Iterator<Item = i32>) -> i32 {
    numbers.fold(0, |sum, number| sum.rotate_left(4) ^ number)
}

fn read_hex(call: Call) -> Result<ArrayRef> {
    each_row!(call, (text: Text, style: Int4) -> Bytea = {
        let digits = if style == 1 { text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) } else { Some(text) };
        let bytes = digits.and_then(|digits| hex::decode(digits.trim_end_matches(' ')).ok());
        bytes.ok_or_else(|| error!(INVALID_TEXT_REPRESENTATION, "\"{text}\" is not bytes in hexadecimal of style {style}"))?
    })
}

/// A number is padded and cut on the left, and all else on the right.
fn fit(call: Call) -> Result<ArrayRef> {
    each_row!(call, (bytes: Bytea, length: Int4, pads: Bool, is_number: Bool, cuts: Bool) -> Bytea = {
        let length = length as usize;
        let padding = vec![0; if pads { length.saturating_sub(bytes.len()) } else { 0 }];
        match bytes.len().saturating_sub(length) {
            excess if is_number => [&padding, &bytes[excess..]].concat(),
            1.. if !cuts => bail!(STRING_DATA_RIGHT_TRUNCATION, "value too long for type varbinary({length})"),
            excess => [&bytes[..bytes.len() - excess], &padding].concat(),
        }
    })
}

/// Reads the last bytes as an integer of the result's size.
pub fn integer_of(call: Call) -> Result<ArrayRef> {
    let read = |bytes: &[u8]| bytes.iter().fold(0_i64, |number, byte| number << 8 | i64::from(*byte));
    match call.returns {
        SqlType::Int2 => each_row!(call, (bytes: Bytea) -> Int2 = read(bytes) as i16),
        SqlType::Int4 => each_row!(call, (bytes: Bytea) -> Int4 = read(bytes) as i32),
        _ => each_row!(call, (bytes: Bytea) -> Int8 = read(bytes)),
    }
}

pub fn uuid_of(call: Call) -> Result<ArrayRef> {
    each_row!(call, (given: Bytea) -> Uuid = {
        uuid::Uuid::from_bytes_le(std::array::from_fn(|at| given.get(at).copied().unwrap_or(0)))
    })
}
