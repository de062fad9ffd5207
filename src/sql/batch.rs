//! Reads a T-SQL batch into a [`Script`]. Its statements need no `;` between them.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Ident, SelectItem, SetExpr, visit_expressions};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::create_table::NewTable;
use super::reader::Reader;
use super::script::{Op, Script, Step};
use super::tokens::variable;
use super::{
    Ddl, Expressions, Name, QualifiedName, Query, Setting, Statement, TransactionControl, TransactionModes, Write,
    limits,
};
use crate::bail;
use crate::error::Result;

/// The variables that every script has.
pub const SYSTEM_VARIABLES: [&str; 9] = [
    "@@rowcount",
    "@@trancount",
    "@@error",
    "@@identity",
    "@@spid",
    "@@version",
    "@@nestlevel",
    "@@procid",
    "@@servername",
];

#[derive(Default)]
pub struct Compiler {
    pub script: Script,
    /// Variables that the script is given, and table variables.
    pub given: Vec<String>,
    /// For each enclosing `WHILE`: where it starts, and its `BREAK`s.
    loops: Vec<(usize, Vec<usize>)>,
    catch: Option<usize>,
    depth: usize,
}

impl Compiler {
    pub fn with_variables(given: Vec<String>) -> Self {
        Self { given, ..Self::default() }
    }

    pub fn knows(&self, name: &str) -> bool {
        let declared = self.script.variables.iter().map(|(name, _)| name).chain(&self.given);
        declared.map(String::as_str).chain(SYSTEM_VARIABLES).any(|known| known == name)
    }

    fn here(&self) -> usize {
        self.script.steps.len()
    }

    /// Returns its position.
    pub fn push(&mut self, op: Op, line: u64) -> usize {
        self.script.steps.push(Step { op, line, handler: None, catch: self.catch });
        self.here() - 1
    }

    /// Makes a jump or a branch lead to the next step.
    fn land(&mut self, from: usize) {
        let here = self.here();
        if let Op::Jump(target) | Op::Branch { otherwise: target, .. } = &mut self.script.steps[from].op {
            *target = here;
        }
    }
}

impl Reader<'_> {
    /// Runs `read` under T-SQL's rule that a statement ends where the next begins.
    pub fn as_script<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = self.grammar.in_script.replace(true);
        let result = read(self);
        self.grammar.in_script.set(before);
        result
    }

    /// Up to the end of the batch.
    pub fn rest_of_batch(&mut self, compiler: &mut Compiler) -> Result<()> {
        while self.next_in_batch() {
            self.step(compiler)?;
        }
        Ok(())
    }

    /// Whether `BEGIN` comes next, and opens a block.
    pub fn at_block(&self) -> bool {
        let ends = ["TRAN", "TRANSACTION", "WORK", "ISOLATION", "READ", "NOT", "DEFERRABLE", "DISTRIBUTED"];
        self.at("BEGIN")
            && matches!(self.peek_nth(1), Token::Word(_))
            && !ends.iter().any(|word| self.at(&format!("BEGIN {word}")))
    }

    /// One statement, with all that is inside it.
    pub fn step(&mut self, compiler: &mut Compiler) -> Result<()> {
        compiler.depth += 1;
        if compiler.depth > limits::MAX_NESTING {
            return Err(limits::too_deep());
        }
        self.placing_errors(|reader| {
            let line = reader.line();
            match reader.take_any(&["IF", "WHILE", "BEGIN TRY"]) {
                Some("IF") => reader.conditional(compiler, line),
                Some("WHILE") => reader.repetition(compiler, line),
                Some(_) => reader.attempt(compiler, line),
                None if reader.at_block() => reader.block(compiler, line),
                None if reader.at_call() => reader.call(compiler, line),
                None => {
                    let start = reader.mark();
                    let defines = reader.at("CREATE") || reader.at("ALTER");
                    reader.plain_step(compiler, line)?;
                    // A procedure that is being defined has variables of its own.
                    if defines { Ok(()) } else { reader.check_variables(start, |name| compiler.knows(name)) }
                }
            }
        })?;
        compiler.depth -= 1;
        Ok(())
    }

    fn until(&mut self, compiler: &mut Compiler, end: &str) -> Result<()> {
        while self.next_in_batch() && !self.at("END") {
            self.step(compiler)?;
        }
        self.expect(end)
    }

    /// `BEGIN ... END`. That of a natively compiled procedure is one transaction.
    fn block(&mut self, compiler: &mut Compiler, line: u64) -> Result<()> {
        self.expect("BEGIN")?;
        if !self.take("ATOMIC WITH") {
            return self.until(compiler, "END");
        }
        self.list_in_parentheses(|reader| {
            reader
                .take_any(&["TRANSACTION ISOLATION LEVEL", "LANGUAGE"])
                .ok_or_else(|| reader.expected("TRANSACTION ISOLATION LEVEL or LANGUAGE"))?;
            reader.expect_token(&Token::Eq)?;
            match reader.value()?.to_lowercase().as_str() {
                "snapshot" | "us_english" | "english" => Ok(()),
                other => bail!(FEATURE_NOT_SUPPORTED, "BEGIN ATOMIC with \"{other}\" is not supported"),
            }
        })?;
        compiler.push(Op::Run(Statement::Transaction(TransactionControl::Begin(TransactionModes::default()))), line);
        self.until(compiler, "END")?;
        compiler.push(Op::Run(Statement::Transaction(TransactionControl::Commit)), self.line());
        Ok(())
    }

    fn branch(&mut self, compiler: &mut Compiler, line: u64) -> Result<usize> {
        let start = self.mark();
        let condition = self.lone(Self::expression)?;
        self.check_variables(start, |name| compiler.knows(name))?;
        let branch = compiler.push(Op::Branch { condition, otherwise: 0 }, line);
        self.step(compiler).map(|()| branch)
    }

    fn conditional(&mut self, compiler: &mut Compiler, line: u64) -> Result<()> {
        let mut open = self.branch(compiler, line)?;
        let end = self.mark();
        if self.next_in_batch() && self.take("ELSE") {
            let past = compiler.push(Op::Jump(0), line);
            compiler.land(std::mem::replace(&mut open, past));
            self.step(compiler)?;
        } else {
            self.rewind(end);
        }
        compiler.land(open);
        Ok(())
    }

    fn repetition(&mut self, compiler: &mut Compiler, line: u64) -> Result<()> {
        compiler.loops.push((compiler.here(), Vec::new()));
        let start = self.branch(compiler, line)?;
        compiler.push(Op::Jump(start), line);
        let breaks = compiler.loops.pop().into_iter().flat_map(|(_, breaks)| breaks);
        breaks.chain([start]).for_each(|exit| compiler.land(exit));
        Ok(())
    }

    fn attempt(&mut self, compiler: &mut Compiler, line: u64) -> Result<()> {
        let start = compiler.here();
        self.until(compiler, "END TRY")?;
        let past = compiler.push(Op::Jump(0), line);
        compiler.script.steps[start..past].iter_mut().for_each(|step| step.handler = step.handler.or(Some(past + 1)));
        self.next_in_batch();
        self.expect("BEGIN CATCH")?;
        let outer = compiler.catch.replace(past + 1);
        self.until(compiler, "END CATCH")?;
        compiler.catch = outer;
        compiler.land(past);
        Ok(())
    }

    fn plain_step(&mut self, compiler: &mut Compiler, line: u64) -> Result<()> {
        let names_variable = variable(self.peek_nth(1)).is_some();
        if names_variable && self.take("DECLARE") {
            return self.list(|reader| reader.declare(compiler, line)).map(drop);
        }
        if self.at("DECLARE") || self.at("OPEN") || self.at("FETCH") {
            bail!(FEATURE_NOT_SUPPORTED, "a cursor in a T-SQL script is not supported");
        }
        let op = match self.take_any(&["PRINT", "THROW", "RAISERROR", "RETURN", "WAITFOR DELAY", "BREAK", "CONTINUE"]) {
            None if names_variable && self.take("SET") => {
                let variable = self.take_variable().unwrap_or_default();
                let value = self.lone(|reader| reader.assigned(Expr::Identifier(Ident::new(&variable))))?;
                Op::Assign(vec![(variable, value)])
            }
            Some("PRINT") => Op::Print(self.lone(Self::expression)?),
            Some("WAITFOR DELAY") => Op::Wait(self.lone(Self::expression)?),
            Some("RETURN") => Op::Return((!self.at_boundary()).then(|| self.lone(Self::expression)).transpose()?),
            Some("THROW") if self.at_boundary() && compiler.catch.is_none() => {
                bail!(SYNTAX_ERROR, "THROW without arguments can only stand in a CATCH block")
            }
            Some("THROW") if self.at_boundary() => Op::Throw(None),
            Some("THROW") => Op::Throw(Some(self.at_least(3, "an error number, a message and a state")?)),
            Some("RAISERROR") => {
                self.expect_token(&Token::LParen)?;
                let arguments = self.at_least(3, "a message, a severity and a state")?;
                self.expect_token(&Token::RParen)?;
                // Every notice is sent at once.
                self.take("WITH NOWAIT");
                Op::Raise(arguments)
            }
            Some(word) => {
                let here = compiler.here();
                let Some((start, breaks)) = compiler.loops.last_mut() else {
                    bail!(SYNTAX_ERROR, "{word} can only stand in a WHILE")
                };
                breaks.extend((word == "BREAK").then_some(here));
                Op::Jump(*start)
            }
            None if self.at("END") || self.at("ELSE") => return Err(self.expected("a statement")),
            None => match self.statement()? {
                Statement::Query(query) => return select(compiler, query, line),
                Statement::CopyTo(_) | Statement::Write(Write::CopyFrom(_)) => {
                    bail!(FEATURE_NOT_SUPPORTED, "COPY in a T-SQL script is not supported")
                }
                // T-SQL's lasts beyond the transaction.
                Statement::Setting(Setting::Transaction { modes, .. }) => {
                    Op::Run(Statement::Setting(Setting::Transaction { modes, session: true }))
                }
                statement => Op::Run(statement),
            },
        };
        compiler.push(op, line);
        Ok(())
    }

    fn declare(&mut self, compiler: &mut Compiler, line: u64) -> Result<()> {
        let variable = self.take_variable().ok_or_else(|| self.expected("a variable"))?;
        if compiler.knows(&variable) {
            bail!(DUPLICATE_OBJECT, "variable {variable} is declared twice");
        }
        self.take("AS");
        if self.take("TABLE") {
            let mut table = NewTable::named(QualifiedName { schema: None, name: Name::plain(&variable) }, true);
            table.is_variable = true;
            self.table_elements(&mut table)?;
            compiler.given.push(variable);
            compiler.push(Op::Run(Statement::Ddl(Ddl::CreateTable(Box::new(table)))), line);
            return Ok(());
        }
        compiler.script.variables.push((variable.clone(), self.data_type()?));
        if self.take_token(&Token::Eq) {
            compiler.push(Op::Assign(vec![(variable, self.lone(Self::expression)?)]), line);
        }
        Ok(())
    }

    pub fn lone(&mut self, read: impl FnOnce(&mut Self) -> Result<Expr>) -> Result<Expressions> {
        let (tree, _, parameters) = self.spanned(read)?;
        Ok(Expressions { trees: [tree].into(), parameters })
    }

    fn at_least(&mut self, count: usize, what: &str) -> Result<Expressions> {
        let expressions = self.expressions()?;
        if expressions.trees.len() < count { Err(self.expected(what)) } else { Ok(expressions) }
    }
}

/// Adds a query, which may be one that sets variables and returns nothing.
fn select(compiler: &mut Compiler, mut query: Query, line: u64) -> Result<()> {
    let SetExpr::Select(select) = &mut *Arc::make_mut(&mut query.tree).body else {
        compiler.push(Op::Run(Statement::Query(query)), line);
        return Ok(());
    };
    let (variables, values): (Vec<String>, Vec<Expr>) = select.projection.iter().filter_map(assignment).unzip();
    if variables.is_empty() {
        compiler.push(Op::Run(Statement::Query(query)), line);
    } else if variables.len() < select.projection.len() {
        bail!(SYNTAX_ERROR, "a SELECT that sets a variable cannot also return columns");
    } else if select.from.is_empty() && select.selection.is_none() {
        let values =
            values.into_iter().map(|value| Expressions { trees: [value].into(), parameters: query.parameters });
        compiler.push(Op::Assign(variables.into_iter().zip(values).collect()), line);
    } else {
        let is_set = |part: &Expr| match part {
            Expr::Identifier(name) if variables.contains(&name.value.to_lowercase()) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        };
        let cumulative = visit_expressions(&values, is_set).is_break();
        select.projection = values.into_iter().map(SelectItem::UnnamedExpr).collect();
        compiler.push(Op::Select { variables, query, cumulative }, line);
    }
    Ok(())
}

fn assignment(item: &SelectItem) -> Option<(String, Expr)> {
    let SelectItem::UnnamedExpr(Expr::BinaryOp { left, op: BinaryOperator::Eq, right }) = item else { return None };
    let Expr::Identifier(name) = &**left else { return None };
    (name.quote_style.is_none() && name.value.starts_with('@')).then(|| (name.value.to_lowercase(), Expr::clone(right)))
}
