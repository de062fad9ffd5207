//! A key's value in its storage form, as a `SELECT` would give it. The log has no signs, labels or character sets, so those
//! come from the catalog.

use super::rows::{Cursor, DATETIME, DECIMAL, Field, Stored, TIMESTAMP, decimal_bytes};
use crate::source::datum::Datum;
use crate::types::calendar::{Civil, DAY, HOUR, MINUTE, SECOND};

/// A column as `information_schema` has it.
#[derive(Clone)]
pub struct Declared {
    pub position: usize,
    pub base: String,
    /// The type in full.
    pub native: String,
    pub charset: String,
}

impl Declared {
    pub fn is_integer(&self) -> bool {
        matches!(&*self.base, "tinyint" | "smallint" | "mediumint" | "int" | "bigint")
    }

    /// Returns `None` for a value that is not told, or whose form is not known. `padded` holds one that has lost its zeros.
    pub fn value<'a>(&self, field: Field<'a>, padded: &'a mut Vec<u8>) -> Option<Datum<'a>> {
        let (Stored { ty, metadata }, bytes) = match field {
            Field::Absent => return None,
            Field::Null => return Some(Datum::Null),
            Field::Value(stored, bytes) => (stored, bytes),
        };
        let number = || Cursor(bytes).number(bytes.len());
        Some(match (&*self.base, ty) {
            (_, 1..=3 | 8 | 9) if self.is_integer() && self.native.contains("unsigned") => {
                let number = number()?;
                number.try_into().map_or_else(|_| Datum::Text(number.to_string().into()), Datum::Int)
            }
            (_, 1..=3 | 8 | 9) if self.is_integer() => {
                let spare = 64 - 8 * bytes.len();
                Datum::Int(number()?.cast_signed() << spare >> spare)
            }
            ("year", 13) => Datum::Int(if bytes == [0] { 0 } else { 1900 + number()?.cast_signed() }),
            ("date", 10 | 14) => {
                let packed = number()?;
                Datum::Date(days(packed >> 9, packed >> 5 & 15, packed & 31)? as i32)
            }
            ("datetime", DATETIME) => {
                let packed = big_endian(&bytes[..5]) & ((1 << 39) - 1);
                let (months, part) = (packed >> 22, |shift: u32, mask: u64| (packed >> shift & mask).cast_signed());
                let time = part(12, 31) * HOUR + part(6, 63) * MINUTE + part(0, 63) * SECOND + micros(&bytes[5..]);
                Datum::Timestamp(days(months / 13, months % 13, packed >> 17 & 31)? * DAY + time)
            }
            ("timestamp", TIMESTAMP) => {
                Datum::Instant(big_endian(&bytes[..4]).cast_signed() * SECOND + micros(&bytes[4..]))
            }
            ("decimal", DECIMAL) => Datum::Text(decimal(bytes, metadata.map(usize::from))?.into()),
            ("enum", 247 | 254) if !self.native.contains('\\') && !self.native.contains("''") => {
                let labels = self.native.strip_prefix("enum('")?.strip_suffix("')")?;
                Datum::Text([""].into_iter().chain(labels.split("','")).nth(number()? as usize)?.to_owned().into())
            }
            ("binary" | "uuid", 254) => {
                padded.extend(bytes);
                padded.resize(metadata[1].into(), 0);
                if self.base == "uuid" { Datum::Uuid(padded[..].try_into().ok()?) } else { Datum::Bytes(padded) }
            }
            ("varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob", 15 | 252) => Datum::Bytes(bytes),
            ("char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext", 15 | 252 | 254) => {
                match &*self.charset {
                    "utf8" | "utf8mb3" | "utf8mb4" => Datum::Bytes(bytes),
                    "latin1" => Datum::Text(encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0),
                    "ucs2" | "utf16" | "utf16le" | "utf32" | "swe7" => return None,
                    _ => Datum::Bytes(Some(bytes).filter(|bytes| bytes.is_ascii())?),
                }
            }
            _ => return None,
        })
    }
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn days(year: u64, month: u64, day: u64) -> Option<i64> {
    Civil { year: year as _, month: month as _, day: day as _ }.to_days()
}

/// Each byte of a fraction stands for two digits.
fn micros(fraction: &[u8]) -> i64 {
    big_endian(fraction).cast_signed() * 100_i64.pow(3_u32.saturating_sub(fraction.len() as u32))
}

/// The digits are in groups of nine, counted from the point. The first bit is the sign, and a negative number is inverted.
fn decimal(bytes: &[u8], [precision, scale]: [usize; 2]) -> Option<String> {
    let is_negative = bytes.first()? & 0x80 == 0;
    let mut plain: Vec<u8> = bytes.iter().map(|byte| if is_negative { !byte } else { *byte }).collect();
    plain[0] ^= 0x80;
    let mut groups = Cursor(&plain);
    let mut read = |digits: usize| {
        let number = big_endian(groups.take(decimal_bytes(digits))?);
        Some(if digits == 0 { String::new() } else { format!("{number:0digits$}") })
    };
    let whole = precision.checked_sub(scale)?;
    let before: String = [whole % 9].into_iter().chain(vec![9; whole / 9]).map(&mut read).collect::<Option<_>>()?;
    let after: String = vec![9; scale / 9].into_iter().chain([scale % 9]).map(read).collect::<Option<_>>()?;
    Some(format!("{}0{before}.{after}0", if is_negative { "-" } else { "" }))
}
