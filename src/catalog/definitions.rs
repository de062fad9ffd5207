//! The objects that SQL creates, and how a name finds one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::{Grant, Login, Object};
use crate::error;
use crate::error::{Error, Result};
use crate::sql::{IndexDefinition, Name, QualifiedName, TableShape};
use crate::types::{Column, DateOrder};

/// Where a connection's temporary tables are, in the definitions as it sees them.
pub const TEMPORARY_SCHEMA: &str = "pg_temp";
pub(super) const DEFAULT_SCHEMA: &str = "public";

#[derive(Clone)]
pub struct Definitions {
    /// Those made by SQL. Servers of the config file are not kept here.
    pub servers: BTreeMap<String, ServerDefinition>,
    /// Always holds `public`.
    pub schemas: BTreeMap<String, Schema>,
    pub relations: BTreeMap<RelationId, Arc<Relation>>,
    /// Roles too.
    pub users: BTreeMap<String, User>,
    pub grants: BTreeMap<Object, BTreeSet<Grant>>,
    /// By server and role.
    pub mappings: BTreeMap<(String, String), Login>,
    pub(super) last_id: u32,
}

impl Definitions {
    /// The schema's own spelling. `dbo` is `public`.
    pub fn schema(&self, name: &Name) -> Result<Option<&str>> {
        let found = name.find_local(self.schemas.keys(), |schema| schema.as_str())?;
        Ok(found.map(String::as_str).or(name.matches("dbo").then_some(DEFAULT_SCHEMA)))
    }

    /// As `schema`, but a missing one is an error that suggests a near name.
    pub fn get_schema(&self, name: &Name) -> Result<&str> {
        self.schema(name)?.ok_or_else(|| self.missing_schema(name))
    }

    pub fn missing_schema(&self, name: &Name) -> Error {
        error!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist")
            .hint("Create it first with CREATE SCHEMA.")
            .suggest(&name.text, self.schemas.keys())
    }

    /// Looks in the named schema, or along the search path.
    pub fn find(&self, name: &QualifiedName, search_path: &[String]) -> Result<Option<&Arc<Relation>>> {
        for schema in self.schemas_for(name, search_path)? {
            if let Some(found) = name.name.find_local(self.relations_in(schema), |relation| &relation.name)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// As `find`, but a missing relation is an error that suggests a near name.
    pub fn get(&self, name: &QualifiedName, search_path: &[String]) -> Result<&Arc<Relation>> {
        if let Some(found) = self.find(name, search_path)? {
            return Ok(found);
        }
        let missing = error!(UNDEFINED_TABLE, "relation \"{name}\" does not exist");
        if let Some(other) = self.relations.values().find(|relation| name.name.matches(&relation.name)) {
            return Err(missing.hint(format!("Did you mean \"{}.{}\"?", other.schema, other.name)));
        }
        let schemas = self.schemas_for(name, search_path)?;
        let near = schemas.into_iter().flat_map(|schema| self.relations_in(schema)).map(|relation| &relation.name);
        Err(missing.suggest(&name.name.text, near))
    }

    /// The schema and the spelling that a new relation would have.
    pub fn place(&self, name: &QualifiedName, search_path: &[String]) -> Result<(String, String)> {
        match self.schemas_for(name, search_path)?.iter().find(|schema| **schema != TEMPORARY_SCHEMA) {
            Some(schema) => Ok((schema.to_string(), name.name.spelling())),
            None => Err(self.nowhere_to_create(name.schema.as_ref())),
        }
    }

    /// An identifier that no relation or user of this data folder has had.
    pub fn new_id(&mut self) -> RelationId {
        self.last_id += 1;
        RelationId(self.last_id)
    }

    /// The schemas that exist, of those that `name` may be in.
    fn schemas_for(&self, name: &QualifiedName, search_path: &[String]) -> Result<Vec<&str>> {
        match &name.schema {
            _ if name.is_temporary() && self.schemas.contains_key(TEMPORARY_SCHEMA) => Ok(vec![TEMPORARY_SCHEMA]),
            Some(schema) => Ok(self.schema(schema)?.into_iter().collect()),
            None => search_path.iter().filter_map(|schema| self.schema(&Name::exact(schema)).transpose()).collect(),
        }
    }

    fn relations_in<'a>(&'a self, schema: &'a str) -> impl Iterator<Item = &'a Arc<Relation>> {
        self.relations.values().filter(move |relation| relation.schema == schema)
    }

    fn nowhere_to_create(&self, schema: Option<&Name>) -> Error {
        match schema {
            None => error!(INVALID_SCHEMA_NAME, "no schema has been selected to create in")
                .hint("Name a schema, or put one that exists in search_path."),
            Some(schema) if ["linkwire", "pg_catalog", "information_schema"].iter().any(|s| schema.matches(s)) => {
                error!(INSUFFICIENT_PRIVILEGE, "permission denied to create in system schema \"{schema}\"")
            }
            Some(schema) => self.missing_schema(schema),
        }
    }
}

#[derive(Clone, Debug)]
pub struct ServerDefinition {
    pub name: String,
    pub wrapper: String,
    pub url: SecretString,
    /// All options but `url`.
    pub options: BTreeMap<String, String>,
}

impl PartialEq for ServerDefinition {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.wrapper, &self.options) == (&other.name, &other.wrapper, &other.options)
            && self.url.expose_secret() == other.url.expose_secret()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    /// `None` for the admins together.
    pub owner: Option<String>,
}

/// A user or a role. They differ only in `login`.
#[derive(Clone, Debug, PartialEq)]
pub struct User {
    /// Tells it from an earlier one of its name, whose sessions may still be open.
    pub id: u32,
    pub name: String,
    /// In PostgreSQL's `SCRAM-SHA-256$...` form. A user without one cannot log in.
    pub verifier: Option<String>,
    pub admin: bool,
    pub login: bool,
    pub member_of: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RelationId(pub u32);

/// Anything that has a name in a schema.
#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    pub id: RelationId,
    pub schema: String,
    pub name: String,
    pub owner: String,
    pub query: String,
    /// The search path that the query was written under.
    pub search_path: Vec<String>,
    /// A view's as they were when it was created, and a cached table's as of its last load.
    pub columns: Vec<Column>,
    pub reads: Reads,
    pub kind: RelationKind,
}

impl Relation {
    pub fn null_violation(&self, column: usize) -> Error {
        let (column, table) = (&self.columns[column].name, &self.name);
        error!(
            NOT_NULL_VIOLATION,
            "null value in column \"{column}\" of relation \"{table}\" violates not-null constraint"
        )
    }
    /// How messages name it.
    pub fn label(&self) -> String {
        format!("{} {}.{}", self.noun(), self.schema, self.name)
    }

    pub fn noun(&self) -> &'static str {
        match self.kind {
            RelationKind::View { .. } => "view",
            RelationKind::Cache { .. } => "cached table",
            RelationKind::Foreign { .. } => "foreign table",
            RelationKind::Table(_) => "table",
            RelationKind::Procedure => "procedure",
            RelationKind::Job { .. } => "job",
        }
    }

    pub fn indexes(&self) -> &[IndexDefinition] {
        match &self.kind {
            RelationKind::Cache { indexes, .. } | RelationKind::Table(TableShape { indexes, .. }) => indexes,
            _ => &[],
        }
    }

    /// `None` if it is of a kind that has none.
    pub fn indexes_mut(&mut self) -> Option<&mut Vec<IndexDefinition>> {
        match &mut self.kind {
            RelationKind::Cache { indexes, .. } | RelationKind::Table(TableShape { indexes, .. }) => Some(indexes),
            _ => None,
        }
    }

    /// How the dates in its query are read.
    pub fn date_order(&self) -> DateOrder {
        match self.kind {
            RelationKind::View { date_order, .. } | RelationKind::Cache { date_order, .. } => date_order,
            _ => DateOrder::default(),
        }
    }

    /// The options that it was given, if it is a cached table.
    pub fn cache_options(&self) -> Option<&BTreeMap<String, String>> {
        match &self.kind {
            RelationKind::Cache { options, .. } => Some(options),
            _ => None,
        }
    }

    /// If it is a memory table.
    pub fn shape(&self) -> Option<&TableShape> {
        if let RelationKind::Table(shape) = &self.kind { Some(shape) } else { None }
    }

    pub fn has_rows(&self) -> bool {
        !matches!(self.kind, RelationKind::Procedure | RelationKind::Job { .. })
    }

    pub fn is_temporary(&self) -> bool {
        self.schema == TEMPORARY_SCHEMA
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum RelationKind {
    View {
        /// The names of the query's result columns at creation, so that `SELECT *` never shifts.
        outputs: Vec<String>,
        #[serde(default)]
        date_order: DateOrder,
    },
    Cache {
        options: BTreeMap<String, String>,
        /// The time zone that it was created under, which its query always runs in.
        zone: String,
        #[serde(default)]
        indexes: Vec<IndexDefinition>,
        #[serde(default)]
        date_order: DateOrder,
    },
    /// An imported table, whose query reads all of it. Both lists hold positions in its columns.
    Foreign { primary_key: Vec<usize>, not_null: Vec<usize> },
    /// A memory table, which has no query.
    Table(TableShape),
    /// Its query is all that follows `CREATE PROCEDURE`.
    Procedure,
    /// Its query is its statement. A cron line is read in `zone`.
    Job { schedule: String, zone: String },
}

/// What a query names itself, leaving out what it reaches through views.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reads {
    pub servers: BTreeSet<String>,
    pub relations: BTreeSet<RelationId>,
}
