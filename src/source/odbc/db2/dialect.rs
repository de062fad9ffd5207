//! The SQL that is sent to Db2.
//!
//! Db2 pads every text that it compares, and follows the database's collation. So a text's value is its UTF-8 bytes as a
//! `VARBINARY`, which is compared without either. A parameter marker has a type only if it is cast.

use datafusion::scalar::ScalarValue;

use crate::source::datum::Datum;
use crate::source::dialect::{
    Dialect, Form, Function, Key, Limits, Page, Pattern, Purpose, Seek, SortKey, Sql, Stored, Term, Token, Unit,
    digits, fits_calendar, float, standard, text,
};
use crate::sql;
use crate::sql::Name;
use crate::types::{Numeric, SqlType, Value, Zone};

pub struct Db2Dialect {
    /// Whether the database has empty texts and decimals of 31 digits, as it does unless it imitates another.
    pub is_plain: bool,
}

pub const MAX_DIGITS: u8 = 31;
/// The most digits of a decimal that is summed at the source, which fails past 31.
const MAX_SUMMED_DIGITS: u8 = 25;
/// The widest text whose value `REPLACE` is sure to hold: its result has 4,000 bytes, and a byte may become three.
const MAX_BYTES: u32 = 1_333;
const UTF8: &str = "1208";
const UTF16: &str = "1200";

/// The value of a timestamp: the hour 24 is its day's last moment, and the cast cuts digits past the sixth.
const TIMESTAMP: &str = "CASE WHEN HOUR({0}) = 24 THEN TIMESTAMP(DATE({0}), '23:59:59') + 999999 MICROSECONDS \
    ELSE CAST({0} AS TIMESTAMP(6)) END";

impl Dialect for Db2Dialect {
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn marker(&self, _number: usize) -> String {
        "?".into()
    }

    /// Long lists and long `VALUES` exhaust the statement heap.
    fn limits(&self) -> Limits {
        Limits { list: 1_000, inserted_rows: 200, ..Limits::USUAL }
    }

    fn literal(&self, value: &Value) -> String {
        let shown = value.to_text(Zone::UTC).unwrap_or_default();
        match (&value.scalar, float(value)) {
            (ScalarValue::Binary(Some(bytes)), _) => format!("BX'{}'", hex::encode(bytes)),
            (_, Some(number)) => format!("{number:E}"),
            _ if value.ty.is_number() => shown,
            _ => format!("'{}'", shown.replace('\'', "''")),
        }
    }

    fn constant(&self, value: &Value) -> Option<Sql> {
        let ty = type_name(&value.ty)?;
        match Datum::of(value) {
            Datum::Null => Some(sql!("CAST(NULL AS {})", ty)),
            Datum::Bool(flag) => Some(sql!("{}", u8::from(flag))),
            Datum::Text(text) => self.bytes(text.as_bytes()),
            Datum::Bytes(bytes) => self.bytes(bytes),
            // There are no infinities, no NaN and no subnormal numbers.
            _ => (fits_calendar(value) && float(value).is_none_or(|number| number == 0.0 || number.is_normal()))
                .then(|| sql!("CAST({} AS {})", value, ty)),
        }
    }

    /// The column gives the marker its type.
    fn written(&self, value: &Value) -> Sql {
        if value.is_null() { sql!("NULL") } else { Sql::argument(value.clone()) }
    }

    /// A table's name without its schema would be taken for one in the current schema.
    fn form(&self, form: Form) -> &'static str {
        match form {
            Form::Update => "UPDATE {0} AS {4} SET {1}{2}",
            Form::Delete => "DELETE FROM {0} AS {4}{2}",
            _ => form.standard(),
        }
    }

    fn can_assign(&self, stored: &Stored) -> bool {
        stored.column.ty.is_number() || matches!(stored.column.ty, SqlType::Date | SqlType::Timestamp)
    }

    fn still_holds(&self, stored: &Stored, value: &Value) -> Option<Sql> {
        let is_comparable =
            matches!(stored.column.ty, SqlType::Varchar(_) | SqlType::Char(_) | SqlType::Time | SqlType::Bool);
        (is_comparable && !value.is_null()).then(|| sql!("{} = {}", stored.sql, Sql::argument(value.clone())))
    }

    fn value(&self, stored: &Stored) -> Option<Sql> {
        let is_short = self.is_plain && stored.size().is_some_and(|bytes| bytes <= MAX_BYTES);
        let is_utf8 = is_short && stored.column.charset.as_deref() == Some(UTF8);
        let template = match (stored.base(), &stored.column.ty) {
            (_, SqlType::Float4) => return None,
            (_, ty) if ty.is_number() || *ty == SqlType::Date => "{0}",
            (_, SqlType::Timestamp) => TIMESTAMP,
            ("char" | "varchar" | "binary" | "varbinary", SqlType::Bytea) if is_short => "VARBINARY({0})",
            ("varchar", _) if is_utf8 => "REPLACE(VARBINARY({0}), BX'00', BX'EFBFBD')",
            ("char", _) if is_utf8 => "REPLACE(VARBINARY(RTRIM({0})), BX'00', BX'EFBFBD')",
            _ => return None,
        };
        Some(sql!(template, stored.sql))
    }

    fn key(&self, term: &Term, _purpose: Purpose) -> Option<Key> {
        Some(Key::plain(&term.sql))
    }

    fn seek(&self, stored: &Stored, seek: Seek) -> Option<Sql> {
        match (stored.base(), &stored.column.ty) {
            // A stored time is less than a microsecond after its value.
            (_, SqlType::Timestamp) => seek.nearly(stored, 1, |value| self.constant(value)),
            // Texts that are equal are so under any collation and padding. Any code page has ASCII.
            ("graphic" | "vargraphic", _) if stored.column.charset.as_deref() != Some(UTF16) => None,
            ("char" | "varchar" | "graphic" | "vargraphic", ty) if ty.is_text() => seek.among(stored, |value| {
                let is_held = |text: &&str| text.is_ascii() || stored.column.charset.as_deref() == Some(UTF8);
                let text = text(value).filter(is_held).filter(|text| (1..=MAX_BYTES as usize).contains(&text.len()))?;
                Some(sql!("CAST({} AS VARCHAR({}))", Value::text(text), text.len()))
            }),
            ("char" | "varchar", SqlType::Bytea) => seek.among(stored, |value| {
                let Datum::Bytes(bytes @ [_, ..]) = Datum::of(value) else { return None };
                self.bytes(bytes).map(|_| sql!("CAST({} AS VARCHAR({}) FOR BIT DATA)", value, bytes.len()))
            }),
            _ => None,
        }
    }

    /// Only a prefix is sent, as a range: no byte of UTF-8 is FF.
    fn like(&self, text: &Term, pattern: &Pattern) -> Option<Sql> {
        let prefix = pattern.prefix();
        if pattern.0[prefix.chars().count()..] != [Token::Any] {
            return None;
        }
        let (least, past) = (self.bytes(prefix.as_bytes())?, self.bytes(&[prefix.as_bytes(), &[0xff]].concat())?);
        Some(sql!("({0} >= {1} AND {0} < {2})", text, least, past))
    }

    fn call_procedure(&self, path: &[Name], arguments: &[Option<String>]) -> Option<String> {
        let parts = path
            .iter()
            .skip(1)
            .filter(|part| !part.text.is_empty())
            .map(|part| self.quote(&part.spelling_in_capitals()));
        let call = format!("CALL {}({})", parts.collect::<Vec<_>>().join("."), vec!["?"; arguments.len()].join(", "));
        arguments.iter().all(Option::is_none).then_some(call)
    }

    fn condition_value(&self, condition: &Sql) -> Sql {
        standard::as_number(condition)
    }

    fn call(&self, function: Function, args: &[Term], returns: &SqlType) -> Option<Sql> {
        Some(match (function, args) {
            // As decimals, with no more digits than Db2 has, so that nothing overflows or is cut.
            (Function::Arithmetic(symbol), [left, right])
                if self.is_plain && matches!(returns, SqlType::Numeric(_)) =>
            {
                let operand = |term: &Term| Some(term.cast(type_name(&SqlType::Numeric(digits(&term.ty)?))?));
                type_name(returns).and(Some(sql!("({} {} {})", operand(left)?, symbol, operand(right)?)))?
            }
            (Function::Cast, [value]) => match (&value.ty, returns) {
                (from, SqlType::Float8) if from.is_integer() => value.cast("DOUBLE"),
                (SqlType::Date, SqlType::Timestamp) => value.cast("TIMESTAMP(6)"),
                // A database can be set to give a `DATE` a time.
                (SqlType::Timestamp, SqlType::Date) => sql!("CAST(DATE_TRUNC('DAY', {}) AS DATE)", value),
                _ => return None,
            },
            (Function::Truncate(unit), [time]) => sql!("DATE_TRUNC('{}', {})", unit_name(unit)?, time),
            (Function::Extract(field), [time]) => sql!("EXTRACT({} FROM {})", field.standard()?, time),
            _ => return None,
        })
    }

    fn count(&self, counted: &Sql) -> Sql {
        sql!("COUNT_BIG({})", counted)
    }

    fn sum(&self, term: &Term, over: &Sql) -> Option<Term> {
        let total = |scale| SqlType::Numeric(Numeric::computed(MAX_DIGITS, scale));
        let (summed, ty) = match &term.ty {
            SqlType::Int2 | SqlType::Int4 => (term.cast("BIGINT"), SqlType::Int8),
            SqlType::Int8 => (term.cast("DECIMAL(19, 0)"), total(0)),
            SqlType::Numeric(each) if each.precision <= MAX_SUMMED_DIGITS => (term.sql.clone(), total(each.scale)),
            SqlType::Float8 => (term.sql.clone(), SqlType::Float8),
            _ => return None,
        };
        Some(Term::new(sql!("SUM({}){}", summed, over), ty))
    }

    fn order(&self, key: &SortKey) -> Vec<(Sql, &'static str)> {
        vec![key.with_nulls_clause()]
    }

    fn select(&self, body: &Sql, order: Option<&Sql>, page: Page) -> Sql {
        sql!("SELECT {}{}{}", body, order.map(|order| sql!(" ORDER BY {}", order)), page.standard())
    }
}

impl Db2Dialect {
    fn bytes(&self, bytes: &[u8]) -> Option<Sql> {
        let value = Value { ty: SqlType::Bytea, scalar: ScalarValue::Binary(Some(bytes.into())) };
        let fits = self.is_plain && bytes.len() <= MAX_BYTES as usize;
        fits.then(|| sql!("CAST({} AS VARBINARY({}))", value, bytes.len().max(1)))
    }
}

fn type_name(ty: &SqlType) -> Option<Sql> {
    Some(sql!(match ty {
        SqlType::Numeric(Numeric { precision, scale, .. }) => {
            return (*precision <= MAX_DIGITS).then(|| sql!("DECIMAL({}, {})", precision, scale));
        }
        SqlType::Int2 => "SMALLINT",
        SqlType::Bool | SqlType::Int4 => "INTEGER",
        SqlType::Int8 => "BIGINT",
        SqlType::Float8 => "DOUBLE",
        SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) | SqlType::Bytea => "VARBINARY(1)",
        SqlType::Date => "DATE",
        SqlType::Timestamp => "TIMESTAMP(6)",
        _ => return None,
    }))
}

fn unit_name(unit: Unit) -> Option<&'static str> {
    Some(match unit {
        Unit::Second => "SECOND",
        Unit::Minute => "MINUTE",
        Unit::Hour => "HOUR",
        Unit::Day => "DAY",
        Unit::Month => "MONTH",
        Unit::Quarter => "QUARTER",
        Unit::Year => "YEAR",
        Unit::Week => return None,
    })
}
