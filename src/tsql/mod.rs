//! Running T-SQL: batches, procedures and dynamic SQL.
//!
//! An [`Execution`] is a stack of frames, each with its position in a [`Script`]. [`Interpreter::resume`] runs
//! steps until one returns rows, so a result streams to the client while the rest of the script waits.
//! Each step is an ordinary statement of the [`Host`], run with its frame's variables, rights and settings.
//! Where the script is all of its transaction, each commits on its own, as in SQL Server.

mod call;
mod cursors;
mod definitions;
mod description;
mod errors;
mod linked;
mod listings;
mod probe;
mod steps;
mod system;
mod validate;
mod variables;

use std::sync::Arc;

use async_trait::async_trait;
pub use errors::Aftermath;
use errors::Raised;
pub use probe::stand_in;
pub use validate::refusals;
pub use variables::SystemVariables;

use foldhash::HashMap;

use crate::catalog::{Relation, RelationId};
use crate::command::Completion;
use crate::command::settings::Values;
use crate::command::{Columns, Context, Counters, InScript, Outcome};
use crate::error::{Error, Result};
use crate::query::Variables;
use crate::sql::Ddl;
use crate::sql::script::Op;
use crate::sql::{Script, Statement};
use crate::txn::Transaction;
use crate::types::Declared;
use crate::types::{Batches, Value};
use crate::work::{self, Meter};
use datafusion::arrow::array::RecordBatch;

/// The connection that a script runs in.
#[async_trait]
pub trait Host: Send + Sync {
    /// The context of a statement that would run now, as a step of [`Scripts::routine`] if there is one.
    fn context(&self) -> Context;

    fn settings(&self) -> &Arc<Values>;

    /// The settings that `RESET` goes back to.
    fn initial_settings(&self) -> &Arc<Values>;

    fn scripts(&self) -> &Scripts;

    fn scripts_mut(&mut self) -> &mut Scripts;

    fn txn(&self) -> &Transaction;

    fn txn_mut(&mut self) -> &mut Transaction;

    /// `@@TRANCOUNT`.
    fn transaction_depth(&self) -> usize;

    /// Makes an open transaction one that can only be rolled back, because of this error.
    fn doom(&mut self, cause: &Error);

    fn begin_step(&mut self) -> Result<()>;

    /// Commits or rolls back a step that is a transaction of its own.
    async fn end_step(&mut self, failure: Option<&Error>) -> Result<()>;

    async fn run_step(&mut self, statement: Statement, parameters: &[Value]) -> Result<Outcome>;
}

/// What a connection keeps for its scripts.
#[derive(Default)]
pub struct Scripts {
    /// Set only while a step runs.
    pub routine: Option<Routine>,
    pub counters: Arc<Counters>,
    /// The number of the last step's error, or 0.
    error: i32,
    /// What `sp_prepare` was given, by handle: the declarations of its parameters, and its text, with their meter.
    pub handles: HashMap<i32, (String, String, Option<Meter>)>,
    last_handle: i32,
    /// The cursors that are not `LOCAL`.
    pub cursors: cursors::Cursors,
    fetch_status: i32,
    cursor_rows: usize,
}

/// Runs scripts in a host, and gives that its earlier rights back when it is dropped, which a cancel does too.
pub struct Interpreter<'a> {
    host: &'a mut dyn Host,
    /// The step within which it was made, if any.
    outer: Option<Routine>,
}

impl Drop for Interpreter<'_> {
    fn drop(&mut self) {
        self.host.scripts_mut().routine = self.outer.take();
    }
}

pub struct Execution {
    frames: Vec<Frame>,
    /// `$1`, `$2`... of the first frame.
    parameters: Vec<Value>,
    /// How many procedures enclose the first frame.
    depth: usize,
    probe: Option<probe::Probe>,
    /// The first error that it went on after.
    deferred: Option<Error>,
    /// What the error that it ended with does to an open transaction.
    pub aftermath: Aftermath,
    /// Whether the client's text is T-SQL, and not a lone `EXEC`.
    pub is_tsql: bool,
    /// How its statement ended, if it has only one.
    pub completion: Option<Completion>,
}

#[derive(Clone)]
struct Frame {
    script: Arc<Script>,
    /// The step that runs, or ran last, and the one that comes next.
    current: usize,
    next: usize,
    variables: Arc<Variables>,
    types: HashMap<String, Declared>,
    cursors: cursors::Cursors,
    /// The results that its `INSERT ... EXEC` has been given so far.
    captured: Option<Vec<(Columns, Vec<RecordBatch>)>>,
    /// The return code that its errors have earned it.
    failure_code: i32,
    /// Its caller's `SCOPE_IDENTITY()`.
    outer_identity: Option<i64>,
    /// What each `CATCH` has caught, by where it starts.
    caught: HashMap<usize, Arc<Raised>>,
    procedure: Option<Arc<Relation>>,
    /// The procedure itself, or for dynamic SQL, the one that runs it.
    written_in: Option<Arc<Relation>>,
    user: String,
    /// Whose rights dynamic SQL has here.
    dynamic_user: String,
    search_path: Option<Arc<[String]>>,
    /// `None` for a client's batch, whose `SET`s last. Any other frame's end with it.
    settings: Option<Arc<Values>>,
    scope: Arc<()>,
    /// Parameters, each with the variable of the calling frame that takes its last value.
    outputs: Vec<(String, String)>,
    /// The variable of the calling frame that takes the return code.
    status: Option<String>,
    /// `@@TRANCOUNT` at its start.
    transactions: usize,
    /// The size of its script and its variables, and the meter that counts that between steps.
    bytes: usize,
    meter: Option<Meter>,
}

/// What the host knows of the frame whose step it is running.
#[derive(Clone)]
pub struct Routine {
    pub user: String,
    pub script: InScript,
    pub settings: Option<Arc<Values>>,
    pub written_in: Option<Arc<Relation>>,
    caught: Option<Arc<Raised>>,
    level: usize,
    procedure: Option<RelationId>,
}

pub type ResultSet = (Batches, Columns);

impl Frame {
    /// Its variables are declared when it starts to run.
    fn new(script: Arc<Script>, user: &str) -> Self {
        Self {
            variables: Arc::default(),
            types: HashMap::default(),
            cursors: Default::default(),
            captured: None,
            failure_code: 0,
            outer_identity: None,
            script,
            current: 0,
            next: 0,
            caught: HashMap::default(),
            procedure: None,
            written_in: None,
            user: user.into(),
            dynamic_user: user.into(),
            search_path: None,
            settings: None,
            scope: Arc::default(),
            outputs: Vec::new(),
            status: None,
            transactions: 0,
            bytes: 0,
            meter: None,
        }
    }

    fn name(&self) -> Option<&str> {
        self.procedure.as_ref().map(|procedure| procedure.name.as_str())
    }

    /// Whether its current step is one that `@@ERROR` counts as a statement.
    fn is_at_statement(&self) -> bool {
        match self.script.steps.get(self.current).map(|step| &step.op) {
            None | Some(Op::Jump(_) | Op::Capture) => false,
            Some(Op::Run(Statement::Ddl(Ddl::CreateTable(table)))) => !table.is_variable,
            Some(_) => true,
        }
    }

    /// Whether none of the steps that are left can do anything.
    fn is_spent(&self) -> bool {
        let mut next = self.next;
        loop {
            match self.script.steps.get(next).map(|step| &step.op) {
                None | Some(Op::Return(None)) => return true,
                Some(Op::Jump(target)) if *target > next => next = *target,
                Some(_) => return false,
            }
        }
    }

    fn declare(&mut self, variable: &str, ty: Declared) {
        let null = Value::null(ty.ty.clone());
        self.types.insert(variable.into(), ty);
        self.set(variable, null);
    }

    fn set(&mut self, variable: &str, value: Value) {
        let added = value.scalar.size().cast_signed();
        let facets = self.types.get(variable).map(|ty| ty.facets).unwrap_or_default();
        let variables = Arc::make_mut(&mut self.variables);
        let old = match variables.get_mut(variable) {
            Some(held) => Some(std::mem::replace(held, (value, facets))),
            None => variables.insert(variable.into(), (value, facets)),
        };
        let growth = added - old.map_or(0, |(old, _)| old.scalar.size()).cast_signed();
        if growth != 0 {
            self.hold(growth);
        }
    }

    /// Takes memory over from the step that allocated it, or with a negative size, lets go of some.
    fn hold(&mut self, bytes: isize) {
        self.bytes = self.bytes.saturating_add_signed(bytes);
        work::count(-bytes.max(0));
        match &self.meter {
            Some(meter) => meter.set(self.bytes),
            None => self.meter = Meter::holding(self.bytes),
        }
    }
}

impl Execution {
    /// A client's batch, of which nothing has run yet.
    pub fn new(script: Arc<Script>, login: &str, parameters: Vec<Value>) -> Self {
        Self::of(Frame::new(script, login), parameters, 0)
    }

    fn of(frame: Frame, parameters: Vec<Value>, depth: usize) -> Self {
        let is_tsql = frame.script.dialect.is_tsql();
        Self {
            frames: vec![frame],
            parameters,
            depth,
            probe: None,
            deferred: None,
            aftermath: Aftermath::RollBack,
            is_tsql,
            completion: None,
        }
    }

    /// Whether nothing is lost if it is never resumed, given the host's `@@TRANCOUNT`.
    pub fn is_spent(&self, transaction_depth: usize) -> bool {
        let is_balanced = |frame: &Frame| frame.transactions == transaction_depth;
        self.deferred.is_none()
            && self.frames.iter().all(Frame::is_spent)
            && self.frames.iter().skip(1).all(is_balanced)
    }

    fn top(&mut self) -> Result<&mut Frame> {
        self.frames.last_mut().ok_or_else(|| crate::error!(INTERNAL_ERROR, "the script has ended"))
    }

    fn level(&self) -> usize {
        self.depth + self.frames.len().saturating_sub(1)
    }

    /// Only the client's own text has any.
    fn parameters(&self) -> &[Value] {
        if self.frames.len() == 1 { &self.parameters } else { &[] }
    }

    /// What the innermost `CATCH` that is running has caught.
    fn caught(&self) -> Option<Arc<Raised>> {
        self.frames
            .iter()
            .rev()
            .find_map(|frame| frame.caught.get(&frame.script.steps.get(frame.current)?.catch?).cloned())
    }
}

impl<'a> Interpreter<'a> {
    pub fn new(host: &'a mut dyn Host) -> Self {
        Self { outer: host.scripts().routine.clone(), host }
    }

    /// Runs a script up to its next result set, or to its end.
    pub async fn resume(&mut self, execution: &mut Execution) -> Result<Option<ResultSet>> {
        while let Some(frame) = execution.frames.last_mut() {
            (frame.current, frame.next) = (frame.next, frame.next.saturating_add(1));
            work::begin_statement();
            // No CATCH may go on after a cancel.
            work::check_interrupt()?;
            self.act_for(execution)?;
            self.host.begin_step()?;
            let is_statement = execution.top()?.is_at_statement();
            let mut outcome = self.step(execution).await;
            if let Ok(rows) = &mut outcome
                && let Err(error) = self.capture(execution, rows).await
            {
                outcome = Err(error.into());
            }
            if execution.probe.is_none()
                && let Err(error) = self.host.end_step(outcome.as_ref().err().map(|raised| &raised.error)).await
            {
                outcome = outcome.and(Err(error.into()));
            }
            if is_statement || outcome.is_err() {
                self.host.scripts_mut().error = outcome.as_ref().err().map_or(0, |raised| raised.number);
            }
            match outcome {
                Ok(Some(rows)) => return Ok(Some(rows)),
                Ok(None) => {}
                Err(raised) => self.recover(execution, *raised)?,
            }
            // A loop of constants never waits, and could not be cancelled otherwise.
            work::yield_now().await;
        }
        execution.aftermath = Aftermath::Keep;
        execution.deferred.take().map_or(Ok(None), Err)
    }

    /// Takes on the variables, rights and settings of the innermost frame.
    fn act_for(&mut self, execution: &mut Execution) -> Result<()> {
        let (caught, level, is_probe) = (execution.caught(), execution.level(), execution.probe.is_some());
        let frame = execution.top()?;
        let script = InScript {
            variables: frame.variables.clone(),
            search_path: frame.search_path.clone(),
            scope: Arc::downgrade(&frame.scope),
            is_outermost: frame.settings.is_none(),
            is_probe,
        };
        self.host.scripts_mut().routine = Some(Routine {
            user: frame.user.clone(),
            script,
            settings: frame.settings.clone(),
            written_in: frame.written_in.clone(),
            caught,
            level,
            procedure: frame.procedure.as_ref().map(|procedure| procedure.id),
        });
        Ok(())
    }

    fn settings(&self) -> &Arc<Values> {
        self.host.settings()
    }

    fn counters(&self) -> &Arc<Counters> {
        &self.host.scripts().counters
    }

    fn notice(&self, message: String) {
        self.host.context().notice(message);
    }
}
