//! Entering and leaving a procedure or dynamic SQL: its arguments, its rights and its results.

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::{Execution, Frame, Interpreter, ResultSet, stand_in, system};
use crate::catalog::Relation;
use crate::error::Result;
use crate::sql::script::{Call, Parameter, RunsAs};
use crate::sql::{self, Kind, Name, Privilege, Procedure, QualifiedName};
use crate::types::{SqlType, Value};
use crate::{bail, error, work};

/// As in SQL Server.
const MAX_DEPTH: usize = 32;

/// An argument with its value.
#[derive(Clone)]
pub struct Passed {
    pub name: Option<String>,
    /// `None` for `DEFAULT`.
    pub value: Option<Value>,
    pub output: Option<String>,
}

/// For each argument, given by position or by this name, the position of its parameter.
pub fn places<'a>(
    callee: &str,
    arguments: impl Iterator<Item = Option<&'a str>>,
    parameters: &[&str],
) -> Result<Vec<usize>> {
    let (mut places, mut by_name) = (Vec::new(), false);
    for name in arguments {
        by_name |= name.is_some();
        let place = match name {
            Some(name) => parameters.iter().position(|known| *known == name).ok_or_else(|| {
                error!(UNDEFINED_PARAMETER, "{callee} has no parameter {name}").suggest(name, parameters)
            })?,
            None if by_name => bail!(SYNTAX_ERROR, "after an argument with a name, all must have one"),
            None if places.len() == parameters.len() => {
                bail!(TOO_MANY_ARGUMENTS, "{callee} takes at most {} arguments", parameters.len())
            }
            None => places.len(),
        };
        if places.contains(&place) {
            bail!(SYNTAX_ERROR, "parameter {} is given more than once", parameters[place]);
        }
        places.push(place);
    }
    Ok(places)
}

impl Interpreter<'_> {
    /// Finds a procedure, and fails unless the user may run it.
    pub fn procedure(&self, name: &[Name]) -> Result<(Arc<Relation>, Procedure)> {
        let name = QualifiedName::from_parts(name.to_vec())?;
        let caller = self.host.context().shared_caller(self.host.txn())?;
        let definitions = caller.definitions();
        let Some(found) = caller.find(&name)? else {
            let own = definitions.relations.values().filter(|other| !other.has_rows()).map(|other| other.name.as_str());
            return Err(error!(UNDEFINED_FUNCTION, "procedure \"{name}\" does not exist")
                .suggest(&name.name.text, own.chain(system::names())));
        };
        found.expect_kind(Kind::Procedure)?;
        definitions.rights(&caller.user).require_on(Privilege::Execute, found)?;
        Ok((found.clone(), sql::parse_procedure(&found.query)?))
    }

    pub(super) async fn call(&mut self, execution: &mut Execution, call: &Call) -> Result<Option<ResultSet>> {
        let values = self.evaluate(execution, &call.values, &[]).await?;
        let passed = call.arguments.iter().enumerate().map(|(position, argument)| Passed {
            name: argument.name.clone(),
            value: (!argument.is_default)
                .then(|| values.as_ref().map_or_else(|| stand_in(&SqlType::Unknown), |row| row[position].clone())),
            output: argument.output.clone(),
        });
        let passed: Vec<Passed> = passed.collect();
        if let Some(status) = &call.status {
            self.assign(execution, status, Value::int(0)).await?;
        }
        let Some(name) = &call.procedure else { return self.execute_sql(execution, passed).await };
        if let Some(procedure) = system::find(name) {
            return self.system_call(execution, procedure, passed).await;
        }
        let before = work::held();
        let (relation, Procedure { parameters, body, runs_as, .. }) = self.procedure(name)?;
        relation.check_reviewed()?;
        let parsed = work::held().saturating_sub(before);
        let outer = execution.top()?;
        let (user, dynamic_user) = match runs_as {
            RunsAs::Chained => (&relation.owner, &outer.dynamic_user),
            RunsAs::Owner => (&relation.owner, &relation.owner),
            RunsAs::Caller => (&outer.dynamic_user, &outer.dynamic_user),
        };
        let frame = Frame {
            procedure: Some(relation.clone()),
            written_in: Some(relation.clone()),
            dynamic_user: dynamic_user.clone(),
            search_path: Some(relation.search_path.clone()),
            status: call.status.clone(),
            ..Frame::new(body, user)
        };
        let mut frame = self.with_arguments(execution, frame, &parameters, passed).await?;
        frame.hold(parsed.cast_signed());
        // The caller's choice to read sources must not be made with the owner's rights.
        let caller = self.host.context().user;
        if let Some(settings) = frame.settings.as_mut().filter(|settings| !settings.use_cache)
            && !self.host.txn().view().definitions.rights(&caller).acts_as(&frame.user)
        {
            Arc::make_mut(settings).set("linkwire.use_cache", "on")?;
        }
        self.descend(execution, frame).await
    }

    /// A frame for some text, which sees none of its caller's variables. Without arguments, it gets stand-ins.
    pub(super) async fn dynamic(
        &mut self,
        execution: &mut Execution,
        text: &str,
        declarations: &str,
        passed: Option<Vec<Passed>>,
    ) -> Result<Frame> {
        let before = work::held();
        let parameters = sql::parse_parameters(declarations)?;
        let script = sql::parse_script(text, parameters.iter().map(|parameter| parameter.name.clone()).collect())?;
        let outer = execution.top()?;
        let mut frame = Frame {
            search_path: outer.search_path.clone(),
            written_in: outer.written_in.clone(),
            ..Frame::new(Arc::new(script), &outer.dynamic_user)
        };
        frame.hold(work::held().saturating_sub(before).cast_signed());
        let made_up = |parameter: &Parameter| Passed { name: None, value: Some(stand_in(&parameter.ty)), output: None };
        let passed = passed.unwrap_or_else(|| parameters.iter().map(made_up).collect());
        self.with_arguments(execution, frame, &parameters, passed).await
    }

    async fn with_arguments(
        &mut self,
        execution: &Execution,
        mut frame: Frame,
        parameters: &[Parameter],
        passed: Vec<Passed>,
    ) -> Result<Frame> {
        if execution.level() >= MAX_DEPTH {
            bail!(STATEMENT_TOO_COMPLEX, "procedures and dynamic SQL are nested more than {MAX_DEPTH} deep");
        }
        let callee = frame.name().map_or("the statement".into(), |name| format!("procedure \"{name}\""));
        let names: Vec<&str> = parameters.iter().map(|parameter| parameter.name.as_str()).collect();
        let mut values = vec![None; parameters.len()];
        for (place, argument) in
            places(&callee, passed.iter().map(|argument| argument.name.as_deref()), &names)?.into_iter().zip(passed)
        {
            if argument.output.is_some() && !parameters[place].output {
                bail!(SYNTAX_ERROR, "parameter {} of {callee} is not declared OUTPUT", names[place]);
            }
            frame.outputs.extend(argument.output.map(|variable| (names[place].to_owned(), variable)));
            values[place] = argument.value;
        }
        for (Parameter { name, ty, default, .. }, value) in parameters.iter().zip(values) {
            let value = match (value, default) {
                (Some(value), _) => value,
                (None, Some(default)) => self
                    .evaluate(execution, default, &[])
                    .await?
                    .into_iter()
                    .flatten()
                    .next()
                    .unwrap_or_else(|| stand_in(ty)),
                (None, None) => bail!(UNDEFINED_PARAMETER, "{callee} needs a value for {name}"),
            };
            let value = match self.convert(value, ty).await {
                Err(_) if self.settings().fmtonly => stand_in(ty),
                converted => converted.map_err(|error| error.about(name))?,
            };
            frame.set(name, value);
            frame.types.insert(name.clone(), ty.clone());
        }
        Ok(Frame { settings: Some(self.settings().clone()), transactions: self.host.transaction_depth(), ..frame })
    }

    /// Makes a frame the innermost. Under `FMTONLY`, it returns the columns of the frame's first result instead.
    pub(super) async fn descend(&mut self, execution: &mut Execution, mut frame: Frame) -> Result<Option<ResultSet>> {
        match &execution.probe {
            None if self.settings().fmtonly => {
                let columns = self.probe(frame, &[], execution.level() + 1).await?;
                return Ok(columns.map(|columns| (stream::empty().boxed(), columns)));
            }
            Some(probe) => probe.prepare(&mut frame),
            None => {}
        }
        execution.frames.push(frame);
        Ok(None)
    }

    /// Ends the innermost frame.
    pub(super) async fn leave(&mut self, execution: &mut Execution, code: Option<Value>) -> Result<()> {
        let Some(frame) = execution.frames.pop().filter(|_| !execution.frames.is_empty()) else { return Ok(()) };
        self.act_for(execution)?;
        if self.host.transaction_depth() > frame.transactions {
            bail!(
                INVALID_TRANSACTION_STATE,
                "{} ended with a transaction that it had begun still open",
                frame.name().unwrap_or("dynamic SQL")
            );
        }
        let outputs = frame
            .outputs
            .iter()
            .filter_map(|(parameter, variable)| Some((variable, frame.variables.get(parameter)?.clone())));
        for (variable, value) in outputs.chain(frame.status.as_ref().zip(code)).collect::<Vec<_>>() {
            self.assign(execution, variable, value).await?;
        }
        Ok(())
    }
}
