//! A row's digest as an expression: a number that a source and linkwire both compute from its values.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use md5::{Digest as _, Md5};

use crate::functions::Typed;
use crate::source::Server;
use crate::types::{Encoder, Format, SqlType, Zone};

pub const DIGEST_BITS: u32 = 56;

#[derive(Clone, Copy)]
pub struct Digest;

impl Digest {
    pub fn at(_server: &Server) -> Self {
        Self
    }

    pub fn of(self, values: Vec<Typed>) -> Typed {
        let (args, types) = values.into_iter().map(|value| (value.expr, value.ty)).unzip();
        let call = Call { types, signature: Signature::variadic_any(Volatility::Immutable) };
        Typed::new(ScalarUDF::from(call).call(args), SqlType::Int8)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Call {
    types: Vec<SqlType>,
    signature: Signature,
}

impl ScalarUDFImpl for Call {
    fn name(&self) -> &str {
        "digest"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let mut texts = vec![Vec::new(); call.number_rows];
        for (values, ty) in call.args.iter().zip(&self.types) {
            let values = values.to_array(call.number_rows)?;
            let encoder = Encoder::new(&values, ty, Format::Text, Zone::UTC)?;
            for (row, text) in texts.iter_mut().enumerate() {
                if encoder.is_null(row) {
                    text.push(1)
                } else {
                    encoder.write(row, text)
                }
                text.push(0);
            }
        }
        let number = |text: &Vec<u8>| Md5::digest(text).iter().take(7).fold(0, |sum, byte| sum << 8 | i64::from(*byte));
        Ok(ColumnarValue::Array(Arc::new(Int64Array::from_iter_values(texts.iter().map(number)))))
    }
}
