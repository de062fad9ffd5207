//! A row's digest as an expression. Pushdown sends it as the source's SQL, and anywhere else it is computed by the
//! equivalent Rust code, so sums of digests can be compared between a source and a cache.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use futures::TryStreamExt;

use crate::error::Result;
use crate::functions::Typed;
use crate::source::dialect::digest::{Digester, digest_of};
use crate::source::dialect::{Form, Page, Term};
use crate::source::{RemoteStatement, Server};
use crate::sql;
use crate::types::{Column, SqlType, Value};

/// One source's way to digest rows.
#[derive(Clone, Copy, Debug)]
pub struct Digest(&'static dyn Digester);

impl Digest {
    /// Has the server digest a sample, and picks the digester whose local result agrees. Returns `None` if the server
    /// cannot compute digests.
    pub async fn at(server: &Arc<Server>) -> Result<Option<Self>> {
        let sample = Value::text("sample");
        let column = [(sample.scalar.to_array()?, sample.ty.clone())];
        for digest in server.dialect().digesters().iter().map(|digester| Self(*digester)) {
            match digest.ask(server, &sample).await {
                Ok(theirs) if theirs == Some(digest.compute(&column, 1)?.value(0)) => return Ok(Some(digest)),
                Ok(_) => {}
                Err(error) if error.is_connection_failure() => return Err(error),
                Err(error) => tracing::debug!(%error, "the source cannot digest rows"),
            }
        }
        Ok(None)
    }

    /// The digest of these values, as a `bigint` that is never NULL.
    pub fn of(self, values: Vec<Typed>) -> Typed {
        let (args, types) = values.into_iter().map(|value| (value.expr, value.ty)).unzip();
        let call = Call { digest: self, types, signature: Signature::variadic_any(Volatility::Immutable) };
        Typed::new(ScalarUDF::from(call).call(args), SqlType::Int8)
    }

    async fn ask(self, server: &Arc<Server>, value: &Value) -> Result<Option<i64>> {
        let dialect = server.dialect();
        let digest = Term::constant(dialect, value.clone()).and_then(|term| self.0.sql(&[(term, value.ty.clone())]));
        let Some(digest) = digest else { return Ok(None) };
        let (text, parameters) =
            dialect.select(&sql!(dialect.form(Form::Named), digest, "digest"), None, Page::default()).render(dialect);
        let columns = vec![Column::new("digest", SqlType::Int8)].into();
        let statement = RemoteStatement { columns, ..RemoteStatement::new(text, parameters) };
        let batches: Vec<_> = server.query(statement).try_collect().await?;
        Ok(batches.iter().find_map(|batch| batch.column(0).as_primitive_opt::<Int64Type>()?.iter().next()?))
    }

    fn compute(self, columns: &[(ArrayRef, SqlType)], rows: usize) -> Result<Int64Array> {
        let mut rows = vec![Vec::new(); rows];
        self.0.write(columns, &mut rows)?;
        Ok(Int64Array::from_iter_values(rows.iter().map(|row| digest_of(row))))
    }
}

/// The digest as a DataFusion function. A plan holds the digests of one source only, so calls differ just in their
/// arguments.
#[derive(Debug)]
pub(super) struct Call {
    digest: Digest,
    types: Vec<SqlType>,
    signature: Signature,
}

impl Call {
    /// The call and its arguments, if `expr` is a digest.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }

    /// The call in the source's SQL, if the source can compute it from these arguments.
    pub fn term(&self, args: Vec<Term>) -> Option<Term> {
        let fallible = args.iter().any(|arg| arg.fallible);
        let is_readable = |arg: &Term| !arg.opaque || arg.stored.is_some();
        let values: Vec<_> = args.into_iter().zip(self.types.iter().cloned()).collect();
        let sql = self.digest.0.sql(&values).filter(|_| values.iter().all(|(arg, _)| is_readable(arg)))?;
        Some(Term { nullable: false, fallible, ..Term::new(sql, SqlType::Int8) })
    }
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        self.types == other.types
    }
}

impl Eq for Call {}

impl Hash for Call {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.types.hash(state);
    }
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
        let column = |(values, ty): (&ColumnarValue, &SqlType)| Ok((values.to_array(call.number_rows)?, ty.clone()));
        let columns = call.args.iter().zip(&self.types).map(column).collect::<Result<Vec<_>>>()?;
        Ok(ColumnarValue::Array(Arc::new(self.digest.compute(&columns, call.number_rows)?)))
    }
}
