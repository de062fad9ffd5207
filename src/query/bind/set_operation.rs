//! `UNION`, `INTERSECT` and `EXCEPT`. The last two are joins in which NULL matches NULL.
//!
//! A run of them is bound as a whole, since a plan as deep as the run is long would be slow to optimize.

use std::sync::Arc;

use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Union, lit};
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};

use super::query::Ending;
use super::scope::{Field, Label};
use super::{Binder, Rows, unsupported};
use crate::bail;
use crate::error::Result;
use crate::functions::Typed;
use crate::query::input_order::with_keys;
use crate::query::nodes::{self, Nulls};
use crate::types::Value;

/// Whether duplicates are kept.
pub fn keeps_all(quantifier: &SetQuantifier) -> Result<bool> {
    match quantifier {
        SetQuantifier::All => Ok(true),
        SetQuantifier::None | SetQuantifier::Distinct => Ok(false),
        other => Err(unsupported(other)),
    }
}

/// A run that mixes `UNION` and `EXCEPT` is planned as it is written if it has up to this many, so that sources can do it.
const SHORT_RUN: usize = 8;

/// Whether an earlier operator can be bound together with the last one of a run. Each comes with whether it has `ALL`.
fn continues_run(last: (SetOperator, bool), earlier: (SetOperator, bool)) -> bool {
    use SetOperator::{Except, Union};
    last == earlier || matches!((last, earlier), ((Union | Except, false), (Union, _) | (Except, false)))
}

fn left_of<'e>(operation: &&'e SetExpr) -> Option<&'e SetExpr> {
    if let SetExpr::SetOperation { left, .. } = operation { Some(left) } else { None }
}

impl Binder<'_> {
    pub(super) fn set_operation(&mut self, operation: &SetExpr) -> Result<Rows> {
        let SetExpr::SetOperation { op, set_quantifier, .. } = operation else {
            return self.body(operation, Ending::default());
        };
        let all = keeps_all(set_quantifier)?;
        // Each operand with the operator before it, last first.
        let (mut run, mut first) = (Vec::new(), operation);
        while let SetExpr::SetOperation { op: earlier, set_quantifier, left, right } = first
            && continues_run((*op, all), (*earlier, keeps_all(set_quantifier)?))
        {
            run.push((*earlier, right.as_ref()));
            first = left;
        }
        let is_mixed = run.iter().any(|(earlier, _)| earlier != op);
        if is_mixed && run.len() <= SHORT_RUN {
            run.truncate(run.iter().take_while(|(earlier, _)| earlier == op).count());
            first = std::iter::successors(Some(operation), left_of).nth(run.len()).unwrap_or(first);
        }
        let mut branches = vec![self.body(first, Ending::default())?];
        for (_, operand) in run.iter().rev() {
            branches.push(self.body(operand, Ending::default())?);
        }
        if run.iter().any(|(earlier, _)| earlier != op) {
            let removes = run.iter().rev().map(|(op, _)| *op != SetOperator::Union);
            return self.last_mention(branches, std::iter::once(false).chain(removes));
        }
        match op {
            SetOperator::Union if all && !self.is_tsql() => self.append(branches),
            SetOperator::Union => self.union(branches, all),
            SetOperator::Intersect => self.intersection(branches, all),
            _ => {
                // Checked here, so that an error names the operator.
                self.common_types("EXCEPT", &branches)?;
                let mut removed = branches.split_off(1);
                branches.push(if removed.len() == 1 { removed.remove(0) } else { self.union(removed, true)? });
                self.matching(SetOperator::Except, branches, all)
            }
        }
    }

    /// `UNION ALL`. If a branch is sorted, the branches follow one another, each in its own order.
    fn append(&self, mut branches: Vec<Rows>) -> Result<Rows> {
        let sorted =
            branches.iter().map(|branch| with_keys(&self.names, &branch.plan, false)).collect::<Result<Vec<_>>>()?;
        if sorted.iter().all(Option::is_none) {
            return self.union(branches, true);
        }
        for ((branch, sorted), number) in branches.iter_mut().zip(sorted).zip(0_i64..) {
            let (plan, place) = match sorted {
                Some((plan, order)) => nodes::number_rows(&self.names, plan, row_number_udwf(), Vec::new(), order)?,
                None => (branch.plan.clone(), lit(0_i64)),
            };
            let field = self.field(Label::exact("place"), Value::int(0).ty);
            branch.plan = nodes::extend(plan, vec![(lit(number << 48) + place).alias(&field.column)])?;
            branch.fields.push(field);
        }
        let Rows { plan, mut fields } = self.union(branches, true)?;
        let order = fields.pop().map(|place| place.typed().expr.sort(true, false));
        Ok(Rows { plan: self.keep_only(nodes::sort(plan, order.into_iter().collect()), &fields)?, fields })
    }

    /// Intersects in a balanced tree.
    fn intersection(&self, mut branches: Vec<Rows>, all: bool) -> Result<Rows> {
        if branches.len() == 1 {
            return Ok(branches.remove(0));
        }
        // All get one type first, or two bare literals would be compared as text.
        if branches.len() > 2 {
            let labels: Vec<_> = branches[0].fields.iter().map(|field| field.label.clone()).collect();
            let converted = self.common_types("INTERSECT", &branches)?.into_iter();
            let typed = |(plan, values): (_, Vec<_>)| self.project(plan, labels.iter().cloned().zip(values).collect());
            branches = converted.map(typed).collect::<Result<_>>()?;
        }
        let right = branches.split_off(branches.len().div_ceil(2));
        self.matching(
            SetOperator::Intersect,
            vec![self.intersection(branches, all)?, self.intersection(right, all)?],
            all,
        )
    }

    /// A run of `UNION` and `EXCEPT`. A row is in its result unless the last branch that has it is one that removes.
    fn last_mention(&self, branches: Vec<Rows>, removes: impl Iterator<Item = bool>) -> Result<Rows> {
        let mut marked = Vec::new();
        for ((number, removes), mut branch) in (1..).zip(removes).zip(branches) {
            let mark = self.field(Label::exact("branch"), Value::int(0).ty);
            let value = lit(number * 2 + i64::from(removes)).alias(&mark.column);
            branch.plan = nodes::extend(branch.plan, vec![value])?;
            branch.fields.push(mark);
            marked.push(branch);
        }
        let Rows { plan, mut fields } = self.union(marked, true)?;
        let mark = fields.pop().map(|mark| mark.typed().expr).unwrap_or_default();
        let keys = fields.iter().map(|field| self.cx.equality_key(&field.typed())).collect::<Result<_>>()?;
        let last_first = vec![mark.clone().sort(false, false)];
        let (plan, number) = nodes::number_rows(&self.names, plan, row_number_udwf(), keys, last_first)?;
        let plan = nodes::filter(plan, vec![number.eq(lit(1_i64)), (mark % lit(2_i64)).eq(lit(0_i64))])?;
        Ok(Rows { plan: self.keep_only(plan, &fields)?, fields })
    }

    /// The `INTERSECT` or `EXCEPT` of two branches.
    fn matching(&self, op: SetOperator, branches: Vec<Rows>, all: bool) -> Result<Rows> {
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
        let kind = if op == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
        let keys = left_keys.into_iter().zip(right_keys).collect();
        let plan = nodes::keyed_join(left_plan, right_plan, kind, keys, None, Nulls::Equal)?;
        Ok(Rows { plan: self.keep_only(plan, &left.fields)?, fields: left.fields })
    }

    pub(super) fn union(&self, branches: Vec<Rows>, all: bool) -> Result<Rows> {
        let converted = self.common_types("UNION", &branches)?;
        let named = branches[0].fields.iter().zip(&converted[0].1);
        let fields: Vec<Field> =
            named.map(|(field, value)| self.field(field.label.clone(), value.declaration())).collect();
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
        let mut keys =
            rows.fields.iter().map(|field| self.cx.equality_key(&field.typed())).collect::<Result<Vec<_>>>()?;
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
    field.untyped.clone().map_or_else(|| field.typed(), |literal| Typed::declared(literal, field.declaration()))
}

/// The rows of `plan` as `values`, under the names of `fields`.
pub fn as_fields(plan: LogicalPlan, values: Vec<Typed>, fields: &[Field]) -> Result<LogicalPlan> {
    nodes::project(plan, values.into_iter().zip(fields).map(|(value, field)| value.expr.alias(&field.column)).collect())
}
