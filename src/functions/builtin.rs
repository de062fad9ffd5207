//! The one DataFusion function behind all of linkwire's own: a name, types and a kernel.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray, new_null_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::config::ConfigOptions;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;

use super::Typed;
use super::rows::check_batch;
use crate::error::{Error, Result};
use crate::types::{DateOrder, Numeric, NumericForm, SqlType, Zone, array_bytes};
use crate::{error, work};

/// The name of a function that gives NULL where it would fail on a value. Such a call is never pushed down.
const FORGIVING: &str = "try";

/// The optimizer's options, by which a function knows that it is being folded into a constant.
pub static FOLDING: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);

/// Computes a function for a batch of rows.
pub type Kernel = fn(Call) -> Result<ArrayRef>;

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub args: &'a [Arg<'a>],
    pub rows: usize,
    pub returns: &'a SqlType,
    pub zone: Zone,
    pub date_order: DateOrder,
    /// Whether the call is being constant-folded. The one result then becomes a literal, so a numeric may take the
    /// scale that PostgreSQL gives it.
    pub folding: bool,
}

#[derive(Clone, Copy)]
pub struct Arg<'a> {
    pub array: &'a ArrayRef,
    pub ty: &'a SqlType,
    /// The array has one value, which stands for every row.
    pub repeated: bool,
}

impl Arg<'_> {
    pub fn index(self, row: usize) -> usize {
        if self.repeated { 0 } else { row }
    }

    pub fn primitive<T: ArrowPrimitiveType>(&self) -> Result<&PrimitiveArray<T>> {
        self.array.as_primitive_opt().ok_or_else(|| self.misfit())
    }

    pub fn misfit(self) -> Error {
        error!(INTERNAL_ERROR, "a value of type {} has the layout {}", self.ty, self.array.data_type())
    }
}

impl<'a> Call<'a> {
    pub fn operands<const N: usize>(self) -> Result<[Arg<'a>; N]> {
        self.args.try_into().or_else(|_| exactly(self.args.to_vec()))
    }

    /// The fast path for arithmetic: one tight loop over all slots, NULL or not. `op` returns `None`
    /// for a failure, which `explain` turns into an error unless the row is NULL.
    pub fn combine<T: ArrowPrimitiveType>(
        self,
        op: impl Fn(T::Native, T::Native) -> Option<T::Native>,
        explain: impl Fn(T::Native, T::Native) -> Error,
    ) -> Result<ArrayRef> {
        let [left, right] = self.operands()?;
        if [left, right].iter().any(|arg| arg.repeated && arg.array.is_null(0)) {
            return Ok(new_null_array(&self.returns.arrow(), self.rows));
        }
        let nulls = NullBuffer::union(
            left.array.nulls().filter(|_| !left.repeated),
            right.array.nulls().filter(|_| !right.repeated),
        );
        let (a, b) = (left.primitive::<T>()?.values(), right.primitive::<T>()?.values());
        let mut failed = false;
        let mut apply = |a, b| {
            let result = op(a, b);
            failed |= result.is_none();
            result.unwrap_or_default()
        };
        let values: Vec<T::Native> = match (left.repeated, right.repeated) {
            (true, false) => b.iter().map(|b| apply(a[0], *b)).collect(),
            (false, true) => a.iter().map(|a| apply(*a, b[0])).collect(),
            _ => a.iter().zip(b).map(|(a, b)| apply(*a, *b)).collect(),
        };
        if failed {
            let present = (0..self.rows).filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)));
            let mut pairs = present.map(|row| (a[left.index(row)], b[right.index(row)]));
            if let Some((a, b)) = pairs.find(|(a, b)| op(*a, *b).is_none()) {
                return Err(explain(a, b));
            }
        }
        Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(self.returns.arrow())))
    }
}

/// The items of a list whose length a signature has already settled.
pub fn exactly<T, const N: usize>(items: Vec<T>) -> Result<[T; N]> {
    items.try_into().map_err(|items: Vec<T>| error!(INTERNAL_ERROR, "expected {N} arguments, not {}", items.len()))
}

/// How a function is computed, and what the planner may assume of it.
#[derive(Clone, Copy, Debug)]
pub struct Implementation {
    pub kernel: Kernel,
    pub can_fail: bool,
    /// Any NULL argument makes the result NULL.
    pub strict: bool,
    pub zoned: bool,
    pub volatile: bool,
}

impl Implementation {
    /// A strict function that may fail and depends on its arguments alone.
    pub fn new(kernel: Kernel) -> Self {
        Self { kernel, can_fail: true, strict: true, zoned: false, volatile: false }
    }
}

/// A call to one of linkwire's own scalar functions.
#[derive(Clone, Debug)]
pub struct Builtin {
    /// PostgreSQL's name for the function, the operator's symbol, `neg`, or `cast`.
    pub name: &'static str,
    pub args: Vec<SqlType>,
    pub returns: SqlType,
    /// The connection's zone, if the result depends on it.
    pub zone: Option<Zone>,
    pub(super) date_order: DateOrder,
    /// Whether some input makes the function raise an error.
    pub can_fail: bool,
    pub(super) implementation: Implementation,
    /// The name in plans. DataFusion tells columns apart by it, so a cast's includes its target.
    pub(super) label: String,
    signature: Signature,
}

impl Builtin {
    /// The function and its arguments, if `expr` is a call to one.
    pub fn of(expr: &Expr) -> Option<(&Builtin, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }

    pub(super) fn new(
        name: &'static str,
        args: &[Typed],
        returns: SqlType,
        zone: Zone,
        implementation: Implementation,
    ) -> Self {
        Self::typed(name, args.iter().map(|arg| arg.ty.clone()).collect(), returns, zone, implementation)
    }

    pub(super) fn typed(
        name: &'static str,
        args: Vec<SqlType>,
        returns: SqlType,
        zone: Zone,
        implementation: Implementation,
    ) -> Self {
        let volatility = if implementation.volatile { Volatility::Volatile } else { Volatility::Immutable };
        Self {
            name,
            zone: implementation.zoned.then_some(zone),
            date_order: DateOrder::Mdy,
            can_fail: implementation.can_fail,
            implementation,
            label: if name == "cast" { format!("cast as {returns}") } else { name.to_owned() },
            signature: match args.len() {
                0 => Signature::nullary(volatility),
                count => Signature::any(count, volatility),
            },
            args,
            returns,
        }
    }

    /// The same call, but NULL for each row on which it would fail.
    pub(super) fn forgiving(expr: &Expr) -> Option<Expr> {
        let (builtin, args) = Self::of(expr).filter(|(builtin, _)| builtin.can_fail)?;
        let forgiving = Self { name: FORGIVING, label: format!("{FORGIVING} {}", builtin.label), ..builtin.clone() };
        Some(ScalarUDF::from(forgiving).call(args.to_vec()))
    }

    pub fn is_series(&self) -> bool {
        self.name == "generate_series"
    }

    pub(super) fn is_volatile(&self) -> bool {
        self.implementation.volatile
    }

    pub(super) fn call(self, args: Vec<Typed>) -> Typed {
        let ty = self.returns.clone();
        let args = args.into_iter().map(|arg| arg.expr).collect();
        Typed::new(Expr::ScalarFunction(ScalarFunction::new_udf(Arc::new(ScalarUDF::from(self)), args)), ty)
    }

    /// The call, or its result if that is known now. An error waits until a row needs the value.
    pub(super) fn call_or_fold(self, args: Vec<Typed>) -> Typed {
        if matches!(self.returns, SqlType::Numeric(Numeric { form: NumericForm::Bare, .. })) {
            super::placeholders::want(args.iter().map(|arg| &arg.expr));
        }
        match self.fold(&args, true) {
            Ok(Some(literal)) => literal,
            _ => self.call(args),
        }
    }

    /// The result as a literal, if the arguments are literals. With `own_scale`, a numeric result is
    /// typed by its digits.
    pub(super) fn fold(&self, args: &[Typed], own_scale: bool) -> Result<Option<Typed>> {
        let literals: Option<Vec<_>> = args.iter().map(|arg| arg.expr.as_literal()).collect();
        let Some(literals) = literals.filter(|_| !self.implementation.volatile) else { return Ok(None) };
        let arrays = literals.iter().map(|value| Ok((value.to_array()?, true))).collect::<Result<Vec<_>>>()?;
        let result = self.run(&arrays, 1, own_scale)?;
        let retyped = SqlType::from_arrow(result.data_type()).filter(|_| *result.data_type() != self.returns.arrow());
        let ty = retyped.unwrap_or_else(|| self.returns.clone());
        Ok(Some(Typed::literal(ScalarValue::try_from_array(&result, 0)?, ty)))
    }

    /// Each argument comes with whether its one value stands for every row, and so does the result.
    pub fn evaluate(&self, arrays: &[(ArrayRef, bool)], rows: usize) -> Result<(ArrayRef, bool)> {
        if rows == 0 {
            return Ok((new_null_array(&self.returns.arrow(), 0), false));
        }
        let is_repeated = !self.implementation.volatile && arrays.iter().all(|(_, repeated)| *repeated);
        Ok((self.run(arrays, if is_repeated { 1 } else { rows }, false)?, is_repeated))
    }

    fn run(&self, arrays: &[(ArrayRef, bool)], rows: usize, folding: bool) -> Result<ArrayRef> {
        work::check()?;
        let args: Vec<Arg> = arrays
            .iter()
            .zip(&self.args)
            .map(|((array, repeated), ty)| Arg { array, ty, repeated: *repeated })
            .collect();
        let zone = self.zone.unwrap_or(Zone::UTC);
        let call = Call { args: &args, rows, returns: &self.returns, zone, date_order: self.date_order, folding };
        match (self.implementation.kernel)(call) {
            Err(error) if self.name == FORGIVING && error.is_bad_value() => self.run_halves(arrays, rows),
            result => result,
        }
    }

    /// Bisects a batch that failed to find the failing rows, which become NULL.
    fn run_halves(&self, arrays: &[(ArrayRef, bool)], rows: usize) -> Result<ArrayRef> {
        if rows <= 1 {
            return Ok(new_null_array(&self.returns.arrow(), rows));
        }
        let half = |start, count| {
            let slice = |(array, repeated): &(ArrayRef, bool)| {
                (if *repeated { array.clone() } else { array.slice(start, count) }, *repeated)
            };
            self.run(&arrays.iter().map(slice).collect::<Vec<_>>(), count, false)
        };
        Ok(concat(&[&half(0, rows / 2)?, &half(rows / 2, rows - rows / 2)?])?)
    }

    fn identity(&self) -> (&str, &[SqlType], &SqlType, Option<Zone>, DateOrder) {
        (&self.label, &self.args, &self.returns, self.zone, self.date_order)
    }
}

impl PartialEq for Builtin {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Builtin {}

impl Hash for Builtin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl ScalarUDFImpl for Builtin {
    fn name(&self) -> &str {
        &self.label
    }

    /// DataFusion names every part of an expression each time that it asks for the type, so a full name would make
    /// that cubic in the depth. Names need not differ, since the binder gives each result a name of its own.
    fn schema_name(&self, args: &[Expr]) -> DataFusionResult<String> {
        const NAMED_DEPTH: usize = 8;
        thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });
        if DEPTH.get() == NAMED_DEPTH {
            return Ok(format!("{}(...)", self.label));
        }
        DEPTH.set(DEPTH.get() + 1);
        let args: Vec<_> = args.iter().map(|arg| arg.schema_name().to_string()).collect();
        DEPTH.set(DEPTH.get() - 1);
        Ok(format!("{}({})", self.label, args.join(",")))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Planners ask this again and again, so it is where they can be stopped.
    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        work::check()?;
        Ok(self.returns.arrow())
    }

    fn is_strict(&self) -> bool {
        self.implementation.strict && !self.args.is_empty()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let is_folding = Arc::ptr_eq(&call.config_options, &FOLDING);
        if is_folding && self.is_series() {
            // The optimizer leaves a call that fails as it is.
            return Err(error!(INTERNAL_ERROR, "a series is streamed, and never folded").into());
        }
        let arrays = call.args.into_iter().map(|arg| match arg {
            ColumnarValue::Array(array) => Ok((array, false)),
            ColumnarValue::Scalar(value) => Ok((value.to_array()?, true)),
        });
        let arrays = arrays.collect::<DataFusionResult<Vec<_>>>()?;
        let value = match self.evaluate(&arrays, call.number_rows)? {
            (values, false) => return Ok(ColumnarValue::Array(values)),
            (value, true) => value,
        };
        // DataFusion may copy it for each row.
        work::note_row_width(array_bytes(&value));
        check_batch(array_bytes(&value).saturating_mul(call.number_rows))?;
        Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&value, 0)?))
    }
}
