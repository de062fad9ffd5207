//! One connection's state, and what each statement does.
//!
//! A statement takes the protocol's three steps. [`Session::prepare`] learns its parameters and
//! columns, [`Session::bind`] plans it with values, and only [`Session::execute`] runs anything.
//! Statements that change definitions take effect at once, whatever the transaction does later.

mod alter_table;
mod change;
mod copy;
mod cursor;
mod export;
mod import;
mod instance;
mod jobs;
mod lane;
mod mappings;
mod named;
mod objects;
mod prepared;
mod remote;
mod results;
mod rights;
mod routines;
mod script;
mod servers;
mod settings;
mod short;
mod statistics;
mod tables;
mod throttle;
mod timings;
mod transaction;
mod users;
mod verifier;
mod workspace;
mod write;

use std::borrow::Cow;
use std::sync::Arc;

pub use copy::CopyIn;
pub use cursor::MAX_CURSORS;
use futures::{StreamExt, TryStreamExt};
pub use instance::{Instance, Limits};
pub use lane::Lane;
use named::Named;
use parking_lot::Mutex;
pub use prepared::Prepared;
pub use script::Execution;
pub use settings::Values;
use settings::{Scope, Settings};
pub use short::Found;
pub use throttle::Attempt;
pub use transaction::Status;
use transaction::Transaction;
pub use verifier::Verifier;

use crate::cache::Progress;
use crate::catalog::RelationId;
use crate::error::{Error, Result};
use crate::query::{Caller, Plan};
use crate::sql::{AutoParameterizer, Statement};
use crate::types::copy::CopyWriter;
use crate::types::{Batches, Column, Value};
use crate::{bail, error};

pub const DATABASE: &str = "linkwire";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Notice,
    Warning,
    Error,
    Fatal,
}

/// Takes notices and warnings as they arise, also while a statement is still running.
pub type Notify = Arc<dyn Fn(Severity, Error) + Send + Sync>;

pub struct Session {
    instance: Arc<Instance>,
    login: String,
    /// Whose rights apply: the login's, but for the statements of a procedure.
    user: String,
    user_id: u32,
    /// Set only while a step of a script runs.
    routine: Option<script::Routine>,
    workspace: workspace::Workspace,
    temporary_ids: u32,
    counters: script::Counters,
    identity_insert: Option<RelationId>,
    process_id: i32,
    settings: Settings,
    transaction: Option<Transaction>,
    named: Arc<Mutex<Named>>,
    /// How many cursors it has declared.
    declared: usize,
    notify: Notify,
    lane: Arc<Lane>,
    parameterizer: AutoParameterizer,
}

pub type Columns = Arc<[Column]>;

/// A statement with its values, ready to run.
pub struct Bound {
    statement: Statement,
    plan: Option<Box<Plan>>,
    short: Option<short::Short>,
    /// For a statement that is planned only when it runs.
    values: Vec<Value>,
    pub columns: Option<Columns>,
    /// Whether a simple query gets its rows in binary, as from a `BINARY` cursor.
    pub binary: bool,
}

pub enum Outcome {
    /// The columns are [`Bound::columns`], unless a source's table has changed since.
    Rows(Batches, Columns, Tag),
    CopyOut(Batches, Columns, Box<CopyWriter>),
    CopyIn(Box<CopyIn>),
    /// Nothing has run yet. See [`Session::resume`].
    Script(Box<Execution>),
    /// The command tag.
    Done(Cow<'static, str>),
}

impl Outcome {
    fn done(tag: &'static str) -> Self {
        Self::Done(tag.into())
    }
}

/// The command tag that ends some rows.
#[derive(Clone, Copy)]
pub enum Tag {
    Bare(&'static str),
    /// The number of rows follows it.
    Counted(&'static str),
}

pub const SELECT: Tag = Tag::Counted("SELECT");

async fn count_rows(batches: Batches) -> Result<usize> {
    batches.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows())).await
}

impl Session {
    /// `parameters` are settings from the start of the connection, which `RESET` goes back to.
    pub fn open(
        instance: Arc<Instance>,
        user: &str,
        process_id: i32,
        parameters: &[(String, String)],
        notify: Notify,
    ) -> Result<Self> {
        let definitions = instance.engine.catalog.definitions();
        let account = definitions.users.get(user).ok_or_else(|| users::gone(user))?;
        let settings = Settings::new(user, account.admin, parameters)?;
        Ok(Self {
            instance,
            login: user.into(),
            user: user.into(),
            routine: None,
            workspace: Default::default(),
            temporary_ids: 0,
            counters: Default::default(),
            identity_insert: None,
            user_id: account.id,
            process_id,
            settings,
            transaction: None,
            named: Arc::default(),
            declared: 0,
            notify,
            lane: Arc::default(),
            parameterizer: AutoParameterizer::default(),
        })
    }

    pub fn in_lane(self, lane: Arc<Lane>) -> Self {
        Self { lane, ..self }
    }

    /// How long the client may stay silent now.
    pub fn idle_timeout(&self) -> Option<std::time::Duration> {
        let (own, limit) = (self.settings().idle_in_transaction_timeout, self.instance.limits.idle_transaction);
        (self.status() != Status::Idle).then(|| own.map_or(limit, |own| own.min(limit)))
    }

    pub fn settings(&self) -> &Arc<Values> {
        self.routine.as_ref().and_then(|routine| routine.settings.as_ref()).unwrap_or(self.settings.current())
    }

    pub async fn bind(&mut self, statement: Statement, parameters: &[Value]) -> Result<Bound> {
        self.enter(Some(&statement))?;
        if let Statement::Query(query) = &statement
            && let Some(bound) = self.bind_short(&query.text, parameters.to_vec(), || Some(query.clone())).await
        {
            return Ok(bound);
        }
        let mut bound = Box::pin(self.bind_long(statement, parameters)).await?;
        // A portal is described before it runs.
        match &bound.statement {
            Statement::Batch { script, .. } => {
                bound.columns = Box::pin(self.first_result(script, &bound.values)).await?
            }
            Statement::ExecuteAt { server, values } => {
                bound.columns = Box::pin(self.columns_at(server, values, &bound.values)).await?
            }
            Statement::Dml(dml) if !dml.returning.is_empty() => {
                let types: Vec<_> = bound.values.iter().map(|value| value.ty.clone()).collect();
                bound.columns = Box::pin(self.shape(&bound.statement, &types)).await?.1;
            }
            _ => {}
        }
        Ok(bound)
    }

    /// Binds without the plan cache, and without finding out what a script or a write returns.
    pub async fn bind_long(&mut self, statement: Statement, parameters: &[Value]) -> Result<Bound> {
        self.lane.leave().await;
        self.enter(Some(&statement))?;
        let statement = self.as_call(&statement)?.unwrap_or(statement);
        if let Statement::Execute { name, arguments } = &statement {
            return self.bind_execute(name, arguments, parameters).await;
        }
        let plan = match statement.query() {
            Some(query) => Some(self.instance.engine.plan(query, &self.caller()?, parameters).await?),
            None => None,
        };
        let columns = results::columns(self, &statement, plan.as_ref().map(|plan| &plan.columns[..]))?;
        let binary = matches!(&statement, Statement::Fetch { name, .. } if self.cursor(name)?.declaration.binary);
        Ok(Bound { statement, plan: plan.map(Box::new), short: None, values: parameters.to_vec(), columns, binary })
    }

    pub async fn execute(&mut self, bound: Bound) -> Result<Outcome> {
        self.enter(Some(&bound.statement))?;
        match bound {
            Bound { short: Some(short), statement: Statement::Query(query), columns: Some(columns), .. } => {
                self.run_short(short, &query, columns).await
            }
            bound => Box::pin(self.execute_long(bound)).await,
        }
    }

    async fn execute_long(&mut self, bound: Bound) -> Result<Outcome> {
        self.lane.leave().await;
        let (engine, columns) = (self.instance.engine.clone(), bound.columns.unwrap_or_default());
        match (bound.statement, bound.plan.map(|plan| *plan)) {
            (Statement::Declare(declaration), Some(plan)) => self.declare(declaration, plan).await,
            (Statement::CreateTable(table), plan) => self.create_table(*table, plan).await,
            (Statement::Batch { script, .. }, _) => {
                Ok(Outcome::Script(Box::new(self.start_script(script, bound.values))))
            }
            (Statement::Dml(dml), _) if !self.settings().fmtonly => match dml.is_remote() {
                true => self.write_remote(&dml, &bound.values).await,
                false => self.write(&dml, &bound.values).await,
            },
            (Statement::Dml(dml), _) => {
                let types: Vec<_> = bound.values.iter().map(|value| value.ty.clone()).collect();
                Ok(match self.shape(&Statement::Dml(dml.clone()), &types).await?.1 {
                    Some(columns) => Outcome::Rows(futures::stream::empty().boxed(), columns, Tag::Counted(dml.tag())),
                    None => Outcome::Done(format!("{} 0", dml.tag()).into()),
                })
            }
            (Statement::CopyFrom(copy), _) if self.may_change("COPY FROM", true)? => self.copy_from(&copy).await,
            (Statement::CopyFrom(_), _) => Ok(Outcome::done("COPY 0")),
            (Statement::ExecuteAt { server, values }, _) => self.execute_at(&server, &values, &bound.values).await,
            (Statement::CopyTo(copy), Some(plan)) => self.copy_to(copy, plan).await,
            (Statement::Explain { analyze, .. }, Some(plan)) if !self.settings().fmtonly => {
                let lines = engine.explain(&plan, analyze).await?;
                results::of_text(&columns, lines.into_iter().map(|line| [Some(line)]), Tag::Bare("EXPLAIN"))
            }
            (_, Some(plan)) => Ok(Outcome::Rows(self.rows_of(&plan).await?, columns, SELECT)),
            (Statement::Show(name), _) => results::show(&name, &columns, self.settings()),
            (Statement::Fetch { name, direction, moves }, _) => self.fetch(&name, direction, moves).await,
            (statement, _) => self.command(statement).await.map(Outcome::done),
        }
    }

    /// Starts a query, unless only its columns are wanted.
    async fn rows_of(&self, plan: &Plan) -> Result<Batches> {
        if self.settings().fmtonly {
            return Ok(futures::stream::empty().boxed());
        }
        plan.warnings.iter().for_each(|warning| self.warn(warning.clone()));
        self.instance.engine.execute(plan).await
    }

    /// Runs a statement in a transaction of its own, for no client, and discards its rows.
    pub async fn run(&mut self, statement: Statement) -> Result<()> {
        let run = async {
            let bound = self.bind_long(statement, &[]).await?;
            match self.execute(bound).await? {
                Outcome::Rows(batches, ..) | Outcome::CopyOut(batches, ..) => count_rows(batches).await.map(drop)?,
                Outcome::Script(mut execution) => {
                    while let Some((batches, _)) = self.resume(&mut execution).await? {
                        count_rows(batches).await?;
                    }
                }
                Outcome::CopyIn(_) => bail!(FEATURE_NOT_SUPPORTED, "COPY FROM STDIN needs a client"),
                Outcome::Done(_) => {}
            }
            self.end_implicit_transaction()
        };
        run.await.inspect_err(|_| self.fail())
    }

    /// The statements that concern only this connection.
    async fn command(&mut self, statement: Statement) -> Result<&'static str> {
        match statement {
            Statement::Set { name, values, local } => {
                if local {
                    self.warn_outside_block("SET LOCAL");
                }
                self.check_isolation_change(&name)?;
                self.settings.set_list(&name, &values, if local { Scope::Transaction } else { Scope::Session })?;
                Ok("SET")
            }
            Statement::ResetAll => {
                self.settings.reset_all();
                Ok("RESET")
            }
            Statement::DiscardAll if self.status() != Status::Idle => {
                bail!(ACTIVE_SQL_TRANSACTION, "DISCARD ALL cannot run inside a transaction block")
            }
            Statement::DiscardAll => {
                self.settings.reset_all();
                self.workspace.remove(|held| held.pending.table.is_temporary());
                self.identity_insert = None;
                let named = std::mem::take(&mut *self.named.lock());
                drop(named);
                Ok("DISCARD ALL")
            }
            Statement::Idle(tag) => Ok(tag),
            Statement::Needless { tag, message } => {
                self.notice(message);
                Ok(tag)
            }
            Statement::SetEach { names, value } => {
                names.iter().try_for_each(|name| self.settings.set(name, &value, Scope::Session)).map(|()| "SET")
            }
            Statement::IdentityInsert(name) => {
                self.identity_insert =
                    name.map(|name| self.memory_table(&self.caller()?, &name)).transpose()?.map(|table| table.id);
                Ok("SET")
            }
            Statement::DiscardTemporary => {
                self.workspace.remove(|held| held.pending.table.is_temporary());
                Ok("DISCARD TEMP")
            }
            Statement::DropTable { names, if_exists, cascade } => {
                self.drop_tables(names, if_exists, cascade).await.map(|()| "DROP TABLE")
            }
            Statement::Truncate { names, restart } => {
                const TAG: &str = "TRUNCATE TABLE";
                self.may_change(TAG, true)?.then(|| self.truncate(&names, restart)).transpose().map(|_| TAG)
            }
            Statement::Switch(switch) => {
                const TAG: &str = "ALTER TABLE";
                self.may_change(TAG, true)?.then(|| self.switch(&switch)).transpose().map(|_| TAG)
            }
            Statement::RollbackNamed(name) => self.rollback_named(&name),
            Statement::Prepare { name, types, text } => self.prepare(&name, &text, types).await.map(|()| "PREPARE"),
            Statement::Close(name) => {
                name.iter().try_for_each(|name| self.cursor(name).map(drop))?;
                self.close_cursors(|cursor| name.as_ref().is_none_or(|name| *name == cursor.declaration.name));
                Ok(if name.is_some() { "CLOSE CURSOR" } else { "CLOSE CURSOR ALL" })
            }
            Statement::Deallocate(Some(name)) => {
                self.prepared(&name)?;
                self.close(&name);
                Ok("DEALLOCATE")
            }
            Statement::Deallocate(None) => {
                self.named.lock().prepared.retain(|name, _| name.is_empty());
                Ok("DEALLOCATE ALL")
            }
            Statement::Begin(modes) => self.begin(&modes),
            Statement::SetTransaction { modes, session } => self.set_transaction(&modes, session),
            Statement::Commit => self.end_block(true),
            Statement::Rollback => self.end_block(false),
            Statement::Savepoint(name) => self.savepoint(name),
            Statement::Release(name) => self.release(&name),
            Statement::RollbackTo(name) => self.rollback_to(&name),
            change => Box::pin(self.change(change)).await,
        }
    }

    fn caller(&self) -> Result<Caller> {
        let values = self.settings().clone();
        Ok(Caller {
            user: self.user.clone(),
            search_path: self.usable_search_path()?,
            zone: values.zone,
            date_order: values.date_order,
            now: self.transaction_start(),
            pushdown: values.pushdown,
            use_cache: values.use_cache,
            process_id: self.process_id,
            snapshots: self.snapshots(),
            definitions: self.own_definitions(),
            variables: self.routine.as_ref().map(|routine| routine.variables.clone()),
            login: self.login.clone(),
            written_server: self.remote_transaction().map(|open| open.server().clone()),
            backend: Arc::new(named::Link {
                values,
                system: self.system_variables(),
                named: Arc::downgrade(&self.named),
            }),
        })
    }

    fn progress(&self) -> Progress {
        let (notify, wanted) = (self.notify.clone(), self.settings().least_severity <= Severity::Notice);
        Arc::new(move |message| {
            if wanted {
                notify(Severity::Notice, error!(SUCCESSFUL_COMPLETION, "{message}"));
            }
        })
    }

    fn notice(&self, message: String) {
        self.progress()(message);
    }

    fn warn(&self, warning: Error) {
        if self.settings().least_severity <= Severity::Warning {
            (self.notify)(Severity::Warning, warning);
        }
    }

    /// Lets `IF EXISTS` or `IF NOT EXISTS` turn an error into a notice.
    fn skip_if(&self, allowed: bool, error: Error) -> Result<()> {
        if !allowed {
            return Err(error);
        }
        self.notice(format!("{error}, skipping"));
        Ok(())
    }
}
