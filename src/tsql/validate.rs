//! Finding what a script could never run, without running it.

use super::{Interpreter, system};
use crate::command::settings::Values;
use crate::error;
use crate::error::{Error, Result, SqlState};
use crate::query;
use crate::sql::script::{Call, Callee, Op};
use crate::sql::{Ddl, Procedure, QualifiedName, Script, Statement};
use crate::types::Dialect;

/// Each step that is refused whatever the database holds, with its line. The bodies of the routines that it defines count too.
pub fn refusals(script: &Script) -> Vec<(u64, Error)> {
    let mut found = Vec::new();
    for step in &script.steps {
        found.extend(check(&step.op, script.dialect).err().map(|error| (step.line, error)));
        if let Op::Run(Statement::Ddl(Ddl::CreateProcedure { procedure, .. })) = &step.op {
            found.extend(refusals(&procedure.body));
        }
    }
    found
}

fn check(step: &Op, dialect: Dialect) -> Result<()> {
    query::validate(step, dialect)?;
    match step {
        Op::Run(Statement::Setting(setting)) => {
            let mut values = Values::new("", false);
            values.assignments(setting, true).iter().try_for_each(|(name, value)| values.set(name, value))
        }
        Op::Call(Call { callee: Callee::Named(parts), .. }) if system::find(parts).is_none() => {
            let name = QualifiedName::from_parts(parts.clone())?;
            let is_system = name.schema.as_ref().is_some_and(|schema| schema.matches("sys"))
                || parts.len() == 3 && (parts[0].matches("master") || parts[0].matches("msdb"))
                || name.name.text.to_lowercase().starts_with("xp_");
            let missing = error!(UNDEFINED_FUNCTION, "procedure \"{name}\" does not exist");
            if is_system { Err(missing.suggest(&name.name.text, system::names())) } else { Ok(()) }
        }
        _ => Ok(()),
    }
}

impl Interpreter<'_> {
    /// Refuses a procedure or a function that could never run.
    pub fn validate(&self, routine: &Procedure) -> Result<()> {
        if let Some((line, error)) = refusals(&routine.body).into_iter().next() {
            return Err(error.about(format_args!("line {line}")));
        }
        for step in &routine.body.steps {
            // As in SQL Server, it may be created later.
            if let Op::Call(Call { callee: Callee::Named(parts), .. }) = &step.op
                && system::find(parts).is_none()
                && let Err(missing) = self.procedure(parts)
                && *missing.state() == SqlState::UNDEFINED_FUNCTION
                && QualifiedName::from_parts(parts.clone())? != routine.name
            {
                self.notice(format!("{missing}, and must by the time that \"{}\" runs", routine.name));
            }
        }
        Ok(())
    }
}
