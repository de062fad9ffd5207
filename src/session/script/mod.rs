//! Running T-SQL: batches, procedures and dynamic SQL.
//!
//! An [`Execution`] is a stack of frames, each with its position in a [`Script`]. [`Session::resume`] runs
//! steps until one returns rows, so a result streams to the client while the rest of the script waits.
//! Each step is an ordinary statement of the session, run with its frame's variables, rights and settings.
//! Outside a transaction block each commits on its own, as in SQL Server.

mod call;
mod errors;
mod linked;
mod listings;
mod probe;
mod steps;
mod system;
mod validate;
mod variables;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use errors::Raised;
pub use probe::stand_in;
pub use variables::{Counters, SystemVariables};

use super::{Columns, Session, Status, Values};
use crate::catalog::{Relation, RelationId};
use crate::error::Result;
use crate::query::Variables;
use crate::sql::Script;
use crate::types::{Batches, SqlType, Value};

pub struct Execution {
    frames: Vec<Frame>,
    /// `$1`, `$2`... of the first frame.
    parameters: Vec<Value>,
    /// How many procedures enclose the first frame.
    depth: usize,
    probe: Option<probe::Probe>,
}

#[derive(Clone)]
struct Frame {
    script: Arc<Script>,
    /// The step that runs, or ran last, and the one that comes next.
    current: usize,
    next: usize,
    variables: Arc<Variables>,
    types: HashMap<String, SqlType>,
    /// What each `CATCH` has caught, by where it starts.
    caught: HashMap<usize, Arc<Raised>>,
    procedure: Option<Arc<Relation>>,
    user: String,
    /// Whose rights dynamic SQL has here.
    dynamic_user: String,
    search_path: Option<Vec<String>>,
    /// `None` for a client's batch, whose `SET`s last. Any other frame's end with it.
    settings: Option<Arc<Values>>,
    scope: Arc<()>,
    /// Parameters, each with the variable of the calling frame that takes its last value.
    outputs: Vec<(String, String)>,
    /// The variable of the calling frame that takes the return code.
    status: Option<String>,
    /// `@@TRANCOUNT` at its start.
    transactions: usize,
}

/// What the session knows of the frame whose step it is running.
pub struct Routine {
    pub variables: Arc<Variables>,
    pub search_path: Option<Vec<String>>,
    pub settings: Option<Arc<Values>>,
    pub scope: Weak<()>,
    /// Whether it runs only to find the columns of a result.
    pub probing: bool,
    caught: Option<Arc<Raised>>,
    level: usize,
    procedure: Option<RelationId>,
}

/// Gives a session its own rights back when it is dropped, which a cancel does too.
struct Within<'a>(&'a mut Session);

impl Drop for Within<'_> {
    fn drop(&mut self) {
        self.0.routine = None;
        self.0.user.clone_from(&self.0.login);
    }
}

pub type ResultSet = (Batches, Columns);

impl Frame {
    fn new(script: Arc<Script>, user: &str) -> Self {
        let types: HashMap<_, _> = script.variables.iter().cloned().collect();
        Self {
            variables: Arc::new(types.iter().map(|(name, ty)| (name.clone(), Value::null(ty.clone()))).collect()),
            types,
            script,
            current: 0,
            next: 0,
            caught: HashMap::new(),
            procedure: None,
            user: user.into(),
            dynamic_user: user.into(),
            search_path: None,
            settings: None,
            scope: Arc::default(),
            outputs: Vec::new(),
            status: None,
            transactions: 0,
        }
    }

    fn name(&self) -> Option<&str> {
        self.procedure.as_ref().map(|procedure| procedure.name.as_str())
    }

    fn set(&mut self, variable: &str, value: Value) {
        Arc::make_mut(&mut self.variables).insert(variable.into(), value);
    }
}

impl Execution {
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

impl Session {
    pub(super) fn start_script(&self, script: Arc<Script>, parameters: Vec<Value>) -> Execution {
        Execution { frames: vec![Frame::new(script, &self.login)], parameters, depth: 0, probe: None }
    }

    /// Runs a script up to its next result set, or to its end.
    pub async fn resume(&mut self, execution: &mut Execution) -> Result<Option<ResultSet>> {
        let within = Within(self);
        within.0.run_steps(execution).await
    }

    async fn run_steps(&mut self, execution: &mut Execution) -> Result<Option<ResultSet>> {
        while let Some(frame) = execution.frames.last_mut() {
            (frame.current, frame.next) = (frame.next, frame.next.saturating_add(1));
            self.act_for(execution)?;
            let mut outcome = self.step(execution).await;
            if execution.probe.is_none() {
                outcome = outcome.and_then(|rows| Ok(self.autocommit().map(|()| rows)?));
            }
            self.counters.error = outcome.as_ref().err().map_or(0, |raised| raised.number);
            match outcome {
                Ok(Some(rows)) => return Ok(Some(rows)),
                Ok(None) => {}
                Err(raised) => {
                    if self.status() == Status::Idle && execution.probe.is_none() {
                        self.roll_back();
                    }
                    execution.catch(*raised)?;
                }
            }
            // A loop of constants never waits, and could not be cancelled otherwise.
            tokio::task::yield_now().await;
        }
        Ok(None)
    }

    /// Takes on the variables, rights and settings of the innermost frame.
    fn act_for(&mut self, execution: &mut Execution) -> Result<()> {
        let (caught, level, probing) = (execution.caught(), execution.level(), execution.probe.is_some());
        let Frame { variables, search_path, settings, scope, user, procedure, .. } = execution.top()?;
        let (scope, procedure) = (Arc::downgrade(scope), procedure.as_ref().map(|procedure| procedure.id));
        let (variables, search_path, settings) = (variables.clone(), search_path.clone(), settings.clone());
        self.routine = Some(Routine { variables, search_path, settings, scope, probing, caught, level, procedure });
        self.user.clone_from(user);
        self.enter(None)
    }
}
