//! Writes to linked servers: `INSERT`, `UPDATE` and `DELETE` by four-part name, and `EXEC ... AT`.
//!
//! The first write of a transaction begins one at the source, which ends with it. There is no commit in two
//! phases, so a transaction writes either to one database of one server or to memory tables.

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::{Columns, Outcome, SELECT, Session, Status};
use crate::catalog::Object;
use crate::error::{Error, Result};
use crate::query::Subject;
use crate::query::pushdown;
use crate::source::{RemoteStatement, Server, Transaction};
use crate::sql::{Dml, Expressions, Name, Privilege};
use crate::types::{SqlType, Value};
use crate::{bail, error};

impl Session {
    pub(super) async fn write_remote(&mut self, dml: &Dml, values: &[Value]) -> Result<Outcome> {
        self.may_change(dml.tag().trim_end_matches(" 0"), false)?;
        let engine = self.instance.engine.clone();
        let (plan, write) = loop {
            let plan = engine.plan(Subject::Dml(dml), &self.caller()?, values).await?;
            let write =
                plan.remote_write.clone().ok_or_else(|| error!(INTERNAL_ERROR, "the statement writes no table"))?;
            // Once the transaction has begun, the statement is planned again, so that it reads within it.
            if Arc::ptr_eq(&self.enlist(&write.server, write.table.database.as_deref()).await?, &write.server) {
                break (plan, write);
            }
        };
        plan.warnings.iter().for_each(|warning| self.warn(warning.clone()));
        let outcome = engine.write_remote(&plan, &write).await;
        let count =
            outcome.inspect_err(|_| self.remote_transaction().into_iter().for_each(Transaction::mark_aborted))?;
        self.counters.set_rows(count as usize);
        Ok(Outcome::Done(format!("{} {count}", dml.tag()).into()))
    }

    /// What `EXEC ... AT` sends, found without running it. `values` are the text and its arguments.
    /// `None` if they need a query, and `may_query` forbids one.
    async fn command_at(
        &self,
        server: &Name,
        values: &Expressions,
        parameters: &[Value],
        may_query: bool,
    ) -> Result<Option<(Arc<Server>, RemoteStatement)>> {
        let (engine, server) = (&self.instance.engine, self.usable_server(server)?);
        let plan = engine.plan(Subject::Values(values, &[SqlType::Text]), &self.caller()?, parameters).await?;
        if !may_query && plan.reads != Default::default() {
            return Ok(None);
        }
        let mut arguments = engine.row(&plan).await?;
        let Some(text) = arguments.remove(0).to_text(self.settings().zone) else {
            bail!(NULL_VALUE_NOT_ALLOWED, "the text of EXEC ... AT is NULL");
        };
        // The source reads a string as whatever its place calls for.
        arguments.iter_mut().filter(|value| value.ty.is_text()).for_each(|value| value.ty = SqlType::Unknown);
        let types: Vec<SqlType> = arguments.iter().map(|value| value.ty.clone()).collect();
        let within = self.remote_transaction().map(Transaction::server).filter(|own| own.id() == server.id());
        let command = within.unwrap_or(&server).command(&text, &types).await?;
        let untyped = arguments.iter_mut().zip(&command.arguments).filter(|(value, _)| value.ty == SqlType::Unknown);
        untyped.filter(|(_, inferred)| **inferred == SqlType::Text).for_each(|(value, _)| value.ty = SqlType::Text);
        let statement = pushdown::command(&server, &command, &arguments);
        Ok(Some((server, statement)))
    }

    pub(super) async fn columns_at(
        &self,
        server: &Name,
        values: &Expressions,
        parameters: &[Value],
    ) -> Result<Option<Columns>> {
        Ok(self.command_at(server, values, parameters, false).await?.and_then(|(_, statement)| columns_of(&statement)))
    }

    pub(super) async fn execute_at(
        &mut self,
        server: &Name,
        values: &Expressions,
        parameters: &[Value],
    ) -> Result<Outcome> {
        let Some((mut server, statement)) =
            self.command_at(server, values, parameters, !self.settings().fmtonly).await?
        else {
            return Ok(Outcome::done("EXEC"));
        };
        let columns = columns_of(&statement);
        if self.settings().fmtonly {
            return Ok(columns.map_or(Outcome::done("EXEC"), |it| Outcome::Rows(stream::empty().boxed(), it, SELECT)));
        }
        if server.is_writable() {
            self.may_change("EXEC ... AT", false)?;
            // Outside a block the text may be one that no transaction can hold.
            if self.status() != Status::Idle || self.remote_transaction().is_some() {
                server = self.enlist(&server, None).await?;
            }
        }
        let history = self.instance.engine.history_of(&self.user);
        if let Some(columns) = columns {
            return Ok(Outcome::Rows(history.send(&server, statement).0, columns, SELECT));
        }
        let effect = history.execute(&server, &statement).await?;
        if effect.had_result {
            self.warn(error!(
                WARNING,
                "the text has run, but its rows are left out, since the source could not describe them beforehand"
            ));
        }
        self.counters.set_rows(effect.rows as usize);
        Ok(Outcome::done("EXEC"))
    }

    /// A linked server under the user's login there.
    pub(super) fn usable_server(&self, name: &Name) -> Result<Arc<Server>> {
        let (server, definitions) =
            (self.instance.engine.servers.get(name)?, self.instance.engine.catalog.definitions());
        let rights = definitions.rights(&self.user);
        rights.require(Privilege::Usage, &Object::Server(server.name().into()))?;
        server.with_login(rights.login(server.name()))
    }

    /// Makes a server the place that this transaction writes to, and returns it as the transaction sees it.
    async fn enlist(&mut self, server: &Arc<Server>, database: Option<&str>) -> Result<Arc<Server>> {
        let place = place_of(server);
        if self.workspace.has_writes() {
            return Err(two_places("memory tables", &place));
        }
        if let Some(first) = self.remote_transaction().filter(|open| !open.reaches(server, database)) {
            let is_namesake = first.server().name() == server.name();
            return Err(two_places(
                &place_of(first.server()),
                if is_namesake { "it in another database or under another login" } else { &place },
            ));
        }
        let mut open = match self.remote_slot().take() {
            Some(open) => open,
            None => Transaction::begin(server, database).await?,
        };
        open.note_write();
        Ok(self.remote_slot().insert(open).server().clone())
    }

    /// To be called before memory tables are written.
    pub(super) fn check_nothing_remote(&self) -> Result<()> {
        self.remote_transaction().map_or(Ok(()), |open| Err(two_places(&place_of(open.server()), "memory tables")))
    }
}

fn columns_of(statement: &RemoteStatement) -> Option<Columns> {
    (!statement.columns.is_empty()).then(|| statement.columns.clone().into())
}

fn place_of(server: &Server) -> String {
    format!("linked server \"{}\"", server.name())
}

fn two_places(first: &str, second: &str) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "a transaction cannot write to two places")
        .detail(format!("It has written to {first}, and would write to {second}."))
        .hint("COMMIT between the two. Statements that are sent in one message are one transaction.")
}

/// Ending a transaction is not cancelled halfway, so the session waits for it as it does for the disk.
pub fn wait<T>(work: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(work))
}
