//! The views in the schema `linkwire`, whose rows other modules supply.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, new_empty_array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::scalar::ScalarValue;

use crate::catalog::{Definitions, Rights};
use crate::error::Result;
use crate::types::{Column, Value, arrow_schema};

type Rows = dyn Fn(&Rights) -> Result<Vec<Vec<Value>>> + Send + Sync;

pub struct SystemView {
    pub name: &'static str,
    pub columns: Vec<Column>,
    /// Called when a query that reads it runs, for the rows that its reader may see. A value's type is its column's.
    pub rows: Box<Rows>,
}

/// A view as one user sees it.
pub struct Seen {
    pub view: Arc<SystemView>,
    pub definitions: Arc<Definitions>,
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

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let rows = (self.view.rows)(&self.definitions.rights(&self.user))?;
        let arrays = self.view.columns.iter().enumerate().map(|(position, column)| match rows.is_empty() {
            true => Ok(new_empty_array(&column.ty.arrow())),
            false => ScalarValue::iter_to_array(rows.iter().map(|row| row[position].scalar.clone())),
        });
        let batch = RecordBatch::try_new(self.schema(), arrays.collect::<Result<_, _>>()?)?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![batch]], self.schema(), projection.cloned())?)
    }
}
