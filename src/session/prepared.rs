//! Prepared statements, whether the protocol's Parse or SQL's `PREPARE` made them.

use std::sync::Arc;

use super::{Bound, Session};
use crate::command::{Columns, dml};
use crate::error::Result;
use crate::query::{BYTES_PER_CHARACTER, Prepared, Shape, Subject};
use crate::sql::script::{Op, Step};
use crate::sql::{self, Expressions, Statement, Write};
use crate::tsql::{Interpreter, stand_in};
use crate::types::Declared;
use crate::types::{SqlType, Value};
use crate::work::{self, Meter};
use crate::{bail, error};

impl Session {
    /// Keeps a statement under a name. The empty name may be used again and again.
    pub async fn prepare(&mut self, name: &str, text: &str, declared: Vec<SqlType>) -> Result<()> {
        self.make_room(name)?;
        let before = work::held();
        let entry = self.cache_entry(text);
        let known = entry.as_ref().and_then(|entry| entry.prepared.lock().clone());
        let known = known.filter(|(types, _)| types.as_ref() == Some(&declared)).map(|(_, prepared)| prepared);
        let was_known = known.is_some();
        let prepared = match known {
            Some(prepared) => self.enter_query().map(|()| prepared)?,
            None => {
                let (prepared, lasts) = Box::pin(self.describe(text, declared.clone())).await?;
                if let Some(entry) = entry.filter(|_| lasts && self.txn.temporary_tables().next().is_none()) {
                    self.instance.engine.plans.keep_prepared(&entry, Some(declared), prepared.clone());
                }
                prepared
            }
        };
        let mut meter = None;
        if !name.is_empty() {
            // Its size is measured only if it was parsed here, and not found in the plan cache.
            let bytes = if was_known { text.len() * BYTES_PER_CHARACTER } else { work::held().saturating_sub(before) };
            work::count(-bytes.cast_signed());
            meter = Meter::holding(bytes + name.len());
            work::check_held()?;
        }
        self.named.lock().prepared.insert(name.into(), (prepared, meter));
        Ok(())
    }

    /// Also says whether the result holds for as long as the definitions do.
    async fn describe(&mut self, text: &str, declared: Vec<SqlType>) -> Result<(Arc<Prepared>, bool)> {
        self.lane.offload().await;
        let mut statements = sql::parse(text, self.settings().mode)?;
        if statements.len() > 1 {
            bail!(SYNTAX_ERROR, "cannot insert multiple commands into a prepared statement");
        }
        let text = Statement::shown(&statements, text).map(Arc::from);
        let (mut prepared, mut lasts) =
            (Prepared { statement: statements.pop(), text, parameters: declared, columns: None }, false);
        if let Some(statement) = &prepared.statement {
            self.enter(Some(statement))?;
            let inferred;
            (inferred, prepared.columns, lasts) = self.shape(statement, &prepared.parameters).await?;
            // A client may declare parameters that the statement does not use.
            let unused = prepared.parameters.split_off(inferred.len().min(prepared.parameters.len()));
            prepared.parameters = [inferred, unused].concat();
        }
        Ok((Arc::new(prepared), lasts))
    }

    fn make_room(&mut self, name: &str) -> Result<()> {
        let (mut named, most) = (self.named.lock(), self.instance.limits.prepared_statements);
        if name.is_empty() {
            named.prepared.remove(name);
        } else if named.prepared.contains_key(name) {
            bail!(DUPLICATE_PSTATEMENT, "prepared statement \"{name}\" already exists");
        } else if named.prepared.len() - usize::from(named.prepared.contains_key("")) >= most {
            return Err(error!(
                CONFIGURATION_LIMIT_EXCEEDED,
                "a connection can have at most {most} prepared statements"
            )
            .hint("DEALLOCATE some, or raise limits.prepared_statements in the config."));
        }
        Ok(())
    }

    /// A statement's parameters and result columns, and whether it is a query or a write that no source has a part in.
    async fn shape(
        &mut self,
        statement: &Statement,
        declared: &[SqlType],
    ) -> Result<(Vec<SqlType>, Option<Columns>, bool)> {
        let call = self.as_call(statement);
        let cx = self.context();
        let engine = &cx.instance.engine;
        let (parameters, columns) = match call.as_ref().unwrap_or(statement) {
            Statement::Batch { script, .. }
                if let [Step { op: Op::Run(only @ (Statement::Query(_) | Statement::Write(Write::Dml(_)))), .. }] =
                    &script.steps[..]
                    && script.variables.is_empty() =>
            {
                let (parameters, columns, _) = Box::pin(self.shape(only, declared)).await?;
                (parameters, columns)
            }
            Statement::Batch { script, parameters } => {
                let mut interpreter = Interpreter::new(self);
                let types = interpreter.parameter_types(script, *parameters, declared)?;
                let stand_ins: Vec<_> = types.iter().map(stand_in).collect();
                (types, interpreter.first_result(script, &stand_ins).await?)
            }
            Statement::Write(Write::Dml(dml)) => return dml::describe(&self.txn, &cx, dml, declared).await,
            Statement::Write(Write::ExecuteAt(call)) => {
                let subject = Subject::Values(&call.values, &[SqlType::Text.into()]);
                let types = engine.describe(subject, &cx.caller(&self.txn)?, declared).await?.parameters;
                let stand_ins: Vec<_> = types.iter().map(stand_in).collect();
                // A text that is itself a parameter is described at Bind.
                let columns = dml::remote::columns_at(&self.txn, &cx, call, &stand_ins).await;
                (types, if stand_ins.is_empty() { columns? } else { columns.unwrap_or_default() })
            }
            Statement::Execute { name, arguments } => {
                let target = self.target(name, arguments)?;
                let types: Vec<Declared> = target.parameters.iter().cloned().map(Declared::from).collect();
                let subject = Subject::Values(arguments, &types);
                (engine.describe(subject, &cx.caller(&self.txn)?, declared).await?.parameters, target.columns.clone())
            }
            other if let Some(query) = other.query() => {
                let Shape { parameters, columns, local } =
                    engine.describe(query, &cx.caller(&self.txn)?, declared).await?;
                return Ok((
                    parameters,
                    self.columns_of(other, Some(&columns))?,
                    local && matches!(other, Statement::Query(_)),
                ));
            }
            other => (Vec::new(), self.columns_of(other, None)?),
        };
        Ok((parameters, columns, false))
    }

    pub fn prepared(&self, name: &str) -> Result<Arc<Prepared>> {
        let missing = || error!(INVALID_SQL_STATEMENT_NAME, "prepared statement \"{name}\" does not exist");
        self.named.lock().prepared.get(name).map(|(prepared, _)| prepared.clone()).ok_or_else(missing)
    }

    pub fn close(&mut self, name: &str) {
        self.named.lock().prepared.remove(name);
    }

    /// Binds the statement that `EXECUTE` names to its arguments.
    pub(super) async fn bind_execute(
        &mut self,
        name: &str,
        arguments: &Expressions,
        values: &[Value],
    ) -> Result<Bound> {
        let (target, engine) = (self.target(name, arguments)?, self.instance.engine.clone());
        // A cast to a bare `numeric` would print 1.50 as 1.5.
        let loosened = |ty: &SqlType| if *ty == SqlType::NUMERIC { SqlType::Unknown } else { ty.clone() };
        let types: Vec<_> = target.parameters.iter().map(loosened).map(Declared::from).collect();
        let plan = engine.plan(Subject::Values(arguments, &types), &self.context().caller(&self.txn)?, values).await?;
        if plan.reads != Default::default() {
            bail!(FEATURE_NOT_SUPPORTED, "cannot use subquery in EXECUTE parameter");
        }
        let mut values = engine.row(&plan).await?;
        for (value, ty) in values.iter_mut().zip(&target.parameters).filter(|(_, ty)| **ty == SqlType::NUMERIC) {
            let zone = self.settings().zone;
            *value =
                value.to_text(zone).map_or(Ok(Value::null(ty.clone())), |text| Value::from_text(ty, &text, zone))?;
        }
        match target.statement.clone() {
            None | Some(Statement::Execute { .. }) => bail!(WRONG_OBJECT_TYPE, "\"{name}\" cannot be run by EXECUTE"),
            Some(statement) => Box::pin(self.bind(statement, &values)).await,
        }
    }

    /// T-SQL's reading of `EXECUTE name`, if the name is a procedure's and no prepared statement's.
    pub(super) fn as_call(&mut self, statement: &Statement) -> Option<Statement> {
        match statement {
            Statement::Execute { name, arguments } if arguments.trees.is_empty() && self.prepared(name).is_err() => {
                let name = sql::Name { text: name.clone(), quoting: sql::Quoting::Brackets };
                Interpreter::new(self)
                    .procedure(std::slice::from_ref(&name))
                    .is_ok()
                    .then(|| Statement::call(vec![name], Expressions::default()))
            }
            _ => None,
        }
    }

    fn target(&self, name: &str, arguments: &Expressions) -> Result<Arc<Prepared>> {
        let target = self.prepared(name)?;
        let (expected, given) = (target.parameters.len(), arguments.trees.len());
        if expected != given {
            return Err(error!(SYNTAX_ERROR, "wrong number of parameters for prepared statement \"{name}\"")
                .detail(format!("Expected {expected} parameters but got {given}.")));
        }
        Ok(target)
    }
}
