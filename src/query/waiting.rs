//! A function in a plan that may have to wait, as for a disk or for other statements.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use futures::future::BoxFuture;

use super::Caller;
use super::moment::OfRun;
use crate::error::Result;
use crate::work;

/// Takes the run's caller, a batch's arguments and its number of rows.
type Body = dyn Fn(Arc<Caller>, Vec<ArrayRef>, usize) -> BoxFuture<'static, Result<ArrayRef>> + Send + Sync;

pub struct Waiting {
    name: &'static str,
    /// Tells it from the plan's other calls.
    number: usize,
    returns: DataType,
    signature: Signature,
    caller: OfRun<Caller>,
    body: Arc<Body>,
}

impl Waiting {
    pub fn with(&self, caller: OfRun<Caller>) -> Self {
        let Self { returns, signature, body, .. } = self;
        Self { returns: returns.clone(), signature: signature.clone(), caller, body: body.clone(), ..*self }
    }
}

/// A call that runs for each row, and never while its query is planned.
pub fn call(
    (name, number): (&'static str, usize),
    caller: &Caller,
    args: Vec<Expr>,
    returns: DataType,
    body: impl Fn(Arc<Caller>, Vec<ArrayRef>, usize) -> BoxFuture<'static, Result<ArrayRef>> + Send + Sync + 'static,
) -> Expr {
    let signature = if args.is_empty() { Signature::nullary } else { Signature::variadic_any }(Volatility::Volatile);
    let caller = OfRun::new(&Arc::new(caller.clone()));
    ScalarUDF::from(Waiting { name, number, returns, signature, caller, body: Arc::new(body) }).call(args)
}

impl ScalarUDFImpl for Waiting {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let arrays = call.args.iter().map(|arg| arg.to_array(call.number_rows)).collect::<Result<_, _>>()?;
        let task = work::spawn((self.body)(self.caller.get()?.clone(), arrays, call.number_rows));
        Ok(ColumnarValue::Array(tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(task))?))
    }
}

impl PartialEq for Waiting {
    fn eq(&self, other: &Self) -> bool {
        (self.name, self.number) == (other.name, other.number)
    }
}

impl Eq for Waiting {}

impl Hash for Waiting {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.number.hash(state);
    }
}

impl fmt::Debug for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
