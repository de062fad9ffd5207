//! `MERGE`: a join of the table with its source, in which each row has the outcome of the first clause that fits it.

use datafusion::logical_expr::{Case, Expr, JoinType, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast;

use super::Binder;
use super::dml::{Outcome, old_row, outcome, row_id};
use super::locking::collect_locked;
use super::scope::{Clause, Table};
use super::target::Target;
use crate::error::Result;
use crate::query::{nodes, subquery};
use crate::sql::dml::{Match, MergeAction, MergeClause};
use crate::sql::{Dml, Hints, Privilege};

impl Binder<'_> {
    pub(super) fn merge_into(
        &mut self,
        dml: &Dml,
        source: &ast::TableWithJoins,
        on: &ast::Expr,
        clauses: &[MergeClause],
    ) -> Result<(Target, LogicalPlan, Outcome)> {
        let (mut target, own, old) =
            self.changed_table(dml, None, |binder| binder.table(&dml.table, Hints::default(), dml.alias.as_ref()))?;
        let mut source = self.tables(std::slice::from_ref(source))?;
        let locks = std::mem::take(&mut self.uncollected);
        source.plan = collect_locked(source.plan, locks);
        let both = own.scope.clone().beside(source.scope.clone())?;
        target.scope = source.scope.clone();
        let on = self.in_scope(both.clone(), Clause::plain("MERGE ON"), |binder| binder.condition(on, "MERGE ON"))?.0;
        let has = |when| clauses.iter().any(|clause| clause.when == when);
        let kind = match (has(Match::TargetOnly), has(Match::SourceOnly)) {
            (false, false) => JoinType::Inner,
            (true, false) => JoinType::Left,
            (false, true) => JoinType::Right,
            (true, true) => JoinType::Full,
        };
        let (present, chosen) = (self.names.fresh("present"), self.names.fresh("clause"));
        let joined =
            nodes::join(own.plan, nodes::extend(source.plan, vec![lit(true).alias(&present)])?, kind, vec![on])?;
        let (in_table, in_source) = (row_id(&old)?.is_not_null(), nodes::column(&present).is_not_null());
        let (mut tests, mut outcomes) = (Vec::new(), Vec::new());
        for (clause, number) in clauses.iter().zip(1_i64..) {
            let (scope, fits) = match clause.when {
                Match::Both => (&both, in_table.clone().and(in_source.clone())),
                Match::SourceOnly => (&source.scope, !in_table.clone()),
                Match::TargetOnly => (&own.scope, !in_source.clone()),
            };
            let bind = |binder: &mut Self| {
                let condition =
                    clause.condition.as_ref().map(|condition| binder.condition(condition, "WHEN")).transpose()?;
                Ok((condition, binder.merge_outcome(&mut target, &old, &clause.then)?))
            };
            let ((condition, result), _) = self.in_scope(scope.clone(), Clause::plain("MERGE"), bind)?;
            tests.push((
                Box::new(condition.into_iter().fold(fits, Expr::and)),
                Box::new(lit(if result.is_some() { number } else { 0 })),
            ));
            outcomes.extend(result.map(|result| (number, result)));
        }
        let choice = Expr::Case(Case::new(None, tests, Some(Box::new(lit(0_i64)))));
        let (plan, choice) = subquery::hoist(&self.names, joined, vec![choice])?;
        let plan = nodes::extend(plan, choice.into_iter().map(|choice| choice.alias(&chosen)).collect())?;
        let plan = nodes::filter(plan, vec![nodes::column(&chosen).gt(lit(0_i64))])?;
        let (_, last) = outcomes.pop().unwrap_or_else(|| (0, outcome(None, false, old_row(&old, false))));
        let pick = |(position, otherwise): (usize, Expr)| {
            let arm = |(number, row): &(i64, Outcome)| {
                (Box::new(nodes::column(&chosen).eq(lit(*number))), Box::new(row[position].clone()))
            };
            if outcomes.is_empty() {
                otherwise
            } else {
                Expr::Case(Case::new(None, outcomes.iter().map(arm).collect(), Some(Box::new(otherwise))))
            }
        };
        Ok((target, plan, last.into_iter().enumerate().map(pick).collect()))
    }

    fn merge_outcome(&mut self, target: &mut Target, old: &Table, action: &MergeAction) -> Result<Option<Outcome>> {
        let (privilege, result) = match action {
            MergeAction::Nothing => return Ok(None),
            MergeAction::Delete => (Privilege::Delete, outcome(Some(row_id(old)?), false, old_row(old, false))),
            MergeAction::Update(set) => {
                (Privilege::Update, outcome(Some(row_id(old)?), true, self.changed_row(target, old, set)?))
            }
            MergeAction::Insert { columns, values } => {
                let (positions, values) =
                    (target.inserted(columns, values.len(), self.cx.dialect)?, self.cells(values)?);
                (Privilege::Insert, outcome(None, true, self.new_row(target, &positions, values)?))
            }
        };
        self.check(privilege, &target.table).map(|()| Some(result))
    }
}
