//! The SQL that is sent to Oracle.
//!
//! A text's value is a `VARCHAR2`, which is compared without padding, and in an `AL32UTF8` database by code point.
//! Oracle has no empty text, so the one character U+0000 stands for it: that sorts first, and no other value holds it.
//! A number or a time is bound as text in a form that no `NLS` setting changes, and every time's value is a `TIMESTAMP`.

use datafusion::scalar::ScalarValue;

use super::catalog::MAX_DIGITS;
use crate::source::datum::{Datum, reduced};
use crate::source::dialect::{
    Dialect, Form, Function, Key, Limits, Page, Pattern, Purpose, Seek, SortKey, Sql, Stored, Term, Token, Unit,
    digits, fits_calendar, float, standard, text,
};
use crate::sql;
use crate::sql::Name;
use crate::types::calendar::{DAY, SECOND};
use crate::types::{Numeric, SqlType, Value, Zone};

pub struct OracleDialect {
    /// Whether the database's character set is `AL32UTF8`.
    pub is_unicode: bool,
}

/// What stands for the empty text.
pub const EMPTY: &str = "\0";
/// The longest constant. In any character set it is still a `CHAR` or a `RAW`, which have 2,000 bytes.
const MAX_BYTES: usize = 1_000;
/// The widest column whose values all fit the 4,000 bytes at which a function's result is cut.
const MAX_WIDTH: u32 = 1_000;
/// The digits that a sum may need beyond those of its terms.
const SUM_DIGITS: u8 = 12;
/// The year 1583, in days since 1970. Oracle's calendar skips ten days of the year before.
const FIRST_GREGORIAN: i64 = -141_349;

const CALENDAR: &str = "'NLS_CALENDAR=GREGORIAN'";
const TEXT: &str = "NVL2({0}, NVL(REPLACE(NULLIF({1}, CHR(0)), CHR(0), TO_CHAR(UNISTR('\\FFFD'))), CHR(0)), NULL)";
/// Cuts the digits of a second past the sixth, as reading does. A cast would round them.
const MICROSECONDS: &str = "({0} - NUMTODSINTERVAL(MOD(EXTRACT(SECOND FROM {0}), 0.000001), 'SECOND'))";

impl OracleDialect {
    /// A bound text that is not empty, and that the database is sure to hold.
    fn bound_text(&self, text: &str) -> Option<Sql> {
        let fits = (1..=MAX_BYTES).contains(&text.len()) && (self.is_unicode || text.is_ascii());
        fits.then(|| sql!("TO_CHAR({})", Value::text(text)))
    }

    fn text_value(&self, stored: &Stored) -> Option<Sql> {
        let (SqlType::Char(Some(width)) | SqlType::Varchar(Some(width))) = stored.column.ty else { return None };
        let is_national = stored.base().starts_with('n');
        if !self.is_unicode || width > MAX_WIDTH {
            return None;
        }
        // A column can have a collation of its own only in a database that takes COLLATE.
        let mut text = match stored.column.collation.as_deref()? {
            "USING_NLS_COMP" | "BINARY" => stored.sql.clone(),
            _ => sql!("({} COLLATE BINARY)", stored.sql),
        };
        if is_national {
            text = sql!("TO_CHAR({})", text);
        }
        if matches!(stored.column.ty, SqlType::Char(_)) {
            text = sql!("RTRIM({})", text);
        }
        Some(sql!(TEXT, stored.sql.clone(), text))
    }
}

impl Dialect for OracleDialect {
    /// No name of Oracle's holds a double quote.
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn marker(&self, _number: usize) -> String {
        "?".into()
    }

    /// Only release 23 takes several rows in `VALUES`. `FETCH` refuses two columns of one name.
    fn limits(&self) -> Limits {
        Limits { list: 1_000, inserted_rows: 1, names_results: true, ..Limits::USUAL }
    }

    fn literal(&self, value: &Value) -> String {
        let shown = value.to_text(Zone::UTC).unwrap_or_default();
        match &value.scalar {
            ScalarValue::Binary(Some(bytes)) => format!("HEXTORAW('{}')", hex::encode(bytes)),
            _ => format!("'{}'", shown.replace('\'', "''")),
        }
    }

    fn constant(&self, value: &Value) -> Option<Sql> {
        let ty = type_name(&value.ty)?;
        Some(match Datum::of(value) {
            Datum::Null => sql!("CAST(NULL AS {})", ty),
            Datum::Bool(flag) => sql!("{}", u8::from(flag)),
            Datum::Int(_) | Datum::Decimal(..) => number(value)?,
            Datum::Real(_) => sql!("TO_BINARY_FLOAT({})", without_point(float(value)?)?),
            Datum::Double(number) => sql!("TO_BINARY_DOUBLE({})", without_point(number)?),
            Datum::Text(text) if text.is_empty() => sql!("CHR(0)"),
            Datum::Text(text) => self.bound_text(&text)?,
            Datum::Bytes(bytes) if (1..=MAX_BYTES).contains(&bytes.len()) => sql!("{}", value),
            _ => timestamp(value)?,
        })
    }

    fn argument(&self, value: &Value, _place: &str) -> Sql {
        let bound = number(value).unwrap_or_else(|| Sql::argument(value.clone()));
        if value.ty == SqlType::TimestampTz {
            sql!("FROM_TZ(CAST({} AS TIMESTAMP(6)), '+00:00')", bound)
        } else {
            bound
        }
    }

    fn written(&self, value: &Value) -> Sql {
        match self.constant(value) {
            _ if value.is_null() => sql!("NULL"),
            Some(time) if value.ty == SqlType::TimestampTz => sql!("FROM_TZ({}, '+00:00')", time),
            Some(constant) if value.ty.is_number() || value.ty == SqlType::Timestamp => constant,
            _ => self.argument(value, ""),
        }
    }

    fn form(&self, form: Form) -> &'static str {
        match form {
            Form::Table => "{} {}{}",
            Form::Derived => "({}) {}",
            Form::DerivedText => "(\n{}\n) {}",
            _ => form.standard(),
        }
    }

    fn can_assign(&self, stored: &Stored) -> bool {
        stored.column.ty.is_number() || stored.column.ty == SqlType::Timestamp
    }

    fn still_holds(&self, stored: &Stored, value: &Value) -> Option<Sql> {
        let is_comparable = matches!(stored.column.ty, SqlType::Varchar(_) | SqlType::Char(_));
        let text = text(value).filter(|text| is_comparable && (1..=MAX_BYTES).contains(&text.len()))?;
        let padded =
            if stored.base() == "char" { "{} = CAST({} AS CHAR(2000 BYTE))" } else { "{} = CAST({} AS NCHAR(1000))" };
        Some(sql!(
            if matches!(stored.column.ty, SqlType::Char(_)) { padded } else { "{} = {}" },
            stored.sql,
            Value::text(text)
        ))
    }

    fn value(&self, stored: &Stored) -> Option<Sql> {
        let utc = self.fetch(stored);
        match &stored.column.ty {
            _ if stored.column.is_loose => None,
            ty if ty.is_text() => self.text_value(stored),
            ty if ty.is_number() || stored.base() == "raw" => Some(utc),
            SqlType::Timestamp if stored.base() == "date" => Some(sql!("CAST({} AS TIMESTAMP(6))", utc)),
            SqlType::Timestamp | SqlType::TimestampTz => {
                Some(if is_fine(stored) { sql!(MICROSECONDS, utc) } else { utc })
            }
            _ => None,
        }
    }

    fn fetch(&self, stored: &Stored) -> Sql {
        sql!(if stored.column.ty == SqlType::TimestampTz { "SYS_EXTRACT_UTC({})" } else { "{}" }, stored.sql)
    }

    fn may_be_unreadable(&self, stored: &Stored) -> bool {
        stored.column.ty == SqlType::NUMERIC
    }

    fn key(&self, term: &Term, _purpose: Purpose) -> Option<Key> {
        (self.is_unicode || !term.ty.is_text()).then(|| Key::plain(&term.sql))
    }

    fn seek(&self, stored: &Stored, seek: Seek) -> Option<Sql> {
        let bound = |value: &Value| self.bound_text(text(value)?);
        match stored.base() {
            "varchar2" | "nvarchar2" => match seek {
                Seek::Prefix(prefix)
                    if self.is_unicode && stored.column.collation.as_deref() == Some("USING_NLS_COMP") =>
                {
                    Some(sql!(
                        "{} LIKE {} ESCAPE '!'",
                        stored.sql,
                        self.bound_text(&Pattern::starting(prefix).like(""))?
                    ))
                }
                _ => seek.among(stored, bound),
            },
            // Only two values of type CHAR are compared with padding.
            "char" => seek.among(stored, |value| Some(sql!("CAST({} AS CHAR(2000 BYTE))", bound(value)?))),
            // Against a TIMESTAMP, the column would be converted row by row.
            "date" => seek.nearly(stored, SECOND, |value| {
                let shown = gregorian(value)?;
                Some(sql!("TO_DATE({}, 'YYYY-MM-DD HH24:MI:SS', {})", Value::text(shown.get(..19)?), CALENDAR))
            }),
            "timestamp" if is_fine(stored) => seek.nearly(stored, 1, timestamp),
            _ if stored.column.ty == SqlType::TimestampTz => {
                seek.nearly(stored, 1, |value| Some(sql!("FROM_TZ({}, '+00:00')", timestamp(value)?)))
            }
            _ => None,
        }
    }

    fn like(&self, text: &Term, pattern: &Pattern) -> Option<Sql> {
        let like = sql!("{} LIKE {} ESCAPE '!'", text, self.bound_text(&pattern.like("")).filter(|_| self.is_unicode)?);
        let takes_empty = pattern.0.iter().all(|token| *token == Token::Any);
        let could_match_mark = pattern.0.iter().all(|token| !matches!(token, Token::Char(_)));
        Some(if could_match_mark && !takes_empty { sql!("({} AND {} <> CHR(0))", like, text) } else { like })
    }

    fn call_procedure(&self, path: &[Name], arguments: &[Option<String>]) -> Option<String> {
        let parts =
            path.iter().filter(|part| !part.text.is_empty()).map(|part| self.quote(&part.spelling_in_capitals()));
        let call =
            format!("{{call {}({})}}", parts.collect::<Vec<_>>().join("."), vec!["?"; arguments.len()].join(", "));
        arguments.iter().all(Option::is_none).then_some(call)
    }

    fn condition_value(&self, condition: &Sql) -> Sql {
        standard::as_number(condition)
    }

    fn call(&self, function: Function, args: &[Term], returns: &SqlType) -> Option<Sql> {
        let is_exact = matches!(returns, SqlType::Numeric(result) if result.precision <= MAX_DIGITS);
        Some(match (function, args) {
            (Function::Arithmetic(symbol), [left, right]) if is_exact => sql!("({} {} {})", left, symbol, right),
            (Function::Round(places), [number]) => sql!("ROUND({}, {})", number, places),
            (Function::Cast, [value]) => match (&value.ty, returns) {
                (SqlType::Int2 | SqlType::Int4 | SqlType::Float4, SqlType::Float8) => value.cast("BINARY_DOUBLE"),
                (SqlType::Date, SqlType::Timestamp) => value.sql.clone(),
                (SqlType::Timestamp, SqlType::Date) => sql!("CAST(TRUNC({}) AS TIMESTAMP(6))", value),
                _ => return None,
            },
            (Function::Truncate(unit), [time]) => sql!("CAST(TRUNC({}, '{}') AS TIMESTAMP(6))", time, format_of(unit)?),
            (Function::Extract(field), [time]) => sql!("EXTRACT({} FROM {})", field.standard()?, time),
            (Function::ToLocal(Zone::UTC) | Function::ToInstant(Zone::UTC), [time]) => time.sql.clone(),
            _ => return None,
        })
    }

    /// Past 38 digits, a sum would be rounded.
    fn sum(&self, term: &Term, over: &Sql) -> Option<Term> {
        let each = digits(&term.ty).filter(|each| each.precision + SUM_DIGITS <= MAX_DIGITS)?;
        let ty = match term.ty {
            SqlType::Int2 | SqlType::Int4 => SqlType::Int8,
            _ => SqlType::Numeric(Numeric::computed(each.precision + SUM_DIGITS, each.scale)),
        };
        Some(Term::new(sql!("SUM({}){}", term, over), ty))
    }

    fn order(&self, key: &SortKey) -> Vec<(Sql, &'static str)> {
        vec![key.with_nulls_clause()]
    }

    fn select(&self, body: &Sql, order: Option<&Sql>, page: Page) -> Sql {
        sql!("SELECT {}{}{}", body, order.map(|order| sql!(" ORDER BY {}", order)), page.standard())
    }
}

fn type_name(ty: &SqlType) -> Option<&'static str> {
    Some(match ty {
        SqlType::Numeric(numeric) if numeric.precision > MAX_DIGITS => return None,
        SqlType::Bool | SqlType::Int2 | SqlType::Int4 | SqlType::Int8 | SqlType::Numeric(_) => "NUMBER",
        SqlType::Float4 => "BINARY_FLOAT",
        SqlType::Float8 => "BINARY_DOUBLE",
        SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) => "VARCHAR2(1)",
        SqlType::Bytea => "RAW(1)",
        SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz => "TIMESTAMP(6)",
        _ => return None,
    })
}

/// Whether a column may have more than six digits of a second.
fn is_fine(stored: &Stored) -> bool {
    stored.column.is_loose || stored.size().is_none_or(|digits| digits > 6)
}

/// An exact number that is not NULL.
fn number(value: &Value) -> Option<Sql> {
    let text = match Datum::of(value) {
        Datum::Int(whole) => whole.to_string(),
        Datum::Decimal(unscaled, scale) => match reduced(unscaled, scale) {
            (whole, 0) => whole.to_string(),
            (unscaled, scale) => format!("{unscaled}E-{scale}"),
        },
        _ => return None,
    };
    Some(sql!("TO_NUMBER({})", Value::text(text)))
}

/// A finite number's shortest digits, as a whole number and an exponent.
fn without_point(number: f64) -> Option<Value> {
    let shown = Some(number).filter(|number| number.is_finite()).map(|number| format!("{number:e}"))?;
    let (digits, exponent) = shown.split_once('e')?;
    let places = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    Some(Value::text(format!("{}E{}", digits.replace('.', ""), exponent.parse::<isize>().ok()? - places.cast_signed())))
}

/// A date's or a time's text with all its fields, if both calendars have it. An instant is given in UTC.
fn gregorian(value: &Value) -> Option<String> {
    let micros = match Datum::of(value) {
        Datum::Date(days) => i64::from(days).checked_mul(DAY)?,
        Datum::Timestamp(micros) | Datum::Instant(micros) => micros,
        _ => return None,
    };
    let time = chrono::DateTime::from_timestamp_micros(micros)
        .filter(|_| fits_calendar(value) && micros >= FIRST_GREGORIAN * DAY)?;
    Some(time.format("%Y-%m-%d %H:%M:%S%.6f").to_string())
}

fn timestamp(value: &Value) -> Option<Sql> {
    Some(sql!("TO_TIMESTAMP({}, 'YYYY-MM-DD HH24:MI:SS.FF6', {})", Value::text(gregorian(value)?), CALENDAR))
}

/// A week is left out, since Oracle counts the days before 1583 in the Julian calendar.
fn format_of(unit: Unit) -> Option<&'static str> {
    Some(match unit {
        Unit::Minute => "MI",
        Unit::Hour => "HH24",
        Unit::Day => "DD",
        Unit::Month => "MM",
        Unit::Quarter => "Q",
        Unit::Year => "YYYY",
        Unit::Second | Unit::Week => return None,
    })
}
