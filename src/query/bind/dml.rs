//! Statements that write a memory table, as a query of the rows that go and come. See [`Writing`].

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlan, Values, Volatility, create_udf, lit};
use datafusion::scalar::ScalarValue;

use super::locking::collect_locked;
use super::query::layout;
use super::scope::{Clause, Field, Scope, Table};
use super::table::labelled;
use super::target::Target;
use super::{Binder, Rows};
use crate::catalog::Relation;
use crate::error::Result;
use crate::functions::{Coercion, Typed};
use crate::query::locks::RowLock;
use crate::query::{Writing, nodes, subquery};
use crate::sql::CapturedRows;
use crate::sql::Formula;
use crate::sql::dml::{Action, Cell, Insertion, Selection};
use crate::sql::{ColumnRule, CopyFrom, Dml, Hints, Name, OnLocked, Privilege, RowLockMode};
use crate::storage::ROW_ID;
use crate::types::arrow_schema;
use crate::types::copy::CopyKind;
use crate::types::{Column, SqlType, Value};
use crate::{bail, error};
use datafusion::arrow::array::RecordBatch;
use datafusion::datasource::{MemTable, provider_as_source};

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

/// The positions of some columns, if there is one for each of `count` values.
pub(super) fn one_for_each(positions: Vec<usize>, count: usize) -> Result<Vec<usize>> {
    match positions.len().cmp(&count) {
        std::cmp::Ordering::Less => bail!(SYNTAX_ERROR, "INSERT has more expressions than target columns"),
        std::cmp::Ordering::Greater => bail!(SYNTAX_ERROR, "INSERT has more target columns than expressions"),
        std::cmp::Ordering::Equal => Ok(positions),
    }
}

impl Binder<'_> {
    /// Also returns the columns of `RETURNING` or `OUTPUT`.
    pub(super) fn dml(&mut self, dml: &Dml) -> Result<(Rows, Writing, Vec<Column>)> {
        if let Some(with) = &dml.with {
            self.declare_ctes(with)?;
        }
        let (target, plan, mut outcome) = match &dml.action {
            Action::Insert { columns, rows } => {
                let mut target = self.inserted_table(dml)?;
                let (plan, outcome) = match (self.insert(&mut target, columns, rows)?, &dml.on_conflict) {
                    (inserted, Some(clause)) => self.on_conflict(&mut target, dml, clause, inserted)?,
                    (inserted, None) => inserted,
                };
                (target, plan, outcome)
            }
            Action::Update { set, rows } => self.update(dml, Some(set), rows)?,
            Action::Delete(rows) => self.update(dml, None, rows)?,
            Action::Merge { source, on, clauses } => self.merge_into(dml, source, on, clauses)?,
        };
        self.lock_target(&target.table, dml.hints);
        let (returning, columns) = self.returning(&target, dml, &mut outcome)?.into_iter().unzip();
        let assigned = match &dml.action {
            Action::Update { set, .. } => {
                Some(target.positions(&Vec::from_iter(set.iter().map(|(name, _)| name.clone())))?)
            }
            _ => None,
        };
        Ok((self.written_rows(plan, outcome)?, Writing { returning, assigned, ..self.writing(target)? }, columns))
    }

    fn written_rows(&self, plan: LogicalPlan, outcome: Outcome) -> Result<Rows> {
        let (plan, outcome) = subquery::hoist(&self.names, plan, outcome)?;
        let named = outcome.into_iter().map(|expr| expr.alias(self.names.fresh("written")));
        Ok(Rows { plan: nodes::project(plan, named.collect())?, fields: Vec::new() })
    }

    fn writing(&mut self, target: Target) -> Result<Writing> {
        let overrides_identity = target.gives_identity && target.identity().is_some_and(|(_, it)| it.always);
        let Target { table, numbers_first, arbiters, .. } = target;
        let rules = Arc::new(self.row_rules(&table)?);
        Ok(Writing {
            table,
            overrides_identity,
            numbers_first,
            arbiters,
            assigned: None,
            rules,
            returning: Vec::new(),
            copied: None,
        })
    }

    /// Inserts the rows of a procedure or of `OUTPUT`.
    pub(super) fn captured(&mut self, captured: &CapturedRows) -> Result<(Rows, Writing)> {
        let mut target = self.target(&captured.table)?;
        self.check(Privilege::Insert, &target.table)?;
        self.lock_target(&target.table, Hints::default());
        let numbered =
            captured.columns.iter().enumerate().map(|(at, column)| Column::new(at.to_string(), column.ty.clone()));
        let schema = arrow_schema(&numbered.collect::<Vec<_>>());
        let batches =
            captured.batches.iter().map(|batch| RecordBatch::try_new(schema.clone(), batch.columns().to_vec()));
        let source = MemTable::try_new(schema.clone(), vec![batches.collect::<Result<_, _>>()?])?;
        let Rows { plan, fields } =
            self.scan("captured", provider_as_source(Arc::new(source)), labelled(&captured.columns))?;
        let positions = target.inserted(&captured.names, fields.len(), self.cx.dialect)?;
        let row = self.new_row(&mut target, &positions, fields.iter().map(|field| Some(field.typed())).collect())?;
        Ok((self.written_rows(plan, outcome(None, true, row))?, self.writing(target)?))
    }

    pub(super) fn copy(&mut self, copy: &CopyFrom) -> Result<Writing> {
        let target = self.target(&copy.table)?;
        self.check(Privilege::Insert, &target.table)?;
        self.lock_target(&target.table, Hints::default());
        let positions = match &copy.columns[..] {
            [] => (0..target.rules.len()).filter(|at| target.rules[*at].computed.is_none()).collect(),
            names => target.positions(names)?,
        };
        let sent = |at: &usize| match &target.table.columns[*at] {
            column if copy.format.kind == CopyKind::Binary => Column::new(&column.name, column.ty.unlimited()),
            column => Column::new(&column.name, SqlType::Text),
        };
        let columns: Vec<Column> = positions.iter().map(sent).collect();
        let fields: Vec<Field> = labelled(&columns).map(|(label, ty)| self.field(label, ty)).collect();
        // Text is read as the column's type, as a literal would be.
        let read = |(field, at): (&Field, &usize)| match &target.table.columns[*at].ty {
            ty if field.ty.is_text() && !ty.is_text() => self.cx.cast(field.typed(), ty, Coercion::Explicit),
            _ => Ok(field.typed()),
        };
        let values = fields.iter().zip(&positions).map(read).collect::<Result<Vec<_>>>()?;
        self.filling(target, &positions, (columns, fields), values)
    }

    pub(super) fn padding(
        &mut self,
        table: &Arc<Relation>,
        given: &[Column],
        conversions: &[(&str, &Formula)],
    ) -> Result<Writing> {
        let target = Target { keeps_values: true, ..Target::new(table.clone()) };
        let fields: Vec<Field> = labelled(given).map(|(label, ty)| self.field(label, ty)).collect();
        let mut values: Vec<Typed> = fields.iter().map(Field::typed).collect();
        for (name, formula) in conversions {
            if let Some(position) = given.iter().position(|column| column.name == *name) {
                values[position] = self.retyped(table, &fields, position, formula)?;
            }
        }
        self.filling(target, &Vec::from_iter(0..given.len()), (given.to_vec(), fields), values)
    }

    /// Makes whole rows from `values`, which are for the table's columns at these positions and are worked out from `columns`.
    fn filling(
        &mut self,
        mut target: Target,
        positions: &[usize],
        (columns, fields): (Vec<Column>, Vec<Field>),
        values: Vec<Typed>,
    ) -> Result<Writing> {
        let row = self.new_row(&mut target, positions, values.into_iter().map(Some).collect())?;
        let schema = DFSchema::try_from(layout(&fields))?;
        let compiled =
            outcome(None, true, row).iter().map(|expr| self.compile(expr, &schema)).collect::<Result<_>>()?;
        Ok(Writing { copied: Some((columns, compiled)), ..self.writing(target)? })
    }

    fn insert(&mut self, target: &mut Target, names: &[Name], rows: &Insertion) -> Result<(LogicalPlan, Outcome)> {
        self.check(Privilege::Insert, &target.table)?;
        let lists = match rows {
            Insertion::Values(lists) => lists,
            Insertion::Query(query) => {
                let Rows { plan, fields } = self.untyped_query(query)?;
                let value = |field: &Field| Some(super::set_operation::value_of(field));
                let positions = target.inserted(names, fields.len(), self.cx.dialect)?;
                return Ok((
                    plan,
                    outcome(None, true, self.new_row(target, &positions, fields.iter().map(value).collect())?),
                ));
            }
        };
        let width = lists.first().map_or(0, Vec::len);
        let positions = target.inserted(names, width, self.cx.dialect)?;
        if lists.iter().any(|list| list.len() != width) {
            bail!(SYNTAX_ERROR, "VALUES lists must all be the same length");
        }
        let rows = self.value_rows(lists)?.into_iter();
        let mut values = rows.map(|cells| self.new_row(target, &positions, cells)).collect::<Result<Vec<_>>>()?;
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
        dml: &Dml,
        set: Option<&[(Name, Cell)]>,
        rows: &Selection,
    ) -> Result<(Target, LogicalPlan, Outcome)> {
        let privilege = if set.is_some() { Privilege::Update } else { Privilege::Delete };
        let (mut target, from, old) = self.changed_table(dml, Some(privilege), |binder| binder.tables(&rows.from))?;
        target.scope = from.scope.clone();
        let mut locks = std::mem::take(&mut self.uncollected);

        let bind = |binder: &mut Self| {
            let filter = rows.filter.as_ref().map(|filter| binder.condition(filter, "WHERE")).transpose()?;
            let row = match set {
                Some(set) => binder.changed_row(&mut target, &old, set)?,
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
        Ok((target, plan, outcome(Some(row_id(&old)?), set.is_some(), row)))
    }

    /// The rows of an `INSERT`'s `VALUES`. T-SQL gives each column one type before it looks at the table.
    pub(super) fn value_rows(&mut self, lists: &[Vec<Cell>]) -> Result<Vec<Vec<Option<Typed>>>> {
        let bind = |binder: &mut Self| lists.iter().map(|list| binder.cells(list)).collect::<Result<Vec<_>>>();
        let mut rows = self.in_scope(Scope::default(), Clause::plain("VALUES"), bind)?.0;
        let width = if self.is_tsql() && rows.len() > 1 { rows[0].len() } else { 0 };
        for at in 0..width {
            let mut column: Vec<&mut Typed> = rows.iter_mut().filter_map(|row| row.get_mut(at)?.as_mut()).collect();
            if column.iter().any(|value| value.ty != SqlType::Unknown && !value.ty.is_text()) {
                let unified = self.cx.unify("VALUES", column.iter().map(|value| Typed::clone(value)).collect())?;
                column.iter_mut().zip(unified).for_each(|(value, new)| **value = new);
            }
        }
        Ok(rows)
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
        for (position, (name, cell)) in target.positions(&names)?.into_iter().zip(set) {
            if cell.is_some() && target.rules[position].identity.is_some_and(|identity| identity.always) {
                bail!(GENERATED_ALWAYS, "identity column \"{name}\" cannot be updated");
            }
            let value = cell.as_ref().map(|expr| self.expr(expr)).transpose()?;
            row[position] = self.stored(target, position, value)?;
        }
        Ok(row)
    }

    /// A value as its column holds it, or the column's default. An identity's default and a computed column are NULL
    /// until they are stored.
    fn stored(&mut self, target: &mut Target, position: usize, value: Option<Typed>) -> Result<Expr> {
        let (column, rule) = (&target.table.columns[position], &target.rules[position]);
        if value.is_some() && rule.computed.is_some() && !target.keeps_values {
            bail!(GENERATED_ALWAYS, "column \"{}\" is computed, and cannot be given a value", column.name);
        }
        target.gives_identity |= value.is_some() && rule.identity.is_some();
        if value.is_none() && rule.identity.is_some() {
            target.omits_identity = true;
            self.moved.add(Some(target.table.id));
        }
        match (value, &rule.default) {
            (Some(value), _) if target.keeps_values => Ok(value.expr),
            (Some(value), _) if rule.identity.is_some() => {
                Ok(never_null(self.as_stored(value, column, rule)?, &target.table, position))
            }
            (Some(value), _) => self.as_stored(value, column, rule),
            (None, Some(text)) => self.default_value(&target.table, position, text),
            (None, None) => Ok(Typed::from(Value::null(column.ty.clone())).expr),
        }
    }

    pub(super) fn as_stored(&self, mut value: Typed, column: &Column, rule: &ColumnRule) -> Result<Expr> {
        // Nothing else could be meant by a number for a `bit`.
        if column.ty == SqlType::Bool && value.ty.is_integer() {
            value = self.cx.number_as_bit(value)?;
        }
        let about = |error: crate::error::Error| error.about(format_args!("column \"{}\"", column.name));
        value = self.cx.cast_to(value, &column.declaration(), Coercion::Assignment).map_err(about)?;
        if let Some(digits) = rule.digits.filter(|_| !column.ty.is_offset_time()) {
            value = self.cx.call("round_fraction", vec![value, self.cx.number(&digits.to_string())?])?;
        }
        Ok(self.cx.convert(value, &column.ty).map_err(about)?.expr)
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
