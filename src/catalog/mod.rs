//! What lasts across restarts: definitions, users and load history, in one SQLite file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use secrecy::SecretString;

use crate::error::Result;
use crate::sql::{Name, QualifiedName};
use crate::types::Column;

pub struct Catalog {}

impl Catalog {
    /// Creates the data folder if need be, private to its owner, locks it and checks its format.
    pub fn open(folder: &Path) -> Result<Arc<Self>> { todo!() }

    /// The definitions as they stand. Reading takes no lock.
    pub fn definitions(&self) -> Arc<Definitions> { todo!() }

    /// Edits a copy, writes what changed in one transaction, and then makes it current.
    pub fn change<T>(&self, edit: impl FnOnce(&mut Definitions) -> Result<T>) -> Result<T> { todo!() }
}

#[derive(Clone)]
pub struct Definitions {
    /// Those made by SQL. Servers of the config file are not kept here.
    pub servers: BTreeMap<String, ServerDefinition>,
    /// Always holds `public`.
    pub schemas: BTreeSet<String>,
    pub relations: BTreeMap<RelationId, Arc<Relation>>,
    pub users: BTreeMap<String, User>,
}

impl Definitions {
    /// The schema's own spelling. `dbo` is `public`.
    pub fn schema(&self, name: &Name) -> Result<Option<&str>> { todo!() }

    /// Looks in the named schema, or along the search path.
    pub fn find(&self, name: &QualifiedName, search_path: &[String]) -> Result<Option<&Arc<Relation>>> { todo!() }

    /// As `find`, but a missing relation is an error that suggests a near name.
    pub fn get(&self, name: &QualifiedName, search_path: &[String]) -> Result<&Arc<Relation>> { todo!() }

    /// The schema and the spelling that a new relation would have.
    pub fn place(&self, name: &QualifiedName, search_path: &[String]) -> Result<(String, String)> { todo!() }

    /// An identifier that no relation of this data folder has had.
    pub fn new_id(&mut self) -> RelationId { todo!() }
}

#[derive(Clone, Debug)]
pub struct ServerDefinition {
    pub name: String,
    pub wrapper: String,
    pub url: SecretString,
    /// All options but `url`.
    pub options: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub name: String,
    /// In PostgreSQL's `SCRAM-SHA-256$...` form. A user without one cannot log in.
    pub verifier: Option<String>,
    pub admin: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelationId(pub u32);

/// A view or a cached table.
#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    pub id: RelationId,
    pub schema: String,
    pub name: String,
    pub owner: String,
    pub query: String,
    /// The search path that the query was written under.
    pub search_path: Vec<String>,
    /// As they were when it was created.
    pub columns: Vec<Column>,
    pub reads: Reads,
    pub kind: RelationKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RelationKind {
    View,
    Cache { options: BTreeMap<String, String> },
}

/// What a query names itself, leaving out what it reaches through views.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reads {
    pub servers: BTreeSet<String>,
    pub relations: BTreeSet<RelationId>,
}
