//! The SQL that is sent to PostgreSQL.
//!
//! Nearly everything means the same there. What differs is the collation, which is pinned to "C"
//! wherever it matters, and the session, of which nothing is assumed.

mod digest;
pub mod foreign;

use super::types::COMPOSITE;
use crate::source::RemoteColumn;
use crate::source::dialect::digest::Digester;
use crate::source::dialect::{
    Comparison, Dialect, Field, Function, Key, Limits, Page, Pattern, Purpose, Seek, SortKey, Sql, Stored, Term,
    compare_keys, text,
};
use crate::sql;
use crate::types::NumericForm;
use crate::types::{Facets, Foreign, RangeOf, SqlType, Subtype, Value, Zone};

pub struct PostgresDialect {
    /// The oldest major version that it is for.
    version: u32,
    /// Whether the driver can send the operator `?`.
    has_question_mark: bool,
}

impl PostgresDialect {
    pub fn of(version: u32) -> &'static Self {
        match version {
            ..14 => &Self { version: 12, has_question_mark: true },
            _ => &Self { version: 14, has_question_mark: true },
        }
    }

    pub fn without_question_mark(version: u32) -> &'static Self {
        match version {
            ..14 => &Self { version: 12, has_question_mark: false },
            _ => &Self { version: 14, has_question_mark: false },
        }
    }
}

/// The operators and functions that are sent by name: those that depend on no collation and no setting, for the types
/// that [`type_name`] knows.
const OPERATORS: [&str; 16] = ["+", "-", "*", "/", "%", "&", "|", "#", "<<", ">>", "||", "->", "->>", "@>", "<@", "?"];
const FUNCTIONS: [&str; 34] = [
    "abs",
    "ascii",
    "bit_length",
    "btrim",
    "ceil",
    "ceiling",
    "char_length",
    "character_length",
    "date_bin",
    "date_part",
    "date_trunc",
    "extract",
    "floor",
    "left",
    "length",
    "lpad",
    "ltrim",
    "md5",
    "mod",
    "octet_length",
    "replace",
    "reverse",
    "right",
    "round",
    "rpad",
    "rtrim",
    "sign",
    "split_part",
    "starts_with",
    "strpos",
    "substr",
    "substring",
    "translate",
    "trunc",
];

impl Dialect for PostgresDialect {
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn marker(&self, number: usize) -> String {
        format!("${number}")
    }

    fn limits(&self) -> Limits {
        Limits { evaluates_in_order: true, ..Limits::USUAL }
    }

    fn literal(&self, value: &Value) -> String {
        let text = value.to_text(Zone::UTC).unwrap_or_default().replace('\\', "\\\\").replace('\'', "''");
        type_name(&value.ty).map_or(format!("E'{text}'"), |ty| format!("E'{text}'::{ty}"))
    }

    fn constant(&self, value: &Value) -> Option<Sql> {
        if let Some(foreign) = value.ty.foreign() {
            return Some(foreign::constant(value, foreign));
        }
        let ty = type_name(&value.ty)?;
        Some(if value.is_null() { sql!("NULL::{}", ty) } else { sql!("{}", value) })
    }

    /// Sends text untyped, since the column may be a `name`.
    fn written(&self, value: &Value) -> Sql {
        let ty = if value.ty.is_text() { SqlType::Unknown } else { value.ty.clone() };
        if value.is_null() { sql!("NULL") } else { Sql::argument(Value { ty, scalar: value.scalar.clone() }) }
    }

    fn value(&self, stored: &Stored) -> Option<Sql> {
        let ty = &stored.column.ty;
        if let Some(foreign) = ty.foreign() {
            return foreign::value(stored, foreign);
        }
        type_name(ty)?;
        if !ty.is_text() {
            return Some(self.fetch(stored));
        }
        // Another encoding has another order, and refuses the characters that it lacks.
        if stored.column.charset.is_some() {
            return None;
        }
        let text = if matches!(ty, SqlType::Char(_)) { sql!("{}::text", stored.sql) } else { self.fetch(stored) };
        Some(if has_common_collation(stored) { text } else { sql!("({} COLLATE \"C\")", text) })
    }

    fn facets(&self, column: &RemoteColumn) -> Facets {
        if column.base == "name" { Facets::of(Subtype::Name) } else { Facets::NONE }
    }

    fn fetch(&self, stored: &Stored) -> Sql {
        match stored.base() {
            "money" => sql!("{}::numeric", stored.sql),
            "oid" => sql!("{}::int8", stored.sql),
            _ if is_odd(stored) => sql!("{}::text", stored.sql),
            _ => stored.sql.clone(),
        }
    }

    /// For a composite, the mismatch is the reverse but has the same remedy: a row of NULLs "is NULL", and its text is
    /// not.
    fn adds_nulls(&self, stored: &Stored) -> bool {
        stored.base() == COMPOSITE
    }

    fn may_be_unreadable(&self, stored: &Stored) -> bool {
        match &stored.column.ty {
            SqlType::Numeric(_) => stored.base() == "numeric",
            SqlType::Array(element) => prints_alike(element),
            ty => ty.foreign() == Some(&Foreign::Range(RangeOf::Numeric)),
        }
    }

    fn key(&self, term: &Term, purpose: Purpose) -> Option<Key> {
        Some(match (&term.ty, purpose) {
            (SqlType::Json | SqlType::Jsonb | SqlType::Interval, _) => return None,
            (SqlType::Foreign(foreign), _) => return foreign::key(term, foreign, purpose),
            (_, Purpose::Equal | Purpose::Group) => Key::plain(&term.sql),
            (ty, _) if ty.is_text() => Key::plain(&sql!("({} COLLATE \"C\")", term)),
            (SqlType::Bool, Purpose::Extreme) => Key::new(term.cast("int4"), "CAST({0} AS bool)"),
            (SqlType::Uuid | SqlType::Bytea, Purpose::Extreme) => return None,
            _ => Key::plain(&term.sql),
        })
    }

    fn compare(&self, left: &Term, comparison: Comparison, right: &Term) -> Option<Sql> {
        match (&left.stored, right.constant.as_ref().and_then(oid)) {
            (Some(stored), Some(oid)) if stored.base() == "oid" => {
                Some(sql!("{} {} {}", stored.sql, comparison.symbol(), oid))
            }
            _ => compare_keys(self, left, comparison, right),
        }
    }

    fn foreign_among(&self, term: &Term, items: &[Term]) -> Option<Sql> {
        foreign::among(term, items, term.ty.foreign()?)
    }

    fn seek(&self, stored: &Stored, seek: Seek) -> Option<Sql> {
        if stored.base() == "oid" {
            return seek.among(stored, oid);
        }
        if let (Some(Foreign::CiText { .. }), Seek::In(values), None) =
            (stored.column.ty.foreign(), seek, &stored.column.charset)
        {
            let item = |value: &Value| Term::constant(self, Value { ty: stored.column.ty.clone(), ..value.clone() });
            let items: Vec<Term> = values.iter().map(item).collect::<Option<_>>()?;
            return self.foreign_among(&Term::column(self, stored.clone()), &items);
        }
        let padded = stored.base() == "bpchar";
        let converted = padded || !has_common_collation(stored) || stored.column.charset.is_some();
        if !stored.column.ty.is_text() || is_odd(stored) || !converted {
            return None;
        }
        seek.among(stored, |value| {
            let fits = stored.column.charset.is_none() || text(value)?.is_ascii();
            fits.then(|| sql!(if padded { "{}::bpchar" } else { "{}" }, value))
        })
    }

    fn like(&self, text: &Term, pattern: &Pattern) -> Option<Sql> {
        Some(sql!("{} LIKE {} ESCAPE '!'", text, Value::text(pattern.like(""))))
    }

    fn value_condition(&self, value: &Sql) -> Sql {
        value.clone()
    }

    fn call(&self, function: Function, args: &[Term], returns: &SqlType) -> Option<Sql> {
        match (function, args) {
            (Function::Named { name, signature }, _) => match signature.iter().find_map(SqlType::foreign) {
                Some(foreign) => foreign::call(name, args, foreign),
                None if self.version < 14 && is_newer(name, args) => None,
                None if name == "?" && !self.has_question_mark => None,
                None => named(name, signature, args, returns),
            },
            (Function::Cast, [value]) if let Some(from) = value.ty.foreign() => foreign::cast(value, from, returns),
            (Function::Print, [value]) => Some(value.cast("text")),
            // As a float, the field of an infinite time is an error in the cast and not a wrong number.
            (Function::Extract(field), [time]) if self.version < 14 => {
                Some(sql!("CAST(floor(pg_catalog.date_part('{}', {})) AS int4)", field_name(field), time))
            }
            (Function::Cast, [value]) => cast(value, returns),
            (Function::RoughLower, [text]) => Some(sql!("lower({} COLLATE \"C\")", text)),
            (Function::ToLocal(zone) | Function::ToInstant(zone), [time]) => {
                Some(sql!("({} AT TIME ZONE {})", time, Value::text(zone_name(zone)?)))
            }
            _ => None,
        }
    }

    fn digesters(&self) -> &'static [&'static dyn Digester] {
        &[&digest::Record]
    }

    fn sum(&self, term: &Term, over: &Sql) -> Option<Term> {
        let ty = match &term.ty {
            SqlType::Int2 | SqlType::Int4 => SqlType::Int8,
            SqlType::Int8 | SqlType::Numeric(_) => SqlType::NUMERIC,
            SqlType::Float4 | SqlType::Float8 => term.ty.clone(),
            _ => return None,
        };
        Some(Term::new(sql!("SUM({}){}", term, over), ty))
    }

    fn order(&self, key: &SortKey) -> Vec<(Sql, &'static str)> {
        vec![key.with_nulls_clause()]
    }

    fn select(&self, body: &Sql, order: Option<&Sql>, page: Page) -> Sql {
        let order = order.map(|order| sql!(" ORDER BY {}", order));
        let limit = page.fetch.map(|rows| sql!(" LIMIT {}", Value::int(rows)));
        let offset = (page.skip > 0).then(|| sql!(" OFFSET {}", Value::int(page.skip)));
        sql!("SELECT {}{}{}{}", body, order, limit, offset)
    }
}

/// An integer as an `oid`, if it can be one.
fn oid(value: &Value) -> Option<Sql> {
    let number = value.to_text(Zone::UTC).filter(|_| value.ty.is_integer())?;
    number.parse::<u32>().ok().map(|_| sql!("CAST({} AS oid)", value))
}

/// Whether the session's settings have no part in how a value is printed.
fn prints_alike(ty: &SqlType) -> bool {
    use SqlType::{Bytea, Date, Interval, Timestamp, TimestampTz};
    !matches!(ty, Bytea | Date | Interval | Timestamp | TimestampTz) && !matches!(ty.foreign(), Some(Foreign::Range(_)))
}

/// Whether a call needs PostgreSQL 13 or 14.
fn is_newer(name: &str, args: &[Term]) -> bool {
    let constant = |position: usize| args.get(position)?.constant.as_ref()?.to_text(Zone::UTC);
    match name {
        "split_part" => constant(2).is_none_or(|field| field.starts_with('-')),
        "to_char" => {
            constant(1).is_some_and(|format| ["FF", "SSSSS"].iter().any(|form| format.to_uppercase().contains(form)))
        }
        _ => matches!(name, "extract" | "date_bin"),
    }
}

fn field_name(field: Field) -> &'static str {
    match field {
        Field::Year => "year",
        Field::Quarter => "quarter",
        Field::Month => "month",
        Field::IsoWeek => "week",
        Field::Day => "day",
        Field::DayOfYear => "doy",
        Field::DayOfWeek => "dow",
        Field::Hour => "hour",
        Field::Minute => "minute",
        Field::WholeSecond => "second",
    }
}

/// Whether a column is of a type that linkwire reads as its text: `name` or `"char"`.
fn is_odd(stored: &Stored) -> bool {
    stored.column.ty == SqlType::Text && stored.base() != "text"
}

/// Whether a column's collation is `default` or `C`. These two find only equal bytes equal, and never conflict with
/// each other.
fn has_common_collation(stored: &Stored) -> bool {
    matches!(stored.column.collation.as_deref(), Some("default" | "C"))
}

fn type_name(ty: &SqlType) -> Option<&'static str> {
    Some(match ty {
        SqlType::Bool => "bool",
        SqlType::Int2 => "int2",
        SqlType::Int4 => "int4",
        SqlType::Int8 => "int8",
        SqlType::Float4 => "float4",
        SqlType::Float8 => "float8",
        SqlType::Numeric(_) => "numeric",
        SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) => "text",
        SqlType::Bytea => "bytea",
        SqlType::Date => "date",
        SqlType::Time => "time",
        SqlType::Timestamp => "timestamp",
        SqlType::TimestampTz => "timestamptz",
        SqlType::Interval => "interval",
        SqlType::Uuid => "uuid",
        SqlType::Json => "json",
        SqlType::Jsonb => "jsonb",
        SqlType::Array(_) | SqlType::Catalog(_) | SqlType::Foreign(_) | SqlType::Unknown => return None,
    })
}

/// A zone's name, if it is safe to send. A bare name such as `CET` would be read as an abbreviation, which has no
/// summer time.
fn zone_name(zone: Zone) -> Option<&'static str> {
    match zone {
        Zone::Named(named) if zone == Zone::UTC || named.name().contains('/') => Some(named.name()),
        _ => None,
    }
}

fn typed(term: &Term, ty: &SqlType) -> Option<Sql> {
    let name = type_name(ty)?;
    Some(if type_name(&term.ty) == Some(name) { term.sql.clone() } else { term.cast(name) })
}

fn named(name: &'static str, signature: &[SqlType], args: &[Term], returns: &SqlType) -> Option<Sql> {
    type_name(returns)?;
    let operands: Vec<Sql> = args.iter().zip(signature).map(|(arg, ty)| typed(arg, ty)).collect::<Option<_>>()?;
    let pattern = args.get(1).and_then(|pattern| text(pattern.constant.as_ref()?));
    match (name, operands.as_slice()) {
        ("/", _)
            if let SqlType::Numeric(result) = returns
                && !has_exact_quotient(signature, *result) =>
        {
            None
        }
        ("||", _) if !signature.iter().all(SqlType::is_text) => None,
        ("substring", _) if signature.get(1).is_some_and(SqlType::is_text) => None,
        ("neg", [operand]) => Some(sql!("(- {})", operand)),
        ("~" | "!~", [left, right]) if pattern.is_some_and(ignores_locale) => {
            Some(sql!("({} {} {})", left, name, right))
        }
        (_, [left, right]) if OPERATORS.contains(&name) => Some(sql!("({} {} {})", left, name, right)),
        ("to_char", [time, format]) if signature[0] == SqlType::Timestamp && pattern.is_some_and(is_plain_format) => {
            Some(sql!("pg_catalog.to_char({}, {})", time, format))
        }
        _ if FUNCTIONS.contains(&name) => Some(sql!("pg_catalog.{}({})", name, Sql::join(", ", operands))),
        _ => None,
    }
}

/// Whether a quotient has the same last digits here as there. Its scale follows from those of its operands, which must be
/// known, and is at most that of the least dividend over the greatest divisor with 20 more digits.
fn has_exact_quotient(signature: &[SqlType], result: crate::types::Numeric) -> bool {
    let [SqlType::Numeric(a), SqlType::Numeric(b)] = signature else { return false };
    [a.form, b.form].iter().all(|form| *form != NumericForm::Bare)
        && (a.scale + b.whole_digits() + 20).max(b.scale) <= result.scale
}

/// Whether a regular expression is free of classes and flags, whose meaning is the locale's.
fn ignores_locale(pattern: &str) -> bool {
    ["\\", "[:", "[=", "[.", "(?", "***"].iter().all(|form| !pattern.contains(form))
}

/// Whether a format asks for no translated names and no zone.
fn is_plain_format(format: &str) -> bool {
    ["TM", "TZ", "OF"].iter().all(|form| !format.to_uppercase().contains(form))
}

fn cast(value: &Term, to: &SqlType) -> Option<Sql> {
    use SqlType::{Date, Json, Jsonb, Numeric, Text, Time, Timestamp, Uuid};
    match (&value.ty, to) {
        (from, Numeric(numeric)) if !from.is_float() && from.is_number() => {
            Some(value.cast(sql!("numeric({}, {})", numeric.precision, numeric.scale)))
        }
        (from, to) if from.is_number() && (to.is_integer() || to.is_float()) => typed(value, to),
        (from, to) if from.is_text() && (to.is_integer() || *to == Uuid) => typed(value, to),
        (from, Text) if from.is_integer() => typed(value, to),
        (Date, Timestamp) | (Timestamp, Date | Time) | (Uuid | Json | Jsonb, Text) => typed(value, to),
        _ => None,
    }
}
