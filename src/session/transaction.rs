//! Transaction blocks, as PostgreSQL's clients and T-SQL's scripts expect them.
//!
//! Every statement runs in a transaction: an implicit one that ends with its message or at Sync, or a block from
//! `BEGIN`. After an error a block refuses all but its own end. Rolling back restores settings and cursors here, and
//! definitions, rows and temporary tables in `txn`.

use super::Session;
use super::settings::{Scope, Snapshot};
use crate::error::{Error, Result};
use crate::sql::{Setting, Statement, TransactionControl, TransactionModes};
use crate::tsql::Aftermath;
use crate::txn::Savepoint;
use crate::types::now;
use crate::work::{self, Meter};
use crate::{bail, error};

/// Some drivers set one before each statement, and never release it.
const MAX_SAVEPOINTS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Also within an implicit transaction.
    Idle,
    InBlock,
    Failed,
}

/// The session's side of a transaction, implicit or not.
pub struct Block {
    status: Status,
    /// Microseconds since 1970.
    started_at: i64,
    /// The settings at its start, and how many cursors had been declared.
    settings: Snapshot,
    cursors: usize,
    savepoints: Vec<(String, Mark)>,
    /// What the outermost `BEGIN TRAN` called it.
    name: Option<String>,
    /// T-SQL's `BEGIN TRAN`s within the block that are still to be committed.
    nested: usize,
    /// Whether a procedure began the block, of which the client then knows nothing.
    is_hidden: bool,
    /// Whether a T-SQL batch began the block.
    is_tsql: bool,
    /// Where a procedure began the block, if that was within a message that is all or nothing. The procedure's
    /// `COMMIT` and `ROLLBACK` then reach only this far.
    inner_start: Option<Box<Mark>>,
    /// An error that a script has caught, after which the block can only be rolled back.
    conflict: Option<Error>,
    /// Counts the names and settings that its savepoints keep.
    held: Option<Meter>,
}

/// A place to roll back to.
#[derive(Clone)]
struct Mark {
    settings: Snapshot,
    cursors: usize,
    work: Savepoint,
    /// The savepoint at the linked server, if one had been written to.
    remote: Option<usize>,
    /// What it and the savepoints before it hold.
    bytes: usize,
}

impl Session {
    pub fn status(&self) -> Status {
        self.block.as_ref().map_or(Status::Idle, |block| block.status)
    }

    /// Whether the statement that runs is all of its transaction.
    pub(super) fn is_alone(&self) -> bool {
        self.stands_alone && self.status() == Status::Idle
    }

    /// Opens a transaction if none is open and takes a snapshot, or refuses a statement that a failed one cannot run.
    pub fn enter(&mut self, statement: Option<&Statement>) -> Result<()> {
        if matches!(statement, Some(Statement::Transaction(control)) if control.ends_failure()) {
            self.block();
            return self.apply_deferred_sets();
        }
        self.enter_as(statement.is_some_and(Statement::takes_snapshot))
    }

    pub(super) fn enter_query(&mut self) -> Result<()> {
        self.enter_as(true)
    }

    /// For a query that ends before the next message is read, and so needs no transaction of its own.
    /// Where it says no, [`Self::enter_query`] may have an error to report.
    pub(super) fn enter_brief_query(&mut self) -> bool {
        let has_deferred_sets = |session: &Self| !session.named.lock().deferred_sets.is_empty();
        self.block.is_none() || !has_deferred_sets(self) && self.enter_query().is_ok()
    }

    fn enter_as(&mut self, reads: bool) -> Result<()> {
        if self.block().status == Status::Failed {
            bail!(
                IN_FAILED_SQL_TRANSACTION,
                "current transaction is aborted, commands ignored until end of transaction block"
            );
        }
        self.apply_deferred_sets()?;
        self.txn.refresh()?;
        if reads {
            self.txn.start_reading(self.settings().isolation);
        }
        Ok(())
    }

    /// Makes the changes that `set_config` asked for.
    fn apply_deferred_sets(&mut self) -> Result<()> {
        let deferred_sets = std::mem::take(&mut self.named.lock().deferred_sets);
        deferred_sets.iter().try_for_each(|(name, value, scope)| self.set(name, value, *scope))
    }

    /// T-SQL's `@@TRANCOUNT`.
    pub(super) fn transaction_depth(&self) -> usize {
        self.block.as_ref().filter(|block| block.status != Status::Idle).map_or(0, |block| block.nested + 1)
    }

    /// T-SQL's `XACT_STATE()`.
    pub(super) fn transaction_state(&self) -> i32 {
        match self.block.as_ref().filter(|block| block.status != Status::Idle) {
            None => 0,
            Some(Block { conflict: None, .. }) => 1,
            Some(_) => -1,
        }
    }

    /// Makes an open block's `COMMIT` fail with this error.
    pub(super) fn forbid_commit(&mut self, conflict: &Error) {
        if let Some(block) = self.block.as_mut().filter(|block| block.status != Status::Idle) {
            block.conflict = Some(conflict.clone());
        }
    }

    pub(super) fn doomed_by(&self) -> Option<Error> {
        self.block.as_ref()?.conflict.clone()
    }

    /// What `now()` returns. T-SQL's clock does not stand still in a transaction.
    pub(super) fn clock(&self) -> i64 {
        self.block.as_ref().filter(|_| self.scripts.routine.is_none()).map_or_else(now, |block| block.started_at)
    }

    /// To be called at the end of a simple query, and at Sync.
    pub async fn end_implicit_transaction(&mut self) -> Result<()> {
        if self.block.is_none() {
            return Ok(());
        }
        self.apply_deferred_sets()?;
        if self.status() == Status::Idle {
            return self.commit().await;
        }
        self.txn.release_snapshot();
        Ok(())
    }

    /// To be called after any error. A block goes back to its last savepoint at once, so that its locks hold up nobody.
    pub fn fail(&mut self) {
        self.named.lock().deferred_sets.clear();
        let aftermath = self.aftermath.take();
        let Some(block) = self.block.as_mut().filter(|block| block.status != Status::Idle && !block.is_hidden) else {
            return self.roll_back();
        };
        match aftermath {
            Some(Aftermath::Keep) => return self.txn.release_snapshot(),
            Some(Aftermath::RollBack) if block.is_tsql => return self.roll_back(),
            _ => {}
        }
        block.status = Status::Failed;
        match block.savepoints.last() {
            Some((_, mark)) => {
                self.settings.now = mark.settings.clone();
                self.txn.roll_back_to(mark.work.clone());
            }
            None => {
                self.settings.now = block.settings.clone();
                self.txn.roll_back();
            }
        }
    }

    fn block(&mut self) -> &mut Block {
        self.block.get_or_insert_with(|| Block {
            status: Status::Idle,
            started_at: now(),
            settings: self.settings.now.clone(),
            cursors: self.declared,
            savepoints: Vec::new(),
            name: None,
            nested: 0,
            is_hidden: false,
            is_tsql: false,
            inner_start: None,
            conflict: None,
            held: None,
        })
    }

    /// Returns the command tag.
    pub(super) async fn control_transaction(&mut self, control: TransactionControl) -> Result<&'static str> {
        match control {
            TransactionControl::Begin(modes) => self.begin(modes).await.map(|()| "BEGIN"),
            TransactionControl::Commit => self.end_block(true).await,
            TransactionControl::Rollback => self.end_block(false).await,
            TransactionControl::Savepoint(name) => {
                if self.explicit_block("SAVEPOINT")?.savepoints.len() >= MAX_SAVEPOINTS {
                    bail!(PROGRAM_LIMIT_EXCEEDED, "a transaction can have at most {MAX_SAVEPOINTS} savepoints");
                }
                let mark = self.mark().await?;
                let block = self.block();
                let (before, last) =
                    block.savepoints.last().map_or((0, &block.settings), |(_, it)| (it.bytes, &it.settings));
                let bytes = before + name.len() + size_of::<Mark>() + mark.settings.bytes_beyond(last);
                block.held = Meter::holding(bytes);
                work::check_held()?;
                block.savepoints.push((name, Mark { bytes, ..mark }));
                Ok("SAVEPOINT")
            }
            TransactionControl::Release(name) => {
                let block = self.explicit_block("RELEASE SAVEPOINT")?;
                block.savepoints.truncate(block.position_of(&name)?);
                Ok("RELEASE")
            }
            TransactionControl::RollbackNamed(name) if self.block().is_ended_by(&name) => self.end_block(false).await,
            TransactionControl::RollbackTo(name) | TransactionControl::RollbackNamed(name) => {
                let in_script = self.scripts.routine.is_some();
                let block = self.explicit_block("ROLLBACK TO SAVEPOINT")?;
                if let Some(cause) = block.conflict.as_ref().filter(|_| in_script) {
                    bail!(
                        IN_FAILED_SQL_TRANSACTION,
                        "the transaction can only be rolled back as a whole, since {cause}"
                    );
                }
                let position = block.position_of(&name)?;
                block.savepoints.truncate(position + 1);
                let mark = block.savepoints[position].1.clone();
                self.go_back(mark).await?;
                let block = self.block();
                (block.status, block.conflict) = (Status::InBlock, None);
                Ok("ROLLBACK")
            }
        }
    }

    async fn begin(&mut self, modes: TransactionModes) -> Result<()> {
        let in_procedure = self.scripts.routine.as_ref().map(|step| !step.script.is_outermost);
        if self.status() == Status::Idle {
            self.block().name.clone_from(&modes.name);
        }
        match (self.status(), in_procedure) {
            (Status::Idle, Some(true)) => {
                let inner_start = if self.stands_alone { None } else { Some(Box::new(self.mark().await?)) };
                let block = self.block();
                block.is_hidden = true;
                block.inner_start = inner_start;
            }
            (Status::Idle, in_script) => self.block().is_tsql = in_script.is_some(),
            (_, Some(_)) => self.block().nested += 1,
            (_, None) => {
                self.context().warn(error!(ACTIVE_SQL_TRANSACTION, "there is already a transaction in progress"))
            }
        }
        self.assign(&Setting::Transaction { modes, session: false }, Scope::Transaction)?;
        self.block().status = Status::InBlock;
        Ok(())
    }

    /// `COMMIT` or `ROLLBACK`. A failed block is rolled back by either.
    async fn end_block(&mut self, commit: bool) -> Result<&'static str> {
        let conflict = self.block().conflict.take().filter(|_| commit && self.status() != Status::Failed);
        let commit = commit && self.status() != Status::Failed && conflict.is_none();
        let in_script = self.scripts.routine.is_some();
        if self.status() == Status::Idle {
            let problem = error!(NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress");
            if in_script {
                return Err(problem);
            }
            self.context().warn(problem);
        }
        let block = self.block();
        if commit && in_script && block.nested > 0 {
            block.nested -= 1;
        } else if let Some(start) = block.inner_start.take() {
            (block.status, block.nested, block.is_hidden) = (Status::Idle, 0, false);
            block.savepoints.clear();
            if !commit {
                self.go_back(*start).await?;
            }
        } else if commit {
            self.commit().await?;
        } else {
            self.roll_back();
        }
        match conflict {
            Some(conflict) => Err(conflict.about("the transaction cannot be committed")),
            None => Ok(if commit { "COMMIT" } else { "ROLLBACK" }),
        }
    }

    async fn commit(&mut self) -> Result<()> {
        if self.txn.has_work_to_commit() {
            self.lane.leave().await;
        }
        // A commit that is stopped halfway must leave no failed block.
        if let Some(block) = &mut self.block {
            block.status = Status::Idle;
        }
        let outcome = self.txn.commit().await;
        if outcome.is_ok() {
            self.end()
        } else {
            self.roll_back()
        }
        outcome
    }

    pub(super) fn roll_back(&mut self) {
        if let Some(block) = &self.block {
            self.settings.now = block.settings.clone();
            self.close_cursors(|cursor| cursor.number >= block.cursors);
        }
        self.end();
        self.txn.roll_back();
    }

    fn end(&mut self) {
        if self.block.take().is_some_and(|ended| ended.cursors != self.declared) {
            self.close_cursors(|cursor| !cursor.declaration.hold);
        }
        self.settings.end_transaction();
    }

    async fn mark(&mut self) -> Result<Mark> {
        let remote = match &mut self.txn.remote {
            Some(remote) => Some(remote.savepoint().await?),
            None => None,
        };
        Ok(Mark {
            settings: self.settings.now.clone(),
            cursors: self.declared,
            work: self.txn.savepoint(),
            remote,
            bytes: 0,
        })
    }

    async fn go_back(&mut self, mark: Mark) -> Result<()> {
        self.settings.now = mark.settings;
        self.close_cursors(|cursor| cursor.number >= mark.cursors);
        self.txn.roll_back_to(mark.work);
        match (&mut self.txn.remote, mark.remote) {
            (Some(remote), Some(savepoint)) => remote.roll_back_to(savepoint).await?,
            (remote, _) => {
                if let Some(begun_since) = remote.take() {
                    begun_since.undo().await?;
                }
            }
        }
        Ok(())
    }

    fn explicit_block(&mut self, command: &str) -> Result<&mut Block> {
        let block = self.block.as_mut().filter(|block| block.status != Status::Idle);
        block.ok_or_else(|| error!(NO_ACTIVE_SQL_TRANSACTION, "{command} can only be used in transaction blocks"))
    }
}

impl Block {
    /// Whether `ROLLBACK TRAN name` is about all of it.
    fn is_ended_by(&self, name: &str) -> bool {
        self.status == Status::Idle || self.position_of(name).is_err() && self.name.as_deref() == Some(name)
    }

    /// The latest savepoint of this name.
    fn position_of(&self, name: &str) -> Result<usize> {
        let found = self.savepoints.iter().rposition(|(known, _)| known == name);
        found.ok_or_else(|| error!(S_E_INVALID_SPECIFICATION, "savepoint \"{name}\" does not exist"))
    }
}
