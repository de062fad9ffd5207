//! Errors as T-SQL has them, with a number and a line, and their way to a `CATCH`.

use std::sync::Arc;

use super::Execution;
use crate::error;
use crate::error::{Error, Result};

/// SQL Server's numbers for the errors that scripts test for. Any other has [`OWN`].
const NUMBERS: [(&str, i32); 16] = [
    ("22001", 8152),
    ("22003", 8115),
    ("22007", 241),
    ("22008", 242),
    ("22012", 8134),
    ("22P02", 245),
    ("23502", 515),
    ("23505", 2627),
    ("40001", 41302),
    ("40P01", 1205),
    ("42501", 229),
    ("42601", 102),
    ("42703", 207),
    ("42883", 2812),
    ("42P01", 208),
    ("55P03", 1222),
];
/// The number of an error that a script raises without one.
pub const OWN: i32 = 50_000;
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
}

impl From<Error> for Box<Raised> {
    fn from(error: Error) -> Self {
        let number =
            NUMBERS.iter().find(|(state, _)| *state == error.state().code()).map_or(OWN, |(_, number)| *number);
        Box::new(Raised { error, number, severity: USUAL_SEVERITY, state: 1, line: 0, procedure: None })
    }
}

impl Raised {
    pub fn thrown(number: i32, message: &str, severity: Option<i32>, state: i32) -> Box<Self> {
        let severity = severity.unwrap_or(USUAL_SEVERITY);
        let error =
            error!(RAISE_EXCEPTION, "{message}").detail(format!("Error {number}, severity {severity}, state {state}."));
        Box::new(Self { error, number, severity, state, line: 0, procedure: None })
    }
}

impl Execution {
    /// Goes on at the innermost `CATCH` that is in force, or fails with the way that the error came.
    pub(super) fn catch(&mut self, mut raised: Raised) -> Result<()> {
        let mut trail = Vec::new();
        while let [outer @ .., frame] = self.frames.as_mut_slice() {
            let step = frame.script.steps.get(frame.current);
            let line = step.or(frame.script.steps.last()).map_or(1, |step| step.line);
            if raised.line == 0 {
                (raised.line, raised.procedure) = (line, frame.name().map(String::from));
            }
            if let Some(handler) = step.and_then(|step| step.handler).filter(|_| self.probe.is_none()) {
                frame.caught.insert(handler, Arc::new(raised));
                frame.next = handler;
                return Ok(());
            }
            trail.push(match (frame.name(), &frame.settings) {
                (Some(procedure), _) => format!("procedure {procedure}, line {line}"),
                (None, Some(_)) if self.depth > 0 || !outer.is_empty() => format!("dynamic SQL, line {line}"),
                (None, _) => format!("batch, line {line}"),
            });
            self.frames.pop();
        }
        // A position would be one in some other text than the client's.
        Err(raised.error.without_position().within(trail.join("\n")))
    }
}

/// Puts values in place of the `%s`, `%d` and their like in a message of `RAISERROR`.
pub fn fill_in(format: &str, mut values: impl Iterator<Item = Option<String>>) -> String {
    let (mut message, mut rest) = (String::new(), format);
    while let Some((before, after)) = rest.split_once('%') {
        message.push_str(before);
        let kind = after.trim_start_matches(|c: char| c.is_ascii_digit() || "-+#.lhI".contains(c));
        rest = match (kind.strip_prefix(['s', 'd', 'i', 'u']), after.strip_prefix('%')) {
            (Some(rest), _) => {
                message.push_str(values.next().flatten().as_deref().unwrap_or("(null)"));
                rest
            }
            (None, doubled) => {
                message.push('%');
                doubled.unwrap_or(after)
            }
        };
    }
    message + rest
}
