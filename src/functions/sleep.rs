//! `pg_sleep`, with which clients try out cancelling and timeouts. It holds no thread while it waits.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::error::Result;
use datafusion::logical_expr::async_udf::{AsyncScalarUDF, AsyncScalarUDFImpl};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};

use super::Typed;
use super::table::Table;
use crate::error;
use crate::types::SqlType;

pub fn define(table: &mut Table) {
    table.rewrite("pg_sleep", &[SqlType::Float8], |_, args| {
        let sleep = AsyncScalarUDF::new(Arc::new(Sleep(Signature::any(1, Volatility::Volatile)))).into_scalar_udf();
        Ok(Typed::new(sleep.call(args.into_iter().map(|arg| arg.expr).collect()), SqlType::Text))
    });
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Sleep(Signature);

impl ScalarUDFImpl for Sleep {
    fn name(&self) -> &str {
        "pg_sleep"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Err(error!(FEATURE_NOT_SUPPORTED, "pg_sleep can stand only in a select list or in WHERE").into())
    }
}

#[async_trait]
impl AsyncScalarUDFImpl for Sleep {
    async fn invoke_async_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let each = call.args[0].to_array(call.number_rows)?;
        let seconds: f64 = each.as_primitive::<Float64Type>().iter().flatten().map(|seconds| seconds.max(0.0)).sum();
        tokio::time::sleep(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)).await;
        Ok(ColumnarValue::Array(Arc::new(StringArray::from(vec![""; call.number_rows]))))
    }
}
