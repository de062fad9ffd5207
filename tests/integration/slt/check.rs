//! Compares a response with what its record expects, and with PostgreSQL's response.

use regex::Regex;
use sqllogictest::{ColumnType, ExpectedError, QueryExpect, Record, SortMode, StatementExpect};

use super::column::Letter;
use super::run::{Engine, Run};
use crate::rig::{Response, row_difference};

pub type Verdict = Result<(), String>;

pub fn against_record(record: &Record<Letter>, response: &Response, run: &Run) -> Verdict {
    match (record, &response.error) {
        (Record::Statement { expected: StatementExpect::Error(expected), .. }, _)
        | (Record::Query { expected: QueryExpect::Error(expected), .. }, _) => fails_as(expected, response, run),
        (_, Some(error)) => Err(format!("failed with {}: {}", error.state, error.text)),
        (Record::Statement { expected: StatementExpect::Count(count), .. }, _) if response.count != Some(*count) => {
            Err(format!("counted {:?} rows, expected {count}", response.count))
        }
        (Record::Query { expected: QueryExpect::Results { types, results, sort_mode, .. }, .. }, _) => {
            has_letters(types, response)?;
            has_rows(response, results, types, *sort_mode)
        }
        _ => Ok(()),
    }
}

/// Checks what a file does not spell out: the columns' names and types, and with `check=replies` every message.
pub fn against_postgres(record: &Record<Letter>, response: &Response, postgres: &Response, run: &Run) -> Verdict {
    if let Record::Query { expected: QueryExpect::Results { types, sort_mode, .. }, .. } = record {
        if response.results != postgres.results {
            return Err(format!("columns {:?}, but PostgreSQL's are {:?}", response.results, postgres.results));
        }
        has_rows(response, &postgres.rows, types, *sort_mode).map_err(|why| format!("{why} from PostgreSQL"))?;
    }
    if run.has("check=replies") && response.replies != postgres.replies {
        return Err(format!("replies {:?}, but PostgreSQL's are {:?}", response.replies, postgres.replies));
    }
    Ok(())
}

/// Checks that a prepared statement is described with the columns that the simple query returned.
pub fn described_alike(response: &Response, description: &Response) -> Verdict {
    match &description.error {
        Some(error) => Err(format!("ran, but did not prepare: {}", error.text)),
        None if description.results == response.results => Ok(()),
        None => Err(format!("columns {:?}, but described as {:?}", response.results, description.results)),
    }
}

/// Puts rows in the order in which a record lists them.
pub fn in_order(rows: &[String], sort_mode: Option<SortMode>) -> Vec<String> {
    let mut rows = rows.to_vec();
    match sort_mode {
        Some(SortMode::RowSort) => rows.sort(),
        Some(SortMode::ValueSort) => panic!("valuesort would hide a value in the wrong row: use rowsort"),
        Some(SortMode::NoSort) | None => {}
    }
    rows
}

fn has_rows(response: &Response, expected: &[String], letters: &[Letter], sort_mode: Option<SortMode>) -> Verdict {
    let tolerances: Vec<_> = letters.iter().map(|letter| letter.tolerance()).collect();
    let rows = in_order(&response.rows, sort_mode);
    row_difference(&rows, &in_order(expected, sort_mode), &tolerances).map_or(Ok(()), Err)
}

/// The letters describe the first result.
fn has_letters(letters: &[Letter], response: &Response) -> Verdict {
    let columns = response.results.first().ok_or("returned no result, so it is a statement")?;
    if letters.len() == columns.len() && letters.iter().zip(columns).all(|(letter, (_, ty))| letter.fits(ty)) {
        return Ok(());
    }
    Err(format!("the letters should be {}", columns.iter().map(|(_, ty)| Letter::of(ty).to_char()).collect::<String>()))
}

/// An expected error is `(SQLSTATE)`, and then perhaps a pattern for linkwire's message, detail or hint.
fn fails_as(expected: &ExpectedError, response: &Response, run: &Run) -> Verdict {
    let stated = match expected {
        ExpectedError::SqlState(state) => Some((state.as_str(), "")),
        ExpectedError::Inline(line) => line.as_str().strip_prefix('(').and_then(|rest| rest.split_once(") ")),
        ExpectedError::Empty | ExpectedError::Multiline(_) => None,
    };
    let (state, pattern) = stated.ok_or("an expected error needs its SQLSTATE, as in `error (42P01)`")?;
    let error = response.error.as_ref().ok_or_else(|| format!("succeeded, expected the error {state}"))?;
    let has_words = run.engine == Engine::Postgres || Regex::new(pattern).unwrap().is_match(&error.text);
    if error.state == state && has_words {
        return Ok(());
    }
    Err(format!("failed with {}: {}\n  expected ({state}) {pattern}", error.state, error.text))
}
