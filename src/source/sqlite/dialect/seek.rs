//! Tests that SQLite's indexes can serve, on columns that may hold anything.
//!
//! An index has NULLs first, then numbers, then texts, then bytes. A seek of a number or a time takes in the values
//! that are stored in another form too, so that each is read or refused. Without an index it has no use, and is left out.

use datafusion::scalar::ScalarValue;
use rusqlite::types::Value as Cell;

use super::{SqliteDialect, extensions};
use crate::source::dialect::{Dialect, Pattern, Seek, Sql, Stored, text};
use crate::source::sqlite::values;
use crate::sql;
use crate::types::calendar::DAY;
use crate::types::{SqlType, Value};

pub fn seek(stored: &Stored, seek: Seek) -> Option<Sql> {
    let constant = |value: &Value| SqliteDialect.constant(value);
    match (&stored.column.ty, seek) {
        (_, Seek::Unset) if SqliteDialect.adds_nulls(stored) => Some(sql!("({0} IS NULL OR {0} = '')", stored.sql)),
        _ if stores_text(stored) => seek_text(stored, seek),
        // SQLite makes an index for a join if there is none.
        (_, Seek::Same(other)) if stores_numbers(stored) && stores_numbers(other) => {
            (stored.column.is_loose || other.column.is_loose).then(|| sql!("{} = {}", stored.sql, other.sql))
        }
        _ if !stored.column.is_loose || !stored.column.is_indexed => None,
        // SQLite would put a fraction in the column's place in the exact test, where it cannot be read.
        (SqlType::Int8, Seek::In(values)) if !values.iter().all(is_whole) => None,
        (_, Seek::AtMost(_) | Seek::In(_)) if stores_numbers(stored) => {
            Some(or_odd(seek.directly(stored, constant)?, vec![sql!("{} >= ''", stored.sql)]))
        }
        _ if stores_numbers(stored) => seek.directly(stored, constant),
        (SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz, _) => seek_time(stored, seek),
        _ => None,
    }
}

/// Whether the column's declared type makes SQLite store numbers as numbers.
pub fn stores_numbers(stored: &Stored) -> bool {
    matches!(stored.column.ty, SqlType::Int8 | SqlType::Float8) && !stored.base().is_empty()
}

fn is_whole(value: &Value) -> bool {
    matches!(values::bind(value), Ok(Cell::Integer(_)))
}

fn stores_text(stored: &Stored) -> bool {
    ["char", "clob", "text"].iter().any(|word| stored.base().contains(word))
}

/// The planner would scan the table unless it is told that the odd values are few.
fn or_odd(usual: Sql, odd: Vec<Sql>) -> Sql {
    let odd = odd.into_iter().map(|test| sql!("likelihood({}, 0.0001)", test));
    Sql::connect(" OR ", [sql!("likelihood({}, 0.01)", usual)].into_iter().chain(odd).collect())
}

/// A time as text starts with a date that is within a day of the date in UTC. Without its leading zeros, as in
/// `2024-5-6`, it sorts later in its month or its year.
fn seek_time(stored: &Stored, seek: Seek) -> Option<Sql> {
    let slack = if stored.column.ty == SqlType::Date { 2 } else { 2 * DAY };
    let iso = |bound: Option<Value>| bound.map(|bound| extensions::iso(&bound).ok_or(())).transpose().ok();
    let (from, to) = seek.bounds(slack)?;
    let (from, to) = (iso(from)?, iso(to)?);
    let test = |template, text: &str, end: &str| sql!(template, stored.sql, Value::text(format!("{text}{end}")));
    let mut usual = Vec::new();
    let mut odd = Vec::new();
    if let Some(from) = from {
        usual.push(test("{} >= {}", from.get(..10)?, ""));
        // Without its dash, a year would be compared as a number.
        odd.push(sql!("{} < '1900-'", stored.sql));
    }
    if let Some(to) = to {
        let (month, year) = (to.get(..8)?, to.get(..5)?);
        usual.push(test("{} < {}", month, ":"));
        odd.push(sql!("{} >= '2100-'", stored.sql));
        for (start, end) in [("1-", "1."), ("2", ":")] {
            odd.push(sql!("{} AND {}", test("{} >= {}", year, start), test("{} < {}", year, end)));
        }
    }
    Some(or_odd(Sql::join(" AND ", usual), odd))
}

fn seek_text(stored: &Stored, seek: Seek) -> Option<Sql> {
    // Bytes that are not UTF-8 read as their hex form, which no seek finds.
    let is_plain = |text: &&str| !text.starts_with("\\x") && *text != "\\";
    match seek {
        Seek::Prefix(prefix) => {
            let pattern = Pattern::starting(Some(prefix).filter(is_plain)?);
            Some(match stored.column.collation.as_deref() {
                Some("NOCASE") => sql!("{} LIKE {} ESCAPE '!'", stored.sql, Value::text(pattern.like(""))),
                _ => sql!("{} GLOB {}", stored.sql, Value::text(pattern.glob())),
            })
        }
        Seek::In(values) => {
            let mut items = Vec::new();
            for value in values {
                let bytes = ScalarValue::Binary(Some(text(value).filter(is_plain)?.into()));
                items.push(sql!("{}", value));
                items.extend(stored.column.is_loose.then(|| sql!("{}", Value { ty: SqlType::Bytea, scalar: bytes })));
            }
            Some(Sql::one_of(&collated(stored), items))
        }
        Seek::Same(other) if stores_text(other) && !stored.column.is_loose && !other.column.is_loose => {
            Some(sql!("{} = {}", collated(stored), collated(other)))
        }
        Seek::Same(other) if stores_text(other) => {
            let template = "{0} IN (CAST({1} AS TEXT), CAST({1} AS BLOB))";
            let ways = [(stored, other), (other, stored)].into_iter().filter(|(found, _)| found.column.is_indexed);
            let ways: Vec<Sql> = ways.map(|(found, given)| sql!(template, collated(found), given.sql)).collect();
            (!ways.is_empty()).then(|| Sql::connect(" AND ", ways))
        }
        _ => None,
    }
}

/// The column under a collation that is there: its own, unless that may be the application's.
fn collated(stored: &Stored) -> Sql {
    let is_builtin = matches!(stored.column.collation.as_deref(), Some("BINARY" | "NOCASE" | "RTRIM"));
    sql!(if is_builtin { "{}" } else { "{} COLLATE BINARY" }, stored.sql)
}
