//! `PIVOT` and `UNPIVOT`.
//!
//! ```text
//! t PIVOT (sum(v) FOR k IN (a, b))     =>     SELECT others, sum(v) FILTER (WHERE k = 'a'), ... GROUP BY others
//! t UNPIVOT (v FOR k IN (a, b))        =>     SELECT others, unnest(ARRAY[a, b]), unnest(ARRAY['a', 'b'])
//! ```

use datafusion::common::Column;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, Ident};

use super::from::Joined;
use super::grouping::Groups;
use super::scope::{Clause, Label};
use super::table_function::element;
use super::{Binder, Rows, unsupported};
use crate::catalog::Usage;
use crate::error::Result;
use crate::functions::Typed;
use crate::query::nodes;
use crate::types::{SqlType, Value};

fn name_of(item: &ExprWithAlias) -> Result<&Ident> {
    match item {
        ExprWithAlias { expr: ast::Expr::Identifier(name), alias: None } => Ok(name),
        other => Err(unsupported(format_args!("\"{other}\" in place of a name in PIVOT or UNPIVOT"))),
    }
}

impl Binder<'_> {
    pub(super) fn pivot(
        &mut self,
        input: Joined,
        calls: &[ExprWithAlias],
        by: &[ast::Expr],
        values: &[ExprWithAlias],
    ) -> Result<Rows> {
        let ([ExprWithAlias { expr: ast::Expr::Function(call), alias: None }], [by]) = (calls, by) else {
            return Err(unsupported("PIVOT with other than one aggregate and one column"));
        };
        let cell = |binder: &mut Self, value: &ExprWithAlias| {
            let name = name_of(value)?;
            let wanted = Box::new(ast::Expr::value(ast::Value::SingleQuotedString(name.value.clone())));
            let test = ast::Expr::BinaryOp { left: Box::new(by.clone()), op: ast::BinaryOperator::Eq, right: wanted };
            Ok((
                Label::any_case(&name.value),
                binder.call(&ast::Function { filter: Some(Box::new(test)), ..call.clone() })?,
            ))
        };
        let cells = |binder: &mut Self| values.iter().map(|value| cell(binder, value)).collect::<Result<Vec<_>>>();
        let (cells, level) = self.in_scope(input.scope, Clause::grouped("PIVOT"), cells)?;
        let used: Vec<&Column> = level.aggregates.iter().flat_map(|(_, call)| call.column_refs()).collect();
        let others = level
            .scope
            .columns
            .iter()
            .filter(|field| !field.label.is_added_later && used.iter().all(|it| it.name != field.column));
        others.clone().for_each(|field| self.record_use(field, Usage::Named));
        let groups = Groups::by(others.clone().map(|field| field.typed()).collect());
        let mut all: Vec<_> = others.map(|field| (field.label.clone(), field.typed())).chain(cells).collect();
        let plan =
            self.group(input.plan, groups, &level, all.iter_mut().map(|(_, value)| &mut value.expr).collect())?;
        self.project(plan, all)
    }

    pub(super) fn unpivot(
        &mut self,
        input: Joined,
        value: &ast::Expr,
        name: &Ident,
        columns: &[ExprWithAlias],
    ) -> Result<Rows> {
        let ast::Expr::Identifier(value) = value else { return Err(unsupported("UNPIVOT into several columns")) };
        let cell = |binder: &mut Self, column: &ExprWithAlias| {
            let path = std::slice::from_ref(name_of(column)?);
            let own = binder.locate(path)?.0.label.text;
            // A name that was defined without quotes has lost its capitals.
            let name = if binder.is_tsql() && own == own.to_lowercase() { path[0].value.clone() } else { own };
            Ok((Typed::from(Value::text(name)), binder.column(path)?))
        };
        let cells =
            |binder: &mut Self| columns.iter().map(|column| cell(binder, column)).collect::<Result<(Vec<_>, Vec<_>)>>();
        let ((names, cells), level) = self.in_scope(input.scope, Clause::plain("UNPIVOT"), cells)?;
        let others = level.scope.columns.iter().filter(|field| cells.iter().all(|cell| *cell != field.typed()));
        let mut all: Vec<_> = others.map(|field| (field.label.clone(), field.typed())).collect();
        let cells = self.cx.unify("UNPIVOT", cells)?;
        let (first, facets) = (all.len(), cells.first().map(|cell| cell.facets).unwrap_or_default());
        all.push((Label::of(value), self.cx.call("array", cells)?.with(facets)));
        all.push((Label::of(name), self.cx.call("array", names)?));
        let Rows { plan, mut fields } = self.project(input.plan, all)?;
        let arrays = fields[first..].iter().map(|field| Column::new_unqualified(&field.column)).collect();
        (fields[first].ty, fields[first + 1].ty) = (element(&fields[first].ty), SqlType::Text);
        let plan = nodes::filter(nodes::unnest(plan, arrays, false)?, vec![fields[first].typed().expr.is_not_null()])?;
        Ok(Rows { plan, fields })
    }
}
