//! A query's whole outcome, for comparing linkwire's with PostgreSQL's.

use postgres::Client;

use super::Fails;

#[derive(Debug)]
pub enum Answer {
    /// Each column as `name type`, and the rows as text.
    Rows {
        columns: Vec<String>,
        rows: Vec<String>,
    },
    Error {
        state: String,
        message: String,
    },
}

impl Answer {
    /// The columns come from a prepare and the rows from a simple query, so both are tried.
    pub fn of(client: &mut Client, sql: &str) -> Self {
        match client.try_rows(sql) {
            Err(error) => Self::Error { state: error.code().code().into(), message: error.message().into() },
            Ok(rows) => {
                let statement =
                    client.prepare(sql).unwrap_or_else(|error| panic!("{sql}\nran but did not prepare: {error:?}"));
                let columns = statement.columns().iter().map(|column| format!("{} {}", column.name(), column.type_()));
                Self::Rows { columns: columns.collect(), rows }
            }
        }
    }

    /// How this differs from PostgreSQL's answer, if it does.
    pub fn difference(&self, expected: &Self, ordered: bool) -> Option<String> {
        match (self, expected) {
            (Self::Error { state, .. }, Self::Error { state: wanted, .. }) if state == wanted => None,
            (Self::Rows { columns, .. }, Self::Rows { columns: wanted, .. }) if columns != wanted => {
                Some(format!("columns {columns:?}, expected {wanted:?}"))
            }
            (Self::Rows { rows, .. }, Self::Rows { rows: wanted, .. }) => {
                let (mut rows, mut wanted) = (rows.clone(), wanted.clone());
                if !ordered {
                    rows.sort();
                    wanted.sort();
                }
                let first = (0..rows.len().max(wanted.len())).find(|at| match (rows.get(*at), wanted.get(*at)) {
                    (Some(row), Some(wanted)) => !same_row(row, wanted),
                    _ => true,
                })?;
                let (row, wanted_row, count, wanted_count) =
                    (rows.get(first), wanted.get(first), rows.len(), wanted.len());
                Some(format!("row {first} of {count} is {row:?}, expected {wanted_row:?} of {wanted_count}"))
            }
            _ => Some(format!("{self:?}, expected {expected:?}").chars().take(600).collect()),
        }
    }
}

/// Whether a query ends in its own `ORDER BY`.
pub fn is_ordered(query: &str) -> bool {
    query.rsplit_once("ORDER BY").is_some_and(|(_, keys)| keys.matches(')').count() <= keys.matches('(').count())
}

/// Values must have the same text, except that a quotient may differ past its twelfth digit.
fn same_row(row: &str, expected: &str) -> bool {
    let same = |(value, wanted): (&str, &str)| match (value.parse::<f64>(), wanted.parse::<f64>()) {
        _ if value == wanted => true,
        (Ok(a), Ok(b)) => {
            wanted.split_once('.').is_some_and(|(_, digits)| digits.len() > 8) && (a - b).abs() <= b.abs() * 1e-12
        }
        _ => false,
    };
    row.split('|').count() == expected.split('|').count() && row.split('|').zip(expected.split('|')).all(same)
}
