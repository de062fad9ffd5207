//! The expressions in a table's definition: defaults, computed columns and `CHECK` constraints.
//!
//! Each is bound in its own dialect and with the rights of the table's owner, for whoever writes a row. So it must
//! read nothing but that row.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;

use super::from::Joined;
use super::query::layout;
use super::scope::{Clause, Field, Label, Scope};
use super::table::labelled;
use super::{Binder, Place, Rows, sequences, unsupported};
use crate::bail;
use crate::catalog::{DEFAULT_SCHEMA, Relation};
use crate::error::{Error, Result};
use crate::functions::{Builtin, Typed};
use crate::query::nodes;
use crate::sql::{self, ColumnRule, Formula};
use crate::txn::RowRules;
use crate::types::{Dialect, Value};

fn rules_of(table: &Relation) -> &[ColumnRule] {
    table.shape().map(|shape| &shape.rules[..]).unwrap_or_default()
}

impl Binder<'_> {
    fn in_table(
        &mut self,
        table: &Arc<Relation>,
        dialect: Dialect,
        bind: impl FnOnce(&mut Self) -> Result<Typed>,
    ) -> Result<Typed> {
        let (tables, path) = (self.tables, vec![table.schema.clone(), DEFAULT_SCHEMA.into()]);
        let inside = Place { views: vec![table.clone()], ..Place::new(path, dialect) };
        let value = self.as_typed(table, |binder| binder.in_place(inside, bind))?;
        let is_foreign = |part: &Expr| {
            matches!(part, Expr::ScalarFunction(_)) && Builtin::of(part).is_none() && !sequences::is_call(part)
        };
        if self.tables != tables || nodes::contains(&value.expr, is_foreign) {
            return Err(unsupported(
                "a subquery, a catalog function or a function of several statements in a table's definition",
            ));
        }
        Ok(value)
    }

    /// A column's default, as the column holds it.
    pub(super) fn default_value(&mut self, table: &Arc<Relation>, position: usize, text: &str) -> Result<Expr> {
        let (column, rule) = (&table.columns[position], &rules_of(table)[position]);
        let expr = sql::parse_expression(text, rule.default_dialect)?;
        let bind = |binder: &mut Self| {
            let value = binder.lone_expr(&expr, "DEFAULT")?;
            Ok(Typed::new(binder.as_stored(value, column, rule)?, column.ty.clone()))
        };
        Ok(self.in_table(table, rule.default_dialect, bind)?.expr)
    }

    pub(super) fn fields_of(&self, table: &Relation) -> Vec<Field> {
        labelled(&table.columns).map(|(label, ty)| self.field(label, ty)).collect()
    }

    /// A computed column's value. It is stored, so it must be the same whenever it is worked out.
    fn computed(&mut self, table: &Arc<Relation>, fields: &[Field], formula: &Formula) -> Result<Typed> {
        let plain = fields.iter().zip(rules_of(table)).filter(|(_, rule)| rule.computed.is_none());
        let scope = scope_of(table, plain.map(|(field, _)| field.clone()).collect())?;
        let expr = sql::parse_expression(&formula.text, formula.dialect)?;
        let mut bind = |at: i64| {
            let now = std::mem::replace(&mut self.cx.now, at);
            let value = self.in_table(table, formula.dialect, |binder| {
                let value =
                    binder.in_scope(scope.clone(), Clause::plain("a computed column"), |binder| binder.expr(&expr))?.0;
                binder.known(value)
            });
            self.cx.now = now;
            value
        };
        let (value, other) = (bind(0)?, bind(1_234_567_890_123_456)?);
        if value.expr.is_volatile() || value != other {
            bail!(FEATURE_NOT_SUPPORTED, "a computed column that depends on the clock or on chance is not supported");
        }
        Ok(value)
    }

    /// A column's value in its new type, from the `old` row.
    pub(super) fn retyped(
        &mut self,
        table: &Arc<Relation>,
        old: &[Field],
        position: usize,
        formula: &Formula,
    ) -> Result<Typed> {
        let (column, expr) = (&table.columns[position], sql::parse_expression(&formula.text, formula.dialect)?);
        self.in_table(table, formula.dialect, |binder| {
            let value =
                binder.in_scope(scope_of(table, old.to_vec())?, Clause::plain("USING"), |binder| binder.expr(&expr))?.0;
            Ok(Typed::new(binder.as_stored(value, column, &rules_of(table)[position])?, column.ty.clone()))
        })
    }

    pub(super) fn formula_type(&mut self, table: &Arc<Relation>, formula: &Formula) -> Result<Rows> {
        let value = self.computed(table, &self.fields_of(table), formula)?;
        self.project(
            nodes::one_row(),
            vec![(Label::exact("value"), Typed::from(Value::null(value.ty)).with(value.facets))],
        )
    }

    /// The position of each computed column, and its value for a row that has these fields.
    pub(super) fn computed_columns(&mut self, table: &Arc<Relation>, fields: &[Field]) -> Result<Vec<(usize, Expr)>> {
        let mut values = Vec::new();
        for (position, (column, rule)) in table.columns.iter().zip(rules_of(table)).enumerate() {
            let Some(formula) = &rule.computed else { continue };
            let about =
                |error: Error| error.without_position().about(format_args!("computed column \"{}\"", column.name));
            let value = self.computed(table, fields, formula).map_err(about)?;
            let bind = |binder: &mut Self| Ok(Typed::new(binder.as_stored(value, column, rule)?, column.ty.clone()));
            values.push((position, self.in_table(table, formula.dialect, bind)?.expr));
        }
        Ok(values)
    }

    pub(super) fn row_rules(&mut self, table: &Arc<Relation>) -> Result<RowRules> {
        let mut rules = RowRules::default();
        if table.checks().is_empty() && rules_of(table).iter().all(|rule| rule.computed.is_none()) {
            return Ok(rules);
        }
        let fields = self.fields_of(table);
        let schema = DFSchema::try_from(layout(&fields))?;
        for (position, value) in self.computed_columns(table, &fields)? {
            rules.computed.push((position, self.compile(&value, &schema)?));
        }
        for check in table.checks() {
            let (scope, expr) =
                (scope_of(table, fields.clone())?, sql::parse_expression(&check.formula.text, check.formula.dialect)?);
            let bind = |binder: &mut Self| {
                let test = binder.in_scope(scope, Clause::plain("CHECK"), |binder| binder.condition(&expr, "CHECK"))?.0;
                Ok(Typed::new(test, crate::types::SqlType::Bool))
            };
            let about = |error: Error| error.without_position().about(format_args!("constraint \"{}\"", check.name));
            let test = self.in_table(table, check.formula.dialect, bind).map_err(about)?;
            if check.is_enforced {
                rules.checks.push((check.name.clone(), self.compile(&test.expr, &schema)?));
            }
        }
        Ok(rules)
    }
}

fn scope_of(table: &Relation, fields: Vec<Field>) -> Result<Scope> {
    row_scope(Label::any_case(&table.name), fields)
}

/// The scope of one row that has these fields.
pub(super) fn row_scope(label: Label, fields: Vec<Field>) -> Result<Scope> {
    Ok(Joined::of_rows(Rows { plan: nodes::one_row(), fields }, label, None)?.scope)
}
