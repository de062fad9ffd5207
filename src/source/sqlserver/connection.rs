//! A session with SQL Server.
//!
//! SQL Server has no read-only session, so on a read-only server an `OPENQUERY` text that does more than select runs in
//! a transaction that is rolled back. Nor can a session be reset from here, so it is closed after such a text.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use tiberius::error::Error as TdsError;
use tiberius::{QueryItem, Row};

use super::dialect::SqlServerDialect;
use super::login::{Client, log_in};
use super::settings::Settings;
use super::token::Token;
use super::{batch, catalog, failure, values};
use crate::error::Result;
use crate::source::address::Host;
use crate::source::dialect::Dialect;
use crate::source::driver::{Connection, Identity, Level, Listed, Search, Shape, unknown_as_text};
use crate::source::fetch::{fetch, fetch_clock, fetch_one};
use crate::source::lexer::{Marked, Syntax};
use crate::source::pool::lost;
use crate::source::sink::Sink;
use crate::source::source_model::ModelRows;
use crate::source::{Clock, Effect, RemoteStatement, RemoteTable};
use crate::types::SqlType;

/// Lists the databases: whether each allows `SNAPSHOT`, reads a snapshot anyway, and is one of the system's.
const DATABASES: &str = "SELECT name, snapshot_isolation_state, is_read_committed_snapshot_on,
    CASE WHEN database_id <= 4 THEN 1 ELSE 0 END FROM sys.databases ";
/// The level lasts until the statement's `sp_executesql` returns. It cannot be changed within a transaction.
const IN_SNAPSHOT: &str = "IF @@TRANCOUNT = 0 SET TRANSACTION ISOLATION LEVEL SNAPSHOT; ";
/// The errors of a statement that cannot run at `SNAPSHOT`: it reads a database that does not allow it, a table that has
/// just been altered, or one that is memory-optimized.
const SNAPSHOT_REFUSALS: [u32; 6] = [3952, 3954, 3956, 3957, 3961, 41332];
const COUNT_COLUMN: &str = "linkwire rows";
/// On a read-only replica, the function says nothing of the primary's open transactions.
const ACTIVE_ROWVERSION: &str = "SELECT CASE WHEN DATABASEPROPERTYEX(DB_NAME(), 'Updateability') = 'READ_WRITE'
    THEN CAST(MIN_ACTIVE_ROWVERSION() AS bigint) END";

/// What `@@VERSION` says the server is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Product {
    /// SQL Server of this year.
    Installed(u32),
    /// Azure SQL, Synapse or Fabric, which are always current.
    Hosted,
    /// PostgreSQL speaking T-SQL, which has gaps in its catalog.
    Babelfish,
}

impl Product {
    fn of(version: &str) -> Self {
        let year = version.strip_prefix("Microsoft SQL Server ").and_then(|rest| rest.get(..4)?.parse().ok());
        if version.starts_with("Babelfish") { Self::Babelfish } else { year.map_or(Self::Hosted, Self::Installed) }
    }

    pub fn is_before(self, year: u32) -> bool {
        matches!(self, Self::Installed(own) if own < year)
    }
}

pub struct Session {
    client: Client,
    pub settings: Arc<Settings>,
    host: Host,
    token: Option<Token>,
    id: u32,
    /// The session's database, or `None` for the one that the URL leads to.
    pub database: Option<String>,
    /// The name of that database.
    pub database_name: String,
    pub product: Product,
    /// The databases that allow `SNAPSHOT`, and whose `READ COMMITTED` takes locks.
    locking_databases: Vec<String>,
    /// Whether a whole transaction can be expected to run at `SNAPSHOT`.
    has_snapshots: bool,
    writable: bool,
    /// Whether something may have changed the session for good, so that it cannot be reused.
    spent: bool,
}

impl Session {
    pub async fn open(settings: &Arc<Settings>, host: &Host, database: Option<&str>, writable: bool) -> Result<Self> {
        let (client, token) = log_in(settings, host, database).await?;
        let mut session = Self {
            client,
            settings: settings.clone(),
            host: host.clone(),
            token,
            id: 0,
            database: database.map(str::to_owned),
            database_name: String::new(),
            product: Product::Hosted,
            locking_databases: Vec::new(),
            has_snapshots: false,
            writable,
            spent: false,
        };
        let [version, id, name] = fetch_one(&mut session, "SELECT @@VERSION, @@SPID, DB_NAME()", &[]).await?;
        (session.product, session.id) = (Product::of(&version), id.parse().unwrap_or_default());
        let databases: Vec<[String; 4]> = session.fetch_if_there(DATABASES, &[]).await?;
        // From a system database, the tables that are read are in the others.
        let is_system = databases.iter().any(|[own, .., is_system]| *own == name && is_system == "1");
        let mut read =
            databases.iter().filter(|[own, .., system]| *own == name || is_system && system != "1").peekable();
        session.has_snapshots = read.peek().is_some() && read.all(|[_, allows, ..]| allows == "1");
        let locking = databases
            .into_iter()
            .filter(|[_, allows, versions, system]| allows == "1" && versions == "0" && system != "1");
        (session.locking_databases, session.database_name) = (locking.map(|[name, ..]| name).collect(), name);
        Ok(session)
    }

    /// As [`fetch`], but a query that this edition or login cannot run has no rows.
    pub async fn fetch_if_there<const N: usize>(
        &mut self,
        text: &str,
        parameters: &[&str],
    ) -> Result<Vec<[String; N]>> {
        match fetch(self, text, parameters).await {
            Err(why) if !why.is_connection_failure() => Ok(Vec::new()),
            outcome => outcome,
        }
    }

    /// Runs a statement after `preface`. The inner error is the server's.
    async fn read(
        &mut self,
        preface: &str,
        statement: &RemoteStatement,
        sink: &mut Sink,
    ) -> Result<tiberius::Result<()>> {
        let mut items = match values::query(preface, statement, "")?.query(&mut self.client).await {
            Ok(items) => items,
            Err(why) => return Ok(Err(why)),
        };
        // An error follows the rows before it, so later results are read too, though not kept.
        loop {
            match items.try_next().await {
                Ok(Some(QueryItem::Metadata(result))) if result.result_index() == 0 => {
                    sink.expect_columns(result.columns().len())?
                }
                Ok(Some(QueryItem::Row(row))) if row.result_index() == 0 => {
                    let mut cells = row.cells();
                    let push = |_, builder: &mut _| match cells.next() {
                        Some((column, value)) => values::push(value, column.column_type(), builder),
                        None => Err(lost("the source sent a short row")),
                    };
                    if sink.push_row(push)? {
                        sink.flush().await?;
                    }
                }
                Ok(Some(_)) => {}
                ended => return Ok(ended.map(drop)),
            }
        }
    }

    /// Whether a statement reads a database in which only `SNAPSHOT` keeps it from taking locks.
    fn gains_by_snapshot(&self, text: &str) -> bool {
        let is_named = |name: &str| text.contains(&format!("{}.", SqlServerDialect::CURRENT.quote(name)));
        self.locking_databases.iter().any(|name| *name == self.database_name || is_named(name))
    }

    /// Sends a batch as it is. Inside `sp_executesql`, a setting or a transaction would not last.
    async fn batch(&mut self, text: &str) -> Result<Vec<Row>> {
        let results = self.client.simple_query(text).await.map_err(failure)?.into_results().await.map_err(failure)?;
        Ok(results.into_iter().flatten().collect())
    }

    /// The estimated rows in the plan of a batch's last statement. `SHOWPLAN_ALL` must be on.
    async fn planned_rows(&mut self, text: &str) -> Result<Option<u64>> {
        let steps = self.batch(text).await?;
        let statement = steps.iter().rfind(|step| matches!(step.try_get::<i32, _>("Parent"), Ok(Some(0))));
        Ok(statement.and_then(|step| step.try_get::<f32, _>("EstimateRows").ok()?).map(|rows| rows.ceil() as u64))
    }
}

#[async_trait]
impl Connection for Session {
    fn syntax(&self) -> Syntax {
        batch::SYNTAX
    }

    fn is_reusable(&self) -> bool {
        !self.spent && self.token.as_ref().is_none_or(Token::is_fresh)
    }

    async fn identity(&mut self) -> Result<Identity> {
        let [version, database, schema] = fetch_one(self, "SELECT @@VERSION, DB_NAME(), SCHEMA_NAME()", &[]).await?;
        Ok(Identity {
            product: version.lines().next().unwrap_or_default().trim().into(),
            database,
            schema: self.settings.schema.clone().unwrap_or(schema),
        })
    }

    async fn names(&mut self, level: Level) -> Result<Vec<String>> {
        catalog::names(self, level).await
    }

    async fn tables(&mut self, schema: Option<&str>, search: Search<'_>) -> Result<Vec<Listed>> {
        catalog::tables(self, schema, search).await
    }

    async fn describe(&mut self, table: &Listed) -> Result<RemoteTable> {
        catalog::describe(self, table).await
    }

    async fn model(&mut self, table: &Listed) -> Result<ModelRows> {
        catalog::model(self, table).await
    }

    /// The view needs the right to see the database's state. `TRUNCATE` sets its counts back.
    async fn deletions(&mut self, table: &Listed) -> Result<String> {
        let counter = "SELECT SUM(leaf_delete_count + leaf_ghost_count)
            FROM sys.dm_db_index_operational_stats(DB_ID(), COALESCE(OBJECT_ID(@P1), -2), NULL, NULL) WHERE index_id <= 1";
        let name = [&table.schema, &table.name].map(|part| SqlServerDialect::CURRENT.quote(part)).join(".");
        Ok(self.fetch_if_there::<1>(counter, &[&name]).await?.concat().concat())
    }

    async fn prepare(&mut self, text: &Marked, arguments: &[SqlType]) -> Result<Shape> {
        let arguments = unknown_as_text(arguments);
        let columns = catalog::result_columns(self, text, &arguments).await?;
        let places = catalog::places(self, text, &arguments).await?;
        Ok(Shape { places, ..Shape::new(arguments, columns) })
    }

    async fn run(&mut self, statement: &RemoteStatement, sink: &mut Sink) -> Result<()> {
        let only_selects = !statement.passthrough || batch::only_selects(&statement.text);
        if !only_selects {
            self.spent = true;
            if !self.writable {
                self.send("BEGIN TRANSACTION").await?;
            }
        } else if self.gains_by_snapshot(&statement.text) && !statement.text.starts_with("EXEC") {
            match self.read(IN_SNAPSHOT, statement, sink).await? {
                Err(TdsError::Server(why)) if SNAPSHOT_REFUSALS.contains(&why.code()) && !sink.has_rows() => {}
                outcome => return outcome.map_err(failure),
            }
        }
        self.read("", statement, sink).await?.map_err(failure)
    }

    /// Reads the row count from `@@ROWCOUNT`. The counts that come with a statement include those of its triggers, and
    /// `NOCOUNT` hides them.
    async fn execute(&mut self, statement: &RemoteStatement) -> Result<Effect> {
        self.spent |= statement.passthrough;
        let count = format!("\n; SELECT CAST(@@ROWCOUNT AS bigint) AS [{COUNT_COLUMN}]");
        let count = if statement.passthrough && batch::takes_whole_batch(&statement.text) { "" } else { &count };
        let mut items = values::query("", statement, count)?.query(&mut self.client).await.map_err(failure)?;
        let mut effect = Effect::default();
        let is_count = |columns: &[tiberius::Column]| matches!(columns, [only] if only.name() == COUNT_COLUMN);
        while let Some(item) = items.try_next().await.map_err(failure)? {
            match item {
                QueryItem::Metadata(result) => effect.had_result |= !is_count(result.columns()),
                QueryItem::Row(row) if is_count(row.columns()) => {
                    effect.rows = row.try_get::<i64, _>(0).ok().flatten().map_or(0, i64::unsigned_abs);
                }
                QueryItem::Row(_) => {}
            }
        }
        Ok(effect)
    }

    async fn begin_snapshot(&mut self) -> Result<bool> {
        if self.has_snapshots {
            self.send("SET TRANSACTION ISOLATION LEVEL SNAPSHOT; BEGIN TRANSACTION").await?;
        }
        Ok(self.has_snapshots)
    }

    async fn end_transaction(&mut self, text: &str) -> Result<()> {
        self.send(text).await?;
        self.spent |= self.has_snapshots && self.send("SET TRANSACTION ISOLATION LEVEL READ COMMITTED").await.is_err();
        Ok(())
    }

    async fn send(&mut self, text: &str) -> Result<()> {
        self.batch(text).await.map(drop)
    }

    async fn reset(&mut self) -> Result<()> {
        if self.spent && !self.writable {
            self.send("IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION").await?;
        }
        Ok(())
    }

    async fn cancel(mut self: Box<Self>) {
        if self.product != Product::Babelfish {
            let _ = self.client.cancel_query().await;
        } else if let Ok((mut other, _)) = log_in(&self.settings, &self.host, None).await {
            // Babelfish reads a cancel request only between statements. KILL needs the sysadmin role.
            let _ = other.execute(format!("KILL {}", self.id), &[]).await;
        }
    }

    async fn estimate(&mut self, statement: &RemoteStatement) -> Result<Option<u64>> {
        let types = statement.parameters.iter().map(|value| &value.ty);
        let declarations = values::declarations(types)?;
        let declare = if declarations.is_empty() { String::new() } else { format!("DECLARE {declarations};\n") };
        let was_spent = std::mem::replace(&mut self.spent, true);
        // A login may lack the right to see plans. A server that ignores the setting would run the statement.
        let shown = async {
            self.send("SET SHOWPLAN_ALL ON").await?;
            match self.planned_rows("SELECT 1 FROM sys.schemas").await? {
                Some(_) => self.planned_rows(&format!("{declare}{}", statement.text)).await,
                None => Ok(None),
            }
        };
        let rows = shown.await;
        self.spent = self.send("SET SHOWPLAN_ALL OFF").await.is_err() || was_spent;
        rows
    }

    async fn clock(&mut self) -> Result<Clock> {
        // Some editions have no such function.
        let rowversion =
            self.fetch_if_there(ACTIVE_ROWVERSION, &[]).await?.first().and_then(|[number]| number.parse().ok());
        let clock = fetch_clock(self, "SELECT SYSUTCDATETIME(), SYSDATETIME()").await?;
        Ok(Clock { min_active_rowversion: rowversion, ..clock })
    }
}
