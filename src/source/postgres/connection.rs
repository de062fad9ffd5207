//! A session with PostgreSQL. Its settings are left as the source makes them, except that it is made read-only.

use std::pin::pin;

use async_trait::async_trait;
use futures::TryStreamExt;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, RowStream, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::kept::Kept;
use super::pump::Pump;
use super::values::{self, Parameter, Raw, Reading};
use super::{catalog, copy, failure};
use crate::error::{Result, SqlState};
use crate::source::driver::{Connection, Identity, Level, Listed, Search, Shape, unknown_as_text};
use crate::source::fetch::{fetch_clock, fetch_one};
use crate::source::lexer::{Family, Marked, Syntax, verb, writing_verb};
use crate::source::sink::Sink;
use crate::source::{Clock, Effect, RemoteStatement, RemoteTable};
use crate::types::{Column, SqlType};

const READ_ONLY: &str = "SET default_transaction_read_only = on";
/// Resets a session. `DISCARD ALL` would also drop the statements by which the client library looks up types.
const RESET: &str = "SET SESSION AUTHORIZATION DEFAULT; RESET ALL; CLOSE ALL; DISCARD TEMP; DISCARD SEQUENCES; \
    SELECT pg_catalog.pg_advisory_unlock_all()";

pub struct Session {
    client: Client,
    tls: MakeRustlsConnect,
    /// The session's database, or `None` for the one in the URL.
    database: Option<String>,
    writable: bool,
    backslash_escapes: bool,
    kept: Kept,
    pump: Pump,
}

impl Session {
    pub async fn open(config: &Config, tls: MakeRustlsConnect, database: Option<&str>, writable: bool) -> Result<Self> {
        let (client, socket) = config.connect(tls.clone()).await.map_err(failure)?;
        let backslash_escapes = socket.parameter("standard_conforming_strings") == Some("off");
        let pump = Pump::new(socket);
        if !writable {
            client.batch_execute(READ_ONLY).await.map_err(failure)?;
        }
        Ok(Self {
            client,
            tls,
            database: database.map(str::to_owned),
            writable,
            backslash_escapes,
            kept: Kept::default(),
            pump,
        })
    }

    async fn read(&mut self, statement: &RemoteStatement, sink: &mut Sink) -> Result<()> {
        if statement.bulk && copy::run(&self.client, self.syntax(), statement, sink).await? {
            return Ok(());
        }
        self.begin_for(statement).await?;
        let mut rows = pin!(self.start(statement).await?);
        let mut readings = Vec::new();
        while let Some(row) = rows.try_next().await.map_err(failure)? {
            if readings.is_empty() {
                sink.expect_columns(row.len())?;
                let pairs = row.columns().iter().zip(&statement.columns);
                readings = pairs.map(|(delivered, wanted)| Reading::new(delivered.type_(), &wanted.ty)).collect();
            }
            if sink.push_row(|at, builder| readings[at].push(row.try_get::<_, Raw>(at).map_err(failure)?, builder))? {
                sink.flush().await?;
            }
        }
        Ok(())
    }

    /// A read-only transaction still lets some functions write, such as `lo_unlink`. So a user's text runs in one that
    /// the reset rolls back.
    async fn begin_for(&self, statement: &RemoteStatement) -> Result<()> {
        if statement.passthrough && !self.writable {
            self.client.batch_execute("BEGIN READ ONLY").await.map_err(failure)?;
        }
        Ok(())
    }

    async fn start(&mut self, statement: &RemoteStatement) -> Result<RowStream> {
        let parameters = statement.parameters.iter().map(Parameter::new).collect::<Result<Vec<_>>>()?;
        let types: Vec<_> = statement.parameters.iter().map(|value| values::parameter_type(&value.ty)).collect();
        if statement.repeated {
            let prepared = self.kept.get(&self.client, statement, &types).await?;
            return self.client.query_raw(&prepared, &parameters).await.map_err(failure);
        }
        if !statement.passthrough {
            return self.client.query_typed_raw(&statement.text, parameters.iter().zip(types)).await.map_err(failure);
        }
        let mut prepared = self.client.prepare_typed(&statement.text, &types).await.map_err(failure)?;
        if let Some(text) = with_odd_columns_cast(&statement.text, prepared.columns(), &statement.columns) {
            prepared = self.client.prepare_typed(&text, &types).await.map_err(failure)?;
        }
        self.client.query_raw(&prepared, &parameters).await.map_err(failure)
    }
}

/// Wraps a text so that columns whose binary form linkwire cannot read are cast, mostly to text, which only the source
/// can do. A `WITH` query can hold any text that returns rows of such types, and a bare select from it keeps their
/// order.
fn with_odd_columns_cast(text: &str, delivered: &[tokio_postgres::Column], wanted: &[Column]) -> Option<String> {
    if wanted.is_empty() || delivered.iter().all(|column| values::is_readable(column.type_())) {
        return None;
    }
    let names: Vec<_> = (0..delivered.len()).map(|at| format!("c{at}")).collect();
    let reads = delivered.iter().zip(&names).map(|(column, name)| match column.type_() {
        &Type::MONEY => format!("{name}::numeric"),
        ty if values::is_readable(ty) => name.clone(),
        _ => format!("CASE WHEN num_nulls({name}) = 0 THEN format('%s', {name}) END"),
    });
    Some(format!("WITH q({}) AS (\n{text}\n) SELECT {} FROM q", names.join(", "), reads.collect::<Vec<_>>().join(", ")))
}

#[async_trait]
impl Connection for Session {
    fn syntax(&self) -> Syntax {
        Syntax {
            quotes: &[(b'\'', b'\''), (b'"', b'"')],
            backslash_in: if self.backslash_escapes { b"'" } else { b"" },
            nested_comments: true,
            family: Family::Postgres,
            // A procedure can end the read-only transaction and start another.
            first_write: |tokens| writing_verb(tokens).or(verb(tokens).filter(|verb| verb.is("CALL"))),
        }
    }

    fn is_reusable(&self) -> bool {
        !self.client.is_closed()
    }

    async fn identity(&mut self) -> Result<Identity> {
        let query = "SELECT 'PostgreSQL ' || current_setting('server_version'), current_database(), current_schema()";
        let [product, database, schema] = fetch_one(self, query, &[]).await?;
        Ok(Identity { product, database, schema })
    }

    async fn names(&mut self, level: Level) -> Result<Vec<String>> {
        catalog::names(self, level).await
    }

    async fn tables(&mut self, schema: Option<&str>, search: Search<'_>) -> Result<Vec<Listed>> {
        catalog::tables(self, schema, search).await
    }

    async fn describe(&mut self, table: &Listed) -> Result<RemoteTable> {
        let database = self.database.clone();
        catalog::describe(self, database, table).await
    }

    async fn prepare(&mut self, text: &Marked, arguments: &[SqlType]) -> Result<Shape> {
        let text = text.fill(|number| format!("${number}"));
        let types = |arguments: &[SqlType]| arguments.iter().map(values::parameter_type).collect::<Vec<_>>();
        let prepared = match self.client.prepare_typed(&text, &types(arguments)).await {
            Err(why) if why.code() == Some(&SqlState::INDETERMINATE_DATATYPE) => {
                self.client.prepare_typed(&text, &types(&unknown_as_text(arguments))).await
            }
            outcome => outcome,
        };
        let prepared = prepared.map_err(failure)?;
        let argument = |(at, inferred): (usize, &Type)| match arguments.get(at) {
            Some(given) if *given != SqlType::Unknown => given.clone(),
            // An argument for an enum or the like stays untyped, because as text it would not compare.
            _ => SqlType::from_postgres(inferred.oid(), -1).unwrap_or(SqlType::Unknown),
        };
        let arguments = prepared.params().iter().enumerate().map(argument).collect();
        Ok(Shape::new(arguments, prepared.columns().iter().map(catalog::result_column).collect()))
    }

    async fn run(&mut self, statement: &RemoteStatement, sink: &mut Sink) -> Result<()> {
        self.pump.handle().during(self.read(statement, sink)).await
    }

    async fn execute(&mut self, statement: &RemoteStatement) -> Result<Effect> {
        self.begin_for(statement).await?;
        let mut effect = Effect::default();
        // Only a simple query can hold several statements.
        if statement.parameters.is_empty() {
            let mut messages = pin!(self.client.simple_query_raw(&statement.text).await.map_err(failure)?);
            while let Some(message) = messages.try_next().await.map_err(failure)? {
                match message {
                    SimpleQueryMessage::CommandComplete(rows) => effect.rows = rows,
                    _ => effect.had_result = true,
                }
            }
            return Ok(effect);
        }
        let mut rows = pin!(self.start(statement).await?);
        while rows.try_next().await.map_err(failure)?.is_some() {
            effect.had_result = true;
        }
        Ok(Effect { rows: rows.rows_affected().unwrap_or(0), ..effect })
    }

    async fn send(&mut self, text: &str) -> Result<()> {
        self.client.batch_execute(text).await.map_err(failure)
    }

    async fn reset(&mut self) -> Result<()> {
        // On a writable server, a text may have begun a transaction and left it open.
        self.send(&format!("ROLLBACK; {RESET}; {}", if self.writable { "" } else { READ_ONLY })).await
    }

    async fn cancel(self: Box<Self>) {
        let _ = self.client.cancel_token().cancel_query(self.tls.clone()).await;
    }

    async fn estimate(&mut self, statement: &RemoteStatement) -> Result<Option<u64>> {
        let text = format!("EXPLAIN (FORMAT JSON) {}", statement.text);
        let mut rows = pin!(self.start(&RemoteStatement { text, ..statement.clone() }).await?);
        let Some(row) = rows.try_next().await.map_err(failure)? else { return Ok(None) };
        let Raw(json) = row.try_get(0).map_err(failure)?;
        let plan: serde_json::Value = serde_json::from_slice(json.unwrap_or_default()).unwrap_or_default();
        Ok(plan[0]["Plan"]["Plan Rows"].as_f64().map(|rows| rows as u64))
    }

    async fn clock(&mut self) -> Result<Clock> {
        fetch_clock(self, "SELECT now() AT TIME ZONE 'UTC', localtimestamp").await
    }
}
