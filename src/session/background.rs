//! Sessions without a client: those of jobs, hooks and start-up files.

use std::sync::Arc;

use super::cursor::count_rows;
use super::settings::Scope;
use super::{Session, Started, Status};
use crate::cache::RunSql;
use crate::catalog::Relation;
use crate::command::{Outcome, Severity};
use crate::error::{Error, Result};
use crate::server::Instance;
use crate::sql::{self, Setting, Statement};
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

async fn run_as_owner(instance: Arc<Instance>, relation: Arc<Relation>, sql: &str, zone: Zone) -> Result<()> {
    let mut session = Session::background(instance.clone(), instance.database.definitions().owner_now(&relation))?;
    let path = Setting::Set { name: "search_path".into(), values: relation.search_path.clone(), local: false };
    session.assign(&path, Scope::Session)?;
    session.set("timezone", &zone.to_string(), Scope::Session)?;
    session.routine = Some(relation);
    for statement in sql::parse(sql)? {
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
