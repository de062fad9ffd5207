//! Expressions that stand outside a query, such as the arguments of `EXECUTE`.

use datafusion::sql::sqlparser::ast;

use super::scope::Label;
use super::{Binder, Rows};
use crate::error::Result;
use crate::functions::{Coercion, Typed};
use crate::query::{nodes, subquery};
use crate::types::Declared;
use crate::types::SqlType;

impl Binder<'_> {
    /// See [`crate::query::Subject::Values`].
    pub(super) fn one_row(&mut self, exprs: &[ast::Expr], types: &[Declared]) -> Result<Rows> {
        let mut values = Vec::new();
        for (position, expr) in exprs.iter().enumerate() {
            let value = self.lone_expr(expr, "a value outside a query")?;
            values.push(self.assigned(value, types.get(position))?);
        }
        self.row_of(values)
    }

    pub(super) fn converted(&self, value: Typed, to: &Declared) -> Result<Rows> {
        self.row_of(vec![self.assigned(value, Some(to))?])
    }

    fn assigned(&self, mut value: Typed, to: Option<&Declared>) -> Result<Typed> {
        if let Some(to) = to.filter(|to| to.ty != SqlType::Unknown) {
            // Text that is too long for a T-SQL variable is truncated.
            value =
                self.cx.cast_to(value, to, if self.is_tsql() { Coercion::Explicit } else { Coercion::Assignment })?;
        }
        Ok(self.folded(&value)?.map_or(value.clone(), |known| Typed::from(known).with(value.facets)))
    }

    fn row_of(&self, values: Vec<Typed>) -> Result<Rows> {
        let (exprs, types): (Vec<_>, Vec<_>) =
            values.into_iter().map(|value| (value.expr.clone(), value.declaration())).unzip();
        let (plan, exprs) = subquery::hoist(&self.names, nodes::one_row(), exprs)?;
        self.project(
            plan,
            exprs.into_iter().zip(types).map(|(expr, ty)| (Label::exact("value"), Typed::declared(expr, ty))).collect(),
        )
    }
}
