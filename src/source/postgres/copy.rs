//! Bulk reads by binary `COPY`, whose rows go from the socket's buffer straight into the builders.
//!
//! `COPY` does not say what types it sends, and a column can be retyped between a prepare and the
//! `COPY` after it. So the statement checks its own types against those of the prepare, once, before
//! its first row. If they differ it fails, and the ordinary path reads the rows with their types.

use std::pin::pin;

use futures::TryStreamExt;
use tokio_postgres::{Client, Column};

use super::dialect::{PostgresDialect, has_literal};
use super::failure;
use super::values::{self, Raw, Reading};
use crate::error;
use crate::error::{Error, Result, SqlState};
use crate::source::RemoteStatement;
use crate::source::dialect::Dialect;
use crate::source::lexer::{Marked, Syntax};
use crate::source::sink::Sink;
use crate::types::Reader;
use crate::types::copy::BINARY_SIGNATURE;

/// The errors with which a `COPY` fails where the ordinary path may not: by its check of the types, at a server that
/// only resembles PostgreSQL, or behind a pooler that loses prepared statements.
const REFUSALS: [SqlState; 5] = [
    SqlState::INVALID_TEXT_REPRESENTATION,
    SqlState::FEATURE_NOT_SUPPORTED,
    SqlState::SYNTAX_ERROR,
    SqlState::INVALID_SQL_STATEMENT_NAME,
    SqlState::DUPLICATE_PSTATEMENT,
];

/// Reads a statement by `COPY`. Pushes every row into `sink` and returns true, or pushes none and returns false if the
/// ordinary path must be used.
pub async fn run(client: &Client, syntax: Syntax, statement: &RemoteStatement, sink: &mut Sink) -> Result<bool> {
    let width = statement.columns.len();
    if statement.passthrough || width == 0 || !statement.parameters.iter().all(has_literal) {
        return Ok(false);
    }
    let select = with_literals(syntax, statement)?;
    let start = async {
        let prepared = client.prepare(&select).await?;
        let is_readable = |columns: &&[Column]| columns.iter().all(|column| values::is_readable(column.type_()));
        let Some(delivered) = prepared.columns().get(..width).filter(is_readable) else { return Ok(None) };
        let pairs = delivered.iter().zip(&statement.columns);
        let readings: Vec<_> = pairs.map(|(delivered, wanted)| Reading::new(delivered.type_(), &wanted.ty)).collect();
        let mut messages = Box::pin(client.copy_out(&checked_copy(&select, delivered)).await?);
        Ok(Some((readings, messages.try_next().await?.unwrap_or_default(), messages)))
    };
    let (readings, first, messages) = match start.await.map_err(failure) {
        Ok(Some(started)) => started,
        Err(why) if !REFUSALS.contains(why.state()) => return Err(why),
        _ => return Ok(false),
    };

    // Each message is one row, or the mark after the last. The first has the header before it.
    let (mut message, mut messages) = (first.slice(header_length(&first)?..), pin!(messages));
    loop {
        let mut row = Reader(&message);
        match i16::from_be_bytes(row.array()?) {
            -1 => return Ok(true),
            fields if fields as usize != width => return Err(garbled()),
            _ => {}
        }
        let full = sink.push_sized_row(message.len(), |at, builder| readings[at].push(Raw(row.value()?), builder))?;
        row.end()?;
        if full {
            sink.flush().await?;
        }
        message = messages.try_next().await.map_err(failure)?.ok_or_else(garbled)?;
    }
}

/// The statement's text with its parameters written as literals, since `COPY` takes no parameters.
fn with_literals(syntax: Syntax, statement: &RemoteStatement) -> Result<String> {
    let (mut markers, mut literals) = (Vec::new(), Vec::new());
    for token in syntax.tokens(&statement.text)? {
        let position = token.text.strip_prefix('$').and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        if let Some(value) = position.and_then(|position| statement.parameters.get(position)) {
            markers.push(token.start..token.start + token.text.len());
            literals.push(PostgresDialect.literal(value));
        }
    }
    Ok(Marked { text: statement.text.clone(), markers }.fill(|number| literals[number - 1].clone()))
}

/// Builds the `COPY` statement, with its check of the column types. The planner folds each `CASE` to a NULL of the
/// column's base type, so the check is not made for each row.
fn checked_copy(select: &str, columns: &[Column]) -> String {
    let list = |item: fn(usize, &Column) -> String| {
        columns.iter().enumerate().map(|(at, column)| item(at, column)).collect::<Vec<_>>().join(", ")
    };
    let names = list(|at, _| format!("c{at}"));
    let found = list(|at, _| format!("pg_catalog.pg_typeof(CASE WHEN false THEN c{at} END)::oid"));
    let prepared = list(|_, column| column.type_().oid().to_string());
    let verdict = format!("CASE WHEN ARRAY[{found}] = ARRAY[{prepared}]::oid[] THEN 'true' ELSE 'retyped' END");
    format!("COPY (SELECT {names} FROM ({select}) q({names}) WHERE ({verdict})::bool) TO STDOUT (FORMAT binary)")
}

fn header_length(message: &[u8]) -> Result<usize> {
    let mut header = Reader(message.strip_prefix(BINARY_SIGNATURE).ok_or_else(garbled)?);
    let (flags, _extension) = (header.int()?, header.value()?);
    // The upper half of the flags tells of changes to the format.
    if flags >> 16 == 0 { Ok(message.len() - header.0.len()) } else { Err(garbled()) }
}

fn garbled() -> Error {
    error!(BAD_COPY_FILE_FORMAT, "the source sent COPY data in an unknown form")
}
