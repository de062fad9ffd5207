//! Roots, powers and logarithms of numerics.
//!
//! Each is computed with spare digits and then rounded to the places that PostgreSQL chooses from an
//! estimate of the result's size.

use std::f64::consts::LOG10_E;

use bigdecimal::{BigDecimal, One, RoundingMode, Signed, ToPrimitive, Zero};

use super::convert::double;
use super::decimal::{self, Num, from_digits, magnitude, round};
use super::float::{check_power, loggable, negative_root};
use super::numeric::{leading_group, product, quotient, quotient_scale, quotient_type, scale_for};
use crate::error::Result;
use crate::functions::Typed;
use crate::functions::rows::{Bool, Maybe};
use crate::functions::table::Table;
use crate::types::{Numeric, SqlType};

/// Extra working digits, which cover what the series and the repeated squaring lose.
const SPARE_DIGITS: i64 = 24;

pub fn define(table: &mut Table) {
    functions! { table;
        try "sqrt"(x: Num) -> Num where usual_type = sqrt(&x, scale_for(2 * leading_group(&x).0 + 1, &[&x]))?;
        try "exp"(x: Num) -> Num where usual_type = exp(&x, scale_for((double(&x) * LOG10_E) as i64, &[&x]))?;
        try "ln"(x: Num) -> Num where usual_type = ln(&x, scale_for(ln_magnitude(&x), &[&x]))?;
        try "log"(x: Num) -> Num where usual_type = log(&10.into(), &x)?;
        try "log"(base: Num, x: Num) -> Num where usual_type = log(&base, &x)?;
        try "power"(base: Num, exponent: Num) -> Num where usual_type = power(&base, &exponent)?;
        try "exact variance"(count: Num, sum: Num, squares: Num, sample: Bool, root: Bool) -> Maybe<Num>
            where variance_type = variance(&count, &sum, &squares, sample, root)?;
    }
}

fn usual_type(_: &[Typed]) -> SqlType {
    SqlType::Numeric(decimal::QUOTIENT)
}

/// The type of a variance, which is no larger than the sum of squares over the count.
fn variance_type(args: &[Typed]) -> SqlType {
    match args {
        [count, _, squares, ..] => quotient_type(&[squares.clone(), count.clone()]),
        _ => usual_type(args),
    }
}

fn sqrt(x: &BigDecimal, scale: i64) -> Result<BigDecimal> {
    if x.is_negative() {
        return Err(negative_root());
    }
    let (digits, own) = x.as_bigint_and_scale();
    if let Some(small) = digits.to_u128().and_then(|digits| digits.checked_mul(decimal::ten_to(2 * (scale + 1) - own)?))
    {
        return Ok(from_digits(((small.isqrt() + 5) / 10).cast_signed(), scale));
    }
    let (digits, _) = x.with_scale(2 * (scale + 1)).into_bigint_and_exponent();
    Ok(round(&BigDecimal::new(digits.sqrt(), scale + 1), scale))
}

/// Computes `e^x`: halves `x` until its series is short, and squares the sum back up.
fn exp(x: &BigDecimal, scale: i64) -> Result<BigDecimal> {
    let digits = double(x) * LOG10_E;
    if digits.abs() > Numeric::MAX_PRECISION.into() {
        return Err(decimal::overflow());
    }
    let working = scale + digits.abs() as i64 + SPARE_DIGITS;
    let halvings = (double(x).abs() * 128.0).max(1.0).log2().ceil() as u32;
    let small = quotient(x, &(1u64 << halvings).into(), working, RoundingMode::Down)?;
    let (mut sum, mut term) = (BigDecimal::one(), BigDecimal::one());
    for n in 1i64.. {
        term = quotient(&product(&term, &small), &n.into(), working, RoundingMode::Down)?;
        if term.is_zero() {
            break;
        }
        sum += &term;
    }
    Ok(round(&(0..halvings).fold(sum, |value, _| product(&value, &value).with_scale(working)), scale))
}

/// Computes `ln x`: takes roots until `x` is near 1, where `ln x = 2 (z + z^3/3 + ...)` with `z = (x - 1) / (x + 1)`.
fn ln(x: &BigDecimal, scale: i64) -> Result<BigDecimal> {
    let roots = (loggable(double(x))?.ln().abs() * 16.0).max(1.0).log2().ceil() as u32;
    let working = scale + SPARE_DIGITS + (-magnitude(x)).max(0);
    let near_one = (0..roots).try_fold(x.clone(), |value, _| sqrt(&value, working))?;
    let z = quotient(&(&near_one - BigDecimal::one()), &(&near_one + BigDecimal::one()), working, RoundingMode::Down)?;
    let (square, mut power, mut sum) = (product(&z, &z).with_scale(working), z, BigDecimal::zero());
    for n in (1i64..).step_by(2) {
        if power.is_zero() {
            break;
        }
        sum += quotient(&power, &n.into(), working, RoundingMode::Down)?;
        power = product(&power, &square).with_scale(working);
    }
    Ok(round(&product(&sum, &(2u64 << roots).into()), scale))
}

fn ln_magnitude(x: &BigDecimal) -> i64 {
    let from_one = x - BigDecimal::one();
    match double(x) {
        _ if from_one.is_zero() || !x.is_positive() => 0,
        0.9..=1.1 => magnitude(&from_one),
        estimate => estimate.ln().abs().log10() as i64,
    }
}

fn log(base: &BigDecimal, x: &BigDecimal) -> Result<BigDecimal> {
    let scale = scale_for(ln_magnitude(x) - ln_magnitude(base), &[base, x]);
    let working = scale + SPARE_DIGITS + 2 * ln_magnitude(base).abs();
    let divisor = ln(base, working)?;
    quotient(&ln(x, working)?, &divisor, scale, RoundingMode::HalfUp)
}

fn power(base: &BigDecimal, exponent: &BigDecimal) -> Result<BigDecimal> {
    check_power(double(base), double(exponent), exponent.is_integer())?;
    let whole = exponent.is_integer().then(|| exponent.to_i32()).flatten();
    if base.is_zero() {
        return Ok(BigDecimal::from(u8::from(exponent.is_zero())).with_scale(scale_for(0, &[])));
    }
    let digits = double(base).abs().log10() * double(exponent);
    if digits > Numeric::MAX_PRECISION.into() {
        return Err(decimal::overflow());
    }
    let scale = if whole.is_some() { scale_for(0, &[base]) } else { scale_for(digits as i64, &[base, exponent]) };
    match whole {
        Some(_) if digits < -(scale as f64) - 1.0 => Ok(BigDecimal::zero().with_scale(scale)),
        Some(small @ -64..=64) => {
            let exact = (0..small.abs()).fold(BigDecimal::one(), |value, _| product(&value, base));
            if small < 0 {
                quotient(&BigDecimal::one(), &exact, scale, RoundingMode::HalfUp)
            } else {
                Ok(round(&exact, scale))
            }
        }
        _ => {
            let working = scale + digits.max(0.0) as i64 + magnitude(exponent).max(0) + SPARE_DIGITS;
            let size = exp(&product(&ln(&base.abs(), working)?, exponent), scale)?;
            Ok(if base.is_negative() && !exponent.half().is_integer() { -size } else { size })
        }
    }
}

/// Finishes the variance, or with `root` the standard deviation, of exact numbers.
fn variance(
    count: &BigDecimal,
    sum: &BigDecimal,
    squares: &BigDecimal,
    sample: bool,
    root: bool,
) -> Result<Option<BigDecimal>> {
    let Some(count) = count.to_i128().filter(|count| *count > sample.into()) else { return Ok(None) };
    let spread = small_spread(count, sum, squares).unwrap_or_else(|| {
        let square = product(sum, sum);
        let scale = square.fractional_digit_count().max(squares.fractional_digit_count());
        (product(&count.into(), squares) - &square).with_scale(scale)
    });
    if !spread.is_positive() {
        return Ok(Some(BigDecimal::zero()));
    }
    let divisor = from_digits(count * (count - i128::from(sample)), 0);
    let scale = quotient_scale(&spread, &divisor);
    let variance = quotient(&spread, &divisor, scale, RoundingMode::HalfUp)?;
    Ok(Some(if root { sqrt(&variance, scale)? } else { variance }))
}

/// `count * squares - sum * sum`, if 128 bits are enough to work it out.
fn small_spread(count: i128, sum: &BigDecimal, squares: &BigDecimal) -> Option<BigDecimal> {
    let ((sum, own), (squares, scale)) = (sum.as_bigint_and_scale(), squares.as_bigint_and_scale());
    let spread = count.checked_mul(squares.to_i128()?)?.checked_sub(sum.to_i128()?.checked_pow(2)?)?;
    (scale == 2 * own).then(|| from_digits(spread, scale))
}
