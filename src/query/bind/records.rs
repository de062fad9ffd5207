//! A table's whole row as a value, and the fields of such a value.

use datafusion::logical_expr::{LogicalPlan, lit, when};
use datafusion::sql::sqlparser::ast::Ident;

use super::scope::{Label, Table, best};
use super::{Binder, Rows, unsupported};
use crate::catalog::Usage;
use crate::error::Result;
use crate::functions::Typed;
use crate::query::nodes;
use crate::sql::Name;
use crate::types::SqlType;
use crate::{bail, error};

type NamedValues = Vec<(String, Typed)>;

impl Binder<'_> {
    /// The fields of the table that a qualifier means, and the column that is NULL where an outer join found no row of it.
    fn table_fields(&mut self, qualifier: &[Name]) -> Result<Option<(NamedValues, Option<Typed>)>> {
        let Some((table, frame)) = self.visible_table(qualifier)? else { return Ok(None) };
        let mut values = Vec::new();
        for (at, field) in table.fields.iter().enumerate().filter(|(_, field)| !field.label.is_added_later) {
            self.record_use(field, Usage::Named);
            let value = self.passed_in(&field.column, field.typed(), frame);
            values.push((table.own_names.get(at).unwrap_or(&field.label.text).clone(), self.by_name(value)?));
        }
        let marker = match table.fields.first().and_then(|first| self.markers.get(&first.column)).cloned() {
            None => None,
            Some(None) => return Err(self.metadata.ask_for_markers()),
            Some(Some(name)) => Some(self.passed_in(&name, Typed::new(nodes::column(&name), SqlType::Bool), frame)),
        };
        Ok(Some((values, marker)))
    }

    /// `t` or `t.*` as one value, if there is such a table.
    pub(super) fn whole_row(&mut self, qualifier: &[Name]) -> Result<Option<Typed>> {
        let Some((fields, marker)) = self.table_fields(qualifier)? else { return Ok(None) };
        let row = self.cx.record(fields)?;
        Ok(Some(match marker {
            Some(marker) => Typed { expr: when(marker.expr, row.expr).end()?, ..row },
            None => row,
        }))
    }

    /// The values that `t.*` stands for within `ROW(...)`.
    pub(super) fn row_members_of(&mut self, qualifier: &[Name]) -> Result<Vec<Typed>> {
        let missing = || error!(UNDEFINED_TABLE, "missing FROM-clause entry before \".*\"");
        Ok(self.table_fields(qualifier)?.ok_or_else(missing)?.0.into_iter().map(|(_, value)| value).collect())
    }

    /// Notes that an outer join may find no row of these tables. Only if the statement uses such a table's whole row does
    /// its side gain a column, which tells a missing row from one of NULLs.
    pub(super) fn padded(&mut self, side: LogicalPlan, tables: &[Table]) -> Result<LogicalPlan> {
        let marker = self.metadata.needs_markers.then(|| self.names.fresh("present"));
        for first in tables.iter().filter_map(|table| table.fields.first()) {
            self.markers.entry(first.column.clone()).or_insert_with(|| marker.clone());
        }
        nodes::extend(side, marker.into_iter().map(|name| lit(true).alias(name)).collect())
    }

    pub(super) fn labelled_fields(&self, row: &Typed) -> Result<Vec<(Label, Typed)>> {
        if row.ty.fields().is_none() {
            return Err(unsupported(format_args!("a field of a value of type {}", row.ty)));
        }
        Ok(self.cx.fields(row)?.into_iter().map(|(name, value)| (Label::any_case(name), value)).collect())
    }

    /// `(row).name`.
    pub(super) fn field_of(&self, row: &Typed, name: &Ident) -> Result<Typed> {
        match &best(&Name::from(name), self.labelled_fields(row)?, |(label, _)| label)[..] {
            [(_, value)] => Ok(value.clone()),
            [] => bail!(UNDEFINED_COLUMN, "the row has no field {name}"),
            _ => bail!(AMBIGUOUS_COLUMN, "the row has several fields {name}"),
        }
    }

    /// Gives each field of a column of rows a column of its own.
    pub(super) fn flatten(&self, rows: Rows) -> Result<Rows> {
        if rows.fields.iter().all(|field| field.ty.fields().is_none()) {
            return Ok(rows);
        }
        let columns = rows.fields.iter().map(|field| match field.ty.fields() {
            Some(_) => self.labelled_fields(&field.typed()),
            None => Ok(vec![(field.label.clone(), field.typed())]),
        });
        self.project(rows.plan.clone(), columns.collect::<Result<Vec<_>>>()?.concat())
    }
}
