//! Values to and from PostgreSQL. Results come in binary, which builders read as it is.

use bytes::BytesMut;
use tokio_postgres::types::{Format as WireFormat, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::bail;
use crate::error::Result;
use crate::source::datum::Datum;
use crate::types::{Builder, Encoder, Format, SqlType, Value, Zone};

type Outcome<T> = Result<T, Box<dyn std::error::Error + Sync + Send>>;

/// A field's bytes, whatever its type.
pub struct Raw<'a>(pub Option<&'a [u8]>);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Outcome<Self> {
        Ok(Self(Some(bytes)))
    }

    fn from_sql_null(_: &Type) -> Outcome<Self> {
        Ok(Self(None))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// Whether linkwire can read a type's binary form.
pub fn is_readable(ty: &Type) -> bool {
    is_sent_as_text(ty) || SqlType::from_postgres(ty.oid(), -1).is_some()
}

fn is_sent_as_text(ty: &Type) -> bool {
    matches!(*ty, Type::TEXT | Type::VARCHAR | Type::NAME | Type::XML | Type::VOID)
        || matches!(ty.kind(), Kind::Enum(_))
}

/// How the fields of one result column get into its builder.
pub enum Reading {
    Binary,
    Text,
    /// The fields are of this other type, and must be converted.
    Converted(SqlType),
    /// The fields are of an unreadable type with this name, which the statement should have cast.
    Impossible(String),
}

impl Reading {
    pub fn new(delivered: &Type, wanted: &SqlType) -> Self {
        match SqlType::from_postgres(delivered.oid(), -1) {
            Some(ty) if ty.postgres() == wanted.postgres() => Self::Binary,
            _ if is_sent_as_text(delivered) => Self::Text,
            Some(ty) => Self::Converted(ty),
            None => Self::Impossible(delivered.name().into()),
        }
    }

    #[inline]
    pub fn push(&self, Raw(field): Raw, builder: &mut Builder) -> Result<()> {
        match (self, field) {
            (Self::Binary, Some(bytes)) => builder.push_binary(bytes),
            (_, None) => Datum::Null.push(builder),
            (Self::Text, Some(bytes)) => Datum::Bytes(bytes).push(builder),
            (Self::Converted(ty), Some(bytes)) => Datum::of(&Value::from_binary(ty, bytes)?).push(builder),
            (Self::Impossible(name), _) => bail!(DATATYPE_MISMATCH, "type {name} cannot be read as {}", builder.ty()),
        }
    }
}

pub fn parameter_type(ty: &SqlType) -> Type {
    if *ty == SqlType::Unknown { Type::UNKNOWN } else { ty.postgres() }
}

/// A parameter in binary, which no session setting can misread. An untyped one is sent as text.
#[derive(Debug)]
pub struct Parameter {
    bytes: Option<Vec<u8>>,
    untyped: bool,
}

impl Parameter {
    pub fn new(value: &Value) -> Result<Self> {
        let array = value.scalar.to_array()?;
        let encoder = Encoder::new(&array, &value.ty, Format::Binary, Zone::UTC)?;
        let bytes = (!value.is_null()).then(|| {
            let mut bytes = Vec::new();
            encoder.write(0, &mut bytes);
            bytes
        });
        Ok(Self { bytes, untyped: value.ty == SqlType::Unknown })
    }
}

impl ToSql for Parameter {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Outcome<IsNull> {
        let Some(bytes) = &self.bytes else { return Ok(IsNull::Yes) };
        out.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> WireFormat {
        if self.untyped { WireFormat::Text } else { WireFormat::Binary }
    }

    to_sql_checked!();
}
