//! The views in the schema `linkwire`, whose rows other modules supply.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, new_empty_array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::scalar::ScalarValue;

use super::moment::OfRun;
use crate::catalog::Rights;
use crate::error::Result;
use crate::storage::Comparison;
use crate::txn::State;
use crate::types::{Column, SqlType, Value, arrow_schema};

/// Who reads a view, and what their query asks of it.
pub struct Viewer<'a> {
    pub state: &'a State,
    pub rights: Rights<'a>,
    filters: &'a [Expr],
}

impl<'a> Viewer<'a> {
    /// A user who wants all the rows that they may see.
    pub fn new(state: &'a State, user: &'a str) -> Self {
        Self { state, rights: state.definitions.rights(user), filters: &[] }
    }

    /// False if the query leaves out each row that has this text in this column, so that none need be made.
    pub fn wants(&self, column: &str, text: &str) -> bool {
        let may_be_it =
            |operand: &&Expr| operand.as_literal().and_then(ScalarValue::try_as_str).is_none_or(|it| it == Some(text));
        let comparisons = self.filters.iter().filter_map(Comparison::of);
        let mut equalities = comparisons.filter(|it| it.operator == Operator::Eq && it.column.name == column);
        equalities.all(|equality| equality.operands.iter().any(may_be_it))
    }
}

type Rows = dyn Fn(&Viewer) -> Result<Vec<Vec<Value>>> + Send + Sync;

pub struct SystemView {
    pub name: &'static str,
    pub columns: Vec<Column>,
    /// Called when a query that reads it runs, for the rows that its reader may see. A value's type is its column's.
    pub rows: Box<Rows>,
}

/// A column of a view over items of type `T`: its name, its type and how to get its value.
pub type Field<T> = (&'static str, SqlType, fn(&T) -> ScalarValue);

impl SystemView {
    /// With a row for each item that `owner` lists.
    pub fn of<O: Send + Sync + 'static, T: 'static>(
        owner: &Arc<O>,
        name: &'static str,
        fields: Vec<Field<T>>,
        items: fn(&O, &Viewer) -> Result<Vec<T>>,
    ) -> Self {
        let columns = fields.iter().map(|(name, ty, _)| Column::new(*name, ty.clone())).collect();
        // Weak, because the engine that keeps the view is kept by its owner.
        let owner = Arc::downgrade(owner);
        let rows = move |viewer: &Viewer| {
            let row =
                |item: &T| fields.iter().map(|(_, ty, get)| Value { ty: ty.clone(), scalar: get(item) }).collect();
            Ok(owner.upgrade().map_or(Ok(vec![]), |owner| items(&owner, viewer))?.iter().map(row).collect())
        };
        Self { name, columns, rows: Box::new(rows) }
    }
}

/// Microseconds since 1970 as a `timestamptz`.
pub fn instant(micros: Option<i64>) -> ScalarValue {
    ScalarValue::TimestampMicrosecond(micros, Some("+00:00".into()))
}

/// A view as one user sees it.
pub struct Seen {
    pub view: Arc<SystemView>,
    pub state: OfRun<State>,
    pub user: String,
}

impl fmt::Debug for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.view.name)
    }
}

#[async_trait]
impl TableProvider for Seen {
    fn schema(&self) -> SchemaRef {
        arrow_schema(&self.view.columns)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let rows = (self.view.rows)(&Viewer { filters, ..Viewer::new(self.state.get()?, &self.user) })?;
        let arrays = self.view.columns.iter().enumerate().map(|(position, column)| match rows.is_empty() {
            true => Ok(new_empty_array(&column.ty.arrow())),
            false => ScalarValue::iter_to_array(rows.iter().map(|row| row[position].scalar.clone())),
        });
        let batch = RecordBatch::try_new(self.schema(), arrays.collect::<Result<_, _>>()?)?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![batch]], self.schema(), projection.cloned())?)
    }
}
