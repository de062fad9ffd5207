//! T-SQL's cursors: `DECLARE c CURSOR`, `OPEN`, `FETCH ... INTO`, `CLOSE` and `DEALLOCATE`.

use datafusion::sql::sqlparser::ast::{self, Expr};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Expressions;
use super::reader::Reader;
use super::script::{CursorOp, Op};
use crate::bail;
use crate::error::Result;

impl Reader<'_> {
    /// Reads a statement on a cursor, if one comes next.
    pub fn script_cursor(&mut self) -> Result<Option<Op>> {
        if self.at("DEALLOCATE ALL") || self.at("DEALLOCATE PREPARE") {
            return Ok(None);
        }
        let Some(verb) = self.take_any(&["DECLARE", "OPEN", "FETCH", "CLOSE", "DEALLOCATE"]) else { return Ok(None) };
        let movement = if verb == "FETCH" { Some(self.movement()?) } else { None };
        self.take("GLOBAL");
        let name = self.option_name()?;
        let op = match (verb, movement) {
            (_, Some((count, is_absolute))) => {
                let variable = |reader: &mut Self| reader.take_variable().ok_or_else(|| reader.expected("a variable"));
                let into = if self.take("INTO") { self.list(variable)? } else { Vec::new() };
                CursorOp::Fetch { count, is_absolute, into }
            }
            ("DECLARE", _) => self.script_cursor_declaration(false)?,
            ("OPEN", _) => CursorOp::Open,
            ("CLOSE", _) => CursorOp::Close,
            _ => CursorOp::Deallocate,
        };
        Ok(Some(Op::Cursor(name, op)))
    }

    /// All that follows a cursor's name, or the `=` after its variable.
    pub fn script_cursor_declaration(&mut self, mut is_local: bool) -> Result<CursorOp> {
        let options = [
            "CURSOR",
            "INSENSITIVE",
            "LOCAL",
            "GLOBAL",
            "FORWARD_ONLY",
            "SCROLL",
            "STATIC",
            "FAST_FORWARD",
            "READ_ONLY",
            "TYPE_WARNING",
        ];
        let (mut scrolls, mut is_forward) = (false, false);
        while let Some(option) = self.take_any(&options) {
            is_local |= option == "LOCAL";
            scrolls |= matches!(option, "SCROLL" | "STATIC");
            is_forward |= option == "FORWARD_ONLY";
        }
        if let Some(option) = self.take_any(&["DYNAMIC", "KEYSET", "SCROLL_LOCKS", "OPTIMISTIC"]) {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "a {option} cursor is not supported: a cursor has the rows of when it was opened"
            );
        }
        self.expect("FOR")?;
        Ok(CursorOp::Declare { query: self.query()?, is_local, scrolls: scrolls && !is_forward })
    }

    fn movement(&mut self) -> Result<(Expressions, bool)> {
        let rows = |count: i32| Expressions::of(Expr::value(ast::Value::Number(count.to_string(), false)), 0);
        let movement = match self.take_any(&["NEXT", "PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE"]) {
            None | Some("NEXT") => (rows(1), false),
            Some("PRIOR") => (rows(-1), false),
            Some("FIRST") => (rows(1), true),
            Some("LAST") => (rows(-1), true),
            Some(word) => (self.lone(Self::expression)?, word == "ABSOLUTE"),
        };
        self.take("FROM");
        Ok(movement)
    }

    /// Whether a cursor's statement comes next in the form that only PostgreSQL has, as drivers send it.
    pub fn at_postgres_cursor(&self) -> bool {
        self.at("FETCH FORWARD")
            || self.at("FETCH ALL")
            || self.at("FETCH") && matches!(self.peek_nth(1), Token::Number(..))
    }
}
