//! `RETURNING`, and T-SQL's `OUTPUT`.
//!
//! Both are worked out from the rows as they are stored. What else `OUTPUT` needs, such as `deleted.qty`, comes along
//! in further columns of the statement's plan.

use std::sync::Arc;

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, lit, when};
use datafusion::physical_expr::PhysicalExpr;

use super::Parameters;
use super::dml::Outcome;
use super::query::layout;
use super::scope::{Clause, Field, Label, Scope, Table};
use super::table::labelled;
use super::target::Target;
use super::{Binder, Rows, unsupported};
use crate::error::Result;
use crate::functions::Typed;
use crate::functions::placeholders;
use crate::query::{nodes, subquery};
use crate::sql::dml::Action;
use crate::sql::{Dml, Privilege};
use crate::types::{Column, SqlType};

impl Binder<'_> {
    /// Adds the further columns to `outcome`.
    pub(super) fn returning(
        &mut self,
        target: &Target,
        dml: &Dml,
        outcome: &mut Outcome,
    ) -> Result<Vec<(Arc<dyn PhysicalExpr>, Column)>> {
        if dml.returning.is_empty() {
            return Ok(Vec::new());
        }
        self.check(Privilege::Select, &target.table)?;
        let mut fields: Vec<Field> = labelled(&target.table.columns).map(|(label, ty)| self.field(label, ty)).collect();
        let action = self.field(Label::exact("$action"), SqlType::Varchar(Some(10)));
        let scope = match (&dml.output, &dml.action) {
            (Some(_), _) => output_scope(target, dml, &fields, &action),
            (None, Action::Merge { .. }) => return Err(unsupported("RETURNING after MERGE")),
            (None, _) => {
                let rows = Rows { plan: nodes::one_row(), fields: fields.clone() };
                let path = vec!["linkwire".into(), target.table.schema.clone(), target.table.name.clone()];
                super::table::named(rows, path, &[], dml.alias.as_ref())?.scope
            }
        };
        let others = scope.tables.iter().flat_map(|table| table.fields.iter().chain(&table.hidden)).cloned();
        let others: Vec<Field> = others.chain([action.clone()]).collect();
        let mut values = self.returned_values(dml, scope)?;
        for field in others {
            let is_used =
                values.iter().any(|(_, value)| nodes::contains(&value.expr, |part| *part == field.typed().expr));
            if is_used && fields.iter().all(|known| known.column != field.column) {
                outcome.push(if field.column == action.column { action_of(outcome)? } else { field.typed().expr });
                fields.push(field);
            }
        }
        // The values of a kept plan's run come with its rows.
        for (_, value) in values.iter_mut().filter(|_| matches!(self.parameters, Parameters::Placeholders(_))) {
            *value = self.known(value.clone())?;
            value.expr = nodes::replace(std::mem::take(&mut value.expr), |part| {
                let Some(at) = placeholders::position(part) else { return Ok(None) };
                let field = self.field(Label::exact("value"), self.cx.parameter(at + 1).ty);
                let column = field.typed().expr;
                outcome.push(part.clone());
                fields.push(field);
                Ok(Some(column))
            })?;
        }
        self.compile_returned(values, &fields)
    }

    pub(super) fn returned_values(&mut self, dml: &Dml, scope: Scope) -> Result<Vec<(Label, Typed)>> {
        let items =
            |binder: &mut Self| dml.returning.iter().map(|item| binder.select_item(item)).collect::<Result<Vec<_>>>();
        Ok(self.in_scope(scope, Clause::plain("RETURNING"), items)?.0.into_iter().flatten().collect())
    }

    pub(super) fn compile_returned(
        &self,
        values: Vec<(Label, Typed)>,
        fields: &[Field],
    ) -> Result<Vec<(Arc<dyn PhysicalExpr>, Column)>> {
        let schema = DFSchema::try_from(layout(fields))?;
        let compile = |(label, value): (Label, _)| {
            let value = self.known(value)?;
            if nodes::contains(&value.expr, |part| subquery::Subplan::of(part).is_some()) {
                return Err(unsupported("a subquery in RETURNING or OUTPUT"));
            }
            // A parameter has no value while the statement is only described, and nothing is run then.
            let has_placeholder = nodes::contains(&value.expr, |part| matches!(part, Expr::Placeholder(_)));
            self.note_outside_plan(&value.expr);
            let column = Column::declared(label.text, value.declaration());
            Ok((nodes::compile(&if has_placeholder { lit(ScalarValue::Null) } else { value.expr }, &schema)?, column))
        };
        values.into_iter().map(compile).collect()
    }
}

/// `inserted`, `deleted`, the statement's other tables, and `$action`.
fn output_scope(target: &Target, dml: &Dml, stored: &[Field], action: &Field) -> Scope {
    let table = |name: &str, fields: &[Field]| {
        let relabelled = |(label, position): &(Label, Option<usize>)| {
            Some(Field { label: label.clone(), ..fields[(*position)?].clone() })
        };
        let fields = target
            .shown
            .as_ref()
            .map_or_else(|| fields.to_vec(), |shown| shown.iter().filter_map(relabelled).collect());
        Table {
            own_names: Vec::new(),
            label: Label::any_case(name),
            path: Vec::new(),
            fields,
            hidden: Vec::new(),
            key: Vec::new(),
            is_scalar: false,
        }
    };
    let is_other = |other: &&Table| target.old.as_ref().is_none_or(|old| old.label.text != other.label.text);
    let mut tables: Vec<Table> = target.scope.tables.iter().filter(is_other).cloned().collect();
    let mut columns: Vec<Field> = tables.iter().flat_map(|table| table.fields.clone()).collect();
    columns.extend(matches!(dml.action, Action::Merge { .. }).then(|| action.clone()));
    tables.extend((!matches!(dml.action, Action::Delete(_))).then(|| table("inserted", stored)));
    tables.extend(target.old.as_ref().map(|old| table("deleted", &old.fields)));
    Scope { tables, columns }
}

fn action_of(outcome: &Outcome) -> Result<Expr> {
    Ok(when(outcome[0].clone().is_null(), lit("INSERT"))
        .when(outcome[1].clone(), lit("UPDATE"))
        .otherwise(lit("DELETE"))?)
}
