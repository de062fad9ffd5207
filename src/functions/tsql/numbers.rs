//! Numbers to and from text, in SQL Server's forms.

use bigdecimal::{BigDecimal, RoundingMode, Signed};
use datafusion::arrow::array::ArrayRef;

use super::Tsql;
use super::kind::{FLOAT, Kind};
use crate::error::{Error, Result};
use crate::functions::Typed;
use crate::functions::builtin::Call;
use crate::functions::number::decimal::{self, Num};
use crate::functions::rows::{Bool, Float8, Int4, Int8, Text};
use crate::types::{Declared, Numeric, SqlType};
use crate::{bail, error};

const CURRENCIES: [char; 8] = ['$', '€', '£', '¥', '¢', '¤', '₩', '₹'];
/// Longer text is no number that any type holds.
const MAX_LENGTH: usize = 400;

impl Tsql {
    /// Reads text as a number of this type, or of a wider one of its kind.
    pub(super) fn read_number(&self, text: Typed, to: &Declared) -> Typed {
        match Kind::of(&to.ty, to.facets) {
            Kind::Real | Kind::Float => self.kernel("read float", vec![text], &FLOAT, |call| {
                each_row!(call, (text: Text) -> Float8 = read_float(text)?)
            }),
            Kind::SmallMoney | Kind::Money => self.kernel("read money", vec![text], to, |call| {
                each_row!(call, (text: Text) -> Num = rounded(read_money(text)?, call.returns))
            }),
            Kind::Decimal => self.kernel("read decimal", vec![text], to, |call| {
                each_row!(call, (text: Text) -> Num = rounded(read_decimal(text.trim_matches(' '), text)?, call.returns))
            }),
            _ => self.kernel("read integer", vec![text], &SqlType::Int8.into(), |call| {
                each_row!(call, (text: Text) -> Int8 = read_integer(text)?)
            }),
        }
    }
}

fn invalid(text: &str, ty: &str) -> Error {
    error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type {ty}: \"{text}\"")
}

/// Whether the text starts with a minus, and what follows any sign.
fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text).trim_start_matches(' '))
}

fn rounded(value: BigDecimal, ty: &SqlType) -> BigDecimal {
    decimal::rounded_for(value, decimal::layout_of(ty).unwrap_or(Numeric::BARE))
}

/// A blank, or a sign alone, is 0.
fn read_integer(text: &str) -> Result<i64> {
    let (is_negative, digits) = split_sign(text.trim_matches(' '));
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(invalid(text, "integer"));
    }
    let number = format!("{}0{digits}", if is_negative { "-" } else { "" }).parse();
    number.map_err(|_| error!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range for an integer"))
}

pub fn read_bit(text: &str) -> Result<bool> {
    let word = text.trim_matches(' ');
    match split_sign(word).1 {
        _ if word.eq_ignore_ascii_case("true") => Ok(true),
        _ if word.eq_ignore_ascii_case("false") => Ok(false),
        digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => Ok(digits.bytes().any(|byte| byte != b'0')),
        _ => Err(invalid(text, "bit")),
    }
}

/// Digits with at most one point, and no exponent.
fn read_decimal(number: &str, text: &str) -> Result<BigDecimal> {
    let (is_negative, digits) = split_sign(number);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let is_plain = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
        && (1..MAX_LENGTH).contains(&(whole.len() + fraction.len()));
    let value = format!("0{whole}.{fraction}0").parse::<BigDecimal>().ok().filter(|_| is_plain);
    value.map(|value| if is_negative { -value } else { value }).ok_or_else(|| invalid(text, "numeric"))
}

/// A currency's sign and commas are passed over, and without any digit it is 0.
fn read_money(text: &str) -> Result<BigDecimal> {
    let bare = text.replacen(CURRENCIES, "", 1).replace(',', "");
    let bare = bare.trim_matches(' ');
    if matches!(split_sign(bare).1, "" | ".") { Ok(0.into()) } else { read_decimal(bare, text) }
}

fn read_float(text: &str) -> Result<f64> {
    let number = text.trim_matches(' ').replace(['d', 'D'], "e");
    match number.parse::<f64>() {
        _ if number.is_empty() => Ok(0.0),
        _ if !number.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)) => {
            Err(invalid(text, "float"))
        }
        Ok(number) if number.is_finite() => Ok(number),
        Ok(_) => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "\"{text}\" is out of range for type float"),
        Err(_) => Err(invalid(text, "float")),
    }
}

/// `ISNUMERIC`: whether some type of number takes the text.
pub fn is_numeric(text: &str) -> bool {
    !text.trim_matches(' ').is_empty() && (read_money(text).is_ok() || read_float(text).is_ok())
}

pub fn within_tinyint(number: i16) -> Result<i16> {
    u8::try_from(number).map(i16::from).map_err(|_| error!(NUMERIC_VALUE_OUT_OF_RANGE, "tinyint out of range"))
}

/// An amount is a count of ten-thousandths in 64 bits, or for a `smallmoney` in 32.
pub fn within_money(amount: BigDecimal, ty: &SqlType) -> Result<BigDecimal> {
    let (units, _) = amount.with_scale(4).into_bigint_and_scale();
    let is_small = decimal::layout_of(ty).is_some_and(|layout| layout.precision < 19);
    match i64::try_from(units) {
        Ok(units) if !is_small || i32::try_from(units).is_ok() => Ok(amount),
        _ => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "money out of range"),
    }
}

/// Rounds a float's exact value, so that 1.005, which is a little less, becomes 1.00.
pub fn decimal_of_float(call: Call) -> Result<ArrayRef> {
    each_row!(call, (number: Float8) -> Num = {
        rounded(BigDecimal::try_from(number).map_err(|_| decimal::not_finite())?, call.returns)
    })
}

/// The text of a number that must not be cut, and that may be a star if it is too long.
pub fn fit(call: Call) -> Result<ArrayRef> {
    each_row!(call, (text: Text, width: Int4, has_star: Bool) -> Text = match text.len() <= width as usize {
        true => text,
        false if has_star => "*",
        false => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "{text} does not fit in {width} characters"),
    })
}

/// Style 0 has two places, 1 also has commas, and the others have four places.
pub fn write_money(call: Call) -> Result<ArrayRef> {
    each_row!(call, (amount: Num, style: Int4) -> Text = {
        let amount = amount.with_scale_round(if style < 2 { 2 } else { 4 }, RoundingMode::HalfUp);
        let mut text = amount.abs().to_plain_string();
        let point = text.find('.').unwrap_or(text.len());
        for at in (1..point).rev().filter(|at| style == 1 && (point - at) % 3 == 0) {
            text.insert(at, ',');
        }
        if amount.is_negative() { format!("-{text}") } else { text }
    })
}

/// Style 0 has up to six digits, and 1, 2 and 3 have 8, 16 and 17 with an exponent.
pub fn write_float(call: Call) -> Result<ArrayRef> {
    each_row!(call, (number: Float8, style: Int4) -> Text = {
        let places = match style {
            0 => 5,
            1 => 7,
            2 | 126 => 15,
            3 => 16,
            _ => bail!(FEATURE_NOT_SUPPORTED, "CONVERT of a float does not take the style {style}"),
        };
        let scientific = format!("{number:.places$e}");
        let (digits, exponent) = scientific.split_once('e').ok_or_else(decimal::not_finite)?;
        let trimmed = |text: &str| if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text.into() };
        match exponent.parse::<i32>().unwrap_or(0) {
            exponent @ -4..6 if style == 0 => trimmed(&format!("{number:.*}", (5 - exponent) as usize)),
            exponent => format!("{}e{exponent:+04}", if style == 0 { trimmed(digits) } else { digits.into() }),
        }
    })
}
