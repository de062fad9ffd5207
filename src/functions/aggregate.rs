//! Aggregates, each as parts that DataFusion computes and an expression that finishes them.
//!
//! The parts are plain `count`, `sum`, `min` and `max` wherever possible, because those can go to a
//! source. What needs every value, such as `string_agg` or a percentile, is `array_agg` and a scalar
//! function of the array.

use std::sync::Arc;

use datafusion::functions_aggregate::{array_agg, bool_and_or, count, min_max, sum};
use datafusion::logical_expr::{AggregateUDF, Expr, WindowFunctionDefinition, cast, lit};

use super::adapt::adapted;
use super::builtin::exactly;
use super::conditional::choice;
use super::moments::statistic;
use super::number::decimal::{self, QUOTIENT};
use super::reduce::Reducer;
use super::resolve::{ambiguous_function, no_function, plain};
use super::{Coercion, Context, Fold, Part, Typed};
use crate::bail;
use crate::error::Result;
use crate::types::{Foreign, Numeric, SqlType};

#[rustfmt::skip]
pub const NAMES: &[&str] = &[
    "count", "count_big", "sum", "avg", "min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or", "bit_xor",
    "stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp", "corr", "covar_pop", "covar_samp",
    "regr_avgx", "regr_avgy", "regr_count", "regr_intercept", "regr_r2", "regr_slope", "regr_sxx", "regr_sxy",
    "regr_syy", "stdev", "stdevp", "var", "varp", "checksum_agg",
    "array_agg", "string_agg", "json_agg", "jsonb_agg", "json_object_agg", "jsonb_object_agg",
];

pub const ORDERED_SETS: &[&str] = &["mode", "percentile_cont", "percentile_disc"];

/// DataFusion's `sum` adds this many digits to its argument's.
const SUM_DIGITS: u8 = 10;

impl Context {
    /// Resolves a call of an aggregate. `count(*)` has no arguments. For `WITHIN GROUP`, the sorted value comes last.
    pub fn aggregate(&self, name: &str, args: Vec<Typed>, distinct: bool) -> Result<Fold> {
        Folder { cx: self, sliding: false, distinct }.aggregate(name, args)
    }

    /// Resolves an aggregate with `DISTINCT` over a foreign type or collated text, whose values DataFusion would tell apart and order by
    /// their text. It also says whether the fold's parts are still to be `DISTINCT`. If not, they must be sorted.
    pub fn distinct_aggregate(&self, name: &str, value: Typed) -> Result<(Fold, bool)> {
        let folder = Folder { cx: self, sliding: false, distinct: true };
        match name {
            "count" | "count_big" => {
                Ok((folder.aggregate(name, vec![Typed::new(self.equality_key(&value)?, key_type(&value.ty))])?, true))
            }
            "min" | "max" => Ok((folder.aggregate(name, vec![value])?, false)),
            "array_agg" | "json_agg" | "jsonb_agg" => {
                let convert = name.strip_suffix("_agg").filter(|ty| *ty != "array").map(|ty| format!("to_{ty}"));
                let fold = folder.join([folder.aggregate("array_agg", vec![value])?], move |cx, [values]| {
                    let distinct = cx.without_repeats(values);
                    convert.map_or(Ok(distinct.clone()), |function| cx.call(&function, vec![distinct]))
                });
                Ok((fold, false))
            }
            _ => Err(no_function(name, &[value])),
        }
    }
}

impl Fold {
    /// A fold that is just its one part, whose result has the layout of `ty`.
    pub(super) fn of(function: impl Into<WindowFunctionDefinition>, args: Vec<Expr>, ty: SqlType) -> Self {
        let finish = move |results| exactly(results).map(|[result]| Typed::new(result, ty));
        Self { parts: vec![Part { function: function.into(), args }], finish: Box::new(finish) }
    }

    /// Passes the result through one more step.
    pub(super) fn then(self, step: impl FnOnce(Typed) -> Result<Typed> + Send + 'static) -> Self {
        Self { parts: self.parts, finish: Box::new(move |results| step((self.finish)(results)?)) }
    }

    /// Casts the result to its signed type, for a part that is a count which DataFusion holds unsigned.
    pub(super) fn signed(self) -> Self {
        let finish =
            move |results| (self.finish)(results).map(|Typed { expr, ty, .. }| Typed::new(cast(expr, ty.arrow()), ty));
        Self { parts: self.parts, finish: Box::new(finish) }
    }
}

pub struct Folder<'a> {
    pub cx: &'a Context,
    /// Whether the parts will run over a window's frame.
    pub sliding: bool,
    /// Whether each part will take only its distinct values.
    pub distinct: bool,
}

impl Folder<'_> {
    pub fn aggregate(&self, name: &str, args: Vec<Typed>) -> Result<Fold> {
        let cx = self.cx;
        if let Some(tsql) = cx.tsql() {
            return tsql.aggregate(name, args, self);
        }
        let plain = |arg: Typed| if name == "array_agg" && !arg.ty.is_choice() { arg } else { arg.into_base() };
        let args: Vec<Typed> = args.into_iter().map(plain).collect();
        let types: Vec<&SqlType> = args.iter().map(|arg| &arg.ty).collect();
        let summable = |ty: &SqlType| ty.is_number() || matches!(ty, SqlType::Interval | SqlType::Time);
        let number = |ty: &SqlType| ty.is_number() || *ty == SqlType::Unknown;
        let one = || exactly(args.clone()).map(|[arg]| arg);
        match (name, &types[..]) {
            ("count" | "count_big", []) => Ok(Fold::of(count::count_udaf(), vec![lit(1i64)], SqlType::Int8)),
            ("count" | "count_big", [_]) => self.count(cx.known(one()?)?),
            ("sum" | "avg" | "bit_and" | "bit_or" | "bit_xor" | "array_agg", [SqlType::Unknown]) => {
                Err(ambiguous_function(name, &args))
            }
            ("sum", [ty]) if summable(ty) => self.sum(one()?),
            ("avg", [ty]) if summable(ty) => self.average(one()?),
            ("min" | "max", [ty]) if !matches!(ty, SqlType::Bool | SqlType::Json | SqlType::Jsonb) => {
                self.extreme(name == "min", cx.known(one()?)?)
            }
            ("bool_and" | "every" | "bool_or", [SqlType::Bool | SqlType::Unknown]) => {
                self.logical(name != "bool_or", one()?)
            }
            ("bit_and", [ty]) if ty.is_integer() => self.bitwise(Reducer::BitAnd, one()?),
            ("bit_or", [ty]) if ty.is_integer() => self.bitwise(Reducer::BitOr, one()?),
            ("bit_xor" | "checksum_agg", [ty]) if ty.is_integer() => self.bitwise(Reducer::BitXor, one()?),
            ("stddev" | "stddev_pop" | "stddev_samp" | "variance" | "var_pop" | "var_samp", [ty]) if number(ty) => {
                self.variance(one()?, !name.ends_with("pop"), name.starts_with("stddev"))
            }
            ("stdev" | "stdevp" | "var" | "varp", [ty]) if number(ty) => {
                self.variance(cx.convert(one()?, &SqlType::Float8)?, !name.ends_with('p'), name.starts_with("stdev"))
            }
            (_, [y, x])
                if number(y)
                    && number(x)
                    && let Some(name) = NAMES.iter().find(|own| {
                        **own == name
                            && (name.starts_with("co") && !name.starts_with("count") || name.starts_with("regr_"))
                    }) =>
            {
                self.regression(statistic(name), args)
            }
            ("array_agg", [SqlType::Array(_)]) => {
                bail!(FEATURE_NOT_SUPPORTED, "array_agg of arrays would have two dimensions")
            }
            ("array_agg", [_]) => Ok(collected(one()?)),
            ("json_agg" | "jsonb_agg", [_]) => self.json(name, cx.known(one()?)?, "json list"),
            ("json_object_agg" | "jsonb_object_agg", [_, _]) => {
                self.json(name, cx.call("json member", args)?, "json object")
            }
            ("string_agg", [_, _]) => self.string(args),
            ("mode", [_]) => self.of_values("mode of", cx.known(one()?)?, vec![]),
            ("percentile_cont" | "percentile_disc", [_, _]) => self.percentile(name, args),
            _ => Err(no_function(name, &args)),
        }
    }

    /// The parts of all `folds`, finished by a function of their results.
    pub fn join<const N: usize>(
        &self,
        folds: [Fold; N],
        finish: impl FnOnce(&Context, [Typed; N]) -> Result<Typed> + Send + 'static,
    ) -> Fold {
        let (mut parts, mut finishers) = (Vec::new(), Vec::new());
        for fold in folds {
            finishers.push((fold.parts.len(), fold.finish));
            parts.extend(fold.parts);
        }
        let cx = self.cx.clone();
        let finish = move |results: Vec<Expr>| {
            let mut results = results.into_iter();
            let values = finishers.into_iter().map(|(count, finish)| finish(results.by_ref().take(count).collect()));
            finish(&cx, exactly(values.collect::<Result<_>>()?)?)
        };
        Fold { parts, finish: Box::new(finish) }
    }

    /// Counts a value's equality key, so that `DISTINCT` tells values apart as PostgreSQL does.
    fn count(&self, value: Typed) -> Result<Fold> {
        let function =
            if value.ty.is_float() && !self.sliding { adapted(count::count_udaf()) } else { count::count_udaf() };
        // Such a key may fail, so only `distinct_aggregate` makes it.
        let key = if value.ty.foreign_element().is_some() { None } else { self.cx.equality_key(&value).ok() };
        Ok(Fold::of(function, vec![key.unwrap_or(value.expr)], SqlType::Int8))
    }

    /// Sums a value, widened so that ten billion of its type's largest values still fit.
    fn sum(&self, value: Typed) -> Result<Fold> {
        let (input, output) = match (&value.ty, decimal::layout_of(&value.ty)) {
            (SqlType::Int2 | SqlType::Int4, _) => (SqlType::Int8, SqlType::Int8),
            (SqlType::Float8, _) if !self.sliding => (SqlType::Float8, SqlType::Float8),
            (_, Some(layout)) if layout.precision + SUM_DIGITS <= Numeric::MAX_PRECISION => {
                let crosses_128_bits = (39..39 + SUM_DIGITS).contains(&(layout.precision + SUM_DIGITS));
                let input = Numeric {
                    precision: if crosses_128_bits { 39 } else { layout.precision },
                    ..decimal::undeclared(layout)
                };
                (
                    SqlType::Numeric(input),
                    SqlType::Numeric(Numeric { precision: input.precision + SUM_DIGITS, ..input }),
                )
            }
            (_, Some(layout)) => {
                let widest = Numeric { precision: Numeric::MAX_PRECISION, ..decimal::undeclared(layout) };
                return self.reduce(Reducer::Sum, value, SqlType::Numeric(widest));
            }
            (SqlType::Time, _) => return self.reduce(Reducer::Sum, value, SqlType::Interval),
            (ty, _) => return self.reduce(Reducer::Sum, value.clone(), ty.clone()),
        };
        Ok(Fold::of(sum::sum_udaf(), vec![self.cx.convert(value, &input)?.expr], output))
    }

    fn reduce(&self, reducer: Reducer, value: Typed, ty: SqlType) -> Result<Fold> {
        Ok(Fold::of(reducer.over(&ty), vec![self.cx.convert(value, &ty)?.expr], ty))
    }

    fn average(&self, value: Typed) -> Result<Fold> {
        let value = if value.ty.is_float() { self.cx.convert(value, &SqlType::Float8)? } else { value };
        Ok(self.join([self.sum(value.clone())?, self.count(value)?], |cx, [sum, count]| {
            let sum = if sum.ty.is_integer() { cx.cast(sum, &SqlType::NUMERIC, Coercion::Implicit)? } else { sum };
            cx.operator("/", sum, count)
        }))
    }

    fn extreme(&self, min: bool, value: Typed) -> Result<Fold> {
        let ty = match &value.ty {
            SqlType::Numeric(layout) => SqlType::Numeric(decimal::undeclared(*layout)),
            SqlType::Varchar(_) => SqlType::Text,
            cidr if cidr.foreign() == Some(&Foreign::Cidr) => Foreign::Inet.into(),
            other => other.clone(),
        };
        if ty.is_float() || matches!(ty, SqlType::Interval | SqlType::Array(_) | SqlType::Uuid | SqlType::Foreign(_)) {
            return self.reduce(if min { Reducer::Min } else { Reducer::Max }, value, ty);
        }
        Ok(Fold::of(if min { min_max::min_udaf() } else { min_max::max_udaf() }, vec![value.expr], ty))
    }

    fn logical(&self, and: bool, value: Typed) -> Result<Fold> {
        let value = self.cx.convert(value, &SqlType::Bool)?;

        let function = if and { bool_and_or::bool_and_udaf() } else { bool_and_or::bool_or_udaf() };
        Ok(Fold::of(if self.sliding { adapted(function) } else { function }, vec![value.expr], SqlType::Bool))
    }

    fn bitwise(&self, reducer: Reducer, value: Typed) -> Result<Fold> {
        let ty = value.ty.clone();
        Ok(self.join([self.reduce(reducer, value, SqlType::Int8)?], move |cx, [bits]| cx.convert(bits, &ty)))
    }

    fn variance(&self, value: Typed, sample: bool, root: bool) -> Result<Fold> {
        let cx = self.cx;
        let Some(layout) = decimal::layout_of(&value.ty) else {
            let function = statistic(if sample { "var_samp" } else { "var_pop" });
            let fold = Fold::of(function, vec![cx.convert(value, &SqlType::Float8)?.expr], SqlType::Float8);
            return Ok(self.join(
                [fold],
                move |cx, [variance]| {
                    if root { cx.call("sqrt", vec![variance]) } else { Ok(variance) }
                },
            ));
        };
        let value = cx.convert(value, &SqlType::Numeric(if layout == Numeric::BARE { QUOTIENT } else { layout }))?;
        let square = cx.operator("*", value.clone(), value.clone())?;
        // Squares are summed by sign, so that DISTINCT keeps both x and -x.
        let squares = |symbol| {
            let test = cx.operator(symbol, value.clone(), Typed::int(0))?;
            self.sum(choice(test.expr, square.clone(), cx.convert(Typed::int(0), &square.ty)?))
        };
        let squares = match self.distinct {
            true => self.join([squares("<")?, squares(">")?], |cx, [below, above]| cx.operator("+", below, above)),
            false => self.sum(square.clone())?,
        };
        Ok(self.join([self.count(value.clone())?, self.sum(value)?, squares], move |cx, sums| {
            let flags = [sample, root].map(|flag| Typed::literal(flag, SqlType::Bool));
            cx.call("exact variance", sums.into_iter().chain(flags).collect())
        }))
    }

    fn regression(&self, function: Arc<AggregateUDF>, args: Vec<Typed>) -> Result<Fold> {
        let args =
            args.into_iter().map(|arg| Ok(self.cx.convert(arg, &SqlType::Float8)?.expr)).collect::<Result<_>>()?;
        Ok(match function.name() {
            "regr_count" => Fold::of(function, args, SqlType::Int8).signed(),
            _ => Fold::of(function, args, SqlType::Float8),
        })
    }

    /// The scalar function `name` of all the values, and of `more` arguments.
    fn of_values(&self, name: &'static str, value: Typed, more: Vec<Typed>) -> Result<Fold> {
        Ok(self.join([collected(value)], move |cx, [values]| cx.call(name, [values].into_iter().chain(more).collect())))
    }

    fn json(&self, name: &str, value: Typed, finish: &'static str) -> Result<Fold> {
        let ty = if name.starts_with("jsonb") { SqlType::Jsonb } else { SqlType::Json };
        Ok(self.join([collected(value)], move |cx, [values]| cx.convert(cx.call(finish, vec![values])?, &ty)))
    }

    fn string(&self, args: Vec<Typed>) -> Result<Fold> {
        let ty = if args.iter().any(|arg| arg.ty == SqlType::Bytea) { SqlType::Bytea } else { SqlType::Text };
        let converted = args.iter().map(|arg| self.cx.cast(arg.clone(), &ty, Coercion::Implicit));
        let [value, separator] =
            exactly(converted.collect::<Result<_>>().map_err(|_| no_function("string_agg", &args))?)?;
        if separator.is_literal() && ty == SqlType::Text {
            return self.of_values("joined by", value, vec![separator]);
        }
        let pairs = self.cx.call("array", vec![separator, value])?;
        self.of_values("joined by", pairs, vec![])
    }

    fn percentile(&self, name: &str, args: Vec<Typed>) -> Result<Fold> {
        let [fraction, value] = exactly(args.clone())?;
        let many = matches!(fraction.ty, SqlType::Array(_));
        let fraction_type = if many { SqlType::Array(Box::new(SqlType::Float8)) } else { SqlType::Float8 };
        let fraction =
            self.cx.cast(fraction, &fraction_type, Coercion::Implicit).map_err(|_| no_function(name, &args))?;
        let (finish, value) = match plain(&value.ty) {
            _ if name == "percentile_disc" => ("discrete percentile", self.cx.known(value)?),
            ty if ty.is_number() => ("continuous percentile", self.cx.convert(value, &SqlType::Float8)?),
            SqlType::Interval | SqlType::Time => ("continuous percentile", self.cx.convert(value, &SqlType::Interval)?),
            _ => return Err(no_function(name, &args)),
        };
        self.of_values(finish, value, vec![fraction])
    }
}

/// A type with the layout of a value's equality key.
fn key_type(ty: &SqlType) -> SqlType {
    if matches!(ty, SqlType::Array(_)) { SqlType::Bytea } else { SqlType::Text }
}

fn collected(value: Typed) -> Fold {
    Fold::of(array_agg::array_agg_udaf(), vec![value.expr], SqlType::Array(Box::new(value.ty)))
}
