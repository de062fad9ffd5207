//! A session with MySQL, which is in one of three modes.
//!
//! linkwire's own statements run under an empty `sql_mode` and in UTC, so that they mean the same on every server, and
//! its writes under a strict one. An `OPENQUERY` text runs under the settings that the source gave the session.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use mysql_async::consts::ColumnType;
use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{Column, Conn, Params, QueryResult, Row, from_row_opt};

use super::zone::{self, Offsets};
use super::{catalog, failure, values};
use crate::error::{Result, SqlState};
use crate::source::driver::{Connection, Identity, Level, Listed, Search, Shape, unknown_as_text};
use crate::source::fetch::{fetch_clock, fetch_names, fetch_one};
use crate::source::lexer::{Family, Marked, Syntax, Token, writing_verb};
use crate::source::pool::lost;
use crate::source::sink::Sink;
use crate::source::source_model::ModelRows;
use crate::source::{Clock, Effect, RemoteStatement, RemoteTable};
use crate::types::SqlType;

/// Sets up a session. A server's defaults could otherwise hold an old snapshot, cut a result short, sort by too short a
/// prefix, or hang up on a slow reader. MariaDB has hash joins only when asked, and its subquery cache gives `'A'` the
/// answer that it found for `'a'`.
const SET_UP: &str = "SET NAMES utf8mb4, autocommit = 1, sql_select_limit = 18446744073709551615, net_write_timeout = 86400, \
    max_sort_length = CAST(GREATEST(@@max_sort_length, 1024) AS UNSIGNED), completion_type = 0 \
    /*M!100000 , join_cache_level = 6, optimizer_switch = 'subquery_cache=off' */";

/// The sizes of the sort buffer that are tried in turn. MySQL refuses a sort unless some of its widest rows fit.
const SORT_BUFFERS: [u32; 3] = [4 << 20, 64 << 20, 1 << 30];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Read,
    Write,
    /// The source's own settings.
    Source,
}

pub struct Session {
    link: Conn,
    /// The server's host name, port and version, which tell it from others behind the same address.
    server: String,
    opened: Instant,
    writable: bool,
    /// Whether the binary log holds statements, which rules out writing at `READ COMMITTED`.
    logs_statements: bool,
    /// The source's own `sql_mode` and `time_zone`.
    sql_mode: String,
    time_zone: String,
    /// The mode that the session is in, if that is known.
    mode: Option<Mode>,
    zones: Arc<zone::Known>,
}

impl Session {
    pub async fn open(mut link: Conn, writable: bool, zones: Arc<zone::Known>) -> Result<Self> {
        let [sql_mode, time_zone, server, log_format] = settings(&mut link).await?;
        let opened = Instant::now();
        let mut session = Self {
            link,
            server,
            opened,
            writable,
            logs_statements: log_format == "STATEMENT",
            sql_mode,
            time_zone,
            mode: Some(Mode::Source),
            zones,
        };
        session.set_up().await?;
        Ok(session)
    }

    async fn set_up(&mut self) -> Result<()> {
        self.link.query_drop(SET_UP).await.map_err(failure)?;
        let isolation = if self.logs_statements { "REPEATABLE READ" } else { "READ COMMITTED" };
        let access = if self.writable { "" } else { ", READ ONLY" };
        self.send(&format!("SET SESSION TRANSACTION ISOLATION LEVEL {isolation}{access}")).await
    }

    async fn read(&mut self, statement: &RemoteStatement, sink: &mut Sink) -> Result<()> {
        let parameters = parameters(statement)?;
        if statement.writes && (!self.server.contains("MariaDB") || statement.text.starts_with("UPDATE")) {
            crate::bail!(
                FEATURE_NOT_SUPPORTED,
                "MySQL has no RETURNING, and MariaDB has it only for INSERT and DELETE"
            );
        }
        let own = if statement.writes { Mode::Write } else { Mode::Read };
        self.enter_mode(if statement.passthrough { Mode::Source } else { own }).await?;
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
            if sink.push_row(push)? {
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
            let (mode, zone) = match wanted {
                Mode::Read => ("", "+00:00"),
                Mode::Write => ("STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO", "+00:00"),
                Mode::Source => (self.sql_mode.as_str(), self.time_zone.as_str()),
            };
            let [mode, zone] = [mode, zone].map(|setting| mysql_async::Value::from(setting).as_sql(true));
            // A list of no modes, written so that EMPTY_STRING_IS_NULL does not make it NULL.
            let mode = if mode == "''" { "0" } else { &mode };
            self.link.query_drop(format!("SET sql_mode = {mode}, time_zone = {zone}")).await.map_err(failure)?;
            self.mode = Some(wanted);
        }
        Ok(())
    }

    fn has_mode(&self, mode: &str) -> bool {
        self.sql_mode.split(',').any(|set| set == mode)
    }

    /// The offsets of the source's own zone, in which a `TIMESTAMP` from an `OPENQUERY` text arrives.
    async fn offsets(&mut self) -> Result<Arc<Offsets>> {
        if let Some(known) = self.zones.get(&self.time_zone) {
            return Ok(known);
        }
        let offsets = Arc::new(Offsets::learn(&mut self.link).await?);
        self.zones.put(self.time_zone.clone(), offsets.clone());
        Ok(offsets)
    }

    async fn obstacle(&mut self, columns: &[Column]) -> Result<Option<&'static str>> {
        // MariaDB stores the digits of a computed BIT value as if they were its bits.
        if columns.iter().any(values::is_computed_bit) {
            return Ok(Some("it computes a BIT value"));
        }
        // Oracle's MySQL passes a TIMESTAMP out of a derived table by the wall clock, which loses an hour each autumn.
        let at_risk = !self.server.contains("MariaDB") && columns.iter().any(is_zoned);
        Ok((at_risk && self.offsets().await?.changes()).then_some("it returns a TIMESTAMP in a zone with summer time"))
    }
}

#[async_trait]
impl Connection for Session {
    fn syntax(&self) -> Syntax {
        Syntax {
            quotes: &[(b'\'', b'\''), (b'"', b'"'), (b'`', b'`')],
            backslash_in: match (self.has_mode("NO_BACKSLASH_ESCAPES"), self.has_mode("ANSI_QUOTES")) {
                (true, _) => b"",
                (false, true) => b"'",
                (false, false) => b"'\"",
            },
            nested_comments: false,
            family: Family::MySql,
            first_write: writing_verb,
        }
    }

    fn is_reusable(&self) -> bool {
        !self.link.is_disconnected()
    }

    async fn identity(&mut self) -> Result<Identity> {
        let [version, schema] = fetch_one(self, "SELECT VERSION(), DATABASE()", &[]).await?;
        let product = if version.contains("MariaDB") { "MariaDB" } else { "MySQL" };
        Ok(Identity { product: format!("{product} {version}"), database: String::new(), schema })
    }

    async fn names(&mut self, _level: Level) -> Result<Vec<String>> {
        fetch_names(self, "SELECT schema_name FROM information_schema.schemata").await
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
        let counter = "SELECT count_delete FROM performance_schema.table_io_waits_summary_by_table
            WHERE object_schema = ? AND object_name = ?";
        match fetch_one(self, counter, &[&table.schema, &table.name]).await {
            Err(why) if why.is_connection_failure() => Err(why),
            // The login may not read it, or it is off.
            outcome => Ok(outcome.map(|[count]| count).unwrap_or_default()),
        }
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
        self.send("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
        self.send("START TRANSACTION WITH CONSISTENT SNAPSHOT").await.map(|()| true)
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
        let same_server = settings(&mut other).await.is_ok_and(|[_, _, server, _]| server == self.server);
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
        let zone = mysql_async::Value::from(&self.time_zone).as_sql(true);
        fetch_clock(self, &format!("SELECT UTC_TIMESTAMP(6), CONVERT_TZ(UTC_TIMESTAMP(6), '+00:00', {zone})")).await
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

/// A session's `sql_mode` and `time_zone`, the server that it is on, and the format of its binary log.
async fn settings(link: &mut Conn) -> Result<[String; 4]> {
    let query = "SELECT @@sql_mode, @@time_zone, CONCAT_WS(' ', @@hostname, @@port, @@version), IF(@@log_bin, @@binlog_format, '-')";
    let row = link.query_first::<Row, _>(query).await.map_err(failure)?;
    let settings = row.and_then(|row| from_row_opt::<(String, String, String, String)>(row).ok());
    settings.map(Into::into).ok_or_else(|| lost("the server hides its settings"))
}
