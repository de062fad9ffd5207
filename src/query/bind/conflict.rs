//! `INSERT ... ON CONFLICT`: the new rows are joined with the table on a unique index's columns.

use datafusion::logical_expr::{Case, Expr, JoinType, LogicalPlan, lit};

use super::dml::{Outcome, outcome, row_id, written_table};
use super::from::Joined;
use super::scope::{Clause, Field, Label, Table};
use super::table::labelled;
use super::target::Target;
use super::{Binder, Rows};
use crate::catalog::Relation;
use crate::error::Result;
use crate::query::{nodes, subquery};
use crate::sql::IndexKey;
use crate::sql::dml::OnConflict;
use crate::sql::{Dml, Hints, IndexDefinition, IndexRole, Privilege};
use crate::storage::find_column;
use crate::{bail, error};
use datafusion::logical_expr::{Operator, binary_expr};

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
        let fields: Vec<Field> = labelled(&target.table.columns).map(|(label, ty)| self.field(label, ty)).collect();
        let (plan, values) = subquery::hoist(&self.names, plan, inserted[2..].to_vec())?;
        let named = values.into_iter().zip(&fields).map(|(value, field)| value.alias(&field.column));
        let mut plan = nodes::project(plan, named.collect())?;
        let inserted = outcome(None, true, fields.iter().map(|field| field.typed().expr));
        let table = target.table.clone();
        let same_key = |binder: &Self, old: &Table, index: usize| -> Result<Vec<Expr>> {
            let index = &table.indexes()[index];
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
            index.keys.iter().map(same).collect()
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
}

/// The position of each unique index that the clause is about. A filtered one never is.
fn arbiters(table: &Relation, clause: &OnConflict) -> Result<Vec<usize>> {
    let sorted = |names: Vec<&crate::sql::Name>| -> Result<Vec<usize>> {
        let positions = names.into_iter().map(|name| find_column(&table.label(), name, &table.columns));
        Ok(positions.collect::<Result<std::collections::BTreeSet<_>>>()?.into_iter().collect())
    };
    let key = |index: &IndexDefinition| sorted(index.keys.iter().map(|key| &key.column).collect());
    let mut unique = table
        .indexes()
        .iter()
        .enumerate()
        .filter(|(_, index)| index.role != IndexRole::Plain && index.filters.is_empty());
    if let Some(name) = &clause.constraint {
        let missing = || error!(UNDEFINED_OBJECT, "{} has no unique constraint \"{name}\"", table.label());
        return Ok(vec![unique.find(|(_, index)| name.matches(&index.name)).ok_or_else(missing)?.0]);
    }
    let wanted = sorted(clause.columns.iter().collect())?;
    if wanted.is_empty() {
        return Ok(unique.map(|(position, _)| position).collect());
    }
    match unique.find(|(_, index)| key(index).is_ok_and(|columns| columns == wanted)) {
        Some((position, _)) => Ok(vec![position]),
        None => bail!(INVALID_COLUMN_REFERENCE, "no unique index of {} has the columns of ON CONFLICT", table.label()),
    }
}
