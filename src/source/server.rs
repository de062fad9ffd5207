//! One linked server, as the rest of linkwire uses it.
//!
//! A user mapping leads to another [`Server`] of the same name, with a pool and metadata of its own.
//! So nothing that one login has seen reaches another, and no statement joins the tables of two.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashSet;
use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use secrecy::ExposeSecret;

use super::changes::{Log, LogPlace};
use super::dialect::{AMBIGUOUS_KEY, Dialect};
use super::driver::{Opening, Reads, Wrapper};
use super::options::Options;
use super::passthrough::Passthroughs;
use super::pool::Pool;
use super::tables::Tables;
use super::{
    Clock, Entry, Passthrough, RemoteColumn, RemoteStatement, RemoteTable, Status, TablePath, WRAPPERS, stream,
};
use crate::catalog::FeedName;
use crate::catalog::SourceModel;
use crate::catalog::{Login, ServerDefinition};
use crate::error;
use crate::error::{Error, Result};
use crate::sql::Name;
use crate::types::{Batches, SqlType};
use crate::work;

/// Every error from here names the server, and none shows its password. `Debug` shows the name.
pub struct Server {
    id: u64,
    name: String,
    definition: ServerDefinition,
    /// The user of the mapping that led to it.
    login: Option<String>,
    mapped: Mutex<Vec<(Login, Arc<Self>)>>,
    /// If this is a transaction's view of a server, that server.
    origin: Option<Arc<Self>>,
    wrapper: &'static Wrapper,
    pool: Arc<Pool>,
    tables: Tables,
    passthroughs: Passthroughs,
    ambiguous_keys: Arc<DashSet<Arc<RemoteColumn>>>,
}

impl Server {
    /// Checks the wrapper, the URL and the options. It does not connect.
    pub fn new(definition: &ServerDefinition) -> Result<Arc<Self>> {
        Self::open(definition, None)
    }

    fn open(definition: &ServerDefinition, login: Option<&Login>) -> Result<Arc<Self>> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let (id, name) = (OPENED.fetch_add(1, Ordering::Relaxed), definition.name.clone());
        let named = |why| blame(&name, why);
        let wrapper = find_wrapper(&definition.wrapper).map_err(named)?;
        let options = Options::parse(&definition.options, wrapper.options).map_err(named)?;
        let (url, writable, is_configured) = (definition.url.expose_secret(), options.writable, definition.configured);
        let source = (wrapper.open)(Opening { url, login, writable, is_configured, options: &definition.options })
            .map_err(named)?;
        let pool = Pool::new(source, options);
        let tables = Tables::new(pool.clone());
        let passthroughs = Passthroughs::new(pool.clone());
        let (definition, mapped) = (definition.clone(), Mutex::default());
        Ok(Arc::new(Self {
            id,
            name,
            definition,
            login: login.map(|login| login.user.clone()),
            mapped,
            origin: None,
            wrapper,
            pool,
            tables,
            passthroughs,
            ambiguous_keys: Arc::default(),
        }))
    }

    /// The same source under a mapping's login, or without one, under the URL's. It does not connect.
    pub fn with_login(self: &Arc<Self>, login: Option<&Login>) -> Result<Arc<Self>> {
        let Some(login) = login else { return Ok(self.clone()) };
        let mut mapped = self.mapped.lock();
        if let Some((_, server)) = mapped.iter().find(|(known, _)| known == login) {
            return Ok(server.clone());
        }
        let server = Self::open(&self.definition, Some(login))?;
        mapped.push((login.clone(), server.clone()));
        Ok(server)
    }

    /// The same server on a transaction's pool.
    pub(super) fn on(self: &Arc<Self>, pool: Arc<Pool>) -> Arc<Self> {
        Arc::new(Self {
            name: self.name.clone(),
            definition: self.definition.clone(),
            login: self.login.clone(),
            mapped: Mutex::default(),
            origin: Some(self.origin().clone()),
            tables: self.tables.on(pool.clone()),
            passthroughs: self.passthroughs.on(pool.clone()),
            ambiguous_keys: self.ambiguous_keys.clone(),
            pool,
            ..**self
        })
    }

    /// The server outside any transaction.
    pub fn origin(self: &Arc<Self>) -> &Arc<Self> {
        self.origin.as_ref().unwrap_or(self)
    }

    pub(super) fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    pub fn is_writable(&self) -> bool {
        self.pool.options.writable
    }

    /// Closes the pools of all other mapped logins, once their statements have ended.
    pub fn keep_logins(&self, keep: impl Fn(&Login) -> bool) {
        self.mapped.lock().retain(|(login, _)| keep(login));
    }

    /// Differs for each login, and each time that a server is defined.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// What `linkwire.servers` shows. Connections are counted over all logins.
    pub fn status(&self) -> Status {
        let mapped = self.mapped.lock();
        let pools = || mapped.iter().map(|(_, server)| &server.pool).chain([&self.pool]);
        let idle_connections: usize = pools().map(|pool| pool.idle()).sum();
        Status {
            wrapper: self.wrapper.name,
            address: self.pool.source.address(),
            writable: self.pool.options.writable,
            max_connections: self.pool.options.max_connections,
            open_connections: idle_connections + pools().map(|pool| pool.in_use()).sum::<usize>(),
            idle_connections,
        }
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.pool.source.dialect()
    }

    pub fn reads(&self) -> Reads {
        self.pool.source.reads()
    }

    /// A notice of the URL's parameters that have no effect, if it has any.
    pub fn passed_over(&self) -> Option<String> {
        let names = self.pool.source.passed_over();
        let quoted: Vec<_> = names.iter().map(|name| format!("{name:?}")).collect();
        (!names.is_empty()).then(|| {
            format!(
                "linked server \"{}\" passes over what is meant for other clients: {}",
                self.name,
                quoted.join(", ")
            )
        })
    }

    /// See [`super::driver::Source::guards_repeats`].
    pub fn guards_repeats(&self) -> bool {
        self.pool.source.guards_repeats()
    }

    /// Whether a [`Dialect::key_guard`] has failed on a column like this one.
    pub fn has_ambiguous_keys(&self, column: &Arc<RemoteColumn>) -> bool {
        self.ambiguous_keys.contains(column)
    }

    /// Takes the error of a statement with guards on these columns. If one has failed, no later statement has it.
    pub fn after_guards(&self, columns: &[Arc<RemoteColumn>], why: Error) -> Error {
        if columns.is_empty() || !why.report().message.contains(AMBIGUOUS_KEY) {
            return why;
        }
        for column in columns {
            self.ambiguous_keys.insert(column.clone());
        }
        blame(&self.name, Error::needs_another_plan("a join's key holds U+0000 or U+FFFD, which its index may miss"))
    }

    /// Connects, and returns the product's name and version.
    pub async fn check(&self) -> Result<String> {
        Ok(self.named(self.pool.ask(None, |connection| connection.identity()).await)?.product)
    }

    /// A table or view as it is now. What is cached is used only if the source says it still holds.
    pub async fn table(&self, path: &TablePath) -> Result<Arc<RemoteTable>> {
        self.named(self.tables.find(path).await)?.map_err(|missing| {
            error!(UNDEFINED_TABLE, "table \"{}\" does not exist on linked server \"{}\"", path.table, self.name)
                .detail(missing.detail)
                .suggest(&missing.name, missing.known)
        })
    }

    /// The path of each table and view of a schema.
    pub async fn tables_in(&self, database: Option<&Name>, schema: &Name) -> Result<Vec<TablePath>> {
        self.named(self.tables.all_in(database, schema).await)?.map_err(|missing| {
            error!(FDW_SCHEMA_NOT_FOUND, "schema \"{schema}\" does not exist on linked server \"{}\"", self.name)
                .detail(missing.detail)
                .suggest(&missing.name, missing.known)
        })
    }

    /// All the tables and views of a database.
    pub async fn inventory(&self, database: Option<&Name>) -> Result<Vec<Entry>> {
        self.named(self.tables.inventory(database).await)?.map_err(|missing| {
            error!(
                INVALID_CATALOG_NAME,
                "database \"{}\" does not exist on linked server \"{}\"", missing.name, self.name
            )
            .suggest(&missing.name, missing.known)
        })
    }

    /// Connects, if that is the only way to learn its dialect. Finding a table or describing a text does so too.
    pub async fn introduce(&self) -> Result<()> {
        self.named(self.pool.introduce().await)
    }

    /// Whether its databases hold schemas.
    pub fn has_schemas(&self) -> bool {
        self.pool.source.has_schemas()
    }

    /// One of those that [`Server::tables_in`] gave, which need not be searched for again.
    pub async fn listed_table(&self, path: &TablePath) -> Result<Arc<RemoteTable>> {
        self.named(self.tables.describe_listed(path).await)
    }

    pub fn login(&self) -> Option<&str> {
        self.login.as_deref()
    }

    /// The feed that would carry a table's changes.
    pub fn feed_of(&self, table: &RemoteTable) -> FeedName {
        let database = self.pool.other(table.place().0).map(String::from);
        FeedName { server: self.name.clone(), login: self.login.clone(), database }
    }

    /// `name` is for whatever the log makes at the source.
    pub fn change_log(&self, database: Option<String>, name: String) -> Result<Arc<dyn Log>> {
        let log = self.pool.source.clone().change_log(LogPlace { pool: self.pool.apart(), database, name });
        self.named(log.ok_or_else(|| {
            error!(FEATURE_NOT_SUPPORTED, "a source of kind {} has no change stream", self.wrapper.name)
                .hint("Use mode 'incremental' or 'single'.")
        }))
    }

    pub fn max_held_log(&self) -> usize {
        self.pool.options.max_held_log
    }

    /// See [`super::driver::Connection::deletions`].
    pub async fn deletions(&self, table: &RemoteTable) -> Result<String> {
        let (database, listed) = table.place();
        self.named(self.pool.ask(database, |connection| connection.deletions(&listed)).await)
    }

    /// A table's database, schema and name, and how other names can mean it: see [`crate::catalog::StandIn`].
    pub async fn naming_of(&self, table: &RemoteTable) -> Result<([String; 3], [bool; 2], bool)> {
        self.named(self.tables.naming_of(table).await)
    }

    /// A table's comments, indexes and foreign keys.
    pub async fn model(&self, table: &RemoteTable) -> Result<SourceModel> {
        let (database, mut listed) = table.place();
        let identity = self.named(self.pool.ask(database, |connection| connection.identity()).await)?;
        if listed.schema.is_empty() {
            listed.schema = identity.schema;
        }
        let rows = self.named(self.pool.ask(database, |connection| connection.model(&listed)).await)?;
        Ok(rows.into_model([self.name.clone(), identity.database, listed.schema, listed.name], table))
    }

    /// The shape of an `OPENQUERY` text, from a prepare that executes nothing. There is one
    /// argument type for each `?`, which may be `Unknown`.
    pub async fn passthrough(&self, text: &str, arguments: &[SqlType]) -> Result<Arc<Passthrough>> {
        self.named(self.passthroughs.describe(text, arguments).await)
    }

    /// As [`Server::passthrough`], for a text that need not return rows. It then has no columns.
    pub async fn command(&self, text: &str, arguments: &[SqlType]) -> Result<Arc<Passthrough>> {
        self.named(self.passthroughs.command(text, arguments).await)
    }

    /// Nothing is sent until the stream is polled, and dropping it stops the source. A failure in
    /// mid-result is an error, never a short result.
    pub fn query(self: &Arc<Self>, statement: RemoteStatement) -> Batches {
        let server = self.clone();
        stream::batches(self.pool.clone(), statement).map_err(move |why| blame(&server.name, why)).boxed()
    }

    /// Reads rows that are expected to be few. `None` if they do not fit one batch.
    pub async fn look_up(&self, statement: &RemoteStatement) -> Result<Option<RecordBatch>> {
        self.named(super::lookup::rows(&self.pool, statement).await)
    }

    /// As [`Self::query`]. The rows come in no order.
    pub fn query_in_parts(self: &Arc<Self>, read: super::Divisible) -> Batches {
        let server = self.clone();
        super::parts::batches(self.pool.clone(), read).map_err(move |why| blame(&server.name, why)).boxed()
    }

    /// How many rows the source's planner expects of a statement, which is not run.
    pub async fn estimate(&self, statement: &RemoteStatement) -> Option<u64> {
        // A refusal would end the transaction.
        let database = statement.database.as_deref();
        let pool = self.pool.route(work::account().as_deref(), database).await.ok().filter(|pool| !pool.is_pinned())?;
        let answer = pool.ask(database, |connection| connection.estimate(statement)).await;
        answer.inspect_err(|why| tracing::debug!(server = self.name, "no estimate: {why}")).ok()?
    }

    /// The source's clocks, for capping a watermark.
    pub async fn clock(&self, database: Option<&str>) -> Result<Clock> {
        self.named(self.pool.ask(database, |connection| connection.clock()).await)
    }

    pub(super) fn named<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|why| blame(&self.name, why))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.name).finish()
    }
}

fn blame(server: &str, why: Error) -> Error {
    why.about(format_args!("linked server \"{server}\""))
}

fn find_wrapper(name: &str) -> Result<&'static Wrapper> {
    WRAPPERS.iter().copied().find(|wrapper| wrapper.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let known: Vec<_> = WRAPPERS.iter().map(|wrapper| wrapper.name).collect();
        error!(UNDEFINED_OBJECT, "foreign-data wrapper \"{name}\" does not exist")
            .detail(format!("The wrappers are {}.", known.join(", ")))
            .suggest(name, known)
    })
}
