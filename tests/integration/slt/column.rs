//! The letters after `query`, one for each column.

use postgres::types::Type;

use crate::rig::Tolerance;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Letter {
    Integer,
    Real,
    Boolean,
    /// Text, and every type that has no letter of its own.
    Text,
    /// A numeric with no fixed scale, whose trailing zeros do not count.
    AnyScale,
    /// A quotient, an average or a float that may differ past its 12th significant digit.
    Approximate,
}

impl Letter {
    /// The letter that compares a type exactly.
    pub fn of(ty: &Type) -> Self {
        match *ty {
            Type::INT2 | Type::INT4 | Type::INT8 => Self::Integer,
            Type::NUMERIC | Type::FLOAT4 | Type::FLOAT8 => Self::Real,
            Type::BOOL => Self::Boolean,
            _ => Self::Text,
        }
    }

    /// Whether a column of this type may have this letter. `I` fits a numeric, which a sum of bigints is.
    pub fn fits(self, ty: &Type) -> bool {
        match self {
            Self::Integer if *ty == Type::NUMERIC => true,
            Self::AnyScale => [Type::NUMERIC, Type::NUMERIC_ARRAY].contains(ty),
            Self::Approximate => Self::of(ty) == Self::Real || [Type::NUMERIC_ARRAY, Type::FLOAT8_ARRAY].contains(ty),
            _ => self == Self::of(ty),
        }
    }

    pub fn tolerance(self) -> Tolerance {
        match self {
            Self::AnyScale => Tolerance::AnyScale,
            Self::Approximate => Tolerance::TwelveDigits,
            Self::Integer | Self::Real | Self::Boolean | Self::Text => Tolerance::Exact,
        }
    }
}

impl sqllogictest::ColumnType for Letter {
    fn from_char(letter: char) -> Option<Self> {
        let all = [Self::Integer, Self::Real, Self::Boolean, Self::Text, Self::AnyScale, Self::Approximate];
        all.into_iter().find(|each| each.to_char() == letter)
    }

    fn to_char(&self) -> char {
        match self {
            Self::Integer => 'I',
            Self::Real => 'R',
            Self::Boolean => 'B',
            Self::Text => 'T',
            Self::AnyScale => 'N',
            Self::Approximate => '~',
        }
    }
}
