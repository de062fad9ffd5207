//! Literals, with the narrowest type that holds them.

use datafusion::arrow::datatypes::i256;
use datafusion::logical_expr::Expr;
use datafusion::scalar::ScalarValue;

use crate::source::reduced;
use crate::types::{Numeric, SqlType, Value};

/// A literal with its narrowest type. A plan's decimal has the digits of whatever it is combined with, which may be
/// more than a source supports.
pub fn value(scalar: &ScalarValue) -> Option<Value> {
    match *scalar {
        ScalarValue::Decimal128(Some(digits), _, scale) => decimal(i256::from_i128(digits), scale.try_into().ok()?),
        ScalarValue::Decimal256(Some(digits), _, scale) => decimal(digits, scale.try_into().ok()?),
        ScalarValue::Decimal128(None, ..) | ScalarValue::Decimal256(None, ..) => Some(Value::null(SqlType::Int2)),
        ScalarValue::UInt64(Some(rank)) => rank.try_into().ok().map(|rank: i64| Value::int(rank)),
        _ => Some(Value { ty: SqlType::from_arrow(&scalar.data_type())?, scalar: scalar.clone() }),
    }
}

fn decimal(digits: i256, scale: u8) -> Option<Value> {
    let (digits, scale) = reduced(digits, scale);
    let precision = u8::try_from(digits.to_string().trim_start_matches('-').len()).ok()?.max(scale);
    let scalar = match digits.to_i128() {
        Some(digits) if precision <= 38 => ScalarValue::Decimal128(Some(digits), precision, scale as i8),
        _ => ScalarValue::Decimal256(Some(digits), precision, scale as i8),
    };
    Some(Value { ty: SqlType::Numeric(Numeric::computed(precision, scale)), scalar })
}

pub fn integer(expr: &Expr) -> Option<i32> {
    match expr.as_literal()? {
        ScalarValue::Int32(number) => *number,
        _ => None,
    }
}

pub fn text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str().flatten()
}
