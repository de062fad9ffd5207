//! The check that a subquery used as a value had at most one row, for when it has become a join.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::error;
use crate::error::Error;

pub fn too_many_rows() -> Error {
    error!(CARDINALITY_VIOLATION, "more than one row returned by a subquery used as an expression")
}

/// `value`, or an error where `count` is more than one.
pub fn only_row(value: Expr, count: Expr) -> Expr {
    ScalarUDF::from(OnlyRow(Signature::any(2, Volatility::Immutable))).call(vec![value, count])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OnlyRow(Signature);

impl ScalarUDFImpl for OnlyRow {
    fn name(&self) -> &str {
        "only_row"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(given[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let counts = call.args[1].to_array(call.number_rows)?;
        if counts.as_primitive::<Int64Type>().iter().any(|count| count > Some(1)) {
            return Err(too_many_rows().into());
        }
        Ok(call.args[0].clone())
    }
}
