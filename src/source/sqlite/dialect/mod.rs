//! The SQL that is sent to SQLite.
//!
//! SQLite keeps whatever it is given, so one instant has many spellings. It runs in this process,
//! so a column's value is found by linkwire's own reading, through [`extensions`]. Dates and times
//! are then ISO text in UTC, which sorts as they do.

pub mod extensions;
mod seek;

use datafusion::scalar::ScalarValue;

use crate::source::dialect::{
    Dialect, Field, Function, Key, Limits, Pattern, Purpose, Seek, Sql, Stored, Term, Unit, fits_calendar, float,
};
use crate::sql;
use crate::types::{NumericForm, SqlType, Value, Zone};

pub struct SqliteDialect;

/// Decimals are stored as floats, which tell apart all numbers of this many digits.
const FLOAT_DIGITS: u8 = 15;

impl Dialect for SqliteDialect {
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn marker(&self, _number: usize) -> String {
        "?".into()
    }

    fn limits(&self) -> Limits {
        Limits { parameters: 32_766, tables: 64, branches: 500, hashes_expressions: false, ..Limits::USUAL }
    }

    fn literal(&self, value: &Value) -> String {
        if let Some(number) = float(value) {
            return format!("{number:e}");
        }
        let shown = value.to_text(Zone::UTC).unwrap_or_default();
        match &value.scalar {
            ScalarValue::Boolean(flag) => u8::from(*flag == Some(true)).to_string(),
            ScalarValue::Binary(Some(bytes)) => format!("X'{}'", hex::encode(bytes)),
            _ if value.ty.is_number() => shown,
            _ => format!("'{}'", shown.replace('\'', "''")),
        }
    }

    fn constant(&self, value: &Value) -> Option<Sql> {
        let sql = match &value.ty {
            SqlType::Numeric(numeric) if numeric.precision > FLOAT_DIGITS => return None,
            SqlType::Interval | SqlType::Json | SqlType::Jsonb | SqlType::Array(_) | SqlType::Float4 => return None,
            _ if value.is_null() => sql!("NULL"),
            SqlType::Date | SqlType::Time | SqlType::Timestamp | SqlType::TimestampTz => {
                sql!("{}", Value::text(extensions::iso(value)?))
            }
            _ => sql!("{}", value),
        };
        (fits_calendar(value) && float(value).is_none_or(f64::is_finite)).then_some(sql)
    }

    fn value(&self, stored: &Stored) -> Option<Sql> {
        let ty = &stored.column.ty;
        match ty {
            SqlType::Int8 | SqlType::Float8 if !stored.column.is_loose => Some(stored.sql.clone()),
            SqlType::Numeric(numeric) if numeric.form == NumericForm::Declared => {
                Some(sql!("linkwire_decimal({}, {}, {})", stored.sql, numeric.precision, numeric.scale))
            }
            _ => Some(sql!("linkwire_read({}, '{}')", stored.sql, extensions::type_word(ty)?)),
        }
    }

    fn adds_nulls(&self, stored: &Stored) -> bool {
        stored.column.is_loose && super::values::reads_empty_as_null(&stored.column.ty)
    }

    fn key(&self, term: &Term, purpose: Purpose) -> Option<Key> {
        // Once a filter has read each value as a number, the column's index is in their order.
        let is_ordered = matches!(purpose, Purpose::Sort { .. } | Purpose::Extreme) && !term.nullable;
        let stored = term.stored.as_ref().filter(|stored| is_ordered && seek::stores_numbers(stored));
        Some(Key::plain(stored.map_or(&term.sql, |stored| &stored.sql)))
    }

    fn seek(&self, stored: &Stored, seek: Seek) -> Option<Sql> {
        seek::seek(stored, seek)
    }

    fn key_guard(&self, key: &Term, _: &Stored) -> Option<Sql> {
        Some(sql!("linkwire_key({})", key))
    }

    fn like(&self, text: &Term, pattern: &Pattern) -> Option<Sql> {
        Some(sql!("{} GLOB {}", text, Value::text(pattern.glob())))
    }

    fn call(&self, function: Function, args: &[Term], returns: &SqlType) -> Option<Sql> {
        let whole = *returns == SqlType::Int8;
        Some(match (function, args) {
            (Function::Cast, [value]) => cast(value, returns)?,
            (Function::Arithmetic(symbol), [left, right]) if whole => {
                sql!("linkwire_whole({} {} {})", left, symbol, right)
            }
            // Division by zero is NULL here, not an error.
            (Function::Divide | Function::Remainder, [left, right]) if right.is_safe_divisor() => {
                sql!("({} {} {})", left, if function == Function::Divide { "/" } else { "%" }, right)
            }
            (Function::Abs, [number]) => sql!("abs({})", number),
            (Function::Concat, _) => sql!("({})", Sql::join(" || ", args)),
            (Function::Length, [text]) => sql!("length({})", text),
            (Function::Substring { start, length }, [text]) => {
                sql!("substr({}, {}{})", text, start, length.map(|length| sql!(", {}", length)))
            }
            (Function::Trim { leading: true, trailing: true }, [text]) => sql!("trim({})", text),
            (Function::Trim { leading, .. }, [text]) => sql!(if leading { "ltrim({})" } else { "rtrim({})" }, text),
            (Function::ZeroPad(width), [number]) => sql!("substr('000' || {}, -{})", number, width),
            (Function::RoughLower, [text]) => sql!("lower({})", text),
            (Function::Truncate(unit), [time]) => sql!(truncate(unit)?, time),
            (Function::Extract(field), [time]) => {
                sql!("CAST(strftime('{}', substr({}, 1, 19)) AS INTEGER)", extract(field)?, time)
            }
            (Function::DaysBetween, [later, earlier]) => {
                sql!("CAST(julianday({}) - julianday({}) AS INTEGER)", later, earlier)
            }
            (Function::ToLocal(Zone::UTC) | Function::ToInstant(Zone::UTC), [time]) => time.sql.clone(),
            _ => return None,
        })
    }

    /// SQLite's own sum fails past 64 bits, so the high and low halves are summed separately. The total may be text.
    fn sum(&self, term: &Term, over: &Sql) -> Option<Term> {
        match &term.ty {
            SqlType::Float8 => Some(Term::new(sql!("SUM({}){}", term, over), SqlType::Float8)),
            ty if ty.is_integer() => {
                let halves = sql!("SUM(linkwire_whole({0}) >> 32){1}, SUM({0} & 4294967295){1}", term, over);
                Some(Term { opaque: true, ..Term::new(sql!("linkwire_total({})", halves), SqlType::NUMERIC) })
            }
            _ => None,
        }
    }
}

fn cast(value: &Term, to: &SqlType) -> Option<Sql> {
    match (&value.ty, to) {
        (from, SqlType::Float8) if from.is_integer() => Some(value.cast("REAL")),
        (from, SqlType::Text) if from.is_integer() => Some(value.cast("TEXT")),
        (SqlType::Date, SqlType::Timestamp) => Some(sql!("({} || ' 00:00:00')", value)),
        (SqlType::Timestamp, SqlType::Date) => Some(sql!("substr({}, 1, 10)", value)),
        _ => None,
    }
}

fn truncate(unit: Unit) -> Option<&'static str> {
    Some(match unit {
        Unit::Second => "substr({}, 1, 19)",
        Unit::Minute => "(substr({}, 1, 16) || ':00')",
        Unit::Hour => "(substr({}, 1, 13) || ':00:00')",
        Unit::Day => "(substr({}, 1, 10) || ' 00:00:00')",
        Unit::Week => "datetime(substr({}, 1, 10), '-6 days', 'weekday 1')",
        Unit::Month => "(substr({}, 1, 7) || '-01 00:00:00')",
        Unit::Quarter => return None,
        Unit::Year => "(substr({}, 1, 4) || '-01-01 00:00:00')",
    })
}

fn extract(field: Field) -> Option<&'static str> {
    Some(match field {
        Field::Year => "%Y",
        Field::Quarter => return None,
        Field::Month => "%m",
        Field::IsoWeek => "%V",
        Field::Day => "%d",
        Field::DayOfYear => "%j",
        Field::DayOfWeek => "%w",
        Field::Hour => "%H",
        Field::Minute => "%M",
        Field::WholeSecond => "%S",
    })
}
