//! Entering and leaving a procedure or dynamic SQL: its arguments, its rights and its results.

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::steps::Held;
use super::{Execution, Frame, Interpreter, ResultSet, stand_in, system};
use crate::catalog::Relation;
use crate::command::read;
use crate::error::Result;
use crate::query::Identity;
use crate::sql::Script;
use crate::sql::script::Callee;
use crate::sql::script::{Call, Parameter, RunsAs};
use crate::sql::{self, Kind, Name, Privilege, Procedure, QualifiedName};
use crate::types::Facets;
use crate::types::{SqlType, Value};
use crate::{bail, error, work};
use datafusion::arrow::array::RecordBatch;
use std::cmp::Ordering;

/// As in SQL Server.
const MAX_DEPTH: usize = 32;

/// An argument with its value.
#[derive(Clone)]
pub struct Passed {
    pub name: Option<String>,
    /// `None` for `DEFAULT`.
    pub value: Option<Held>,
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

impl Frame {
    fn of_routine(routine: &Arc<Relation>, body: Arc<Script>, user: &str, dynamic_user: &str) -> Self {
        Self {
            procedure: Some(routine.clone()),
            written_in: Some(routine.clone()),
            dynamic_user: dynamic_user.into(),
            search_path: Some(routine.search_path.as_slice().into()),
            ..Self::new(body, user)
        }
    }
}

impl Interpreter<'_> {
    /// Finds a procedure, and fails unless the user may run it.
    pub fn procedure(&self, name: &[Name]) -> Result<(Arc<Relation>, Arc<Procedure>)> {
        let caller = self.host.context().shared_caller(self.host.txn())?;
        let name = QualifiedName::from_parts(caller.through_synonym(name.to_vec())?)?;
        let definitions = caller.definitions();
        let Some(found) = caller.find(&name)? else {
            let own = definitions.relations.values().filter(|other| !other.has_rows()).map(|other| other.name.as_str());
            return Err(error!(UNDEFINED_FUNCTION, "procedure \"{name}\" does not exist")
                .suggest(&name.name.text, own.chain(system::names())));
        };
        found.expect_kind(Kind::Procedure)?;
        definitions.rights(&caller.user).require_on(Privilege::Execute, found)?;
        let cx = self.host.context();
        let parsed = match cx.cache_entry(self.host.txn(), Identity::of_tree(found)) {
            Some(entry) => cx.instance.engine.plans.procedure(&entry, &found.query)?,
            None => Arc::new(sql::parse_procedure(&found.query)?),
        };
        Ok((found.clone(), parsed))
    }

    /// The name of the procedure that is called, or `None` for a text.
    fn callee(&self, execution: &mut Execution, callee: &Callee) -> Result<Option<Vec<Name>>> {
        let name = match callee {
            Callee::Text => return Ok(None),
            Callee::Named(name) => name.clone(),
            Callee::Variable(variable) => {
                let text =
                    execution.top()?.variables.get(variable).and_then(|(value, _)| value.to_text(self.settings().zone));
                sql::parse_dotted_name(&text.unwrap_or_default())
                    .map_err(|_| error!(UNDEFINED_FUNCTION, "{variable} holds no procedure's name"))?
            }
        };
        self.host.context().shared_caller(self.host.txn())?.through_synonym(name).map(Some)
    }

    /// Runs a function's body, and returns the rows of its one result. `depth` is the level of its caller.
    pub async fn function(
        &mut self,
        function: &Arc<Relation>,
        definition: &Procedure,
        arguments: Vec<Value>,
        depth: usize,
    ) -> Result<Vec<RecordBatch>> {
        let mut execution = Execution::of(Frame::new(Arc::default(), &function.owner), Vec::new(), depth);
        let facets = definition.parameters.iter().map(|parameter| parameter.ty.facets);
        let passed =
            arguments.into_iter().zip(facets).map(|value| Passed { name: None, value: Some(value), output: None });
        let frame = Frame::of_routine(function, definition.body.clone(), &function.owner, &function.owner);
        let frame = self.with_arguments(&execution, frame, &definition.parameters, passed.collect()).await?;
        execution.frames = vec![frame];
        execution.depth += 1;
        let Some((batches, _)) = self.resume(&mut execution).await? else { return Ok(Vec::new()) };
        read::collect(&self.host.context(), batches, "a function").await
    }

    pub(super) async fn call(&mut self, execution: &mut Execution, call: &Call) -> Result<Option<ResultSet>> {
        let name = self.callee(execution, &call.callee)?;
        if let Some(path) = name.clone().filter(|path| path.len() == 4) {
            let statement = sql::remote_call(path, &call.arguments, call.values.clone(), call.status.is_some())?;
            return self.run_statement(execution, &statement).await;
        }
        let values = self.evaluate_as(execution, &call.values, &[]).await?;
        let passed = call.arguments.iter().enumerate().map(|(position, argument)| Passed {
            name: argument.name.clone(),
            value: (!argument.is_default).then(|| {
                values.as_ref().map_or_else(|| (stand_in(&SqlType::Unknown), Facets::NONE), |row| row[position].clone())
            }),
            output: argument.output.clone(),
        });
        let passed: Vec<Passed> = passed.collect();
        if let Some(status) =
            call.status.as_ref().filter(|_| name.as_ref().is_none_or(|name| system::find(name).is_some()))
        {
            self.assign(execution, status, (Value::int(0), Facets::NONE)).await?;
        }
        let Some(name) = &name else { return self.execute_sql(execution, passed).await };
        if let Some(procedure) = system::find(name) {
            return self.system_call(execution, procedure, passed).await;
        }
        let before = work::held();
        let (relation, procedure) = self.procedure(name)?;
        let Procedure { parameters, body, runs_as, .. } = &*procedure;
        relation.check_reviewed()?;
        let parsed = work::held().saturating_sub(before);
        let outer = execution.top()?;
        let (user, dynamic_user) = match runs_as {
            RunsAs::Chained => (&relation.owner, &outer.dynamic_user),
            RunsAs::Owner => (&relation.owner, &relation.owner),
            RunsAs::Caller => (&outer.dynamic_user, &outer.dynamic_user),
        };
        let frame =
            Frame { status: call.status.clone(), ..Frame::of_routine(&relation, body.clone(), user, dynamic_user) };
        let mut frame = self.with_arguments(execution, frame, parameters, passed).await?;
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
        let made_up = |parameter: &Parameter| Passed {
            name: None,
            value: Some((stand_in(&parameter.ty.ty), parameter.ty.facets)),
            output: None,
        };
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
        let mut settings = self.settings().clone();
        // A routine is in the database that it was created in, whichever its caller uses.
        if let Some(routine) =
            frame.procedure.as_ref().filter(|routine| routine.database.as_deref() != settings.database.as_deref())
        {
            Arc::make_mut(&mut settings).set("linkwire.database", routine.database.as_deref().unwrap_or_default())?;
        }
        let mut caller = self.host.context().shared_caller(self.host.txn())?;
        caller.database = settings.database.as_deref().map(String::from);
        caller.search_path = frame.search_path.as_deref().map_or(caller.search_path, Vec::from);
        for (Parameter { name, ty, default, .. }, value) in parameters.iter().zip(values) {
            let ty = caller.resolve_type(ty)?.0;
            let value = match (value, default) {
                (Some(value), _) => Some(value),
                (None, Some(default)) => self.evaluate_as(execution, default, &[]).await?.and_then(|mut row| row.pop()),
                (None, None) => bail!(UNDEFINED_PARAMETER, "{callee} needs a value for {name}"),
            };
            let value = match self.convert(value.unwrap_or_else(|| (stand_in(&ty.ty), ty.facets)), &ty).await {
                Err(_) if self.settings().fmtonly => stand_in(&ty.ty),
                converted => converted.map_err(|error| error.about(name))?,
            };
            frame.declare(name, ty);
            frame.set(name, value);
        }
        Ok(Frame { settings: Some(settings), transactions: self.host.transaction_depth(), ..frame })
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
        frame.outer_identity = self.counters().scope_identity.lock().take();
        execution.frames.push(frame);
        Ok(None)
    }

    /// Ends the innermost frame.
    pub(super) async fn leave(&mut self, execution: &mut Execution, code: Option<Value>) -> Result<()> {
        let Some(frame) =
            self.unwind(execution, execution.frames.len().saturating_sub(1)).filter(|_| !execution.frames.is_empty())
        else {
            return Ok(());
        };
        self.act_for(execution)?;
        let outputs = frame
            .outputs
            .iter()
            .filter_map(|(parameter, variable)| Some((variable, frame.variables.get(parameter)?.clone())));
        let code = (code.unwrap_or(Value::int(frame.failure_code.into())), Facets::NONE);
        for (variable, value) in outputs.chain(frame.status.as_ref().zip(Some(code))).collect::<Vec<_>>() {
            self.assign(execution, variable, value).await?;
        }
        let name = frame.name().unwrap_or("dynamic SQL");
        match self.host.transaction_depth().cmp(&frame.transactions) {
            Ordering::Greater => {
                bail!(INVALID_TRANSACTION_STATE, "{name} ended with a transaction that it had begun still open")
            }
            Ordering::Less => bail!(INVALID_TRANSACTION_STATE, "{name} ended a transaction that its caller had begun"),
            Ordering::Equal => {}
        }
        Ok(())
    }
}
