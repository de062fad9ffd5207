//! A connection through ODBC. It is in autocommit mode, except during a transaction.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;

use super::child::{Child, out_of_turn};
use super::messages::{Listing, Reply, Request, Task, Wanted};
use super::{Aftermath, Call, Field, Flavor, Info, generic, product_named};
use crate::bail;
use crate::error::Result;
use crate::source::dialect::Control;
use crate::source::driver::{Connection, Identity, Level, Listed, Search, Shape};
use crate::source::fetch::collect;
use crate::source::lexer::{Marked, Syntax};
use crate::source::parts::SharedSnapshot;
use crate::source::sink::Sink;
use crate::source::source_model::ModelRows;
use crate::source::{Clock, Effect, RemoteStatement, RemoteTable};
use crate::types::{Column, SqlType, Value};

/// The numbers of attributes, and of their values.
const AUTOCOMMIT: i32 = 102;
const ISOLATION: i32 = 108;
const READ_COMMITTED: usize = 2;

pub struct Session {
    child: Child,
    pub info: Arc<Info>,
    flavor: Arc<dyn Flavor>,
    pub writable: bool,
    /// Whether a transaction is open that outlasts the statement.
    is_within: bool,
    /// The last of [`Flavor::settings_for`] that was sent, if it is known to hold.
    settings: Option<String>,
    /// Whether something may have changed the session for good, so that it cannot be reused.
    spent: bool,
}

impl Session {
    pub(super) async fn open(child: Child, info: Info, database: Option<&str>, writable: bool) -> Result<Self> {
        let (product, flavor) = (product_named(&info.product)?, generic::flavor(&info, None));
        let info = Arc::new(info);
        let mut session = Self { child, info, flavor, writable, is_within: false, settings: None, spent: false };
        session.flavor = (product.open)(&mut session, database).await?;
        Ok(session)
    }

    pub(super) fn flavor(&self) -> Arc<dyn Flavor> {
        self.flavor.clone()
    }

    /// Gives it a flavor before that has learnt all that it needs.
    pub fn set_flavor(&mut self, flavor: Arc<dyn Flavor>) {
        self.flavor = flavor;
    }

    /// A data source may be set up to read what is not committed. A driver that lacks this level keeps its own.
    pub async fn read_committed(&mut self) -> Result<()> {
        match self.child.ask(&Request::Set { attribute: ISOLATION, value: READ_COMMITTED }, None).await {
            Err(why) if why.is_connection_failure() => Err(why),
            _ => Ok(()),
        }
    }

    /// Begins and ends a transaction through the driver, and sends the standard's savepoints.
    pub async fn standard_control(&mut self, step: Control) -> Result<()> {
        let autocommit = |is_on: bool| Request::Set { attribute: AUTOCOMMIT, value: is_on.into() };
        match step {
            Control::Begin if !self.info.has_transactions => {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "the driver has no transactions, so a write that fails could not be undone"
                )
            }
            Control::Begin => self.child.ask(&autocommit(false), None).await.map(drop),
            Control::Commit | Control::Rollback => {
                self.child.ask(&Request::EndTransaction { commits: step == Control::Commit }, None).await?;
                self.spent |= self.child.ask(&autocommit(true), None).await.is_err();
                Ok(())
            }
            Control::Savepoint(_) | Control::RollbackTo(_) => self.send(&step.standard()).await,
        }
    }

    /// The columns of a user's text, which has a `?` for each of `arguments`.
    pub async fn fields(&mut self, text: String, arguments: &[SqlType]) -> Result<Vec<Field>> {
        let nulls = arguments.iter().map(|ty| self.flavor.bind(&Value::null(ty.clone()))).collect::<Result<_>>()?;
        let statement = RemoteStatement { passthrough: true, ..RemoteStatement::new(text.clone(), Vec::new()) };
        match self.ask(&statement, Request::Describe(Call::new(text, nulls)), None).await? {
            Reply::Described(fields) => Ok(fields),
            _ => Err(out_of_turn()),
        }
    }

    /// The first `N` columns of a catalog function's rows.
    pub(super) async fn list<const N: usize>(
        &mut self,
        listing: Listing,
        names: [Option<&str>; 3],
    ) -> Result<Vec<[String; N]>> {
        let task = Task::Catalog(listing, names.map(|name| name.map(String::from)));
        collect(RemoteStatement::new(String::new(), Vec::new()), async |statement, sink| {
            self.child.ask(&Request::Run(task, wanted(statement, sink)), Some(sink)).await.map(drop)
        })
        .await
    }

    /// Sends a statement's request, under the settings and in the transaction that the statement needs.
    async fn ask(&mut self, statement: &RemoteStatement, request: Request, sink: Option<&mut Sink>) -> Result<Reply> {
        let flavor = self.flavor();
        if let Some(settings) = flavor.settings_for(statement).filter(|it| Some(it) != self.settings.as_ref()) {
            self.settings = None;
            self.send(&settings).await?;
            self.settings = Some(settings);
        }
        // Until the rollback, it must not go to another statement.
        let was_spent = std::mem::replace(&mut self.spent, true);
        let is_guarded = !self.is_within && flavor.guard(self, statement).await?;
        let outcome = self.child.ask(&request, sink).await;
        self.spent = was_spent;
        if is_guarded {
            self.spent |= flavor.control(self, Control::Rollback).await.is_err();
        }
        if statement.passthrough && matches!(request, Request::Run(..)) {
            match flavor.after_text(&statement.text, self.writable) {
                Aftermath::Nothing => {}
                Aftermath::Send(text) if !self.is_within => self.spent |= self.send(text).await.is_err(),
                _ => (self.spent, self.settings) = (true, None),
            }
        }
        outcome
    }
}

fn wanted(statement: &RemoteStatement, sink: &Sink) -> Wanted {
    Wanted {
        columns: Some(statement.columns.to_vec()),
        first_column: None,
        bulk: statement.bulk,
        passthrough: statement.passthrough,
        max_row_bytes: sink.max_row_bytes,
    }
}

#[async_trait]
impl Connection for Session {
    fn syntax(&self) -> Syntax {
        self.flavor.syntax()
    }

    fn is_reusable(&self) -> bool {
        !(self.child.is_busy() || self.spent || self.is_within)
    }

    async fn identity(&mut self) -> Result<Identity> {
        self.flavor().identity(self).await
    }

    async fn names(&mut self, level: Level) -> Result<Vec<String>> {
        self.flavor().names(self, level).await
    }

    async fn tables(&mut self, schema: Option<&str>, search: Search<'_>) -> Result<Vec<Listed>> {
        self.flavor().tables(self, schema, search).await
    }

    async fn inventory(&mut self) -> Result<Vec<[String; 3]>> {
        self.flavor().inventory(self).await
    }

    async fn describe(&mut self, table: &Listed) -> Result<RemoteTable> {
        self.flavor().describe(self, table).await
    }

    async fn model(&mut self, table: &Listed) -> Result<ModelRows> {
        self.flavor().model(self, table).await
    }

    async fn deletions(&mut self, table: &Listed) -> Result<String> {
        self.flavor().deletions(self, table).await
    }

    async fn prepare(&mut self, text: &Marked, arguments: &[SqlType]) -> Result<Shape> {
        self.flavor().prepare(self, text, arguments).await
    }

    async fn run(&mut self, statement: &RemoteStatement, sink: &mut Sink) -> Result<()> {
        let request = Request::Run(Task::Statement(self.flavor.query(statement)?), wanted(statement, sink));
        self.ask(statement, request, Some(sink)).await.map(drop)
    }

    async fn execute(&mut self, statement: &RemoteStatement) -> Result<Effect> {
        let (mut call, count) = (self.flavor.call(statement)?, self.flavor.row_count(statement));
        let counted = RemoteStatement { columns: vec![Column::new("rows", SqlType::Int8)].into(), ..statement.clone() };
        let (mut sink, mut batches) = Sink::new(&counted, usize::MAX);
        let mut result = Wanted::default();
        if let Some((text, column)) = count {
            call.text += text;
            result = Wanted { first_column: Some(column.into()), ..wanted(&counted, &sink) };
        }
        let reply = self.ask(statement, Request::Run(Task::Statement(call), result), Some(&mut sink)).await?;
        let Reply::Done { rows, had_result } = reply else { return Err(out_of_turn()) };
        let selected = batches.try_recv().ok().map(|batch| batch.column(0).as_primitive::<Int64Type>().value(0));
        Ok(Effect { rows: selected.map_or(rows, i64::unsigned_abs), had_result })
    }

    async fn ping(&mut self) -> Result<()> {
        self.flavor().ping(self).await
    }

    async fn control(&mut self, step: Control) -> Result<()> {
        self.is_within |= step == Control::Begin;
        self.flavor().control(self, step).await?;
        self.is_within &= !step.ends_transaction();
        Ok(())
    }

    async fn send(&mut self, text: &str) -> Result<()> {
        let task = Task::Statement(Call::new(text.into(), Vec::new()));
        self.child.ask(&Request::Run(task, Wanted::default()), None).await.map(drop)
    }

    async fn begin_snapshot(&mut self) -> Result<bool> {
        self.is_within = true;
        self.is_within = self.flavor().begin_snapshot(self).await?;
        Ok(self.is_within)
    }

    async fn share_snapshot(&mut self, table: &Listed) -> Result<Option<Box<dyn SharedSnapshot>>> {
        self.flavor().share_snapshot(self, table).await
    }

    async fn begin_with(&mut self, text: &str) -> Result<()> {
        self.control(Control::Begin).await?;
        self.send(text).await
    }

    async fn cancel(self: Box<Self>) {
        self.child.stop().await;
    }

    async fn close(self: Box<Self>) {
        self.child.stop().await;
    }

    async fn estimate(&mut self, statement: &RemoteStatement) -> Result<Option<u64>> {
        self.flavor().estimate(self, statement).await
    }

    async fn clock(&mut self) -> Result<Clock> {
        self.flavor().clock(self).await
    }
}
