//! Rows at a linked server, as the binder puts them into a plan.

use std::any::Any;
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::logical_expr::TableSource;

use crate::source::{Passthrough, RemoteColumn, RemoteTable, Server};
use crate::types::Value;

/// A remote table or `OPENQUERY` result, which the binder makes the source of a `TableScan`.
#[derive(Clone, Debug)]
pub struct RemoteRelation {
    pub server: Arc<Server>,
    pub rows: RemoteRows,
}

#[derive(Clone, Debug)]
pub enum RemoteRows {
    Table(Arc<RemoteTable>),
    Passthrough { query: Arc<Passthrough>, arguments: Vec<Value> },
}

struct Source {
    relation: RemoteRelation,
    schema: SchemaRef,
}

impl RemoteRelation {
    pub fn columns(&self) -> &[RemoteColumn] {
        match &self.rows {
            RemoteRows::Table(table) => &table.columns,
            RemoteRows::Passthrough { query, .. } => &query.columns,
        }
    }

    /// Makes the source of a `TableScan`, whose schema has one nullable field for each column, in order, with unique
    /// names.
    pub fn into_source(self) -> Arc<dyn TableSource> {
        let mut taken = HashSet::new();
        let field = |(position, column): (usize, &RemoteColumn)| {
            let mut name = column.name.clone();
            while !taken.insert(name.clone()) {
                name = format!("{name}:{position}");
            }
            Field::new(name, column.ty.arrow(), true)
        };
        let fields: Vec<Field> = self.columns().iter().enumerate().map(field).collect();
        Arc::new(Source { relation: self, schema: Arc::new(Schema::new(fields)) })
    }

    /// The remote relation behind a `TableScan`'s source, if there is one.
    pub fn of(source: &dyn TableSource) -> Option<&Self> {
        (source as &dyn Any).downcast_ref::<Source>().map(|source| &source.relation)
    }
}

impl TableSource for Source {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }
}
