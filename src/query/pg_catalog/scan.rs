//! A catalog table as DataFusion reads it. Only the columns that a query uses are ever worked out.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::{Objects, SystemTable, rows};
use crate::error::Result;
use crate::query::moment::OfRun;
use crate::types::{Builder, SqlType, Value, Zone, arrow_schema};

pub struct Scan {
    pub table: &'static SystemTable,
    pub objects: OfRun<Objects>,
}

impl SystemTable {
    /// The value of a column that nothing fills.
    pub fn default_of(&self, position: usize) -> Result<Value> {
        let ty = &self.definition.columns[position].ty;
        match ty.base() {
            _ if !self.definition.not_null.contains(&position) => Ok(Value::null(ty.clone())),
            SqlType::Array(_) => Value::from_text(ty, "{}", Zone::UTC),
            text if text.is_text() => Value::from_text(ty, "", Zone::UTC),
            _ => Value::from_text(ty, "0", Zone::UTC),
        }
    }
}

/// A value that goes into a catalog's column, or that a catalog function returns.
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// In the text form of the column's type.
    Text(Cow<'a, str>),
}

impl Cell<'_> {
    pub fn push_to(self, builder: &mut Builder) -> Result<()> {
        match self {
            Self::Null => {
                builder.push_null();
                Ok(())
            }
            Self::Bool(value) => builder.push_bool(value),
            Self::Int(value) => builder.push_int(value),
            Self::Text(text) => builder.push_text(&text, Zone::UTC),
        }
    }

    /// An array's text form.
    pub fn list(items: impl IntoIterator<Item = impl ToString>) -> Self {
        let quoted = |item: String| format!("\"{}\"", item.replace('\\', "\\\\").replace('"', "\\\""));
        format!("{{{}}}", items.into_iter().map(|item| quoted(item.to_string())).collect::<Vec<_>>().join(",")).into()
    }
}

macro_rules! cell_from {
    ($($ty:ty => |$value:ident| $cell:expr,)*) => {$(
        impl<'a> From<$ty> for Cell<'a> {
            fn from($value: $ty) -> Self {
                $cell
            }
        }
    )*};
}

cell_from! {
    bool => |value| Self::Bool(value),
    i16 => |value| Self::Int(value.into()),
    i32 => |value| Self::Int(value.into()),
    i64 => |value| Self::Int(value),
    usize => |value| Self::Int(value as i64),
    String => |value| Self::Text(value.into()),
    &'a str => |value| Self::Text(value.into()),
    &'a String => |value| Self::Text(value.into()),
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// The wanted columns of a table, while they are filled.
pub struct Fill {
    table: &'static SystemTable,
    wanted: Vec<(usize, Option<ArrayRef>)>,
    pub rows: usize,
}

impl Fill {
    pub fn column<'a>(&mut self, name: &str, cells: &mut dyn Iterator<Item = Cell<'a>>) -> Result<()> {
        let columns = &self.table.definition.columns;
        if let Some((position, array)) = self.wanted.iter_mut().find(|(position, _)| columns[*position].name == name) {
            let mut builder = Builder::new(&columns[*position].ty);
            for cell in cells {
                cell.push_to(&mut builder)?;
            }
            *array = Some(builder.finish());
        }
        Ok(())
    }
}

#[async_trait]
impl TableProvider for Scan {
    fn schema(&self) -> SchemaRef {
        arrow_schema(&self.table.definition.columns)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let positions = projection.cloned().unwrap_or_else(|| (0..self.table.definition.columns.len()).collect());
        let schema = Arc::new(self.schema().project(&positions)?);
        let mut fill =
            Fill { table: self.table, wanted: positions.into_iter().map(|at| (at, None)).collect(), rows: 0 };
        rows::fill(self.table.name(), self.objects.get()?, &mut fill)?;

        let mut arrays = Vec::new();
        for (position, filled) in fill.wanted {
            arrays
                .push(filled.map_or_else(|| self.table.default_of(position)?.scalar.to_array_of_size(fill.rows), Ok)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(fill.rows));
        let batch = RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![batch]], schema, None)?)
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.table.name())
    }
}
