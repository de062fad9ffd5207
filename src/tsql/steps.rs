//! What each step of a script does.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::scalar::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};

use super::errors::{INFORMATION, OWN, Raised, Reach};
use super::probe::is_probed;
use super::{Execution, Interpreter, ResultSet, stand_in};
use crate::command::settings::Values;
use crate::command::{Outcome, read, short};
use crate::error::Result;
use crate::functions::{Typed, fill_in};
use crate::query::Subject;
use crate::sql::script::Op;
use crate::sql::{CapturedRows, Write};
use crate::sql::{Expressions, Query, Setting, Statement};
use crate::sql::{Name, QualifiedName};
use crate::types::Facets;
use crate::types::{Column, Declared};
use crate::types::{SqlType, Value};
use crate::{bail, error, work};

/// The most that one variable may hold.
const MAX_VALUE_BYTES: usize = 64 << 20;

/// A value as a variable holds it.
pub type Held = (Value, Facets);

pub type Stepped = Result<Option<ResultSet>, Box<Raised>>;

impl Interpreter<'_> {
    pub(super) async fn step(&mut self, execution: &mut Execution) -> Stepped {
        let (script, at) = execution.top().map(|frame| (frame.script.clone(), frame.current))?;
        if at == 0 {
            self.declare_variables(execution)?;
        }
        let Some(step) = script.steps.get(at) else { return Ok(self.leave(execution, None).await.map(|()| None)?) };
        // Where only columns are wanted, nothing loops, waits or speaks.
        let is_dry = self.settings().fmtonly;
        // A jump does nothing else, so it needs no step of its own. A SET may yet turn FMTONLY on.
        if let Some(Op::Jump(target)) = script.steps.get(at + 1).map(|next| &next.op)
            && !(is_dry || matches!(step.op, Op::Run(Statement::Setting(_))))
        {
            execution.top()?.next = *target;
        }
        match &step.op {
            Op::Run(statement) => return Ok(self.run_statement(execution, statement).await?),
            Op::Call(call) => return Ok(Box::pin(self.call(execution, call)).await?),
            Op::Assign(assignments) => {
                self.assign_all(execution, assignments).await?;
                self.counters().set_rows(1);
            }
            Op::Select { variables, query, for_each_row } => {
                Box::pin(self.select_into(execution, variables, query, for_each_row)).await?
            }
            Op::Cursor(name, op) => return Ok(Box::pin(self.cursor_step(execution, name, op)).await?),
            Op::Capture if execution.frames.iter().any(|frame| frame.captured.is_some()) => {
                return Err(error!(FEATURE_NOT_SUPPORTED, "INSERT ... EXEC cannot be nested").into());
            }
            Op::Capture => execution.top()?.captured = Some(Vec::new()),
            Op::InsertCaptured { table, names } => Box::pin(self.insert_captured(execution, table, names)).await?,
            Op::Branch { condition, otherwise, .. } => {
                let is_guess = execution.probe.as_ref().is_some_and(|probe| probe.doubts(condition));
                let truth =
                    self.evaluate_as(execution, condition, &[SqlType::Bool.into()]).await?.filter(|_| !is_guess);
                if !truth.map_or_else(|| script.may_return_rows(at..*otherwise), |row| row[0].0.scalar == true.into()) {
                    execution.top()?.next = *otherwise;
                }
                self.counters().set_rows(0);
            }
            Op::Jump(target) if is_dry && *target <= at => {}
            Op::Jump(target) => execution.top()?.next = *target,
            Op::Return(code) => {
                let code = self.evaluate(execution, &code.clone().unwrap_or_default(), &[SqlType::Int4]).await?;
                self.leave(execution, code.and_then(|mut row| row.pop())).await?;
            }
            Op::Throw(_) if is_dry => _ = self.unwind(execution, 0),
            Op::Print(_) | Op::Wait(_) | Op::Raise(_) if is_dry => {}
            Op::Print(text) => {
                let text = self.texts(execution, text, &[SqlType::Text]).await?.pop().flatten();
                self.notice(text.unwrap_or_default());
                self.counters().set_rows(0);
            }
            Op::Wait(delay) => {
                let delay = self.evaluate(execution, delay, &[SqlType::Time]).await?.and_then(|mut row| row.pop());
                if let Some(ScalarValue::Time64Microsecond(Some(micros))) = delay.map(|delay| delay.scalar) {
                    tokio::time::sleep(Duration::from_micros(micros.unsigned_abs())).await;
                }
            }
            Op::Throw(None) => {
                let caught =
                    execution.caught().ok_or_else(|| error!(SYNTAX_ERROR, "THROW has nothing to throw again"))?;
                return Err(Box::new(Raised { reach: Reach::Batch, ..Raised::clone(&caught) }));
            }
            Op::Throw(Some(arguments)) => {
                let texts = self.texts(execution, arguments, &[SqlType::Int4, SqlType::Text, SqlType::Int4]).await?;
                let message = texts[1].as_deref().unwrap_or_default();
                return Err(Raised::thrown(
                    number(&texts[0]).unwrap_or(OWN),
                    message,
                    None,
                    number(&texts[2]).unwrap_or(1),
                    Reach::Batch,
                ));
            }
            Op::Raise(arguments) => {
                let texts = self.texts(execution, arguments, &[SqlType::Text, SqlType::Int4, SqlType::Int4]).await?;
                let message = fill_in(texts[0].as_deref().unwrap_or_default(), texts[3..].iter().cloned())?;
                match number(&texts[1]).unwrap_or(0) {
                    0..=INFORMATION => self.notice(message),
                    severity => {
                        return Err(Raised::thrown(
                            OWN,
                            &message,
                            (severity > 0).then_some(severity),
                            number(&texts[2]).unwrap_or(1),
                            Reach::Nothing,
                        ));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Gives a frame that starts the variables which its script declares.
    pub(super) fn declare_variables(&mut self, execution: &mut Execution) -> Result<()> {
        let script = execution.top()?.script.clone();
        if script
            .variables
            .first()
            .is_none_or(|(name, _)| execution.frames.last().is_some_and(|frame| frame.types.contains_key(name)))
        {
            return Ok(());
        }
        let caller = self.host.context().shared_caller(self.host.txn())?;
        for (name, ty) in &script.variables {
            execution.top()?.declare(name, caller.resolve_type(ty)?.0);
        }
        self.act_for(execution)
    }

    async fn assign_all(&mut self, execution: &mut Execution, assignments: &[(String, Expressions)]) -> Result<()> {
        for (variable, value) in assignments {
            let ty = execution.top()?.types.get(variable).cloned().unwrap_or(SqlType::Unknown.into());
            let value =
                self.evaluate_as(execution, value, std::slice::from_ref(&ty)).await?.and_then(|mut row| row.pop());
            self.assign(execution, variable, value.unwrap_or_else(|| (stand_in(&ty.ty), ty.facets))).await?;
        }
        Ok(())
    }

    /// Takes a result away if an `INSERT ... EXEC` is waiting for it.
    pub(super) async fn capture(&mut self, execution: &mut Execution, result: &mut Option<ResultSet>) -> Result<()> {
        if let Some(captured) = execution.frames.iter_mut().find_map(|frame| frame.captured.as_mut())
            && let Some((batches, columns)) = result.take()
        {
            captured.push((columns, read::collect(&self.host.context(), batches, "INSERT ... EXEC").await?));
        }
        Ok(())
    }

    async fn insert_captured(
        &mut self,
        execution: &mut Execution,
        table: &QualifiedName,
        names: &[Name],
    ) -> Result<()> {
        let results = execution.top()?.captured.take().filter(|_| !self.settings().fmtonly).unwrap_or_default();
        let (start, mut count) = (self.host.txn_mut().savepoint(), 0);
        for (columns, batches) in results {
            count += batches.iter().map(RecordBatch::num_rows).sum::<usize>();
            let rows = CapturedRows { table: table.clone(), names: names.into(), columns, batches };
            if let Err(error) = self.host.run_step(Statement::Write(Write::Rows(Arc::new(rows))), &[]).await {
                self.host.txn_mut().restore(start);
                return Err(error);
            }
        }
        self.counters().set_rows(count);
        Ok(())
    }

    pub(super) async fn run_statement(
        &mut self,
        execution: &mut Execution,
        statement: &Statement,
    ) -> Result<Option<ResultSet>> {
        if matches!(statement, Statement::Setting(_) | Statement::Transaction(_)) {
            self.counters().set_rows(0);
        }
        if let (Some(values), Statement::Setting(setting)) = (&execution.top()?.settings, statement) {
            let changed = self.changed_settings(values, setting)?;
            // A probe stays one, whatever the procedure says.
            if execution.probe.is_none() || changed.fmtonly {
                execution.top()?.settings = Some(Arc::new(changed));
            }
            return Ok(None);
        }
        if execution.probe.is_some() && !is_probed(execution, statement) {
            return Ok(None);
        }
        if let Statement::Query(query) = statement
            && self.settings().fmtonly
        {
            let types: Vec<_> = execution.parameters().iter().map(|value| value.ty.clone()).collect();
            let cx = self.host.context();
            let shape = cx.instance.engine.describe(query, &cx.caller(self.host.txn())?, &types).await?;
            return Ok(Some((stream::empty().boxed(), shape.columns.into())));
        }
        match self.host.run_step(statement.clone(), execution.parameters()).await? {
            Outcome::Rows(mut batches, columns, _) => {
                // An error before the first row can be caught. A later one ends the script, or the result would be short.
                let first = batches.try_next().await?;
                let counters = self.counters().clone();
                counters.set_rows(0);
                let count = move |batch: &RecordBatch| _ = counters.rows.fetch_add(batch.num_rows(), Ordering::Relaxed);
                Ok(Some((stream::iter(first.map(Ok)).chain(batches).inspect_ok(count).boxed(), columns)))
            }
            Outcome::Done(completion) => {
                if execution.frames.len() == 1 && execution.top()?.script.steps.len() == 1 {
                    execution.completion = Some(completion);
                }
                Ok(None)
            }
            Outcome::CopyIn(_) | Outcome::CopyOut(..) => {
                bail!(FEATURE_NOT_SUPPORTED, "COPY is not supported in a T-SQL script")
            }
        }
    }

    /// A frame's own settings after a statement that changes them.
    pub(super) fn changed_settings(&self, values: &Values, setting: &Setting) -> Result<Values> {
        let initial = self.host.initial_settings();
        let mut changed = if let Setting::ResetAll = setting { initial } else { values }.clone();
        for (name, value) in initial.assignments(setting, true) {
            changed.set(&name, &value)?;
        }
        Ok(changed)
    }

    /// `None` where only columns are wanted, and these values would need something to be run or cannot be had.
    pub(super) async fn evaluate(
        &mut self,
        execution: &Execution,
        values: &Expressions,
        types: &[SqlType],
    ) -> Result<Option<Vec<Value>>> {
        let types: Vec<Declared> = types.iter().cloned().map(Declared::from).collect();
        Ok(self
            .evaluate_as(execution, values, &types)
            .await?
            .map(|row| row.into_iter().map(|(value, _)| value).collect()))
    }

    /// As [`Self::evaluate`], with facets.
    pub(super) async fn evaluate_as(
        &mut self,
        execution: &Execution,
        values: &Expressions,
        types: &[Declared],
    ) -> Result<Option<Vec<Held>>> {
        let cx = self.host.context();
        let subject = Subject::Values(values, types);
        if let Some((plan, row)) = short::read(self.host.txn_mut(), &cx, subject, execution.parameters()).await? {
            let held = |(column, values): (&Column, &ArrayRef)| {
                Ok((Value { ty: column.ty.clone(), scalar: ScalarValue::try_from_array(values, 0)? }, column.facets))
            };
            return plan.columns.iter().zip(row.columns()).map(held).collect::<Result<_>>().map(Some);
        }
        match Box::pin(read::locked_plan(self.host.txn_mut(), &cx, subject, execution.parameters(), None)).await {
            plan if cx.settings.fmtonly && !plan.as_ref().is_ok_and(|plan| plan.is_constant()) => Ok(None),
            plan => {
                let plan = plan?;
                let facets = plan.columns.iter().map(|column| column.facets);
                Ok(Some(cx.instance.engine.row(&plan).await?.into_iter().zip(facets).collect()))
            }
        }
    }

    async fn texts(
        &mut self,
        execution: &Execution,
        values: &Expressions,
        types: &[SqlType],
    ) -> Result<Vec<Option<String>>> {
        let row = self.evaluate(execution, values, types).await?.unwrap_or_default();
        Ok(row.iter().map(|value| value.to_text(self.settings().zone)).collect())
    }

    /// A value as one of another type, by T-SQL's rules.
    pub(super) async fn convert(&self, (value, facets): Held, ty: &Declared) -> Result<Value> {
        if value.ty == ty.ty && facets.subtype == ty.facets.subtype {
            return Ok(value);
        }
        let cx = self.host.context();
        let engine = &cx.instance.engine;
        let plan = engine
            .plan(Subject::Conversion(&Typed::from(value).with(facets), ty), &cx.caller(self.host.txn())?, &[])
            .await?;
        engine.row(&plan).await?.pop().ok_or_else(|| error!(INTERNAL_ERROR, "a conversion gave no value"))
    }

    /// Sets a variable of the innermost frame.
    pub(super) async fn assign(&mut self, execution: &mut Execution, variable: &str, value: Held) -> Result<()> {
        let ty = execution.top()?.types.get(variable).cloned();
        let ty = ty.ok_or_else(|| error!(UNDEFINED_OBJECT, "variable {variable} cannot be set"))?;
        let value = self.convert(value, &ty).await.map_err(|error| error.about(variable))?;
        if value.scalar.size() > MAX_VALUE_BYTES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "variable {variable} would hold more than {} MB", MAX_VALUE_BYTES >> 20);
        }
        work::check_held()?;
        // The host lets go of the variables first, so that they need not be copied.
        if let Some(routine) = &mut self.host.scripts_mut().routine {
            routine.script.variables = Arc::default();
        }
        execution.top()?.set(variable, value);
        self.act_for(execution)
    }

    /// The last row counts, and without any the variables stay as they are.
    async fn select_into(
        &mut self,
        execution: &mut Execution,
        variables: &[String],
        query: &Query,
        for_each_row: &[(String, Expressions)],
    ) -> Result<()> {
        if self.settings().fmtonly {
            execution.top()?.make_up(variables.iter().chain(for_each_row.iter().map(|(name, _)| name)));
            return Ok(());
        }
        let cx = self.host.context();
        let (mut batches, columns) = read::query(self.host.txn_mut(), &cx, query, execution.parameters(), None).await?;
        drop(cx);
        let (mut count, mut last) = (0, None);
        if !for_each_row.is_empty() {
            for (name, column) in variables.iter().zip(&*columns) {
                execution.top()?.declare(name, column.declaration());
            }
        }
        while let Some(batch) = batches.try_next().await? {
            count += batch.num_rows();
            for row in (0..batch.num_rows()).filter(|_| !for_each_row.is_empty()) {
                work::check()?;
                self.assign_row(execution, variables, &columns, &batch, row).await?;
                self.assign_all(execution, for_each_row).await?;
            }
            last = Some(batch).filter(|batch| batch.num_rows() > 0).or(last);
        }
        if let Some(batch) = last {
            self.assign_row(execution, variables, &columns, &batch, batch.num_rows() - 1).await?;
        }
        self.counters().set_rows(count);
        Ok(())
    }

    pub(super) async fn assign_row(
        &mut self,
        execution: &mut Execution,
        variables: &[String],
        columns: &[Column],
        rows: &RecordBatch,
        row: usize,
    ) -> Result<()> {
        for ((variable, column), values) in variables.iter().zip(columns).zip(rows.columns()) {
            let value = Value { ty: column.ty.clone(), scalar: ScalarValue::try_from_array(values, row)? };
            self.assign(execution, variable, (value, column.facets)).await?;
        }
        Ok(())
    }
}

fn number(text: &Option<String>) -> Option<i32> {
    text.as_ref()?.parse().ok()
}
