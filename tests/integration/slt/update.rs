//! Writes a file's expectations anew, for `LINKWIRE_UPDATE_GOLDEN`.

use std::fs;
use std::path::Path;

use sqllogictest::{ExpectedError, Injected, QueryExpect, Record, StatementExpect};

use super::check::in_order;
use super::column::Letter;
use crate::rig::Response;

/// Makes a record expect a response. A success never becomes an expected error, nor the reverse,
/// and no column becomes less exact: those are for the author to state.
pub fn expect(record: &mut Record<Letter>, response: &Response) {
    match (record, &response.error) {
        (Record::Statement { expected: StatementExpect::Error(expected), .. }, Some(error))
        | (Record::Query { expected: QueryExpect::Error(expected), .. }, Some(error))
            if *expected == ExpectedError::Empty =>
        {
            *expected = ExpectedError::SqlState(error.state.clone());
        }
        (Record::Statement { expected: StatementExpect::Count(count), .. }, None) => {
            *count = response.count.unwrap_or(*count);
        }
        (Record::Query { expected: QueryExpect::Results { types, results, sort_mode, .. }, .. }, None) => {
            let columns = response.results.first().into_iter().flatten().enumerate();
            let letters = columns.map(|(at, (_, ty))| match types.get(at) {
                Some(letter) if letter.fits(ty) => *letter,
                _ => Letter::of(ty),
            });
            *types = letters.collect();
            *results = in_order(&response.rows, *sort_mode);
        }
        _ => {}
    }
}

/// Writes the records that are the file's own, and not those that it includes.
pub fn write(path: &Path, records: &[Record<Letter>]) {
    let mut text = String::new();
    let mut depth = 0;
    for record in records {
        match record {
            Record::Injected(Injected::BeginInclude(_)) => depth += 1,
            Record::Injected(Injected::EndInclude(_)) => depth -= 1,
            _ if depth == 0 => text += &format!("{record}\n").replace("query \n", "query\n"),
            _ => {}
        }
    }
    fs::write(path, format!("{}\n", text.trim_end())).unwrap();
}
