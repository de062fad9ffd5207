//! The session as the host of T-SQL scripts.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Bound, Session, Started};
use crate::bail;
use crate::command::settings::Values;
use crate::command::{Context, Outcome};
use crate::error::{Error, Result};
use crate::sql::Statement;
use crate::tsql::Aftermath;
use crate::tsql::{Execution, Host, Interpreter, ResultSet, Scripts};
use crate::txn::Transaction;
use crate::types::Value;

impl Session {
    /// Runs a script up to its next result set, or to its end.
    pub async fn resume(&mut self, execution: &mut Execution) -> Result<Option<ResultSet>> {
        let mut outcome = Interpreter::new(self).resume(execution).await;
        let has_ended = !matches!(outcome, Ok(Some(_)));
        if execution.is_tsql
            && has_ended
            && let Some(cause) = self.doomed_by()
        {
            execution.aftermath = Aftermath::RollBack;
            outcome = outcome.and(Err(cause.about("the batch ended in a transaction that cannot be committed")));
        }
        self.aftermath = (execution.is_tsql && outcome.is_err()).then_some(execution.aftermath);
        outcome
    }

    /// Whether a script has work left that would be lost if it were never resumed.
    pub fn must_resume(&self, execution: &Execution) -> bool {
        !execution.is_spent(self.transaction_depth()) || self.doomed_by().is_some()
    }
}

#[async_trait]
impl Host for Session {
    fn context(&self) -> Context {
        Session::context(self)
    }

    fn settings(&self) -> &Arc<Values> {
        Session::settings(self)
    }

    fn initial_settings(&self) -> &Arc<Values> {
        &self.settings.initial
    }

    fn scripts(&self) -> &Scripts {
        &self.scripts
    }

    fn scripts_mut(&mut self) -> &mut Scripts {
        &mut self.scripts
    }

    fn txn(&self) -> &Transaction {
        &self.txn
    }

    fn txn_mut(&mut self) -> &mut Transaction {
        &mut self.txn
    }

    fn transaction_depth(&self) -> usize {
        Session::transaction_depth(self)
    }

    fn doom(&mut self, cause: &Error) {
        self.forbid_commit(cause);
    }

    fn begin_step(&mut self) -> Result<()> {
        self.enter(None)
    }

    async fn end_step(&mut self, failure: Option<&Error>) -> Result<()> {
        match (self.is_alone(), failure) {
            (true, None) => Box::pin(self.end_implicit_transaction()).await?,
            (true, Some(_)) => self.roll_back(),
            (false, _) => self.txn.release_snapshot(),
        }
        if let Some(conflict) = failure.filter(|error| error.state().code().starts_with("40")) {
            self.forbid_commit(conflict);
        }
        Ok(())
    }

    async fn run_step(&mut self, statement: Statement, parameters: &[Value]) -> Result<Outcome> {
        if let Some(cause) = self.doomed_by().filter(|_| statement.would_be_lost()) {
            bail!(IN_FAILED_SQL_TRANSACTION, "the transaction can only be rolled back, since {cause}");
        }
        let bound = match statement {
            Statement::Query(_) | Statement::Write(_) => Bound::unplanned(statement, parameters.to_vec()),
            _ => Box::pin(self.bind_long(statement, parameters)).await?,
        };
        match self.start(bound).await? {
            Started::Statement(outcome) => Ok(outcome),
            Started::Script(_) => bail!(FEATURE_NOT_SUPPORTED, "this statement is not supported in a T-SQL script"),
        }
    }
}
