//! PostgreSQL's functions in T-SQL.

use super::text::{is_basic, roomy};
use super::{MAX_DIGITS, type_name};
use crate::source::dialect::{Field, Function, Sql, Term, Unit, checked_product, digits};
use crate::sql;
use crate::types::{SqlType, Zone};

pub fn call(function: Function, args: &[Term], returns: &SqlType) -> Option<Sql> {
    Some(match (function, args) {
        (Function::Cast, [value]) => cast(value, returns)?,
        (Function::Arithmetic(symbol), [left, right]) => arithmetic(left, symbol, right, returns)?,
        (Function::Divide, [left, right]) => arithmetic(left, "/", right, returns)?,
        (Function::Remainder, [left, right]) => arithmetic(left, "%", right, returns)?,
        (Function::Abs, [number]) => as_type(sql!("ABS({})", operand(number, returns)?), returns)?,
        // ROUND keeps its operand's type, which has no room for a carry.
        (Function::Round(places), [number]) if digits(&number.ty)?.precision < MAX_DIGITS => {
            let wide = number.cast(sql!("decimal(38, {})", digits(&number.ty)?.scale));
            as_type(sql!("ROUND({}, {})", wide, places), returns)?
        }
        (Function::Floor, [number]) => as_type(sql!("FLOOR({})", number), returns)?,
        (Function::Ceiling, [number]) => as_type(sql!("CEILING({})", number), returns)?,
        (Function::Concat, _) => {
            let width = args.iter().try_fold(0_u32, |sum, arg| sum.checked_add(arg.width()?));
            sql!("({})", Sql::join(" + ", args.iter().map(|arg| roomy(arg, width))))
        }
        // These count code units, and LEN ignores trailing spaces.
        (Function::Length, [text]) if is_basic(text) => {
            sql!("CAST(LEN({} + N'.') - 1 AS int)", roomy(text, text.width()))
        }
        (Function::Substring { start, length }, [text]) if is_basic(text) => {
            sql!("SUBSTRING({}, {}, {})", text, start, length.unwrap_or(i32::MAX as u32 / 2))
        }
        (Function::Trim { leading: true, trailing: true }, [text]) => sql!("LTRIM(RTRIM({}))", text),
        (Function::Trim { leading, .. }, [text]) => sql!(if leading { "LTRIM({})" } else { "RTRIM({})" }, text),
        (Function::ZeroPad(width), [number]) => sql!("RIGHT(N'000' + {}, {})", number.cast("nvarchar(4)"), width),
        (Function::RoughLower, [text]) => sql!("LOWER({})", text),
        (Function::Truncate(unit), [time]) => {
            let midnight = sql!("CAST({} AS datetime2(6))", time.cast("date"));
            sql!(truncate(unit), time, midnight, days_since_a_monday(time))
        }
        (Function::Extract(field), [time]) => sql!(extract(field), time, days_since_a_monday(time)),
        (Function::DaysBetween, [later, earlier]) => sql!("DATEDIFF(DAY, {}, {})", earlier, later),
        (Function::ToLocal(Zone::UTC), [time]) => sql!("CAST(SWITCHOFFSET({}, '+00:00') AS datetime2(6))", time),
        (Function::ToInstant(Zone::UTC), [time]) => time.cast("datetimeoffset(6)"),
        _ => return None,
    })
}

fn as_type(value: Sql, ty: &SqlType) -> Option<Sql> {
    Some(sql!("CAST({} AS {})", value, type_name(ty)?))
}

/// Casts an operand to the result's kind of number. A `smallint` in linkwire may be a `tinyint` at the source.
fn operand(term: &Term, returns: &SqlType) -> Option<Sql> {
    match returns {
        SqlType::Numeric(_) => as_type(term.sql.clone(), &SqlType::Numeric(digits(&term.ty)?)),
        SqlType::Float4 => None,
        _ if term.ty == *returns && *returns != SqlType::Int2 => Some(term.sql.clone()),
        _ => as_type(term.sql.clone(), returns),
    }
}

fn arithmetic(left: &Term, symbol: &'static str, right: &Term, returns: &SqlType) -> Option<Sql> {
    let result = sql!("({} {} {})", operand(left, returns)?, symbol, operand(right, returns)?);
    match returns {
        // The source gives a product one more digit, and past 38 it rounds.
        SqlType::Numeric(numeric) if numeric.precision >= MAX_DIGITS => None,
        SqlType::Numeric(_) | SqlType::Int2 => as_type(result, returns),
        SqlType::Float8 if symbol == "*" => Some(checked_product(result, [left, right])),
        _ => Some(result),
    }
}

fn cast(value: &Term, to: &SqlType) -> Option<Sql> {
    let same_meaning = match (&value.ty, to) {
        (from, SqlType::Text) if from.is_integer() => return Some(value.cast("nvarchar(20)")),
        (SqlType::Float4, SqlType::Float8) => true,
        (SqlType::Date, SqlType::Timestamp) | (SqlType::Timestamp, SqlType::Date) => true,
        (from, to) => from.is_integer() && (to.is_integer() || *to == SqlType::Float8),
    };
    same_meaning.then(|| as_type(value.sql.clone(), to))?
}

fn days_since_a_monday(time: &Term) -> Sql {
    sql!("DATEDIFF(DAY, CAST('0001-01-01' AS date), {})", time.cast("date"))
}

/// The SQL template that truncates to a unit. Its arguments are the time, its midnight, and its days since a Monday.
fn truncate(unit: Unit) -> &'static str {
    match unit {
        Unit::Second => {
            "DATEADD(SECOND, DATEPART(HOUR, {0}) * 3600 + DATEPART(MINUTE, {0}) * 60 + DATEPART(SECOND, {0}), {1})"
        }
        Unit::Minute => "DATEADD(MINUTE, DATEPART(HOUR, {0}) * 60 + DATEPART(MINUTE, {0}), {1})",
        Unit::Hour => "DATEADD(HOUR, DATEPART(HOUR, {0}), {1})",
        Unit::Day => "{1}",
        Unit::Week => "DATEADD(DAY, -({2} % 7), {1})",
        Unit::Month => "CAST(DATEFROMPARTS(YEAR({0}), MONTH({0}), 1) AS datetime2(6))",
        Unit::Quarter => "CAST(DATEFROMPARTS(YEAR({0}), DATEPART(QUARTER, {0}) * 3 - 2, 1) AS datetime2(6))",
        Unit::Year => "CAST(DATEFROMPARTS(YEAR({0}), 1, 1) AS datetime2(6))",
    }
}

/// The SQL template that extracts a field. Its arguments are the time, and its days since a Monday.
fn extract(field: Field) -> &'static str {
    match field {
        Field::Year => "YEAR({0})",
        Field::Quarter => "DATEPART(QUARTER, {0})",
        Field::Month => "MONTH({0})",
        Field::IsoWeek => "DATEPART(ISO_WEEK, {0})",
        Field::Day => "DAY({0})",
        Field::DayOfYear => "DATEPART(DAYOFYEAR, {0})",
        Field::DayOfWeek => "(({1} + 1) % 7)",
        Field::Hour => "DATEPART(HOUR, {0})",
        Field::Minute => "DATEPART(MINUTE, {0})",
        Field::WholeSecond => "DATEPART(SECOND, {0})",
    }
}
