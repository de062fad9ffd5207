//! A session with SQL Server.
//!
//! SQL Server has no read-only session, so on a read-only server an `OPENQUERY` text runs in a
//! transaction that is rolled back. Nor can a session be reset from here, so one that has run more
//! than a `SELECT` is closed afterwards.

use async_trait::async_trait;
use futures::TryStreamExt;
use tiberius::{Config, QueryItem, Row};

use super::{Client, batch, catalog, failure, log_in, values};
use crate::error::Result;
use crate::source::driver::{Connection, Identity, Level, Listed, Search, Shape, unknown_as_text};
use crate::source::fetch::{fetch_clock, fetch_one};
use crate::source::lexer::{Marked, Syntax};
use crate::source::pool::lost;
use crate::source::sink::Sink;
use crate::source::{Clock, Effect, RemoteStatement, RemoteTable};
use crate::types::SqlType;

pub struct Session {
    client: Client,
    config: Config,
    id: u32,
    /// The session's database, or `None` for the one that the URL leads to.
    pub database: Option<String>,
    /// Whether the server is Babelfish, which is PostgreSQL speaking T-SQL and has gaps in its catalog.
    pub is_babelfish: bool,
    writable: bool,
    /// Whether something may have changed the session for good, so that it cannot be reused.
    spent: bool,
}

impl Session {
    pub async fn open(client: Client, config: Config, database: Option<&str>, writable: bool) -> Result<Self> {
        let database = database.map(str::to_owned);
        let mut session = Self { client, config, id: 0, database, is_babelfish: false, writable, spent: false };
        let [version, id] = fetch_one(&mut session, "SELECT @@VERSION, @@SPID", &[]).await?;
        (session.is_babelfish, session.id) = (version.starts_with("Babelfish"), id.parse().unwrap_or_default());
        Ok(session)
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
        !self.spent
    }

    async fn identity(&mut self) -> Result<Identity> {
        let [version, database, schema] = fetch_one(self, "SELECT @@VERSION, DB_NAME(), SCHEMA_NAME()", &[]).await?;
        Ok(Identity { product: version.lines().next().unwrap_or_default().trim().into(), database, schema })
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

    async fn prepare(&mut self, text: &Marked, arguments: &[SqlType]) -> Result<Shape> {
        let arguments = unknown_as_text(arguments);
        let columns = catalog::result_columns(self, text, &arguments).await?;
        Ok(Shape::new(arguments, columns))
    }

    async fn run(&mut self, statement: &RemoteStatement, sink: &mut Sink) -> Result<()> {
        let query = values::query(statement)?;
        if statement.passthrough {
            self.spent |= !batch::only_selects(&statement.text);
            if !self.writable {
                self.send("BEGIN TRANSACTION").await?;
            }
        }
        // An error follows the rows before it, so later results are read too, though not kept.
        let mut items = query.query(&mut self.client).await.map_err(failure)?;
        while let Some(item) = items.try_next().await.map_err(failure)? {
            match item {
                QueryItem::Metadata(result) if result.result_index() == 0 => {
                    sink.expect_columns(result.columns().len())?
                }
                QueryItem::Row(row) if row.result_index() == 0 => {
                    let mut cells = row.cells();
                    let push = |_, builder: &mut _| match cells.next() {
                        Some((column, value)) => values::push(value, column.column_type(), builder),
                        None => Err(lost("the source sent a short row")),
                    };
                    if sink.push_row(push)? {
                        sink.flush().await?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Reads the row count from `@@ROWCOUNT`. The counts that come with a statement include those of its triggers, and
    /// `NOCOUNT` hides them.
    async fn execute(&mut self, statement: &RemoteStatement) -> Result<Effect> {
        self.spent |= statement.passthrough;
        let mut items = values::query(statement)?.query(&mut self.client).await.map_err(failure)?;
        let mut had_result = false;
        while items.try_next().await.map_err(failure)?.is_some() {
            had_result = true;
        }
        drop(items);
        let counted = self.batch("SELECT CAST(@@ROWCOUNT AS bigint)").await?;
        let rows = counted.first().and_then(|row| row.try_get::<i64, _>(0).ok()?);
        Ok(Effect { rows: rows.map_or(0, i64::unsigned_abs), had_result })
    }

    async fn send(&mut self, text: &str) -> Result<()> {
        self.batch(text).await.map(drop)
    }

    async fn reset(&mut self) -> Result<()> {
        if !self.writable {
            self.send("IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION").await?;
        }
        Ok(())
    }

    async fn cancel(mut self: Box<Self>) {
        if !self.is_babelfish {
            let _ = self.client.cancel_query().await;
        } else if let Ok(mut other) = log_in(self.config.clone()).await {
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
        let rowversion = match fetch_one(self, "SELECT CAST(MIN_ACTIVE_ROWVERSION() AS bigint)", &[]).await {
            Ok([number]) => number.parse().ok(),
            Err(why) if why.is_connection_failure() => return Err(why),
            Err(_) => None,
        };
        let clock = fetch_clock(self, "SELECT SYSUTCDATETIME(), SYSDATETIME()").await?;
        Ok(Clock { min_active_rowversion: rowversion, ..clock })
    }
}
