//! Sessions without a client: those of jobs, hooks and start-up files.

use std::sync::Arc;

use super::cursor::count_rows;
use super::settings::Scope;
use super::{Session, Started, Status};
use crate::cache::RunSql;
use crate::catalog::Relation;
use crate::command::{Outcome, Severity};
use crate::error::{Error, Result};
use crate::query::{FunctionCalls, RunFunction};
use crate::server::Instance;
use crate::sql::Mode;
use crate::sql::{self, Setting, Statement};
use crate::tsql::Interpreter;
use crate::types::DateOrder;
use crate::types::Zone;
use crate::{bail, error, work};

/// What runs the SQL of an instance's jobs and hooks.
pub fn runner(instance: &Arc<Instance>) -> RunSql {
    let instance = Arc::downgrade(instance);
    Arc::new(move |relation, sql, zone| {
        let instance = instance.upgrade().ok_or_else(|| error!(ADMIN_SHUTDOWN, "the server is shutting down"));
        Box::pin(async move { run_as_owner(instance?, relation, &sql, zone).await })
    })
}

/// What runs the bodies of users' functions. Any error ends a function, and the statement that called it.
pub fn function_runner(instance: &Arc<Instance>) -> RunFunction {
    let instance = Arc::downgrade(instance);
    Arc::new(move |FunctionCalls { caller, function, definition, arguments }| {
        let instance = instance.upgrade().ok_or_else(|| error!(ADMIN_SHUTDOWN, "the server is shutting down"));
        Box::pin(async move {
            let mut session = Session::background(instance?, &caller.login)?;
            session.txn.freeze(&caller.state);
            let order = if caller.date_order == DateOrder::Dmy { "DMY" } else { "MDY" };
            let (zone, first_weekday) = (caller.zone.to_string(), caller.first_weekday.to_string());
            for (name, value) in
                [("timezone", &*zone), ("datestyle", order), ("datefirst", &first_weekday), ("xact_abort", "on")]
            {
                session.set(name, value, Scope::Session)?;
            }
            for (name, value) in caller.backend.application_settings() {
                session.set(&name, &value, Scope::Session)?;
            }
            session.process_id = caller.process_id;
            session.set("role", caller.role.as_deref().unwrap_or("none"), Scope::Session)?;
            let level =
                caller.backend.system_variable("@@nestlevel").and_then(|level| i32::try_from(level.scalar).ok());
            let mut results = Vec::new();
            for values in arguments {
                results.push(
                    Interpreter::new(&mut session)
                        .function(&function, &definition, values, level.unwrap_or(0) as usize)
                        .await?,
                );
            }
            Ok(results)
        })
    })
}

async fn run_as_owner(instance: Arc<Instance>, relation: Arc<Relation>, sql: &str, zone: Zone) -> Result<()> {
    let mut session = Session::background(instance.clone(), instance.database.definitions().owner_now(&relation))?;
    let path = Setting::Set { name: "search_path".into(), values: relation.search_path.clone(), local: false };
    session.assign(&path, Scope::Session)?;
    session.set("timezone", &zone.to_string(), Scope::Session)?;
    session.set("linkwire.database", relation.database.as_deref().unwrap_or_default(), Scope::Session)?;
    let statements = sql::parse(sql, Mode::of_stored(relation.dialect))?;
    session.routine = Some(relation);
    for statement in statements {
        session.run(statement).await?;
    }
    session.finish()
}

impl Session {
    /// A session whose notices go to the log.
    pub fn background(instance: Arc<Instance>, user: &str) -> Result<Self> {
        let log = |severity, notice: Error| match severity {
            Severity::Notice => tracing::info!("{}", notice.one_line()),
            _ => tracing::warn!("{}", notice.one_line()),
        };
        Self::open(instance, user, 0, &[], Arc::new(log))
    }

    /// Runs a statement as a message of its own, and discards its rows.
    pub async fn run(&mut self, statement: Statement) -> Result<()> {
        work::begin_statement();
        let run = async {
            let bound = self.bind_long(statement, &[]).await?;
            match self.execute(bound).await? {
                Started::Statement(Outcome::Rows(batches, ..) | Outcome::CopyOut(batches, ..)) => {
                    _ = count_rows(batches).await?
                }
                Started::Statement(Outcome::CopyIn(_)) => {
                    bail!(FEATURE_NOT_SUPPORTED, "COPY FROM STDIN needs a client")
                }
                Started::Statement(Outcome::Done(_)) => {}
                Started::Script(mut execution) => {
                    while let Some((batches, _)) = self.resume(&mut execution).await? {
                        count_rows(batches).await?;
                    }
                }
            }
            self.end_implicit_transaction().await
        };
        run.await.inspect_err(|_| self.fail())
    }

    /// Ends the session, and fails if that loses a transaction.
    pub fn finish(self) -> Result<()> {
        if self.status() != Status::Idle {
            bail!(INVALID_TRANSACTION_STATE, "it ended without committing its transaction, which is rolled back");
        }
        Ok(())
    }
}
