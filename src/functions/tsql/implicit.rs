//! T-SQL's implicit conversions, which apply in scripts and procedures.
//!
//! Text takes the type of whatever it meets, a `bit` is a number, and a number beside a time is days.

use crate::error::Result;
use crate::functions::coerce::{category, coercion};
use crate::functions::{Coercion, Context, Typed};
use crate::types::{SqlType, Value};

/// Whether T-SQL converts one type to another without being asked, where PostgreSQL might not.
pub fn converts(from: &SqlType, to: &SqlType) -> bool {
    let is_bit = |bit: &SqlType, number: &SqlType| *bit == SqlType::Bool && number.is_number();
    from.is_text() != to.is_text() && coercion(from, to).is_some()
        || is_bit(from, to)
        || is_bit(to, from)
        || from.is_number() && (to.is_number() || *to == SqlType::Timestamp)
        || category(from) == category(to) && coercion(from, to).is_some()
}

impl Context {
    /// An operator and its operands as PostgreSQL would have to be given them.
    pub(in crate::functions) fn tsql_operands<'s>(
        &self,
        symbol: &'s str,
        left: Typed,
        right: Typed,
    ) -> Result<(&'s str, Typed, Typed)> {
        let is_string = |value: &Typed| value.ty.is_text() || value.ty == SqlType::Unknown;
        let is_moment = matches!(left.ty, SqlType::Timestamp | SqlType::TimestampTz);
        Ok(match symbol {
            "+" if is_string(&left) && is_string(&right) || left.ty == SqlType::Bytea => ("||", left, right),
            "+" | "-" if is_moment && right.ty.is_number() => {
                let day = Value::from_text(&SqlType::Interval, "1 day", self.zone)?;
                (symbol, left, self.operator("*", day.into(), right)?)
            }
            "^" => ("#", left, right),
            "~~" | "!~~" => (symbol, self.as_text(left)?, right),
            "+" | "-" | "*" | "/" | "%" | "=" | "<>" | "<" | "<=" | ">" | ">=" => {
                let left = self.beside(left, &right)?;
                let right = self.beside(right, &left)?;
                (symbol, left, right)
            }
            _ => (symbol, left, right),
        })
    }

    fn as_text(&self, value: Typed) -> Result<Typed> {
        if value.ty.is_text() { Ok(value) } else { self.cast(value, &SqlType::Text, Coercion::Explicit) }
    }

    /// Converts a value as T-SQL does when it is an operand beside `other`.
    pub(in crate::functions) fn beside(&self, value: Typed, other: &Typed) -> Result<Typed> {
        // A column that is compared with 0 or 1 stays as it is, for its index and its source.
        let is_flag = |value: &Typed| matches!(value.literal_int(), Some(0 | 1));
        let to = match (&value.ty, &other.ty) {
            (_, SqlType::Unknown) => return Ok(value),
            (own, theirs) if own.is_text() && !theirs.is_text() => theirs.unlimited(),
            (own, SqlType::Timestamp) if own.is_number() => SqlType::Timestamp,
            (_, SqlType::Bool) if is_flag(&value) => SqlType::Bool,
            (SqlType::Bool, theirs) if theirs.is_number() && !is_flag(other) => SqlType::Int4,
            _ => return Ok(value),
        };
        self.cast(value, &to, Coercion::Explicit)
    }

    /// What must be done to a value before PostgreSQL's cast gives T-SQL's result.
    pub fn before_tsql_cast(&self, value: Typed, to: &SqlType) -> Result<Typed> {
        let is_blank = value.literal_text().is_some_and(|text| text.trim_matches(' ').is_empty());
        let day_zero = || Value::from_text(&SqlType::Timestamp, "1900-01-01", self.zone).map(Typed::from);
        match (&value.ty, to) {
            _ if is_blank && (to.is_integer() || to.is_float()) => Ok(Typed::int(0)),
            (_, SqlType::Date | SqlType::Timestamp) if is_blank => day_zero(),
            (from, SqlType::Timestamp) if from.is_number() => self.operator("+", day_zero()?, value),
            (from, SqlType::Bool) if from.is_number() => self.operator("<>", value, Typed::int(0)),
            (SqlType::Bool, _) if to.is_number() || to.is_text() => {
                self.convert_as(value, &SqlType::Int4, Coercion::Explicit)
            }
            (from, _) if to.is_integer() && from.is_number() && !from.is_integer() => self.call("trunc", vec![value]),
            _ => Ok(value),
        }
    }
}
