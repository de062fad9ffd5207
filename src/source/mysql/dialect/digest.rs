//! Row digests at MySQL: each value as text and then a zero byte, which no text holds once read.
//! NULL is the byte FF, which UTF-8 lacks. What may be long is hashed first, since `CONCAT` gives
//! up past `max_allowed_packet`.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{Float64Type, IntervalMonthDayNanoType};

use super::decimal;
use crate::error::Result;
use crate::source::dialect::digest::{Digester, each_text, sha256};
use crate::source::dialect::{Sql, Term};
use crate::sql;
use crate::types::SqlType;
use crate::types::calendar::DAY;

const EPOCH: &str = "CAST('1970-01-01' AS DATETIME(6))";

#[derive(Debug)]
pub struct Fields;

impl Digester for Fields {
    fn sql(&self, values: &[(Term, SqlType)]) -> Option<Sql> {
        let field =
            |(term, ty): &(Term, SqlType)| Some(sql!("IFNULL(CAST({} AS BINARY), X'FF'), X'00'", text(term, ty)?));
        let fields = Sql::join(", ", values.iter().map(field).collect::<Option<Vec<_>>>()?);
        Some(sql!("CAST(CONV(LEFT(SHA2(CONCAT({}), 256), 14), 16, 10) AS SIGNED)", fields))
    }

    fn write(&self, columns: &[(ArrayRef, SqlType)], rows: &mut [Vec<u8>]) -> Result<()> {
        for (values, ty) in columns {
            let append = |text: Option<&[u8]>, row: &mut Vec<u8>| {
                match text {
                    None => row.push(0xff),
                    Some(text) if may_be_long(ty) => row.extend(hex::encode(sha256(text)).bytes()),
                    Some(text) => row.extend(text),
                }
                row.push(0);
            };
            match own_texts(values, ty)? {
                Some(texts) => {
                    texts.iter().zip(&mut *rows).for_each(|(text, row)| append(text.as_deref().map(str::as_bytes), row))
                }
                None => each_text(values, ty, rows, append)?,
            }
        }
        Ok(())
    }
}

fn text(term: &Term, ty: &SqlType) -> Option<Sql> {
    let text = match ty {
        // Adding zero sheds ZEROFILL, and the fixed places of a FLOAT(M,D).
        SqlType::Bool | SqlType::Int2 | SqlType::Int4 | SqlType::Int8 => sql!("({} + 0)", term),
        SqlType::Float4 | SqlType::Float8 => sql!("({} + 0e0)", term),
        SqlType::Numeric(numeric) => term.cast(decimal(*numeric)?),
        SqlType::Date => sql!("DATEDIFF({}, {})", term, EPOCH),
        SqlType::Timestamp | SqlType::TimestampTz => sql!("TIMESTAMPDIFF(MICROSECOND, {}, {})", EPOCH, term),
        SqlType::Interval => sql!("TIMESTAMPDIFF(MICROSECOND, {0}, ADDTIME({0}, {1}))", EPOCH, term),
        SqlType::Bytea => term.sql.clone(),
        SqlType::Time | SqlType::Array(_) => return None,
        _ => sql!("CONVERT({} USING utf8mb4)", term),
    };
    Some(if may_be_long(ty) { sql!("SHA2({}, 256)", text) } else { text })
}

fn may_be_long(ty: &SqlType) -> bool {
    matches!(ty, SqlType::Text | SqlType::Varchar(None) | SqlType::Bytea | SqlType::Json | SqlType::Jsonb)
}

/// The values as MySQL prints them, for the types that it prints in its own way. `None` for other types.
fn own_texts(values: &ArrayRef, ty: &SqlType) -> Result<Option<Vec<Option<String>>>> {
    if ty.is_float() {
        let doubles = cast(values, &SqlType::Float8.arrow())?;
        return Ok(Some(doubles.as_primitive::<Float64Type>().iter().map(|number| number.map(double)).collect()));
    }
    Ok(values.as_primitive_opt::<IntervalMonthDayNanoType>().map(|lengths| {
        let micros = |days: i32, nanos: i64| i128::from(days) * i128::from(DAY) + i128::from(nanos / 1000);
        lengths.iter().map(|length| length.map(|length| micros(length.days, length.nanoseconds).to_string())).collect()
    }))
}

/// Prints a double as MySQL does: the shortest digits that identify it, with an exponent only where zeros would pass
/// fifteen places.
fn double(number: f64) -> String {
    let number = number + 0.0;
    let is_plain =
        number == 0.0 || (1e-15..1e15).contains(&number.abs()) || number.abs() > 1.0 && number.fract() != 0.0;
    if is_plain { number.to_string() } else { format!("{number:e}") }
}
