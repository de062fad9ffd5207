//! `INSERT ... ON CONFLICT`: the new rows are joined with the table on a unique index's columns.

use std::sync::Arc;

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{
    Case, ColumnarValue, Expr, JoinType, LogicalPlan, Operator, Volatility, binary_expr, create_udf, lit, when,
};

use super::dml::{Outcome, outcome, row_id, written_table};
use super::from::Joined;
use super::scope::{Clause, Field, Label, Table};
use super::target::Target;
use super::{Binder, Rows};
use crate::catalog::Relation;
use crate::error;
use crate::error::Result;
use crate::query::{nodes, subquery};
use crate::sql::dml::OnConflict;
use crate::sql::{Dml, Hints, IndexDefinition, IndexFilter, IndexKey, IndexRole, Privilege};
use crate::storage::{RowFilter, find_column};

impl Binder<'_> {
    /// Takes what the plain insert would do.
    pub(super) fn on_conflict(
        &mut self,
        target: &mut Target,
        dml: &Dml,
        clause: &OnConflict,
        (plan, inserted): (LogicalPlan, Outcome),
    ) -> Result<(LogicalPlan, Outcome)> {
        let keys = arbiters(&target.table, clause)?;
        let Rows { mut plan, fields } = self.proposed_rows(target, plan, &inserted[2..])?;
        let inserted = outcome(None, true, fields.iter().map(|field| field.typed().expr));
        let table = target.table.clone();
        // A NULL there may stand for a value that is yet to be given.
        let is_given_late = |at: usize| table.shape().is_some_and(|shape| shape.rules[at].is_generated());
        let layout = self.caller.state.memory_table(&table)?.rows.physical_layout.clone();
        let same_key = |binder: &Self, old: &Table, index: usize| -> Result<Vec<Expr>> {
            let (index, filters) = (&table.indexes()[index], &layout.indexes[index].filters);
            let same = |key: &IndexKey| {
                let at = find_column(&table.label(), &key.column, &table.columns)?;
                let [new, old] = [&fields[at], &old.fields[at]].map(|field| match key.collation {
                    Some(collation) => binder.cx.collation_key(field.typed(), collation),
                    None => Ok(field.typed().expr),
                });
                let is_nullable = table.shape().is_some_and(|shape| !shape.rules[at].not_null) && !is_given_late(at);
                Ok(binary_expr(
                    new?,
                    if index.nulls_equal && is_nullable { Operator::IsNotDistinctFrom } else { Operator::Eq },
                    old?,
                ))
            };
            let mut conditions = index.keys.iter().map(same).collect::<Result<Vec<_>>>()?;
            for filter in filters {
                let new = &fields[filter.column];
                conditions.extend([passes(filter, new), passes(filter, &old.fields[filter.column])]);
                conditions.extend(is_given_late(filter.column).then(|| new.typed().expr.is_not_null()));
            }
            Ok(conditions)
        };
        if clause.set.is_empty() {
            for key in &keys {
                let own = self.table(&dml.table, Hints::default(), dml.alias.as_ref())?;
                let on = same_key(self, &written_table(&own.scope, dml)?, *key)?;
                plan = nodes::join(plan, own.plan, JoinType::LeftAnti, on)?;
            }
            target.skipped_repeats = keys;
            return Ok((plan, inserted));
        }

        self.check(Privilege::Update, &target.table)?;
        let own = self.table(&dml.table, Hints::default(), dml.alias.as_ref())?;
        let new = Joined::of_rows(Rows { plan, fields: fields.clone() }, Label::exact("excluded"), None)?;
        let old = written_table(&own.scope, dml)?;
        let on = keys.first().map(|key| same_key(self, &old, *key)).transpose()?.unwrap_or_default();
        let (mut plan, is_new) = (nodes::join(new.plan, own.plan, JoinType::Left, on)?, row_id(&old)?.is_null());
        let bind = |binder: &mut Self| {
            let filter = clause.filter.as_ref().map(|filter| binder.condition(filter, "WHERE")).transpose()?;
            Ok((filter, binder.changed_row(target, &old, &clause.set)?))
        };
        let ((filter, row), _) = self.in_scope(own.scope.beside(new.scope)?, Clause::plain("ON CONFLICT"), bind)?;
        let either = |(new, old): (Expr, Expr)| {
            Expr::Case(Case::new(None, vec![(Box::new(is_new.clone()), Box::new(new))], Some(Box::new(old))))
        };
        if let Some(filter) = filter {
            plan = subquery::filter(&self.names, plan, either((lit(true), filter)))?;
        }
        Ok((plan, outcome(Some(row_id(&old)?), true, inserted.into_iter().skip(2).zip(row).map(either))))
    }

    /// The new rows with their computed columns. One that depends on an identity which is yet to be given is NULL.
    fn proposed_rows(&mut self, target: &Target, plan: LogicalPlan, values: &[Expr]) -> Result<Rows> {
        let (plan, values) = subquery::hoist(&self.names, plan, values.to_vec())?;
        let mut fields = self.fields_of(&target.table);
        let named = values.into_iter().zip(&fields).map(|(value, field)| value.alias(&field.column));
        let plan = nodes::project(plan, named.collect())?;
        let identity = target.rules.iter().position(|rule| rule.identity.is_some()).map(|at| fields[at].typed().expr);
        let mut computed = Vec::new();
        for (position, mut value) in self.computed_columns(&target.table, &fields)? {
            if let Some(identity) = identity.as_ref().filter(|it| nodes::contains(&value, |part| part == *it)) {
                value = when(identity.clone().is_not_null(), value).end()?;
            }
            fields[position] = self.field(fields[position].label.clone(), fields[position].declaration());
            computed.push(value.alias(&fields[position].column));
        }
        Ok(Rows { plan: nodes::extend(plan, computed)?, fields })
    }
}

/// Whether a value meets a condition of a partial index, just as the index decides that.
fn passes(filter: &RowFilter, field: &Field) -> Expr {
    let (filter, value) = (filter.clone(), field.typed());
    let test = move |args: &[ColumnarValue]| {
        let values = &ColumnarValue::values_to_arrays(args)?[0];
        let passed: BooleanArray = (0..values.len()).map(|at| Some(filter.admits(values, at))).collect();
        Ok(ColumnarValue::Array(Arc::new(passed)))
    };
    create_udf("in_index", vec![value.ty.arrow()], DataType::Boolean, Volatility::Immutable, Arc::new(test))
        .call(vec![value.expr])
}

/// The position of each unique index that the clause is about. Those that hold more rows come first.
fn arbiters(table: &Relation, clause: &OnConflict) -> Result<Vec<usize>> {
    let sorted = |names: Vec<&crate::sql::Name>| -> Result<Vec<usize>> {
        let positions = names.into_iter().map(|name| find_column(&table.label(), name, &table.columns));
        Ok(positions.collect::<Result<std::collections::BTreeSet<_>>>()?.into_iter().collect())
    };
    let key = |index: &IndexDefinition| sorted(index.keys.iter().map(|key| &key.column).collect());
    let mut unique = Vec::from_iter(table.indexes().iter().enumerate().filter(|(_, it)| it.role != IndexRole::Plain));
    unique.sort_by_key(|(_, index)| index.filters.len());
    if let Some(name) = &clause.constraint {
        let missing = || error!(UNDEFINED_OBJECT, "{} has no unique constraint \"{name}\"", table.label());
        let is_named = |(_, index): &&(usize, &IndexDefinition)| index.filters.is_empty() && name.matches(&index.name);
        return Ok(vec![unique.iter().find(is_named).ok_or_else(missing)?.0]);
    }
    let wanted = sorted(clause.columns.iter().collect())?;
    if !wanted.is_empty() {
        let resolved = |IndexFilter { column, passes, values }: &IndexFilter| {
            Ok((find_column(&table.label(), column, &table.columns)?, *passes, values.clone()))
        };
        let given = clause.index_filters.iter().map(resolved).collect::<Result<Vec<_>>>()?;
        unique.retain(|(_, index)| key(index).is_ok_and(|columns| columns == wanted));
        let first_partial = unique.first().map(|(_, index)| &index.name);
        unique.retain(|(_, index)| index.filters.iter().all(|own| resolved(own).is_ok_and(|it| given.contains(&it))));
        if unique.is_empty() {
            let missing =
                error!(INVALID_COLUMN_REFERENCE, "no unique index of {} has the columns of ON CONFLICT", table.label());
            return Err(match first_partial {
                Some(name) => missing.hint(format!("Index \"{name}\" is partial. Repeat its WHERE after the columns.")),
                None => missing,
            });
        }
    }
    Ok(unique.into_iter().map(|(position, _)| position).collect())
}
