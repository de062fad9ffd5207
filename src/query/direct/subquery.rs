//! A subquery that stayed a call. It is compiled once, and runs for each distinct row of its outer values.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, ListArray, StructArray, UInt32Array, new_empty_array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, binary_expr};
use datafusion::scalar::ScalarValue;

use super::compile::Compiler;
use super::formula::Formula;
use super::groups::Groups;
use super::node::Node;
use super::{Batch, MAX_BYTES, Run};
use crate::bail;
use crate::error::Result;
use crate::functions::check_batch;
use crate::query::nodes;
use crate::query::optimize::optimize;
use crate::query::subquery::{Kind, Subplan, is_volatile, outer_reference, refers_outward, too_many_rows};
use crate::types::{array_bytes, widest_value};
use crate::work;

pub struct Subquery {
    root: Node,
    /// Further values for its runs, which are computed for all outer rows at once.
    bounds: Vec<Formula>,
    kind: Kind,
    layout: DataType,
}

impl Subquery {
    pub fn compile(compiler: &mut Compiler, subplan: &Subplan) -> Option<Self> {
        if matches!(subplan.kind, Kind::In | Kind::Passthrough) || is_volatile(&subplan.plan) {
            return None;
        }
        let plan = optimize(subplan.shortest(subplan.plan.clone()).ok()?).ok()?;
        let (plan, bounds) = lift_bounds(plan).ok()?;
        let bounds: Vec<Formula> =
            bounds.into_iter().map(|bound| over_outer_rows(compiler, bound, &subplan.outer)).collect::<Option<_>>()?;
        let enclosing = compiler.placeholders.len();
        compiler.placeholders.extend(subplan.outer.iter().cloned().chain((0..bounds.len()).map(bound_name)));
        let root = compiler.query(&plan)?;
        compiler.placeholders.truncate(enclosing);
        Some(Self { root, bounds, kind: subplan.kind.clone(), layout: subplan.layout() })
    }

    /// Its value for each row of `outer`. `before_run` is called before each time that it runs.
    pub fn evaluate(&self, run: Run, outer: &Batch, before_run: impl Fn()) -> Result<ArrayRef> {
        if outer.rows == 0 {
            return Ok(new_empty_array(&self.layout));
        }
        let groups = Groups::new(&outer.columns, outer.rows);
        let bounds = Formula::columns(&self.bounds, run, outer)?;
        let (mut results, mut values, mut bytes) = (Vec::new(), run.values.to_vec(), 0);
        for row in groups.firsts().values() {
            work::check()?;
            before_run();
            run.spend(1, || 0)?;
            values.truncate(run.values.len());
            for column in outer.columns.iter().chain(&bounds.columns) {
                values.push(ScalarValue::try_from_array(column, *row as usize)?);
            }
            let rows = self.root.run(Run { values: &values, ..run }, &[])?;
            bytes += rows.columns.iter().map(array_bytes).sum::<usize>();
            if bytes > MAX_BYTES {
                bail!(PROGRAM_LIMIT_EXCEEDED, "the subquery's results are too large");
            }
            results.push(rows);
        }
        let answers = self.answers(results)?;
        if groups.count() == outer.rows {
            return Ok(answers);
        }
        check_batch(outer.rows * widest_value(&answers))?;
        Ok(take(&answers, &UInt32Array::from_iter_values(groups.of_rows.iter().map(|group| *group as u32)), None)?)
    }

    /// One value for each result.
    fn answers(&self, results: Vec<Batch>) -> Result<ArrayRef> {
        let counts: Vec<usize> = results.iter().map(|rows| rows.rows).collect();
        if self.kind == Kind::Exists {
            return Ok(Arc::new(counts.iter().map(|count| Some(*count > 0)).collect::<BooleanArray>()));
        }
        let mut columns = Batch::concat(results)?.columns;
        let offsets = OffsetBuffer::<i32>::from_lengths(counts.iter().copied());
        let list = |values: ArrayRef| -> Result<ArrayRef> {
            let element = Arc::new(Field::new_list_field(values.data_type().clone(), true));
            Ok(Arc::new(ListArray::try_new(element, offsets.clone(), values, None)?))
        };
        match (&self.kind, &self.layout) {
            (Kind::Value, _) if counts.iter().any(|count| *count > 1) => Err(too_many_rows()),
            (Kind::Value, _) => {
                let rows = counts.iter().zip(offsets.iter()).map(|(count, at)| (*count == 1).then_some(*at as u32));
                Ok(take(&columns[0], &rows.collect::<UInt32Array>(), None)?)
            }
            (Kind::Rows, DataType::Struct(fields)) => {
                let lists = columns.into_iter().map(list).collect::<Result<_>>()?;
                Ok(Arc::new(StructArray::try_new(fields.clone(), lists, None)?))
            }
            _ => list(columns.swap_remove(0)),
        }
    }
}

fn bound_name(position: usize) -> String {
    format!("bound {position}")
}

/// Puts placeholders for what is computed from outer values and then compared with a column, and returns those expressions.
fn lift_bounds(plan: LogicalPlan) -> Result<(LogicalPlan, Vec<Expr>)> {
    let mut bounds = Vec::new();
    let has_rows = |expr: &Expr| nodes::contains(expr, |it| matches!(it, Expr::Column(_)) || Subplan::of(it).is_some());
    let mut lifted = |side: &Expr| -> Result<Expr> {
        if matches!(side, Expr::Placeholder(_)) || has_rows(side) || !refers_outward(side) {
            return Ok(side.clone());
        }
        bounds.push(side.clone());
        Ok(outer_reference(&bound_name(bounds.len() - 1), side.get_type(&DFSchema::empty())?))
    };
    let plan = nodes::replace_in_plan(plan, |part| {
        Ok(match part {
            Expr::BinaryExpr(both) if both.op == Operator::And => None,
            Expr::BinaryExpr(test) if test.op.negate().is_some() && has_rows(part) => {
                Some(binary_expr(lifted(&test.left)?, test.op, lifted(&test.right)?))
            }
            // A branch of a CASE or an OR may fail for the rows that do not take it.
            _ => Some(part.clone()),
        })
    })?;
    Ok((plan, bounds))
}

/// Compiles an expression for a batch whose columns fill the placeholders `outer`.
fn over_outer_rows(compiler: &mut Compiler, expr: Expr, outer: &[String]) -> Option<Formula> {
    let mut fields: Vec<Field> = outer.iter().map(|id| Field::new(id, DataType::Null, true)).collect();
    let expr = nodes::replace(expr, |part| {
        let Expr::Placeholder(placeholder) = part else { return Ok(None) };
        let Some(position) = outer.iter().position(|id| *id == placeholder.id) else { return Ok(None) };
        fields[position].set_data_type(part.get_type(&DFSchema::empty())?);
        Ok(Some(nodes::column(&placeholder.id)))
    });
    compiler.formula(&expr.ok()?, &Schema::new(fields).try_into().ok()?, false)
}
