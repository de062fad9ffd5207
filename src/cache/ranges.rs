//! Splits a first load into key ranges, for several connections to read in parallel.
//!
//! Each range sees the source at a different moment. A watermark taken before the first range and a delta after the
//! last make up for that, so only an incremental table is read this way.

use std::num::NonZero;
use std::thread::available_parallelism;

use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;

use super::lineage::Input;
use super::query::CachedQuery;
use super::watermark::Kind;
use crate::error;
use crate::error::Result;
use crate::functions::Typed;
use crate::query::pushdown::{RemoteRelation, RemoteRows};
use crate::source::{RemoteTable, Server};
use crate::types::Value;

/// Below this many rows, more statements cost more than they gain.
const LARGE: u64 = 500_000;
const MAX_BY_DEFAULT: usize = 4;

/// A query that can be read in ranges.
pub struct Divisible<'a> {
    query: &'a CachedQuery,
    server: &'a Server,
    table: &'a RemoteTable,
    key: Typed,
}

impl<'a> Divisible<'a> {
    /// Returns `None` if the query cannot be split. That is an error if the table's own options ask for several
    /// readers.
    pub fn of(query: &'a CachedQuery) -> Result<Option<Self>> {
        let key = query.key_columns().into_iter().next().filter(|key| key.ty.is_integer());
        let obstacle = match (query.lineage.inputs.as_slice(), key) {
            ([Input::Remote(RemoteRelation { server, rows: RemoteRows::Table(table) })], Some(key)) => {
                return Ok(Some(Self { query, server, table, key }));
            }
            (_, None) => "Its primary key does not start with an integer column.",
            // A delta follows only one table, and would not repair what the ranges saw of the others.
            _ => "It does not read just one table or view of a linked server.",
        };
        if query.readers.own && query.readers.count > Some(1) {
            return Err(error!(INVALID_PARAMETER_VALUE, "option \"readers\" does not suit the query")
                .detail(obstacle)
                .hint("Leave it out."));
        }
        Ok(None)
    }

    /// One condition for each reader, such that each row meets exactly one. Empty if a single reader should read all
    /// rows.
    pub async fn ranges(&self) -> Result<Vec<Expr>> {
        let readers = self.readers();
        let span = if readers > 1 { self.span().await? } else { None };
        let cuts = span.map_or(vec![], |(least, greatest)| cuts(least, greatest, readers));
        let compare = |operator, cut: &i64| self.query.compare(self.key.clone(), operator, Value::int(*cut));
        let mut ranges = Vec::new();
        // The outer ranges are open-ended, for rows inserted since. A row with a NULL key must be read too, so that the
        // load can refuse it.
        for number in 0..=cuts.len() {
            let from = number.checked_sub(1).map(|before| compare(">=", &cuts[before])).transpose()?;
            let below = cuts.get(number).map(|cut| compare("<", cut)).transpose()?;
            ranges.extend(conjunction(from.into_iter().chain(below)));
        }
        if let Some(first) = ranges.first_mut().filter(|_| !self.leads_source_key()) {
            *first = first.clone().or(self.key.expr.clone().is_null());
        }
        Ok(ranges)
    }

    /// How many readers to use. Only free connections count, since a range that waited long for a connection would fail
    /// the load.
    fn readers(&self) -> usize {
        let status = self.server.status();
        let free = (status.max_connections + status.idle_connections).saturating_sub(status.open_connections);
        match self.query.readers.count {
            Some(count) => count.min(free),
            None if self.table.rows >= Some(LARGE) && self.leads_source_key() => {
                (available_parallelism().map_or(1, NonZero::get).min(free) / 2).min(MAX_BY_DEFAULT)
            }
            None => 1,
        }
    }

    /// Whether the column leads the source's primary key, so that the source has an index for the ranges and no NULL.
    fn leads_source_key(&self) -> bool {
        let trace = self.query.layout.key.first().and_then(|column| self.query.lineage.traces[*column]);
        trace.is_some_and(|trace| self.table.primary_key.first() == Some(&trace.column))
    }

    /// The least and the greatest key, if there are rows and the source can tell without sending them.
    async fn span(&self) -> Result<Option<(i64, i64)>> {
        let ends = ["min", "max"].map(|end| (end, vec![self.key.clone()]));
        let summary = self.query.summary(None, ends.into(), &self.query.unfiltered(None)?.plan, None)?;
        let batches = if self.query.is_pushed(&summary).await? { self.query.fetch(&summary).await? } else { vec![] };
        let Some(row) = batches.iter().find(|batch| batch.num_rows() > 0) else { return Ok(None) };
        let end = |column| Kind::Integer.numbers(row.column(column)).map(|numbers| numbers.iter().flatten().next());
        Ok(end(0)?.zip(end(1)?))
    }
}

/// Where each range but the first starts, when the keys are cut into at most `ranges` of equal width.
fn cuts(least: i64, greatest: i64, ranges: usize) -> Vec<i64> {
    let keys = i128::from(greatest) - i128::from(least) + 1;
    let ranges = keys.min(ranges as i128);
    (1..ranges).map(|number| (i128::from(least) + keys * number / ranges) as i64).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_are_even_and_never_make_an_empty_range() {
        assert_eq!(cuts(1, 100, 4), [26, 51, 76]);
        assert_eq!(cuts(7, 8, 4), [8]);
        assert!(cuts(7, 7, 4).is_empty());
        assert_eq!(cuts(i64::MIN, i64::MAX, 2), [0]);
    }
}
