//! A connection's settings through time: `SET`, `SET LOCAL`, `RESET`, and what a rollback takes back.
//!
//! A set of values is copied when it is changed, so remembering it for a transaction or a
//! savepoint costs one reference count.

use std::sync::Arc;

use super::{Session, Status};
use crate::command::settings::Values;
use crate::command::{Columns, Outcome, Tag, results};
use crate::error::Result;
use crate::sql::Setting;
use crate::types::{Column, SqlType};
use crate::{bail, error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Session,
    Transaction,
}

pub struct Settings {
    /// What `RESET` goes back to.
    pub initial: Arc<Values>,
    pub now: Snapshot,
}

#[derive(Clone)]
pub struct Snapshot {
    current: Arc<Values>,
    /// Without what was set for the transaction only.
    lasting: Arc<Values>,
}

impl Snapshot {
    /// The most that keeping it adds to keeping an earlier one.
    pub fn bytes_beyond(&self, earlier: &Self) -> usize {
        if Arc::ptr_eq(&self.current, &earlier.current) { 0 } else { self.current.bytes() + self.lasting.bytes() }
    }
}

impl Settings {
    pub fn new(mut values: Values, parameters: &[(String, String)]) -> Result<Self> {
        parameters.iter().try_for_each(|(name, value)| values.set(name, value))?;
        let initial = Arc::new(values);
        Ok(Self { now: Snapshot { current: initial.clone(), lasting: initial.clone() }, initial })
    }

    pub fn current(&self) -> &Arc<Values> {
        &self.now.current
    }

    pub fn reset_all(&mut self) {
        self.now = Snapshot { current: self.initial.clone(), lasting: self.initial.clone() };
    }

    pub fn end_transaction(&mut self) {
        if !Arc::ptr_eq(&self.now.current, &self.now.lasting) {
            self.now.current = self.now.lasting.clone();
        }
    }
}

impl Session {
    /// Returns the command tag.
    pub(super) fn change_settings(&mut self, setting: &Setting) -> Result<&'static str> {
        let only_in_blocks = match setting {
            Setting::ResetAll => {
                let role = self.settings.current().role.clone();
                self.settings.reset_all();
                let Snapshot { current, lasting } = &mut self.settings.now;
                Arc::make_mut(current).set("role", role.as_deref().unwrap_or("none"))?;
                *lasting = current.clone();
                return Ok("RESET");
            }
            Setting::Reset { .. } => return self.assign(setting, Scope::Session).map(|()| "RESET"),
            Setting::Set { local: true, .. } => Some("SET LOCAL"),
            Setting::Transaction { session: false, .. } => Some("SET TRANSACTION"),
            Setting::Set { .. } | Setting::SetEach { .. } | Setting::Transaction { .. } => None,
        };
        if let Some(command) = only_in_blocks.filter(|_| self.status() == Status::Idle) {
            self.context().warn(error!(NO_ACTIVE_SQL_TRANSACTION, "{command} can only be used in transaction blocks"));
        }
        self.assign(setting, if only_in_blocks.is_some() { Scope::Transaction } else { Scope::Session })?;
        Ok("SET")
    }

    pub(super) fn assign(&mut self, setting: &Setting, scope: Scope) -> Result<()> {
        let assignments = self.settings.initial.assignments(setting, self.scripts.routine.is_some());
        assignments.iter().try_for_each(|(name, value)| self.set(name, value, scope))
    }

    pub(super) fn set(&mut self, name: &str, value: &str, scope: Scope) -> Result<()> {
        if name == "transaction_isolation" && self.txn.has_read() && self.settings().get(name)?.1 != value {
            bail!(ACTIVE_SQL_TRANSACTION, "SET TRANSACTION ISOLATION LEVEL must be called before any query");
        }
        if name == "role" && self.settings().get(name)?.1 != value {
            self.check_role(value)?;
        }
        let Snapshot { current, lasting } = &mut self.settings.now;
        Arc::make_mut(current).set(name, value)?;
        if scope == Scope::Session && !name.starts_with("transaction_") {
            Arc::make_mut(lasting).set(name, value)?;
        }
        Ok(())
    }

    fn check_role(&self, role: &str) -> Result<()> {
        // A script's statements have the rights that it began with.
        if self.scripts.routine.is_some() {
            bail!(FEATURE_NOT_SUPPORTED, "in T-SQL, SET ROLE must be a batch of its own");
        }
        if role == "none" { Ok(()) } else { self.txn.view().definitions.rights(&self.login).require_role(role) }
    }

    pub(super) fn show_columns(&self, name: &str) -> Result<Columns> {
        let names = if name == "all" { vec!["name", "setting"] } else { vec![self.settings().get(name)?.0] };
        Ok(names.into_iter().map(|name| Column::new(name, SqlType::Text)).collect())
    }

    pub(super) fn show(&self, name: &str) -> Result<Outcome> {
        let columns = self.show_columns(name)?;
        let (batches, columns) = match name {
            "all" => results::rows_of_text(
                &columns,
                self.settings().all().map(|(name, value)| [Some(name.into()), Some(value.into())]),
            ),
            _ => results::rows_of_text(&columns, [[Some(self.settings().get(name)?.1.into())]]),
        }?;
        Ok(Outcome::Rows(batches, columns, Tag::Other("SHOW")))
    }
}
