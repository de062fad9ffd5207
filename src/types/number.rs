//! Booleans, integers and floats as text.

use std::fmt::LowerExp;
use std::num::IntErrorKind;
use std::str::FromStr;

use super::SqlType;
use super::calendar::write_padded;
use super::scan::{self, Scan, invalid};
use crate::error;
use crate::error::{Error, Result};

/// Reads any prefix of `true`, `false`, `yes` or `no`, and `on`, `off`, `1` and `0`.
pub fn parse_bool(text: &str) -> Result<bool> {
    let word = scan::trim(text);
    let starts = |(name, least): (&str, usize)| {
        word.len() >= least && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    if [("true", 1), ("yes", 1), ("on", 2), ("1", 1)].into_iter().any(starts) {
        Ok(true)
    } else if [("false", 1), ("no", 1), ("off", 2), ("0", 1)].into_iter().any(starts) {
        Ok(false)
    } else {
        Err(invalid(SqlType::Bool, text))
    }
}

pub fn parse_int<T: TryFrom<i64>>(text: &str, ty: &SqlType) -> Result<T> {
    match scan::trim(text).parse::<i64>() {
        Ok(wide) => T::try_from(wide).map_err(|_| out_of_range(text, ty)),
        Err(why) if matches!(why.kind(), IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => {
            Err(out_of_range(text, ty))
        }
        Err(_) => Err(invalid(ty, text)),
    }
}

/// A negative one stands for its 32 bits.
pub fn parse_oid(text: &str, ty: &SqlType) -> Result<u32> {
    parse_int(text, ty).map(i32::cast_unsigned).or_else(|_| parse_int(text, ty))
}

pub fn out_of_range(value: impl std::fmt::Display, ty: &SqlType) -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{value}\" is out of range for type {ty}")
}

pub fn write_int(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend(itoa::Buffer::new().format(value).as_bytes());
}

/// `f32` or `f64`.
pub trait Float: ryu::Float + Into<f64> + FromStr + LowerExp + PartialEq {
    const MANTISSA_BITS: u32;
    /// From this power of ten on, the exponent is written.
    const PLAIN_DIGITS: i32;
}

impl Float for f32 {
    const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS;
    const PLAIN_DIGITS: i32 = f32::DIGITS as i32;
}

impl Float for f64 {
    const MANTISSA_BITS: u32 = f64::MANTISSA_DIGITS;
    const PLAIN_DIGITS: i32 = f64::DIGITS as i32;
}

pub fn parse_float<F: Float>(text: &str, ty: &SqlType) -> Result<f64> {
    let value: f64 = scan::trim(text).parse::<F>().map_err(|_| invalid(ty, text))?.into();
    // Rust saturates to zero or infinity where PostgreSQL refuses.
    let mut mantissa = text.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    if (value == 0.0 || value.is_infinite()) && mantissa.any(|byte| matches!(byte, b'1'..=b'9')) {
        return Err(error!(NUMERIC_VALUE_OUT_OF_RANGE, "\"{text}\" is out of range for type {ty}"));
    }
    Ok(value)
}

/// Writes the fewest digits that read back as the same value.
pub fn write_float<F: Float>(value: F, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if wide.is_nan() {
        return out.extend(b"NaN");
    }
    out.extend(wide.is_sign_negative().then_some(b'-'));
    if wide.is_infinite() {
        return out.extend(b"Infinity");
    }
    let Digits { significand, exponent } = Digits::shortest(value);
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(significand).as_bytes();
    let magnitude = exponent + digits.len() as i32 - 1;
    if (-4..F::PLAIN_DIGITS).contains(&magnitude) {
        write_with_point(digits, exponent.min(0).unsigned_abs() as usize, out);
        out.extend(std::iter::repeat_n(b'0', exponent.max(0) as usize));
    } else {
        write_with_point(digits, digits.len() - 1, out);
        out.extend(if magnitude < 0 { b"e-" } else { b"e+" });
        write_padded::<2>(magnitude.unsigned_abs().into(), out);
    }
}

/// Writes digits of which the last `scale` are after the decimal point.
pub fn write_with_point(digits: &[u8], scale: usize, out: &mut Vec<u8>) {
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.extend(std::iter::repeat_n(b'0', scale - fraction.len()));
        out.extend(fraction);
    }
}

/// The magnitude `significand * 10^exponent`, without trailing zeros.
#[derive(Clone, Copy)]
struct Digits {
    significand: u64,
    exponent: i32,
}

impl Digits {
    /// The shortest digits that PostgreSQL would print. It never prints a decimal that lies exactly halfway between two
    /// floats, though that would read back correctly: `1e23` comes out as `9.999999999999999e+22`.
    fn shortest<F: Float>(value: F) -> Self {
        let shortest = Self::read(ryu::Buffer::new().format_finite(value));
        if !shortest.is_halfway::<F>() {
            return shortest;
        }
        let longer = (0..17).map(|precision| format!("{value:.precision$e}"));
        let mut exact = longer.filter(|text| text.parse().ok() == Some(value)).map(|text| Self::read(&text));
        exact.find(|digits| !digits.is_halfway::<F>()).unwrap_or(shortest)
    }

    fn read(text: &str) -> Self {
        let mut scan = Scan(text);
        scan.negative();
        let whole = scan.digits();
        scan.eat(b'.');
        let fraction = scan.digits();
        scan.eat(b'e');
        let mut exponent = scan.0.parse().unwrap_or(0) - fraction.len() as i32;
        let mut significand =
            whole.bytes().chain(fraction.bytes()).fold(0, |n, digit| n * 10 + u64::from(digit - b'0'));
        if significand == 0 {
            return Self { significand, exponent: 0 };
        }
        while significand % 10 == 0 {
            (significand, exponent) = (significand / 10, exponent + 1);
        }
        Self { significand, exponent }
    }

    /// Whether the number is halfway between two floats, which it is if it needs exactly one bit more than they have.
    fn is_halfway<F: Float>(self) -> bool {
        let odd = self.significand.checked_shr(self.significand.trailing_zeros());
        let fives = u32::try_from(self.exponent).ok().and_then(|exponent| 5u64.checked_pow(exponent));
        let bits = odd.zip(fives).and_then(|(odd, fives)| odd.checked_mul(fives));
        bits.is_some_and(|bits| bits >> F::MANTISSA_BITS == 1)
    }
}
