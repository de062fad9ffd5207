//! Text files as editors save them, and the SQL files that run at start-up.

use std::path::Path;

use crate::error;
use crate::error::{Error, Result, SqlState};
use crate::session::Session;
use crate::sql::Mode;
use crate::sql::{self, Piece, Statement};

/// Reads UTF-8, or UTF-16 if a byte order mark says so.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes =
        std::fs::read(path).map_err(|why| Error::from(why).about(format_args!("cannot read {}", path.display())))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(with_line_feeds(text.into_owned())),
        _ => Err(error!(CHARACTER_NOT_IN_REPERTOIRE, "{} is not UTF-8 text", path.display())
            .hint("Save it as UTF-8, or as UTF-16 with a byte order mark.")),
    }
}

/// A lone CR ends a line only in a file whose lines have no other end. Elsewhere it may be part of a string.
fn with_line_feeds(text: String) -> String {
    if text.trim_end().contains('\n') { text } else { text.replace('\r', "\n") }
}

/// The number of the line on which `before` ends.
pub fn line_after(before: impl Iterator<Item = char>) -> usize {
    before.filter(|character| *character == '\n').count() + 1
}

/// The statements of a file. An error names the file and the line.
pub fn pieces(name: &str, text: &str, mode: Mode) -> Result<Vec<Piece>> {
    sql::pieces(text, mode).map_err(|error| match error.report().position {
        Some(at) => error.about(format_args!("{name}, line {}", line_after(text.chars().take(at.saturating_sub(1))))),
        None => error.about(name),
    })
}

pub struct Script {
    pub name: String,
    pub statements: Vec<Statement>,
}

impl Script {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(path.display().to_string(), &read_text(path)?)
    }

    pub fn parse(name: String, text: &str) -> Result<Self> {
        Ok(Self {
            statements: pieces(&name, text, Mode::Auto)?
                .into_iter()
                .flat_map(|piece| std::iter::repeat_n(piece.statement, piece.times))
                .collect(),
            name,
        })
    }

    /// Stops at the first statement that fails.
    pub async fn run(self, mut session: Session) -> Result<()> {
        const EXISTS: [SqlState; 3] =
            [SqlState::DUPLICATE_OBJECT, SqlState::DUPLICATE_TABLE, SqlState::DUPLICATE_SCHEMA];
        for (statement, number) in self.statements.into_iter().zip(1..) {
            session.run(statement).await.map_err(|error| {
                let error = error.about(format_args!("{}, statement {number}", self.name));
                match EXISTS.contains(error.state()) {
                    true => error.hint("The file runs at every start, so write IF NOT EXISTS or OR REPLACE."),
                    false => error,
                }
            })?;
        }
        session.finish().map_err(|error| error.about(&self.name))
    }
}
