//! `numeric` in text and in binary.
//!
//! Arrow holds a decimal as an integer at its column's scale. PostgreSQL's binary form is a header
//! and then digits in base 10,000, lined up on the decimal point.

use datafusion::arrow::datatypes::{Decimal128Type, Decimal256Type, DecimalType, i256};

use super::binary::Reader;
use super::number::write_with_point;
use super::scan::{self, Scan, invalid};
use super::{Numeric, SqlType};
use crate::error;
use crate::error::{Error, Result};

const MAX_DIGITS: usize = Numeric::MAX_PRECISION as usize;
const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;

/// A parsed decimal, `digits * 10^exponent`, before it is scaled for a column.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    digits: i256,
    exponent: i64,
    /// How many digits stood after the point, trailing zeros included.
    written_scale: i64,
}

impl Decimal {
    pub fn new(unscaled: i256, scale: u8) -> Self {
        Self { digits: unscaled, exponent: -i64::from(scale), written_scale: scale.into() }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let mut scan = Scan(scan::trim(text));
        let negative = scan.negative();
        if ["nan", "inf", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(scan.0)) {
            return Err(not_finite());
        }
        let whole = scan.digits();
        let fraction = if scan.eat(b'.') { scan.digits() } else { "" };
        let exponent = match scan.0.strip_prefix(['e', 'E']) {
            Some(exponent) => exponent.parse::<i32>().ok().map(i64::from),
            None => scan.0.is_empty().then_some(0),
        };
        let exponent = exponent.filter(|_| whole.len() + fraction.len() > 0).ok_or_else(|| invalid("numeric", text))?;
        let written_scale = fraction.len() as i64 - exponent;
        let fraction = fraction.trim_end_matches('0');
        let mut digits = i256::ZERO;
        for chunk in whole.as_bytes().chunks(18).chain(fraction.as_bytes().chunks(18)) {
            digits = append(digits, chunk.iter().fold(0, |n, digit| n * 10 + i64::from(digit - b'0')), chunk.len())?;
        }
        let digits = if negative { digits.wrapping_neg() } else { digits };
        Ok(Self { digits, exponent: exponent - fraction.len() as i64, written_scale })
    }

    pub fn read(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        let (count, weight) = (u16::from_be_bytes(reader.array()?), i16::from_be_bytes(reader.array()?));
        let (sign, scale) = (u16::from_be_bytes(reader.array()?), u16::from_be_bytes(reader.array()?));
        if sign != POSITIVE && sign != NEGATIVE {
            return Err(not_finite());
        }
        let (mut digits, mut exponent) = (i256::ZERO, (i64::from(weight) + 1) * 4);
        for left in (0..count).rev() {
            let (mut group, mut width) = (u16::from_be_bytes(reader.array()?), 4);
            if group > 9999 {
                return Err(error!(INVALID_BINARY_REPRESENTATION, "invalid digit in external \"numeric\" value"));
            }
            // The zeros that fill the last group must not count against the precision.
            while left == 0 && width > 0 && group % 10 == 0 {
                (group, width) = (group / 10, width - 1);
            }
            digits = append(digits, group.into(), width)?;
            exponent -= width as i64;
        }
        reader.end()?;
        let digits = if sign == NEGATIVE { digits.wrapping_neg() } else { digits };
        Ok(Self { digits, exponent, written_scale: scale.into() })
    }

    /// The value as an integer at the type's scale, if it has room for every digit.
    pub fn unscaled(self, ty: Numeric) -> Option<i256> {
        if self.digits == i256::ZERO {
            return Some(i256::ZERO);
        }
        let shift = self.exponent + i64::from(ty.scale);
        let factor = power_of_ten(usize::try_from(shift.unsigned_abs()).ok()?)?;
        let limit = power_of_ten(usize::try_from(i64::from(ty.precision) - shift).ok()?.min(MAX_DIGITS))?;
        if self.digits.checked_abs()? >= limit {
            None
        } else if shift >= 0 {
            Some(self.digits.wrapping_mul(factor))
        } else {
            (self.digits.wrapping_rem(factor) == i256::ZERO).then(|| self.digits.wrapping_div(factor))
        }
    }

    /// The narrowest type that prints the value as it was written. Trailing zeros are dropped if there is no room for
    /// them.
    pub fn own_type(self) -> Result<Numeric> {
        let length = Unscaled::new(self.digits, 0).digits().len() as i64;
        let (whole, needed) = match self.digits {
            i256::ZERO => (0, 0),
            _ => ((length + self.exponent).max(0), (-self.exponent).max(0)),
        };
        let scale = self.written_scale.min(MAX_DIGITS as i64 - whole).max(needed);
        match whole + scale {
            precision if precision <= MAX_DIGITS as i64 => Ok(Numeric::computed(precision.max(1) as u8, scale as u8)),
            _ => Err(too_long()),
        }
    }

    pub fn does_not_fit(self, ty: &SqlType) -> Error {
        let value = bigdecimal::BigDecimal::new(
            bigdecimal::num_bigint::BigInt::from_signed_bytes_le(&self.digits.to_le_bytes()),
            -self.exponent,
        );
        let error = error!(NUMERIC_VALUE_OUT_OF_RANGE, "value {value} does not fit type {ty} exactly");
        let SqlType::Numeric(numeric) = ty else { return error };
        let (whole, scale) = (numeric.whole_digits(), numeric.scale);
        error.detail(format!("The type holds {whole} digits before the decimal point and {scale} after it.")).hint(HINT)
    }
}

/// A decimal whose digits fit a machine word, as nearly all do, which spares it 256-bit arithmetic.
/// Its readers give what [`Decimal::unscaled`] would, or None to leave the value to [`Decimal`].
pub struct Short {
    negative: bool,
    digits: u64,
    exponent: i32,
}

impl Short {
    pub fn parse(text: &str, ty: Numeric) -> Option<i128> {
        let (negative, text) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
        let (mut digits, mut point) = (0_u64, None);
        for (at, byte) in text.bytes().enumerate() {
            match byte {
                b'0'..=b'9' if at < 19 => digits = digits * 10 + u64::from(byte - b'0'),
                b'.' if at > 0 && point.is_none() => point = Some(at),
                _ => return None,
            }
        }
        let last = text.len().checked_sub(1)?;
        Self { negative, digits, exponent: point.unwrap_or(last) as i32 - last as i32 }.unscaled(ty)
    }

    pub fn read(bytes: &[u8], ty: Numeric) -> Option<i128> {
        let ([count, weight, sign, _scale, groups @ ..], []) = bytes.as_chunks::<2>() else { return None };
        let (count, sign) = (u16::from_be_bytes(*count), u16::from_be_bytes(*sign));
        if count > 4 || groups.len() != usize::from(count) || sign != POSITIVE && sign != NEGATIVE {
            return None;
        }
        let mut groups = groups.iter().map(|group| u64::from(u16::from_be_bytes(*group)));
        let digits = groups.try_fold(0, |digits, group| (group <= 9999).then_some(digits * 10_000 + group))?;
        let exponent = (i32::from(i16::from_be_bytes(*weight)) + 1 - i32::from(count)) * 4;
        Self { negative: sign == NEGATIVE, digits, exponent }.unscaled(ty)
    }

    fn unscaled(self, ty: Numeric) -> Option<i128> {
        let nines = |digits: usize| Decimal128Type::MAX_FOR_EACH_PRECISION.get(digits).copied();
        let shift = self.exponent + i32::from(ty.scale);
        let factor = u64::try_from(nines(shift.unsigned_abs() as usize)? + 1).ok()?;
        let size = match shift {
            0.. => u128::from(self.digits) * u128::from(factor),
            _ => self.digits.is_multiple_of(factor).then_some(self.digits / factor)?.into(),
        };
        let size = i128::try_from(size).ok().filter(|size| Some(*size) <= nines(ty.precision.into()))?;
        Some(if self.negative { -size } else { size })
    }
}

fn power_of_ten(exponent: usize) -> Option<i256> {
    Decimal256Type::MAX_FOR_EACH_PRECISION.get(exponent).map(|nines| nines.wrapping_add(i256::ONE))
}

/// Puts `width` more digits after `digits`.
fn append(digits: i256, more: i64, width: usize) -> Result<i256> {
    match (power_of_ten(MAX_DIGITS - width), power_of_ten(width)) {
        (Some(limit), Some(factor)) if digits < limit => Ok(digits.wrapping_mul(factor).wrapping_add(more.into())),
        _ => Err(too_long()),
    }
}

const HINT: &str = "Round the value or cast it to double precision or text, where its table is read: FROM (SELECT amount::text FROM t) AS t.";

fn too_long() -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "numeric value has more than {MAX_DIGITS} digits").hint(HINT)
}

fn not_finite() -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "numeric cannot hold NaN or an infinity").hint(
        "Cast the value to double precision or text where its table is read: FROM (SELECT amount::text FROM t) AS t.",
    )
}

/// The decimal digits of a value that is being encoded.
pub struct Unscaled {
    negative: bool,
    /// The digits stand at `start..end`, with zeros before them.
    buffer: [u8; 80],
    start: usize,
    end: usize,
    scale: usize,
}

impl Unscaled {
    pub fn new(value: i256, scale: u8) -> Self {
        const HALF: usize = 38;
        let mut this =
            Self { negative: value.is_negative(), buffer: [b'0'; 80], start: 0, end: 80, scale: scale.into() };
        match value.to_i128() {
            Some(narrow) => this.put(narrow, this.end),
            None => {
                let half = i256::from_i128(10i128.pow(HALF as u32));
                this.put(value.wrapping_rem(half).as_i128(), this.end);
                this.put(value.wrapping_div(half).as_i128(), this.end - HALF);
            }
        }
        this
    }

    fn put(&mut self, number: i128, end: usize) {
        let mut buffer = itoa::Buffer::new();
        let digits = match u64::try_from(number.unsigned_abs()) {
            Ok(small) => buffer.format(small),
            Err(_) => buffer.format(number.unsigned_abs()),
        };
        self.start = end - digits.len();
        self.buffer[self.start..end].copy_from_slice(digits.as_bytes());
    }

    pub fn without_trailing_zeros(mut self) -> Self {
        while self.scale > 0 && self.buffer[self.end - 1] == b'0' {
            (self.end, self.scale) = (self.end - 1, self.scale - 1);
        }
        self.start = self.start.min(self.end);
        self
    }

    fn digits(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn write_text(&self, out: &mut Vec<u8>) {
        out.extend(self.negative.then_some(b'-'));
        write_with_point(self.digits(), self.scale, out);
    }

    pub fn write_binary(&self, out: &mut Vec<u8>) {
        // Least significant group first. `padding` zeros complete the last group after the point.
        let mut groups = [0u16; 22];
        let padding = self.scale.next_multiple_of(4) - self.scale;
        for (digit, place) in self.digits().iter().rev().zip(padding..) {
            groups[place / 4] += u16::from(digit - b'0') * [1, 10, 100, 1000][place % 4];
        }
        let end = groups.iter().rposition(|group| *group != 0).map_or(0, |highest| highest + 1);
        let start = groups.iter().position(|group| *group != 0).unwrap_or(0);
        let weight = if end == 0 { 0 } else { end as i16 - 1 - self.scale.div_ceil(4) as i16 };
        let sign = if self.negative { NEGATIVE } else { POSITIVE };
        let header = [(end - start) as u16, weight as u16, sign, self.scale as u16];
        for word in header.iter().chain(groups[start..end].iter().rev()) {
            out.extend(word.to_be_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_short_way_agrees_with_the_long_one() {
        let (mut random, mut taken) = (StdRng::seed_from_u64(3), 0);
        for _ in 0..20_000 {
            let precision = random.random_range(1..=38);
            let ty = Numeric::computed(precision, random.random_range(0..=precision));
            let digits = i128::from(random.random::<i64>() >> random.random_range(0..64));
            let digits = i256::from_i128(digits * 10_i128.pow(random.random_range(0..6)));
            let value = Unscaled::new(digits, random.random_range(0..12));
            let (mut text, mut binary) = (Vec::new(), Vec::new());
            value.write_text(&mut text);
            value.write_binary(&mut binary);
            let text = String::from_utf8(text).unwrap();
            let long = Decimal::parse(&text).unwrap().unscaled(ty);
            for short in [Short::parse(&text, ty), Short::read(&binary, ty)].into_iter().flatten() {
                assert_eq!(Some(i256::from_i128(short)), long, "{text} as {ty:?}");
                taken += 1;
            }
        }
        assert!(taken > 5000, "{taken}");
        for text in ["", "-", ".", "1.2.3", "1e2", "--1", "NaN"] {
            assert_eq!(Short::parse(text, Numeric::computed(9, 2)), None, "{text}");
        }
    }
}
