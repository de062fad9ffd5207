//! A session with MySQL.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use mysql_async::consts::ColumnType;
use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{Column, Conn, Params, QueryResult, Row, from_row_opt};

use super::modes::{self, Mode, Modes};
use super::zone::{self, Offsets};
use super::{catalog, failure, values};
use crate::error::{Result, SqlState};
use crate::source::dialect::{Control, standard};
use crate::source::driver::{Connection, Identity, Level, Listed, Search, Shape, unknown_as_text};
use crate::source::fetch::{fetch, fetch_clock};
use crate::source::lexer::{Marked, Syntax, Token};
use crate::source::pool::lost;
use crate::source::sink::Sink;
use crate::source::source_model::ModelRows;
use crate::source::{Clock, Effect, RemoteStatement, RemoteTable};
use crate::types::SqlType;

/// The sizes of the sort buffer that are tried in turn. MySQL refuses a sort unless some of its widest rows fit.
const SORT_BUFFERS: [u32; 3] = [4 << 20, 64 << 20, 1 << 30];

pub struct Session {
    link: Conn,
    opened: Instant,
    writable: bool,
    modes: Modes,
    /// The mode that the session is in, if that is known.
    mode: Option<Mode>,
    zones: Arc<zone::Known>,
}

impl Session {
    pub async fn open(mut link: Conn, writable: bool, zones: Arc<zone::Known>) -> Result<Self> {
        let modes = settings(&mut link).await?;
        let mut session = Self { link, opened: Instant::now(), writable, modes, mode: Some(Mode::Source), zones };
        session.set_up().await?;
        Ok(session)
    }

    async fn set_up(&mut self) -> Result<()> {
        self.send(&format!("SET NAMES utf8mb4, {}", self.modes.set_up())).await?;
        self.send(&self.modes.set_isolation(self.writable)).await
    }

    async fn read(&mut self, statement: &RemoteStatement, sink: &mut Sink) -> Result<()> {
        let parameters = parameters(statement)?;
        self.modes.check_returning(statement)?;
        self.enter_mode(Mode::of(statement)).await?;
        let prepared = self.link.prep(statement.text.as_str()).await.map_err(failure)?;
        let in_own_zone = statement.passthrough && prepared.columns().iter().any(is_zoned);
        let offsets = if in_own_zone { self.offsets().await? } else { Arc::default() };
        let mut rows = self.link.exec_iter(&prepared, parameters).await.map_err(failure)?;
        sink.expect_columns(rows.columns_ref().len())?;
        while let Some(row) = rows.next().await.map_err(failure)? {
            let push = |at, builder: &mut _| match row.columns_ref().get(at).zip(row.as_ref(at)) {
                Some((column, value)) => values::push(value, column, &offsets, builder),
                None => Err(lost("the source sent a short row")),
            };
            let bytes = (0..row.len()).filter_map(|at| row.as_ref(at)).map(values::size).sum();
            if sink.push_sized_row(bytes, push)? {
                sink.flush().await?;
            }
        }
        rows.drop_result().await.map_err(failure)?;
        if self.may_lose_keys(statement) {
            self.link.close(prepared).await.map_err(failure)?;
        }
        Ok(())
    }

    /// Once `a = ? OR a = ?` has run with equal values, MariaDB leaves `a` out of that prepared statement's keys for good.
    fn may_lose_keys(&self, statement: &RemoteStatement) -> bool {
        let has = |tokens: &[Token], words: &[&str]| tokens.iter().any(|token| token.is_any(words));
        let is_at_risk =
            |tokens: Vec<Token>| has(&tokens, &["OR", "IN"]) && has(&tokens, &["ORDER", "GROUP", "DISTINCT"]);
        statement.parameters.len() > 1 && self.syntax().tokens(&statement.text).map_or(true, is_at_risk)
    }

    async fn enter_mode(&mut self, wanted: Mode) -> Result<()> {
        if self.mode != Some(wanted) {
            self.send(&self.modes.enter(wanted)).await?;
            self.mode = Some(wanted);
        }
        Ok(())
    }

    /// The offsets of the source's own zone, in which a `TIMESTAMP` from an `OPENQUERY` text arrives.
    async fn offsets(&mut self) -> Result<Arc<Offsets>> {
        if let Some(known) = self.zones.get(&self.modes.time_zone) {
            return Ok(known);
        }
        let offsets = Arc::new(Offsets::learn(&mut self.link).await?);
        self.zones.put(self.modes.time_zone.clone(), offsets.clone());
        Ok(offsets)
    }

    async fn obstacle(&mut self, columns: &[Column]) -> Result<Option<&'static str>> {
        // MariaDB stores the digits of a computed BIT value as if they were its bits.
        if columns.iter().any(values::is_computed_bit) {
            return Ok(Some("it computes a BIT value"));
        }
        // Oracle's MySQL passes a TIMESTAMP out of a derived table by the wall clock, which loses an hour each autumn.
        let at_risk = !self.modes.is_mariadb() && columns.iter().any(is_zoned);
        Ok((at_risk && self.offsets().await?.changes()).then_some("it returns a TIMESTAMP in a zone with summer time"))
    }
}

#[async_trait]
impl Connection for Session {
    fn syntax(&self) -> Syntax {
        self.modes.syntax()
    }

    fn is_reusable(&self) -> bool {
        !self.link.is_disconnected()
    }

    async fn identity(&mut self) -> Result<Identity> {
        catalog::identity(self).await
    }

    async fn names(&mut self, _level: Level) -> Result<Vec<String>> {
        catalog::names(self).await
    }

    async fn inventory(&mut self) -> Result<Vec<[String; 3]>> {
        fetch(self, standard::INVENTORY, &[]).await
    }

    async fn tables(&mut self, schema: Option<&str>, search: Search<'_>) -> Result<Vec<Listed>> {
        match schema.or(self.link.opts().db_name()).map(str::to_owned) {
            Some(database) => catalog::tables(self, &database, search).await,
            None => Ok(Vec::new()),
        }
    }

    async fn describe(&mut self, table: &Listed) -> Result<RemoteTable> {
        catalog::describe(self, table).await
    }

    async fn model(&mut self, table: &Listed) -> Result<ModelRows> {
        catalog::model(self, table).await
    }

    async fn deletions(&mut self, table: &Listed) -> Result<String> {
        catalog::deletions(self, table).await
    }

    async fn prepare(&mut self, text: &Marked, arguments: &[SqlType]) -> Result<Shape> {
        self.enter_mode(Mode::Source).await?;
        let prepared = self.link.prep(text.text.as_str()).await.map_err(failure)?;
        let mut arguments = unknown_as_text(arguments);
        arguments.resize(prepared.num_params().into(), SqlType::Text);
        let columns = prepared.columns().iter().map(catalog::result_column).collect();
        let obstacle = self.obstacle(&prepared.columns()).await?;
        // If it stayed in the library's cache, so would these columns after the table had changed.
        self.link.close(prepared).await.map_err(failure)?;
        Ok(Shape { obstacle, ..Shape::new(arguments, columns) })
    }

    async fn run(&mut self, statement: &RemoteStatement, sink: &mut Sink) -> Result<()> {
        let (mut outcome, mut sizes) = (self.read(statement, sink).await, SORT_BUFFERS.into_iter());
        // A user's text that may write is never sent twice.
        while outcome.as_ref().is_err_and(|why| *why.state() == SqlState::OUT_OF_MEMORY)
            && !(sink.has_rows() || statement.writes || statement.passthrough && self.writable)
            && let Some(size) = sizes.next()
        {
            self.send(&format!("SET sort_buffer_size = CAST(GREATEST(@@sort_buffer_size, {size}) AS UNSIGNED)"))
                .await?;
            outcome = self.read(statement, sink).await;
        }
        if outcome.is_ok() && sizes.len() < SORT_BUFFERS.len() {
            self.send("SET sort_buffer_size = DEFAULT").await?;
        }
        outcome
    }

    async fn execute(&mut self, statement: &RemoteStatement) -> Result<Effect> {
        self.enter_mode(if statement.passthrough { Mode::Source } else { Mode::Write }).await?;
        if statement.passthrough {
            self.mode = None;
        }
        // Some statements cannot be prepared.
        let text = statement.text.as_str();
        if statement.parameters.is_empty() {
            return drain(self.link.query_iter(text).await.map_err(failure)?).await;
        }
        drain(self.link.exec_iter(text, parameters(statement)?).await.map_err(failure)?).await
    }

    async fn send(&mut self, text: &str) -> Result<()> {
        self.link.query_drop(text).await.map_err(failure)
    }

    async fn begin_snapshot(&mut self) -> Result<bool> {
        for text in modes::BEGIN_SNAPSHOT {
            self.send(text).await?;
        }
        Ok(true)
    }

    async fn ping(&mut self) -> Result<()> {
        self.send("SELECT 1").await
    }

    async fn control(&mut self, step: Control) -> Result<()> {
        self.send(&step.standard()).await
    }

    async fn close(self: Box<Self>) {
        let _ = self.link.disconnect().await;
    }

    async fn reset(&mut self) -> Result<()> {
        if !self.link.reset().await.map_err(failure)? {
            return Err(lost("the server cannot reset a session"));
        }
        self.mode = None;
        self.set_up().await
    }

    /// Kills the session from a second connection. The library reports a connection as disconnected while it waits for
    /// an answer, so that is no reason to skip the kill.
    async fn cancel(self: Box<Self>) {
        let Ok(mut other) = Conn::new(self.link.opts().clone()).await else { return };
        // On another server, or after a restart, the same number is someone else's session.
        let same_server = settings(&mut other).await.is_ok_and(|modes| modes.server == self.modes.server);
        let age = self.opened.elapsed().as_secs();
        if same_server && other.id() > self.link.id() && uptime(&mut other).await.is_none_or(|up| up >= age) {
            // Killing only the query would let SLEEP return as if all were well, and the rest go on.
            let _ = other.query_drop(format!("KILL CONNECTION {}", self.link.id())).await;
        }
    }

    async fn estimate(&mut self, statement: &RemoteStatement) -> Result<Option<u64>> {
        // EXPLAIN may run the subqueries and functions of a text that linkwire did not write.
        if statement.passthrough {
            return Ok(None);
        }
        self.enter_mode(Mode::Read).await?;
        let explain = format!("EXPLAIN FORMAT=TRADITIONAL {}", statement.text);
        let steps: Vec<Row> = self.link.exec(explain, parameters(statement)?).await.map_err(failure)?;
        let number = |step: &Row, name: &str| values::number(&step.get_opt(name)?.ok()?);
        let outermost = steps.iter().filter(|step| number(step, "id") == Some(1.0));
        let rows = outermost
            .filter_map(|step| Some(number(step, "rows")? * number(step, "filtered").unwrap_or(100.0) / 100.0));
        Ok(rows.reduce(|joined, rows| joined * rows).map(|rows| rows.ceil() as u64))
    }

    async fn clock(&mut self) -> Result<Clock> {
        let query = self.modes.clock_query();
        fetch_clock(self, &query).await
    }
}

async fn drain<P: Protocol>(mut results: QueryResult<'_, '_, P>) -> Result<Effect> {
    let mut effect = Effect { rows: results.affected_rows(), had_result: false };
    while !results.is_empty() {
        while results.next().await.map_err(failure)?.is_some() {
            effect.had_result = true;
        }
    }
    results.drop_result().await.map_err(failure).map(|()| effect)
}

fn is_zoned(column: &Column) -> bool {
    column.column_type() == ColumnType::MYSQL_TYPE_TIMESTAMP
}

fn parameters(statement: &RemoteStatement) -> Result<Params> {
    Ok(statement.parameters.iter().map(values::bind).collect::<Result<Vec<_>>>()?.into())
}

/// Seconds since the server started, rounded up.
async fn uptime(link: &mut Conn) -> Option<u64> {
    let row = link.query_first::<Row, _>("SHOW GLOBAL STATUS LIKE 'Uptime'").await.ok()??;
    row.get_opt::<u64, _>(1)?.ok().map(|seconds| seconds.saturating_add(1))
}

async fn settings(link: &mut Conn) -> Result<Modes> {
    let row = link.query_first::<Row, _>(modes::QUERY).await.map_err(failure)?;
    let settings = row.and_then(|row| from_row_opt::<(String, String, String, String)>(row).ok());
    settings.map(|row| Modes::new(row.into())).ok_or_else(|| lost("the server hides its settings"))
}
