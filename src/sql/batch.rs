//! Reads a T-SQL batch into a [`Script`]. Its statements need no `;` between them.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{Expr, Ident};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::create_table::NewTable;
use super::reader::Reader;
use super::script::{Op, Script, Step};
use super::tokens::variable;
use super::{
    Ddl, Expressions, Mode, Name, QualifiedName, Setting, Statement, TransactionControl, TransactionModes, limits,
    select_into,
};
use crate::bail;
use crate::error::Result;
use crate::types::Dialect;

/// The variable that holds what a scalar function returns.
pub const RESULT: &str = "@@result";

/// The variables that every script has.
pub const SYSTEM_VARIABLES: [&str; 14] = [
    "@@cursor_rows",
    "@@datefirst",
    "@@fetch_status",
    "@@language",
    "@@lock_timeout",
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
    /// The names of the variables that the script is given or has declared.
    pub given: Vec<String>,
    /// For each enclosing `WHILE`: where it starts, and its `BREAK`s.
    loops: Vec<(usize, Vec<usize>)>,
    catch: Option<usize>,
    depth: usize,
    /// Where each label stands, and each `GOTO` with its label.
    labels: HashMap<String, usize>,
    gotos: Vec<(String, usize)>,
    /// In a function, the jumps that its `RETURN`s have become.
    pub returns: Option<Vec<usize>>,
    /// The mode that the last statement sets, which ends the batch.
    pub mode: Option<Mode>,
}

impl Compiler {
    pub fn with_variables(given: Vec<String>) -> Self {
        Self { given, ..Self::default() }
    }

    pub fn knows(&self, name: &str) -> bool {
        self.given.iter().map(String::as_str).chain(SYSTEM_VARIABLES).any(|known| known == name)
    }

    fn here(&self) -> usize {
        self.script.steps.len()
    }

    /// Returns its position.
    pub fn push(&mut self, op: Op, line: u64) -> usize {
        self.script.steps.push(Step { op, line, handler: None, catch: self.catch });
        self.here() - 1
    }

    pub fn resolve_labels(&mut self) -> Result<()> {
        for (label, jump) in std::mem::take(&mut self.gotos) {
            let Some(target) = self.labels.get(&label) else {
                bail!(
                    UNDEFINED_OBJECT,
                    "GOTO on line {} names no label of its batch: {label}",
                    self.script.steps[jump].line
                )
            };
            self.script.steps[jump].op = Op::Jump(*target);
        }
        Ok(())
    }

    fn end_branch(&mut self, branch: usize) {
        let here = self.here();
        if let Op::Branch { end, .. } = &mut self.script.steps[branch].op {
            *end = here;
        }
    }

    /// Makes a jump or a branch lead to the next step.
    pub fn land(&mut self, from: usize) {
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

    /// Runs `read` on T-SQL, such as a procedure's body, whatever the dialect around it.
    pub fn as_tsql<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = self.grammar.dialect.replace(Dialect::Tsql);
        let result = self.as_script(read);
        self.grammar.dialect.set(before);
        result
    }

    /// Up to the end of the batch, or to a statement that sets the dialect.
    pub fn batch(&mut self, compiler: &mut Compiler) -> Result<()> {
        compiler.script.dialect = Dialect::Tsql;
        self.as_tsql(|reader| {
            while compiler.mode.is_none() && reader.next_in_batch() {
                reader.step(compiler)?;
            }
            reader.recovering(|reader| reader.placing_errors(|_| compiler.resolve_labels())).map(drop)
        })
    }

    /// Whether `BEGIN` comes next, and opens a block.
    pub fn at_block(&self) -> bool {
        let ends = ["TRAN", "TRANSACTION", "WORK", "ISOLATION", "READ", "NOT", "DEFERRABLE", "DISTRIBUTED"];
        self.at("BEGIN")
            && match self.peek_nth(1) {
                Token::SemiColon => self.has_unmatched_end(),
                Token::Word(_) => !ends.iter().any(|word| self.at(&format!("BEGIN {word}"))),
                other => *other == Token::LParen,
            }
    }

    /// One statement, with all that is inside it.
    pub fn step(&mut self, compiler: &mut Compiler) -> Result<()> {
        if compiler.depth >= limits::MAX_NESTING {
            return Err(limits::too_deep());
        }
        compiler.depth += 1;
        self.next_in_batch();
        let first = compiler.here();
        let outcome = self.recovering(|reader| reader.placing_errors(|reader| reader.any_step(compiler)));
        compiler.depth -= 1;
        if !matches!(compiler.script.steps[first..], [Step { op: Op::Run(_) | Op::Call(_), .. }]) && outcome.is_ok() {
            self.note_tsql();
        }
        outcome.map(drop)
    }

    fn any_step(&mut self, compiler: &mut Compiler) -> Result<()> {
        let line = self.line();
        match self.take_any(&["IF", "WHILE", "BEGIN TRY", "GOTO"]) {
            Some("IF") => self.conditional(compiler, line),
            Some("WHILE") => self.repetition(compiler, line),
            Some("GOTO") => {
                let jump = compiler.push(Op::Jump(0), line);
                self.option_name().map(|label| compiler.gotos.push((label, jump)))
            }
            Some(_) => self.attempt(compiler, line),
            None if *self.peek_nth(1) == Token::Colon => {
                let (label, here) = (self.option_name()?, compiler.here());
                if compiler.labels.insert(label.clone(), here).is_some() {
                    bail!(DUPLICATE_OBJECT, "label {label} is declared twice");
                }
                self.expect_token(&Token::Colon)
            }
            None if self.at_block() => self.block(compiler, line),
            None if self.at_call() => self.call(compiler, line),
            None if let Some((table, names)) = self.insert_of_call() => {
                compiler.push(Op::Capture, line);
                self.call(compiler, line)?;
                compiler.push(Op::InsertCaptured { table, names }, line);
                Ok(())
            }
            None => {
                let start = self.mark();
                let defines = self.at("CREATE") || self.at("ALTER");
                self.plain_step(compiler, line)?;
                // A procedure that is being defined has variables of its own.
                if defines { Ok(()) } else { self.check_variables(start, |name| compiler.knows(name)) }
            }
        }
    }

    /// Reads `INSERT [INTO] table [(columns)]`, if `EXEC` follows it.
    fn insert_of_call(&mut self) -> Option<(QualifiedName, Vec<Name>)> {
        let start = self.mark();
        let read = |reader: &mut Self| {
            reader.take("INTO");
            let table = reader.qualified_name().ok()?;
            reader.write_hints(&mut super::Hints::default()).ok()?;
            Some((table, reader.inserted_columns().ok()?)).filter(|_| reader.at("EXEC") || reader.at("EXECUTE"))
        };
        let target = if self.take("INSERT") { read(self) } else { None };
        if target.is_none() {
            self.rewind(start);
        }
        target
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
        self.note_tsql();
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
        let branch = compiler.push(Op::Branch { condition, otherwise: 0, end: 0 }, line);
        self.step(compiler).map(|()| branch)
    }

    fn conditional(&mut self, compiler: &mut Compiler, line: u64) -> Result<()> {
        let branch = self.branch(compiler, line)?;
        let mut open = branch;
        let end = self.mark();
        if self.next_in_batch() && self.take("ELSE") {
            let past = compiler.push(Op::Jump(0), line);
            compiler.land(std::mem::replace(&mut open, past));
            self.step(compiler)?;
        } else {
            self.rewind(end);
        }
        compiler.land(open);
        compiler.end_branch(branch);
        Ok(())
    }

    fn repetition(&mut self, compiler: &mut Compiler, line: u64) -> Result<()> {
        compiler.loops.push((compiler.here(), Vec::new()));
        let start = self.branch(compiler, line)?;
        compiler.push(Op::Jump(start), line);
        let breaks = compiler.loops.pop().into_iter().flat_map(|(_, breaks)| breaks);
        breaks.chain([start]).for_each(|exit| compiler.land(exit));
        compiler.end_branch(start);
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
        if !self.at_postgres_cursor()
            && let Some(op) = self.script_cursor()?
        {
            compiler.push(op, line);
            return Ok(());
        }
        let op = match self.take_any(&["PRINT", "THROW", "RAISERROR", "RETURN", "WAITFOR DELAY", "BREAK", "CONTINUE"]) {
            None if names_variable && self.take("SET") => {
                let variable = self.take_variable().unwrap_or_default();
                if super::tokens::is_one_of(self.peek_nth(1), "CURSOR") && self.take_token(&Token::Eq) {
                    Op::Cursor(variable, self.script_cursor_declaration(true)?)
                } else {
                    let value = self.lone(|reader| reader.assigned(Expr::Identifier(Ident::new(&variable))))?;
                    Op::Assign(vec![(variable, value)])
                }
            }
            Some("PRINT") => Op::Print(self.lone(Self::expression)?),
            Some("WAITFOR DELAY") => Op::Wait(self.lone(Self::expression)?),
            Some("RETURN") if compiler.returns.is_some() => {
                if !self.at_boundary() {
                    compiler.push(Op::Assign(vec![(RESULT.into(), self.lone(Self::expression)?)]), line);
                }
                let here = compiler.here();
                compiler.returns.get_or_insert_default().push(here);
                Op::Jump(0)
            }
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
                // Every notice is sent at once, and every error is in the log.
                if self.at("WITH NOWAIT") || self.at("WITH LOG") {
                    self.expect("WITH")?;
                    self.list(|reader| {
                        reader.take_any(&["NOWAIT", "LOG"]).ok_or_else(|| reader.expected("NOWAIT or LOG"))
                    })?;
                }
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
                Statement::Query(query) => select_into::step_of(query)?,
                statement
                    if compiler.depth == 1
                        && !self.in_procedure
                        && let Some(mode) = Mode::set_by(&statement) =>
                {
                    compiler.mode = Some(mode);
                    Op::Run(statement)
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
        self.note_tsql();
        if self.take("TABLE") {
            return self.table_variable(variable, compiler, line).map(drop);
        }
        compiler.given.push(variable.clone());
        if self.take("CURSOR") {
            return Ok(());
        }
        compiler.script.variables.push((variable.clone(), self.declared_type()?));
        if self.take_token(&Token::Eq) {
            compiler.push(Op::Assign(vec![(variable, self.lone(Self::expression)?)]), line);
        }
        Ok(())
    }

    /// The definition after `@name TABLE`. It returns the table's columns.
    pub fn table_variable(
        &mut self,
        name: String,
        compiler: &mut Compiler,
        line: u64,
    ) -> Result<Vec<crate::types::Column>> {
        let mut table =
            NewTable { is_variable: true, ..NewTable::named(QualifiedName::bare(Name::plain(&name)), true) };
        compiler.given.push(name);
        self.table_elements(&mut table)?;
        let columns = table.columns.clone();
        compiler.push(Op::Run(Statement::Ddl(Ddl::CreateTable(Box::new(table)))), line);
        Ok(columns)
    }

    pub fn lone(&mut self, read: impl FnOnce(&mut Self) -> Result<Expr>) -> Result<Expressions> {
        let (tree, _, parameters) = self.spanned(read)?;
        Ok(Expressions { trees: vec![tree].into(), parameters, dialect: self.dialect() })
    }

    fn at_least(&mut self, count: usize, what: &str) -> Result<Expressions> {
        let expressions = self.expressions()?;
        if expressions.trees.len() < count { Err(self.expected(what)) } else { Ok(expressions) }
    }
}
