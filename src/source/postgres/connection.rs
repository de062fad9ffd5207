//! A session with PostgreSQL, which leaves nothing behind that a pooler could hand to another client.
//!
//! On a read-only server each statement runs between `BEGIN READ ONLY` and `ROLLBACK`, since a read-only transaction
//! still lets some functions write, such as `lo_unlink`. After a user's text the session is reset. All of that is sent
//! with the statement, so it costs no round trip, and a pooler in transaction mode runs it in the same session.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use postgres_protocol::message::frontend;
use tokio::time::timeout;

use super::catalog::{self, Facts};
use super::dialect::PostgresDialect;
use super::login::{Canceller, log_in};
use super::request::{NO_COLUMNS, Prepared, Written};
use super::settings::{Role, Settings};
use super::values::{Reading, parameter_type};
use super::wire::{Field, Reply, Wire, unsendable};
use super::{parts, syntax};
use crate::bail;
use crate::error::{Error, Result, SqlState};
use crate::source::address::Host;
use crate::source::dialect::{Control, Dialect, standard};
use crate::source::driver::{Connection, Identity, Level, Listed, Search, Shape, unknown_as_text};
use crate::source::fetch::{fetch, fetch_one};
use crate::source::lexer::{Marked, Syntax};
use crate::source::parts::SharedSnapshot;
use crate::source::pool::lost;
use crate::source::sink::Sink;
use crate::source::source_model::ModelRows;
use crate::source::{Clock, Effect, RemoteStatement, RemoteTable};
use crate::types::{Reader, SqlType};

/// A stricter default would take predicate locks, by which the application's own transactions can fail.
pub const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED, READ ONLY";
const ROLLBACK: &str = "ROLLBACK";
/// What a rollback does not undo.
pub const UNLOCK: &str = "SELECT pg_catalog.pg_advisory_unlock_all()";
/// What a commit leaves too. `DISCARD ALL` would also drop the prepared statements.
const RESET: &str = "SET SESSION AUTHORIZATION DEFAULT; RESET ALL; CLOSE ALL; DISCARD TEMP; DISCARD SEQUENCES; \
    SELECT pg_catalog.pg_advisory_unlock_all()";
const FACTS: &str = "SELECT pg_backend_pid(), current_setting('transaction_read_only'), pg_is_in_recovery(), \
    scale('1'::money::numeric)";
/// How long replies are read before a statement is cancelled, in case it has ended already.
const LAST_LOOK: Duration = Duration::from_millis(10);

pub struct Session {
    wire: Wire,
    canceller: Canceller,
    prepared: Prepared,
    facts: Facts,
    writable: bool,
    /// Whether a user's text has run since the last reset.
    needs_reset: bool,
}

/// What was written around a statement.
struct Framing {
    /// Whether the statement is part of a transaction that goes on after it.
    is_within: bool,
    /// The commands that are being prepared along with it.
    commands: Vec<(&'static str, Written)>,
}

impl Session {
    pub async fn open(
        settings: &Settings,
        host: &Host,
        role: Role,
        database: Option<&str>,
        writable: bool,
    ) -> Result<Self> {
        let (wire, canceller) = log_in(settings, host, database.unwrap_or(&settings.database)).await?;
        let facts = Facts {
            database: database.map(str::to_owned),
            schemas: settings.schemas.clone(),
            money_scale: 2,
            charset: Some(wire.parameter("server_encoding").to_owned()).filter(|name| name != "UTF8"),
        };
        // As writable, the first query sees the session's own default for transactions.
        let mut session =
            Self { wire, canceller, prepared: Prepared::new(false), facts, writable: true, needs_reset: false };
        let [process_id, read_only, in_recovery, money_scale] = fetch_one(&mut session, FACTS, &[]).await?;
        let fits = match role {
            Role::Any => true,
            Role::ReadWrite | Role::ReadOnly => (read_only == "on") == (role == Role::ReadOnly),
            Role::Primary | Role::Standby => (in_recovery == "t") == (role == Role::Standby),
        };
        if !fits {
            session.wire.close().await;
            return Err(lost("the server is not of the kind that target_session_attrs asks for"));
        }
        // A pooler makes up the process id that it gives for cancelling.
        let is_direct = !settings.is_pooled && process_id == session.canceller.process_id.to_string();
        session.facts.money_scale = money_scale.parse().unwrap_or(2);
        Ok(Self { prepared: Prepared::new(is_direct), writable, ..session })
    }

    pub fn version(&self) -> u32 {
        let version = self.wire.parameter("server_version");
        version.split(|c: char| !c.is_ascii_digit()).next().and_then(|major| major.parse().ok()).unwrap_or(0)
    }

    fn set_search_path(&self) -> Option<String> {
        let names: Vec<_> = self.facts.schemas.iter().map(|name| PostgresDialect::of(0).quote(name)).collect();
        (!names.is_empty()).then(|| format!("SET search_path = {}", names.join(", ")))
    }

    /// Makes ready for a new request, after one whose rows were not all read or that could not be written.
    async fn start(&mut self) -> Result<()> {
        if !self.wire.outbound.is_empty() {
            return Err(lost("an earlier statement could not be sent"));
        }
        self.wire.drain().await
    }

    /// Sends a statement with what goes before and after it.
    async fn send_statement(&mut self, statement: &RemoteStatement) -> Result<(Written, Framing)> {
        self.start().await?;
        let mut framing = Framing { is_within: self.wire.is_in_transaction(), commands: Vec::new() };
        let is_bracketed = !self.writable && !framing.is_within;
        self.prepared.make_room(&mut self.wire)?;
        if is_bracketed {
            framing.commands.push((BEGIN, self.prepared.write_command(&mut self.wire, BEGIN, true)?));
        }
        if let Some(set) = self.set_search_path().filter(|_| statement.passthrough) {
            self.prepared.write_command(&mut self.wire, &set, false)?;
        }
        let written = self.prepared.write(&mut self.wire, statement)?;
        if is_bracketed && !statement.passthrough {
            framing.commands.push((ROLLBACK, self.prepared.write_command(&mut self.wire, ROLLBACK, true)?));
        }
        self.wire.sync();
        self.write_reset(statement, &framing)?;
        self.wire.send().await.map(|()| (written, framing))
    }

    fn write_reset(&mut self, statement: &RemoteStatement, framing: &Framing) -> Result<()> {
        match (statement.passthrough, framing.is_within, self.writable) {
            (false, ..) => Ok(()),
            (true, true, _) => {
                self.needs_reset = true;
                Ok(())
            }
            (true, false, false) => self.wire.query(&format!("{ROLLBACK}; {UNLOCK}")),
            (true, false, true) => self.write_full_reset(),
        }
    }

    /// Behind a pooler, the only prepared statements are those that a text made, and the next client must not get them.
    fn write_full_reset(&mut self) -> Result<()> {
        if self.prepared.is_allowed {
            self.wire.query(RESET)
        } else {
            self.wire.query(&format!("{RESET}; DEALLOCATE ALL"))
        }
    }

    /// Ends a request with its statement's outcome.
    async fn conclude<T>(&mut self, outcome: Result<T>, framing: Framing) -> Result<T> {
        if outcome.is_ok() {
            framing
                .commands
                .into_iter()
                .for_each(|(text, written)| self.prepared.keep(written, text, &[], &NO_COLUMNS));
        }
        if !self.wire.is_broken() {
            if self.wire.is_busy() && self.wire.outcome().await.is_err() {
                self.needs_reset = true;
            }
            // An error skips the rollback, and a user's text may have begun a transaction.
            if self.wire.is_in_transaction() && !framing.is_within {
                self.needs_reset |= self.writable;
                let _ = self.end_transaction(ROLLBACK).await;
            }
        }
        outcome.map_err(Error::without_place)
    }

    async fn end_transaction(&mut self, text: &str) -> Result<()> {
        self.start().await?;
        self.wire.query(text)?;
        if self.needs_reset {
            if self.writable { self.write_full_reset()? } else { self.wire.query(UNLOCK)? }
        }
        self.wire.send().await?;
        let outcome = self.wire.outcome().await;
        if self.needs_reset {
            self.needs_reset = self.wire.outcome().await.is_err();
        }
        outcome.map_err(Error::without_place)
    }

    async fn describe_text(&mut self, text: &str, arguments: &[SqlType]) -> Result<(Vec<u32>, Vec<Field>)> {
        self.start().await?;
        let framing = Framing { is_within: self.wire.is_in_transaction(), commands: Vec::new() };
        if let Some(set) = self.set_search_path() {
            self.needs_reset |= framing.is_within;
            for command in (!framing.is_within).then_some(BEGIN).into_iter().chain([set.as_str()]) {
                self.prepared.write_command(&mut self.wire, command, false)?;
            }
        }
        self.wire.parse("", text, &arguments.iter().map(parameter_type).collect::<Vec<_>>())?;
        frontend::describe(b'S', "", &mut self.wire.outbound).map_err(unsendable)?;
        self.wire.sync();
        self.wire.send().await?;
        let (mut parameters, mut fields) = (Vec::new(), Vec::new());
        let outcome = loop {
            match self.wire.reply().await {
                Ok(Some(Reply::Parameters(types))) => parameters = types,
                Ok(Some(Reply::Columns(columns))) => fields = columns,
                Ok(Some(_)) => {}
                ended => break ended.map(|_| (parameters, fields)),
            }
        };
        self.conclude(outcome, framing).await
    }
}

/// How to read each wanted column. A repeated statement's tables were not looked at, so its types must be exact.
fn readings(statement: &RemoteStatement, fields: &[Field], sink: &Sink, money_scale: u8) -> Result<Arc<[Reading]>> {
    sink.expect_columns(fields.len())?;
    let reading = |(field, wanted): (&Field, &crate::types::Column)| {
        if statement.repeated && SqlType::from_postgres(field.oid, field.modifier).as_ref() != Some(&wanted.ty) {
            bail!(DATATYPE_MISMATCH, "a column no longer has the type that it was described with");
        }
        if field.oid == tokio_postgres::types::Type::CHAR.oid() && super::copy::text_for(statement).is_some() {
            return Ok(Reading::Byte);
        }
        Reading::new(field.oid, &wanted.ty, money_scale)
    };
    fields.iter().zip(&*statement.columns).map(reading).collect()
}

#[async_trait]
impl Connection for Session {
    fn syntax(&self) -> Syntax {
        syntax::of(self.wire.parameter("standard_conforming_strings"))
    }

    fn is_reusable(&self) -> bool {
        let wire = &self.wire;
        !(wire.is_busy() || wire.is_broken() || wire.is_in_transaction() || self.needs_reset)
            && wire.outbound.is_empty()
    }

    async fn identity(&mut self) -> Result<Identity> {
        let facts = self.facts.clone();
        catalog::identity(self, &facts).await
    }

    async fn inventory(&mut self) -> Result<Vec<[String; 3]>> {
        fetch(self, standard::INVENTORY, &[]).await
    }

    async fn names(&mut self, level: Level) -> Result<Vec<String>> {
        catalog::names(self, level).await
    }

    async fn tables(&mut self, schema: Option<&str>, search: Search<'_>) -> Result<Vec<Listed>> {
        let facts = self.facts.clone();
        catalog::tables(self, &facts, schema, search).await
    }

    async fn describe(&mut self, table: &Listed) -> Result<RemoteTable> {
        let facts = self.facts.clone();
        catalog::describe(self, &facts, table).await
    }

    async fn model(&mut self, table: &Listed) -> Result<ModelRows> {
        catalog::model(self, table).await
    }

    async fn deletions(&mut self, table: &Listed) -> Result<String> {
        catalog::deletions(self, table).await
    }

    async fn prepare(&mut self, text: &Marked, arguments: &[SqlType]) -> Result<Shape> {
        let text = text.fill(|number| format!("${number}"));
        let (inferred, fields) = match self.describe_text(&text, arguments).await {
            Err(why) if *why.state() == SqlState::INDETERMINATE_DATATYPE => {
                self.describe_text(&text, &unknown_as_text(arguments)).await?
            }
            outcome => outcome?,
        };
        let argument = |(at, inferred): (usize, u32)| match arguments.get(at) {
            Some(given) if *given != SqlType::Unknown => given.clone(),
            // An argument for an enum or the like stays untyped, because as text it would not compare.
            _ => SqlType::from_postgres(inferred, -1).unwrap_or(SqlType::Unknown),
        };
        let arguments = inferred.into_iter().enumerate().map(argument).collect();
        let facts = self.facts.clone();
        Ok(Shape::new(arguments, catalog::result_columns(self, &facts, fields).await?))
    }

    async fn run(&mut self, statement: &RemoteStatement, sink: &mut Sink) -> Result<()> {
        self.wire.max_message_bytes = sink.max_row_bytes;
        let (mut written, framing) = self.send_statement(statement).await?;
        let (is_copy, mut is_first) = (super::copy::text_for(statement).is_some(), true);
        let outcome = loop {
            let row = match self.wire.reply().await {
                Ok(Some(Reply::Row(row))) => Some(row),
                Ok(Some(Reply::Copy(message))) if is_copy => super::copy::row(message, std::mem::take(&mut is_first))?,
                Ok(Some(Reply::Columns(fields))) => {
                    written.readings = Some(readings(statement, &fields, sink, self.facts.money_scale)?);
                    None
                }
                Ok(Some(_)) => None,
                // A user's text has deallocated what was prepared, so only a new session will do.
                Err(why) if *why.state() == SqlState::INVALID_SQL_STATEMENT_NAME && !statement.passthrough => {
                    return Err(lost(why));
                }
                ended => break ended.map(drop),
            };
            let Some(row) = row else { continue };
            let readings = written.readings.as_deref().ok_or_else(|| lost("a row came undescribed"))?;
            let mut fields = Reader(row.get(2..).unwrap_or_default());
            if sink.push_sized_row(row.len(), |at, builder| readings[at].push(fields.value()?, builder))? {
                sink.flush().await?;
            }
        };
        if outcome.is_ok() {
            self.prepared.keep(written, &statement.text, &statement.parameters, &statement.columns);
        }
        self.conclude(outcome, framing).await
    }

    async fn execute(&mut self, statement: &RemoteStatement) -> Result<Effect> {
        // Only a simple query can hold several statements, or one that no transaction may hold.
        let framing = if statement.parameters.is_empty() && self.writable {
            self.start().await?;
            if let Some(set) = self.set_search_path().filter(|_| statement.passthrough) {
                self.wire.query(&set)?;
            }
            let is_after_set = self.wire.is_busy();
            let framing = Framing { is_within: self.wire.is_in_transaction(), commands: Vec::new() };
            self.wire.query(&statement.text)?;
            self.write_reset(statement, &framing)?;
            self.wire.send().await?;
            if is_after_set {
                self.wire.outcome().await?;
            }
            framing
        } else {
            self.send_statement(statement).await?.1
        };
        let mut effect = Effect::default();
        let outcome = loop {
            match self.wire.reply().await {
                Ok(Some(Reply::Complete(rows))) => effect.rows = rows,
                Ok(Some(Reply::Row(_) | Reply::Columns(_))) => effect.had_result = true,
                Ok(Some(_)) => {}
                ended => break ended.map(|_| effect),
            }
        };
        self.conclude(outcome, framing).await
    }

    async fn send(&mut self, text: &str) -> Result<()> {
        self.start().await?;
        self.wire.query(text)?;
        self.wire.send().await?;
        self.wire.outcome().await.map_err(Error::without_place)
    }

    async fn begin_snapshot(&mut self) -> Result<bool> {
        let access = if self.writable { "" } else { ", READ ONLY" };
        self.send(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ{access}")).await.map(|()| true)
    }

    async fn share_snapshot(&mut self, table: &Listed) -> Result<Option<Box<dyn SharedSnapshot>>> {
        if self.version() < parts::FIRST_VERSION || !self.prepared.is_allowed {
            return Ok(None);
        }
        parts::share(self, table).await
    }

    async fn ping(&mut self) -> Result<()> {
        self.send("SELECT 1").await
    }

    async fn control(&mut self, step: Control) -> Result<()> {
        let text = step.standard();
        if step.ends_transaction() { self.end_transaction(&text).await } else { self.send(&text).await }
    }

    /// Behind a pooler, a cancel that comes after its statement has ended can stop another client's.
    async fn cancel(mut self: Box<Self>) {
        if timeout(LAST_LOOK, self.wire.drain()).await.is_err() || self.wire.is_busy() {
            let _ = self.canceller.cancel().await;
        } else {
            self.wire.close().await;
        }
    }

    async fn close(self: Box<Self>) {
        self.wire.close().await;
    }

    async fn estimate(&mut self, statement: &RemoteStatement) -> Result<Option<u64>> {
        catalog::estimate(self, statement).await
    }

    async fn clock(&mut self) -> Result<Clock> {
        catalog::clock(self).await
    }
}
