//! Queries: from a syntax tree to a stream of Arrow batches, with PostgreSQL's meaning.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use crate::catalog::{Catalog, Reads};
use crate::error::{Error, Result};
use crate::functions::Typed;
use crate::source::Servers;
use crate::sql::Query;
use crate::store::Store;
use crate::types::{Batches, Column, SqlType, Value, Zone};

pub struct Engine {
    pub catalog: Arc<Catalog>,
    pub servers: Servers,
    pub store: Store,
}

pub struct Limits {
    /// Bytes that one query may hold for joins, sorts and groups.
    pub query_memory: usize,
    /// Where sorts and groups past that spill.
    pub spill_folder: PathBuf,
}

/// Who asks, and with which settings.
#[derive(Clone)]
pub struct Caller {
    pub user: String,
    /// Only admins may name a linked server. Views and cached tables are open to all.
    pub admin: bool,
    /// Schema names, with `$user` already replaced.
    pub search_path: Vec<String>,
    pub zone: Zone,
    /// The start of the transaction, in microseconds since 1970.
    pub now: i64,
    pub pushdown: bool,
    pub use_cache: bool,
    pub process_id: i32,
    /// For `current_setting`. `version()` is built from `server_version`.
    pub setting: Arc<dyn Fn(&str) -> Option<String> + Send + Sync>,
}

impl Caller {
    /// linkwire itself, as when it loads a cache: an admin in UTC, now.
    pub fn background(search_path: Vec<String>) -> Self { todo!() }
}

/// A bound query. Making one reads metadata, and runs nothing.
#[derive(Clone)]
pub struct Plan {
    /// Not yet optimized. It has one field for each of `columns`.
    pub logical: LogicalPlan,
    pub columns: Vec<Column>,
    pub reads: Reads,
    /// For the client, such as that a cached table is stale.
    pub warnings: Vec<Error>,
    pub pushdown: bool,
}

impl Plan {
    /// A result column, for building on top of `logical`.
    pub fn output(&self, position: usize) -> Typed { todo!() }
}

pub struct Shape {
    pub parameters: Vec<SqlType>,
    pub columns: Vec<Column>,
}

/// A view in the schema `linkwire`.
pub struct SystemView {
    pub name: &'static str,
    pub columns: Vec<Column>,
    pub admin_only: bool,
    /// Called when a query that reads it runs. A value's type is its column's.
    pub rows: Box<dyn Fn() -> Result<Vec<Vec<Value>>> + Send + Sync>,
}

impl Engine {
    /// It starts with no servers: the caller puts them in `servers`.
    pub fn new(catalog: Arc<Catalog>, limits: Limits) -> Result<Arc<Self>> { todo!() }

    pub fn add_system_view(&self, view: SystemView) { todo!() }

    /// Infers the parameters' types and the result's. `declared` may be short, or hold `Unknown`.
    pub async fn describe(self: &Arc<Self>, query: &Query, caller: &Caller, declared: &[SqlType]) -> Result<Shape> { todo!() }

    pub async fn plan(self: &Arc<Self>, query: &Query, caller: &Caller, parameters: &[Value]) -> Result<Plan> { todo!() }

    /// Dropping the stream stops all the work, also at the sources.
    pub async fn execute(self: &Arc<Self>, plan: &Plan) -> Result<Batches> { todo!() }

    /// The lines of `EXPLAIN`.
    pub async fn explain(self: &Arc<Self>, plan: &Plan, analyze: bool) -> Result<Vec<String>> { todo!() }
}
