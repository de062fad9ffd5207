//! A function that looks its arguments up in one statement's [`Objects`], as DataFusion calls it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::utils::get_row_at_idx;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use datafusion::scalar::ScalarValue;

use super::Objects;
use super::scan::Cell;
use crate::error::Result;
use crate::functions::Typed;
use crate::query::moment::OfRun;
use crate::types::{Builder, SqlType};
use datafusion::arrow::array::{Array, AsArray};

/// One row's arguments. The first is not NULL, and one that is missing reads as NULL.
pub struct Args(Vec<ScalarValue>);

impl Args {
    pub fn int(&self, position: usize) -> Option<i64> {
        match self.0.get(position)? {
            ScalarValue::Int32(value) => value.map(i64::from),
            ScalarValue::Int64(value) => *value,
            _ => None,
        }
    }

    pub fn oid(&self, position: usize) -> i64 {
        self.int(position).unwrap_or_default()
    }

    pub fn text(&self, position: usize) -> &str {
        self.0.get(position).and_then(ScalarValue::try_as_str).flatten().unwrap_or_default()
    }

    /// The elements of an array of text that are not NULL.
    pub fn texts(&self, position: usize) -> Vec<&str> {
        let Some(ScalarValue::List(list)) = self.0.get(position) else { return Vec::new() };
        let (texts, offsets) = (list.values().as_string::<i32>(), list.value_offsets());
        (offsets[0] as usize..offsets[1] as usize).filter(|at| texts.is_valid(*at)).map(|at| texts.value(at)).collect()
    }

    pub fn flag(&self, position: usize) -> bool {
        self.0.get(position) == Some(&true.into())
    }
}

type Body = dyn Fn(&Objects, &Args) -> Result<Cell<'static>> + Send + Sync;

pub struct Lookup {
    name: String,
    returns: SqlType,
    objects: OfRun<Objects>,
    body: Arc<Body>,
    signature: Signature,
}

impl Lookup {
    pub fn with(&self, objects: OfRun<Objects>) -> Self {
        let Self { name, returns, body, signature, .. } = self;
        Self { name: name.clone(), returns: returns.clone(), objects, body: body.clone(), signature: signature.clone() }
    }
}

/// A call whose result is NULL where its first argument is. Equal names must mean equal bodies.
pub fn lookup(
    objects: &Arc<Objects>,
    name: String,
    args: Vec<Typed>,
    returns: SqlType,
    body: impl Fn(&Objects, &Args) -> Result<Cell<'static>> + Send + Sync + 'static,
) -> Typed {
    call(objects, name, args, returns, Volatility::Immutable, body)
}

/// As [`lookup`]. One that is volatile runs once for each row, and never while a query is planned.
pub fn call(
    objects: &Arc<Objects>,
    name: String,
    args: Vec<Typed>,
    returns: SqlType,
    volatility: Volatility,
    body: impl Fn(&Objects, &Args) -> Result<Cell<'static>> + Send + Sync + 'static,
) -> Typed {
    let signature = if args.is_empty() { Signature::nullary } else { Signature::variadic_any }(volatility);
    let function =
        Lookup { name, returns: returns.clone(), objects: OfRun::new(objects), body: Arc::new(body), signature };
    Typed::new(ScalarUDF::from(function).call(args.into_iter().map(|arg| arg.expr).collect()), returns)
}

impl ScalarUDFImpl for Lookup {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.returns.arrow())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let arrays = call.args.iter().map(|arg| arg.to_array(call.number_rows)).collect::<Result<Vec<_>, _>>()?;
        let objects = self.objects.get()?;
        let mut results = Builder::new(&self.returns);
        for row in 0..call.number_rows {
            let args = get_row_at_idx(&arrays, row)?;
            let result = if args.first().is_some_and(ScalarValue::is_null) {
                Cell::Null
            } else {
                (self.body)(objects, &Args(args))?
            };
            result.push_to(&mut results)?;
        }
        Ok(ColumnarValue::Array(results.finish()))
    }
}

impl PartialEq for Lookup {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Lookup {}

impl Hash for Lookup {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
