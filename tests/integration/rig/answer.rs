//! A query's whole outcome, for comparing linkwire's with PostgreSQL's.

use postgres::types::Type;
use postgres::{Client, SimpleQueryMessage};

use super::{Tolerance, render, row_difference};

#[derive(Debug)]
pub enum Answer {
    Rows {
        /// Each column as `name type`.
        columns: Vec<String>,
        /// Rendered values with `|` between them.
        rows: Vec<String>,
        /// How far each column of another answer may be from this one's.
        tolerances: Vec<Tolerance>,
    },
    Error {
        state: String,
        message: String,
    },
}

impl Answer {
    /// The columns come from a prepare and the rows from a simple query, so both are tried.
    /// Floats may differ past their 12th significant digit, and all else is exact.
    pub fn of(client: &mut Client, sql: &str) -> Self {
        let messages = match client.simple_query(sql) {
            Ok(messages) => messages,
            Err(error) => {
                let error = error.as_db_error().unwrap_or_else(|| panic!("{sql}\nlost the connection: {error:?}"));
                return Self::Error { state: error.code().code().into(), message: error.message().into() };
            }
        };
        let statement = client.prepare(sql).unwrap_or_else(|error| panic!("{sql}\nran but did not prepare: {error:?}"));
        let tolerance = |ty: &Type| match *ty {
            Type::FLOAT4 | Type::FLOAT8 => Tolerance::TwelveDigits,
            _ => Tolerance::Exact,
        };
        let row = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| render(row.get(column))).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        };
        Self::Rows {
            columns: statement.columns().iter().map(|column| format!("{} {}", column.name(), column.type_())).collect(),
            rows: messages.iter().filter_map(row).collect(),
            tolerances: statement.columns().iter().map(|column| tolerance(column.type_())).collect(),
        }
    }

    /// Marks the columns at these positions as quotients or averages.
    pub fn with_quotients(mut self, positions: &[usize]) -> Self {
        if let Self::Rows { tolerances, .. } = &mut self {
            positions.iter().for_each(|position| tolerances[*position] = Tolerance::TwelveDigits);
        }
        self
    }

    /// How this differs from the expected answer, if it does. An error on either side is a difference:
    /// a test that expects one says so with [`super::Fails::fails`].
    pub fn difference(&self, expected: &Self, ordered: bool) -> Option<String> {
        let (Self::Rows { columns, rows, .. }, Self::Rows { columns: wanted_columns, rows: wanted, tolerances }) =
            (self, expected)
        else {
            return Some(format!("{self:?}, expected {expected:?}").chars().take(600).collect());
        };
        if columns != wanted_columns {
            return Some(format!("columns {columns:?}, expected {wanted_columns:?}"));
        }
        let [mut rows, mut wanted] = [rows.clone(), wanted.clone()];
        if !ordered {
            rows.sort();
            wanted.sort();
        }
        row_difference(&rows, &wanted, tolerances)
    }
}

/// Whether a query ends in its own `ORDER BY`.
pub fn is_ordered(query: &str) -> bool {
    query.rsplit_once("ORDER BY").is_some_and(|(_, keys)| keys.matches(')').count() <= keys.matches('(').count())
}

#[test]
fn the_same_error_twice_is_no_agreement() {
    let error = || Answer::Error { state: "42601".into(), message: String::new() };
    assert!(error().difference(&error(), true).is_some());
}
