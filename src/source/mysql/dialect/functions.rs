//! PostgreSQL's functions in MySQL's SQL.

use super::decimal;
use crate::source::dialect::{Field, Function, Sql, Stored, Term, Unit, checked_product, digits};
use crate::sql;
use crate::types::{SqlType, Zone};

pub fn call(function: Function, args: &[Term], returns: &SqlType) -> Option<Sql> {
    Some(match (function, args) {
        (Function::Cast, [value]) => cast(value, returns)?,
        (Function::Arithmetic("*"), [left, right]) if *returns == SqlType::Float8 => {
            checked_product(sql!("({} * {})", left, right), [left, right])
        }
        (Function::Arithmetic(symbol), [left, right]) => {
            checked(sql!("({} {} {})", operand(left, returns)?, symbol, operand(right, returns)?), returns)?
        }
        // Division by zero is NULL here, not an error.
        (Function::Divide | Function::Remainder, [left, right]) if right.is_safe_divisor() => {
            let symbol = if function == Function::Divide { "DIV" } else { "MOD" };
            sql!("({} {} {})", operand(left, returns)?, symbol, operand(right, returns)?)
        }
        (Function::Abs, [number]) => checked(sql!("ABS({})", operand(number, returns)?), returns)?,
        (Function::Round(places), [number]) => checked(sql!("ROUND({}, {})", number, places), returns)?,
        (Function::Floor, [number]) => sql!("FLOOR({})", number),
        (Function::Ceiling, [number]) => sql!("CEILING({})", number),
        (Function::Concat, _) => sql!("CONCAT({})", Sql::join(", ", args)),
        (Function::Length, [text]) => sql!("CHAR_LENGTH({})", text),
        (Function::Substring { start, length }, [text]) => {
            sql!("SUBSTRING({}, {}{})", text, start, length.map(|length| sql!(", {}", length)))
        }
        (Function::Trim { leading, trailing }, [text]) => {
            sql!(
                "{}({})",
                if leading && trailing {
                    "TRIM"
                } else if leading {
                    "LTRIM"
                } else {
                    "RTRIM"
                },
                text
            )
        }
        (Function::ZeroPad(width), [number]) => sql!("CONVERT(LPAD({}, {}, '0') USING utf8mb4)", number, width),
        (Function::RoughLower, [text]) => sql!("LOWER({})", text),
        (Function::Truncate(unit), [time]) => sql!("CAST({} AS DATETIME(6))", sql!(truncate(unit), time)),
        (Function::Extract(field), [time]) => sql!(extract(field), time),
        (Function::DaysBetween, [later, earlier]) => sql!("DATEDIFF({}, {})", later, earlier),
        (Function::ToLocal(Zone::UTC) | Function::ToInstant(Zone::UTC), [time]) => time.cast("DATETIME(6)"),
        _ => return None,
    })
}

/// An operand that makes the source compute in the result's kind of number, and never unsigned.
fn operand(term: &Term, returns: &SqlType) -> Option<Sql> {
    let is_signed = |stored: &Stored| stored.sql == term.sql && !stored.column.native.contains("unsigned");
    let signed = term.constant.is_some() || term.stored.as_ref().is_some_and(is_signed);
    match returns {
        SqlType::Numeric(_) => Some(term.cast(decimal(digits(&term.ty)?)?)),
        SqlType::Float8 => Some(term.sql.clone()),
        _ if returns.is_integer() => Some(if signed { term.sql.clone() } else { term.cast("SIGNED") }),
        _ => None,
    }
}

/// Adds an overflow check to a result. All of MySQL's integers have 64 bits, and moving a narrower result to the top
/// bits overflows exactly when it is out of its own type's range. `2x + 1` keeps the least value off -2^63, which MySQL
/// refuses.
fn checked(result: Sql, ty: &SqlType) -> Option<Sql> {
    let at_top = |spare_bits: u32| sql!("((({0} * 2 + 1) * {1} DIV {1} - 1) DIV 2)", result, 1_i64 << (spare_bits - 1));
    match ty {
        SqlType::Int2 => Some(at_top(48)),
        SqlType::Int4 => Some(at_top(32)),
        SqlType::Numeric(numeric) => decimal(*numeric).map(|_| result),
        _ => Some(result),
    }
}

fn cast(value: &Term, to: &SqlType) -> Option<Sql> {
    match (&value.ty, to) {
        (from, to) if from.is_integer() && to.is_integer() => checked(operand(value, to)?, to),
        (from, SqlType::Float8) if from.is_number() => Some(sql!("({} + 0E0)", value)),
        (from, SqlType::Text) if from.is_integer() => Some(sql!("CONVERT({} USING utf8mb4)", value.cast("SIGNED"))),
        (SqlType::Date, SqlType::Timestamp) => Some(value.cast("DATETIME(6)")),
        (SqlType::Timestamp, SqlType::Date) => Some(sql!("DATE({})", value)),
        _ => None,
    }
}

fn truncate(unit: Unit) -> &'static str {
    match unit {
        Unit::Second => "DATE_FORMAT({0}, '%Y-%m-%d %H:%i:%s')",
        Unit::Minute => "DATE_FORMAT({0}, '%Y-%m-%d %H:%i:00')",
        Unit::Hour => "DATE_FORMAT({0}, '%Y-%m-%d %H:00:00')",
        Unit::Day => "DATE({0})",
        Unit::Week => "DATE({0}) - INTERVAL WEEKDAY({0}) DAY",
        Unit::Month => "DATE_FORMAT({0}, '%Y-%m-01')",
        Unit::Quarter => "CAST(DATE_FORMAT({0}, '%Y-01-01') AS DATE) + INTERVAL (QUARTER({0}) - 1) QUARTER",
        Unit::Year => "DATE_FORMAT({0}, '%Y-01-01')",
    }
}

fn extract(field: Field) -> &'static str {
    match field {
        Field::Year => "YEAR({})",
        Field::Quarter => "QUARTER({})",
        Field::Month => "MONTH({})",
        Field::IsoWeek => "WEEK({}, 3)",
        Field::Day => "DAYOFMONTH({})",
        Field::DayOfYear => "DAYOFYEAR({})",
        Field::DayOfWeek => "(DAYOFWEEK({}) - 1)",
        Field::Hour => "HOUR({})",
        Field::Minute => "MINUTE({})",
        Field::WholeSecond => "SECOND({})",
    }
}
