//! The T-SQL that is sent to SQL Server 2012 and later.
//!
//! Nothing here depends on the login's language, `DATEFORMAT` or `DATEFIRST`. A condition is not a
//! value in T-SQL, nor a `bit` a condition, so each is turned into the other where needed.

mod digest;
mod functions;
mod text;

use datafusion::scalar::ScalarValue;

use crate::source::RemoteColumn;
use crate::source::dialect::Collated;
use crate::source::dialect::digest::Digester;
use crate::source::dialect::{
    Comparison, Dialect, Form, Function, Key, Limits, Page, Pattern, Purpose, Seek, Sql, Stored, Term, compare_keys,
    fits_calendar, float,
};
use crate::sql;
use crate::sql::Name;
use crate::types::{Collation, Facets, Subtype};
use crate::types::{Numeric, SqlType, Value, Zone};

pub struct SqlServerDialect {
    digesters: &'static [&'static dyn Digester],
}

impl SqlServerDialect {
    pub const CURRENT: Self = Self { digesters: &[&digest::Hashed::Utf16, &digest::Hashed::Utf8] };
    pub const BEFORE_2016: Self = Self { digesters: &[&digest::Hashed::ShortUtf16] };
}

const MAX_DIGITS: u8 = 38;

/// The most digits of a decimal that is summed at the source. A sum has 38, so this leaves it room, and still admits
/// the product of two `decimal(18, s)`.
const MAX_SUMMED_DIGITS: u8 = 36;

/// The value of a `datetime`, which counts 1/300 s and reads as the nearest millisecond.
const MILLISECONDS: &str = "CAST({0} AS datetime2(3))";

/// The year 1753, in microseconds since 1970.
const FIRST_DATETIME: i64 = -79_257 * 86_400_000_000;

/// Cuts the seventh digit of a second, as reading does. A cast would round it.
const MICROSECONDS: &str = "DATEADD(NANOSECOND, -(DATEPART(NANOSECOND, {0}) % 1000), {0})";

impl Dialect for SqlServerDialect {
    fn quote(&self, name: &str) -> String {
        format!("[{}]", name.replace(']', "]]"))
    }

    fn marker(&self, number: usize) -> String {
        format!("@P{number}")
    }

    fn limits(&self) -> Limits {
        // A driver takes up to four of the 2,100 parameters. A CASE may be ten deep, and keys,
        // aggregates and ordering add theirs. Far longer lists exhaust the optimizer (error 8623).
        Limits { parameters: 2_096, list: 10_000, case_depth: 7, tables: 256, ..Limits::USUAL }
    }

    fn literal(&self, value: &Value) -> String {
        let shown = value.to_text(Zone::UTC).unwrap_or_default();
        match (&value.scalar, &value.ty) {
            (ScalarValue::Utf8(_), _) => text::literal(&shown),
            (ScalarValue::Binary(Some(bytes)), _) => format!("0x{}", hex::encode(bytes)),
            (ScalarValue::Boolean(flag), _) => format!("CAST({} AS bit)", u8::from(*flag == Some(true))),
            (_, SqlType::Float4) => format!("CAST({:e} AS real)", float(value).unwrap_or_default()),
            (_, SqlType::Float8) => format!("{:e}", float(value).unwrap_or_default()),
            (ScalarValue::Int32(Some(number)), _) if *number != i32::MIN => shown,
            (_, SqlType::Numeric(_)) => shown,
            (_, ty) => {
                let name = type_name(ty).unwrap_or_default().render(self).0;
                let minutes = if *ty == SqlType::TimestampTz { ":00" } else { "" };
                if ty.is_integer() {
                    format!("CAST({shown} AS {name})")
                } else {
                    format!("CAST('{shown}{minutes}' AS {name})")
                }
            }
        }
    }

    fn constant(&self, value: &Value) -> Option<Sql> {
        let ty = type_name(&value.ty)?;
        // There are no infinities, no NaN and no subnormal numbers.
        let least = if value.ty == SqlType::Float4 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
        let ordinary = |number: f64| number == 0.0 || (number.is_finite() && number.abs() >= least);
        if value.is_null() {
            return Some(sql!("CAST(NULL AS {})", ty));
        }
        (fits_calendar(value) && float(value).is_none_or(ordinary)).then(|| sql!("{}", value))
    }

    /// As a `datetime2`, the milliseconds that a `datetime` was read as are not equal to it.
    fn argument(&self, value: &Value, place: &str) -> Sql {
        let is_tick = |micros: i64| micros >= FIRST_DATETIME && [0, 3000, 7000].contains(&micros.rem_euclid(10_000));
        let fits = matches!(value.scalar, ScalarValue::TimestampMicrosecond(Some(micros), None) if is_tick(micros));
        sql!(if fits && place == "datetime" { "CAST({} AS datetime)" } else { "{}" }, Sql::argument(value.clone()))
    }

    fn form(&self, form: Form) -> &'static str {
        match form {
            Form::Insert => "INSERT INTO {0} ({1}){3} VALUES {2}",
            Form::Update => "UPDATE {0} SET {1}{3}{2}",
            Form::Delete => "DELETE FROM {0}{3}{2}",
            Form::Returning => " OUTPUT {}",
            Form::OldColumn => "deleted.{}",
            Form::NewColumn => "inserted.{}",
            _ => form.standard(),
        }
    }

    fn value(&self, stored: &Stored) -> Option<Sql> {
        let template = match (stored.base(), &stored.column.ty) {
            ("xml" | "sql_variant" | "image", _) => return None,
            (_, ty) if ty.is_text() => return Some(text::value(stored)),
            ("binary" | "varbinary" | "timestamp", _) => "{0}",
            (_, SqlType::Bytea) => return None,
            ("money" | "smallmoney", _) => "CAST({0} AS decimal(19, 4))",
            ("datetime" | "smalldatetime", _) => MILLISECONDS,
            _ if has_seventh_digit(stored) => MICROSECONDS,
            _ => "{0}",
        };
        Some(sql!(template, stored.sql))
    }

    /// Casts `money`, which the driver would pass through a float, and text in code pages that the driver may lack.
    fn fetch(&self, stored: &Stored) -> Sql {
        match stored.base() {
            "money" | "smallmoney" => sql!("CAST({} AS decimal(19, 4))", stored.sql),
            "char" | "varchar" | "text" if !text::is_western(stored) => text::unicode(stored),
            _ => stored.sql.clone(),
        }
    }

    fn key(&self, term: &Term, purpose: Purpose) -> Option<Key> {
        let equality = matches!(purpose, Purpose::Equal | Purpose::Group);
        // Where the stored times are in the order of their values, an index on them can serve.
        if let Some(stored) = &term.stored {
            match purpose {
                Purpose::Sort { .. } | Purpose::Extreme if stored.base().ends_with("datetime") => {
                    return Some(Key::new(stored.sql.clone(), MILLISECONDS));
                }
                // Babelfish groups one instant by its offsets, and takes the least of other bytes as numbers.
                Purpose::Group if term.ty == SqlType::TimestampTz => {
                    let utc =
                        self.call(Function::ToLocal(Zone::UTC), std::slice::from_ref(term), &SqlType::Timestamp)?;
                    return Some(Key::new(utc, "CAST({0} AS datetimeoffset(6))"));
                }
                Purpose::Extreme if stored.base() == "binary" => return None,
                Purpose::Sort { last: true } | Purpose::Extreme if has_seventh_digit(stored) => {
                    return Some(Key::new(stored.sql.clone(), MICROSECONDS));
                }
                _ => {}
            }
        }
        Some(match &term.ty {
            ty if ty.is_text() => text::key(term, purpose)?,
            SqlType::Bool if purpose == Purpose::Extreme => Key::new(term.cast("int"), "CAST({0} AS bit)"),
            // The source's own order starts from the last six bytes.
            SqlType::Uuid if !equality => {
                Key::new(sql!("({} COLLATE {})", term.cast("char(36)"), text::BINARY), "CAST({0} AS uniqueidentifier)")
            }
            // Trailing zero bytes are ignored, which is harmless only among values of one length.
            SqlType::Bytea if term.constant.is_some() || purpose == Purpose::Order || byte_length(term).is_none() => {
                return None;
            }
            _ => Key::plain(&term.sql),
        })
    }

    fn rough_order(&self, term: &Term) -> Option<(Key, Sql)> {
        let key = term.ty.is_text().then(|| text::key(term, Purpose::Order))??;
        Some((key, text::has_high_unit(term)))
    }

    fn compare(&self, left: &Term, comparison: Comparison, right: &Term) -> Option<Sql> {
        if byte_length(left).is_some() && byte_length(left) == byte_length(right) {
            return Some(sql!("{} {} {}", left, comparison.symbol(), right));
        }
        if left.ty == SqlType::Bytea && comparison.purpose() == Purpose::Equal {
            let negation = (comparison == Comparison::NotEqual).then_some("NOT ");
            return Some(sql!("({2}({0} = {1} AND DATALENGTH({0}) = DATALENGTH({1})))", left, right, negation));
        }
        if left.ty.is_text() && comparison.purpose() == Purpose::Order && !text::order_alike(left, right) {
            return None;
        }
        compare_keys(self, left, comparison, right)
    }

    fn seek(&self, stored: &Stored, seek: Seek) -> Option<Sql> {
        let bind = |value: &Value| self.constant(value);
        match stored.base() {
            "char" | "varchar" | "nchar" | "nvarchar" => text::seek(stored, seek),
            "binary" | "varbinary" | "timestamp" => seek.among(stored, bind),
            "money" | "smallmoney" | "smalldatetime" => seek.directly(stored, bind),
            "datetime" if matches!(seek, Seek::Same(_)) => seek.directly(stored, bind),
            "datetime" => seek.nearly(stored, 1000, bind),
            _ if has_seventh_digit(stored) => seek.nearly(stored, 1, bind),
            _ => None,
        }
    }

    fn facets(&self, column: &RemoteColumn) -> Facets {
        let size = column.native.split(['(', ')']).nth(1).and_then(|size| size.parse().ok());
        match column.base.as_str() {
            "datetimeoffset" => Facets::of(Subtype::LostOffset),
            base => {
                let collation = column.collation.as_deref().filter(|_| column.ty.is_text());
                Facets {
                    collation: collation.and_then(|name| Collation::named(name).ok()),
                    ..Facets::of_type(base, size)
                }
            }
        }
    }

    fn collated(&self, stored: &Stored, collation: Collation, test: Collated) -> Option<Sql> {
        text::collated(stored, collation, test)
    }

    fn is_case_blind(&self, stored: &Stored) -> bool {
        text::is_western(stored) && self.facets(&stored.column).collation.is_some_and(Collation::is_case_blind)
    }

    fn call_procedure(&self, path: &[Name], arguments: &[Option<String>]) -> Option<String> {
        let part = |part: &Name| if part.text.is_empty() { String::new() } else { self.quote(&part.text) };
        let name = path.iter().skip_while(|part| part.text.is_empty()).map(part).collect::<Vec<_>>().join(".");
        let argument = |name: &Option<String>| match name {
            Some(name) => name[1..].chars().all(|c| c.is_alphanumeric() || c == '_').then(|| format!("{name} = ?")),
            None => Some("?".into()),
        };
        Some(format!("EXEC {name} {}", arguments.iter().map(argument).collect::<Option<Vec<_>>>()?.join(", ")))
    }

    fn key_guard(&self, key: &Term, stored: &Stored) -> Option<Sql> {
        text::key_guard(key, stored)
    }

    fn like(&self, text: &Term, pattern: &Pattern) -> Option<Sql> {
        text::like(text, pattern)
    }

    fn condition_value(&self, condition: &Sql) -> Sql {
        sql!("CAST(CASE WHEN {0} THEN 1 WHEN NOT ({0}) THEN 0 END AS bit)", condition)
    }

    fn call(&self, function: Function, args: &[Term], returns: &SqlType) -> Option<Sql> {
        functions::call(function, args, returns)
    }

    fn count(&self, counted: &Sql) -> Sql {
        sql!("COUNT_BIG({})", counted)
    }

    fn digesters(&self) -> &'static [&'static dyn Digester] {
        self.digesters
    }

    fn sum(&self, term: &Term, over: &Sql) -> Option<Term> {
        let total = |scale| SqlType::Numeric(Numeric::computed(MAX_DIGITS, scale));
        let (summed, ty) = match &term.ty {
            SqlType::Int2 | SqlType::Int4 => (term.cast("bigint"), SqlType::Int8),
            SqlType::Int8 => (term.cast("decimal(19, 0)"), total(0)),
            SqlType::Numeric(each) if each.precision <= MAX_SUMMED_DIGITS => (term.sql.clone(), total(each.scale)),
            SqlType::Float8 => (term.sql.clone(), SqlType::Float8),
            _ => return None,
        };
        Some(Term::new(sql!("SUM({}){}", summed, over), ty))
    }

    fn select(&self, body: &Sql, order: Option<&Sql>, page: Page) -> Sql {
        let fetch = page.fetch.map(Value::int);
        // FETCH refuses 0, and OFFSET needs an order.
        if page.skip == 0 || page.fetch == Some(0) {
            let top = fetch.map(|rows| sql!("TOP ({}) ", rows));
            return sql!("SELECT {}{}{}", top, body, order.map(|order| sql!(" ORDER BY {}", order)));
        }
        let order = order.cloned().unwrap_or_else(|| sql!("(SELECT NULL)"));
        let fetch = fetch.map(|rows| sql!(" FETCH NEXT {} ROWS ONLY", rows));
        sql!("SELECT {} ORDER BY {} OFFSET {} ROWS{}", body, order, Value::int(page.skip), fetch)
    }
}

fn type_name(ty: &SqlType) -> Option<Sql> {
    Some(sql!(match ty {
        SqlType::Numeric(Numeric { precision, scale, .. }) => {
            return (*precision <= MAX_DIGITS).then(|| sql!("decimal({}, {})", precision, scale));
        }
        SqlType::Bool => "bit",
        SqlType::Int2 => "smallint",
        SqlType::Int4 => "int",
        SqlType::Int8 => "bigint",
        SqlType::Float4 => "real",
        SqlType::Float8 => "float",
        SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) => "nvarchar(4000)",
        SqlType::Bytea => "varbinary(max)",
        SqlType::Date => "date",
        SqlType::Time => "time(6)",
        SqlType::Timestamp => "datetime2(6)",
        SqlType::TimestampTz => "datetimeoffset(6)",
        SqlType::Uuid => "uniqueidentifier",
        _ => return None,
    }))
}

fn has_seventh_digit(stored: &Stored) -> bool {
    matches!(stored.base(), "datetime2" | "datetimeoffset" | "time") && stored.size().is_none_or(|digits| digits > 6)
}

/// The length that all values of a binary term have, if there is one.
fn byte_length(term: &Term) -> Option<usize> {
    if let Some(Value { scalar: ScalarValue::Binary(Some(bytes)), .. }) = &term.constant {
        return Some(bytes.len());
    }
    let stored = term.stored.as_ref()?;
    match stored.base() {
        "timestamp" => Some(8),
        "binary" => stored.size().map(|size| size as usize),
        _ => None,
    }
}
