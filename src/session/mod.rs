//! One connection's state, and what each statement does.
//!
//! A statement takes the protocol's three steps. [`Session::prepare`] learns its parameters and
//! columns, [`Session::bind`] plans it with values, and only [`Session::execute`] runs anything.
//! Statements that change definitions take effect at once, whatever the transaction does later.

mod change;
mod import;
mod instance;
mod mappings;
mod objects;
mod results;
mod rights;
mod servers;
mod settings;
mod transaction;
mod users;

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
pub use instance::Instance;
pub use settings::Values;
use settings::{Scope, Settings};
pub use transaction::Status;
use transaction::Transaction;
pub use users::Verifier;

use crate::cache::Progress;
use crate::engine::{Caller, Plan};
use crate::error::{Error, Result};
use crate::sql::Statement;
use crate::types::{Batches, Column, SqlType, Value};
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
    user: String,
    user_id: u32,
    process_id: i32,
    settings: Settings,
    transaction: Option<Transaction>,
    prepared: HashMap<String, Arc<Prepared>>,
    notify: Notify,
}

pub struct Prepared {
    /// `None` for text that holds no statement.
    pub statement: Option<Statement>,
    pub parameters: Vec<SqlType>,
    /// `None` for a statement that returns no rows.
    pub columns: Option<Vec<Column>>,
}

/// A statement with its values, ready to run.
pub struct Bound {
    statement: Statement,
    plan: Option<Plan>,
    pub columns: Option<Vec<Column>>,
}

pub enum Outcome {
    /// The rows of [`Bound::columns`]. Without a tag, they are counted as `SELECT n`.
    Rows(Batches, Option<&'static str>),
    /// The command tag.
    Done(&'static str),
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
            user: user.into(),
            user_id: account.id,
            process_id,
            settings,
            transaction: None,
            prepared: HashMap::new(),
            notify,
        })
    }

    pub fn settings(&self) -> &Arc<Values> {
        self.settings.current()
    }

    /// Keeps a statement under a name. The empty name may be used again and again.
    pub async fn prepare(&mut self, name: &str, statement: Option<Statement>, declared: Vec<SqlType>) -> Result<()> {
        if name.is_empty() {
            self.close(name);
        } else if self.prepared.contains_key(name) {
            bail!(DUPLICATE_PSTATEMENT, "prepared statement \"{name}\" already exists");
        }
        let mut prepared = Prepared { statement, parameters: declared, columns: None };
        if let Some(statement) = &prepared.statement {
            self.enter(Some(statement))?;
            let mut selected = None;
            if let Statement::Query(query) | Statement::Explain { query, .. } = statement {
                let shape = self.instance.engine.describe(query, &self.caller()?, &prepared.parameters).await?;
                // A client may declare parameters that the query does not use.
                let unused = prepared.parameters.split_off(shape.parameters.len().min(prepared.parameters.len()));
                (prepared.parameters, selected) = ([shape.parameters, unused].concat(), Some(shape.columns));
            }
            prepared.columns = results::columns(statement, selected, self.settings())?;
        }
        self.prepared.insert(name.into(), Arc::new(prepared));
        Ok(())
    }

    pub fn prepared(&self, name: &str) -> Result<Arc<Prepared>> {
        let missing = || error!(INVALID_SQL_STATEMENT_NAME, "prepared statement \"{name}\" does not exist");
        self.prepared.get(name).cloned().ok_or_else(missing)
    }

    pub fn close(&mut self, name: &str) {
        self.prepared.remove(name);
    }

    pub async fn bind(&mut self, statement: Statement, parameters: &[Value]) -> Result<Bound> {
        self.enter(Some(&statement))?;
        let mut plan = None;
        if let Statement::Query(query) | Statement::Explain { query, .. } = &statement {
            plan = Some(self.instance.engine.plan(query, &self.caller()?, parameters).await?);
        }
        let columns = results::columns(&statement, plan.as_ref().map(|plan| plan.columns.clone()), self.settings())?;
        Ok(Bound { statement, plan, columns })
    }

    pub async fn execute(&mut self, bound: Bound) -> Result<Outcome> {
        self.enter(Some(&bound.statement))?;
        let (engine, columns) = (&self.instance.engine, bound.columns.unwrap_or_default());
        match (bound.statement, bound.plan) {
            (_, Some(_)) if self.settings().fmtonly => Ok(Outcome::Rows(futures::stream::empty().boxed(), None)),
            (Statement::Explain { analyze, .. }, Some(plan)) => {
                let lines = engine.explain(&plan, analyze).await?;
                results::of_text(&columns, lines.into_iter().map(|line| [Some(line)]), Some("EXPLAIN"))
            }
            (_, Some(plan)) => {
                plan.warnings.iter().for_each(|warning| self.warn(warning.clone()));
                Ok(Outcome::Rows(engine.execute(&plan).await?, None))
            }
            (Statement::DescribeFirstResultSet { query, parameters }, _) => {
                let shape = engine.describe(&query, &self.caller()?, &parameters).await?;
                results::of_text(&columns, shape.columns.iter().zip(1..).map(results::describe_column), None)
            }
            (Statement::Show(name), _) => results::show(&name, &columns, self.settings()),
            (statement, _) => self.command(statement).await.map(Outcome::Done),
        }
    }

    /// Runs a statement in a transaction of its own, for no client, and discards its rows.
    pub async fn run(&mut self, statement: Statement) -> Result<()> {
        let run = async {
            let bound = self.bind(statement, &[]).await?;
            match self.execute(bound).await? {
                Outcome::Rows(batches, _) => batches.try_for_each(|_| async { Ok(()) }).await,
                Outcome::Done(_) => Ok(()),
            }
        };
        run.await.inspect(|()| self.end_implicit_transaction()).inspect_err(|_| self.fail())
    }

    /// The statements that concern only this connection.
    async fn command(&mut self, statement: Statement) -> Result<&'static str> {
        match statement {
            Statement::Set { name, values, local } => {
                if local {
                    self.warn_outside_block("SET LOCAL");
                }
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
                self.prepared.clear();
                Ok("DISCARD ALL")
            }
            Statement::Deallocate(Some(name)) => {
                self.prepared(&name)?;
                self.close(&name);
                Ok("DEALLOCATE")
            }
            Statement::Deallocate(None) => {
                self.prepared.retain(|name, _| name.is_empty());
                Ok("DEALLOCATE ALL")
            }
            Statement::Begin(modes) => self.begin(&modes),
            Statement::SetTransaction { modes, session } => self.set_transaction(&modes, session),
            Statement::Commit => Ok(self.end_block(true)),
            Statement::Rollback => Ok(self.end_block(false)),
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
            now: self.transaction_start(),
            pushdown: values.pushdown,
            use_cache: values.use_cache,
            process_id: self.process_id,
            settings: Arc::new({
                let values = values.clone();
                move || values.all().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
            }),
            setting: Arc::new(move |name| values.get(name).ok().map(|(_, value)| value.to_owned())),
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
