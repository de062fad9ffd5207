//! Binding a statement to its values, and handing it to whatever runs its kind.

use super::named::Named;
use super::{Session, Status};
use crate::bail;
use crate::catalog::Object;
use crate::command::copy::{self, CopyIn};
use crate::command::{self, Columns, Command, Completion, Outcome, Tag, dml, read, results, short};
use crate::error::Result;
use crate::query::{BuiltQuery, Filled, Plan};
use crate::sql::{CursorCommand, Ddl, Query, SessionCommand, Statement, Write};
use crate::tsql::{Execution, Interpreter};
use crate::types::{Column, Value};

/// A statement with its values, ready to run.
pub struct Bound {
    pub(super) statement: Statement,
    pub(super) plan: Planned,
    pub(super) values: Vec<Value>,
    pub columns: Option<Columns>,
    /// Whether a simple query gets its rows in binary, as from a `BINARY` cursor.
    pub binary: bool,
    pub position: Position,
}

pub(super) enum Planned {
    /// A statement that changes something is planned only when it runs, so that it sees all that was done since.
    Later,
    Long(Box<Plan>),
    /// With the statement for its source, if it is remote.
    Short(Filled, Option<BuiltQuery>),
}

/// Where a statement stands in its message.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub is_followed: bool,
    /// Whether the message is T-SQL, so that the steps of its batches commit on their own.
    pub in_tsql: bool,
}

pub enum Started {
    Statement(Outcome),
    /// Nothing has run yet. See [`Session::resume`].
    Script(Box<Execution>),
}

impl Bound {
    pub(super) fn unplanned(statement: Statement, values: Vec<Value>) -> Self {
        Self { statement, plan: Planned::Later, values, columns: None, binary: false, position: Position::default() }
    }
}

impl Session {
    pub async fn bind(&mut self, statement: Statement, parameters: &[Value]) -> Result<Bound> {
        self.enter(Some(&statement))?;
        if let Statement::Query(query) = &statement
            && let Some(bound) = self.bind_short(&query.text, parameters.to_vec(), || Some(query.clone())).await
        {
            return Ok(bound);
        }
        let mut bound = match statement {
            Statement::Write(Write::Dml(_)) => Bound::unplanned(statement, parameters.to_vec()),
            _ => Box::pin(self.bind_long(statement, parameters)).await?,
        };
        // A portal is described before it runs.
        if bound.columns.is_none() {
            bound.columns = Box::pin(self.columns_before_run(&bound.statement, &bound.values)).await?;
        }
        Ok(bound)
    }

    /// What a script or a write will return.
    async fn columns_before_run(&mut self, statement: &Statement, values: &[Value]) -> Result<Option<Columns>> {
        match statement {
            Statement::Batch { script, .. } => Interpreter::new(self).first_result(script, values).await,
            Statement::Write(Write::ExecuteAt(call)) => {
                dml::remote::columns_at(&self.txn, &self.context(), call, values).await
            }
            Statement::Write(Write::Dml(dml)) if dml.returns_rows() => {
                self.lane.leave().await;
                if let Some(columns) = short::returned_columns(&self.txn, &self.context(), dml, values).await {
                    return Ok(Some(columns));
                }
                self.lane.offload().await;
                let types: Vec<_> = values.iter().map(|value| value.ty.clone()).collect();
                Ok(dml::describe(&self.txn, &self.context(), dml, &types).await?.1)
            }
            _ => Ok(None),
        }
    }

    /// Binds without the short path, and without finding out what a script or a write returns.
    pub async fn bind_long(&mut self, statement: Statement, parameters: &[Value]) -> Result<Bound> {
        self.lane.offload().await;
        self.enter(Some(&statement))?;
        let statement = self.as_call(&statement).unwrap_or(statement);
        let mut plan = None;
        let mut binary = false;
        match &statement {
            Statement::Execute { name, arguments } => return self.bind_execute(name, arguments, parameters).await,
            Statement::Cursor(CursorCommand::Fetch { name, .. }) => binary = self.cursor(name)?.declaration.binary,
            Statement::Ddl(_) => {}
            Statement::Explain { query, .. } => {
                plan = Some(self.instance.engine.plan(query, &self.context().caller(&self.txn)?, parameters).await?);
            }
            other => {
                if let Some(query) = other.query() {
                    plan = Some(self.plan(query, parameters).await?);
                }
            }
        }
        Ok(Bound {
            columns: self.columns_of(&statement, plan.as_ref().map(|plan| &plan.columns[..]))?,
            statement,
            plan: plan.map_or(Planned::Later, |plan| Planned::Long(Box::new(plan))),
            values: parameters.to_vec(),
            binary,
            position: Position::default(),
        })
    }

    /// A statement's result columns, given those of the query in it.
    pub(super) fn columns_of(&self, statement: &Statement, selected: Option<&[Column]>) -> Result<Option<Columns>> {
        Ok(match statement {
            Statement::Query(_) => selected.map(Columns::from),
            Statement::Explain { options, .. } => Some(options.columns().into()),
            Statement::Show(name) => Some(self.show_columns(name)?),
            Statement::Cursor(CursorCommand::Fetch { name, moves: false, .. }) => {
                self.cursor(name).ok().map(|cursor| cursor.columns.clone())
            }
            _ => None,
        })
    }

    /// Runs a client's statement.
    pub async fn execute(&mut self, bound: Bound) -> Result<Started> {
        let Position { is_followed, in_tsql } = bound.position;
        let is_script = matches!(bound.statement, Statement::Batch { .. });
        let in_tsql = in_tsql || bound.statement.is_tsql();
        if is_script && in_tsql {
            self.end_implicit_transaction().await?;
        }
        let has_earlier_work = self.status() == Status::Idle && self.txn.has_work_to_commit();
        self.stands_alone = is_script && in_tsql || !is_followed && !has_earlier_work;
        self.start(bound).await
    }

    /// Runs a client's statement, or a step of a script.
    pub(super) async fn start(&mut self, bound: Bound) -> Result<Started> {
        self.enter(Some(&bound.statement))?;
        let started = match bound {
            Bound {
                plan: Planned::Short(filled, remote),
                statement: Statement::Query(query),
                columns: Some(columns),
                values,
                ..
            } => Started::Statement(self.run_short((filled, remote), &query, &values, columns).await?),
            // A write leaves this thread by itself, unless it is slight.
            Bound { statement: Statement::Write(write), values, .. } => {
                self.lane.leave().await;
                let cx = self.context();
                Started::Statement(command::run(&mut self.txn, &cx, Command::Write(&write), &values).await?)
            }
            bound => Box::pin(self.dispatch(bound)).await?,
        };
        if !matches!(started, Started::Statement(Outcome::CopyIn(_))) {
            self.txn.release_snapshot();
        }
        Ok(started)
    }

    async fn dispatch(&mut self, Bound { statement, plan, values, .. }: Bound) -> Result<Started> {
        self.lane.offload().await;
        let plan = if let Planned::Long(plan) = plan { Some(*plan) } else { None };
        if let Statement::Ddl(Ddl::CreateProcedure { procedure, .. }) = &statement {
            Interpreter::new(self).validate(procedure)?;
        }
        let cx = self.context();
        let outcome = match statement {
            Statement::Query(query) => self.run_query(&query, &values, plan).await?,
            Statement::Explain { options, .. } if cx.settings.fmtonly => {
                Outcome::Rows(Box::pin(futures::stream::empty()), options.columns().into(), Tag::Other("EXPLAIN"))
            }
            Statement::Explain { options, query } => {
                let plan = match plan {
                    Some(plan) if !options.analyze => plan,
                    plan => read::locked_plan(&mut self.txn, &cx, (&query).into(), &values, plan).await?,
                };
                let lines = self.instance.engine.explain(&plan, options).await?;
                let (batches, columns) =
                    results::rows_of_text(&options.columns(), lines.into_iter().map(|line| [Some(line)]))?;
                Outcome::Rows(batches, columns, Tag::Other("EXPLAIN"))
            }
            Statement::CopyTo(to) => {
                let plan = read::locked_plan(&mut self.txn, &cx, (&to.query).into(), &values, plan).await?;
                copy::copy_to(&self.txn, &cx, to, plan).await?
            }
            Statement::Write(write) => command::run(&mut self.txn, &cx, Command::Write(&write), &values).await?,
            Statement::Ddl(ddl) => command::run(&mut self.txn, &cx, Command::Ddl(&ddl), &values).await?,
            Statement::Load(load) => command::run(&mut self.txn, &cx, Command::Load(&load), &values).await?,
            Statement::Batch { script, .. } => {
                return Ok(Started::Script(Box::new(Execution::new(script, self.user(), values))));
            }
            Statement::Transaction(control) => Outcome::done(self.control_transaction(control).await?),
            Statement::Setting(setting) => Outcome::done(self.change_settings(&setting)?),
            Statement::Show(name) => self.show(&name)?,
            Statement::Cursor(command) => self.run_cursor_command(command, &values, plan).await?,
            Statement::Session(command) => Outcome::done(self.run_session_command(command).await?),
            Statement::Execute { name, .. } => bail!(INTERNAL_ERROR, "EXECUTE {name} was not bound to its statement"),
        };
        Ok(Started::Statement(outcome))
    }

    pub(super) async fn run_query(&mut self, query: &Query, values: &[Value], bound: Option<Plan>) -> Result<Outcome> {
        let cx = self.context();
        let (batches, columns) = read::query(&mut self.txn, &cx, query, values, bound).await?;
        Ok(Outcome::Rows(batches, columns, Tag::Select))
    }

    /// Ends a `COPY FROM STDIN` whose data has all come.
    pub async fn end_copy(&mut self, copy: CopyIn) -> Result<Completion> {
        let cx = self.context();
        copy.finish(&mut self.txn, &cx).await
    }

    /// Returns the command tag.
    async fn run_session_command(&mut self, command: SessionCommand) -> Result<&'static str> {
        Ok(match command {
            SessionCommand::Prepare { name, types, text } => {
                self.prepare(&name, &text, types).await.map(|()| "PREPARE")?
            }
            SessionCommand::Deallocate(Some(name)) => {
                self.prepared(&name)?;
                self.close(&name);
                "DEALLOCATE"
            }
            SessionCommand::Deallocate(None) => {
                self.named.lock().prepared.retain(|name, _| name.is_empty());
                "DEALLOCATE ALL"
            }
            SessionCommand::IdentityInsert(name) => {
                let caller = self.context().caller(&self.txn)?;
                let table = name.map(|name| dml::memory_table(&caller, &name)).transpose()?.map(|table| table.id);
                if let Some(table) = table {
                    caller.definitions().rights(&caller.user).require_owner(&Object::Relation(table))?;
                }
                self.identity_insert = table;
                "SET"
            }
            SessionCommand::DiscardTemporary => {
                self.txn.drop_all_temporary();
                "DISCARD TEMP"
            }
            SessionCommand::DiscardSequences => {
                self.named.lock().counted = Default::default();
                "DISCARD SEQUENCES"
            }
            SessionCommand::DiscardAll if self.status() != Status::Idle => {
                bail!(ACTIVE_SQL_TRANSACTION, "DISCARD ALL cannot run inside a transaction block")
            }
            SessionCommand::DiscardAll => {
                self.settings.reset_all();
                self.txn.drop_all_temporary();
                self.identity_insert = None;
                self.scripts.handles.clear();
                self.scripts.cursors.clear();
                let named: Named = std::mem::take(&mut *self.named.lock());
                drop(named);
                "DISCARD ALL"
            }
            SessionCommand::Idle(tag) => tag,
            SessionCommand::Needless { tag, message } => {
                self.context().notice(message);
                tag
            }
        })
    }
}
