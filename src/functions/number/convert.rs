//! Casts between numbers that round or may overflow.

use bigdecimal::{BigDecimal, ToPrimitive, Zero};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::{DataType, i256};

use super::decimal::{self, Num, Unscaled, power_of_ten};
use super::float::in_range;
use super::integer::narrow;
use super::out_of_range;
use crate::error::Result;
use crate::functions::builtin::{Arg, Call};
use crate::functions::rows::{Float4, Float8, Input, Int2, Int4, Int8, Output, Rows};
use crate::types::{Numeric, NumericForm, SqlType};

pub fn convert(call: Call) -> Result<ArrayRef> {
    let [from] = call.operands()?;
    let Some(layout) = decimal::layout_of(from.ty) else { return from_float(call, from) };
    let ty = SqlType::Numeric(layout);
    let array = compute::cast(from.array, &ty.arrow())?;
    from_exact(Call { args: &[Arg { array: &array, ty: &ty, ..from }], ..call }, layout)
}

fn from_exact(call: Call, from: Numeric) -> Result<ArrayRef> {
    let read = Unscaled::open(call.args, call.zone)?;
    match call.returns {
        SqlType::Float8 => each_row!(call, (digits: Unscaled) -> Float8 = to_double(digits, from.scale)),
        SqlType::Numeric(to) if to.scale >= from.scale => {
            let factor = power_of_ten(to.scale - from.scale);
            let rescaled = |digits: i256| digits.checked_mul(factor).ok_or_else(|| decimal::too_big(*to));
            each_row!(call, (digits: Unscaled) -> Unscaled = rescaled(digits)?)
        }
        SqlType::Numeric(to) if to.form != NumericForm::Bare => {
            let unit = power_of_ten(from.scale - to.scale);
            each_row!(call, (digits: Unscaled) -> Unscaled = rounded_quotient(digits, unit))
        }
        to if to.is_integer() => {
            let unit = power_of_ten(from.scale);
            to_integers(call, &mut |row| {
                Ok(read(row)?.map(|digits| rounded_quotient(digits, unit).to_i128().unwrap_or(i128::MAX)))
            })
        }
        _ => from_decimals(call, &mut Num::open(call.args, call.zone)?),
    }
}

fn from_float(call: Call, from: Arg) -> Result<ArrayRef> {
    let doubles = compute::cast(from.array, &DataType::Float64)?;
    let call = Call { args: &[Arg { array: &doubles, ..from }], ..call };
    let read = Float8::open(call.args, call.zone)?;
    match call.returns {
        SqlType::Float4 => each_row!(call, (x: Float8) -> Float4 = in_range((x as f32).into(), &[x])? as f32),
        SqlType::Numeric(_) => {
            // PostgreSQL keeps the digits that every value of the float type has.
            let places = if *from.ty == SqlType::Float4 { 5 } else { 14 };
            let digits = |x: f64| format!("{x:.places$e}").parse().map_err(|_| decimal::not_finite());
            from_decimals(call, &mut |row| Ok(read(row)?.map(digits).transpose()?.as_ref().map(decimal::trimmed)))
        }
        to => to_integers(call, &mut |row| match read(row)? {
            Some(x) if x.is_nan() => Err(out_of_range(to)),
            x => Ok(x.map(|x| x.round_ties_even() as i128)),
        }),
    }
}

/// Exact values as the call's number type.
pub fn from_decimals(call: Call, rows: Rows<BigDecimal>) -> Result<ArrayRef> {
    let ranged = |value: &BigDecimal, result: f64| if value.is_zero() { Ok(0.0) } else { in_range(result, &[]) };
    match call.returns {
        SqlType::Numeric(to) => {
            Num::collect(call, &mut |row| Ok(rows(row)?.map(|value| decimal::rounded_for(value, *to))))
        }
        SqlType::Float4 => Float4::collect(call, &mut |row| {
            let single =
                |value: BigDecimal| ranged(&value, value.to_string().parse::<f32>().unwrap_or(f32::NAN).into());
            Ok(rows(row)?.map(single).transpose()?.map(|x| x as f32))
        }),
        SqlType::Float8 => {
            Float8::collect(call, &mut |row| rows(row)?.map(|value| ranged(&value, double(&value))).transpose())
        }
        _ => to_integers(call, &mut |row| {
            Ok(rows(row)?.map(|value| decimal::round(&value, 0).to_i128().unwrap_or(i128::MAX)))
        }),
    }
}

fn to_integers(call: Call, rows: Rows<i128>) -> Result<ArrayRef> {
    let to = call.returns;
    match to {
        SqlType::Int2 => Int2::collect(call, &mut |row| rows(row)?.map(|value| narrow(value, to)).transpose()),
        SqlType::Int4 => Int4::collect(call, &mut |row| rows(row)?.map(|value| narrow(value, to)).transpose()),
        _ => Int8::collect(call, &mut |row| rows(row)?.map(|value| narrow(value, to)).transpose()),
    }
}

/// `digits / unit`, with a half going away from zero.
fn rounded_quotient(digits: i256, unit: i256) -> i256 {
    if unit == i256::ONE {
        return digits;
    }
    (digits + (unit >> 1) * digits.signum()) / unit
}

/// The nearest double. Parsing rounds once, where arithmetic on the digits would round twice.
pub fn double(value: &BigDecimal) -> f64 {
    value.to_string().parse().unwrap_or(f64::NAN)
}

fn to_double(digits: i256, scale: u8) -> f64 {
    // One division is exact enough when a double holds both of its operands exactly.
    match digits.to_i128() {
        Some(small) if small.unsigned_abs() < 1 << 53 && scale <= 22 => small as f64 / 10u128.pow(scale.into()) as f64,
        _ => format!("{digits}e-{scale}").parse().unwrap_or(f64::NAN),
    }
}
