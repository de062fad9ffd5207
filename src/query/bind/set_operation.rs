//! `UNION`, `INTERSECT` and `EXCEPT`. The last two are joins in which NULL matches NULL.

use std::sync::Arc;

use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Union};
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};

use super::query::{Ending, keep_only};
use super::scope::Field;
use super::{Binder, Rows, unsupported};
use crate::bail;
use crate::error::Result;
use crate::functions::Typed;
use crate::query::nodes::{self, Nulls};

/// Whether duplicates are kept.
pub fn keeps_all(quantifier: &SetQuantifier) -> Result<bool> {
    match quantifier {
        SetQuantifier::All => Ok(true),
        SetQuantifier::None | SetQuantifier::Distinct => Ok(false),
        other => Err(unsupported(other)),
    }
}

impl Binder<'_> {
    pub(super) fn set_operation(&mut self, operation: &SetExpr) -> Result<Rows> {
        let SetExpr::SetOperation { op, set_quantifier, left, right } = operation else {
            return self.body(operation, Ending::default());
        };
        let all = keeps_all(set_quantifier)?;
        let mut operands = vec![right.as_ref(), left];
        while *op == SetOperator::Union
            && let Some(SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, left, right }) = operands.last()
            && keeps_all(set_quantifier)? == all
        {
            operands.pop();
            operands.extend([right.as_ref(), left]);
        }
        let branches = operands.into_iter().rev().map(|operand| self.body(operand, Ending::default()));
        let branches = branches.collect::<Result<Vec<_>>>()?;
        if *op == SetOperator::Union {
            return self.union(branches, all);
        }

        let mut sides = Vec::new();
        for (plan, values) in self.common_types(&op.to_string(), &branches)? {
            sides.push(
                self.project(plan, branches[0].fields.iter().map(|field| field.label.clone()).zip(values).collect())?,
            );
        }
        let (right, left) = (sides.swap_remove(1), sides.swap_remove(0));
        let left = if all { left } else { self.distinct(left)? };
        let ((left_plan, left_keys), (right_plan, right_keys)) =
            (self.join_keys(&left, all)?, self.join_keys(&right, all)?);
        let kind = if *op == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
        let keys = left_keys.into_iter().zip(right_keys).collect();
        let plan = nodes::keyed_join(left_plan, right_plan, kind, keys, None, Nulls::Equal)?;
        Ok(Rows { plan: keep_only(plan, &left.fields)?, fields: left.fields })
    }

    pub(super) fn union(&self, branches: Vec<Rows>, all: bool) -> Result<Rows> {
        let converted = self.common_types("UNION", &branches)?;
        let named = branches[0].fields.iter().zip(&converted[0].1);
        let fields: Vec<Field> =
            named.map(|(field, value)| self.field(field.label.clone(), value.ty.clone())).collect();
        let inputs = converted.into_iter().map(|(plan, values)| as_fields(plan, values, &fields).map(Arc::new));
        let rows = Rows { plan: LogicalPlan::Union(Union::try_new(inputs.collect::<Result<_>>()?)?), fields };
        if all { Ok(rows) } else { self.distinct(rows) }
    }

    /// Each branch's plan, and its columns converted to the types that all branches share.
    fn common_types(&self, operation: &str, branches: &[Rows]) -> Result<Vec<(LogicalPlan, Vec<Typed>)>> {
        let width = branches[0].fields.len();
        if branches.iter().any(|branch| branch.fields.len() != width) {
            bail!(SYNTAX_ERROR, "each {operation} query must have the same number of columns");
        }
        let mut converted: Vec<_> = branches.iter().map(|branch| (branch.plan.clone(), Vec::new())).collect();
        for position in 0..width {
            let column = branches.iter().map(|branch| value_of(&branch.fields[position])).collect();
            for ((_, values), value) in converted.iter_mut().zip(self.cx.unify(operation, column)?) {
                values.push(value);
            }
        }
        Ok(converted)
    }

    /// The keys on which `INTERSECT` or `EXCEPT` joins. With `all`, equal rows are numbered, so that each copy matches
    /// at most one on the other side.
    fn join_keys(&self, rows: &Rows, all: bool) -> Result<(LogicalPlan, Vec<Expr>)> {
        let mut keys = rows.fields.iter().map(|field| self.cx.sort_key(&field.typed())).collect::<Result<Vec<_>>>()?;
        if !all {
            return Ok((rows.plan.clone(), keys));
        }
        let (plan, copy) =
            nodes::number_rows(&self.names, rows.plan.clone(), row_number_udwf(), keys.clone(), Vec::new())?;
        keys.push(copy);
        Ok((plan, keys))
    }
}

/// A column, or the literal behind it if its type is yet to be decided.
pub fn value_of(field: &Field) -> Typed {
    field.untyped.clone().map_or_else(|| field.typed(), |literal| Typed::new(literal, field.ty.clone()))
}

/// The rows of `plan` as `values`, under the names of `fields`.
pub fn as_fields(plan: LogicalPlan, values: Vec<Typed>, fields: &[Field]) -> Result<LogicalPlan> {
    nodes::project(plan, values.into_iter().zip(fields).map(|(value, field)| value.expr.alias(&field.column)).collect())
}
