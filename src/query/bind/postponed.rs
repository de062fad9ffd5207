//! Result columns that take a sequence's values. As in PostgreSQL, they are computed after `ORDER BY` and `LIMIT`, so the
//! rows are numbered in their order, and those that are left out use up no value.

use datafusion::logical_expr::Expr;

use super::scope::Label;
use super::{Binder, Rows, sequences};
use crate::error::Result;
use crate::functions::Typed;
use crate::query::nodes;
use crate::types::{SqlType, Value};

#[derive(Default)]
pub struct Postponed {
    /// Each with its position in the select list.
    values: Vec<(usize, Expr)>,
    /// The columns that they read, each with the position at which it passes through the sort.
    inputs: Vec<(Expr, usize)>,
}

impl Postponed {
    /// Puts NULL in the place of each such value that may wait, and appends the columns that it reads.
    pub fn take(values: &mut Vec<(Label, Typed)>, may_wait: impl Fn(usize) -> bool) -> Self {
        let mut postponed = Self::default();
        for slot in (0..values.len()).filter(|slot| may_wait(*slot)) {
            let value = &mut values[slot].1;
            if !nodes::contains(&value.expr, sequences::is_call) {
                continue;
            }
            let expr = std::mem::replace(&mut value.expr, Typed::from(Value::null(value.ty.clone())).expr);
            for column in expr.column_refs().into_iter().cloned().map(Expr::Column) {
                postponed.inputs.push((column.clone(), values.len()));
                values.push((Label::exact("input"), Typed::new(column, SqlType::Bytea)));
            }
            postponed.values.push((slot, expr));
        }
        postponed
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }
}

impl Binder<'_> {
    /// `rows` have a field for each of the values that [`Postponed::take`] left.
    pub(super) fn compute_postponed(&self, mut rows: Rows, Postponed { values, inputs }: Postponed) -> Result<Rows> {
        let mut added = Vec::new();
        for (slot, expr) in values {
            let passed = |part: &Expr| inputs.iter().find(|(column, _)| column == part).map(|(_, at)| *at);
            let expr = nodes::replace(expr, |part| Ok(passed(part).map(|at| rows.fields[at].typed().expr)))?;
            rows.fields[slot] = self.field(rows.fields[slot].label.clone(), rows.fields[slot].declaration());
            added.push(expr.alias(&rows.fields[slot].column));
        }
        Ok(Rows { plan: nodes::extend(rows.plan, added)?, fields: rows.fields })
    }
}
