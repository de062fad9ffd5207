//! `DECLARE ... CURSOR`, `FETCH`, `MOVE` and `CLOSE`.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::Query;
use super::reader::Reader;
use crate::error;
use crate::error::Result;

#[derive(Clone)]
pub enum CursorCommand {
    Declare(Declaration),
    /// `FETCH`, or with `moves`, `MOVE`.
    Fetch {
        name: String,
        direction: Direction,
        moves: bool,
    },
    /// One cursor, or all.
    Close(Option<String>),
}

#[derive(Clone)]
pub struct Declaration {
    pub name: String,
    pub binary: bool,
    pub scroll: bool,
    /// Whether it outlasts its transaction.
    pub hold: bool,
    pub query: Query,
}

/// A negative number counts backward.
#[derive(Clone, Copy, Debug)]
pub enum Direction {
    /// So many rows from the current one.
    Rows(i64),
    /// The one row with this number.
    Absolute(i64),
    /// The one row so far from the current one.
    Relative(i64),
}

impl Reader<'_> {
    pub fn cursor_command(&mut self) -> Result<Option<CursorCommand>> {
        Ok(Some(match self.take_any(&["DECLARE", "FETCH", "MOVE", "CLOSE ALL", "CLOSE"]) {
            None => return Ok(None),
            Some("DECLARE") => CursorCommand::Declare(self.cursor_declaration()?),
            Some("CLOSE ALL") => CursorCommand::Close(None),
            Some("CLOSE") => CursorCommand::Close(Some(self.name()?.spelling())),
            Some(verb) => {
                let direction = self.direction()?;
                self.take_any(&["FROM", "IN"]);
                CursorCommand::Fetch { name: self.name()?.spelling(), direction, moves: verb == "MOVE" }
            }
        }))
    }

    fn cursor_declaration(&mut self) -> Result<Declaration> {
        let (name, mut binary, mut scroll) = (self.name()?.spelling(), false, false);
        while let Some(option) = self.take_any(&["BINARY", "INSENSITIVE", "ASENSITIVE", "NO SCROLL", "SCROLL"]) {
            binary |= option == "BINARY";
            scroll |= option == "SCROLL";
        }
        self.expect("CURSOR")?;
        let hold = self.take_any(&["WITH HOLD", "WITHOUT HOLD"]) == Some("WITH HOLD");
        self.expect("FOR")?;
        Ok(Declaration { name, binary, scroll, hold, query: self.query()? })
    }

    fn direction(&mut self) -> Result<Direction> {
        let words = ["NEXT", "PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE", "FORWARD", "BACKWARD"];
        let word = self.take_any(&words);
        let count = match self.peek() {
            Token::Number(..) | Token::Minus => {
                let count = self.value()?.parse::<i64>().ok().filter(|count| *count != i64::MIN);
                Some(count.ok_or_else(|| error!(SYNTAX_ERROR, "a cursor moves by a whole number of rows"))?)
            }
            _ => self.take("ALL").then_some(i64::MAX),
        };
        Ok(match (word, count) {
            (Some("NEXT"), None) => Direction::Rows(1),
            (Some("PRIOR"), None) => Direction::Rows(-1),
            (Some("FIRST"), None) => Direction::Absolute(1),
            (Some("LAST"), None) => Direction::Absolute(-1),
            (Some("ABSOLUTE"), Some(number)) => Direction::Absolute(number),
            (Some("RELATIVE"), Some(number)) => Direction::Relative(number),
            (Some("FORWARD") | None, count) => Direction::Rows(count.unwrap_or(1)),
            (Some("BACKWARD"), count) => Direction::Rows(-count.unwrap_or(1)),
            _ => return Err(self.expected("a direction such as NEXT or FORWARD 10")),
        })
    }
}
