//! A walk over all the syntax trees in a step of a script.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Visit, Visitor};

use super::dml::{Action, Cell, Insertion, MergeAction, Selection};
use super::script::{Call, CursorOp, Op};
use super::{Dml, Expressions, Name, Statement, Write};

impl Op {
    pub fn visit<V: Visitor>(&self, visitor: &mut V) -> ControlFlow<V::Break> {
        let mut each = |values: &Expressions| values.trees.iter().try_for_each(|tree| tree.visit(visitor));
        match self {
            Self::Assign(assignments) => assignments.iter().try_for_each(|(_, value)| each(value)),
            Self::Branch { condition: values, .. }
            | Self::Call(Call { values, .. })
            | Self::Run(Statement::Write(Write::ExecuteAt(super::RemoteCall { values, .. })))
            | Self::Print(values)
            | Self::Raise(values)
            | Self::Wait(values) => each(values),
            Self::Throw(values) | Self::Return(values) => values.iter().try_for_each(each),
            Self::Select { query, for_each_row, .. } => {
                for_each_row.iter().try_for_each(|(_, value)| each(value))?;
                query.tree.visit(visitor)
            }
            Self::Run(Statement::Write(Write::Dml(dml))) => dml.visit(visitor),
            Self::Run(statement) => statement.query().into_iter().try_for_each(|query| query.tree.visit(visitor)),
            Self::Cursor(_, CursorOp::Declare { query, .. }) => query.tree.visit(visitor),
            Self::Jump(_) | Self::Cursor(..) | Self::Capture | Self::InsertCaptured { .. } => ControlFlow::Continue(()),
        }
    }
}

impl Dml {
    fn visit<V: Visitor>(&self, visitor: &mut V) -> ControlFlow<V::Break> {
        self.with.visit(visitor)?;
        self.returning.visit(visitor)?;
        if let Some(conflict) = &self.on_conflict {
            conflict.filter.visit(visitor)?;
            assignments(&conflict.set, visitor)?;
        }
        match &self.action {
            Action::Insert { rows: Insertion::Values(rows), .. } => rows.visit(visitor),
            Action::Insert { rows: Insertion::Query(query), .. } => query.visit(visitor),
            Action::Update { set, rows } => {
                assignments(set, visitor)?;
                selection(rows, visitor)
            }
            Action::Delete(rows) => selection(rows, visitor),
            Action::Merge { source, on, clauses } => {
                source.visit(visitor)?;
                on.visit(visitor)?;
                clauses.iter().try_for_each(|clause| {
                    clause.condition.visit(visitor)?;
                    match &clause.then {
                        MergeAction::Insert { values, .. } => values.visit(visitor),
                        MergeAction::Update(set) => assignments(set, visitor),
                        MergeAction::Delete | MergeAction::Nothing => ControlFlow::Continue(()),
                    }
                })
            }
        }
    }
}

fn assignments<V: Visitor>(set: &[(Name, Cell)], visitor: &mut V) -> ControlFlow<V::Break> {
    set.iter().try_for_each(|(_, value)| value.visit(visitor))
}

fn selection<V: Visitor>(rows: &Selection, visitor: &mut V) -> ControlFlow<V::Break> {
    rows.from.visit(visitor)?;
    rows.filter.visit(visitor)?;
    rows.top.visit(visitor)
}
