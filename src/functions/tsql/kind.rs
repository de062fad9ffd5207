//! T-SQL's types in their order of precedence, and the type in which several values meet.

use super::Tsql;
use crate::error;
use crate::error::Result;
use crate::functions::coerce::{category, coercion};
use crate::functions::number::decimal;
use crate::functions::{Coercion, Typed};
use crate::types::{Declared, Facets, Numeric, NumericForm, SqlType, Subtype};

/// The most digits in a `decimal`.
pub const MAX_DIGITS: u8 = 38;

pub const INT: Declared = Declared { ty: SqlType::Int4, facets: Facets::NONE };
pub const FLOAT: Declared = Declared { ty: SqlType::Float8, facets: Facets::NONE };
pub const MONEY: Declared = Declared::of(SqlType::Numeric(Numeric::declared(19, 4)), Subtype::Money);
pub const DATETIME: Declared = Declared::of(SqlType::Timestamp, Subtype::DateTime);
pub const DATETIME2: Declared = Declared::of(SqlType::Timestamp, Subtype::Digits(7));

/// Where two meet, the lesser is converted to the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Binary,
    Text,
    Uuid,
    Bit,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    SmallMoney,
    Money,
    Decimal,
    Real,
    Float,
    Time,
    Date,
    SmallDateTime,
    DateTime,
    DateTime2,
    /// A `timestamptz`, which acts as a `datetimeoffset` in the connection's zone.
    Instant,
    Offset,
    /// One of PostgreSQL's types that SQL Server lacks, which keeps its own rules.
    Other,
}

impl Kind {
    pub fn of(ty: &SqlType, facets: Facets) -> Self {
        match (ty.base(), facets.subtype) {
            (SqlType::Bytea, _) => Self::Binary,
            (SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) | SqlType::Unknown, _) => Self::Text,
            (SqlType::Uuid, _) => Self::Uuid,
            (SqlType::Bool, _) => Self::Bit,
            (SqlType::Int2, Some(Subtype::TinyInt)) => Self::TinyInt,
            (SqlType::Int2, _) => Self::SmallInt,
            (SqlType::Int4, _) => Self::Int,
            (SqlType::Int8, _) => Self::BigInt,
            (SqlType::Numeric(_), Some(Subtype::SmallMoney)) => Self::SmallMoney,
            (SqlType::Numeric(_), Some(Subtype::Money)) => Self::Money,
            (SqlType::Numeric(_), _) => Self::Decimal,
            (SqlType::Float4, _) => Self::Real,
            (SqlType::Float8, _) => Self::Float,
            (SqlType::Time, _) => Self::Time,
            (SqlType::Date, _) => Self::Date,
            (SqlType::Timestamp, Some(Subtype::SmallDateTime)) => Self::SmallDateTime,
            (SqlType::Timestamp, Some(Subtype::DateTime)) => Self::DateTime,
            (SqlType::Timestamp, _) => Self::DateTime2,
            (SqlType::TimestampTz, _) => Self::Instant,
            _ if ty.is_offset_time() => Self::Offset,
            _ => Self::Other,
        }
    }

    pub fn is_integer(self) -> bool {
        (Self::TinyInt..=Self::BigInt).contains(&self)
    }

    pub fn is_money(self) -> bool {
        matches!(self, Self::SmallMoney | Self::Money)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Real | Self::Float)
    }

    pub fn is_number(self) -> bool {
        (Self::Bit..=Self::Float).contains(&self)
    }

    pub fn is_time(self) -> bool {
        (Self::Time..=Self::Offset).contains(&self)
    }

    /// Whether it is one of the two old types, which count in days since 1900.
    pub fn is_datetime(self) -> bool {
        matches!(self, Self::SmallDateTime | Self::DateTime)
    }
}

impl Typed {
    pub(super) fn kind(&self) -> Kind {
        Kind::of(&self.ty, self.facets)
    }

    /// Whether it is a bare NULL or a parameter, which takes the type of whatever it meets.
    pub(super) fn is_open(&self) -> bool {
        self.ty == SqlType::Unknown
            && (matches!(self.expr, datafusion::logical_expr::Expr::Placeholder(_)) || self.is_null())
    }

    pub(super) fn is_null(&self) -> bool {
        self.expr.as_literal().is_some_and(|value| value.is_null())
    }

    /// Its precision and scale as a `decimal`, if it has such. A literal integer has just its own digits.
    pub(super) fn digits(&self) -> Option<Numeric> {
        let layout = match (self.kind(), self.is_spelt_out.then(|| self.literal_int()).flatten()) {
            (Kind::Int, Some(number)) => {
                Numeric::declared(number.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1, 0)
            }
            (Kind::Bit, _) => Numeric::declared(1, 0),
            (Kind::TinyInt, _) => Numeric::declared(3, 0),
            _ => decimal::layout_of(&self.ty.base())?,
        };
        (layout.form != NumericForm::Bare && layout.precision <= MAX_DIGITS).then_some(layout)
    }
}

pub fn decimal(precision: u8, scale: u8) -> Declared {
    SqlType::Numeric(Numeric::declared(precision, scale)).into()
}

/// Whether a function's argument is converted from one type to another without being asked.
pub fn converts(from: &SqlType, to: &SqlType) -> bool {
    let [source, target] = [from, to].map(|ty| Kind::of(ty, Facets::NONE));
    source == Kind::Text && target != Kind::Binary && coercion(from, to).is_some()
        || target == Kind::Text && coercion(from, to).is_some()
        || source.is_number() && (target.is_number() || target == Kind::DateTime2)
        || source.is_time() && target.is_time()
        || category(from) == category(to) && coercion(from, to).is_some()
}

impl Tsql {
    /// Brings values to the type of highest precedence among them.
    pub fn unify(&self, construct: &str, values: Vec<Typed>) -> Result<Vec<Typed>> {
        let common = match self.common_type(&values) {
            Some(common) => common?,
            None => return self.pg.unify(construct, values),
        };
        let convert = |value: Typed| {
            let has_conversion =
                value.is_open() || Self::can_convert(value.kind(), Kind::of(&common.ty, common.facets));
            if !has_conversion {
                return Err(error!(
                    DATATYPE_MISMATCH,
                    "{construct} types {} and {} cannot be matched", common.ty, value.ty
                ));
            }
            Ok(self.cast(value, &common, Coercion::Implicit)?.with(common.facets))
        };
        values.into_iter().map(convert).collect()
    }

    /// `None` if PostgreSQL's rules are to decide.
    fn common_type(&self, values: &[Typed]) -> Option<Result<Declared>> {
        let known: Vec<&Typed> = values.iter().filter(|value| !value.is_open()).collect();
        let lead = known.iter().copied().max_by_key(|value| (value.kind(), fraction_digits(value.facets)))?;
        Some(Ok(match lead.kind() {
            Kind::Other => return None,
            _ if matches!(lead.ty, SqlType::Catalog(_)) && lead.kind() != Kind::Text => return None,
            Kind::Text => {
                let ty = text_holding(&known);
                return Some(Self::text_facets(&known).map(|facets| Declared { ty, facets }));
            }
            Kind::Binary if known.iter().any(|value| value.facets != lead.facets) => SqlType::Bytea.into(),
            Kind::Decimal => {
                let numbers = known.iter().filter(|value| value.kind() != Kind::Text);
                let Some(layouts) = numbers.map(|value| value.digits()).collect::<Option<Vec<_>>>() else {
                    return Some(Ok(SqlType::NUMERIC.into()));
                };
                let whole = layouts.iter().map(|layout| layout.whole_digits()).max()?;
                let scale = layouts.iter().map(|layout| layout.scale).max()?.min(MAX_DIGITS - whole);
                decimal((whole + scale).max(1), scale)
            }
            _ => lead.declaration(),
        }))
    }
}

/// The digits of a second that a `datetime2`, a `time` or a `datetimeoffset` has.
pub fn fraction_digits(facets: Facets) -> u8 {
    if let Some(Subtype::Digits(digits)) = facets.subtype { digits } else { 7 }
}

/// The most characters in a text, if that is known.
pub fn width(value: &Typed) -> Option<u32> {
    match value.ty {
        SqlType::Varchar(width) | SqlType::Char(width) => width,
        SqlType::Unknown => value.literal_text().and_then(|text| text.chars().count().max(1).try_into().ok()),
        _ => None,
    }
}

fn text_holding(values: &[&Typed]) -> SqlType {
    let widest =
        values.iter().map(|value| width(value)).collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max());
    match widest {
        Some(_) if values.iter().all(|value| matches!(value.ty, SqlType::Char(_))) => SqlType::Char(widest),
        Some(_) => SqlType::Varchar(widest),
        None => SqlType::Text,
    }
}
