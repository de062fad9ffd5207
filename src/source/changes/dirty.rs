//! Which rows of a table may have changed. Past a limit it is simply all of them, so no transaction is too large.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use datafusion::scalar::ScalarValue;

use crate::source::datum::Datum;
use crate::types::{Builder, Column};

/// The most that the keys of one table may weigh, where a run of integers weighs 1. It comes to some 30 MB.
pub(super) const MAX_WEIGHT: usize = 2 << 20;
const WEIGHT_OF_VALUE: usize = 8;

/// By the position of each table among those that are followed.
pub type Changes = BTreeMap<usize, Dirty>;

#[derive(Clone, Default)]
pub struct Dirty {
    pub scope: Scope,
    pub keys: Keys,
    /// The rows that have one of these values in the source's column of this name, as after a cascade.
    pub referring: BTreeMap<String, Keys>,
}

/// What must be done besides reading the rows that are known to have changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    #[default]
    Known,
    /// Something ran that is unlikely to have changed others, so they are compared when that is cheap or a reader waits.
    Doubtful,
    /// Others have changed, which checksums can find.
    Compare,
    All,
    /// The table may be another, and must be subscribed to again.
    Redefined,
}

#[derive(Clone, Default)]
pub struct Keys {
    /// The first and last of each run of keys, if a key is one integer.
    pub runs: Vec<(i64, i64)>,
    pub others: Vec<Vec<ScalarValue>>,
    /// What they weighed when repeats were last removed.
    sorted_weight: usize,
}

impl Keys {
    pub fn add_integer(&mut self, key: i64) {
        match self.runs.last_mut() {
            Some((first, last)) if (*first..=last.saturating_add(1)).contains(&key) => *last = key.max(*last),
            _ => self.runs.push((key, key)),
        }
    }

    /// Sorts them, and removes repeats.
    pub fn sort(&mut self) {
        self.runs.sort_unstable();
        self.runs.dedup_by(|next, (_, last)| {
            let touches = next.0 <= last.saturating_add(1);
            if touches {
                *last = next.1.max(*last);
            }
            touches
        });
        self.others.sort_unstable_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        self.others.dedup();
        self.sorted_weight = self.weight();
    }

    pub fn is_empty(&self) -> bool {
        self.weight() == 0
    }

    fn weight(&self) -> usize {
        self.runs.len() + self.others.len() * self.others.first().map_or(0, Vec::len) * WEIGHT_OF_VALUE
    }

    fn absorb(&mut self, other: &Self) {
        self.runs.extend(&other.runs);
        self.others.extend(other.others.iter().cloned());
    }

    fn is_too_heavy(&mut self) -> bool {
        if self.weight() > 2 * self.sorted_weight.max(MAX_WEIGHT / 64) {
            self.sort();
        }
        self.sorted_weight > MAX_WEIGHT / 2
    }
}

impl Dirty {
    pub fn widen(&mut self, scope: Scope) {
        self.scope = self.scope.max(scope);
        if self.scope >= Scope::All {
            (self.keys, self.referring) = Default::default();
        }
    }

    /// Notes a row by the values of its key, where `None` is one that the log does not tell.
    pub(in crate::source) fn note<'a>(&mut self, key: &[Column], mut values: impl Iterator<Item = Option<Datum<'a>>>) {
        if self.scope >= Scope::All {
            return;
        }
        if matches!(key, [only] if only.ty.is_integer()) {
            match values.next().flatten() {
                Some(Datum::Int(number)) => self.keys.add_integer(number),
                Some(Datum::Text(digits)) if let Ok(number) = digits.parse() => self.keys.add_integer(number),
                Some(Datum::Null) => {}
                _ => self.widen(Scope::Compare),
            }
        } else {
            let scalar = |(column, value): (&Column, Option<Datum>)| {
                let mut builder = Builder::with_capacity(&column.ty, 1, 32);
                value?.push(&mut builder).ok()?;
                ScalarValue::try_from_array(&builder.finish(), 0).ok()
            };
            match key.iter().zip(values).map(scalar).collect::<Option<Vec<_>>>() {
                // No cached row has such a key.
                Some(values) if values.iter().any(ScalarValue::is_null) => {}
                Some(values) => self.keys.others.push(values),
                None => self.widen(Scope::Compare),
            }
        }
        self.bound();
    }

    pub(in crate::source) fn note_referring(&mut self, column: &str, value: i64) {
        self.referring.entry(column.into()).or_default().add_integer(value);
        self.bound();
    }

    pub fn absorb(&mut self, other: &Self) {
        self.keys.absorb(&other.keys);
        for (column, values) in &other.referring {
            self.referring.entry(column.clone()).or_default().absorb(values);
        }
        self.widen(other.scope);
        self.bound();
    }

    pub(super) fn weight(&self) -> usize {
        self.referring.values().chain([&self.keys]).map(Keys::weight).sum()
    }

    fn bound(&mut self) {
        if self.referring.values_mut().chain([&mut self.keys]).any(Keys::is_too_heavy) {
            self.widen(Scope::All);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::SqlType;

    fn noted(keys: impl Iterator<Item = i64>) -> Dirty {
        let (mut dirty, key) = (Dirty::default(), [Column::new("id", SqlType::Int8)]);
        keys.for_each(|number| dirty.note(&key, [Some(Datum::Int(number))].into_iter()));
        dirty.keys.sort();
        dirty
    }

    #[test]
    fn keys_become_runs() {
        let keys = [5, 3, 4, 9, 4, i64::MAX, i64::MAX, 10];
        assert_eq!(noted(keys.into_iter()).keys.runs, [(3, 5), (9, 10), (i64::MAX, i64::MAX)]);
    }

    #[test]
    fn too_many_keys_become_the_whole_table() {
        let dirty = noted((0..MAX_WEIGHT as i64 * 2).map(|number| number * 2));
        assert_eq!((dirty.scope, dirty.weight()), (Scope::All, 0));
    }
}
