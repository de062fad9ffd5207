//! The types, their names and identifiers in PostgreSQL, and their Arrow layouts.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};
use tokio_postgres::types::{Kind, Type};

use super::{CatalogType, Declared, Facets, Foreign};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SqlType {
    Bool,
    Int2,
    Int4,
    Int8,
    /// Both float types hold one NaN only, the positive one, which Arrow sorts last.
    Float4,
    Float8,
    Numeric(Numeric),
    Text,
    Varchar(Option<u32>),
    /// Held without its trailing spaces and padded on the way out, so that comparing, grouping
    /// and casting to text ignore the padding as PostgreSQL does.
    Char(Option<u32>),
    Bytea,
    /// Days since 1970. `i32::MIN` and `i32::MAX` are the infinities.
    Date,
    /// Microseconds since midnight.
    Time,
    /// Microseconds since 1970. `i64::MIN` and `i64::MAX` are the infinities.
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
    Json,
    /// Held as the text that PostgreSQL prints for it.
    Jsonb,
    /// One dimension, counted from 1.
    Array(Box<SqlType>),
    Catalog(CatalogType),
    Foreign(Arc<Foreign>),
    /// A quoted literal, NULL or parameter whose type the context has yet to decide. Held as text.
    Unknown,
}

/// An exact decimal with a fixed scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Numeric {
    pub precision: u8,
    pub scale: u8,
    pub form: NumericForm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NumericForm {
    /// `numeric(p, s)`: clients are told the precision and scale.
    Declared,
    /// A literal or a result of arithmetic: printed at its scale, described as plain `numeric`.
    Computed,
    /// A value whose scale is not known beforehand: printed without trailing zeros.
    Bare,
}

impl Numeric {
    pub const MAX_PRECISION: u8 = 76;
    pub const BARE: Self = Self { precision: Self::MAX_PRECISION, scale: 36, form: NumericForm::Bare };

    pub const fn declared(precision: u8, scale: u8) -> Self {
        Self { precision, scale, form: NumericForm::Declared }
    }

    pub const fn computed(precision: u8, scale: u8) -> Self {
        Self { precision, scale, form: NumericForm::Computed }
    }

    /// The type for PostgreSQL's `numeric(p, s)`, whose scale may be negative or exceed its precision. One with too
    /// many digits keeps its scale, and holds as many digits before the point as there is room for.
    fn from_modifier(packed: u32) -> Option<Self> {
        let (precision, scale) = ((packed >> 16) as i32, ((packed & 0x7ff) as i32 ^ 0x400) - 0x400);
        let kept_scale = u8::try_from(scale.max(0)).ok().filter(|scale| *scale <= Self::MAX_PRECISION)?;
        Some(match u8::try_from((precision - scale).max(0) + i32::from(kept_scale)) {
            Ok(digits) if digits <= Self::MAX_PRECISION => Self::declared(digits, kept_scale),
            _ => Self::computed(Self::MAX_PRECISION, kept_scale),
        })
    }

    /// Digits before the decimal point.
    pub const fn whole_digits(self) -> u8 {
        self.precision - self.scale
    }
}

/// The type modifiers of text and numeric types count a four-byte header.
const HEADER: i32 = 4;

impl SqlType {
    pub const NUMERIC: Self = Self::Numeric(Numeric::BARE);

    pub fn arrow(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int2 => DataType::Int16,
            Self::Int4 => DataType::Int32,
            Self::Int8 => DataType::Int64,
            Self::Float4 => DataType::Float32,
            Self::Float8 => DataType::Float64,
            Self::Numeric(n) if n.precision <= 38 => DataType::Decimal128(n.precision, n.scale as i8),
            Self::Numeric(n) => DataType::Decimal256(n.precision, n.scale as i8),
            Self::Text | Self::Varchar(_) | Self::Char(_) | Self::Json | Self::Jsonb | Self::Unknown => DataType::Utf8,
            Self::Foreign(_) => DataType::Utf8,
            Self::Bytea => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Array(element) => DataType::new_list(element.arrow(), true),
            Self::Catalog(ty) => ty.base().arrow(),
        }
    }

    /// The plainest type with this layout, for values whose type a plan no longer carries.
    pub fn from_arrow(layout: &DataType) -> Option<Self> {
        Some(match layout {
            DataType::Boolean => Self::Bool,
            DataType::Int16 => Self::Int2,
            DataType::Int32 => Self::Int4,
            DataType::Int64 => Self::Int8,
            DataType::Float32 => Self::Float4,
            DataType::Float64 => Self::Float8,
            DataType::Decimal128(p, s) | DataType::Decimal256(p, s) => {
                Self::Numeric(Numeric::computed(*p, u8::try_from(*s).ok()?))
            }
            DataType::Utf8 => Self::Text,
            DataType::Binary => Self::Bytea,
            DataType::Date32 => Self::Date,
            DataType::Time64(TimeUnit::Microsecond) => Self::Time,
            DataType::Timestamp(TimeUnit::Microsecond, None) => Self::Timestamp,
            DataType::Timestamp(TimeUnit::Microsecond, Some(_)) => Self::TimestampTz,
            DataType::Interval(IntervalUnit::MonthDayNano) => Self::Interval,
            DataType::FixedSizeBinary(16) => Self::Uuid,
            DataType::List(element) => Self::Array(Box::new(Self::from_arrow(element.data_type())?)),
            _ => return None,
        })
    }

    /// PostgreSQL's catalog entry for the type, which has its OID and short name.
    pub fn postgres(&self) -> Type {
        self.postgres_pair().0
    }

    /// The type's entry, and that of an array of it.
    fn postgres_pair(&self) -> (Type, Type) {
        match self {
            Self::Bool => (Type::BOOL, Type::BOOL_ARRAY),
            Self::Int2 => (Type::INT2, Type::INT2_ARRAY),
            Self::Int4 => (Type::INT4, Type::INT4_ARRAY),
            Self::Int8 => (Type::INT8, Type::INT8_ARRAY),
            Self::Float4 => (Type::FLOAT4, Type::FLOAT4_ARRAY),
            Self::Float8 => (Type::FLOAT8, Type::FLOAT8_ARRAY),
            Self::Numeric(_) => (Type::NUMERIC, Type::NUMERIC_ARRAY),
            Self::Foreign(_) if self.is_offset_time() => Self::TimestampTz.postgres_pair(),
            Self::Text | Self::Foreign(_) | Self::Unknown => (Type::TEXT, Type::TEXT_ARRAY),
            Self::Varchar(_) => (Type::VARCHAR, Type::VARCHAR_ARRAY),
            Self::Char(_) => (Type::BPCHAR, Type::BPCHAR_ARRAY),
            Self::Bytea => (Type::BYTEA, Type::BYTEA_ARRAY),
            Self::Date => (Type::DATE, Type::DATE_ARRAY),
            Self::Time => (Type::TIME, Type::TIME_ARRAY),
            Self::Timestamp => (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY),
            Self::TimestampTz => (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
            Self::Interval => (Type::INTERVAL, Type::INTERVAL_ARRAY),
            Self::Uuid => (Type::UUID, Type::UUID_ARRAY),
            Self::Json => (Type::JSON, Type::JSON_ARRAY),
            Self::Jsonb => (Type::JSONB, Type::JSONB_ARRAY),
            Self::Catalog(ty) => ty.postgres_pair(),
            Self::Array(element) => {
                let array = element.postgres_pair().1;
                (array.clone(), array)
            }
        }
    }

    /// The type with this OID and modifier, or `None` if linkwire has no such type.
    pub fn from_postgres(oid: u32, modifier: i32) -> Option<Self> {
        let known = Type::from_oid(oid)?;
        if let Kind::Array(element) = known.kind() {
            let array = Self::Array(Box::new(Self::from_postgres(element.oid(), modifier)?));
            return (array.postgres() == known).then_some(array);
        }
        let size = u32::try_from(modifier - HEADER).ok();
        Some(match known {
            Type::BOOL => Self::Bool,
            Type::INT2 => Self::Int2,
            Type::INT4 => Self::Int4,
            Type::INT8 => Self::Int8,
            Type::FLOAT4 => Self::Float4,
            Type::FLOAT8 => Self::Float8,
            Type::NUMERIC => Self::Numeric(size.and_then(Numeric::from_modifier).unwrap_or(Numeric::BARE)),
            Type::TEXT => Self::Text,
            Type::VARCHAR => Self::Varchar(size),
            Type::BPCHAR => Self::Char(size),
            Type::BYTEA => Self::Bytea,
            Type::DATE => Self::Date,
            Type::TIME => Self::Time,
            Type::TIMESTAMP => Self::Timestamp,
            Type::TIMESTAMPTZ => Self::TimestampTz,
            Type::INTERVAL => Self::Interval,
            Type::UUID => Self::Uuid,
            Type::JSON => Self::Json,
            Type::JSONB => Self::Jsonb,
            Type::UNKNOWN => Self::Unknown,
            _ => return None,
        })
    }

    /// The type without a length or scale. A parameter takes none from the column that gave it its type.
    pub fn unlimited(&self) -> Self {
        match self {
            _ if self.is_offset_time() => Self::TimestampTz,
            _ if self.foreign_element().is_some() => self.clone(),
            Self::Numeric(_) | Self::Varchar(_) | Self::Char(_) | Self::Array(_) => {
                Self::from_postgres(self.postgres().oid(), -1).unwrap_or_else(|| self.clone())
            }
            _ => self.clone(),
        }
    }

    /// The length, or the precision and scale, packed as in PostgreSQL's `atttypmod`.
    pub fn modifier(&self) -> i32 {
        match self {
            Self::Varchar(Some(length)) | Self::Char(Some(length)) => *length as i32 + HEADER,
            Self::Numeric(n) if n.form == NumericForm::Declared => {
                (i32::from(n.precision) << 16 | i32::from(n.scale)) + HEADER
            }
            Self::Array(element) => element.modifier(),
            _ => -1,
        }
    }

    /// Bytes in a binary value, or -1 where that varies.
    pub fn size(&self) -> i16 {
        match self {
            Self::Bool => 1,
            Self::Int2 => 2,
            Self::Int4 | Self::Float4 | Self::Date => 4,
            Self::Int8 | Self::Float8 | Self::Time | Self::Timestamp | Self::TimestampTz => 8,
            Self::Interval | Self::Uuid => 16,
            Self::Catalog(CatalogType::Char) => 1,
            Self::Catalog(CatalogType::Name) => 64,
            Self::Catalog(ty) if ty.is_oid() => 4,
            _ => -1,
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8)
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Self::Float4 | Self::Float8)
    }

    pub fn is_number(&self) -> bool {
        self.is_integer() || self.is_float() || matches!(self, Self::Numeric(_))
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text | Self::Varchar(_) | Self::Char(_))
    }
}

/// The name as PostgreSQL's `format_type` spells it.
impl SqlType {
    /// Its name with the digits of a second, if it is a type that has any.
    pub fn name_with_digits(&self, digits: Option<u64>) -> String {
        match (self, digits) {
            (Self::Time | Self::Timestamp | Self::TimestampTz, Some(digits)) => {
                self.to_string().replacen(' ', &format!("({digits}) "), 1)
            }
            (Self::Interval, Some(digits)) => format!("interval({digits})"),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Numeric(n) if n.form == NumericForm::Declared => {
                return write!(f, "numeric({},{})", n.precision, n.scale);
            }
            Self::Varchar(Some(length)) => return write!(f, "character varying({length})"),
            Self::Char(Some(length)) => return write!(f, "character({length})"),
            Self::Array(element) => return write!(f, "{element}[]"),
            Self::Catalog(CatalogType::Char) => "\"char\"",
            Self::Catalog(_) => return f.write_str(self.postgres().name()),
            Self::Foreign(foreign) => return foreign.fmt(f),
            Self::Bool => "boolean",
            Self::Int2 => "smallint",
            Self::Int4 => "integer",
            Self::Int8 => "bigint",
            Self::Float4 => "real",
            Self::Float8 => "double precision",
            Self::Numeric(_) => "numeric",
            Self::Text => "text",
            Self::Varchar(None) => "character varying",
            Self::Char(None) => "character",
            Self::Bytea => "bytea",
            Self::Date => "date",
            Self::Time => "time without time zone",
            Self::Timestamp => "timestamp without time zone",
            Self::TimestampTz => "timestamp with time zone",
            Self::Interval => "interval",
            Self::Uuid => "uuid",
            Self::Json => "json",
            Self::Jsonb => "jsonb",
            Self::Unknown => "unknown",
        })
    }
}

/// A column of a table or a result.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub ty: SqlType,
    #[serde(default, skip_serializing_if = "Facets::is_none")]
    pub facets: Facets,
    /// For a result column that is a table's own, the table's OID and the column's number in it.
    /// Drivers look up nullability by these. Two columns are equal whatever their facets and origins.
    #[serde(skip)]
    pub origin: Option<(u32, i16)>,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: SqlType) -> Self {
        Self::declared(name, ty.into())
    }

    pub fn declared(name: impl Into<String>, Declared { ty, facets }: Declared) -> Self {
        Self { name: name.into(), ty, facets, origin: None }
    }

    pub fn declaration(&self) -> Declared {
        Declared { ty: self.ty.clone(), facets: self.facets }
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.ty == other.ty
    }
}

impl Hash for Column {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.ty).hash(state);
    }
}

/// The layout of batches that hold these columns. Any of them may be NULL.
pub fn arrow_schema(columns: &[Column]) -> SchemaRef {
    let fields: Vec<Field> = columns.iter().map(|c| Field::new(&c.name, c.ty.arrow(), true)).collect();
    Arc::new(Schema::new(fields))
}
