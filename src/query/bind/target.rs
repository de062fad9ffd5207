//! The memory table that a statement writes. T-SQL may name it through a view, a `WITH` query or a subquery.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use super::Binder;
use super::dml::{one_for_each, written_table};
use super::from::Joined;
use super::scope::{Label, Scope, Table, best};
use crate::catalog::{Relation, RelationKind};
use crate::error::Result;
use crate::sql::dml::{Action, MergeAction};
use crate::sql::{ColumnRule, Dml, Hints, Identity, Kind, Name, Privilege, QualifiedName, name_parts};
use crate::storage::find_column;
use crate::types::Dialect;
use crate::{bail, error};

pub(super) struct Target {
    pub table: Arc<Relation>,
    pub rules: Vec<ColumnRule>,
    /// Whether some row is to get the identity's next value, and whether some row has a value of its own.
    pub omits_identity: bool,
    pub gives_identity: bool,
    pub numbers_first: bool,
    pub arbiters: Vec<usize>,
    /// Whether the values that are given are those that the table holds already.
    pub keeps_values: bool,
    /// The tables of the statement's FROM or USING.
    pub scope: Scope,
    /// The rows as they were, if the statement reads them.
    pub old: Option<Table>,
    /// The columns of the view that it is written through, each with its position in the table if it is the table's.
    pub shown: Option<Vec<(Label, Option<usize>)>>,
}

impl Target {
    pub fn new(table: Arc<Relation>) -> Self {
        let rules = table.shape().map(|shape| shape.rules.clone()).unwrap_or_default();
        let (omits_identity, gives_identity, numbers_first, keeps_values) = Default::default();
        let (arbiters, scope, old, shown) = Default::default();
        Self { table, rules, omits_identity, gives_identity, numbers_first, arbiters, keeps_values, scope, old, shown }
    }

    /// The position and the rule of the table's identity column.
    pub fn identity(&self) -> Option<(usize, Identity)> {
        self.table.shape()?.identity()
    }

    pub fn positions(&self, names: &[Name]) -> Result<Vec<usize>> {
        let mut positions = Vec::new();
        for name in names {
            let position = match self.shown.as_ref().map(|shown| best(name, shown, |(label, _)| label)).as_deref() {
                None => find_column(&self.table.label(), name, &self.table.columns)?,
                Some([(_, Some(position))]) => *position,
                Some([]) => bail!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"),
                Some(_) => {
                    bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "column \"{name}\" is not one of {}", self.table.label())
                }
            };
            if positions.contains(&position) {
                bail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
            }
            positions.push(position);
        }
        Ok(positions)
    }

    /// The positions of the columns that `count` inserted values are for. Without names, T-SQL leaves the identity and
    /// the computed columns out, and needs a value for each of the others.
    pub fn inserted(&self, names: &[Name], count: usize, dialect: Dialect) -> Result<Vec<usize>> {
        if !names.is_empty() || count == 0 {
            return one_for_each(self.positions(names)?, count);
        }
        let mut positions = match &self.shown {
            Some(shown) => self.positions(&shown.iter().map(|(label, _)| label.as_name()).collect::<Vec<_>>())?,
            None => Vec::from_iter(0..self.rules.len()),
        };
        positions.retain(|at| {
            self.rules[*at].computed.as_ref().is_none_or(|formula| !dialect.is_tsql() && formula.dialect == dialect)
        });
        if count < positions.len() {
            positions.retain(|at| self.rules[*at].identity.is_none_or(|identity| !identity.always));
        }
        if !dialect.is_tsql() {
            positions.truncate(count);
        }
        one_for_each(positions, count)
    }
}

impl Binder<'_> {
    pub(super) fn target(&self, name: &QualifiedName) -> Result<Target> {
        let mut table = self.caller.get(name)?;
        if let RelationKind::Synonym { target } = &table.kind {
            table = self.caller.get(&QualifiedName::from_parts(target.clone())?)?;
        }
        match table.bare_kind() {
            Kind::Table => Ok(Target::new(table.clone())),
            Kind::Cache => Err(error!(WRONG_OBJECT_TYPE, "cannot write to {}", table.label())
                .hint("It follows its source. Write there, or to a table made by CREATE TABLE.")),
            Kind::Foreign => {
                bail!(FEATURE_NOT_SUPPORTED, "only INSERT, UPDATE and DELETE can write to {}", table.label())
            }
            _ => bail!(WRONG_OBJECT_TYPE, "cannot write to {}", table.label()),
        }
    }

    pub(super) fn inserted_table(&mut self, dml: &Dml) -> Result<Target> {
        if !self.is_indirect(dml)? {
            return self.target(&QualifiedName::of(&dml.table)?);
        }
        let (target, ..) =
            self.changed_table(dml, None, |binder| binder.table(&dml.table, Hints::default(), dml.alias.as_ref()))?;
        self.carried.columns.clear();
        Ok(Target { old: None, ..target })
    }

    /// Whether the statement writes through a view, a `WITH` query or a subquery.
    fn is_indirect(&self, dml: &Dml) -> Result<bool> {
        let parts = name_parts(&dml.table);
        if !self.is_tsql() || dml.on_conflict.is_some() {
            return Ok(false);
        }
        if dml.writes_subquery() || matches!(&parts[..], [only] if self.is_cte(only)) {
            return Ok(true);
        }
        let name = QualifiedName::from_parts(self.caller.through_synonym(parts)?)?;
        Ok(self.caller.find(&name)?.is_some_and(|relation| relation.bare_kind() == Kind::View))
    }

    /// Binds the tables among which the written one is, and also returns that one's rows as they are.
    pub(super) fn changed_table(
        &mut self,
        dml: &Dml,
        privilege: Option<Privilege>,
        from: impl FnOnce(&mut Self) -> Result<Joined>,
    ) -> Result<(Target, Joined, Table)> {
        let check = |binder: &Self, target: &Target| privilege.map_or(Ok(()), |it| binder.check(it, &target.table));
        if !self.is_indirect(dml)? {
            let target = self.target(&QualifiedName::of(&dml.table)?)?;
            check(self, &target)?;
            let from = from(self)?;
            let old = written_table(&from.scope, dml)?;
            return Ok((Target { old: Some(old.clone()), ..target }, from, old));
        }
        self.carried.is_on = true;
        let from = from(self)?;
        self.carried.is_on = false;
        let (target, old) = self.base_of(dml, written_table(&from.scope, dml)?, &from.plan)?;
        check(self, &target)?;
        Ok((target, from, old))
    }

    /// The table behind a view: its only one, or the one whose columns are set.
    fn base_of(&self, dml: &Dml, view: Table, plan: &LogicalPlan) -> Result<(Target, Table)> {
        let original = |field: &super::Field| self.carried.original_of(&field.column);
        let bases: Vec<_> = self.carried.bases.iter().filter(|base| base.item == view.label.text).collect();
        let wanted =
            first_assigned(dml).and_then(|name| original(best(name, &view.fields, |field| &field.label).first()?));
        let mut tables = bases.iter().filter_map(|base| base.table.as_ref());
        let found = tables
            .find(|(_, fields)| bases.len() == 1 || fields.iter().any(|field| Some(&field.column) == wanted.as_ref()));
        let is_intact = |fields: &[super::Field]| {
            fields.iter().all(|field| plan.schema().has_column_with_unqualified_name(&field.column))
        };
        let Some((table, [fields @ .., id])) =
            found.filter(|(_, fields)| is_intact(fields)).map(|(table, fields)| (table, &fields[..]))
        else {
            return Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cannot write through \"{}\"", view.label.text)
                .detail(
                    "Each of its rows must be one row of a table that CREATE TABLE made, without grouping or a union.",
                ));
        };
        let position = |field| original(field).and_then(|column| fields.iter().position(|own| own.column == column));
        let shown = view.fields.iter().map(|field| (field.label.clone(), position(field))).collect();
        let old = Table { fields: fields.to_vec(), hidden: vec![id.clone()], ..view };
        Ok((Target { shown: Some(shown), old: Some(old.clone()), ..Target::new(table.clone()) }, old))
    }
}

/// A column that the statement gives a value, unless it also deletes.
fn first_assigned(dml: &Dml) -> Option<&Name> {
    match &dml.action {
        Action::Insert { columns, .. } => columns.first(),
        Action::Update { set, .. } => set.first().map(|(name, _)| name),
        Action::Merge { clauses, .. } if !clauses.iter().any(|clause| matches!(clause.then, MergeAction::Delete)) => {
            clauses.iter().find_map(|clause| match &clause.then {
                MergeAction::Insert { columns, .. } => columns.first(),
                MergeAction::Update(set) => set.first().map(|(name, _)| name),
                MergeAction::Delete | MergeAction::Nothing => None,
            })
        }
        Action::Merge { .. } | Action::Delete(_) => None,
    }
}
