//! Expressions that stand outside a query, such as the arguments of `EXECUTE`.

use datafusion::sql::sqlparser::ast;

use super::scope::Label;
use super::{Binder, Rows};
use crate::error::Result;
use crate::functions::{Coercion, Typed};
use crate::query::{nodes, subquery};
use crate::types::SqlType;

impl Binder<'_> {
    /// See [`crate::query::Subject::Values`].
    pub(super) fn one_row(&mut self, exprs: &[ast::Expr], types: &[SqlType]) -> Result<Rows> {
        let (mut values, mut own_types) = (Vec::new(), Vec::new());
        for (position, expr) in exprs.iter().enumerate() {
            let mut value = self.lone_expr(expr, "a value outside a query")?;
            if let Some(ty) = types.get(position).filter(|ty| **ty != SqlType::Unknown) {
                // Text that is too long for a T-SQL variable is truncated.
                value =
                    self.cx.cast(value, ty, if self.cx.tsql { Coercion::Explicit } else { Coercion::Assignment })?;
            }
            let Typed { expr, ty } = self.constant(&value)?.map_or(value, Typed::from);
            values.push(expr);
            own_types.push(ty);
        }
        let (plan, values) = subquery::hoist(&self.names, nodes::one_row(), values)?;
        let labelled =
            values.into_iter().zip(own_types).map(|(expr, ty)| (Label::exact("value"), Typed::new(expr, ty)));
        self.project(plan, labelled.collect())
    }
}
