//! How numerics are held: one precision and scale for each expression, worked out before any row.
//!
//! Sums and products have PostgreSQL's scale and room for every possible result, up to 76 digits.
//! Where the scale is not known beforehand the result is [`Numeric::BARE`], and one that does not fit
//! is an error. Only a quotient, and what is computed from one, may be rounded to fit.

use std::sync::{Arc, LazyLock};

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, Signed, ToPrimitive, Zero};
use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array, Decimal256Array};
use datafusion::arrow::datatypes::{Decimal128Type, Decimal256Type, i256};

use crate::error;
use crate::error::{Error, Result};
use crate::functions::builtin::{Arg, Call};
use crate::functions::rows::{Input, Marker, Output, Reader, Rows, first, reader};
use crate::functions::table::Param;
use crate::types::{Numeric, NumericForm, SqlType, Zone};

/// The usual layout of quotients, averages, roots and logarithms.
pub const QUOTIENT: Numeric = Numeric { precision: Numeric::MAX_PRECISION, scale: 38, form: NumericForm::Bare };
/// PostgreSQL gives such results at least this many significant digits.
pub const SIGNIFICANT_DIGITS: i64 = 16;
/// The largest scale used in a computation, which bounds the work that one value can ask for.
pub const MAX_WORKING_SCALE: i64 = 1000;

/// The digits of an exact number type.
pub fn layout_of(ty: &SqlType) -> Option<Numeric> {
    match ty {
        SqlType::Int2 => Some(Numeric::computed(5, 0)),
        SqlType::Int4 => Some(Numeric::computed(10, 0)),
        SqlType::Int8 => Some(Numeric::computed(19, 0)),
        SqlType::Numeric(layout) => Some(*layout),
        _ => None,
    }
}

pub fn undeclared(layout: Numeric) -> Numeric {
    if layout.form == NumericForm::Declared { Numeric::computed(layout.precision, layout.scale) } else { layout }
}

/// The layout of a result with these digits, as far as they fit.
pub fn sized(whole: u8, scale: u8) -> Numeric {
    const MIN_WHOLE_DIGITS: u8 = 12;
    if scale.saturating_add(whole.min(MIN_WHOLE_DIGITS)) > Numeric::MAX_PRECISION {
        return Numeric::BARE;
    }
    Numeric::computed(whole.saturating_add(scale).clamp(1, Numeric::MAX_PRECISION), scale)
}

/// Whether values of this layout may be rounded to fit. Its scale tells it from a bare numeric.
pub fn is_quotient(layout: Numeric) -> bool {
    layout.form == NumericForm::Bare && layout != Numeric::BARE
}

/// The layout of a quotient with up to these digits: [`QUOTIENT`], with its point moved if one side
/// needs more room and the other has some to spare.
pub fn quotient_layout(whole: u8, scale: u8) -> Numeric {
    let spare = Numeric::MAX_PRECISION.saturating_sub(whole);
    let scale = match QUOTIENT.scale {
        usual if spare >= usual => scale.clamp(usual, spare),
        usual => scale.clamp(spare, usual),
    };
    Numeric { scale: scale + u8::from(scale == Numeric::BARE.scale), ..QUOTIENT }
}

/// The layout of a result that would have these digits if both operands had a known scale.
pub fn combined(a: Numeric, b: Numeric, whole: u8, scale: u8) -> Numeric {
    if let Some(scale) = [a, b].into_iter().filter(|layout| is_quotient(*layout)).map(|layout| layout.scale).max() {
        quotient_layout(whole, scale)
    } else if a == Numeric::BARE || b == Numeric::BARE {
        Numeric::BARE
    } else {
        sized(whole, scale)
    }
}

pub fn holding_both(a: Numeric, b: Numeric) -> Numeric {
    combined(a, b, a.whole_digits().max(b.whole_digits()), a.scale.max(b.scale))
}

pub fn overflow() -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format")
        .hint("A numeric holds 76 digits. Round the operands, or cast them to double precision.")
}

pub fn not_finite() -> Error {
    error!(FEATURE_NOT_SUPPORTED, "a numeric cannot be NaN or infinite").hint("Use double precision.")
}

pub fn too_big(layout: Numeric) -> Error {
    let Numeric { precision, scale, form: NumericForm::Declared } = layout else { return overflow() };
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow").detail(format!(
        "A field with precision {precision}, scale {scale} must round to an absolute value less than 10^{}.",
        layout.whole_digits()
    ))
}

pub fn power_of_ten(exponent: u8) -> i256 {
    static POWERS: LazyLock<[i256; 256]> =
        LazyLock::new(|| std::array::from_fn(|n| i256::from_i128(10).wrapping_pow(n as u32)));
    POWERS[usize::from(exponent)]
}

/// `None` unless it is whole and fits.
pub fn ten_to(exponent: i64) -> Option<u128> {
    u8::try_from(exponent).ok().filter(|exponent| *exponent <= 38).map(|exponent| power_of_ten(exponent).to_parts().0)
}

/// `digits / 10^scale`. The library converts 64 bits faster than 128.
pub fn from_digits(digits: i128, scale: i64) -> BigDecimal {
    BigDecimal::new(i64::try_from(digits).map_or_else(|_| digits.into(), BigInt::from), scale)
}

/// The power of ten of the first digit, for a value that is not zero.
pub fn magnitude(value: &BigDecimal) -> i64 {
    let (digits, scale) = value.as_bigint_and_scale();
    let small = digits.to_i128().and_then(|digits| digits.unsigned_abs().checked_ilog10());
    small.map_or_else(|| value.digits() as i64 - 1, i64::from) - scale
}

/// A quotient with `scale` places and half rounded away from zero, if 128 bits are enough to work it out.
pub fn small_rounded_quotient(a: &BigDecimal, b: &BigDecimal, scale: i64) -> Option<BigDecimal> {
    let ((dividend, own), (divisor, other)) = (a.as_bigint_and_scale(), b.as_bigint_and_scale());
    let shifted = |digits: &BigInt, zeros: i64| digits.to_i128()?.checked_mul(ten_to(zeros.max(0))? as i128);
    let shift = scale + other - own;
    let (dividend, divisor) = (shifted(&dividend, shift)?, shifted(&divisor, -shift)?);
    let size = i128::try_from(rounded_quotient(dividend.unsigned_abs(), divisor.unsigned_abs())?).ok()?;
    Some(from_digits(size * dividend.signum() * divisor.signum(), scale))
}

/// Half is rounded up.
pub fn rounded_quotient(dividend: u128, divisor: u128) -> Option<u128> {
    dividend.checked_add(divisor / 2)?.checked_div(divisor)
}

/// Rounds to `scale` places. Half goes away from zero, as in PostgreSQL.
pub fn round(value: &BigDecimal, scale: i64) -> BigDecimal {
    if scale >= value.fractional_digit_count() {
        return value.with_scale(scale);
    }
    // The library's own rounding goes through the decimal digits, which takes several times as long.
    let (digits, _) = value.with_scale(scale + 1).into_bigint_and_exponent();
    BigDecimal::new((digits.signum() * 5 + digits) / 10, scale)
}

/// The value without trailing zeros after the point.
pub fn trimmed(value: &BigDecimal) -> BigDecimal {
    let normal = value.normalized();
    normal.with_scale(normal.fractional_digit_count().max(0))
}

/// What a cast makes of a value: a fixed scale rounds it, and a bare numeric must hold it whole.
pub fn rounded_for(value: BigDecimal, layout: Numeric) -> BigDecimal {
    if layout.form == NumericForm::Bare { value } else { round(&value, layout.scale.into()) }
}

fn unscaled(value: &BigDecimal, layout: Numeric) -> Result<i256> {
    let (digits, scale) = value.as_bigint_and_scale();
    if let (Some(digits), Ok(zeros)) = (digits.to_i128(), u8::try_from(i64::from(layout.scale) - scale))
        && digits.unsigned_abs().checked_ilog10().unwrap_or(0) + u32::from(zeros) < layout.precision.into()
    {
        return Ok(i256::from_i128(digits).wrapping_mul(power_of_ten(zeros)));
    }
    let held = round(value, layout.scale.into());
    let may_round = is_quotient(layout) && held.digits() as i64 >= SIGNIFICANT_DIGITS;
    if held.digits() > layout.precision.into() {
        return Err(too_big(layout));
    }
    if !may_round && value.fractional_digit_count() > layout.scale.into() && held != *value {
        let error =
            error!(NUMERIC_VALUE_OUT_OF_RANGE, "a numeric result needs more than {} decimal places", layout.scale);
        return Err(error.hint("Round the operands, or cast them to double precision."));
    }
    let (digits, _) = held.into_bigint_and_exponent();
    let mut bytes = [if digits.is_negative() { 0xff } else { 0 }; 32];
    bytes.iter_mut().zip(digits.to_signed_bytes_le()).for_each(|(slot, byte)| *slot = byte);
    Ok(i256::from_le_bytes(bytes))
}

/// The marker for a numeric that is read as its unscaled digits, at the scale of its layout.
pub struct Unscaled;

impl Marker for Unscaled {
    fn param() -> Param {
        Param::Is(SqlType::NUMERIC)
    }
}

impl Input for Unscaled {
    type Value<'a> = i256;

    fn open<'a>(args: &[Arg<'a>], _: Zone) -> Result<Reader<'a, i256>> {
        if first(args)?.array.as_primitive_opt::<Decimal256Type>().is_some() {
            return reader(args, |array| array.as_primitive_opt::<Decimal256Type>(), |array, index| array.value(index));
        }
        reader(
            args,
            |array| array.as_primitive_opt::<Decimal128Type>(),
            |array, index| i256::from_i128(array.value(index)),
        )
    }
}

impl Output<i256> for Unscaled {
    fn collect(call: Call, rows: Rows<i256>) -> Result<ArrayRef> {
        let layout = layout_of(call.returns).unwrap_or(Numeric::BARE);
        let bound = power_of_ten(layout.precision);
        let values = (0..call.rows).map(|row| match rows(row)? {
            Some(value) if value >= bound || value <= -bound => Err(too_big(layout)),
            value => Ok(value),
        });
        let data_type = call.returns.arrow();
        Ok(if layout.precision <= 38 {
            let values = values.map(|value| Ok(value?.map(i256::as_i128)));
            Arc::new(values.collect::<Result<Decimal128Array>>()?.with_data_type(data_type))
        } else {
            Arc::new(values.collect::<Result<Decimal256Array>>()?.with_data_type(data_type))
        })
    }
}

/// The marker for a numeric that is read as a `BigDecimal`, with the scale that it is printed at.
pub struct Num;

impl Marker for Num {
    fn param() -> Param {
        Param::Is(SqlType::NUMERIC)
    }
}

impl Input for Num {
    type Value<'a> = BigDecimal;

    fn open<'a>(args: &[Arg<'a>], zone: Zone) -> Result<Reader<'a, BigDecimal>> {
        let layout = layout_of(first(args)?.ty).unwrap_or(Numeric::BARE);
        let read = Unscaled::open(args, zone)?;
        Ok(Box::new(move |row| {
            Ok(read(row)?.map(|digits| {
                let (digits, scale) = if layout.form == NumericForm::Bare {
                    without_zeros(digits, layout.scale)
                } else {
                    (digits, layout.scale)
                };
                match digits.to_i128() {
                    Some(digits) => from_digits(digits, scale.into()),
                    None => BigDecimal::new(BigInt::from_signed_bytes_le(&digits.to_le_bytes()), scale.into()),
                }
            }))
        }))
    }
}

/// As [`trimmed`], for unscaled digits.
fn without_zeros(digits: i256, scale: u8) -> (i256, u8) {
    /// For each power of five, its inverse modulo 2^256, and the greatest number that it can multiply.
    static FIVES: LazyLock<[(i256, i256); Numeric::MAX_PRECISION as usize + 1]> = LazyLock::new(|| {
        let fifth = i256::from_parts(u128::MAX / 5 * 4 + 1, (u128::MAX / 5 * 4).cast_signed());
        std::array::from_fn(|n| (fifth.wrapping_pow(n as u32), i256::MAX / i256::from_i128(5).wrapping_pow(n as u32)))
    });
    // A multiple of a power of ten is one of that power of two. The rest, times the inverse, is the quotient if that is whole.
    let shortened = |zeros: u8| {
        let (inverse, greatest) = FIVES[usize::from(zeros)];
        let quotient = (digits.wrapping_abs() >> zeros).wrapping_mul(inverse);
        let signed = if digits.is_negative() { quotient.wrapping_neg() } else { quotient };
        (i256::ZERO..=greatest).contains(&quotient).then_some((signed, scale - zeros))
    };
    let twos = digits.to_parts().0.trailing_zeros() as u8;
    (1..=twos.min(scale)).rev().find_map(shortened).unwrap_or((digits, scale))
}

impl Output<BigDecimal> for Num {
    fn collect(call: Call, rows: Rows<BigDecimal>) -> Result<ArrayRef> {
        let own = if call.folding { rows(0)?.as_ref().and_then(own_layout) } else { None };
        let layout = own.or(layout_of(call.returns)).unwrap_or(Numeric::BARE);
        let call = Call { returns: &SqlType::Numeric(layout), ..call };
        Unscaled::collect(call, &mut |row| rows(row)?.map(|value| unscaled(&value, layout)).transpose())
    }
}

fn own_layout(value: &BigDecimal) -> Option<Numeric> {
    let scale = u8::try_from(value.fractional_digit_count().max(0)).ok()?;
    let whole = if value.is_zero() { 0 } else { u8::try_from((magnitude(value) + 1).max(0)).ok()? };
    let precision = whole.checked_add(scale).filter(|digits| *digits <= Numeric::MAX_PRECISION)?;
    Some(Numeric::computed(precision.max(1), scale))
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_ways_for_small_numbers_agree_with_the_general_ones() {
        let mut random = StdRng::seed_from_u64(1);
        let mut number = || {
            BigDecimal::new(
                (random.random::<i128>() >> random.random_range(0..128)).into(),
                random.random_range(-3..25),
            )
        };
        for scale in (0..30).cycle().take(5_000) {
            let (a, b) = (number(), number());
            if let Some(quotient) = small_rounded_quotient(&a, &b, scale) {
                let (divisor, divisor_scale) = b.as_bigint_and_exponent();
                let (dividend, _) = a.with_scale(scale + 1 + divisor_scale).into_bigint_and_exponent();
                assert_eq!(quotient, round(&BigDecimal::new(dividend / divisor, scale + 1), scale), "{a} / {b}");
            }
            assert_eq!(magnitude(&a), a.digits() as i64 - a.fractional_digit_count() - 1);
            let Ok(digits) = unscaled(&a, QUOTIENT) else { continue };
            let (digits, scale) = without_zeros(digits, QUOTIENT.scale);
            let expected = trimmed(&a).into_bigint_and_exponent();
            assert_eq!((digits.to_string(), i64::from(scale)), (expected.0.to_string(), expected.1), "{a}");
        }
    }
}
