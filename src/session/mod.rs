//! One connection's state: its settings, its transaction, and what it keeps under names.
//!
//! A statement takes the protocol's three steps. [`Session::prepare`] learns its parameters and columns,
//! [`Session::bind`] gives it values, and only [`Session::execute`] runs anything, by handing it to `command` or `tsql`.

mod background;
mod cursor;
mod dispatch;
mod host;
mod lane;
mod named;
mod prepared;
mod settings;
mod short;
mod transaction;

use std::sync::{Arc, Weak};

pub use background::{function_runner, runner};
pub use cursor::MAX_CURSORS;
pub use dispatch::{Bound, Position, Started};
pub use lane::Lane;
use named::Named;
use parking_lot::Mutex;
use settings::Settings;

use transaction::Block;
pub use transaction::Status;

use crate::catalog::{Relation, RelationId};
use crate::command::settings::Values;
use crate::command::{Context, Notices, Notify, user_gone};
use crate::error::Result;
use crate::server::Instance;
use crate::sql::AutoParameterizer;
use crate::tsql::Aftermath;
use crate::tsql::Scripts;
use crate::txn::{Committing, State, Transaction};

pub const DATABASE: &str = "linkwire";

pub struct Session {
    instance: Arc<Instance>,
    login: String,
    login_id: u32,
    process_id: i32,
    /// The job or cached table whose SQL it runs, if it has no client.
    routine: Option<Arc<Relation>>,
    settings: Settings,
    txn: Transaction,
    /// `None` between transactions.
    block: Option<Block>,
    /// Whether the client's statement, unless it is in a block, is all of its transaction.
    stands_alone: bool,
    /// What the error of a T-SQL batch, which is yet to be reported, does to the transaction.
    aftermath: Option<Aftermath>,
    scripts: Scripts,
    identity_insert: Option<RelationId>,
    named: Arc<Mutex<Named>>,
    /// How many cursors it has declared.
    declared: usize,
    notify: Notify,
    lane: Arc<Lane>,
    parameterizer: AutoParameterizer,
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
        let definitions = instance.database.definitions();
        let account = definitions.users.get(user).ok_or_else(|| user_gone(user))?;
        Ok(Self {
            login: user.into(),
            login_id: account.id,
            process_id,
            routine: None,
            settings: Settings::new(Values::new(user, account.admin), parameters)?,
            txn: instance.database.transaction(process_id),
            block: None,
            stands_alone: true,
            aftermath: None,
            scripts: Scripts::default(),
            identity_insert: None,
            named: Arc::default(),
            declared: 0,
            notify,
            lane: Arc::default(),
            parameterizer: AutoParameterizer::default(),
            instance,
        })
    }

    pub fn in_lane(self, lane: Arc<Lane>) -> Self {
        Self { lane, ..self }
    }

    pub fn committing(&self) -> Committing {
        self.txn.committing.clone()
    }

    /// Whether its transaction has written to a linked server.
    pub fn has_written_remotely(&self) -> bool {
        self.txn.remote.is_some()
    }

    /// The state that its transaction keeps for the next statement, if any.
    pub fn kept_view(&self) -> Weak<State> {
        self.txn.kept_view()
    }

    /// How long the client may stay silent now.
    pub fn idle_timeout(&self) -> Option<std::time::Duration> {
        let limit = self.instance.limits.idle_transaction;
        (self.status() != Status::Idle)
            .then(|| self.settings().idle_in_transaction_timeout.map_or(limit, |own| own.min(limit)))
    }

    /// Those of the procedure whose step is running, or else the connection's.
    pub fn settings(&self) -> &Arc<Values> {
        self.scripts.routine.as_ref().and_then(|routine| routine.settings.as_ref()).unwrap_or(self.settings.current())
    }

    /// Whose rights the client's statements have.
    fn user(&self) -> &str {
        self.settings.current().role.as_deref().unwrap_or(&self.login)
    }

    /// The context of a statement that would run now.
    fn context(&self) -> Context {
        let step = self.scripts.routine.as_ref();
        let settings = self.settings().clone();
        let system = self.scripts.system_variables(self.transaction_depth(), self.transaction_state(), self.process_id);
        Context {
            instance: self.instance.clone(),
            login: self.login.clone(),
            login_id: self.login_id,
            user: step.map_or(self.user(), |step| &step.user).into(),
            process_id: self.process_id,
            now: self.clock(),
            backend: Arc::new(named::Link { values: settings.clone(), system, named: Arc::downgrade(&self.named) }),
            routine: step.and_then(|step| step.written_in.as_ref()).or(self.routine.as_ref()).cloned(),
            script: step.map(|step| step.script.clone()),
            identity_insert: self.identity_insert,
            is_alone: self.is_alone(),
            counters: self.scripts.counters.clone(),
            notices: Notices::new(self.notify.clone(), settings.least_severity),
            settings,
        }
    }
}
