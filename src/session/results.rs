//! The results that a session makes itself: `SHOW`, `EXPLAIN` and `sp_describe_first_result_set`.

use datafusion::arrow::array::RecordBatch;
use futures::StreamExt;

use super::{Columns, Outcome, Session, Tag, Values};
use crate::error::Result;
use crate::sql::Statement;
use crate::types::{Batches, Builder, Column, NumericForm, SqlType, Zone, arrow_schema};

/// The leading columns of SQL Server's procedure, in its order.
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

/// A statement's result columns, given those of the query in it.
pub fn columns(session: &Session, statement: &Statement, selected: Option<&[Column]>) -> Result<Option<Columns>> {
    let texts = |names: &[&str]| Some(names.iter().map(|name| Column::new(*name, SqlType::Text)).collect());
    Ok(match statement {
        Statement::Query(_) => selected.map(Columns::from),
        Statement::Fetch { name, moves: false, .. } => session.cursor(name).ok().map(|cursor| cursor.columns.clone()),
        Statement::Explain { .. } => texts(&["QUERY PLAN"]),
        Statement::Show(name) if name == "all" => texts(&["name", "setting"]),
        Statement::Show(name) => texts(&[session.settings().get(name)?.0]),
        _ => None,
    })
}

pub fn show(name: &str, columns: &[Column], settings: &Values) -> Result<Outcome> {
    match name {
        "all" => of_text(
            columns,
            settings.all().map(|(name, value)| [Some(name.into()), Some(value.into())]),
            Tag::Bare("SHOW"),
        ),
        _ => of_text(columns, [[Some(settings.get(name)?.1.into())]], Tag::Bare("SHOW")),
    }
}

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

/// Rows whose values are given in their text forms.
pub fn of_text<const N: usize>(
    columns: &[Column],
    rows: impl IntoIterator<Item = [Option<String>; N]>,
    tag: Tag,
) -> Result<Outcome> {
    rows_of_text(columns, rows).map(|(batches, columns)| Outcome::Rows(batches, columns, tag))
}

pub fn rows_of_text<const N: usize>(
    columns: &[Column],
    rows: impl IntoIterator<Item = [Option<String>; N]>,
) -> Result<(Batches, Columns)> {
    let mut builders: Vec<Builder> = columns.iter().map(|column| Builder::new(&column.ty)).collect();
    for row in rows {
        for (builder, value) in builders.iter_mut().zip(row) {
            match value {
                Some(text) => builder.push_text(&text, Zone::UTC)?,
                None => builder.push_null(),
            }
        }
    }
    let batch = RecordBatch::try_new(arrow_schema(columns), builders.iter_mut().map(Builder::finish).collect())?;
    Ok((futures::stream::iter([Ok(batch)]).boxed(), columns.into()))
}
