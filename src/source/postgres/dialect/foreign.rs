//! The types that linkwire holds as text. PostgreSQL compares them itself, and so can use their indexes.

use crate::source::dialect::{Key, Purpose, Sql, Stored, Term, text};
use crate::source::postgres::types::COMPOSITE;
use crate::sql;
use crate::types::{EQUALITY_KEY, Foreign, RangeOf, SqlType, Value};

const ORDERS: [&str; 4] = ["<", "<=", ">", ">="];
const OPERATORS: [&str; 13] = ["=", "<>", "@>", "<@", "&&", "@@", "<<", "<<=", ">>", ">>=", "&<", "&>", "-|-"];
const FUNCTIONS: [&str; 11] = [
    "family",
    "host",
    "isempty",
    "lower",
    "lower_inc",
    "lower_inf",
    "masklen",
    "network",
    "upper",
    "upper_inc",
    "upper_inf",
];

/// A constant is sent untyped, and takes the type of what it meets. That needs no right on the type's schema.
pub fn constant(value: &Value, foreign: &Foreign) -> Sql {
    let untyped = if value.is_null() { sql!("NULL") } else { sql!("{}", value) };
    foreign.builtin_name().map_or(untyped.clone(), |name| sql!("CAST({} AS {})", untyped, name))
}

pub fn value(stored: &Stored, foreign: &Foreign) -> Option<Sql> {
    match foreign {
        _ if stored.base() == COMPOSITE => None,
        Foreign::CiText { .. } if stored.column.charset.is_some() => None,
        // A domain over an enum has no operators. The name is as the source quoted it.
        Foreign::Enum { name, .. } if stored.column.native != name.to_lowercase() => {
            Some(sql!("CAST({} AS {})", stored.sql, Sql::verbatim(name.clone())))
        }
        _ => Some(stored.sql.clone()),
    }
}

/// A value's output form, which a cast to text does not always give.
pub fn printed(value: &Sql) -> Sql {
    sql!("CASE WHEN num_nulls({0}) = 0 THEN format('%s', {0}) END", value)
}

pub fn key(term: &Term, foreign: &Foreign, purpose: Purpose) -> Option<Key> {
    // An opaque term that is not a column is the result of an equality key.
    let is_keyed = foreign.has_unique_text() || matches!(foreign, Foreign::Opaque { .. }) && term.stored.is_none();
    Some(Key::plain(&match (purpose, foreign) {
        (Purpose::Equal | Purpose::Group, _) if is_keyed => term.sql.clone(),
        (Purpose::Equal, _) => printed(&term.sql),
        (Purpose::Sort { .. }, Foreign::CiText { .. }) => folded(term, foreign)?,
        (Purpose::Sort { .. }, _) | (Purpose::Extreme, Foreign::Enum { .. } | Foreign::Inet | Foreign::TimeTz) => {
            term.sql.clone()
        }
        _ => return None,
    }))
}

/// A `citext` as a text that orders by code point.
fn folded(term: &Term, foreign: &Foreign) -> Option<Sql> {
    Some(match term.constant.as_ref().and_then(text) {
        Some(constant) => sql!("{}", Value::text(foreign.equality_key(constant).ok()?)),
        None => sql!("(lower({} COLLATE \"default\") COLLATE \"C\")", term.cast("text")),
    })
}

pub fn call(name: &'static str, args: &[Term], foreign: &Foreign) -> Option<Sql> {
    Some(match (args, foreign) {
        ([value], Foreign::Opaque { .. }) if name == EQUALITY_KEY => value.sql.clone(),
        ([left, right], Foreign::CiText { .. }) if ORDERS.contains(&name) => {
            sql!("({} {} {})", folded(left, foreign)?, name, folded(right, foreign)?)
        }
        ([left, right], _) if ORDERS.contains(&name) || OPERATORS.contains(&name) => {
            sql!("({} {} {})", left, operator(name, args, foreign)?, right)
        }
        ([value], Foreign::Inet | Foreign::Range(_)) if FUNCTIONS.contains(&name) => {
            sql!("pg_catalog.{}({})", name, value)
        }
        _ => return None,
    })
}

pub fn among(term: &Term, items: &[Term], foreign: &Foreign) -> Option<Sql> {
    let equals = operator("=", std::slice::from_ref(term), foreign)?;
    if equals == sql!("{}", "=") {
        return Some(Sql::one_of(&term.sql, items.iter().map(|item| item.sql.clone()).collect()));
    }
    Some(Sql::connect(" OR ", items.iter().map(|item| sql!("{} {} {}", term, equals, item)).collect()))
}

/// An extension's operator must be named with its schema if that is not in the search path, or a `citext` would be
/// compared as text. Only a column tells that schema.
fn operator(symbol: &'static str, args: &[Term], foreign: &Foreign) -> Option<Sql> {
    if !matches!(foreign, Foreign::CiText { .. } | Foreign::Opaque { .. }) {
        return Some(sql!("{}", symbol));
    }
    let stored = args.iter().find_map(|arg| arg.stored.as_ref().filter(|_| arg.ty.foreign().is_some()))?;
    Some(match &stored.column.operator_schema {
        Some(schema) => sql!("OPERATOR({}.{})", Sql::name(super::PostgresDialect::of(0), schema), symbol),
        None => sql!("{}", symbol),
    })
}

pub fn cast(value: &Term, from: &Foreign, to: &SqlType) -> Option<Sql> {
    match (from, to) {
        (Foreign::Cidr, _) if to.foreign() == Some(&Foreign::Inet) => Some(value.cast("inet")),
        // Text in another encoding has another order.
        _ if *to != SqlType::Text || value.stored.as_ref().is_none_or(|stored| stored.column.charset.is_some()) => None,
        // These are printed by the session's settings.
        (Foreign::Range(RangeOf::Date | RangeOf::Timestamp | RangeOf::TimestampTz), _) => None,
        (Foreign::Opaque { .. }, _) => Some(printed(&value.sql)),
        _ => Some(sql!("({} COLLATE \"C\")", value.cast("text"))),
    }
}
