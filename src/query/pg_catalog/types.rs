//! The types that `pg_type` lists, and the functions that it says read and write them.

use std::sync::LazyLock;

use crate::types::{CatalogType, SqlType};
use tokio_postgres::types::Type;

/// Each type's input, output, receive and send function, in that order. Drivers know a type by them.
const ROLES: [&str; 4] = ["in", "out", "recv", "send"];
const FIRST_FUNCTION_OID: i64 = 12_000;

pub static TYPES: LazyLock<Vec<SqlType>> = LazyLock::new(|| {
    use SqlType::*;
    let plain = [
        Bool,
        Bytea,
        Int8,
        Int2,
        Int4,
        Text,
        Json,
        Float4,
        Float8,
        Char(None),
        Varchar(None),
        Date,
        Time,
        Timestamp,
        TimestampTz,
        Interval,
        SqlType::NUMERIC,
        Uuid,
        Jsonb,
    ];
    let elements: Vec<_> = plain.into_iter().chain(CatalogType::ALL.map(Catalog)).collect();
    let arrays = elements.iter().map(|element| Array(Box::new(element.clone())));
    elements.iter().cloned().chain(arrays).collect()
});

/// Each function's OID and name.
pub static FUNCTIONS: LazyLock<Vec<(i64, String)>> = LazyLock::new(|| {
    let mut stems: Vec<_> = TYPES.iter().map(stem).collect();
    stems.dedup();
    (FIRST_FUNCTION_OID..).zip(stems.iter().flat_map(|stem| ROLES.map(|role| format!("{stem}{role}")))).collect()
});

fn stem(ty: &SqlType) -> String {
    use SqlType::*;
    match ty {
        Array(_) => "array_".into(),
        Date
        | Time
        | Timestamp
        | TimestampTz
        | Interval
        | Numeric(_)
        | Uuid
        | Json
        | Jsonb
        | Catalog(CatalogType::Record) => {
            format!("{}_", ty.postgres().name())
        }
        _ => ty.postgres().name().into(),
    }
}

pub fn oid(ty: &SqlType) -> i64 {
    ty.postgres().oid().into()
}

/// The OID of one of a type's functions, by one of [`ROLES`].
pub fn function(ty: &SqlType, role: &str) -> Option<i64> {
    let wanted = format!("{}{role}", stem(ty));
    FUNCTIONS.iter().find(|(_, name)| *name == wanted).map(|(oid, _)| *oid)
}

/// The types that no value has, and that tools compare a function's result type with.
pub fn pseudo_types() -> impl Iterator<Item = Type> {
    [Type::TRIGGER, Type::EVENT_TRIGGER, Type::VOID, Type::INTERNAL, Type::CSTRING].into_iter()
}

pub fn with_oid(wanted: i64, modifier: i32) -> Option<SqlType> {
    let wanted = u32::try_from(wanted).ok()?;
    SqlType::from_postgres(wanted, modifier).or_else(|| SqlType::catalog_type(wanted))
}

pub fn element(ty: &SqlType) -> Option<SqlType> {
    match ty {
        SqlType::Array(element) => Some(element.as_ref().clone()),
        SqlType::Catalog(CatalogType::Int2Vector) => Some(SqlType::Int2),
        SqlType::Catalog(CatalogType::OidVector) => Some(SqlType::OID),
        _ => None,
    }
}

/// `typcategory`.
pub fn category(ty: &SqlType) -> &'static str {
    match ty.base() {
        _ if *ty == SqlType::Catalog(CatalogType::Char) => "Z",
        _ if *ty == SqlType::Catalog(CatalogType::Record) => "P",
        SqlType::Array(_) => "A",
        SqlType::Bool => "B",
        SqlType::Date | SqlType::Time | SqlType::Timestamp | SqlType::TimestampTz => "D",
        SqlType::Interval => "T",
        number if number.is_number() => "N",
        text if text.is_text() || text.foreign().is_some() => "S",
        _ => "U",
    }
}

/// The OID of the collation `default`, for the types that have one.
pub fn collation(ty: &SqlType) -> i64 {
    if category(&element(ty).unwrap_or_else(|| ty.clone())) == "S" { 100 } else { 0 }
}

/// `typstorage`: plain or extended.
pub fn storage(ty: &SqlType) -> &'static str {
    if ty.size() > 0 { "p" } else { "x" }
}

/// `typalign`.
pub fn alignment(ty: &SqlType) -> &'static str {
    match ty.size() {
        1 | 64 => "c",
        2 => "s",
        8 | 16 => "d",
        _ => "i",
    }
}
