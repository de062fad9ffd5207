//! Errors as T-SQL has them, with a number and a line, and their way to a `CATCH`.

use std::sync::Arc;

use super::Execution;
use super::{Frame, Interpreter};
use crate::error;
use crate::error::{Error, Result};
use crate::sql::TransactionControl;
use crate::sql::script::{Op, Step};
use crate::sql::{Ddl, Statement};

/// SQL Server's numbers for the errors that scripts test for. Any other has [`OWN`].
const NUMBERS: [(&str, i32); 24] = [
    ("25000", 266),
    ("3B001", 6401),
    ("21000", 512),
    ("25P01", 3902),
    ("22001", 8152),
    ("22003", 8115),
    ("22007", 241),
    ("22008", 242),
    ("22012", 8134),
    ("22P02", 245),
    ("23502", 515),
    ("23503", 547),
    ("23505", 2627),
    ("23514", 547),
    ("428C9", 544),
    ("42P07", 2714),
    ("40001", 41302),
    ("40P01", 1205),
    ("42501", 229),
    ("42601", 102),
    ("42703", 207),
    ("42883", 2812),
    ("42P01", 208),
    ("55P03", 1222),
];
/// The SQLSTATEs and classes of the errors that end only their statement, unless `XACT_ABORT` is on.
const OF_STATEMENTS: [&str; 20] = [
    "25000", "21000", "22001", "22003", "22008", "22011", "22012", "2200H", "2201E", "23", "24", "25P01", "2BP01",
    "34000", "3B001", "42501", "428C9", "42P03", "42P07", "55P03",
];
/// Those that SQL Server finds when it compiles a batch.
const OF_COMPILING: [&str; 3] = ["0A000", "3F000", "42"];

/// How much an error ends that no `CATCH` takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Nothing, whatever `XACT_ABORT` says. That is `RAISERROR`'s.
    Nothing,
    Statement,
    /// Its procedure or dynamic SQL, after which the caller goes on.
    Scope,
    Batch,
    Transaction,
}

/// What becomes of a transaction that is open when a script ends in an error.
#[derive(Clone, Copy, PartialEq)]
pub enum Aftermath {
    Keep,
    RollBack,
}

/// The number of an error that a script raises without one.
pub const OWN: i32 = 50_000;
/// `RAISERROR` up to this severity only informs.
pub const INFORMATION: i32 = 10;
const USUAL_SEVERITY: i32 = 16;

#[derive(Clone)]
pub struct Raised {
    pub error: Error,
    pub number: i32,
    pub severity: i32,
    pub state: i32,
    /// 0 until it is known.
    pub line: u64,
    pub procedure: Option<String>,
    pub reach: Reach,
}

impl From<Error> for Box<Raised> {
    fn from(error: Error) -> Self {
        let number =
            NUMBERS.iter().find(|(state, _)| *state == error.state().code()).map_or(OWN, |(_, number)| *number);
        let is_among = |states: &[&str]| states.iter().any(|state| error.state().code().starts_with(state));
        let reach = match () {
            _ if is_among(&OF_STATEMENTS) => Reach::Statement,
            _ if is_among(&OF_COMPILING) => Reach::Scope,
            _ => Reach::Transaction,
        };
        Box::new(Raised { error, number, severity: USUAL_SEVERITY, state: 1, line: 0, procedure: None, reach })
    }
}

impl Raised {
    pub fn thrown(number: i32, message: &str, severity: Option<i32>, state: i32, reach: Reach) -> Box<Self> {
        let severity = severity.unwrap_or(USUAL_SEVERITY);
        let error =
            error!(RAISE_EXCEPTION, "{message}").detail(format!("Error {number}, severity {severity}, state {state}."));
        Box::new(Self { error, number, severity, state, line: 0, procedure: None, reach })
    }
}

impl Interpreter<'_> {
    /// Goes on after an error: at the innermost `CATCH` that is in force, or past as much as the error ends.
    pub(super) fn recover(&mut self, execution: &mut Execution, mut raised: Raised) -> Result<()> {
        let (trail, aborts) = (execution.trail(), self.settings().xact_abort);
        let frame = execution.top()?;
        if raised.line == 0 {
            (raised.line, raised.procedure) =
                (frame.line().saturating_sub(frame.script.lines_before), frame.name().map(String::from));
        }
        raised.number = match (raised.number, frame.step().map(|step| &step.op)) {
            (208 | 2812, Some(Op::Run(Statement::Ddl(Ddl::DropRelation(..))))) => 3701,
            (3902, Some(Op::Run(Statement::Transaction(control))))
                if !matches!(control, TransactionControl::Commit) =>
            {
                3903
            }
            (number, _) => number,
        };
        // A condition that fails leads to neither branch.
        if let Some(Op::Branch { end, .. }) = frame.step().map(|step| &step.op) {
            frame.next = *end;
        }
        let reach = match (raised.reach, frame.step().map(|step| &step.op)) {
            (Reach::Nothing, _) => Reach::Nothing,
            _ if aborts => Reach::Transaction,

            // These find their objects only when they run.
            (
                Reach::Scope,
                Some(Op::Call(_) | Op::Run(Statement::Ddl(Ddl::DropRelation(..) | Ddl::DropIndex { .. }))),
            ) => Reach::Statement,
            (reach, _) => reach,
        };
        self.counters().set_rows(0);
        self.host.scripts_mut().error = raised.number;
        let handler = |(depth, frame): (usize, &Frame)| Some((depth, frame.step()?.handler?));
        if let Some((depth, handler)) =
            execution.frames.iter().enumerate().rev().find_map(handler).filter(|_| execution.probe.is_none())
        {
            if aborts || reach == Reach::Transaction {
                self.host.doom(&raised.error);
            }
            self.unwind(execution, depth + 1);
            let frame = execution.top()?;
            (frame.next, frame.captured) = (handler, None);
            frame.caught.insert(handler, Arc::new(raised));
            return Ok(());
        }
        // A position would be one in some other text than the client's.
        let error = raised.error.without_position().within(trail);
        match reach {
            _ if execution.probe.is_some() => {}
            Reach::Scope if execution.frames.len() > 1 => {
                self.unwind(execution, execution.frames.len() - 1);
                return self.defer(execution, error, raised.severity);
            }
            Reach::Nothing | Reach::Statement => return self.defer(execution, error, raised.severity),
            Reach::Scope | Reach::Batch => execution.aftermath = Aftermath::Keep,
            Reach::Transaction => execution.aftermath = Aftermath::RollBack,
        }
        self.unwind(execution, 0);
        let Some(first) = execution.deferred.take() else { return Err(error) };
        self.host.context().warn(error);
        Err(first)
    }

    /// Keeps the first error for the script's end, and sends any later one as a warning.
    fn defer(&self, execution: &mut Execution, error: Error, severity: i32) -> Result<()> {
        match execution.deferred {
            None => execution.deferred = Some(error),
            Some(_) => self.host.context().warn(error),
        }
        execution.top()?.failure_code = INFORMATION - severity;
        Ok(())
    }

    /// Ends the frames past the first `kept`, and returns the outermost of those.
    pub(super) fn unwind(&self, execution: &mut Execution, kept: usize) -> Option<Frame> {
        let ended = execution.frames.split_off(kept);
        if let Some(inner) = ended.iter().find(|frame| frame.settings.is_some()) {
            *self.counters().scope_identity.lock() = inner.outer_identity;
        }
        ended.into_iter().next()
    }
}

impl Frame {
    fn step(&self) -> Option<&Step> {
        self.script.steps.get(self.current)
    }

    fn line(&self) -> u64 {
        self.step().or(self.script.steps.last()).map_or(1, |step| step.line)
    }
}

impl Execution {
    /// The procedures and lines that led to the current step, innermost first.
    fn trail(&self) -> String {
        let place = |(depth, frame): (usize, &Frame)| match (frame.name(), &frame.settings) {
            (Some(procedure), _) => format!("procedure {procedure}, line {}", frame.line()),
            (None, Some(_)) if self.depth + depth > 0 => format!("dynamic SQL, line {}", frame.line()),
            (None, _) => format!("batch, line {}", frame.line()),
        };
        self.frames.iter().enumerate().rev().map(place).collect::<Vec<_>>().join("\n")
    }
}
