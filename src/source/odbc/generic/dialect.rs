//! The SQL that is sent to a source of unknown kind: one table, its columns, and conditions that only narrow the rows.
//!
//! No column has a *value* here, so each condition is a seek, and is checked again in linkwire.

use crate::source::dialect::{
    Dialect, Form, Function, Key, Limits, Pattern, Purpose, Seek, Sql, Stored, Term, fits_calendar, standard, text,
};
use crate::sql;
use crate::sql::Name;
use crate::types::{SqlType, Value, Zone};

pub struct GenericDialect {
    pub quote: char,
    pub abilities: Abilities,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Abilities {
    Usual,
    /// SQLite keeps decimals as floats and times as text of any form, and its driver prints 15 digits of a float.
    Untyped,
    /// MDB Tools has no parameters, and selects only columns.
    ColumnsOnly,
}

/// The most digits of a decimal that every source has.
const COMMON_DIGITS: u8 = 28;
const MAX_TEXT_BYTES: usize = 255;
/// How far a stored time may be from the one that a driver gives or takes. Some count whole minutes, and one
/// that is given by a wall clock may lie in an hour that the clock repeats.
const SLACK: i64 = 3_660_000_000;
/// The year 1900 and the year 2079, in microseconds since 1970. Some types end there.
const COMMON_TIMES: std::ops::Range<i64> = -2_208_988_800_000_000..3_439_756_800_000_000;

impl GenericDialect {
    /// A bound value that any source compares with this column by value, or as equal at least where it is.
    fn comparand(&self, stored: &Stored, value: &Value) -> Option<Sql> {
        let is_typed = self.abilities == Abilities::Usual;
        let is_sound = match (&stored.column.ty, &value.ty) {
            _ if self.abilities == Abilities::ColumnsOnly => false,
            // A driver also calls MySQL's `YEAR` an integer, and 50 is compared with that as 2050.
            (own, given) if own.is_integer() => {
                given.is_integer() && ["int", "serial"].iter().any(|word| stored.base().contains(word))
            }
            // `money` and the like are not compared with every number.
            (SqlType::Numeric(_), given) if is_typed && ["decimal", "numeric", "number"].contains(&stored.base()) => {
                given.is_integer() || matches!(given, SqlType::Numeric(number) if number.precision <= COMMON_DIGITS)
            }
            // Some sources have no `''`, and a character set may lack any character but ASCII's.
            (SqlType::Varchar(_), _) => {
                text(value).is_some_and(|text| (1..=MAX_TEXT_BYTES).contains(&text.len()) && text.is_ascii())
            }
            (SqlType::Text, _) if !is_typed => text(value).is_some_and(|text| !text.is_empty()),
            (SqlType::Date, SqlType::Date) => is_typed && fits_calendar(value),
            (SqlType::Timestamp, SqlType::Timestamp) => {
                let micros = if let datafusion::scalar::ScalarValue::TimestampMicrosecond(micros, _) = value.scalar {
                    micros
                } else {
                    None
                };
                is_typed && micros.is_some_and(|micros| COMMON_TIMES.contains(&micros))
            }
            _ => false,
        };
        is_sound.then(|| Sql::argument(value.clone()))
    }
}

impl Dialect for GenericDialect {
    fn quote(&self, name: &str) -> String {
        format!("{0}{1}{0}", self.quote, name.replace(self.quote, &self.quote.to_string().repeat(2)))
    }

    fn marker(&self, _number: usize) -> String {
        "?".into()
    }

    fn limits(&self) -> Limits {
        Limits {
            list: 1_000,
            tables: 1,
            branches: 1,
            inserted_rows: 1,
            computes: false,
            windows: false,
            ..Limits::USUAL
        }
    }

    /// It is never used, since every value is an argument.
    fn literal(&self, value: &Value) -> String {
        value.to_text(Zone::UTC).map_or("NULL".into(), |text| format!("'{}'", text.replace('\'', "''")))
    }

    fn constant(&self, value: &Value) -> Option<Sql> {
        (!value.is_null() && value.ty != SqlType::Bool).then(|| Sql::argument(value.clone()))
    }

    fn form(&self, form: Form) -> &'static str {
        match form {
            Form::Table => "{0}",
            Form::Column => "{1}",
            Form::NoColumns if self.abilities == Abilities::ColumnsOnly => "*",
            Form::NoColumns => "1",
            _ => form.standard(),
        }
    }

    fn still_holds(&self, stored: &Stored, value: &Value) -> Option<Sql> {
        let is_read_whole = match stored.column.ty {
            SqlType::Numeric(_) | SqlType::Date => self.abilities == Abilities::Usual,
            SqlType::Text | SqlType::Bytea => self.abilities == Abilities::Untyped || stored.column.is_indexed,
            SqlType::Varchar(_) | SqlType::Char(_) | SqlType::Uuid | SqlType::Bool => true,
            ref ty => ty.is_integer(),
        };
        is_read_whole.then(|| match value.is_null() {
            true => standard::is_null(&stored.sql),
            false => sql!("{} = {}", stored.sql, Sql::argument(value.clone())),
        })
    }

    fn value(&self, _stored: &Stored) -> Option<Sql> {
        None
    }

    fn fetch(&self, stored: &Stored) -> Sql {
        let form = match (self.abilities, &stored.column.ty) {
            (Abilities::Untyped, ty) if ty.is_float() => "CASE WHEN typeof({0}) = 'real' THEN quote({0}) ELSE {0} END",
            (Abilities::Untyped, SqlType::Numeric(_)) => {
                "CASE WHEN typeof({0}) = 'real' THEN 'float ' || quote({0}) ELSE {0} END"
            }
            _ => "{0}",
        };
        sql!(form, stored.sql)
    }

    /// A driver may read a value as NULL, as MariaDB's does a zero date.
    fn adds_nulls(&self, _stored: &Stored) -> bool {
        true
    }

    fn key(&self, _term: &Term, _purpose: Purpose) -> Option<Key> {
        None
    }

    fn seek(&self, stored: &Stored, seek: Seek) -> Option<Sql> {
        let bind = |value: &Value| self.comparand(stored, value);
        match (&stored.column.ty, seek) {
            (_, Seek::Same(_) | Seek::Prefix(_)) => None,
            (ty, Seek::Unset) => (self.abilities == Abilities::Usual
                || ty.is_integer() && self.abilities == Abilities::Untyped)
                .then(|| standard::is_null(&stored.sql)),
            (SqlType::Timestamp, _) => seek.nearly(stored, SLACK, bind),
            (ty, _) if ty.is_text() => seek.among(stored, bind),
            _ => seek.directly(stored, bind),
        }
    }

    fn like(&self, _text: &Term, _pattern: &Pattern) -> Option<Sql> {
        None
    }

    fn call_procedure(&self, path: &[Name], arguments: &[Option<String>]) -> Option<String> {
        let parts = path.iter().filter(|part| !part.text.is_empty()).map(|part| self.quote(&part.spelling()));
        let call =
            format!("{{call {}({})}}", parts.collect::<Vec<_>>().join("."), vec!["?"; arguments.len()].join(", "));
        arguments.iter().all(Option::is_none).then_some(call)
    }

    fn call(&self, _function: Function, _args: &[Term], _returns: &SqlType) -> Option<Sql> {
        None
    }

    fn sum(&self, _term: &Term, _over: &Sql) -> Option<Term> {
        None
    }
}
