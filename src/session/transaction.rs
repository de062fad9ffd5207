//! Transaction states, as PostgreSQL's clients expect them.
//!
//! Every statement runs in a transaction: an implicit one that ends with its message or at Sync,
//! or a block from `BEGIN`. After an error a block refuses all but its own end. Rolling back
//! restores settings, rows and temporary tables, and drops the tables that were created. It cannot
//! restore other definitions, and says so.

use tokio::sync::OwnedMutexGuard;

use super::Session;
use super::remote::wait;
use super::settings::{Scope, Snapshot};
use super::workspace::Workspace;
use crate::catalog::RelationId;
use crate::error::Result;
use crate::query::Snapshots;
use crate::sql::{Statement, TransactionModes};
use crate::types::now;
use crate::{bail, error, source};

/// Some drivers set one before each statement, and never release it.
const MAX_SAVEPOINTS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Also within an implicit transaction.
    Idle,
    InBlock,
    Failed,
}

pub struct Transaction {
    status: Status,
    /// Microseconds since 1970.
    started_at: i64,
    start: Mark,
    savepoints: Vec<(String, Mark)>,
    /// The tags of the statements that changed definitions.
    changes: Vec<&'static str>,
    /// The memory tables that it has created.
    created: Vec<RelationId>,
    /// The tables whose turn it has waited for, and the turn if it came.
    turns: Vec<(RelationId, Option<OwnedMutexGuard<()>>)>,
    /// At the linked server that it has written to.
    remote: Option<source::Transaction>,
    /// T-SQL's `BEGIN TRAN`s within the block that are still to be committed.
    nested: usize,
    /// Whether a procedure began the block, of which the client then knows nothing.
    is_hidden: bool,
    snapshots: Snapshots,
    /// Whether it has planned a query, after which its isolation level is settled.
    has_read: bool,
}

/// A place to roll back to.
#[derive(Clone)]
struct Mark {
    settings: Snapshot,
    changes: usize,
    cursors: usize,
    created: usize,
    /// The savepoint at the linked server, if one had been written to.
    remote: Option<usize>,
    workspace: Workspace,
}

impl Session {
    pub fn status(&self) -> Status {
        self.transaction.as_ref().map_or(Status::Idle, |transaction| transaction.status)
    }

    /// Opens a transaction if none is open, and refuses a statement that a failed one cannot run.
    pub fn enter(&mut self, statement: Option<&Statement>) -> Result<()> {
        let recovers = matches!(
            statement,
            Some(Statement::Commit | Statement::Rollback | Statement::RollbackTo(_) | Statement::RollbackNamed(_))
        );
        self.enter_as(recovers, statement.is_some_and(|statement| statement.query().is_some()))
    }

    pub(super) fn enter_query(&mut self) -> Result<()> {
        self.enter_as(false, true)
    }

    /// For a query that ends before the next message is read, and so needs no transaction of its own.
    /// Where it says no, [`Self::enter_query`] may have an error to report.
    pub(super) fn enter_brief_query(&mut self) -> bool {
        let has_deferred_sets = |session: &Self| !session.named.lock().deferred_sets.is_empty();
        self.transaction.is_none() || !has_deferred_sets(self) && self.enter_query().is_ok()
    }

    fn enter_as(&mut self, recovers: bool, reads: bool) -> Result<()> {
        if self.open_transaction().status == Status::Failed && !recovers {
            bail!(
                IN_FAILED_SQL_TRANSACTION,
                "current transaction is aborted, commands ignored until end of transaction block"
            );
        }
        self.apply_deferred_sets()?;
        let repeat = self.settings().repeatable_read;
        let transaction = self.open_transaction();
        if !transaction.has_read {
            transaction.snapshots.repeat_reads(repeat);
            transaction.has_read = reads;
        }
        Ok(())
    }

    /// Makes the changes that `set_config` asked for.
    fn apply_deferred_sets(&mut self) -> Result<()> {
        let deferred_sets = std::mem::take(&mut self.named.lock().deferred_sets);
        deferred_sets.iter().try_for_each(|(name, value, scope)| {
            self.check_isolation_change(name)?;
            self.settings.set(name, value, *scope)
        })
    }

    pub(super) fn check_isolation_change(&self, setting: &str) -> Result<()> {
        if setting == "transaction_isolation" && self.transaction.as_ref().is_some_and(|open| open.has_read) {
            bail!(ACTIVE_SQL_TRANSACTION, "SET TRANSACTION ISOLATION LEVEL must be called before any query");
        }
        Ok(())
    }

    /// Keeps a table's turn until the transaction ends. The statement that waited for it sees what was committed meanwhile.
    pub(super) fn hold_turn(&mut self, table: RelationId, turn: Option<OwnedMutexGuard<()>>) {
        let transaction = self.open_transaction();
        transaction.turns.push((table, turn));
        transaction.snapshots.renew();
    }

    pub(super) fn has_waited_for(&self, table: RelationId) -> bool {
        self.transaction.as_ref().is_some_and(|open| open.turns.iter().any(|(id, _)| *id == table))
    }

    pub(super) fn remote_transaction(&self) -> Option<&source::Transaction> {
        self.transaction.as_ref()?.remote.as_ref()
    }

    pub(super) fn remote_slot(&mut self) -> &mut Option<source::Transaction> {
        &mut self.open_transaction().remote
    }

    pub(super) fn note_creation(&mut self, table: RelationId) {
        self.open_transaction().created.push(table);
    }

    /// T-SQL's `@@TRANCOUNT`.
    pub(super) fn transaction_depth(&self) -> usize {
        self.transaction.as_ref().filter(|open| open.status != Status::Idle).map_or(0, |block| block.nested + 1)
    }

    /// Outside a block, commits what has been done so far.
    pub(super) fn autocommit(&mut self) -> Result<()> {
        self.end_implicit_transaction()?;
        self.open_transaction();
        Ok(())
    }

    pub(super) fn transaction_snapshots(&self) -> Snapshots {
        self.transaction.as_ref().map(|open| open.snapshots.clone()).unwrap_or_default()
    }

    /// To be called at the end of a simple query, and at Sync.
    pub fn end_implicit_transaction(&mut self) -> Result<()> {
        self.apply_deferred_sets()?;
        if self.status() == Status::Idle { self.commit() } else { Ok(()) }
    }

    /// To be called after any error. A block's settings go back to its last savepoint at once.
    pub fn fail(&mut self) {
        self.named.lock().deferred_sets.clear();
        match &mut self.transaction {
            Some(block) if block.status != Status::Idle && !block.is_hidden => {
                block.status = Status::Failed;
                self.settings.restore(block.savepoints.last().map_or(&block.start, |(_, mark)| mark).settings.clone());
            }
            _ => self.roll_back(),
        }
    }

    fn open_transaction(&mut self) -> &mut Transaction {
        self.transaction.get_or_insert_with(|| Transaction {
            status: Status::Idle,
            started_at: now(),
            start: Mark {
                settings: self.settings.snapshot(),
                changes: 0,
                cursors: self.declared,
                created: 0,
                remote: None,
                workspace: self.workspace.clone(),
            },
            created: Vec::new(),
            turns: Vec::new(),
            remote: None,
            nested: 0,
            is_hidden: false,
            snapshots: Snapshots::default(),
            has_read: false,
            savepoints: Vec::new(),
            changes: Vec::new(),
        })
    }

    pub(super) fn transaction_start(&self) -> i64 {
        // T-SQL's clock does not stand still in a transaction.
        let open = self.transaction.as_ref().filter(|_| self.routine.is_none());
        open.map_or_else(now, |open| open.started_at)
    }

    pub(super) fn begin(&mut self, modes: &TransactionModes) -> Result<&'static str> {
        match (self.status(), self.routine.as_ref().map(|routine| routine.settings.is_some())) {
            (Status::Idle, in_procedure) => self.open_transaction().is_hidden = in_procedure == Some(true),
            (_, Some(_)) => self.open_transaction().nested += 1,
            (_, None) => self.warn(error!(ACTIVE_SQL_TRANSACTION, "there is already a transaction in progress")),
        }
        self.set_modes(modes, "transaction", Scope::Transaction)?;
        self.open_transaction().status = Status::InBlock;
        Ok("BEGIN")
    }

    pub(super) fn set_transaction(&mut self, modes: &TransactionModes, session: bool) -> Result<&'static str> {
        if session {
            self.set_modes(modes, "default_transaction", Scope::Session)?;
        } else {
            self.warn_outside_block("SET TRANSACTION");
            self.set_modes(modes, "transaction", Scope::Transaction)?;
        }
        Ok("SET")
    }

    fn set_modes(&mut self, modes: &TransactionModes, prefix: &str, scope: Scope) -> Result<()> {
        if let Some(level) = &modes.isolation {
            let setting = format!("{prefix}_isolation");
            if self.settings().get(&setting)?.1 != level {
                self.check_isolation_change(&setting)?;
            }
            self.settings.set(&setting, level, scope)?;
        }
        if let Some(read_only) = modes.read_only {
            self.settings.set(&format!("{prefix}_read_only"), &read_only.to_string(), scope)?;
        }
        Ok(())
    }

    pub(super) fn warn_outside_block(&self, command: &str) {
        if self.status() == Status::Idle {
            self.warn(error!(NO_ACTIVE_SQL_TRANSACTION, "{command} can only be used in transaction blocks"));
        }
    }

    /// `COMMIT` or `ROLLBACK`. A failed block is rolled back by either.
    pub(super) fn end_block(&mut self, commit: bool) -> Result<&'static str> {
        if commit && self.routine.is_some() && self.transaction_depth() > 1 {
            self.open_transaction().nested -= 1;
            return Ok("COMMIT");
        }
        if self.status() == Status::Idle {
            self.warn(error!(NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress"));
        }
        if commit && self.status() != Status::Failed {
            return self.commit().map(|()| "COMMIT");
        }
        self.roll_back();
        Ok("ROLLBACK")
    }

    fn commit(&mut self) -> Result<()> {
        let remote = self.transaction.as_mut().and_then(|open| open.remote.take());
        let committed = remote.map_or(Ok(()), |remote| wait(remote.commit())).and_then(|()| self.commit_writes());
        committed.inspect(|()| self.end()).inspect_err(|_| self.roll_back())
    }

    pub(super) fn roll_back(&mut self) {
        if let Some(start) = self.transaction.as_ref().map(|open| open.start.clone()) {
            self.go_back(start);
        }
        self.end();
    }

    fn end(&mut self) {
        if self.transaction.take().is_some_and(|ended| ended.start.cursors != self.declared) {
            self.close_cursors(|cursor| !cursor.declaration.hold);
        }
        self.settings.end_transaction();
    }

    fn go_back(&mut self, mark: Mark) {
        self.settings.restore(mark.settings);
        self.close_cursors(|cursor| cursor.number >= mark.cursors);
        // As in T-SQL, a table variable keeps its rows.
        let variables: Vec<_> =
            self.workspace.temporary().filter(|held| held.pending.table.name.starts_with('@')).cloned().collect();
        self.workspace = mark.workspace;
        variables.into_iter().for_each(|held| self.workspace.hold(held));
        let created = self.open_transaction().created.split_off(mark.created);
        if !created.is_empty()
            && let Err(error) = self.uncreate(&created)
        {
            self.warn(error.about("the rollback does not undo CREATE TABLE"));
        }
        let changes = self.open_transaction().changes.split_off(mark.changes);
        if !changes.is_empty() {
            self.warn(
                error!(WARNING, "the rollback does not undo {}", changes.join(", "))
                    .detail("Changes to definitions take effect at once."),
            );
        }
    }

    fn uncreate(&self, tables: &[RelationId]) -> Result<()> {
        self.instance.edit(|definitions| {
            definitions.relations.retain(|id, _| !tables.contains(id));
            self.drop_dependents(definitions, "the table", false, |other| {
                tables.iter().any(|id| other.reads.relations.contains(id))
            })
        })?;
        tokio::task::block_in_place(|| self.instance.tables.forget_dropped())
    }

    pub(super) fn note_change(&mut self, tag: &'static str) {
        self.open_transaction().changes.push(tag);
        if self.status() == Status::InBlock {
            self.notice(format!("{tag} takes effect at once, and cannot be rolled back"));
        }
    }

    pub(super) fn savepoint(&mut self, name: String) -> Result<&'static str> {
        let (settings, cursors, workspace) = (self.settings.snapshot(), self.declared, self.workspace.clone());
        let block = self.block("SAVEPOINT")?;
        if block.savepoints.len() >= MAX_SAVEPOINTS {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a transaction can have at most {MAX_SAVEPOINTS} savepoints");
        }
        let remote = block.remote.as_mut().map(|remote| wait(remote.savepoint())).transpose()?;
        block.savepoints.push((
            name,
            Mark { settings, changes: block.changes.len(), cursors, created: block.created.len(), remote, workspace },
        ));
        Ok("SAVEPOINT")
    }

    pub(super) fn release(&mut self, name: &str) -> Result<&'static str> {
        let block = self.block("RELEASE SAVEPOINT")?;
        block.savepoints.truncate(block.find(name)?.0);
        Ok("RELEASE")
    }

    pub(super) fn rollback_to(&mut self, name: &str) -> Result<&'static str> {
        let block = self.block("ROLLBACK TO SAVEPOINT")?;
        let (position, mark) = block.find(name)?;
        match (&mut block.remote, mark.remote) {
            (Some(remote), Some(savepoint)) => wait(remote.roll_back_to(savepoint))?,
            (remote, _) => *remote = None,
        }
        block.savepoints.truncate(position + 1);
        block.status = Status::InBlock;
        self.go_back(mark);
        Ok("ROLLBACK")
    }

    pub(super) fn rollback_named(&mut self, name: &str) -> Result<&'static str> {
        if self.transaction.as_ref().is_some_and(|open| open.find(name).is_ok()) {
            self.rollback_to(name)
        } else {
            self.end_block(false)
        }
    }

    fn block(&mut self, command: &str) -> Result<&mut Transaction> {
        let block = self.transaction.as_mut().filter(|open| open.status != Status::Idle);
        block.ok_or_else(|| error!(NO_ACTIVE_SQL_TRANSACTION, "{command} can only be used in transaction blocks"))
    }
}

impl Transaction {
    /// The latest savepoint of this name.
    fn find(&self, name: &str) -> Result<(usize, Mark)> {
        let found = self.savepoints.iter().enumerate().rfind(|(_, (known, _))| known == name);
        let missing = || error!(S_E_INVALID_SPECIFICATION, "savepoint \"{name}\" does not exist");
        found.map(|(position, (_, mark))| (position, mark.clone())).ok_or_else(missing)
    }
}
