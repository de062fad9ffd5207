//! Defining procedures and jobs, and calling a procedure by `EXEC` or `CALL`.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, Expr};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::RemoteCall;
use super::batch::Compiler;
use super::reader::Reader;
use super::script::{Argument, Call, Callee, Op, Parameter, Procedure, RunsAs};
use super::tokens::variable;
use super::{Ddl, Dropped, Expressions, Kind, Name, QualifiedName, RemoteProcedure, Statement, Target, Write};
use crate::error::Result;
use crate::types::Dialect;
use crate::{bail, error};

impl Reader<'_> {
    /// Reads a name only if `OWNER TO` follows it.
    fn name_before_owner(&mut self) -> Option<QualifiedName> {
        let start = self.mark();
        let name = self.qualified_name().ok().filter(|_| self.at("OWNER TO"));
        if name.is_none() {
            self.rewind(start);
        }
        name
    }

    pub fn routine_definition(&mut self) -> Result<Option<Statement>> {
        let start = self.mark();
        let verb = self.take_any(&["CREATE OR REPLACE", "CREATE OR ALTER", "CREATE", "ALTER", "DROP"]);
        let ddl = match (verb, self.take_any(&["PROCEDURE", "PROC", "FUNCTION", "JOB"])) {
            (Some("DROP"), Some(noun)) => {
                let if_exists = self.take("IF EXISTS");
                let names = self.list(Self::qualified_name)?;
                let kind = match noun {
                    "JOB" => Kind::Job,
                    "FUNCTION" => Kind::Function,
                    _ => Kind::Procedure,
                };
                Ddl::DropRelation(kind, Dropped { names, if_exists, cascade: false })
            }
            (Some("ALTER"), Some(noun)) if let Some(name) = self.name_before_owner() => {
                let tag = match noun {
                    "JOB" => "ALTER JOB",
                    "FUNCTION" => "ALTER FUNCTION",
                    _ => "ALTER PROCEDURE",
                };
                Ddl::Access(self.new_owner(tag, Target::Relations(vec![name]))?)
            }
            (Some("ALTER"), Some("JOB")) => {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "ALTER JOB is not supported, except with OWNER TO: use CREATE OR REPLACE JOB"
                )
            }
            (Some(verb), Some("JOB")) => self.job(verb != "CREATE")?,
            (Some(verb), Some(noun)) => {
                let read = if noun == "FUNCTION" { Self::function } else { Self::procedure };
                let line = self.line();
                let (procedure, text, parameters) =
                    self.spanned(|reader| reader.as_tsql(read)).map_err(|error| self.with_line(error, line))?;
                if parameters > 0 {
                    bail!(
                        UNDEFINED_PARAMETER,
                        "a procedure cannot have parameters such as $1: name them, as in @first"
                    );
                }
                Ddl::CreateProcedure {
                    procedure: Arc::new(procedure),
                    text,
                    or_replace: verb != "CREATE",
                    must_exist: verb == "ALTER",
                }
            }
            _ => {
                self.rewind(start);
                return Ok(None);
            }
        };
        Ok(Some(Statement::Ddl(ddl)))
    }

    fn job(&mut self, or_replace: bool) -> Result<Ddl> {
        let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.qualified_name()?);
        self.expect("SCHEDULE")?;
        let schedule = self.string()?;
        self.expect("AS")?;
        if self.at("CREATE JOB") || self.at("CREATE OR") {
            bail!(FEATURE_NOT_SUPPORTED, "a job cannot define a job or replace a definition");
        }
        let mut compiler = Compiler::default();
        let seen_before = self.has_seen_tsql;
        let body = self.spanned(|reader| reader.as_script(|reader| reader.step(&mut compiler)))?;
        self.has_seen_tsql = seen_before;
        match body {
            ((), text, 0) => Ok(Ddl::CreateJob {
                name,
                or_replace,
                if_not_exists,
                schedule,
                text,
                dialect: self.dialect(),
                secret: compiler.script.holds_secret(),
            }),
            _ => bail!(UNDEFINED_PARAMETER, "a job cannot have parameters such as $1"),
        }
    }

    /// All that follows `CREATE PROCEDURE`.
    pub fn procedure(&mut self) -> Result<Procedure> {
        if self.in_procedure {
            bail!(FEATURE_NOT_SUPPORTED, "a procedure cannot define a procedure, except through dynamic SQL");
        }
        let name = self.qualified_name()?;
        let enclosed = self.take_token(&Token::LParen);
        let parameters = self.parameters()?;
        if enclosed {
            self.expect_token(&Token::RParen)?;
        }
        let runs_as = self.routine_options()?;
        if self.at("LANGUAGE") || self.at("AS") && matches!(self.peek_nth(1), Token::DollarQuotedString(_)) {
            bail!(FEATURE_NOT_SUPPORTED, "a procedure's body must be T-SQL, without quotes or LANGUAGE");
        }
        self.expect("AS")?;
        let mut compiler =
            Compiler::with_variables(parameters.iter().map(|parameter| parameter.name.clone()).collect());
        self.in_procedure = true;
        compiler.script.dialect = Dialect::Tsql;
        compiler.script.lines_before = self.line().saturating_sub(1);
        let body = self.as_script(|reader| {
            let is_block = reader.at_block() && !reader.at("BEGIN TRY");
            reader.step(&mut compiler)?;
            if is_block && reader.at_end() { compiler.resolve_labels() } else { reader.batch(&mut compiler) }
        });
        self.in_procedure = false;
        body.map(|()| Procedure { name, parameters, body: Arc::new(compiler.script), runs_as, returns: None })
    }

    pub fn routine_options(&mut self) -> Result<RunsAs> {
        let options = if self.take("WITH") { self.list(Self::procedure_option)? } else { Vec::new() };
        Ok(options.into_iter().flatten().next().unwrap_or(RunsAs::Chained))
    }

    /// `@name type [= default] [OUTPUT]`, any number of them.
    pub fn parameters(&mut self) -> Result<Vec<Parameter>> {
        let mut parameters: Vec<Parameter> = Vec::new();
        while let Some(name) = self.take_variable() {
            if parameters.iter().any(|earlier| earlier.name == name) {
                bail!(DUPLICATE_OBJECT, "parameter {name} is declared twice");
            }
            self.take("AS");
            let ty = self.declared_type()?;
            let default = self.take_token(&Token::Eq).then(|| self.lone(Self::constant)).transpose()?;
            if self.at("READONLY") {
                bail!(FEATURE_NOT_SUPPORTED, "a table-valued parameter is not supported");
            }
            parameters.push(Parameter { name, ty, default, output: self.take_any(&["OUTPUT", "OUT"]).is_some() });
            if !self.take_token(&Token::Comma) {
                break;
            }
        }
        Ok(parameters)
    }

    fn procedure_option(&mut self) -> Result<Option<RunsAs>> {
        // Statements are planned at each run, with their tables as they are then.
        if self.take_any(&["RECOMPILE", "NATIVE_COMPILATION", "SCHEMABINDING", "CALLED ON NULL INPUT"]).is_some() {
            return Ok(None);
        }
        let names_user = self.take_any(&["EXECUTE AS", "EXEC AS"]).is_some();
        match self.take_any(&["OWNER", "SELF", "CALLER"]).filter(|_| names_user) {
            Some("CALLER") => Ok(Some(RunsAs::Caller)),
            Some(_) => Ok(Some(RunsAs::Owner)),
            None => Err(error!(FEATURE_NOT_SUPPORTED, "this option of a procedure is not supported").hint(
                "There are RECOMPILE, NATIVE_COMPILATION, SCHEMABINDING, EXECUTE AS OWNER and EXECUTE AS CALLER.",
            )),
        }
    }

    /// A batch may start with a system procedure's bare name.
    pub fn at_call(&self) -> bool {
        let is_system = matches!(self.peek(), Token::Word(word) if word.value.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("sp_")));
        is_system || ["EXEC", "EXECUTE", "CALL"].iter().any(|verb| self.at(verb))
    }

    pub fn call(&mut self, compiler: &mut Compiler, line: u64) -> Result<()> {
        let verb = self.take_any(&["EXECUTE", "EXEC", "CALL"]);
        if self.take_token(&Token::LParen) {
            let start = self.mark();
            let values = Expressions { dialect: Dialect::Tsql, ..self.expressions()? };
            self.check_variables(start, |name| compiler.knows(name))?;
            self.expect_token(&Token::RParen)?;
            let op = match values.trees.len() {
                _ if self.take("AT") => Op::Run(Statement::Write(Write::ExecuteAt(RemoteCall {
                    server: self.name()?,
                    values,
                    procedure: None,
                }))),
                1 => {
                    Op::Call(Call { callee: Callee::Text, arguments: vec![Argument::default()], values, status: None })
                }
                _ => return Err(self.expected("AT and a linked server")),
            };
            compiler.push(op, line);
            return Ok(());
        }
        let start = self.mark();
        let status = if *self.peek_nth(1) == Token::Eq { self.take_variable() } else { None };
        self.take_token(&Token::Eq);
        let callee = match self.take_variable() {
            Some(variable) => Callee::Variable(variable),
            None => Callee::Named(super::name_parts(&self.object_name()?)),
        };
        self.check_variables(start, |name| compiler.knows(name))?;
        let enclosed = verb == Some("CALL") && self.take_token(&Token::LParen);
        let (given, _, parameters) = self.spanned(|reader| {
            match reader.at_boundary() || reader.at("WITH") || *reader.peek() == Token::RParen {
                true => Ok(Vec::new()),
                false => reader.list(|reader| reader.argument(compiler)),
            }
        })?;
        if enclosed {
            self.expect_token(&Token::RParen)?;
        }
        self.take("WITH RECOMPILE");
        if self.at("WITH RESULT SETS") {
            return Err(error!(FEATURE_NOT_SUPPORTED, "WITH RESULT SETS is not supported")
                .hint("Leave it out: a procedure's columns are found without it, also through dynamic SQL."));
        }
        let (arguments, trees): (Vec<_>, Vec<_>) = given.into_iter().unzip();
        let values = Expressions { trees: trees.into(), parameters, dialect: self.dialect() };
        let op = match callee {
            Callee::Named(path) if path.len() == 4 => Op::Run(remote_call(path, &arguments, values, status.is_some())?),
            callee => Op::Call(Call { callee, arguments, values, status }),
        };
        compiler.push(op, line);
        Ok(())
    }

    /// An argument or a default, where a bare word is a string.
    fn constant(&mut self) -> Result<Expr> {
        let is_variable = variable(self.peek()).is_some();
        Ok(match self.expression()? {
            Expr::Identifier(word) if !is_variable => Expr::value(ast::Value::SingleQuotedString(word.value)),
            value => value,
        })
    }

    /// `[@name =] value [OUTPUT]`, or PostgreSQL's `name => value`.
    fn argument(&mut self, compiler: &Compiler) -> Result<(Argument, Expr)> {
        let name = match self.peek_nth(1) {
            Token::Eq => self.take_variable(),
            Token::RArrow => Some(format!("@{}", self.option_name()?.trim_start_matches('@'))),
            _ => None,
        };
        let _ = name.is_some() && (self.take_token(&Token::Eq) || self.take_token(&Token::RArrow));
        let (start, passed, is_default) = (self.mark(), variable(self.peek()), self.take("DEFAULT"));
        let value = match is_default {
            true => Expr::value(ast::Value::Null),
            false => self.constant()?,
        };
        self.check_variables(start, |name| compiler.knows(name))?;
        let is_output = self.take_any(&["OUTPUT", "OUT"]).is_some();
        if is_output && !matches!(value, Expr::Identifier(_)) {
            bail!(SYNTAX_ERROR, "only a variable can be passed as OUTPUT");
        }
        Ok((Argument { name, is_default, output: passed.filter(|_| is_output) }, value))
    }
}

/// The call of a procedure at a linked server.
pub fn remote_call(
    mut path: Vec<Name>,
    arguments: &[Argument],
    values: Expressions,
    has_status: bool,
) -> Result<Statement> {
    if has_status || arguments.iter().any(|argument| argument.output.is_some() || argument.is_default) {
        return Err(error!(
            FEATURE_NOT_SUPPORTED,
            "a procedure at a linked server takes no OUTPUT, DEFAULT or return code"
        )
        .hint("Use EXEC ('...') AT server, with a text that selects the values."));
    }
    let (server, no_text) = (path.remove(0), Expr::value(ast::Value::SingleQuotedString(String::new())));
    let procedure =
        RemoteProcedure { path, parameters: arguments.iter().map(|argument| argument.name.clone()).collect() };
    let values = Expressions {
        trees: std::iter::once(no_text).chain(values.trees.iter().cloned()).collect::<Vec<_>>().into(),
        ..values
    };
    Ok(Statement::Write(Write::ExecuteAt(RemoteCall { server, values, procedure: Some(Arc::new(procedure)) })))
}
