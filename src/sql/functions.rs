//! `CREATE FUNCTION`: scalar functions, inline table functions, and those that fill a table variable.

use std::sync::Arc;

use datafusion::sql::sqlparser::tokenizer::Token;

use super::batch::{Compiler, RESULT};
use super::reader::Reader;
use super::script::{Op, Procedure, Returns, Step};
use super::{Ddl, QualifiedName, Statement, Write, parse_query};
use crate::error::Result;
use crate::types::Dialect;
use crate::{bail, error};

impl Reader<'_> {
    /// All that follows `CREATE FUNCTION`.
    pub fn function(&mut self) -> Result<Procedure> {
        let name = self.qualified_name()?;
        self.expect_token(&Token::LParen)?;
        let parameters = self.parameters()?;
        if !self.take_token(&Token::RParen) || !self.take("RETURNS") {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "a function must be written in T-SQL, as in CREATE FUNCTION f (@n int) RETURNS int"
            );
        }
        let mut compiler =
            Compiler::with_variables(parameters.iter().map(|parameter| parameter.name.clone()).collect());
        compiler.script.dialect = Dialect::Tsql;
        let (line, was_in_procedure) = (self.line(), std::mem::replace(&mut self.in_procedure, true));
        let returns = self.as_script(|reader| match reader.take_variable() {
            Some(table) => {
                reader.expect("TABLE")?;
                let columns = reader.table_variable(table.clone(), &mut compiler, line)?;
                reader.function_body(&mut compiler, &format!("SELECT * FROM {table}")).map(|()| Returns::Table(columns))
            }
            None if reader.take("TABLE") => {
                reader.function_options()?;
                reader.expect("RETURN")?;
                let start = reader.mark();
                let query = reader.query()?;
                reader.check_variables(start, |name| compiler.knows(name))?;
                compiler.push(Op::Run(Statement::Query(query.clone())), line);
                Ok(Returns::Query(query))
            }
            None => {
                let ty = reader.declared_type()?;
                compiler.script.variables.push((RESULT.into(), ty.clone()));
                reader.function_body(&mut compiler, &format!("SELECT {RESULT}"))?;
                Ok(Returns::Value(
                    ty,
                    match &compiler.script.steps[..] {
                        [Step { op: Op::Assign(only), .. }, _, _] if only[0].0 == RESULT => Some(only[0].1.clone()),
                        _ => None,
                    },
                ))
            }
        });
        self.in_procedure = was_in_procedure;
        let runs_as = super::script::RunsAs::Chained;
        Ok(Procedure { name, parameters, returns: Some(returns?), body: Arc::new(compiler.script), runs_as })
    }

    fn function_options(&mut self) -> Result<()> {
        if self.routine_options()? == super::script::RunsAs::Caller {
            bail!(FEATURE_NOT_SUPPORTED, "a function runs as its owner, and not WITH EXECUTE AS CALLER");
        }
        self.take("AS");
        if self.at("LANGUAGE") || matches!(self.peek(), Token::DollarQuotedString(_) | Token::SingleQuotedString(_)) {
            bail!(FEATURE_NOT_SUPPORTED, "a function's body must be T-SQL, without quotes or LANGUAGE");
        }
        Ok(())
    }

    /// `BEGIN ... END`, whose every `RETURN` leads to the query `result`.
    fn function_body(&mut self, compiler: &mut Compiler, result: &str) -> Result<()> {
        self.function_options()?;
        if !self.at_block() {
            return Err(self.expected("BEGIN"));
        }
        compiler.returns = Some(Vec::new());
        self.step(compiler)?;
        compiler.resolve_labels()?;
        if let Some(Step { line, .. }) = compiler.script.steps.iter().find(|step| !has_no_effect(&step.op)) {
            return Err(error!(INVALID_FUNCTION_DEFINITION, "the statement on line {line} cannot stand in a function")
                .detail(
                    "A function returns no result sets, calls no procedures, and changes only its table variables.",
                ));
        }
        compiler.returns.take().into_iter().flatten().for_each(|jump| compiler.land(jump));
        compiler.push(Op::Run(Statement::Query(parse_query(result, Dialect::Tsql)?)), self.line());
        Ok(())
    }
}

fn has_no_effect(op: &Op) -> bool {
    match op {
        Op::Assign(_) | Op::Select { .. } | Op::Branch { .. } | Op::Jump(_) | Op::Cursor(..) => true,
        Op::Run(Statement::Ddl(Ddl::CreateTable(table))) => table.is_variable,
        Op::Run(Statement::Write(Write::Dml(dml))) => {
            !dml.returns_rows() && QualifiedName::of(&dml.table).is_ok_and(|name| name.is_temporary())
        }
        _ => false,
    }
}
