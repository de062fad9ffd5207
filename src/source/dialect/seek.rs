//! Tests of a stored column that an index can serve.

use datafusion::scalar::ScalarValue;

use super::{Sql, Stored};
use crate::sql;
use crate::types::Value;

/// The rows to keep, by their column's value. No value here is NULL or holds U+FFFD.
#[derive(Clone, Copy)]
pub enum Seek<'a> {
    /// Equal to one of these values, of which there is at least one.
    In(&'a [Value]),
    AtLeast(&'a Value),
    AtMost(&'a Value),
    /// Starting with this text, which is not empty.
    Prefix(&'a str),
    /// Equal to another column's value.
    Same(&'a Stored),
    /// NULL. The seek may miss a stored value that reads as NULL and sorts among the real ones.
    Unset,
}

impl Seek<'_> {
    /// The seek for a column that the source compares exactly as PostgreSQL compares its value.
    pub fn directly(self, stored: &Stored, bind: impl Fn(&Value) -> Option<Sql>) -> Option<Sql> {
        match self {
            Self::AtLeast(value) => Some(sql!("{} >= {}", stored.sql, bind(value)?)),
            Self::AtMost(value) => Some(sql!("{} <= {}", stored.sql, bind(value)?)),
            Self::Same(other) if other.base() == stored.base() => Some(sql!("{} = {}", stored.sql, other.sql)),
            _ => self.among(stored, bind),
        }
    }

    /// The seek for a column that the source finds equal at least where its values are equal. Only `In` has one.
    pub fn among(self, stored: &Stored, bind: impl Fn(&Value) -> Option<Sql>) -> Option<Sql> {
        let Self::In(values) = self else { return None };
        Some(Sql::one_of(&stored.sql, values.iter().map(bind).collect::<Option<_>>()?))
    }

    /// The seek for a column that is stored within `slack` of its value: days for a date, else microseconds.
    pub fn nearly(self, stored: &Stored, slack: i64, bind: impl Fn(&Value) -> Option<Sql>) -> Option<Sql> {
        let (from, to) = self.bounds(slack)?;
        let tests = [("{} >= {}", from), ("{} <= {}", to)].into_iter().filter_map(|(test, bound)| Some((test, bound?)));
        let tests = tests.map(|(test, bound)| Some(sql!(test, stored.sql, bind(&bound)?)));
        Some(Sql::join(" AND ", tests.collect::<Option<Vec<_>>>()?))
    }

    /// The least and the greatest time that is wanted, each moved outward by `slack`.
    pub fn bounds(self, slack: i64) -> Option<(Option<Value>, Option<Value>)> {
        match self {
            Self::AtLeast(value) => Some((Some(shifted(value, -slack)?), None)),
            Self::AtMost(value) => Some((None, Some(shifted(value, slack)?))),
            Self::In(values) => {
                let least = values.iter().reduce(|a, b| if b.scalar < a.scalar { b } else { a })?;
                let most = values.iter().reduce(|a, b| if b.scalar > a.scalar { b } else { a })?;
                Some((Some(shifted(least, -slack)?), Some(shifted(most, slack)?)))
            }
            _ => None,
        }
    }
}

fn shifted(value: &Value, by: i64) -> Option<Value> {
    let scalar = match &value.scalar {
        ScalarValue::Date32(Some(days)) => ScalarValue::Date32(Some(days.checked_add(by.try_into().ok()?)?)),
        ScalarValue::TimestampMicrosecond(Some(micros), zone) => {
            ScalarValue::TimestampMicrosecond(Some(micros.checked_add(by)?), zone.clone())
        }
        _ => return None,
    };
    Some(Value { ty: value.ty.clone(), scalar })
}
