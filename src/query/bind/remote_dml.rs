//! Statements that write to a four-part name or an imported table, as a query of the rows to write. See [`Write`].

use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Values, lit};

use super::dml::written_table;
use super::locking::collect_locked;
use super::query::layout;
use super::scope::{Clause, Field, Label};
use super::table::{four_parts, name_parts};
use super::{Binder, Rows, refuse, unsupported};
use crate::catalog::Relation;
use crate::error::{Error, Result};
use crate::functions::{Coercion, Typed};
use crate::query::pushdown::Returning;
use crate::query::pushdown::{Verb, Write};
use crate::query::{nodes, subquery};
use crate::source::RemoteTable;
use crate::source::{Listing, RemoteColumn};
use crate::sql::Privilege;
use crate::sql::dml::{Action, Cell, Insertion, Selection};
use crate::sql::{Dml, Hints, Name};
use crate::types::SqlType;
use crate::types::{Declared, Dialect, Subtype};
use crate::{bail, error};
use std::sync::Arc;

impl Binder<'_> {
    pub(super) fn remote_dml(&mut self, dml: &Dml) -> Result<(Rows, Write)> {
        let caller = self.caller;
        let mut parts = caller.through_synonym(name_parts(&dml.table))?;
        let imported = caller.imported(&parts)?;
        if let Some(table) = imported {
            self.check(privilege_for(dml), table)?;
            if !dml.returning.is_empty() {
                self.check_select(table)?;
            }
            parts = table.imported_name()?;
        }
        let (server, path) = four_parts(&parts).ok_or_else(|| error!(INTERNAL_ERROR, "the table is not remote"))?;
        let server = match imported {
            Some(table) => self.in_import(table, |binder| binder.server(server))?,
            None => self.server(server)?,
        };
        if !server.is_writable() {
            return Err(error!(READ_ONLY_SQL_TRANSACTION, "linked server \"{}\" is read-only", server.name())
                .hint("Set the server's option writable to 'true' to allow writes."));
        }
        refuse(&[
            (dml.output.is_some(), "OUTPUT from a linked server"),
            (dml.on_conflict.is_some(), "ON CONFLICT on a linked server"),
        ])?;
        // A write locks the rows that it changes anyway.
        if dml.hints != (Hints { rows: dml.hints.rows, ..Hints::default() }) {
            return Err(super::locking::cannot_lock(format_args!("linked server \"{}\"", server.name())));
        }
        if let Some(with) = &dml.with {
            self.declare_ctes(with)?;
        }
        let (table, (assigned, read)) = (self.metadata.table(&server, path)?, Default::default());
        let known = match imported {
            Some(imported) => imported_columns(imported, &table)?,
            None => (0..table.columns.len()).collect(),
        };
        let mut write = Write {
            server,
            table,
            known,
            returning: None,
            verb: Verb::Insert,
            assigned,
            read,
            is_alone: false,
            is_padded: false,
            is_steady: true,
            rereads: false,
        };
        self.written_import = imported.filter(|_| !matches!(dml.action, Action::Insert { .. })).map(|table| table.id);
        let (plan, values) = match &dml.action {
            Action::Insert { columns, rows } => self.remote_insert(&mut write, columns, rows)?,
            Action::Update { set, rows } => self.remote_change(&mut write, dml, set, rows)?,
            Action::Delete(rows) => self.remote_change(&mut write, dml, &[], rows)?,
            Action::Merge { .. } => return Err(unsupported("MERGE into a linked server")),
        };
        if !dml.returning.is_empty() {
            let own_path = |table: &Arc<Relation>| vec!["linkwire".into(), table.schema.clone(), table.name.clone()];
            let path = imported.map_or_else(|| parts.iter().map(|part| part.text.clone()).collect(), own_path);
            write.returning = Some(self.remote_returning(&write, dml, path)?);
        }
        let (plan, values) = subquery::hoist(&self.names, plan, values)?;
        // Rows without columns would lose their count.
        let values = if values.is_empty() { vec![lit(true)] } else { values };
        let plan =
            nodes::project(plan, values.into_iter().map(|expr| expr.alias(self.names.fresh("written"))).collect())?;
        write.is_steady &= !subquery::is_volatile(&plan);
        write.rereads = self.servers.iter().filter(|id| **id == write.server.id()).count() > 1;
        Ok((Rows { plan, fields: Vec::new() }, write))
    }

    /// The source returns the columns that the list uses, and the list is worked out here.
    fn remote_returning(&mut self, write: &Write, dml: &Dml, path: Vec<String>) -> Result<Returning> {
        let field = |at: &usize| {
            let column = &write.table.columns[*at];
            self.field(
                Label::any_case(&column.name),
                Declared { ty: column.ty.clone(), facets: write.server.dialect().facets(column) },
            )
        };
        let shown: Vec<usize> = write.known.iter().copied().filter(|at| *at < write.table.visible().len()).collect();
        let fields: Vec<Field> = shown.iter().map(field).collect();
        let rows = Rows { plan: nodes::one_row(), fields: fields.clone() };
        let values = self.returned_values(dml, super::table::named(rows, path, &[], dml.alias.as_ref())?.scope)?;
        let is_used = |field: &Field| {
            values.iter().any(|(_, value)| nodes::contains(&value.expr, |part| *part == field.typed().expr))
        };
        let is_wanted = |(at, field): &(usize, Field)| is_used(field) || Some(at) == shown.first();
        let (fetched, fields): (_, Vec<Field>) = shown.iter().copied().zip(fields).filter(is_wanted).unzip();
        let (values, columns) = self.compile_returned(values, &fields)?.into_iter().unzip();
        Ok(Returning { fetched, values, columns })
    }

    fn remote_insert(
        &mut self,
        write: &mut Write,
        names: &[Name],
        rows: &Insertion,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let lists = match rows {
            Insertion::Values(lists) => lists,
            Insertion::Query(query) => {
                let Rows { plan, fields } = self.untyped_query(query)?;
                write.assigned = positions(write, names, fields.len(), self.cx.dialect)?;
                let value = |field: &Field| super::set_operation::value_of(field);
                return Ok((plan, self.for_columns(write, fields.iter().map(value))?));
            }
        };
        let first = lists.first().map_or(&[][..], Vec::as_slice);
        let given = positions(write, names, first.len(), self.cx.dialect)?.into_iter().zip(first);
        write.assigned = given.filter_map(|(position, cell)| cell.as_ref().map(|_| position)).collect();
        refuse(&[(write.assigned.is_empty(), "a row of defaults alone on a linked server")])?;
        let mut values = Vec::new();
        for list in lists {
            if list.len() != first.len() {
                bail!(SYNTAX_ERROR, "VALUES lists must all be the same length");
            }
            let differs = list.iter().zip(first).any(|(cell, other)| cell.is_none() != other.is_none());
            refuse(&[(differs, "DEFAULT in only some rows of an INSERT into a linked server")])?;
        }
        for cells in self.value_rows(lists)? {
            values.push(self.for_columns(write, cells.into_iter().flatten())?);
        }
        if let [only] = &mut values[..] {
            return Ok((nodes::one_row(), std::mem::take(only)));
        }
        let field = |at: &usize| self.field(Label::exact("value"), write.table.columns[*at].ty.clone());
        let fields: Vec<Field> = write.assigned.iter().map(field).collect();
        let plan = LogicalPlan::Values(Values { schema: DFSchema::try_from(layout(&fields))?.into(), values });
        Ok((plan, fields.iter().map(|field| field.typed().expr).collect()))
    }

    /// With nothing to `set`, it deletes.
    fn remote_change(
        &mut self,
        write: &mut Write,
        dml: &Dml,
        set: &[(Name, Cell)],
        rows: &Selection,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let names: Vec<Name> = set.iter().map(|(name, _)| name.clone()).collect();
        write.assigned = positions(write, &names, names.len(), Dialect::Postgres)?;
        write.verb = if set.is_empty() { Verb::Delete } else { Verb::Update };
        let mut from = self.tables(&rows.from)?;
        self.written_import = None;
        let locks = std::mem::take(&mut self.uncollected);
        from.plan = collect_locked(from.plan, locks);
        let written = written_table(&from.scope, dml)?;
        let old: Vec<Expr> = written.fields.iter().chain(&written.hidden).map(|field| field.typed().expr).collect();
        let bind = |binder: &mut Self| {
            let filter = rows.filter.as_ref().map(|filter| binder.condition(filter, "WHERE")).transpose()?;
            let value = |(_, cell): &(Name, Cell)| {
                binder.expr(cell.as_ref().ok_or_else(|| unsupported("SET to DEFAULT on a linked server"))?)
            };
            Ok((filter, set.iter().map(value).collect::<Result<Vec<_>>>()?))
        };
        let ((filter, values), _) = self.in_scope(from.scope, Clause::plain("UPDATE or DELETE"), bind)?;
        let (mut plan, mut values) = (from.plan, self.for_columns(write, values)?);
        let is_read = |at: &usize| {
            let is_it = |part: &Expr| *part == old[*at];
            nodes::plan_contains(&plan, is_it) || filter.iter().chain(&values).any(|expr| nodes::contains(expr, is_it))
        };
        let key = &write.table.primary_key;
        write.read = key.iter().copied().chain((0..old.len()).filter(|at| !key.contains(at)).filter(is_read)).collect();
        write.is_alone = matches!(&rows.from[..], [only] if only.joins.is_empty());
        write.is_padded = old.first().is_some_and(|column| is_padded(&plan, column));
        write.is_steady = rows.top.is_none();
        values.extend(write.read.iter().map(|at| old[*at].clone()));
        if let Some(filter) = filter {
            plan = subquery::filter(&self.names, plan, filter)?;
        }
        let top = rows.top.as_ref().map(|count| self.row_count(count, "LIMIT")).transpose()?.flatten();
        Ok((nodes::limit(plan, None, top), values))
    }

    /// Values as the columns that they are for hold them, so that no source cuts or rounds one in its own way.
    fn for_columns(&self, write: &Write, values: impl IntoIterator<Item = Typed>) -> Result<Vec<Expr>> {
        let converted = |(position, mut value): (&usize, Typed)| {
            let column @ RemoteColumn { name, ty, .. } = &write.table.columns[*position];
            if value.ty.is_offset_time() && write.server.dialect().facets(column).is(Subtype::LostOffset) {
                return Err(unsupported("writing a datetimeoffset with its offset to a linked server")
                    .hint("Use EXEC ('...') AT the server."));
            }
            let to = Declared { ty: ty.clone(), facets: write.server.dialect().facets(column) };
            let about = |error: Error| error.about(format_args!("column \"{name}\""));
            if *ty == SqlType::Bool && value.ty.is_integer() {
                value = self.cx.number_as_bit(value)?;
            }
            Ok(self
                .cx
                .convert(self.cx.cast_to(value, &to, Coercion::Assignment).map_err(about)?, ty)
                .map_err(about)?
                .expr)
        };
        write.assigned.iter().zip(values).map(converted).collect()
    }
}

/// The positions of the columns that `count` values are for. Without names, they are those that the source
/// itself would take, of which PostgreSQL's dialect needs only the first.
fn positions(write: &Write, names: &[Name], count: usize, dialect: Dialect) -> Result<Vec<usize>> {
    let (columns, mut positions) = (&write.table.columns, Vec::new());
    let known = || write.known.iter().map(|at| (*at, &columns[*at]));
    for name in names {
        let (position, _) = name.find(known(), |(_, column)| &column.name)?.ok_or_else(|| {
            error!(UNDEFINED_COLUMN, "column \"{name}\" of \"{}\" does not exist", write.table.path.join("."))
                .suggest(&name.text, known().map(|(_, column)| &column.name))
        })?;
        if positions.contains(&position) {
            bail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
        }
        positions.push(position);
    }
    if names.is_empty() {
        positions.extend(
            write
                .known
                .iter()
                .copied()
                .filter(|at| columns[*at].listing == Listing::Always)
                .take(if dialect.is_tsql() { usize::MAX } else { count }),
        );
    }
    super::dml::one_for_each(positions, count)
}

fn privilege_for(dml: &Dml) -> Privilege {
    match dml.action {
        Action::Insert { .. } => Privilege::Insert,
        Action::Delete(_) => Privilege::Delete,
        Action::Update { .. } | Action::Merge { .. } => Privilege::Update,
    }
}

/// Where the source now has each column of an imported table.
fn imported_columns(imported: &Relation, table: &RemoteTable) -> Result<Vec<usize>> {
    let position = |name: &String| {
        table.columns.iter().position(|column| column.name == *name).ok_or_else(|| {
            error!(UNDEFINED_COLUMN, "column \"{name}\" of \"{}\" no longer exists at its source", imported.name)
                .hint("Import the table again.")
        })
    };
    imported.columns.iter().map(|column| position(&column.name)).collect()
}

/// Whether an outer join can leave a column NULL.
fn is_padded(plan: &LogicalPlan, column: &Expr) -> bool {
    let pads = |node: &LogicalPlan| {
        let LogicalPlan::Join(join) = node else { return Ok(false) };
        let holds = |side: &LogicalPlan| nodes::columns(side).contains(column);
        Ok(matches!(join.join_type, JoinType::Left | JoinType::Full) && holds(&join.right)
            || matches!(join.join_type, JoinType::Right | JoinType::Full) && holds(&join.left))
    };
    plan.exists(pads).unwrap_or(true)
}
