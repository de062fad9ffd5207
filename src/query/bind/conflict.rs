//! `INSERT ... ON CONFLICT`: the new rows are joined with the table on a unique index's columns.

use std::sync::Arc;

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{
    Case, ColumnarValue, Expr, JoinType, LogicalPlan, Operator, Volatility, binary_expr, create_udf, lit, when,
};

use super::Binder;
use super::dml::{Outcome, outcome, row_id, written_table};
use super::formulas::row_scope;
use super::scope::{Clause, Field, Label, Table};
use super::target::Target;
use crate::catalog::Relation;
use crate::error;
use crate::error::Result;
use crate::query::{nodes, subquery};
use crate::sql::dml::OnConflict;
use crate::sql::{Dml, Hints, IndexDefinition, IndexFilter, IndexKey, IndexRole, Privilege};
use crate::storage::{RowFilter, find_column};

/// The rows that the plain insert would bring, before their plan is made.
struct Proposed {
    /// Each column's value, with the name that it is given. The computed ones are NULL.
    given: Vec<Expr>,
    /// The values of the computed columns, over `given`.
    computed: Vec<Expr>,
    fields: Vec<Field>,
    /// The position of the identity, if some rows lack it.
    identity: Option<usize>,
    /// The positions of that and of the computed columns that depend on it. All are NULL in such a row.
    pending: Vec<usize>,
}

fn reads(expr: &Expr, field: &Field) -> bool {
    let column = field.typed().expr;
    nodes::contains(expr, |part| *part == column)
}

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
        target.arbiters.clone_from(&keys);
        let (plan, values) = subquery::hoist(&self.names, plan, inserted[2..].to_vec())?;
        let proposed = self.propose(target, values)?;
        let (table, fields) = (target.table.clone(), &proposed.fields);
        let inserted = outcome(None, true, fields.iter().map(|field| field.typed().expr));
        let layout = self.caller.state.memory_table(&table)?.rows.physical_layout.clone();
        // Most tables have their identity in a key, which need not slow a clause that names none: a new value is in no
        // row yet, unless the counter was set back.
        let new_key = proposed
            .identity
            .filter(|_| clause.columns.is_empty() && clause.constraint.is_none() && !target.gives_identity);
        target.numbers_first = keys.iter().map(|key| &layout.indexes[*key]).any(|index| {
            index.inputs().any(|at| proposed.pending.contains(&at)) && index.columns().all(|at| Some(at) != new_key)
        });
        let same_key = |binder: &Self, old: &Table, index: usize| -> Result<Vec<Expr>> {
            let (index, filters) = (&table.indexes()[index], &layout.indexes[index].filters);
            let same = |key: &IndexKey| {
                let at = find_column(&table.label(), &key.column, &table.columns)?;
                let [new, old] = [&fields[at], &old.fields[at]].map(|field| match key.collation {
                    Some(collation) => binder.cx.collation_key(field.typed(), collation),
                    None => Ok(field.typed().expr),
                });
                let is_nullable = table.shape().is_some_and(|shape| !shape.rules[at].not_null);
                Ok(binary_expr(
                    new?,
                    if index.nulls_equal && is_nullable { Operator::IsNotDistinctFrom } else { Operator::Eq },
                    old?,
                ))
            };
            let mut conditions = index.keys.iter().map(same).collect::<Result<Vec<_>>>()?;
            for filter in filters {
                conditions.extend([fields, &old.fields].map(|fields| passes(filter, &fields[filter.column])));
            }
            Ok(conditions)
        };
        if clause.set.is_empty() {
            let mut plan = self.plan_of(target, &proposed, plan)?;
            for key in &keys {
                let own = self.table(&dml.table, Hints::default(), dml.alias.as_ref())?;
                let on = same_key(self, &written_table(&own.scope, dml)?, *key)?;
                plan = nodes::join(plan, own.plan, JoinType::LeftAnti, on)?;
            }
            return Ok((plan, inserted));
        }

        self.check(Privilege::Update, &target.table)?;
        let own = self.table(&dml.table, Hints::default(), dml.alias.as_ref())?;
        let excluded = row_scope(Label::exact("excluded"), fields.clone())?;
        let old = written_table(&own.scope, dml)?;
        let bind = |binder: &mut Self| {
            let filter = clause.filter.as_ref().map(|filter| binder.condition(filter, "WHERE")).transpose()?;
            Ok((filter, binder.changed_row(target, &old, &clause.set)?))
        };
        let ((filter, row), _) = self.in_scope(own.scope.beside(excluded)?, Clause::plain("ON CONFLICT"), bind)?;
        target.numbers_first |=
            filter.iter().chain(&row).any(|expr| proposed.pending.iter().any(|at| reads(expr, &fields[*at])));
        let on = keys.first().map(|key| same_key(self, &old, *key)).transpose()?.unwrap_or_default();
        let mut plan = nodes::join(self.plan_of(target, &proposed, plan)?, own.plan, JoinType::Left, on)?;
        let is_new = row_id(&old)?.is_null();
        let either = |(new, old): (Expr, Expr)| {
            Expr::Case(Case::new(None, vec![(Box::new(is_new.clone()), Box::new(new))], Some(Box::new(old))))
        };
        if let Some(filter) = filter {
            plan = subquery::filter(&self.names, plan, either((lit(true), filter)))?;
        }
        Ok((plan, outcome(Some(row_id(&old)?), true, inserted.into_iter().skip(2).zip(row).map(either))))
    }

    fn propose(&mut self, target: &Target, values: Vec<Expr>) -> Result<Proposed> {
        let mut fields = self.fields_of(&target.table);
        let given = values.into_iter().zip(&fields).map(|(value, field)| value.alias(&field.column)).collect();
        let identity = target.identity().map(|(at, _)| at).filter(|_| target.omits_identity);
        let (mut pending, mut computed) = (Vec::from_iter(identity), Vec::new());
        for (position, mut value) in self.computed_columns(&target.table, &fields)? {
            if let Some(identity) = identity.map(|at| &fields[at]).filter(|identity| reads(&value, identity)) {
                value = when(identity.typed().expr.is_not_null(), value).end()?;
                pending.push(position);
            }
            fields[position] = self.field(fields[position].label.clone(), fields[position].declaration());
            computed.push(value.alias(&fields[position].column));
        }
        Ok(Proposed { given, computed, fields, identity, pending })
    }

    /// An identity is given here only if it must be, since a plan that takes values cannot run directly.
    fn plan_of(&self, target: &Target, proposed: &Proposed, input: LogicalPlan) -> Result<LogicalPlan> {
        let mut given = proposed.given.clone();
        if let Some(at) = proposed.identity.filter(|_| target.numbers_first) {
            let (field, value) = (&proposed.fields[at], given[at].clone().unalias());
            let next = self.cx.convert(self.take_next(&target.table)?, &field.ty)?.expr;
            given[at] = when(value.clone().is_null(), next).otherwise(value)?.alias(&field.column);
        }
        nodes::extend(nodes::project(input, given)?, proposed.computed.clone())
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
