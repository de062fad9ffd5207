//! The statements of a message or a script, and the dialect that they are in.

use std::sync::Arc;

use super::Script;
use super::batch::Compiler;
use super::reader::Reader;
use super::script::{Op, Step};
use super::{CopyTo, Ddl, Setting, Statement, TransactionControl, Write};
use crate::bail;
use crate::error::{Error, Result, SqlState};
use crate::types::Dialect;

/// How often one text may change its dialect. Each change reads the rest of it anew.
const MAX_SWITCHES: usize = 100;

/// The value of `linkwire.dialect`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Mode {
    /// T-SQL for a text with a statement that only T-SQL has, and PostgreSQL for any other
    #[default]
    Auto,
    Postgres,
    Tsql,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Postgres => "postgres",
            Self::Tsql => "tsql",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Auto, Self::Postgres, Self::Tsql].into_iter().find(|mode| mode.name().eq_ignore_ascii_case(name))
    }

    /// The mode for the statements that a job or a hook of this dialect runs. A block of T-SQL is T-SQL in any job.
    pub fn of_stored(dialect: Dialect) -> Self {
        if dialect.is_tsql() { Self::Tsql } else { Self::Auto }
    }

    /// The mode that a statement sets, if it sets one.
    pub(super) fn set_by(statement: &Statement) -> Option<Self> {
        match statement {
            Statement::Setting(Setting::Set { name, values, .. }) if name == "linkwire.dialect" => {
                values.first().map_or(Some(Self::Auto), |value| Self::named(value))
            }
            Statement::Setting(Setting::Reset { name }) if name == "linkwire.dialect" => Some(Self::Auto),
            _ => None,
        }
    }
}

/// A statement or a T-SQL batch, and where it stands in its text.
pub struct Piece {
    pub statement: Statement,
    pub text: Arc<str>,
    pub line: u64,
    pub dialect: Dialect,
    /// The n of `GO n`.
    pub times: usize,
}

impl Piece {
    /// Its steps, of which a statement is the only one.
    pub fn as_script(&self) -> Arc<Script> {
        match &self.statement {
            Statement::Batch { script, .. } => script.clone(),
            statement => {
                let steps = vec![Step { op: Op::Run(statement.clone()), line: self.line, handler: None, catch: None }];
                Arc::new(Script { steps, dialect: self.dialect, ..Script::default() })
            }
        }
    }
}

/// What has been read up to the end of a text, or up to a statement that changes the mode.
#[derive(Default)]
struct Section {
    pieces: Vec<Piece>,
    /// Whether it has a statement that only T-SQL has.
    is_tsql_only: bool,
    /// The new mode, and the byte offset from which it holds.
    switch: Option<(Mode, usize)>,
}

/// The statements of a message, each as often as it is to run.
pub fn parse(text: &str, mode: Mode) -> Result<Vec<Statement>> {
    let pieces = pieces(text, mode)?;
    crate::work::require(pieces.iter().map(|piece| piece.times).sum::<usize>() * size_of::<Statement>())?;
    Ok(pieces.into_iter().flat_map(|piece| std::iter::repeat_n(piece.statement, piece.times)).collect())
}

/// In PostgreSQL's dialect each statement is a piece, and in T-SQL each batch.
pub fn pieces(text: &str, mode: Mode) -> Result<Vec<Piece>> {
    sections(text, mode, |text, mode| match mode {
        Mode::Tsql => read(text, Dialect::Tsql, |reader| reader.batches(mode)),
        Mode::Auto | Mode::Postgres => decide(text, mode),
    })
}

/// As [`pieces`], but it goes on after a statement that cannot be read, and returns the errors too.
pub fn problems(text: &str, mode: Mode) -> Result<(Vec<Piece>, Vec<Error>)> {
    let mut all = Vec::new();
    let pieces = sections(text, mode, |text, mode| {
        let is_tsql = mode == Mode::Tsql || mode == Mode::Auto && decide(text, mode).is_ok_and(|it| it.is_tsql_only);
        read(text, if is_tsql { Dialect::Tsql } else { Dialect::Postgres }, |reader| {
            reader.problems = Some(Vec::new());
            let section = if is_tsql { reader.batches(mode) } else { reader.statements(mode) };
            all.extend(reader.problems.take().into_iter().flatten());
            section
        })
    })?;
    Ok((pieces, all))
}

fn sections(text: &str, mode: Mode, mut read: impl FnMut(&str, Mode) -> Result<Section>) -> Result<Vec<Piece>> {
    let text = text.trim_start_matches('\u{feff}');
    let Section { mut pieces, mut switch, .. } = read(text, mode)?;
    let mut rest = String::new();
    for _ in 0..MAX_SWITCHES {
        let Some((mode, offset)) = switch else { return Ok(pieces) };
        // What has been read becomes blank, so that lines and positions stay the same.
        let (before, after) = if rest.is_empty() { text } else { &rest }.split_at(offset);
        rest = before.chars().map(|c| if c == '\n' { c } else { ' ' }).chain(after.chars()).collect();
        let section = read(&rest, mode)?;
        pieces.extend(section.pieces);
        switch = section.switch;
    }
    bail!(PROGRAM_LIMIT_EXCEEDED, "a text can change linkwire.dialect at most {MAX_SWITCHES} times")
}

fn read(text: &str, dialect: Dialect, section: impl FnOnce(&mut Reader) -> Result<Section>) -> Result<Section> {
    Reader::read_in(dialect, text, |reader| {
        let section = section(reader)?;
        reader.skip_rest();
        Ok(section)
    })
}

/// Reads a text in PostgreSQL's dialect, unless the mode is `auto` and some statement is one that only T-SQL has.
fn decide(text: &str, mode: Mode) -> Result<Section> {
    let is_unreadable = |error: &Error| {
        [SqlState::SYNTAX_ERROR, SqlState::UNDEFINED_OBJECT, SqlState::UNDEFINED_PARAMETER].contains(error.state())
    };
    let plain = match read(text, Dialect::Postgres, |reader| reader.statements(mode)) {
        Ok(section) if section.is_tsql_only && mode == Mode::Auto => Ok(section),
        Err(error) if is_unreadable(&error) => Err(error),
        settled => return settled,
    };
    let tsql = read(text, Dialect::Tsql, |reader| reader.batches(mode));
    let refusal = match (plain, tsql) {
        (Ok(_), tsql) => return tsql,
        (Err(_), Ok(section)) if section.is_tsql_only && mode == Mode::Auto || defines_only_routines(&section) => {
            return Ok(section);
        }
        (Err(refusal), Ok(section)) if section.is_tsql_only => {
            return Err(refusal.hint("The text is T-SQL, and linkwire.dialect is postgres."));
        }
        // The reading that came further is the likelier one.
        (Err(refusal), Err(error)) => {
            return Err(if error.report().position >= refusal.report().position { error } else { refusal });
        }
        (Err(refusal), Ok(_)) => refusal,
    };
    // Semicolons decide nothing, so PostgreSQL's statements may do without them too.
    let loosely = Reader::read_loosely(text, |reader| {
        let section = reader.as_script(|reader| reader.statements(mode))?;
        reader.skip_rest();
        Ok(section)
    });
    loosely.map_err(|_| refusal)
}

/// A procedure's body is T-SQL whatever its message is.
fn defines_only_routines(section: &Section) -> bool {
    let defines =
        |step: &Step| matches!(step.op, Op::Run(Statement::Ddl(Ddl::CreateProcedure { .. } | Ddl::CreateJob { .. })));
    section
        .pieces
        .iter()
        .all(|piece| matches!(&piece.statement, Statement::Batch { script, .. } if script.steps.iter().all(defines)))
}

impl Reader<'_> {
    fn statements(&mut self, mode: Mode) -> Result<Section> {
        let mut section = Section::default();
        while section.switch.is_none() && self.next_statement() {
            let line = self.line();
            let read = self.recovering(|reader| {
                let (statement, text, _) = reader.spanned(|reader| reader.placing_errors(Reader::statement))?;
                if reader.at_boundary() {
                    Ok((statement, text))
                } else {
                    Err(reader.expected("the end of the statement"))
                }
            });
            if let Some((statement, text)) = read? {
                section.switch = Mode::set_by(&statement).filter(|new| *new != mode).map(|new| (new, self.offset()));
                section.pieces.push(Piece {
                    statement,
                    text,
                    line,
                    dialect: Dialect::Postgres,
                    times: self.repetitions()?,
                });
            }
        }
        section.is_tsql_only = self.has_seen_tsql;
        Ok(section)
    }

    fn batches(&mut self, mode: Mode) -> Result<Section> {
        let mut section = Section::default();
        while section.switch.is_none() && self.next_statement() {
            let (line, is_tsql_begin) = (self.line(), self.at("BEGIN TRAN") || self.at("BEGIN TRANSACTION"));
            let mut compiler = Compiler::default();
            let ((), text, parameters) = self.spanned(|reader| reader.batch(&mut compiler))?;
            section.switch = compiler.mode.filter(|new| *new != mode).map(|new| (new, self.offset()));
            let statement = match &compiler.script.steps[..] {
                // These concern the protocol, or a transaction that may have failed.
                [Step { op: Op::Run(statement), .. }] if stands_alone(statement) && !is_tsql_begin => statement.clone(),
                _ => Statement::Batch { script: compiler.script.into(), parameters },
            };
            section.pieces.push(Piece { statement, text, line, dialect: Dialect::Tsql, times: self.repetitions()? });
        }
        section.is_tsql_only = self.has_seen_tsql;
        Ok(section)
    }
}

fn stands_alone(statement: &Statement) -> bool {
    if let Statement::Setting(Setting::Set { name, .. } | Setting::Reset { name }) = statement {
        return name == "role";
    }
    matches!(
        statement,
        Statement::CopyTo(CopyTo { export: None, .. })
            | Statement::Write(Write::CopyFrom(_))
            | Statement::Cursor(_)
            | Statement::Show(_)
            | Statement::Explain { .. }
            | Statement::Transaction(
                TransactionControl::Begin(_)
                    | TransactionControl::Commit
                    | TransactionControl::Rollback
                    | TransactionControl::RollbackTo(_)
            )
    )
}
