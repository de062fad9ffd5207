//! `FOR UPDATE`, `FOR SHARE` and T-SQL's locking hints.
//!
//! A locking clause reaches the tables in its FROM, also through views and subqueries there, but not those of a `WITH`
//! query or of a subquery in an expression.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{LockClause, LockType, NonBlock};

use super::Binder;
use crate::catalog::{Object, Relation};
use crate::error::{Error, Result};
use crate::query::exec::lock_rows::LockRows;
use crate::query::locks::RowLock;
use crate::query::nodes;
use crate::sql::{Hints, LockMode, Name, OnLocked, Privilege, RowLockMode, name_parts};
use crate::{bail, error};

/// A locking clause that is in force where the binder stands.
#[derive(Clone)]
pub struct Locking {
    hints: Hints,
    /// The one item of FROM that it is for, and whether that has been found.
    of: Option<Rc<(Name, Cell<bool>)>>,
    /// The users in whose text it stands: the caller, or the owners of views.
    askers: Vec<String>,
}

/// A row lock whose select has yet to collect the ids, and the column that has them.
pub type Uncollected = (Arc<RowLock>, Expr);

impl Locking {
    fn of(clause: &LockClause, asker: &str) -> Self {
        let mode = if clause.lock_type == LockType::Share { RowLockMode::Share } else { RowLockMode::Update };
        let on_locked = match clause.nonblock {
            None => OnLocked::Wait,
            Some(NonBlock::Nowait) => OnLocked::Fail,
            Some(NonBlock::SkipLocked) => OnLocked::Skip,
        };
        let name = clause.of.as_ref().and_then(|name| name_parts(name).pop());
        Self {
            hints: Hints { rows: Some(mode), on_locked, ..Hints::default() },
            of: name.map(|name| Rc::new((name, Cell::new(false)))),
            askers: vec![asker.into()],
        }
    }
}

pub fn cannot_lock(what: impl std::fmt::Display) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "cannot lock the rows of {what}")
        .hint("FOR UPDATE, FOR SHARE and locking hints work on tables that CREATE TABLE made.")
}

impl Binder<'_> {
    /// Binds a query's body under its locking clauses.
    pub(super) fn under_locks<T>(
        &mut self,
        clauses: &[LockClause],
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = self.locking.len();
        let asked: Vec<_> = clauses.iter().map(|clause| Locking::of(clause, self.acting_user())).collect();
        self.locking.extend(asked);
        let result = bind(self)?;
        for of in self.locking.drain(outer..).filter_map(|locking| locking.of) {
            if !of.1.get() {
                bail!(UNDEFINED_TABLE, "relation \"{}\" in FOR UPDATE or FOR SHARE is not in the FROM clause", of.0);
            }
        }
        Ok(result)
    }

    /// Binds an item of FROM under its own hints and the clauses that reach it.
    pub(super) fn locking_item<T>(
        &mut self,
        label: Option<&Name>,
        mut hints: Hints,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut askers = Vec::from_iter((!hints.are_plain()).then(|| self.acting_user().to_owned()));
        for Locking { hints: asked, of, askers: outer } in &self.locking {
            if let Some((name, is_found)) = of.as_deref() {
                if !label.is_some_and(|label| name.matches(&label.spelling())) {
                    continue;
                }
                is_found.set(true);
            }
            hints = hints.and(*asked);
            askers.extend_from_slice(outer);
        }
        let inside = (hints != Hints::default()).then_some(Locking { hints, of: None, askers });
        let outside = std::mem::replace(&mut self.locking, inside.into_iter().collect());
        let result = bind(self);
        self.locking = outside;
        result
    }

    /// What is asked of the table that is being bound.
    pub(super) fn hints(&self) -> Hints {
        self.locking.first().map(|locking| locking.hints).unwrap_or_default()
    }

    /// Lists the locks on a memory table that is read, and leaves out of its scan the rows that are to be skipped.
    pub(super) fn lock_scan(&mut self, table: &Arc<Relation>, scan: LogicalPlan, id: Expr) -> Result<LogicalPlan> {
        if table.is_temporary() {
            return Ok(scan);
        }
        self.locks.read.insert(table.id);
        let hints = self.hints();
        if hints.are_plain() {
            return Ok(scan);
        }
        if let Some(mode) = hints.table_mode() {
            // Whoever may not write must not hold up those who may, not even through another's view.
            for asker in self.locking.iter().flat_map(|locking| &locking.askers) {
                let rights = self.definitions.rights(asker);
                let object = Object::Relation(table.id);
                if !rights.holds(Privilege::Insert, &object) && !rights.holds(Privilege::Delete, &object) {
                    rights.require_on(Privilege::Update, table)?;
                }
            }
            self.locks.tables.push((table.id, mode, hints.on_locked));
        }
        let lock = RowLock::new(table.clone(), hints.rows.unwrap_or(RowLockMode::Share), hints.on_locked);
        self.locks.rows.push(lock.clone());
        let skips = (hints.on_locked == OnLocked::Skip).then(|| lock.admits(id.clone()));
        if hints.rows.is_some() {
            self.uncollected.push((lock, id));
        }
        nodes::filter(scan, skips.into_iter().collect())
    }

    /// Lists the lock on a table that is written.
    pub(super) fn lock_target(&mut self, table: &Relation, hints: Hints) {
        let asked = Hints { rows: Some(RowLockMode::Update), ..hints }.table_mode();
        if !table.is_temporary() {
            self.locks.tables.push((
                table.id,
                asked.unwrap_or(LockMode::RowShare).max(LockMode::RowExclusive),
                hints.on_locked,
            ));
        }
    }
}

/// Makes a plan collect the ids of the rows that it returns.
pub fn collect_locked(plan: LogicalPlan, locks: Vec<Uncollected>) -> LogicalPlan {
    locks.into_iter().fold(plan, |plan, (lock, id)| LockRows::over(plan, lock, id))
}
