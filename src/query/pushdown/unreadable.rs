//! Conversions that must run at the source, because linkwire might not be able to read the value before them.
//!
//! A PostgreSQL `numeric` can be NaN or have thousands of digits, and any array can have two dimensions.
//!
//! ```text
//! Projection: length(grid::text)     =>     Projection: length(c)
//!   Remote: SELECT grid                       Remote: SELECT CAST(grid AS text) AS c
//! ```

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Expr;

use super::builder::QueryBuilder;
use crate::error::Result;
use crate::functions::Builtin;
use crate::source::dialect::{Function, Term};
use crate::types::{Column, NumericForm, SqlType};

impl QueryBuilder {
    pub fn convert_unreadable(&mut self) -> Result<()> {
        let is_at_risk =
            |term: &Term| term.stored.as_ref().is_some_and(|stored| self.dialect().may_be_unreadable(stored));
        if self.verbatim || !self.slots.values().any(|slot| is_at_risk(&slot.term)) {
            return Ok(());
        }
        let (outputs, recheck) = (self.outputs.clone(), self.recheck.clone());
        let mut convert = |whole: Expr| {
            let converted = whole.clone().transform_down(|part| match self.at_source(&part, part == whole) {
                Some((term, column)) => Ok(Transformed::yes(self.add(term, column, true))),
                None => Ok(Transformed::no(part)),
            });
            Ok(converted?.data)
        };
        let outputs = outputs.into_iter().map(&mut convert).collect::<Result<_>>()?;
        self.recheck = recheck.into_iter().map(convert).collect::<Result<_>>()?;
        self.outputs = outputs;
        Ok(())
    }

    /// A conversion that can fail is sent only if it is a `whole` output, which no `CASE` guards.
    fn at_source(&self, expr: &Expr, is_whole: bool) -> Option<(Term, Column)> {
        let (builtin, [Expr::Column(slot), ..]) = Builtin::of(expr)? else { return None };
        let (dialect, term) = (self.dialect(), &self.slots.get(&slot.name)?.term);
        let stored = term.stored.as_ref().filter(|stored| dialect.may_be_unreadable(stored))?;
        let is_narrow = matches!(term.ty, SqlType::Numeric(numeric) if numeric.form == NumericForm::Declared);
        let converted = match (builtin.name, &builtin.returns) {
            ("cast", SqlType::Text | SqlType::Varchar(None)) => {
                Term::new(dialect.call(Function::Print, std::slice::from_ref(term), &SqlType::Text)?, SqlType::Text)
            }
            ("cast", SqlType::Float8) => self.scope().term(expr).ok()?,
            ("round" | "trunc" | "floor" | "ceil", _) if !is_narrow => self.scope().term(expr).ok()?,
            ("cast", to) if (to.is_float() || !is_narrow) && is_whole && !self.hides_rows => {
                self.scope().operand(expr).ok()?
            }
            _ => return None,
        };
        Some((Term { stored: None, ..converted }, Column::new(&stored.column.name, builtin.returns.clone())))
    }
}
