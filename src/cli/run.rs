//! `linkwire run`: sends a script to a running server.
//!
//! The file is cut up by the server's own grammar, so nothing is sent if any of it cannot be read. Each statement
//! or T-SQL batch is a message of its own, and so commits on its own as it would in SQL Server.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;

use super::client::{Address, connect, send};
use super::script::{line_after, pieces, read_text};
use crate::error::{Error, Result};
use crate::sql::Mode;
use crate::sql::{self, CopyTo, Piece, Statement};
use crate::tsql;
use crate::{bail, error};

#[derive(Args)]
pub struct Options {
    /// The script, in UTF-8 or UTF-16
    file: PathBuf,
    /// The dialect that the script starts in
    #[arg(long, value_enum, default_value = "tsql")]
    dialect: Mode,
    /// List what would be refused, each with its line, and run nothing
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    address: Address,
}

pub async fn run(options: Options) -> Result<()> {
    let name = options.file.display().to_string();
    let text = read_text(&options.file)?;
    if options.check {
        return check(&name, &text, options.dialect);
    }
    let pieces = pieces(&name, &text, options.dialect)?;
    if let Some((line, error)) = pieces.iter().find_map(streamed_copy) {
        return Err(error.about(format_args!("{name}, line {line}")));
    }
    let mut wire = connect(&options.address).await?;
    let mut in_force = None;
    for piece in pieces.iter().flat_map(|piece| std::iter::repeat_n(piece, piece.times)) {
        if in_force != Some(piece.dialect) {
            let mode = if piece.dialect.is_tsql() { Mode::Tsql } else { Mode::Postgres };
            send(&mut wire, &format!("SET linkwire.dialect = {}", mode.name()), drop).await?;
        }
        // A rollback would take the setting back.
        let is_lasting = in_force == Some(piece.dialect) || !wire.is_in_transaction();
        in_force = (is_lasting && !piece.statement.sets_mode()).then_some(piece.dialect);
        let print = |fields: Vec<String>| {
            // The script goes on when nobody reads its output.
            let _ = writeln!(std::io::stdout(), "{}", fields.join("\t"));
        };
        send(&mut wire, &piece.text, print).await.map_err(|why| placed(why, piece, &name))?;
    }
    if wire.is_in_transaction() {
        bail!(ACTIVE_SQL_TRANSACTION, "{name} ends without committing its transaction, which is rolled back");
    }
    wire.close().await;
    Ok(())
}

fn streamed_copy(piece: &Piece) -> Option<(u64, Error)> {
    let is_streamed = matches!(
        piece.statement,
        Statement::Write(sql::Write::CopyFrom(_)) | Statement::CopyTo(CopyTo { export: None, .. })
    );
    is_streamed
        .then(|| (piece.line, error!(FEATURE_NOT_SUPPORTED, "COPY with STDIN or STDOUT needs a client such as psql")))
}

/// Prints all that is refused whatever the server holds, and fails if there is any.
fn check(name: &str, text: &str, mode: Mode) -> Result<()> {
    let line_of = |error: &Error| {
        error.report().position.map_or(1, |at| line_after(text.chars().take(at.saturating_sub(1))) as u64)
    };
    let (pieces, unreadable) = sql::problems(text, mode).unwrap_or_else(|error| (Vec::new(), vec![error]));
    let mut found: Vec<_> = unreadable.into_iter().map(|error| (line_of(&error), error)).collect();
    for piece in &pieces {
        found.extend(streamed_copy(piece).into_iter().chain(tsql::refusals(&piece.as_script())));
    }
    found.sort_by_key(|(line, _)| *line);
    for (line, error) in &found {
        let _ =
            writeln!(std::io::stdout(), "{name}, line {line}: SQLSTATE {}: {}", error.state().code(), error.one_line());
    }
    if !found.is_empty() {
        bail!(FEATURE_NOT_SUPPORTED, "{} of the statements in {name} would be refused", found.len());
    }
    Ok(())
}

/// An error's context ends with its line in the batch, after those in any procedures.
fn placed(why: Error, piece: &Piece, name: &str) -> Error {
    let context = why.report().context.clone().unwrap_or_default();
    let (inner, outermost) = context.rsplit_once('\n').unwrap_or(("", &context));
    let line = match why.report().position {
        Some(at) => line_after(piece.text.chars().take(at.saturating_sub(1))) as u64,
        None => outermost.rsplit(' ').next().and_then(|line| line.parse().ok()).unwrap_or(1),
    };
    let inner: String = inner.lines().rev().map(|place| format!(", in {place}")).collect();
    let (line, state) = (piece.line + line - 1, why.state().code().to_owned());
    why.without_place().about(format_args!("{name}, line {line}{inner}: SQLSTATE {state}"))
}
