//! Compiled expressions, whose placeholders are filled when they run.
//!
//! Columns, values, comparisons and linkwire's functions are evaluated here, which costs a few allocations. Anything else
//! is compiled by DataFusion, over a batch of just the columns, values and subqueries that it uses.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Datum, UInt32Array};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer};
use datafusion::arrow::compute::kernels::cmp;
use datafusion::arrow::compute::{CastOptions, cast_with_options, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use datafusion::physical_expr::PhysicalExpr;

use super::compile::Compiler;
use super::groups::is_key_layout;
use super::subquery::Subquery;
use super::{Batch, Run};
use crate::error;
use crate::error::Result;
use crate::functions::{Builtin, check_batch};
use crate::query::nodes;
use crate::query::optimize::guard::lazy;
use crate::query::subquery::Subplan;
use crate::storage::{self, is_exact};
use crate::types::array_bytes;

/// The functions besides [`Builtin`]s that have no effect and hold nothing of a connection.
const CHECKS: [&str; 2] = ["not_null", "only_row"];

pub enum Formula {
    Column(usize),
    /// The position of one of the run's values.
    Value(usize),
    Literal(ArrayRef),
    Call(Box<Builtin>, Vec<Formula>),
    Compare(Operator, Box<[Formula; 2]>),
    /// A cast between exact numbers, which changes no value.
    Widen(Box<Formula>, DataType),
    Subquery(Box<Subquery>, Vec<Formula>),
    General(Arc<dyn PhysicalExpr>, SchemaRef, Vec<Formula>),
}

/// A value for each row, or if the flag is set, one that stands for all.
struct Values(ArrayRef, bool);

impl Datum for Values {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.0, self.1)
    }
}

impl Compiler {
    /// With `only_truth`, NULL may come out as false.
    pub fn formula(&mut self, expr: &Expr, input: &DFSchema, only_truth: bool) -> Option<Formula> {
        let mut bare = expr;
        while let Expr::Alias(alias) = bare {
            bare = &alias.expr;
        }
        self.guarded(&lazy(bare.clone(), only_truth).ok()?, input)
    }

    pub fn formulas<'a>(
        &mut self,
        exprs: impl IntoIterator<Item = &'a Expr>,
        input: &DFSchema,
    ) -> Option<Vec<Formula>> {
        exprs.into_iter().map(|expr| self.formula(expr, input, false)).collect()
    }

    fn guarded(&mut self, expr: &Expr, input: &DFSchema) -> Option<Formula> {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        self.count_step()?;
        let has_layout = |expr: &Expr, test: fn(&DataType) -> bool| expr.get_type(input).is_ok_and(|it| test(&it));
        let mut all = |exprs: &[Expr]| exprs.iter().map(|expr| self.guarded(expr, input)).collect::<Option<Vec<_>>>();
        Some(match expr {
            Expr::Column(column) => Formula::Column(input.maybe_index_of_column(column)?),
            Expr::Placeholder(placeholder) => {
                Formula::Value(self.placeholders.iter().rposition(|id| *id == placeholder.id)?)
            }
            Expr::Literal(value, _) => Formula::Literal(value.to_array().ok()?),
            _ if let Some((call, args)) = Builtin::of(expr) => Formula::Call(Box::new(call.clone()), all(args)?),
            _ if let Some((subplan, args)) = Subplan::of(expr) => {
                let args = all(args)?;
                Formula::Subquery(Box::new(Subquery::compile(self, subplan)?), args)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right })
                if has_layout(left, is_key_layout) =>
            {
                Formula::Compare(*op, Box::new([self.guarded(left, input)?, self.guarded(right, input)?]))
            }
            Expr::Cast(cast) if is_exact(cast.field.data_type()) && has_layout(&cast.expr, is_exact) => {
                Formula::Widen(Box::new(self.guarded(&cast.expr, input)?), cast.field.data_type().clone())
            }
            _ => self.general(expr, input)?,
        })
    }

    fn general(&mut self, expr: &Expr, input: &DFSchema) -> Option<Formula> {
        let mut leaves: Vec<Expr> = Vec::new();
        let lifted = nodes::replace(expr.clone(), |part| {
            let is_leaf = matches!(part, Expr::Column(_) | Expr::Placeholder(_)) || Subplan::of(part).is_some();
            Ok(is_leaf.then(|| {
                let known = leaves.iter().position(|leaf| leaf == part);
                leaves.extend(known.is_none().then(|| part.clone()));
                nodes::column(&known.unwrap_or(leaves.len() - 1).to_string())
            }))
        });
        let is_unknown = |part: &Expr| matches!(part, Expr::ScalarFunction(call) if Builtin::of(part).is_none() && !CHECKS.contains(&call.name()));
        let lifted = lifted.ok().filter(|lifted| !nodes::contains(lifted, is_unknown))?;
        let field = |(at, leaf): (usize, &Expr)| Some(Field::new(at.to_string(), leaf.get_type(input).ok()?, true));
        let schema = Arc::new(Schema::new(leaves.iter().enumerate().map(field).collect::<Option<Vec<_>>>()?));
        let compiled = nodes::compile(&lifted, &DFSchema::try_from(schema.clone()).ok()?).ok()?;
        let leaves = leaves.iter().map(|leaf| self.guarded(leaf, input)).collect::<Option<_>>()?;
        Some(Formula::General(compiled, schema, leaves))
    }
}

impl Formula {
    pub fn unwidened(&self) -> &Self {
        if let Self::Widen(inner, _) = self { inner.unwidened() } else { self }
    }

    /// The input's column whose values it has, be they widened.
    pub fn source(&self) -> Option<usize> {
        if let Self::Column(position) = self.unwidened() { Some(*position) } else { None }
    }

    pub fn column(&self, run: Run, batch: &Batch) -> Result<ArrayRef> {
        match self.evaluate(run, batch)? {
            Values(value, true) if batch.rows != 1 => {
                check_batch(array_bytes(&value).saturating_mul(batch.rows))?;
                Ok(take(&value, &UInt32Array::from_value(0, batch.rows), None)?)
            }
            Values(values, _) => Ok(values),
        }
    }

    pub fn columns(formulas: &[Self], run: Run, batch: &Batch) -> Result<Batch> {
        let mut columns = Vec::with_capacity(formulas.len());
        for formula in formulas {
            columns.push(formula.column(run, batch)?);
        }
        Ok(Batch { columns, rows: batch.rows })
    }

    /// Keeps the rows for which it is true.
    pub fn keep(&self, run: Run, batch: Batch) -> Result<Batch> {
        if batch.rows == 0 {
            return Ok(batch);
        }
        let truths = self.column(run, &batch)?;
        batch.filter(truths.as_boolean_opt().ok_or_else(|| error!(INTERNAL_ERROR, "a condition is not boolean"))?)
    }

    fn evaluate(&self, run: Run, batch: &Batch) -> Result<Values> {
        Ok(match self {
            Self::Column(position) => Values(batch.columns[*position].clone(), false),
            Self::Value(position) => {
                let value = run.values.get(*position).ok_or_else(|| error!(INTERNAL_ERROR, "a value is missing"))?;
                Values(value.to_array()?, true)
            }
            Self::Literal(value) => Values(value.clone(), true),
            Self::Call(call, args) => {
                let args = args.iter().map(|arg| arg.evaluate(run, batch).map(|Values(array, one)| (array, one)));
                let (array, is_repeated) = call.evaluate(&args.collect::<Result<Vec<_>>>()?, batch.rows)?;
                Values(array, is_repeated)
            }
            Self::Compare(operator, sides) => {
                let (left, right) = (sides[0].evaluate(run, batch)?, sides[1].evaluate(run, batch)?);
                Values(Arc::new(compare(&left, *operator, &right)?), left.1 && right.1)
            }
            Self::Widen(inner, layout) => {
                let Values(array, is_repeated) = inner.evaluate(run, batch)?;
                let strictly = CastOptions { safe: false, ..CastOptions::default() };
                Values(cast_with_options(&array, layout, &strictly)?, is_repeated)
            }
            Self::Subquery(subquery, args) => {
                Values(subquery.evaluate(run, &Self::columns(args, run, batch)?, || ())?, false)
            }
            Self::General(compiled, schema, leaves) => {
                let leaves = Self::columns(leaves, run, batch)?.into_record(schema)?;
                Values(nodes::evaluate(compiled.as_ref(), &leaves)?, false)
            }
        })
    }
}

fn compare(left: &Values, operator: Operator, right: &Values) -> Result<BooleanArray> {
    type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;
    let (kernel, holds): (Kernel, fn(Ordering) -> bool) = match operator {
        Operator::Eq => (cmp::eq, Ordering::is_eq),
        Operator::NotEq => (cmp::neq, Ordering::is_ne),
        Operator::Lt => (cmp::lt, Ordering::is_lt),
        Operator::LtEq => (cmp::lt_eq, Ordering::is_le),
        Operator::Gt => (cmp::gt, Ordering::is_gt),
        _ => (cmp::gt_eq, Ordering::is_ge),
    };
    // Setting up a kernel takes longer than comparing one pair.
    let is_one_value = |Values(array, _): &Values| array.len() == 1 && array.is_valid(0);
    if is_one_value(left) && is_one_value(right) && left.0.data_type() == right.0.data_type() {
        let truth = Buffer::from_vec(vec![u8::from(holds(storage::compare(&*left.0, 0, &*right.0, 0)))]);
        return Ok(BooleanBuffer::new(truth, 0, 1).into());
    }
    Ok(kernel(left, right)?)
}
