//! Finding the columns of a script's first result without running anything.
//!
//! The script is walked with `FMTONLY` on. Variables are worked out as far as no table is needed, so
//! dynamic SQL gets its text and `IF 1 = 0` is not taken. What cannot be known gets a typed stand-in, and
//! a condition on a table takes the branch that returns rows. If that finds no result, a second walk
//! trusts no variable: each NULL argument gets a stand-in, and each condition on one takes that branch.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, visit_expressions};

use super::call::places;
use super::{Execution, Frame, Interpreter, system};
use crate::command::settings::Values;
use crate::command::{Columns, Severity};
use crate::error::{Result, SqlState};
use crate::sql::script::Op;
use crate::sql::script::{Call, Callee};
use crate::sql::{Ddl, Expressions, Kind, Script, Statement, Write};
use crate::types::Subtype;
use crate::types::{SqlType, Value, Zone};

pub struct Probe {
    guessing: bool,
    /// Whether a definition was passed over, which a later step may need.
    skipped_definition: bool,
}

impl Probe {
    pub(super) fn doubts(&self, condition: &Expressions) -> bool {
        let is_variable = |part: &ast::Expr| {
            if matches!(part, ast::Expr::Identifier(_)) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        self.guessing && condition.trees.iter().any(|tree| visit_expressions(tree, is_variable).is_break())
    }

    /// Takes a frame that has only its parameters yet.
    pub(super) fn prepare(&self, frame: &mut Frame) {
        let unset = frame.variables.iter().filter(|(_, (value, _))| self.guessing && value.is_null());
        frame.make_up(&unset.map(|(name, _)| name.clone()).collect::<Vec<_>>());
    }
}

impl Frame {
    /// Gives these variables stand-ins.
    pub(super) fn make_up<'a>(&mut self, variables: impl IntoIterator<Item = &'a String>) {
        for name in variables {
            if let Some(value) = self.types.get(name).map(|ty| stand_in(&ty.ty)) {
                self.set(name, value);
            }
        }
    }
}

/// A value that is not NULL. The text is one that every source can read as a number and as a date.
pub fn stand_in(ty: &SqlType) -> Value {
    let text = match ty {
        SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz => "2000-01-01",
        SqlType::Time | SqlType::Interval => "00:00:00",
        SqlType::Uuid => "00000000-0000-0000-0000-000000000000",
        SqlType::Array(_) => "{}",
        SqlType::Text | SqlType::Unknown | SqlType::Varchar(None | Some(8..)) | SqlType::Char(None | Some(8..)) => {
            "20000101"
        }
        SqlType::Numeric(numeric) if numeric.whole_digits() == 0 => "0",
        _ => "1",
    };
    Value::from_text(ty, text, Zone::UTC).unwrap_or_else(|_| Value::null(ty.clone()))
}

impl Interpreter<'_> {
    /// The types of a batch's `$1`, `$2`... One that is passed to a procedure has its parameter's, and any other is text.
    pub fn parameter_types(&self, script: &Script, count: usize, declared: &[SqlType]) -> Result<Vec<SqlType>> {
        let mut types = declared.to_vec();
        types.resize(count.max(types.len()), SqlType::Unknown);
        for step in &script.steps {
            let Op::Call(call @ Call { callee: Callee::Named(name), .. }) = &step.op else { continue };
            let own = Some(name).filter(|name| system::find(name).is_none());
            let Some((relation, procedure)) = own.and_then(|name| self.procedure(name).ok()) else { continue };
            let names: Vec<&str> = procedure.parameters.iter().map(|parameter| parameter.name.as_str()).collect();
            let places =
                places(&relation.label(), call.arguments.iter().map(|argument| argument.name.as_deref()), &names)?;
            for (place, tree) in places.into_iter().zip(call.values.trees.iter()) {
                if let ast::Expr::Value(value) = tree
                    && let ast::Value::Placeholder(marker) = &value.value
                    && let Some(ty @ SqlType::Unknown) =
                        marker[1..].parse::<usize>().ok().and_then(|number| types.get_mut(number - 1))
                {
                    *ty = Some(&procedure.parameters[place].ty)
                        .filter(|ty| !ty.facets.is(Subtype::Alias))
                        .map_or(SqlType::Text, |it| it.ty.unlimited());
                }
            }
        }
        Ok(types.into_iter().map(|ty| if ty == SqlType::Unknown { SqlType::Text } else { ty }).collect())
    }

    /// `None` if the batch returns no rows.
    pub async fn first_result(&mut self, script: &Arc<Script>, parameters: &[Value]) -> Result<Option<Columns>> {
        let frame = Frame::new(script.clone(), self.host.context().role());
        self.probe(frame, parameters, 0).await
    }

    pub(super) async fn probe(
        &mut self,
        mut frame: Frame,
        parameters: &[Value],
        depth: usize,
    ) -> Result<Option<Columns>> {
        let mut quiet = Values::clone(self.settings());
        (quiet.fmtonly, quiet.least_severity) = (true, Severity::Error);
        frame.settings = Some(Arc::new(quiet));
        for guessing in [false, true] {
            let (probe, mut frame) = (Probe { guessing, skipped_definition: false }, frame.clone());
            probe.prepare(&mut frame);
            let mut execution = Execution { probe: Some(probe), ..Execution::of(frame, parameters.to_vec(), depth) };
            let before = self.host.txn_mut().savepoint();
            let scripts = self.host.scripts_mut();
            let counted =
                (std::mem::take(&mut scripts.counters), std::mem::take(&mut scripts.error), scripts.fetch_status);
            let outcome = Box::pin(self.resume(&mut execution)).await;
            self.host.txn_mut().restore(before);
            let scripts = self.host.scripts_mut();
            (scripts.counters, scripts.error, scripts.fetch_status) = counted;
            let is_unknowable = |state: &SqlState| {
                let is_missing = [SqlState::UNDEFINED_TABLE, SqlState::UNDEFINED_FUNCTION, SqlState::UNDEFINED_OBJECT]
                    .contains(state);
                is_missing && execution.probe.as_ref().is_some_and(|probe| probe.skipped_definition)
            };
            match outcome {
                Ok(Some((_, columns))) => return Ok(Some(columns)),
                Err(error) if !guessing && !is_unknowable(error.state()) => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }
}

/// Whether a probe takes a statement: one that returns rows, or makes or drops a temporary table that they may come from.
pub fn is_probed(execution: &mut Execution, statement: &Statement) -> bool {
    match statement {
        Statement::Query(_)
        | Statement::Show(_)
        | Statement::Write(Write::ExecuteAt(_))
        | Statement::Ddl(Ddl::DropRelation(Kind::Table, _)) => true,
        Statement::Write(Write::Dml(dml)) => dml.returns_rows(),
        Statement::Ddl(Ddl::CreateTable(table)) if table.temporary => true,
        _ => {
            if let Some(probe) = &mut execution.probe {
                probe.skipped_definition = true;
            }
            false
        }
    }
}
