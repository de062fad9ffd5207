//! Statements that define nothing: queries, settings, transactions and `EXEC`.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::batch::Compiler;
use super::create_table::query_or_new_table;
use super::reader::Reader;
use super::script::Op;
use super::{Expressions, SessionCommand, Setting, Statement, TransactionControl, TransactionModes, Write};
use crate::bail;
use crate::error::Result;
use crate::types::{SqlType, Value, Zone};
use datafusion::scalar::ScalarValue;

/// Statements of PostgreSQL and T-SQL that linkwire knows of, and refuses by name.
const UNSUPPORTED: &[&str] =
    &["BULK INSERT", "CLUSTER", "DBCC", "DENY", "DO", "LISTEN", "NOTIFY", "REINDEX", "WAITFOR TIME"];

/// What only T-SQL can `SET`. `FMTONLY` and `NO_BROWSETABLE` are not among them, since a probe must have the dialect that
/// its query will have.
const TSQL_OPTIONS: &str = "ANSI_NULL_DFLT_ON ANSI_NULLS ANSI_PADDING ANSI_WARNINGS ARITHABORT CONCAT_NULL_YIELDS_NULL \
    DATEFIRST DATEFORMAT DEADLOCK_PRIORITY IDENTITY_INSERT IMPLICIT_TRANSACTIONS LANGUAGE NOCOUNT NUMERIC_ROUNDABORT \
    QUOTED_IDENTIFIER ROWCOUNT XACT_ABORT CURSOR_CLOSE_ON_COMMIT NOEXEC STATISTICS TEXTSIZE";

const ISOLATION_LEVELS: &[&str] =
    &["READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE", "SNAPSHOT"];

impl Reader<'_> {
    pub fn statement(&mut self) -> Result<Statement> {
        if let Some(statement) = self.admin_commands()? {
            return Ok(statement);
        }
        if let Some(dml) = self.dml()? {
            return Ok(Statement::Write(Write::Dml(dml)));
        }
        if self.at_query() {
            return query_or_new_table(self.query()?);
        }
        if let Some(control) = self.transaction_control()? {
            return Ok(Statement::Transaction(control));
        }
        if let Some(statement) = self.definition()? {
            return Ok(statement);
        }
        if let Some(command) = self.cursor_command()? {
            return Ok(Statement::Cursor(command));
        }
        if self.take("DISCARD PLANS") {
            return Ok(Statement::Session(SessionCommand::Idle("DISCARD PLANS")));
        }
        if self.take("DISCARD SEQUENCES") {
            return Ok(Statement::Session(SessionCommand::DiscardSequences));
        }
        let verbs = [
            "EXPLAIN",
            "SET",
            "RESET ALL",
            "RESET",
            "SHOW",
            "DISCARD ALL",
            "COPY",
            "PREPARE",
            "UNLISTEN",
            "TRUNCATE",
            "LOCK",
            "DISCARD",
            "DEALLOCATE",
        ];
        Ok(match self.take_any(&verbs) {
            Some("COPY") => self.copy()?,
            Some("TRUNCATE") => Statement::Write(self.truncate()?),
            Some("LOCK") => Statement::Write(self.lock_table()?),
            Some("DISCARD") => self
                .take_any(&["TEMP", "TEMPORARY"])
                .map(|_| Statement::Session(SessionCommand::DiscardTemporary))
                .ok_or_else(|| self.expected("ALL or TEMP"))?,
            Some("PREPARE") => Statement::Session(self.prepare()?),
            Some("UNLISTEN") => {
                if !self.take_token(&Token::Mul) {
                    self.name()?;
                }
                Statement::Session(SessionCommand::Idle("UNLISTEN"))
            }
            Some("EXPLAIN") => self.explain()?,
            Some("SET") => self.set()?,
            Some("RESET ALL") => Statement::Setting(Setting::ResetAll),
            Some("RESET") => Statement::Setting(Setting::Reset { name: self.setting_name()? }),
            Some("SHOW") => Statement::Show(self.setting_name()?),
            Some("DISCARD ALL") => Statement::Session(SessionCommand::DiscardAll),
            Some(_) => {
                self.take("PREPARE");
                let name = if self.take("ALL") { None } else { Some(self.name()?.spelling()) };
                Statement::Session(SessionCommand::Deallocate(name))
            }
            None if self.at_execute() => self.execute()?,
            None if self.at_call() => {
                let mut compiler = Compiler::default();
                let ((), _, parameters) =
                    self.spanned(|reader| reader.as_script(|reader| reader.step(&mut compiler)))?;
                match &compiler.script.steps[..] {
                    [step] if let Op::Run(statement) = &step.op => statement.clone(),
                    _ => Statement::Batch { script: compiler.script.into(), parameters },
                }
            }
            None => match self.take_any(UNSUPPORTED) {
                Some(words) => bail!(FEATURE_NOT_SUPPORTED, "{words} is not supported"),
                None => return Err(self.expected("a statement")),
            },
        })
    }

    fn at_query(&self) -> bool {
        *self.peek() == Token::LParen || ["SELECT", "WITH", "VALUES"].iter().any(|word| self.at(word))
    }

    /// What tools and scripts run after they have filled a table.
    fn admin_commands(&mut self) -> Result<Option<Statement>> {
        // A table may be called `statistics`.
        let writes = self.at("UPDATE STATISTICS SET") || self.at("UPDATE STATISTICS AS");
        let verbs = ["ANALYZE", "VACUUM", "CREATE STATISTICS", "UPDATE STATISTICS", "CHECKPOINT"];
        let Some(tag) = (!writes).then(|| self.take_any(&verbs)).flatten() else { return Ok(None) };
        while !self.at_boundary() && *self.peek() != super::tokens::GO {
            // In a batch without `;`, this is the next statement, and the batch must be read as T-SQL.
            if matches!(self.peek(), Token::Word(word) if super::tokens::starts_statement(word)) {
                return Err(self.expected("the end of the statement"));
            }
            self.with_parser(|parser| Ok(parser.next_token()))?;
        }
        let message = format!("linkwire needs no {tag}: it compacts and samples its tables itself");
        Ok(Some(Statement::Session(SessionCommand::Needless { tag, message })))
    }

    fn truncate(&mut self) -> Result<Write> {
        self.take("TABLE");
        self.take("ONLY");
        let names = self.list(Self::qualified_name)?;
        let restart =
            self.take_any(&["RESTART IDENTITY", "CONTINUE IDENTITY"]).map(|words| words == "RESTART IDENTITY");
        if self.at("WITH") {
            bail!(FEATURE_NOT_SUPPORTED, "TRUNCATE ... WITH (PARTITIONS) is not supported: SWITCH them out, or DELETE");
        }
        Ok(Write::Truncate { names, restart, cascade: self.take_any(&["CASCADE", "RESTRICT"]) == Some("CASCADE") })
    }

    fn prepare(&mut self) -> Result<SessionCommand> {
        let name = self.name()?.spelling();
        let types = if *self.peek() == Token::LParen { self.list_in_parentheses(Self::data_type)? } else { Vec::new() };
        self.expect("AS")?;
        Ok(SessionCommand::Prepare { name, types, text: self.spanned(Self::preparable)?.1 })
    }

    fn preparable(&mut self) -> Result<()> {
        if self.dml()?.is_some() { Ok(()) } else { self.query().map(drop) }
    }

    /// PostgreSQL's `EXECUTE name (arguments)`, and not T-SQL's.
    fn at_execute(&self) -> bool {
        self.at("EXECUTE")
            && matches!(self.peek_nth(1), Token::Word(word) if !word.value.to_lowercase().starts_with("sp_"))
            && matches!(self.peek_nth(2), Token::LParen | Token::SemiColon | Token::EOF)
    }

    fn execute(&mut self) -> Result<Statement> {
        self.expect("EXECUTE")?;
        let (name, mut arguments) = (self.name()?.spelling(), Expressions::default());
        if self.take_token(&Token::LParen) {
            arguments = self.expressions()?;
            self.expect_token(&Token::RParen)?;
        }
        Ok(Statement::Execute { name, arguments })
    }

    fn set(&mut self) -> Result<Statement> {
        if let Some(words) = self.take_any(&["TRANSACTION", "SESSION CHARACTERISTICS AS TRANSACTION"]) {
            let modes = self.transaction_modes()?;
            return Ok(Statement::Setting(Setting::Transaction { modes, session: words != "TRANSACTION" }));
        }
        if self.take("CONSTRAINTS") {
            let names = if self.take("ALL") { Vec::new() } else { self.list(Self::qualified_name)? };
            let mode =
                self.take_any(&["DEFERRED", "IMMEDIATE"]).ok_or_else(|| self.expected("DEFERRED or IMMEDIATE"))?;
            return Ok(Statement::Write(Write::SetConstraints { names, defers: mode == "DEFERRED" }));
        }
        let local = !self.at("SESSION AUTHORIZATION") && self.take_any(&["SESSION", "LOCAL"]) == Some("LOCAL");
        if super::tokens::is_one_of(self.peek(), TSQL_OPTIONS) {
            self.note_tsql();
        }
        if self.take("STATISTICS") {
            self.list(Self::name)?;
            self.value()?;
            let message = "linkwire sends no statistics: use EXPLAIN ANALYZE".into();
            return Ok(Statement::Session(SessionCommand::Needless { tag: "SET", message }));
        }
        if self.take("IDENTITY_INSERT") {
            let (table, allowed) = (self.qualified_name()?, self.value()?);
            return Ok(Statement::Session(SessionCommand::IdentityInsert(
                crate::types::parse_bool(&allowed)?.then_some(table),
            )));
        }
        if *self.peek_nth(1) == Token::Comma {
            return Ok(Statement::Setting(Setting::SetEach {
                names: self.list(Self::option_name)?,
                value: self.value()?,
            }));
        }
        self.new_setting(local).map(Statement::Setting)
    }

    /// `name TO value`.
    pub fn new_setting(&mut self, local: bool) -> Result<Setting> {
        let name = self.setting_name()?;
        // Both are optional, as in `SET TIME ZONE 'UTC'` and `SET FMTONLY ON`.
        let _ = self.take("TO") || self.take_token(&Token::Eq);
        let default = self.take("DEFAULT") || name == "timezone" && self.take("LOCAL");
        if super::tokens::variable(self.peek()).is_some() {
            bail!(FEATURE_NOT_SUPPORTED, "SET {name} to a variable is not supported");
        }
        if name == "timezone" && self.take("INTERVAL") {
            return Ok(Setting::Set { name, values: vec![self.zone_interval()?], local });
        }
        let values = if default { Vec::new() } else { self.list(Self::value)? };
        Ok(Setting::Set { name, values, local })
    }

    /// What follows `SET TIME ZONE INTERVAL`, as a number of hours.
    fn zone_interval(&mut self) -> Result<String> {
        let text = self.string()?;
        let in_hours = self.take_any(&["HOUR TO MINUTE", "HOUR"]).is_some() && text.parse::<f64>().is_ok();
        match Value::from_text(&SqlType::Interval, &if in_hours { text + " hours" } else { text }, Zone::UTC)?.scalar {
            ScalarValue::IntervalMonthDayNano(Some(span)) if span.months == 0 && span.days == 0 => {
                Ok((span.nanoseconds as f64 / 3.6e12).to_string())
            }
            _ => bail!(INVALID_PARAMETER_VALUE, "a time zone's interval cannot have months or days"),
        }
    }

    pub fn setting_name(&mut self) -> Result<String> {
        const PHRASES: &[(&str, &str)] = &[
            ("TIME ZONE", "timezone"),
            ("TRANSACTION ISOLATION LEVEL", "transaction_isolation"),
            ("SESSION AUTHORIZATION", "session_authorization"),
            ("NAMES", "client_encoding"),
            ("SCHEMA", "search_path"),
        ];
        if let Some((_, name)) = PHRASES.iter().find(|(words, _)| self.take(words)) {
            return Ok(name.to_string());
        }
        Ok(self.dotted_names()?.iter().map(|part| part.text.to_lowercase()).collect::<Vec<_>>().join("."))
    }

    fn transaction_control(&mut self) -> Result<Option<TransactionControl>> {
        let verbs = ["BEGIN", "START TRANSACTION", "COMMIT", "END", "ROLLBACK", "ABORT", "SAVEPOINT", "RELEASE"];
        if self.at("SAVE") || ["BEGIN TRAN", "COMMIT TRAN", "ROLLBACK TRAN"].iter().any(|words| self.at(words)) {
            self.note_tsql();
        }
        if self.take_any(&["SAVE TRANSACTION", "SAVE TRAN"]).is_some() {
            return Ok(Some(TransactionControl::Savepoint(self.name()?.spelling())));
        }
        let Some(verb) = self.take_any(&verbs) else { return Ok(None) };
        let mut name = None;
        if !matches!(verb, "SAVEPOINT" | "RELEASE") {
            let modes = ["ISOLATION", "READ", "NOT", "DEFERRABLE", "TO", "AND"];
            let is_named = self.take_any(&["TRANSACTION", "TRAN", "WORK"]).is_some()
                && matches!(self.peek(), Token::Word(word) if !super::tokens::starts_statement(word))
                && !modes.iter().any(|word| self.at(word));
            // T-SQL's transactions may have names, which matter only to a rollback.
            name = is_named.then(|| self.name()).transpose()?.map(|name| name.spelling());
            if let Some(name) = name.take_if(|_| verb == "ROLLBACK") {
                return Ok(Some(TransactionControl::RollbackNamed(name)));
            }
        }
        if matches!(verb, "COMMIT" | "END" | "ROLLBACK" | "ABORT") && !self.take("AND NO CHAIN") && self.at("AND CHAIN")
        {
            crate::bail!(FEATURE_NOT_SUPPORTED, "{verb} AND CHAIN is not supported");
        }
        Ok(Some(match verb {
            "BEGIN" | "START TRANSACTION" => {
                TransactionControl::Begin(TransactionModes { name, ..self.transaction_modes()? })
            }
            "COMMIT" | "END" => TransactionControl::Commit,
            "ROLLBACK" if self.take("TO") => TransactionControl::RollbackTo(self.savepoint()?),
            "ROLLBACK" | "ABORT" => TransactionControl::Rollback,
            "SAVEPOINT" => TransactionControl::Savepoint(self.name()?.spelling()),
            _ => TransactionControl::Release(self.savepoint()?),
        }))
    }

    fn savepoint(&mut self) -> Result<String> {
        self.take("SAVEPOINT");
        Ok(self.name()?.spelling())
    }

    fn transaction_modes(&mut self) -> Result<TransactionModes> {
        let mut modes = TransactionModes::default();
        // DEFERRABLE concerns read-only transactions, which never fail to serialize here.
        while let Some(mode) =
            self.take_any(&["ISOLATION LEVEL", "READ ONLY", "READ WRITE", "NOT DEFERRABLE", "DEFERRABLE"])
        {
            match mode {
                "ISOLATION LEVEL" => {
                    let level = self.take_any(ISOLATION_LEVELS).ok_or_else(|| self.expected("an isolation level"))?;
                    modes.isolation =
                        Some(if level == "SNAPSHOT" { "repeatable read".into() } else { level.to_lowercase() });
                }
                "READ ONLY" | "READ WRITE" => modes.read_only = Some(mode == "READ ONLY"),
                _ => {}
            }
            self.take_token(&Token::Comma);
        }
        Ok(modes)
    }
}
