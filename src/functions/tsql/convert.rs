//! `CAST`, `CONVERT` and implicit conversions, as SQL Server does them.

use super::Tsql;
use super::kind::{FLOAT, INT, Kind};
use super::{bytes, numbers};
use crate::error::Result;
use crate::functions::coerce::coercion;
use crate::functions::number::decimal::Num;
use crate::functions::rows::{Bool, Int2, Text, Uuid};
use crate::functions::{Coercion, Typed};
use crate::types::{Declared, Facets, SqlType, Subtype};
use crate::{bail, error};

impl Tsql {
    /// Only an explicit conversion cuts text or bytes that are too long.
    pub fn cast(&self, value: Typed, to: &Declared, allowed: Coercion) -> Result<Typed> {
        self.convert(value, to, allowed, None)
    }

    pub(super) fn can_convert(from: Kind, to: Kind) -> bool {
        let [lesser, greater] = [from.min(to), from.max(to)];
        match (lesser, greater) {
            _ if from == to || lesser == Kind::Text || greater == Kind::Text => true,
            (Kind::Binary, _) => greater == Kind::Uuid || greater.is_integer() || greater == Kind::Bit,
            (Kind::Time, Kind::Date) => false,
            _ if lesser.is_number() => greater.is_number() || greater.is_datetime() || to == Kind::DateTime2,
            _ => lesser.is_time() && greater.is_time(),
        }
    }

    pub(super) fn convert(&self, value: Typed, to: &Declared, allowed: Coercion, style: Option<i32>) -> Result<Typed> {
        let value = self.pg.settle(value, if to.ty.is_offset_time() { &SqlType::Text } else { &to.ty });
        let (from, target) = (value.kind(), Kind::of(&to.ty, to.facets));
        if from == Kind::Other || target == Kind::Other || matches!(to.ty, SqlType::Catalog(_)) {
            let is_free = from == Kind::Text || target == Kind::Text;
            return Ok(self
                .pg
                .cast(value, &to.ty, if is_free { Coercion::Explicit } else { allowed })?
                .with(to.facets));
        }
        let value = value.into_base();
        if !value.is_open() && !Self::can_convert(from, target) {
            bail!(CANNOT_COERCE, "cannot cast type {} to {}", value.ty, to.ty);
        }
        if from.is_datetime() && target.is_number() && allowed != Coercion::Explicit {
            return Err(error!(DATATYPE_MISMATCH, "expected a value of type {}, not datetime", to.ty)
                .hint("Add an explicit type cast."));
        }
        match target {
            Kind::Text => self.to_text(value, to, allowed, style),
            _ if value.is_null() => Ok(Typed::null(to.ty.clone()).with(to.facets)),
            Kind::Binary => self.to_bytes(value, to, allowed, style),
            _ if from == target && value.declaration() == *to => {
                Ok(Typed { is_spelt_out: value.is_spelt_out && allowed != Coercion::Explicit, ..value })
            }
            Kind::Uuid if from == Kind::Binary => Ok(self.kernel("uuid of bytes", vec![value], to, bytes::uuid_of)),
            Kind::Uuid if from == Kind::Text => Ok(self.kernel(
                "read uuid",
                vec![value],
                to,
                |call| each_row!(call, (text: Text) -> Uuid = read_uuid(text)?),
            )),
            Kind::Bit if from == Kind::Text => Ok(self.kernel(
                "read bit",
                vec![value],
                to,
                |call| each_row!(call, (text: Text) -> Bool = numbers::read_bit(text)?),
            )),
            Kind::Bit if from != Kind::Bit => {
                let number = if from.is_number() { value } else { self.cast(value, &INT, Coercion::Explicit)? };
                self.pg.operator("<>", number, Typed::int(0))
            }
            _ if target.is_time() => self.to_time(value, to, style),
            _ => self.to_number(value, to),
        }
    }

    fn to_number(&self, value: Typed, to: &Declared) -> Result<Typed> {
        let (from, target) = (value.kind(), Kind::of(&to.ty, to.facets));
        let number = match from {
            Kind::Text => self.read_number(value, to),
            Kind::Binary => self.kernel("integer of bytes", vec![value], to, bytes::integer_of),
            Kind::Bit if target != Kind::Bit => self.pg.convert_as(value, &SqlType::Int4, Coercion::Explicit)?,
            Kind::SmallDateTime | Kind::DateTime => {
                let days = self.days_since_1900(value);
                // The day number is rounded, where any other fraction is dropped.
                if target.is_integer() { self.lazily(self.exact(days), &INT, Coercion::Explicit)? } else { days }
            }
            Kind::Decimal | Kind::Real | Kind::Float if target.is_integer() => self.pg.call("trunc", vec![value])?,
            Kind::Real | Kind::Float if to.ty != SqlType::NUMERIC && !target.is_float() => {
                let float = self.lazily(value, &FLOAT, Coercion::Explicit)?;
                self.kernel("decimal of float", vec![float], to, numbers::decimal_of_float)
            }
            _ => value,
        };
        if to.ty == SqlType::NUMERIC {
            return self.pg.cast(number, &to.ty, Coercion::Explicit);
        }
        let number = self.lazily(number, to, Coercion::Explicit)?;
        Ok(if from == target { number } else { self.within_range(number) })
    }

    fn exact(&self, float: Typed) -> Typed {
        self.kernel("decimal of float", vec![float], &super::kind::decimal(20, 9), numbers::decimal_of_float)
    }

    /// Holds a number to the range of its subtype, where that is narrower than its type's.
    pub(super) fn within_range(&self, number: Typed) -> Typed {
        let own = number.declaration();
        match number.kind() {
            Kind::TinyInt => self.kernel(
                "within tinyint",
                vec![number],
                &own,
                |call| each_row!(call, (number: Int2) -> Int2 = numbers::within_tinyint(number)?),
            ),
            Kind::SmallMoney | Kind::Money => self.kernel(
                "within money",
                vec![number],
                &own,
                |call| each_row!(call, (amount: Num) -> Num = numbers::within_money(amount, call.returns)?),
            ),
            _ => number,
        }
    }

    fn to_text(&self, value: Typed, to: &Declared, allowed: Coercion, style: Option<i32>) -> Result<Typed> {
        let from = value.kind();
        // A text keeps its collation, and without a stated type, all its facets.
        let facets = match from {
            Kind::Text if to.ty == SqlType::Text && to.facets.is_none() => value.facets,
            Kind::Text if to.facets.collation.is_none() => Facets { subtype: to.facets.subtype, ..value.facets },
            _ => to.facets,
        };
        let (to, width) = (Declared { ty: to.ty.clone(), facets }, declared_width(&to.ty));
        if value.is_null() {
            return Ok(Typed::null(to.ty).with(facets));
        }
        let plain = Declared::from(SqlType::Text);
        let text = match from {
            Kind::Text if matches!(to.ty, SqlType::Char(_)) => value,
            Kind::Text => self.padded(value)?,
            Kind::Binary => self.text_of_bytes(value, facets.is(Subtype::Unicode), style)?,
            _ if from.is_time() => self.write_time(value, style)?,
            _ => {
                let (is_short, text) = (fits(&value, width), self.write_value(value, style)?);
                // SQL Server writes a star for a small integer that does not fit.
                let has_star = (Kind::Bit..=Kind::Int).contains(&from) && !facets.is(Subtype::Unicode);
                let limits = [Typed::int(width.unwrap_or(0).cast_signed()), Typed::literal(has_star, SqlType::Bool)];
                match is_short {
                    true => text,
                    false => self.kernel("fit number", [vec![text], limits.into()].concat(), &plain, numbers::fit),
                }
            }
        };
        self.lazily(text, &to, if from.is_time() { Coercion::Explicit } else { allowed })
    }

    /// The text of a number, a `bit` or a `uniqueidentifier`.
    fn write_value(&self, value: Typed, style: Option<i32>) -> Result<Typed> {
        let (plain, style) = (Declared::from(SqlType::Text), Typed::int(style.unwrap_or(0)));
        match value.kind() {
            Kind::Bit => self.pg.convert(self.cast(value, &INT, Coercion::Explicit)?, &plain.ty),
            Kind::Uuid => self.pg.call("upper", vec![self.pg.convert(value, &plain.ty)?]),
            Kind::SmallMoney | Kind::Money => {
                Ok(self.kernel("write money", vec![value, style], &plain, numbers::write_money))
            }
            Kind::Real | Kind::Float => {
                let float = self.lazily(value, &FLOAT, Coercion::Explicit)?;
                Ok(self.kernel("write float", vec![float, style], &plain, numbers::write_float))
            }
            _ if coercion(&value.ty, &plain.ty).is_some() => self.pg.convert(value, &plain.ty),
            _ => bail!(CANNOT_COERCE, "cannot cast type {} to text", value.ty),
        }
    }

    /// A `char(n)` as a `varchar(n)` with its padding. Any other value stays as it is.
    pub(super) fn padded(&self, value: Typed) -> Result<Typed> {
        let SqlType::Char(width @ Some(_)) = value.ty else { return Ok(value) };
        let facets = value.facets;
        Ok(Typed { ty: SqlType::Varchar(width), facets, ..self.pg.shown(value)? })
    }

    /// Converts a value to text of any length.
    pub(super) fn as_text(&self, value: Typed) -> Result<Typed> {
        self.cast(value, &SqlType::Text.into(), Coercion::Implicit)
    }
}

fn declared_width(ty: &SqlType) -> Option<u32> {
    if let SqlType::Varchar(width) | SqlType::Char(width) = ty { *width } else { None }
}

/// Whether every value of a type has room in this many characters.
fn fits(value: &Typed, width: Option<u32>) -> bool {
    // A sign, a point and a zero before it.
    let longest = value.digits().map(|layout| u32::from(layout.precision) + if layout.scale > 0 { 3 } else { 1 });
    width.is_none_or(|width| longest.is_some_and(|longest| longest <= width && !value.kind().is_money()))
}

/// SQL Server reads the first 36 characters, or those in braces, and ignores the rest.
fn read_uuid(text: &str) -> Result<uuid::Uuid> {
    let digits = text.strip_prefix('{').unwrap_or(text).get(..36);
    digits.and_then(|digits| uuid::Uuid::try_parse(digits).ok()).ok_or_else(|| {
        error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type uniqueidentifier: \"{text}\"")
    })
}
