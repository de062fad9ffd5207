//! Statements that define nothing: queries, settings, transactions and `EXEC`.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::{Expressions, Statement, TransactionModes};
use crate::error::Result;
use crate::types::SqlType;
use crate::{bail, error};

/// Statements of PostgreSQL and T-SQL that linkwire knows of, and refuses by name.
const UNSUPPORTED: &[&str] = &[
    "ANALYZE",
    "CALL",
    "CHECKPOINT",
    "CLUSTER",
    "COMMENT",
    "DELETE",
    "DO",
    "IF",
    "INSERT",
    "LISTEN",
    "LOCK",
    "MERGE",
    "NOTIFY",
    "PRINT",
    "REINDEX",
    "TRUNCATE",
    "UPDATE",
    "USE",
    "VACUUM",
];

const ISOLATION_LEVELS: &[&str] = &["READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];

impl Reader<'_> {
    pub fn statement(&mut self) -> Result<Statement> {
        if self.at_query() {
            return Ok(Statement::Query(self.query()?));
        }
        if let Some(statement) = self.transaction_control()? {
            return Ok(statement);
        }
        if let Some(statement) = self.definition()? {
            return Ok(statement);
        }
        if let Some(statement) = self.cursor_statement()? {
            return Ok(statement);
        }
        if let Some(tag) = self.take_any(&["DISCARD PLANS", "DISCARD SEQUENCES", "DISCARD TEMP"]) {
            return Ok(Statement::Idle(tag));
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
            "DEALLOCATE",
        ];
        Ok(match self.take_any(&verbs) {
            Some("COPY") => self.copy()?,
            Some("PREPARE") => self.prepare()?,
            Some("UNLISTEN") if self.take_token(&Token::Mul) => Statement::Idle("UNLISTEN"),
            Some("UNLISTEN") => self.name().map(|_| Statement::Idle("UNLISTEN"))?,
            Some("EXPLAIN") => self.explain()?,
            Some("SET") => self.set()?,
            Some("RESET ALL") => Statement::ResetAll,
            Some("RESET") => Statement::Set { name: self.setting_name()?, values: Vec::new(), local: false },
            Some("SHOW") => Statement::Show(self.setting_name()?),
            Some("DISCARD ALL") => Statement::DiscardAll,
            Some(_) => {
                self.take("PREPARE");
                Statement::Deallocate(if self.take("ALL") { None } else { Some(self.name()?.spelling()) })
            }
            None if self.at_execute() => self.execute()?,
            None if self.take_any(&["EXEC", "EXECUTE"]).is_some() || self.at("sp_describe_first_result_set") => {
                self.exec()?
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

    fn prepare(&mut self) -> Result<Statement> {
        let name = self.name()?.spelling();
        let types = if *self.peek() == Token::LParen { self.list_in_parentheses(Self::data_type)? } else { Vec::new() };
        self.expect("AS")?;
        Ok(Statement::Prepare { name, types, text: self.query()?.text })
    }

    /// PostgreSQL's `EXECUTE name (arguments)`, and not T-SQL's.
    fn at_execute(&self) -> bool {
        self.at("EXECUTE")
            && matches!(self.peek_nth(1), Token::Word(_))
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

    fn explain(&mut self) -> Result<Statement> {
        let is_option = |token: &Token| match token {
            Token::Word(word) => !["SELECT", "WITH", "VALUES"].contains(&word.value.to_uppercase().as_str()),
            _ => false,
        };
        let mut analyze = self.take_any(&["ANALYZE", "ANALYSE"]).is_some();
        if *self.peek() == Token::LParen && is_option(self.peek_nth(1)) {
            for (option, value) in self.list_in_parentheses(|reader| {
                let option = reader.name()?.spelling();
                let bare = matches!(reader.peek(), Token::Comma | Token::RParen);
                Ok((option, if bare { "on".into() } else { reader.value()? }))
            })? {
                match (option.as_str(), value.as_str()) {
                    ("analyze", "on" | "true" | "1") => analyze = true,
                    ("analyze" | "verbose" | "costs" | "buffers", "off" | "false" | "0") | ("format", "text") => {}
                    _ => bail!(FEATURE_NOT_SUPPORTED, "EXPLAIN option \"{option} {value}\" is not supported"),
                }
            }
        }
        if self.take("VERBOSE") {
            bail!(FEATURE_NOT_SUPPORTED, "EXPLAIN option \"verbose\" is not supported");
        }
        Ok(Statement::Explain { analyze, query: self.query()? })
    }

    fn set(&mut self) -> Result<Statement> {
        if let Some(words) = self.take_any(&["TRANSACTION", "SESSION CHARACTERISTICS AS TRANSACTION"]) {
            return Ok(Statement::SetTransaction { modes: self.transaction_modes()?, session: words != "TRANSACTION" });
        }
        let local = !self.at("SESSION AUTHORIZATION") && self.take_any(&["SESSION", "LOCAL"]) == Some("LOCAL");
        let name = self.setting_name()?;
        // Both are optional, as in `SET TIME ZONE 'UTC'` and `SET FMTONLY ON`.
        let _ = self.take("TO") || self.take_token(&Token::Eq);
        let default = self.take("DEFAULT") || name == "timezone" && self.take("LOCAL");
        Ok(Statement::Set { name, values: if default { Vec::new() } else { self.list(Self::value)? }, local })
    }

    fn setting_name(&mut self) -> Result<String> {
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

    fn transaction_control(&mut self) -> Result<Option<Statement>> {
        let verbs = ["BEGIN", "START TRANSACTION", "COMMIT", "END", "ROLLBACK", "ABORT", "SAVEPOINT", "RELEASE"];
        let Some(verb) = self.take_any(&verbs) else { return Ok(None) };
        if !matches!(verb, "SAVEPOINT" | "RELEASE") {
            self.take_any(&["TRANSACTION", "TRAN", "WORK"]);
        }
        Ok(Some(match verb {
            "BEGIN" | "START TRANSACTION" => Statement::Begin(self.transaction_modes()?),
            "COMMIT" | "END" => Statement::Commit,
            "ROLLBACK" if self.take("TO") => Statement::RollbackTo(self.savepoint()?),
            "ROLLBACK" | "ABORT" => Statement::Rollback,
            "SAVEPOINT" => Statement::Savepoint(self.name()?.spelling()),
            _ => Statement::Release(self.savepoint()?),
        }))
    }

    fn savepoint(&mut self) -> Result<String> {
        self.take("SAVEPOINT");
        Ok(self.name()?.spelling())
    }

    fn transaction_modes(&mut self) -> Result<TransactionModes> {
        let mut modes = TransactionModes::default();
        // DEFERRABLE matters only to transactions that can fail to serialize.
        while let Some(mode) =
            self.take_any(&["ISOLATION LEVEL", "READ ONLY", "READ WRITE", "NOT DEFERRABLE", "DEFERRABLE"])
        {
            match mode {
                "ISOLATION LEVEL" => {
                    let level = self.take_any(ISOLATION_LEVELS).ok_or_else(|| self.expected("an isolation level"))?;
                    modes.isolation = Some(level.to_lowercase());
                }
                "READ ONLY" | "READ WRITE" => modes.read_only = Some(mode == "READ ONLY"),
                _ => {}
            }
            self.take_token(&Token::Comma);
        }
        Ok(modes)
    }

    fn exec(&mut self) -> Result<Statement> {
        const PROCEDURE: &str = "sp_describe_first_result_set";
        let name = self.dotted_names()?.pop().map(|name| name.text).unwrap_or_default();
        if !name.eq_ignore_ascii_case(PROCEDURE) {
            return Err(error!(UNDEFINED_FUNCTION, "procedure \"{name}\" does not exist").suggest(&name, [PROCEDURE]));
        }
        let [text, declarations, browse] = self.arguments(["tsql", "params", "browse_information_mode"])?;
        let Some(text) = text else { bail!(UNDEFINED_PARAMETER, "{PROCEDURE} needs the query as its first argument") };
        if browse.is_some_and(|mode| mode != "0") {
            bail!(FEATURE_NOT_SUPPORTED, "@browse_information_mode other than 0 is not supported");
        }
        let declared = Reader::read(&declarations.unwrap_or_default(), &[], |reader| {
            if reader.at_end() { Ok(Vec::new()) } else { reader.list(Reader::declaration) }
        })?;
        let (variables, parameters): (Vec<_>, Vec<_>) = declared.into_iter().unzip();
        // Positions in the inner text would point at the wrong place in the outer.
        let query =
            Reader::read(&text, &variables, |reader| reader.query()).map_err(|error| error.without_position())?;
        Ok(Statement::DescribeFirstResultSet { query, parameters })
    }

    /// A procedure's constant arguments, given by position or as `@name = value`.
    fn arguments<const N: usize>(&mut self, names: [&str; N]) -> Result<[Option<String>; N]> {
        let mut values = [const { None }; N];
        let mut position = 0;
        self.list(|reader| {
            if reader.take_token(&Token::AtSign) {
                let name = reader.name()?.spelling();
                position = names.iter().position(|known| *known == name).ok_or_else(|| {
                    error!(UNDEFINED_PARAMETER, "the procedure has no parameter @{name}").suggest(&name, names)
                })?;
                reader.expect_token(&Token::Eq)?;
            }
            let slot = values.get_mut(position).ok_or_else(|| reader.expected("no more arguments"))?;
            *slot = if reader.take("NULL") { None } else { Some(reader.value()?) };
            position += 1;
            Ok(())
        })?;
        Ok(values)
    }

    /// `@name type`.
    fn declaration(&mut self) -> Result<(String, SqlType)> {
        self.expect_token(&Token::AtSign)?;
        let name = self.name()?.text;
        self.take("AS");
        Ok((name, self.data_type()?))
    }
}
