//! Row digests in T-SQL: each value as text and then a comma. Text is quoted, and NULL is empty.
//!
//! No value goes through a date or number style, whose output depends on settings and versions.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{Float64Type, Int64Type};

use super::text::roomy;
use super::type_name;
use crate::error::Result;
use crate::source::dialect::digest::{Digester, digest_of, each_text};
use crate::source::dialect::{Sql, Term};
use crate::sql;
use crate::types::{SqlType, utf8};

const MAX_HASHED_BYTES: u32 = 8000;
/// The most characters of a value that is not text, with its comma.
const NUMBER_WIDTH: u32 = 51;

/// The encoding in which `HASHBYTES` hashes an `nvarchar`.
#[derive(Debug, PartialEq, Eq)]
pub enum Hashed {
    Utf16,
    /// The same before SQL Server 2016, which hashes no more than [`MAX_HASHED_BYTES`].
    ShortUtf16,
    /// What Babelfish uses.
    Utf8,
}

impl Digester for Hashed {
    fn sql(&self, values: &[(Term, SqlType)]) -> Option<Sql> {
        if *self == Self::ShortUtf16 && widest(values).is_none_or(|width| width > MAX_HASHED_BYTES / 2) {
            return None;
        }
        let field = |(term, ty): &(Term, SqlType)| Some(sql!("ISNULL({}, N'') + N','", text(term, ty)?));
        let fields = Sql::join(" + ", values.iter().map(field).collect::<Option<Vec<_>>>()?);
        // Starting from a `max` value keeps the whole from being cut at 4,000 characters.
        Some(digest(&sql!("CAST(N'' AS nvarchar(max)) + {}", fields)))
    }

    fn write(&self, columns: &[(ArrayRef, SqlType)], rows: &mut [Vec<u8>]) -> Result<()> {
        for (values, ty) in columns {
            let numbers = as_numbers(values, ty)?;
            let (values, held_as) = numbers.as_ref().map_or((values, ty), |numbers| (numbers, &SqlType::Int8));
            each_text(values, held_as, rows, |text, row| {
                match text {
                    Some(text) if is_quoted(ty) => quote(text, row),
                    text => row.extend(text.unwrap_or_default()),
                }
                row.push(b',');
            })?;
        }
        for row in rows.iter_mut().filter(|_| *self != Self::Utf8) {
            *row = utf8(row)?.encode_utf16().flat_map(u16::to_le_bytes).collect();
        }
        Ok(())
    }
}

fn digest(hashed: &Sql) -> Sql {
    sql!("CAST(SUBSTRING(HASHBYTES('SHA2_256', {}), 1, 7) AS bigint)", hashed)
}

fn text(term: &Term, ty: &SqlType) -> Option<Sql> {
    let number = match ty {
        _ if is_quoted(ty) => {
            let text = if term.opaque { Term::new(term.sql.clone(), SqlType::Text) } else { term.clone() };
            return Some(sql!("N'\"' + REPLACE({}, N'\"', N'\"\"') + N'\"'", roomy(&text, text.width())));
        }
        SqlType::Uuid => return Some(sql!("LOWER({})", term.cast("nvarchar(36)"))),
        SqlType::Float4 | SqlType::Float8 => sql!("CAST(CAST({} AS varbinary(8)) AS bigint)", term.cast("float")),
        SqlType::Bytea => digest(&term.cast("varbinary(max)")),
        SqlType::Date => sql!("DATEDIFF(DAY, CAST('19700101' AS date), {})", term),
        SqlType::Time => micros_of_day(&term.sql),
        SqlType::Timestamp => micros(&term.sql),
        SqlType::TimestampTz => micros(&sql!("CAST(SWITCHOFFSET({}, '+00:00') AS datetime2(6))", term)),
        _ => term.cast(type_name(ty)?),
    };
    Some(sql!("CAST({} AS nvarchar(50))", number))
}

/// Microseconds since 1970. `DATEDIFF_BIG` is new in SQL Server 2016.
fn micros(time: &Sql) -> Sql {
    let days = sql!("CAST(DATEDIFF(DAY, CAST('19700101' AS date), CAST({} AS date)) AS bigint)", time);
    sql!("({} * 86400 * 1000000 + {})", days, micros_of_day(time))
}

fn micros_of_day(time: &Sql) -> Sql {
    let seconds = sql!("DATEPART(HOUR, {0}) * 3600 + DATEPART(MINUTE, {0}) * 60 + DATEPART(SECOND, {0})", time);
    sql!("(CAST({} AS bigint) * 1000000 + DATEPART(MICROSECOND, {}))", seconds, time)
}

/// The most characters that a row's text can have, if each value's length has a limit that `HASHBYTES` takes.
fn widest(values: &[(Term, SqlType)]) -> Option<u32> {
    let width = |(term, ty): &(Term, SqlType)| match ty {
        // Each character may be a quote, which is doubled.
        _ if is_quoted(ty) => term.width()?.checked_mul(2)?.checked_add(3),
        SqlType::Bytea => {
            term.stored.as_ref().filter(|it| it.size().is_some() || it.base() == "timestamp").map(|_| NUMBER_WIDTH)
        }
        _ => Some(NUMBER_WIDTH),
    };
    values.iter().try_fold(0_u32, |sum, value| sum.checked_add(width(value)?))
}

fn is_quoted(ty: &SqlType) -> bool {
    ty.is_text() || matches!(ty, SqlType::Json | SqlType::Jsonb)
}

fn quote(text: &[u8], row: &mut Vec<u8>) {
    row.push(b'"');
    text.iter().for_each(|byte| row.extend(std::iter::repeat_n(byte, if *byte == b'"' { 2 } else { 1 })));
    row.push(b'"');
}

/// Converts the values that are digested as integers: a float as its bits, and bytes as their own digest.
fn as_numbers(values: &ArrayRef, ty: &SqlType) -> Result<Option<ArrayRef>> {
    if ty.is_float() {
        let doubles = cast(values, &SqlType::Float8.arrow())?;
        let bits = doubles.as_primitive::<Float64Type>().unary::<_, Int64Type>(|number| number.to_bits().cast_signed());
        return Ok(Some(Arc::new(bits)));
    }
    let digests =
        values.as_binary_opt::<i32>().map(|all| all.iter().map(|bytes| bytes.map(digest_of)).collect::<Int64Array>());
    Ok(digests.map(|digests| Arc::new(digests) as ArrayRef))
}
