//! Lends a file's SQL to the Rust tests that send it in other ways.

use sqllogictest::{Connection, QueryExpect, Record, StatementExpect};

use super::column::Letter;
use super::root;

pub struct Cases(Vec<Record<Letter>>);

impl Cases {
    /// Reads a file under `tests/slt`.
    pub fn read(file: &str) -> Self {
        Self(sqllogictest::parse_file(root().join(file)).unwrap_or_else(|error| panic!("{error}")))
    }

    /// The statements that run on the connection `source`, as one script.
    pub fn source_setup(&self) -> String {
        let statements = self.0.iter().filter_map(|record| match record {
            Record::Statement { connection: Connection::Named(name), sql, .. } if name == "source" => Some(&**sql),
            _ => None,
        });
        statements.collect::<Vec<_>>().join(";\n")
    }

    /// The `query` records, whether they succeed or fail.
    pub fn queries(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|record| match record {
            Record::Query { sql, .. } => Some(sql.as_str()),
            _ => None,
        })
    }

    /// The statements and queries that succeed.
    pub fn successes(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|record| match record {
            Record::Statement { expected: StatementExpect::Ok | StatementExpect::Count(_), sql, .. }
            | Record::Query { expected: QueryExpect::Results { .. }, sql, .. } => Some(sql.as_str()),
            _ => None,
        })
    }
}
