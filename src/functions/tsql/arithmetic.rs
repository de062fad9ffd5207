//! T-SQL's operators and functions of numbers, with SQL Server's result types.

use bigdecimal::{BigDecimal, RoundingMode, Zero};
use datafusion::arrow::array::ArrayRef;

use super::Tsql;
use super::kind::{FLOAT, INT, Kind, MAX_DIGITS, MONEY, decimal, width};
use crate::error::Result;
use crate::functions::builtin::{Call, exactly};
use crate::functions::compare::Comparison;
use crate::functions::conditional::choice;
use crate::functions::number::decimal::{Num, layout_of, not_finite, round};
use crate::functions::resolve::Miss;
use crate::functions::rows::{Float8, Int4};
use crate::functions::{Coercion, Context, Typed};
use crate::types::{Declared, Numeric, SqlType};
use crate::{bail, error};

/// The least scale that a product or a quotient is cut down to.
const LEAST_SCALE: u8 = 6;

impl Context {
    /// A number as it is typed. In T-SQL, one with an exponent is a float, and one past an `int` is a `decimal`.
    pub fn number_literal(&self, digits: &str) -> Result<Typed> {
        let Some(tsql) = self.tsql() else { return self.number(digits) };
        if digits.contains(['e', 'E']) {
            return tsql.cast(Typed::text(digits.trim_end_matches(['e', 'E'])), &FLOAT, Coercion::Explicit);
        }
        if digits.parse::<i32>().is_ok() {
            return Ok(Typed { is_spelt_out: true, ..self.number(digits)? });
        }
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let count = whole.trim_start_matches(['-', '0']).len() + fraction.len();
        if count > usize::from(MAX_DIGITS) {
            bail!(NUMERIC_VALUE_OUT_OF_RANGE, "the number {digits} has more than {MAX_DIGITS} digits");
        }
        tsql.cast(Typed::text(digits), &decimal(count.max(1) as u8, fraction.len() as u8), Coercion::Explicit)
    }
}

impl Tsql {
    pub fn operator(&self, symbol: &str, left: Typed, right: Typed) -> Result<Typed> {
        if Comparison::from_symbol(symbol).is_some() {
            return self.compare(symbol, left, right);
        }
        let kinds = [&left, &right].map(|value| Some(value.kind()).filter(|_| !value.is_open()));
        let lead = kinds[0].max(kinds[1]).unwrap_or(Kind::Int);
        match (symbol, lead) {
            ("+" | "||", Kind::Text) => self.concatenate(left, right),
            ("+", Kind::Binary) => self.pg.operator("||", left, right),
            ("+" | "-", Kind::SmallDateTime | Kind::DateTime) => self.add_times(symbol, left, right),
            // A `timestamp` without facets may stand for a `datetime`.
            ("+" | "-", Kind::DateTime2) if left.facets.is_none() && right.kind().is_number() => {
                let day = crate::types::Value::from_text(&SqlType::Interval, "1 day", self.pg.zone)?;
                self.pg.operator(symbol, left, self.pg.operator("*", day.into(), right)?)
            }
            ("+" | "-" | "*" | "/" | "%", _) if lead.is_time() => {
                Err(Miss::None.operator(Some(&left.ty), symbol, &right.ty).hint("Use DATEADD or DATEDIFF."))
            }
            ("+" | "-" | "*" | "/" | "%", _) if lead.is_number() => self.arithmetic(symbol, left, right),
            ("&" | "|" | "^", _) if lead.is_number() => self.bitwise(symbol, left, right),
            _ => self.pg.operator(symbol, left, right),
        }
    }

    pub fn prefix(&self, symbol: &str, operand: Typed) -> Result<Typed> {
        let own = operand.declaration();
        match (symbol, operand.kind()) {
            ("+", _) => Ok(operand),
            ("~", Kind::Bit) => Ok(Typed::new(!operand.expr, SqlType::Bool)),
            ("~", Kind::TinyInt) => {
                self.lazily(self.pg.operator("-", Typed::int(255), operand)?, &own, Coercion::Explicit)
            }
            ("-", Kind::SmallMoney | Kind::Money | Kind::Decimal) if operand.digits().is_some() => {
                self.lazily(self.pg.prefix(symbol, operand)?, &own, Coercion::Explicit)
            }
            (_, Kind::Text) if operand.is_open() => {
                self.pg.prefix(symbol, self.cast(operand, &INT, Coercion::Implicit)?)
            }
            _ => self.pg.prefix(symbol, operand),
        }
    }

    fn concatenate(&self, left: Typed, right: Typed) -> Result<Typed> {
        let facets = Self::text_facets(&[&left, &right])?;
        let widths = [width(&left), width(&right)];
        let total = widths[0].zip(widths[1]).and_then(|(left, right)| left.checked_add(right));
        let joined = self.pg.operator("||", self.as_text(left)?, self.as_text(right)?)?;
        let ty = total.map_or(SqlType::Text, |_| SqlType::Varchar(total));
        self.capped(Typed { ty, facets, ..joined }, widths.into_iter(), 1)
    }

    /// Makes text, bytes, a `bit` or a bare NULL a number like the one beside it.
    fn number_beside(&self, value: Typed, other: &Typed) -> Result<Typed> {
        match value.kind() {
            Kind::Text | Kind::Binary if other.kind() > Kind::Bit => {
                self.cast(value, &other.declaration(), Coercion::Implicit)
            }
            Kind::Text | Kind::Binary => self.cast(value, &INT, Coercion::Implicit),
            Kind::Bit if other.kind() != Kind::Decimal => self.cast(value, &INT, Coercion::Implicit),
            Kind::Bit => self.cast(value, &decimal(1, 0), Coercion::Implicit),
            _ => Ok(value),
        }
    }

    fn arithmetic(&self, symbol: &str, left: Typed, right: Typed) -> Result<Typed> {
        let left = self.number_beside(left, &right)?.into_base();
        let right = self.number_beside(right, &left)?.into_base();
        let lead = if left.kind() >= right.kind() { &left } else { &right };
        let (kind, mut result) = (lead.kind(), lead.declaration());
        if kind.is_float() {
            let [left, right] = [left, right].map(|value| self.lazily(value, &result, Coercion::Explicit));
            return self.pg.operator(symbol, left?, right?);
        }
        if kind == Kind::Decimal {
            let Some((a, b)) = left.digits().zip(right.digits()) else { return self.pg.operator(symbol, left, right) };
            result = result_type(symbol, a, b);
        }
        let value = match symbol {
            "/" if !kind.is_integer() => self.quotient(left, right, &result)?,
            _ => self.lazily(self.pg.operator(symbol, left, right)?, &result, Coercion::Explicit)?,
        };
        Ok(self.within_range(value))
    }

    /// A quotient of exact numbers, which is cut off at the scale of its type.
    pub(super) fn quotient(&self, left: Typed, right: Typed, result: &Declared) -> Result<Typed> {
        let exact = |value| self.pg.cast(value, &SqlType::NUMERIC, Coercion::Explicit);
        Ok(self.kernel("cut quotient", vec![exact(left)?, exact(right)?], result, divide))
    }

    fn bitwise(&self, symbol: &str, left: Typed, right: Typed) -> Result<Typed> {
        let [left, right] = exactly(self.unify(symbol, vec![left, right])?)?;
        let own = left.declaration();
        let as_integer = |value: Typed| {
            if value.kind() == Kind::Bit { self.cast(value, &INT, Coercion::Implicit) } else { Ok(value) }
        };
        let bits = self.pg.operator(if symbol == "^" { "#" } else { symbol }, as_integer(left)?, as_integer(right)?)?;
        self.cast(bits, &own, Coercion::Implicit)
    }

    /// The argument of a function that gives its own type back. The smaller types become `int`, `money` and `float`.
    pub(super) fn promoted(&self, number: Typed) -> Result<Typed> {
        match number.kind() {
            Kind::TinyInt | Kind::SmallInt => self.cast(number, &INT, Coercion::Implicit),
            Kind::Text if number.is_open() => self.cast(number, &INT, Coercion::Implicit),
            Kind::SmallMoney => self.cast(number, &MONEY, Coercion::Implicit),
            Kind::Text | Kind::Bit | Kind::Real => self.float(number),
            _ => Ok(number.into_base()),
        }
    }

    pub(super) fn float(&self, number: Typed) -> Result<Typed> {
        self.cast(number, &FLOAT, Coercion::Implicit)
    }

    /// `ABS`, `SIGN`, `CEILING` and `FLOOR`.
    pub(super) fn same_type_call(&self, name: &str, number: Typed) -> Result<Typed> {
        let number = self.promoted(number)?;
        let is_whole = matches!(name, "ceiling" | "floor");
        let result = match (number.kind(), number.digits()) {
            (kind, _) if kind.is_integer() && is_whole => return Ok(number),
            (Kind::Decimal, Some(layout)) if is_whole => decimal(layout.precision, 0),
            (Kind::Decimal, None) => return self.pg.call(name, vec![number]),
            _ => number.declaration(),
        };
        self.lazily(self.pg.call(name, vec![number])?, &result, Coercion::Explicit)
    }

    /// `ROUND`, which keeps its argument's type, and takes a half away from zero.
    pub(super) fn round(&self, number: Typed, places: Typed, cuts: bool) -> Result<Typed> {
        let (number, places) = (self.promoted(number)?, self.cast(places, &INT, Coercion::Implicit)?);
        let (own, name) = (number.declaration(), if cuts { "trunc" } else { "round" });
        match number.kind() {
            Kind::Float => {
                Ok(self.kernel("round float", vec![number, places, Typed::int(cuts.into())], &own, round_float))
            }
            Kind::Decimal if number.digits().is_none() => self.pg.call(name, vec![number, places]),
            _ => {
                let exact = self.pg.cast(number, &SqlType::NUMERIC, Coercion::Explicit)?;
                self.lazily(self.pg.call(name, vec![exact, places])?, &own, Coercion::Explicit)
            }
        }
    }

    /// `POWER`, `DEGREES` and `RADIANS`: worked out as floats, and given in the type of the first argument.
    pub(super) fn through_float(&self, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
        args[0] = self.promoted(args[0].clone())?;
        let result = match (args[0].kind(), args[0].digits()) {
            (Kind::Decimal, Some(layout)) => decimal(MAX_DIGITS, if name == "power" { layout.scale } else { 18 }),
            _ => args[0].declaration(),
        };
        let floats = args.into_iter().map(|arg| self.float(arg)).collect::<Result<_>>()?;
        self.cast(self.pg.call(name, floats)?, &result, Coercion::Explicit)
    }

    /// A length, which is an error if it is negative.
    pub(super) fn unless_negative(&self, number: Typed) -> Result<Typed> {
        let number = self.cast(number, &INT, Coercion::Implicit)?;
        Ok(self.kernel("checked length", vec![number], &INT, |call| {
            each_row!(call, (length: Int4) -> Int4 = match length {
                ..0 => bail!(SUBSTRING_ERROR, "negative substring length not allowed"),
                _ => length,
            })
        }))
    }

    /// `value`, or NULL where the test holds.
    pub(super) fn null_if(&self, test: Typed, value: Typed) -> Typed {
        choice(test.expr, Typed::null(value.ty.clone()), value)
    }
}

/// The precision and scale of a result. Past 38 digits, the scale gives way.
fn result_type(symbol: &str, a: Numeric, b: Numeric) -> Declared {
    let (most_whole, most_scale) = (a.whole_digits().max(b.whole_digits()), a.scale.max(b.scale));
    let (whole, scale) = match symbol {
        "*" => (a.whole_digits() + b.whole_digits() + 1, a.scale + b.scale),
        "/" => (a.whole_digits() + b.scale, LEAST_SCALE.max(a.scale + b.precision + 1)),
        "%" => (a.whole_digits().min(b.whole_digits()), most_scale),
        _ => (most_whole + 1, most_scale),
    };
    match symbol {
        _ if whole + scale <= MAX_DIGITS => decimal((whole + scale).max(1), scale),
        "*" | "/" => decimal(MAX_DIGITS, scale.min(MAX_DIGITS.saturating_sub(whole).max(LEAST_SCALE))),
        _ => decimal(MAX_DIGITS, scale.min(MAX_DIGITS - most_whole)),
    }
}

fn divide(call: Call) -> Result<ArrayRef> {
    let scale = layout_of(call.returns).map_or(0, |layout| i64::from(layout.scale));
    each_row!(call, (dividend: Num, divisor: Num) -> Num = {
        if divisor.is_zero() {
            return Err(error!(DIVISION_BY_ZERO, "division by zero"));
        }
        let common = dividend.fractional_digit_count().max(divisor.fractional_digit_count()).max(0);
        let units = |value: &BigDecimal, scale| value.with_scale(scale).into_bigint_and_scale().0;
        BigDecimal::new(units(&dividend, common + scale) / units(&divisor, common), scale)
    })
}

fn round_float(call: Call) -> Result<ArrayRef> {
    each_row!(call, (number: Float8, places: Int4, cuts: Int4) -> Float8 = {
        let (exact, places) = (BigDecimal::try_from(number).map_err(|_| not_finite())?, places.clamp(-400, 400).into());
        let rounded = if cuts == 0 { round(&exact, places) } else { exact.with_scale_round(places, RoundingMode::Down) };
        rounded.to_string().parse().map_err(|_| not_finite())?
    })
}
