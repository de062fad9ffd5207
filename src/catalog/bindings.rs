//! What the names in a stored query stood for when it was created.
//!
//! A view or cached table keeps its query as text, which is bound again at each use. It is bound against this record
//! and not against the present definitions, so a renamed table is still found and a new table or column is not seen.
//! The catalog stores the record as JSON, so these names are part of the data folder's format.

use serde::{Deserialize, Serialize};

use super::{DEFAULT_SCHEMA, Relation, RelationId};
use crate::error::Result;
use crate::sql::QualifiedName;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bindings {
    pub relations: Vec<BoundRelation>,
    /// `None` for a query of format 1 whose sources have not been reached since the upgrade.
    pub remote: Option<Vec<BoundRemote>>,
}

/// A local relation, with the schema and name by which the query knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoundRelation {
    pub id: RelationId,
    pub schema: String,
    pub name: String,
    pub columns: Vec<BoundColumn>,
}

/// A table at a linked server, or an `OPENQUERY`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoundRemote {
    /// The parts of the four-part name as typed, or the server and the text of the `OPENQUERY`.
    pub written: Vec<String>,
    /// The source's own spelling of the table's name.
    pub table: Option<String>,
    pub columns: Vec<BoundColumn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoundColumn {
    /// The name by which the query knows the column.
    pub label: String,
    /// The column's present name.
    pub name: String,
    pub usage: Usage,
}

/// How a query uses a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Usage {
    Unused,
    /// Only through `*`.
    Wildcard,
    Named,
}

impl BoundColumn {
    pub fn new(name: &str, usage: Usage) -> Self {
        Self { label: name.into(), name: name.into(), usage }
    }
}

impl BoundRelation {
    /// A relation as it is now, with one usage for all its columns.
    pub fn of(relation: &Relation, usage: Usage) -> Self {
        let columns = relation.columns.iter().map(|column| BoundColumn::new(&column.name, usage)).collect();
        Self { id: relation.id, schema: relation.schema.clone(), name: relation.name.clone(), columns }
    }
}

impl Bindings {
    /// The relation that a name in the query stood for.
    pub fn find(&self, name: &QualifiedName, search_path: &[String]) -> Result<Option<&BoundRelation>> {
        let named_in = |schema: &str| {
            name.name.find_local(self.relations.iter().filter(|bound| bound.schema == schema), |bound| &bound.name)
        };
        let Some(schema) = &name.schema else {
            return search_path.iter().find_map(|schema| named_in(schema).transpose()).transpose();
        };
        match schema.find_local(&self.relations, |bound| &bound.schema)? {
            Some(bound) => named_in(&bound.schema),
            None if schema.matches("dbo") => named_in(DEFAULT_SCHEMA),
            None => Ok(None),
        }
    }

    /// The columns of a local relation, as the query knows them.
    pub fn columns_of(&mut self, id: RelationId) -> Option<&mut Vec<BoundColumn>> {
        self.relations.iter_mut().find(|bound| bound.id == id).map(|bound| &mut bound.columns)
    }
}
