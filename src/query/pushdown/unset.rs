//! `IS NULL` for a cache's delta, which must not read the whole table.
//!
//! MySQL's `2024-00-15` reads as NULL and sorts among real dates, so no index finds every NULL of a date column. This
//! test settles for the NULLs and zero dates that an index does find.

use std::sync::Arc;

use datafusion::arrow::compute::is_null;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::utils::take_function_args;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// `value IS NULL`, except that a source may leave out a value that only reads as NULL.
pub fn is_unset(value: Expr) -> Expr {
    ScalarUDF::from(IsUnset(Signature::any(1, Volatility::Immutable))).call(vec![value])
}

/// The tested value, if `expr` is a call of [`is_unset`].
pub(super) fn tested(expr: &Expr) -> Option<&Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    call.func.inner().downcast_ref::<IsUnset>().and(call.args.first())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct IsUnset(Signature);

impl ScalarUDFImpl for IsUnset {
    fn name(&self) -> &str {
        "is_unset"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [value] = take_function_args(self.name(), call.args)?;
        Ok(ColumnarValue::Array(Arc::new(is_null(&value.into_array(call.number_rows)?)?)))
    }
}
