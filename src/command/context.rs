//! All that one statement knows of who runs it, and the way back for its notices.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::settings::Values;
use crate::catalog::{Definitions, Object, Relation, RelationId};
use crate::error::{Error, Result};
use crate::query::Freshness;
use crate::query::{Backend, Caller, Variables};
use crate::server::Instance;
use crate::source::Server;
use crate::sql::{Name, Privilege};
use crate::txn::{Savepoint, Transaction};
use crate::{bail, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Notice,
    Warning,
    Error,
    Fatal,
}

/// Takes notices and warnings as they arise, also while a statement is still running.
pub type Notify = Arc<dyn Fn(Severity, Error) + Send + Sync>;

pub struct Context {
    pub instance: Arc<Instance>,
    /// Who logged in, and the id that tells them from a later user of that name.
    pub login: String,
    pub login_id: u32,
    /// Whose rights apply: those of [`Self::role`], but for the statements of a procedure.
    pub user: String,
    pub process_id: i32,
    pub settings: Arc<Values>,
    /// What `now()` returns.
    pub now: i64,
    pub backend: Arc<dyn Backend>,
    /// The procedure, job or cached table whose statement or hook this is.
    pub routine: Option<Arc<Relation>>,
    pub script: Option<InScript>,
    /// The table whose identity column takes values as they are given.
    pub identity_insert: Option<RelationId>,
    /// Whether the statement is all of its transaction.
    pub is_alone: bool,
    pub counters: Arc<Counters>,
    pub notices: Notices,
}

/// What a statement knows of the T-SQL batch or procedure that it is a step of.
#[derive(Clone)]
pub struct InScript {
    pub variables: Arc<Variables>,
    /// A procedure's own.
    pub search_path: Option<Arc<[String]>>,
    /// It lives as long as the batch or procedure runs.
    pub scope: Weak<()>,
    /// Whether it is a client's own batch, whose temporary tables outlast it.
    pub is_outermost: bool,
    /// Whether it runs only to find the columns of a result.
    pub is_probe: bool,
}

/// What T-SQL's `@@ROWCOUNT` and `@@IDENTITY` return.
#[derive(Default)]
pub struct Counters {
    pub rows: AtomicUsize,
    pub identity: Mutex<Option<i64>>,
    /// `SCOPE_IDENTITY()`, which no other procedure changes.
    pub scope_identity: Mutex<Option<i64>>,
}

impl Counters {
    pub fn set_rows(&self, count: usize) {
        self.rows.store(count, Ordering::Relaxed);
    }
}

/// Holds a statement's notices until it is known that it will not run again. Dropping it sends them.
pub struct Notices {
    notify: Notify,
    least: Severity,
    held: Mutex<Vec<(Severity, Error)>>,
}

impl Notices {
    /// Those below the `least` severity are left out.
    pub fn new(notify: Notify, least: Severity) -> Self {
        Self { notify, least, held: Mutex::default() }
    }

    pub fn add(&self, severity: Severity, notice: Error) {
        if severity >= self.least {
            self.held.lock().push((severity, notice));
        }
    }

    fn send(&self) {
        self.held.lock().drain(..).for_each(|(severity, notice)| (self.notify)(severity, notice));
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        self.send();
    }
}

impl Context {
    pub fn notice(&self, message: impl std::fmt::Display) {
        self.notices.add(Severity::Notice, error!(SUCCESSFUL_COMPLETION, "{message}"));
    }

    pub fn warn(&self, warning: Error) {
        self.notices.add(Severity::Warning, warning);
    }

    /// Whose rights apply outside any procedure.
    pub fn role(&self) -> &str {
        self.settings.role.as_deref().unwrap_or(&self.login)
    }

    /// Sends a notice at once.
    pub fn progress(&self, message: String) {
        self.notice(message);
        self.notices.send();
    }

    /// Lets `IF EXISTS` or `IF NOT EXISTS` turn an error into a notice.
    pub fn skip_if(&self, allowed: bool, error: Error) -> Result<()> {
        if !allowed {
            return Err(error);
        }
        self.notice(format_args!("{error}, skipping"));
        Ok(())
    }

    pub(super) fn begin_attempt(&self, txn: &mut Transaction) -> Result<Savepoint> {
        self.notices.send();
        txn.lock_timeout = self.settings.lock_timeout;
        txn.begin_attempt()
    }

    /// Returns `None` if the statement is to run again.
    pub(super) fn end_attempt<T>(
        &self,
        txn: &mut Transaction,
        start: Savepoint,
        outcome: Result<T>,
    ) -> Option<Result<T>> {
        let outcome = txn.end_attempt(start, outcome);
        if outcome.is_some() {
            self.notices.send()
        } else {
            self.notices.held.lock().clear()
        }
        outcome
    }

    /// The statement's user, with the transaction's present view. It fails once the login has been dropped.
    pub fn caller(&self, txn: &Transaction) -> Result<Caller> {
        Ok(Caller {
            state: txn.view_with_temporary(&self.user),
            variables: self.script.as_ref().map(|script| script.variables.clone()),
            written_server: txn.remote.as_ref().map(|remote| remote.server().clone()),
            snapshots: txn.snapshots.clone(),
            freshness: self.freshness(txn),
            ..self.shared_caller(txn)?
        })
    }

    /// As [`Self::caller`], without what only this connection has: its temporary tables and variables.
    pub fn shared_caller(&self, txn: &Transaction) -> Result<Caller> {
        let state = txn.view();
        if state.definitions.users.get(&self.login).is_none_or(|user| user.id != self.login_id) {
            return Err(user_gone(&self.login));
        }
        if let Some(role) = &self.settings.role {
            state.definitions.rights(&self.login).require_role(role).map_err(|why| why.hint("Run SET ROLE NONE."))?;
        }
        Ok(Caller {
            user: self.user.clone(),
            search_path: self.search_path(&state.definitions)?,
            zone: self.settings.zone,
            date_order: self.settings.date_order,
            first_weekday: self.settings.first_weekday,
            database: self.settings.database.as_deref().map(String::from),
            now: self.now,
            pushdown: self.settings.pushdown,
            use_cache: self.settings.use_cache,
            short_path: self.settings.short_path,
            distribute: self.settings.distribute,
            process_id: self.process_id,
            state,
            backend: self.backend.clone(),
            routine: self.routine.clone(),
            variables: None,
            login: self.login.clone(),
            role: self.settings.role.clone(),
            written_server: None,
            snapshots: None,
            freshness: None,
        })
    }

    /// A transaction that keeps one snapshot counts from its start, and a load could wait for one that has changed anything.
    fn freshness(&self, txn: &Transaction) -> Option<Freshness> {
        let age = self.settings.max_staleness.filter(|_| !self.settings.fmtonly)?;
        let from = if txn.is_pinned() { self.now } else { crate::types::now() };
        let since = from.saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX));
        Some(Freshness { since, is_exact: age.is_zero(), may_wait: !txn.is_pinned() && !txn.has_changes() })
    }

    /// The search path without the schemas that the user may not use.
    fn search_path(&self, definitions: &Definitions) -> Result<Vec<String>> {
        let mut path = match self.script.as_ref().and_then(|script| script.search_path.as_ref()) {
            Some(own) => own.to_vec(),
            None => self.settings.search_path(&self.user, definitions)?,
        };
        let rights = definitions.rights(&self.user);
        path.retain(|schema| {
            !definitions.schemas.contains_key(schema) || rights.holds(Privilege::Usage, &Object::Schema(schema.clone()))
        });
        Ok(path)
    }

    /// A linked server under the user's login there.
    pub fn usable_server(&self, txn: &Transaction, name: &Name) -> Result<Arc<Server>> {
        let state = txn.view();
        let server = state.servers.get(name)?;
        let rights = state.definitions.rights(&self.user);
        rights.require(Privilege::Usage, &Object::Server(server.name().into()))?;
        server.with_login(rights.login(server.name()))
    }

    pub fn check_not_read_only(&self, tag: &str) -> Result<()> {
        if self.settings.read_only {
            bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {tag} in a read-only transaction");
        }
        Ok(())
    }

    /// Whether the statement is to be passed over, because only the columns of results are wanted.
    pub fn passes_over(&self, tag: &str) -> bool {
        if self.settings.fmtonly {
            self.notice(format_args!("FMTONLY is on, so {tag} is not run"));
        }
        self.settings.fmtonly
    }
}

pub fn user_gone(user: &str) -> Error {
    error!(INVALID_AUTHORIZATION_SPECIFICATION, "user \"{user}\" no longer exists")
}
