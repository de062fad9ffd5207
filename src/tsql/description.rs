//! A column as SQL Server's procedures describe it.

use crate::types::{Column, NumericForm, SqlType};

/// The leading columns of `sp_describe_first_result_set`, in its order.
pub const DESCRIPTION: [(&str, SqlType); 10] = [
    ("is_hidden", SqlType::Bool),
    ("column_ordinal", SqlType::Int4),
    ("name", SqlType::Text),
    ("is_nullable", SqlType::Bool),
    ("system_type_id", SqlType::Int4),
    ("system_type_name", SqlType::Text),
    ("max_length", SqlType::Int4),
    ("precision", SqlType::Int2),
    ("scale", SqlType::Int2),
    ("collation_name", SqlType::Text),
];

/// A row of [`DESCRIPTION`]. The type is the one that a client receives, so it is PostgreSQL's.
pub fn describe_column((column, ordinal): (&Column, i32)) -> [Option<String>; 10] {
    let ty = &column.ty;
    let (precision, scale) = precision_and_scale(ty);
    let max_length = match ty {
        SqlType::Varchar(Some(length)) | SqlType::Char(Some(length)) => i64::from(*length),
        _ => ty.size().into(),
    };
    [
        Some("false".into()),
        Some(ordinal.to_string()),
        Some(column.name.clone()),
        Some("true".into()),
        Some(ty.postgres().oid().to_string()),
        Some(ty.to_string()),
        Some(max_length.to_string()),
        Some(precision.to_string()),
        Some(scale.to_string()),
        ty.is_text().then(|| "C.UTF-8".into()),
    ]
}

/// As SQL Server counts them. Both are 0 for a type that has none.
pub fn precision_and_scale(ty: &SqlType) -> (u8, u8) {
    match ty {
        SqlType::Bool => (1, 0),
        SqlType::Int2 => (5, 0),
        SqlType::Int4 | SqlType::Date => (10, 0),
        SqlType::Int8 => (19, 0),
        SqlType::Float4 => (24, 0),
        SqlType::Float8 => (53, 0),
        SqlType::Time => (15, 6),
        SqlType::Timestamp => (26, 6),
        SqlType::TimestampTz => (33, 6),
        SqlType::Numeric(numeric) if numeric.form != NumericForm::Bare => (numeric.precision, numeric.scale),
        _ => (0, 0),
    }
}
