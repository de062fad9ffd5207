//! `EXPLAIN` and its options.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::Statement;
use super::reader::Reader;
use super::tokens::is_one_of;
use crate::bail;
use crate::error::Result;
use crate::types::{Column, SqlType, parse_bool};

#[derive(Clone, Copy)]
pub struct ExplainOptions {
    pub analyze: bool,
    pub json: bool,
    pub costs: bool,
    /// Whether each step that has run shows its time.
    pub timing: bool,
    /// Whether a plan that has run ends with its totals.
    pub summary: bool,
}

impl ExplainOptions {
    pub fn columns(self) -> [Column; 1] {
        [Column::new("QUERY PLAN", if self.json { SqlType::Json } else { SqlType::Text })]
    }

    fn set(&mut self, option: &str, value: &str) -> Result<()> {
        match option {
            "analyze" | "analyse" => self.analyze = parse_bool(value)?,
            "costs" => self.costs = parse_bool(value)?,
            "timing" => self.timing = parse_bool(value)?,
            "summary" => self.summary = parse_bool(value)?,
            "format" if matches!(value, "text" | "json") => self.json = value == "json",
            "verbose" | "buffers" | "settings" | "wal" if !parse_bool(value)? => {}
            _ => bail!(FEATURE_NOT_SUPPORTED, "EXPLAIN option \"{option} {value}\" is not supported"),
        }
        Ok(())
    }
}

impl Reader<'_> {
    /// All that follows `EXPLAIN`.
    pub fn explain(&mut self) -> Result<Statement> {
        let analyze = self.take_any(&["ANALYZE", "ANALYSE"]).is_some();
        let mut options = ExplainOptions { analyze, json: false, costs: true, timing: true, summary: true };
        let is_option =
            matches!(self.peek_nth(1), Token::Word(_)) && !is_one_of(self.peek_nth(1), "SELECT WITH VALUES");
        if *self.peek() == Token::LParen && is_option {
            self.list_in_parentheses(|reader| {
                let option = reader.option_name()?;
                let is_bare = matches!(reader.peek(), Token::Comma | Token::RParen);
                options.set(&option, &if is_bare { "on".into() } else { reader.value()?.to_lowercase() })
            })?;
        }
        if self.take("VERBOSE") {
            options.set("verbose", "on")?;
        }
        if self.dml()?.is_some() {
            bail!(FEATURE_NOT_SUPPORTED, "EXPLAIN of INSERT, UPDATE, DELETE or MERGE is not supported");
        }
        Ok(Statement::Explain { options, query: self.query()? })
    }
}
