//! Refusing, when a procedure is created, what it could never run.

use super::{Interpreter, system};
use crate::error::{Result, SqlState};
use crate::sql::script::{Call, Op};
use crate::sql::{Procedure, QualifiedName, Statement};
use crate::{bail, query};

impl Interpreter<'_> {
    /// Refuses a procedure that could never run.
    pub fn validate(&self, procedure: &Procedure) -> Result<()> {
        procedure.body.steps.iter().try_for_each(|step| {
            let verdict = query::validate(&step.op).and_then(|()| self.validate_step(&step.op, procedure));
            verdict.map_err(|error| error.about(format_args!("line {}", step.line)))
        })
    }

    fn validate_step(&self, step: &Op, within: &Procedure) -> Result<()> {
        match step {
            Op::Run(Statement::Setting(setting)) => self.changed_settings(self.settings(), setting).map(drop),
            Op::Call(Call { procedure: Some(parts), .. }) if system::find(parts).is_none() => {
                let Ok(name) = QualifiedName::from_parts(parts.clone()) else {
                    let name = parts.iter().map(|part| part.text.as_str()).collect::<Vec<_>>().join(".");
                    bail!(
                        FEATURE_NOT_SUPPORTED,
                        "procedure {name} is in another database: use EXEC ('...') AT a linked server"
                    );
                };
                let is_system = name.schema.as_ref().is_some_and(|schema| schema.matches("sys"))
                    || parts.len() == 3 && parts[0].matches("master");
                match self.procedure(parts) {
                    Err(missing) if *missing.state() == SqlState::UNDEFINED_FUNCTION && is_system => {
                        return Err(missing);
                    }
                    // As in SQL Server, it may be created later.
                    Err(missing) if *missing.state() == SqlState::UNDEFINED_FUNCTION && name != within.name => {
                        self.notice(format!("{missing}, and must by the time that \"{}\" runs", within.name));
                    }
                    _ => {}
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
