//! How each source spells what linkwire means.
//!
//! Pushdown asks a [`Dialect`] for SQL with PostgreSQL's meaning, and `None` answers that the
//! source has none, so the work stays local. Four ideas cover the sources' differences:
//!
//! - A column's *value* is what linkwire would hold after reading it. A MySQL zero date is NULL.
//! - A *key* is a form of a value that the source compares as PostgreSQL compares the value. For text under a
//!   case-insensitive collation, it is the bytes.
//! - Values and keys hide the column from its index, so a *seek* goes with them: a plain test of
//!   the stored column that keeps every wanted row, and perhaps more.
//! - A *function* is one entry of a short list whose meaning does not depend on the source.

pub mod digest;
mod fragment;
mod function;
mod pattern;
mod seek;
pub mod standard;
mod term;

pub use fragment::{Fragment, Sql};
pub use function::{Field, Function, Unit};
pub use pattern::{Pattern, Token};
pub use seek::Seek;
pub use standard::{Control, Form};
pub use term::{Stored, Term, checked_product, digits, fits_calendar, float, text};

use super::RemoteColumn;
use crate::sql;
use crate::sql::Name;
use crate::types::{Collation, Facets};
use crate::types::{SqlType, Value};

/// Marks the failure of a [`Dialect::key_guard`]. A text that reads with U+FFFD may be stored with that or with U+0000.
pub const AMBIGUOUS_KEY: &str = "linkwire_ambiguous_key";

pub trait Dialect: Send + Sync {
    /// A name, quoted so that any text is only a name.
    fn quote(&self, name: &str) -> String;

    /// The marker of a statement's parameter, counted from 1.
    fn marker(&self, number: usize) -> String;

    fn limits(&self) -> Limits;

    /// A value that [`Self::constant`] accepts, spelled out to stand where its marker would.
    fn literal(&self, value: &Value) -> String;

    /// A bound value or a NULL of the right type, if the source can hold it exactly.
    fn constant(&self, value: &Value) -> Option<Sql>;

    /// An `OPENQUERY` argument. `place` is the source's name for the type that is expected there, or is empty.
    fn argument(&self, value: &Value, _place: &str) -> Sql {
        Sql::argument(value.clone())
    }

    /// The SQL for a value that is written to a column of its type.
    fn written(&self, value: &Value) -> Sql {
        if value.is_null() { self.constant(value).unwrap_or_else(|| sql!("NULL")) } else { self.argument(value, "") }
    }

    fn form(&self, form: Form) -> &'static str {
        form.standard()
    }

    /// Whether each assignment of an `UPDATE` sees the row as it was, and not what earlier ones made of it.
    fn assigns_at_once(&self) -> bool {
        true
    }

    /// Whether a column can be assigned a value that the source has computed in the form of [`Self::value`].
    fn can_assign(&self, _stored: &Stored) -> bool {
        true
    }

    /// For a write that names a row by its key: the source's own test that a column still holds a value read from it.
    /// It is asked for only where there is no exact test.
    fn still_holds(&self, _stored: &Stored, _value: &Value) -> Option<Sql> {
        None
    }

    /// A column's value, if the source can compute it.
    fn value(&self, stored: &Stored) -> Option<Sql>;

    /// What to select so that the driver can read a column.
    fn fetch(&self, stored: &Stored) -> Sql {
        stored.sql.clone()
    }

    /// Whether a column's value can be NULL where the stored one is not.
    fn adds_nulls(&self, _stored: &Stored) -> bool {
        false
    }

    /// Whether the source may hold values in a column that linkwire's type for it cannot, and can convert them.
    fn may_be_unreadable(&self, _stored: &Stored) -> bool {
        false
    }

    fn key(&self, term: &Term, purpose: Purpose) -> Option<Key>;

    /// An approximate sort key for a term that has no exact one: a key that is right for most values, and the condition
    /// that finds the others.
    fn rough_order(&self, _term: &Term) -> Option<(Key, Sql)> {
        None
    }

    fn compare(&self, left: &Term, comparison: Comparison, right: &Term) -> Option<Sql> {
        compare_keys(self, left, comparison, right)
    }

    /// `term IN (items)` for a foreign type, by the source's own `=`.
    fn foreign_among(&self, _term: &Term, _items: &[Term]) -> Option<Sql> {
        None
    }

    /// An indexable test of the stored column. `None` if there is none, and also where the value is the stored column
    /// itself, which needs no seek.
    fn seek(&self, stored: &Stored, seek: Seek) -> Option<Sql>;

    /// A condition that is true, unless a join's [`Seek::Same`] could miss a partner of this text. It then fails, with
    /// [`AMBIGUOUS_KEY`] in its message. `None` if the column can hold no such text.
    fn key_guard(&self, _key: &Term, _stored: &Stored) -> Option<Sql> {
        None
    }

    fn like(&self, text: &Term, pattern: &Pattern) -> Option<Sql>;

    /// What T-SQL knows of a column beyond its type.
    fn facets(&self, _column: &RemoteColumn) -> Facets {
        Facets::NONE
    }

    /// A test of a stored column by the source's own `=` or `LIKE`, if that follows this collation of T-SQL's.
    fn collated(&self, _stored: &Stored, _collation: Collation, _test: Collated) -> Option<Sql> {
        None
    }

    /// Whether the source finds the ASCII letters equal to their capitals in a column's [`Seek::Prefix`].
    fn is_case_blind(&self, _stored: &Stored) -> bool {
        false
    }

    /// The text that calls a procedure, with a `?` for each argument. `path` is its database, its schema and its name,
    /// of which the first two may be empty. An argument may have the name of its parameter, with its `@`.
    fn call_procedure(&self, path: &[Name], arguments: &[Option<String>]) -> Option<String> {
        let parts = path.iter().filter(|part| !part.text.is_empty()).map(|part| self.quote(&part.spelling()));
        let call = format!("CALL {}({})", parts.collect::<Vec<_>>().join("."), vec!["?"; arguments.len()].join(", "));
        arguments.iter().all(Option::is_none).then_some(call)
    }

    /// A condition as a boolean value.
    fn condition_value(&self, condition: &Sql) -> Sql {
        sql!("({})", condition)
    }

    /// A boolean value as a condition.
    fn value_condition(&self, value: &Sql) -> Sql {
        sql!("{} = 1", value)
    }

    /// The function's result as `returns`, failing where PostgreSQL fails.
    fn call(&self, function: Function, args: &[Term], returns: &SqlType) -> Option<Sql>;

    fn count(&self, counted: &Sql) -> Sql {
        sql!("COUNT({})", counted)
    }

    /// A sum that does not overflow sooner than PostgreSQL's. `over` is its window, or is empty.
    fn sum(&self, term: &Term, over: &Sql) -> Option<Term>;

    /// The ways that a source of this kind may digest rows. With none, verification reads all rows.
    fn digesters(&self) -> &'static [&'static dyn digest::Digester] {
        &[]
    }

    /// The `ORDER BY` items for one key. The default suits sources where NULL is the least value.
    fn order(&self, key: &SortKey) -> Vec<(Sql, &'static str)> {
        let direction = if key.descending { " DESC" } else { "" };
        let misplaced = key.nullable && key.nulls_first == key.descending;
        let nulls = misplaced.then(|| (sql!("CASE WHEN {} IS NULL THEN 1 ELSE 0 END", key.sql), direction));
        nulls.into_iter().chain([(key.sql.clone(), direction)]).collect()
    }

    /// A whole `SELECT`. `body` runs from the select list to the end of `GROUP BY`.
    fn select(&self, body: &Sql, order: Option<&Sql>, page: Page) -> Sql {
        let order = order.map(|order| sql!(" ORDER BY {}", order));
        let fetch = page.fetch.or((page.skip > 0).then_some(i64::MAX));
        let limit = fetch.map(|rows| sql!(" LIMIT {}", Value::int(rows)));
        let offset = (page.skip > 0).then(|| sql!(" OFFSET {}", Value::int(page.skip)));
        sql!("SELECT {}{}{}{}", body, order, limit, offset)
    }
}

/// A comparison of text under a collation.
#[derive(Clone, Copy)]
pub enum Collated<'a> {
    In(&'a [&'a str]),
    Same(&'a Stored),
    /// T-SQL's `LIKE`. With `is_lenient`, trailing spaces may be left over.
    Like {
        pattern: &'a str,
        escape: &'a str,
        is_lenient: bool,
    },
}

/// The limits and abilities of a source's SQL.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Parameters in one statement. Past that, values are sent as literals.
    pub parameters: usize,
    /// Values in one `IN` list.
    pub list: usize,
    /// `CASE` expressions inside one another.
    pub case_depth: usize,
    /// Tables in one join.
    pub tables: usize,
    /// Selects in one `UNION ALL`.
    pub branches: usize,
    /// Rows in one `INSERT`.
    pub inserted_rows: usize,
    /// Whether the source is sent more than column lists and conditions.
    pub computes: bool,
    /// Whether the columns of a limited result must have distinct names.
    pub names_results: bool,
    pub full_join: bool,
    pub windows: bool,
    /// Whether the source finds a window's `min` and `max` without reading the frame again for each row.
    pub window_extremes: bool,
    /// Whether the source can join on computed keys without comparing every pair of rows.
    pub hashes_expressions: bool,
    /// Whether the source evaluates expressions on the rows that PostgreSQL would, and on no others.
    pub evaluates_in_order: bool,
}

impl Limits {
    /// What most sources allow.
    pub const USUAL: Self = Self {
        parameters: 32_767,
        list: 200_000,
        case_depth: 100,
        tables: usize::MAX,
        branches: usize::MAX,
        inserted_rows: 1_000,
        computes: true,
        names_results: false,
        full_join: true,
        windows: true,
        window_extremes: true,
        hashes_expressions: true,
        evaluates_in_order: false,
    };
}

/// What a key will be used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// `=`, `<>`, `IN` and `count(DISTINCT)`.
    Equal,
    Group,
    /// `<`, `<=`, `>` and `>=`.
    Order,
    /// `ORDER BY`. The last key may tell apart values that are equal.
    Sort {
        last: bool,
    },
    /// `min` and `max`.
    Extreme,
}

pub struct Key {
    pub sql: Sql,
    /// The template that turns the key of a group or an extreme back into its value.
    pub back: &'static str,
}

impl Key {
    pub fn new(sql: Sql, back: &'static str) -> Self {
        Self { sql, back }
    }

    /// The key of a value that the source compares correctly as it is.
    pub fn plain(sql: &Sql) -> Self {
        Self::new(sql.clone(), "{0}")
    }
}

#[derive(Clone, Debug)]
pub struct SortKey {
    pub sql: Sql,
    pub nullable: bool,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    /// The `ORDER BY` item for a source where NULL is the greatest value, and which can be told otherwise.
    pub fn with_nulls_clause(&self) -> (Sql, &'static str) {
        let direction = match (self.descending, self.nullable && self.nulls_first != self.descending) {
            (false, false) => "",
            (false, true) => " ASC NULLS FIRST",
            (true, false) => " DESC",
            (true, true) => " DESC NULLS LAST",
        };
        (self.sql.clone(), direction)
    }
}

/// `OFFSET` and `LIMIT`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub skip: i64,
    pub fetch: Option<i64>,
}

impl Page {
    /// The standard's clauses, with the counts spelled out.
    pub fn standard(self) -> Sql {
        let offset = (self.skip > 0).then(|| sql!(" OFFSET {} ROWS", self.skip));
        sql!("{}{}", offset, self.fetch.map(|rows| sql!(" FETCH FIRST {} ROWS ONLY", rows)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "<>",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
        }
    }

    pub fn purpose(self) -> Purpose {
        if matches!(self, Self::Equal | Self::NotEqual) { Purpose::Equal } else { Purpose::Order }
    }
}

pub fn compare_keys<D: Dialect + ?Sized>(dialect: &D, left: &Term, how: Comparison, right: &Term) -> Option<Sql> {
    let (left, right) = (dialect.key(left, how.purpose())?, dialect.key(right, how.purpose())?);
    Some(sql!("{} {} {}", left.sql, how.symbol(), right.sql))
}
