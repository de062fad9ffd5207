//! Type names, PostgreSQL's and T-SQL's, and the types that they mean.

use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, BinaryLength, CharacterLength, DataType, ExactNumberInfo, TimezoneInfo,
};

use super::Capacity;
use crate::error::{Error, Result};
use crate::types::{Casing, CatalogType, Declared, Dialect, Facets, Foreign, Numeric, SqlType, Subtype};
use crate::{bail, error};

/// SQL Server's types that linkwire has nothing for.
const UNSUPPORTED: [&str; 3] = ["cursor", "rowversion", "sql_variant"];
/// PostgreSQL's limit on `varchar(n)`.
const MAX_LENGTH: u64 = 10 * 1024 * 1024;

/// A type where a column, a variable or a parameter is declared. In T-SQL, one that is not known may be a user's.
pub fn declared_type(name: &DataType, dialect: Dialect) -> Result<Declared> {
    match (with_facets(name, dialect, 1), name) {
        (Err(error), DataType::Custom(path, arguments)) if dialect.is_tsql() && arguments.is_empty() => {
            let parts = super::name_parts(path);
            if parts.iter().any(|part| UNSUPPORTED.iter().any(|known| part.matches(known))) {
                return Err(error);
            }
            let name = parts.iter().map(super::Name::to_sql).collect::<Vec<_>>().join(".");
            Ok(Declared::of(Foreign::Opaque { name }.into(), Subtype::Alias))
        }
        (declared, _) => declared,
    }
}

/// The type of a cast.
pub fn cast_type(name: &DataType, dialect: Dialect) -> Result<Declared> {
    with_facets(name, dialect, 30)
}

/// `length` is that of a text or of bytes for which T-SQL is given none.
fn with_facets(name: &DataType, dialect: Dialect, length: u32) -> Result<Declared> {
    let written = name.to_string().to_lowercase().replace(['[', ']', '"'], "");
    let (word, size) =
        written.split_once('(').map_or((&written[..], None), |(word, rest)| (word, Some(rest.trim_end_matches(')'))));
    let word = word.strip_prefix("sys.").unwrap_or(word);
    if matches!(name, DataType::Array(_)) {
        return sql_type(name).map(Declared::from);
    }
    let number = size.and_then(|size| size.parse().ok());
    if !dialect.is_tsql() {
        return Ok(Declared { ty: sql_type(name)?, facets: Facets::of_type(word, number) });
    }
    let ty = match (word, size) {
        ("varchar" | "nvarchar" | "character varying" | "char varying", None) => SqlType::Varchar(Some(length)),
        ("char" | "nchar" | "character", None) => SqlType::Char(Some(length)),
        ("sysname", None) => SqlType::Varchar(Some(128)),
        ("decimal" | "numeric" | "dec", None) => SqlType::Numeric(Numeric::declared(18, 0)),
        ("datetimeoffset", _) => Foreign::DateTimeOffset.into(),
        ("geography" | "geometry" | "hierarchyid" | "xml", None) => Foreign::Opaque { name: word.into() }.into(),
        _ => sql_type(name)?,
    };
    let is_bare_bytes = ty == SqlType::Bytea && size.is_none();
    Ok(Declared { ty, facets: Facets::of_type(word, if is_bare_bytes { Some(length) } else { number }) })
}

pub fn sql_type(name: &DataType) -> Result<SqlType> {
    use DataType as T;
    let zoned = |zone: &TimezoneInfo| matches!(zone, TimezoneInfo::WithTimeZone | TimezoneInfo::Tz);
    Ok(match name {
        T::Bool | T::Boolean | T::Bit(None) => SqlType::Bool,
        T::TinyInt(None) | T::SmallInt(None) | T::Int2(None) => SqlType::Int2,
        T::Int(None) | T::Integer(None) | T::Int4(None) => SqlType::Int4,
        T::BigInt(None) | T::Int8(None) => SqlType::Int8,
        T::Real | T::Float4 | T::Float(ExactNumberInfo::Precision(1..=24)) => SqlType::Float4,
        T::DoublePrecision | T::Float8 | T::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..=53)) => {
            SqlType::Float8
        }
        T::Numeric(digits) | T::Decimal(digits) | T::Dec(digits) => numeric(digits)?,
        T::Text => SqlType::Text,
        T::Varchar(size) | T::CharacterVarying(size) | T::CharVarying(size) | T::Nvarchar(size) => {
            SqlType::Varchar(declared_length(size)?)
        }
        T::Char(size) | T::Character(size) => SqlType::Char(declared_length(size)?.or(Some(1))),
        T::Bytea | T::Varbinary(_) | T::Binary(_) => SqlType::Bytea,
        T::Date => SqlType::Date,
        T::Time(_, zone) if !zoned(zone) => SqlType::Time,
        T::Time(None, _) => Foreign::TimeTz.into(),
        T::Timestamp(_, zone) if zoned(zone) => SqlType::TimestampTz,
        T::Timestamp(..) | T::Datetime(None) => SqlType::Timestamp,
        T::Interval { fields: None, .. } => SqlType::Interval,
        T::Regclass => SqlType::Catalog(CatalogType::RegClass),
        T::Uuid => SqlType::Uuid,
        T::JSON => SqlType::Json,
        T::JSONB => SqlType::Jsonb,
        T::Array(ArrayElemTypeDef::SquareBracket(element, _)) => match sql_type(element)? {
            array @ SqlType::Array(_) => array,
            element => SqlType::Array(Box::new(element)),
        },
        T::Custom(path, arguments) => {
            let last = path.0.last().and_then(|part| part.as_ident());
            named(&last.map(|word| word.value.to_lowercase()).unwrap_or_default(), arguments)?
        }
        _ => return Err(unknown(name)),
    })
}

/// The p of `timestamp(p)` and similar types, if it asks for fewer digits than a microsecond has.
pub fn fraction_digits(name: &DataType) -> Option<u64> {
    let digits = match name {
        DataType::Time(digits, _) | DataType::Timestamp(digits, _) | DataType::Interval { precision: digits, .. } => {
            *digits
        }
        DataType::Custom(_, arguments)
            if matches!(sql_type(name), Ok(SqlType::Time | SqlType::Timestamp | SqlType::TimestampTz)) =>
        {
            arguments.first()?.parse().ok()
        }
        _ => None,
    };
    digits.filter(|digits| *digits < 6)
}

/// The limit of a T-SQL type, if the type that linkwire maps it to holds more.
pub fn capacity(name: &DataType) -> Option<Capacity> {
    match name {
        DataType::TinyInt(_) => Some(Capacity::Tinyint),
        DataType::Binary(Some(length)) | DataType::Varbinary(Some(BinaryLength::IntegerLength { length })) => {
            Some(Capacity::Bytes(*length))
        }
        DataType::Custom(_, arguments) if matches!(sql_type(name), Ok(SqlType::Bytea)) => {
            arguments.first()?.parse().ok().map(Capacity::Bytes)
        }
        DataType::Custom(path, _) => {
            path.0.last()?.as_ident()?.value.eq_ignore_ascii_case("tinyint").then_some(Capacity::Tinyint)
        }
        _ => None,
    }
}

/// Resolves a type that sqlparser has no variant for, or one in quotes or under a schema.
fn named(name: &str, arguments: &[String]) -> Result<SqlType> {
    let numbers: Vec<u64> = arguments.iter().filter_map(|argument| argument.parse().ok()).collect();
    let size = || numbers.first().copied().map(length).transpose();
    Ok(match name {
        "bool" | "bit" => SqlType::Bool,
        "int2" | "smallint" | "tinyint" => SqlType::Int2,
        "int4" | "int" => SqlType::Int4,
        "int8" | "bigint" => SqlType::Int8,
        "float4" | "real" => SqlType::Float4,
        "float" if matches!(numbers[..], [1..=24]) => SqlType::Float4,
        "float8" | "float" => SqlType::Float8,
        "numeric" | "decimal" => numeric(&match numbers[..] {
            [] => ExactNumberInfo::None,
            [precision] => ExactNumberInfo::Precision(precision),
            [precision, scale, ..] => ExactNumberInfo::PrecisionAndScale(precision, scale as i64),
        })?,
        "money" => SqlType::Numeric(Numeric::declared(19, 4)),
        "smallmoney" => SqlType::Numeric(Numeric::declared(10, 4)),
        "text" | "ntext" | "sysname" => SqlType::Text,
        "varchar" | "nvarchar" => SqlType::Varchar(size()?),
        "bpchar" => SqlType::Char(size()?),
        "char" if arguments.is_empty() => SqlType::Catalog(CatalogType::Char),
        "char" | "nchar" => SqlType::Char(size()?.or(Some(1))),
        "bytea" | "varbinary" | "binary" | "image" => SqlType::Bytea,
        "date" => SqlType::Date,
        "time" => SqlType::Time,
        "timestamp" | "datetime" | "datetime2" | "smalldatetime" => SqlType::Timestamp,
        "timestamptz" | "datetimeoffset" => SqlType::TimestampTz,
        "interval" => SqlType::Interval,
        "uuid" | "uniqueidentifier" => SqlType::Uuid,
        "json" => SqlType::Json,
        "jsonb" => SqlType::Jsonb,
        "citext" => Foreign::CiText { casing: Casing::Simple }.into(),
        _ if let Some(foreign) = Foreign::named(name).filter(|_| arguments.is_empty()) => foreign.into(),
        _ if let Some(element) = name.strip_prefix('_').filter(|element| !element.starts_with('_')) => {
            SqlType::Array(Box::new(named(element, arguments)?))
        }
        _ => SqlType::Catalog(CatalogType::named(name).ok_or_else(|| unknown(name))?),
    })
}

fn unknown(name: impl ToString) -> Error {
    error!(UNDEFINED_OBJECT, "type \"{}\" does not exist", name.to_string().to_lowercase())
}

fn numeric(digits: &ExactNumberInfo) -> Result<SqlType> {
    let (precision, scale) = match *digits {
        ExactNumberInfo::None => return Ok(SqlType::NUMERIC),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    match (u8::try_from(precision), u8::try_from(scale)) {
        (Ok(precision @ 1..=Numeric::MAX_PRECISION), Ok(scale)) if scale <= precision => {
            Ok(SqlType::Numeric(Numeric::declared(precision, scale)))
        }
        _ => Err(error!(INVALID_PARAMETER_VALUE, "type numeric({precision},{scale}) is not supported")
            .hint(format!("Precision runs from 1 to {}, and scale from 0 to the precision.", Numeric::MAX_PRECISION))),
    }
}

fn declared_length(size: &Option<CharacterLength>) -> Result<Option<u32>> {
    match size {
        Some(CharacterLength::IntegerLength { length: characters, .. }) => length(*characters).map(Some),
        Some(CharacterLength::Max) | None => Ok(None),
    }
}

fn length(characters: u64) -> Result<u32> {
    if !(1..=MAX_LENGTH).contains(&characters) {
        bail!(INVALID_PARAMETER_VALUE, "the length of a text type must be from 1 to {MAX_LENGTH}");
    }
    Ok(characters as u32)
}
