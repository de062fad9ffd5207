//! Statements that write a memory table, as a query of the rows that go and come. See [`Writing`].

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlan, Values, Volatility, create_udf, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast;

use super::locking::collect_locked;
use super::query::layout;
use super::scope::{Clause, Field, Label, Scope, Table};
use super::table::labelled;
use super::{Binder, Rows, unsupported};
use crate::catalog::{Relation, RelationKind};
use crate::error::Result;
use crate::functions::{Coercion, Typed};
use crate::query::locks::RowLock;
use crate::query::{Writing, nodes, subquery};
use crate::sql::dml::{Action, Cell, Insertion, Selection};
use crate::sql::{self, ColumnRule, CopyFrom, Dml, Hints, Name, OnLocked, Privilege, QualifiedName, RowLockMode};
use crate::storage::{ROW_ID, find_column};
use crate::types::copy::CopyKind;
use crate::types::{Column, SqlType, Value};
use crate::{bail, error};

/// The table that is written.
pub(super) struct Target {
    pub table: Arc<Relation>,
    rules: Vec<ColumnRule>,
    overrides_identity: bool,
    pub skipped_repeats: Vec<Vec<usize>>,
}

/// What happens to one row: the id of the row that goes, whether one comes, and the table's columns.
pub(super) type Outcome = Vec<Expr>;

pub(super) fn outcome(goes: Option<Expr>, comes: bool, values: impl IntoIterator<Item = Expr>) -> Outcome {
    [goes.unwrap_or(lit(ScalarValue::Int64(None))), lit(comes)].into_iter().chain(values).collect()
}

/// The hidden column of a memory table in a scope.
pub(super) fn row_id(table: &Table) -> Result<Expr> {
    let id = table.hidden.iter().find(|field| field.label.text == ROW_ID);
    id.map(|field| field.typed().expr)
        .ok_or_else(|| error!(WRONG_OBJECT_TYPE, "\"{}\" is not a table that can be written", table.label.text))
}

impl Target {
    fn new(table: Arc<Relation>) -> Self {
        let rules = table.shape().map(|shape| shape.rules.clone()).unwrap_or_default();
        Self { table, rules, overrides_identity: false, skipped_repeats: Vec::new() }
    }

    fn writing(self) -> Writing {
        let Self { table, overrides_identity, skipped_repeats, .. } = self;
        Writing { table, overrides_identity, skipped_repeats, returning: Vec::new(), copied: None }
    }
    /// The positions of the columns that some values are for. Without names, T-SQL leaves an identity out.
    pub fn positions(&self, names: &[Name], count: usize) -> Result<Vec<usize>> {
        let (columns, mut positions) = (&self.table.columns, Vec::new());
        for name in names {
            let position = find_column(&self.table.label(), name, columns)?;
            if positions.contains(&position) {
                bail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
            }
            positions.push(position);
        }
        if names.is_empty() {
            let is_left_out =
                |at: &usize| count < columns.len() && self.rules[*at].identity.is_some_and(|identity| identity.always);
            positions = (0..columns.len()).filter(|at| !is_left_out(at)).take(count).collect();
        }
        one_for_each(positions, count)
    }
}

/// The positions of some columns, if there is one for each of `count` values.
pub(super) fn one_for_each(positions: Vec<usize>, count: usize) -> Result<Vec<usize>> {
    match positions.len().cmp(&count) {
        std::cmp::Ordering::Less => bail!(SYNTAX_ERROR, "INSERT has more expressions than target columns"),
        std::cmp::Ordering::Greater => bail!(SYNTAX_ERROR, "INSERT has more target columns than expressions"),
        std::cmp::Ordering::Equal => Ok(positions),
    }
}

impl Binder<'_> {
    /// Also returns the columns of `RETURNING`.
    pub(super) fn dml(&mut self, dml: &Dml) -> Result<(Rows, Writing, Vec<Column>)> {
        if let Some(with) = &dml.with {
            self.declare_ctes(with)?;
        }
        let mut target = self.target(&QualifiedName::of(&dml.table)?)?;
        self.lock_target(&target.table, dml.hints);
        let (plan, outcome) = match &dml.action {
            Action::Insert { columns, rows } => match (self.insert(&mut target, columns, rows)?, &dml.on_conflict) {
                (inserted, Some(clause)) => self.on_conflict(&mut target, dml, clause, inserted)?,
                (inserted, None) => inserted,
            },
            Action::Update { set, rows } => self.update(&mut target, dml, Some(set), rows)?,
            Action::Delete(rows) => self.update(&mut target, dml, None, rows)?,
            Action::Merge { source, on, clauses } => self.merge_into(&mut target, dml, source, on, clauses)?,
        };
        let (plan, outcome) = subquery::hoist(&self.names, plan, outcome)?;
        let named = outcome.into_iter().map(|expr| expr.alias(self.names.fresh("written")));
        let rows = Rows { plan: nodes::project(plan, named.collect())?, fields: Vec::new() };
        let (returning, columns) = self.returning(&target, dml)?.into_iter().unzip();
        Ok((rows, Writing { returning, ..target.writing() }, columns))
    }

    pub(super) fn copy(&mut self, copy: &CopyFrom) -> Result<Writing> {
        let target = self.target(&copy.table)?;
        self.check(Privilege::Insert, &target.table)?;
        self.lock_target(&target.table, Hints::default());
        let count = if copy.columns.is_empty() { target.rules.len() } else { copy.columns.len() };
        let positions = target.positions(&copy.columns, count)?;
        let sent = |at: &usize| match &target.table.columns[*at] {
            column if copy.format.kind == CopyKind::Binary => Column::new(&column.name, column.ty.unlimited()),
            column => Column::new(&column.name, SqlType::Text),
        };
        let columns = positions.iter().map(sent).collect();
        self.filling(target, &positions, columns)
    }

    pub(super) fn padding(&mut self, table: &Arc<Relation>, given: usize) -> Result<Writing> {
        self.filling(Target::new(table.clone()), &Vec::from_iter(0..given), table.columns[..given].to_vec())
    }

    /// Makes whole rows from `columns`, which are for the table's at these positions.
    fn filling(&mut self, mut target: Target, positions: &[usize], columns: Vec<Column>) -> Result<Writing> {
        let fields: Vec<Field> = labelled(&columns).map(|(label, ty)| self.field(label, ty)).collect();
        // Text is read as the column's type, as a literal would be.
        let read = |(field, at): (&Field, &usize)| match &target.table.columns[*at].ty {
            ty if field.ty.is_text() && !ty.is_text() => self.cx.cast(field.typed(), ty, Coercion::Explicit),
            _ => Ok(field.typed()),
        };
        let values = fields.iter().zip(positions).map(read).collect::<Result<Vec<_>>>()?;
        let row = self.new_row(&mut target, positions, values.into_iter().map(Some).collect())?;
        let schema = DFSchema::try_from(layout(&fields))?;
        let compiled =
            outcome(None, true, row).iter().map(|expr| nodes::compile(expr, &schema)).collect::<Result<_>>()?;
        Ok(Writing { copied: Some((columns, compiled)), ..target.writing() })
    }

    fn target(&mut self, name: &QualifiedName) -> Result<Target> {
        let table = self.caller.get(name)?.clone();
        match &table.kind {
            RelationKind::Table(_) => Ok(Target::new(table)),
            RelationKind::Cache { .. } => Err(error!(WRONG_OBJECT_TYPE, "cannot write to {}", table.label())
                .hint("It follows its source. Write there, or to a table made by CREATE TABLE.")),
            _ => bail!(WRONG_OBJECT_TYPE, "cannot write to {}", table.label()),
        }
    }

    fn insert(&mut self, target: &mut Target, names: &[Name], rows: &Insertion) -> Result<(LogicalPlan, Outcome)> {
        self.check(Privilege::Insert, &target.table)?;
        let lists = match rows {
            Insertion::Values(lists) => lists,
            Insertion::Query(query) => {
                let Rows { plan, fields } = self.untyped_query(query)?;
                let value = |field: &Field| {
                    Some(field.untyped.clone().map_or(field.typed(), |literal| Typed::new(literal, SqlType::Unknown)))
                };
                let positions = target.positions(names, fields.len())?;
                return Ok((
                    plan,
                    outcome(None, true, self.new_row(target, &positions, fields.iter().map(value).collect())?),
                ));
            }
        };
        let width = lists.first().map_or(0, Vec::len);
        let (positions, mut values) = (target.positions(names, width)?, Vec::new());
        for list in lists {
            if list.len() != width {
                bail!(SYNTAX_ERROR, "VALUES lists must all be the same length");
            }
            let cells = self.in_scope(Scope::default(), Clause::plain("VALUES"), |binder| binder.cells(list))?.0;
            values.push(self.new_row(target, &positions, cells)?);
        }
        if let [only] = &mut values[..] {
            return Ok((nodes::one_row(), outcome(None, true, std::mem::take(only))));
        }
        let fields: Vec<Field> = labelled(&target.table.columns).map(|(label, ty)| self.field(label, ty)).collect();
        let plan = LogicalPlan::Values(Values { schema: DFSchema::try_from(layout(&fields))?.into(), values });
        Ok((plan, outcome(None, true, fields.iter().map(|field| field.typed().expr))))
    }

    /// Without `set`, it deletes.
    fn update(
        &mut self,
        target: &mut Target,
        dml: &Dml,
        set: Option<&[(Name, Cell)]>,
        rows: &Selection,
    ) -> Result<(LogicalPlan, Outcome)> {
        self.check(if set.is_some() { Privilege::Update } else { Privilege::Delete }, &target.table)?;
        let from = self.tables(&rows.from)?;
        let mut locks = std::mem::take(&mut self.uncollected);
        let old = written_table(&from.scope, dml)?;
        let bind = |binder: &mut Self| {
            let filter = rows.filter.as_ref().map(|filter| binder.condition(filter, "WHERE")).transpose()?;
            let row = match set {
                Some(set) => binder.changed_row(target, &old, set)?,
                None => old_row(&old, !dml.returning.is_empty()),
            };
            Ok((filter, row))
        };
        let ((filter, row), _) = self.in_scope(from.scope, Clause::plain("UPDATE or DELETE"), bind)?;
        // An outer join may have rows that are none of the table's.
        let mut conditions = vec![row_id(&old)?.is_not_null()];
        if dml.hints.on_locked != OnLocked::Wait && !target.table.is_temporary() {
            let lock = RowLock::new(target.table.clone(), RowLockMode::Update, dml.hints.on_locked);
            conditions.push(lock.admits(row_id(&old)?));
            self.locks.rows.push(lock.clone());
            locks.push((lock, row_id(&old)?));
        }
        let mut plan = nodes::filter(from.plan, conditions)?;
        if let Some(filter) = filter {
            plan = subquery::filter(&self.names, plan, filter)?;
        }
        let top = rows.top.as_ref().map(|count| self.row_count(count, "LIMIT")).transpose()?.flatten();
        let plan = collect_locked(nodes::limit(plan, None, top), locks);
        Ok((plan, outcome(Some(row_id(&old)?), set.is_some(), row)))
    }

    pub(super) fn cells(&mut self, cells: &[Cell]) -> Result<Vec<Option<Typed>>> {
        cells.iter().map(|cell| cell.as_ref().map(|expr| self.expr(expr)).transpose()).collect()
    }

    /// A whole row from the values of some columns. The others take their defaults, as does a `None`.
    pub(super) fn new_row(
        &mut self,
        target: &mut Target,
        positions: &[usize],
        values: Vec<Option<Typed>>,
    ) -> Result<Vec<Expr>> {
        let mut row = vec![None; target.rules.len()];
        positions.iter().zip(values).for_each(|(position, value)| row[*position] = value);
        row.into_iter().enumerate().map(|(position, value)| self.stored(target, position, value)).collect()
    }

    pub(super) fn changed_row(&mut self, target: &mut Target, old: &Table, set: &[(Name, Cell)]) -> Result<Vec<Expr>> {
        let (names, mut row) = (set.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>(), old_row(old, true));
        for (position, (name, cell)) in target.positions(&names, names.len())?.into_iter().zip(set) {
            if cell.is_some() && target.rules[position].identity.is_some_and(|identity| identity.always) {
                bail!(GENERATED_ALWAYS, "identity column \"{name}\" cannot be updated");
            }
            let value = cell.as_ref().map(|expr| self.expr(expr)).transpose()?;
            row[position] = self.stored(target, position, value)?;
        }
        Ok(row)
    }

    /// A value as its column holds it, or the column's default. An identity's default is NULL until it is stored.
    fn stored(&mut self, target: &mut Target, position: usize, value: Option<Typed>) -> Result<Expr> {
        let (column, rule) = (&target.table.columns[position], &target.rules[position]);
        target.overrides_identity |= value.is_some() && rule.identity.is_some_and(|identity| identity.always);
        let is_own_identity = value.is_some() && rule.identity.is_some();
        let mut value = match (value, &rule.default) {
            (Some(value), _) => value,
            (None, Some(default)) => self.default_value(default)?,
            (None, None) => return Ok(Typed::from(Value::null(column.ty.clone())).expr),
        };
        // Nothing else could be meant by a number for a `bit`.
        if column.ty == SqlType::Bool && value.ty.is_integer() {
            value = self.cx.before_tsql_cast(value, &column.ty)?;
        }
        let about = |error: crate::error::Error| error.about(format_args!("column \"{}\"", column.name));
        value = self.cx.cast(value, &column.ty, Coercion::Assignment).map_err(about)?;
        if let Some(digits) = rule.digits {
            value = self.cx.call("round_fraction", vec![value, self.cx.number(&digits.to_string())?])?;
        }
        let value = self.cx.convert(value, &column.ty).map_err(about)?.expr;
        Ok(if is_own_identity { never_null(value, &target.table, position) } else { value })
    }

    /// It is bound with the rights of whoever writes a row, so it must read nothing.
    fn default_value(&mut self, text: &str) -> Result<Typed> {
        let (expr, tables) = (sql::parse_expression(text)?, self.tables);
        let inside = super::Place::new(Vec::new());
        let value = self.in_place(inside, |binder| binder.lone_expr(&expr, "DEFAULT"))?;
        let is_foreign =
            |part: &Expr| matches!(part, Expr::ScalarFunction(_)) && crate::functions::Builtin::of(part).is_none();
        if self.tables != tables || nodes::contains(&value.expr, is_foreign) {
            return Err(unsupported("a subquery or a catalog function in a default"));
        }
        Ok(value)
    }

    fn returning(
        &mut self,
        target: &Target,
        dml: &Dml,
    ) -> Result<Vec<(Arc<dyn datafusion::physical_expr::PhysicalExpr>, Column)>> {
        if !dml.returning.is_empty() {
            self.check(Privilege::Select, &target.table)?;
        }
        let fields: Vec<Field> = labelled(&target.table.columns).map(|(label, ty)| self.field(label, ty)).collect();
        let (schema, label) = (DFSchema::try_from(layout(&fields))?, Label::any_case(&target.table.name));
        let scope =
            super::from::Joined::of_rows(Rows { plan: nodes::one_row(), fields }, label, dml.alias.as_ref())?.scope;
        let items = |binder: &mut Self| {
            dml.returning.iter().map(|item: &ast::SelectItem| binder.select_item(item)).collect::<Result<Vec<_>>>()
        };
        let compile = |binder: &Self, (label, value): (Label, Typed)| {
            let Typed { expr, ty } = binder.known(value)?;
            if nodes::contains(&expr, |part| subquery::Subplan::of(part).is_some())
                || matches!(dml.action, Action::Merge { .. })
            {
                return Err(unsupported("RETURNING with a subquery, or after MERGE,"));
            }
            // A parameter has no value while the statement is only described, and nothing is run then.
            let has_placeholder = nodes::contains(&expr, |part| matches!(part, Expr::Placeholder(_)));
            Ok((
                nodes::compile(&if has_placeholder { lit(ScalarValue::Null) } else { expr }, &schema)?,
                Column::new(label.text, ty),
            ))
        };
        let values = self.in_scope(scope, Clause::plain("RETURNING"), items)?.0;
        values.into_iter().flatten().map(|value| compile(self, value)).collect()
    }
}

/// Fails on NULL, which further on would ask for the identity's next value.
fn never_null(value: Expr, table: &Relation, position: usize) -> Expr {
    if value.as_literal().is_some_and(|known| !known.is_null()) {
        return value;
    }
    let (violation, layout) = (table.null_violation(position), table.columns[position].ty.arrow());
    let check = move |args: &[ColumnarValue]| match args {
        [ColumnarValue::Array(values)] if values.null_count() == 0 => Ok(args[0].clone()),
        [ColumnarValue::Scalar(value)] if !value.is_null() => Ok(args[0].clone()),
        _ => Err(violation.clone().into()),
    };
    create_udf("not_null", vec![layout.clone()], layout, Volatility::Volatile, Arc::new(check)).call(vec![value])
}

pub(super) fn written_table(scope: &Scope, dml: &Dml) -> Result<Table> {
    scope
        .table(&dml.known_as())?
        .cloned()
        .ok_or_else(|| error!(UNDEFINED_TABLE, "table \"{}\" is not in FROM", dml.table))
}

/// A row's values as they are, or if they are not `wanted`, NULLs.
pub(super) fn old_row(table: &Table, wanted: bool) -> Vec<Expr> {
    table
        .fields
        .iter()
        .map(|field| if wanted { field.typed() } else { Value::null(field.ty.clone()).into() }.expr)
        .collect()
}
