//! PostgreSQL's six built-in range types.

use datafusion::arrow::datatypes::i256;
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::types::decimal::Decimal;
use crate::types::{DateOrder, Encoder, Format, Numeric, Reader, SqlType, Value, Zone};
use crate::{bail, error};

/// The flags of the binary form. Each pair is for the lower bound and the upper one.
const EMPTY: u8 = 1;
const INCLUSIVE: [u8; 2] = [2, 4];
const INFINITE: [u8; 2] = [8, 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RangeOf {
    Int4,
    Int8,
    Numeric,
    Date,
    Timestamp,
    TimestampTz,
}

impl RangeOf {
    pub const ALL: [Self; 6] = [Self::Int4, Self::Int8, Self::Numeric, Self::Date, Self::Timestamp, Self::TimestampTz];

    pub fn name(self) -> &'static str {
        match self {
            Self::Int4 => "int4range",
            Self::Int8 => "int8range",
            Self::Numeric => "numrange",
            Self::Date => "daterange",
            Self::Timestamp => "tsrange",
            Self::TimestampTz => "tstzrange",
        }
    }

    pub fn element(self) -> SqlType {
        match self {
            Self::Int4 => SqlType::Int4,
            Self::Int8 => SqlType::Int8,
            Self::Numeric => SqlType::NUMERIC,
            Self::Date => SqlType::Date,
            Self::Timestamp => SqlType::Timestamp,
            Self::TimestampTz => SqlType::TimestampTz,
        }
    }
}

/// The lower and the upper bound, or `None` for the empty range.
#[derive(Clone)]
pub struct Range(pub Option<[Bound; 2]>);

#[derive(Clone)]
pub struct Bound {
    /// `None` if there is no bound.
    pub value: Option<Value>,
    pub is_inclusive: bool,
    position: Position,
}

/// A place on the line of values: before all of them or after, or else at one, just before it or just after.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    infinity: i8,
    value: i256,
    nudge: i8,
}

impl Range {
    /// A range between two values, in the canonical form: integers and dates include the lower bound only.
    pub fn new([(lower, has_lower), (upper, has_upper)]: [(Option<Value>, bool); 2]) -> Result<Self> {
        let (lower, upper) = (Bound::new(lower, has_lower, -1)?, Bound::new(upper, has_upper, 1)?);
        if lower.value.is_some() && upper.value.is_some() && lower.position.value > upper.position.value {
            bail!(DATA_EXCEPTION, "range lower bound must be less than or equal to range upper bound");
        }
        if lower.position > upper.position {
            return Ok(Self(None));
        }
        let (lower, upper) = (lower.stepped_unless(true, -1)?, upper.stepped_unless(false, 1)?);
        Ok(Self((lower.position <= upper.position).then_some([lower, upper])))
    }

    /// Reads the text that linkwire holds for a range.
    pub fn held(text: &str, subtype: RangeOf) -> Result<Self> {
        Self::parse(text, subtype, Zone::UTC, DateOrder::Mdy)
    }

    pub(super) fn parse(text: &str, subtype: RangeOf, zone: Zone, order: DateOrder) -> Result<Self> {
        let malformed = || error!(INVALID_TEXT_REPRESENTATION, "malformed range literal: \"{text}\"");
        let whole = text.trim();
        if whole.eq_ignore_ascii_case("empty") {
            return Ok(Self(None));
        }
        let inner = whole.strip_prefix(['[', '(']).and_then(|rest| rest.strip_suffix([']', ')']));
        let (lower, upper) = inner.and_then(|inner| inner.split_once(',')).ok_or_else(malformed)?;
        let read = |bound: &str| Value::from_typed_text(&subtype.element(), &bound.replace('"', ""), zone, order);
        let [lower, upper] = [lower, upper].map(|bound| (!bound.is_empty()).then(|| read(bound)).transpose());
        Self::new([(lower?, whole.starts_with('[')), (upper?, whole.ends_with(']'))])
    }

    pub fn from_binary(bytes: &[u8], subtype: RangeOf) -> Result<Self> {
        let mut reader = Reader(bytes);
        let [flags] = reader.array()?;
        if flags & EMPTY != 0 {
            return Ok(Self(None));
        }
        let mut bound = |side: usize| -> Result<_> {
            let bytes = if flags & INFINITE[side] == 0 { reader.value()? } else { None };
            let value = bytes.map(|bytes| Value::from_binary(&subtype.element(), bytes)).transpose()?;
            Ok((value, flags & INCLUSIVE[side] != 0))
        };
        Self::new([bound(0)?, bound(1)?])
    }

    pub fn to_binary(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![if self.0.is_none() { EMPTY } else { 0 }];
        for (side, bound) in self.0.iter().flatten().enumerate() {
            bytes[0] |= if bound.is_inclusive { INCLUSIVE[side] } else { 0 };
            match &bound.value {
                Some(Value { ty, scalar }) => {
                    Encoder::new(&scalar.to_array()?, ty, Format::Binary, Zone::UTC)?.write_with_length(0, &mut bytes)
                }
                None => bytes[0] |= INFINITE[side],
            }
        }
        Ok(bytes)
    }

    pub fn to_text(&self, zone: Zone) -> String {
        let Some([lower, upper]) = &self.0 else { return "empty".into() };
        let [from, to] = [lower, upper].map(|bound| match bound.value.as_ref().and_then(|value| value.to_text(zone)) {
            Some(text) if text.contains(' ') => format!("\"{text}\""),
            text => text.unwrap_or_default(),
        });
        format!(
            "{}{from},{to}{}",
            if lower.is_inclusive { '[' } else { '(' },
            if upper.is_inclusive { ']' } else { ')' }
        )
    }

    pub(super) fn without_trailing_zeros(mut self) -> Self {
        for value in self.0.iter_mut().flatten().filter_map(|bound| bound.value.as_mut()) {
            if let SqlType::Numeric(numeric) = &mut value.ty {
                numeric.form = Numeric::BARE.form;
            }
        }
        self
    }

    pub(super) fn sort_key(&self) -> Vec<u8> {
        let mut key = Vec::new();
        for Bound { position: Position { infinity, value, nudge }, .. } in self.0.iter().flatten() {
            key.push((infinity + 1).cast_unsigned());
            key.extend((*value ^ i256::MIN).to_be_bytes());
            key.push((nudge + 1).cast_unsigned());
        }
        key
    }

    /// Applies a boolean operator of two ranges by its symbol. An unknown symbol holds for none.
    pub fn test(&self, symbol: &str, other: &Self) -> bool {
        let ends = |range: &Self| range.0.as_ref().map(|[lower, upper]| (lower.position, upper.position));
        let (Some((a_lower, a_upper)), Some((b_lower, b_upper))) = (ends(self), ends(other)) else {
            return symbol == "@>" && other.0.is_none() || symbol == "<@" && self.0.is_none();
        };
        let touches =
            |upper: Position, lower| upper.infinity == 0 && Position { nudge: upper.nudge + 1, ..upper } == lower;
        match symbol {
            "@>" => a_lower <= b_lower && a_upper >= b_upper,
            "<@" => a_lower >= b_lower && a_upper <= b_upper,
            "&&" => a_lower <= b_upper && b_lower <= a_upper,
            "<<" => a_upper < b_lower,
            ">>" => a_lower > b_upper,
            "&<" => a_upper <= b_upper,
            "&>" => a_lower >= b_lower,
            "-|-" => touches(a_upper, b_lower) || touches(b_upper, a_lower),
            _ => false,
        }
    }

    pub fn holds(&self, value: Value) -> Result<bool> {
        let point = Bound::new(Some(value), true, 0)?.position;
        Ok(self.0.as_ref().is_some_and(|[lower, upper]| (lower.position..=upper.position).contains(&point)))
    }
}

impl Bound {
    /// `side` is -1 for a lower bound and 1 for an upper one.
    fn new(value: Option<Value>, is_inclusive: bool, side: i8) -> Result<Self> {
        let Some(value) = value.filter(|value| !value.is_null()) else {
            let position = Position { infinity: side, value: i256::ZERO, nudge: 0 };
            return Ok(Self { value: None, is_inclusive: false, position });
        };
        let number = match value.scalar {
            ScalarValue::Int32(Some(number)) | ScalarValue::Date32(Some(number)) => number.into(),
            ScalarValue::Int64(Some(number)) | ScalarValue::TimestampMicrosecond(Some(number), _) => number.into(),
            _ => {
                let decimal = Decimal::parse(&value.to_text(Zone::UTC).unwrap_or_default())?;
                decimal.unscaled(Numeric::BARE).ok_or_else(|| decimal.does_not_fit(&SqlType::NUMERIC))?
            }
        };
        let position = Position { infinity: 0, value: number, nudge: if is_inclusive { 0 } else { -side } };
        Ok(Self { value: Some(value), is_inclusive, position })
    }

    /// Moves the bound of a discrete range to the next value, unless it is as inclusive as is `wanted` already.
    fn stepped_unless(self, wanted: bool, side: i8) -> Result<Self> {
        let Some(Value { ty, scalar }) = self.value.as_ref().filter(|_| self.is_inclusive != wanted) else {
            return Ok(self);
        };
        let next = match *scalar {
            ScalarValue::Int32(Some(number)) => ScalarValue::Int32(number.checked_add(1)),
            ScalarValue::Int64(Some(number)) => ScalarValue::Int64(number.checked_add(1)),
            ScalarValue::Date32(Some(days)) if days != i32::MIN && days != i32::MAX => {
                ScalarValue::Date32(Some(days + 1))
            }
            _ => return Ok(self),
        };
        if next.is_null() {
            bail!(NUMERIC_VALUE_OUT_OF_RANGE, "{ty} out of range");
        }
        Self::new(Some(Value { ty: ty.clone(), scalar: next }), wanted, side)
    }
}
